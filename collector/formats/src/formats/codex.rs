//! The policy decisions of Codex's network proxy: OpenTelemetry events, or the same from its log as text or JSON.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tollbook_schemas::{Kind, Layer, Verdict};

use super::json::Fields;
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "codex",
    layer: Layer::Proxy,
    blind_spots: &["paths, queries, statuses and sizes", "how many requests there were: one can be checked twice"],
    claims: |line| line.contains(DECISION) && line.contains("event.name"),
    is_diagnostic: |line| [" codex_", "\"codex_", "\"codex."].iter().any(|target| line.contains(target)),
    read: |line, zone| match attributes(line)? {
        // A prompt or a tool's output can mention the decision's name.
        other if other.peek("event.name").is_some_and(|name| name != DECISION) => Ok(Parsed::Skipped(OTHER_EVENTS)),
        decision => read(decision, None, zone),
    },
};

pub(super) const DECISION: &str = "codex.network_proxy.policy_decision";
const OTHER_EVENTS: &str = "Codex events that are not network decisions";

/// `logged` is the time of the record that carried it.
pub(super) fn read(mut fields: Fields, logged: Option<Timestamp>, zone: Option<&TimeZone>) -> Read {
    let decision = fields.text("network.policy.decision")?.ok_or("`network.policy.decision` is missing")?;
    let mut event = common_fields::event(fields.time("event.timestamp", zone)?.or(logged), Kind::Http, Layer::Proxy);
    event.verdict = Some(match &*decision {
        "allow" => Verdict::Allowed,
        // The proxy refuses the request while it asks for approval. An approval is logged as another decision.
        "deny" | "ask" => Verdict::Denied,
        _ => return Err(format!("`network.policy.decision` is {decision:?}, which is not allow, deny or ask")),
    });
    url::set_owned_request(&mut event, fields.text("server.address")?.as_deref(), None);
    event.dst_port = fields.nonzero("server.port")?.or(event.dst_port);
    (event.src_ip, event.src_port) = common_fields::socket(fields.text("client.address")?.as_deref());
    event.method = fields.text("http.request.method")?.filter(|method| method != "none");
    match fields.text("network.transport.protocol")?.as_deref() {
        Some("https_connect") => event.method = Some("CONNECT".into()),
        Some("socks5_tcp") => (event.kind, event.protocol) = (Kind::Connection, Some("tcp".into())),
        Some("socks5_udp") => (event.kind, event.protocol) = (Kind::Connection, Some("udp".into())),
        other => event.protocol = other.map(|name| name.to_owned().into()),
    }
    // This id can be trusted: the harness writes these events, outside the sandbox that its commands run in.
    event.run_id = fields.text("conversation.id")?;
    (event.conversation_id, event.call_id) =
        (event.run_id.clone(), fields.peek("tool.call_id").map(|id| id.to_owned().into()));
    (event.rule, event.detail) = (fields.text("network.policy.source")?, fields.text("network.policy.reason")?);
    if decision == "ask" {
        event.detail = Some(format!("ask: {}", event.detail.unwrap_or_default()).into());
    }
    event.extra = fields.extra(&["network.policy.scope", "network.policy.override", "execution.id", "tool.call_id"]);
    Ok(Parsed::event(event))
}

fn attributes(line: &str) -> Result<Fields, String> {
    if line.starts_with('{') {
        let mut fields = Fields::parse(line)?;
        return Ok(fields.object("fields").or_else(|| fields.object("attributes")).unwrap_or(fields));
    }
    Ok(Fields::from_logfmt(&line[line.find("event.name=").ok_or("`event.name` is missing")?..]))
}
