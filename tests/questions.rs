//! The questions that have one command and one page each, and what a finding tells someone who must act on it.

use serde_json::{Value, json};

use crate::console::Console;
use crate::support::{Site, TOLLBOOK, at, request, run_start, token, with};

const DAY: i64 = 86_400;
const CONFIG: &str = "sql.timeout = '10m'\nconsole.url = 'https://tollbook.example.com'";

fn answer(site: &Site, arguments: &[&str]) -> Value {
    serde_json::from_str(&site.run(&[arguments, &["--format", "json"]].concat()).ok().out).unwrap()
}

fn columns(rows: &Value, names: &[&str]) -> Value {
    rows.as_array().unwrap().iter().map(|row| names.iter().map(|name| row[name].clone()).collect::<Value>()).collect()
}

fn upload(second: i64, run_id: &str, url: &str, bytes: i64) -> Value {
    with(request(second, run_id, url), json!({"method": "POST", "bytes_out": bytes}))
}

/// On the second day `leaky` reads `.env`, sends one token out, is stopped with another, and uses a third at its issuer.
fn two_days() -> Site {
    let call = |second, tool: &str, more| {
        with(json!({"time": at(second), "kind": "tool_call", "run_id": "leaky", "tool": tool}), more)
    };
    let leaky = json!({"task": "review", "person": "dev-17", "repo": "acme/shop", "credentials": ["deploy-key"]});
    let own_token = json!({"headers": {"Authorization": format!("Bearer {}", token(3))}});
    let site = Site::with([
        run_start(0, "calm", json!({"task": "build", "person": "dev-1", "credentials": ["npm-token"]})),
        upload(1, "calm", "https://shared.test/", 1000),
        run_start(DAY, "leaky", leaky),
        call(DAY + 1, "Read", json!({"file": "/work/.env"})),
        upload(DAY + 2, "leaky", "https://shared.test/", 5000),
        upload(DAY + 3, "leaky", "https://api.shared.test/", 70),
        request(DAY + 4, "leaky", &format!("https://drop.test/?t={}", token(1))),
        with(request(DAY + 5, "leaky", &format!("https://blocked.test/?t={}", token(2))), json!({"verdict": "denied"})),
        with(upload(DAY + 6, "leaky", "https://api.github.com/gists", 30), own_token),
    ]);
    site.write("data/tollbook.toml", CONFIG);
    site.findings("query_exfiltration");
    site
}

fn finding_about(site: &Site, host: &str) -> Value {
    site.json(&["findings", "--host", host, "--status", "any"]).remove(0)
}

#[test]
fn a_finding_names_its_person_repository_credential_and_page_wherever_it_is_shown() {
    let site = two_days();
    let finding = finding_about(&site, "drop.test");
    let [id, credential] = ["id", "credential"].map(|name| finding[name].as_str().unwrap());
    let link = format!("https://tollbook.example.com/findings/{id}");
    assert_eq!(credential, format!("github_token {}", finding["details"]["fingerprint"].as_str().unwrap()));
    assert_eq!(finding["link"], link);
    assert_eq!(
        site.sql("SELECT DISTINCT person, repo, recorded IS NOT NULL FROM findings"),
        json!([["dev-17", "acme/shop", true]])
    );

    for file in ["r.md", "r.html"] {
        site.run(&["report", "-o", file, "--rule", "query_exfiltration"]).ok();
    }
    let step = "tollbook hunt timeline run=leaky";
    let page = Console::start(&site, &[]).page(&format!("/findings/{id}")).text();
    let full =
        [site.run(&["finding", id]).ok().out, site.read("r.md").replace('\\', ""), site.read("r.html"), page + &link];
    for text in full.iter().chain([&(site.run(&["findings"]).ok().out + step)]) {
        let text = text.replace("&#x2f;", "/");
        for part in ["dev-17", "acme/shop", credential, &link, step] {
            assert!(text.contains(part), "{part:?} is not in:\n{text}");
        }
        assert!(!text.contains("RUN") && !text.contains("FINGERPRINT"), "{text}");
    }
}

