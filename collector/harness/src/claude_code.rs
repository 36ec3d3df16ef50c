//! Claude Code's transcripts and telemetry.

use serde_json::Value;
use tollbook_schemas::{Flag, Verdict};

use crate::agent::Agent::ClaudeCode;
use crate::entry::{Entry, Line, LogEvent};
use crate::fields::{column, items, json_in, owned, required, required_time, start_before, text, truth};
use crate::tool_call::{ToolCall, UNNAMED_MCP_TOOL, Way};

/// Types of record that belong to the conversation, and have its time and working directory.
const MESSAGES: [&str; 5] = ["user", "assistant", "progress", "system", "attachment"];
/// Types of record that are known to hold no call.
const BOOKKEEPING: [&str; 18] = [
    "agent-name",
    "ai-title",
    "api-request",
    "api-request-blob",
    "api-request-route",
    "api-request-shape",
    "atis-latch",
    "call-started",
    "cost-state",
    "custom-title",
    "file-history-snapshot",
    "last-prompt",
    "permission-mode",
    "pr-link",
    "queue-operation",
    "summary",
    "tag",
    "tools-used",
];
/// How the result of a refused call starts, and who refused. Newer versions also say so in `permissionDecision`.
const REFUSALS: [(&str, &str); 3] = [
    ("The user doesn't want to ", "user"),
    ("Permission to use ", "config"),
    ("Claude requested permissions to ", "config"),
];
/// Ends a value that telemetry has cut, as in `…[805 chars]`.
const CUT_MARK: (&str, &str) = ("…[", " chars]");

/// `None` for a record of an unknown type.
pub(crate) fn transcript_line(record: &Value) -> Result<Option<Line>, String> {
    let kind = text(&record["type"]).unwrap_or_default();
    let mut line = Line { permission_mode: owned(&record["permissionMode"]), ..Line::default() };
    if ["sessionId", "parentUuid", "leafUuid", "messageId"].iter().all(|key| record.get(key).is_none()) {
        return Ok(None);
    } else if !MESSAGES.contains(&kind) {
        return Ok(BOOKKEEPING.contains(&kind).then_some(line));
    }
    let (conversation, time) = (required(record, "sessionId")?, required_time(record, "timestamp")?);
    (line.conversation, line.time, line.repo) = (Some(conversation.into()), Some(time), owned(&record["cwd"]));
    line.model = owned(&record["message"]["model"]).filter(|model| model != "<synthetic>");

    // A `progress` record can carry a message of a sub-agent.
    let record = if kind == "progress" { &record["data"]["message"] } else { record };
    for block in items(&record["message"]["content"]) {
        let call = |id| required(block, id).map(|id| ToolCall::new(Way::Transcript, conversation, Some(id), time));
        match text(&block["type"]) {
            Some("tool_use") => {
                line.calls.push(call("id")?.with_input(ClaudeCode, required(block, "name")?, None, &block["input"]));
            }
            Some("tool_result") => line.calls.push(with_result(call("tool_use_id")?, record, block)),
            Some("text") if kind == "assistant" => line.ends_turn = record["message"]["stop_reason"] != "tool_use",
            Some("text") => line.ends_turn |= text(&block["text"]).is_some_and(|it| it.starts_with("[Request interr")),
            _ => {}
        }
    }
    line.ends_turn &= line.calls.is_empty() && kind != "progress";
    Ok(Some(line))
}

fn with_result(call: ToolCall, record: &Value, result: &Value) -> ToolCall {
    let (end, has_failed, decision) = (call.event.time, result["is_error"] == true, &record["permissionDecision"]);
    let error = text(&result["content"]).filter(|_| has_failed).unwrap_or_default();
    let refuser = REFUSALS.iter().find(|(start, _)| error.starts_with(start)).map(|(_, who)| *who);
    match text(&decision["decision"]) {
        Some("reject") => call.decided(Verdict::Denied, text(&decision["source"])).ended(end, None),
        None if refuser.is_some() || !record["toolDenialKind"].is_null() => {
            call.decided(Verdict::Denied, refuser).ended(end, None)
        }
        // The input was invalid, so nobody was asked.
        None if error.starts_with("<tool_use_error>") => call.ended(end, Some(true)),
        _ => call.decided(Verdict::Allowed, text(&decision["source"])).ended(end, Some(has_failed)),
    }
}

pub(crate) fn telemetry(event: &LogEvent) -> Result<Vec<Entry>, String> {
    let LogEvent { attributes, time, .. } = *event;
    Ok(Vec::from_iter(match event.name {
        "tool_decision" => {
            let call = with_input(event.call(Way::TelemetryDecision, "tool_use_id", time), attributes)?;
            let source = text(&attributes["source"]);
            Some(Entry::Call(match required(attributes, "decision")? {
                "reject" => call.decided(Verdict::Denied, source).ended(time, None),
                _ => call.decided(Verdict::Allowed, source),
            }))
        }
        "tool_result" => {
            let start = start_before(time, &attributes["duration_ms"]);
            let call = with_input(event.call(Way::Telemetry, "tool_use_id", start), attributes)?;
            let has_failed = truth(&attributes["success"]).map(|success| !success);
            let call = if has_failed == Some(false) { call.decided(Verdict::Allowed, None) } else { call };
            Some(Entry::Call(call.ended(time, has_failed)))
        }
        "permission_mode_changed" => event.mode("to_mode"),
        // No event marks the start of a conversation.
        "user_prompt" => Some(event.run_start(&Value::Null)),
        "mcp_server_connection" if attributes["status"] == "connected" => {
            Some(event.run_start(&attributes["server_name"]))
        }
        _ => None,
    }))
}

/// `tool_input` and `tool_parameters` are sent only with `OTEL_LOG_TOOL_DETAILS=1`.
fn with_input(mut call: ToolCall, attributes: &Value) -> Result<ToolCall, String> {
    let (parameters, mut input) = (json_in(&attributes["tool_parameters"]), json_in(&attributes["tool_input"]));
    if let Some(command) = text(&parameters["full_command"]).filter(|_| input.is_object() || input.is_null()) {
        input["command"] = command.into();
    }
    for key in ["command", "file_path", "url"] {
        if let Some(start) = text(&input[key]).and_then(whole_words_before_cut) {
            input[key] = start.into();
            call.event.flag(Flag::Cut);
        }
    }
    let server = text(&parameters["mcp_server_name"]);
    let tool = match (required(attributes, "tool_name")?, server.zip(text(&parameters["mcp_tool_name"]))) {
        (UNNAMED_MCP_TOOL, Some((server, name))) => format!("mcp__{server}__{name}"),
        (tool, _) => tool.into(),
    };
    call.event.permission_mode = column(&attributes["permission_mode"]);
    Ok(call.with_input(ClaudeCode, &tool, server, &input))
}

/// `None` if the value is whole. The word that was cut is dropped, since half a secret would not be masked.
fn whole_words_before_cut(value: &str) -> Option<&str> {
    let (start, _) = value.strip_suffix(CUT_MARK.1)?.rsplit_once(CUT_MARK.0)?;
    Some(&start[..start.rfind([' ', '\n', '?', '&']).or(start.rfind('/')).unwrap_or(0)])
}
