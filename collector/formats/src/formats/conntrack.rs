//! The events that `conntrack -E` prints.

use jiff::tz::TimeZone;
use tollbook_schemas::{Kind, Layer, time};

use super::json::Fields;
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};

pub(super) static FORMAT: Plain = Plain {
    name: "conntrack",
    layer: Layer::Network,
    blind_spots: &[
        "host names, URLs and verdicts",
        "attempts that the firewall dropped",
        "sizes, unless nf_conntrack_acct is on, and until a connection has ended",
    ],
    claims: |line| split(line).is_some() || is_loss(line),
    is_diagnostic: |line| line.starts_with("conntrack v"),
    read,
};

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let Some((written, change, rest)) = split(line) else {
        let mut gap = common_fields::event(None, Kind::Gap, Layer::Network);
        gap.detail = Some("conntrack's buffer overflowed: raise --buffer-size".into());
        return Ok(Parsed::event(gap));
    };
    if change == "UPDATE" {
        return Ok(Parsed::Skipped("changes of a connection's state"));
    }
    // Some versions pad the microseconds with spaces, which stand for leading zeros.
    let time = written.map(|written| {
        let (seconds, micros) = written.split_once('.').unwrap_or((written, ""));
        time::parse(&format!("{seconds}.{:0>6}", micros.trim()), zone)
    });
    let mut event = common_fields::event(time.transpose()?, Kind::Connection, Layer::Network);
    // The original direction comes first, and the reply's repeats its keys.
    let (before, tuples) = rest.split_once(" src=").ok_or("`src` is missing")?;
    let (original, reply) = tuples.split_once(" src=").ok_or("it is cut short: the reply's `src` is missing")?;
    let [mut original, mut reply] = [original, reply].map(|tuple| {
        let (source, rest) = tuple.split_once(' ').unwrap_or((tuple, ""));
        Fields::from_pairs(rest.split(' ').filter_map(|word| word.split_once('=')).chain([("src", source)]))
    });
    common_fields::endpoints(&mut event, &mut original, ["src", "sport", "dst", "dport"])?;
    // `[ipv4 2] tcp 6`: the name may be `unknown`, so the number is taken.
    let number = before.split_ascii_whitespace().nth(if before.trim_start().starts_with("ipv") { 3 } else { 1 });
    event.protocol = number.map(|number| common_fields::transport(number.to_owned().into()));
    (event.bytes_out, event.bytes_in) = (original.count("bytes")?, reply.count("bytes")?);
    common_fields::ended_after(&mut event, reply.duration("delta-time", common_fields::SECOND)?);
    event.detail = Some(change.to_owned().into());
    common_fields::reverse_if_from_outside(&mut event);
    Ok(Parsed::event(event))
}

/// Splits a line into its time (with `-o timestamp`), the kind of change, and the rest.
fn split(line: &str) -> Option<(Option<&str>, &str, &str)> {
    fn bracketed(text: &str) -> Option<(&str, &str)> {
        text.trim_start().strip_prefix('[')?.split_once(']')
    }
    let is_change = |word| matches!(word, "NEW" | "UPDATE" | "DESTROY");
    let (first, rest) = bracketed(line)?;
    if is_change(first) {
        return Some((None, first, rest));
    }
    bracketed(rest).filter(|(change, _)| is_change(change)).map(|(change, rest)| (Some(first), change, rest))
}

fn is_loss(line: &str) -> bool {
    line.starts_with("WARNING: We have hit ENOBUFS")
}
