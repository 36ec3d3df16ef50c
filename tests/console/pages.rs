//! What the pages show.

use serde_json::json;

use super::{Console, assert_shows, encoded, with_a_leak, words};
use crate::support::{Site, VERIFIER, at, eventually, flip_byte, lines, request, run_start, squid_lines, token, with};

const LISTS: [&str; 9] =
    ["/", "/changes", "/findings", "/runs", "/tasks", "/sql", "/suppressions", "/suppress", "/health"];

#[test]
fn an_empty_ledger_has_every_page_and_a_wrong_url_says_what_is_wrong() {
    let site = Site::new();
    let console = Console::start(&site, &[]);
    LISTS.iter().for_each(|target| drop(console.page(target)));
    assert_shows(&console, "/", &["No finding has been recorded", "tollbook ingest FILE"]);
    for target in [
        "/findings/abc",
        "/run?id=r",
        "/run?session=a@2026-03-02T00:00Z",
        "/event?seq=99",
        "/sql?hunt=x",
        "/task?name=none",
        "/nowhere",
    ] {
        console.get(target).is(404).says("Ledger health");
    }
    for target in
        ["/findings?severity=dire", "/findings?page=-1", "/runs?days=0", "/?until=9999-01-01", "/run", "/run?session=x"]
    {
        console.get(target).is(400);
    }
}

#[test]
fn hostile_text_stays_text_on_every_page_and_in_every_download() {
    let hostile = "=1+\"'><img src=//evil.test/x>`\u{202e}\u{1b}[2J{{7*7}}";
    let site = Site::with([
        run_start(
            0,
            hostile,
            json!({"task": hostile, "person": hostile, "phase": hostile, "credentials": [hostile, hostile]}),
        ),
        request(1, hostile, &format!("https://evil.test/{hostile}?t={}", token(1))),
        json!({"time": at(2), "kind": "exec", "run_id": hostile, "process": hostile, "command": hostile}),
    ]);
    site.pipe(&["ingest", "-", "--source", hostile], lines([request(3, hostile, "https://a.test/")])).ok();
    let id = site.findings("query_exfiltration")[0]["id"].as_str().unwrap().to_owned();
    let (console, text) = (Console::start(&site, &["--triage"]), encoded(hostile));
    console.post("/triage", &format!("id={id}&status=acknowledged&note={text}")).is(303);
    console.post("/suppress", &format!("rule=query_exfiltration&task={text}&owner={text}&reason={text}")).is(303);
    let own = [
        format!("/findings/{id}"),
        format!("/findings?q={text}&task={text}"),
        format!("/run?id={text}"),
        format!("/task?name={text}"),
        format!("/suppress?rule=query_exfiltration&task={text}&where=a%3D{text}"),
        format!("/event?seq={}", site.sql("SELECT min(seq) FROM events")[0][0]),
        format!("/sql?hunt=timeline&p.run={text}"),
        format!("/sql?hunt=timeline&p.run={text}&edit=yes"),
        format!("/runs/{}/credentials", text.replace('+', "%20")),
        "/hosts/evil.test".into(),
    ];
    let pages =
        LISTS.into_iter().chain(own.iter().map(String::as_str)).map(|target| (target, console.page(target).text()));
    for (target, html) in pages.chain([("an error", console.get(&format!("/run?id=x{text}")).is(404).text())]) {
        assert_eq!(html.contains("&lt;img src="), !["/sql", "/suppress"].contains(&target), "{target}");
        assert!(!html.contains("<img src=//") && !html.contains(['\u{202e}', '\u{1b}']), "{target}: {html}");
        let html = html.replace("&#x2f;", "/");
        assert!(
            html.split(" href=\"").skip(1).all(|it| it.starts_with(['/', '#']) && !it.starts_with("//")),
            "{target}"
        );
        assert!(!html.contains(&token(1)) && !html.contains(" style=") && !html.contains("<script>"), "{target}");
    }
    console.page(&own[2]).says("\\u{202e}");

    let sql = "SELECT run_id, -1 AS number FROM events ORDER BY seq";
    let csv = console.get(&format!("/sql.csv?q={}", encoded(sql))).is(200).says("\"'=1+").says(",-1\n").text();
    assert_eq!(csv, site.run(&["sql", sql, "--format", "csv"]).ok().out);
    let evidence = console.get(&format!("/evidence?run={text}")).is(200);
    assert!(evidence.header("content-disposition").unwrap().starts_with("attachment; filename=\"-1----"));
}

