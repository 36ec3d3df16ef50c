//! Erasing and pruning on a real file system that is full: a tmpfs in a mount namespace of the test's own.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::process::Stdio;

use serde_json::json;
use tollbook_ledger::control::Authority;
use tollbook_ledger::{DataDir, KeysDir, Writer};

use crate::support::{Running, Site, TOLLBOOK, copy_tree, squid_lines};

const OLD_LINES: u32 = 10_000;
const LINES: u32 = 30_000;
const ERASED_PATH: &str = "\"/20000\"";

/// A copy of a site, with its data and its keys on a small disk.
struct SmallDisk {
    site: Site,
    _namespace: Running,
}

impl SmallDisk {
    fn with(template: &Site) -> Self {
        let site = template.copy();
        let script = "mkdir mount && mount -t tmpfs -o size=8m none mount && cd mount && echo && exec cat";
        let mut unshare = site.command("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut namespace = Running(unshare.spawn().unwrap());
        BufReader::new(namespace.0.stdout.take().unwrap()).lines().next().expect("a tmpfs").unwrap();
        std::os::unix::fs::symlink(format!("/proc/{}/cwd", namespace.0.id()), site.path("disk")).unwrap();
        for name in ["data", "keys"] {
            copy_tree(&site.path(name), &site.path("disk").join(name));
            fs::remove_dir_all(site.path(name)).unwrap();
            std::os::unix::fs::symlink(format!("disk/{name}"), site.path(name)).unwrap();
        }
        Self { site, _namespace: namespace }
    }

    /// Another program's file takes all but `free` bytes.
    fn filled(self, free: u64) -> Self {
        let mut filler = File::options().create(true).append(true).open(self.site.path("disk/filler")).unwrap();
        let full = io::copy(&mut io::repeat(1).take(16 << 20), &mut filler).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        filler.set_len(filler.metadata().unwrap().len() - free).unwrap();
        self
    }
}

/// One segment with no snapshot, and a time before which a third of it was sealed.
fn template() -> (Site, String) {
    let site = Site::new();
    // Hosts that do not compress, so that to prune them frees more than an erasure needs.
    let with_own_host =
        |line: &str| line.replace("a.test", &format!("{:.48}.test", blake3::hash(line.as_bytes()).to_hex()));
    site.pipe(
        &["ingest", "-", "--no-snapshot"],
        squid_lines(0..OLD_LINES).split_inclusive('\n').map(with_own_host).collect::<String>(),
    )
    .ok();
    let cutoff = jiff::Timestamp::now().to_string();
    site.pipe(&["ingest", "-", "--no-snapshot"], squid_lines(OLD_LINES..LINES)).ok();
    site.keep_checkpoint("before");
    (site, cutoff)
}

fn seq_to_erase(site: &Site) -> u64 {
    site.sql("SELECT seq FROM events WHERE path = '/20000'")[0][0].as_u64().unwrap()
}

/// What the first release left when it ran out of room: the order is committed, and nothing is rewritten.
fn leave_an_erasure_unfinished(site: &Site) {
    let seq = seq_to_erase(site);
    let mut writer = Writer::open(&DataDir::new(site.path("data")), &KeysDir::new(site.path("keys")), &[]).unwrap();
    writer
        .order_erasure((seq..seq + 1).into(), Authority { by: "tester".into(), reason: "test".into() }, Vec::new())
        .unwrap();
}

#[track_caller]
fn assert_finished_and_writable(site: &Site, events: u32) {
    let verdict = site.verify("before").ok().out;
    assert!(!verdict.contains("still hold") && !site.path("data/rewriting").exists(), "{verdict}");
    assert!(!site.stores("\"/7\""));
    site.pipe(&["ingest", "-"], squid_lines(90_000..90_001)).ok();
    assert_eq!(site.sql("SELECT count(*), count(DISTINCT path) FROM events"), json!([[events + 1, events + 1]]));
}

#[test]
#[ignore = "needs unshare, to mount a small file system"]
fn an_erasure_with_no_room_is_refused_before_its_order_and_works_once_there_is_room() {
    let disk = SmallDisk::with(&template().0).filled(64 << 10);
    let site = &disk.site;
    let erase = ["erase", "--seq", &seq_to_erase(site).to_string(), "--reason", "test", "--yes"];
    site.run(&erase).exits(2).says("is too full: this needs");
    assert_eq!(site.run(&["checkpoint"]).out, site.read("before"));
    site.pipe(&["ingest", "-"], squid_lines(90_000..90_001)).ok();

    fs::remove_file(site.path("disk/filler")).unwrap();
    site.run(&erase).ok();
    assert!(!site.stores(ERASED_PATH));
}

#[test]
#[ignore = "needs unshare, to mount a small file system"]
fn pruning_frees_a_disk_with_no_free_byte_and_nothing_else_to_delete() {
    let (template, cutoff) = template();
    let disk = SmallDisk::with(&template).filled(0);
    disk.site.run(&["prune", "--before", &cutoff, "--yes"]).ok().says("Pruned 10,000 events");
    assert_finished_and_writable(&disk.site, LINES - OLD_LINES);
}

#[test]
#[ignore = "needs unshare, to mount a small file system"]
fn pruning_frees_a_full_disk_that_has_snapshots_and_an_unfinished_erasure() {
    let (template, cutoff) = template();
    template.run(&["snapshot"]).ok();
    leave_an_erasure_unfinished(&template);
    let disk = SmallDisk::with(&template).filled(0);
    disk.site.run(&["prune", "--before", &cutoff, "--yes"]).ok();
    assert!(!disk.site.stores(ERASED_PATH));
    assert_finished_and_writable(&disk.site, LINES - OLD_LINES - 1);
}

#[test]
#[ignore = "needs unshare, to mount a small file system"]
fn pruning_frees_a_disk_that_an_ingestion_filled_with_uncommitted_blocks() {
    let (template, cutoff) = template();
    template.write("big.log", squid_lines(100_000..130_000));
    let disk = SmallDisk::with(&template).filled(32 << 10);
    disk.site.run(&["ingest", "big.log"]).exits(2).says("No space left on device");
    disk.site.run(&["prune", "--before", &cutoff, "--yes"]).ok().says("no room to keep them");
    assert_finished_and_writable(&disk.site, LINES - OLD_LINES);
}

#[test]
#[ignore = "needs unshare, to mount a small file system"]
fn pruning_on_a_full_disk_never_frees_bytes_that_a_hard_linked_backup_shares() {
    let (template, cutoff) = template();
    let disk = SmallDisk::with(&template);
    let segment = "data/ledger/00000000000000000000.segment";
    fs::hard_link(disk.site.path(segment), disk.site.path("disk/backup")).unwrap();
    let disk = disk.filled(0);
    disk.site.run(&["prune", "--before", &cutoff, "--yes"]).exits(2).says("is too full");
    assert!(fs::read(disk.site.path("disk/backup")).unwrap() == fs::read(template.path(segment)).unwrap());
}

#[test]
#[ignore = "needs unshare and strace"]
fn a_kill_while_a_segment_is_moved_leaves_a_ledger_that_verifies_and_the_next_pruning_finishes() {
    let (template, cutoff) = template();
    let (prune, mut kills_in_a_move) = (["prune", "--before", &cutoff, "--yes"], 0);
    for nth in (1..).step_by(5) {
        let disk = SmallDisk::with(&template).filled(32 << 10);
        let fault = format!("inject=fsync:signal=KILL:when={nth}");
        let strace = ["-f", "-o", "/dev/null", "-e", "trace=fsync", "-e", &fault, TOLLBOOK];
        if disk.site.run_program("strace", &[&strace[..], &prune].concat()).status == Some(0) {
            break;
        }
        kills_in_a_move += usize::from(!disk.site.files("data/rewriting").is_empty());
        disk.site.verify("before").ok();
        disk.site.run(&prune).ok();
        assert!(disk.site.verify("before").ok().out.contains("20,000 events") && !disk.site.stores("\"/7\""));
    }
    assert!(kills_in_a_move > 0);
}
