//! What the readers of each agent make of its records.

use jiff::Timestamp;
use serde_json::Value;
use tollbook_schemas::{Event, Kind, RunKind, RunRecord};

use crate::agent::{Agent, Conversation};
use crate::fields::{column, owned, text};
use crate::tool_call::{ToolCall, Way, conversation_event};

/// One thing that a record says.
#[derive(Debug)]
pub enum Entry {
    Call(ToolCall),
    /// An `approval` event: the permission mode was set.
    Mode(Event<'static>),
    /// The start or an end of the conversation's run.
    Run(Box<RunRecord>),
    /// The record's number in its conversation, with the `gap` event to seal if the number before it never came.
    Numbered(Event<'static>, u64),
}

/// What one record of a transcript holds.
#[derive(Default)]
pub(crate) struct Line {
    /// The conversation, if the record names it.
    pub conversation: Option<String>,
    pub time: Option<Timestamp>,
    pub model: Option<String>,
    pub repo: Option<String>,
    pub permission_mode: Option<String>,
    /// Whether the agent may have stopped here, to wait for its user.
    pub ends_turn: bool,
    pub calls: Vec<ToolCall>,
}

/// One OTLP log record of an agent.
pub(crate) struct LogEvent<'r> {
    pub agent: Agent,
    /// Without the agent's prefix.
    pub name: &'r str,
    pub attributes: &'r Value,
    pub conversation: &'r str,
    pub time: Timestamp,
}

impl LogEvent<'_> {
    pub(crate) fn call(&self, way: Way, id_attribute: &str, start: Timestamp) -> ToolCall {
        ToolCall::new(way, self.conversation, text(&self.attributes[id_attribute]), start)
    }

    /// `mcp_servers` is a list with commas.
    pub(crate) fn run_start(&self, mcp_servers: &Value) -> Entry {
        let servers = text(mcp_servers).into_iter().flat_map(|list| list.split(','));
        let conversation = Conversation {
            model: owned(&self.attributes["model"]),
            person: owned(&self.attributes["user.email"]),
            mcp_servers: servers.map(|server| server.trim().to_owned()).collect(),
            ..Conversation::new(self.agent, self.conversation)
        };
        Entry::Run(conversation.into_run_record(RunKind::Start, self.time).into())
    }

    /// `None` if the attribute is absent.
    pub(crate) fn mode(&self, attribute: &str) -> Option<Entry> {
        let mut event = conversation_event(self.conversation, Kind::Approval, self.time);
        event.permission_mode = Some(column(&self.attributes[attribute])?);
        event.detail = Some("the permission mode was set".into());
        Some(Entry::Mode(event))
    }
}
