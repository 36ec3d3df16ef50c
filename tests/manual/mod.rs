//! The commands that the README and the manual show, run as they are written.

mod ci_recipe;
mod guides;
mod page;
mod reference;

use jiff::Timestamp;
use serde_json::Value;
use tollbook_simulator::Fleet;

use crate::support::{Site, files_below, in_repository};
use page::{Page, blocks};

/// Where the pages expect it.
const SQUID_LOG: &str = "var/log/squid/access.log";
/// What the pages call a finding.
const FINDING: &str = "3f2b8c1e";

/// A Squid log with incidents in it, and its runs in `logs/runs.jsonl`.
fn site_with_logs() -> Site {
    let site = Site::empty();
    let fleet = Fleet { runs: 100, days: 4, end: Timestamp::now(), seed: 1, all_layers: false, with_incidents: true };
    site.write(SQUID_LOG, std::fs::read(fleet.write(&site.path("logs")).unwrap().squid).unwrap());
    site
}

/// The id of a leak's finding in the default data folder.
fn a_finding(site: &Site) -> String {
    let sql = "SELECT id FROM findings WHERE rule = 'query_exfiltration' ORDER BY id";
    let found: Vec<Value> = site.json(&["sql", sql, "--dir", "tollbook-data"]);
    found[0]["id"].as_str().unwrap()[..FINDING.len()].into()
}

#[test]
fn every_page_that_shows_commands_has_a_test() {
    let tests = files_below(&in_repository("tests/manual")).into_iter().map(std::fs::read_to_string);
    let tests: String = tests.map(Result::unwrap).collect();
    let pages =
        files_below(&in_repository("docs")).into_iter().filter(|it| it.extension().is_some_and(|it| it == "md"));
    for page in pages.map(|path| format!("docs/{}", path.file_name().unwrap().display())) {
        let shows_commands = blocks(&page, "sh").concat().contains("tollbook");
        assert!(!shows_commands || tests.contains(&format!("{page:?}")), "{page}");
    }
}
