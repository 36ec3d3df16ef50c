//! Closing existing folders to other users. New files need nothing from here: `tollbook` sets its umask.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tollbook_ledger::{DataDir, durable};

use crate::service_paths;

const OTHERS: u32 = 0o007;
const OTHERS_WRITE: u32 = 0o002;

pub(crate) fn close_data_folder(data: &DataDir) -> Result<()> {
    let entries = service_paths::entries(data);
    close_folder(data.root(), |name| entries.contains(&data.root().join(name)))
}

/// Removes other users' permissions from the entries that `is_own` accepts.
///
/// The folder itself is closed too, unless it has another use: it is empty, holds other files, is writable by everyone, or is the
/// working directory.
pub fn close_folder(folder: &Path, is_own: impl Fn(&str) -> bool) -> Result<()> {
    let mode = match fs::metadata(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        found => found?.permissions().mode(),
    };
    if mode & OTHERS == 0 {
        return Ok(());
    }
    let (own, foreign): (Vec<_>, Vec<_>) = durable::list(folder)?
        .into_iter()
        .partition(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(&is_own));
    own.iter().try_for_each(|path| close(path))?;

    let folder = folder.canonicalize()?;
    let is_working_directory = std::env::current_dir().is_ok_and(|current| current == folder);
    let has_other_use = own.is_empty() || !foreign.is_empty() || mode & OTHERS_WRITE != 0 || is_working_directory;
    if has_other_use { Ok(()) } else { close(&folder) }
}

/// A symbolic link is left alone, since it may lead anywhere.
fn close(path: &Path) -> Result<()> {
    let closed = fs::symlink_metadata(path).and_then(|found| {
        let mode = found.permissions().mode();
        if found.is_symlink() || mode & OTHERS == 0 {
            return Ok(());
        }
        fs::set_permissions(path, PermissionsExt::from_mode(mode & !OTHERS))
    });
    match closed {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        closed => closed.with_context(|| format!("cannot close {} to other users", path.display())),
    }
}
