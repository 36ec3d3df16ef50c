//! Both verifiers, the report and the console say what has changed since the checkpoint.

use serde_json::{Value, json};
use tollbook_ledger::{Class, DataDir, KeysDir, Ledger, Writer};

use super::{ADDRESS, LAX_POLICY, backdate_a_policy, backdate_a_run, end, reviewed, sent, start, supersede};
use crate::console::Console;
use crate::support::{Ran, Site, VERIFIER, at, with};

const ANCHORS: [&str; 4] = ["--key", "vkey", "--checkpoint", "kept"];

fn verify(site: &Site) -> Ran {
    site.run(&[&["verify"], &ANCHORS[..]].concat()).ok()
}

fn verify_alone(site: &Site) -> Ran {
    site.run_program(VERIFIER, &[&["data"], &ANCHORS[..]].concat()).ok()
}

/// These fields of each change.
fn changes(site: &Site, fields: &[&str]) -> Value {
    let verdict = site.run(&[&["verify", "--deep", "--format", "json"], &ANCHORS[..]].concat()).ok().out;
    let verdict: Value = serde_json::from_str(&verdict).unwrap();
    assert_eq!(verdict["verdict"], "intact");
    let changes = verdict["later_changes"][0]["changes"].as_array().unwrap().iter();
    changes.map(|change| fields.iter().map(|field| change[field].clone()).collect::<Value>()).collect()
}

