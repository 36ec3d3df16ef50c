//! iron-proxy's audit records. Its log nests them under `audit`; its README and its OTLP export have them flat.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tollbook_schemas::{Kind, Layer, Verdict};

use super::json::{Fields, has_keys, is_log_message};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "iron-proxy",
    layer: Layer::Proxy,
    blind_spots: &["query strings, sizes and the destination's address", "requests that are still open"],
    claims: |line| has_keys(line, &["\"status_code\"", "\"duration_ms\"", "\"action\"", "\"host\""]),
    is_diagnostic: is_log_message,
    read: |line, zone| read(Fields::parse(line)?, None, zone),
};

/// A log line has the time at which the request ended. An OTLP record has the time at which it `started`.
pub(super) fn read(mut fields: Fields, started: Option<Timestamp>, zone: Option<&TimeZone>) -> Read {
    let mut event = common_fields::event(started.or(fields.time("time", zone)?), Kind::Http, Layer::Proxy);
    (event.rule, event.mcp_server) = (fields.first_text(&["rejected_by", "stubbed_by"])?, fields.text("mcp.server")?);
    let (error, tunnel) = (fields.text("error")?, fields.text("tunnel.target")?);
    let scan_only = fields.scan_only("body", &["body_capture.request_body"]);
    let mut only_warned = false;
    for mut transform in fields.items("request_transforms").chain(fields.items("tunnel.request_transforms")) {
        if transform.peek("annotations.action") == Some("warn") {
            (only_warned, event.rule) = (true, event.rule.or(transform.text("name")?));
        }
        let mut secrets = transform.items("annotations.swapped").chain(transform.items("annotations.injected"));
        event.credential = event.credential.or_else(|| secrets.find_map(|mut secret| secret.text("secret").ok()?));
    }
    // These run only once the server has answered.
    let mut was_sent = false;
    for mut transform in fields.items("response_transforms") {
        was_sent = true;
        if transform.peek("action") != Some("allow") {
            event.rule = event.rule.or(transform.text("name")?);
        }
    }

    let mut audit = fields.object("audit").unwrap_or(fields);
    let action = audit.text("action")?.ok_or("`action` is missing")?;
    event.verdict = match if was_sent { "allow" } else { &*action } {
        "allow" if only_warned => Some(Verdict::WouldDeny),
        "allow" => Some(Verdict::Allowed),
        // The proxy itself answers a stub, so the request did not leave.
        "reject" | "stub" => Some(Verdict::Denied),
        "error" => Some(Verdict::Error),
        "client_cancel" => None,
        _ => return Err(format!("`action` is {action:?}, which is not one of iron-proxy's")),
    };
    // A request that its client gave up on is logged with a 200 that nobody sent.
    event.status = audit.nonzero("status_code")?.filter(|_| action != "client_cancel");
    (event.method, event.detail) = (audit.text("method")?, error.or(Some(action)));
    let (authority, path) = (audit.first_text(&["host", "sni"])?.or(tunnel), audit.text("path")?);
    url::set_owned_request(&mut event, authority.as_deref(), path.as_deref());
    // The path is logged without its query.
    event.query.take_if(|query| query.is_empty());
    (event.src_ip, event.src_port) = common_fields::socket(audit.text("remote_addr")?.as_deref());
    let place_in_time = if started.is_some() { common_fields::lasted } else { common_fields::ended_after };
    place_in_time(&mut event, audit.duration("duration_ms", common_fields::MILLISECOND)?);
    Ok(Parsed::Event { event, scan_only })
}
