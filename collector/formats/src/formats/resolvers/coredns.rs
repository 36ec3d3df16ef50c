//! CoreDNS's `log` plugin, in its common and combined layouts or as JSON.

use std::net::IpAddr;

use tollbook_schemas::{Kind, Layer};

use super::{OTHER_RESOLVERS, Resolver};
use crate::formats::json::{Fields, has_keys, is_log_message};
use crate::formats::plain::Read;
use crate::formats::{Parsed, common_fields};
use crate::url::split_port;

pub(in crate::formats) static FORMAT: Resolver = Resolver {
    name: "coredns",
    blind_spots: &[OTHER_RESOLVERS, "whether a lookup was blocked", "the time, unless a prefix or JSON gives it"],
    claims: |line| is_json(line) || split_request(line).is_some(),
    is_diagnostic,
    has_distinct_diagnostics: false,
    read,
};

fn read(line: &str) -> Read {
    let mut fields = match is_json(line) {
        true => Fields::parse(line)?,
        false => text_fields(line).ok_or("it fits neither CoreDNS's common layout nor its combined one")?,
    };
    let mut event = common_fields::event(fields.time("time", None)?, Kind::Dns, Layer::Network);
    (event.src_ip, event.src_port) = (fields.address("client_ip")?, fields.nonzero("client_port")?);
    (event.host, event.protocol) = (fields.text("qname")?, fields.text("protocol")?);
    (event.detail, event.extra) = (fields.text("rcode")?, fields.extra(&["qtype"]));
    Ok(Parsed::event(event))
}

fn is_json(line: &str) -> bool {
    has_keys(line, &["\"qname\"", "\"client_ip\"", "\"plugin\""])
}

/// The parts of `[INFO] CLIENT - ID "REQUEST…`. Early versions have `[TIME]` before the id.
struct Parts<'a> {
    ip: &'a str,
    port: u16,
    time: &'a str,
    /// All after the quotation mark.
    request: &'a str,
}

fn split_request(line: &str) -> Option<Parts<'_>> {
    let (client, rest) = line.strip_prefix("[INFO] ").unwrap_or(line).split_once(' ')?;
    let rest = rest.strip_prefix("- ")?;
    let (time, rest) = rest.strip_prefix('[').and_then(|rest| rest.split_once("] ")).unwrap_or(("", rest));
    let (id, request) = rest.split_once(" \"")?;
    let (ip, port) = split_port(client);
    // A link-local address ends in its interface.
    let ip = ip.split('%').next()?;
    (id.parse::<u16>().is_ok() && ip.parse::<IpAddr>().is_ok()).then_some(Parts { ip, port: port?, time, request })
}

fn text_fields(line: &str) -> Option<Fields> {
    let Parts { ip, port, time, request } = split_request(line)?;
    let (qtype, rest) = request.split_once(' ')?;
    let (_class, rest) = rest.split_once(' ')?;
    // A name ends in a dot, and any space within it is escaped.
    let (name, rest) = rest.split_at(rest.find(". ")? + 1);
    let (request, reply) = rest.trim_start().split_once("\" ")?;
    Some(Fields::from_pairs([
        ("time", time),
        ("client_ip", ip),
        ("client_port", &port.to_string()),
        ("qtype", qtype),
        ("qname", name),
        ("protocol", request.split(' ').next()?),
        ("rcode", reply.split(' ').next()?),
    ]))
}

/// Its messages, and what it prints when it starts: each zone with its port, its version and its platform.
fn is_diagnostic(line: &str) -> bool {
    let starts = ["[INFO] ", "[WARNING] ", "[ERROR] ", "[DEBUG] ", "[FATAL] ", "CoreDNS-", "linux/", "maxprocs: "];
    let is_zone = line.split_once(".:").is_some_and(|(zone, rest)| {
        !zone.contains(' ') && rest.split(" on ").next().is_some_and(|port| port.parse::<u16>().is_ok())
    });
    // A lookup in a layout of the operator's own is not a message, and must not be skipped.
    let is_message = !line.starts_with("[INFO] ") || ["plugin/", "Reloading", "SIG"].iter().any(|it| line.contains(it));
    is_zone || is_log_message(line) || (is_message && starts.iter().any(|start| line.starts_with(start)))
}
