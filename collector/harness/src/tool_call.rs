//! From a tool's name and input to the columns of a `tool_call` event. Whatever has no column is scanned and dropped.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tollbook_schemas::{Event, Kind, Layer, Verdict};

use crate::agent::Agent;
use crate::fields::{items, text};

/// Starts the id that Tollbook gives a call whose report has none.
pub const ASSIGNED_ID_PREFIX: &str = "tollbook-";

/// What Claude Code's telemetry calls every MCP tool.
pub(crate) const UNNAMED_MCP_TOOL: &str = "mcp_tool";
/// Keys of `extra`: the size of the text that was dropped, and each [`Way`] by which the call was reported.
pub(crate) const OMITTED_BYTES: &str = "omitted_bytes";
pub(crate) const REPORTS: &str = "reports";

pub(crate) const SHELL_TOOLS: [&str; 9] = [
    "Bash",
    "PowerShell",
    "Monitor",
    "exec_command",
    "shell",
    "shell_command",
    "local_shell",
    "container.exec",
    "run_shell_command",
];
const SEARCH_TOOLS: [&str; 3] = ["WebSearch", "web_search", "google_web_search"];
const FETCH_TOOLS: [&str; 3] = ["WebFetch", "web_fetch", "web_search"];
const FILE_KEYS: [&str; 6] = ["file_path", "notebook_path", "filePath", "absolute_path", "path", "dir_path"];
pub(crate) const PATCH_TOOL: &str = "apply_patch";
const PATCH_HEADINGS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

/// A way in which an agent reports a call.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Way {
    HookStart,
    HookEnd,
    TelemetryDecision,
    Telemetry,
    Transcript,
}

/// One report of a tool call, not yet masked.
#[derive(Debug)]
pub struct ToolCall {
    pub event: Event<'static>,
    /// To be split into the event's URL columns.
    pub url: Option<String>,
    /// The rest of the input and its place, to be scanned for secrets and dropped. The place is `mcp_arguments` or
    /// `search` for text that the tool sends on, and `tool_input` for the rest, such as file contents and prompts.
    pub scan_only: Option<(&'static str, String)>,
    way: Way,
}

impl ToolCall {
    /// A report that says only when, and in which conversation.
    pub(crate) fn new(way: Way, conversation: &str, call_id: Option<&str>, time: Timestamp) -> Self {
        let mut event = conversation_event(conversation, Kind::ToolCall, time);
        event.call_id = call_id.map(|id| id.to_owned().into());
        event.extra = Some(json!({REPORTS: [way]}).to_string().into());
        Self { event, url: None, scan_only: None, way }
    }

