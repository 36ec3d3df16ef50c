//! Kills, I/O errors, a full disk and a clock that steps back, on the real binary.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::json;
use tollbook_engine::Store;
use tollbook_ledger::{DataDir, KeysDir, SignedCheckpoint, Writer};

use crate::support::{Site, TOLLBOOK, lines, run_start, squid_lines};

const CHANGING_CALLS: &str = "write,copy_file_range,fsync,fdatasync,ftruncate,?rename,?renameat,renameat2,?unlink,unlinkat,?rmdir,?mkdir,mkdirat,flock,getdents64";
/// The loader makes these too, so they are injected only on the ledger's own paths.
const OTHER_CALLS: &str = "openat,read,pread64,statx,lseek,close";

struct Operation {
    arguments: &'static [&'static str],
    /// Whether its effect is there, wholly and once.
    is_done: fn(&Site) -> bool,
}

const OPERATIONS: [Operation; 5] = [
    Operation { arguments: &["ingest", "grown.log"], is_done: |site| has_events(site, 30) },
    Operation {
        arguments: &["snapshot"],
        is_done: |site| {
            has_events(site, 20) && site.files("data/snapshots").len() == 1 && has_all_rollups(site) && has_runs(site)
        },
    },
    Operation {
        arguments: &["key", "rotate"],
        is_done: |site| has_events(site, 20) && site.json(&["key", "list"]).len() > 1,
    },
    Operation {
        arguments: &["erase", "--seq", "8", "--run", "r1", "--reason", "test", "--yes"],
        is_done: |site| has_events(site, 19) && !site.stores("\"/7\"") && !site.stores("task of r1"),
    },
    Operation {
        arguments: &["prune", "--older-than", "0s", "--yes"],
        is_done: |site| has_events(site, 0) && !site.stores("a.test"),
    },
];

fn has_events(site: &Site, count: u64) -> bool {
    let counts = "SELECT count(*), count(DISTINCT path), (SELECT coalesce(sum(events), 0) FROM activity) FROM events";
    site.sql(counts) == json!([[count, count, count]])
}

fn has_runs(site: &Site) -> bool {
    site.sql("SELECT task FROM declared_runs ORDER BY 1") == json!([["task of r1"], ["task of r2"]])
}

/// Whether `tables/` holds every rollup of every file, and nothing that is not sealed.
fn has_all_rollups(site: &Site) -> bool {
    let store = Store::open(&DataDir::new(site.path("data"))).unwrap();
    let manifest = &store.manifest().unwrap().1;
    let sealed: BTreeSet<_> = manifest.table_files().map(|file| site.path("data/tables").join(&file.path)).collect();
    let count = tollbook_engine::views::shipped().unwrap().iter().filter(|view| view.is_rollup).count();
    manifest.files.iter().all(|file| file.rollups.len() == count) && sealed.into_iter().eq(site.files("data/tables"))
}

/// Twenty acknowledged events and two runs, half of them snapshotted, and a torn tail so that recovery is under test too.
fn template() -> Site {
    let site = Site::new();
    let ingest = |text: String| site.pipe(&["ingest", "-", "--no-snapshot"], text).ok();
    let run =
        |id: &str| lines([run_start(0, id, json!({"task": format!("task of {id}"), "bind": {"ip": "10.0.0.9"}}))]);
    ingest(squid_lines(0..10));
    ingest(run("r1"));
    site.run(&["snapshot"]).ok();
    ingest(squid_lines(0..20));
    ingest(run("r2"));
    site.write("grown.log", squid_lines(0..30));
    site.keep_checkpoint("acknowledged");
    site.append("data/ledger/00000000000000000000.segment", "TOLL and half a header");
    site
}

