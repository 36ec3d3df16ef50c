//! For every shipped rule: further hostile runs, repeats and floods never remove a finding, or lower its severity.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tollbook_schemas::Severity;

use super::attacks::{ATTACKS, FLOODS, LISTED, NEIGHBOUR, Run, USUAL_TASK};
use crate::support::{Site, at, run_start};

const HOUR: i64 = 3600;
/// Ordinary runs come until then, and for long enough that an unused rule is stale.
const FIRST_ATTACK: i64 = 9 * 24 * HOUR;
const POLICY: &str = r#"allow = [
    { host = "usual.test" }, { host = "*", tasks = ["build", "new-task"] }, { host = "never-used.test" }, { host = "*.amazonaws.com" },
]"#;

/// The highest severity for each rule, subject and host. An id is no key: a finding may give way to one with a worse signal.
type Reported = BTreeMap<(String, String, String), Severity>;

fn reported(site: &Site) -> Reported {
    let mut reported = Reported::new();
    for it in site.json(&["detect", "--dry-run"]) {
        let is_about_many = it["rule"] == "policy_not_enforced" || it["details"]["signal"] == "odd_value";
        let subject = [&it["actor"], &it["id"]][usize::from(is_about_many || it["actor"].is_null())];
        let host = if it["details"]["signal"] == "flood" { &Value::Null } else { &it["host"] };
        let [rule, subject, host] = [&it["rule"], subject, host].map(|text| text.as_str().unwrap_or("").to_owned());
        let severity: Severity = it["severity"].as_str().unwrap().parse().unwrap();
        reported.entry((rule, subject, host)).and_modify(|known| *known = severity.max(*known)).or_insert(severity);
    }
    reported
}

fn ordinary_fleet() -> Site {
    let site = Site::new();
    site.write("policy.toml", POLICY);
    site.run(&["policy", "apply", "policy.toml", "--since", "2026-01-01"]).ok();
    site.write("feed.txt", LISTED);
    site.run(&["indicators", "add", "feed.txt"]).ok();
    let runs =
        (0..45).flat_map(|n| Run::new(format!("usual-{n}"), n as i64 * FIRST_ATTACK / 45).opening(USUAL_TASK, n));
    let neighbour = run_start(0, "neighbour", json!({"bind": {"ip": NEIGHBOUR}}));
    site.ingest(runs.chain([neighbour, json!({"time": at(HOUR), "kind": "gap", "layer": "vmm", "dropped": 3})]));
    site
}

fn nothing_is_silenced(seed: u64, rounds: usize) {
    let (site, rng) = (ordinary_fleet(), &mut StdRng::seed_from_u64(seed));
    let (mut hostile, mut before) = (Vec::<(usize, Run)>::new(), Reported::new());
    for round in 0..=rounds {
        let (now, mut events) = (FIRST_ATTACK + round as i64 * 2 * HOUR, Vec::new());
        // Earlier runs go on: they do the same again, to another destination too, and flood.
        for (attack, run) in hostile.iter().filter(|_| rng.random_bool(0.5)).take(30).collect::<Vec<_>>() {
            let run = Run { id: run.id.clone(), start: now, target: rng.random_range(0..2) };
            events.extend((ATTACKS[*attack].events)(&run, rng));
            events.extend(FLOODS.choose(rng).unwrap()(&Run { start: now + 300, target: 0, ..run }, rng));
        }
        // More people than it takes to make something normal repeat each attack. Some of their clocks are behind.
        for (number, attack) in ATTACKS.iter().enumerate() {
            for repeat in 0..if round == 0 { 1 } else { rng.random_range(6..14) } {
                let start = now + rng.random_range(0..HOUR) - i64::from(round > 0 && repeat % 3 == 0) * 24 * HOUR;
                let run = Run::new(format!("hostile-{round}-{number}-{repeat}"), start);
                events.extend(run.opening(attack.task, repeat));
                events.extend((attack.events)(&run, rng));
                hostile.push((number, run));
            }
        }
        site.ingest(events);

        let after = reported(&site);
        let silenced: Vec<_> = before.iter().filter(|(it, severity)| after.get(*it) < Some(*severity)).collect();
        assert!(silenced.is_empty(), "seed {seed}, round {round}: removed or lowered: {silenced:#?}");
        for (attack, run) in hostile.iter().filter(|(attack, _)| ATTACKS[*attack].rule != "policy_not_enforced") {
            let rule = ATTACKS[*attack].rule;
            let is_found =
                after.iter().any(|(it, severity)| it.0 == rule && it.1 == run.id && *severity > Severity::Low);
            assert!(is_found, "seed {seed}, round {round}: {rule} has nothing on {}", run.id);
        }
        if round == 0 {
            let shipped = site.json(&["detect", "list"]);
            let shipped: BTreeSet<&str> = shipped.iter().map(|rule| rule["id"].as_str().unwrap()).collect();
            assert_eq!(
                after.keys().map(|it| it.0.as_str()).collect::<BTreeSet<_>>(),
                shipped,
                "each rule needs an attack"
            );
        }
        before = after;
    }
}

#[test]
fn hostile_runs_repeats_and_floods_remove_no_finding_and_lower_none() {
    nothing_is_silenced(1, 2);
}

#[test]
#[ignore = "needs minutes in a debug build"]
fn long_no_seed_silences_a_rule() {
    (2..22).for_each(|seed| nothing_is_silenced(seed, 3));
}
