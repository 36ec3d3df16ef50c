//! The detections that `serve` runs by itself, and `detect --new`, which judges in the same way.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tollbook_ledger::{Class, DataDir, Ledger};
use tollbook_simulator::{Fleet, Written};

use crate::serve::Server;
use crate::support::{Site, eventually, flip_byte, lines, request, run_start, token, with};

const PASSES: &str = "[http]\ntrusted = true\n[detect]\nevery = '100ms'\nreview_every = '100ms'";

/// Every record of that type, oldest first.
fn notes(site: &Site, type_name: &str) -> Vec<Value> {
    eventually("the ledger to be read", || {
        let ledger = Ledger::open(&DataDir::new(site.path("data"))).ok()?;
        Some(ledger.collect::<Value>(Class::Notes, type_name).ok()?.into_iter().map(|(.., note)| note).collect())
    })
}

fn wait_for(site: &Site, what: &str, is_it: impl Fn(&Value) -> bool) -> Value {
    // The first pass of a build without optimisation can outlast one `eventually`.
    let found = (0..3000).find_map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        notes(site, "finding").into_iter().rfind(&is_it)
    });
    found.unwrap_or_else(|| panic!("no finding for {what}: {}", site.read("serve.log")))
}

fn shipped_rules() -> usize {
    tollbook_detect::RuleSet::shipped().unwrap().rules.len()
}

fn leak(number: u64) -> Value {
    request(0, &format!("leak-{number}"), &format!("https://pypi.org/?t={}", token(number)))
}

/// A pass records all that it finds at once, so by the time that a new leak is found, so is all before it.
fn wait_for_a_pass(site: &Site, server: &Server, number: u64) {
    server.post("/v1/events", "", lines([leak(number)])).is(200);
    wait_for(site, "the leak", |it| it["rule"] == "query_exfiltration" && it["run_id"] == format!("leak-{number}"));
}

/// By id, without what only `detect` prints. With `all_figures`, also the wording and figures of findings about the fleet.
fn substance(findings: Vec<Value>, all_figures: bool) -> BTreeMap<String, Value> {
    let of_fleet = ["broad_allowlist", "stale_rule", "collector_silent"];
    let reduced = |it: Value| {
        let figures = all_figures || !of_fleet.iter().any(|rule| it["rule"] == *rule);
        let figures = figures.then(|| json!([it["summary"], it["details"], it["first_time"], it["last_time"]]));
        (
            it["id"].to_string(),
            json!([it["rule"], it["run_id"], it["severity"], it["evidence_count"], it["evidence"], figures]),
        )
    };
    findings.into_iter().map(reduced).collect()
}

/// The recorded findings that have not been withdrawn.
fn standing(site: &Site, all_figures: bool) -> BTreeMap<String, Value> {
    let (mut findings, mut statuses) = (substance(notes(site, "finding"), all_figures), BTreeMap::new());
    statuses.extend(notes(site, "triage").into_iter().map(|it| (it["finding"].to_string(), it["status"].clone())));
    findings.retain(|id, _| statuses.get(id).is_none_or(|status| status != "closed"));
    findings
}

#[track_caller]
fn assert_same(recorded: &BTreeMap<String, Value>, detected: &BTreeMap<String, Value>) {
    let only = |own: &BTreeMap<String, Value>, other: &BTreeMap<String, Value>| -> Vec<String> {
        let differing = own.iter().filter(|(id, it)| other.get(*id) != Some(it));
        differing.map(|(id, it)| format!("{id} {} {} {} {} {}", it[0], it[1], it[2], it[3], it[5])).collect()
    };
    assert!(recorded == detected, "recorded: {:?}\ndetect: {:?}", only(recorded, detected), only(detected, recorded));
}

fn simulate(site: &Site, runs: u32) -> Written {
    let end = "2026-03-01T00:00:00Z".parse().unwrap();
    // Incidents start at seven tenths, and some rules take what happens in the first week as usual.
    let days = (runs / 1500).max(14);
    let written = Fleet { runs, days, end, seed: 1, all_layers: true, with_incidents: true }.write(&site.path("logs"));
    site.run(&["policy", "apply", "logs/policy.toml", "--since", "2020-01-01"]).ok();
    written.unwrap()
}

