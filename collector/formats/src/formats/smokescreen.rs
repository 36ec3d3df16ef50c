//! Stripe's Smokescreen: a line for each decision, and another with the sizes when a tunnel closes. It is JSON
//! or logrus's text.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use tollbook_schemas::{Kind, Layer, Verdict};

use super::json::{Fields, has_keys, is_log_message};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "smokescreen",
    layer: Layer::Proxy,
    blind_spots: &["paths, queries and statuses", "the size of plain HTTP uploads, and of tunnels that are still open"],
    claims: |line| {
        has_keys(line, &["\"CANONICAL-PROXY-"])
            || as_text(line).is_some_and(|text| text.contains(" msg=CANONICAL-PROXY-"))
    },
    is_diagnostic: |line| is_log_message(line) || as_text(line).is_some_and(|text| text.contains(" msg=")),
    read,
};

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = as_text(line).map_or_else(|| Fields::parse(line), |text| Ok(Fields::from_logfmt(&text)))?;
    // The decision line already counted this request. The close line adds only its bytes.
    let kind = match fields.peek("msg") {
        Some("CANONICAL-PROXY-DECISION") => Kind::Http,
        Some("CANONICAL-PROXY-CN-CLOSE") => Kind::Counter,
        _ => return Err("`msg` names neither a decision nor a close".into()),
    };
    let time = fields.required_time(fields.spelling(["start_time", "time"]), zone)?;
    let mut event = common_fields::event(Some(time), kind, Layer::Proxy);
    url::set_owned_request(&mut event, fields.first_text(&["requested_host", "req_host"])?.as_deref(), None);
    let client = fields.first_text(&["inbound_remote_addr", "remote_addr"])?;
    (event.src_ip, event.src_port) = common_fields::socket(client.as_deref());
    let (ip, port) = common_fields::socket(fields.text("outbound_remote_addr")?.as_deref());
    (event.dst_ip, event.dst_port) = (ip, event.dst_port.or(port));
    match fields.peek("proxy_type") {
        Some("connect") => event.method = Some("CONNECT".into()),
        Some("http") => event.protocol = Some("http".into()),
        _ => {}
    }
    if let Some(target) = fields.text("mitm_req_url")?.filter(|_| kind == Kind::Counter) {
        // With `detailed_http_logs`, the close of a tunnel that was decrypted names the first request in it.
        event.method = fields.text("mitm_req_method")?;
        url::set_owned_url(&mut event, &target);
    }
    // The client sets the trace id in a request header. It can set the role too, unless it showed a certificate.
    event.claimed_run_id = fields.text("trace_id")?;
    if fields.has("inbound_remote_x509_cn") {
        event.proxy_user = fields.text("role")?;
    }
    event.detail = fields.text("error")?;

    if kind == Kind::Counter {
        event.end_time = fields.time("end_time", zone)?;
        (event.bytes_out, event.bytes_in) = (fields.count("bytes_out")?, fields.count("bytes_in")?);
    } else {
        event.rule = fields.text("decision_reason")?;
        // A length of -1 is unknown.
        event.bytes_in = fields.count("content_length").unwrap_or_default();
        // `allow` is the list's decision. The dialer or a handler can still refuse, and of all errors only a refusal
        // is logged below the level `error`.
        let is_refusal = |error: &str| error.contains("denied by rule") || fields.peek("level") == Some("info");
        let was_refused = event.detail.as_deref().is_some_and(is_refusal);
        event.verdict = Some(match (fields.truth("allow")?, fields.truth("enforce_would_deny")?) {
            _ if was_refused => Verdict::Denied,
            (Some(true), Some(true)) => Verdict::WouldDeny,
            (Some(true), _) => Verdict::Allowed,
            (Some(false), _) => Verdict::Denied,
            (None, _) => Verdict::Error,
        });
    }
    event.extra = fields.extra(&["id", "role", "project"]);
    Ok(Parsed::Event { event, scan_only: fields.scan_only("header", &["mitm_req_headers"]) })
}

/// The line as `key=value` text. On a terminal, logrus writes `INFO[0003] MESSAGE key=value`, in colour.
fn as_text(line: &str) -> Option<Cow<'_, str>> {
    if line.starts_with("time=") || line.starts_with("level=") {
        return Some(line.into());
    }
    let pieces = Some(line).filter(|line| line.starts_with(['\u{1b}', 'I', 'W', 'E']))?.split("\u{1b}[").enumerate();
    let plain: String =
        pieces.map(|(at, piece)| piece.split_once('m').filter(|_| at > 0).map_or(piece, |it| it.1)).collect();
    let (level, rest) = plain.split_once('[').filter(|(level, _)| matches!(*level, "INFO" | "WARN" | "ERRO"))?;
    Some(format!("level={} msg={}", level.to_ascii_lowercase(), rest.split_once("] ")?.1).into())
}
