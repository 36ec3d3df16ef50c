//! Keeping other work from starving the threads that collect.

/// A thread this nice gets about a tenth of a core that an ordinary thread also wants.
const NICENESS: libc::c_int = 10;

/// Lowers the priority of the calling thread and of those that it starts. It cannot be undone without privileges.
#[expect(unsafe_code, reason = "nix has no setpriority")]
pub fn lower_thread_priority() {
    // SAFETY: it takes no pointers. It fails only for a thread that is nicer already.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
}
