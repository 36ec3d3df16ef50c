//! Codex's transcripts, which it calls rollouts, and its telemetry.

use jiff::Timestamp;
use serde_json::{Value, json};
use tollbook_schemas::Verdict;

use crate::agent::Agent::Codex;
use crate::entry::{Entry, Line, LogEvent};
use crate::fields::{count, json_in, owned, required, required_time, start_before, text, truth};
use crate::tool_call::{ToolCall, Way};

/// Types of record, and of response item, that are known to hold no call.
const BOOKKEEPING: [&str; 3] = ["compacted", "token_usage_record", "world_state"];
const MESSAGES: [&str; 5] = ["message", "reasoning", "compaction", "ghost_snapshot", "tool_search_output"];
const USER_REFUSALS: [&str; 2] = ["exec command rejected by user", "patch rejected by user"];

/// `None` for a record of an unknown type. `conversation` is the one that the file's first record names.
pub(crate) fn transcript_line(record: &Value, conversation: Result<&str, String>) -> Result<Option<Line>, String> {
    let Some(payload) = record.get("payload") else { return Ok(None) };
    let (mut line, time) = (Line::default(), required_time(record, "timestamp"));
    let call = |id| Ok::<_, String>(ToolCall::new(Way::Transcript, conversation.clone()?, id, time.clone()?));
    let call_id = text(&payload["call_id"]).or(text(&payload["id"]));
    match (text(&record["type"]).unwrap_or_default(), text(&payload["type"]).unwrap_or_default()) {
        ("session_meta", _) => {
            line.conversation = Some(required(payload, "session_id").or_else(|_| required(payload, "id"))?.into());
            line.time = required_time(payload, "timestamp").ok();
            line.repo = owned(&payload["git"]["repository_url"]).or(owned(&payload["cwd"]));
        }
        ("turn_context", _) => {
            (line.model, line.permission_mode) = (owned(&payload["model"]), owned(&payload["approval_policy"]));
        }
        ("response_item", "function_call" | "custom_tool_call") => {
            let input = payload.get("arguments").map_or_else(|| payload["input"].clone(), json_in);
            let tool = tool_name(&payload["namespace"], required(payload, "name")?);
            line.calls.push(call(call_id)?.with_input(Codex, &tool, None, &input));
        }
        ("response_item", kind @ ("local_shell_call" | "web_search_call" | "tool_search_call")) => {
            let input = payload.get("action").unwrap_or(&payload["arguments"]);
            let call = call(call_id)?.with_input(Codex, kind.trim_end_matches("_call"), None, input);
            // The model's provider makes a search, and no output follows.
            line.calls.push(if kind == "web_search_call" { with_status(call, payload, time.clone()?) } else { call });
        }
        ("response_item", "function_call_output" | "custom_tool_call_output") => {
            let call = call(Some(required(payload, "call_id")?))?.ended(time.clone()?, None);
            let is_refused = text(&payload["output"]).is_some_and(|output| USER_REFUSALS.contains(&output));
            line.calls.push(if is_refused { call.decided(Verdict::Denied, Some("user")) } else { call });
        }
        ("event_msg", "item_completed") => {
            let item = &payload["item"];
            if let Some((tool, input)) = completed_call(item) {
                let mut call =
                    call(Some(required(item, "id")?))?.with_input(Codex, &tool, text(&item["server"]), &input);
                let duration = count(&payload["completed_at_ms"]).zip(count(&payload["started_at_ms"]));
                call.event.time =
                    start_before(time.clone()?, &duration.and_then(|(to, from)| to.checked_sub(from)).into());
                line.calls.push(with_status(call, item, time.clone()?));
            }
        }
        ("event_msg", kind) => line.ends_turn = matches!(kind, "task_complete" | "turn_aborted" | "agent_message"),
        ("response_item", kind) if MESSAGES.contains(&kind) => {}
        (kind, _) if BOOKKEEPING.contains(&kind) => {}
        _ => return Ok(None),
    }
    line.time = Some(line.time.map_or(time, Ok)?);
    Ok(Some(line))
}

/// The tool and input of an item that is a call. A call that a script of the model's made is reported only in this way.
fn completed_call(item: &Value) -> Option<(String, Value)> {
    Some(match text(&item["type"])? {
        "CommandExecution" => ("exec_command".into(), json!({"command": item["command"]})),
        "FileChange" => ("apply_patch".into(), Value::Null),
        "McpToolCall" => {
            (format!("mcp__{}__{}", text(&item["server"])?, text(&item["tool"])?), item["arguments"].clone())
        }
        _ => return None,
    })
}

fn with_status(call: ToolCall, item: &Value, end: Timestamp) -> ToolCall {
    match text(&item["status"]) {
        Some("declined") => call.decided(Verdict::Denied, None).ended(end, None),
        Some("completed") => call.decided(Verdict::Allowed, None).ended(end, Some(false)),
        Some("failed") if !item["exit_code"].is_null() => call.decided(Verdict::Allowed, None).ended(end, Some(true)),
        status => call.ended(end, (status == Some("failed")).then_some(true)),
    }
}

/// An MCP tool's name includes its namespace, as in Codex's hooks.
fn tool_name(namespace: &Value, name: &str) -> String {
    match text(namespace).filter(|namespace| namespace.starts_with("mcp__")) {
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        None => name.into(),
    }
}

pub(crate) fn telemetry(event: &LogEvent) -> Result<Vec<Entry>, String> {
    let LogEvent { attributes, time, .. } = *event;
    let call = |way, start| {
        let tool = tool_name(&attributes["tool_namespace"], required(attributes, "tool_name")?);
        let (server, input) = (text(&attributes["mcp_server"]), json_in(&attributes["arguments"]));
        Ok::<_, String>(event.call(way, "call_id", start).with_input(Codex, &tool, server, &input))
    };
    Ok(match event.name {
        "tool_decision" => {
            let is_approved = required(attributes, "decision")?.starts_with("approved");
            let verdict = if is_approved { Verdict::Allowed } else { Verdict::Denied };
            vec![Entry::Call(call(Way::TelemetryDecision, time)?.decided(verdict, text(&attributes["source"])))]
        }
        "tool_result" => {
            let call = call(Way::Telemetry, start_before(time, &attributes["duration_ms"]))?;
            // A command that exits with an error still counts as a success here.
            vec![Entry::Call(match truth(&attributes["success"]) {
                Some(true) => call.decided(Verdict::Allowed, None).ended(time, None),
                success => call.ended(time, success.map(|_| true)),
            })]
        }
        "conversation_starts" => {
            [event.run_start(&attributes["mcp_servers"])].into_iter().chain(event.mode("approval_policy")).collect()
        }
        _ => Vec::new(),
    })
}
