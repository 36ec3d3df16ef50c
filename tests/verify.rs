//! `verify` as its user meets it. The ledger crate's own tests go through every kind of tampering.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::{Value, json};
use tollbook_engine::Store;
use tollbook_ledger::{Class, DataDir, Hash, KeysDir, Writer};

use crate::support::{Site, VERIFIER, at, copy_tree, flip_byte, lines, request, run_start, squid_lines, with};

const SEGMENT: &str = "data/ledger/00000000000000000000.segment";

type Change = fn(&Path);

fn snapshotted() -> Site {
    let site = Site::with(
        (0..3)
            .map(|second| with(request(second, "r", "https://a.test/"), json!({"bytes_out": 1_234_567_890 + second}))),
    );
    site.run(&["snapshot"]).ok();
    site.keep_checkpoint("kept");
    site
}

/// What the holder of the key can do: change the snapshot, and sign a manifest that matches.
fn forge_snapshot(site: &Site, change: Change) {
    let (data, path) = (DataDir::new(site.path("data")), site.files("data/snapshots").remove(0));
    let mut manifest = Store::open(&data).unwrap().manifest().unwrap().1.clone();
    change(&path);
    let (bytes, hash) = Hash::of_file(&path).unwrap();
    (manifest.files[0].bytes, manifest.files[0].hash) = (bytes, hash.to_string());
    let mut writer = Writer::open(&data, &KeysDir::new(site.path("keys")), &[]).unwrap();
    writer.append_record(Class::Manifest, "manifest", &manifest).unwrap();
    writer.commit().unwrap();
}

#[test]
fn the_exit_status_says_what_anchors_the_verdict() {
    let site = snapshotted();
    site.verify("kept").ok().says("INTACT and anchored");
    site.run(&["verify", "--key", "vkey"]).exits(3).says("its end could have been cut off");
    site.run(&["verify", "--checkpoint", "kept"]).exits(3).says("anyone could have written");
    site.run(&["verify", "--key", Site::new().read("vkey").trim()]).exits(1).says("not with the given one");
    site.run(&["verify", "--checkpoint", "vkey"]).exits(2).says("not a signed note");
    site.run(&["verify", "--dir", "nowhere"]).exits(2).says("there is no ledger");
    site.write("mailed", format!("\u{feff}{}\r\n", site.read("kept").replace('\n', "\r\n")));
    for folder in ["data", "data/ledger"] {
        site.run_program(VERIFIER, &[folder, "--key", "vkey", "--checkpoint", "mailed"]).ok();
    }
}

#[test]
fn a_changed_byte_is_located_in_json_and_no_analysis_uses_the_data() {
    let site = snapshotted();
    flip_byte(&site.path(SEGMENT), |_| 700);
    let report: Value = serde_json::from_str(&site.run(&["verify", "--format", "json"]).exits(1).out).unwrap();
    let damage = &report["damage"][0];
    assert_eq!(
        [&damage["file"], &damage["blocks"], &damage["seq"]],
        [&json!(&SEGMENT[5..]), &json!([1, 1]), &json!([1, 3])]
    );
    assert_eq!((report["holds"].as_array().unwrap().len(), damage["sealed"][0].is_string()), (2, true));
    for command in [&["detect"][..], &["report", "-o", "r.html"], &["evidence", "--run", "r", "-o", "e.json"]] {
        site.run(command).exits(1).says("tollbook verify");
    }
}

#[test]
fn a_cut_ledger_passes_alone_and_fails_against_a_remembered_checkpoint() {
    let site = snapshotted();
    let earlier = site.copy();
    site.ingest([request(9, "r", "https://b.test/")]);
    let remember = ["verify", "--key", "vkey", "--remember", "memory"];
    site.run(&remember).exits(3);
    site.run(&remember).ok();
    earlier.write("memory", site.read("memory"));
    earlier.run(&["verify", "--key", "vkey"]).exits(3);
    earlier.run(&remember).exits(1).says("cut off or rolled back");
    assert_eq!(earlier.read("memory"), site.read("memory"));
}

#[test]
fn a_changed_missing_or_extra_parquet_file_is_caught_refused_and_repaired() {
    let changes: [(Change, &str); 3] = [
        (|path| flip_byte(path, |len| len / 2), "does not match the hash"),
        (|path| fs::remove_file(path).unwrap(), "is missing"),
        (|path| fs::write(path.with_file_name("more.parquet"), "").unwrap(), "in no manifest"),
    ];
    for (change, cause) in changes {
        let site = snapshotted();
        change(&site.files("data/snapshots")[0]);
        site.verify("kept").exits(1).says(cause);
        site.run(&["detect"]).exits(1).says("--repair");
        site.run(&["snapshot", "--repair"]).ok();
        site.verify("kept").ok();
    }
}

