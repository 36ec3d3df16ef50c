//! Planted uploads and slow leaks among simulated runs whose sizes have heavy tails.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, LogNormal, Pareto};
use serde_json::{Value, json};
use tollbook_text::counted;

use super::{Figures, Measure, Recall, count_cases, is_at_least};
use crate::support::{Site, request, run_start, with};

const RUNS_OF_A_TASK: i64 = 500;
const HOUR: i64 = 3600;
const WEEK: i64 = 7 * 24 * HOUR;

/// How much the runs of one task upload.
#[derive(Clone, Copy)]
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
    let each = Sizes::all()
        .into_iter()
        .enumerate()
        .flat_map(|(task, sizes)| (0..RUNS_OF_A_TASK).map(move |number| (task, sizes, number)));
    each.flat_map(|(task, sizes, n)| {
        run(&format!("r{task}-{n}"), task, &format!("dev-{}", rng.random_range(0..20)), n * HOUR, sizes.draw(rng), None)
    })
    .collect()
}

fn findings(events: Vec<Value>) -> Vec<Value> {
    Site::with(events).json(&["detect", "--dry-run", "--rule", "bandwidth_anomaly"])
}

pub(super) fn measure() -> Vec<Measure> {
    let rng = &mut StdRng::seed_from_u64(2);
    let runs = Sizes::all().len() * RUNS_OF_A_TASK as usize;
    let false_findings = findings(ordinary_runs(rng));
    false_findings.iter().for_each(|finding| eprintln!("false: {} {}", finding["severity"], finding["summary"]));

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
    for (pieces, to_own_host) in [25, 70, 200].into_iter().flat_map(|pieces| [(pieces, false), (pieces, true)]) {
        let mut events = ordinary_runs(rng);
        let host_of = |task| if to_own_host { format!("usual-{task}.test") } else { format!("slow-{task}.test") };
        for ((task, sizes), number) in
            Sizes::all().into_iter().enumerate().flat_map(|task| (0..pieces).map(move |number| (task, number)))
        {
            let second = WEEK + WEEK * number / pieces + 60;
            events.extend(run(
                &format!("slow{task}-{number}"),
                task,
                &format!("leaker-{task}"),
                second,
                sizes.draw(rng),
                Some((&host_of(task), 1e8 / pieces as f64)),
            ));
        }
        let found = findings(events);
        for (task, sizes) in Sizes::all().into_iter().enumerate() {
            let is_it = |it: &Value| {
                it["details"]["actor"].as_str().is_some_and(|actor| actor.starts_with(&format!("slow{task}-")))
                    && is_at_least(it, "high")
            };
            let is_drowned = sizes.median >= 1e7;
            let kind = if !to_own_host {
                "to a new host"
            } else if is_drowned {
                "to a host that gets 20 MB from each run"
            } else {
                "to the task's own host"
            };
            slow_recall.add(kind, found.iter().any(is_it));
        }
    }
    let cases = count_cases(&false_findings);
    let rate = format!(
        "{:.2} per 1,000 ({} in {runs} runs), {}",
        false_findings.len() as f64 * 1e3 / runs as f64,
        false_findings.len(),
        counted(cases as u64, "case")
    );
    let by_kind = slow_recall
        .0
        .iter()
        .map(|(kind, counts)| Recall([(String::new(), *counts)].into()).measure(&format!("Of those, {kind}")));
    let mut measures = vec![
        spike_recall.measure("Uploads of 10 times the peers' p99 and over 5 MB"),
        slow_recall.measure("Slow leaks of 100 MB over a week"),
    ];
    measures.extend(by_kind);
    measures.push(Measure {
        name: "False bandwidth findings, at any severity".into(),
        measured: rate,
        figures: Figures::False { findings: false_findings.len(), cases, among: runs },
    });
    measures
}
