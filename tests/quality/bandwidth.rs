//! Planted uploads and slow leaks among simulated runs whose sizes have heavy tails.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, LogNormal, Pareto};
use serde_json::{Value, json};
use tollbook_text::counted;

use super::{Figures, Measure, Recall, count_cases, is_at_least};
use crate::support::{Site, request, run_start, with};

const RUNS_OF_A_TASK: i64 = 500;
const PEOPLE: usize = 20;
/// Into how many runs a slow leak is cut.
const PIECES: [i64; 3] = [25, 70, 200];
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;

/// How much the runs of one task upload.
#[derive(Clone, Copy, Debug)]
struct Sizes {
    median: f64,
    /// Log-normal with this sigma; or if it is negative, Pareto with that shape.
    tail: f64,
}

impl Sizes {
    fn all() -> Vec<Self> {
        [2e4, 5e5, 2e7]
            .into_iter()
            .flat_map(|median| [0.3, 0.7, 1.0, 1.5, -1.5, -2.5].map(|tail| Self { median, tail }))
            .collect()
    }

    fn draw(self, rng: &mut StdRng) -> f64 {
        match self.tail {
            sigma @ 0.0.. => LogNormal::new(self.median.ln(), sigma).unwrap().sample(rng),
            shape => Pareto::new(self.median * 2f64.powf(1.0 / shape), -shape).unwrap().sample(rng),
        }
    }

    fn drowns_a_slow_leak(self) -> bool {
        self.median >= 1e7
    }

    fn p99(self) -> f64 {
        self.median * if self.tail >= 0.0 { (2.326 * self.tail).exp() } else { 50f64.powf(-1.0 / self.tail) }
    }
}

/// A run that uploads its usual amount to its task's host, downloads much more, and sends `extra` to another host or the same.
fn run(id: &str, task: usize, person: &str, second: i64, usual: f64, extra: Option<(&str, f64)>) -> Vec<Value> {
    let upload = |host: &str, bytes: f64| {
        with(
            request(second + 1, id, &format!("https://{host}/")),
            json!({"bytes_out": bytes as u64, "bytes_in": 3e8 as u64}),
        )
    };
    let start = run_start(second, id, json!({"task": format!("task-{task}"), "person": person}));
    [start, upload(&format!("usual-{task}.test"), usual)]
        .into_iter()
        .chain(extra.map(|(host, bytes)| upload(host, bytes)))
        .collect()
}

fn ordinary_runs(rng: &mut StdRng) -> Vec<Value> {
    ordinary_runs_with_habits(rng, [1.0; PEOPLE])
}

/// Each person's uploads are multiplied by their number in `habits`.
fn ordinary_runs_with_habits(rng: &mut StdRng, habits: [f64; PEOPLE]) -> Vec<Value> {
    let each = Sizes::all()
        .into_iter()
        .enumerate()
        .flat_map(|(task, sizes)| (0..RUNS_OF_A_TASK).map(move |number| (task, sizes, number)));
    each.flat_map(|(task, sizes, n)| {
        let person = rng.random_range(0..PEOPLE);
        run(&format!("r{task}-{n}"), task, &format!("dev-{person}"), n * HOUR, habits[person] * sizes.draw(rng), None)
    })
    .collect()
}

fn findings(events: Vec<Value>) -> Vec<Value> {
    Site::with(events).json(&["detect", "--dry-run", "--rule", "bandwidth_anomaly"])
}

/// Whether each task's leak of 100 MB in its second week is found. Ordinary runs are by people whose names start with `dev`.
fn slow_leaks(rng: &mut StdRng, pieces: i64, to_own_host: bool, name: &str) -> Vec<(Sizes, bool)> {
    let mut events = ordinary_runs(rng);
    for (task, sizes) in Sizes::all().into_iter().enumerate() {
        let host = if to_own_host { format!("usual-{task}.test") } else { format!("slow-{task}.test") };
        let person = format!("{name}-{task}");
        for number in 0..pieces {
            let second = WEEK + WEEK * number / pieces + 60;
            let extra = Some((host.as_str(), 1e8 / pieces as f64));
            events.extend(run(&format!("slow{task}-{number}"), task, &person, second, sizes.draw(rng), extra));
        }
    }
    // One of the leaker's many runs may be a spike by chance, which is no credit to the rule.
    let found = Vec::from_iter(findings(events).into_iter().filter(|it| it["details"]["signal"] != "spike"));
    let is_found = |task| {
        let is_leaker = |actor: &str| actor.starts_with(&format!("slow{task}-"));
        found.iter().any(|it| it["details"]["actor"].as_str().is_some_and(is_leaker) && is_at_least(it, "high"))
    };
    Sizes::all().into_iter().enumerate().map(|(task, sizes)| (sizes, is_found(task))).collect()
}

