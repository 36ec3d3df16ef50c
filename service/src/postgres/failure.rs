//! What a client is told when something goes wrong.

use pgwire::messages::response::{ErrorResponse, NoticeResponse};

use super::columns::without_controls;
use crate::desk::Limit;

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

pub(super) const NOT_SUPPORTED: &str = "0A000";
pub(super) const PROTOCOL_VIOLATION: &str = "08P01";
pub(super) const OVER_LIMIT: &str = "54000";
pub(super) const CANCELLED: &str = "57014";
pub(super) const SYNTAX_ERROR: &str = "42601";
pub(super) const INTERNAL: &str = "XX000";

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Failure {
    /// The SQLSTATE.
    code: &'static str,
    message: String,
    /// Whether the connection ends with it.
    pub is_fatal: bool,
}

impl Failure {
    pub(super) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_fatal: false }
    }

    pub(super) fn fatal(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(code, message).into_fatal()
    }

    pub(super) fn into_fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }

    pub(super) fn response(&self) -> ErrorResponse {
        ErrorResponse::new(fields(if self.is_fatal { "FATAL" } else { "ERROR" }, self.code, &self.message))
    }
}

pub(super) fn warning(message: &str) -> NoticeResponse {
    NoticeResponse::new(fields("WARNING", "01000", message))
}

/// A message can quote an event. Its further lines are indented, so that none can pass for another message.
fn fields(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    let message = without_controls(message.trim_end()).replace('\n', "\n  ");
    vec![(b'S', severity.into()), (b'V', severity.into()), (b'C', code.into()), (b'M', message)]
}

impl From<tollbook_analyzer::Error> for Failure {
    fn from(error: tollbook_analyzer::Error) -> Self {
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
                None => error.downcast_ref().map_or(INTERNAL, tollbook_analyzer::Error::sql_state),
            };
            Self::new(code, format!("{error:#}"))
        })
    }
}
