//! Where things are in a data folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::remote::Remote;

const SEGMENT_SUFFIX: &str = ".segment";
const SEGMENT_DIGITS: usize = 20;
const SPOOL_NAME: &str = "spool";
pub(crate) const CHECKPOINT_NAME: &str = "checkpoint";

/// The paths in a data folder, which is local or in an archive.
#[derive(Clone, Debug)]
pub struct DataDir {
    root: PathBuf,
    ledger: PathBuf,
    remote: Option<Arc<dyn Remote>>,
}

impl DataDir {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self { ledger: root.join("ledger"), root, remote: None }
    }

    /// A read-only data folder in an archive. `address` is its name in messages.
    pub fn of_remote(address: &str, remote: Arc<dyn Remote>) -> Self {
        Self { remote: Some(remote), ..Self::new(address) }
    }

    /// A collector's folder, which has `spool/` in place of `ledger/`.
    pub fn of_spool(root: &Path) -> Self {
        Self { ledger: root.join(SPOOL_NAME), ..Self::new(root) }
    }

    pub fn is_spool(&self) -> bool {
        self.ledger == self.root.join(SPOOL_NAME)
    }

    pub fn remote(&self) -> Option<&Arc<dyn Remote>> {
        self.remote.as_ref()
    }

    /// As [`Self::new`], but a reviewer may also have been handed the `ledger` folder alone.
    pub fn of_copy(path: &Path) -> Self {
        let is_ledger = !path.join("ledger").exists() && path.join(segment_name(0)).exists();
        if is_ledger { Self { ledger: path.to_owned(), ..Self::new(path) } } else { Self::new(path) }
    }

    /// Whether it was restored for reading, or is a bare `ledger` folder.
    pub fn is_read_only_copy(&self) -> bool {
        self.ledger == self.root || self.restored().exists()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The segments and the checkpoint, and nothing else.
    pub fn ledger(&self) -> PathBuf {
        self.ledger.clone()
    }

    /// The snapshot files of the newest manifest, and nothing else.
    pub fn snapshots(&self) -> PathBuf {
        self.root.join("snapshots")
    }

    /// The newest manifest's rollups and other derived tables.
    pub fn tables(&self) -> PathBuf {
        self.root.join("tables")
    }

    /// New files for `snapshots/` and `tables/`. The folder exists only until all of them have been moved there.
    pub fn staging(&self) -> PathBuf {
        self.root.join("staging")
    }

    /// Bytes that recovery found past the checkpoint.
    pub fn quarantine(&self) -> PathBuf {
        self.root.join("quarantine")
    }

    /// The newest checkpoint that each witness cosigned.
    pub fn cosigned(&self) -> PathBuf {
        self.root.join("cosigned")
    }

    /// Files that are being written, to be renamed into place. A writer empties it when it starts.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    /// Every entry of the folder that a method here names.
    pub fn entries(&self) -> impl Iterator<Item = PathBuf> {
        let working = [Self::staging, Self::quarantine, Self::scratch, Self::rewriting, Self::cache, Self::index];
        [Self::ledger, Self::snapshots, Self::tables, Self::cosigned, Self::restored, Self::lock]
            .into_iter()
            .chain(working)
            .map(|entry| entry(self))
    }

    /// The new start of a segment that a removal is rewriting on a full disk. Unlike a temporary file, it is part of the ledger.
    pub(crate) fn rewriting(&self) -> PathBuf {
        self.root.join("rewriting")
    }

    /// Data that can be rebuilt. It can quote records, so a removal empties it.
    pub fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    /// Hints that let a reader skip most headers. They quote no record, and a writer rebuilds them.
    pub fn index(&self) -> PathBuf {
        self.root.join("index")
    }

    pub(crate) fn summaries(&self) -> PathBuf {
        self.index().join("summaries")
    }

    pub(crate) fn segment_index(&self, first_block: u64) -> PathBuf {
        self.index().join(format!("{first_block:0SEGMENT_DIGITS$}.index"))
    }

    /// While this file exists, the folder is a copy from an archive, and cannot be written to.
    pub fn restored(&self) -> PathBuf {
        self.root.join("restored")
    }

    /// The writer's lock file, which is never deleted.
    pub fn lock(&self) -> PathBuf {
        self.root.join("lock")
    }

    pub(crate) fn checkpoint(&self) -> PathBuf {
        self.ledger().join(CHECKPOINT_NAME)
    }

    pub fn segment(&self, first_block: u64) -> PathBuf {
        self.ledger().join(segment_name(first_block))
    }
}

/// The file name of the segment that starts with this block.
pub fn segment_name(first_block: u64) -> String {
    format!("{first_block:0SEGMENT_DIGITS$}{SEGMENT_SUFFIX}")
}

pub(crate) fn segment_first_block(name: &str) -> Option<u64> {
    name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok().filter(|first| segment_name(*first) == name)
}
