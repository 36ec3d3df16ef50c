//! What OpenShell says only in an event's `message` and `status_detail`.

use tollbook_schemas::{Event, Kind, Verdict};

use crate::formats::json::Fields;

/// How the messages start that note a step in passing on a request, which has an event of its own.
const STEPS: [&str; 4] = ["Token grant successful", "SigV4 re-signed", "MIDDLEWARE ", "WEBSOCKET_MIDDLEWARE"];

/// Corrects the event's kind and verdict. Returns the reason to skip it, if there is one.
pub(super) fn refine(fields: &Fields, event: &mut Event) -> Option<&'static str> {
    let message = fields.peek("message").unwrap_or_default();
    match event.verdict {
        Some(Verdict::Allowed) if is_audited(message) => event.verdict = Some(Verdict::WouldDeny),
        Some(Verdict::Allowed) if STEPS.iter().any(|step| message.starts_with(step)) => {
            return Some("steps in passing on a request");
        }
        None if is_refusal(message) => {
            event.verdict = Some(Verdict::Denied);
        }
        // The sandbox's own connections always carry a decision.
        None if matches!(event.kind, Kind::Connection | Kind::Counter) && !message.is_empty() && !has_sizes(fields) => {
            return Some("the supervisor's own connections and notices");
        }
        _ => {}
    }
    // A lookup that fails is logged as a refused connection to port 53 of the name.
    if let Some(cause) = event.detail.as_deref().and_then(|detail| detail.strip_prefix("policy_dns_")) {
        event.kind = Kind::Dns;
        if cause.starts_with("upstream_") {
            event.verdict = Some(Verdict::Allowed);
        }
    }
    None
}

/// `L7_REQUEST audit GET …`, or `JSONRPC_L7_REQUEST decision=audit …`. The client chooses what follows these two words.
fn is_audited(message: &str) -> bool {
    let mut words = message.split(' ');
    words.next().is_some_and(|name| name.contains("L7")) && matches!(words.next(), Some("audit" | "decision=audit"))
}

fn is_refusal(message: &str) -> bool {
    let summary = message.split(':').next().unwrap_or_default();
    ["request rejected", "FORWARD rejecting", "denying request"].iter().any(|words| summary.contains(words))
}

fn has_sizes(fields: &Fields) -> bool {
    fields.has("traffic") || fields.has("cumulative_traffic")
}
