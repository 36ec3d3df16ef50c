//! Reading a data folder's files, whether they are on this machine or in an archive.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use crate::error::{IoContext, Result};
use crate::in_place_rewrite::Splice;
use crate::note::MAX_NOTE_BYTES;
use crate::remote::{Remote, Source};
use crate::{DataDir, Error, Hash, SignedCheckpoint, durable};

/// An open file of a data folder, local or remote.
pub struct OpenFile {
    handle: Handle,
    size: u64,
    /// Changes when the file is replaced.
    pub(crate) inode: u64,
}

enum Handle {
    Local(File),
    Spliced { head: File, tail: File, at: Splice },
    Remote(Arc<dyn Remote>, String, Source),
}

/// Part of a file, as a stream.
pub struct Span<F> {
    file: F,
    offset: u64,
    end: u64,
}

impl DataDir {
    /// Opens a file. Here and in the methods below, `path` must be under this folder.
    pub fn open(&self, path: &Path) -> Result<OpenFile> {
        self.open_from(path, Source::File)
    }

    pub(crate) fn open_from(&self, path: &Path, source: Source) -> Result<OpenFile> {
        let Some(remote) = self.remote() else {
            return self.open_local(path);
        };
        let name = self.name_of(path);
        let size = remote.size(&name).ok_or(io::ErrorKind::NotFound.into()).while_trying("read", path)?;
        Ok(OpenFile { handle: Handle::Remote(remote.clone(), name, source), size, inode: 0 })
    }

    fn open_local(&self, path: &Path) -> Result<OpenFile> {
        let splice = Splice::find(self, path)?;
        let file = durable::open_regular(path)?;
        let found = file.metadata().while_trying("read", path)?;
        // A file that is replaced twice can get its first inode number back, so the time of its creation is mixed in.
        let created = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let inode = found.ino() ^ created.as_nanos() as u64;
        let Some(at) = splice else {
            return Ok(OpenFile { handle: Handle::Local(file), size: found.len(), inode });
        };
        let head = durable::open_regular(&at.head_path(self, path))
            .map_err(|cause| if cause.is_not_found() { Error::Changed } else { cause })?;
        let size = at.head_bytes.saturating_add(found.len().saturating_sub(at.tail_start));
        // Each step of the rewrite moves the blocks, so it counts as a replacement of the file.
        let inode = inode ^ at.tail_start.rotate_left(32);
        Ok(OpenFile { handle: Handle::Spliced { head, tail: file, at }, size, inode })
    }

    /// The newest checkpoint. Its signature is not checked.
    pub fn read_checkpoint(&self) -> Result<SignedCheckpoint> {
        self.read_checkpoint_at(&self.checkpoint())
    }

    pub(crate) fn read_checkpoint_at(&self, path: &Path) -> Result<SignedCheckpoint> {
        let bytes = tollbook_text::read_at_most(Span::new(&self.open(path)?, 0..u64::MAX), MAX_NOTE_BYTES);
        let text = String::from_utf8(bytes.while_trying("read", path)?);
        text.map_err(|_| Error::Invalid("not a checkpoint: it is not UTF-8".into()))?.parse()
    }

    /// The paths in a folder, sorted. A folder that does not exist has none.
    pub fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        match self.remote() {
            Some(remote) => Ok(remote.list(&self.name_of(folder)).iter().map(|name| self.root().join(name)).collect()),
            None => durable::list(folder),
        }
    }

    pub fn has(&self, path: &Path) -> Result<bool> {
        match self.remote() {
            Some(remote) => Ok(remote.size(&self.name_of(path)).is_some() || !self.list(path)?.is_empty()),
            None => durable::exists(path),
        }
    }

    /// A file's length and its plain BLAKE3 hash.
    pub fn hash(&self, path: &Path) -> Result<(u64, Hash)> {
        let file = self.open(path)?;
        Hash::of_reader(Span::new(&file, 0..file.size)).while_trying("read", path)
    }

    /// The path relative to this folder.
    pub fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(self.root()).unwrap_or(path).to_string_lossy().into_owned()
    }
}

impl OpenFile {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        Span::new(self, offset..u64::MAX).read_exact(buffer)
    }
}

impl<F: std::ops::Deref<Target = OpenFile>> Span<F> {
    pub fn new(file: F, bytes: std::ops::Range<u64>) -> Self {
        Self { file, offset: bytes.start, end: bytes.end }
    }
}

impl<F: std::ops::Deref<Target = OpenFile>> Read for Span<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.end.saturating_sub(self.offset).min(buffer.len() as u64) as usize;
        let read = match &self.file.handle {
            _ if wanted == 0 => 0,
            Handle::Local(file) => file.read_at(&mut buffer[..wanted], self.offset)?,
            Handle::Spliced { head, tail, at } => match self.offset.checked_sub(at.head_bytes) {
                Some(past) => tail.read_at(&mut buffer[..wanted], at.tail_start.saturating_add(past))?,
                None => head.read_at(&mut buffer[..wanted.min((at.head_bytes - self.offset) as usize)], self.offset)?,
            },
            Handle::Remote(remote, name, source) => {
                remote.read_at(name, &mut buffer[..wanted], self.offset, *source)?
            }
        };
        self.offset += read as u64;
        Ok(read)
    }
}
