//! Turns the records that coding agents write about themselves into tool calls and runs. Nothing here does I/O or masks.
//!
//! An agent reports a call in up to three ways: by a [`hook`], in its [`telemetry`] and in its [`transcript`]. Each agent has
//! a file for its own spellings. A [`CallReport`] decides which reports are of one call, and merges them.
//!
//! Only named fields are copied out of a record, and no error quotes a value, since records hold prompts and files.

mod agent;
mod claude_code;
mod codex;
mod entry;
mod fields;
mod gemini_cli;
pub mod hook;
mod merge;
pub mod settings;
pub mod telemetry;
mod tool_call;
pub mod transcript;

pub use agent::{Agent, Conversation};
pub use entry::Entry;
pub use merge::{CallReport, LONGEST_CALL};
pub use tool_call::{ASSIGNED_ID_PREFIX, ToolCall};