#[test]
fn deep_verification_catches_a_signed_snapshot_that_lacks_a_row_or_lies_in_its_statistics_or_its_filter() {
    let drop_a_row = |path: &Path| {
        let batch: RecordBatch = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap())
            .unwrap()
            .build()
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        let mut properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
        for field in batch.schema().fields().iter().filter(|field| field.name() != "secrets") {
            properties =
                properties.set_column_statistics_enabled(field.name().as_str().into(), EnabledStatistics::Chunk);
        }
        let mut writer =
            ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch.slice(0, 2)).unwrap();
        writer.close().unwrap();
    };
    let lower_the_maximum = |path: &Path| {
        let mut bytes = fs::read(path).unwrap();
        let footer = bytes.len() - 8 - u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
        let places: Vec<usize> =
            (footer..bytes.len()).filter(|at| bytes[*at..].starts_with(&1_234_567_892i64.to_le_bytes())).collect();
        places.into_iter().for_each(|at| bytes[at] -= 1);
        fs::write(path, bytes).unwrap();
    };
    let empty_the_filter = |path: &Path| {
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
        let mut columns = reader.metadata().row_group(0).columns().iter();
        let end = columns.find_map(|it| Some(it.bloom_filter_offset()? as usize + it.bloom_filter_length()? as usize));
        let mut bytes = fs::read(path).unwrap();
        // One run fits in its one block of 32 bytes.
        bytes[end.unwrap() - 32..end.unwrap()].fill(0);
        fs::write(path, bytes).unwrap();
    };
    let forgeries: [(Change, &str); 3] = [
        (drop_a_row, "rows differ"),
        (lower_the_maximum, "statistics hide values of the column bytes_out"),
        (empty_the_filter, "bloom filter hides values of the column run_id"),
    ];
    for (change, cause) in forgeries {
        let site = snapshotted();
        forge_snapshot(&site, change);
        site.run(&["verify", "--key", "vkey", "--checkpoint", "kept"]).ok();
        site.verify("kept").exits(1).says(cause);
    }
}

#[test]
fn a_torn_or_zero_filled_tail_is_reported_moved_aside_and_recorded() {
    for tail in [vec![0; 4096], fs::read(snapshotted().path(SEGMENT)).unwrap()[..300].to_vec()] {
        let site = snapshotted();
        site.append(SEGMENT, &tail);
        site.verify("kept").ok().says("an uncommitted tail");
        site.pipe(&["ingest", "-"], squid_lines(0..1)).ok().says("now in quarantine/");
        assert_eq!((fs::read(&site.files("data/quarantine")[0]).unwrap(), site.count()), (tail, json!(4)));
        assert!(site.stores("recovery {") && !site.verify("kept").ok().out.contains("tail"));
    }
}

#[test]
fn a_restored_backup_refuses_to_sign_and_goes_on_under_a_new_origin() {
    let site = Site::new();
    site.write("log", squid_lines(0..2));
    site.run(&["ingest", "log"]).ok();
    copy_tree(&site.path("data"), &site.path("backup"));
    site.write("log", squid_lines(0..5));
    site.run(&["ingest", "log"]).ok();

    site.run(&["ingest", "log", "--dir", "backup"]).exits(2).says("would sign a second history");
    site.run(&["init", "--dir", "new", "--origin", "test.example/second", "--continues", "backup"]).ok();
    site.run(&["ingest", "log", "--dir", "new"]).ok().says("3 events, 2 lines ingested before");
    site.run(&["verify", "--dir", "new"]).exits(3).says("continues test.example/log");
}

#[test]
fn a_ledger_that_continues_needs_the_old_keys_keeps_the_open_runs_and_marks_what_a_copy_may_lack() {
    let bound = |run: &str, ip: &str| run_start(0, run, json!({"task": "build", "bind": {"ip": ip}}));
    let ended = json!({"time": at(1), "kind": "run_end", "run_id": "ended"});
    let site = Site::with([bound("open", "10.0.0.7"), bound("ended", "10.0.0.8"), ended]);
    copy_tree(&site.path("data/ledger"), &site.path("backup/ledger"));
    let init = |new: &str, old: &str, more: &[&str]| {
        site.run(&[&["init", "--dir", new, "--origin", new, "--continues", old], more].concat())
    };
    init("new", "bakcup", &[]).exits(2).says("--continues names no ledger");
    init("new", "backup", &["--keys", "fresh"]).exits(2).says("--keys-lost");
    assert!(!site.path("new").exists() && !site.path("fresh").exists());
    init("keyless", "backup", &["--keys", "fresh", "--keys-lost"]).ok().says("no registered secret is masked");

    copy_tree(&site.path("data"), &site.path("unarchived"));
    ["lock", "restored"].iter().for_each(|name| site.write(&format!("unarchived/{name}"), ""));
    for (new, old, gaps) in [("recovered", "backup", 1), ("resumed", "unarchived", 1), ("planned", "data", 0)] {
        assert!(!init(new, old, &[]).ok().err.contains("warning"));
        let event = with(request(5, "", "https://a.test/"), json!({"run_id": null, "src_ip": "10.0.0.7"}));
        site.pipe(&["ingest", "-", "--dir", new], lines([event])).ok();
        let sql = "SELECT min(run_id) AS run, count(*) FILTER (WHERE kind = 'gap') AS gaps,
                          (SELECT count(*) FROM declared_runs) AS runs FROM events";
        assert_eq!(site.json(&["sql", sql, "--dir", new]), [json!({"run": "open", "gaps": gaps, "runs": 1})]);
        assert_eq!(
            site.json(&["sql", sql, "--dir", new, "--dir", old]),
            [json!({"run": "open", "gaps": gaps, "runs": 2})]
        );
    }
    site.keep_checkpoint("kept");
    site.run(&["verify", "--dir", "planned", "--checkpoint", "kept"]).exits(1).says("the wrong file");
    site.run_program(VERIFIER, &["fresh"]).exits(2).says("give a data folder");
}

#[test]
fn there_is_no_false_alarm_while_the_ledger_is_written_snapshotted_erased_and_pruned() {
    let (site, done) = (snapshotted(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..6 {
                site.pipe(&["ingest", "-"], squid_lines(round * 10..round * 10 + 10)).ok();
                site.run(&["snapshot"]).ok();
                site.run(&["key", "rotate"]).ok();
                site.run(&["erase", "--where", &format!("path = '/{}'", round * 10), "--reason", "test", "--yes"]).ok();
                site.run(&["prune", "--older-than", if round % 2 == 0 { "1d" } else { "0s" }, "--yes"]).ok();
            }
            done.store(true, Ordering::Relaxed);
        });
        while !writer.is_finished() {
            site.verify("kept").ok();
        }
    });
    assert!(done.into_inner());
}
