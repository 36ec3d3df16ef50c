//! What `serve` does on a schedule: snapshots, retention and witnessing. None of it is on the sealer's thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tokio::task::JoinSet;
use tollbook_archive::{Address, Cleanup};
use tollbook_engine::Store;
use tollbook_engine::snapshot::MAX_LISTED_FILES;
use tollbook_ledger::{Class, Ledger};
use tollbook_writer::removal::Pruning;
use tollbook_writer::{LockScope, Log, Transaction, check_unchanged, to_each_archive};

use crate::daemon::Daemon;

const TICK: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(30);
/// Queries read unsnapshotted records from the ledger, which is noticeably slow past this many.
pub(super) const SNAPSHOT_RECORDS: u64 = 100_000;
/// The shortest time between the starts of two snapshots. Under load this fills a file, which then needs no merging.
const BUSY_SNAPSHOT_EVERY: Duration = Duration::from_secs(5);
const SNAPSHOT_EVERY: Duration = Duration::from_mins(1);
/// A manifest lists the name and hash of every file, up to a limit. Snapshots become rarer until then, to keep their cost in the
/// ledger level.
const SNAPSHOT_PAUSE_FOR_A_FILE: Duration = Duration::from_secs(1);
/// Object locks expire, and the objects can then be deleted.
const SWEEP_EVERY: Duration = Duration::from_hours(24);
const COSIGN_ATTEMPTS: u32 = 3;

pub(super) fn start(daemon: &Arc<Daemon>, jobs: &mut JoinSet<()>) {
    let (config, settings) = (&daemon.config, &daemon.home.settings);
    jobs.spawn(snapshots(daemon.clone()));
    if config.serve.retention.is_some() {
        jobs.spawn(repeat(daemon.clone(), "retention".into(), config.serve.prune_every.0, prune));
    }
    if settings.archive.is_some() || config.serve.retention.is_some() {
        jobs.spawn(archives(daemon.clone()));
    }
    for witness in settings.witnesses.iter().cloned() {
        let (name, mut cosigned) = (format!("witness {}", witness.key.name()), 0);
        jobs.spawn(repeat(daemon.clone(), name, config.serve.cosign_every.0, move |daemon| {
            if daemon.home.data.read_checkpoint()?.size != cosigned {
                cosigned = tollbook_witness::cosign(&Ledger::open(&daemon.home.data)?, &witness, COSIGN_ATTEMPTS)?.size;
            }
            Ok(())
        }));
    }
}

async fn repeat(daemon: Arc<Daemon>, name: String, every: Duration, mut job: impl FnMut(&Daemon) -> Result<()> + Send) {
    loop {
        let done = daemon.attempt(&name, || job(&daemon));
        tokio::time::sleep(if done.is_some() { every } else { every.min(10 * RETRY) }).await;
    }
}

async fn snapshots(daemon: Arc<Daemon>) {
    let configured = daemon.config.serve.snapshot_every.map(|every| every.0);
    let (mut due, mut due_if_busy) = (Instant::now(), Instant::now());
    loop {
        tokio::time::sleep(TICK).await;
        let waiting = daemon.queue.unsnapshotted.load(Ordering::Relaxed);
        let is_due =
            waiting > 0 && Instant::now() >= if waiting < SNAPSHOT_RECORDS { due } else { due.min(due_if_busy) };
        if !is_due || daemon.collection.is_stopping() || daemon.collection.status.paused().is_some() {
            continue;
        }
        if tollbook_notify::reports::is_under_way(&daemon.home.data) {
            continue;
        }
        due_if_busy = Instant::now() + BUSY_SNAPSHOT_EVERY;
        let files = daemon.attempt("snapshot", || snapshot(&daemon));
        let Some(files) = files else {
            tokio::time::sleep(RETRY.min(configured.unwrap_or(RETRY))).await;
            continue;
        };
        daemon.queue.unsnapshotted.fetch_sub(waiting, Ordering::Relaxed);
        daemon.collection.status.update(|status| status.last_snapshot = Some(Timestamp::now()));
        let listed = if files as usize <= MAX_LISTED_FILES { files } else { 0 };
        due = Instant::now() + configured.unwrap_or(SNAPSHOT_EVERY.max(SNAPSHOT_PAUSE_FOR_A_FILE * listed));
    }
}

