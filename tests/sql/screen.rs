//! Tables on a screen of 120 columns.

use serde_json::json;

use crate::support::{Site, at, request, with};

#[test]
fn a_wide_table_fits_the_screen_and_splits_no_number() {
    let event = with(request(0, "r1", "https://a.test/some/path?x=1"), json!({"bytes_out": 912_345_678_901u64}));
    let site = Site::with([event]).with_variables(vec![("COLUMNS", "120".into())]);
    let shown = |arguments: &[&str]| {
        let out = site.run(arguments).ok().out;
        assert!(out.lines().all(|line| line.chars().count() <= 120), "{out}");
        assert!(out.contains(" 912345678901 ") && out.contains(" 2026-03-02T00:00:00Z "), "{out}");
        out
    };
    let all = shown(&["sql", "SELECT * FROM events"]);
    assert!(all.contains("│ row 1 ") && all.contains("│ bytes_out ") && !all.contains("user_agent"), "{all}");
    let wrapped = shown(&["sql", "SELECT time, repeat('some words ', 30) AS text, user_agent, bytes_out FROM events"]);
    assert!(
        wrapped.contains("┆ bytes_out ") && wrapped.ends_with("Not shown: 1 column with only NULL.\n"),
        "{wrapped}"
    );
    assert!(shown(&["sql", "SELECT time, user_agent, bytes_out FROM events"]).contains("┆ NULL "));
    let timeline = shown(&["hunt", "timeline", "run=r1"]);
    assert!(timeline.contains("┆ destination ") && timeline.contains("┆ GET /some/path?x=1 "), "{timeline}");
    site.run(&["sql", "SELECT * FROM events", "--format", "csv"]).ok().says(",user_agent,");
}

#[test]
fn a_timeline_keeps_its_processes_methods_and_ports() {
    let direct = json!({"time": at(1), "kind": "connection", "layer": "ebpf", "run_id": "r1", "dst_ip": "203.0.113.9",
                        "dst_port": 8443, "process": "/usr/bin/curl", "bytes_out": 25_000_000});
    let logged = request(0, "r1", "https://api.example.com/repos/shop/web/pulls?page=2&state=open");
    let site = Site::with([with(logged, json!({"verdict": "allowed"})), direct]);
    let site = site.with_variables(vec![("COLUMNS", "120".into())]);
    let out = site.run(&["hunt", "timeline", "run=r1"]).ok().says("GET").out;
    assert!(out.lines().any(|line| line.contains("/usr/bin/curl") && line.contains("port 8443")), "{out}");
    assert!(out.lines().all(|line| line.chars().count() <= 120), "{out}");
}

#[test]
fn ten_columns_stay_a_table_with_whole_ids() {
    let query = "SELECT 'b56c021b9fd54c80' AS finding, 'suppressed' AS status, 'run-130' AS actor, 'deps-update' AS task, 30 AS events,
                        'collect.example.com' AS host, 'no rule allows it' AS reason, 443 AS dst_port,
                        '2026-12-31T10:35:03.221Z' AS first_time, '2026-12-31T10:49:33.221Z' AS last_time";
    let out = Site::new().with_variables(vec![("COLUMNS", "120".into())]).run(&["sql", query]).ok().out;
    assert!(out.lines().all(|line| line.chars().count() <= 120), "{out}");
    assert!(out.lines().any(|line| line.contains("b56c021b9fd54c80") && line.contains("run-130")), "{out}");
    assert!(out.contains("10:35:03.221Z"), "{out}");
}
