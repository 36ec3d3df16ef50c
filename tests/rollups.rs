//! Stored rollups, the manifest that seals them, and the snapshot that `ingest` writes.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tollbook_engine::snapshot::{MAX_LISTED_FILES, manifest_record};
use tollbook_engine::{Engine, Follower, Options, Parameters, Store};
use tollbook_ledger::control::Authority;
use tollbook_ledger::{Class, DataDir, Hash, KeysDir, Ledger, Writer};
use tollbook_schemas::{Manifest, ManifestRecord, Record, SnapshotFile, TableFile};

use crate::serve::Server;
use crate::support::{Site, TOLLBOOK, VERIFIER, at, flip_byte, lines, request, run_start, squid_lines, token, with};

const DAY: i64 = 86_400;
const REFUSAL: &str = "does not match the hash in its manifest";
const BY_RUN: &str = "SELECT run_id, phase, host, sum(events) AS n, min(first_time) AS first, max(last_time) AS last
                      FROM contacts GROUP BY 1, 2, 3 ORDER BY 1, 2, 3";
const BY_RUN_FROM_EVENTS: &str = "SELECT run_id, phase, host, count(*) AS n, min(time) AS first, max(time) AS last
                                  FROM events GROUP BY 1, 2, 3 ORDER BY 1, 2, 3";

/// A file for each of three days. Each is smaller than the last, so none is merged.
fn three_days() -> Site {
    let site = Site::new();
    for (day, count) in [(0, 8), (1, 5), (2, 3)] {
        let runs = ["a".to_owned(), format!("m{day}")].into_iter().chain(std::iter::repeat("z".into()));
        let url = format!("https://day{day}.test/?note=written-on-day-number-{day}");
        site.ingest((0..count).zip(runs).map(|(second, run)| request(day * DAY + second, &run, &url)));
        site.run(&["snapshot"]).ok();
    }
    site.keep_checkpoint("kept");
    site
}

fn manifest(site: &Site) -> Manifest {
    Store::open(&DataDir::new(site.path("data"))).unwrap().manifest().unwrap().1.clone()
}

fn rollup_of<'m>(file: &'m mut SnapshotFile, table: &str) -> &'m mut TableFile {
    file.rollups.iter_mut().find(|rollup| rollup.table == table).unwrap()
}

/// The file of `contacts` for one day.
fn contacts(site: &Site, day: usize) -> PathBuf {
    site.path("data/tables").join(&rollup_of(&mut manifest(site).files[day], "contacts").path)
}

/// Does what the holder of the key can do. Returns the record.
fn seal(site: &Site, manifest: &Manifest) -> ManifestRecord {
    let data = DataDir::new(site.path("data"));
    let record = manifest_record(&Ledger::open(&data).unwrap(), manifest).unwrap();
    let mut writer = Writer::open(&data, &KeysDir::new(site.path("keys")), &[]).unwrap();
    writer.append_record(Class::Manifest, ManifestRecord::TYPE, &record).unwrap();
    writer.commit().unwrap();
    record
}

#[track_caller]
fn assert_rollups_agree_with_events(site: &Site) {
    assert_eq!(site.sql(BY_RUN), site.sql(BY_RUN_FROM_EVENTS));
}

/// How many stored files of `contacts` a query plans with, and whether it computed any rows.
fn planned(site: &Site, sql: &str) -> (usize, bool) {
    let plan = site.sql(&format!("EXPLAIN {sql}")).to_string();
    (plan.matches("contacts-").count(), plan.contains("computed.parquet"))
}

