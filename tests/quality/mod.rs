//! Measures the detections through the real binary, and prints the tables in `docs/detection.md`.

mod bandwidth;
mod benign;
mod floors;
mod leaks;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use floors::Figures;

/// One line of a table.
struct Measure {
    name: String,
    measured: String,
    figures: Figures,
}

/// How many of each kind were planted, and how many of them found.
#[derive(Default)]
struct Recall(BTreeMap<String, (usize, usize)>);

impl Recall {
    fn add(&mut self, kind: impl Into<String>, found: bool) {
        let (hits, all) = self.0.entry(kind.into()).or_default();
        (*hits, *all) = (*hits + usize::from(found), *all + 1);
    }

    fn totals(&self) -> (usize, usize) {
        self.0.values().fold((0, 0), |(hits, all), (more_hits, more)| (hits + more_hits, all + more))
    }

    fn share(&self) -> f64 {
        self.totals().0 as f64 / self.totals().1 as f64
    }

    fn measure(&self, name: &str) -> Measure {
        let worst =
            self.0.iter().filter(|(_, (hits, all))| hits < all).min_by_key(|(_, (hits, all))| hits * 10_000 / all);
        let figures =
            Figures::Found { all: self.totals(), worst_kind: worst.map_or(self.totals(), |(_, counts)| *counts) };
        let worst = worst
            .filter(|_| self.0.len() > 1)
            .map_or(String::new(), |(kind, (hits, all))| format!("; worst {kind}, {hits} of {all}"));
        let (hits, all) = self.totals();
        Measure {
            name: name.into(),
            measured: format!("{:.1}% ({hits} of {all}{worst})", self.share() * 100.0),
            figures,
        }
    }
}

/// How many cases the findings make.
fn count_cases<'f>(findings: impl IntoIterator<Item = &'f Value>) -> usize {
    let cases = findings.into_iter().map(|it| it["case_id"].as_str().unwrap());
    cases.collect::<BTreeSet<_>>().len()
}

fn is_at_least(finding: &Value, severity: &str) -> bool {
    let parse = |text: &str| text.parse::<tollbook_schemas::Severity>().unwrap();
    parse(finding["severity"].as_str().unwrap()) >= parse(severity)
}

/// Fails where a figure is worse than its floor, and where the published table and the measurement differ at all.
fn check(measures: &[Measure], floors: &[(&str, Figures)]) {
    let rows: String = measures.iter().map(|it| format!("| {} | {} |\n", it.name, it.measured)).collect();
    let table = format!("| Measure | Measured |\n|---|---|\n{rows}\n");
    println!("{table}");
    let regressions = floors::regressions(measures, floors);
    assert!(regressions.is_empty(), "{}", regressions.join("\n"));
    assert!(
        std::fs::read_to_string(crate::support::in_repository("docs/detection.md")).unwrap().contains(&table),
        "docs/detection.md has other figures"
    );
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn long_the_published_false_findings_in_urls_are_what_is_measured() {
    check(&benign::measure(), floors::BENIGN_URLS);
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA, and minutes in a debug build"]
fn long_the_published_figures_for_leaks_in_urls_are_what_is_measured() {
    check(&leaks::measure(), floors::LEAKS);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_the_published_figures_for_uploads_are_what_is_measured() {
    check(&bandwidth::measure(), floors::UPLOADS);
}
