//! The interface through which an archive is read as a data folder.

use std::io;

/// A data folder that is kept elsewhere. Nothing that it gives is trusted. Names are relative, as `ledger/checkpoint` is.
pub trait Remote: Send + Sync + std::fmt::Debug {
    /// The files in one folder, sorted.
    fn list(&self, folder: &str) -> Vec<String>;

    fn size(&self, name: &str) -> Option<u64>;

    /// Gives how many bytes it read, which is 0 only at the end.
    fn read_at(&self, name: &str, buffer: &mut [u8], offset: u64, source: Source) -> io::Result<usize>;

    /// Where a query engine finds the file, and whether it is known not to have been replaced.
    fn locate(&self, name: &str) -> Option<(String, bool)>;

    /// Why a read has failed, if one has for any cause but the file's being gone. That says nothing of the data.
    fn outage(&self) -> Option<String>;

    /// How it shows that it once held more, if it does. What is read from it is then not all.
    fn rollback(&self) -> Option<String>;

    /// What is wrong with the archive's own structure, and what else a reviewer should know of it.
    fn audit(&self) -> io::Result<RemoteAudit>;
}

#[derive(Default)]
pub struct RemoteAudit {
    pub damage: Vec<String>,
    pub notices: Vec<String>,
}

/// What a remote read may be answered from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    File,
    /// Or from a segment's index, which has its headers and small blocks.
    Index,
}