#[test]
fn a_rollup_has_each_event_once_whether_its_rows_are_stored_stale_or_not_yet_written() {
    let site = three_days();
    assert_eq!(planned(&site, "SELECT host FROM contacts"), (3, false));
    assert_rollups_agree_with_events(&site);

    // Two blocks, so that a late run record cuts their file instead of making all of it stale.
    let by_address = |second| with(request(3 * DAY + second, "own", "https://b.test/"), json!({"src_ip": "10.0.0.9"}));
    (0..2).for_each(|block| site.ingest([by_address(block * 100)]));
    assert_eq!(planned(&site, "SELECT host FROM contacts"), (3, true));
    assert_rollups_agree_with_events(&site);
    site.run(&["snapshot"]).ok();
    site.ingest([run_start(3 * DAY + 50, "late", json!({"bind": {"ip": "10.0.0.9"}}))]);
    let of_host = "SELECT run_id, sum(events) FROM contacts WHERE host = 'b.test' GROUP BY 1 ORDER BY 1";
    assert_eq!(site.sql(of_host), json!([["late", 1], ["own", 1]]));
    assert_rollups_agree_with_events(&site);

    site.run(&["snapshot"]).ok();
    assert_eq!(planned(&site, "SELECT host FROM contacts"), (4, false));
    assert_rollups_agree_with_events(&site);
    site.verify("kept").ok();
    let sealed: std::collections::BTreeSet<_> = manifest(&site).table_files().map(|it| it.path.clone()).collect();
    assert_eq!(site.files("data/tables").len(), sealed.len());
}

#[tokio::test]
async fn a_process_that_caches_computed_rollups_follows_new_events_run_records_snapshots_and_erasures() {
    let site = three_days();
    let follower = Follower::of(&DataDir::new(site.path("data")), || ()).unwrap();
    let by_address = |second| with(request(3 * DAY + second, "own", "https://b.test/"), json!({"src_ip": "10.0.0.9"}));
    let bound = |second, run| run_start(3 * DAY + second, run, json!({"bind": {"ip": "10.0.0.9"}}));
    let changes: [&dyn Fn(); 6] = [
        &|| site.ingest([by_address(0), by_address(10)]),
        &|| site.ingest([by_address(100)]),
        &|| site.ingest([bound(5, "late")]),
        &|| drop(site.run(&["snapshot"]).ok()),
        &|| site.ingest([bound(50, "later")]),
        &|| drop(site.run(&["erase", "--where", "run_id = 'late'", "--reason", "asked", "--yes"]).ok()),
    ];
    for (step, change) in changes.into_iter().enumerate() {
        change();
        let (engine, none) = (Engine::new(follower.store().unwrap(), Options::default()).unwrap(), Parameters::new());
        let from_rollup: Vec<Value> = engine.rows(BY_RUN, &none).await.unwrap();
        assert_eq!(from_rollup, engine.rows::<Value>(BY_RUN_FROM_EVENTS, &none).await.unwrap(), "{step}");
    }
}

#[test]
fn a_query_opens_only_the_rollup_files_that_could_have_its_rows() {
    let site = three_days();
    for (condition, files) in [("run_id = 'm1'", 1), ("run_id IN ('m0', 'm2')", 2), ("run_id = 'm'", 0)] {
        assert_eq!(
            planned(&site, &format!("SELECT host FROM contacts WHERE {condition}")),
            (files, false),
            "{condition}"
        );
    }
    // Any read of the first day's rollups now fails.
    let first_day = manifest(&site).files.remove(0).rollups.into_iter().filter(|file| file.rows > 0);
    first_day.for_each(|file| flip_byte(&site.path("data/tables").join(file.path), |len| len - 20));
    let later = manifest(&site).files[1].seqs.unwrap()[0];
    for sql in [
        format!("SELECT sum(events) FROM contacts WHERE last_time >= '{}'", at(DAY)),
        format!("SELECT sum(events) FROM contacts WHERE first_time > '{}'", at(8)),
        format!("SELECT sum(events) FROM presence WHERE max_seq >= {later}"),
    ] {
        assert_eq!(site.sql(&sql), json!([[8]]), "{sql}");
    }
    site.run(&["sql", BY_RUN]).exits(1).says(REFUSAL).says("tables/contacts-");
}

