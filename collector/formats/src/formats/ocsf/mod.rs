//! Events in the Open Cybersecurity Schema Framework, as NVIDIA's OpenShell and others write them.

mod openshell;

use jiff::tz::TimeZone;
use tollbook_schemas::{Event, Kind, Layer, Verdict, time};

use super::json::{Fields, has_keys};
use super::plain::Read;
use super::{Format, Options, Parsed, common_fields, prefix, vpc_flow};
use crate::framing::records;
use crate::url;

const FILE_ACTIVITY: u32 = 1001;
const PROCESS_ACTIVITY: u32 = 1007;
const NETWORK_ACTIVITY: u32 = 4001;
const HTTP_ACTIVITY: u32 = 4002;
const DNS_ACTIVITY: u32 = 4003;
/// The classes of other protocols' sessions.
const SESSIONS: [(u32, &str); 4] = [(4005, "rdp"), (4006, "smb"), (4007, "ssh"), (4008, "ftp")];
/// In the order of HTTP Activity's ids, from 1.
const METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"];
const ALERT: u8 = 19;
const REFUSE: usize = 5;
const INBOUND: u8 = 1;
const OUTBOUND: u8 = 2;
const DNS_PORT: u16 = 53;
/// How many of a log's first DNS events are searched for a query.
const SAMPLED_LOOKUPS: usize = 200;

pub(super) struct Ocsf {
    zone: Option<TimeZone>,
    /// Whether the log has DNS queries, which its responses repeat. Some sources log only the response.
    has_queries: bool,
}

impl Ocsf {
    pub(super) fn new(options: &Options, sample: &[u8]) -> Self {
        let is_query = |line: &str| {
            let mut fields = Fields::parse(without_marker(prefix::message(line))).ok()?;
            Some(
                fields.count("class_uid").ok()? == Some(DNS_ACTIVITY) && fields.count("activity_id").ok()? == Some(1u8),
            )
        };
        let lookups = records(sample).filter(|record| record.text.contains("\"query\""));
        let has_queries = lookups.take(SAMPLED_LOOKUPS).any(|record| is_query(&record.text) == Some(true));
        Self { zone: options.zone.clone(), has_queries }
    }
}

impl Format for Ocsf {
    fn name(&self) -> &'static str {
        "ocsf"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Proxy)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec!["sizes and query strings, from OpenShell", "what OpenShell drops when its queue is full"]
    }

    fn claims(&self, line: &str) -> bool {
        has_keys(without_marker(line), &["\"class_uid\""])
    }

    /// On its console, OpenShell repeats each event in readable form, among its other messages.
    fn is_diagnostic(&self, line: &str) -> bool {
        ["OCSF ", "INFO ", "WARN ", "ERROR ", "DEBUG "].iter().any(|word| line.starts_with(word))
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if !self.claims(line) {
            return Err("it does not look like a record in the ocsf format".into());
        }
        out.push(read(line, self.zone.as_ref(), self.has_queries)?);
        Ok(())
    }
}

