//! Pipelock's audit log, and its action receipts. The receipts' signatures are not checked.

use jiff::tz::TimeZone;
use tollbook_schemas::{Kind, Layer, Verdict};

use super::json::{Fields, has_keys};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "pipelock",
    layer: Layer::Proxy,
    blind_spots: &[
        "upload sizes, except over WebSockets: a tunnel's total sums both directions",
        "allowed traffic, if include_allowed is off",
    ],
    claims: |line| {
        let marks = ["\"pipelock\"", "\"client_ip\"", "\"config_hash\""];
        (has_keys(line, &["\"event\"", "\"level\""]) && marks.iter().any(|mark| line.contains(mark)))
            || has_keys(line, &["\"prev_hash\"", "\"session_id\"", "\"summary\""])
    },
    is_diagnostic: |_| false,
    read,
};

const NOT_TRAFFIC: &str = "Pipelock's notices and scanner results";

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = Fields::parse(line)?;
    if fields.has("prev_hash") {
        return fields.object("detail.action_record").map_or(Ok(Parsed::Skipped(NOT_TRAFFIC)), |it| receipt(it, zone));
    }
    let name = fields.text("event")?.ok_or("`event` is missing")?;
    let (kind, verdict) = match &*name {
        "allowed" | "forward_http" | "tunnel_open" | "ws_open" => (Kind::Http, Some(Verdict::Allowed)),
        // Only the response was blocked. The request was sent.
        "blocked" if matches!(fields.peek("scanner"), Some("response_scan" | "media_policy")) => {
            (Kind::Http, Some(Verdict::Allowed))
        }
        "blocked" | "kill_switch_deny" | "airlock_deny" => (Kind::Http, Some(Verdict::Denied)),
        // No `blocked` event follows this one, and it says "block" even when Pipelock is not enforcing.
        "header_dlp" if fields.peek("action") == Some("block") => (Kind::Http, None),
        // It ends a WebSocket that `ws_open` has counted.
        "ws_blocked" => (Kind::Connection, Some(Verdict::Denied)),
        "error" => (Kind::Http, Some(Verdict::Error)),
        "redirect" => (Kind::Http, None),
        "tunnel_close" | "ws_close" => (Kind::Counter, None),
        _ => return Ok(Parsed::Skipped(NOT_TRAFFIC)),
    };
    let target = fields.first_text(&["url", "target", "redirect_url"])?;
    if target.is_none() && verdict != Some(Verdict::Denied) {
        return Ok(Parsed::Skipped(NOT_TRAFFIC));
    }
    let mut event = common_fields::event(Some(fields.required_time("time", zone)?), kind, Layer::Proxy);
    let duration = fields.duration(fields.spelling(["duration_ms", "latency_ms"]), common_fields::MILLISECOND)?;
    common_fields::ended_after(&mut event, duration);
    event.method = fields.text("method")?.or(name.starts_with("tunnel_").then(|| "CONNECT".into()));
    target.inspect(|target| url::set_owned_url(&mut event, target));
    // A request that a content scanner blocks is logged without its path and query.
    if verdict == Some(Verdict::Denied) && event.path.as_deref() == Some("/[redacted]") {
        (event.path, event.query) = (None, None);
    }
    (event.src_ip, event.src_port) = common_fields::socket(fields.text("client_ip")?.as_deref());
    // The client names its agent in a header.
    event.claimed_run_id = fields.text("agent")?.filter(|agent| agent != "anonymous");
    (event.verdict, event.status) = (verdict, fields.nonzero("status_code")?);
    event.bytes_out = fields.count("client_to_server_bytes")?;
    event.bytes_in = fields.count(fields.spelling(["size_bytes", "server_to_client_bytes"]))?;
    (event.rule, event.detail) = (fields.text("scanner")?, fields.first_text(&["reason", "error"])?.or(Some(name)));
    event.extra = fields.extra(&["request_id", "total_bytes", "resource"]);
    Ok(Parsed::event(event))
}

fn receipt(mut action: Fields, zone: Option<&TimeZone>) -> Read {
    let transport = action.text("transport")?.unwrap_or_default();
    let Some(target) = action.text("target")?.filter(|_| !transport.starts_with("mcp")) else {
        return Ok(Parsed::Skipped("receipts for MCP calls, which name no host"));
    };
    let mut event = common_fields::event(Some(action.required_time("timestamp", zone)?), Kind::Http, Layer::Proxy);
    event.method = action.text("method")?;
    url::set_owned_url(&mut event, &target);
    (event.claimed_run_id, event.rule, event.detail) =
        (action.text("actor")?, action.text("layer")?, action.text("verdict")?);
    event.verdict = match event.detail.as_deref() {
        Some("allow" | "forward" | "strip") => Some(Verdict::Allowed),
        Some("warn") => Some(Verdict::WouldDeny),
        Some("block") => Some(Verdict::Denied),
        _ => None,
    };
    event.extra = action.extra(&["action_id"]);
    Ok(Parsed::event(event))
}
