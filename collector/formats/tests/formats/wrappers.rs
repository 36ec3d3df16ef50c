//! A line reads the same inside whatever another tool put around it.

use data_encoding::BASE64;
use serde_json::{Value, json};
use tollbook_formats::formats::Options;
use tollbook_formats::{Labels, Reader};

use crate::support::{credential, fixture, fixtures, gzip, in_2026, named, read, try_read};

const STAMP: &str = "2026-02-02T03:00:09Z";
const MILLIS: u64 = 1_770_001_209_000;
const LOOKUP: &str = r#"[INFO] 10.0.0.5:40001 - 7 "A IN a.example. udp 41 false 512" NOERROR qr 68 0.1s"#;
const DENIAL: &str = "1770000002.500 0 10.0.0.5 TCP_DENIED/403 3900 CONNECT no.example:443 - HIER_NONE/- text/html";

type Export = fn(&[&str]) -> String;

fn each(lines: &[&str], wrap: impl Fn(&str) -> String) -> String {
    lines.iter().map(|line| wrap(line) + "\n").collect()
}

fn list(lines: &[&str], wrap: impl Fn(&str) -> Value) -> Value {
    lines.iter().map(|line| wrap(line)).collect()
}

fn cloudwatch(lines: &[&str]) -> String {
    let events = list(lines, |line| json!({"id": "1", "timestamp": MILLIS, "message": line}));
    json!({"messageType": "DATA_MESSAGE", "logGroup": "g", "logEvents": events}).to_string()
}

