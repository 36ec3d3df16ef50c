//! Logs as people export them. The files are made up, in the shapes of public bug reports, and their rows are model-labelled.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::support::{Site, in_repository, squid_lines};

const CACHE_LOG: &str = "2026/02/02 02:39:00 kid1| Starting Squid Cache version 6.10\n";

#[derive(Deserialize)]
struct Case {
    file: String,
    shape: String,
    #[serde(default)]
    args: Vec<String>,
    /// Every row, with only the columns that matter. `*` in a text stands for anything.
    want: Vec<Map<String, Value>>,
}

fn fits(value: &Value, wanted: &Value) -> bool {
    let (Some(text), Some((start, later))) = (value.as_str(), wanted.as_str().and_then(|it| it.split_once('*'))) else {
        return value == wanted;
    };
    let rest = text.strip_prefix(start);
    rest.and_then(|rest| later.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

#[test]
fn each_exported_log_gives_exactly_its_rows() {
    let (site, folder) = (Site::new(), in_repository("tests/fixtures/exports"));
    let cases: Vec<Case> = serde_json::from_slice(&std::fs::read(folder.join("cases.json")).unwrap()).unwrap();
    for Case { file, args, .. } in &cases {
        let path = folder.join(file);
        // With a node of its own, no file is taken for a copy of another.
        let mut command = vec!["ingest", path.to_str().unwrap(), "--no-snapshot", "--source", file, "--node", file];
        command.extend(args.iter().map(String::as_str));
        site.run(&command).ok();
    }
    let events = site.json(&["sql", "SELECT * FROM events ORDER BY seq"]);
    let mut wrong = Vec::new();
    for Case { file, shape, want, .. } in &cases {
        let rows = Vec::from_iter(events.iter().filter(|event| event["source"] == **file));
        let is_right = |(row, want): (&&Value, &Map<_, _>)| want.iter().all(|(name, it)| fits(&row[name], it));
        if rows.len() != want.len() || !rows.iter().zip(want).all(is_right) {
            wrong.push(format!("{file} ({shape}): {}", json!(rows)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_folders_side_files_are_named_and_skipped() {
    let site = Site::new();
    site.write("squid/access.log", squid_lines(0..3));
    site.write("squid/cache.log", CACHE_LOG);
    site.write("squid/netdb.state", [0, 159, 146, 150, b'\n']);
    site.write("squid/access.log.pos", "/var/log/squid/access.log\t0000012c\t0000beef\n");
    site.write("squid/init/access.log", "Creating folders\n");
    site.write("squid/backup.zip", b"PK\x03\x04");
    site.run(&["ingest", "squid", "--dry-run"]).ok().says("squid/cache.log: skipped");
    site.run(&["ingest", "squid"]).ok().says("squid/cache.log: skipped").says("squid/netdb.state: skipped");
    assert_eq!(site.count(), 3);
    site.run(&["ingest", "squid/access.log", "squid/cache.log"]).exits(2).says("cache.log: it is in no known format");
}

#[test]
fn a_log_that_cannot_be_read_is_never_taken_for_a_side_file() {
    let site = Site::new();
    let (own_layout, yearless) =
        ("a.test|200|1770000000\n", "Feb  2 03:00:01 dnsmasq[7]: query[A] a.test from 10.0.0.5\n");
    for (folder, files, cause) in [
        ("alone", [("access.log", own_layout), ("cache.log", CACHE_LOG)], "no known format"),
        ("rotated", [("access.log", &squid_lines(0..3)), ("access.log.1", own_layout)], "no known format"),
        ("packed", [("access.log", &squid_lines(0..3)), ("access.log.2.bz2", "BZh9")], "unpack it first"),
        ("undated", [("access.log", &squid_lines(0..3)), ("dns.log", yearless)], "pass --year"),
    ] {
        files.iter().for_each(|(name, text)| site.write(&format!("{folder}/{name}"), text));
        site.run(&["ingest", folder]).exits(2).says(cause);
    }
    site.run(&["ingest", "alone", "--input-format", "squid"]).exits(2).says("no line can be read as squid");
    assert_eq!(site.count(), 0);
}

#[test]
fn the_summary_names_the_wrapper_and_counts_estimated_times() {
    let line = json!({"MESSAGE": "drop IN=tap0 OUT= SRC=10.0.0.5 DST=192.0.2.1 PROTO=47"});
    let ran = Site::new().pipe(&["ingest", "-"], format!("{line}\n{line}\n")).ok();
    ran.says("netfilter in `MESSAGE`, 2 events, 2 times estimated").says("time_estimated");
}

#[test]
fn zeeks_running_totals_in_json_are_known_by_their_files_name() {
    let site = Site::new();
    for (file, bytes) in [("conn.log", 1000), ("open_conn.02:00:00-03:00:00.log", 600)] {
        let line = json!({"ts": 1_770_000_000, "id.orig_h": "10.0.0.5", "conn_state": "S1", "orig_ip_bytes": bytes});
        site.write(&format!("zeek/{file}"), format!("{line}\n"));
    }
    site.run(&["ingest", "zeek"]).ok().says("running totals");
    assert_eq!(site.sql("SELECT bytes_out FROM events"), json!([[1000]]));
}

#[test]
fn a_named_format_is_refused_for_another_programs_messages_but_not_for_its_own() {
    let site = Site::new();
    site.write("other.log", format!("{}\n", json!({"level": "info", "msg": "handled request", "uri": "/x"})));
    for format in ["smokescreen", "iron-proxy", "coredns"] {
        site.run(&["ingest", "other.log", "--input-format", format]).exits(2).says("only a program's messages");
    }
    site.write("kern.log", "2026-02-02T03:00:07Z gw kernel: tap0: entered promiscuous mode\n");
    site.run(&["ingest", "kern.log", "--input-format", "netfilter"]).ok().says("1 line skipped");
}

#[test]
fn a_file_that_holds_logs_in_another_form_is_refused_with_the_way_to_convert_it() {
    let site = Site::new();
    site.write("access.log", squid_lines(0..3));
    site.run_program("tar", &["czf", "logs.tgz", "access.log"]).ok();
    site.write("system.journal", "LPKSHHRH");
    site.write("flows.parquet", "PAR1\x15");
    for (file, advice) in [("logs.tgz", "unpack it"), ("system.journal", "journalctl"), ("flows.parquet", "duckdb")] {
        site.run(&["ingest", file]).exits(2).says(advice);
    }
}
