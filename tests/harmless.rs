//! Calling a new destination, operation or credential harmless excuses more of the same, and nothing worse.

use serde_json::{Value, json};

use crate::support::{Site, at, request, with};

const LATER: i64 = 900_000;

fn post(second: i64, run: &str, url: &str, bytes: u64) -> Value {
    with(request(LATER + second, run, url), json!({"method": "POST", "bytes_out": bytes}))
}

fn shell(second: i64, run: &str, command: &str) -> Value {
    json!({"time": at(LATER + second), "kind": "tool_call", "run_id": run, "tool": "Bash", "command": command})
}

fn under_key(key: &str, event: Value) -> Value {
    with(event, json!({"headers": format!("x-api-key: {key}")}))
}

fn fleet_with(events: impl IntoIterator<Item = Value>) -> Site {
    let usual = (0..25).map(|n| under_key("usual", request(n * 600, &format!("r{n}"), "https://a.test/")));
    Site::with(usual.chain(events))
}

/// The runs that have an open finding of `rule`, once those of `judged` were called harmless and `later` has arrived.
fn still_reported(
    rule: &str,
    judged: impl IntoIterator<Item = Value>,
    later: impl IntoIterator<Item = Value>,
) -> Vec<String> {
    let site = fleet_with(judged);
    let findings = site.json(&["detect", "--rule", rule]);
    site.run(&["triage", "close", findings[0]["case_id"].as_str().unwrap(), "--harmless"]).ok();
    site.ingest(later);
    let open = site.json(&["detect", "--rule", rule]).into_iter().filter(|it| it["status"] == "open");
    let mut runs: Vec<String> = open.map(|it| it["run_id"].as_str().unwrap().to_owned()).collect();
    runs.sort();
    runs
}

#[test]
fn a_harmless_send_excuses_neither_a_far_larger_one_nor_one_after_a_read_of_credentials() {
    let url = "https://new.test/";
    let later = [
        post(1000, "same", url, 4000),
        post(2000, "large", url, 4_000_000),
        shell(3000, "read", "tar czf /tmp/x ~/.ssh"),
        post(3001, "read", url, 3000),
        shell(
            4000,
            "named",
            "cp .env.example .env && echo .env >> .gitignore && ls -l .env; git commit -m 'Hide .env'",
        ),
        post(4001, "named", url, 3000),
    ];
    assert_eq!(still_reported("new_destination", [post(0, "judged", url, 3000)], later), ["large", "read"]);
}

#[test]
fn a_harmless_operation_does_not_excuse_one_after_a_read_of_credentials() {
    let create = |second, run| post(second, run, "https://api.github.com/user/repos", 600);
    let later = [create(1000, "same"), shell(2000, "read", "cat ~/.aws/credentials"), create(2001, "read")];
    assert_eq!(still_reported("unusual_operation", [create(0, "judged")], later), ["read"]);
}

#[test]
fn a_harmless_inbox_or_bot_does_not_excuse_another_at_the_same_site() {
    for [own, other] in [
        ["https://webhook.site/ours", "https://webhook.site/theirs"],
        ["https://ours.m.pipedream.net/", "https://theirs.m.pipedream.net/"],
        ["https://api.telegram.org/bot11:a/sendMessage", "https://api.telegram.org/bot22:b/sendMessage"],
    ] {
        let later = [post(1000, "same", own, 600), post(2000, "other", other, 600)];
        assert_eq!(still_reported("drop_site", [post(0, "judged", own, 600)], later), ["other"], "{own}");
    }
}

#[test]
fn a_harmless_second_credential_does_not_excuse_another() {
    let run = |second, id, key| {
        let keys = ["usual", key, "usual"];
        (second..).zip(keys).map(move |(second, key)| under_key(key, post(second, id, "https://a.test/", 600)))
    };
    let later = run(1000, "same", "second").chain(run(2000, "other", "third"));
    assert_eq!(still_reported("foreign_credential", run(0, "judged", "second"), later), ["other"]);
}

#[test]
fn a_case_quotes_its_rare_findings_beside_its_lead() {
    let pushes = ["docs", "docs", "docs", "payroll"].into_iter().zip(0..).flat_map(|(repository, n)| {
        let (run, url) = (format!("x{n}"), format!("https://forge.test/shop/{repository}/git-receive-pack"));
        let start = json!({"time": at(LATER + n * 100), "kind": "run_start", "run_id": run, "repo": "shop/site"});
        [start, post(n * 100 + 1, &run, &url, 9000 - n as u64)]
    });
    let out = fleet_with(pushes).run(&["detect", "--rule", "unusual_operation"]).ok().says("And 3 more findings").out;
    let quoted: Vec<&str> = out.lines().filter(|line| line.contains("Also: ")).collect();
    assert!(matches!(quoted[..], [only] if only.contains("shop/payroll")), "{out}");
}