#[test]
fn a_timeline_joins_the_layers_and_gives_a_request_the_process_that_last_opened_its_port() {
    let socket = json!({"src_ip": "10.0.0.7", "src_port": 4000});
    let opens = |second, process: &str| {
        with(
            json!({"time": at(second), "kind": "connection", "layer": "ebpf", "run_id": "r", "process": process}),
            socket.clone(),
        )
    };
    let asks = |second, path: &str| with(request(second, "r", &format!("https://a.test/{path}")), socket.clone());
    let mut events = vec![run_start(0, "r", json!({})), asks(0, "early"), opens(2, "/bin/git"), asks(2, "one")];
    events.extend([opens(4, "/bin/curl"), asks(5, "two"), request(6, "r", "https://a.test/portless")]);
    events.push(json!({"time": at(7), "kind": "counter", "layer": "vmm", "run_id": "r", "bytes_out": 5000}));
    events.extend((10..150).map(|second| request(second, "r", "https://b.test/")));
    events.extend([request(8, "other", "https://other.test/"), request(900_000, "r", "https://late.test/")]);
    let site = Site::with(events);
    let console = Console::start(&site, &[]);
    let first = [
        "proxy GET a.test /early",
        "proxy git GET a.test /one",
        "proxy curl GET a.test /two",
        "proxy GET a.test /portless",
    ];
    let words = assert_shows(
        &console,
        "/run?id=r",
        &[&first[..], &["/bin/curl 1 1", "vmm counter 5.0 kB", "1 to 100 of 146"]].concat(),
    );
    assert!(first.map(|text| words.find(text)).is_sorted() && !words.contains("other.test"));
    let late = site.sql("SELECT seq FROM events WHERE host = 'late.test'")[0][0].take();
    assert_shows(&console, &format!("/run?id=r&at={late}"), &["GET late.test", "101 to 146 of 146"]);
    assert_shows(&console, "/run?id=r&show=all", &["ebpf git connection", "1 to 100 of 148"]);
    assert_shows(&console, "/run?id=r&layer=proxy&q=CURL", &["Timeline 1 of 148 events", "/two"]);
}

#[test]
fn a_plain_proxy_log_has_sessions_in_place_of_runs() {
    let site = Site::new();
    site.pipe(&["ingest", "-"], squid_lines(0..3) + &squid_lines(7200..7202)).ok();
    let console = Console::start(&site, &[]);
    let names = site.sql("SELECT DISTINCT actor FROM traffic ORDER BY 1");
    let [first, second] = [0, 1].map(|at| names[at][0].as_str().unwrap());
    assert_shows(&console, "/runs", &[first, second, "2 runs"]);
    assert_shows(&console, &format!("/run?session={}", encoded(second)), &["Timeline 2 events", "/7201"]);
    site.write("e.json", console.get(&format!("/evidence?session={}", encoded(first))).is(200).body);
    site.run_program(VERIFIER, &["e.json", "--key", "vkey"]).ok().says("PROVED: 3 records");
}

#[test]
fn a_window_has_exactly_its_own_days_and_can_be_all_of_history() {
    const DAY: i64 = 86_400;
    let sent = |second, run, url, bytes: i64| with(request(second, run, url), json!({"bytes_out": bytes}));
    let site = Site::with([
        run_start(-400 * DAY, "ancient", json!({"task": "build"})),
        sent(1 - 400 * DAY, "ancient", "https://old.test/", 9000),
        run_start(-20 * DAY, "long", json!({"task": "build", "person": "Dev-17"})),
        sent(-6 * DAY - 1, "long", "https://a.test/", 5000),
        sent(-6 * DAY, "long", "https://a.test/", 100),
        run_start(0, "idle", json!({"task": "review"})),
        with(sent(1, "undeclared", "https://a.test/", 300), json!({"verdict": "denied"})),
        sent(2, "undeclared", "https://b.test/", 200),
    ]);
    site.run(&["snapshot"]).ok();
    let console = Console::start(&site, &[]);
    assert_shows(&console, "/", &["3 runs and 3 events", "b.test 1 run 0 200 B a.test 2 runs 1 100 B"]);
    let runs = assert_shows(&console, "/runs?sort=sent", &["3 runs", "build Dev-17 1 0 1 100 B", "2 1 2 200 B"]);
    assert!(["undeclared", "long", "idle"].map(|id| runs.find(&format!("{id} 2026-")).unwrap()).is_sorted());
    assert_shows(&console, "/runs?host=a.test&q=dev-17+BUILD", &["1 run,", "long"]);
    assert_shows(&console, "/tasks", &["build 1 run 1 0 100 B 100 B", "review 1 run 0 0 – –"]);

    assert_shows(&console, "/?days=all", &["Jan 26, 2025 to Mar 2, 2026", "4 runs and 5 events", "old.test 1 run"]);
    assert_shows(&console, "/runs?days=401&task=build", &["2 runs", "build Dev-17 2 0 1 5.1 kB"]);
    assert_shows(&console, "/task?name=build", &["+ allow a.test", "+ allow old.test", "Hosts 2 2 runs"]);
    let week = assert_shows(&console, "/task?name=build&days=7", &["+ allow old.test", "Hosts 1 1 run"]);
    assert!(!week.split("Hosts 1 1 run").nth(1).unwrap().contains("old.test"));
}

