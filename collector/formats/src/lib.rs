//! Turns logs into masked events.
//!
//! [`files`] brings chunks of lines. A [`Reader`] parses each line with one of the [`formats`], and masks its secrets.
//! [`copies`] finds lines that were ingested before, and [`otlp`] turns OpenTelemetry requests into lines.
//! Only [`files`] does I/O.

pub mod copies;
pub mod files;
pub mod formats;
mod framing;
mod header_identity;
mod hook;
mod masking;
pub mod otlp;
mod parser_state;
mod reader;
mod url;
pub mod value_origins;

pub use header_identity::identify_sender;
pub use hook::read_hook;
pub use masking::{limit_secrets, mask_event, mask_registered, mask_text, unstored_secrets};
pub use parser_state::ParserState;
pub use reader::{Item, Labels, MAX_LINE_BYTES, Reader, UNTRUSTED_RUN};
pub use tollbook_harness::hook::Hook;
pub use tollbook_harness::{Agent, Conversation};
