//! `export`: what its records mean, that they are valid, and that a cursor gives each once.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    Ran, Site, TOLLBOOK, at, files_below, in_repository, lines, request, run_start, test_data, token, with,
};

const KINDS: [&str; 10] =
    ["tool_call", "http", "connection", "dns", "counter", "exec", "file_write", "approval", "gap", "unparsed"];

fn parsed(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn export(site: &Site, options: &[&str]) -> Vec<Value> {
    parsed(&site.run(&[&["export"], options].concat()).ok().out)
}

/// For each record, what is at each of `pointers`.
fn picked(records: &[Value], pointers: &[&str]) -> Value {
    records.iter().map(|record| pointers.iter().map(|it| json!(record.pointer(it))).collect::<Value>()).collect()
}

fn validate(site: &Site, file: &str) -> Ran {
    site.run_program("python3", &[in_repository("tests/ocsf/validate.py").to_str().unwrap(), file])
}

/// Gives the classes that there were.
fn assert_valid(site: &Site) -> BTreeSet<u64> {
    site.run(&["export", "-o", "all.jsonl"]).ok();
    let records = parsed(&site.read("all.jsonl"));
    assert_eq!(site.count(), records.iter().filter(|record| record["class_uid"] != 2004).count());
    validate(site, "all.jsonl").ok().says(&format!("{} records, 0 mistakes", records.len()));
    records.iter().map(|record| record["class_uid"].as_u64().unwrap()).collect()
}

fn event(kind: &str, fields: Value) -> Value {
    with(json!({"time": at(5), "kind": kind}), fields)
}

fn leak(second: i64) -> Value {
    request(second, "r1", &format!("https://paste.test/?k={}", token(1)))
}

fn one_of_each() -> Site {
    let sandbox = |kind, fields| event(kind, with(json!({"src_ip": "10.0.0.7"}), fields));
    let attributes = json!({"task": "fix", "person": "dev-17", "node": "n1", "bind": {"ip": "10.0.0.7"}});
    Site::with([
        sandbox("http", json!({"method": "POST", "url": "https://a.test:8443/p?q=1", "status": 201, "bytes_out": 0})),
        sandbox("http", json!({"method": "CONNECT", "host": "b.test", "dst_port": 443, "verdict": "denied"})),
        sandbox("connection", json!({"dst_ip": "192.0.2.9", "dst_port": 22, "protocol": "tcp", "verdict": "allowed"})),
        sandbox("dns", json!({"host": "c.test", "process": "dig", "pid": 7})),
        sandbox("exec", json!({"file": "/bin/sh", "process": "/bin/sh", "command": "sh -c id", "pid": 8})),
        sandbox("file_write", json!({"file": "/tmp/x"})),
        sandbox("counter", json!({"bytes_out": 9})),
        sandbox("approval", json!({"approver": "dev-18"})),
        sandbox("gap", json!({"dropped": 3})),
        sandbox("tool_call", json!({"tool": "WebFetch", "call_id": "c1", "url": "https://a.test/"})),
        run_start(0, "r1", attributes),
    ])
}

#[test]
fn each_kind_has_its_class_its_run_and_its_place_in_the_ledger() {
    let site = one_of_each();
    let records = export(&site, &[]);
    let types = [400_206, 400_201, 400_101, 400_301, 100_701, 100_103, 99, 99, 99, 600_399];
    let expected = types.map(|uid| json!([uid, "r1", "dev-17", "fix", "n1"]));
    let pointers = ["/type_uid", "/actor/session/uid", "/actor/user/name", "/unmapped/run/task", "/device/name"];
    assert_eq!(picked(&records, &pointers), json!(expected));
    assert_eq!(picked(&records, &["/metadata/uid"]), site.sql("SELECT origin || '#' || seq FROM events ORDER BY seq"));
    assert_eq!(
        picked(&records[..2], &["/http_request/url/url_string", "/traffic", "/http_response", "/action"]),
        json!([["https://a.test:8443/p?q=1", {"bytes_out": 0}, {"code": 201}, null], [null, null, null, "Denied"]])
    );
    assert_eq!(picked(&records[8..9], &["/activity_name", "/unmapped/dropped"]), json!([["gap", 3]]));
    assert_eq!(records[9]["api"], json!({"operation": "WebFetch", "request": {"uid": "c1"}}));
}

#[test]
fn tollbook_reads_its_own_export_back() {
    let (site, other) = (one_of_each(), Site::new());
    other.pipe(&["ingest", "-"], site.run(&["export"]).ok().out).ok();
    let sql =
        "SELECT time, kind, host, dst_ip, dst_port, protocol, method, path, query, status, verdict, bytes_out, process,
               pid, command, file FROM events WHERE kind NOT IN ('counter', 'approval', 'gap', 'tool_call') ORDER BY seq";
    assert_eq!((other.sql(sql), other.count()), (site.sql(sql), json!(6)));
}

#[test]
fn a_finding_is_created_closed_and_reopened_in_the_order_that_it_was() {
    let site = Site::with([leak(0)]);
    let id = site.findings("query_exfiltration")[0]["id"].as_str().unwrap().to_owned();
    site.run(&["triage", "close", &id, "--note", "rotated"]).ok();
    site.ingest([leak(60)]);
    site.findings("query_exfiltration");
    let findings = export(&site, &["--only", "findings"]);
    assert_eq!(
        picked(&findings, &["/finding_info/uid", "/activity_name", "/status", "/finding_info/related_events_count"]),
        json!([[id, "Create", "New", 1], [id, "Close", "Resolved", 1], [id, "Update", "New", 2]])
    );
    let events = export(&site, &["--only", "events"]);
    assert_eq!(findings[2]["finding_info"]["related_events"][1]["uid"], events[1]["metadata"]["uid"]);
    assert_eq!(export(&site, &["--since", &at(60)]), [events[1].clone(), findings[2].clone()]);
    assert_eq!(export(&site, &["--only", "events", "--until", &at(60)]), events[..1]);
    assert!(!json!([events, findings]).to_string().contains(&token(1)));
}

#[test]
fn a_cursor_gives_each_record_once_late_ones_too_and_stays_put_on_any_failure() {
    let site = Site::with([leak(600)]);
    let (older, feed) = (site.copy(), || export(&site, &["--cursor", "cursor"]));
    let mut fed = feed();
    assert_eq!((fed.len(), feed().len()), (1, 0));
    site.run(&["export", "--cursor", "cursor", "-o", "nothing"]).ok();
    assert!(!site.path("nothing").exists());

    site.ingest([leak(0)]);
    site.findings("query_exfiltration");
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let into_closed_pipe = site.command(TOLLBOOK).args(["export", "--cursor", "cursor"]).stdout(closed).output();
    Ran::from(into_closed_pipe.unwrap()).exits(2).says("cannot write the export");
    site.run(&["export", "--cursor", "cursor", "-o", "vkey"]).exits(2).says("vkey exists");
    site.run(&["export", "--cursor", "cursor", "--only", "events"]).exits(2).says("another --only");
    site.run(&["export", "--cursor", "cursor", "--until", "1d"]).exits(2).says("cannot be used with");
    site.run(&["export", "--cursor", "vkey"]).exits(2).says("is not a cursor");
    site.run(&["export", "--cursor", "cursor", "-o", "second"]).ok();
    fed.extend(parsed(&site.read("second")));
    assert_eq!((fed.len(), &fed), (3, &export(&site, &[])));
    assert_eq!(export(&site, &["--from-seq", &fed[1]["metadata"]["sequence"].to_string()]), fed[1..]);

    older.write("cursor", site.read("cursor"));
    older.run(&["export", "--cursor", "cursor"]).exits(2).says("may be an older copy");
}

#[test]
#[ignore = "needs ocsf-json-schema and jsonschema"]
fn sparse_and_hostile_events_of_every_kind_are_valid() {
    let texts = "node run_id phase tap container proxy_user src_ip src_host host dst_ip protocol method path query \
                 user_agent rule process tool command file approver detail raw";
    let mut fields: Vec<Value> = vec![json!({})];
    for text in ["\0\x1b[2J\u{9b}\u{202e}\"\\\n<b>", "/", "::ffff:192.0.2.1", "get"] {
        fields.extend(texts.split_whitespace().map(|name| json!({name: text})));
        fields.push(texts.split_whitespace().map(|name| (name, text)).collect());
    }
    fields.extend("src_port dst_port status bytes_in pid parent_pid".split(' ').map(|name| json!({name: 0})));
    fields.extend(["allowed", "denied", "would_deny", "error"].map(|it| json!({"verdict": it, "host": "a.test"})));
    let of_kind = |kind| {
        let both =
            |fields: &Value| [event(kind, fields.clone()), with(event(kind, json!({"tap": "t"})), fields.clone())];
        fields.iter().flat_map(both).collect::<Vec<_>>()
    };
    let site = Site::new();
    site.pipe(&["ingest", "-", "--input-format", "native"], lines(KINDS.into_iter().flat_map(of_kind)));
    assert_eq!(site.sql("SELECT count(DISTINCT kind) FROM events"), json!([[KINDS.len()]]));
    assert_eq!(assert_valid(&site), [0, 1001, 1007, 4001, 4002, 4003, 6003].into());
    assert!(!site.read("all.jsonl").contains(['\0', '\x1b', '\u{9b}', '\u{202e}']));
}

#[test]
#[ignore = "needs ocsf-json-schema and jsonschema"]
fn the_validator_refuses_what_breaks_the_schema() {
    let site = one_of_each();
    let good = export(&site, &[]).remove(2);
    let breaks = [
        json!({"time": "yesterday"}),
        json!({"made_up": 1}),
        json!({"severity": "High"}),
        json!({"type_uid": 400_102}),
        json!({"dst_endpoint": {"port": 1}}),
        json!({"dst_endpoint": {"ip": "a.test"}}),
        json!({"device": {"name": "n", "type_id": 0, "type": "Server"}}),
    ];
    site.write("bad.jsonl", lines(breaks.iter().map(|it| with(good.clone(), it.clone())).chain([good.clone()])));
    let out = validate(&site, "bad.jsonl").exits(1).out;
    let blamed: Vec<_> = (1..=8).filter(|line| out.contains(&format!("line {line}:"))).collect();
    assert_eq!(blamed, [1, 2, 3, 4, 5, 6, 7], "{out}");
}

#[test]
#[ignore = "needs ocsf-json-schema and jsonschema"]
fn all_of_the_demo_is_valid() {
    let site = Site::empty();
    site.run(&["demo"]).ok();
    assert!(assert_valid(&site).is_superset(&[2004, 4001, 4002].into()));
}

#[test]
#[ignore = "needs ocsf-json-schema, jsonschema and TOLLBOOK_TEST_DATA"]
fn all_of_the_public_samples_are_valid() {
    let site = Site::new();
    for sample in files_below(&test_data("formats")) {
        // Some are not logs, or need options. What can be read is.
        site.run(&["ingest", sample.to_str().unwrap()]);
    }
    site.run(&["detect"]).ok();
    assert_eq!(assert_valid(&site), [0, 1001, 1007, 2004, 4001, 4002, 4003].into());
}
