//! The log records that agents send over OpenTelemetry.

use jiff::Timestamp;
use serde_json::Value;
use tollbook_schemas::Kind;

use crate::agent::Agent;
use crate::entry::{Entry, LogEvent};
use crate::fields::{count, required, required_time};
use crate::tool_call::conversation_event;
use crate::{claude_code, codex, gemini_cli};

/// The agent that sent an event, and the event's name without the agent's prefix.
pub fn sender<'n>(event_name: &'n str, scope: &str) -> Option<(Agent, &'n str)> {
    let prefixes = [("claude_code.", Agent::ClaudeCode), ("codex.", Agent::Codex), ("gemini_cli.", Agent::GeminiCli)];
    let scopes = [
        ("com.anthropic.claude_code", Agent::ClaudeCode),
        ("codex_otel", Agent::Codex),
        ("gemini-cli", Agent::GeminiCli),
    ];
    let by_name = prefixes.into_iter().find_map(|(prefix, agent)| Some((agent, event_name.strip_prefix(prefix)?)));
    by_name.or_else(|| {
        scopes.into_iter().find(|(start, _)| scope.starts_with(start)).map(|(_, agent)| (agent, event_name))
    })
}

/// Reads one record's attributes. `logged` is the record's own time. Most events give nothing.
pub fn read(agent: Agent, name: &str, attributes: &Value, logged: Option<Timestamp>) -> Result<Vec<Entry>, String> {
    let conversation = required(attributes, if agent == Agent::Codex { "conversation.id" } else { "session.id" });
    let time = required_time(attributes, "event.timestamp").or_else(|cause| logged.ok_or(cause));
    let (conversation, time) = match (conversation, time) {
        (Ok(conversation), Ok(time)) => (conversation, time),
        (Err(cause), _) | (_, Err(cause)) if name.starts_with("tool_") => return Err(cause),
        _ => return Ok(Vec::new()),
    };
    let event = LogEvent { agent, name, attributes, conversation, time };
    let mut entries = match agent {
        Agent::ClaudeCode => claude_code::telemetry(&event),
        Agent::Codex => codex::telemetry(&event),
        Agent::GeminiCli => gemini_cli::telemetry(&event),
    }?;
    if let Some(number) = count(&attributes["event.sequence"]) {
        entries.push(Entry::Numbered(conversation_event(conversation, Kind::Gap, time), number));
    }
    Ok(entries)
}
