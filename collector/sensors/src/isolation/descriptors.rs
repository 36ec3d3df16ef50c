//! Open files that the command would inherit. They belong to the host's view, in which nothing is hidden.

use std::fs;
use std::os::fd::RawFd;
use std::os::unix::fs::FileTypeExt;

use super::paths::Hidden;
use crate::{Error, Result};

const STREAMS: [&str; 3] = ["standard input", "standard output", "standard error"];

/// Sets close-on-exec on each descriptor of a folder, a disk or a hidden file. Pipes, sockets and other files are passed on.
#[expect(unsafe_code, reason = "inherited descriptors are known only by number")]
pub(super) fn withhold(hidden: &Hidden) -> Result<()> {
    let entries = fs::read_dir("/proc/self/fd").and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    for entry in entries.map_err(Error::io("list the open files"))? {
        let number = entry.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok());
        // One of this process's own may have been closed since.
        let (Some(number), Ok(target)) = (number, fs::read_link(entry.path())) else { continue };
        let is_plain = fs::metadata(entry.path()).is_ok_and(|it| !it.is_dir() && !it.file_type().is_block_device());
        if is_plain && hidden.covering(&target).is_none() {
            continue;
        }
        if let Some(stream) = STREAMS.get(number as usize) {
            return Err(Error::Invalid(format!(
                "{stream} is {}, through which the command could reach hidden files; redirect it elsewhere",
                target.display()
            )));
        }
        // SAFETY: it takes no pointers, and fails only if the descriptor is closed already.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}
