use datafusion::error::DataFusionError;
use tollbook_ledger::Error::{Changed, Damaged};

const MISMATCH: &str = " does not match the hash in its manifest";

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
        if let Some(own) = Self::found_in(&error).or_else(|| damage_in_parquet_error(&error)) {
            return own;
        }
        let of_store = causes(&error).find_map(|cause| cause.downcast_ref());
        match of_store {
            Some(object_store::Error::NotFound { .. }) => Changed.into(),
            Some(cause) => Self::Unreachable(format!("cannot read a snapshot file: {cause}")),
            None if lost_its_file(&error) => Changed.into(),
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

fn is_exhaustion(error: &DataFusionError) -> bool {
    // A full allowance of disk comes as an error of input and output.
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
        || error.to_string().contains("during the spilling process has exceeded the allowable limit")
}

/// A refusal of memory names DataFusion's pools, and not the setting behind them.
fn described(error: &DataFusionError) -> String {
    let cause = error.strip_backtrace();
    let is_refusal = is_exhaustion(error) && cause.contains("Failed to allocate");
    if is_refusal { format!("the query needs more memory than `sql.memory` allows: {cause}") } else { cause }
}

/// Parquet's reader keeps only the text of some of its store's errors.
fn lost_its_file(error: &DataFusionError) -> bool {
    let DataFusionError::ParquetError(cause) = error.find_root() else { return false };
    cause.to_string().split_once("Object at location ").is_some_and(|(_, rest)| rest.contains(" not found"))
}

/// DataFusion keeps only the text of an error in reading a footer.
fn damage_in_parquet_error(error: &DataFusionError) -> Option<Error> {
    let DataFusionError::ParquetError(cause) = error.find_root() else { return None };
    Error::changed_snapshot_in(&cause.to_string())
}

pub(crate) fn mismatch(file_name: &str) -> String {
    format!("snapshots/{file_name}{MISMATCH}")
}

impl Error {
    /// `excess` is a limit and what it counts.
    pub(crate) fn query_has_over(excess: String) -> Self {
        Self::Invalid(format!("the query has over {excess}"))
    }

    pub(crate) fn changed_snapshot(file_name: &str) -> Self {
        Damaged(format!("{} (`tollbook snapshot --repair` rebuilds it)", mismatch(file_name))).into()
    }

    /// The [`Self::changed_snapshot`] that another error's message quotes.
    pub(crate) fn changed_snapshot_in(message: &str) -> Option<Self> {
        Some(Self::changed_snapshot(message.split_once(MISMATCH)?.0.rsplit_once("snapshots/")?.1))
    }

    /// The failure to read stored data that a reader has wrapped in errors of its own.
    pub(crate) fn found_in(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        match causes(error).find_map(|cause| cause.downcast_ref())? {
            Self::Unreachable(cause) => Some(Self::Unreachable(cause.clone())),
            Self::Ledger(Changed) => Some(Changed.into()),
            Self::Ledger(Damaged(cause)) => Some(Damaged(cause.clone()).into()),
            _ => None,
        }
    }

    /// Whether stored data failed its hash.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Ledger(Damaged(_)))
    }

    /// Whether `error`, which is this crate's or one from a query's rows, is a refusal of memory or of the disk to spill to.
    pub fn is_out_of_resources(error: &(dyn std::error::Error + 'static)) -> bool {
        let sql = if let Some(Self::Sql(cause)) = error.downcast_ref() { Some(cause) } else { error.downcast_ref() };
        sql.is_some_and(is_exhaustion)
    }

    /// Whether a writer replaced a file that was being read, so that to start again would work.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::Ledger(Changed))
    }
}
