//! The error for a file that fails its hash. It must survive being reduced to text by Parquet or by a cluster.

use datafusion::error::DataFusionError;
use tollbook_ledger::Error;

const MISMATCH: &str = " does not match the hash in its manifest";

/// `name` is relative to the data folder.
pub fn mismatch(name: &str) -> String {
    format!("{name}{MISMATCH}")
}

pub fn changed_file(name: &str) -> Error {
    Error::Damaged(format!("{} (`tollbook snapshot --repair` rebuilds it)", mismatch(name)))
}

/// Recovers a [`changed_file`] from the message of an error that quotes it.
pub fn changed_file_in(message: &str) -> Option<Error> {
    let is_outside_name = |letter: char| !letter.is_alphanumeric() && !"/._-".contains(letter);
    message.split_once(MISMATCH)?.0.rsplit(is_outside_name).next().map(changed_file)
}

/// Passes an error through DataFusion, so that its caller can find it again.
pub fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(error.into())
}
