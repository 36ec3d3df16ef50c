//! The payloads of agents' hooks, one to a line, as `tollbook hook` passes them on.

use tollbook_harness::hook::Hook;
use tollbook_schemas::{Layer, RunKind};

use super::Parsed;
use super::json::{Fields, has_keys};
use super::plain::Plain;

pub(crate) const NAME: &str = "agent-hook";

pub(super) static FORMAT: Plain = Plain {
    name: NAME,
    layer: Layer::Harness,
    blind_spots: &["what a command did, and anything that the agent did not report", "who approved a call"],
    claims: is_payload,
    is_diagnostic: |_| false,
    read: |line, _| {
        Ok(match read(line)? {
            Hook::CallStarted(call) | Hook::CallEnded(call) => call.into(),
            Hook::ConversationStarted(it, time) => Parsed::Run(it.into_run_record(RunKind::Start, time).into()),
            Hook::ConversationEnded(it, time) => Parsed::Run(it.into_run_record(RunKind::End, time).into()),
            Hook::Other => Parsed::Skipped("hooks that are not about a call or a conversation"),
        })
    },
};

pub(super) fn is_payload(line: &str) -> bool {
    has_keys(line, &["\"hook_event_name\"", "\"session_id\""])
}

pub(crate) fn read(line: &str) -> Result<Hook, String> {
    Hook::read(&Fields::parse(line)?.0)
}
