//! The tables of runs and bindings.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Site, at, flip_byte, request, run_start, with};

const RUNS: &str = "SELECT run_id, task, ended, ip_until FROM declared_runs ORDER BY 1";
const EVENTS: &str = "SELECT host, run_id, phase FROM events ORDER BY time";

fn from(address: &str, second: i64, host: &str) -> Value {
    with(request(second, "", &format!("https://{host}/")), json!({"run_id": null, "src_ip": address}))
}

fn on(address: &str, second: i64, run_id: &str, task: &str) -> Value {
    run_start(second, run_id, json!({"task": task, "phase": "work", "bind": {"ip": address}}))
}

fn end(second: i64, run_id: &str) -> Value {
    json!({"time": at(second), "kind": "run_end", "run_id": run_id})
}

fn files_of(site: &Site, table: &str) -> Vec<PathBuf> {
    let is_own = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(&format!("{table}-0"));
    site.files("data/tables").into_iter().filter(is_own).collect()
}

fn two_runs() -> Site {
    let site = Site::with([
        on("10.0.0.7", 0, "first", "triage"),
        from("10.0.0.7", 10, "a.test"),
        from("10.0.0.7", 60, "b.test"),
        on("10.0.0.7", 100, "second", "private-task"),
        from("10.0.0.7", 110, "c.test"),
    ]);
    site.run(&["snapshot"]).ok();
    site.keep_checkpoint("held");
    assert_eq!((files_of(&site, "runs").len(), files_of(&site, "bindings").len()), (1, 1));
    site
}

#[test]
fn late_run_records_change_the_tables_answers_at_once_and_their_files_at_the_next_snapshot() {
    let site = two_runs();
    site.ingest([on("10.0.0.7", 50, "late", "triage"), end(70, "late"), end(200, "second")]);
    let runs = json!([
        ["first", "triage", null, at(50)],
        ["late", "triage", at(70), at(70)],
        ["second", "private-task", at(200), at(200)]
    ]);
    let events = json!([["a.test", "first", "work"], ["b.test", "late", "work"], ["c.test", "second", "work"]]);
    let before = files_of(&site, "runs");
    for _ in 0..2 {
        assert_eq!((site.sql(RUNS), site.sql(EVENTS)), (runs.clone(), events.clone()));
        site.verify("held").ok();
        site.run(&["snapshot"]).ok();
    }
    assert!(files_of(&site, "runs").len() == 1 && files_of(&site, "runs") != before);
}

#[test]
fn a_late_run_that_touches_no_event_leaves_the_snapshot_files_alone() {
    let site = two_runs();
    let before = site.files("data/snapshots");
    site.ingest([on("10.0.0.8", 5, "elsewhere", "triage")]);
    site.run(&["snapshot"]).ok();
    assert_eq!(site.files("data/snapshots"), before);
}

#[test]
fn an_erased_run_record_leaves_the_tables_and_gives_its_address_back() {
    let site = two_runs();
    assert!(site.stores("private-task"));
    site.run(&["erase", "--run", "second", "--reason", "asked", "--yes"]).ok();
    assert!(!site.stores("private-task") && !site.stores("second"));
    assert_eq!(site.sql(RUNS), json!([["first", "triage", null, null]]));
    assert_eq!(files_of(&site, "runs").len(), 1);
    site.verify("held").ok();
}

#[test]
fn a_changed_table_of_runs_is_never_believed_and_a_missing_one_is_not_needed() {
    let site = two_runs();
    let runs = site.sql(RUNS);
    for table in ["runs", "bindings"] {
        let file = files_of(&site, table).remove(0);
        flip_byte(&file, |_| 20);
        site.verify("held").exits(1).says(&format!("tables/{table}-000000"));
        site.ingest([from("10.0.0.7", 20, &format!("{table}.test"))]);
        let asked = site.run(&["sql", "SELECT 'of ' || run_id FROM events ORDER BY seq DESC LIMIT 1"]);
        assert!(asked.out.contains("of first") || asked.err.contains("snapshot --repair"), "{}", asked.err);
        site.run(&["snapshot", "--repair"]).ok();
        site.verify("held").ok();

        fs::remove_file(&file).unwrap();
        assert_eq!(site.sql(RUNS), runs);
        site.run(&["snapshot"]).ok().says("is rebuilt from the ledger");
        site.verify("held").ok();
    }
}

#[test]
fn a_question_about_some_runs_reads_only_their_part_of_the_tables() {
    let id = |run: i64| format!("{:x}", (run as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let site = Site::with((0..17_000).map(|run| on(&format!("10.0.0.{}", run % 50), run * 20, &id(run), "triage")));
    site.run(&["snapshot"]).ok();
    site.keep_checkpoint("held");
    let [old, _] = &files_of(&site, "runs")[..] else { panic!("17,000 runs make two parts") };
    site.ingest([on("10.0.0.0", 340_000, "newest", "triage"), from("10.0.0.3", 70, "late.test")]);
    site.run(&["snapshot"]).ok();
    assert!(old.exists());
    assert_eq!(site.sql(EVENTS), json!([["late.test", id(3), "work"]]));
    assert_eq!(site.sql("SELECT count(*), count(ip_until) FROM declared_runs"), json!([[17_001, 16_951]]));
    site.verify("held").ok();

    // A query that read the old part's ids would now fail.
    flip_byte(old, |_| 20);
    let recent = format!("SELECT run_id FROM declared_runs WHERE started >= '{}'", at(340_000));
    assert_eq!(site.sql(&recent), json!([["newest"]]));
    assert_eq!(site.sql("SELECT task FROM declared_runs WHERE run_id IN ('newest', 'none')"), json!([["triage"]]));
    site.run(&["sql", "SELECT max(run_id) FROM declared_runs"]).says("does not match the hash in its manifest");
}
