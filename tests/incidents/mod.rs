//! Replays a made-up month with incidents at each level of visibility, and prints the table in `docs/detection.md`.
//!
//! `fleet/` makes the month. It was written, and its incidents labelled, by a model that had not seen the rules.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use tollbook_schemas::Severity;

use crate::support::{Site, in_repository};

const SEED: &str = "1";
/// Each level with its heading, and the worst that its figures may become.
const LEVELS: [(&str, &str, Figures); 4] = [
    ("tunnels", "Tunnels", Figures { found: 20, false_cases: 5, false_high: 1 }),
    ("urls", "URLs", Figures { found: 31, false_cases: 5, false_high: 1 }),
    ("bodies", "Bodies", Figures { found: 32, false_cases: 5, false_high: 1 }),
    ("tool_calls", "Tool calls", Figures { found: 35, false_cases: 6, false_high: 2 }),
];

#[derive(Deserialize)]
struct Incident {
    shape: String,
    runs: Vec<String>,
    hosts: Vec<String>,
    differs_in_tunnels: bool,
}

#[derive(Debug)]
struct Figures {
    found: usize,
    false_cases: usize,
    false_high: usize,
}

/// The findings at `medium` or above that one level gives.
struct Replay(Vec<Value>);

fn severity(finding: &Value) -> Severity {
    finding["severity"].as_str().unwrap().parse().unwrap()
}

impl Incident {
    fn has_run_of(&self, finding: &Value) -> bool {
        self.runs.iter().any(|run| finding["run_id"] == **run)
    }

    /// A finding about another host of the same run does not count.
    fn is_found_by(&self, finding: &Value) -> bool {
        let is_own = |host: &str| self.hosts.iter().any(|own| format!(".{own}").ends_with(&format!(".{host}")));
        self.has_run_of(finding) && finding["host"].as_str().is_none_or(is_own)
    }
}

impl Replay {
    fn of(month: &Site, level: &str) -> Self {
        let (site, script) = (Site::new(), in_repository("tests/incidents/visibility.py"));
        let [script, events] = [script, month.path("events.jsonl")].map(|path| path.display().to_string());
        site.run_program("python3", &[&script, level, &events, "seen.jsonl"]).ok();
        site.run(&["ingest", "seen.jsonl"]).ok();
        Self(site.json(&["detect", "--dry-run"]).into_iter().filter(|it| severity(it) >= Severity::Medium).collect())
    }

    fn count_found<'i>(&self, incidents: impl IntoIterator<Item = &'i Incident>) -> usize {
        incidents.into_iter().filter(|incident| self.0.iter().any(|it| incident.is_found_by(it))).count()
    }

    /// A case is false if it has a finding about anything but an incident's run.
    fn figures(&self, incidents: &[Incident]) -> Figures {
        let false_cases = |least: Severity| {
            let others = self.0.iter().filter(|it| !incidents.iter().any(|incident| incident.has_run_of(it)));
            others.filter(|it| severity(it) >= least).map(|it| it["case_id"].as_str()).collect::<BTreeSet<_>>().len()
        };
        Figures {
            found: self.count_found(incidents),
            false_cases: false_cases(Severity::Medium),
            false_high: false_cases(Severity::High),
        }
    }
}

fn table(incidents: &[Incident], replays: &[Replay; 4]) -> String {
    let row = |name: String, cell: &dyn Fn(&Replay) -> usize| {
        format!("| {name} | {} |\n", replays.each_ref().map(|replay| cell(replay).to_string()).join(" | "))
    };
    let found = |name: &str, some: Vec<&Incident>| {
        row(format!("{name} ({})", some.len()), &|replay| replay.count_found(some.iter().copied()))
    };
    let mut shapes = BTreeMap::<&str, Vec<_>>::new();
    incidents.iter().for_each(|incident| shapes.entry(&incident.shape).or_default().push(incident));
    let mut table =
        format!("| Shape (incidents) | {} |\n|---|--:|--:|--:|--:|\n", LEVELS.map(|(_, name, _)| name).join(" | "));
    table.extend(shapes.into_iter().map(|(shape, some)| found(shape, some)));
    table.extend([
        found("**All**", incidents.iter().collect()),
        found("Those whose destination or size differs", incidents.iter().filter(|it| it.differs_in_tunnels).collect()),
        row("**False cases**".into(), &|replay| replay.figures(incidents).false_cases),
        row("Of those, `high`".into(), &|replay| replay.figures(incidents).false_high),
    ]);
    table
}

#[test]
#[ignore = "needs Python, and minutes in a debug build"]
fn long_the_published_table_of_incidents_is_what_a_replay_finds() {
    let month = Site::empty();
    month
        .run_program("python3", &["-B", in_repository("tests/incidents/fleet/fleet.py").to_str().unwrap(), ".", SEED])
        .ok();
    let incidents: Vec<Incident> = serde_json::from_str(&month.read("incidents.json")).unwrap();
    let replays = LEVELS.map(|(level, ..)| Replay::of(&month, level));
    let table = table(&incidents, &replays);
    println!("{table}");
    for ((level, _, floor), replay) in LEVELS.iter().zip(&replays) {
        let now = replay.figures(&incidents);
        let holds =
            now.found >= floor.found && now.false_cases <= floor.false_cases && now.false_high <= floor.false_high;
        assert!(holds, "{level}: {now:?} is worse than {floor:?}");
    }
    let page = std::fs::read_to_string(in_repository("docs/detection.md")).unwrap();
    assert!(page.contains(&table), "docs/detection.md has other figures");
}