#[test]
fn a_changed_rollup_is_refused_and_a_missing_one_is_computed_until_a_snapshot_rebuilds_it() {
    let site = three_days();
    let (file, expected) = (contacts(&site, 1), site.sql(BY_RUN));
    let sound = fs::read(&file).unwrap();
    flip_byte(&file, |_| 30);
    site.run(&["sql", BY_RUN]).exits(1).says(REFUSAL).says("--repair");
    site.run_program(VERIFIER, &["data"]).exits(1).says(REFUSAL).says("tables/contacts-");
    site.run(&["snapshot", "--repair"]).ok().says("0 events written now");
    assert_eq!(fs::read(&file).unwrap(), sound);

    let losses: [fn(&Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, "cut short").unwrap(),
        |file| fs::remove_dir_all(file.parent().unwrap()).unwrap(),
    ];
    for lose in losses {
        lose(&file);
        assert_eq!(site.sql(BY_RUN), expected);
        site.run(&["snapshot"]).ok().says("0 events written now");
        assert_eq!(fs::read(&file).unwrap(), sound);
    }
    site.verify("kept").ok();
}

#[test]
fn a_rollup_of_another_version_is_not_read_and_the_next_snapshot_replaces_it() {
    let site = three_days();
    let (honest, mut older) = (manifest(&site), manifest(&site));
    let other_rows = rollup_of(&mut older.files[1], "contacts").clone();
    *rollup_of(&mut older.files[0], "contacts") = TableFile { version: "older".into(), ..other_rows };
    older.files[2].rollups.clear();
    seal(&site, &older);
    assert_eq!(planned(&site, "SELECT host FROM contacts"), (1, true));
    assert_rollups_agree_with_events(&site);
    site.verify("kept").ok();
    site.run(&["snapshot"]).ok().says("0 events written now");
    assert_eq!(manifest(&site).files, honest.files);
}

#[test]
fn deep_verification_catches_a_signed_rollup_with_other_rows_a_false_count_or_false_statistics() {
    let template = three_days();
    let other_rows = |_: &Site, forged: &mut Manifest| {
        *rollup_of(&mut forged.files[0], "contacts") = rollup_of(&mut forged.files[1], "contacts").clone();
    };
    let no_rows = |_: &Site, forged: &mut Manifest| rollup_of(&mut forged.files[0], "contacts").rows = 0;
    let other_seqs = |_: &Site, forged: &mut Manifest| forged.files[0].seqs = Some([0, 0]);
    let other_host_in_the_footer = |site: &Site, forged: &mut Manifest| {
        let (path, file) = (contacts(site, 0), rollup_of(&mut forged.files[0], "contacts"));
        let mut bytes = fs::read(&path).unwrap();
        let footer = bytes.len() - 8 - u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
        let places: Vec<usize> = (footer..bytes.len()).filter(|at| bytes[*at..].starts_with(b"day0.test")).collect();
        places.into_iter().for_each(|at| bytes[at] += 1);
        file.hash = Hash::of(&bytes).to_string();
        fs::write(path, bytes).unwrap();
    };
    type Forgery = fn(&Site, &mut Manifest);
    let forgeries: [(Forgery, &str); 4] = [
        (other_rows, "its rows differ"),
        (no_rows, "its rows differ"),
        (other_seqs, "other `seqs`"),
        (other_host_in_the_footer, "statistics hide values of the column host"),
    ];
    for (forge, cause) in forgeries {
        let (site, mut forged) = (template.copy(), manifest(&template));
        forge(&site, &mut forged);
        seal(&site, &forged);
        site.run(&["verify", "--key", "vkey", "--checkpoint", "kept"]).ok();
        site.verify("kept").exits(1).says(cause);
    }
}

