//! Damaged input.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;
use tollbook_formats::{ParserState, formats};
use tollbook_otlp::{Encoding, to_lines};

use crate::otlp::protobuf;
use crate::support::{decoded, fixture, fixtures, items, named, reader};

const PIECES: [&str; 18] = [
    "",
    " ",
    "\t",
    "\"",
    "\\",
    "[",
    "]",
    "{",
    "}",
    ":",
    "=",
    "-",
    "é",
    "\u{1e}",
    "\\x",
    "null",
    "1e999",
    "99999999999999999999",
];

/// Where, how many bytes to take out, and what to put in.
type Splice = (Index, usize, &'static str);

fn splices() -> impl Strategy<Value = Vec<Splice>> {
    prop::collection::vec((any::<Index>(), 0..12usize, select(&PIECES[..])), 1..4)
}

fn spliced(bytes: &[u8], splices: &[Splice]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (at, cut, piece) in splices {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + cut), piece.bytes());
    }
    bytes
}

fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

#[test]
fn every_format_accounts_for_a_damaged_line_of_any_format() {
    let fixtures = fixtures();
    let lines: Vec<&str> = fixtures.iter().flat_map(|(.., lines)| lines.lines()).collect();
    let sample = |name| fixtures.iter().rfind(|(_, format, _)| format == name).unwrap().2.as_bytes();
    let readers: Vec<_> = formats::names().map(|name| reader(sample(name), &named(name)).unwrap()).collect();
    proptest!(seeded(), |(line in any::<Index>(), splices in splices())| {
        let line = spliced(line.get(&lines).as_bytes(), &splices);
        for reader in &readers {
            let text = reader.normalize(&mut ParserState::default(), line.clone());
            prop_assert_eq!(items(reader, &text).is_empty(), line.trim_ascii().is_empty(), "{}", reader.format().name());
        }
    });
}

#[test]
fn a_damaged_request_is_refused_or_gives_lines_of_json() {
    let binary = protobuf(&json!({"a": 1}), &json!({"b": [true, 0.5]}), &json!({"c": "d"}), 2);
    let requests = [(binary, Encoding::Protobuf), (fixture("otlp.jsonl").into(), Encoding::Json)];
    proptest!(seeded(), |(request in any::<Index>(), splices in splices())| {
        let (body, encoding) = request.get(&requests);
        let lines = to_lines(&spliced(body, &splices), *encoding, 1 << 20).unwrap_or_default();
        for line in String::from_utf8(lines).unwrap().lines() {
            prop_assert!(line.parse::<serde_json::Value>().is_ok(), "{}", line);
        }
    });
}

#[test]
fn a_damaged_archive_is_refused_or_gives_no_more_than_it_held() {
    let archive = fixture("har.har");
    proptest!(seeded(), |(splices in splices())| {
        let damaged = spliced(archive.as_bytes(), &splices);
        prop_assert!(decoded(&damaged).unwrap_or_default().len() <= damaged.len());
    });
}
