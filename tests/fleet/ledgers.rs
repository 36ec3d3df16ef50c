//! Several ledgers read as one.

use serde_json::{Value, json};

use super::{assert_same, findings, simulate};
use crate::report::leak;
use crate::support::{Site, VERIFIER, at, flip_byte, lines, request, run_start, with};

const BOTH: [&str; 4] = ["--dir", "east", "--dir", "west"];

fn ledger(site: &Site, name: &str, text: &str) {
    site.write(&format!("{name}.vkey"), site.run(&["init", "--origin", name, "--dir", name]).ok().out);
    site.pipe(&["ingest", "-", "--dir", name], text).ok();
    site.run(&["snapshot", "--dir", name]).ok();
}

fn on_both(site: &Site, arguments: &[&str]) -> crate::support::Ran {
    site.run(&[arguments, &BOTH].concat())
}

#[test]
fn findings_over_several_ledgers_are_those_of_one_that_holds_it_all() {
    let site = Site::new();
    let logs = simulate(&site);
    let [squid, tetragon, runs, policy] =
        [&logs.squid, &logs.tetragon, &logs.runs, &logs.policy].map(|path| path.to_str().unwrap());
    let apply = |dir| site.run(&["policy", "apply", policy, "--since", &logs.start.to_string(), "--dir", dir]).ok();
    apply("data");
    site.run(&["ingest", squid, tetragon, runs]).ok();
    site.run(&["snapshot"]).ok();

    // Every other line, so that each run's records and events are spread over both.
    let every_other = |path: &str, half: usize| -> String {
        std::fs::read_to_string(path).unwrap().split_inclusive('\n').skip(half).step_by(2).collect()
    };
    for (half, name) in ["east", "west"].into_iter().enumerate() {
        ledger(&site, name, &every_other(runs, half));
        site.pipe(&["ingest", "-", "--dir", name], every_other(squid, half)).ok();
        site.run(&["snapshot", "--dir", name]).ok();
    }
    site.run(&["ingest", tetragon, "--dir", "west", "--no-snapshot"]).ok();
    apply("west");

    let alone = findings(&site, &[]);
    let rules: std::collections::BTreeSet<_> = alone.iter().map(|it| it["rule"].as_str().unwrap()).collect();
    assert!(rules.len() >= 5, "{rules:?}");
    assert_same(&findings(&site, &BOTH), &alone);
}

#[test]
fn a_snapshot_is_used_unless_another_ledger_has_a_word_on_its_events() {
    let site = Site::empty();
    let bound =
        |run: &str, node: &str| run_start(0, run, json!({"node": node, "phase": "setup", "bind": {"ip": "10.0.0.7"}}));
    let sent = |second, node: &str| json!({"time": at(second), "kind": "http", "node": node, "src_ip": "10.0.0.7"});
    ledger(&site, "east", &lines([bound("e", "n1"), sent(1, "n1"), sent(20, "n1")]));
    ledger(
        &site,
        "west",
        &lines([bound("w", "n2"), sent(2, "n2"), with(request(3, "named", "http://a.test/"), json!({"node": "n2"}))]),
    );
    let rows = || {
        let sql = "SELECT string_agg(concat(origin, ':', run_id, ':', phase), ' ' ORDER BY time) AS rows FROM events";
        let files = on_both(&site, &["sql", &format!("EXPLAIN {sql}"), "--format", "csv"])
            .ok()
            .out
            .matches("file_type=parquet")
            .count();
        (site.json(&[&["sql", sql], &BOTH[..]].concat())[0]["rows"].as_str().unwrap().to_owned(), files)
    };
    assert_eq!(rows(), ("east:e:setup west:w:setup west:named: east:e:setup".into(), 2));
    site.pipe(&["ingest", "-", "--dir", "west"], lines([json!({"time": at(10), "kind": "run_end", "run_id": "e"})]))
        .ok();
    assert_eq!(rows(), ("east:e:setup west:w:setup west:named: east::".into(), 1));
    site.pipe(&["ingest", "-", "--dir", "east"], lines([run_start(0, "named", json!({"phase": "test"}))])).ok();
    assert_eq!(rows(), ("east:e:setup west:w:setup west:named:test east::".into(), 0));
    site.run(&["sql", "SELECT 1", "--dir", "east", "--dir", "./east"]).exits(2).says("give each ledger once");
    site.run(&["--dir", "east", "sql", "SELECT 1", "--dir", "west"]).exits(2).says("every --dir after");
    on_both(&site, &["snapshot"]).exits(2).says("takes one --dir");
}

