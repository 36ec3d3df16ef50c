use serde_json::{Value, json};

use super::exec::exec;
use super::lab::{in_lab, posting};
use crate::squid::Squid;
use crate::support::{Site, at, request, with};

#[test]
#[ignore = "needs root and Squid"]
fn beside_a_real_squid_a_direct_upload_is_a_bypass_and_a_large_download_through_it_is_not() {
    in_lab(|site| {
        let squid = Squid::start(site, "http_access allow all", Some(80));
        let download = format!(
            "import http.client as h\nc = h.HTTPConnection('127.0.0.1', {port}); c.request('GET', 'http://origin.test/200000000')\n\
             assert len(c.getresponse().read()) == 200000000\n\
             c = h.HTTPConnection('127.0.0.1', {port}); c.set_tunnel('origin.test', 80); c.request('POST', '/', b'x' * 3000000); c.getresponse().read()",
            port = squid.port
        );
        exec(site, "downloads", &download).ok();
        exec(site, "uploads", &posting("http://files.test/", 1 << 20)).ok();
        Squid::wait_for_lines(site, 2);

        site.write("data/tollbook.toml", "[settings.proxy_bypass]\nlog_delay_seconds = 0");
        assert_eq!(site.findings("proxy_bypass"), [] as [Value; 0]);
        site.run(&["detect"]).ok().says("no proxy's log");
        let (whole, cut) = (site.read("squid/access.log"), site.copy());
        site.run(&["ingest", "squid/access.log"]).ok();
        let found = |site: &Site| -> Vec<Value> {
            let facts = |it: &Value| json!([it["run_id"], it["severity"], it["host"]]);
            let mut found: Vec<Value> = site.findings("proxy_bypass").iter().map(facts).collect();
            found.sort_by_key(Value::to_string);
            found
        };
        assert_eq!(found(site), [json!(["uploads", "high", "files.test"])]);
        let processes = site.sql("SELECT method, process FROM requests WHERE method IS NOT NULL ORDER BY time");
        assert_eq!(processes, json!([["GET", "python3"], ["CONNECT", "python3"]]));
        site.run(&["hunt", "timeline", "run=downloads"]).ok().says("/200000000");

        // The same, had the tunnel been kept out of the proxy's log.
        cut.pipe(&["ingest", "-"], whole.split_inclusive('\n').next().unwrap()).ok();
        assert_eq!(found(&cut), [json!(["downloads", "high", null]), json!(["uploads", "high", "files.test"])]);
    });
}

#[test]
fn a_request_gets_the_process_that_held_its_port_at_the_time() {
    let client = json!({"src_ip": "10.0.0.7", "src_port": 40000});
    let report = |kind: &str, (start, end): (i64, i64), process: &str, detail: &str| {
        let fields = json!({"time": at(start), "end_time": at(end), "kind": kind, "layer": "ebpf", "process": process, "detail": detail});
        with(with(fields, client.clone()), json!({"run_id": "r", "dst_ip": "10.0.0.1", "dst_port": 3128}))
    };
    let asked = |second, run_id| with(request(second, run_id, "https://a.test/"), client.clone());
    let site = Site::with([
        asked(0, "r"),
        report("connection", (10, 11), "pip", "open"),
        asked(10, "r"),
        asked(500, "r"),
        asked(501, "another"),
        with(asked(502, "r"), json!({"src_port": 40001})),
        report("counter", (600, 601), "pip", "closed"),
        asked(700, "r"),
        report("connection", (800, 801), "curl", "closed"),
        asked(800, "r"),
    ]);
    let processes = json!([[null], ["pip"], ["pip"], [null], [null], [null], ["curl"]]);
    assert_eq!(site.sql("SELECT process FROM requests ORDER BY time"), processes);
    // Both sides of the view's join have a column of that name, which DataFusion alone would confuse.
    assert_eq!(site.sql("SELECT count(*) FROM requests WHERE process = 'pip'"), json!([[2]]));
}
