//! Filling in the parts of an event that many formats spell alike.

use std::borrow::Cow;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use tollbook_schemas::address::{is_link_local, is_private};
use tollbook_schemas::{Event, Flag, Kind, Layer, Text, time};

use super::Parsed;
use super::json::Fields;
use crate::url::split_port;

pub(super) const SECOND: SignedDuration = SignedDuration::from_secs(1);
pub(super) const MILLISECOND: SignedDuration = SignedDuration::from_millis(1);

const PROTOCOLS: [(&str, &str); 9] = [
    ("1", "icmp"),
    ("2", "igmp"),
    ("6", "tcp"),
    ("17", "udp"),
    ("47", "gre"),
    ("50", "esp"),
    ("58", "icmpv6"),
    ("IPv6-ICMP", "icmpv6"),
    ("132", "sctp"),
];

/// A new event. One with no time is flagged, and later gets the time of its line's prefix or of a neighbouring line.
pub(super) fn event(time: Option<Timestamp>, kind: Kind, layer: Layer) -> Event<'static> {
    let mut event = Event::new(time.unwrap_or_default(), kind, Some(layer));
    if time.is_none() {
        event.flag(Flag::TimeEstimated);
    }
    event
}

/// Sets `end_time`, for an event whose `time` is its start.
pub(super) fn lasted(event: &mut Event, duration: Option<SignedDuration>) {
    let duration = duration.filter(|_| !event.flags.contains(&Flag::TimeEstimated));
    event.end_time = duration.and_then(|duration| time::in_range(event.time.checked_add(duration).ok()?).ok());
}

/// Moves `time` back to the start, for an event that was logged with its end time.
pub(super) fn ended_after(event: &mut Event, duration: Option<SignedDuration>) {
    if let Some(duration) = duration.filter(|_| !event.flags.contains(&Flag::TimeEstimated)) {
        let start = event.time.checked_sub(duration).ok().and_then(|start| time::in_range(start).ok());
        (event.time, event.end_time) = (start.unwrap_or(event.time), Some(event.time));
    }
}

/// The address and port in `ip`, `ip:port` or `[ip]:port`. Anything else, such as a Unix socket, has neither.
pub(super) fn socket(text: Option<&str>) -> (Text<'static>, Option<u16>) {
    match text.map(split_port) {
        Some((ip, port)) if ip.parse::<IpAddr>().is_ok() => (Some(ip.to_owned().into()), port.filter(|port| *port > 0)),
        _ => (None, None),
    }
}

/// Both ends of a flow, from the fields that hold the source's address and port and the destination's.
pub(super) fn endpoints(event: &mut Event, fields: &mut Fields, names: [&str; 4]) -> Result<(), String> {
    (event.src_ip, event.src_port) = (fields.address(names[0])?, fields.nonzero(names[1])?);
    (event.dst_ip, event.dst_port) = (fields.address(names[2])?, fields.nonzero(names[3])?.or(event.dst_port));
    Ok(())
}

/// As [`endpoints`], for a request seen on the wire. One that names another port in an absolute URL or a tunnel went to a
/// proxy, whose address is not the destination.
pub(super) fn request_endpoints(event: &mut Event, fields: &mut Fields, names: [&str; 4]) -> Result<(), String> {
    let named_port = event.dst_port.filter(|_| event.protocol.is_some() || event.method.as_deref() == Some("CONNECT"));
    endpoints(event, fields, names)?;
    if named_port.is_some_and(|port| event.dst_port != Some(port)) {
        (event.dst_ip, event.dst_port) = (None, named_port);
    }
    Ok(())
}

/// Whether a flow goes from a public address to a private one. `None` if the addresses do not tell.
pub(super) fn is_from_outside(event: &Event) -> Option<bool> {
    let address = |ip: &Text| ip.as_deref()?.parse::<IpAddr>().ok();
    let (source, destination) = (address(&event.src_ip)?, address(&event.dst_ip)?);
    // No stranger can reach the metadata service or a multicast group, so a public address beside one is the sandbox's own.
    let is_on_link = |ip: IpAddr| is_link_local(ip) || ip.is_multicast();
    match (is_private(source), is_private(destination)) {
        (false, true) => Some(!is_on_link(destination)),
        (true, false) if !is_on_link(source) => Some(false),
        _ => None,
    }
}

