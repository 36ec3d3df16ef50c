//! Each line once, however files arrive.

mod copies;

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Running, Site, TOLLBOOK, at, eventually, gzip, lines, request, run_start, squid_lines, with};

#[test]
fn a_file_is_known_by_its_content_through_renaming_growth_compression_and_truncation() {
    let site = Site::new();
    let ingest = |name: &str, bytes: &[u8]| {
        site.write(name, bytes);
        site.run(&["ingest", name]).ok();
        site.count()
    };
    assert_eq!(ingest("access.log", squid_lines(0..3).as_bytes()), 3);
    site.keep_checkpoint("before");
    assert_eq!(ingest("renamed.log", squid_lines(0..3).as_bytes()), 3);
    assert_eq!(site.run(&["checkpoint"]).out, site.read("before"));
    assert_eq!(ingest("access.log", squid_lines(0..5).as_bytes()), 5);
    assert_eq!(ingest("access.log.1.gz", &gzip(squid_lines(0..6))), 6);
    assert_eq!(ingest("older-copy.log", squid_lines(0..3).as_bytes()), 6);
    site.pipe(&["ingest", "-"], squid_lines(0..7)).ok().says("6 lines ingested before");
    assert_eq!(ingest("access.log", squid_lines(7..9).as_bytes()), 9);
    assert_eq!(site.sql("SELECT count(DISTINCT path) FROM events"), json!([[9]]));
}

#[test]
fn equal_lines_are_never_merged_and_a_file_named_twice_is_read_once() {
    let site = Site::new();
    site.write("log", squid_lines(0..1).repeat(4));
    site.run(&["ingest", "log", "log"]).ok();
    assert_eq!(site.count(), 4);
}