#[test]
fn an_erasure_does_not_exempt_a_false_snapshot_from_deep_verification() {
    let site = three_days();
    let mut forged = manifest(&site);
    rollup_of(&mut forged.files[0], "contacts").rows = 0;
    seal(&site, &forged);
    site.ingest([request(3 * DAY, "z", "https://late.test/")]);
    let seq = site.sql("SELECT max(seq) FROM events")[0][0].as_u64().unwrap();
    let mut writer = Writer::open(&DataDir::new(site.path("data")), &KeysDir::new(site.path("keys")), &[]).unwrap();
    let authority = Authority { by: "tester".into(), reason: "test".into() };
    writer.order_erasure((seq..seq + 1).into(), authority, Vec::new()).unwrap();
    drop(writer);
    site.verify("kept").exits(1).says("its rows differ from those that the ledger's events give");
}

#[test]
fn erasure_and_pruning_take_text_out_of_the_rollups_also_when_the_snapshots_are_gone() {
    const TEXT: &str = "written-on-day-number-1";
    let template = three_days();
    assert_eq!(template.sql(&format!("SELECT count(*) > 0 FROM url_parts WHERE value = '{TEXT}'")), json!([[true]]));
    let erase = ["erase", "--where", "host = 'day1.test'", "--reason", "asked", "--yes"];
    for removal in [&erase[..], &["prune", "--older-than", "0s", "--yes"]] {
        for has_snapshots in [true, false] {
            let site = template.copy();
            if !has_snapshots {
                fs::remove_dir_all(site.path("data/snapshots")).unwrap();
            }
            site.write("data/tables/mine.parquet", "");
            site.run(removal).ok();
            assert!(
                !site.stores(TEXT) && site.path("data/tables/mine.parquet").exists(),
                "{removal:?}, {has_snapshots}"
            );
            assert_rollups_agree_with_events(&site);
            site.verify("kept").ok();
        }
    }
}

#[test]
fn several_ledgers_have_one_table_for_a_rollup_also_where_one_has_the_runs_of_another() {
    let site = three_days();
    site.ingest([with(request(3 * DAY, "own", "https://b.test/"), json!({"src_ip": "10.0.0.9"}))]);
    site.run(&["snapshot"]).ok();
    site.run(&["init", "--origin", "west", "--dir", "west"]).ok();
    let start = run_start(3 * DAY, "bound", json!({"bind": {"ip": "10.0.0.9"}}));
    site.pipe(&["ingest", "-", "--dir", "west"], lines([start, request(0, "w", "https://w.test/")])).ok();
    let on_both = |sql| site.json(&["sql", sql, "--dir", "data", "--dir", "west"]);
    assert_eq!(on_both(BY_RUN), on_both(BY_RUN_FROM_EVENTS));
    assert!(["bound", "w", "a"].iter().all(|run| on_both(BY_RUN).iter().any(|row| row["run_id"] == *run)));
}

#[test]
fn pruning_keeps_the_earlier_manifests_that_the_newest_points_to() {
    let site = three_days();
    site.ingest([request(3 * DAY, "r", "https://b.test/")]);
    let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
    assert_eq!(ledger.needed_manifests().unwrap().count(), 2);
    let cutoff = ledger.blocks_of(Class::Events).next_back().unwrap().unwrap().header().time().to_string();
    site.run(&["prune", "--before", &cutoff, "--yes"]).ok();
    assert_eq!((site.count(), site.files("data/snapshots").len()), (json!(1), 1));
    site.verify("kept").ok();
}

/// A manifest of `count` made-up files, all of which are in `snapshots/`.
fn with_files(site: &Site, template: &SnapshotFile, count: usize) -> Manifest {
    let file = |number: usize| {
        let (path, content) = (format!("events-{number:012}.parquet"), number.to_string());
        site.write(&format!("data/snapshots/{path}"), &content);
        let (bytes, hash) = (content.len() as u64, Hash::of(content.as_bytes()).to_string());
        SnapshotFile { path, bytes, hash, first_block: number as u64, ..template.clone() }
    };
    Manifest { rows_version: 0, as_of: None, files: (0..count).map(file).collect(), tables: Vec::new() }
}

