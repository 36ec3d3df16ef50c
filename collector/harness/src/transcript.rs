//! The transcripts that agents keep of their conversations, a JSON record to a line.
//!
//! A line does not say all that its calls need. So the lines first pass in order through a [`State`], which gives each its
//! [`Context`]. They can then be [`read`] in any order.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollbook_schemas::RunKind;

use crate::agent::{Agent, Conversation};
use crate::entry::{Entry, Line};
use crate::{claude_code, codex, gemini_cli};

const MAX_SERVERS: usize = 32;
const MAX_MODE_BYTES: usize = 20;
/// How much of a line is searched for what only a transcript starts with.
const OPENING_BYTES: usize = 160;
/// Only a line with one of these can change the mode, name an MCP server or start another conversation.
const NEWS: [&str; 6] =
    ["\"permissionMode\"", "\"turn_context\"", "\"mcp__", " MCP Server)\"", "\"session_meta\"", "\"projectHash\""];
/// A line with one of these is an agent's record or a part of one.
const MARKS: [&str; 16] = [
    "\"parentUuid\"",
    "\"leafUuid\"",
    "\"tool_use_id\"",
    "\"hook_event_name\"",
    "\"file-history-snapshot\"",
    "\"session_meta\"",
    "\"turn_context\"",
    "\"response_item\"",
    "\"event_msg\"",
    "\"compacted\"",
    "\"world_state\"",
    "\"toolCalls\"",
    "\"type\":\"gemini\"",
    "\"type\":\"user\"",
    "{\"$set\":",
    "{\"$patch\":",
];

/// What a transcript has said so far. It is stored unmasked, so it holds only a UUID, a short word and hashes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    conversation: Option<String>,
    permission_mode: Option<String>,
    started: Option<Timestamp>,
    has_repo: bool,
    has_model: bool,
    servers: Vec<u16>,
}

/// What a line needs from the lines before it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Context {
    pub conversation: Option<String>,
    permission_mode: Option<String>,
    /// When the conversation started. Set only if the line tells something new about the run.
    started: Option<Timestamp>,
}

impl State {
    /// The context of the next line. `parse` gives its records, and is called for few lines.
    pub fn advance(&mut self, agent: Agent, line: &str, parse: impl FnOnce() -> Vec<Value>) -> Context {
        let may_have_news = !self.has_model || NEWS.iter().any(|key| line.contains(key));
        let mut has_news = false;
        for record in if may_have_news { parse() } else { Vec::new() } {
            has_news |= line_of(agent, &record, Some("")).ok().flatten().is_some_and(|line| self.learn(agent, line));
        }
        let Self { conversation, permission_mode, started, .. } = self.clone();
        Context { conversation, permission_mode, started: started.filter(|_| has_news) }
    }

    /// Returns whether the run's attributes have grown.
    fn learn(&mut self, agent: Agent, line: Line) -> bool {
        // A conversation that Codex forked from another repeats that one's header after its own.
        let is_fork = agent == Agent::Codex && self.started.is_some() && !self.has_model;
        let named = line.conversation.filter(|id| is_uuid(id) && !is_fork);
        if named.is_some() && named != self.conversation {
            let permission_mode = self.permission_mode.take().filter(|_| self.started.is_none());
            *self = Self { conversation: named, permission_mode, ..Self::default() };
        }
        if let Some(mode) = line.permission_mode {
            let is_word = mode.len() <= MAX_MODE_BYTES && mode.bytes().all(|it| it.is_ascii_alphabetic() || it == b'-');
            self.permission_mode = is_word.then_some(mode);
        }
        let before = self.clone();
        self.started = self.started.or(line.time);
        self.has_repo |= line.repo.is_some();
        self.has_model |= line.model.is_some();
        for server in line.calls.iter().filter_map(|call| call.event.mcp_server.as_deref()) {
            let [high, low, ..] = *blake3::hash(server.as_bytes()).as_bytes();
            let hash = u16::from_be_bytes([high, low]);
            self.servers.extend((self.servers.len() < MAX_SERVERS && !self.servers.contains(&hash)).then_some(hash));
        }
        *self != before
    }
}

