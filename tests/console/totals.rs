//! Traffic is counted once, with what went around the proxy, and alike on every page.

use serde_json::{Value, json};

use super::{Console, assert_shows, encoded, words};
use crate::support::{Site, at, request, run_start, with};

fn sent(run: &str, url: &str, bytes: i64) -> Value {
    with(request(1, run, url), json!({"bytes_out": bytes}))
}

fn connection(run: &str, layer: &str, (address, port): (&str, u16), more: Value) -> Value {
    let to = json!({"time": at(1), "kind": "connection", "layer": layer, "run_id": run, "dst_ip": address, "dst_port": port});
    with(to, more)
}

fn counter(run: &str, bytes: i64) -> Value {
    json!({"time": at(9), "kind": "counter", "layer": "vmm", "run_id": run, "bytes_out": bytes})
}

const PROXY: (&str, u16) = ("10.0.0.1", 3128);
const OUTSIDE: (&str, u16) = ("203.0.113.9", 443);

/// It sends 300 B through the proxy and 900 MB around it, which three layers see. A firewall denies another connection.
fn bypass(run: &str) -> Vec<Value> {
    vec![
        sent(run, "https://a.test/", 300),
        connection(run, "ebpf", PROXY, json!({"bytes_out": 2000})),
        connection(run, "ebpf", OUTSIDE, json!({"host": "drop.test", "bytes_out": 900_000_000})),
        connection(run, "network", OUTSIDE, json!({"bytes_out": 930_000_000, "verdict": "allowed"})),
        counter(run, 940_000_000),
        connection(run, "ebpf", ("203.0.113.10", 22), json!({})),
        connection(run, "network", ("203.0.113.10", 22), json!({"verdict": "denied"})),
    ]
}

#[test]
fn each_byte_and_denial_is_counted_once_whichever_layers_saw_it() {
    let ebpf = |run, to, bytes: i64| connection(run, "ebpf", to, json!({"bytes_out": bytes}));
    let named = |run, bytes: i64| connection(run, "ebpf", OUTSIDE, json!({"host": "a.test", "bytes_out": bytes}));
    let a = |run, bytes| sent(run, "https://a.test/", bytes);
    let events = [
        bypass("bypass"),
        vec![a("counters", 1000), counter("counters", 50_001_000)],
        vec![
            with(a("denied upload", 5_000_000), json!({"verdict": "denied"})),
            ebpf("denied upload", PROXY, 5_001_000),
        ],
        vec![a("harness", 300), with(a("harness", 200), json!({"layer": "harness"}))],
        vec![a("neighbour", 300), ebpf("neighbour", PROXY, 900), ebpf("neighbour", ("10.0.0.9", 5432), 40)],
        vec![request(1, "no sizes", "https://a.test/"), ebpf("no sizes", PROXY, 7000), counter("no sizes", 8000)],
        vec![a("odd port", 300), ebpf("odd port", ("10.0.0.1", 9999), 900), ebpf("odd port", ("10.0.0.2", 53), 60)],
        vec![a("same host", 300), ebpf("same host", PROXY, 900), named("same host", 5000)],
        vec![a("transparent", 4000), named("transparent", 4500), ebpf("transparent", ("10.0.0.9", 5432), 40)],
    ];
    let totals = "SELECT actor, sum(requests), sum(denied), count(DISTINCT destination), sum(bytes_out) \
                  FROM counted_traffic GROUP BY 1 ORDER BY 1";
    assert_eq!(
        Site::with(events.concat()).sql(totals),
        json!([
            ["bypass", 3, 1, 3, 900_000_300],
            ["counters", 1, 0, 1, 50_001_000],
            ["denied upload", 1, 1, 1, null],
            ["harness", 1, 0, 1, 300],
            ["neighbour", 2, 0, 2, 340],
            ["no sizes", 1, 0, 2, 7000],
            ["odd port", 1, 0, 1, 300],
            ["same host", 2, 0, 1, 5300],
            ["transparent", 2, 0, 2, 4040],
        ])
    );
}

#[test]
fn the_lists_a_run_and_the_report_agree_on_what_went_around_the_proxy() {
    let site = Site::with([vec![run_start(0, "r", json!({"task": "build"}))], bypass("r")].concat());
    let console = Console::start(&site, &[]);
    assert_shows(&console, "/runs", &["build 3 1 3 900.0 MB"]);
    assert_shows(&console, "/tasks", &["build 1 run 3 1 900.0 MB 900.0 MB"]);
    assert_shows(&console, "/run?id=r", &["Requests 3 Denied 1 Hosts 3 Sent 900.0 MB", "drop.test ebpf 1 0 900.0 MB"]);
    assert_shows(&console, "/", &["drop.test ebpf 1 run 0 900.0 MB", "203.0.113.10 ebpf 1 run 1"]);

    site.run(&["report", "-o", "r.json"]).ok();
    let report: Value = serde_json::from_str(&site.read("r.json")).unwrap();
    let sum = |list: &str, field: &str| -> i64 {
        report[list].as_array().unwrap().iter().filter_map(|row| row[field].as_i64()).sum()
    };
    assert_eq!(["task_uploads", "destinations", "activity"].map(|list| sum(list, "bytes_out")), [900_000_300; 3]);
    assert_eq!([sum("destinations", "denied"), sum("activity", "denied"), sum("activity", "passed")], [1, 1, 2]);
}

#[test]
fn a_run_s_hosts_are_paged_and_the_denied_ones_are_on_every_page() {
    let hosts = (0..60).map(|number| sent("r", &format!("https://h{number}.test/"), 100 + number));
    let site = Site::with(hosts.chain([with(request(2, "r", "https://refused.test/"), json!({"verdict": "denied"}))]));
    let console = Console::start(&site, &[]);
    assert_shows(&console, "/run?id=r", &["Hosts 61", "refused.test proxy 1 1", "h59.test proxy", "1 to 50 of 60"]);
    assert_shows(&console, "/run?id=r&hosts_page=2", &["refused.test proxy 1 1", "h0.test proxy", "51 to 60 of 60"]);
}

#[test]
fn runs_are_found_by_a_host_in_any_spelling_at_any_time_and_by_exactly_one_person() {
    let month = 30 * 86_400;
    let site = Site::with([
        run_start(0, "old", json!({"task": "build", "person": "dev-1"})),
        request(1, "old", "https://api.bücher.example:8443/"),
        run_start(month, "new", json!({"task": "build", "person": "dev-10"})),
        request(month + 1, "new", "https://other.test/"),
    ]);
    let console = Console::start(&site, &[]);
    let finds_only_old = |query: &str| {
        assert_shows(&console, &format!("/runs?{query}"), &["1 run,", "build dev-1 "]);
    };
    for host in ["API.Bücher.example ", "*.bücher.example", "https://api.xn--bcher-kva.example:8443/a"] {
        finds_only_old(&format!("host={}", encoded(host)));
    }
    ["q=DEV-1&days=all", "person=dev-1+&days=all"].into_iter().for_each(finds_only_old);
    assert!(words(&console, "/runs?host=other.test:22").contains("No run passes"));
    console.get("/runs?host=other.test:x").is(400).says("not a port");

    for (target, meant) in [
        ("/runs?task=biuld", "build"),
        ("/runs?person=dev1", "dev-1"),
        ("/findings?task=Build", "build"),
        ("/task?name=buil", "build"),
        ("/run?id=oldd", "old"),
        ("/evidence?run=nev", "new"),
        ("/sql?hunt=timeline&p.run=nwe", "new"),
    ] {
        console.get(target).is(404).says(&format!("did you mean {meant}?"));
    }
}
