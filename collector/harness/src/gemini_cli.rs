//! Gemini CLI's transcripts and telemetry.

use jiff::Timestamp;
use serde_json::Value;
use tollbook_schemas::Verdict;

use crate::agent::Agent::GeminiCli;
use crate::entry::{Entry, Line, LogEvent};
use crate::fields::{items, json_in, owned, required, required_time, start_before, text, truth};
use crate::tool_call::{ToolCall, Way};

const MESSAGES: [&str; 5] = ["user", "gemini", "info", "warning", "error"];
/// Records that change earlier ones. A call stays in the tables even if its message is taken back.
const CHANGES: [&str; 3] = ["$set", "$patch", "$rewindTo"];
const USER_REFUSAL: &str = "User denied execution";
/// The context that Gemini CLI puts before the first prompt lists the working directory after this.
const WORKSPACE_HEADING: &str = "**Workspace Directories:**\n  - ";

/// `None` for a record of an unknown type. `conversation` is the one that the file's first record names.
pub(crate) fn transcript_line(record: &Value, conversation: Result<&str, String>) -> Result<Option<Line>, String> {
    let mut line = Line::default();
    let messages: Vec<&Value> = if record.get("projectHash").is_some() {
        line.conversation = Some(required(record, "sessionId")?.into());
        line.time = Some(required_time(record, "startTime")?);
        items(&record["messages"]).collect()
    } else if CHANGES.iter().any(|key| record.get(key).is_some()) {
        items(&record["$set"]["messages"]).collect()
    } else if is_message(record) {
        vec![record]
    } else {
        return Ok(None);
    };
    let conversation = line.conversation.clone().map_or_else(|| conversation.map(str::to_owned), Ok);
    for message in messages {
        let time = required_time(message, "timestamp")?;
        for call in items(&message["toolCalls"]) {
            line.calls.push(tool_call(call, &conversation.clone()?, time)?);
        }
        line.time.get_or_insert(time);
        line.model = line.model.or(owned(&message["model"]));
        line.repo = line.repo.or_else(|| working_directory(message));
    }
    line.ends_turn = record["type"] == "gemini" && line.calls.is_empty() && text(&record["content"]).is_some();
    Ok(Some(line))
}

fn is_message(record: &Value) -> bool {
    ["id", "timestamp", "content"].iter().all(|key| record.get(key).is_some())
        && text(&record["type"]).is_some_and(|kind| MESSAGES.contains(&kind))
}

fn working_directory(message: &Value) -> Option<String> {
    let context = text(&message["content"][0]["text"])?.strip_prefix("<session_context>")?;
    Some(context.split_once(WORKSPACE_HEADING)?.1.lines().next()?.into())
}

/// A message is written again whenever one of its calls changes. The call's own time is that of its last change.
fn tool_call(fields: &Value, conversation: &str, start: Timestamp) -> Result<ToolCall, String> {
    let display_name = text(&fields["displayName"]).and_then(|name| name.strip_suffix(" MCP Server)"));
    let server = display_name.and_then(|name| Some(name.split_once(" (")?.1));
    let call = ToolCall::new(Way::Transcript, conversation, text(&fields["id"]), start);
    let call = call.with_input(GeminiCli, required(fields, "name")?, server, &fields["args"]);
    let end = required_time(fields, "timestamp").unwrap_or(start);
    let error = text(&fields["result"][0]["functionResponse"]["response"]["error"]).unwrap_or_default();
    Ok(match text(&fields["status"]) {
        Some("success") => call.decided(Verdict::Allowed, None).ended(end, Some(false)),
        Some("cancelled") if error.contains(USER_REFUSAL) => {
            call.decided(Verdict::Denied, Some("user")).ended(end, None)
        }
        Some("cancelled" | "error") => call.ended(end, Some(true)),
        _ => call,
    })
}

pub(crate) fn telemetry(event: &LogEvent) -> Result<Vec<Entry>, String> {
    let LogEvent { attributes, time, .. } = *event;
    Ok(match event.name {
        "tool_call" => {
            let (tool, server) = (required(attributes, "function_name")?, text(&attributes["mcp_server_name"]));
            let call = event.call(Way::Telemetry, "call_id", start_before(time, &attributes["duration_ms"]));
            let call = call.with_input(GeminiCli, tool, server, &json_in(&attributes["function_args"]));
            let has_failed = truth(&attributes["success"]).map(|success| !success);
            vec![Entry::Call(match text(&attributes["decision"]) {
                _ if attributes["error_type"] == "policy_violation" => {
                    call.decided(Verdict::Denied, Some("config")).ended(time, None)
                }
                Some("reject") => call.decided(Verdict::Denied, Some("user")).ended(time, None),
                // `accept` does not say whether the user or a policy accepted.
                Some(_) => call.decided(Verdict::Allowed, None).ended(time, has_failed),
                None => call.ended(time, has_failed),
            })]
        }
        "config" => {
            [event.run_start(&attributes["mcp_servers"])].into_iter().chain(event.mode("approval_mode")).collect()
        }
        "plan.approval_mode_switch" => Vec::from_iter(event.mode("to_mode")),
        _ => Vec::new(),
    })
}
