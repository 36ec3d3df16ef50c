//! An analyst's own tables, hunts and settings, and the tables of what analysts have decided.

use serde_json::{Value, json};

use crate::support::{Site, at, request, with};

const RULE: &str = r#"/*
id = "watched"
severity = "medium"
key = ["actor", "host"]
subject = "actor"
description = "An upload to a watched host."
next_steps = "Ask its owner."
settings.min_bytes = { value = "1 kB", about = "The smallest upload." }
*/
SELECT seq, time, run_id, actor, host, owner FROM traffic JOIN watched USING (host) WHERE bytes_out >= $min_bytes
/*
[[case]]
name = "a host in the case's own table"
fires = true
tables.watched = "host,owner\nz.test,web"
events = '{"time":"${time:0}","kind":"http","run_id":"r","host":"z.test","bytes_out":5000}'
*/
"#;

/// Uploads to `a.test` and `b.test`, and ten days later to `c.test`, with a rule that joins `watched.csv`.
fn site() -> Site {
    let upload = |(second, run, url)| with(request(second, run, url), json!({"bytes_out": 2_000_000}));
    let site = Site::with(
        [(0, "r1", "https://a.test/"), (1, "r2", "https://b.test/"), (864_000, "r3", "https://c.test/")].map(upload),
    );
    let shipped = tollbook_detect::RuleSet::shipped().unwrap().rules.into_iter().map(|rule| rule.id);
    let detect = format!("[detect]\nrules = ['rules']\ndisabled = {}\n", json!(shipped.collect::<Vec<_>>()));
    site.write("data/tollbook.toml", detect + "[tables]\nwatched = 'watched.csv'\n[sql]\nhunts = ['hunts']\n");
    site.write("data/rules/watched.sql", RULE);
    site.write("data/watched.csv", "host,owner\na.test,web\n");
    site
}

#[test]
fn a_csv_or_json_file_is_a_table_however_it_was_saved() {
    let site = Site::with([request(0, "r1", "https://a.test/")]);
    let query = "SELECT host, code, size + 1 AS next, since < time AS before FROM events JOIN own USING (host)";
    let json = r#"{"Host": "a.test", "code": "007", "size": 5, "since": "2026-03-01T00:00:00Z"}"#;
    let spreadsheet = "\u{feff}Hosts;;;\r\n\r\nHost;Code;Size;Since\r\na.test;007;5;2026-03-01\r\nb.test;1;;\r\n";
    let utf_16 = spreadsheet.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [utf_16, format!("{json}\n{{\"code\": 1}}\n").into_bytes(), format!("[{json}]").into_bytes()] {
        site.write("own", file);
        let row = json!({"host": "a.test", "code": "007", "next": 6, "before": true});
        assert_eq!(site.json(&["sql", "--table", "own=own", query]), [row]);
    }
    site.write("own", "host,size\na.test,1\nb.test,2,3\n");
    site.run(&["sql", "--table", "own=own", query]).exits(2).says("own:3: this row has 3 fields, and the header has 2");
    site.run(&["sql", "--table", "own=missing", query]).exits(2).says("cannot read");
    site.run(&["sql", "--table", "events=own", query]).exits(2).says("there is a table events already");
}

#[test]
#[ignore = "needs duckdb"]
fn a_parquet_file_from_duckdb_is_a_table() {
    let site = Site::with([request(0, "r1", "https://a.test/")]);
    site.run_program("duckdb", &["-c", "COPY (SELECT 'a.test' AS Host, [1, 2] AS ports) TO 'own.parquet'"]).ok();
    let rows =
        site.json(&["sql", "--table", "own=own.parquet", "SELECT run_id, ports FROM events JOIN own USING (host)"]);
    assert_eq!(rows, [json!({"run_id": "r1", "ports": [1, 2]})]);
}

