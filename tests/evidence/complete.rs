//! A run's evidence proves that nothing was left out of it, whatever the operator does to the file.

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};
use tollbook_ledger::verify::{Options, Verdict};

use crate::support::{Ran, Site, VERIFIER, at, flip_byte, lines, request, run_start, with};

pub(super) fn run_end(second: i64, run_id: &str) -> Value {
    json!({"time": at(second), "kind": "run_end", "run_id": run_id})
}

pub(super) fn bound(second: i64, run_id: &str, ip: &str) -> Value {
    run_start(second, run_id, json!({"bind": {"ip": ip}}))
}

/// A request that only its address ties to a run.
pub(super) fn from(second: i64, ip: &str) -> Value {
    with(request(second, "", &format!("https://a.test/{second}")), json!({"run_id": null, "src_ip": ip}))
}

pub(super) fn seal(site: &Site, records: impl IntoIterator<Item = Value>) {
    site.pipe(&["ingest", "-"], lines(records)).ok();
}

/// The reviewer's command.
pub(super) fn require_complete(site: &Site, file: &str, more: &[&str]) -> Ran {
    site.run_program(VERIFIER, &[&[file, "--key", "vkey", "--require-complete"], more].concat())
}

/// Makes a run's evidence, and checks it.
pub(super) fn check_run(site: &Site, run_id: &str) -> Ran {
    site.run(&["evidence", "--run", run_id, "-o", "e.json"]).ok();
    require_complete(site, "e.json", &[])
}

/// Two runs that have ended, in two snapshot files. A third file has neither.
fn site() -> Site {
    let site = Site::new();
    let traffic = |seconds: std::ops::Range<i64>| seconds.map(|it| from(it, ["10.0.0.1", "10.0.0.2"][it as usize % 2]));
    seal(&site, [bound(0, "mine", "10.0.0.1"), bound(0, "theirs", "10.0.0.2")].into_iter().chain(traffic(1..9)));
    seal(&site, traffic(9..13).chain([run_end(20, "mine"), run_end(20, "theirs")]));
    seal(&site, [request(30, "third", "https://private.test/")]);
    assert_eq!(site.files("data/snapshots").len(), 3);
    site
}

fn json_of(site: &Site, file: &str) -> Value {
    serde_json::from_str(&site.read(file)).unwrap()
}

/// Each record, in a block of its own.
fn records_of(evidence: &Value) -> Vec<Value> {
    let blocks = evidence["blocks"].as_array().unwrap().iter();
    let alone = |block: &Value, record: &Value| with(block.clone(), json!({"records": [record]}));
    blocks.flat_map(|block| block["records"].as_array().unwrap().iter().map(move |it| alone(block, it))).collect()
}

fn seq_of(block: &Value) -> u64 {
    block["records"][0]["seq"].as_u64().unwrap()
}

fn is_complete(site: &Site, text: &str) -> bool {
    let options = Options { key: site.read("vkey").trim().parse().ok(), ..Options::default() };
    tollbook_evidence::check(text, &options).is_ok_and(|it| it.verdict == Verdict::Intact && it.complete)
}

#[test]
fn an_ended_runs_evidence_is_complete_and_names_no_other_run_with_or_without_the_cache() {
    let site = site();
    check_run(&site, "mine").ok().says("PROVED: 8 records").says("COMPLETE up to seq");
    let evidence = site.read("e.json");
    assert!(!["theirs", "third", "10.0.0.2", "private"].iter().any(|text| evidence.contains(text)));
    assert!(!site.run_program(VERIFIER, &["e.json"]).exits(3).out.contains("COMPLETE"));

    let trees = site.files("data/cache/commitments");
    trees.iter().for_each(|path| flip_byte(path, |len| len - 1));
    for folder in [None, Some("data/cache"), Some("data/snapshots")] {
        folder.iter().for_each(|folder| std::fs::remove_dir_all(site.path(folder)).unwrap());
        check_run(&site, "mine").ok();
        assert_eq!(site.read("e.json"), evidence);
    }
    assert!(!trees.is_empty());
}