    /// Fills `tool`, `mcp_server`, and `command`, `file` or the URL. `extra` gets `omitted_bytes`, the size of the input's
    /// other text, and `files` or `urls` if there are several. `mcp_server` is the server, where the record names it.
    pub(crate) fn with_input(mut self, agent: Agent, tool: &str, mcp_server: Option<&str>, input: &Value) -> Self {
        let mcp_server = mcp_server.or_else(|| server_in_name(tool));
        let is_mcp = mcp_server.is_some()
            || tool == UNNAMED_MCP_TOOL
            || tool.starts_with(if agent == Agent::GeminiCli { "mcp_" } else { "mcp__" });
        let first_of = |keys: &[&'static str]| keys.iter().copied().find(|key| !input[key].is_null());
        let (mut kept_key, mut files, mut urls) = (None, Vec::new(), Vec::new());
        match tool {
            _ if is_mcp => {}
            _ if tool == PATCH_TOOL || input["command"][0] == PATCH_TOOL => {
                let patch = [input, &input["command"], &input["command"][1], &input["input"], &input["patch"]];
                files.extend(patch.into_iter().find_map(text).into_iter().flat_map(patched_files));
            }
            _ if SHELL_TOOLS.contains(&tool) => {
                kept_key = first_of(&["command", "cmd"]);
                self.event.command = kept_key.and_then(|key| command_line(&input[key])).map(Into::into);
                kept_key = kept_key.filter(|_| self.event.command.is_some());
            }
            _ if FETCH_TOOLS.contains(&tool) => match text(&input["url"]) {
                Some(url) => (kept_key, urls) = (Some("url"), vec![url]),
                None => urls.extend(text(&input["prompt"]).into_iter().flat_map(urls_in)),
            },
            _ => {
                kept_key = FILE_KEYS.into_iter().find(|key| text(&input[key]).is_some());
                files.extend(kept_key.and_then(|key| text(&input[key])));
            }
        }
        self.event.tool = Some(tool.to_owned().into());
        self.event.mcp_server = mcp_server.map(|server| server.to_owned().into());
        self.event.file = files.first().map(|file| (*file).to_owned().into());
        self.url = urls.first().map(|url| (*url).to_owned());

        let mut omitted = String::new();
        let bytes = collect_text(input, kept_key, &mut omitted);
        let mut extra = json!({REPORTS: [self.way]});
        if bytes > 0 {
            extra[OMITTED_BYTES] = bytes.into();
        }
        for (name, list) in [("files", files), ("urls", urls)].into_iter().filter(|(_, list)| list.len() > 1) {
            extra[name] = list.into();
        }
        self.event.extra = Some(extra.to_string().into());
        let place = match tool {
            _ if is_mcp => "mcp_arguments",
            _ if SEARCH_TOOLS.contains(&tool) => "search",
            _ => "tool_input",
        };
        self.scan_only = (!omitted.is_empty()).then_some((place, omitted));
        self
    }

    /// Marks the call as ended. `has_failed` is `None` where the record does not say.
    pub(crate) fn ended(mut self, end: Timestamp, has_failed: Option<bool>) -> Self {
        self.event.end_time = Some(end.max(self.event.time));
        self.event.detail = has_failed.map(|has_failed| if has_failed { "failed" } else { "completed" }.into());
        self
    }

    /// `source` is the agent's word for who decided, such as `config`, `User` or `user_temporary`.
    pub(crate) fn decided(mut self, verdict: Verdict, source: Option<&str>) -> Self {
        let approver = |source: &str| if source.starts_with("user_") { "user".into() } else { source.to_lowercase() };
        self.event.verdict = Some(verdict);
        self.event.approver = source.map(|source| approver(source).into());
        self
    }
}

/// An event whose run is its conversation.
pub(crate) fn conversation_event(conversation: &str, kind: Kind, time: Timestamp) -> Event<'static> {
    let mut event = Event::new(time, kind, Some(Layer::Harness));
    event.conversation_id = Some(conversation.to_owned().into());
    event.run_id = event.conversation_id.clone();
    event
}

/// The server in `mcp__SERVER__TOOL`.
fn server_in_name(tool: &str) -> Option<&str> {
    Some(tool.strip_prefix("mcp__")?.split_once("__")?.0)
}

/// A command as the model wrote it. Codex gives a list of words, which often just hands a script to a shell.
fn command_line(command: &Value) -> Option<String> {
    let words: Vec<&str> = items(command).filter_map(Value::as_str).collect();
    let is_shell = |program: &str| matches!(program.rsplit('/').next(), Some("sh" | "bash" | "zsh"));
    match words[..] {
        [] => text(command).map(str::to_owned),
        [program, "-c" | "-lc", script] if is_shell(program) => Some(script.into()),
        _ => shlex::Quoter::new().allow_nul(true).join(words).ok(),
    }
}

fn patched_files(patch: &str) -> impl Iterator<Item = &str> {
    patch.lines().filter_map(|line| PATCH_HEADINGS.iter().find_map(|heading| line.strip_prefix(heading)))
}

/// Gemini CLI fetches the URLs that stand in a prompt.
fn urls_in(prompt: &str) -> impl Iterator<Item = &str> {
    prompt.split_whitespace().filter(|word| word.starts_with("https://") || word.starts_with("http://"))
}

/// Writes each key and string of `value` to `out`, but not the top-level field `except`. Returns the strings' bytes.
fn collect_text(value: &Value, except: Option<&str>, out: &mut String) -> usize {
    match value {
        Value::String(text) => {
            out.extend([text, "\n"]);
            text.len()
        }
        Value::Array(items) => items.iter().map(|item| collect_text(item, None, out)).sum(),
        Value::Object(fields) => {
            let field = |(key, value): (&String, _)| {
                out.extend([key, ": "]);
                collect_text(value, None, out)
            };
            fields.iter().filter(|(key, _)| Some(key.as_str()) != except).map(field).sum()
        }
        _ => 0,
    }
}
