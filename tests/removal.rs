//! Rotation, erasure and pruning.

mod full_disk;

use serde_json::json;

use crate::support::{Site, VERIFIER, at, request, run_start, token, with};

/// With a finding that quotes the doomed host, a copy of it in quarantine, and a checkpoint and evidence from before.
fn before_removal() -> Site {
    let site = Site::with([
        request(0, "r1", &format!("https://doomed.test/?t={}", token(1))),
        request(1, "r2", "https://kept.test/"),
    ]);
    site.run(&["snapshot"]).ok();
    site.findings("query_exfiltration");
    site.append("data/ledger/00000000000000000000.segment", "doomed.test");
    site.run(&["snapshot"]).ok();
    site.keep_checkpoint("before");
    site.run(&["evidence", "--run", "r1", "-o", "before.json"]).ok();
    assert!(site.stores("doomed.test"));
    site
}

fn assert_the_past_still_holds(site: &Site) {
    site.ingest([request(99, "r9", "https://later.test/")]);
    site.verify("before").ok();
    site.run(&["evidence", "--run", "r9", "--checkpoint", "before", "-o", "after.json"]).ok();
    for file in ["before.json", "after.json"] {
        site.run_program(VERIFIER, &[file, "--key", "vkey", "--checkpoint", "before"]).ok();
    }
}

#[test]
fn after_rotations_the_first_key_still_verifies_and_the_old_keys_are_gone() {
    let site = before_removal();
    (0..2).for_each(|_| drop(site.run(&["key", "rotate"]).ok()));
    assert_the_past_still_holds(&site);
    assert_eq!(site.json(&["key", "list"]).len(), 3);
    assert_eq!(
        site.files("keys/ledgers").iter().filter(|path| path.extension().is_some_and(|it| it == "key")).count(),
        1
    );
}

#[test]
fn erased_text_is_in_no_file_and_its_neighbours_can_still_be_proved() {
    let site = before_removal();
    let reason = format!("it held {}", token(1));
    let erase = ["erase", "--where", "host = 'doomed.test'", "--reason", &reason];
    site.run(&erase).ok().says("doomed.test").says("would erase 1 event record, 1 finding record");
    assert_eq!(site.run(&["checkpoint"]).out, site.read("before"));

    site.run(&[&erase[..], &["--yes"]].concat()).ok();
    assert!(!site.stores("doomed.test") && !site.stores(&token(1)) && site.stores("kept.test"));
    assert_eq!(site.sql("SELECT host FROM events UNION ALL SELECT host FROM findings"), json!([["kept.test"]]));
    site.verify("before").ok().says("2 records erased").says("from tester: it held [masked:");
    site.run(&["evidence", "--run", "r2", "-o", "e.json"]).ok();
    site.run_program(VERIFIER, &["e.json", "--key", "vkey"]).ok().says("kept.test");

    site.run(&["erase", "--run", "r2", "--reason", "the same block again", "--yes"]).ok();
    assert!(!site.stores("kept.test"));
    assert_the_past_still_holds(&site);
}

#[test]
fn erasure_reaches_a_finding_that_quotes_an_event_without_citing_it() {
    let header =
        |id: &str| format!("/*\nid = '{id}'\nseverity = 'low'\nkey = []\ndescription = 'd'\nnext_steps = 'n'\n*/\n");
    let kept = (0..150).map(|second| request(second, "r1", "https://kept.test/"));
    let site = Site::with(kept.chain([request(200, "r2", "https://doomed.test/")]));
    site.write("rules/none.sql", header("cites_none") + "SELECT min(time) AS time, min(host) AS summary FROM events");
    // A finding cites only its first 100 events, and this one names no run.
    site.write("rules/some.sql", header("cites_some") + "SELECT seq, time, min(host) OVER () AS summary FROM events");
    // This one names only the first of its runs.
    site.write("rules/runs.sql", header("runs") + "SELECT seq, time, run_id, min(host) OVER () AS summary FROM events");
    let detect = ["detect", "--rules", "rules", "--rule", "cites_none", "--rule", "cites_some", "--rule", "runs"];
    site.run(&detect).ok().says("doomed.test").says("Recorded 3 new");

    site.run(&["erase", "--where", "host = 'doomed.test'", "--reason", "asked", "--yes"]).ok();
    assert!(!site.stores("doomed.test"));
    site.run(&detect).ok();
    assert_eq!(site.sql("SELECT summary FROM findings"), json!([["kept.test"], ["kept.test"], ["kept.test"]]));
}

#[test]
fn the_ledgers_own_records_cannot_be_erased() {
    let site = before_removal();
    site.run(&["erase", "--seq", "0", "--reason", "x", "--yes"]).exits(2).says("cannot be erased");
    site.run(&["erase", "--seq", "9999", "--reason", "x", "--yes"]).exits(2).says("no record 9999");
}

#[test]
fn pruning_drops_old_text_and_keeps_the_policy_the_positions_and_the_runs_that_newer_events_need() {
    let site = before_removal();
    site.write("policy.toml", "allow = [{ host = \"a.test\" }]");
    site.run(&["policy", "apply", "policy.toml"]).ok();
    site.ingest([run_start(0, "gone", json!({"person": "departed-person"}))]);
    site.ingest([run_start(0, "long", json!({"bind": {"ip": "10.0.0.7"}}))]);
    let cutoff = jiff::Timestamp::now().to_string();
    site.ingest([with(request(5, "x", "https://new.test/"), json!({"src_ip": "10.0.0.7"}))]);

    site.run(&["prune", "--before", &cutoff]).ok().says("would prune 2 events");
    assert!(site.stores("doomed.test"));
    site.run(&["prune", "--before", &cutoff, "--yes"]).ok().says("1 run record of that age must stay");
    assert!(!site.stores("doomed.test") && !site.stores("departed-person"));
    assert_eq!(site.sql("SELECT time, run_id FROM events"), json!([[at(5), "long"]]));
    assert_eq!(site.sql("SELECT host FROM policy_rules"), json!([["a.test"]]));
    site.ingest([run_start(0, "gone", json!({"person": "departed-person"}))]);
    assert!(!site.stores("departed-person"));
    assert_the_past_still_holds(&site);
}
