//! Cilium's Hubble flows. A flow is one packet seen at one point, so only the first packet of an exchange is an event.

use jiff::tz::TimeZone;
use serde_json::Value;
use tollbook_schemas::{Event, Kind, Layer, Verdict};

use super::json::{Fields, has_keys};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "hubble",
    layer: Layer::Network,
    blind_spots: &[
        "statuses, processes, and sizes other than a request's Content-Length",
        "host names and URLs, unless a DNS or HTTP rule sends the traffic through Cilium's proxy",
        "how many connections there were: one packet can be seen at several points",
    ],
    // Suricata's alerts have a `flow` and a `verdict` too.
    claims: |line| MARKS.iter().any(|keys| has_keys(line, keys)) && !line.contains("\"flow_id\""),
    is_diagnostic: |_| false,
    read,
};

/// The keys that identify a line: a flow, a bare flow from an old `hubble observe`, and the notices.
const MARKS: [&[&str]; 7] = [
    &["\"flow\"", "\"verdict\""],
    &["\"flow\"", "\"IP\""],
    &["\"IP\"", "\"verdict\""],
    &["\"lost_events\""],
    &["\"lostEvents\""],
    &["\"node_status\""],
    &["\"agent_event\""],
];
#[rustfmt::skip]
const TRANSPORTS: [(&str, &str); 7] = [
    ("l4.TCP", "tcp"), ("l4.UDP", "udp"), ("l4.SCTP", "sctp"), ("l4.ICMPv4", "icmp"), ("l4.ICMPv6", "icmpv6"),
    ("l4.IGMP", "igmp"), ("l4.VRRP", "vrrp"),
];
/// The drop reasons that mean a policy's denial. Old versions give only the number.
const POLICY_DROPS: [&str; 6] = ["POLICY_DENIED", "POLICY_DENY", "AUTH_REQUIRED", "133", "181", "189"];
const POLICIES: [&str; 3] = ["egress_denied_by", "ingress_denied_by", "egress_allowed_by"];

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = Fields::parse(line)?;
    if ["nodeName", "flow.nodeName", "flow.eventType", "lostEvents"].iter().any(|name| fields.has(name)) {
        Fields::snake_case(&mut fields.0);
    }
    let time = fields.time(fields.spelling(["flow.time", "time"]), zone)?;
    let mut event = common_fields::event(time, Kind::Connection, Layer::Network);
    // The name starts with the cluster's, which other sources leave out.
    let node = fields.first_text(&["node_name", "flow.node_name"])?;
    event.node = node.and_then(|name| Some(name.rsplit('/').next()?.to_owned().into()));
    if let Some(mut lost) = fields.object("lost_events") {
        (event.kind, event.dropped) = (Kind::Gap, lost.count("num_events_lost")?);
        if let Some(first) = lost.time("first", zone)? {
            (event.time, event.end_time) = (first, lost.time("last", zone)?);
        }
        event.detail = Some(format!("Hubble lost events: {}", lost.text("source")?.unwrap_or_default()).into());
        return Ok(Parsed::event(event));
    }
    if fields.has("node_status") || fields.has("agent_event") {
        return Ok(Parsed::Skipped("Hubble's notices"));
    }
    let mut flow = fields.object("flow").unwrap_or(fields);
    let (verdict, reason) = (flow.text("verdict")?, flow.first_text(&["drop_reason_desc", "drop_reason"])?);
    event.verdict = match (verdict.as_deref(), reason.as_deref()) {
        (Some("FORWARDED"), _) => Some(Verdict::Allowed),
        (Some("AUDIT"), _) => Some(Verdict::WouldDeny),
        (Some("DROPPED"), Some(reason)) if POLICY_DROPS.contains(&reason) => Some(Verdict::Denied),
        // The proxy gives no reason, and drops only by policy.
        (Some("DROPPED"), None) => flow.has("l7").then_some(Verdict::Denied),
        (Some("DROPPED" | "ERROR"), _) => Some(Verdict::Error),
        (Some("REDIRECTED" | "TRACED" | "TRANSLATED"), _) => return Ok(Parsed::Skipped("steps on a packet's way")),
        _ => None,
    };
    let passed = matches!(verdict.as_deref(), None | Some("FORWARDED"));
    if let Some(what) = repeats_another(&mut flow, passed)? {
        return Ok(Parsed::Skipped(what));
    }
    event.detail = reason.or(verdict);
    let is_ingress = flow.peek("traffic_direction") == Some("INGRESS");
    describe(&mut flow, &mut event)?;
    if is_ingress && event.run_id.is_none() && common_fields::is_from_outside(&event) == Some(true) {
        return Ok(Parsed::Skipped("attempts from outside the cluster"));
    }
    let scan_only = common_fields::headers(&mut event, flow.items("l7.http.headers"));
    event.bytes_out = common_fields::content_length(&scan_only);
    Ok(Parsed::Event { event, scan_only })
}

/// The reason to skip a flow, if it adds nothing to the flow that began the exchange.
fn repeats_another(flow: &mut Fields, passed: bool) -> Result<Option<&'static str>, String> {
    let is_set = |flag| flow.get(flag) == Some(&Value::Bool(true));
    let is_later = flow.has("l4.TCP.flags") && (!is_set("l4.TCP.flags.SYN") || is_set("l4.TCP.flags.ACK"));
    // A reply has its ends swapped, and may still say EGRESS.
    let is_reply = flow.truth(flow.spelling(["is_reply", "reply"]))? == Some(true);
    Ok(match flow.peek("traffic_direction") {
        _ if is_reply || flow.peek("l7.type") == Some("RESPONSE") => Some("replies"),
        _ if !passed => None,
        Some("INGRESS") => Some("flows as their receiver saw them"),
        _ => is_later.then_some("packets after a connection's first"),
    })
}

fn describe(flow: &mut Fields, event: &mut Event) -> Result<(), String> {
    // These are all the names that the pod looked up and got this address for, in alphabetical order. Several go to `extra`.
    event.host = flow.sole_item("destination_names");
    if let Some(query) = flow.text("l7.dns.query")? {
        (event.kind, event.host) = (Kind::Dns, Some(query));
    } else if flow.has("l7.http") {
        (event.kind, event.method) = (Kind::Http, flow.text("l7.http.method")?.map(common_fields::method));
        let named = event.host.take();
        url::set_owned_request(event, named.as_deref(), flow.text("l7.http.url")?.as_deref());
    }
    (event.src_ip, event.dst_ip) = (flow.address("IP.source")?, flow.address("IP.destination")?);
    if let Some((mut ports, name)) = TRANSPORTS.iter().find_map(|(key, name)| Some((flow.object(key)?, *name))) {
        (event.src_port, event.dst_port) = (ports.nonzero("source_port")?, ports.nonzero("destination_port")?);
        event.protocol = event.protocol.take().or(Some(name.into()));
    }
    // Pods reuse addresses, so the pod's name identifies the run more reliably.
    if let (Some(namespace), Some(pod)) = (flow.text("source.namespace")?, flow.text("source.pod_name")?) {
        event.run_id = Some(format!("{namespace}/{pod}").into());
    }
    let mut policies = POLICIES.into_iter().flat_map(|key| flow.items(key));
    event.rule = policies.find_map(|mut policy| policy.text("name").ok()?);
    event.extra =
        flow.extra(&["destination.namespace", "destination.pod_name", "destination_service", "destination_names"]);
    Ok(())
}