#[test]
fn removing_adding_or_swapping_any_record_is_caught() {
    let site = site();
    check_run(&site, "mine").ok();
    site.ingest([from(40, "10.0.0.1")]);
    site.run(&["evidence", "--run", "mine", "-o", "e.json"]).ok();
    let count =
        tollbook_ledger::Ledger::open(&tollbook_ledger::DataDir::new(site.path("data"))).unwrap().record_count();
    site.run(&["evidence", "--seq", &format!("0-{}", count - 1), "-o", "all.json"]).ok();
    let (evidence, mut others) = (json_of(&site, "e.json"), records_of(&json_of(&site, "all.json")));
    let own = records_of(&evidence);
    others.retain(|other| !own.contains(other));
    let passes = |removed: &[usize], added: &[usize]| {
        let kept = own.iter().enumerate().filter(|(at, _)| !removed.contains(at)).map(|(_, record)| record);
        let mut records: Vec<&Value> = kept.chain(added.iter().map(|at| &others[*at])).collect();
        records.sort_by_key(|record| seq_of(record));
        records.dedup();
        is_complete(&site, &with(evidence.clone(), json!({"blocks": records})).to_string())
    };
    assert!(passes(&[], &[]) && own.len() == 8);
    assert!((0..own.len()).all(|at| !passes(&[at], &[])) && (0..others.len()).all(|at| !passes(&[], &[at])));
    let some = |least| prop::collection::vec(any::<Index>(), least..4);
    let config = ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() };
    proptest!(config, |(removed in some(1), added in some(0))| {
        let places = |chosen: &[Index], len| Vec::from_iter(chosen.iter().map(|it| it.index(len)));
        prop_assert!(!passes(&places(&removed, own.len()), &places(&added, others.len())));
    });
}

#[test]
fn a_stripped_relabelled_or_borrowed_proof_is_never_complete() {
    let site = site();
    check_run(&site, "theirs").ok();
    let theirs = json_of(&site, "e.json");
    check_run(&site, "mine").ok();
    let mut records = records_of(&json_of(&site, "e.json"));
    let taken = seq_of(&records.remove(3));
    let cut = with(json_of(&site, "e.json"), json!({"blocks": records}));
    let with_proof = |more| with(cut.clone(), json!({"completeness": with(cut["completeness"].clone(), more)}));
    let mut stripped = cut.clone();
    stripped.as_object_mut().unwrap().remove("completeness");
    let older = json!({"format": "tollbook-evidence/1"});
    let later_parts = &cut["completeness"]["parts"].as_array().unwrap()[1..];
    let forgeries = [
        (cut.clone(), 1, "some were taken out or added"),
        (with_proof(json!({"erased": [[taken, taken]]})), 1, "some were taken out or added"),
        (with_proof(json!({"parts": later_parts})), 1, "other parts"),
        (with(cut.clone(), json!({"completeness": theirs["completeness"]})), 1, "some were taken out or added"),
        (with(cut.clone(), json!({"subject": {"finding": "mine"}})), 1, "not labelled with a run"),
        (with(cut.clone(), older.clone()), 1, "laid out as tollbook-evidence/2"),
        (stripped.clone(), 1, "laid out as tollbook-evidence/1"),
        (with(stripped, older), 0, "Not proved complete: it carries no proof"),
    ];
    for (forged, status, cause) in forgeries {
        site.write("forged.json", forged.to_string());
        let lenient = site.run_program(VERIFIER, &["forged.json", "--key", "vkey"]).exits(status).says(cause);
        assert!(!(lenient.out + &require_complete(&site, "forged.json", &[]).exits(1).out).contains("COMPLETE"));
    }
}

#[test]
fn every_changed_byte_of_the_proof_is_caught() {
    let site = Site::new();
    seal(&site, [bound(0, "r", "10.0.0.1"), from(1, "10.0.0.1"), run_end(2, "r")]);
    check_run(&site, "r").ok();
    let original = json_of(&site, "e.json").to_string();
    assert!(is_complete(&site, &original));
    // Each byte of a hash counts alike, so a sample of them will do.
    for at in (original.find("\"completeness\"").unwrap()..original.len()).step_by(7) {
        let mut changed = original.clone().into_bytes();
        changed[at] ^= 1;
        assert!(!is_complete(&site, &String::from_utf8_lossy(&changed)), "byte {at}");
    }
}

