//! What each format's lines mean. Those written here are made up; the ignored tests read public samples.

use serde_json::{Value, json};

use crate::support::{Site, at, gzip, in_repository, lines, test_data};

fn read(text: impl AsRef<[u8]>, options: &[&str], columns: &str) -> Value {
    let site = Site::new();
    site.pipe(&[&["ingest", "-"], options].concat(), text).ok();
    site.sql(&format!("SELECT {columns} FROM events ORDER BY seq"))
}

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(test_data("formats").join(name)).unwrap()
}

#[test]
fn squids_odd_lines_are_read_for_what_they_mean() {
    let log = "1770000001.500  30000 10.0.0.5 TCP_TUNNEL/200 4100 CONNECT api.example:443 - HIER_DIRECT/192.0.2.7 -
1770000002.000      0 10.0.0.5 TAG_NONE/400 3900 NONE error:invalid-request - HIER_NONE/- text/html
10.0.0.5 - - [02/Feb/2026:03:00:04 -0500] \"CONNECT 192.0.2.9:443 HTTP/1.1\" 200 0 NONE:HIER_NONE
1770000003.000 0 10.0.0.5 TCP_DENIED/407 9 GET http://a.test/x? r1 HIER_DIRECT/203.0.113.1 y HIER_NONE/- text/html
1770000004.000 0 10.0.0.5 TCP_MISS/403 9 GET http://a.test/x r2 FIRSTUP_PARENT/192.0.2.1 - [Host: a.test\\r\\n] [HTTP/1.1 403\\r\\n]\n";
    let expected = json!([
        ["2026-02-02T02:39:31.500Z", "api.example", "192.0.2.7", null, null, "allowed", null, null],
        ["2026-02-02T02:40:02Z", null, null, null, null, "error", null, null],
        ["2026-02-02T08:00:04Z", "192.0.2.9", "192.0.2.9", null, null, null, null, null],
        ["2026-02-02T02:40:03Z", "a.test", null, "/x", null, "denied", null, null],
        ["2026-02-02T02:40:04Z", "a.test", null, "/x", "", "allowed", "r2", null],
    ]);
    assert_eq!(read(log, &[], "time, host, dst_ip, path, query, verdict, run_id, bytes_out"), expected);
}

#[test]
fn a_client_cannot_forge_columns_through_its_user_agent() {
    let line = "10.0.0.5 - - [02/Feb/2026:03:00:04 +0000] \"GET http://a.test/ HTTP/1.1\" 200 1 \"-\" \"x\" TCP_DENIED:HIER_NONE \" TCP_MISS:HIER_DIRECT\n";
    assert_eq!(read(line, &[], "verdict, user_agent"), json!([["allowed", "x\" TCP_DENIED:HIER_NONE "]]));
}

#[test]
fn any_logformat_is_read_by_its_codes() {
    let logformat = "logformat own %{%Y-%m-%d %H:%M:%S}tg|%>a:%>p \"%{User-Agent}>h\" %rm %>ru %>st %{run_id}note %Ss";
    let line = "2026-02-02 03:00:04|::1:56332 \"a \\\"b\\\"\" POST http://a.test/?q=1 900 r9 TCP_MISS\n";
    let columns = "time, src_ip, src_port, user_agent, query, bytes_out, run_id";
    assert_eq!(
        read(line, &["--logformat", logformat], columns),
        json!([["2026-02-02T03:00:04Z", "::1", 56332, "a \"b\"", "q=1", 900, "r9"]])
    );
    Site::new().pipe(&["ingest", "-", "--logformat", "%>a %ru"], line).exits(2).says("it has no time");
}

