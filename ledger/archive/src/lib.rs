//! A data folder in S3. Objects are written once and never replaced, so a bucket may be under Object Lock.
//!
//! A numbered catalog says which objects make up the folder. It is not signed, and need not be: all that it points at
//! is checked against the ledger's signature. `docs/archive.md` has the layout.

mod address;
mod bucket;
mod catalog;
mod cleanup;
mod client;
mod index;
mod reading;
mod segment_file;
mod versions;
mod writing;

pub use address::Address;
pub use cleanup::{Cleanup, CleanupSummary, LockedObject};
pub use client::client;
pub use reading::{Versions, open};
pub use writing::{ArchiveSummary, archive, check};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Ledger(#[from] tollbook_ledger::Error),

    #[error("cannot {action} {url}: {cause}")]
    Request { action: &'static str, url: String, cause: String },

    /// Something that the caller gave cannot be used.
    #[error("{0}")]
    Invalid(String),
}
