//! Turns logs into masked events. [`formats`] reads lines and does no I/O; [`files`] brings the lines.

pub mod copies;
pub mod files;
pub mod formats;
mod framing;
mod masking;
pub mod otlp;
mod parser_state;
mod reader;
mod url;

pub use masking::{mask_event, mask_registered, mask_text};
pub use parser_state::ParserState;
pub use reader::{Item, Labels, MAX_LINE_BYTES, Reader, UNTRUSTED_RUN};