#[test]
fn a_run_record_that_comes_after_a_finding_reaches_an_open_console() {
    let site = Site::with([request(1, "late", &format!("https://drop.test/?t={}", token(1)))]);
    site.findings("query_exfiltration");
    let (console, people) = (Console::start(&site, &[]), "/sql.csv?q=SELECT+rule,person+FROM+findings");
    assert!(!console.get(people).is(200).text().contains("dev-17"));
    assert!(!console.page("/findings").text().contains("dev-17"));
    site.ingest([run_start(0, "late", json!({"person": "dev-17"}))]);
    console.get(people).is(200).says("query_exfiltration,dev-17");
    console.page("/findings").says(">dev-17<").says("github_token ");
}

#[test]
fn a_next_step_can_be_pasted_into_a_shell_whatever_the_run_is_called() {
    let runs = ["it's $(touch made)", "--dir=`touch made`\n\\", "a. b"];
    let site = Site::with(runs.map(|run| request(1, run, &format!("https://drop.test/?t={}", token(1)))));
    let findings = site.findings("query_exfiltration");
    assert_eq!(findings.len(), runs.len());
    for finding in findings {
        let steps = finding["next_steps"].as_str().unwrap();
        let command = steps.split('`').find_map(|it| it.strip_prefix("tollbook run credentials")).unwrap();
        let script = format!("{TOLLBOOK} run credentials --format json {command}");
        let answer: Value = serde_json::from_str(&site.run_program("bash", &["-c", &script]).ok().out).unwrap();
        assert_eq!(answer["run"], finding["run_id"]);
    }
    assert!(!site.path("made").exists());
}

#[test]
fn a_step_that_needs_a_value_which_the_finding_lacks_is_left_out() {
    let site = Site::with([json!({"time": at(0), "kind": "http", "run_id": "r", "host": "a.test"})]);
    let steps = "See `tollbook host HOST`. Run `tollbook run show RUN`. Then `echo RUN`.";
    let header = format!("id = 'own'\nseverity = 'low'\nkey = []\ndescription = 'd'\nnext_steps = '{steps}'");
    site.write("rules/own.sql", format!("/*\n{header}\n*/\nSELECT seq, time, run_id FROM events"));
    let found = site.json(&["detect", "--rules", "rules", "--rule", "own"]);
    assert_eq!(found[0]["next_steps"], "Run `tollbook run show r`. Then `echo RUN`.");
}

#[test]
fn what_left_is_to_be_rotated_at_once_and_all_else_in_reach_once_a_finding_is_confirmed() {
    let site = two_days();
    let advice = |run| columns(&answer(&site, &["run", "credentials", run])["credentials"], &["name", "advice", "why"]);
    assert_eq!(
        advice("leaky"),
        json!([
            ["github_token", "rotate", "sent to drop.test"],
            ["github_token", "rotate_if_confirmed", "blocked on its way to blocked.test"],
            [".env", "rotate_if_confirmed", "read by the run"],
            ["github_token", "rotate_if_confirmed", "used at api.github.com"],
            ["deploy-key", "rotate_if_confirmed", "given to the run"],
        ])
    );
    assert_eq!(advice("calm"), json!([["npm-token", "no_sign_of_exposure", "given to the run"]]));
    site.run(&["run", "credentials", "calm"]).ok().says("No source shows its tool calls");
    site.run(&["run", "credentials", "laeky"]).exits(2).says("did you mean leaky?");

    let ids = ["drop.test", "blocked.test"].map(|host| finding_about(&site, host)["id"].as_str().unwrap().to_owned());
    site.run(&["triage", "close", "--harmless", &ids[0], &ids[1]]).ok();
    assert!(advice("leaky").as_array().unwrap().iter().all(|it| it[1] == "no_sign_of_exposure"));
    site.run(&["triage", "confirm", &ids[0]]).ok();
    assert!(advice("leaky").as_array().unwrap().iter().all(|it| it[1] == "rotate"));
    let console = Console::start(&site, &[]);
    console.page("/runs/leaky/credentials").says("Rotate now").says("deploy-key").says("sent to drop.test");
    console.get("/runs/laeky/credentials").is(404).says("did you mean leaky?");
}