/// Returns the number of snapshot files.
fn snapshot(daemon: &Daemon) -> Result<u32> {
    let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 4).max(1));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
    let pool = pool.start_handler(|_| tollbook_sensors::lower_thread_priority_slightly()).build()?;
    let snapshot =
        || Transaction::begin(&daemon.home, Some(&daemon.queue), LockScope::Snapshots, &Log)?.snapshot(false);
    Ok(pool.install(snapshot)?.files.try_into()?)
}

/// Keeps the archive current. At startup, daily and after a removal, it also sweeps every address ever used, until that succeeds.
async fn archives(daemon: Arc<Daemon>) {
    let settings = daemon.home.settings.archive.as_ref();
    let (every, mut due, mut swept) = (settings.map_or(SWEEP_EVERY, |it| it.every.0), Instant::now(), None);
    let mut tried_after = 0;
    loop {
        let prunings = daemon.prunings.load(Ordering::Relaxed);
        if Instant::now() >= due || tried_after != prunings {
            let is_sweep_due =
                swept.is_none_or(|(time, known): (Instant, u64)| known != prunings || time.elapsed() >= SWEEP_EVERY);
            let done = daemon.attempt("archive", || match is_sweep_due {
                true => to_each_archive(&daemon.home.archives()?, |address| send(&daemon, address, Cleanup::All)),
                false => {
                    to_each_archive(settings.map(|it| &it.to), |address| send(&daemon, address, Cleanup::Replaced))
                }
            });
            swept = done.and(if is_sweep_due { Some((Instant::now(), prunings)) } else { swept });
            // Back off: each attempt may end a segment, so a broken address would make the segments small.
            (due, tried_after) =
                (Instant::now() + if done.is_some() { every } else { every.min(10 * RETRY) }, prunings);
        }
        tokio::time::sleep(TICK).await;
    }
}

fn send(daemon: &Daemon, address: &Address, sweep: Cleanup) -> Result<()> {
    let done = daemon.home.archive_with(Some(&daemon.queue), address, sweep, &Log)?;
    if done.objects_written > 0 || !done.cleanup.locked.is_empty() {
        let (blocks, bytes, locked) = (done.blocks, done.bytes_written, done.cleanup.locked.len());
        tracing::info!(address = address.to_string(), blocks, bytes, locked, "archived");
    }
    daemon.collection.status.update(|status| status.last_archive = Some(Timestamp::now()));
    check_unchanged(&done)
}

fn prune(daemon: &Daemon) -> Result<()> {
    let (home, kept) = (&daemon.home, daemon.config.serve.retention.map_or(Duration::MAX, |kept| kept.0));
    let (cutoff, store) = (Timestamp::now().checked_sub(kept)?, Store::open(&home.data)?);
    // Without this check, each pruning's own records would trigger the next.
    let oldest = [Class::Events, Class::Runs, Class::Notes].map(|class| store.ledger().blocks_of(class).next());
    let oldest: Vec<_> = oldest.into_iter().flatten().collect::<Result<_, _>>()?;
    if oldest.iter().all(|block| block.header().time() >= cutoff) {
        return Ok(());
    }
    let plan = Pruning::plan(&store, cutoff)?;
    if !plan.blocks.is_empty() && !daemon.collection.is_stopping() {
        let (events, records) = (plan.events, plan.records);
        home.prune_for_retention(&daemon.queue, &plan, &Log)?;
        daemon.prunings.fetch_add(1, Ordering::Relaxed);
        tracing::info!(events, records, "pruned");
    }
    Ok(())
}
