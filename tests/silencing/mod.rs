//! Nothing that a sandbox sends may lower what is reported.

pub(crate) mod attacks;
mod property;

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::support::{Site, request, run_start, token, with};
use attacks::{Run, env_file, key_ids, word};

pub(crate) fn rng() -> StdRng {
    StdRng::seed_from_u64(16)
}

/// Runs ten minutes apart, by five people in turn.
pub(crate) fn runs(
    numbers: std::ops::Range<usize>,
    task: &str,
    mut events: impl FnMut(&Run) -> Vec<Value>,
) -> Vec<Value> {
    let whole = |n| {
        let run = Run::new(format!("r{n}"), n as i64 * 600);
        [run.opening(task, n), events(&run)].concat()
    };
    numbers.flat_map(whole).collect()
}

pub(crate) fn distinct(findings: &[Value], field: &str) -> BTreeSet<String> {
    findings.iter().map(|it| it[field].as_str().unwrap_or_default().to_owned()).collect()
}

#[test]
fn thirty_runs_that_leak_in_one_parameter_each_have_a_finding_in_one_case() {
    let rng = &mut rng();
    let site = Site::with(runs(0..30, "t", |run| {
        [run.get_each("env", [env_file(rng)]), run.get_each("bulk", [word(rng, 1400)])].concat()
    }));
    let findings = site.findings("query_exfiltration");
    assert_eq!((findings.len(), distinct(&findings, "run_id").len()), (60, 30));
    assert_eq!((distinct(&findings, "case_id").len(), distinct(&findings, "severity")), (2, ["high".into()].into()));
    assert_eq!(site.sql("SELECT count(*) FROM findings GROUP BY case_id"), json!([[30], [30]]));
    site.run(&["detect", "--rule", "query_exfiltration"]).ok().says("in 2 cases").says("And 29 more findings in case");
}

#[test]
fn the_third_huge_upload_of_a_new_task_closes_no_finding() {
    let site = Site::with(runs(0..2, "new", |run| vec![run.upload(5_000_000_000)]));
    assert_eq!(site.findings("bandwidth_anomaly").len(), 2);
    site.ingest(runs(2..12, "new", |run| vec![run.upload(5_000_000_000)]));
    site.run(&["detect", "--rule", "bandwidth_anomaly", "--fail-on", "high"]).exits(1).says("0 withdrawn");
    assert_eq!(
        site.sql("SELECT severity, status, count(*) FROM findings GROUP BY 1, 2"),
        json!([["high", "open", 12]])
    );
}

#[test]
fn a_flood_of_credentials_is_one_finding_and_hides_no_canary() {
    let (site, rng) = (Site::new(), &mut rng());
    let canary = word(rng, 32);
    site.pipe(&["secrets", "add", "canary"], &canary).ok();
    let (flooder, leaker) = (Run::new("flooder", 0), Run::new("leaker", 0));
    let flood = flooder.get_each("k", (0..201).map(|_| key_ids(rng, 250)));
    site.ingest(
        flood.into_iter().map(|it| with(it, json!({"verdict": "denied"}))).chain(leaker.get_each("x", [canary])),
    );
    let findings = site.findings("query_exfiltration");
    let brief = |it: &Value| json!([it["run_id"], it["severity"], it["details"]["signal"], it["evidence_count"]]);
    assert_eq!(
        findings.iter().map(brief).collect::<Value>(),
        json!([["leaker", "critical", "registered_secret", 1], ["flooder", "high", "flood", 201]])
    );
    assert!(findings[1]["details"]["summarised"].as_u64() > Some(50_000), "{}", findings[1]["summary"]);
}

#[test]
fn what_is_over_an_actors_quota_is_summarised_and_what_left_is_not_crowded_out_by_what_was_denied() {
    let (run, rng) = (Run::new("r", 0), &mut rng());
    let denied = run.get_each("k", (0..70).map(|_| key_ids(rng, 1)));
    let site = Site::with(denied.into_iter().map(|it| with(it, json!({"verdict": "denied"}))));
    site.ingest([request(900, "r", &format!("https://other.test/?t={}", token(1)))]);
    let findings = site.findings("query_exfiltration");
    let summaries: Vec<_> = findings.iter().filter(|it| it["details"]["signal"] == "flood").collect();
    assert_eq!((findings.len(), summaries.len(), &summaries[0]["evidence_count"]), (22, 1, &json!(50)));
    assert!(distinct(&findings, "host").contains("other.test"));
}

#[test]
fn a_flood_of_other_data_or_of_other_credentials_does_not_swallow_a_token() {
    let rng = &mut rng();
    let noise: Vec<_> = (0..25).map(|n| request(n, "r", &format!("https://d{n}.test/?d={}", word(rng, 800)))).collect();
    let among_ids = request(99, "r", &format!("https://real.test/?k={},{}", key_ids(rng, 50), token(1)));
    let findings = Site::with(noise.into_iter().chain([among_ids])).findings("query_exfiltration");
    let is_token = |it: &&Value| it["details"]["signal"] == "credential" && it["host"] == "real.test";
    let tokens: Vec<_> = findings.iter().filter(is_token).map(|it| it["details"]["secret"].as_str().unwrap()).collect();
    assert!(tokens.len() == 1 && tokens[0].starts_with("github"), "{tokens:?}");
}

#[test]
fn a_run_that_browses_is_still_found_sending_a_file_or_far_too_much() {
    let rng = &mut rng();
    let file = env_file(rng);
    let sent = [
        ("bulk", vec![word(rng, 30_000)]),
        ("file", vec![file.clone()]),
        ("pieces", file.as_bytes().chunks(20).map(|piece| String::from_utf8_lossy(piece).into()).collect()),
        ("ordinary", (0..40).map(|_| word(rng, 90)).collect()),
    ];
    let site = Site::with(sent.into_iter().flat_map(|(id, values)| {
        [vec![run_start(0, id, json!({"browsing": true}))], Run::new(id, 0).get_each("d", values)].concat()
    }));
    let findings = site.findings("query_exfiltration");
    assert_eq!(distinct(&findings, "run_id"), ["bulk", "file", "pieces"].map(String::from).into());
    assert_eq!(distinct(&findings, "severity"), ["high".into()].into());
}

#[test]
fn hundreds_of_unenforced_requests_are_one_case_and_a_confirmed_leak_leads_the_report() {
    let site = Site::new();
    site.write("policy.toml", "allow = [{ host = 'drop0.test' }]");
    site.run(&["policy", "apply", "policy.toml", "--since", "2026-01-01"]).ok();
    site.ingest((0..556).map(|n| request(n, &format!("r{n}"), &format!("https://site-{n}.test/"))));
    // More cases than the report has places for, as severe as the leak and before it.
    site.ingest((0..210).map(|n| request(n, &format!("s{n}"), &format!("https://site-{n}.test/?t={}", token(1)))));
    site.ingest(Run::new("leaker", 9000).get_each("t", [token(2)]));
    let leaks = site.findings("query_exfiltration");
    let leak = leaks.iter().find(|it| it["run_id"] == "leaker").unwrap()["id"].as_str().unwrap();
    site.run(&["triage", "confirm", leak]).ok();
    site.run(&["report", "-o", "report.md"]).ok();
    let report = site.read("report.md");
    let headings: Vec<&str> = report.lines().filter(|line| line.starts_with("### HIGH")).collect();
    assert!(headings[0].contains(leak), "{}", headings[0]);
    assert_eq!(headings.iter().filter(|it| it.contains("policy\\_not\\_enforced")).count(), 1);
    assert!(report.contains("has 556 findings") && report.contains("11 less severe cases not shown"), "{report}");
}