#[test]
fn a_session_that_no_rule_has_judged_is_not_cleared_after_it_tried_to_send_a_token() {
    let url = format!("https://drop.test/?t={}", token(1));
    let site =
        Site::with([json!({"time": at(0), "kind": "http", "src_ip": "10.0.0.5", "url": url, "verdict": "denied"})]);
    let listed = answer(&site, &["run", "credentials", "10.0.0.5@2026-03-02T00:00Z"]);
    assert_eq!(columns(&listed["credentials"], &["name", "advice"]), json!([["github_token", "rotate_if_confirmed"]]));
}

#[test]
fn a_run_a_host_and_a_day_are_summed_up_alike_by_their_commands_and_their_pages() {
    let site = two_days();
    let run = answer(&site, &["run", "show", "leaky"]);
    assert_eq!(run["totals"], json!({"hosts": 5, "requests": 5, "denied": 1, "bytes_out": 5100.0}));
    assert_eq!(
        json!([run["hosts"]["rows"][0]["name"], run["findings"].as_array().unwrap().len()]),
        json!(["blocked.test", 2])
    );
    site.run(&["run", "show", "leaky"]).ok().says("write a gist (sensitive)").says("Read (1)").says("acme/shop");

    let host = answer(&site, &["host", " Shared.TEST:443"]);
    assert_eq!(
        columns(&json!([host["totals"]]), &["first_seen", "first_run", "runs", "bytes_out"]),
        json!([[at(1), "calm", 2, 6000.0]])
    );
    assert_eq!(
        columns(&host["people"]["rows"], &["name", "bytes_out"]),
        json!([["dev-17", 5000.0], ["dev-1", 1000.0]])
    );
    site.run(&["host", "shared.test"]).ok().says("`tollbook host '*.shared.test'` shows the 1 name below it");
    site.run(&["host", "never.test"]).ok().says("No request, connection or lookup");

    let until = at(2 * DAY);
    let day = answer(&site, &["changes", "--until", &until]);
    assert_eq!(json!([day["traffic"]["bytes_out"], day["traffic_before"]["bytes_out"]]), json!([5100.0, 1000.0]));
    let new_hosts = json!([["api.shared.test"], ["api.github.com"], ["blocked.test"], ["drop.test"]]);
    assert_eq!(columns(&day["new_hosts"]["rows"], &["host"]), new_hosts);
    assert_eq!(columns(&day["newcomers"]["rows"], &["name"]), json!([["dev-17"], ["acme/shop"], ["review"]]));
    assert_eq!(day["new_findings"].as_array().unwrap().len(), 2);
    let next_day = answer(&site, &["changes", "--until", &at(3 * DAY)]);
    assert_eq!(json!([next_day["new_findings"], next_day["sources"][0]["has_stopped"]]), json!([[], true]));

    let id = finding_about(&site, "drop.test")["id"].as_str().unwrap().to_owned();
    site.run(&["triage", "confirm", &id, "--note", "revoked"]).ok();
    site.run(&["changes"])
        .ok()
        .says("New findings: 2 open")
        .says("tester marked 1 finding confirmed")
        .says(&format!("{id}  query_exfiltration · leaky · drop.test"))
        .says("before this period");

    let console = Console::start(&site, &[]);
    console.page("/run?id=leaky").says("write a gist").says("5.1 kB");
    console.page("/hosts/Shared.TEST").says("6.0 kB").says("dev-17").says("1 name below it");
    console.page(&format!("/changes?until={until}")).says("5.1 kB").says("api.shared.test").says(&id);
    console.page("/changes").says("marked 1 finding confirmed").says("leaky · drop.test");
    console.get("/changes?since=soon").is(400);
}

