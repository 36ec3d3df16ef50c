//! Reading one hook payload for a caller that acts on it, as `run exec` does.

use tollbook_harness::hook::Hook;
use tollbook_harness::{Conversation, ToolCall};
use tollbook_schemas::Event;
use tollbook_secrets::Scanner;

use crate::formats::{agent_hook, call_event};
use crate::masking::{mask_event, mask_text};

/// Reads a line of the `agent-hook` format, of any length. The result is masked, and the error quotes nothing of the line.
/// An event's `run_id` is its conversation's id.
pub fn read_hook(line: &str, scanner: &Scanner) -> Result<Hook<Event<'static>>, String> {
    let event = |call: ToolCall| {
        let (mut event, scan_only) = call_event(call);
        event.source = Some(agent_hook::NAME.into());
        mask_event(scanner, &mut event, &scan_only);
        event
    };
    let masked = |mut conversation: Conversation| {
        let texts = [&mut conversation.model, &mut conversation.repo].into_iter().flatten();
        texts.chain([&mut conversation.id]).for_each(|text| *text = mask_text(scanner, text));
        conversation
    };
    Ok(match agent_hook::read(line.trim())? {
        Hook::CallStarted(call) => Hook::CallStarted(event(call)),
        Hook::CallEnded(call) => Hook::CallEnded(event(call)),
        Hook::ConversationStarted(conversation, time) => Hook::ConversationStarted(masked(conversation), time),
        Hook::ConversationEnded(conversation, time) => Hook::ConversationEnded(masked(conversation), time),
        Hook::Other => Hook::Other,
    })
}