fn read(line: &str, zone: Option<&TimeZone>, has_queries: bool) -> Read {
    let mut fields = Fields::parse(without_marker(line))?;
    let class = fields.count("class_uid")?.ok_or("`class_uid` is missing")?;
    let activity: usize = fields.count("activity_id")?.unwrap_or(0);
    let product = fields.peek("metadata.product.name");
    let is_openshell = product.is_some_and(|name| name.starts_with("OpenShell"));
    // OpenShell's sessions are its user's, into the sandbox.
    let session = SESSIONS.iter().find(|(uid, _)| *uid == class && !is_openshell).map(|(_, protocol)| *protocol);
    let class = if session.is_some() { NETWORK_ACTIVITY } else { class };
    let kind = match (class, activity) {
        // Zeek logs a connection only once, when it has closed.
        (NETWORK_ACTIVITY, _) if session.is_some() || product == Some("Zeek") => Kind::Connection,
        // Close, listen; response; launch; create and update.
        (NETWORK_ACTIVITY, 2) => Kind::Counter,
        (NETWORK_ACTIVITY, 7) => return Ok(Parsed::Skipped("listening sockets")),
        (NETWORK_ACTIVITY, _) => Kind::Connection,
        (HTTP_ACTIVITY, _) => Kind::Http,
        (DNS_ACTIVITY, 2) if has_queries => return Ok(Parsed::Skipped("replies")),
        (DNS_ACTIVITY, _) => Kind::Dns,
        (PROCESS_ACTIVITY, 1) => Kind::Exec,
        (FILE_ACTIVITY, 1 | 3) => Kind::FileWrite,
        _ => return Ok(Parsed::Skipped("OCSF events that are not traffic, a launch or a write")),
    };
    let layer = match kind {
        Kind::Exec | Kind::FileWrite => Layer::Harness,
        _ if is_openshell || product.is_none() || kind == Kind::Http => Layer::Proxy,
        _ => Layer::Network,
    };
    let is_one_way = product == Some("Amazon VPC");
    // As in Route 53's own log, an alert of its DNS Firewall is a rule on trial.
    let is_audited = product == Some("Route 53")
        && (fields.peek("disposition") == Some("Alert") || fields.get("disposition_id").is_some_and(|id| *id == ALERT));
    let mut first_time = |names: &[&str]| {
        // Converters write 0 for a time that they do not know.
        let mut written = names.iter().filter_map(|name| fields.text(name).transpose());
        written.find(|time| time.as_deref() != Ok("0")).map(|text| time::parse(&text?, zone)).transpose()
    };
    let mut event = common_fields::event(first_time(&["start_time", "start_time_dt", "time", "time_dt"])?, kind, layer);
    event.end_time = first_time(&["end_time", "end_time_dt"])?;
    if event.end_time.is_none() {
        common_fields::lasted(&mut event, fields.duration("duration", common_fields::MILLISECOND).unwrap_or_default());
    }
    event.container =
        fields.first_text(&["container.uid", "actor.process.container.uid", "src_endpoint.container.uid"])?;
    // An OpenShell container is one sandbox. `metadata.uid` used to name it too, but is now the event's id.
    event.run_id = event.container.clone().filter(|_| is_openshell);
    event.protocol = session.map(Into::into);
    event.verdict = if is_audited { Some(Verdict::WouldDeny) } else { verdict(&mut fields)? };
    // Another source's "refuse" may be that of a closed port.
    if is_one_way && activity == REFUSE {
        event.verdict = event.verdict.or(Some(Verdict::Denied));
    }
    event.rule =
        fields.first_text(&["firewall_rule.name", "policy.name", "firewall_rule.uid"])?.filter(|name| name != "-");
    event.detail = fields.first_text(&["status_detail", "rcode", "activity_name"])?;
    if is_openshell && let Some(what) = openshell::refine(&fields, &mut event) {
        return Ok(Parsed::Skipped(what));
    }
    // Security Lake passes on a VPC flow log's status.
    match fields.peek("status_code") {
        Some("NODATA") => return Ok(Parsed::Skipped("windows with no traffic")),
        Some("SKIPDATA") => (event.kind, event.detail) = (Kind::Gap, Some(vpc_flow::SKIPPED.into())),
        _ => {}
    }

    let process = if kind == Kind::Exec { "process" } else { "actor.process" };
    if let Some(mut process) = fields.object(process) {
        event.process = process.first_text(&["file.path", "name"])?;
        (event.pid, event.parent_pid) = (process.count("pid")?, process.count("parent_process.pid")?);
        if kind == Kind::Exec {
            (event.file, event.command) = (event.process.clone(), process.text("cmd_line")?);
        }
    }
    match kind {
        Kind::FileWrite => event.file = fields.first_text(&["file.path", "file.name"])?,
        Kind::Http => request(&mut fields, &mut event, activity)?,
        Kind::Dns => {
            (event.host, event.extra) = (fields.text("query.hostname")?, fields.extra(&["query.type", "answers"]));
        }
        _ => target(fields.object("url"), &mut event)?,
    }
    endpoints(&mut fields, &mut event, kind)?;
    if event.kind != Kind::Gap {
        traffic(&mut fields, &mut event, class, is_one_way)?;
    }
    let mut scan_only = common_fields::headers(&mut event, fields.items("http_request.http_headers"));
    scan_only.extend(fields.scan_only("header", &["http_request.referrer", "http_cookies"]));
    Ok(Parsed::Event { event, scan_only })
}

fn verdict(fields: &mut Fields) -> Result<Option<Verdict>, String> {
    let (action, disposition) = (fields.count::<u8>("action_id")?, fields.count::<u8>("disposition_id")?);
    Ok(match (action, disposition) {
        (Some(2), _) => Some(Verdict::Denied),
        // Allowed, or modified.
        (Some(1 | 4), _) => Some(Verdict::Allowed),
        // Blocked, quarantined, dropped, reset, rejected, unauthorized.
        (None | Some(0 | 99), Some(2 | 3 | 6 | 21 | 25 | 26)) => Some(Verdict::Denied),
        // Allowed, or only detected, logged, alerted on or counted.
        (_, Some(1 | 15 | 17 | ALERT | 20)) => Some(Verdict::Allowed),
        (_, Some(27)) => Some(Verdict::Error),
        // An id of "unknown" or "other" leaves it to the source's own word.
        (None | Some(0 | 99), None | Some(0 | 99)) => {
            ["action", "disposition"].into_iter().find_map(|name| match &*fields.peek(name)?.to_ascii_lowercase() {
                "allowed" | "allow" | "accept" => Some(Verdict::Allowed),
                "denied" | "deny" | "blocked" | "block" | "dropped" | "drop" | "rejected" | "reject" => {
                    Some(Verdict::Denied)
                }
                _ => None,
            })
        }
        _ => None,
    })
}

