use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is invalid.
    #[error("{0}")]
    Invalid(String),
    #[error("{purpose} needs {missing}, which this process lacks; run it as root, or grant that")]
    Unprivileged { purpose: &'static str, missing: String },
    /// The kernel lacks a needed feature.
    #[error("{0}")]
    Unsupported(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

impl Error {
    /// For `map_err`. `action` follows "cannot".
    pub(crate) fn io<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        |cause| Self::Io { action: action.into(), cause: cause.into() }
    }
}
