//! Events in the Open Cybersecurity Schema Framework, as NVIDIA's OpenShell and others write them.

use jiff::tz::TimeZone;
use tollbook_schemas::{Event, Kind, Layer, Verdict};

use super::json::{Fields, has_keys};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "ocsf",
    layer: Layer::Proxy,
    blind_spots: &["sizes and query strings, from OpenShell", "what OpenShell drops when its queue is full"],
    claims: |line| has_keys(without_marker(line), &["\"class_uid\""]),
    // On its console, OpenShell repeats each event in readable form, among its other messages.
    is_diagnostic: |line| ["OCSF ", "INFO ", "WARN ", "ERROR ", "DEBUG "].iter().any(|word| line.starts_with(word)),
    read,
};

const FILE_ACTIVITY: u32 = 1001;
const PROCESS_ACTIVITY: u32 = 1007;
const NETWORK_ACTIVITY: u32 = 4001;
const HTTP_ACTIVITY: u32 = 4002;
const DNS_ACTIVITY: u32 = 4003;
/// In the order of HTTP Activity's ids, from 1.
const METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"];

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = Fields::parse(without_marker(line))?;
    let class = fields.count("class_uid")?.ok_or("`class_uid` is missing")?;
    let activity: usize = fields.count("activity_id")?.unwrap_or(0);
    let kind = match (class, activity) {
        // Close, listen; response; launch; create and update.
        (NETWORK_ACTIVITY, 2) => Kind::Counter,
        (NETWORK_ACTIVITY, 7) => return Ok(Parsed::Skipped("listening sockets")),
        (NETWORK_ACTIVITY, _) => Kind::Connection,
        (HTTP_ACTIVITY, _) => Kind::Http,
        (DNS_ACTIVITY, 2) => return Ok(Parsed::Skipped("replies")),
        (DNS_ACTIVITY, _) => Kind::Dns,
        (PROCESS_ACTIVITY, 1) => Kind::Exec,
        (FILE_ACTIVITY, 1 | 3) => Kind::FileWrite,
        _ => return Ok(Parsed::Skipped("OCSF events that are not traffic, a launch or a write")),
    };
    let product = fields.peek("metadata.product.name");
    let is_openshell = product.is_some_and(|name| name.starts_with("OpenShell"));
    let layer = match kind {
        Kind::Exec | Kind::FileWrite => Layer::Harness,
        _ if is_openshell || product.is_none() || kind == Kind::Http => Layer::Proxy,
        _ => Layer::Network,
    };
    let mut event =
        common_fields::event(fields.time(fields.spelling(["start_time", "time", "time_dt"]), zone)?, kind, layer);
    event.end_time = fields.time("end_time", zone)?;
    event.container = fields.text("container.uid")?;
    // An OpenShell container is one sandbox. `metadata.uid` used to name it too, but is now the event's id.
    event.run_id = event.container.clone().filter(|_| is_openshell);
    event.verdict = match (fields.count::<u8>("action_id")?, fields.count::<u8>("disposition_id")?) {
        (Some(2), _) | (None | Some(0 | 99), Some(2 | 6)) => Some(Verdict::Denied),
        (Some(1), _) | (_, Some(1)) => Some(Verdict::Allowed),
        _ => None,
    };
    event.rule = fields.text("firewall_rule.name")?.filter(|name| name != "-");
    event.detail = fields.first_text(&["status_detail", "activity_name"])?;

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
        Kind::Dns => event.host = fields.text("query.hostname")?,
        _ => {}
    }
    flow(&mut fields, &mut event)?;
    let mut scan_only = common_fields::headers(&mut event, fields.items("http_request.http_headers"));
    scan_only.extend(fields.scan_only("header", &["http_request.referrer"]));
    Ok(Parsed::Event { event, scan_only })
}

fn request(fields: &mut Fields, event: &mut Event, activity: usize) -> Result<(), String> {
    let by_activity = METHODS.get(activity.wrapping_sub(1)).map(|method| (*method).into());
    event.method = fields.text("http_request.http_method")?.or(by_activity);
    (event.user_agent, event.status) = (fields.text("http_request.user_agent")?, fields.nonzero("http_response.code")?);
    let Some(mut parts) = fields.object("http_request.url") else { return Ok(()) };
    let (whole, host) = (parts.text("url_string")?, parts.text("hostname")?);
    url::set_owned_request(event, host.as_deref(), whole.or(parts.text("path")?).as_deref());
    // OpenShell omits the query, so a missing query is unknown rather than empty.
    event.query = parts.text("query_string")?.or(event.query.take().filter(|query| !query.is_empty()));
    event.dst_port = parts.nonzero("port")?.or(event.dst_port);
    Ok(())
}

fn flow(fields: &mut Fields, event: &mut Event) -> Result<(), String> {
    common_fields::endpoints(
        event,
        fields,
        ["src_endpoint.ip", "src_endpoint.port", "dst_endpoint.ip", "dst_endpoint.port"],
    )?;
    if event.host.is_none() && event.kind != Kind::Dns {
        event.host = fields.first_text(&["dst_endpoint.hostname", "dst_endpoint.domain"])?;
    }
    let transport = fields.first_text(&["connection_info.protocol_name", "connection_info.protocol_num"])?;
    event.protocol = event.protocol.take().or(transport.map(common_fields::transport));
    // A running total is counted only once, at the close.
    let totals = fields.object("cumulative_traffic").filter(|_| event.kind == Kind::Counter);
    if let Some(mut traffic) = fields.object("traffic").or(totals) {
        (event.bytes_out, event.bytes_in) = (traffic.count("bytes_out")?, traffic.count("bytes_in")?);
    }
    Ok(())
}

/// Strips the time and the marker that OpenShell's console puts before the JSON.
fn without_marker(line: &str) -> &str {
    line.strip_prefix("OCSF-JSON ").unwrap_or(line)
}
