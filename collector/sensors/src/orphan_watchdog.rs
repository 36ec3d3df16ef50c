//! A watchdog: a child process that only waits for this one to end.

use std::io::{self, PipeWriter};

use nix::sched::{CloneFlags, clone};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, dup2_stdin, setpgid};

const STACK_BYTES: usize = 256 << 10;

/// It runs no program, so a command that replaces the system's programs gains nothing by it. Dropping this kills it.
pub(crate) struct Watchdog {
    pid: Pid,
    _lifeline: PipeWriter,
}

#[expect(unsafe_code, reason = "the child is a copy of a process that has threads")]
impl Watchdog {
    /// The child starts in the new `namespaces`, and calls `on_orphaned` if this process ends without dropping it.
    ///
    /// # Safety
    ///
    /// `on_orphaned` must make only system calls: it may neither allocate nor take a lock.
    pub(crate) unsafe fn start(namespaces: CloneFlags, on_orphaned: impl Fn()) -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        let wait = || {
            // No signal that is meant for the command or for the parent may end it.
            let ready = SigSet::all()
                .thread_block()
                .and_then(|()| setpgid(Pid::from_raw(0), Pid::from_raw(0)))
                .and_then(|()| dup2_stdin(&reader));
            if ready.is_err() {
                return 1;
            }
            let mut byte = 0u8;
            // SAFETY: no descriptor but 0 is used again, and `byte` has room for what is read.
            unsafe {
                libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
                libc::read(0, (&raw mut byte).cast(), 1);
            }
            on_orphaned();
            0
        };
        // SAFETY: the child has its own copy of memory, and makes only system calls.
        let pid = unsafe { clone(Box::new(wait), &mut vec![0; STACK_BYTES], namespaces, Some(libc::SIGCHLD)) }?;
        Ok(Self { pid, _lifeline: lifeline })
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _it_may_have_been_killed = kill(self.pid, Signal::SIGKILL).and_then(|()| waitpid(self.pid, None));
    }
}
