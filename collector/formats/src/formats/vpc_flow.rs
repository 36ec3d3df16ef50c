//! AWS VPC flow logs and Transit Gateway flow logs, as text or JSON. A row is one direction of a flow, over one
//! window of time.

use jiff::tz::TimeZone;
use serde_json::Value;
use tollbook_schemas::{Event, Kind, Layer, Verdict};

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
    "resource-type", "tgw-id", "tgw-attachment-id", "packets-lost-no-route", "packets-lost-blackhole",
];
/// The default layout of a Transit Gateway's log.
const GATEWAY_HEADER: &str = "version resource-type account-id tgw-id tgw-attachment-id tgw-src-vpc-account-id \
    tgw-dst-vpc-account-id tgw-src-vpc-id tgw-dst-vpc-id tgw-src-subnet-id tgw-dst-subnet-id tgw-src-eni tgw-dst-eni \
    tgw-src-az-id tgw-dst-az-id tgw-pair-attachment-id srcaddr dstaddr srcport dstport protocol packets bytes start end \
    log-status type packets-lost-no-route packets-lost-blackhole packets-lost-mtu-exceeded packets-lost-ttl-expired \
    tcp-flags region flow-direction pkt-src-aws-service pkt-dst-aws-service";
pub(super) const SKIPPED: &str = "AWS skipped records in this window";
const DEFAULT_COLUMNS: usize = 14;
/// Linux gives clients ports from here up.
const FIRST_CLIENT_PORT: u16 = 32768;

pub(super) struct VpcFlow {
    table: Table,
    /// Whether the default layout is assumed, because no header or option named the columns.
    is_assumed: bool,
    zone: Option<TimeZone>,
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
        ((line.contains("eni-") || line.contains(" tgw-")) && is_plain()) || is_json(line)
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if is_json(super::without_columns(line)) {
            out.push(row(from_json(super::without_columns(line))?, self.zone.as_ref())?);
            return Ok(());
        }
        let is_assumed = self.is_assumed && super::without_columns(line) == line;
        let read = self.table.read(line, str::to_owned).and_then(|line| match line {
            Line::Header => Ok(Parsed::Skipped("headers")),
            // Another layout can have just as many columns.
            Line::Row(fields) if is_assumed && !is_default(&fields) => Err("it is not version 2".into()),
            Line::Row(fields) => row(fields, self.zone.as_ref()),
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
        let first = records(sample).next();
        let first = first.as_ref().map_or("", |first| prefix::message(&first.text));
        let is_gateway = first.split(' ').nth(1).is_some_and(|resource| resource.starts_with("TransitGateway"));
        let named = header(first).or(given.transpose()?).or(header(GATEWAY_HEADER).filter(|_| is_gateway));
        let is_assumed = named.is_none();
        let names = named.unwrap_or_else(|| COLUMNS[..DEFAULT_COLUMNS].iter().map(|name| (*name).to_owned()).collect());
        Ok(Self { table: Table::new(COLUMNS, cells, header, &names), is_assumed, zone: options.zone.clone() })
    }
}

fn row(mut fields: Fields, zone: Option<&TimeZone>) -> Read {
    let end = fields.time("end", zone)?;
    let start = fields.time("start", zone)?.or(end).ok_or("`start` is missing")?;
    let mut event = Event::new(start, Kind::Connection, Some(Layer::Network));
    (event.end_time, event.tap) = (end, fields.text("interface-id")?);
    let is_gateway = event.tap.is_none()
        && (fields.has("tgw-id")
            || fields.has("tgw-attachment-id")
            || fields.peek("resource-type").is_some_and(|it| it.starts_with("TransitGateway")));
    event.extra = fields.extra(&["account-id", if is_gateway { "tgw-attachment-id" } else { "instance-id" }]);
    match fields.peek("log-status") {
        Some("NODATA") => return Ok(Parsed::Skipped("windows with no traffic")),
        Some("SKIPDATA") => {
            (event.kind, event.detail) = (Kind::Gap, Some(SKIPPED.into()));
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
    let is_ingress = fields.peek("flow-direction").map(|direction| direction == "ingress");
    // A gateway's `ingress` is into the gateway, from whichever side.
    let is_inbound = is_ingress.filter(|_| !is_gateway).unwrap_or_else(|| seems_inbound(&event));
    if is_gateway {
        // The log of a whole gateway has each flow twice. The row to keep is that of the sandbox's own attachment.
        if fields.peek("resource-type") == Some("TransitGateway") && is_ingress == Some(is_inbound) {
            return Ok(Parsed::Skipped("flows as the gateway's other attachment saw them"));
        }
        event.verdict = was_unrouted(&mut fields)?.then_some(Verdict::Denied);
    }
    if is_inbound {
        common_fields::reverse_inbound(&mut event);
    }
    Ok(Parsed::event(event))
}

/// Whether a gateway dropped all of a row's packets, for want of a route or at a black hole.
fn was_unrouted(fields: &mut Fields) -> Result<bool, String> {
    let mut count = |name| fields.count::<u64>(name).map(Option::unwrap_or_default);
    let lost = count("packets-lost-no-route")? + count("packets-lost-blackhole")?;
    Ok(lost > 0 && lost >= count("packets")?)
}

/// The addresses decide if they can, since a sandbox can choose its port.
pub(super) fn seems_inbound(event: &Event) -> bool {
    common_fields::is_from_outside(event).unwrap_or_else(|| are_ports_of_reply(event.src_port, event.dst_port))
}

pub(super) fn are_ports_of_reply(source: Option<u16>, destination: Option<u16>) -> bool {
    source.zip(destination).is_some_and(|(from, to)| from < FIRST_CLIENT_PORT && to >= FIRST_CLIENT_PORT)
}

fn is_json(line: &str) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| line.contains(key));
    // A row with no data has no addresses.
    line.starts_with('{')
        && has_any(&["dstaddr\"", "dstAddr\"", "\"NODATA\"", "\"SKIPDATA\""])
        && has_any(&["\"start\"", "\"end\""])
}

fn from_json(line: &str) -> Result<Fields, String> {
    let Value::Object(row) = Fields::parse(line)?.0 else { return Err("the line is not a JSON object".into()) };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let values = row.iter().filter(|(_, value)| !value.is_null());
    Ok(Fields::from_pairs(values.filter_map(|(name, value)| Some((column(name)?, text(value))))))
}

/// The column that a name stands for. Athena and Parquet have `log_status`, and CloudWatch Logs Insights `logStatus`.
fn column(name: &str) -> Option<&'static str> {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !matches!(byte, b'-' | b'_')).map(|byte| byte.to_ascii_lowercase())
    }
    COLUMNS.iter().copied().find(|known| letters(known).eq(letters(name)))
}

fn cells(line: &str) -> Vec<&str> {
    line.split_ascii_whitespace().collect()
}

fn is_default(fields: &Fields) -> bool {
    fields.peek("version") == Some("2") && fields.peek("interface-id").is_some_and(|id| id.starts_with("eni-"))
}

/// Parses a header: a line of names, several of them known.
fn header(line: &str) -> Option<Vec<String>> {
    let is_name = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    // This runs on every row, most of which start with a number.
    line.trim_start().starts_with(|c: char| c.is_ascii_lowercase()).then_some(())?;
    let names = Some(cells(line)).filter(|names| names.iter().all(|name| is_name(name)))?;
    let known = names.iter().filter_map(|name| column(name)).count();
    (known >= 3).then(|| names.iter().map(|name| column(name).unwrap_or(name).to_owned()).collect())
}
