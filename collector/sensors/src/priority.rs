//! Keeping other work from starving the threads that collect.

/// Lowers the priority of the calling thread and of those that it starts, so that it gets about a tenth of a core that an
/// ordinary thread also wants. It cannot be undone without privileges.
pub fn lower_thread_priority() {
    set_niceness(10);
}

/// As [`lower_thread_priority`], for work that must keep up with collection. It gets about a quarter of such a core.
pub fn lower_thread_priority_slightly() {
    set_niceness(5);
}

#[expect(unsafe_code, reason = "nix has no setpriority")]
fn set_niceness(niceness: libc::c_int) {
    // SAFETY: it takes no pointers. It fails only for a thread that is nicer already.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) };
}
