//! What a client is told when something goes wrong.

use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use tollbook_query::Limit;

use crate::escape::without_controls;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

pub(crate) const NOT_SUPPORTED: &str = "0A000";
pub(crate) const PROTOCOL_VIOLATION: &str = "08P01";
pub(crate) const OVER_LIMIT: &str = "54000";
pub(crate) const CANCELLED: &str = "57014";
pub(crate) const SYNTAX_ERROR: &str = "42601";
pub(crate) const INTERNAL: &str = "XX000";

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    /// The SQLSTATE.
    code: &'static str,
    message: String,
    /// Whether the connection ends with it.
    pub is_fatal: bool,
}

impl Failure {
    pub(crate) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_fatal: false }
    }

    pub(crate) fn fatal(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(code, message).into_fatal()
    }

    pub(crate) fn into_fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }

    pub(crate) fn response(&self) -> ErrorResponse {
        ErrorResponse::new(fields(if self.is_fatal { "FATAL" } else { "ERROR" }, self.code, &self.message))
    }
}

pub(crate) fn warning(message: &str) -> NoticeResponse {
    NoticeResponse::new(fields("WARNING", "01000", message))
}

/// A message can quote an event, so its later lines are indented and cannot look like another message.
fn fields(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    let message = without_controls(message.trim_end()).replace('\n', "\n  ");
    vec![(b'S', severity.into()), (b'V', severity.into()), (b'C', code.into()), (b'M', message)]
}

impl From<tollbook_engine::Error> for Failure {
    fn from(error: tollbook_engine::Error) -> Self {
        Self::new(error.sql_state(), error.to_string())
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new("22000", format!("a value cannot be sent: {error}"))
    }
}

impl From<pgwire::error::PgWireError> for Failure {
    fn from(error: pgwire::error::PgWireError) -> Self {
        Self::new("22000", format!("a value cannot be sent: {error}"))
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::fatal("08006", error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            let code = match Limit::of(&error) {
                Some(Limit::Time) => CANCELLED,
                Some(Limit::Memory) => "53200",
                None => error.downcast_ref().map_or(INTERNAL, tollbook_engine::Error::sql_state),
            };
            Self::new(code, format!("{error:#}"))
        })
    }
}
