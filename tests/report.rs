use serde_json::{Value, json};

use crate::support::{Site, VERIFIER, at, request, run_start, squid_lines, token, with};
use crate::witness::Witness;

const DAY: i64 = 86_400;

fn json_report(site: &Site, flags: &[&str]) -> Value {
    site.run(&[&["report", "-o", "r.json"], flags].concat()).ok();
    serde_json::from_str(&site.read("r.json")).unwrap()
}

/// The outcome of a report's check of that name, and all that it says.
fn checked(report: &Value, name: &str) -> String {
    report["trust"]["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().to_string()
}

pub(crate) fn leak(run_id: &str, seed: u64) -> Value {
    request(seed as i64, run_id, &format!("https://drop-{run_id}.test/?t={}", token(seed)))
}

#[test]
fn a_plain_squid_log_gives_findings_and_says_what_to_turn_on() {
    let site = Site::new();
    let log = squid_lines(0..50).replace("/7 ", &format!("/{} ", token(1))).replace("/8 ", "/search? ");
    site.pipe(&["ingest", "-"], log).ok();
    site.run(&["report", "-o", "r.json"]).ok();
    let report: Value = serde_json::from_str(&site.read("r.json")).unwrap();
    let finding = &report["findings"][0];
    assert_eq!(
        json!([finding["rule"], finding["severity"], finding["details"]["actor"]]),
        json!(["query_exfiltration", "high", "10.0.0.5@2026-02-02T02:35Z"])
    );
    let advice = report["coverage"]["advice"].to_string();
    assert!(
        ["strip_query_terms off", "%>st", "run_start", "policy apply"].iter().all(|remedy| advice.contains(remedy)),
        "{advice}"
    );
    assert_eq!(site.sql("SELECT count(*) FROM findings"), json!([[0]]));
}

#[test]
fn hostile_text_stays_text_and_the_page_loads_nothing() {
    let hostile = "<script>alert(1)</script><img src=x> [a](http://evil.test) www.evil.test\n# heading";
    let site = Site::with([
        run_start(0, hostile, json!({"task": hostile})),
        request(1, hostile, &format!("https://<b>.test/?t={}", token(1))),
    ]);
    for file in ["r.html", "r.md"] {
        site.run(&["report", "-o", file, "--rule", "query_exfiltration"]).ok();
    }
    let (html, markdown) = (site.read("r.html"), site.read("r.md"));
    assert!(html.contains("&lt;script&gt;") && html.contains("<svg") && html.contains("default-src 'none'"));
    assert!(!["<script", "<img", "<b>.test", "<a ", "<link", "url("].iter().any(|text| html.contains(text)));
    let outside_code: String = markdown.split('`').step_by(2).collect();
    assert!(outside_code.contains("\\<script\\>"), "{markdown}");
    assert!(!["](", "\n# heading", "evil", "http:"].iter().any(|text| outside_code.contains(text)), "{markdown}");
    assert!(markdown.contains("`www.evil.test`") && !markdown.contains("&#8288;") && !markdown.contains('\u{2060}'));
}

#[test]
fn a_report_opens_with_the_confirmed_and_puts_trust_in_one_line_unless_it_is_impaired() {
    let site = Site::new();
    site.pipe(&["secrets", "add", "deploy-key"], &token(9)[4..]).ok();
    site.ingest([request(0, "critical", &format!("https://a.test/?t={}", &token(9)[4..])), leak("confirmed", 1)]);
    let findings = site.findings("query_exfiltration");
    let confirmed = findings.iter().find(|it| it["severity"] == "high").unwrap()["id"].as_str().unwrap();
    site.run(&["triage", "confirm", confirmed]).ok();
    let opening_and_rest = || {
        site.run(&["report", "-o", "r.md", "--rule", "query_exfiltration"]).ok();
        let report = site.read("r.md");
        let (opening, rest) = report.split_once("## What needs a decision").unwrap();
        (opening.lines().filter(|line| !line.is_empty()).skip(2).collect::<Vec<_>>().join("\n"), rest.to_owned())
    };
    let (trust, rest) = opening_and_rest();
    assert!(trust.starts_with("**The data can be trusted, within limits.**") && !trust.contains('\n'), "{trust}");
    assert!(["### HIGH", "### CRITICAL", "**Verification**"].map(|text| rest.find(text).expect(text)).is_sorted());

    site.ingest([json!({"time": at(2), "kind": "gap", "layer": "proxy", "dropped": 7})]);
    let (trust, _) = opening_and_rest();
    assert!(
        trust.contains("impaired") && trust.contains("at least 7 events") && !trust.contains("Verification"),
        "{trust}"
    );
}

#[test]
fn an_empty_ledger_has_a_report_and_an_unknown_extension_has_none() {
    let site = Site::new();
    site.run(&["report", "-o", "r.html"]).ok();
    assert!(site.read("r.html").contains("There are no events."));
    site.run(&["report", "-o", "r.pdf"]).exits(2).says(".html, .md or .json");
    site.run(&["report", "-o", "data/ledger/r.html", "--rule", "beacon"]).exits(2).says("stray file");
}

#[test]
fn a_sealed_report_takes_in_late_events_and_sets_its_findings_against_the_last() {
    let site = Site::with([leak("stays", 1), leak("triaged", 2), leak("erased", 3)]);
    let first = json_report(&site, &["--seal"]);
    assert_eq!(json!([first["counts"]["events"], first["counts"]["new_findings"]]), json!([3, 3]));

    let id = site.sql("SELECT id FROM findings WHERE run_id = 'triaged'")[0][0].take();
    site.run(&["triage", "close", id.as_str().unwrap(), "--note", "a drill"]).ok();
    site.run(&["erase", "--run", "erased", "--reason", "asked", "--yes"]).ok();
    let on_time = with(request(0, "quiet", "https://a.test/"), json!({"time": jiff::Timestamp::now()}));
    site.ingest([leak("late", 4), on_time]);
    let second = json_report(&site, &["--seal"]);
    assert_eq!(second["period"]["since"], first["period"]["until"]);
    assert_eq!(
        second["counts"],
        json!({"events": 2, "late_events": 1, "new_findings": 1, "continuing_findings": 1, "closed_findings": 2})
    );
    let findings = second["findings"].as_array().unwrap().iter();
    assert_eq!(
        findings.map(|it| json!([it["run_id"], it["change"], it["settled"]])).collect::<Value>(),
        json!([
            ["stays", "continuing", null],
            ["late", "new", null],
            ["triaged", "closed", "closed as resolved by tester: a drill"]
        ])
    );

    // A rule that did not run has closed nothing, and a source that sent nothing is a warning.
    site.write("data/tollbook.toml", "[detect]\ndisabled = ['query_exfiltration']");
    let third = json_report(&site, &["--seal"]);
    assert_eq!(
        third["counts"],
        json!({"events": 0, "late_events": 0, "new_findings": 0, "continuing_findings": 2, "closed_findings": 0})
    );
    assert_eq!(third["trust"]["confidence"], "impaired");
    assert!(checked(&third, "Collectors").contains("sent nothing for this report"), "{third}");
    assert_eq!(json_report(&site, &["--seal", "--name", "other"])["counts"]["events"], 4);
}

#[test]
fn verify_accepts_a_sealed_report_also_after_pruning_and_no_other_file() {
    let site = Site::with([leak("r1", 1)]);
    site.run(&["report", "--seal"]).exits(2).says("has no destination");
    site.run(&["report", "--seal", "-o", "r.html", "--rule", "beacon"]).exits(2).says("cannot be used with");
    site.run(&["report", "--seal", "-o", "r.html"]).ok();
    site.run(&["report", "-o", "unsealed.html", "--rule", "beacon"]).ok();
    site.write("changed.html", site.read("r.html").replace("query_exfiltration", "query_exfiltratioN"));
    site.run(&["prune", "--older-than", "0s", "--yes"]).ok();

    site.run(&["verify", "--report", "r.html", "--key", "vkey"]).ok().says("SEALED: r.html");
    site.run_program(VERIFIER, &["data", "--report", "r.html", "--key", "vkey"]).ok();
    site.run(&["verify", "--report", "r.html"]).exits(3).says("no key was given");
    for file in ["changed.html", "unsealed.html"] {
        site.run(&["verify", "--report", file, "--key", "vkey"]).exits(1).says("NOT SEALED");
    }
    site.write("other.vkey", Site::new().read("vkey"));
    site.run(&["verify", "--report", "r.html", "--key", "other.vkey"]).exits(1).says("NOT CHECKED");
}

#[test]
fn the_checks_on_trust_tell_of_witnesses_gaps_and_what_was_visible() {
    let (site, home) = (Site::new(), Site::empty());
    let [present, absent] = ["w1.test", "w2.test"].map(|name| Witness::start(&home, name, &site));
    let both = present.setting() + &absent.setting();
    site.write("data/tollbook.toml", present.setting());
    site.ingest([with(request(0, "r", "https://a.test/?q=1"), json!({"bytes_out": 10}))]);
    let whole = json_report(&site, &["--seal", "--key", "vkey"]);
    assert_eq!(whole["trust"]["confidence"], "good", "{}", whole["trust"]);

    let tunnel = json!({"time": at(1), "kind": "http", "layer": "proxy", "method": "CONNECT", "host": "b.test"});
    site.ingest([tunnel, json!({"time": at(2), "kind": "gap", "layer": "proxy", "dropped": 7})]);
    site.write("data/tollbook.toml", both);
    let flawed = json_report(&site, &[]);
    for (check, words) in [
        ("Verification", "limited"),
        ("Witnesses", "w2.test has cosigned nothing"),
        ("Gaps", "at least 7 events"),
        ("Visibility", "visible in 50% of 2 requests"),
    ] {
        assert!(checked(&flawed, check).contains(words), "{}", flawed["trust"]);
    }
    assert_eq!(flawed["trust"]["confidence"], "impaired");
}

#[test]
fn a_report_has_baselines_unexpected_hosts_advice_and_expiring_suppressions() {
    let run = |day: i64, bytes: i64| {
        let (id, sent) = (format!("r{day}"), json!({"bytes_out": bytes}));
        [
            run_start(day * DAY, &id, json!({"task": "build"})),
            with(request(day * DAY + 1, &id, "https://a.test/"), sent),
        ]
    };
    let site = Site::with((0..9).flat_map(|day| run(day, 1000 + day)));
    site.write("policy.toml", "allow = [{ host = 'a.test' }, { host = 'unused.test' }]");
    site.run(&["policy", "apply", "policy.toml", "--since", "2026-01-01"]).ok();
    let suppress = ["suppress", "add", "--rule", "beacon", "--task", "build", "--owner", "dev-17", "--reason", "polls"];
    for expires in ["3d", "90d"] {
        site.run(&[&suppress[..], &["--expires", expires]].concat()).ok();
    }
    let denied = with(request(9 * DAY + 1, "r9", "https://denied.test/"), json!({"verdict": "denied"}));
    site.ingest(run(9, 50_000).into_iter().chain([request(9 * DAY + 1, "r9", "https://new.test/"), denied]));

    let report = json_report(&site, &["--since", &at(9 * DAY)]);
    assert_eq!(report["upload_baseline"], json!([{"start": at(9 * DAY + 1), "median": 1004, "upper": 1007}]));
    let upload = &report["task_uploads"][0];
    assert_eq!(json!([upload["run_id"], upload["bytes_out"], upload["earlier_runs"]]), json!(["r9", 50_000, 9]));
    assert_eq!(upload["median"], 1004);
    assert_eq!(
        report["unexpected_hosts"],
        json!([{"task": "build", "hosts": 2, "new": 2, "refused": 1, "examples": ["denied.test", "new.test"]}])
    );
    assert_eq!(report["expiring_suppressions"].as_array().unwrap().len(), 1);
    site.run(&["report", "-o", "r.html"]).ok();
    let page = site.read("r.html");
    let places = [
        "<h2>What needs a decision",
        "<h2>Allowlist advice",
        "allowed nothing in",
        "dev-17: polls",
        "<h2>Checks on the data",
    ];
    assert!(places.map(|text| page.find(text).expect(text)).is_sorted());
}

#[test]
fn an_event_from_a_wrong_clock_is_counted_and_does_not_flatten_the_charts() {
    let site = Site::with([0, 60, 120, 9000 * DAY].map(|second| request(second, "r", "https://a.test/")));
    let report = json_report(&site, &["--rule", "beacon"]);
    assert_eq!(
        json!([report["counts"]["events"], report["uncharted_events"], report["bucket_seconds"]]),
        json!([4, 1, 10])
    );
}

#[test]
fn a_report_is_not_good_if_a_rule_is_off_replaced_or_retuned_and_names_the_file_that_did_it() {
    let site = Site::with([leak("r", 1)]);
    let rule = |id: &str| {
        let header = "severity = 'low'\nkey = []\ndescription = 'd'\nnext_steps = 'n'";
        site.write(
            &format!("data/{id}/own.sql"),
            format!("/*\nid = '{id}'\n{header}\n*/\nSELECT seq, time FROM events WHERE false"),
        );
        format!("detect.rules = ['{id}']")
    };
    for (configuration, confidence, change) in [
        ("settings.beacon.min_calls = 10".into(), "good", Value::Null),
        (rule("own"), "good", json!("added")),
        ("settings.beacon.min_calls = 9999".into(), "limited", json!("retuned")),
        (rule("secret_scan"), "limited", json!("replaced")),
        ("detect.disabled = ['query_exfiltration']".into(), "limited", json!("off")),
    ] {
        site.write("data/tollbook.toml", &configuration);
        let report = json_report(&site, &[]);
        let check = checked(&report, "Detections");
        assert!(check.contains(&format!("\"confidence\":\"{confidence}\"")), "{configuration}: {check}");
        assert_eq!(
            (&report["overrides"][0]["change"], check.contains("data/tollbook.toml")),
            (&change, !change.is_null())
        );
    }
    site.run(&["report", "-o", "r.html"]).ok().says("Switched off by");
    assert!(site.read("r.html").contains("tollbook.toml: query_exfiltration."));
}

#[test]
fn witnesses_that_a_copy_names_itself_are_not_called_good() {
    let (site, home) = (Site::new(), Site::empty());
    let witness = Witness::start(&home, "w1.test", &site);
    site.write("data/tollbook.toml", witness.setting());
    site.write("reviewer.toml", witness.setting());
    site.ingest([request(0, "r", "https://a.test/")]);
    let witnesses =
        |flags: &[&str]| checked(&json_report(&site, &[&["--rule", "beacon"], flags].concat()), "Witnesses");
    let own = witnesses(&[]);
    assert!(own.contains("\"limited\"") && own.contains("Their keys come from data/tollbook.toml"), "{own}");
    assert!(witnesses(&["--config", "reviewer.toml"]).contains("\"good\""));
}
