//! The demo in a real browser.

use serde_json::json;

use super::Console;
use crate::support::{Ran, Site, TOLLBOOK, VERIFIER, in_repository};

#[test]
#[ignore = "needs chromium, and python3 with playwright"]
fn in_chromium_an_analyst_goes_from_the_overview_to_a_finding_and_its_run_suppresses_it_and_downloads_evidence() {
    let site = Site::empty();
    let demo = Ran::from(site.command(TOLLBOOK).env_remove("TOLLBOOK_DIR").arg("demo").output().unwrap()).ok().out;
    let mut suggested = site.command("sh");
    suggested.args(["-c", &format!("exec {} --listen 0", demo.lines().last().unwrap())]);
    let console = Console::under(&site, suggested);
    let script = in_repository("tests/console/browse.py");
    site.run_program("python3", &[script.to_str().unwrap(), &console.link, TOLLBOOK]).ok();

    for (file, shown) in [("finding.json", "search.docs.example"), ("run.json", "task=review-pr")] {
        let anchors = ["--key", "tollbook-demo/ledger.vkey", "--checkpoint", "tollbook-demo/kept.checkpoint"];
        site.run_program(VERIFIER, &[&[file], &anchors[..]].concat()).ok().says("PROVED").says(shown);
    }
    let judged = "SELECT rule, status, triaged_by, note FROM findings WHERE status <> 'open' ORDER BY 1";
    assert_eq!(
        json!(site.json(&["--dir", "tollbook-demo/data", "sql", judged])),
        json!([
            {"rule": "direct_ip", "status": "acknowledged", "triaged_by": "tester", "note": "looking"},
            {"rule": "metadata_access", "status": "confirmed", "triaged_by": "tester", "note": "typed before lunch"},
            {"rule": "query_exfiltration", "status": "suppressed", "triaged_by": null, "note": null},
        ])
    );
    assert_eq!(site.read("query.csv"), "layer\nebpf\nproxy\nvmm\n");
}
