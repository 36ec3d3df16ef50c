//! ulogd's JSON: packets from NFLOG, and connections from NFCT.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use tollbook_schemas::{Kind, Layer};

use super::json::{Fields, has_keys};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields, netfilter};

pub(super) static FORMAT: Plain = Plain {
    name: "ulogd",
    layer: Layer::Network,
    blind_spots: &[
        "host names and URLs",
        "sizes, except from NFCT with nf_conntrack_acct on, once a connection has ended",
        "the verdict, unless an NFLOG rule's prefix has a word such as allow or drop",
    ],
    claims: |line| has_keys(line, &["\"oob."]) || has_keys(line, &["\"orig.ip.protocol\""]),
    is_diagnostic: |_| false,
    read,
};

const NEW: u8 = 1;
const UPDATE: u8 = 2;
const ARP: u16 = 0x0806;

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = Fields::parse(line)?;
    let change = fields.count::<u8>("ct.event")?;
    let is_packet = fields.has("raw.pktlen") || !fields.has("orig.ip.protocol");
    if fields.count("oob.protocol")? == Some(ARP) {
        return Ok(Parsed::Skipped("ARP"));
    } else if change == Some(UPDATE) && !is_packet {
        return Ok(Parsed::Skipped("changes of a connection's state"));
    }
    let end = instant(&mut fields, "flow.end")?;
    // `timestamp` is local, and often has no zone.
    let time = match instant(&mut fields, "oob.time")?.or(instant(&mut fields, "flow.start")?).or(end) {
        Some(time) => time,
        None => fields.required_time(fields.spelling(["timestamp", "@timestamp"]), zone)?,
    };
    let mut event = common_fields::event(Some(time), Kind::Connection, Layer::Network);
    let names = [
        ["src_ip", "orig.ip.saddr.str"],
        ["src_port", "orig.l4.sport"],
        ["dest_ip", "orig.ip.daddr.str"],
        ["dest_port", "orig.l4.dport"],
    ];
    let names = names.map(|names| fields.spelling(names));
    common_fields::endpoints(&mut event, &mut fields, names)?;
    event.dst_ip.as_ref().ok_or("`dest_ip` is missing: add IP2STR to the stack")?;
    event.protocol = fields.first_text(&["ip.protocol", "orig.ip.protocol"])?.map(common_fields::transport);

    if is_packet {
        // `action` is left alone: it comes from a label in ulogd's configuration, and not from the firewall.
        event.tap = fields.text("oob.in")?;
        netfilter::read_label(&mut event, &fields.text("oob.prefix")?.unwrap_or_default());
    } else if change == Some(NEW) {
        event.detail = Some("NEW".into());
    } else {
        (event.end_time, event.detail) = (end, Some("DESTROY".into()));
        // Every connection has a first packet, so 0 means that accounting is off.
        event.bytes_out = fields.count("orig.raw.pktlen")?.filter(|bytes| *bytes > 0);
        event.bytes_in = fields.count("reply.raw.pktlen")?.filter(|_| event.bytes_out.is_some());
    }
    if !is_packet {
        common_fields::reverse_if_from_outside(&mut event);
    }
    Ok(Parsed::event(event))
}

/// `NAME.sec` and `NAME.usec`. 0 is unknown.
fn instant(fields: &mut Fields, name: &str) -> Result<Option<Timestamp>, String> {
    let Some(seconds) = fields.text(&format!("{name}.sec"))?.filter(|seconds| seconds != "0") else { return Ok(None) };
    let micros = fields.count::<u32>(&format!("{name}.usec"))?.unwrap_or(0);
    Ok(tollbook_schemas::time::parse(&seconds, None)?.checked_add(SignedDuration::from_micros(micros.into())).ok())
}
