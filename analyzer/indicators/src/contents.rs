//! A list's indicators as the ledger stores them: sorted lines, in parts that can be searched without being parsed.

use std::collections::BTreeSet;

use ipnet::IpNet;
use tollbook_ledger::Hash;
use tollbook_schemas::IndicatorPart;

use crate::feed::Entry;

/// A part is closed at this size. Smaller ones would make a lookup cheaper, and give each command more headers to read.
const PART_BYTES: usize = 128 << 10;

/// What a list's record says of its parts, and those parts.
pub struct Contents {
    pub parts: Vec<IndicatorPart>,
    /// The first indicator of each part.
    pub firsts: Vec<String>,
    pub count: u64,
    pub prefix_lengths: Vec<u8>,
    pub hash: String,
}

impl Contents {
    /// An indicator that is listed twice keeps its first note.
    pub fn of(mut entries: Vec<Entry>) -> Self {
        entries.sort_by(|a, b| a.indicator.cmp(&b.indicator));
        entries.dedup_by(|a, b| a.indicator == b.indicator);
        let (mut parts, mut firsts) = (Vec::<IndicatorPart>::new(), Vec::new());
        for Entry { indicator, note } in &entries {
            let line = [indicator, "\t", note, "\n"];
            match parts.last_mut().filter(|part| part.lines.len() < PART_BYTES) {
                Some(part) => part.lines.extend(line),
                None => {
                    parts.push(IndicatorPart { lines: line.concat() });
                    firsts.push(indicator.clone());
                }
            }
        }
        let ranges =
            entries.iter().filter(|it| it.indicator.contains('/')).filter_map(|it| it.indicator.parse::<IpNet>().ok());
        let prefix_lengths = BTreeSet::from_iter(ranges.map(|range| range.prefix_len())).into_iter().collect();
        let hash = Hash::of(parts.iter().map(|part| part.lines.as_str()).collect::<String>().as_bytes()).to_string();
        Self { parts, firsts, count: entries.len() as u64, prefix_lengths, hash }
    }
}

/// Each indicator of a part, with its note.
pub(crate) fn entries(part: &IndicatorPart) -> impl Iterator<Item = (&str, Option<&str>)> {
    part.lines.lines().map(entry)
}

/// The entries whose lines start with `prefix`, found by bisecting the text.
pub(crate) fn entries_with<'p>(
    part: &'p IndicatorPart,
    prefix: &str,
) -> impl Iterator<Item = (&'p str, Option<&'p str>)> {
    let text = part.lines.as_bytes();
    // Both are starts of lines. Those before `low` sort before the prefix, and those from `high` on do not.
    let (mut low, mut high) = (0, text.len());
    while low < high {
        let middle = low.midpoint(high);
        let start = text[low..middle].iter().rposition(|byte| *byte == b'\n').map_or(low, |at| low + at + 1);
        let end = text[middle..high].iter().position(|byte| *byte == b'\n').map_or(high, |at| middle + at + 1);
        if &text[start..end] < prefix.as_bytes() { low = end } else { high = start }
    }
    part.lines[low..].lines().take_while(move |line| line.starts_with(prefix)).map(entry)
}

fn entry(line: &str) -> (&str, Option<&str>) {
    let (indicator, note) = line.split_once('\t').unwrap_or((line, ""));
    (indicator, Some(note).filter(|note| !note.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bisecting_finds_what_a_scan_finds() {
        let entry = |n: usize| Entry { indicator: format!("h{}.example/{n}", n % 40), note: "é".repeat(n % 3) };
        let part = &Contents::of((0..200).map(entry).collect()).parts[0];
        for prefix in (0..45).map(|n| format!("h{n}.example/")).chain(["a".into(), "z".into(), "h1.example/1\t".into()])
        {
            let scanned: Vec<_> =
                part.lines.lines().filter(|line| line.starts_with(&prefix)).map(super::entry).collect();
            assert_eq!(entries_with(part, &prefix).collect::<Vec<_>>(), scanned, "{prefix}");
        }
    }
}