#[test]
fn a_changed_lookup_table_judges_old_runs_again_and_a_missing_one_withdraws_nothing() {
    let site = site();
    let open = || site.sql("SELECT host, details->>'owner' FROM findings WHERE status = 'open'");
    site.run(&["detect", "--new"]).ok();
    assert_eq!(open(), json!([["a.test", "web"]]));
    site.write("data/watched.csv", "host,owner\nb.test,data\n");
    site.run(&["detect", "--new"]).ok();
    assert_eq!(open(), json!([["b.test", "data"]]));
    std::fs::remove_file(site.path("data/watched.csv")).unwrap();
    site.run(&["detect", "--new"]).exits(2).says("cannot read data/watched.csv");
    assert_eq!(open(), json!([["b.test", "data"]]));
    assert!(!site.run(&["detect", "test"]).ok().says("1 passed").err.contains("cluster"));
}

#[test]
fn a_setting_takes_a_size() {
    let site = site();
    let detect = |value: &str| site.run(&["detect", "--dry-run", "--set", &format!("watched.min_bytes={value}")]);
    detect("2MB").ok().says("min_bytes = 2000000, in place of 1000").says("1 finding");
    detect("2 MiB").ok().says("0 findings");
    detect("2m").exits(2).says("takes a value like 1000");
}

#[test]
fn every_judgement_and_suppression_is_a_row() {
    let site = site();
    let id = site.findings("watched")[0]["id"].as_str().unwrap().to_owned();
    site.run(&["triage", "close", &id, "--note", "rotated"]).ok();
    site.run(&["triage", "reopen", &id]).ok();
    let judgements =
        "SELECT t.status, t.triaged_by, t.note FROM triage t JOIN findings f ON f.id = finding_id ORDER BY seq";
    assert_eq!(site.sql(judgements), json!([["closed", "tester", "rotated"], ["open", "tester", null]]));
    let scope = ["--rule", "watched", "--host", "a.test", "--owner", "web", "--reason", "known", "--expires", "30d"];
    site.run(&[&["suppress", "add"][..], &scope].concat()).ok();
    let suppressions = || site.sql("SELECT status, host, added_by, lifted_by, expires > added FROM suppressions");
    assert_eq!(suppressions(), json!([["active", "a.test", "tester", null, true]]));
    site.run(&["suppress", "lift", &site.sql("SELECT seq FROM suppressions")[0][0].to_string()]).ok();
    assert_eq!(suppressions(), json!([["lifted", "a.test", "tester", "tester", true]]));
}

#[test]
fn own_hunts_run_beside_the_shipped_ones_and_a_broken_one_stops_no_other() {
    let site = site();
    site.write(
        "data/hunts/watched-hosts.sql",
        "-- Watched hosts.\nSELECT run_id FROM events JOIN watched USING (host);\n",
    );
    let header = "/*\nabout = 'Late.'\nparameters.since = { about = 'A time.' }\n*/\n";
    site.write("more/late.sql", format!("{header}SELECT run_id FROM events WHERE time > $since"));
    let listed = site.json(&["hunt", "list"]);
    assert_eq!(listed.last(), Some(&json!({"name": "watched_hosts", "parameters": "", "about": "Watched hosts."})));
    site.write("data/hunts/timeline.sql", "SELECT 1");
    site.write("data/hunts/broken.sql", "/*\nabuot = 1\n*/\nSELECT 1");
    let run_ids = |arguments: &[&str]| Value::from_iter(site.json(arguments).iter().map(|row| row["run_id"].clone()));
    assert_eq!(run_ids(&["hunt", "watched-hosts"]), json!(["r1"]));
    assert_eq!(run_ids(&["hunt", "--hunts", "more", "late", &format!("since={}", at(5))]), json!(["r3"]));
    site.run(&["hunt", "broken"]).exits(2).says("broken.sql:2:");
    site.run(&["hunt", "list"]).exits(2).says("the name timeline is taken").says("watched_hosts");
}