#[test]
fn an_unfinished_last_line_waits_or_is_replaced_by_its_whole() {
    let (site, text) = (Site::new(), squid_lines(0..2));
    let paths = || site.sql("SELECT path FROM events ORDER BY seq");
    site.write("log", &text[..text.len() - 50]);
    site.run(&["ingest", "log"]).ok().says("log:2: the last line has no newline");
    assert_eq!(paths(), json!([["/0"]]));
    for end in [text.len() - 5, text.len() - 1, text.len()] {
        site.write("log", &text[..end]);
        site.run(&["ingest", "log"]).ok();
        site.run(&["snapshot"]).ok();
        assert_eq!(paths(), json!([["/0"], ["/1"]]));
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = squid_lines(0..3);
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let prefixed =
        |prefix: &str| clean.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>().into_bytes();
    let rows = |bytes: Vec<u8>| {
        let site = Site::new();
        site.write("logs/log", bytes);
        site.run(&["ingest", "logs"]).ok();
        site.sql("SELECT time, kind, src_ip, host, path, bytes_in FROM events ORDER BY seq")
    };
    let expected = rows(clean.clone().into());
    for saved in [
        format!("\u{feff}\n{}", clean.replace('\n', "\r\n\r\n")).into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.trim_end().into(),
        utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        zstd::encode_all(clean.as_bytes(), 1).unwrap(),
        [vec![0; 3 << 20], clean.clone().into()].concat(),
        prefixed("Feb  2 03:00:08 gw squid[12]: "),
        prefixed("2026-02-02T03:00:08.1Z stdout F "),
    ] {
        assert_eq!(rows(saved), expected);
    }
}

#[test]
fn a_copy_with_other_line_ends_adds_only_its_new_lines() {
    for (own, other) in [("\n", "\r\n"), ("\r\n", "\n")] {
        let site = Site::new();
        let after = |text: &str, end: &str| {
            let ran = site.pipe(&["ingest", "-"], text.replace('\n', end)).ok();
            assert!(!ran.err.contains("warning"), "{}", ran.err);
            site.count()
        };
        let (short, long, longest) = (squid_lines(0..30), squid_lines(0..40), squid_lines(0..50));
        let counts = [after(&short, own), after(&short, other), after(&long, other), after(&long, own)];
        assert_eq!(json!(counts), json!([30, 30, 40, 40]));
        let counts = [after(longest.trim_end(), own), after(longest.trim_end(), other), after(&longest, other)];
        assert_eq!(json!(counts), json!([50, 50, 50]));
    }
}

#[test]
fn lines_that_cannot_be_read_are_kept_counted_and_shown_with_their_cause() {
    let site = Site::new();
    let good = lines([request(0, "r", "https://a.test/")]);
    let deep = format!(r#"{{"time":"{}","kind":"http","x":{}{}}}"#, at(1), "[".repeat(70), "]".repeat(70));
    site.write(
        "log",
        format!("{good}{{\"time\":\"03/02/26\",\"kind\":\"http\"}}\n{deep}\n{}\n{good}", "x".repeat(5 << 20)),
    );
    let ran = site.run(&["ingest", "log"]).ok().says("2 events, 3 unparsed lines");
    ran.says("log:2: the time \"03/02/26\" is ambiguous")
        .says("log:3: the JSON is nested over 64 deep")
        .says("log:4: the line is over 1 MiB");
    let kept = site.sql("SELECT time, length(raw) FROM events WHERE kind = 'unparsed' ORDER BY seq");
    assert_eq!(kept, json!([[at(0), 33], [at(0), deep.len()], [at(0), 65536]]));
}

#[test]
fn a_missing_or_unknown_file_is_refused_and_nothing_is_written() {
    let site = Site::new();
    site.keep_checkpoint("before");
    site.write("good", squid_lines(0..2));
    site.write("prose", "Dear reader,\nthis is no log.\n");
    site.run(&["ingest", "good", "prose"]).exits(2).says("prose: it is in no known format");
    site.run(&["ingest", "good", "absent"]).exits(2).says("absent: No such file");
    site.run(&["ingest", "good", "--input-format", "tetragon"]).exits(2).says("no line can be read as tetragon");
    assert_eq!(site.run(&["checkpoint"]).out, site.read("before"));
    Site::empty().run(&["ingest", "-"]).exits(2).says("there is no ledger");
}

#[test]
fn a_second_writer_is_refused_and_a_killed_one_is_recovered_from_with_every_line_once() {
    let (site, text) = (Site::new(), squid_lines(0..90_000));
    site.keep_checkpoint("empty");
    let (segment, mut command) = (site.files("data/ledger").remove(0), site.command(TOLLBOOK));
    let committed = fs::metadata(&segment).unwrap().len();
    let mut first =
        Running(command.args(["ingest", "-"]).env("RAYON_NUM_THREADS", "2").stdin(Stdio::piped()).spawn().unwrap());
    first.0.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    eventually("the first blocks", || (fs::metadata(&segment).unwrap().len() > committed).then_some(()));
    site.write("log", &text);
    site.run(&["ingest", "log"]).exits(2).says("another process is writing");
    drop(first);

    site.verify("empty").ok();
    site.run(&["ingest", "log"]).ok();
    assert_eq!(site.sql("SELECT count(*), count(DISTINCT path) FROM events"), json!([[90_000, 90_000]]));
}

#[test]
fn events_get_their_runs_and_phases_in_any_order_of_ingestion_and_snapshots() {
    let event = |second, client: &str| json!({"time": at(second), "kind": "http", "src_ip": client, "host": "a.test"});
    let parts = [
        vec![
            event(5, "10.0.0.7"),
            event(15, "10.0.0.7"),
            event(25, "10.0.0.7"),
            event(45, "10.0.0.7"),
            request(50, "undeclared", "/"),
        ],
        vec![
            run_start(0, "a", json!({"phase": "setup", "bind": {"ip": "10.0.0.7"}})),
            json!({"time": at(40), "kind": "run_end", "run_id": "b"}),
        ],
        vec![
            json!({"time": at(10), "kind": "run_phase", "run_id": "a", "phase": "execution"}),
            run_start(20, "b", json!({"bind": {"ip": "10.0.0.7"}})),
        ],
    ];
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let site = Site::new();
        for part in order {
            site.run(&["snapshot"]).ok();
            site.ingest(parts[part].clone());
        }
        let expected = json!([["a", "setup"], ["a", "execution"], ["b", null], [null, null], ["undeclared", null]]);
        assert_eq!(site.sql("SELECT run_id, phase FROM events ORDER BY time"), expected);
        assert_eq!(
            site.sql("SELECT run_id, declared FROM runs ORDER BY 1"),
            json!([["a", true], ["b", true], ["undeclared", false]])
        );
        site.run(&["verify", "--deep"]).exits(3);
    }
}

#[test]
fn input_cannot_set_what_only_the_collector_sets_and_unknown_fields_are_kept() {
    let forged = json!({"seq": 0, "source": "other", "secrets": [{"kind": "x"}], "ticket": 7, "bytes_out": "12", "host": "PyPI.org.:8443"});
    let site = Site::with([with(request(0, "r", "/x?"), forged)]);
    let row = site.sql(
        "SELECT seq > 0, source, secrets, extra LIKE '%\"ticket\":7%', bytes_out, host, dst_port, query FROM events",
    );
    assert_eq!(row, json!([[true, "native", null, true, 12, "pypi.org", 8443, ""]]));
}

#[test]
fn a_dry_run_shows_masked_rows_and_blind_spots_and_needs_no_ledger() {
    let (site, secret) = (Site::empty(), crate::support::token(1));
    site.write("access.log", squid_lines(0..20).replace("/1 ", &format!("/{secret} ")) + "broken\n");
    let shown =
        site.run(&["ingest", "--dry-run", "access.log"]).ok().says("squid (native)").says("20 events, 1 unparsed line");
    let shown = shown.says("access.log:21:").says("It cannot see").says("[masked:github_token");
    assert!(!shown.out.contains(&secret) && !site.path("data").exists() && !site.path("keys").exists());
    assert_eq!(site.json(&["ingest", "--dry-run", "access.log"]).len(), 10);
}

#[test]
fn a_file_read_with_the_wrong_zone_is_superseded_whole_and_the_report_says_so() {
    let site = Site::new();
    let line = |minute| {
        format!("{{\"time\":\"2026-03-02 10:0{minute}:00\",\"kind\":\"http\",\"url\":\"https://a.test/{minute}\"}}\n")
    };
    let ingest = |more: &[&str]| site.run(&[&["ingest", "local.jsonl"], more].concat());
    site.write("local.jsonl", line(0));
    ingest(&["--timezone=UTC", "--supersede"]).exits(2).says("nothing to supersede");
    ingest(&["--timezone=UTC"]).ok();
    site.append("local.jsonl", line(1));
    ingest(&["--timezone=UTC"]).ok();
    site.pipe(&["ingest", "-"], squid_lines(0..1)).ok();
    site.run(&["snapshot"]).ok();
    site.keep_checkpoint("before");

    site.pipe(&["ingest", "-", "--timezone=UTC", "--supersede"], line(0)).exits(2).says("supersede the whole");
    for (zone, hour) in [("Asia/Tokyo", "01"), ("Europe/Berlin", "09")] {
        ingest(&["--timezone", zone, "--supersede", "--reason", "the clock was local"])
            .ok()
            .says("2 earlier records superseded");
        let times = [0, 1].map(|minute| [format!("2026-03-02T{hour}:0{minute}:00Z")]);
        assert_eq!(site.sql("SELECT time FROM events WHERE source = 'native' ORDER BY 1"), serde_json::json!(times));
    }
    ingest(&["--timezone=UTC"]).ok().says("0 events");
    assert_eq!(site.count(), 3);
    site.verify("before").ok();
    site.run(&["report", "-o", "report.md"]).ok();
    assert!(site.read("report.md").contains("the clock was local"));

    site.run(&["erase", "--where", "path = '/1'", "--reason", "private", "--yes"]).ok();
    ingest(&["--timezone=UTC", "--supersede"]).exits(2).says("bring their text back");
}