#[test]
fn tetragons_sockets_give_connections_and_deltas() {
    let hook = |function: &str, size: Value, action: &str| {
        let socket = json!({"sock_arg": {"protocol": "IPPROTO_TCP", "saddr": "::ffff:10.0.0.7", "sport": 40000, "daddr": "192.0.2.9", "dport": 443}});
        let body = json!({"process": {"pid": 7, "binary": "/bin/curl"}, "function_name": function, "args": [size, socket], "action": action});
        json!({"process_kprobe": body, "time": "2026-03-18T10:00:00Z"})
    };
    let log = lines([
        hook("tcp_connect", json!({}), "KPROBE_ACTION_SIGKILL"),
        hook("tcp_sendmsg", json!({"size_arg": "880"}), "KPROBE_ACTION_POST"),
        hook("tcp_close", json!({}), "KPROBE_ACTION_POST"),
    ]);
    let expected =
        json!([["connection", "10.0.0.7", 443, "tcp", null, "denied"], ["counter", "10.0.0.7", 443, "tcp", 880, null]]);
    assert_eq!(read(log, &[], "kind, src_ip, dst_port, protocol, bytes_out, verdict"), expected);
}

#[test]
fn firecrackers_counters_are_counted_once_and_its_losses_are_gaps() {
    let net = json!({"tx_bytes_count": 100, "rx_bytes_count": 900});
    let first = json!({"utc_timestamp_ms": 1770000000000u64, "net": net, "net_eth0": net, "vsock": {"tx_bytes_count": 7, "rx_bytes_count": 0}});
    let second = json!({"utc_timestamp_ms": 1770000060000u64, "net_eth0": net, "net_eth1": net});
    let log = format!("{first}\n{{\"utc_timestamp_ms\":17700{second}\n");
    let expected = json!([
        ["counter", null, 100, "vm1"],
        ["counter", "vsock", 7, "vm1"],
        ["counter", null, 200, "vm1"],
        ["gap", null, null, "vm1"]
    ]);
    assert_eq!(read(log, &["--run", "vm1"], "kind, protocol, bytes_out, run_id"), expected);
}

