//! Suricata's EVE JSON, bare or as the `event` of AWS Network Firewall's logs.

use jiff::tz::TimeZone;
use tollbook_schemas::address::is_private;
use tollbook_schemas::{Event, Kind, Layer, Verdict};

use super::json::{Fields, has_keys};
use super::{Format, Options, Parsed, common_fields, prefix, vpc_flow};
use crate::framing::{records, rewrite};
use crate::{ParserState, url};

const TYPES: [&str; 9] = ["flow", "netflow", "dns", "doh2", "http", "tls", "quic", "alert", "drop"];
/// A log may start with an answer or two whose queries are in the file before.
const MIN_LONE_ANSWERS: usize = 3;
/// The member that `normalize` adds to a `stats` record: the packets dropped since the one before.
const NEWLY_DROPPED: &str = "_newly_dropped";

pub(super) struct Suricata {
    zone: Option<TimeZone>,
    /// Whether the log has `flow` records, whose bytes its `netflow` records repeat.
    has_flows: bool,
    /// Whether the sensor logs DNS answers and no queries, so that an answer is the only record of its lookup.
    has_only_answers: bool,
}

impl Format for Suricata {
    fn name(&self) -> &'static str {
        "suricata"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Network)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "verdicts, except where a rule matched",
            "paths and queries inside TLS",
            "sizes, except in flow records once a connection has ended",
            "packets that its capture dropped, unless stats records are logged",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        let is_eve = || ["\"flow_id\"", "\"dest_ip\"", "\"stats\""].iter().any(|key| line.contains(key));
        (has_keys(line, &["\"event_type\"", "\"timestamp\""]) && is_eve())
            || has_keys(line, &["\"firewall_name\"", "\"event_timestamp\""])
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if !self.claims(line) {
            return Err("it does not look like one of Suricata's EVE records".into());
        }
        let mut fields = Fields::parse(line)?;
        if let Some(firewall) = fields.take("firewall_name") {
            fields = fields.object("event").ok_or("`event` is missing")?;
            fields.0["firewall_name"] = firewall;
            // The records of its TLS inspection are not Suricata's, and have no type.
            if !fields.has("event_type") {
                fields.0["event_type"] = "tls".into();
            }
        }
        let kind = fields.text("event_type")?.ok_or("`event_type` is missing")?;
        let skipped = match &*kind {
            "netflow" if self.has_flows => "netflow records, which repeat flow records",
            "dns" | "doh2" if is_answer(&fields) && !self.has_only_answers => "DNS answers",
            "stats" if fields.has(NEWLY_DROPPED) => {
                let mut gap =
                    Event::new(fields.required_time("timestamp", self.zone.as_ref())?, Kind::Gap, self.layer());
                gap.detail = fields
                    .text(NEWLY_DROPPED)?
                    .map(|count| format!("Suricata's capture dropped {count} packets").into());
                out.push(Parsed::event(gap));
                return Ok(());
            }
            kind if TYPES.contains(&kind) => return self.record(kind, fields, out),
            _ => "Suricata's other types of record",
        };
        out.push(Parsed::Skipped(skipped));
        Ok(())
    }

    /// The count of dropped packets is a total. A log's first is no loss, since an earlier file may have counted it.
    fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        if memchr::memmem::find(&text, b"\"kernel_drops\"").is_none() {
            return text;
        }
        rewrite(text, crate::MAX_LINE_BYTES, |line| {
            let line = Some(prefix::message(line)).filter(|line| line.contains("\"kernel_drops\""))?;
            let total = Fields::parse(line).ok()?.count::<u64>("stats.capture.kernel_drops").ok()??;
            // A total that falls means a restart.
            let dropped = total.checked_sub(carry.dropped_packets.replace(total)?).unwrap_or(total);
            (dropped > 0).then(|| format!("{{\"{NEWLY_DROPPED}\":{dropped},{}", &line[1..]))
        })
    }
}

impl Suricata {
    pub(super) fn new(options: &Options, sample: &[u8]) -> Self {
        let (mut has_flows, mut queries, mut answers) = (false, 0, 0);
        for record in records(sample).filter(|record| record.text.contains("\"event_type\"")) {
            let has =
                |name, value| [":", ": "].iter().any(|it| record.text.contains(&format!("\"{name}\"{it}\"{value}\"")));
            has_flows = has_flows || has("event_type", "flow");
            if queries == 0 && record.text.contains("\"rrname\"") {
                queries += usize::from(has("type", "query") || has("type", "request"));
                answers += usize::from(has("type", "answer") || has("type", "response"));
            }
            if has_flows && queries > 0 {
                break;
            }
        }
        Self { zone: options.zone.clone(), has_flows, has_only_answers: queries == 0 && answers >= MIN_LONE_ANSWERS }
    }

