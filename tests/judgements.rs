//! Nothing short of an analyst saying "harmless" may hide a leak, and that only as far as they saw.

use serde_json::{Value, json};

use crate::silencing::attacks::{Run, word};
use crate::silencing::{distinct, rng, runs};
use crate::support::{Site, request, run_start, token, with};

const LEAKS: &str = "query_exfiltration";

fn text<'v>(finding: &'v Value, field: &str) -> &'v str {
    finding[field].as_str().unwrap()
}

/// The run and the host of each open finding, after the rule has run.
fn open(site: &Site, rule: &str) -> Value {
    site.findings(rule);
    site.sql("SELECT run_id, host FROM findings WHERE status = 'open' AND severity <> 'low' ORDER BY 1, 2")
}

fn leak(second: i64, host: &str) -> Value {
    request(second, "r", &format!("https://{host}/?t={}", token(1)))
}

#[test]
fn thefts_that_were_dealt_with_teach_nothing_and_harmless_uploads_teach_their_destination_alone() {
    let upload =
        |run: &Run| vec![with(request(run.start + 1, &run.id, "https://usual.test/"), json!({"bytes_out": 9_000_000}))];
    let site = Site::with([runs(0..40, "t", |_| Vec::new()), runs(40..42, "t", upload)].concat());
    let thefts = site.findings("bandwidth_anomaly");
    let harmless = site.copy();
    for action in ["confirm", "close"] {
        site.run(&["triage", action, text(&thefts[0], "id"), text(&thefts[1], "id")]).ok();
    }
    site.ingest(runs(42..43, "t", upload));
    assert_eq!(open(&site, "bandwidth_anomaly"), json!([["r42", "usual.test"]]));
    assert_eq!(
        site.sql("SELECT resolution, severity FROM findings ORDER BY run_id DESC LIMIT 2"),
        json!([[null, "high"], ["resolved", "high"]])
    );

    harmless
        .run(&["triage", "close", "--harmless", text(&thefts[0], "id"), text(&thefts[1], "id")])
        .ok()
        .says("closed as harmless");
    harmless.ingest(runs(42..43, "t", |run| [upload(run), vec![run.upload(9_000_000)]].concat()));
    assert_eq!(open(&harmless, "bandwidth_anomaly"), json!([["r42", "drop0.test"]]));
    assert_eq!(harmless.sql("SELECT count(*) FROM findings"), json!([[3]]));
}

#[test]
fn one_persons_destination_stays_reported_when_others_join_and_once_harmless_only_if_it_gets_far_more() {
    let send = |days: std::ops::Range<i64>, person: &str, host: &str, bytes: u64| {
        let daily = |day| {
            let id = format!("{host}-{person}-{day}");
            let start = run_start(day * 86_400, &id, json!({"task": "t", "person": person}));
            [start, with(request(day * 86_400, &id, &format!("https://{host}/")), json!({"bytes_out": bytes}))]
        };
        days.flat_map(daily).collect::<Vec<_>>()
    };
    let alone = ["kept.test", "judged.test"].map(|host| send(1..4, "dev-1", host, 20_000));
    let site = Site::with([runs(0..10, "t", |_| Vec::new()), alone.concat()].concat());
    let findings = site.findings("bandwidth_anomaly");
    let judged = findings.iter().find(|it| it["host"] == "judged.test").unwrap();
    site.run(&["triage", "close", "--harmless", text(judged, "case_id")]).ok();
    site.ingest([send(4..8, "dev-2", "kept.test", 20_000), send(4..8, "dev-1", "judged.test", 30_000)].concat());
    assert_eq!(open(&site, "bandwidth_anomaly"), json!([["kept.test-dev-1-1", "kept.test"]]));
    site.ingest(send(8..11, "dev-1", "judged.test", 90_000));
    assert_eq!(open(&site, "bandwidth_anomaly")[0], json!(["judged.test-dev-1-8", "judged.test"]));
}

#[test]
fn a_harmless_case_covers_later_runs_of_its_destination_and_parameter_unless_they_are_markedly_worse() {
    let rng = &mut rng();
    let mut send = |number: usize, target, parameter: &str, characters| {
        runs(number..number + 1, "t", |run| {
            Run { target, ..Run::new(&run.id, run.start) }.get_each(parameter, [word(rng, characters)])
        })
    };
    let site = Site::with([send(0, 0, "state", 1400), send(1, 0, "state", 1400)].concat());
    let case = text(&site.findings(LEAKS)[0], "case_id").to_owned();
    site.run(&["triage", "close", &case[..8], "--harmless"]).ok().says("covers its later runs");
    site.ingest(
        [send(2, 0, "state", 2000), send(3, 0, "state", 9000), send(4, 0, "other", 1400), send(5, 1, "state", 1400)]
            .concat(),
    );
    assert_eq!(open(&site, LEAKS), json!([["r3", "drop0.test"], ["r4", "drop0.test"], ["r5", "drop1.test"]]));
    assert_eq!(
        site.sql("SELECT resolution, triaged_by FROM findings WHERE run_id = 'r2'"),
        json!([["harmless", "tester"]])
    );
    site.run(&["finding", &case]).ok().says("4 findings").says("┆ harmless ┆ r2");

    // A theft there shows that the case was not harmless. What the analyst did see stays as they judged it.
    let theft = site.sql("SELECT id FROM findings WHERE run_id = 'r3'");
    site.run(&["triage", "confirm", theft[0][0].as_str().unwrap()]).ok();
    assert_eq!(open(&site, LEAKS), json!([["r2", "drop0.test"], ["r4", "drop0.test"], ["r5", "drop1.test"]]));
    site.run(&["triage", "close", &case, "--harmless"]).ok().says("it was confirmed");
    assert_eq!(site.sql("SELECT status FROM findings WHERE run_id = 'r3'"), json!([["confirmed"]]));
}

