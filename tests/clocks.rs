//! Misdated events change no other finding or answer, are still judged, and show in the coverage.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::console::Console;
use crate::support::{Site, TOLLBOOK, at, request, run_start, token, with};

const DAY: i64 = 86_400;
const EARLIEST: &str = "1970-01-01T00:00:00Z";
const LATEST: &str = "2199-12-31T23:59:59Z";
const POLICY: &str = r#"allow = [{ host = "pypi.org" }, { host = "npmjs.org" }, { host = "*.amazonaws.com" }]"#;
const FLEET_RULES: [&str; 6] = ["--rule", "stale_rule", "--rule", "broad_allowlist", "--rule", "collector_silent"];

fn dated(time: impl ToString, event: Value) -> Value {
    with(event, json!({"time": time.to_string()}))
}

fn hours_ahead(hours: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(hours)
}

/// Twelve daily runs from `start`, and a sensor that stops on the tenth day. The last run is the first to use npmjs.org.
fn fleet(start: i64) -> Site {
    let mut events = Vec::new();
    for day in 0..12 {
        let (second, run) = (start + day * DAY, format!("r{day}"));
        events.push(run_start(second, &run, json!({"task": "build"})));
        for second in (second..).step_by(300).take(4) {
            events.push(with(request(second, &run, "https://pypi.org/"), json!({"bytes_out": 1000 + day})));
            events.extend((day < 9).then(|| json!({"time": at(second), "kind": "exec", "layer": "ebpf"})));
        }
    }
    events.push(request(start + 11 * DAY, "r11", "https://npmjs.org/"));
    let site = Site::with(events);
    site.write("policy.toml", POLICY);
    site.run(&["policy", "apply", "policy.toml", "--since", "1970-01-01"]).ok();
    site
}

/// All that goes by the newest or the oldest time.
fn answers(site: &Site) -> Value {
    site.run(&[&["report", "-o", "r.json"], &FLEET_RULES[..]].concat()).ok();
    let report: Value = serde_json::from_str(&site.read("r.json")).unwrap();
    let findings = report["findings"].as_array().unwrap().iter().filter(|it| it["details"]["signal"] != "gap");
    let mut console = site.command(TOLLBOOK);
    console.args(["console", "--listen", "0"]);
    json!({
        "findings": findings.map(|it| json!([it["rule"], it["id"], it["severity"], it["summary"]])).collect::<Value>(),
        "period": [report["coverage"]["first_event"], report["coverage"]["last_event"]],
        "charts": [report["bucket_seconds"], report["activity"], report["upload_baseline"]],
        "unexpected": report["unexpected_hosts"],
        "first_seen": site.json(&["hunt", "first_seen_hosts"]).iter().map(|it| json!([it["destination"], it["first_seen"]])).collect::<Value>(),
        "learned": site.run(&["policy", "learn"]).ok().out,
        "console_has_the_last_run": Console::under(site, console).page("/runs").text().contains("r11"),
    })
}

fn rules_of(answers: &Value) -> Vec<&str> {
    let mut rules: Vec<_> = answers["findings"].as_array().unwrap().iter().map(|it| it[0].as_str().unwrap()).collect();
    rules.sort_unstable();
    rules
}

#[test]
fn misdated_events_gaps_and_run_records_change_no_other_answer_and_coverage_names_them() {
    let site = fleet(0);
    let before = answers(&site);
    assert_eq!(rules_of(&before), ["broad_allowlist", "collector_silent", "stale_rule"]);
    assert_eq!(json!([before["first_seen"][0][0], before["console_has_the_last_run"]]), json!(["npmjs.org", true]));

    let mut events = vec![json!({"time": at(11 * DAY), "end_time": LATEST, "kind": "gap", "layer": "proxy"})];
    let starts = [EARLIEST, "2150-01-01T00:00:00Z"].map(|time| time.parse().unwrap());
    for (number, start) in starts.into_iter().chain([hours_ahead(2), hours_ahead(365 * 24)]).enumerate() {
        for step in 0..300 {
            let time = start + SignedDuration::from_mins(5 * step);
            events.push(dated(time, request(0, &format!("stray-{number}-{}", step % 10), "https://pypi.org/")));
            events.push(dated(time, run_start(0, &format!("stray-{number}-{step}"), json!({"task": "build"}))));
        }
        events.push(dated(start, request(0, "r11", "https://npmjs.org/")));
        events.push(json!({"time": start, "kind": "gap", "layer": "proxy"}));
    }
    events.push(dated(LATEST, request(0, "r3", "https://pypi.org/")));
    site.ingest(events);

    assert_eq!(answers(&site), before);
    let clocks =
        "1,210 events from native (1970-01-01 00:00 to 2199-12-31 23:59), 1,200 run records (1970-01-01 00:00 to 2150";
    assert!(site.read("r.json").contains(&format!("Misdated: {clocks}")), "{}", site.read("r.json"));
    // They count as of their sealing, but for the gap whose start is plausible.
    let last_hour = site.run(&["detect", "--dry-run", "--since", "1h", "--rule", "metadata_access"]);
    last_hour.ok().says(&clocks.replace("1,210", "1,209"));
    assert_eq!(site.sql("SELECT sum(misdated) FROM coverage"), json!([[1210]]));
}

