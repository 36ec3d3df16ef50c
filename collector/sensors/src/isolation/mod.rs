//! Hiding files from a command, even from one that runs as root.
//!
//! The command gets a mount namespace in which the files are covered ([`view`]), inside a user namespace that maps every id
//! to itself. It thus keeps root's power over ordinary files and can make sandboxes of its own, but has no capability
//! on the host: the kernel locks the covers, and denies it `ptrace` and `/proc/PID/root` of every process outside.
//! [`ebpf_guards`], [`syscalls`] and [`descriptors`] close the ways that need no capability.

mod descriptors;
mod ebpf_guards;
mod paths;
mod syscalls;
mod view;

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::sched::{CloneFlags, setns};
use nix::unistd::chdir;

use crate::orphan_watchdog::Watchdog;
use crate::required_capabilities::{self, Capability};
use crate::{Error, OwnCgroup, Result};
use paths::Hidden;
use syscalls::Filter;

/// Maps every id to itself.
const IDENTITY_MAP: &str = "0 0 4294967295";

/// All that a command needs to enter isolation, prepared before it is forked.
pub struct Isolation {
    namespaces: Namespaces,
    working_directory: CString,
    filter: Filter,
}

struct Namespaces {
    user: File,
    mount: File,
}

impl Isolation {
    /// Hides the files and folders in `private` that exist. The command must also be put in `cgroup`.
    pub fn prepare(cgroup: &OwnCgroup, private: &[PathBuf]) -> Result<Self> {
        use Capability::{SetFcap, SetGid, SetUid, SysAdmin, SysChroot};
        required_capabilities::require("isolating the command", &[SysAdmin, SysChroot, SetUid, SetGid, SetFcap])?;
        let hidden = Hidden::find(private)?;
        let working_directory = std::env::current_dir().map_err(Error::io("find the working directory"))?;
        if let Some(folder) = hidden.covering(&working_directory) {
            return Err(Error::Invalid(format!(
                "the working directory is in {}, which is hidden from the command; run it from another folder",
                folder.display()
            )));
        }
        descriptors::withhold(&hidden)?;
        ebpf_guards::attach(cgroup.path())?;
        // A thread can have a mount namespace of its own, so the rest of this process keeps its view.
        let build = || view::build(&hidden).and_then(|()| Namespaces::copy_from_this_thread());
        let built = std::thread::scope(|scope| scope.spawn(build).join());
        let working_directory = CString::new(working_directory.into_os_string().into_vec());
        Ok(Self {
            namespaces: built.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            working_directory: working_directory.map_err(Error::io("find the working directory"))?,
            filter: Filter::new(),
        })
    }

    /// For the child, between fork and exec: it makes only system calls.
    pub(crate) fn enter(&self) -> io::Result<()> {
        setns(&self.namespaces.user, CloneFlags::CLONE_NEWUSER)?;
        setns(&self.namespaces.mount, CloneFlags::CLONE_NEWNS)?;
        chdir(self.working_directory.as_c_str())?;
        self.filter.install()
    }
}

impl Namespaces {
    /// Mounts that are copied into a new user namespace are locked: it cannot remove them or make them writable.
    #[expect(unsafe_code, reason = "a user namespace can only be made by a process with one thread")]
    fn copy_from_this_thread() -> Result<Self> {
        // SAFETY: the closure does nothing.
        let holder = unsafe { Watchdog::start(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS, || ()) };
        let holder = holder.map_err(|cause| {
            Error::Unsupported(format!(
                "cannot make a user namespace: {cause}. A chroot, a seccomp filter or user.max_user_namespaces can forbid it"
            ))
        })?;
        let process = PathBuf::from(format!("/proc/{}", holder.pid()));
        for map in ["uid_map", "gid_map"] {
            fs::write(process.join(map), IDENTITY_MAP).map_err(Error::io(format!("write the command's {map}")))?;
        }
        let open = |name| File::open(process.join(name)).map_err(Error::io("open the command's namespaces"));
        Ok(Self { user: open("ns/user")?, mount: open("ns/mnt")? })
    }
}
