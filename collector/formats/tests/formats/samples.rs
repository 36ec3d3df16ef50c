//! Public samples and captures of real programs, checked against what their sources say happened.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Log, decoded, read};

fn bytes(name: &str) -> Vec<u8> {
    let folder = std::env::var("TOLLBOOK_TEST_DATA").expect("TOLLBOOK_TEST_DATA names the public test data");
    std::fs::read(Path::new(&folder).join("formats").join(name)).unwrap()
}

fn sample(name: &str) -> Log {
    read(bytes(name))
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn each_sample_is_recognised_and_has_as_many_events_as_its_source_says() {
    for (name, format, kind, events, unparsed) in [
        ("aws-vpc-flow/otel-nodata.log", "aws-vpc-flow", "windows with no traffic", 1, 0),
        ("aws-vpc-flow/otel-v2.log", "aws-vpc-flow", "connection", 2, 0),
        ("envoy/crowdsec-envoy-gateway-cri.log", "envoy", "http", 10, 0),
        ("envoy/engarde-default-and-old-istio.log", "envoy", "http", 2, 0),
        ("envoy/istio-docs.log", "envoy", "http", 1, 0),
        ("gh-aw-firewall/access.log", "gh-aw-firewall", "http", 3, 0),
        ("gh-aw-firewall/audit.jsonl", "gh-aw-firewall", "http", 3, 0),
        ("har/chrome-scrubbed.har", "har", "http", 1, 0),
        ("har/firefox-head-pypi.har", "har", "http", 1, 0),
        ("har/firefox.har", "har", "http", 14, 0),
        ("har/mitmproxy-error.har", "har", "http", 2, 0),
        ("har/mitmproxy-incomplete.har", "har", "http", 4, 0),
        ("har/mitmproxy-ok.har", "har", "http", 2, 0),
        ("hubble/cpg-l7_dns.jsonl", "hubble", "dns", 3, 0),
        ("hubble/cpg-l7_http.jsonl", "hubble", "http", 4, 0),
        ("hubble/dns.jsonl", "hubble", "dns", 50, 0),
        ("hubble/dropped-docs.jsonl", "hubble", "connection", 2, 0),
        ("hubble/http.jsonl", "hubble", "http", 41, 0),
        ("hubble/l3l4-2021-06.jsonl", "hubble", "connection", 0, 0),
        ("hubble/tcp-mixed.jsonl", "hubble", "connection", 11, 0),
        ("iron-proxy/readme-flat.jsonl", "iron-proxy", "http", 2, 0),
        ("netfilter/kernel-syslog.log", "netfilter", "connection", 3, 1),
        ("openshell/ocsf-docs.jsonl", "ocsf", "connection", 2, 0),
        ("otlp/logs.json", "otlp", "http", 0, 1),
        ("pipelock/sample-events.jsonl", "pipelock", "http", 9, 0),
        ("ulogd/spr-readme.jsonl", "ulogd", "connection", 1, 0),
        ("vm-tap/ulogd-nflog.jsonl", "ulogd", "connection", 6, 0),
        ("zeek/conn.log", "zeek", "connection", 5, 0),
        ("zeek/dns.log", "zeek", "dns", 2, 0),
        ("zeek/http.log", "zeek", "http", 14, 0),
    ] {
        let log = sample(name);
        assert_eq!((log.format, log.count(kind), log.count("unparsed")), (format, events, unparsed), "{name}");
    }
    assert!(decoded(bytes("vm-tap/tap0.pcap")).unwrap_err().contains("only `tollbook ingest` reads"));
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn both_of_the_firewalls_logs_agree_with_squids_own_on_one_capture() {
    let columns = "src_ip method host dst_ip dst_port status verdict";
    let expected = sample("squid/own-5.7-native.log").rows(columns);
    for name in ["gh-aw-firewall/own-squid-5.7-access.log", "gh-aw-firewall/own-squid-5.7-audit.jsonl"] {
        let log = sample(name);
        assert_eq!(log.rows(columns), expected, "{name}");
        assert_eq!((&log.items[1]["query"], &log.items[17]["flags"]), (&Value::Null, &json!(["cut"])), "{name}");
    }
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn conntrack_and_ulogd_agree_with_what_the_guest_did() {
    let sized = |name| {
        let rows = sample(name).rows("protocol dst_port bytes_out bytes_in");
        let mut rows: Vec<Value> = rows.as_array().unwrap().iter().filter(|row| !row[2].is_null()).cloned().collect();
        rows.sort_by_key(|row| row[2].as_i64());
        json!(rows)
    };
    let expected =
        json!([["udp", 5353, 58, 0], ["tcp", 9, 60, 40], ["icmp", null, 84, 84], ["tcp", 8080, 1_083_320, 26_228]]);
    assert_eq!([sized("vm-tap/conntrack-E.txt"), sized("vm-tap/ulogd-nfct.jsonl")], [expected.clone(), expected]);
    let packets = sample("vm-tap/ulogd-nflog.jsonl").rows("time run_id tap dst_port verdict");
    assert_eq!(packets[0], json!(["2026-12-25T08:52:45.569896Z", "run-0001", "tap0", 8080, "allowed"]));
    assert_eq!(packets[1], json!(["2026-12-25T08:52:46.089717Z", "run-0001", "tap0", 2222, "denied"]));
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn a_row_of_each_sample_has_the_values_that_its_line_shows() {
    let columns = "src_ip host dst_ip dst_port status verdict bytes_out bytes_in";
    for (name, at, expected) in [
        ("aws-vpc-flow/otel-v2.log", 1, json!(["172.31.9.69", null, "172.31.9.12", 3389, null, "denied", 4249, null])),
        ("envoy/istio-docs.log", 0, json!(["10.44.1.23", "httpbin", "10.44.1.27", 8000, 418, "allowed", 0, 135])),
        (
            "envoy/engarde-default-and-old-istio.log",
            1,
            json!(["192.168.167.113", "hello-world", "192.168.89.50", 9001, 200, "allowed", 148, 171]),
        ),
        ("har/firefox.har", 0, json!([null, "mitmproxy.org", "13.35.121.55", 443, 304, null, 625, 386])),
        ("har/mitmproxy-error.har", 0, json!([null, "163.com", null, 80, null, null, 189, null])),
        ("hubble/dropped-docs.jsonl", 1, json!(["10.244.1.60", null, "10.244.1.5", 80, null, "denied", null, null])),
        ("iron-proxy/readme-flat.jsonl", 0, json!([null, "httpbin.org", null, null, 200, "allowed", null, null])),
        ("netfilter/kernel-syslog.log", 3, json!(["127.0.0.1", null, "127.0.0.53", 53, null, "denied", null, null])),
        ("openshell/ocsf-docs.jsonl", 1, json!([null, "httpbin.org", null, 443, null, "denied", null, null])),
        (
            "pipelock/sample-events.jsonl",
            0,
            json!(["10.0.0.2", "api.github.com", null, 443, null, "allowed", null, null]),
        ),
        ("zeek/conn.log", 4, json!(["141.142.220.235", null, "199.233.217.249", 21, null, null, 2164, 4458])),
    ] {
        assert_eq!(sample(name).rows(columns)[at], expected, "{name}");
    }
}
