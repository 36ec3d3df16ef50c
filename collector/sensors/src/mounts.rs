//! The calling thread's mount table.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

const TABLE: &str = "/proc/thread-self/mountinfo";

#[derive(Debug, PartialEq)]
pub(crate) struct Mount {
    pub id: u64,
    /// `MAJOR:MINOR`, which all mounts of one file system share.
    pub device: String,
    /// The folder of the file system that is at the top of this mount.
    pub root: PathBuf,
    pub point: PathBuf,
    pub file_system: String,
}

pub(crate) fn table() -> Result<Vec<Mount>> {
    let table = fs::read(TABLE).map_err(Error::io(format!("read {TABLE}")))?;
    let lines = table.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    let unreadable = || Error::Unsupported(format!("{TABLE} has a line in an unknown format"));
    lines.map(|line| Mount::parse(line).ok_or_else(unreadable)).collect()
}

/// Opens a path, or the symbolic link at its end, without reading it.
pub(crate) fn open_path(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)
}

/// The id of the mount that `path` leads to.
pub(crate) fn id_at(path: &Path) -> io::Result<u64> {
    let file = open_path(path)?;
    let info = fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", file.as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or_else(|| io::Error::other("the kernel names no mount for it"))
}

impl Mount {
    /// Whether `path` leads into this mount, and not to nothing or to another mount that covers it.
    pub(crate) fn is_reached_by(&self, path: &Path) -> Result<bool> {
        match id_at(path) {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(false),
            id => Ok(id.map_err(Error::io(format!("look at {}", path.display())))? == self.id),
        }
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
        let [id, _parent, device, root, point, rest @ ..] = &fields[..] else { return None };
        let file_system = rest.iter().skip_while(|field| **field != b"-").nth(1)?;
        Some(Self {
            id: str::from_utf8(id).ok()?.parse().ok()?,
            device: String::from_utf8_lossy(device).into_owned(),
            root: unescape(root)?,
            point: unescape(point)?,
            file_system: String::from_utf8_lossy(file_system).into_owned(),
        })
    }
}

/// White space and backslashes are written as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        bytes.extend(rest);
    }
    Some(OsString::from_vec(bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_with_escapes_and_optional_fields_is_read() {
        let mount = Mount::parse(br"36 35 98:0 /a\134b /my\040disk rw shared:1 master:2 - ext4 /dev/sda rw");
        let (root, point) = (r"/a\b".into(), "/my disk".into());
        assert_eq!(mount, Some(Mount { id: 36, device: "98:0".into(), root, point, file_system: "ext4".into() }));
    }
}
