//! The payloads of the agents' hooks. They have no time, so `tollbook hook` adds `received`, and `harness` for the agent.

use jiff::Timestamp;
use serde_json::Value;
use tollbook_schemas::Verdict;

use crate::agent::{Agent, Conversation};
use crate::fields::{column, owned, required, required_time, start_before, text};
use crate::tool_call::{ASSIGNED_ID_PREFIX, ToolCall, Way};

/// What a hook says. `Call` is a [`ToolCall`], or its event once that is masked.
#[derive(Debug)]
pub enum Hook<Call = ToolCall> {
    /// It always has a `call_id`. Gemini CLI gives none, so its calls are assigned one.
    CallStarted(Call),
    /// It has an `end_time`. From Gemini CLI it has no `call_id`, and the same columns as its start.
    CallEnded(Call),
    ConversationStarted(Conversation, Timestamp),
    ConversationEnded(Conversation, Timestamp),
    Other,
}

impl Hook {
    pub fn read(payload: &Value) -> Result<Self, String> {
        let agent = Agent::named(required(payload, "harness")?);
        let agent = agent.ok_or("`harness` is not claude-code, codex or gemini-cli")?;
        let (time, id) = (required_time(payload, "received")?, required(payload, "session_id")?);
        let conversation = || Conversation {
            model: owned(&payload["model"]),
            repo: owned(&payload["cwd"]),
            ..Conversation::new(agent, id)
        };
        let call = |way| -> Result<ToolCall, String> {
            let server = text(&payload["mcp_server"]["name"]).or(text(&payload["mcp_context"]["server_name"]));
            let mut call =
                ToolCall::new(way, id, text(&payload["tool_use_id"]), start_before(time, &payload["duration_ms"]));
            call.event.permission_mode = column(&payload["permission_mode"]);
            Ok(call.with_input(agent, required(payload, "tool_name")?, server, &payload["tool_input"]))
        };
        let ran =
            |has_failed| call(Way::HookEnd).map(|call| call.decided(Verdict::Allowed, None).ended(time, has_failed));
        Ok(match required(payload, "hook_event_name")? {
            "PreToolUse" | "BeforeTool" => {
                let mut call = call(Way::HookStart)?;
                call.event
                    .call_id
                    .get_or_insert_with(|| format!("{ASSIGNED_ID_PREFIX}{}", time.as_microsecond()).into());
                Self::CallStarted(call)
            }
            // Codex has no hook for failures, and runs this one after them too.
            "PostToolUse" => Self::CallEnded(ran((agent == Agent::ClaudeCode).then_some(false))?),
            "PostToolUseFailure" => Self::CallEnded(ran(Some(true))?),
            "AfterTool" => Self::CallEnded(ran(Some(!payload["tool_response"]["error"].is_null()))?),
            "PermissionDenied" => Self::CallEnded(call(Way::HookEnd)?.decided(Verdict::Denied, None).ended(time, None)),
            "SessionStart" => Self::ConversationStarted(conversation(), time),
            "SessionEnd" => Self::ConversationEnded(conversation(), time),
            _ => Self::Other,
        })
    }
}
