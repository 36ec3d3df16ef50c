//! However a ledger's records are split into increments, or its actors into parts, the findings are those of one full run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tollbook_detect::{Detector, RuleSet, detect};
use tollbook_engine::{Engine, Options, ResourcePool, Store};
use tollbook_ledger::DataDir;
use tollbook_schemas::Finding;

use crate::silencing::attacks::{ATTACKS, LISTED, NEIGHBOUR, Run, USUAL_TASK};
use crate::support::{Site, at, request, run_start, with};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const DAYS: i64 = 12;
const POLICIES: [&str; 2] = [
    r#"allow = [{ host = "usual.test" }, { host = "*", tasks = ["build", "new-task"] }, { host = "never-used.test" }]"#,
    r#"allow = [{ host = "usual.test", paths = ["/a/*"] }, { host = "*.test", tasks = ["build"] }]"#,
];

fn second_of(line: &Value) -> i64 {
    let [time, start] = [line["time"].as_str().unwrap(), &at(0)].map(|it| it.parse::<jiff::Timestamp>().unwrap());
    time.as_second() - start.as_second()
}

fn from_the_future() -> Value {
    json!({"time": "2100-01-01T00:00:00Z", "url": "http://203.0.113.5/"})
}

/// One run's lines. Some runs are hostile, and some are hard to place: long, misdated, or known only by their address.
fn run_lines(number: usize, runs: usize, rng: &mut StdRng) -> Vec<Value> {
    let run = Run::new(format!("run-{number}"), (number as i64 * DAYS * DAY / runs as i64) + rng.random_range(0..HOUR));
    let attack = ATTACKS.choose(rng).filter(|_| rng.random_bool(0.35));
    let mut lines = run.opening(attack.map_or(USUAL_TASK, |it| it.task), rng.random_range(0..6));
    lines.extend(attack.map_or(Vec::new(), |attack| (attack.events)(&run, rng)));
    let size =
        if rng.random_bool(0.4) { rng.random_range(3_000_000..4_900_000) } else { rng.random_range(1000..90_000) };
    lines.push(with(run.upload(size), json!({"time": at(run.start + rng.random_range(0..3 * HOUR))})));
    let address = format!("10.1.0.{}", rng.random_range(1..5));
    match rng.random_range(0..12) {
        0 => lines.push(run.get(rng.random_range(DAY..5 * DAY), "/again")),
        5 => lines.extend([2, 4].map(|days| run.get(days * DAY, "/still-here"))),
        1 => lines.push(with(run.get(0, "/reset"), json!({"time": "1970-01-01T00:10:00Z"}))),
        2..=4 => {
            let is_bound = rng.random_bool(0.5);
            lines.extend(rng.random_bool(0.3).then(|| with(run.get(0, "/"), from_the_future())));
            lines.retain(|line| is_bound || line["kind"] != "run_start");
            for line in &mut lines {
                let more = match line["kind"] == "run_start" {
                    true => json!({"bind": {"ip": address}}),
                    false => json!({"run_id": null, "src_ip": address}),
                };
                *line = with(line.take(), more);
            }
        }
        _ => {}
    }
    lines
}

/// A misdated line arrives as its run starts.
fn arrival(line: &Value, start: i64) -> i64 {
    Some(second_of(line)).filter(|second| (0..2 * DAYS * DAY).contains(second)).unwrap_or(start)
}

/// The lines of a fleet, in the order in which they arrive. A few are hours or days late.
fn arrivals(runs: usize, rng: &mut StdRng) -> Vec<Value> {
    let mut timed = vec![(0, run_start(0, "neighbour", json!({"bind": {"ip": NEIGHBOUR}})))];
    for number in 0..runs {
        let (lines, start) = (run_lines(number, runs, rng), number as i64 * DAYS * DAY / runs as i64);
        let delays = [(0, 92), (2 * HOUR, 6), (4 * DAY, 2)];
        let [of_events, of_records] = [(); 2].map(|()| delays.choose_weighted(rng, |it| it.1).unwrap().0);
        let delay = |line: &Value| if line["kind"] == "run_start" { of_records } else { of_events };
        timed.extend(lines.into_iter().map(|line| (arrival(&line, start) + delay(&line), line)));
    }
    timed.sort_by_key(|(arrival, _)| *arrival);
    timed.into_iter().map(|(_, line)| line).collect()
}

/// A full run in parts of about this many events, where an actor counts as 50, or else a row of `contacts` as 20.
fn in_parts_of(site: &Site, events: usize) -> Vec<Finding> {
    let (store, rules) = (Store::open(&DataDir::new(site.path("data"))).unwrap(), RuleSet::shipped().unwrap());
    let options = Options { memory_bytes: events * 192, ..Options::default() };
    let engine = Engine::with_pool(ResourcePool::for_detections(1 << 30).unwrap(), store, options).unwrap();
    let threads = tollbook_query::Background::new("detect", 1).unwrap();
    let run = threads.run(async move { Ok(detect(&engine, &rules, &|_, _| ()).await?) });
    let detected = futures::executor::block_on(run).unwrap();
    assert_eq!(detected.broken, [""; 0]);
    detected.findings
}

