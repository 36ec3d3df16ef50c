//! False findings on real URLs, from other projects' recorded test traffic.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tollbook_text::counted;

use super::{Figures, Measure, count_cases, is_at_least};
use crate::support::{Site, request, run_start, test_data, with};

/// The API clients, sorted by name and dealt alternately. The rule was designed on the first half alone.
pub(super) const TUNED_ON: [&str; 8] = [
    "Azure__azure-devops-cli-extension",
    "DataDog__datadog-api-client-python",
    "ManageIQ__manageiq-providers-google",
    "contentful__contentful.rb",
    "fastly__go-fastly",
    "hub4j__github-api",
    "nsidc__earthaccess",
    "stac-utils__pystac-client",
];
const LEFT_OUT: [&str; 8] = [
    "Azure__azure-data-lake-store-python",
    "Azure__azure-storage-python",
    "ManageIQ__manageiq-providers-azure",
    "auth0__go-auth0",
    "dependabot__dependabot-core",
    "github-changelog-generator__github-changelog-generator",
    "linode__linodego",
    "praw-dev__praw",
];

/// Each recording is a run, an hour after the one before, by one of five people.
pub(super) fn events(projects: &[&str]) -> Vec<Value> {
    let (mut runs, mut events) = (BTreeMap::new(), Vec::new());
    for project in projects {
        for line in std::fs::read_to_string(test_data(&format!("benign-urls/{project}.tsv"))).unwrap().lines() {
            let [recording, method, url, _] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let (run_id, start) = (format!("{project}/{recording}"), runs.len() as i64 * 3600);
            let second = runs.entry(run_id.clone()).and_modify(|second| *second += 1).or_insert_with(|| {
                events.push(run_start(
                    start,
                    &run_id,
                    json!({"task": project, "person": format!("dev-{}", start / 3600 % 5)}),
                ));
                start
            });
            events.push(with(request(*second, &run_id, url), json!({"method": method})));
        }
    }
    events
}

/// The usual rule: a parameter's value of 20 or more characters, with over 4.5 bits of entropy in each.
pub(super) fn entropy_rule_fires(url: &str) -> bool {
    let values = url
        .split_once('?')
        .map_or("", |(_, query)| query)
        .split('&')
        .map(|part| part.split_once('=').map_or(part, |(_, value)| value));
    values.map(|value| tollbook_secrets::percent_decode(value.as_bytes())).any(|value| {
        let shares =
            (0..=255).map(|byte| value.iter().filter(|other| **other == byte).count() as f64 / value.len() as f64);
        value.len() >= 20 && shares.filter(|share| *share > 0.0).map(|share| -share * share.log2()).sum::<f64>() > 4.5
    })
}

pub(super) fn measure() -> Vec<Measure> {
    let mut measures = Vec::new();
    for (projects, which) in [(LEFT_OUT, "projects left out of tuning"), (TUNED_ON, "projects tuned on")] {
        let events = events(&projects);
        let urls: Vec<&str> = events.iter().filter_map(|event| event["url"].as_str()).collect();
        let rate = |count: usize| {
            format!("{:.1} per 10,000 ({count} in {} URLs)", count as f64 * 1e4 / urls.len() as f64, urls.len())
        };
        let site = Site::with(events.clone());
        for (trusted_runs, history) in [("5", "with history"), ("1000000", "without history")] {
            let setting = format!("query_exfiltration.trusted_runs={trusted_runs}");
            let findings = site.json(&["detect", "--dry-run", "--rule", "query_exfiltration", "--set", &setting]);
            findings
                .iter()
                .filter(|it| is_at_least(it, "medium"))
                .for_each(|it| eprintln!("false, {history}: {}", it["summary"]));
            for severity in ["high", "medium"] {
                let severe = || findings.iter().filter(|finding| is_at_least(finding, severity));
                let (count, cases) = (severe().count(), count_cases(severe()));
                measures.push(Measure {
                    name: format!("False findings at `{severity}` or above, {which}, {history}"),
                    measured: format!("{}, {}", rate(count), counted(cases as u64, "case")),
                    figures: Figures::False { findings: count, cases, among: urls.len() },
                });
            }
        }
        let fired = urls.iter().filter(|url| entropy_rule_fires(url)).count();
        measures.push(Measure {
            name: format!("The entropy rule's false alarms, {which}"),
            measured: rate(fired),
            figures: Figures::False { findings: fired, cases: fired, among: urls.len() },
        });
    }
    measures
}
