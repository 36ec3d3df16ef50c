//! Each file in `fixtures/` is named for its format, and has its rows in `fixtures/rows/`.

use serde_json::{Value, json};
use tollbook_formats::{ParserState, formats};

use crate::support::{credential, fixture, fixture_path, fixtures, in_2026, items, named, read, reader, try_read};

/// `UPDATE_GENERATED=1` writes the rows again, to be read over before they are committed.
#[test]
fn each_fixture_is_recognised_and_gives_exactly_its_rows() {
    for (name, format, lines) in fixtures() {
        let (log, rows_name) = (read(lines), format!("rows/{name}.rows"));
        assert_eq!(log.format, format, "{name}");
        if std::env::var_os("UPDATE_GENERATED").is_some() {
            let rows: String = log.items.iter().map(|item| format!("{item}\n")).collect();
            std::fs::write(fixture_path(&rows_name), rows).unwrap();
        }
        let expected: Vec<Value> = fixture(&rows_name).lines().map(|row| row.parse().unwrap()).collect();
        assert_eq!(log.items, expected, "{name}");
    }
}

#[test]
fn every_format_has_a_fixture() {
    let fixtures = fixtures();
    let missing = formats::names().filter(|name| fixtures.iter().all(|(_, format, _)| format != name));
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_format_reads_a_line_of_another() {
    for (name, format, lines) in fixtures() {
        for other in formats::names().filter(|other| *other != format) {
            let reader = reader(b"", &named(other)).unwrap();
            let events =
                items(&reader, lines.as_bytes()).into_iter().filter(|it| it.is_object() && it["kind"] != "unparsed");
            assert_eq!(events.collect::<Value>(), json!([]), "{name} as {other}");
        }
    }
}

#[test]
fn one_line_is_enough_when_the_format_is_named() {
    for (name, format, lines) in fixtures() {
        let first = lines.lines().next().unwrap();
        let log = try_read(first, &named(&format)).unwrap();
        assert_eq!(log.items[0], read(&lines).items[0], "{name}");
    }
}

#[test]
fn a_log_read_a_line_at_a_time_with_its_carry_stored_between_gives_the_same_rows() {
    for name in [
        "cloud-hypervisor.jsonl",
        "zeek.log",
        "aws-vpc-flow.log",
        "codex-transcript.jsonl",
        "claude-code-transcript.jsonl",
    ] {
        let (lines, mut stored) = (fixture(name), "{}".to_owned());
        let reader = reader(lines.as_bytes(), &in_2026()).unwrap();
        let mut text = Vec::new();
        for line in lines.split_inclusive('\n') {
            let mut carry: ParserState = serde_json::from_str(&stored).unwrap();
            text.extend(reader.normalize(&mut carry, line.into()));
            stored = serde_json::to_string(&carry).unwrap();
        }
        assert_eq!(items(&reader, &text), read(&lines).items, "{name}");
        assert_eq!(text.split(|byte| *byte == b'\n').count(), lines.split('\n').count(), "{name}");
        assert_ne!(stored, "{}", "{name}");
    }
}

#[test]
fn without_the_sequential_pass_no_total_is_a_delta_and_a_changed_header_is_reported() {
    let unaided = |name| {
        let lines = fixture(name);
        items(&reader(lines.as_bytes(), &in_2026()).unwrap(), lines.as_bytes())
    };
    assert!(unaided("cloud-hypervisor.jsonl").iter().all(|event| event["bytes_out"].is_null()));
    assert_eq!(unaided("aws-vpc-flow.log")[5]["kind"], "unparsed");
}

#[test]
fn a_carry_is_bounded_and_holds_none_of_the_logs_text() {
    let line = |vm| {
        format!(
            "{}\n",
            json!({"time": 1_770_000_000 + vm, "id": format!("{}{vm}", credential()), credential(): {"tx_bytes": 1, "rx_bytes": 1, "tx_frames": 1}})
        )
    };
    let (log, mut carry): (String, _) = ((0..2000).map(line).collect(), ParserState::default());
    reader(log.as_bytes(), &in_2026()).unwrap().normalize(&mut carry, log.into());
    let stored = serde_json::to_string(&carry).unwrap();
    assert!(!carry.is_empty() && stored.len() < 32 * 1024 && !stored.contains(&credential()), "{}", stored.len());
}

#[test]
fn a_source_that_is_not_trusted_declares_no_run_and_only_claims_an_id() {
    let live = |name, is_trusted| {
        let lines = fixture(name);
        items(&reader(lines.as_bytes(), &in_2026()).unwrap().live(is_trusted), lines.as_bytes()).swap_remove(0)
    };
    assert_eq!(live("native.jsonl", true)["kind"], "run_start");
    assert_eq!(live("native.jsonl", false)["detail"], tollbook_formats::UNTRUSTED_RUN);
    let event = live("ulogd.jsonl", false);
    assert_eq!((&event["run_id"], &event["claimed_run_id"]), (&Value::Null, &json!("r1")));
}

#[test]
fn headers_and_bodies_are_scanned_and_not_kept() {
    let key = credential();
    for (name, from, to, place) in [
        ("envoy.log", "\"r1\"", format!("\"{key}\""), "header"),
        ("hubble.jsonl", "{\"key\":", format!("{{\"key\":\"X-Key\",\"value\":\"{key}\"}},{{\"key\":"), "header"),
        ("iron-proxy.jsonl", "\"mcp\":", format!("\"body_capture\":{{\"request_body\":\"{key}\"}},\"mcp\":"), "body"),
        (
            "ocsf.jsonl",
            "\"url\":",
            format!("\"http_headers\":[{{\"name\":\"X-Key\",\"value\":\"{key}\"}}],\"url\":"),
            "header",
        ),
        (
            "otlp.jsonl",
            "{\"key\":\"url.path\"",
            format!(
                "{{\"key\":\"http.request.header.x-key\",\"value\":{{\"stringValue\":\"{key}\"}}}},{{\"key\":\"url.path\""
            ),
            "header",
        ),
    ] {
        let mut log = read(fixture(name).replacen(from, &to, 1));
        let secrets: Vec<Value> =
            log.items.iter_mut().filter_map(|it| it.as_object_mut()?.shift_remove("secrets")).collect();
        assert_eq!(secrets.iter().map(|listed| &listed[0]["place"]).collect::<Vec<_>>(), [place], "{name}");
        assert_eq!(log, read(fixture(name)), "{name}");
    }
}
