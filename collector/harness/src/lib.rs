//! Turns the records that coding agents write about themselves into tool calls and runs. Nothing here does I/O or masks.
//!
//! Only named fields are copied out of a record, and no error quotes a value, since records hold prompts and files.

mod agent;
mod fields;
pub mod hook;
mod tool_call;

pub use agent::{Agent, Conversation};
pub use tool_call::{ASSIGNED_ID_PREFIX, ToolCall};
