//! What the kernel prints for an iptables or nftables `log` rule.

use std::net::IpAddr;

use jiff::Timestamp;
use tollbook_schemas::{Event, Kind, Layer, Verdict};

use super::clock::Clock;
use super::json::Fields;
use super::{Format, Options, Parsed, common_fields, prefix, written_time};

const FIRST_KEYS: [&str; 3] = ["IN=", "OUT=", "PHYSIN="];
const USED_KEYS: [&str; 10] = ["IN", "PHYSIN", "SRC", "DST", "SPT", "DPT", "PROTO", "LEN", "UID", "MARK"];
const HALF_YEAR_HOURS: i64 = 183 * 24;
/// The first of these words that a rule's prefix contains gives the verdict.
#[rustfmt::skip]
const VERDICT_WORDS: [(&[&str], Verdict); 3] = [
    (&["would", "wouldblock", "woulddeny", "woulddrop"], Verdict::WouldDeny),
    (
        &["deny", "denied", "denying", "drop", "dropped", "dropping", "block", "blocked", "blocking",
          "reject", "rejected", "rejecting", "refused", "discard", "discarded", "disallowed"],
        Verdict::Denied,
    ),
    (&["allow", "allowed", "allowing", "accept", "accepted", "accepting", "pass", "passed", "permit", "permitted"], Verdict::Allowed),
];

pub(super) struct Netfilter {
    clock: Clock,
}

impl Format for Netfilter {
    fn name(&self) -> &'static str {
        "netfilter"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Network)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "host names, URLs and sizes",
            "the verdict, unless the rule's prefix has a word such as allow or drop",
            "packets past a rule's rate limit, and other network namespaces unless nf_log_all_netns is set",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        // A proxy's client can put the same words in a URL or a header.
        [" SRC=", " OUT=", "PROTO=", " URGP="].iter().any(|key| line.contains(key))
            && !has_foreign_quote(prefix::message(line))
            && !line.contains("://")
    }

    fn is_diagnostic(&self, line: &str) -> bool {
        // Another program's line in the same syslog could be traffic, and is kept.
        let is_tag = |word: &str| matches!(word, "kernel" | "kernel:");
        let is_kernels = |(_, rest): (&str, &str)| rest.split(' ').take(2).any(is_tag);
        prefix::split_time(line).is_some_and(is_kernels) || split_bracketed(line).is_some()
    }

    fn has_distinct_diagnostics(&self) -> bool {
        true
    }

    fn reads_prefix(&self) -> bool {
        true
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if !self.claims(line) {
            return Err("it is not a packet that netfilter logged".into());
        }
        let start = FIRST_KEYS.iter().filter_map(|key| line.find(key)).min();
        let (front, packet) = line.split_at(start.ok_or("its start is missing: it has no IN= or OUT=")?);
        // The kernel always writes both. Proxmox leaves out one that is empty.
        if packet.starts_with("OUT=") && front.split(' ').rev().nth(1).is_some_and(|word| word.contains('=')) {
            return Err("its start is damaged: it has no IN=".into());
        }
        // An ICMP error quotes another packet in brackets.
        let words = packet.split(' ').take_while(|word| !word.starts_with('['));
        let pairs = words.filter_map(|word| word.split_once('='));
        let mut fields = Fields::from_pairs(pairs.filter(|(key, _)| USED_KEYS.contains(key)));
        if packet.contains(" ARP ") {
            out.push(Parsed::Skipped("ARP"));
            return Ok(());
        }
        let (time, label) = self.split_front(front)?;
        let mut event = common_fields::event(time, Kind::Connection, Layer::Network);
        common_fields::endpoints(&mut event, &mut fields, ["SRC", "SPT", "DST", "DPT"])?;
        if event.src_ip.is_none() || event.dst_ip.is_none() {
            return Err("SRC or DST is missing".into());
        }
        // A guest's packets come in at its tap, which on a bridge is the physical side.
        (event.tap, event.protocol) =
            (fields.first_text(&["PHYSIN", "IN"])?, fields.text("PROTO")?.map(common_fields::transport));
        event.extra = fields.extra(&["LEN", "UID", "MARK"]);
        read_label(&mut event, label);
        out.push(Parsed::event(event));
        Ok(())
    }
}

impl Netfilter {
    pub(super) fn new(options: &Options, sample: &[u8]) -> Self {
        Self { clock: Clock::of_log(options, sample) }
    }

