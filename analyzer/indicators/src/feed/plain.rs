//! A line of a plain list or a hosts file.

use std::net::IpAddr;

use super::{BadLine, Feed, Line, is_indicator};
use crate::indicator::{Refusal, refang, span, with_mask};

/// The names with a dot that every hosts file gives to the machine itself.
const OWN_NAMES: [&str; 2] = ["localhost.localdomain", "0.0.0.0"];

pub(super) fn read((number, line): Line, feed: &mut Feed) {
    let line = refang(line);
    let (words, note) = split(&line);
    let values = match words[..] {
        [address, ref names @ ..] if !names.is_empty() && is_sinkhole(address) => {
            names.iter().copied().filter(|name| name.contains('.') && !OWN_NAMES.contains(name)).collect()
        }
        [first, "-", last, ..] if is_address(last) => return feed.add(number, &format!("{first}-{last}"), note),
        // DShield gives a range as its first address, its last address and its prefix length.
        [first, last, mask, ..] if is_block(first, last, mask) => {
            return feed.add(number, &format!("{first}/{mask}"), note);
        }
        [first, _, ..] if !is_indicator(first) => {
            return feed.bad_lines.push(BadLine { number, cause: Refusal::Invalid.explain(&line) });
        }
        _ => values_among(&words),
    };
    values.into_iter().for_each(|value| feed.add(number, value, note));
}

/// Whether a line reads as part of a plain list. A URL may have commas, so a line with both is taken for a table's.
pub(super) fn is_plain(line: &str) -> bool {
    let is_ambiguous = line.contains("://") && line.contains([',', ';']);
    !is_ambiguous && split(&refang(line)).0.first().is_some_and(|word| is_indicator(word))
}

/// The first field, and the others too if most are names or addresses. Otherwise they describe the first, or cite a report on it.
pub(super) fn values_among<'f>(fields: &[&'f str]) -> Vec<&'f str> {
    let others = || fields.iter().skip(1).copied().filter(|field| !field.is_empty());
    let is_list = 2 * others().filter(|field| !field.contains("://") && is_indicator(field)).count() > others().count();
    fields.first().copied().into_iter().chain(others().filter(|field| is_list && !field.contains("://"))).collect()
}

/// A line's words, and the comment at its end.
fn split(line: &str) -> (Vec<&str>, &str) {
    let starts_comment = |(at, _): &(usize, &str)| line[..*at].ends_with([' ', '\t']);
    let (text, note) = match line.match_indices(['#', ';']).find(starts_comment) {
        Some((at, _)) => (&line[..at], &line[at + 1..]),
        None => (line, ""),
    };
    let has_url = text.contains("://");
    let words = text.split(|c: char| c.is_whitespace() || (!has_url && [',', ';'].contains(&c)));
    (words.filter(|word| !word.is_empty()).collect(), note)
}

fn is_address(word: &str) -> bool {
    word.parse::<IpAddr>().is_ok()
}

/// Whether a hosts file would give this address to a name that it blocks, or to one of the machine's own.
fn is_sinkhole(word: &str) -> bool {
    let is_nowhere = |address: IpAddr| address.is_unspecified() || address.is_loopback() || address.is_multicast();
    word.parse().is_ok_and(is_nowhere) || word == "255.255.255.255" || word.starts_with("fe80::1%") || word == "fe00::0"
}

fn is_block(first: &str, last: &str, mask: &str) -> bool {
    with_mask(first, mask).is_some_and(|block| span(&format!("{first}-{last}")) == Some(vec![block]))
}
