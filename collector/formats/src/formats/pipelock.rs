//! Pipelock's audit log, and its action receipts. The receipts' signatures are not checked.

use jiff::tz::TimeZone;
use tollbook_schemas::{Kind, Layer, Verdict};

use super::json::{Fields, has_keys};
use super::plain::Read;
use super::{Format, Parsed, common_fields, prefix};
use crate::framing::rewrite;
use crate::{ParserState, url};

const NOT_TRAFFIC: &str = "Pipelock's notices and scanner results";
/// The scanners that act on a reply, by which time the request has left.
const REPLY_SCANNERS: [&str; 10] = [
    "response_scan",
    "core_response",
    "response_size",
    "tls_response_blocked",
    "reverse_response_blocked",
    "media_policy",
    "shield_oversize",
    "sse_stream",
    "a2a_stream",
    "a2a_response",
];
/// How the reason starts when a scanner that acts on both requests and replies has stopped a reply.
const REPLY_REASONS: [&str; 2] = ["response size ", "a2a: response "];
/// Anomalies that only inform.
const NOTICES: [&str; 2] = ["tls_intercept", "budget_truncated"];
/// The events that say that a request was passed on.
const PASSED: [&str; 4] = ["allowed", "forward_http", "tunnel_open", "ws_open"];
/// The member that `normalize` adds to a line whose request an earlier `anomaly` has counted.
const COUNTED: &str = "_counted";
const MAX_AUDITED: usize = 64;

pub(super) struct Pipelock {
    pub zone: Option<TimeZone>,
}