#[test]
fn a_manifest_describes_few_files_however_many_came_before_and_past_a_limit_lists_none() {
    let (site, template) =
        (Site::new(), SnapshotFile { rollups: Vec::new(), ..manifest(&three_days()).files.remove(0) });
    let mut described = 0;
    for count in 1..=200 {
        let all = with_files(&site, &template, count);
        let record = seal(&site, &all);
        described += record.added.unwrap().files.len();
        assert!(record.kept.len() <= 9 && manifest(&site) == all, "{count}");
    }
    assert!(described <= 200 * 4, "{described}");
    let newest_format = |site: &Site| {
        let block = Ledger::open(&DataDir::new(site.path("data"))).unwrap().blocks_of(Class::Manifest).next_back();
        let block = block.unwrap().unwrap();
        fs::read(DataDir::new(site.path("data")).segment(block.segment)).unwrap()[block.frame.offset as usize + 5]
    };

    let record = seal(&site, &with_files(&site, &template, MAX_LISTED_FILES));
    assert_eq!((record.files.unwrap().len(), newest_format(&site)), (MAX_LISTED_FILES, 1));
    let record = seal(&site, &with_files(&site, &template, MAX_LISTED_FILES + 1));
    assert!(record.files.is_none() && json!(record).to_string().len() < 1000 && newest_format(&site) == 2);
    site.keep_checkpoint("kept");
    let verify = || site.run_program(VERIFIER, &["data", "--deep", "--key", "vkey", "--checkpoint", "kept"]);
    verify().ok().says("1,001 snapshot files");
    site.write("data/snapshots/events-000000000007.parquet", "8");
    verify().exits(1).says(REFUSAL);
}

#[test]
fn a_manifest_that_lists_other_files_than_it_describes_is_damage() {
    let site = three_days();
    let data = DataDir::new(site.path("data"));
    let mut record = manifest_record(&Ledger::open(&data).unwrap(), &manifest(&site)).unwrap();
    let dropped = record.files.as_mut().unwrap().remove(0);
    fs::remove_file(data.snapshots().join(dropped.path)).unwrap();
    let mut writer = Writer::open(&data, &KeysDir::new(site.path("keys")), &[]).unwrap();
    writer.append_record(Class::Manifest, ManifestRecord::TYPE, &record).unwrap();
    writer.commit().unwrap();
    site.run_program(VERIFIER, &["data"]).exits(1).says("lists other files than it describes");
}

fn snapshotted_rows(site: &Site) -> Value {
    json!(manifest(site).files.iter().map(|file| file.rows).sum::<u64>())
}

#[test]
fn ingest_writes_the_rows_that_the_ledger_gives_with_copies_secrets_and_later_run_records() {
    let site = Site::new();
    site.keep_checkpoint("kept");
    let leak = with(request(1, "own", &format!("https://b.test/?t={}", token(1))), json!({"phase": "setup"}));
    let start =
        json!({"time": "2026-02-02T02:44:59.5Z", "kind": "run_start", "run_id": "r", "bind": {"ip": "10.0.0.5"}});
    site.write("access.log", squid_lines(0..3000) + "not a line of Squid's\n");
    site.write("runs.jsonl", lines([start, leak]));
    site.run(&["ingest", "access.log", "runs.jsonl"]).ok();
    assert_eq!((snapshotted_rows(&site), planned(&site, "SELECT host FROM contacts")), (json!(3002), (1, false)));
    let by_run = "SELECT run_id, count(*), count(secrets) FROM events WHERE kind = 'http' GROUP BY 1 ORDER BY 1";
    assert_eq!(site.sql(by_run), json!([["own", 1, 1], ["r", 2700, 0], [null, 300, 0]]));

    site.pipe(&["ingest", "-"], squid_lines(2900..3100)).ok().says("100 lines ingested before");
    assert_eq!(snapshotted_rows(&site), json!(3102));
    site.pipe(&["ingest", "-", "--no-snapshot"], squid_lines(4000..4010)).ok();
    assert_eq!((snapshotted_rows(&site), site.count()), (json!(3102), json!(3112)));
    site.verify("kept").ok();
}

