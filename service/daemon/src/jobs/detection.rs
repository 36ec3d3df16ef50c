//! Running the detections as events are sealed.
//!
//! A pass evaluates the actors that have new events, and can only add findings. A full scan runs the rules over the whole ledger,
//! as `detect` does, and overrides the passes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;
use tollbook_detect::{Detected, Rule, RuleSet, Watch, Watcher, detect};
use tollbook_engine::findings::FindingStore;
use tollbook_engine::races::MaybeRace;
use tollbook_engine::{Check, Engine, Follower, ResourcePool};
use tollbook_ledger::{Class, Ledger};
use tollbook_query::Background;
use tollbook_schemas::{Finding, Severity};
use tollbook_text::printable;
use tollbook_writer::{Changes, LockScope, Log, Pass, Transaction};

use super::rule_failures::{Reach, RuleFailures};
use crate::daemon::Daemon;

const FULL_SCAN: &str = "review";
/// After a full scan, the job rests at least this many times as long as the scan took.
const REST_OF_ALL_RULES: u32 = 10;
const REST_OF_OWN_RULES: u32 = 4;
/// A rule may depend on the time, so a scan runs even with nothing new: once the idle time has grown by a quarter, or after this.
const IDLE_SCAN_EVERY: Duration = Duration::from_hours(1);
/// An advisory finding's figures change with every event, so they are recorded only this often.
const REFRESH_FIGURES_EVERY: SignedDuration = SignedDuration::from_hours(24);

/// A job that runs rules. Each has its own threads and memory, so that none waits for another.
struct DetectionJob {
    daemon: Arc<Daemon>,
    follower: Arc<Follower>,
    pool: ResourcePool,
    failures: Arc<RuleFailures>,
    name: &'static str,
}

/// The state of the ledger at the last full scan.
#[derive(Clone, Default)]
struct LastScan {
    as_of: u64,
    /// The records that the scan itself wrote.
    own: Range<u64>,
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
    let job = |name| -> Result<DetectionJob> {
        let pool = ResourcePool::for_detections(config.engine_options(Check::Size).memory_bytes)?;
        Ok(DetectionJob { daemon: daemon.clone(), follower: follower.clone(), pool, failures: failures.clone(), name })
    };
    let (own, scanned): (Vec<Rule>, Vec<Rule>) = rules.into_iter().partition(|rule| rule.watch == Watch::Everything);
    let watcher = Watcher::new(scanned.iter().filter(|rule| rule.watch == Watch::Actors).cloned().collect())?;

