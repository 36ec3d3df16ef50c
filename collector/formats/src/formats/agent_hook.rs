//! The payloads of agents' hooks, one to a line, as `tollbook hook` passes them on.

use tollbook_harness::hook::Hook;
use tollbook_harness::{Conversation, Entry};
use tollbook_schemas::{Layer, RunKind};

use super::json::has_keys;
use super::{Format, Parsed, transcript};
use crate::framing::MAX_AGENT_LINE_BYTES;

pub(crate) const NAME: &str = "agent-hook";

pub(super) struct AgentHook;

impl Format for AgentHook {
    fn name(&self) -> &'static str {
        NAME
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Harness)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec!["the connections and requests that a command made", "who approved a call"]
    }

    fn max_line_bytes(&self) -> usize {
        MAX_AGENT_LINE_BYTES
    }

    fn claims(&self, line: &str) -> bool {
        has_keys(line, &["\"hook_event_name\"", "\"session_id\""])
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if !self.claims(line) {
            return Err("it does not look like a hook's payload".into());
        }
        let run = |it: Conversation, kind, time| Parsed::Conversation(it.into_run_record(kind, time).into());
        out.push(match read(line)? {
            Hook::CallStarted(call) | Hook::CallEnded(call) => Entry::Call(call).into(),
            Hook::ConversationStarted(conversation, time) => run(conversation, RunKind::Start, time),
            Hook::ConversationEnded(conversation, time) => run(conversation, RunKind::End, time),
            Hook::Other => Parsed::Skipped("hooks that are not about a call or a conversation"),
        });
        Ok(())
    }
}

pub(crate) fn read(line: &str) -> Result<Hook, String> {
    match &transcript::values(line)?[..] {
        [payload] => Hook::read(payload),
        _ => Err("the line holds several payloads".into()),
    }
}