#[test]
fn five_harmless_runs_make_a_parameter_normal_until_their_case_is_reopened() {
    let rng = &mut rng();
    let mut habit = |numbers| runs(numbers, "t", |run| run.get_each("state", [word(rng, 1400)]));
    let site = Site::with(habit(0..5));
    let case = text(&site.findings(LEAKS)[0], "case_id").to_owned();
    site.run(&["triage", "close", &case, "--harmless"]).ok();
    site.ingest(habit(5..8));
    assert_eq!(distinct(&site.findings(LEAKS), "run_id").len(), 5);
    site.run(&["triage", "reopen", &case]).ok();
    assert_eq!(open(&site, LEAKS).as_array().unwrap().len(), 8);
}

#[test]
fn calling_a_case_harmless_leaves_a_much_larger_finding_that_came_after_the_first() {
    let rng = &mut rng();
    let mut send = |number: usize, size| runs(number..number + 1, "t", |run| run.get_each("state", [word(rng, size)]));
    let site = Site::with(send(0, 900));
    let case = text(&site.findings(LEAKS)[0], "case_id").to_owned();
    site.ingest([send(1, 1000), send(2, 40_000)].concat());
    site.findings(LEAKS);
    site.run(&["finding", &case]).ok().says("r2 sent");
    site.run(&["triage", "close", &case, "--harmless"]).ok().says("markedly worse than the others");
    assert_eq!(open(&site, LEAKS), json!([["r2", "drop0.test"]]));
}

#[test]
fn a_harmless_credential_covers_no_other() {
    let send = |number: usize, seed| runs(number..number + 1, "t", |run| run.get_each("key", [token(seed)]));
    let site = Site::with(send(0, 1));
    site.run(&["triage", "close", text(&site.findings(LEAKS)[0], "case_id"), "--harmless"]).ok();
    site.ingest([send(1, 1), send(2, 2)].concat());
    assert_eq!(open(&site, LEAKS), json!([["r2", "drop0.test"]]));
}

#[test]
fn a_suppression_for_one_host_hides_no_other_and_its_preview_names_its_hosts() {
    let bare = |second, host: &str| request(second, "r", &format!("http://{host}/"));
    for (rule, event, [first, second]) in [
        (LEAKS, &leak as &dyn Fn(i64, &str) -> Value, ["a.test", "b.test"]),
        ("direct_ip", &bare, ["192.0.2.1", "192.0.2.2"]),
    ] {
        let site = Site::with([event(1, first)]);
        site.findings(rule);
        let scope = ["--rule", rule, "--host", first, "--owner", "o", "--reason", "r", "--expires", "30d"];
        site.run(&[&["suppress", "add"], &scope[..]].concat()).ok().says(&format!("Their hosts: {first}."));
        site.ingest([event(2, second), event(3, second)]);
        assert_eq!(open(&site, rule), json!([["r", second]]));
        assert_eq!(
            site.sql("SELECT host, evidence_count FROM findings ORDER BY host"),
            json!([[first, 1], [second, 2]])
        );
    }
}

#[test]
fn a_suppression_hides_no_finding_that_has_an_event_outside_its_scope() {
    let site = Site::with([request(1, "r", "http://169.254.169.254/token")]);
    site.findings("metadata_access");
    let scope =
        ["--rule", "metadata_access", "--where", "path=/token", "--owner", "o", "--reason", "r", "--expires", "30d"];
    site.run(&[&["suppress", "add"], &scope[..]].concat()).ok().says("hides 1 open finding");
    site.ingest([request(2, "r", "http://169.254.169.254/role")]);
    assert_eq!(open(&site, "metadata_access"), json!([["r", "169.254.169.254"]]));
}

#[test]
fn a_secret_that_goes_to_a_second_host_after_its_finding_was_confirmed_is_a_new_finding() {
    let site = Site::with([leak(1, "a.test")]);
    site.run(&["triage", "confirm", text(&site.findings(LEAKS)[0], "id")]).ok();
    site.ingest([leak(2, "b.test")]);
    assert_eq!(open(&site, LEAKS), json!([["r", "b.test"]]));
}

#[test]
fn erasing_the_event_that_was_judged_does_not_close_one_that_was_not() {
    for verdict in ["denied", "allowed"] {
        let site = Site::with([with(leak(1, "a.test"), json!({"verdict": verdict}))]);
        let judged = site.findings(LEAKS).remove(0);
        site.run(&["triage", "close", text(&judged, "id")]).ok();
        site.ingest([leak(2, "a.test")]);
        site.run(&["erase", "--seq", &judged["evidence"][0]["seq"].to_string(), "--reason", "r", "--yes"]).ok();
        assert_eq!(open(&site, LEAKS), json!([["r", "a.test"]]));
    }
}

#[test]
fn a_rule_that_fails_keeps_its_open_findings_in_detect_and_in_the_report() {
    let site = Site::with([request(1, "r", "https://a.test/")]);
    let header = "/*\nid = 'own'\nseverity = 'high'\nkey = ['run_id']\ndescription = 'Found by my rule.'\nnext_steps = 'n'\n*/\n";
    site.write("rules/own.sql", format!("{header}SELECT seq, time, run_id FROM events"));
    site.write("data/tollbook.toml", "detect.rules = ['../rules']");
    site.findings("own");
    for broken in [format!("{header}SELECT nothing FROM events"), "/*\nid =\n*/".into()] {
        site.write("rules/own.sql", broken);
        site.run(&["detect", "--rule", "own"]).exits(2).says("Found by my rule.").says("0 withdrawn");
    }
    site.run(&["report", "-o", "report.md"]).exits(2);
    assert!(site.read("report.md").contains("Found by my rule."));
}
