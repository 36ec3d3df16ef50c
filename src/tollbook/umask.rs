//! The process's umask, which closes every new file, folder and socket to other users, whichever code creates it.

use std::sync::OnceLock;

use nix::sys::stat::{Mode, umask};

static INHERITED: OnceLock<Mode> = OnceLock::new();

/// Call this before any other thread starts.
pub(crate) fn close_to_others() {
    umask(inherited() | Mode::S_IRWXO);
}

/// For a command that writes only public files.
pub(crate) fn restore() {
    umask(inherited());
}

/// The umask that this process was started with.
pub(crate) fn inherited() -> Mode {
    // The umask can be read only by replacing it.
    *INHERITED.get_or_init(|| umask(Mode::S_IRWXO))
}
