//! File system calls whose effect must survive a power cut, and reads that cannot hang on a hostile folder.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};

/// Who may read a new file or folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The owner, and the group if the umask allows it.
    Shared,
    OwnerOnly,
}

impl Access {
    pub fn file_mode(self) -> u32 {
        self.folder_mode() & 0o666
    }

    fn folder_mode(self) -> u32 {
        match self {
            Self::Shared => 0o770,
            Self::OwnerOnly => 0o700,
        }
    }
}

/// Creates a folder and any missing parents, each synced into the one above.
pub fn create_dir(path: &Path, access: Access) -> Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    create_dir(path.parent().unwrap_or(Path::new("")), access)?;
    match fs::DirBuilder::new().mode(access.folder_mode()).create(path) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => {}
        created => created.while_trying("create", path)?,
    }
    sync_parent(path)
}

/// Writes and syncs a file in place. It is not atomic, so nobody may be reading the file yet.
pub fn write_new(path: &Path, access: Access, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(access.file_mode()).open(path);
    let mut file = file.while_trying("create", path)?;
    fill(&mut file).while_trying("write", path)?;
    file.sync_all().while_trying("sync", path)
}

/// Replaces a file atomically, through a temporary file beside it.
pub fn replace(path: &Path, bytes: &[u8], access: Access) -> Result<()> {
    replace_via(&draft_of(path), path, access, |file| file.write_all(bytes))
}

/// Replaces a file atomically, through `draft` on the same file system.
pub(crate) fn replace_via(
    draft: &Path,
    path: &Path,
    access: Access,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    write_new(draft, access, fill)?;
    rename(draft, path)
}

/// The temporary file that [`replace`] uses.
pub(crate) fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

/// Renames, and syncs the target's folder.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).while_trying("put in place", to)?;
    sync_parent(to)
}

/// Removes a file, or a folder with all that it holds. What is already gone is no error.
pub fn remove(path: &Path) -> Result<()> {
    if remove_unsynced(path)? { sync_parent(path) } else { Ok(()) }
}

/// Moves files into `folder`, and syncs it once.
pub fn move_all(files: &[PathBuf], folder: &Path) -> Result<()> {
    for file in files {
        let target = folder.join(file.file_name().unwrap_or_default());
        fs::rename(file, &target).while_trying("put in place", &target)?;
    }
    sync_parent(&folder.join("any"))
}

/// Removes what `folder` holds, except for the names that `is_wanted` accepts, and syncs it once.
pub fn retain(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let mut unwanted = list(folder)?;
    unwanted.retain(|path| !is_wanted(&path.file_name().unwrap_or_default().to_string_lossy()));
    unwanted.iter().try_for_each(|path| remove_unsynced(path).map(drop))?;
    unwanted.first().map_or(Ok(()), |path| sync_parent(path))
}

/// Returns whether it was there.
fn remove_unsynced(path: &Path) -> Result<bool> {
    let removed = fs::symlink_metadata(path)
        .and_then(|found| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    match removed {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.while_trying("remove", path).map(|()| true),
    }
}

/// Syncs the folder that contains `path`.
pub fn sync_parent(path: &Path) -> Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    File::open(parent).and_then(|folder| folder.sync_all()).while_trying("sync", parent)
}

/// Takes a lock that lasts as long as the file stays open, and that the kernel drops if the process dies.
pub fn lock(path: &Path) -> Result<File> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path).while_trying("open", path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(fs::TryLockError::WouldBlock) => Err(Error::Locked(path.to_owned())),
        Err(fs::TryLockError::Error(cause)) => Err(cause).while_trying("lock", path),
    }
}

/// Unlike [`Path::exists`], this returns an error if the path cannot be examined.
pub fn exists(path: &Path) -> Result<bool> {
    path.try_exists().while_trying("look for", path)
}

/// The paths in a folder, sorted. A folder that does not exist has none.
pub fn list(path: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        listed => listed.while_trying("list", path)?,
    };
    paths.sort();
    Ok(paths)
}

/// Opens a regular file only. Opening a FIFO that was put in its place would block for ever.
pub fn open_regular(path: &Path) -> Result<File> {
    let found = fs::metadata(path).while_trying("read", path)?;
    if found.is_file() { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
        .while_trying("read", path)
}

/// Reads a UTF-8 file that Tollbook wrote, of at most `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let bytes = tollbook_text::read_at_most(open_regular(path)?, limit).while_trying("read", path)?;
    String::from_utf8(bytes).map_err(|_| Error::Invalid(format!("{} is not UTF-8", path.display())))
}
