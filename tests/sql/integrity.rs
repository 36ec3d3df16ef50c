//! No answer comes from bytes that fail their signed hash.

use std::fs;
use std::path::{Path, PathBuf};

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::json;
use tollbook_ledger::FileTree;
use tollbook_ledger::Hash;
use tollbook_ledger::control::SealedFile;

use crate::support::{Site, copy_tree, flip_byte, in_repository, request};

const REFUSAL: &str = "does not match the hash in its manifest";
const HOSTS: &str = "SELECT host, count(*) FROM events GROUP BY host";
const PATHS: &str = "SELECT count(DISTINCT path) FROM events";
const ROWS: i64 = 6000;

/// Its file has many leaves, most of them in the column `path`.
fn snapshotted() -> (Site, PathBuf) {
    let url = |n: i64| format!("https://a.test/{}", &Hash::of(&n.to_be_bytes()).to_hex()[..60]);
    let site = Site::with((0..ROWS).map(|n| request(n, "r1", &url(n))));
    site.run(&["snapshot"]).ok();
    let file = site.files("data/snapshots").remove(0);
    (site, file)
}

fn change_text(file: &Path, text: &str) {
    let at = fs::read(file).unwrap().windows(text.len()).position(|bytes| bytes == text.as_bytes()).unwrap();
    flip_byte(file, |_| at);
}

fn change_the_middle_of_column(file: &Path, name: &str) {
    let reader = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(file).unwrap()).unwrap();
    let column = reader.metadata().row_group(0).columns().iter().find(|it| it.column_path().string() == name);
    let (start, len) = column.unwrap().byte_range();
    flip_byte(file, |_| (start + len / 2) as usize);
}

#[test]
fn a_changed_host_name_stops_every_command_that_reads_it_until_the_file_is_repaired() {
    let site = Site::with([request(0, "r1", "https://a.test/")]);
    site.run(&["snapshot"]).ok();
    site.write("policy.toml", "[[allow]]\nhost = 'a.test'");
    change_text(&site.files("data/snapshots")[0], "a.test");
    for command in [
        &["sql", HOSTS][..],
        &["sql", "--verify", HOSTS],
        &["hunt", "timeline", "run=r1"],
        &["policy", "replay", "policy.toml"],
        &["detect", "--new"],
    ] {
        assert!(!site.run(command).exits(1).says(REFUSAL).says("--repair").out.contains(".test"), "{command:?}");
    }
    // It reads the ledger itself.
    site.run(&["export"]).ok().says("a.test");
    site.run(&["snapshot", "--repair"]).ok();
    assert_eq!(site.sql(HOSTS), json!([["a.test", 1]]));
}

#[test]
fn a_query_hashes_only_what_it_reads_and_verify_hashes_the_rest() {
    let (site, file) = snapshotted();
    change_the_middle_of_column(&file, "path");
    assert_eq!(site.sql(HOSTS), json!([["a.test", ROWS]]));
    site.run(&["sql", PATHS]).exits(1).says(REFUSAL);
    site.run(&["sql", "--verify", HOSTS]).exits(1).says(REFUSAL);
}

#[test]
fn a_changed_footer_is_refused_and_an_emptied_bloom_filter_hides_no_run() {
    let (site, file) = snapshotted();
    let sound = fs::read(&file).unwrap();
    flip_byte(&file, |len| len - 100);
    site.run(&["sql", "SELECT count(*) FROM events"]).exits(1).says(REFUSAL);

    fs::write(&file, &sound).unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(&file).unwrap()).unwrap();
    let mut columns = reader.metadata().row_group(0).columns().iter();
    let end = columns.find_map(|it| Some(it.bloom_filter_offset()? as usize + it.bloom_filter_length()? as usize));
    let mut emptied = sound;
    emptied[end.unwrap() - 32..end.unwrap()].fill(0);
    fs::write(&file, emptied).unwrap();
    site.run(&["sql", "SELECT count(*) FROM events WHERE run_id = 'r1'"]).exits(1).says(REFUSAL);
}

#[test]
fn a_missing_damaged_or_forged_hash_tree_changes_no_answer_and_snapshot_rebuilds_it() {
    let (site, file) = snapshotted();
    let tree = site.files("data/cache/trees").remove(0);
    let sound = fs::read(&tree).unwrap();
    fs::write(&tree, vec![0; sound.len()]).unwrap();
    assert_eq!(site.sql(PATHS), json!([[ROWS]]));
    site.run(&["snapshot", "--repair"]).ok();
    assert_eq!(fs::read(&tree).unwrap(), sound);

    fs::remove_dir_all(site.path("data/cache")).unwrap();
    assert_eq!(site.sql(PATHS), json!([[ROWS]]));
    site.run(&["snapshot"]).ok().says("0 events written now");
    assert_eq!(fs::read(&tree).unwrap(), sound);

    change_the_middle_of_column(&file, "path");
    let changed = fs::read(&file).unwrap();
    let forged = SealedFile { path: String::new(), bytes: changed.len() as u64, hash: Hash::of(&changed) };
    fs::write(&tree, FileTree::build(&forged, &changed[..]).unwrap().unwrap().as_stored()).unwrap();
    site.run(&["sql", PATHS]).exits(1).says(REFUSAL);
}

#[test]
fn a_snapshot_with_format_1s_columns_gives_no_answer_and_is_still_verified() {
    let site = Site::empty();
    copy_tree(&in_repository("tests/fixtures/format-1"), &site.path(""));
    let before = site.sql(HOSTS);
    assert!(before.to_string().contains("kept.example"));
    change_text(&site.files("data/snapshots")[0], "kept.example");
    assert_eq!(site.sql(HOSTS), before);
    site.run(&["verify"]).exits(1).says("snapshots/");
}