#[test]
fn a_ledger_with_only_future_events_is_still_analysed() {
    let answers = answers(&fleet(40_000 * DAY));
    assert_eq!(rules_of(&answers), ["broad_allowlist", "collector_silent", "stale_rule"]);
    assert_eq!(json!([answers["first_seen"][0][0], answers["console_has_the_last_run"]]), json!(["npmjs.org", true]));
    assert!(answers["learned"].as_str().unwrap().contains("pypi.org") && answers["charts"][1] != json!([]));
}

#[test]
fn a_run_cannot_escape_its_peers_by_an_event_from_1970() {
    let site = fleet(0);
    let upload = |run| with(request(12 * DAY, run, "https://pypi.org/"), json!({"bytes_out": 50_000_000}));
    let starts = ["partly", "wholly"].map(|run| run_start(12 * DAY, run, json!({"task": "build"})));
    site.ingest(starts.into_iter().chain([
        upload("partly"),
        dated(EARLIEST, request(0, "partly", "https://npmjs.org/")),
        dated(EARLIEST, upload("wholly")),
    ]));
    let found: Vec<_> =
        site.findings("bandwidth_anomaly").iter().map(|it| json!([it["run_id"], it["severity"]])).collect();
    assert!(["partly", "wholly"].iter().all(|run| found.contains(&json!([run, "high"]))), "{found:?}");
}

#[test]
fn detect_new_finds_each_misdated_leak_once_and_judges_nothing_else_again() {
    let leak = |run: &str, seed| request(DAY, run, &format!("https://drop.test/?t={}", token(seed)));
    let direct = |run: &str, last: u8| request(DAY, run, &format!("http://198.51.100.{last}/"));
    let site = Site::with([with(leak("earlier", 1), json!({"time": at(0)}))]);
    let new = || {
        let found = site.json(&["detect", "--new"]);
        let mut found: Vec<_> =
            found.iter().map(|it| format!("{} {}", it["run_id"], it["rule"]).replace('"', "")).collect();
        found.sort();
        found
    };
    assert_eq!(new(), ["earlier query_exfiltration"]);

    site.ingest([
        dated(EARLIEST, run_start(0, "past", json!({}))),
        dated(EARLIEST, leak("past", 2)),
        dated(EARLIEST, direct("past", 1)),
        dated(LATEST, leak("future", 3)),
        dated(LATEST, direct("future", 2)),
    ]);
    assert_eq!(new(), ["future direct_ip", "future query_exfiltration", "past direct_ip", "past query_exfiltration"]);

    // A misdated event must not hide the rest of its run from the rules that see only recent events.
    let calm = |time| dated(time, request(0, "mixed", "https://pypi.org/"));
    site.ingest([run_start(DAY, "mixed", json!({})), calm(EARLIEST), direct("mixed", 3), calm(LATEST)]);
    assert_eq!(new(), ["mixed direct_ip"]);
}

#[test]
fn coverage_says_what_is_not_looked_for_in_browsing_runs_only_when_there_are_some() {
    let site = Site::with([run_start(0, "plain", json!({})), request(1, "plain", "https://a.test/")]);
    let detect = ["detect", "--dry-run", "--rule", "metadata_access"];
    assert!(!site.run(&detect).ok().says("Coverage").err.contains("browsing"));

    let starts = ["a", "b", "idle"].map(|run| run_start(0, run, json!({"browsing": true})));
    site.ingest(starts.into_iter().chain(["a", "a", "b"].map(|run| request(2, run, "https://b.test/"))));
    let blind_spot =
        "the URLs of 2 browsing runs, only credentials, values that decode to a file, and amounts far above";
    site.run(&detect).ok().says(blind_spot);
    site.run(&["report", "-o", "r.md", "--rule", "metadata_access"]).ok();
    assert!(site.read("r.md").contains(&format!("- In {blind_spot}")));
}