#[test]
fn a_commitment_from_before_the_runs_end_or_its_last_events_is_not_enough() {
    let site = Site::with([bound(0, "r", "10.0.0.1"), from(1, "10.0.0.1")]);
    check_run(&site, "r").exits(1).says("carries no proof");
    site.run(&["snapshot"]).ok();
    check_run(&site, "r").exits(1).says("had not ended");
    site.ingest([run_end(9, "r")]);
    site.run(&["evidence", "--run", "r", "-o", "e.json"]).ok().says("run `tollbook snapshot`");
    require_complete(&site, "e.json", &[]).exits(1).says("had not ended");
    site.run(&["snapshot"]).ok();

    // The log with the upload arrives late, and the operator leaves it out.
    site.ingest([from(5, "10.0.0.1")]);
    site.keep_checkpoint("kept");
    check_run(&site, "r").exits(1).says("1 record newer than the commitment");
    let mut records = records_of(&json_of(&site, "e.json"));
    records.pop();
    site.write("cut.json", with(json_of(&site, "e.json"), json!({"blocks": records})).to_string());
    require_complete(&site, "cut.json", &["--checkpoint", "kept"]).exits(1).says("your checkpoint covers events");
    require_complete(&site, "cut.json", &[]).ok().says("may add records to the run");

    site.run(&["snapshot"]).ok();
    site.run(&["key", "rotate"]).ok();
    site.keep_checkpoint("today");
    site.ingest([from(50, "10.0.0.9")]);
    site.run(&["evidence", "--run", "r", "--checkpoint", "today", "-o", "e.json"]).ok();
    require_complete(&site, "e.json", &["--checkpoint", "today"]).ok().says("PROVED: 4 records");
    seal(&site, [bound(60, "r", "10.0.0.1")]);
    check_run(&site, "r").exits(1).says("had not ended");
}

#[test]
fn erased_records_are_counted_for_their_own_run_whether_or_not_a_commitment_had_listed_them() {
    let site = site();
    site.ingest([from(14, "10.0.0.1")]);
    site.run(&["erase", "--where", "path IN ('/2', '/3', '/10', '/14')", "--reason", "test", "--yes"]).ok();
    check_run(&site, "mine").ok().says("but for 3 records erased").says("of 4 in the whole ledger");
    seal(&site, (40..60).map(|second| from(second, "10.0.0.9")));
    check_run(&site, "theirs").ok().says("but for 1 record erased");
    site.keep_checkpoint("kept");
    site.verify("kept").ok().says("bears out 5 commitments");

    let mut evidence = json_of(&site, "e.json");
    evidence["completeness"]["erased"] = json!([]);
    assert!(!is_complete(&site, &evidence.to_string()));
}

#[test]
fn a_run_whose_start_was_erased_is_not_complete_without_the_events_that_it_bound() {
    let site = site();
    site.run(&["erase", "--seq", "1", "--reason", "test", "--yes"]).ok();
    check_run(&site, "mine").exits(1).says("run records of the run were erased");
    let mut evidence = json_of(&site, "e.json");
    evidence["completeness"]["erased_blocks"] = json!([]);
    assert!(!is_complete(&site, &evidence.to_string()));
}

#[test]
fn the_records_of_a_conversation_are_listed_under_the_run_that_is_later_said_to_have_held_it() {
    let site = Site::new();
    seal(&site, [run_start(2, "chat", json!({})), from(3, "10.0.0.9"), from(4, "10.0.0.9")]);
    seal(&site, [run_start(0, "r", json!({"bind": {"conversation": "chat"}})), run_end(9, "r")]);
    check_run(&site, "r").ok().says("PROVED: 3 records").says("run_id=chat");
    site.keep_checkpoint("kept");
    site.verify("kept").ok();
}

#[test]
fn evidence_as_of_a_checkpoint_is_complete_with_the_events_that_a_backdated_run_took_later() {
    let site = site();
    site.keep_checkpoint("kept");
    seal(&site, [bound(2, "decoy", "10.0.0.1"), run_end(19, "decoy")]);
    seal(&site, (40..60).map(|second| from(second, "10.0.0.9")));
    check_run(&site, "mine").ok().says("PROVED: 2 records");
    site.run(&["evidence", "--run", "mine", "--as-of", "kept", "-o", "e.json"]).ok();
    require_complete(&site, "e.json", &["--checkpoint", "kept"]).ok().says("PROVED: 8 records");
}