#[test]
#[ignore = "needs strace"]
fn ingest_does_not_read_its_events_back_from_the_ledger() {
    let site = Site::new();
    site.write("access.log", squid_lines(0..20_000));
    let blocks_read = |site: &Site, arguments: &[&str]| {
        let segment = site.path("data/ledger/00000000000000000000.segment").display().to_string();
        let strace = ["-ff", "-o", "traces/of", "-e", "trace=pread64", "-P", &segment, TOLLBOOK];
        site.write("traces/none", "");
        site.run_program("strace", &[&strace[..], arguments].concat()).ok();
        let reads: String = site.files("traces").iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
        let bodies = ledger.blocks_of(Class::Events).map(|block| block.unwrap().frame.body_offset());
        bodies.filter(|offset| reads.contains(&format!(", {offset})"))).count()
    };
    let other = site.copy();
    other.run(&["ingest", "access.log", "--no-snapshot"]).ok();
    assert_eq!([blocks_read(&site, &["ingest", "access.log"]), blocks_read(&other, &["snapshot"]).min(1)], [0, 1]);
}

#[test]
fn small_ingests_leave_few_files_also_beside_serve() {
    let site = Site::new();
    site.keep_checkpoint("kept");
    let ingest = |number: u32| drop(site.pipe(&["ingest", "-"], squid_lines(number * 100..number * 100 + 1)).ok());
    (0..4).for_each(ingest);
    assert_eq!((site.files("data/snapshots").len(), site.files("data/tables").len()), (1, 0));
    let server = Server::start(&site, "serve.snapshot_every = '1h'");
    (4..8).for_each(ingest);
    assert_eq!((snapshotted_rows(&site), site.files("data/snapshots").len()), (json!(8), 1));
    server.stop();
    site.verify("kept").ok();
}

#[test]
fn an_ingest_whose_snapshot_fails_succeeds_with_a_warning() {
    let site = Site::new();
    site.pipe(&["ingest", "-"], squid_lines(0..1)).ok();
    // The next file is merged with this one, whose block is now unreadable.
    let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
    let body = ledger.blocks_of(Class::Events).next().unwrap().unwrap().frame.body_offset() as usize;
    let segment = site.path("data/ledger/00000000000000000000.segment");
    flip_byte(&segment, |_| body + 20);
    site.pipe(&["ingest", "-"], squid_lines(100..102)).ok().says("2 events").says("the events are sealed, but");
    flip_byte(&segment, |_| body + 20);
    assert_eq!(site.count(), json!(3));
}

#[test]
#[ignore = "takes a minute"]
fn long_a_large_ingest_reads_its_run_records_first_and_writes_each_file_once() {
    let site = Site::new();
    site.keep_checkpoint("kept");
    let start = json!({"time": "2026-02-01T00:00:00Z", "kind": "run_start", "run_id": "r", "bind": {"ip": "10.0.0.5"}});
    site.write("access.log", squid_lines(0..1_100_000));
    site.write("runs.jsonl", lines([start]));
    let ran =
        site.command(TOLLBOOK).env("RAYON_NUM_THREADS", "2").args(["ingest", "access.log", "runs.jsonl"]).output();
    assert!(crate::support::Ran::from(ran.unwrap()).ok().out.starts_with("access.log"));
    let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
    let [first, second] = [1, 0].map(|skipped| ledger.sealed_files(skipped).unwrap().snapshots);
    assert!(first[..2] == second[..2] && second.len() == 3);
    assert_eq!(site.sql("SELECT run_id, sum(events) FROM presence GROUP BY 1"), json!([["r", 1_100_000]]));
    site.verify("kept").ok();
}