/// Each log is cut at other times, so that some events come after their peers' and some before their run's records.
fn ingest_through(site: &Site, slice: usize, slices: usize) {
    for name in ["runs.jsonl", "access.log", "tetragon.json"] {
        let text = site.read(&format!("logs/{name}"));
        let all: Vec<&str> = text.split_inclusive('\n').collect();
        site.write(&format!("live/{name}"), all[..all.len() * (slice + 1) / slices].concat());
    }
    site.run(&["ingest", "live/runs.jsonl", "live/access.log", "live/tetragon.json"]).ok();
}

fn passes_agree_with_detect(runs: u32, slices: usize) {
    let site = Site::new();
    let written = simulate(&site, runs);
    let server = Server::start(&site, PASSES);
    wait_for_a_pass(&site, &server, 1000);

    for slice in 0..slices {
        ingest_through(&site, slice, slices);
        // The second is found by a pass that began after the slice, and by then a review has followed the first.
        (0..2).for_each(|leak| wait_for_a_pass(&site, &server, 2 * slice as u64 + leak));
        let detected = substance(site.json(&["detect", "--dry-run", "--config", "tollbook.toml"]), false);
        assert_same(&standing(&site, false), &detected);
    }
    assert_has_incidents(&standing(&site, false), &written);
    server.stop();
}

fn assert_has_incidents(findings: &BTreeMap<String, Value>, written: &Written) {
    for incident in written.incidents.iter().filter(|it| it.run_id.is_some()) {
        assert!(
            findings.values().any(|it| it[0] == incident.rule && it[1] == json!(incident.run_id)),
            "{}",
            incident.story
        );
    }
}

#[test]
fn a_fleet_that_arrives_in_slices_gets_the_findings_that_detect_makes() {
    passes_agree_with_detect(200, 3);
}

#[test]
#[ignore = "needs a release build"]
fn long_a_fleet_with_more_peers_than_a_baseline_holds_gets_the_findings_that_detect_makes() {
    passes_agree_with_detect(12_000, 12);
}

#[test]
fn a_late_run_record_moves_a_finding_and_a_restart_picks_up_what_came_meanwhile() {
    let site = Site::new();
    site.ingest([with(leak(1), json!({"run_id": null, "src_ip": "10.0.0.7"}))]);
    let server = Server::start(&site, PASSES);
    let first = wait_for(&site, "what was there at the start", |_| true);
    site.ingest([run_start(-60, "late", json!({"task": "build", "bind": {"ip": "10.0.0.7"}}))]);
    let moved = wait_for(&site, "the late run", |it| it["run_id"] == "late");
    assert_eq!((&moved["evidence"], &moved["task"]), (&first["evidence"], &json!("build")));
    server.stop();

    site.ingest([leak(2)]);
    let server = Server::start(&site, PASSES);
    wait_for(&site, "what came meanwhile", |it| it["run_id"] == "leak-2");
    let withdrawn = eventually("its withdrawal", || notes(&site, "triage").pop());
    assert_eq!((&withdrawn["finding"], &withdrawn["status"]), (&first["id"], &json!("closed")));

    site.run(&["erase", "--run", "late", "--reason", "a test", "--yes"]).ok();
    wait_for_a_pass(&site, &server, 3);
    assert!(notes(&site, "finding").iter().all(|it| it["run_id"] != "late"));
    server.stop();
}

#[test]
fn an_own_rule_runs_unchanged_a_broken_one_is_named_and_figures_that_drift_are_not_recorded_each_time() {
    let site = Site::new();
    let rule = |id: &str, sql: &str| {
        let header = format!("id = '{id}'\nseverity = 'high'\nkey = ['run_id']\ndescription = 'd'\nnext_steps = 'n'");
        site.write(&format!("rules/{id}.sql"), format!("/*\n{header}\n*/\n{sql}"));
    };
    rule("each_run", "SELECT seq, time, run_id, count(*) OVER () AS all_events FROM events");
    rule("broken", "SELECT nothing FROM events");
    let server = Server::start(&site, &format!("{PASSES}\nrules = ['rules']"));
    for (second, run) in (0..).zip(["a", "b", "c"]) {
        server.post("/v1/events", "", lines([request(second, run, "http://a.test/")])).is(200);
        wait_for(&site, run, |it| it["run_id"] == run);
    }
    assert_eq!(notes(&site, "finding").len(), 3);
    let failing = server.get("/v1/status", "").json()["failing"].to_string();
    assert!(failing.contains("broken.sql:8"), "{failing}");
    server.stop();
}