/// How often one thread makes each call, and the paths that the calls name.
fn trace(template: &Site, operation: &Operation, calls: &str) -> (BTreeMap<String, usize>, BTreeSet<String>) {
    let site = template.copy();
    site.run_program(
        "strace",
        &[&["-f", "-y", "-o", "trace", "-e", &format!("trace={calls}"), TOLLBOOK], operation.arguments].concat(),
    )
    .ok();
    let (trace, root) = (site.read("trace"), site.path("").display().to_string());
    let (mut by_thread, mut most, mut paths) =
        (BTreeMap::<_, usize>::new(), BTreeMap::<String, usize>::new(), BTreeSet::new());
    for line in trace.lines() {
        let own = line.split(['"', '<', '>']).map(|word| word.strip_prefix(&root).unwrap_or(word));
        let own: Vec<&str> =
            own.filter(|word| ["data", "keys", "grown.log"].contains(&word.split('/').next().unwrap())).collect();
        let Some((thread, call)) = line.split_once('(').and_then(|(start, _)| start.split_once(' ')) else { continue };
        if calls == CHANGING_CALLS || !own.is_empty() {
            let count = by_thread.entry((thread, call)).and_modify(|count| *count += 1).or_insert(1);
            most.entry(call.trim().into()).and_modify(|most| *most = (*most).max(*count)).or_insert(*count);
            paths.extend(own.into_iter().map(str::to_owned));
        }
    }
    (most.into_iter().filter(|(call, _)| calls.contains(call.as_str())).collect(), paths)
}

