//! Stripe's Smokescreen: a line for each decision, and another with the sizes when a tunnel closes.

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
    claims: |line| has_keys(line, &["\"CANONICAL-PROXY-"]),
    is_diagnostic: is_log_message,
    read,
};

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = Fields::parse(line)?;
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
        event.verdict = Some(match (fields.truth("allow")?, fields.truth("enforce_would_deny")?) {
            (Some(true), Some(true)) => Verdict::WouldDeny,
            (Some(true), _) => Verdict::Allowed,
            (Some(false), _) => Verdict::Denied,
            (None, _) => Verdict::Error,
        });
    }
    event.extra = fields.extra(&["id", "role", "project"]);
    Ok(Parsed::event(event))
}