#[test]
fn the_queue_filters_and_pages_and_a_preview_records_nothing() {
    let leak = |n: i64| {
        let (run, task) = (format!("r{n}"), if n < 3 { "rare" } else { "usual" });
        [
            run_start(n, &run, json!({"task": task})),
            request(n, &run, &format!("https://h{n}.test/?t={}", token(n as u64))),
        ]
    };
    let site = Site::with((0..60).flat_map(leak));
    assert_eq!(site.findings("query_exfiltration").len(), 60);
    let console = Console::start(&site, &["--triage"]);
    assert_shows(&console, "/findings?page=2", &["51 to 60 of 60"]);
    assert_shows(&console, "/findings?task=rare&q=H2.test", &["Findings 1 "]);
    assert_shows(&console, "/findings?severity=low", &["No finding passes"]);
    assert_shows(&console, "/suppress?rule=query_exfiltration&task=rare", &["It would hide 3 open findings"]);
    console.get("/suppress?rule=query_exfiltration").is(400).says("needs a scope");
    console.post("/suppress", "rule=query_exfiltration&host=*&owner=o&reason=r").is(400).says("strangers");
    console.post("/suppress", "rule=query_exfiltration&task=rare&owner=o").is(400).says("a reason");
    assert!(site.json(&["suppress", "list"]).is_empty());
    console.post("/suppress", "rule=query_exfiltration&task=rare&owner=o&reason=r").is(303);
    assert_shows(&console, "/findings", &["Findings 57 "]);
    assert_shows(&console, "/findings?status=suppressed", &["Findings 3 "]);
}

#[test]
fn a_task_shows_its_unused_grants_and_proposes_nothing_that_a_leaking_run_did() {
    let (site, id) = with_a_leak();
    site.write(
        "policy.toml",
        "allow = [{host = 'pypi.org'}, {host = '*.amazonaws.com'}, {host = 'x.test', tasks = ['other']}]",
    );
    site.run(&["policy", "apply", "policy.toml", "--since", "2020-01-01"]).ok();
    let console = Console::start(&site, &[]);
    let shown = [
        "allow *.amazonaws.com open to strangers unused",
        "− allow *.amazonaws.com",
        "+ allow pypi.org ports 443 methods GET",
    ];
    let words = assert_shows(&console, "/task?name=fix-tests", &shown);
    assert!(!words.contains("allow x.test") && !words.contains("allow drop.test"));
    let rules = |toml: String| toml.lines().filter(|line| !line.starts_with('#')).collect::<String>();
    let learned = site.run(&["policy", "learn", "--task", "fix-tests"]).ok().out;
    assert_eq!(rules(console.get("/task.toml?name=fix-tests").is(200).text()), rules(learned));
    assert_shows(&console, &format!("/findings/{id}"), &["0 of 1 earlier run of fix-tests", "[masked:github_token:"]);
}

#[test]
fn a_task_counts_each_run_once_also_one_that_started_long_before_the_window() {
    let (day, of_task) = (86_400, || json!({"task": "t"}));
    let site = Site::with([
        run_start(0, "long", of_task()),
        request(1, "long", "https://a.test/"),
        request(20 * day, "long", "https://a.test/"),
        request(20 * day + 1, "long", "https://b.test/"),
        run_start(2, "old", of_task()),
        request(3, "old", "https://a.test/"),
        run_start(20 * day, "new", of_task()),
        request(20 * day + 2, "new", "https://a.test/"),
        run_start(20 * day, "idle", of_task()),
        run_start(20 * day, "other", json!({"task": "u"})),
        request(20 * day + 3, "other", "https://a.test/"),
    ]);
    site.write("policy.toml", "allow = [{host = 'a.test'}]");
    site.run(&["policy", "apply", "policy.toml", "--since", "2020-01-01"]).ok();
    let console = Console::start(&site, &[]);
    assert_shows(&console, "/task?name=t&days=7", &["allow a.test host 3 4 1 GET", "from 3 runs", "Hosts 2 3 runs in"]);
    assert_shows(&console, "/task?name=t", &["allow a.test host 3 4 1 GET", "from 3 runs", "Hosts 2 4 runs in"]);
}