#[test]
fn the_list_of_findings_is_filtered_and_refuses_a_name_that_does_not_exist() {
    let site = two_days();
    let id = finding_about(&site, "blocked.test")["id"].as_str().unwrap().to_owned();
    site.run(&["triage", "close", &id]).ok();
    let hosts = |flags: &[&str]| columns(&json!(site.json(&[&["findings"], flags].concat())), &["host"]);
    assert_eq!(hosts(&["--person", "dev-17", "--severity", "medium"]), json!([["drop.test"]]));
    assert_eq!(hosts(&["--status", "closed"]), json!([["blocked.test"]]));
    assert_eq!(hosts(&["--person", "dev-1"]), json!([]));
    site.run(&["findings", "--status", "closed"]).ok().says("(resolved)");
    for (flag, typo) in [("--task", "reviw"), ("--run", "laeky"), ("--person", "dev-177"), ("--rule", "bacon")] {
        site.run(&["findings", flag, typo]).exits(2).says("did you mean");
    }
    site.run(&["findings", "--person", "DEV"]).exits(2).says("did you mean dev-1?");
    site.run(&["findings", "--host", "test"]).ok().says("`--host '*.test'` lists the 1 finding about names below it");
    let console = Console::start(&site, &[]);
    console.page("/findings?q=dev-17+acme").says("drop.test").says(">dev-17<");
    console.page("/findings?q=dev-1").says("No finding passes");
}

#[test]
fn an_address_or_a_range_has_the_traffic_and_findings_of_the_names_that_it_served_and_a_proxy_its_connections() {
    let served = |event, address| with(event, json!({"layer": "proxy", "dst_ip": address}));
    let connection = |layer, address, port| json!({"time": at(1), "kind": "connection", "layer": layer, "run_id": "r", "dst_ip": address, "dst_port": port, "bytes_out": 700});
    let site = Site::with([
        served(upload(1, "r", &format!("https://drop.test/?t={}", token(1)), 100), "203.0.113.88"),
        served(upload(2, "elsewhere", &format!("https://drop.test/?t={}", token(2)), 20), "192.0.2.1"),
        connection("network", "10.0.0.2", 3128),
        connection("ebpf", "10.0.0.2", 3128),
        connection("network", "198.51.100.77", 22),
        connection("network", "198.51.100.99", 22),
        connection("network", "198.51.101.1", 22),
    ]);
    site.findings("query_exfiltration");
    let totals = |host| {
        let it = answer(&site, &["host", host]);
        json!([it["totals"]["requests"], it["totals"]["bytes_out"], columns(&it["findings"], &["actor"])])
    };
    assert_eq!(totals("203.0.113.88"), json!([1, 100.0, [["r"]]]));
    assert_eq!(totals("198.51.100.0/24"), json!([2, 1400.0, []]));
    assert_eq!(totals("10.0.0.2"), json!([1, 700.0, []]));
    assert_eq!(finding_about(&site, "192.0.2.0/24")["actor"], "elsewhere");
    site.run(&["host", "198.51.100.0/33"]).exits(2).says("not an address range");

    let console = Console::start(&site, &[]);
    console.page("/hosts/203.0.113.0/24").says("100 B").says("query_exfiltration");
    for host in ["203.0.113.88", "10.0.0.2", "198.51.100.0/24"] {
        let runs = console.page(&format!("/runs?host={host}")).says("run?id=r\"").text();
        assert!(!runs.contains("elsewhere"), "{runs}");
    }
}

#[test]
fn a_credential_that_left_in_another_run_is_to_be_rotated_at_once_until_that_is_called_harmless() {
    let key = "k7Qw2xVb9LmZp4Rt8NcY";
    let site = Site::with([run_start(0, "given", json!({"credentials": ["deploy-key", "github_token"]}))]);
    site.write("deploy.key", key);
    site.run_program("bash", &["-c", &format!("{TOLLBOOK} secrets add deploy-key < deploy.key")]).ok();
    site.ingest([
        with(request(1, "stopped", &format!("https://blocked.test/?t={}", token(1))), json!({"verdict": "denied"})),
        request(2, "leaky", &format!("https://drop.test/?t={}", token(1))),
        request(3, "leaky", &format!("https://keys.test/?k={key}")),
    ]);
    site.findings("query_exfiltration");
    let advice = |run| columns(&answer(&site, &["run", "credentials", run])["credentials"], &["name", "advice"]);
    assert_eq!(advice("given"), json!([["deploy-key", "rotate"], ["github_token", "no_sign_of_exposure"]]));
    let id = finding_about(&site, "drop.test")["id"].as_str().unwrap().to_owned();
    site.run(&["triage", "confirm", &id]).ok();
    let why = format!("in leaky, sent to drop.test (confirmed finding {id})");
    site.run(&["run", "credentials", "stopped"]).ok().says("Rotate now").says(&why);
    Console::start(&site, &[]).page("/runs/stopped/credentials").says(&why).says(&format!("/findings/{id}"));
    site.run(&["triage", "close", "--harmless", &id]).ok();
    assert_eq!(advice("stopped"), json!([["github_token", "rotate_if_confirmed"]]));
}

