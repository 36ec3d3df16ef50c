//! Files as they really arrive read the same as clean ones.

use std::sync::Arc;

use serde_json::{Value, json};
use tollbook_files::{LogFile, Position, Step, Tail};

use crate::support::{Log, credential, fixture, fixtures, gzip, in_2026, items, read, reader};

const STAMP: &str = "2026-02-02T03:00:09.000000001Z";

/// Without what a prefix rightly changes: the time of a line that has none, and the text of one that cannot be read.
fn meaning(log: Log) -> Vec<Value> {
    let is_dated = |item: &Value| item["flags"].is_null() && item["time"] != STAMP;
    log.items.into_iter().filter(is_dated).collect()
}

fn long_request(padding: usize) -> String {
    let path = format!("/{}/{}", "p".repeat(padding), credential());
    json!({"start_time": "2026-02-02T03:00:06Z", "method": "GET", "authority": "a.example", "path": path, "user_agent": "a b"}).to_string()
}

#[test]
fn compression_encodings_and_line_ends_make_no_difference() {
    for (name, ..) in fixtures() {
        let text = fixture(&name);
        for (how, bytes) in [
            ("gzip", gzip(&text)),
            ("zstd", zstd::encode_all(text.as_bytes(), 1).unwrap()),
            ("a byte order mark", format!("\u{feff}{text}").into()),
            ("UTF-16", format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("CRLF", text.replace('\n', "\r\n").into()),
            ("blank lines", format!("\n{}", text.replace('\n', "\n \n")).into()),
            ("no last newline", text.trim_end().into()),
        ] {
            assert_eq!(read(bytes), read(&text), "{name} with {how}");
        }
    }
}

#[test]
fn what_syslog_and_container_runtimes_put_around_a_line_makes_no_difference() {
    let wrappers: [fn(&str) -> String; 4] = [
        |line| format!("<134>1 {STAMP} gw proxy 12 - - {line}\n"),
        |line| format!("{STAMP} stdout F {line}\n"),
        |line| format!("{STAMP} {line}\n"),
        |line| format!("{}\n", json!({"log": format!("{line}\n"), "stream": "stderr", "time": STAMP})),
    ];
    // The kernel's lines come with their syslog prefix, and no container writes them.
    for (name, _, lines) in fixtures().into_iter().filter(|(_, format, _)| format != "netfilter") {
        for wrap in wrappers {
            let wrapped: String = lines.lines().map(wrap).collect();
            assert_eq!(meaning(read(&wrapped)), meaning(read(&lines)), "{name} as {}", wrap("LINE"));
        }
    }
}

#[test]
fn a_line_with_no_time_takes_its_prefixs() {
    let line = fixture("iron-proxy.jsonl").lines().last().unwrap().to_owned();
    assert_eq!(read(format!("{STAMP} stdout F {line}")).rows("time flags"), json!([[STAMP, null]]));
}

#[test]
fn a_line_that_a_container_runtime_split_is_joined_before_it_is_masked() {
    let line = long_request(16 * 1024 - 95);
    let (first, rest) = line.split_at(16 * 1024);
    let (second, third) = rest.split_at(rest.find(' ').unwrap() + 1);
    assert!(!first.contains(&credential()) && !rest.contains(&credential()));
    let other = "[2026-02-02 03:00:06.500][14][info][main] between";
    let cri = format!(
        "{STAMP} stdout P {first}\n{STAMP} stdout P {second}\n{STAMP} stderr F {other}\n{STAMP} stdout F {third}\n"
    );
    let docker =
        [first, &format!("{rest}\n")].map(|log| json!({"log": log, "stream": "stdout", "time": STAMP}).to_string());
    let whole = read(&line).items;
    assert_eq!(whole[0]["secrets"][0]["place"], "path");
    assert_eq!(read(cri).items[1..], whole);
    assert_eq!(read(docker.join("\n")).items, whole);
    assert_eq!(read(format!("{line}\n{STAMP} stdout P {second}\n")).rows("kind"), json!([["http"], ["unparsed"]]));
}

#[test]
fn a_split_line_is_never_parted_between_chunks() {
    let line = long_request(40_000);
    let (first, rest) = line.split_at(39_000);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{STAMP} stdout P {first}\n{STAMP} stdout F {rest}\n").repeat(60)).unwrap();
    let reader = reader(line.as_bytes(), &in_2026()).unwrap();
    let chunks = LogFile::open(file.path()).unwrap().resume(&[0; 32], &Position::default(), Arc::default()).unwrap();
    let read: Vec<Vec<Value>> = chunks.map(|chunk| items(&reader, &chunk.unwrap().text)).collect();
    assert!(read.len() > 1);
    assert_eq!(read.concat().iter().map(|event| &event["kind"]).collect::<Vec<_>>(), ["http"; 60]);
}

#[test]
fn a_file_may_grow_between_its_sample_and_its_reading_but_not_become_another() {
    let hole = "\0".repeat(5 << 20);
    for (sampled, later, is_same) in [
        ("one\n", "two\nthree\nfo", false),
        ("one two\n", "one\n", false),
        ("one\n", &format!("{hole}two\n"), false),
        ("on", "one\ntwo\n", true),
        ("\none\r", "\none\r\ntwo\r\n", true),
        (&format!("{hole}one\n"), &format!("{hole}one\ntwo\n"), true),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let chunks_of = |mut log: LogFile| {
            std::fs::write(&file, sampled).unwrap();
            log.sample().unwrap();
            std::fs::write(&file, later).unwrap();
            log.resume(&[0; 32], &Position::default(), Arc::default()).unwrap()
        };
        let case = later.trim_start_matches('\0');
        let read: Vec<_> =
            chunks_of(LogFile::open(file.path()).unwrap()).map(|it| it.ok().map(|it| it.end.bytes)).collect();
        if is_same {
            assert_eq!((read.contains(&None), read.last()), (false, Some(&Some(later.len() as u64))), "{case}");
        } else {
            assert_eq!(read, [None], "{case}");
        }

        let held = chunks_of(LogFile::held(file.reopen().unwrap()));
        match Tail::new(file.as_file(), held).unwrap().next(file.as_file(), |_| false) {
            Ok(step) => assert!(is_same && matches!(step, Step::Lines(_)), "{case}"),
            Err(cause) => assert!(!is_same && cause.to_string().contains("truncated or replaced"), "{case}"),
        }
    }
}

#[test]
fn numbers_may_be_strings() {
    fn quote(value: &mut Value) {
        match value {
            Value::Number(number) => *value = number.to_string().into(),
            Value::Object(object) => object.values_mut().for_each(quote),
            _ => {}
        }
    }
    for (name, _, lines) in fixtures() {
        let quoted = lines.lines().map(|line| match line.parse() {
            Ok(mut value) if line.starts_with('{') => {
                quote(&mut value);
                format!("{value}\n")
            }
            _ => format!("{line}\n"),
        });
        let columns = "time end_time kind src_port dst_port status verdict bytes_out bytes_in pid dropped protocol";
        assert_eq!(read(quoted.collect::<String>()).rows(columns), read(&lines).rows(columns), "{name}");
    }
}
