//! The thread that holds the ledger. It commits all that is waiting together, and only then answers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tollbook_ledger::Class;
use tollbook_schemas::{Heartbeat, ServeState};
use tollbook_sources::kafka::unpublished_bytes;
use tollbook_sources::{
    Answer, Counts, Deduplicator, Pending, Refusal, Shared, Sink, Submission, locked, note_alive, note_stop,
    seal_downtime,
};
use tollbook_text::format_bytes;

use crate::home::Home;
use crate::keys::registered_secrets;
use crate::open_ledger::OpenLedger;
use crate::progress::Log;
use crate::queue::{Job, Jobs, Queue, Ticket};

const TICK: Duration = Duration::from_millis(250);
const MAX_GROUP: usize = 1024;
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// The longest pause between attempts to reopen. Each attempt that starts to write can leave a file in quarantine.
const LAST_RETRY: Duration = Duration::from_secs(30);
/// The default for `min_free`, capped at a fiftieth of the disk.
const MIN_FREE_BYTES: u64 = 256 << 20;
const SPOOL_SEGMENTS: u64 = 16;

/// The settings that the sealer works by.
#[derive(Clone, Copy)]
pub struct SealerLimits {
    pub heartbeat_every: Duration,
    /// With less free space than this, it pauses.
    pub min_free: Option<u64>,
    /// For a collector: with this many bytes waiting for Kafka, it pauses.
    pub max_spool: Option<u64>,
}

struct Sealer<'s> {
    home: &'s Home,
    queue: &'s Queue,
    shared: &'s Shared,
    limits: SealerLimits,
    ledger: OpenLedger<'s>,
    deduplicator: Deduplicator,
    /// The fingerprints of the registered secrets that the scanner has.
    registered: Vec<String>,
    /// When to reopen the ledger, and why it was closed.
    closed: Option<(Instant, String)>,
    retry: Duration,
    last_heartbeat: Instant,
    /// While the spool is full, submissions are refused, but cursors can still be set.
    is_spool_full: bool,
}

/// Runs the sealer until [`Queue::stop`]. `opened` fires once the ledger is open, and is dropped if opening fails.
pub fn run_sealer(
    home: &Home,
    queue: &Queue,
    shared: &Shared,
    limits: SealerLimits,
    Jobs(jobs): Jobs,
    opened: oneshot::Sender<()>,
) -> Result<()> {
    let ledger = home.open(&Log)?;
    let deduplicator = Deduplicator::new(&ledger.writer);
    let mut sealer = Sealer {
        home,
        queue,
        shared,
        limits,
        ledger,
        deduplicator,
        registered: Vec::new(),
        closed: None,
        retry: FIRST_RETRY,
        last_heartbeat: Instant::now(),
        is_spool_full: false,
    };
    sealer.reload_secrets()?;
    seal_downtime(&mut sealer.ledger.writer, &queue.scanner())?;
    sealer.heartbeat(ServeState::Started)?;
    let _nobody_may_be_waiting = opened.send(());

    let mut next = None;
    loop {
        let job = next.take().or_else(|| jobs.recv_timeout(TICK).ok());
        let readiness = sealer.readiness();
        shared.status.set_busy(Some("the disk is slow"));
        match job {
            Some(Job::Seal(ticket, reply)) => {
                let mut group = vec![(ticket, reply)];
                while group.len() < MAX_GROUP && next.is_none() {
                    match jobs.try_recv() {
                        Ok(Job::Seal(ticket, reply)) => group.push((ticket, reply)),
                        Ok(other) => next = Some(other),
                        Err(_) => break,
                    }
                }
                let is_full = shared.status.paused().filter(|_| sealer.is_spool_full).map(Refusal::Unavailable);
                sealer.seal(group, readiness.and(is_full.map_or(Ok(()), Err)));
            }
            Some(Job::Work(work)) => match (readiness.is_ok(), work(readiness.map(|()| &mut sealer.ledger))) {
                (true, true) => sealer.committed(),
                (true, false) => sealer.close("a write failed".into()),
                (false, _) => {}
            },
            Some(Job::Lend(granted, returned)) => sealer.lend(granted, returned),
            Some(Job::Stop { is_drained }) => return sealer.stop(is_drained),
            None => {}
        }
        let is_heartbeat_due = sealer.last_heartbeat.elapsed() >= limits.heartbeat_every;
        if is_heartbeat_due && sealer.readiness().is_ok() && !sealer.is_spool_full {
            sealer.heartbeat(ServeState::Running).unwrap_or_else(|cause| sealer.close(shared.describe(&cause)));
        }
        shared.status.set_busy(None);
    }
}