    fn record(&self, kind: &str, mut fields: Fields, out: &mut Vec<Parsed>) -> Result<(), String> {
        let zone = self.zone.as_ref();
        let mut event = Event::new(fields.required_time("timestamp", zone)?, Kind::Connection, self.layer());
        let scan_only = if fields.has("http") { request(&mut fields, &mut event)? } else { Vec::new() };
        let is_about_reply = matches!(kind, "alert" | "drop") && is_to_client(&fields);
        // Old versions give an answer the resolver as its source.
        let is_from_resolver =
            kind == "dns" && is_answer(&fields) && fields.get("src_port").is_some_and(|it| *it == 53);
        let ends = match is_about_reply || is_from_resolver {
            true => ["dest_ip", "dest_port", "src_ip", "src_port"],
            false => ["src_ip", "src_port", "dest_ip", "dest_port"],
        };
        common_fields::request_endpoints(&mut event, &mut fields, ends)?;
        if let Some(name) = fields.first_text(&["tls.sni", "quic.sni", "sni"])?.filter(|name| name != "-") {
            event.host = event.host.or(Some(name));
        }
        let secured = ["tls", "quic"].into_iter().find(|name| kind == *name || fields.has(name)).map(Into::into);
        event.protocol = event.protocol.or(secured).or(fields.text("proto")?.map(common_fields::transport));
        (event.tap, event.verdict) = (fields.text("in_iface")?, verdict(kind, &fields));
        event.rule = fields.first_text(&["alert.signature", "alert.signature_id"])?;
        event.detail =
            fields.first_text(&["drop.reason", "tls_error.error_message", "revocation_check.status", "flow.state"])?;
        // Only these give sizes. The other records describe the same bytes, which a sum would count twice.
        if let Some(mut flow) = matches!(kind, "flow" | "netflow").then(|| fields.object(kind)).flatten() {
            (event.time, event.end_time) = (flow.time("start", zone)?.unwrap_or(event.time), flow.time("end", zone)?);
            event.bytes_out = flow.count(flow.spelling(["bytes_toserver", "bytes"]))?;
            event.bytes_in = flow.count("bytes_toclient")?;
        }
        let names = names_looked_up(&mut fields);
        if is_about_reply && (event.kind == Kind::Http || !names.is_empty()) {
            // The request had left by the time its reply was dropped.
            event.verdict = Some(Verdict::Allowed);
        }
        // A netflow record is one direction, and does not say which end is the client.
        if kind == "netflow" && vpc_flow::seems_inbound(&event) {
            common_fields::reverse_inbound(&mut event);
        } else if names.is_empty() {
            // A lookup is left alone: a sandbox with a public address may well ask a private resolver.
            common_fields::reverse_if_from_outside(&mut event);
        }
        event.extra = fields.extra(&["flow_id", "app_proto", "alert.signature_id", "dns.rrtype", "firewall_name"]);
        if names.is_empty() {
            out.push(Parsed::Event { event, scan_only });
            return Ok(());
        }
        event.kind = Kind::Dns;
        out.extend(names.into_iter().map(|name| {
            let mut lookup = event.clone();
            lookup.host = Some(name.into());
            Parsed::event(lookup)
        }));
        Ok(())
    }
}

fn is_answer(fields: &Fields) -> bool {
    matches!(fields.peek("dns.type"), Some("answer" | "response"))
}

/// An alert has the addresses of the packet that matched, which may be a reply. Before version 7 only the ports say so.
fn is_to_client(fields: &Fields) -> bool {
    let port = |name| u16::try_from(fields.get(name)?.as_u64()?).ok();
    let is_inside = |name| fields.peek(name).and_then(|ip| ip.parse().ok()).is_some_and(is_private);
    let by_ports = || is_inside("dest_ip") && vpc_flow::are_ports_of_reply(port("src_port"), port("dest_port"));
    fields.peek("direction").map_or_else(by_ports, |direction| direction == "to_client")
}

/// Returns the headers and the body, to be scanned for secrets.
fn request(
    fields: &mut Fields,
    event: &mut Event,
) -> Result<Vec<(&'static str, std::borrow::Cow<'static, str>)>, String> {
    (event.kind, event.method) = (Kind::Http, fields.text("http.http_method")?.map(common_fields::method));
    let headers = Vec::from_iter(fields.items("http.request_headers"));
    // HTTP/2 has no `Host` header, from which `hostname` is taken.
    let authority = headers.iter().find(|it| it.peek("name") == Some(":authority")).and_then(|it| it.peek("value"));
    let (host, target) = (fields.text("http.hostname")?, fields.text("http.url")?);
    url::set_owned_request(event, host.as_deref().or(authority), target.as_deref());
    (event.user_agent, event.status) = (fields.text("http.http_user_agent")?, fields.nonzero("http.status")?);
    let mut scan_only = common_fields::headers(event, headers.into_iter());
    let headers = ["http.http_refer", "http.cookie", "http.authorization", "http.proxy_authorization"];
    scan_only.extend(fields.scan_only("header", &headers));
    let body = fields.spelling(["http.http_request_body_printable", "http.http_request_body"]);
    scan_only.extend(fields.scan_only("body", &[body]));
    Ok(scan_only)
}

/// Version 2 of the DNS log has one name, and version 3 a list. Before version 8, an alert's list is called `query`.
fn names_looked_up(fields: &mut Fields) -> Vec<String> {
    const MAX_NAMES: usize = 64;
    let listed: Vec<Fields> = fields.items("dns.queries").chain(fields.items("dns.query")).take(MAX_NAMES).collect();
    if let Some(qtype) = listed.first().and_then(|first| first.get("rrtype")) {
        fields.0["dns.rrtype"] = qtype.clone();
    }
    let names = listed.iter().filter_map(|query| query.peek("rrname"));
    names.chain(fields.peek("dns.rrname")).map(str::to_owned).collect()
}

/// An alert's own action is that of its rule. `verdict` is what became of the packet, after every rule.
fn verdict(kind: &str, fields: &Fields) -> Option<Verdict> {
    let names = ["verdict.action", "alert.action", "flow.action", "revocation_check.action"];
    let actions = || names.into_iter().filter_map(|name| fields.peek(name));
    let is_denied = kind == "drop" || actions().any(|it| matches!(it, "drop" | "blocked" | "DROP" | "REJECT"));
    if is_denied { Some(Verdict::Denied) } else { actions().next().map(|_| Verdict::Allowed) }
}
