use datafusion::error::DataFusionError;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why some text is not a query that can be planned.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Syntax(#[from] DataFusionError),

    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// `excess` names the limit, such as "64 tables".
    pub fn query_has_over(excess: String) -> Self {
        Self::Invalid(format!("the query has over {excess}"))
    }
}
