//! Reports and replays read rollups, and give what the events themselves give, wherever a period begins and ends.

use serde_json::{Value, json};

use crate::support::{Site, at, request, run_start, with};

const DAY: i64 = 86_400;

/// Twelve days of requests, in bursts on both sides of each midnight and at noon. Runs last two days, and every fifth request
/// has none. Only day 5 names a process.
fn requests() -> Vec<(i64, Value)> {
    let starts = (0..12).flat_map(|day| [day * DAY, day * DAY + DAY / 2, (day + 1) * DAY - 400]);
    let seconds = starts.flat_map(|start| (0..8).map(move |step| start + step * 50));
    let event = |(number, second): (usize, i64)| {
        let url = ["https://a.test/v1/x?q=1", "https://a.test/v2/y", "https://b.test/", "c.test:443"][number % 4];
        let more = json!({
            "run_id": (number % 5 > 0).then(|| format!("r{}", second / (2 * DAY))),
            "src_ip": "10.0.0.9",
            "method": if number % 4 == 3 { "CONNECT" } else { "GET" },
            "verdict": if number % 7 == 0 { "denied" } else { "allowed" },
            "bytes_out": (number % 3 > 0).then_some(number * 100),
            "process": (second / DAY == 5).then_some("curl"),
        });
        (second, with(request(second, "", url), more))
    };
    seconds.enumerate().map(event).collect()
}

/// A ledger of the requests in `seconds`. Its first snapshot has half of them.
fn site_of(seconds: &std::ops::Range<i64>) -> Site {
    let runs =
        (0..6).map(|run| run_start(run * 2 * DAY, &format!("r{run}"), json!({"task": "t", "browsing": run < 3})));
    let events: Vec<Value> = requests().into_iter().filter(|(it, _)| seconds.contains(it)).map(|it| it.1).collect();
    let (older, newer) = events.split_at(events.len() / 2);
    let site = Site::with(runs.chain(older.iter().cloned()));
    site.run(&["snapshot"]).ok();
    site.ingest(newer.iter().cloned());
    site
}

#[test]
fn a_report_on_a_period_has_the_figures_of_a_ledger_that_holds_only_that_period() {
    let figures = |site: &Site, flags: &[&str]| {
        site.run(&[&["report", "-o", "r.json", "--rule", "metadata_access"], flags].concat()).ok();
        let report: Value = serde_json::from_str(&site.read("r.json")).unwrap();
        json!([report["coverage"], report["activity"], report["destinations"]])
    };
    let whole = site_of(&(0..12 * DAY));
    for period in [DAY + 120..7 * DAY - 230, 3 * DAY - 330..3 * DAY + 160] {
        let part = figures(&whole, &["--since", &at(period.start), "--until", &at(period.end)]);
        assert_eq!(part[0]["events"], requests().iter().filter(|(second, _)| period.contains(second)).count());
        assert_eq!(part[0]["tunnelled_hosts"][0]["host"], "c.test");
        assert_eq!(part, figures(&site_of(&period), &[]));
    }
}

#[test]
fn replay_blocks_what_deciding_each_request_blocks_with_processes_expiries_and_paths() {
    let site = site_of(&(0..12 * DAY));
    let (since, until) = (at(DAY + 120), at(11 * DAY + 170));
    let expiring = format!("allow = [{{host = 'a.test'}}, {{host = 'b.test', expires = {}}}]", at(9 * DAY + 140));
    for policy in [expiring.as_str(), "allow = [{host = 'a.test', paths = ['/v1/*']}]"] {
        site.write("policy.toml", policy);
        site.run(&["policy", "apply", "policy.toml", "--since", "2020-01-01"]).ok();
        let expected = site.sql(&format!(
            "SELECT host, actor, process, count(*), min(time), earliest(seq, time) FROM decisions \
             WHERE NOT allowed AND has_left(verdict) AND time >= '{since}' AND time < '{until}' GROUP BY 1, 2, 3 ORDER BY 1, 5"
        ));
        let row = |it: &Value| {
            let actor = it["run_id"].as_str().or(it["session"].as_str());
            json!([it["host"], actor, it["process"], it["requests"], it["first_time"], it["first_seq"]])
        };
        let rows = site.json(&["policy", "replay", "policy.toml", "--since", &since, "--until", &until]);
        assert!(rows.iter().any(|it| it["process"] == "curl") && rows.iter().any(|it| it["session"].is_string()));
        assert_eq!(rows.iter().map(row).collect::<Value>(), expected);
    }
}
