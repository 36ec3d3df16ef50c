//! However a ledger's records are split into increments, or its actors into parts, the findings are those of one full run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tollbook_detect::{RuleSet, detect};
use tollbook_engine::{Engine, Options, ResourcePool, Store};
use tollbook_ledger::DataDir;
use tollbook_schemas::Finding;

use crate::silencing::attacks::{ATTACKS, NEIGHBOUR, Run, USUAL_TASK};
use crate::support::{Site, at, run_start, with};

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
        1 => lines.push(with(run.get(0, "/reset"), json!({"time": "1970-01-01T00:10:00Z"}))),
        2..=4 => {
            let is_bound = rng.random_bool(0.5);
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

/// The lines of a fleet, in the order in which they arrive. A few are hours or days late.
fn arrivals(runs: usize, rng: &mut StdRng) -> Vec<Value> {
    let mut timed = vec![(0, run_start(0, "neighbour", json!({"bind": {"ip": NEIGHBOUR}})))];
    for number in 0..runs {
        let (lines, start) = (run_lines(number, runs, rng), number as i64 * DAYS * DAY / runs as i64);
        let delays = [(0, 92), (2 * HOUR, 6), (4 * DAY, 2)];
        let [of_events, of_records] = [(); 2].map(|()| delays.choose_weighted(rng, |it| it.1).unwrap().0);
        let delay = |line: &Value| if line["kind"] == "run_start" { of_records } else { of_events };
        timed.extend(lines.into_iter().map(|line| (second_of(&line).max(start) + delay(&line), line)));
    }
    timed.sort_by_key(|(arrival, _)| *arrival);
    timed.into_iter().map(|(_, line)| line).collect()
}

/// A full run in parts of about this many events, where an actor counts as 50.
fn in_parts_of(site: &Site, events: usize) -> Vec<Finding> {
    let (store, rules) = (Store::open(&DataDir::new(site.path("data"))).unwrap(), RuleSet::shipped().unwrap());
    let options = Options { memory_bytes: events * 128, ..Options::default() };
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
            apply_policy(POLICIES[1], second_of(&lines[cut[0]]).max(0) - rng.random_range(0..DAY));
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
#[ignore = "needs a release build"]
fn long_no_seed_finds_a_split_that_changes_a_finding() {
    (2..8).for_each(|seed| increments_give_the_findings_of_one_run(seed, 250, 12, 9));
}
