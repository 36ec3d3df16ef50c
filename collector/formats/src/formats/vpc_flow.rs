//! AWS VPC flow logs as text. A row is one direction of a flow, over one window of time.

use std::net::IpAddr;

use tollbook_schemas::address::is_private;
use tollbook_schemas::{Event, Kind, Layer, Text, Verdict};

use super::json::Fields;
use super::plain::Read;
use super::table::{Line, Table};
use super::{Format, Options, Parsed, common_fields, prefix};
use crate::ParserState;
use crate::framing::records;

/// The default layout, and then the other fields that are used.
#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    "version", "account-id", "interface-id", "srcaddr", "dstaddr", "srcport", "dstport", "protocol", "packets", "bytes",
    "start", "end", "action", "log-status",
    "instance-id", "pkt-srcaddr", "pkt-dstaddr", "flow-direction", "reject-reason",
];
const DEFAULT_COLUMNS: usize = 14;
/// Linux gives clients ports from here up.
const FIRST_CLIENT_PORT: u16 = 32768;

pub(super) struct VpcFlow {
    table: Table,
    /// Whether the default layout is assumed, because no header or option named the columns.
    is_assumed: bool,
}

impl Format for VpcFlow {
    fn name(&self) -> &'static str {
        "aws-vpc-flow"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Network)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "host names and URLs",
            "traffic to the VPC's resolver and to the metadata service",
            "for certain, which end is the sandbox, unless flow-direction is logged",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        let is_plain = || line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" \t-.:".contains(&byte));
        line.contains("eni-") && is_plain()
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        let is_assumed = self.is_assumed && super::without_columns(line) == line;
        let read = self.table.read(line, str::to_owned).and_then(|line| match line {
            Line::Header => Ok(Parsed::Skipped("headers")),
            // Another layout can have just as many columns.
            Line::Row(fields) if is_assumed && !is_default(&fields) => Err("it is not version 2".into()),
            Line::Row(fields) => row(fields),
        });
        out.push(read.map_err(|cause| match is_assumed {
            true => format!(
                "it does not fit the default layout ({cause}); keep the log's header line, or name its fields with \
                 --logformat '${{srcaddr}} ${{dstaddr}} …'"
            ),
            false => cause,
        })?);
        Ok(())
    }

    fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        self.table.normalize(carry, text)
    }
}

impl VpcFlow {
    pub(super) fn new(options: &Options, sample: &[u8]) -> Result<Self, String> {
        let given = options.logformat.as_deref().map(|layout| {
            header(&layout.replace(['$', '{', '}'], ""))
                .ok_or("--logformat: it must name the flow log's fields, as in ${srcaddr} ${dstaddr} ${start}")
        });
        let first = records(sample).next().and_then(|first| header(prefix::message(&first.text)));
        let named = first.or(given.transpose()?);
        let is_assumed = named.is_none();
        let names = named.unwrap_or_else(|| COLUMNS[..DEFAULT_COLUMNS].iter().map(|name| (*name).to_owned()).collect());
        Ok(Self {
            table: Table::new(COLUMNS, |row| row.split_ascii_whitespace().collect(), header, &names),
            is_assumed,
        })
    }
}

fn row(mut fields: Fields) -> Read {
    let end = fields.time("end", None)?;
    let start = fields.time("start", None)?.or(end).ok_or("`start` is missing")?;
    let mut event = Event::new(start, Kind::Connection, Some(Layer::Network));
    (event.end_time, event.tap) = (end, fields.text("interface-id")?);
    event.extra = fields.extra(&["account-id", "instance-id"]);
    match fields.peek("log-status") {
        Some("NODATA") => return Ok(Parsed::Skipped("windows with no traffic")),
        Some("SKIPDATA") => {
            (event.kind, event.detail) = (Kind::Gap, Some("AWS skipped records in this window".into()));
            return Ok(Parsed::event(event));
        }
        None | Some("OK") => {}
        Some(other) => return Err(format!("`log-status` is {other:?}, which is not OK, NODATA or SKIPDATA")),
    }
    // Behind NAT, the packet's own addresses are not the interface's.
    let (source, destination) =
        (fields.spelling(["pkt-srcaddr", "srcaddr"]), fields.spelling(["pkt-dstaddr", "dstaddr"]));
    common_fields::endpoints(&mut event, &mut fields, [source, "srcport", destination, "dstport"])?;
    (event.protocol, event.bytes_out) =
        (fields.text("protocol")?.map(common_fields::transport), fields.count("bytes")?);
    event.detail = fields.text("reject-reason")?;
    event.verdict = match fields.peek("action") {
        Some("ACCEPT") => Some(Verdict::Allowed),
        Some("REJECT") => Some(Verdict::Denied),
        Some(other) => return Err(format!("`action` is {other:?}, which is neither ACCEPT nor REJECT")),
        None => None,
    };
    if fields.peek("flow-direction").map_or_else(|| seems_inbound(&event), |direction| direction == "ingress") {
        // An inbound row only adds bytes, since the sandbox did not make this attempt.
        event.kind = Kind::Counter;
        (event.src_ip, event.dst_ip) = (event.dst_ip, event.src_ip);
        (event.src_port, event.dst_port) = (event.dst_port, event.src_port);
        event.bytes_in = event.bytes_out.take();
    }
    Ok(Parsed::event(event))
}

/// The addresses decide if they can, since a sandbox can choose its port.
fn seems_inbound(event: &Event) -> bool {
    let is_inside = |ip: &Text| ip.as_deref().and_then(|ip| ip.parse::<IpAddr>().ok()).is_some_and(is_private);
    match (is_inside(&event.src_ip), is_inside(&event.dst_ip)) {
        (false, true) => true,
        (true, false) => false,
        _ => event
            .src_port
            .zip(event.dst_port)
            .is_some_and(|(from, to)| from < FIRST_CLIENT_PORT && to >= FIRST_CLIENT_PORT),
    }
}

fn is_default(fields: &Fields) -> bool {
    fields.peek("version") == Some("2") && fields.peek("interface-id").is_some_and(|id| id.starts_with("eni-"))
}

/// Parses a header: a line of names, several of them known. Athena spells them with underscores.
fn header(line: &str) -> Option<Vec<String>> {
    let is_name = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    };
    let names = line.split_ascii_whitespace().map(|word| is_name(word).then(|| word.replace('_', "-")));
    let names: Vec<String> = names.collect::<Option<_>>()?;
    (names.iter().filter(|name| COLUMNS.contains(&name.as_str())).count() >= 3).then_some(names)
}