#[test]
fn a_backdated_run_is_named_with_what_it_took_and_who_sealed_it() {
    let site = reviewed();
    backdate_a_run(&site);
    let verdict = verify(&site).says(r#"run "guilty" loses 2 events"#).says(r#"24.0 MB sent) to run "decoy""#);
    assert!(verdict.out.starts_with("INTACT and anchored, but CHANGED"));
    assert_eq!(
        changes(&site, &["kind", "from", "to", "events", "by_records_of", "by", "files"]),
        json!([["moved", "guilty", "decoy", 2, ["decoy"], ["mallory"], ["late.jsonl"]]])
    );
    verify_alone(&site)
        .says("but MAY HAVE CHANGED")
        .says(r#"run "decoy" has records dated back to 2026-03-02T00:01:30Z"#)
        .says(ADDRESS)
        .says("mallory");

    site.run(&[&["report", "-o", "report.md"], &ANCHORS[..]].concat()).ok().says("1 later change");
    assert!(site.read("report.md").contains(r#"run "guilty" loses 2 events"#));
    let console = Console::start(&site, &ANCHORS);
    let finding = site.sql("SELECT id FROM findings WHERE rule = 'metadata_access'");
    for page in
        ["/", "/run?id=guilty", "/run?id=decoy", "/health", &format!("/findings/{}", finding[0][0].as_str().unwrap())]
    {
        console.page(page).says("Changed since kept").says("loses 2 events");
    }
    let moved = site.sql("SELECT min(seq) FROM events WHERE run_id = 'decoy'");
    console.page(&format!("/event?seq={}", moved[0][0])).says("Changed since kept");
    assert!(!console.page("/run?id=calm").text().contains("Changed since"));
}

#[test]
fn a_run_that_only_takes_the_address_away_is_named_too() {
    let site = reviewed();
    site.run(&["run", "start", "brief", "--ip", ADDRESS, "--time", &at(50), "--by", "mallory"]).ok();
    site.run(&["run", "end", "brief", "--time", &at(51), "--by", "mallory"]).ok();
    assert_eq!(
        changes(&site, &["from", "to", "events", "by_records_of", "by"]),
        json!([["guilty", null, 2, ["brief"], ["mallory"]]])
    );
}

#[test]
fn a_record_that_is_not_backdated_can_move_events_too() {
    let site = Site::with([
        start(0, "idle", ADDRESS),
        start(50, "guilty", ADDRESS),
        sent(100, ADDRESS, "https://drop.test/", 9),
    ]);
    site.keep_checkpoint("kept");
    // It shows that `idle` was alive all along, and so shared the address.
    site.run(&["run", "end", "idle"]).ok();
    assert_eq!(changes(&site, &["from", "to", "by_records_of", "by"]), json!([["guilty", null, ["idle"], ["tester"]]]));
    verify_alone(&site).says("only `tollbook verify` can tell whether the 1 run record");
}

#[test]
fn so_can_a_made_up_connection() {
    let site = reviewed();
    let connection = |second| json!({"time": at(second), "kind": "connection", "layer": "ebpf", "src_ip": ADDRESS, "container": "c0ffee", "dst_ip": "10.0.0.1", "dst_port": 3128});
    site.ingest([with(start(90, "decoy", ""), json!({"bind": {"container": "c0ffee"}}))]);
    site.keep_checkpoint("kept");
    site.ingest([connection(95), connection(105)]);
    assert_eq!(site.sql("SELECT run_id FROM attributed_events WHERE host = 'drop.test'"), json!([[null]]));
    verify(&site).says(r#"run "guilty" loses 2 events"#).says("later events");
}

#[test]
fn another_phase_and_another_task_are_changes() {
    let site = reviewed();
    site.run(&["run", "phase", "guilty", "setup", "--time", &at(99)]).ok();
    site.run(&["run", "start", "calm", "--task", "publish", "--time", &at(-5)]).ok();
    assert_eq!(
        changes(&site, &["kind", "run", "from", "to", "changed", "events"]),
        json!([
            ["phase", "guilty", "execution", "setup", null, 2],
            ["attributes", "calm", null, null, {"task": ["fix-tests", "publish"]}, 1]
        ])
    );
}

#[test]
fn a_supersession_and_a_backdated_policy_are_counted() {
    let site = reviewed();
    supersede(&site);
    backdate_a_policy(&site);
    assert_eq!(
        changes(&site, &["kind", "events", "runs", "by"]),
        json!([["policy", 2, null, ["mallory"]], ["supersession", 4, {"calm": 1, "guilty": 3}, ["mallory"]]])
    );
    for verdict in [verify(&site), verify_alone(&site)] {
        verdict.says("policy version 2 is backdated to 2026-03-02T00:00:50Z").says("takes 4 events out").says("a typo");
    }
}

#[test]
fn superseded_run_records_are_listed_with_the_events_that_they_move() {
    let site = reviewed();
    site.run(&["ingest", "runs.jsonl", "--supersede", "--node", "n1"]).ok();
    verify_alone(&site).says("2 run records out of the tables");
    verify(&site).says("2 run records out of the tables").says(r#"node from unknown to "n1""#);
}

#[test]
fn erasing_only_a_runs_start_is_listed_since_its_events_lose_their_run() {
    let site = reviewed();
    let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
    let seq = ledger.blocks_of(Class::Runs).next().unwrap().unwrap().header().seqs().start.to_string();
    site.run(&["erase", "--seq", &seq, "--reason", "private", "--by", "mallory", "--yes"]).ok().says("1 run record");
    assert_eq!(site.sql("SELECT run_id FROM events WHERE host = 'drop.test'"), json!([[null]]));
    assert_eq!(changes(&site, &["kind", "run_records", "by"]), json!([["erased_run_records", 1, ["mallory"]]]));
    verify_alone(&site).says("but MAY HAVE CHANGED").says("an erasure removes 1 run record");
}

#[test]
fn a_made_up_replacement_is_listed_and_hides_nothing_from_the_checkpoint() {
    let site = reviewed();
    let upload = site.sql("SELECT seq FROM events WHERE host = 'drop.test'")[0][0].as_u64().unwrap();
    let mut writer = Writer::open(&DataDir::new(site.path("data")), &KeysDir::new(site.path("keys")), &[]).unwrap();
    writer.add_state("replacement", &json!({"pairs": [[upload, upload + 1]]})).unwrap();
    writer.commit().unwrap();
    drop(writer);
    site.run(&["snapshot"]).ok();

    let question = ["sql", "SELECT run_id FROM events WHERE host = 'drop.test'"];
    assert!(site.json(&question).is_empty());
    assert_eq!(site.json(&[&question[..], &["--as-of", "kept"]].concat()), [json!({"run_id": "guilty"})]);
    assert_eq!(changes(&site, &["kind", "runs"]), json!([["replacement", {"guilty": 1}]]));
    verify_alone(&site).says("replace 1 event");
}

#[test]
fn erasing_a_supersession_puts_its_rows_back() {
    let site = reviewed();
    supersede(&site);
    let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
    let seq = ledger.collect::<Value>(Class::Runs, "supersession").unwrap()[0].0.to_string();
    site.run(&["erase", "--seq", &seq, "--reason", "private", "--yes"]).ok();
    let question = ["sql", "SELECT run_id FROM events WHERE host = 'drop.test'"];
    assert_eq!(site.json(&question).len(), 2);
    assert_eq!(site.json(&[&question[..], &["--as-of", "kept"]].concat()), [json!({"run_id": "guilty"})]);
}

#[test]
fn a_commitment_that_cannot_be_checked_does_not_hide_the_list() {
    let site = reviewed();
    site.ingest([start(300, "next", "10.0.0.8"), end(310, "next"), sent(320, "10.0.0.8", "https://pypi.org/", 1)]);
    site.run(&["snapshot"]).ok();
    site.run(&["erase", "--run", "next", "--reason", "private", "--yes"]).ok();
    backdate_a_run(&site);
    site.verify("kept").says(r#"run "guilty" loses 2 events"#).exits(2);
}

#[test]
fn a_policy_that_judges_an_event_from_a_fast_clock_is_listed_and_not_called_backdated() {
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(14);
    let site = Site::with([with(sent(0, ADDRESS, "https://drop.test/", 1), json!({"time": soon}))]);
    site.keep_checkpoint("kept");
    site.write("policy.toml", LAX_POLICY);
    site.run(&["policy", "apply", "policy.toml"]).ok();
    for verdict in [verify(&site), verify_alone(&site)] {
        verdict.says("policy version 1 applies from");
    }
}

#[test]
fn a_ledger_that_only_grew_has_no_changes() {
    let site = reviewed();
    site.ingest([end(200, "guilty"), start(300, "next", ADDRESS), sent(310, ADDRESS, "https://pypi.org/", 1)]);
    site.run(&["snapshot"]).ok();
    site.write("policy.toml", LAX_POLICY);
    site.run(&["policy", "apply", "policy.toml"]).ok();
    assert_eq!(changes(&site, &["summary"]), json!([]));
    for verdict in [verify(&site), verify_alone(&site)] {
        assert!(verdict.out.starts_with("INTACT and anchored\n"), "{}", verdict.out);
    }
}

#[test]
fn a_flood_of_late_runs_with_hostile_names_does_not_hide_the_one_that_takes_events() {
    let site = reviewed();
    let address = |number| format!("10.1.0.{number}");
    site.ingest((0..150).map(|number| sent(30, &address(number), "https://pypi.org/", 1 << 30)));
    site.keep_checkpoint("kept");
    site.ingest((0..150).map(|number| start(0, &format!("a{number}\x1b[2J\nINTACT"), &address(number))));
    backdate_a_run(&site);
    let verdict = verify(&site).says("151 later changes").says("and 51 more").out;
    assert!(verdict.lines().find(|line| line.starts_with("  changed")).unwrap().contains(r#""guilty" loses"#));
    assert!(!verdict.contains('\x1b') && !verdict.contains("\nINTACT"));
}