/// Gives the size of the savepoints after each slice.
fn new_agrees_with_detect(runs: u32, slices: usize) -> Vec<u64> {
    let (site, mut sizes) = (Site::new(), Vec::new());
    let written = simulate(&site, runs);
    for slice in 0..slices {
        ingest_through(&site, slice, slices);
        site.run(&["detect", "--new"]).ok().says(&format!("from {} rules", shipped_rules()));
        assert_same(&standing(&site, true), &substance(site.json(&["detect", "--dry-run"]), true));
        sizes.push(site.files("data/cache/detect.savepoints").iter().map(|file| file.metadata().unwrap().len()).sum());
    }
    assert_has_incidents(&standing(&site, true), &written);
    site.run(&["detect", "--new", "--fail-on", "low"]).ok().says("No event is new").says("Recorded 0 new, 0 changed");
    sizes
}

#[test]
fn detect_new_after_each_slice_makes_the_findings_that_detect_does() {
    new_agrees_with_detect(200, 3);
}

#[test]
#[ignore = "needs a release build"]
fn long_detect_new_makes_the_findings_that_detect_does_of_a_large_fleet_in_little_room() {
    let sizes = new_agrees_with_detect(60_000, 10);
    assert!(sizes[9] < 60_000 * 400, "{sizes:?}");
}

#[test]
fn detect_new_shows_each_finding_once_and_starts_over_when_its_savepoints_cannot_be_trusted() {
    let site = Site::new();
    let leak_at = |second: i64, number| with(leak(number), json!({"time": crate::support::at(second)}));
    let new = || -> Vec<Value> { site.json(&["detect", "--new"]).iter().map(|it| it["run_id"].clone()).collect() };
    site.ingest([leak_at(0, 1)]);
    assert_eq!((new(), new()), (vec![json!("leak-1")], vec![]));
    site.ingest([leak_at(60, 2)]);
    site.run(&["detect", "--new", "--fail-on", "high"]).exits(1).says("1 finding").says("what is new: 1 event;");
    // From before all that it vouches for.
    site.ingest([leak_at(-30 * 86_400, 3)]);
    assert_eq!(new(), ["leak-3"]);

    // A savepoint that is changed is passed over, and nothing is lost or shown again.
    site.files("data/cache/detect.savepoints").iter().for_each(|file| flip_byte(file, |len| len / 2));
    site.run(&["detect", "--new"]).ok().says("0 findings").says("Recorded 0 new, 0 changed and 0 withdrawn");
    flip_byte(&site.path("data/cache/detect"), |len| len - 1);
    site.run(&["detect", "--new"]).ok().says("was changed").says("3 findings");
    site.write("data/tollbook.toml", "settings.beacon.min_calls = 20");
    assert_eq!((new().len(), new().len()), (3, 0));

    let before = std::fs::read(site.path("data/cache/detect")).unwrap();
    site.run(&["erase", "--run", "leak-2", "--reason", "a test", "--yes"]).ok();
    assert!(!site.stores("leak-2"));
    site.write("data/cache/detect", before);
    assert_eq!(new(), ["leak-3", "leak-1"]);
    assert!(!site.stores("leak-2"));

    site.ingest([leak_at(120, 4)]);
    site.run(&["snapshot"]).ok();
    flip_byte(&site.files("data/snapshots").pop().unwrap(), |len| len / 2);
    site.run(&["detect", "--new"]).exits(1).says("--repair");
}

#[test]
fn detect_new_has_the_same_events_again_until_a_rule_that_failed_is_mended() {
    let site = Site::with([leak(1)]);
    let rule = |sql: &str| {
        let header = "id = 'own'\nseverity = 'low'\nkey = []\ndescription = 'd'\nnext_steps = 'n'";
        site.write("rules/own.sql", format!("/*\n{header}\n*/\n{sql}"));
    };
    rule("SELECT nothing FROM events");
    site.run(&["detect", "--new", "--rules", "rules"]).exits(2).says("own.sql:8").says("Recorded 1 new");
    rule("SELECT seq, time FROM events");
    let found = format!("2 findings from {} rules", shipped_rules() + 1);
    site.run(&["detect", "--new", "--rules", "rules"]).ok().says(&found).says("Recorded 1 new");
}

#[test]
fn serve_logs_the_rules_that_its_configuration_switches_off() {
    let site = Site::new();
    Server::start(&site, "[detect]\ndisabled = ['beacon']\nwatch = false").stop();
    let log = site.read("serve.log");
    assert!(log.contains("tollbook.toml: beacon.") && log.contains("Switched off by `watch = false` in"), "{log}");
}