/// Each way to export lines that were logged at [`STAMP`], with the container that it names.
#[rustfmt::skip]
const EXPORTS: [(&str, Option<&str>, Export); 30] = [
    ("journald", Some("ab12"), |lines| each(lines, |line| json!({"__REALTIME_TIMESTAMP": format!("{MILLIS}000"), "CONTAINER_ID": "ab12", "MESSAGE": line}).to_string())),
    ("journald's bytes", None, |lines| each(lines, |line| json!({"__REALTIME_TIMESTAMP": format!("{MILLIS}000"), "MESSAGE": line.as_bytes()}).to_string())),
    ("indented journald", None, |lines| each(lines, |line| format!("{:#}", json!({"__REALTIME_TIMESTAMP": format!("{MILLIS}000"), "MESSAGE": line})))),
    ("journald's sequence", None, |lines| each(lines, |line| format!("\u{1e}{}", json!({"__REALTIME_TIMESTAMP": format!("{MILLIS}000"), "MESSAGE": line})))),
    ("syslog-ng", None, |lines| each(lines, |line| json!({"UPTIME": "12.5", "ISODATE": STAMP, "MESSAGE": line}).to_string())),
    ("Fluent Bit's file", None, |lines| each(lines, |line| format!("tail.0: [{}.0, {}]", MILLIS / 1000, json!({"log": line})))),
    ("runit", None, |lines| each(lines, |line| format!("2026-02-02_03:00:09.00000 {line}"))),
    ("stern", Some("web"), |lines| each(lines, |line| json!({"message": format!("{STAMP} {line}"), "containerName": "web"}).to_string())),
    ("Filebeat", Some("ab12"), |lines| each(lines, |line| json!({"@timestamp": STAMP, "log": {"offset": 1}, "container": {"id": "ab12"}, "message": line}).to_string())),
    ("Fluent Bit", Some("ab12"), |lines| each(lines, |line| json!({"date": MILLIS / 1000, "log": format!("{line}\n"), "kubernetes": {"docker_id": "ab12"}}).to_string())),
    ("Docker's members and a shipper's", Some("ab12"), |lines| each(lines, |line| json!({"log": line, "stream": "stdout", "time": STAMP, "kubernetes": {"docker_id": "ab12"}}).to_string())),
    ("Lambda", None, |lines| json!({"awslogs": {"data": BASE64.encode(&gzip(cloudwatch(lines)))}}).to_string()),
    ("Kinesis", None, |lines| json!({"Records": [{"kinesis": {"data": BASE64.encode(&gzip(cloudwatch(lines)))}}]}).to_string()),
    ("an API's page", None, |lines| json!({"meta": {"page": [1]}, "data": list(lines, |line| json!({"attributes": {"timestamp": STAMP, "message": line}}))}).to_string()),
    ("Kibana's CSV", None, |lines| format!("@timestamp,message\n{}", each(lines, |line| format!("\"Feb 2, 2026 @ 03:00:09.000\",\"{}\"", line.replace('"', "\"\""))))),
    ("Fluentd's file", Some("web"), |lines| each(lines, |line| format!("{STAMP}\tdocker.web\t{}", json!({"container_name": "/web", "log": line})))),
    ("Grafana", Some("web"), |lines| list(lines, |line| json!({"line": line, "timestamp": format!("{MILLIS}000000"), "fields": {"container": "web"}})).to_string()),
    ("Loki", Some("web"), |lines| json!({"status": "success", "data": {"resultType": "streams", "result": [{"stream": {"container": "web"}, "values": list(lines, |line| json!([format!("{MILLIS}000000"), line]))}]}}).to_string()),
    ("logcli", Some("web"), |lines| each(lines, |line| format!("{STAMP} {{app=\"a b\", container=\"web\"}} {line}"))),
    ("Elasticsearch", None, |lines| json!({"took": 1, "hits": {"hits": list(lines, |line| json!({"_source": {"@timestamp": STAMP, "message": line}}))}}).to_string()),
    ("Firehose to S3", None, |lines| lines.chunks(2).map(cloudwatch).collect::<String>() + r#"{"messageType":"CONTROL_MESSAGE","logEvents":[{"message":"health"}]}"#),
    ("Firehose to HTTP", None, |lines| json!({"requestId": "r", "records": [{"data": BASE64.encode(&gzip(cloudwatch(lines)))}]}).to_string()),
    ("Fluent Bit in CloudWatch", Some("ab12"), |lines| lines.iter().map(|line| cloudwatch(&[&json!({"container_id": "ab12", "log": line}).to_string()])).collect()),
    ("get-log-events", None, |lines| format!("{:#}", json!({"events": list(lines, |line| json!({"timestamp": MILLIS, "message": line}))}))),
    ("Logs Insights", None, |lines| json!({"results": list(lines, |line| json!([{"field": "@timestamp", "value": "2026-02-02 03:00:09.000"}, {"field": "@message", "value": line}]))}).to_string()),
    ("CSV", None, |lines| format!("timestamp,message\r\n{}", each(lines, |line| format!("{MILLIS},\"{}\n\"", line.replace('"', "\"\""))))),
    ("docker compose", Some("web-1"), |lines| each(lines, |line| format!("\u{1b}[36mweb-1  | \u{1b}[0m{STAMP} {line}"))),
    ("kubectl", Some("web/proxy"), |lines| each(lines, |line| format!("[pod/web/proxy] {STAMP} {line}"))),
    ("grep", None, |lines| each(lines, |line| format!("logs/a.log:12:{STAMP} {line}"))),
    ("syslog with no colon", None, |lines| each(lines, |line| format!("Feb  2 03:00:09 gw proxy 86 [local0.info] {line}"))),
];

#[test]
fn every_format_reads_the_same_in_every_export() {
    let columns = "kind src_ip host dst_ip dst_port path verdict bytes_out bytes_in";
    // These have a prefix of their own, or are an agent's.
    let is_exported =
        |format: &str| !["netfilter", "dnsmasq", "agent-hook"].contains(&format) && !format.ends_with("transcript");
    let mut differing = Vec::new();
    for (name, format, text) in fixtures().into_iter().filter(|(_, format, _)| is_exported(format)) {
        let (lines, bare) = (Vec::from_iter(text.lines()), read(&text).rows(columns));
        for (export, _, wrap) in EXPORTS {
            let log = try_read(wrap(&lines), &in_2026()).map(|log| (log.format, log.rows(columns)));
            if log != Ok((&format, bare.clone())) {
                differing.push(format!("{name} from {export}: {log:?}"));
            }
        }
    }
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}

#[test]
fn a_line_with_no_time_gets_its_wrappers_time_and_container() {
    for (export, container, wrap) in EXPORTS {
        for options in [in_2026(), named("coredns")] {
            let log = try_read(wrap(&[LOOKUP]), &options).unwrap_or_else(|cause| panic!("{export}: {cause}"));
            assert_eq!(
                log.rows("host time container flags"),
                json!([["a.example", STAMP, container, null]]),
                "{export}"
            );
        }
    }
    assert_eq!(read(gzip(gzip(cloudwatch(&[LOOKUP])))).rows("time"), json!([[STAMP]]));
}

#[test]
fn lines_that_are_only_quoted_are_read() {
    let csv = format!("message\n\"{}\"\n", LOOKUP.replace('"', "\"\""));
    for text in [json!(LOOKUP).to_string(), json!([LOOKUP]).to_string(), format!("{:#}", json!([LOOKUP])), csv] {
        assert_eq!(read(&text).rows("host"), json!([["a.example"]]), "{text}");
    }
}

#[test]
fn a_wrappers_time_that_lacks_a_zone_or_a_year_names_the_option_only_if_it_is_needed() {
    let shipped = |line| json!({"time": "2026-02-02 03:00:09", "message": line}).to_string();
    let refusal = |text: String| try_read(text, &Options::default()).unwrap_err();
    assert!(refusal(shipped(LOOKUP)).ends_with("pass --timezone"));
    assert!(refusal(format!("Feb  2 03:00:09 gw coredns 86 {LOOKUP}")).ends_with("pass --year and --timezone"));
    assert!(refusal(fixture("dnsmasq.log")).ends_with("pass --year and --timezone"));
    assert_eq!(try_read(shipped(DENIAL), &Options::default()).unwrap().count("http"), 1);
}

#[test]
fn the_file_name_that_grep_prints_is_part_of_neither_a_client_nor_a_time() {
    let common =
        r#"10.0.0.5 - - [02/Feb/2026:03:00:09 +0000] "CONNECT a.test:443 HTTP/1.1" 200 0 TCP_TUNNEL:HIER_DIRECT"#;
    let packet = "Feb  2 03:00:09 gw kernel: drop IN=tap0 OUT= SRC=10.0.0.5 DST=192.0.2.1 PROTO=47";
    for line in [format!("a.log:{common}"), format!("a.log:12:{common}"), format!("a.log:{packet}")] {
        assert_eq!(read(&line).rows("src_ip time"), json!([["10.0.0.5", STAMP]]), "{line}");
    }
    assert!(try_read(format!("a.log:{packet}"), &Options::default()).unwrap_err().ends_with("--year and --timezone"));
}

#[test]
fn the_journals_other_messages_of_the_same_program_are_skipped() {
    let entry = |message| json!({"__REALTIME_TIMESTAMP": format!("{MILLIS}000"), "SYSLOG_IDENTIFIER": "kernel", "MESSAGE": message});
    let packet = entry("run=r1 drop IN=tap0 OUT=eth0 SRC=10.0.0.5 DST=192.0.2.11 PROTO=TCP SPT=40001 DPT=443");
    let log = read(format!("{}\n{packet}\n", entry("tap0: entered promiscuous mode")));
    assert_eq!(log.rows("time run_id rule verdict"), json!([[STAMP, "r1", "drop", "denied"]]));
}

#[test]
fn a_line_that_is_not_read_keeps_its_prefix_and_one_with_no_prefix_is_read() {
    let log = read(format!("web-1 | {DENIAL}\ndb-1 | ready to accept\n{DENIAL}\nweb-1 | {DENIAL}\n"));
    let denial = |container: Option<&str>| json!(["http", container, null]);
    let unread = json!(["unparsed", "db-1", "db-1 | ready to accept"]);
    assert_eq!(
        log.rows("kind container raw"),
        json!([denial(Some("web-1")), unread, denial(None), denial(Some("web-1"))])
    );
}

#[test]
fn a_record_in_text_that_a_client_chose_is_never_read() {
    for line in [format!("10.0.0.9 \"GET /\" \"x {DENIAL}"), json!({"user_agent": DENIAL}).to_string()] {
        assert!(try_read(line, &in_2026()).unwrap_err().contains("no known format"));
    }
    assert_eq!(read(format!("{DENIAL}\n{DENIAL}\nInvalid user {DENIAL}\n")).count("unparsed"), 1);
    let in_stream = |line: String| Reader::detect_in_stream(line.as_bytes(), &in_2026(), Labels::default()).is_ok();
    assert!(!in_stream(format!("Feb  2 03:00:09 gw sshd[1]: Invalid user {DENIAL}")));
    assert!(in_stream(json!({"message": DENIAL}).to_string()));
}

#[test]
fn a_wrapper_hides_neither_a_secret_nor_a_prompt() {
    let prompt = json!({"parentUuid": null, "type": "user", "message": {"content": "a confidential plan"}}).to_string();
    let leak = format!("cannot use {}", credential());
    let log = read(each(&[DENIAL, DENIAL, &prompt, &leak], |line| json!({"log": line}).to_string()));
    let stored = json!(log.items).to_string();
    assert!(
        log.count("unparsed") == 2 && !stored.contains("confidential") && !stored.contains(&credential()),
        "{stored}"
    );
    let history = json!([{"sessionId": "s", "type": "user", "message": DENIAL}]);
    assert!(
        try_read(history.to_string(), &in_2026()).is_err() && try_read(history[0].to_string(), &in_2026()).is_err()
    );
}

#[test]
fn a_batch_that_is_cut_short_is_refused() {
    let batch = cloudwatch(&[DENIAL]);
    assert!(try_read(&batch[..batch.len() - 9], &in_2026()).unwrap_err().contains("cut short"));
}

#[test]
fn a_message_that_syslog_says_was_repeated_counts_that_often_up_to_a_limit() {
    let repeated = |tag, times, line| format!("{STAMP} gw {tag}: message repeated {times} times: [ {line}]\n");
    assert_eq!(read(repeated("squid[7]", 3, DENIAL)).rows("verdict"), json!([["denied"], ["denied"], ["denied"]]));
    let packet = read(repeated("kernel", 2, "drop IN=tap0 OUT= SRC=10.0.0.5 DST=192.0.2.1 PROTO=47"));
    assert_eq!(packet.rows("time rule protocol"), json!([[STAMP, "drop", "gre"], [STAMP, "drop", "gre"]]));
    let flood = read(repeated("squid[7]", 1_000_000, DENIAL));
    assert_eq!((flood.count("http"), &flood.items[1000]["dropped"]), (1000, &json!(999_000)));
}

#[test]
fn the_notes_of_the_tool_that_printed_a_log_are_skipped() {
    let notes = "-- Boot 0f3a --\n==> access.log <==\n--\nAttaching to web-1\n";
    for prefix in ["", "web-1 | "] {
        assert_eq!(read(format!("{notes}{prefix}{DENIAL}\n")).rows("kind"), json!([["http"]]), "{prefix}");
    }
}

#[test]
fn a_table_of_fields_is_read_however_its_tool_wrote_it() {
    let (header, rows) =
        ("srcaddr,dstaddr,bytes,start,log_status", "10.0.0.5,192.0.2.7,900,1770000000,OK\n-,,-,1770000000,SKIPDATA");
    let plain = format!("{header}\n{rows}\n");
    let each_line = |change: fn(&str) -> String| each(&Vec::from_iter(plain.lines()), change);
    for text in [
        format!("sep=;\n{}", plain.replace(',', ";")),
        format!("{header}\n{header}\n,,,,\n{rows}\n"),
        each_line(|line| format!(",{line},")),
        each_line(|line| format!("\"a, b\",{line}").replace("\"a, b\",src", "Team note,src")),
    ] {
        let expected = json!([["connection", "192.0.2.7", 900], ["gap", null, null]]);
        assert_eq!(read(&text).rows("kind dst_ip bytes_out"), expected, "{text}");
    }
    let zeek = read("ts\tid.orig_h\tquery\tconn_state\n1770000000.5\t10.0.0.5\ta.test\t-\n");
    assert_eq!(zeek.rows("kind src_ip host"), json!([["dns", "10.0.0.5", "a.test"]]));
}

#[test]
fn a_containers_name_is_no_part_of_a_rules_prefix() {
    let packet = "accept IN=tap0 OUT= SRC=10.0.0.5 DST=192.0.2.1 PROTO=47";
    for line in [format!("drop-1  | {packet}"), format!("drop-1  | {STAMP} {packet}")] {
        assert_eq!(read(&line).rows("container rule verdict"), json!([["drop-1", "accept", "allowed"]]), "{line}");
    }
}

#[test]
fn the_text_output_of_aws_logs_gives_the_events_time_and_not_that_of_its_ingestion() {
    assert_eq!(read(format!("EVENTS\t{}\t{LOOKUP}\t{MILLIS}", MILLIS + 5000)).rows("time"), json!([[STAMP]]));
}

#[test]
fn zeeks_running_totals_are_known_by_the_file_that_a_wrapper_names() {
    let row = |bytes| json!({"ts": STAMP, "id.orig_h": "10.0.0.5", "conn_state": "S1", "orig_ip_bytes": bytes});
    let files = [("logs/open_conn_20260202.log", 600), ("open_conn/conn.log", 900)];
    let shipped = files
        .map(|(path, bytes)| json!({"log": {"file": {"path": path}}, "message": row(bytes).to_string()}).to_string());
    for lines in [shipped, files.map(|(path, bytes)| format!("{path}:{}", row(bytes)))] {
        assert_eq!(read(lines.join("\n")).rows("bytes_out"), json!([[900]]), "{lines:?}");
    }
}
