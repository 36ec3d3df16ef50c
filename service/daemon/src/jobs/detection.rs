//! Running the detections as events are sealed. Each pass makes the findings that `detect` would, and records what has changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;
use tollbook_detect::{Detected, Detector, Rule, RuleSet};
use tollbook_engine::races::MaybeRace;
use tollbook_engine::{Check, Engine, Follower, Options, Period, ResourcePool, Store};
use tollbook_ledger::Class;
use tollbook_query::Background;
use tollbook_schemas::Finding;
use tollbook_text::printable;
use tollbook_writer::{Changes, LockScope, Log, Pass, SERVE_SAVEPOINTS, Transaction};

use super::maintenance::SNAPSHOT_RECORDS;
use super::rule_failures::RuleFailures;
use crate::daemon::Daemon;

/// The job that reads the whole ledger rests at least this many times as long as its pass took.
const REST_OF_WHOLE_LEDGER: u32 = 4;
/// A rule may depend on the time, so a pass runs even with nothing new: once the idle time has grown by a quarter, or after this.
const IDLE_PASS_EVERY: Duration = Duration::from_hours(1);
/// The figures of a finding about the fleet can change with every event, so they are recorded only this often.
const REFRESH_FIGURES_EVERY: SignedDuration = SignedDuration::from_hours(24);

/// A job that runs rules. Each has its own threads and memory, so that none waits for another.
struct DetectionJob {
    daemon: Arc<Daemon>,
    follower: Arc<Follower>,
    pool: ResourcePool,
    failures: Arc<RuleFailures>,
    name: &'static str,
    /// After a pass, it rests at least this many times as long as that took.
    rest: u32,
}

/// What a job carries from one pass to the next.
struct Passes {
    detector: Detector,
    /// The first record that the last pass did not see.
    as_of: u64,
    /// The findings about the fleet whose figures it has brought up to date.
    refreshed: HashSet<String>,
}

/// The tasks that it adds never end.
pub(super) fn start(daemon: &Arc<Daemon>, jobs: &mut JoinSet<()>) -> Result<()> {
    let config = &daemon.home.settings;
    let RuleSet { rules, broken, overrides } = config.rules_of_serve()?;
    overrides.iter().for_each(|change| tracing::warn!(job = "detect", "{}", printable(&change.to_string())));
    if !config.detect.watch {
        return Ok(());
    }
    let follower = Follower::of(&daemon.home.data, tollbook_sensors::lower_thread_priority)?;
    let failures = Arc::new(RuleFailures::new(daemon)?);
    failures.note_unreadable(&broken);
    let (by_part, whole): (Vec<Rule>, Vec<Rule>) = rules.into_iter().partition(Rule::runs_by_part);
    for (name, detector, rest) in [
        ("detect", daemon.home.detector(SERVE_SAVEPOINTS, by_part, &Log)?, 0),
        ("own rules", Detector::new(whole, None), REST_OF_WHOLE_LEDGER),
    ] {
        let pool = ResourcePool::for_detections(config.memory_bytes())?;
        let job = DetectionJob {
            daemon: daemon.clone(),
            follower: follower.clone(),
            pool,
            failures: failures.clone(),
            name,
            rest,
        };
        spawn(jobs, name, job.pass_for_ever(Passes { detector, as_of: 0, refreshed: HashSet::new() }))?;
    }
    Ok(())
}

/// Runs `work` as a task. Collection continues even if it fails.
fn spawn(
    jobs: &mut JoinSet<()>,
    name: &'static str,
    work: impl Future<Output = Result<()>> + Send + 'static,
) -> Result<()> {
    let threads = Background::new(name, 1)?;
    jobs.spawn(async move {
        threads.run(work).await.unwrap_or_else(|cause| tracing::error!(job = name, "it has stopped: {cause}"));
        std::future::pending().await
    });
    Ok(())
}

impl DetectionJob {
    async fn pass_for_ever(self, mut passes: Passes) -> Result<()> {
        let settings = &self.daemon.home.settings.detect;
        let (mut last_pass, mut last_change, mut last_review) = (Instant::now(), Instant::now(), None::<Instant>);
        tokio::time::sleep(settings.every.0).await;
        loop {
            let began = Instant::now();
            if self.has_changed_since(passes.as_of).unwrap_or(true) {
                last_change = began;
            }
            let is_review =
                last_review.is_none_or(|last| last.elapsed() >= settings.review_every.0 && last < last_change);
            if is_review || last_pass.elapsed() >= IDLE_PASS_EVERY.min(last_change.elapsed() / 4) {
                if self.attempt(self.pass(&mut passes, is_review)).await && is_review {
                    last_review = Some(began);
                }
                last_pass = Instant::now();
            }
            tokio::time::sleep(settings.every.0.max(self.rest * began.elapsed())).await;
        }
    }

