//! The ledger's index, through the commands.

use std::fs;

use serde_json::{Value, json};
use tollbook_ledger::{Class, DataDir, KeysDir, Ledger, Writer};

use crate::support::{Site, VERIFIER, flip_byte, request, run_start};

/// A run in each of three closed segments, and a snapshot of each.
fn site() -> Site {
    let site = Site::new();
    for (run, requests) in [("first", 9), ("second", 4), ("third", 1)] {
        site.ingest([run_start(0, run, json!({"task": run}))]);
        site.ingest((1..=requests).map(|second| request(second, run, "https://a.test/")));
        site.run(&["snapshot"]).ok();
        site.keep_checkpoint(run);
        let data = DataDir::new(site.path("data"));
        Writer::open(&data, &KeysDir::new(site.path("keys")), &[]).unwrap().close_segment().unwrap();
    }
    site
}

fn counts(site: &Site) -> Value {
    site.sql("SELECT run_id, count(*) FROM events GROUP BY 1 ORDER BY 1")
}

#[test]
fn queries_and_evidence_are_the_same_with_a_changed_or_missing_index_and_a_write_restores_it() {
    let site = site();
    let answers = || {
        site.run(&["evidence", "--run", "second", "--checkpoint", "first", "-o", "evidence.json"]).ok();
        (counts(&site), site.read("evidence.json"))
    };
    let (expected, files) = (answers(), site.files("data/index"));
    assert_eq!((&expected.0, files.len()), (&json!([["first", 9], ["second", 4], ["third", 1]]), 4));
    site.run_program(VERIFIER, &["evidence.json", "--key", "vkey", "--checkpoint", "first"]).ok();
    files.iter().for_each(|path| flip_byte(path, |len| len / 2));
    assert_eq!(answers(), expected);
    site.verify("third").ok();

    fs::remove_dir_all(site.path("data/index")).unwrap();
    assert_eq!(answers(), expected);
    site.run(&["key", "rotate"]).ok();
    assert_eq!(site.files("data/index"), files);
}

#[test]
fn a_query_reads_no_header_of_a_block_that_a_snapshot_covers_and_verify_reads_them_all() {
    let site = site();
    let (data, expected) = (DataDir::new(site.path("data")), counts(&site));
    let ledger = Ledger::open(&data).unwrap();
    for block in ledger.blocks_of(Class::Events).take(2).collect::<Result<Vec<_>, _>>().unwrap() {
        flip_byte(&data.segment(block.segment), |_| block.frame.offset as usize + 30);
    }
    assert_eq!(counts(&site), expected);
    site.verify("third").exits(1);
    site.run(&["evidence", "--run", "first", "-o", "evidence.json"]).exits(1).says("tollbook verify");
}
