//! The interface through which an archive is read as a data folder.

use std::io;

/// A data folder that is kept elsewhere. Nothing from it is trusted. Names are relative, such as `ledger/checkpoint`.
pub trait Remote: Send + Sync + std::fmt::Debug {
    /// The files in one folder, sorted.
    fn list(&self, folder: &str) -> Vec<String>;

    fn size(&self, name: &str) -> Option<u64>;

    /// Returns how many bytes it read, which is 0 only at the end.
    fn read_at(&self, name: &str, buffer: &mut [u8], offset: u64, source: Source) -> io::Result<usize>;

    /// The file's URL for a query engine, and whether the file is known not to have been replaced.
    fn locate(&self, name: &str) -> Option<(String, bool)>;

    /// Why a read failed, unless the file was simply missing. An outage is not damage to the data.
    fn outage(&self) -> Option<String>;

    /// A message if the archive was rolled back, so that what is read from it is incomplete.
    fn rollback(&self) -> Option<String>;

    /// Checks the archive's own structure.
    fn audit(&self) -> io::Result<RemoteAudit>;
}

/// Damage to an archive's structure, and other things that a reviewer should know of it.
#[derive(Default)]
pub struct RemoteAudit {
    pub damage: Vec<String>,
    pub notices: Vec<String>,
}

/// What a remote read may be answered from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    File,
    /// The file, or the segment's index, which has its headers and small blocks.
    Index,
}
