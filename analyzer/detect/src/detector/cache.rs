//! Where a detector keeps its savepoints between processes.

use std::io::Read;
use std::path::{Path, PathBuf};

use tollbook_engine::Result;
use tollbook_ledger::Error::Io;
use tollbook_ledger::durable::{self, Access};

/// An index file, and beside it a folder of the blobs that it names by their hashes.
///
/// Whoever could edit these could make anything look normal, so the index starts with a hash that needs a key.
pub struct Cache {
    path: PathBuf,
    key: [u8; 32],
    /// The file as it was when the cache was opened.
    file: Option<Vec<u8>>,
}

impl Cache {
    /// Reads the index, if there is one.
    pub fn open(path: PathBuf, key: [u8; 32]) -> Result<Self> {
        let mut file = Vec::new();
        match durable::open_regular(&path) {
            Err(cause) if cause.is_not_found() => return Ok(Self { path, key, file: None }),
            opened => {
                opened?.read_to_end(&mut file).map_err(|cause| Io { action: "read", path: path.clone(), cause })?
            }
        };
        Ok(Self { path, key, file: Some(file) })
    }

    /// The index's path, if it was changed or made with another key. It is then not used.
    pub fn distrusted(&self) -> Option<&Path> {
        (self.file.is_some() && self.index().is_none()).then_some(&self.path)
    }

    pub(super) fn index(&self) -> Option<&[u8]> {
        let (hash, index) = self.file.as_ref()?.split_first_chunk()?;
        (blake3::keyed_hash(&self.key, index) == *hash).then_some(index)
    }

    pub(super) fn write_index(&self, index: &[u8]) -> Result<()> {
        let file = [blake3::keyed_hash(&self.key, index).as_bytes(), index].concat();
        Ok(durable::replace(&self.path, &file, Access::Shared)?)
    }

    pub(super) fn blobs(&self) -> PathBuf {
        self.path.with_extension("savepoints")
    }
}