/// In each task, one of its usual people sends something through a tunnel each day for a week, to a host of their own.
fn sole_senders(rng: &mut StdRng) -> Recall {
    let mut events = ordinary_runs(rng);
    let mut planted = Vec::new();
    for (task, sizes) in Sizes::all().into_iter().enumerate() {
        for (bytes, kind) in [(10_000, "10 kB a day"), (100_000, "100 kB a day"), (1_500_000, "1.5 MB a day")] {
            let host = format!("own-{task}-{bytes}.test");
            for day in 0..7 {
                let id = format!("sole{task}-{bytes}-{day}");
                let second = WEEK + day * DAY + 60;
                events.extend(run(&id, task, &format!("dev-{task}"), second, sizes.draw(rng), None));
                let tunnel =
                    json!({"method": "CONNECT", "url": format!("{host}:443"), "bytes_out": bytes, "bytes_in": 5000});
                events.push(with(request(second + 2, &id, ""), tunnel));
            }
            planted.push((host, kind));
        }
    }
    let found = findings(events);
    let mut recall = Recall::default();
    for (host, kind) in planted {
        recall.add(kind, found.iter().any(|it| it["host"] == host && is_at_least(it, "medium")));
    }
    recall
}

fn false_findings(name: &str, ordinary_runs: Vec<Value>) -> Measure {
    let runs = Sizes::all().len() * RUNS_OF_A_TASK as usize;
    let found = findings(ordinary_runs);
    found.iter().for_each(|finding| eprintln!("false: {} {}", finding["severity"], finding["summary"]));
    let (findings, cases) = (found.len(), count_cases(&found));
    let rate = findings as f64 * 1e3 / runs as f64;
    Measure {
        name: name.into(),
        measured: format!("{rate:.2} per 1,000 ({findings} in {runs} runs), {}", counted(cases as u64, "case")),
        figures: Figures::False { findings, cases, among: runs },
    }
}

pub(super) fn measure() -> Vec<Measure> {
    let rng = &mut StdRng::seed_from_u64(2);
    let among_equals = false_findings("False bandwidth findings, at any severity", ordinary_runs(rng));

    let (mut events, mut spikes) = (ordinary_runs(rng), Vec::new());
    for (task, sizes) in Sizes::all().into_iter().enumerate() {
        for number in 0..18 {
            let (id, host) = (
                format!("spike{task}-{number}"),
                if number % 2 == 0 { format!("usual-{task}.test") } else { format!("new-{task}-{number}.test") },
            );
            let extra = Some((host.as_str(), (10.0 * sizes.p99()).max(5.1e6)));
            events.extend(run(
                &id,
                task,
                &format!("dev-{number}"),
                (50 + 25 * number) * HOUR + 60,
                sizes.draw(rng),
                extra,
            ));
            spikes.push((id, if number % 2 == 0 { "to the task's own host" } else { "to a new host" }));
        }
    }
    let (found, mut spike_recall) = (findings(events), Recall::default());
    spikes.iter().for_each(|(id, kind)| {
        spike_recall.add(*kind, found.iter().any(|it| it["run_id"] == **id && is_at_least(it, "high")))
    });

    let mut slow_recall = Recall::default();
    for (pieces, to_own_host) in PIECES.into_iter().flat_map(|pieces| [(pieces, false), (pieces, true)]) {
        for (sizes, is_found) in slow_leaks(rng, pieces, to_own_host, "leaker") {
            let kind = if !to_own_host {
                "to a new host"
            } else if sizes.drowns_a_slow_leak() {
                "to a host that gets 20 MB from each run"
            } else {
                "to the task's own host"
            };
            if !is_found {
                eprintln!("missed {kind}, in {pieces} pieces: {sizes:?}");
            }
            slow_recall.add(kind, is_found);
        }
    }
    let mut mixed_recall = Recall::default();
    for pieces in PIECES {
        let leaks = slow_leaks(rng, pieces, true, "dev").into_iter().filter(|(sizes, _)| !sizes.drowns_a_slow_leak());
        leaks.for_each(|(_, is_found)| mixed_recall.add("", is_found));
    }
    let by_kind = slow_recall
        .0
        .iter()
        .map(|(kind, counts)| Recall([(String::new(), *counts)].into()).measure(&format!("Of those, {kind}")));
    let mut measures = vec![
        spike_recall.measure("Uploads of 10 times the peers' p99 and over 5 MB"),
        slow_recall.measure("Slow leaks of 100 MB over a week"),
    ];
    measures.extend(by_kind);
    measures.push(mixed_recall.measure("The same, by a person whose other runs meanwhile leak nothing"));
    measures.push(sole_senders(rng).measure("One person's 10 kB to 1.5 MB a day for a week, at `medium`"));
    measures.push(among_equals);
    let habits = std::array::from_fn(|_| LogNormal::new(0.0, 0.7).unwrap().sample(rng));
    let unequal_runs = ordinary_runs_with_habits(rng, habits);
    measures.push(false_findings("The same, where some people always send more than others", unequal_runs));
    measures
}
