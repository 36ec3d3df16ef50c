//! Records described by OpenTelemetry's semantic conventions for HTTP, DNS and networks, in new and old spellings.

use jiff::Timestamp;
use serde_json::Value;
use tollbook_schemas::{Kind, Layer};

use crate::formats::json::Fields;
use crate::formats::plain::Read;
use crate::formats::{Parsed, common_fields, native};
use crate::url;

const URL: [&str; 2] = ["url.full", "http.url"];
const SERVER: [&str; 4] = ["server.address", "net.peer.name", "http.host", "destination.address"];
const PEER: [&str; 2] = ["network.peer.address", "net.peer.ip"];
const QUESTION: &str = "dns.question.name";
const HEADER: &str = "http.request.header.";

pub(super) fn is_traffic(attributes: &Fields) -> bool {
    URL.iter().chain(&SERVER).chain(&PEER).chain([&QUESTION]).any(|name| attributes.has(name))
}

/// The conventions have no verdict and no layer, so those are taken from attributes of Tollbook's own names.
/// The record's body and its other attributes are not kept.
pub(super) fn read(mut fields: Fields, time: Option<Timestamp>) -> Read {
    let mut event =
        common_fields::event(time, Kind::Connection, native::word(&mut fields, "layer")?.unwrap_or(Layer::Harness));
    event.verdict = native::word(&mut fields, "verdict")?;
    event.method = fields.first_text(&["http.request.method", "http.method"])?.map(common_fields::method);
    let (server, whole) = (fields.first_text(&SERVER)?, fields.first_text(&URL)?);
    let target = whole.or(fields.text("http.target")?);
    let is_whole = target.is_some();
    url::set_owned_request(&mut event, server.as_deref(), target.or(fields.text("url.path")?).as_deref());
    if !is_whole {
        event.query = fields.string("url.query")?.map(Into::into).or(event.query.filter(|query| !query.is_empty()));
    }
    if let Some(name) = fields.text(QUESTION)? {
        (event.kind, event.host) = (Kind::Dns, Some(name));
    } else if event.method.is_some() || event.path.is_some() {
        event.kind = Kind::Http;
    }
    let port =
        fields.nonzero(fields.spelling(["server.port", "net.peer.port", "destination.port", "network.peer.port"]))?;
    (event.dst_ip, event.dst_port) =
        (common_fields::socket(fields.first_text(&PEER)?.as_deref()).0, port.or(event.dst_port));
    event.src_ip = common_fields::socket(
        fields.first_text(&["client.address", "source.address", "network.local.address"])?.as_deref(),
    )
    .0;
    event.src_port = fields.nonzero(fields.spelling(["client.port", "source.port", "network.local.port"]))?;
    event.protocol = event.protocol.or(fields.first_text(&["url.scheme", "network.transport"])?);
    event.status = fields.nonzero(fields.spelling(["http.response.status_code", "http.status_code"]))?;
    event.bytes_out = fields.count(fields.spelling(["http.request.size", "http.request.body.size"]))?;
    event.bytes_in = fields.count(fields.spelling(["http.response.size", "http.response.body.size"]))?;
    event.user_agent = fields.first_text(&["user_agent.original", "http.user_agent"])?;
    event.process = fields.first_text(&["process.executable.path", "process.executable.name"])?;
    (event.pid, event.container) = (fields.count("process.pid")?, fields.text("container.id")?);
    event.detail = fields.text("error.type")?;

    let mut scan_only = Vec::new();
    for (name, value) in fields.0.as_object().into_iter().flatten() {
        let Some(name) = name.strip_prefix(HEADER) else { continue };
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let texts: Vec<&str> = values.iter().filter_map(Value::as_str).collect();
        scan_only.push(("header", format!("{name}: {}", texts.join(", ")).into()));
    }
    Ok(Parsed::Event { event, scan_only })
}