/// Reads one record. `None` if its type is unknown.
pub fn read(agent: Agent, record: &Value, context: &Context) -> Result<Option<Vec<Entry>>, String> {
    let Some(line) = line_of(agent, record, context.conversation.as_deref())? else { return Ok(None) };
    let mut entries = Vec::new();
    if let Some(id) = line.conversation.as_deref().or(context.conversation.as_deref()) {
        let servers = line.calls.iter().filter_map(|call| call.event.mcp_server.as_deref().map(str::to_owned));
        let facts = Conversation {
            model: line.model,
            repo: line.repo,
            mcp_servers: servers.collect(),
            ..Conversation::new(agent, id)
        };
        let start = context.started.filter(|_| line.time.is_some());
        let start = start.map(|time| facts.into_run_record(RunKind::Start, time));
        // No record marks the end of a conversation, and a run's last end is the one that counts.
        let end = line.time.filter(|_| line.ends_turn);
        let end = end.map(|time| Conversation::new(agent, id).into_run_record(RunKind::End, time));
        entries.extend(start.into_iter().chain(end).map(|run| Entry::Run(run.into())));
    }
    for mut call in line.calls {
        call.event.permission_mode = context.permission_mode.clone().map(Into::into);
        entries.push(Entry::Call(call));
    }
    Ok(Some(entries))
}

/// The conversation that a record names.
pub fn conversation_of(agent: Agent, record: &Value) -> Option<String> {
    line_of(agent, record, None).ok()??.conversation
}

/// The agent whose transcripts start as `line` does, though some start otherwise. The line may be cut.
pub fn opened_by(line: &str) -> Option<Agent> {
    let opening = &line[..line.floor_char_boundary(OPENING_BYTES)];
    let of_claude = ["summary\",\"summary", "file-history-snapshot", "queue-operation", "api-request-route"];
    let kind = opening.strip_prefix("{\"type\":\"").unwrap_or_default();
    if opening.starts_with("{\"parentUuid\":") || of_claude.iter().any(|start| kind.starts_with(start)) {
        Some(Agent::ClaudeCode)
    } else if opening.starts_with("{\"timestamp\":") && opening.contains("\"type\":\"session_meta\"") {
        Some(Agent::Codex)
    } else {
        (opening.starts_with("{\"sessionId\":") && opening.contains("\"projectHash\":")).then_some(Agent::GeminiCli)
    }
}

/// Whether a line looks like a record of a transcript or a hook, or like a piece of one, and so may hold a prompt.
pub fn is_private(line: &str) -> bool {
    MARKS.iter().any(|mark| line.contains(mark)) || (line.contains("\"sessionId\"") && line.contains("\"type\""))
}

/// Whether a path lies in a folder where an agent keeps its transcripts or its tools' output.
pub fn is_in_agent_folder(path: &Path) -> bool {
    let names: Vec<_> = path.iter().map(|name| name.to_str().unwrap_or_default()).collect();
    let homes = [[".claude", "projects"], [".codex", "sessions"], [".codex", "archived_sessions"], [".gemini", "tmp"]];
    names.windows(2).any(|pair| homes.iter().any(|home| home == pair)) || is_tool_output(path)
}

/// Whether a path lies in a folder where an agent saves output that is too long for its transcript.
pub fn is_tool_output(path: &Path) -> bool {
    path.iter().rev().skip(1).take(2).any(|name| name == "tool-results" || name == "tool-outputs")
}

fn line_of(agent: Agent, record: &Value, conversation: Option<&str>) -> Result<Option<Line>, String> {
    let conversation = conversation.ok_or_else(|| "the transcript's first line, which names it, is missing".to_owned());
    match agent {
        Agent::ClaudeCode => claude_code::transcript_line(record),
        Agent::Codex => codex::transcript_line(record, conversation),
        Agent::GeminiCli => gemini_cli::transcript_line(record, conversation),
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-')
}
