use datafusion::error::DataFusionError;
use tollbook_ledger::Error::{Changed, Damaged};
use tollbook_parquet::damage::changed_file_in;

use crate::error_message::described;
use crate::workarounds::error_text::{is_exhaustion, is_missing_file, parquet_message};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a ledger could not be read, or a query could not be answered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Ledger(#[from] tollbook_ledger::Error),

    #[error("{}", described(.0))]
    Sql(DataFusionError),

    #[error("cannot write a Parquet file: {0}")]
    Parquet(#[from] parquet::errors::ParquetError),

    #[error("cannot build a table: {0}")]
    Arrow(#[from] arrow::error::ArrowError),

    /// A bucket or a cluster failed, so no query can be answered.
    #[error("{0}")]
    Unreachable(String),

    /// Something that the caller gave cannot be used.
    #[error("{0}")]
    Invalid(String),
}

impl From<tollbook_findings::NoMatch> for Error {
    fn from(cause: tollbook_findings::NoMatch) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<tollbook_statement::Error> for Error {
    fn from(error: tollbook_statement::Error) -> Self {
        match error {
            tollbook_statement::Error::Syntax(cause) => cause.into(),
            tollbook_statement::Error::Invalid(cause) => Self::Invalid(cause),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let damage = || Self::changed_snapshot_in(&parquet_message(&error)?);
        if let Some(own) = Self::found_in(&error).or_else(damage) {
            return own;
        }
        let of_store = causes(&error).find_map(|cause| cause.downcast_ref());
        match of_store {
            Some(object_store::Error::NotFound { .. }) => Changed.into(),
            Some(cause) => Self::Unreachable(format!("cannot read a snapshot file: {cause}")),
            None if is_missing_file(&error) => Changed.into(),
            None => Self::Sql(error),
        }
    }
}

fn causes<'e>(
    error: &'e (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'e (dyn std::error::Error + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    std::iter::successors(Some(error), |cause| match cause.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => cause.source(),
    })
}

impl Error {
    /// Recovers the error for a file that failed its hash from the message of an error that quotes it.
    pub(crate) fn changed_snapshot_in(message: &str) -> Option<Self> {
        changed_file_in(message).map(Into::into)
    }

    /// Finds a failure to read stored data inside another library's error.
    pub(crate) fn found_in(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        causes(error).find_map(|cause| {
            let of_ledger = match cause.downcast_ref() {
                Some(Self::Unreachable(cause)) => return Some(Self::Unreachable(cause.clone())),
                Some(Self::Ledger(cause)) => cause,
                _ => cause.downcast_ref()?,
            };
            match of_ledger {
                Changed => Some(Changed.into()),
                Damaged(cause) => Some(Damaged(cause.clone()).into()),
                _ => None,
            }
        })
    }

    /// Whether stored data failed its hash.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Ledger(Damaged(_)))
    }

    /// Whether a query ran out of memory or temporary disk. `error` may be this crate's or DataFusion's.
    pub fn is_out_of_resources(error: &(dyn std::error::Error + 'static)) -> bool {
        let sql = if let Some(Self::Sql(cause)) = error.downcast_ref() { Some(cause) } else { error.downcast_ref() };
        sql.is_some_and(is_exhaustion)
    }
}