impl Format for Pipelock {
    fn name(&self) -> &'static str {
        "pipelock"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Proxy)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "upload sizes, except over WebSockets: a tunnel's total sums both directions",
            "allowed traffic, if include_allowed is off",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        let marks = ["\"pipelock\"", "\"client_ip\"", "\"config_hash\""];
        (has_keys(line, &["\"event\"", "\"level\""]) && marks.iter().any(|mark| line.contains(mark)))
            || has_keys(line, &["\"prev_hash\"", "\"session_id\"", "\"summary\""])
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if !self.claims(line) {
            return Err("it does not look like a record in the pipelock format".into());
        }
        out.push(read(line, self.zone.as_ref())?);
        Ok(())
    }

    /// In audit mode a request is logged as an `anomaly`, and again when it has been passed on.
    fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        let audited = &mut carry.audited_requests;
        if audited.is_empty() && memchr::memmem::find(&text, b"\"anomaly").is_none() {
            return text;
        }
        rewrite(text, crate::MAX_LINE_BYTES, |line| {
            let line = prefix::message(line);
            if audited.is_empty() && !line.contains("\"anomaly\"") {
                return None;
            }
            let fields = Fields::parse(line).ok()?;
            let (name, request) = (fields.peek("event")?, request_hash(&fields)?);
            let is_audit = name == "anomaly" && is_objection(&fields);
            match audited.iter().position(|known| *known == request) {
                None if is_audit => audited.push(request),
                Some(at) if PASSED.contains(&name) => {
                    audited.remove(at);
                    return Some(format!("{{\"{COUNTED}\":true,{}", &line[1..]));
                }
                _ => {}
            }
            audited.drain(..audited.len().saturating_sub(MAX_AUDITED));
            None
        })
    }
}

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = Fields::parse(line)?;
    if fields.has("prev_hash") {
        return fields.object("detail.action_record").map_or(Ok(Parsed::Skipped(NOT_TRAFFIC)), |it| receipt(it, zone));
    }
    let name = fields.text("event")?.ok_or("`event` is missing")?;
    let (kind, verdict) = match &*name {
        name if PASSED.contains(&name) && fields.has(COUNTED) => (Kind::Counter, None),
        name if PASSED.contains(&name) => (Kind::Http, Some(Verdict::Allowed)),
        "anomaly" if is_objection(&fields) => (Kind::Http, Some(Verdict::WouldDeny)),
        "blocked" if is_about_reply(fields.peek("scanner"), fields.peek("reason")) => {
            (Kind::Http, Some(Verdict::Allowed))
        }
        "blocked" | "kill_switch_deny" | "airlock_deny" | "sni_mismatch" => (Kind::Http, Some(Verdict::Denied)),
        // No `blocked` event follows this one, and it says "block" even when Pipelock is not enforcing.
        "header_dlp" if fields.peek("action") == Some("block") => (Kind::Http, None),
        // It ends a WebSocket that `ws_open` has counted.
        "ws_blocked" if fields.peek("direction") == Some("server_to_client") => (Kind::Counter, None),
        "ws_blocked" => (Kind::Connection, Some(Verdict::Denied)),
        "error" => (Kind::Http, Some(Verdict::Error)),
        "redirect" => (Kind::Http, None),
        "tunnel_close" | "ws_close" => (Kind::Counter, None),
        _ => return Ok(Parsed::Skipped(NOT_TRAFFIC)),
    };
    // The client asked for a tunnel to one host, and named another in its TLS handshake.
    let names = ["sni_host", "connect_host"].into_iter().filter(|_| name == "sni_mismatch");
    let server_name = names.filter_map(|key| fields.peek(key)).find(|host| !host.is_empty()).map(str::to_owned);
    let target = fields.first_text(&["url", "target", "redirect_url"])?.or(server_name.map(Into::into));
    if target.is_none() && verdict != Some(Verdict::Denied) {
        return Ok(Parsed::Skipped(NOT_TRAFFIC));
    }
    let mut event = common_fields::event(Some(fields.required_time("time", zone)?), kind, Layer::Proxy);
    let duration = fields.duration(fields.spelling(["duration_ms", "latency_ms"]), common_fields::MILLISECOND)?;
    common_fields::ended_after(&mut event, duration);
    let is_tunnel = name.starts_with("tunnel_") || name == "sni_mismatch";
    event.method = fields.text("method")?.or(is_tunnel.then(|| "CONNECT".into()));
    target.inspect(|target| url::set_owned_url(&mut event, target));
    // A request that a content scanner blocks is logged without its path and query.
    if verdict != Some(Verdict::Allowed) && event.path.as_deref() == Some("/[redacted]") {
        (event.path, event.query) = (None, None);
    }
    (event.src_ip, event.src_port) = common_fields::socket(fields.text("client_ip")?.as_deref());
    // The client names its agent in a header.
    event.claimed_run_id = fields.text("agent")?.filter(|agent| agent != "anonymous");
    (event.verdict, event.status) = (verdict, fields.nonzero("status_code")?);
    event.bytes_out = fields.count("client_to_server_bytes")?;
    event.bytes_in = fields.count(fields.spelling(["size_bytes", "server_to_client_bytes"]))?;
    (event.rule, event.detail) = (fields.text("scanner")?, fields.first_text(&["reason", "error"])?.or(Some(name)));
    event.extra = match is_tunnel && verdict == Some(Verdict::Denied) {
        true => fields.extra(&["request_id", "connect_host", "sni_host", "category"]),
        false => fields.extra(&["request_id", "total_bytes", "resource"]),
    };
    Ok(Parsed::event(event))
}

fn is_about_reply(scanner: Option<&str>, reason: Option<&str>) -> bool {
    scanner.is_some_and(|scanner| REPLY_SCANNERS.contains(&scanner))
        || reason.is_some_and(|reason| REPLY_REASONS.iter().any(|start| reason.starts_with(start)))
}

/// Whether an `anomaly` is a scanner's objection to a request, which Pipelock would have blocked had it been enforcing.
fn is_objection(anomaly: &Fields) -> bool {
    let scanner = anomaly.peek("scanner");
    scanner.is_some_and(|name| !name.is_empty() && !NOTICES.contains(&name))
        && !is_about_reply(scanner, anomaly.peek("reason"))
}

/// Ids start again when Pipelock does, so the host counts too.
fn request_hash(fields: &Fields) -> Option<String> {
    let (id, target) = (fields.peek("request_id")?, fields.peek("url").or(fields.peek("target"))?);
    // The path and query may hold a secret, which an unkeyed hash would let someone test guesses of.
    let host = target.split(['/', '?']).nth(2).unwrap_or(target).rsplit('@').next()?;
    Some(blake3::hash(format!("{id} {host}").as_bytes()).to_hex()[..16].to_owned())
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
        Some("block") if is_about_reply(event.rule.as_deref(), action.peek("pattern")) => Some(Verdict::Allowed),
        Some("block") => Some(Verdict::Denied),
        _ => None,
    };
    event.extra = action.extra(&["action_id"]);
    Ok(Parsed::event(event))
}