#[test]
fn a_session_is_no_person_task_or_run_and_a_host_that_denied_everything_was_sent_nothing() {
    let site = Site::with([
        run_start(0, "r", json!({"task": "build", "person": "dev-1"})),
        request(1, "r", "https://a.test/"),
        json!({"time": at(2), "kind": "http", "src_ip": "10.0.0.5", "url": "https://a.test/", "verdict": "denied"}),
        with(upload(3, "r", "https://blocked.test/", 900), json!({"verdict": "denied"})),
    ]);
    let host = answer(&site, &["host", "a.test"]);
    assert_eq!(json!(["people", "tasks", "runs", "sessions"].map(|list| &host[list]["total"])), json!([1, 1, 1, 1]));
    site.run(&["host", "a.test"])
        .ok()
        .says("2 requests from 1 run and 1 session")
        .says("With no known person: 1 request");
    let blocked = answer(&site, &["host", "blocked.test"]);
    assert_eq!(json!([host["totals"]["bytes_out"], blocked["totals"]["bytes_out"]]), json!([null, 0.0]));
    let run = answer(&site, &["run", "show", "r"]);
    assert_eq!(json!([run["totals"]["bytes_out"], run["hosts"]["rows"][0]["bytes_out"]]), json!([null, 0.0]));
    let console = Console::start(&site, &[]);
    console.page("/hosts/a.test").says("Sessions with no run").says("and 1 session");
    console.page("/hosts/blocked.test").says("0 B");
}

#[test]
fn an_international_name_is_shown_as_it_reads_with_the_letters_that_are_not_ascii() {
    let (host, reading) = ("xn--ppi-dfd.org", "p\u{443}pi.org, with U+0443");
    let site = Site::with([request(1, "r", &format!("https://{host}/?t={}", token(1)))]);
    let id = site.findings("query_exfiltration")[0]["id"].as_str().unwrap().to_owned();
    let console = Console::start(&site, &[]);
    for (command, page, name) in [("finding", "findings", id.as_str()), ("host", "hosts", host)] {
        site.run(&[command, name]).ok().says(host).says(reading);
        console.page(&format!("/{page}/{name}")).says(reading);
    }
    // This one holds U+202E, which reverses the text after it.
    assert!(!site.run(&["host", "xn--ab-g4t.test"]).ok().out.contains("reads as"));
}

#[test]
#[ignore = "needs script, of util-linux"]
fn in_a_terminal_findings_wrap_at_its_width_and_no_command_is_split() {
    let site = two_days();
    let id = finding_about(&site, "drop.test")["id"].as_str().unwrap().to_owned();
    let typed = |command: &str| {
        site.run_program("script", &["-qec", &format!("stty cols 72; {TOLLBOOK} {command}"), "/dev/null"]).ok().out
    };
    let (list, one) = (typed("findings"), typed(&format!("finding {id}")));
    let prose = list.lines().chain(one.lines().skip_while(|line| !line.starts_with("Next:")));
    assert!(
        prose.clone().count() > 10 && prose.clone().all(|line| line.trim_end().chars().count() <= 72),
        "{list}{one}"
    );
    assert!(prose.clone().all(|line| line.matches('`').count() % 2 == 0), "{one}");
}
