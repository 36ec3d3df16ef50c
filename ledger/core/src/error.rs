use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("there is no ledger in {}; create one with `tollbook init --origin NAME`, or name its folder with --dir", .0.display())]
    NoLedger(PathBuf),

    #[error("{} already holds a ledger", .0.display())]
    AlreadyExists(PathBuf),

    #[error(
        "these keys already sign a ledger named {}{}, and a second one would look like a fork of it. Choose another --origin, \
         or name that ledger's folder with --dir. Only if it is gone and nobody holds its key, delete {}",
        .0.origin,
        .0.data.as_ref().map(|data| format!(", last known in {}", data.display())).unwrap_or_default(),
        .0.folder.display()
    )]
    OriginTaken(Box<KnownLedger>),

    #[error("the disk of {} is too full: this needs {} KiB free. Make room, or prune older records", dir.display(), bytes.div_ceil(1024))]
    DiskFull { dir: PathBuf, bytes: u64 },

    #[error("another process is writing to this ledger (it holds {}); wait for it to finish", .0.display())]
    Locked(PathBuf),

    #[error("the ledger's signing key is not in {}; name the keys folder with --keys. A copy of it from before a `key rotate` has only the retired key", .0.display())]
    NoSigningKey(PathBuf),

    #[error("the keys folder {} is inside the data folder, so every copy of the data would carry the signing key; choose another with --keys", .0.display())]
    KeysInsideData(PathBuf),

    /// A file that the user named cannot be read. The cause names it.
    #[error(transparent)]
    UserFile(io::Error),

    /// Stored data fails its hashes or signature.
    #[error("{0}; run `tollbook verify` to see all that is damaged and what still holds")]
    Damaged(String),

    #[error(
        "this copy of the ledger ({size} blocks) does not contain the checkpoint of {seen} blocks known to {holder}, as happens \
         when a backup is restored. Writing would sign a second history. Restore the newer data, or go on in a new folder \
         with `tollbook init --origin NEW-NAME --continues THIS-FOLDER`"
    )]
    WouldFork { size: u64, seen: u64, holder: String },

    #[error(
        "this ledger was restored from an archive, and the machine that was lost may have signed more of it. Writing could sign \
         a second history. Go on in a new folder with `tollbook init --origin NEW-NAME --continues {}`", .0.display()
    )]
    Restored(PathBuf),

    #[error("cannot read {}: {cause}", address.display())]
    Unreachable { address: PathBuf, cause: String },

    #[error("this ledger holds blocks in format {0}, which needs a newer Tollbook")]
    NewerFormat(u16),

    #[error("the ledger was rewritten by an erasure or pruning while it was being read; run the command again")]
    Changed,

    #[error("an earlier write to the ledger failed, so this writer signs nothing more; start it again to recover")]
    Stopped,

    /// An argument or input is invalid.
    #[error("{0}")]
    Invalid(String),
}

/// A ledger that a keys folder signs for.
#[derive(Debug)]
pub struct KnownLedger {
    pub origin: String,
    /// Its subfolder of the keys folder.
    pub folder: PathBuf,
    /// The key that verifies it. This and `data` are `None` if only the first release has written to the ledger.
    pub first_key: Option<String>,
    pub data: Option<PathBuf>,
}

impl Error {
    pub(crate) fn missing_block(number: u64) -> Self {
        Self::Damaged(format!("block {number} of the ledger is missing or damaged"))
    }

    /// Whether a file does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    /// Whether a write failed for lack of space or quota.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

/// Names the file and the action in an I/O error.
pub(crate) trait IoContext<T> {
    fn while_trying(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn while_trying(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}
