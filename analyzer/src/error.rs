use datafusion::error::DataFusionError;
use tollbook_ledger::Error::{Changed, Damaged};

pub type Result<T, E = Error> = std::result::Result<T, E>;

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

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        // A reader wraps what its files and its store say in errors of its own.
        let causes = || std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        match causes().find_map(|cause| cause.downcast_ref()) {
            Some(Self::Unreachable(cause)) => return Self::Unreachable(cause.clone()),
            Some(Self::Ledger(Changed)) => return Changed.into(),
            Some(Self::Ledger(Damaged(cause))) => return Damaged(cause.clone()).into(),
            _ => {}
        }
        match causes().find_map(|cause| cause.downcast_ref()) {
            Some(object_store::Error::NotFound { .. }) => Changed.into(),
            Some(cause) => Self::Unreachable(format!("cannot read a snapshot file: {cause}")),
            None if lost_its_file(&error) => Changed.into(),
            None => Self::Sql(error),
        }
    }
}

/// A refusal of memory names DataFusion's pools, and not the setting behind them.
fn described(error: &DataFusionError) -> String {
    let cause = error.strip_backtrace();
    let is_refusal = crate::limits::is_exhaustion(error) && cause.contains("Failed to allocate");
    if is_refusal { format!("the query needs more memory than `sql.memory` allows: {cause}") } else { cause }
}

/// Parquet's reader keeps only the text of some of its store's errors.
fn lost_its_file(error: &DataFusionError) -> bool {
    let DataFusionError::ParquetError(cause) = error.find_root() else { return false };
    cause.to_string().split_once("Object at location ").is_some_and(|(_, rest)| rest.contains(" not found"))
}

impl Error {
    /// Whether stored data failed its hash.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Ledger(Damaged(_)))
    }

    /// Whether `error`, which is this crate's or one from a query's rows, is a refusal of memory or of the disk to spill to.
    pub fn tells_of_exhaustion(error: &(dyn std::error::Error + 'static)) -> bool {
        let sql = if let Some(Self::Sql(cause)) = error.downcast_ref() { Some(cause) } else { error.downcast_ref() };
        sql.is_some_and(crate::limits::is_exhaustion)
    }

    /// Whether a writer replaced a file that was being read, so that to start again would work.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::Ledger(Changed))
    }
}