    let (has_passed, first_pass) = tokio::sync::watch::channel(false);
    spawn(jobs, "detect", job("detect")?.pass_for_ever(watcher, has_passed))?;
    let (every, review_every) = (config.detect.every.0, config.detect.review_every.0);
    for (name, rules, pause, rest) in [
        (FULL_SCAN, RuleSet { rules: scanned, ..RuleSet::default() }, review_every, REST_OF_ALL_RULES),
        ("own rules", RuleSet { rules: own, ..RuleSet::default() }, every, REST_OF_OWN_RULES),
    ] {
        let (job, mut first_pass) = (job(name)?, first_pass.clone());
        let scans = async move {
            // The passes have ended: either `serve` is stopping, or they have reported why.
            if first_pass.wait_for(|has_passed| *has_passed).await.is_err() {
                return Ok(());
            }
            job.scan_for_ever(&rules, pause, rest).await
        };
        spawn(jobs, name, scans)?;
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
    async fn pass_for_ever(self, mut watcher: Watcher, has_passed: tokio::sync::watch::Sender<bool>) -> Result<()> {
        let (every, mut proposed) = (self.daemon.home.settings.detect.every.0, HashMap::new());
        // On a large ledger, wait for the first pass, which is slow enough without a scan beside it.
        let is_large = self.follower.store().is_ok_and(|store| store.ledger().record_count() > 1_000_000);
        tokio::time::sleep(if is_large { Duration::ZERO } else { every }).await;
        loop {
            self.attempt(self.pass(&mut watcher, &mut proposed)).await;
            has_passed.send_replace(true);
            tokio::time::sleep(every).await;
        }
    }

    /// `proposed` holds each finding as a pass last produced it, so that a pass does not repeat what a full scan has since
    /// overruled.
    async fn pass(&self, watcher: &mut Watcher, proposed: &mut HashMap<String, (Severity, u64)>) -> Result<()> {
        let engine = self.engine()?;
        let mut detected = watcher.pass(&engine, &|_, _| ()).await?;
        detected.findings.retain(|it| proposed.get(&it.id) != Some(&(it.severity, it.evidence_count)));
        let detected = Arc::new(detected);
        let own = detected.clone();
        self.record(&detected, move |ledger, book| Changes::adding(ledger, book, &own.findings))?;
        proposed.extend(detected.findings.iter().map(|it| (it.id.clone(), (it.severity, it.evidence_count))));
        watcher.recorded();
        self.failures.note(&detected, Reach::NewActors);
        Ok(())
    }

    async fn scan_for_ever(&self, rules: &RuleSet, pause: Duration, rest: u32) -> Result<()> {
        let (mut last_scan, mut last, mut last_change) = (LastScan::default(), Instant::now(), Instant::now());
        while !rules.rules.is_empty() {
            let began = Instant::now();
            if self.has_changed_since(last_scan.as_of).unwrap_or(true) {
                last_change = began;
            }
            if last.elapsed() >= IDLE_SCAN_EVERY.min(last_change.elapsed() / 4) {
                self.attempt(self.full_scan(rules, &mut last_scan)).await;
                last = Instant::now();
            }
            tokio::time::sleep(pause.max(rest * began.elapsed())).await;
        }
        Ok(())
    }

    async fn full_scan(&self, rules: &RuleSet, last_scan: &mut LastScan) -> Result<()> {
        let began = Instant::now();
        let detected = Arc::new(detect(&self.engine()?, rules, &|| ()).await?);
        let (made, last) = (detected.clone(), last_scan.clone());
        let own = self.record(&detected, move |ledger, book| {
            let is_worth_a_record = |old: &Finding, new: &Finding| {
                let seq = book.seq_of(&old.id).unwrap_or(0);
                let block = ledger.blocks_since(seq, Class::Notes).next().and_then(Result::ok);
                let age = block.map(|block| Timestamp::now().duration_since(block.header().time()));
                let is_unscanned = seq >= last.as_of && !last.own.contains(&seq);
                is_unscanned || age > Some(REFRESH_FIGURES_EVERY) || old.extent() != new.extent()
            };
            let findings: Vec<_> = made.findings.iter().collect();
            Changes::of(
                ledger,
                book,
                &findings,
                Pass { ran: &made.ran, as_of: made.as_of, ..Pass::PARTIAL },
                is_worth_a_record,
            )
        })?;
        if self.name == FULL_SCAN {
            tracing::info!(seconds = began.elapsed().as_secs(), findings = detected.findings.len(), "last_scan");
        }
        *last_scan = LastScan { as_of: detected.as_of, own };
        self.failures.note(&detected, Reach::WholeLedger);
        Ok(())
    }

    fn has_changed_since(&self, seq: u64) -> Result<bool> {
        let store = self.follower.store()?;
        let is_new = |class| store.ledger().blocks_since(seq, class).next().is_some();
        Ok([Class::Events, Class::Runs, Class::Permanent].into_iter().any(is_new)
            || store.findings()?.was_triaged_since(seq))
    }

    fn engine(&self) -> Result<Engine> {
        Ok(Engine::with_pool(
            self.pool.clone(),
            self.follower.store()?,
            self.daemon.home.settings.engine_options(Check::Size),
        )?)
    }

    /// Returns the `seq`s that it wrote. `changes` is computed again inside the transaction, where the findings cannot change.
    fn record(&self, detected: &Detected, changes: impl Fn(&Ledger, &FindingStore) -> Changes) -> Result<Range<u64>> {
        let store = self.follower.store()?;
        if changes(store.ledger(), store.findings()?).is_empty() {
            return Ok(0..0);
        }
        let (seqs, recorded) = tokio::task::block_in_place(|| {
            let mut transaction =
                Transaction::begin(&self.daemon.home, Some(&self.daemon.queue), LockScope::Records, &Log)?;
            let store = self.follower.store()?;
            // A finding could quote events that were erased meanwhile.
            ensure!(!store.ledger().has_removal_since(detected.as_of), tollbook_ledger::Error::Changed);
            transaction.record(&changes(store.ledger(), store.findings()?))
        })?;
        tracing::info!(
            job = self.name,
            new = recorded.new,
            changed = recorded.changed,
            withdrawn = recorded.withdrawn,
            "findings"
        );
        Ok(seqs)
    }

    /// A failure or a panic shows in `tollbook status` until the job next succeeds.
    async fn attempt(&self, work: impl Future<Output = Result<()>>) {
        if self.daemon.collection.is_stopping() || self.daemon.collection.status.paused().is_some() {
            return;
        }
        let outcome = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("the query engine failed")));
        if !self.daemon.collection.is_stopping() && !outcome.as_ref().is_err_and(MaybeRace::is_race) {
            self.daemon.attempt(self.name, || outcome);
        }
    }
}
