//! Hunts and findings about traffic that several layers saw.

use serde_json::{Value, json};

use crate::support::{Site, at, request, run_start, with};

/// A run sends 300 bytes through the proxy and 25 MB around it, which a sensor and a firewall both see. The firewall denies its
/// attempts to reach port 22 of another address.
fn run_that_goes_around_the_proxy() -> Site {
    let connection = |second, layer: &str, address: &str, port: u16, rest: Value| {
        let event = json!({"time": at(second), "kind": "connection", "layer": layer, "run_id": "r", "dst_ip": address,
                           "dst_port": port, "src_port": 40_000 + second});
        with(event, rest)
    };
    let declared = json!({"person": "dev-1", "harness": "h", "model": "m", "credentials": ["c"], "mcp_servers": ["s"]});
    Site::with([
        run_start(0, "r", declared),
        connection(1, "ebpf", "10.0.0.2", 3128, json!({"bytes_out": 400})),
        with(request(1, "r", "https://a.test/"), json!({"layer": "proxy", "bytes_out": 300})),
        connection(20, "ebpf", "203.0.113.9", 443, json!({"bytes_out": 25_000_000})),
        connection(20, "network", "203.0.113.9", 443, json!({"bytes_out": 25_000_000, "verdict": "allowed"})),
        connection(30, "network", "203.0.113.22", 22, json!({"verdict": "denied"})),
        connection(31, "network", "203.0.113.22", 22, json!({"verdict": "denied"})),
    ])
}

#[test]
fn hunts_count_each_byte_once_with_what_went_around_the_proxy() {
    let site = run_that_goes_around_the_proxy();
    let sent =
        |arguments: &[&str]| site.json(arguments).iter().filter_map(|row| row["bytes_out"].as_u64()).sum::<u64>();
    for hunt in ["by_person", "by_harness", "by_model", "by_credential", "by_mcp_server", "top_uploaders"] {
        assert_eq!(sent(&["hunt", hunt]), 25_000_300, "{hunt}");
    }
    assert_eq!(sent(&["hunt", "by_person", "layer=proxy"]), 300);
}

#[test]
fn findings_count_a_connection_once_and_a_denied_one_as_not_reached() {
    let site = run_that_goes_around_the_proxy();
    let assert_says = |findings: &[Value], host: &str, words: &str| {
        let finding = findings.iter().find(|it| it["host"] == host).expect(host);
        assert!(finding["summary"].as_str().unwrap().contains(words), "{finding}");
    };
    let (bare, bypasses) = (site.findings("direct_ip"), site.findings("proxy_bypass"));
    assert_says(&bare, "203.0.113.9", "in 1 attempt.");
    assert_says(&bare, "203.0.113.22", "in 2 attempts.");
    assert_says(&bypasses, "203.0.113.22", "A firewall denied every attempt. The run reached 1 destination directly");
}