    /// A review also gives advice on the allowlist, and goes back to where a rule failed.
    async fn pass(&self, passes: &mut Passes, is_review: bool) -> Result<()> {
        if is_review {
            passes.detector.retry_failures();
        }
        let detected = passes.detector.pass(&self.engine(passes.as_of)?, is_review, &|_, _| ()).await?;
        self.record(&detected, passes)?;
        self.failures.note(&detected);
        passes.as_of = detected.as_of;
        passes.refreshed.extend(detected.of_fleet);
        Ok(())
    }

    fn has_changed_since(&self, seq: u64) -> Result<bool> {
        let store = self.follower.store()?;
        let is_new = |class| store.ledger().blocks_since(seq, class).next().is_some();
        Ok([Class::Events, Class::Runs, Class::Permanent, Class::Indicators].into_iter().any(is_new)
            || store.findings()?.was_triaged_since(seq))
    }

    /// While many events wait for a snapshot, reading them would repeat its work. A pass then stops where the newest snapshot
    /// does, unless the last pass got that far.
    fn engine(&self, last_as_of: u64) -> Result<Engine> {
        let store = self.follower.store()?;
        let is_busy = self.daemon.queue.unsnapshotted.load(Ordering::Relaxed) >= SNAPSHOT_RECORDS;
        let tail_end = store.manifest().map(|(as_of, _)| *as_of).filter(|as_of| is_busy && *as_of > last_as_of);
        let options = Options { tail_end, ..self.daemon.home.settings.engine_options(Check::Size)? };
        Ok(Engine::with_pool(self.pool.clone(), store, options)?)
    }

    /// The changes are computed again inside the transaction, where the findings cannot change.
    fn record(&self, detected: &Detected, Passes { detector, refreshed, .. }: &mut Passes) -> Result<()> {
        let changes = |store: &Store| {
            let (ledger, book) = (store.ledger(), store.findings()?);
            let is_worth_a_record = |old: &Finding, new: &Finding| {
                let block = || ledger.blocks_since(book.seq_of(&old.id)?, Class::Notes).next()?.ok();
                !refreshed.contains(&old.id)
                    || old.extent() != new.extent()
                    || block()
                        .is_none_or(|it| Timestamp::now().duration_since(it.header().time()) > REFRESH_FIGURES_EVERY)
            };
            let pass = Pass { ran: &detected.ran, period: Period::default(), as_of: detected.as_of, others: &[] };
            anyhow::Ok(Changes::of(ledger, book, &Vec::from_iter(&detected.findings), pass, is_worth_a_record))
        };
        if changes(&self.follower.store()?)?.is_empty() && !detector.has_unsaved() {
            return Ok(());
        }
        let recorded = tokio::task::block_in_place(|| {
            let mut transaction =
                Transaction::begin(&self.daemon.home, Some(&self.daemon.queue), LockScope::Records, &Log)?;
            let store = self.follower.store()?;
            // A finding or a savepoint could quote events that were erased meanwhile.
            ensure!(!store.ledger().has_removal_since(detected.as_of), tollbook_ledger::Error::Changed);
            let recorded = transaction.record(&changes(&store)?)?;
            detector.save()?;
            anyhow::Ok(recorded)
        })?;
        if recorded.new + recorded.changed + recorded.withdrawn > 0 {
            tracing::info!(
                job = self.name,
                new = recorded.new,
                changed = recorded.changed,
                withdrawn = recorded.withdrawn,
                "findings"
            );
        }
        Ok(())
    }

    /// Returns whether it succeeded. A failure or a panic shows in `tollbook status` until the job next does.
    async fn attempt(&self, work: impl Future<Output = Result<()>>) -> bool {
        if self.daemon.collection.is_stopping() || self.daemon.collection.status.paused().is_some() {
            return false;
        }
        let outcome = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("the query engine failed")));
        let has_succeeded = outcome.is_ok();
        if !self.daemon.collection.is_stopping() && !outcome.as_ref().is_err_and(MaybeRace::is_race) {
            self.daemon.attempt(self.name, || outcome);
        }
        has_succeeded
    }
}
