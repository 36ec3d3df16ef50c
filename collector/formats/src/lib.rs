//! Turns logs into masked events.
//!
//! A [`Reader`] splits text into lines by [`framing`], parses each with one of the [`formats`], and masks its secrets.
//! No I/O.

pub mod formats;
pub mod framing;
mod header_identity;
mod hook;
mod masking;
mod parser_state;
mod reader;
pub mod url;
pub mod value_origins;

pub use header_identity::identify_sender;
pub use hook::read_hook;
pub use masking::{limit_secrets, mask_event, mask_registered, mask_text, unstored_secrets};
pub use parser_state::ParserState;
pub use reader::{Item, Labels, MAX_LINE_BYTES, Reader, UNTRUSTED_RUN};
pub use tollbook_harness::hook::Hook;
pub use tollbook_harness::{Agent, Conversation};
