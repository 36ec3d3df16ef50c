//! Any text as evidence. Whatever passes under the fixture's key holds only records that the fixture has.
#![no_main]

use std::sync::LazyLock;

use tollbook_evidence::{EvidenceReport, check};
use tollbook_ledger::verify::Options;

static OPTIONS: LazyLock<Options> = LazyLock::new(|| Options {
    key: include_str!("../../tests/fixtures/format-1/ledger.vkey").trim().parse().ok(),
    ..Options::default()
});
static GENUINE: LazyLock<EvidenceReport> = LazyLock::new(|| check(include_str!("../../tests/fixtures/format-1/evidence.json"), &OPTIONS).unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    for record in check(text, &OPTIONS).map(|checked| checked.records).unwrap_or_default() {
        assert!(GENUINE.records.iter().any(|genuine| (genuine.seq, &genuine.record) == (record.seq, &record.record)));
    }
});