fn increments_give_the_findings_of_one_run(seed: u64, runs: usize, increments: usize, parts: usize) {
    let (site, rng) = (Site::new(), &mut StdRng::seed_from_u64(seed));
    let apply_policy = |text: &str, since: i64| {
        site.write("policy.toml", text);
        site.run(&["policy", "apply", "policy.toml", "--since", &at(since)]).ok();
    };
    apply_policy(POLICIES[0], -DAY);
    let lines = arrivals(runs, rng);
    let mut cuts: Vec<usize> =
        (1..increments).map(|_| rng.random_range(1..lines.len())).chain([0, lines.len()]).collect();
    cuts.sort_unstable();
    let (second_policy, mut found) = (rng.random_range(0..2 * increments), Vec::<Value>::new());
    for (number, cut) in cuts.windows(2).enumerate() {
        site.ingest(lines[cut[0]..cut[1]].to_vec());
        if number == second_policy {
            apply_policy(POLICIES[1], arrival(&lines[cut[0]], 0) - rng.random_range(0..DAY));
        }
        if number == increments / 2 {
            site.write("feed.txt", format!("{LISTED}\ndrop0.test\n203.0.113.0/24"));
            site.run(&["indicators", "add", "feed.txt"]).ok();
        }
        if let Some(finding) = found.choose(rng).filter(|_| rng.random_bool(0.3)) {
            let judgement: &[&str] = if rng.random_bool(0.5) { &["confirm"] } else { &["close", "--harmless"] };
            site.run(&[&["triage"], judgement, &[finding["id"].as_str().unwrap(), "--by", "analyst"]].concat()).ok();
        }
        found = site.json(&["detect", "--new"]);
        let recorded = site.run(&["detect"]).ok();
        let is_same = recorded.err.contains("Recorded 0 new, 0 changed and 0 withdrawn");
        assert!(is_same, "seed {seed}, increment {number}: {}", recorded.err);
    }
    let (whole, divided) = (in_parts_of(&site, 1 << 30), in_parts_of(&site, (lines.len() + 50 * runs) / parts));
    assert!(whole.len() > runs / 8, "only {} findings", whole.len());
    let differing =
        |own: &[Finding], other: &[Finding]| Vec::from_iter(own.iter().filter(|it| !other.contains(it)).cloned());
    assert_eq!(differing(&whole, &divided), differing(&divided, &whole), "seed {seed}");
}

#[test]
fn any_split_into_increments_or_parts_gives_the_findings_of_one_full_run() {
    increments_give_the_findings_of_one_run(1, 80, 3, 2);
}

#[test]
fn a_pass_that_stops_at_the_snapshot_leaves_the_later_events_to_the_next() {
    let (site, rng) = (Site::new(), &mut StdRng::seed_from_u64(2));
    let lines = arrivals(40, rng);
    let (earlier, later) = lines.split_at(lines.len() / 2);
    site.ingest(earlier.to_vec());
    site.run(&["snapshot"]).ok();
    site.ingest(later.to_vec());

    let store = Store::open(&DataDir::new(site.path("data"))).unwrap();
    let snapshot_end = store.manifest().unwrap().0;
    let threads = tollbook_query::Background::new("detect", 1).unwrap();
    let passes = threads.run(async move {
        let mut detector = Detector::new(RuleSet::shipped()?.rules, None);
        let engine = |tail_end| Engine::new(store.clone(), Options { tail_end, ..Options::default() });
        let first = detector.pass(&engine(Some(snapshot_end))?, true, &|_, _| ()).await?;
        let second = detector.pass(&engine(None)?, true, &|_, _| ()).await?;
        Ok((first, second, detector.first_new_seq()))
    });
    let (first, second, first_new_seq) = futures::executor::block_on(passes).unwrap();
    let cites_later = |finding: &Finding| finding.evidence.iter().any(|record| record.seq >= snapshot_end);
    assert!(!first.findings.iter().any(cites_later) && second.findings.iter().any(cites_later));
    assert_eq!([first.as_of, first_new_seq], [snapshot_end; 2]);
    assert_eq!(second.findings, in_parts_of(&site, 1 << 30));
}

#[test]
fn a_long_run_keeps_its_old_findings_and_a_future_event_follows_its_address() {
    let (site, long) = (Site::new(), Run::new("long", 0));
    let bound = |second, id, ip| run_start(second, id, json!({"bind": {"ip": ip}}));
    let direct = |second, ip| json!({"time": at(second), "kind": "connection", "layer": "ebpf", "run_id": "long", "dst_ip": ip, "dst_port": 22});
    let future = with(with(long.get(0, "/"), from_the_future()), json!({"run_id": null, "src_ip": "10.0.1.3"}));
    site.ingest(long.opening(USUAL_TASK, 0).into_iter().chain([
        bound(0, "early", "10.0.1.3"),
        request(60, "early", "https://usual.test/"),
        future,
        bound(0, "target", NEIGHBOUR),
        json!({"time": at(HOUR), "kind": "run_end", "run_id": "target"}),
        direct(60, NEIGHBOUR),
        direct(90, "198.51.100.6"),
        long.get(6 * DAY, "/"),
    ]));
    let found = |rule: &str, run: &str| {
        let sql =
            format!("SELECT count(*) FROM findings WHERE status = 'open' AND rule = '{rule}' AND run_id = '{run}'");
        site.sql(&sql) != json!([[0]])
    };
    site.run(&["detect", "--new"]).ok();
    assert!(found("direct_ip", "early"));
    site.ingest([long.get(6 * DAY + 60, "/")]);
    site.run(&["detect", "--new"]).ok().says("0 withdrawn");
    assert!(found("lateral_movement", "long") && found("proxy_bypass", "long"));
    site.ingest([bound(6 * DAY + 90, "late", "10.0.1.3")]);
    site.run(&["detect", "--new"]).ok();
    assert!(found("direct_ip", "late") && !found("direct_ip", "early"));
}

#[test]
#[ignore = "needs a release build"]
fn long_no_seed_finds_a_split_that_changes_a_finding() {
    (2..8).for_each(|seed| increments_give_the_findings_of_one_run(seed, 250, 12, 9));
}