/// Injects each fault at every `stride`th call, and gives the number of trials.
fn inject(call_sets: &[&str], stride: usize) -> usize {
    let template = &template();
    let each = OPERATIONS.iter().flat_map(|operation| call_sets.iter().map(move |calls| (operation, *calls)));
    std::thread::scope(|scope| {
        let started: Vec<_> = each
            .map(|(operation, calls)| scope.spawn(move || inject_into(template, operation, calls, stride)))
            .collect();
        started.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

fn inject_into(template: &Site, operation: &Operation, calls: &str, stride: usize) -> usize {
    let mut trials = 0;
    let (counts, paths) = trace(template, operation, calls);
    let points = counts.iter().flat_map(|(call, count)| (1..=*count).map(move |nth| (call, nth)));
    let faults = |(call, nth)| {
        let full_disk = (call == "write").then(|| format!("{call}:error=ENOSPC:when={nth}+"));
        [format!("{call}:signal=KILL:when={nth}"), format!("{call}:error=EIO:when={nth}")].into_iter().chain(full_disk)
    };
    for fault in points.map(|(call, nth)| (call.as_str(), nth)).flat_map(faults).step_by(stride) {
        let site = template.copy();
        let mut strace = site.command("timeout");
        strace.args(["--signal=KILL", "120", "strace"]);
        strace.args(["-f", "-o", "/dev/null", "-e", &format!("trace={calls}"), "-e", &format!("inject={fault}")]);
        for path in paths.iter().filter(|_| calls == OTHER_CALLS) {
            strace.args(["-P", path, "-P"]).arg(site.path(path));
        }
        println!("{:?} with {fault}", operation.arguments);
        let (started, ended) = (Instant::now(), strace.arg(TOLLBOOK).args(operation.arguments).output().unwrap());
        assert!(started.elapsed().as_secs() < 120, "it hung");
        assert_recovers(&site, operation, ended.status.success());
        trials += 1;
    }
    trials
}

fn assert_recovers(site: &Site, operation: &Operation, acknowledged: bool) {
    site.verify("acknowledged").ok();
    assert!(!acknowledged || (operation.is_done)(site), "what was acknowledged is not there");
    // Every checkpoint that was signed, published or not, must lie on the history that follows.
    let signed: Vec<_> = site.files("").iter().filter_map(|path| SignedCheckpoint::read(path).ok()).collect();
    site.run(operation.arguments).ok();
    assert!((operation.is_done)(site));
    let mut verify = site.command(TOLLBOOK);
    for (number, checkpoint) in signed.iter().enumerate() {
        site.write(&format!("signed-{number}"), checkpoint.to_string());
        verify
            .args(if number == 0 { &["verify", "--deep", "--key", "vkey"][..] } else { &[] })
            .arg(format!("--checkpoint=signed-{number}"));
    }
    let verdict = crate::support::Ran::from(verify.output().unwrap()).ok().out;
    assert!(!["tail", "not yet", "still hold"].iter().any(|notice| verdict.contains(notice)), "{verdict}");
    assert_index_is_restored(site);
}

/// A removal closes a segment, and so writes the index. After any fault, the next writer leaves what a rebuild gives.
fn assert_index_is_restored(site: &Site) {
    let data = DataDir::new(site.path("data"));
    let index_after_opening = || {
        // A child that another thread has just started holds this process's lock until it executes.
        crate::support::eventually("the lock", || match Writer::open(&data, &KeysDir::new(site.path("keys")), &[]) {
            Err(tollbook_ledger::Error::Locked(_)) => None,
            opened => Some(opened.map(drop)),
        })
        .unwrap();
        let files = tollbook_ledger::durable::list(&data.index()).unwrap().into_iter();
        files.map(|path| (std::fs::read(&path).unwrap(), path)).collect::<Vec<_>>()
    };
    let recovered = index_after_opening();
    tollbook_ledger::durable::remove(&data.index()).unwrap();
    assert_eq!(recovered, index_after_opening());
}

/// As after an upgrade, the snapshot files stay and gain their rollups.
fn inject_while_rollups_are_added(stride: usize) -> usize {
    let site = Site::new();
    site.ingest(["r1", "r2"].map(|id| crate::support::run_start(0, id, json!({"task": format!("task of {id}")}))));
    site.pipe(&["ingest", "-"], squid_lines(0..20)).ok();
    site.keep_checkpoint("acknowledged");
    assert!(!has_all_rollups(&site));
    inject_into(&site, &OPERATIONS[1], CHANGING_CALLS, stride)
}

#[test]
#[ignore = "needs strace"]
fn a_share_of_the_faults_loses_doubles_and_forks_nothing() {
    assert!(inject(&[CHANGING_CALLS], 7) > 50);
    assert!(inject_while_rollups_are_added(7) > 10);
}

#[test]
#[ignore = "needs strace"]
fn long_a_fault_at_every_file_system_call_loses_doubles_and_forks_nothing() {
    let trials = inject(&[CHANGING_CALLS, OTHER_CALLS], 1) + inject_while_rollups_are_added(1);
    println!("{trials} faults were injected");
    assert!(trials > 1000);
}

#[test]
#[ignore = "needs unshare, to mount a small file system"]
fn a_disk_that_really_fills_loses_nothing_once_there_is_room() {
    let site = template();
    site.write("big.log", squid_lines(0..40_000));
    let script = r#"mv data seed && mkdir data && mount -t tmpfs -o size=128k none data && cp -r seed/. data &&
        ! "$0" ingest big.log && "$0" verify --key vkey --checkpoint acknowledged && mount -o remount,size=64m data &&
        "$0" ingest big.log && rm -r seed && cp -r data seed"#;
    site.run_program("unshare", &["--map-root-user", "--mount", "sh", "-c", script, TOLLBOOK])
        .ok()
        .says("No space left on device");
    std::fs::rename(site.path("seed"), site.path("data")).unwrap();
    site.verify("acknowledged").ok();
    assert!(has_events(&site, 40_000));
}

#[test]
#[ignore = "needs faketime"]
fn sealing_times_never_decrease_when_the_clock_steps_back() {
    let site = template();
    site.run_program("faketime", &["--exclude-monotonic", "-f", "-30d", TOLLBOOK, "ingest", "grown.log"]).ok();
    site.verify("acknowledged").ok();
    let steps = "SELECT count(*), count(*) FILTER (WHERE received < before) FROM (SELECT received, lag(received) OVER (ORDER BY seq) AS before FROM events)";
    assert_eq!(site.sql(steps), json!([[30, 0]]));
}