impl Sealer<'_> {
    fn seal(&mut self, group: Vec<(Ticket, oneshot::Sender<Vec<Answer>>)>, readiness: Result<(), Refusal>) {
        let taken = group.into_iter().filter_map(|(ticket, reply)| Some((locked(&ticket).take()?, reply)));
        let (submissions, replies): (Vec<_>, Vec<_>) = taken.unzip();
        let counts: Vec<usize> = submissions.iter().map(Vec::len).collect();
        let sealed = readiness.and_then(|()| {
            self.append_and_commit(submissions.into_iter().flatten()).map_err(|cause| {
                let cause = self.shared.describe(&cause);
                self.close(cause.clone());
                Refusal::Unavailable(cause)
            })
        });
        let mut answers = sealed.map(Vec::into_iter);
        for (count, reply) in counts.into_iter().zip(replies) {
            let own = match &mut answers {
                Ok(answers) => answers.take(count).collect(),
                Err(refusal) => vec![refusal.clone(); count].into_iter().map(Err).collect(),
            };
            let _the_sender_may_have_gone = reply.send(own);
        }
    }

    fn append_and_commit(&mut self, submissions: impl Iterator<Item = Submission>) -> Result<Vec<Answer>> {
        // A spool frees space one segment at a time.
        if self.limits.max_spool.is_some_and(|most| self.ledger.writer.segment_bytes() >= most / SPOOL_SEGMENTS) {
            self.ledger.writer.close_segment()?;
        }
        self.ledger.writer.share_blocks();
        let appended: Vec<_> = submissions.map(|submission| self.append(submission)).collect::<Result<_>>()?;
        let checkpoint: Arc<str> = self.ledger.writer.commit()?.to_string().into();
        self.committed();
        let answer = |pending: Result<Pending, Refusal>| {
            let pending = pending?;
            let (source, receipt) = (pending.source, pending.into_receipt(checkpoint.clone()));
            if !receipt.is_repeat {
                self.queue.unsnapshotted.fetch_add(receipt.seqs.end - receipt.seqs.start, Ordering::Relaxed);
            }
            source.zip(receipt.counts.as_ref()).inspect(|(source, counts)| self.count(*source, counts));
            Ok(receipt)
        };
        Ok(appended.into_iter().map(answer).collect())
    }

    /// The outer error stops the writer.
    fn append(&mut self, submission: Submission) -> Result<Result<Pending, Refusal>> {
        if !Arc::ptr_eq(&submission.masked_by, &self.queue.scanner()) {
            return Ok(Err(Refusal::Outdated));
        }
        self.deduplicator.append(&mut self.ledger.writer, submission)
    }

    fn count(&self, source: usize, counts: &Counts) {
        self.shared.status.source(source, |status| {
            status.events += counts.events;
            status.run_records += counts.run_records;
            status.unparsed += counts.unparsed;
            status.skipped += counts.skipped.values().sum::<u64>();
            status.known += counts.known;
            status.last_sealed = Some(Timestamp::now());
        });
    }

    fn committed(&mut self) {
        let blocks = self.ledger.writer.checkpoint().size;
        let has_grown = self.shared.status.update(|status| {
            let has_grown = std::mem::replace(&mut status.blocks, blocks) != blocks;
            if has_grown {
                (status.commits, status.last_commit) = (status.commits + 1, Timestamp::now());
            }
            has_grown
        });
        if has_grown {
            self.retry = FIRST_RETRY;
        }
    }

    /// After a failed write the state of the disk is unknown, until reopening the ledger recovers it.
    fn close(&mut self, cause: String) {
        self.ledger.writer.release();
        self.closed = Some((Instant::now() + self.retry, cause));
        self.retry = LAST_RETRY.min(2 * self.retry);
    }

    /// Reopens the ledger if that is due, and shows in the status whether anything can be sealed.
    fn readiness(&mut self) -> Result<(), Refusal> {
        let room = self.check_room();
        if room.is_ok() && self.closed.as_ref().is_some_and(|(due, _)| *due <= Instant::now()) {
            match self.ledger.reopen().and_then(|()| self.reload_secrets()) {
                Ok(()) => {
                    self.closed = None;
                    self.deduplicator.reload(&self.ledger.writer);
                }
                Err(cause) => self.close(self.shared.describe(&cause)),
            }
        }
        let paused = room.err().map(|cause| cause.to_string()).or(self.closed.as_ref().map(|(_, cause)| cause.clone()));
        let told = paused.clone().or(self.check_spool());
        if self.shared.status.update(|status| std::mem::replace(&mut status.paused, told.clone())) != told {
            match &told {
                Some(cause) => tracing::error!("paused: {cause}"),
                None => tracing::info!("resumed"),
            }
        }
        paused.map_or(Ok(()), |cause| Err(Refusal::Unavailable(cause)))
    }

    /// Returns why a collector's spool can take no more, if it is full.
    fn check_spool(&mut self) -> Option<String> {
        let (most, waiting) = (self.limits.max_spool?, unpublished_bytes(&self.home.data).ok()?);
        self.shared.status.update(|status| status.spool_bytes = Some(waiting));
        self.is_spool_full = waiting >= most;
        self.is_spool_full.then(|| format!("the spool is full: {} wait for Kafka", format_bytes(most as f64)))
    }

    /// Pausing before the disk is full leaves room for `prune` to work.
    fn check_room(&self) -> Result<()> {
        let Ok(disk) = rustix::fs::statvfs(self.home.data.ledger()) else { return Ok(()) };
        let (free, size) = (disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize));
        let wanted = self.limits.min_free.unwrap_or(MIN_FREE_BYTES.min(size / 50));
        ensure!(free >= wanted, "the ledger's disk has under {} free", format_bytes(wanted as f64));
        Ok(())
    }

    fn lend(&mut self, granted: oneshot::Sender<()>, returned: oneshot::Receiver<()>) {
        self.shared.status.set_busy(Some("another command holds the ledger"));
        self.ledger.writer.release();
        let _only_its_closing_counts = granted.send(()).map(|()| returned.blocking_recv());
        self.closed = Some((Instant::now(), "the ledger is being taken back from another command".into()));
        self.queue.unsnapshotted.fetch_add(1, Ordering::Relaxed);
    }

    fn reload_secrets(&mut self) -> Result<()> {
        let registered = registered_secrets(&self.home.keys)?.into_iter();
        let registered: Vec<String> =
            registered.map(|it| format!("{} {} {:?}", it.name, it.fingerprint, it.hosts)).collect();
        if registered != self.registered {
            *locked(&self.queue.scanner) = Arc::new(self.home.scanner()?);
            self.registered = registered;
        }
        Ok(())
    }

    fn heartbeat(&mut self, state: ServeState) -> Result<()> {
        let sources = self.shared.status.read().sources.into_iter().map(|source| (source.name, source.problem));
        note_alive(&mut self.ledger.writer);
        self.ledger.seal(Class::Notes, &Heartbeat { state, sources: sources.collect() })?;
        self.last_heartbeat = Instant::now();
        self.committed();
        Ok(())
    }

    fn stop(mut self, is_drained: bool) -> Result<()> {
        if let Err(cause) = self.readiness() {
            bail!("it stopped while paused: {cause}");
        }
        note_stop(&mut self.ledger.writer, is_drained)?;
        self.heartbeat(ServeState::Stopped)
    }
}