    /// The time in the kernel's own syslog `header`, where a relay or an export has put its `outer` time first.
    fn relayed_time(&self, header: &str, outer: Timestamp) -> Option<Timestamp> {
        let written = header.contains(':').then(|| written_time::find(header))??.text;
        // `--year` is that of the log's start, which the outer time may have left behind.
        let is_near = |time: &Timestamp| time.duration_until(outer).as_hours().abs() < HALF_YEAR_HOURS;
        self.clock.read(written).ok().filter(|time| !written_time::is_yearless(written) || is_near(time))
    }

    /// Parses the time and the rule's prefix from the text before the packet.
    fn split_front<'a>(&self, front: &'a str) -> Result<(Option<Timestamp>, &'a str), String> {
        let Some(written) = written_time::find(front) else {
            let front = prefix::strip(front).unwrap_or(front);
            let label = front.split_once("kernel: ").map_or(front, |(_, label)| label);
            return Ok((None, split_bracketed(label).map_or(label, |(_uptime, label)| label)));
        };
        let (mut time, rest) = (self.clock.read(written.text)?, written.after);
        let label = match rest.split_once("kernel: ") {
            Some((header, label)) => {
                time = self.relayed_time(header, time).unwrap_or(time);
                label
            }
            None if front.starts_with('<') => prefix::strip(front).unwrap_or(rest),
            // ulogd's imitation of syslog has a host and no tag.
            None if written_time::is_yearless(written.text) => match rest.split_once(' ') {
                Some((host, label)) if !host.contains([':', '[']) || host.parse::<IpAddr>().is_ok() => label,
                _ => rest,
            },
            None if rest.is_empty() => written.before.trim_end_matches('['),
            None => rest,
        };
        Ok((Some(time), split_bracketed(label.trim_start()).map_or(label, |(_, label)| label)))
    }
}

/// Reads a rule's prefix, which the operator wrote: `run=ID` gives the run, and the rest the rule and the verdict.
pub(super) fn read_label(event: &mut Event, label: &str) {
    let label = label.trim().trim_end_matches(':');
    let (runs, others): (Vec<&str>, Vec<&str>) = label.split(' ').partition(|word| word.starts_with("run="));
    event.run_id =
        runs.first().and_then(|word| word.get(4..)).filter(|id| !id.is_empty()).map(|id| id.to_owned().into());
    event.verdict = lettered_verdict(label).or_else(|| worded_verdict(&others));
    event.rule = Some(others.join(" ")).filter(|rule| !rule.is_empty()).map(Into::into);
}

fn worded_verdict(parts: &[&str]) -> Option<Verdict> {
    // A word ends at what is no letter, and before the capital in `InputDrop`.
    let is_one_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic() && (b.is_ascii_lowercase() || (a.is_ascii_uppercase() && b.is_ascii_uppercase()))
    };
    let words = parts.iter().flat_map(|part| part.as_bytes().chunk_by(is_one_word));
    let (mut first, mut is_negated) = (VERDICT_WORDS.len(), false);
    for word in words.filter(|word| word[0].is_ascii_alphabetic()) {
        let is = |known: &&str| known.as_bytes().eq_ignore_ascii_case(word);
        let found = VERDICT_WORDS.iter().position(|(known, _)| known.iter().any(is));
        // `not allowed` is a denial, and `not blocked` the opposite.
        first = found.map_or(first, |at| first.min(if is_negated { [0, 2, 1][at] } else { at }));
        is_negated = is(&"not") || is(&"no");
    }
    VERDICT_WORDS.get(first).map(|(_, verdict)| *verdict)
}

/// VyOS and EdgeOS write `[NAME-10-D]`, and UniFi `[NAME-D-10]`. The letter is the action, whatever the name says.
fn lettered_verdict(label: &str) -> Option<Verdict> {
    let mut parts = label.strip_prefix('[')?.split_once(']')?.0.rsplit('-');
    let letter = parts.find(|part| part.parse::<u32>().is_err()).filter(|_| parts.next().is_some())?;
    match letter {
        "A" => Some(Verdict::Allowed),
        "D" | "R" => Some(Verdict::Denied),
        _ => None,
    }
}

/// The only quotes in a kernel's line are those in which UniFi puts a rule's description.
fn has_foreign_quote(message: &str) -> bool {
    message.split_once('"').is_some_and(|(before, rest)| !before.ends_with("] DESCR=") || rest.matches('"').count() > 1)
}

/// The kernel's `[  12.345678]`, or the date that `dmesg -T` makes of it, and what follows. `[UFW BLOCK]` is neither.
fn split_bracketed(text: &str) -> Option<(&str, &str)> {
    let (time, rest) = text.strip_prefix('[')?.split_once(']')?;
    let is_date = time.matches(':').count() == 2 && time.ends_with(|c: char| c.is_ascii_digit());
    (is_date || time.trim().parse::<f64>().is_ok()).then_some((time, rest))
}