#[test]
fn what_is_erased_leaves_the_pages_at_once_and_damage_is_shown_on_all_of_them() {
    let (site, _) = with_a_leak();
    site.keep_checkpoint("kept");
    let console = Console::start(&site, &["--key", "vkey", "--checkpoint", "kept"]);
    assert_shows(&console, "/", &["INTACT and anchored", "pypi.org"]);
    site.run(&["erase", "--run", "calm", "--reason", "asked", "--yes"]).ok();
    assert!(!console.get("/").is(200).text().contains("pypi.org") && !words(&console, "/runs").contains("calm"));

    site.run(&["snapshot"]).ok();
    flip_byte(&site.files("data/snapshots")[0], |length| length / 2);
    console.post("/health", "").is(303);
    eventually("the verdict", || console.get("/health").is(200).text().contains("DAMAGED").then_some(()));
    assert_shows(&console, "/findings", &["The ledger failed verification"]);
}

#[test]
fn to_close_a_finding_does_not_close_what_came_after_its_page_was_shown() {
    let (site, id) = with_a_leak();
    let console = Console::start(&site, &["--triage"]);
    let shown_on_the_page = || {
        let html = console.page(&format!("/findings/{id}")).text();
        encoded(html.split_once("name=\"shown\" value=\"").unwrap().1.split_once('"').unwrap().0)
    };
    let before = shown_on_the_page();
    site.ingest([request(62, "leaky", &format!("https://drop.test/?again={}", token(1)))]);
    site.findings("query_exfiltration");
    for (shown, status) in [(before, "open"), (shown_on_the_page(), "closed")] {
        console.post("/triage", &format!("id={id}&status=closed&shown={shown}")).is(303);
        assert_eq!(site.sql("SELECT status FROM findings"), json!([[status]]));
    }
}

#[test]
fn the_health_page_names_the_rules_that_the_configuration_switches_off() {
    let (site, _) = with_a_leak();
    site.write("data/tollbook.toml", "detect.disabled = ['beacon']");
    assert_shows(&Console::start(&site, &[]), "/health", &["Switched off by", "tollbook.toml: beacon."]);
}

#[test]
fn the_rule_the_report_and_the_console_agree_on_whose_bytes_count_and_on_the_p99() {
    // The proxy logs no sizes, and the harness sees only a part of what the kernel sees.
    let site = Site::with((0..=40).flat_map(|number| {
        let (run, second) = (format!("r{number}"), number * 60);
        let sent = |layer: &str, bytes: i64| {
            with(request(second + 1, &run, "https://a.test/"), json!({"layer": layer, "bytes_out": bytes}))
        };
        let bytes = if number == 40 { 900_000_000 } else { (40 - number) * 100_000 };
        let start = run_start(second, &run, json!({"task": "build", "person": format!("p{number}")}));
        [
            start,
            with(sent("proxy", 0), json!({"bytes_out": null})),
            sent("harness", bytes * 9 / 10),
            sent("ebpf", bytes),
        ]
    }));
    let findings = site.findings("bandwidth_anomaly");
    let details = &findings[0]["details"];
    assert_eq!((findings.len(), &details["layer"], details["peers_p99"].as_f64()), (1, &json!("ebpf"), Some(3.9e6)));

    site.run(&["report", "-o", "r.json"]).ok();
    let report: serde_json::Value = serde_json::from_str(&site.read("r.json")).unwrap();
    assert_eq!(
        json!([report["coverage"]["upload_layer"], report["task_uploads"][0]["p99"]]),
        json!(["ebpf", 3_900_000])
    );

    let console = Console::start(&site, &[]);
    assert_shows(&console, "/", &["Requests proxy layer", "Bytes sent ebpf layer"]);
    assert_shows(&console, &format!("/findings/{}", findings[0]["id"].as_str().unwrap()), &["900.0 MB 2.0 MB 3.9 MB"]);
}