fn request(fields: &mut Fields, event: &mut Event, activity: usize) -> Result<(), String> {
    let by_activity = METHODS.get(activity.wrapping_sub(1)).map(|method| (*method).into());
    event.method = fields.text("http_request.http_method")?.or(by_activity);
    event.user_agent = fields.text("http_request.user_agent")?;
    event.status = fields.nonzero(fields.spelling(["http_response.code", "http_status"]))?;
    event.bytes_out = fields.count(fields.spelling(["http_request.length", "http_request.body_length"]))?;
    event.bytes_in = fields.count(fields.spelling(["http_response.length", "http_response.body_length"]))?;
    target(fields.object("http_request.url"), event)?;
    event.query = event.query.take().or(fields.text("http_request.args")?);
    Ok(())
}

fn target(url: Option<Fields>, event: &mut Event) -> Result<(), String> {
    let Some(mut parts) = url else { return Ok(()) };
    let (whole, host) = (parts.text("url_string")?, parts.text("hostname")?);
    url::set_owned_request(event, host.as_deref(), whole.or(parts.text("path")?).as_deref());
    // OpenShell omits the query, so a missing query is unknown rather than empty.
    event.query = parts.text("query_string")?.or(event.query.take().filter(|query| !query.is_empty()));
    event.dst_port = parts.nonzero("port")?.or(event.dst_port);
    Ok(())
}

/// `logged_as` is the kind that the event's class gives.
fn endpoints(fields: &mut Fields, event: &mut Event, logged_as: Kind) -> Result<(), String> {
    common_fields::endpoints(
        event,
        fields,
        ["src_endpoint.ip", "src_endpoint.port", "dst_endpoint.ip", "dst_endpoint.port"],
    )?;
    if logged_as != Kind::Dns {
        let named = fields.first_text(&["tls.sni", "dst_endpoint.hostname", "dst_endpoint.domain"])?;
        event.host = event.host.take().or(named.filter(|name| name != "-"));
    } else if event.src_port == Some(DNS_PORT) && event.dst_port.is_some_and(|port| port != DNS_PORT) {
        // A response may have the resolver as its source.
        std::mem::swap(&mut event.src_ip, &mut event.dst_ip);
        std::mem::swap(&mut event.src_port, &mut event.dst_port);
    }
    if event.src_ip.is_none() {
        event.src_host = fields.text("src_endpoint.hostname")?;
    }
    let transport = fields.first_text(&["connection_info.protocol_name", "connection_info.protocol_num"])?;
    event.protocol = event.protocol.take().or(transport.map(common_fields::transport));
    Ok(())
}

/// Fills in the sizes, and reverses a flow that came from outside. A source `is_one_way` if it logs each direction apart.
fn traffic(fields: &mut Fields, event: &mut Event, class: u32, is_one_way: bool) -> Result<(), String> {
    let direction = match (fields.count("connection_info.direction_id")?, fields.peek("connection_info.direction")) {
        (None, Some("Inbound")) => Some(INBOUND),
        (None, Some("Outbound")) => Some(OUTBOUND),
        (id, _) => id,
    };
    // A running total is counted only once, at the close.
    let totals = fields.object("cumulative_traffic").filter(|_| event.kind == Kind::Counter);
    if let Some(mut traffic) = fields.object("traffic").or(totals) {
        let (sent, received) = (traffic.count::<i64>("bytes_out")?, traffic.count::<i64>("bytes_in")?);
        let total = traffic.count::<i64>("bytes")?;
        let rest = |part: Option<i64>| Some(total? - part?).filter(|rest| *rest >= 0);
        (event.bytes_out, event.bytes_in) = match (sent, received) {
            (None, None) if is_one_way || matches!(direction, Some(INBOUND | OUTBOUND)) => (total, event.bytes_in),
            (None, None) => {
                event.extra = event.extra.take().or(total.map(|total| format!("{{\"traffic.bytes\":{total}}}").into()));
                (event.bytes_out, event.bytes_in)
            }
            _ => (sent.or(rest(received)), received.or(rest(sent))),
        };
    }
    // A gateway calls the sandbox's own traffic inbound, so the addresses decide if they can.
    let is_inbound = match (class, direction) {
        (NETWORK_ACTIVITY, Some(OUTBOUND)) => false,
        (NETWORK_ACTIVITY, Some(INBOUND)) => common_fields::is_from_outside(event).unwrap_or(event.src_ip.is_some()),
        (NETWORK_ACTIVITY, _) if is_one_way => vpc_flow::seems_inbound(event),
        (NETWORK_ACTIVITY, _) | (HTTP_ACTIVITY, Some(INBOUND)) => common_fields::is_from_outside(event) == Some(true),
        _ => false,
    };
    let interface = if is_inbound { "dst_endpoint.interface_uid" } else { "src_endpoint.interface_uid" };
    event.tap = fields.text(interface)?.filter(|id| id != "-");
    if is_inbound {
        common_fields::reverse_inbound(event);
    }
    Ok(())
}

/// Strips the time and the marker that OpenShell's console puts before the JSON.
fn without_marker(line: &str) -> &str {
    line.strip_prefix("OCSF-JSON ").unwrap_or(line)
}