/// Makes the sandbox the source of a flow that was logged towards it. The sandbox made no attempt, so only bytes count.
pub(super) fn reverse_inbound(event: &mut Event) {
    event.kind = Kind::Counter;
    // What the stranger asked for is no destination of the sandbox's.
    (event.method, event.path, event.query) = (None, None, None);
    std::mem::swap(&mut event.src_ip, &mut event.dst_ip);
    std::mem::swap(&mut event.src_port, &mut event.dst_port);
    std::mem::swap(&mut event.src_host, &mut event.host);
    std::mem::swap(&mut event.bytes_out, &mut event.bytes_in);
}

/// Reverses a connection from a public address to a private one. The name that the stranger asked for is the sandbox's own.
pub(super) fn reverse_if_from_outside(event: &mut Event) {
    if is_from_outside(event) == Some(true) {
        event.host = None;
        reverse_inbound(event);
    }
}

/// The `Content-Length` among the lines that [`headers`] returned.
pub(super) fn content_length(headers: &[(&'static str, Cow<'_, str>)]) -> Option<i64> {
    let mut headers = headers.iter().filter_map(|(_, line)| line.split_once(": "));
    let (_, length) = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length"))?;
    length.trim().parse().ok().filter(|length| (0..1 << 50).contains(length))
}

/// A transport's name in lower case, from its name or its IP protocol number.
pub(super) fn transport(text: Cow<'static, str>) -> Cow<'static, str> {
    match PROTOCOLS.iter().find(|(number, _)| *number == text.trim_end_matches(".0")) {
        Some((_, name)) => (*name).into(),
        None if is_word(&text) => text.to_ascii_lowercase().into(),
        None => text,
    }
}

pub(super) fn method(text: Cow<'static, str>) -> Cow<'static, str> {
    if is_word(&text) { text.trim().to_ascii_uppercase().into() } else { text }
}

/// Fills in the User-Agent from a list of headers, and returns all the headers as lines to be scanned for secrets.
pub(super) fn headers(event: &mut Event, list: impl Iterator<Item = Fields>) -> Vec<(&'static str, Cow<'static, str>)> {
    let mut lines = Vec::new();
    for header in list {
        let (name, value) = (header.peek("name").or(header.peek("key")).unwrap_or_default(), header.peek("value"));
        match value {
            Some(value) if name.eq_ignore_ascii_case("user-agent") && event.user_agent.is_none() => {
                event.user_agent = Some(value.to_owned().into());
            }
            // `:path` repeats the URL, whose secrets would then be listed twice.
            _ if name == ":path" && event.path.is_some() => {}
            value => lines.push(("header", format!("{name}: {}", value.unwrap_or_default()).into())),
        }
    }
    lines
}

/// A record that no longer borrows from its line.
pub(super) fn owned(parsed: Parsed<'_>) -> Parsed<'static> {
    let (mut old, scan_only) = match parsed {
        Parsed::Event { event, scan_only } => (event, scan_only),
        Parsed::Run(run) => return Parsed::Run(run),
        Parsed::Conversation(run) => return Parsed::Conversation(run),
        Parsed::Numbered(..) => return Parsed::Skipped("telemetry inside telemetry"),
        Parsed::Skipped(what) => return Parsed::Skipped(what),
    };
    let mut event = Event::new(old.time, old.kind, old.layer);
    (event.end_time, event.src_port, event.dst_port) = (old.end_time, old.src_port, old.dst_port);
    (event.status, event.verdict, event.dropped) = (old.status, old.verdict, old.dropped);
    (event.bytes_out, event.bytes_in) = (old.bytes_out, old.bytes_in);
    (event.pid, event.parent_pid, event.flags) = (old.pid, old.parent_pid, std::mem::take(&mut old.flags));
    for ((_, new), (_, old)) in event.texts_mut().into_iter().zip(old.texts_mut()) {
        *new = old.take().map(|text| text.into_owned().into());
    }
    Parsed::Event {
        event,
        scan_only: scan_only.into_iter().map(|(place, text)| (place, text.into_owned().into())).collect(),
    }
}

/// Only a short word may be case-folded. Changing the case of longer text could hide a credential from masking.
fn is_word(text: &str) -> bool {
    text.len() < 10
}