#[test]
fn a_finding_of_several_ledgers_is_kept_in_the_first_and_each_proves_its_own_part() {
    let site = Site::empty();
    ledger(&site, "east", &lines([request(0, "calm", "https://a.test/"), leak("r", 1)]));
    ledger(&site, "west", &lines([with(leak("r", 1), json!({"time": at(2)}))]));
    let detect = ["detect", "--rule", "query_exfiltration"];
    on_both(&site, &detect).ok().says("Recorded 1 new");
    // Seeing less, it neither cuts the finding down nor withdraws it.
    site.run(&[&detect[..], &BOTH[..2]].concat()).ok().says("0 new, 0 changed and 0 withdrawn");
    let sql =
        "SELECT finding_id AS id, origin, host FROM finding_evidence JOIN events USING (origin, seq) ORDER BY origin";
    let cited = site.json(&[&["sql", sql], &BOTH[..]].concat());
    assert_eq!(
        cited.iter().map(|it| json!([it["origin"], it["host"]])).collect::<Value>(),
        json!([["east", "drop-r.test"], ["west", "drop-r.test"]])
    );

    let id = cited[0]["id"].as_str().unwrap();
    site.run(&["finding", id, "--dir", "east"]).ok().says("of west");
    site.run(&["evidence", "--finding", id, "--dir", "east", "-o", "e.json"])
        .ok()
        .says("Wrote 2 records")
        .says("also cites the ledger west");
    assert!(!site.run_program(VERIFIER, &["e.json", "--key", "east.vkey"]).ok().out.contains("a.test"));
    on_both(&site, &["report", "-o", "r.html", "--rule", "query_exfiltration"]).ok();
    assert!(
        ["east and 1 other ledger", "Verification of west", "west: "]
            .iter()
            .all(|text| site.read("r.html").contains(text))
    );
    on_both(&site, &["report", "--seal", "-o", "r.html"]).exits(2).says("one data folder");
}

#[test]
fn erasing_a_run_takes_its_findings_from_a_ledger_that_has_none_of_its_events() {
    let site = Site::empty();
    ledger(&site, "east", &lines([request(0, "calm", "https://a.test/")]));
    ledger(&site, "west", &lines([leak("r", 1)]));
    on_both(&site, &["detect", "--rule", "query_exfiltration"]).ok().says("Recorded 1 new");
    site.run(&["erase", "--dir", "east", "--run", "r", "--reason", "asked", "--yes"]).ok().says("1 finding record");
    site.run(&["detect", "--dir", "west/ledger", "--rule", "query_exfiltration"]).ok().says("Nothing was recorded");
}

#[test]
fn a_policy_that_is_overruled_by_an_earlier_ledgers_is_told_of() {
    let site = Site::empty();
    for name in ["east", "west"] {
        ledger(&site, name, &lines([request(0, "r", "https://a.test/")]));
        site.write("policy.toml", format!("[[allow]]\nhost = '{name}.test'"));
        site.run(&["policy", "apply", "policy.toml", "--dir", name]).ok();
    }
    on_both(&site, &["sql", "SELECT count(*) FROM events"]).ok().says("west has a different policy from east");
    site.run(&["policy", "apply", "policy.toml", "--dir", "east"]).ok();
    assert_eq!(on_both(&site, &["sql", "SELECT count(*) FROM events", "--format", "csv"]).ok().err, "");
}

#[test]
fn each_ledger_is_verified_under_its_own_key_and_one_that_is_left_out_is_missed() {
    let site = Site::empty();
    ["east", "west", "north"].iter().for_each(|name| ledger(&site, name, &lines([request(0, "r", "https://a.test/")])));
    let verify = ["verify", "--key", "west.vkey", "--key", "east.vkey", "--remember", "seen"];
    on_both(&site, &verify).exits(3);
    on_both(&site, &verify).ok().says("east: INTACT").says("west: INTACT");
    site.run(&[&verify[..], &["--dir", "east", "--dir", "north"]].concat()).exits(1).says("given for \"west\"");
    site.run(&[&verify[..], &["--dir", "east", "--dir", "./east"]].concat()).exits(2).says("each copy by itself");
    flip_byte(&site.files("west/ledger")[0], |len| len - 3);
    let verdicts: Value = serde_json::from_str(&on_both(&site, &["verify", "--format", "json"]).exits(1).out).unwrap();
    assert_eq!(json!([verdicts[0]["verdict"], verdicts[1]["verdict"]]), json!(["unanchored", "damaged"]));
    on_both(&site, &["detect"]).exits(1).says("in west");
}