#[test]
fn firecrackers_vsock_and_metadata_service_have_rows_only_when_they_were_used() {
    let flush = |vsock: [u32; 2], frames: u32| {
        let vsock = json!({"tx_bytes_count": vsock[0], "rx_bytes_count": vsock[1]});
        json!({"utc_timestamp_ms": 1770000000000u64, "vsock": vsock, "mmds": {"rx_accepted": frames, "tx_bytes": 90 * frames}})
    };
    let log = lines([flush([0, 0], 0), flush([5000, 0], 0), flush([0, 60], 3)]);
    let expected = json!([
        ["vmm", "vsock", 5000, 0, null],
        ["vmm", "vsock", 0, 60, null],
        ["vmm", "mmds", null, null, "3 frames to the metadata service"]
    ]);
    assert_eq!(read(log, &[], "layer, protocol, bytes_out, bytes_in, detail"), expected);
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn four_layouts_of_one_squid_capture_agree_with_what_the_client_did() {
    let columns = "src_ip, method, host, verdict, status, flags";
    let native = read(sample("squid/own-5.7-native.log"), &[], columns);
    let verdicts: String = native.as_array().unwrap().iter().map(|row| &row[3].as_str().unwrap()[..1]).collect();
    assert_eq!(verdicts, "aaaaddaaaaaeeaadaead");
    assert_eq!(
        (&native[17][5], &native[18]),
        (&json!("cut"), &json!(["::1", "GET", "origin.test", "allowed", 200, "joined"]))
    );
    assert_eq!(native[19][2], "2001:db8::1");
    for name in ["squid/own-5.7-common.log", "squid/own-5.7-combined.log"] {
        let mut rows = read(sample(name), &[], columns);
        // These layouts put the outcome after the URL, so the record that was cut has none.
        assert_eq!(
            std::mem::replace(&mut rows[17], native[17].clone()),
            json!(["127.0.0.1", "GET", "origin.test", null, null, "cut"])
        );
        assert_eq!(rows, native, "{name}");
    }
    assert_eq!(
        read(sample("squid/own-5.7-combined.log"), &[], "user_agent")[13],
        json!(["my \"quoted\" agent/1.0 \\ café"])
    );

    let logformat = ["--logformat", "%ts.%03tu %tS %tr %>a %>p %Ss %>Hs %>st %<st %rm %>ru %[un %Sh %<a %<p %err_code"];
    let mut custom = read(sample("squid/own-5.7-custom.log"), &logformat, columns);
    custom[18][5] = json!("joined");
    assert_eq!(custom, native);
    let seen = read(sample("squid/own-5.7-custom.log"), &logformat, "query, bytes_out");
    assert_eq!(
        [&seen[1], &seen[2], &seen[6]],
        [&json!(["q=hello&page=2", 131]), &json!(["", 1000142]), &json!([null, 1000171])]
    );
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn old_squids_and_tetragons_own_samples_read_correctly() {
    let expected = json!([
        [443, "53.140.206.134", 200, null],
        [80, null, 200, "public-user"],
        [80, "193.135.59.44", null, null],
        [80, null, 504, null]
    ]);
    assert_eq!(read(sample("squid/logstash-native.log"), &[], "dst_port, dst_ip, status, proxy_user"), expected);

    let execs = read(
        sample("tetragon/exec-events.jsonl"),
        &[],
        "kind, time, command, pid, parent_pid, left(container, 12), node",
    );
    assert_eq!(execs.as_array().unwrap().len(), 3);
    assert_eq!(
        execs[0].as_array().unwrap()[2..],
        [json!("/usr/bin/netserver -D"), json!(68790), json!(68598), json!("19a02291e106"), json!("my-node")]
    );
    let write = read(sample("tetragon/file-write-kprobe.jsonl"), &[], "kind, time, file, process");
    assert_eq!(write, json!([["file_write", "2024-04-14T02:18:14.376304204Z", "/etc/passwd", "/bin/vi"]]));
    assert_eq!(
        read(sample("tetragon/event-kinds.jsonl"), &[], "kind, dropped"),
        json!([["exec", null], ["gap", null], ["gap", 42]])
    );
    Site::new()
        .pipe(&["ingest", "-"], sample("tetragon/event-kinds.jsonl"))
        .ok()
        .says("4 lines skipped")
        .says("1 line skipped (process exits)");
}

#[test]
fn a_kernel_log_with_no_year_is_refused_until_one_is_given() {
    let log = std::fs::read(in_repository("collector/formats/tests/fixtures/netfilter.log")).unwrap();
    let first_line = log.split_inclusive(|byte| *byte == b'\n').next().unwrap();
    Site::new().pipe(&["ingest", "-"], first_line).exits(2).says("pass --year and --timezone");
    assert_eq!(
        read(first_line, &["--year", "2025", "--timezone", "UTC"], "time, run_id, tap, verdict"),
        json!([["2025-02-02T03:00:01Z", "r1", "tap0", "denied"]])
    );
}

#[test]
fn a_compressed_archive_is_read_once() {
    let site = Site::new();
    let archive = std::fs::read(in_repository("collector/formats/tests/fixtures/har.har")).unwrap();
    site.write("run.har.gz", gzip(&archive));
    site.write("run.har", archive);
    site.run(&["ingest", "run.har.gz"]).ok().says("har, 3 events");
    site.run(&["ingest", "run.har"]).ok().says("har, 0 events");
    assert_eq!(site.sql("SELECT count(*), sum(bytes_out) FROM events"), json!([[3, 107]]));
}

#[test]
fn totals_become_deltas_across_chunks_and_across_ingests_of_a_growing_file() {
    let readings = |polls: std::ops::Range<i64>| {
        lines(polls.map(|poll| {
            let net = json!({"tx_bytes": 500 + poll * 10, "rx_bytes": poll, "tx_frames": poll});
            json!({"time": at(poll), "id": "vm1", "note": "n".repeat(1000), "counters": {"_net2": net}})
        }))
    };
    let site = Site::new();
    site.write("counters.jsonl", readings(0..2500));
    site.run(&["ingest", "counters.jsonl"]).ok();
    site.append("counters.jsonl", readings(2500..2601));
    site.run(&["ingest", "counters.jsonl"]).ok();
    assert_eq!(site.sql("SELECT count(*), sum(bytes_out), max(bytes_out) FROM events"), json!([[2601, 26000, 10]]));
}
