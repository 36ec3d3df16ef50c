//! The thread that holds the ledger. It commits all that is waiting together, and only then answers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use crossbeam_channel::Receiver;
use jiff::Timestamp;
use tokio::sync::oneshot;
use tollbook_analyzer::format_bytes;
use tollbook_ledger::Class;
use tollbook_schemas::{Heartbeat, ServeState};

use super::request_keys::RequestKeys;
use super::submission::{Answer, Once, Receipt, Refusal, Submission};
use super::{Log, Shared, downtime};
use crate::ingest::Counts;
use crate::ingest::copies::DigestIndex;
use crate::locked;
use crate::queue::{Job, Ticket};
use crate::{OpenLedger, registered_secrets, secrets};

const TICK: Duration = Duration::from_millis(250);
const MAX_GROUP: usize = 1024;
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Each attempt that gets as far as writing can leave a file in quarantine.
const LAST_RETRY: Duration = Duration::from_secs(30);
/// Or a fiftieth of a smaller disk.
const MIN_FREE_BYTES: u64 = 256 << 20;
const SPOOL_SEGMENTS: u64 = 16;

struct Sealer<'s> {
    shared: &'s Shared,
    ledger: OpenLedger<'s>,
    keys: RequestKeys,
    index: DigestIndex,
    /// The fingerprints of the registered secrets that the scanner has.
    registered: Vec<String>,
    /// When to open the ledger again, and why it has to be.
    closed: Option<(Instant, String)>,
    retry: Duration,
    last_heartbeat: Instant,
    /// Sources are then refused, and marks can still be set.
    is_spool_full: bool,
}

/// What became of a submission, pending the commit.
struct Pending {
    source: Option<usize>,
    seqs: Range<u64>,
    /// `None` if an earlier request had the same key.
    counts: Option<Counts>,
}

/// `opened` is told once the ledger is held. It is dropped if that fails.
pub(super) fn run(shared: &Shared, jobs: &Receiver<Job>, opened: oneshot::Sender<()>) -> Result<()> {
    let ledger = shared.home.open(&Log)?;
    let keys = RequestKeys::of(&ledger.writer);
    let mut sealer = Sealer {
        shared,
        ledger,
        keys,
        index: DigestIndex::for_serve(),
        registered: Vec::new(),
        closed: None,
        retry: FIRST_RETRY,
        last_heartbeat: Instant::now(),
        is_spool_full: false,
    };
    sealer.reload_secrets()?;
    downtime::end(&mut sealer.ledger.writer, &shared.scanner())?;
    sealer.heartbeat(ServeState::Started)?;
    let _nobody_may_be_waiting = opened.send(());

    let mut next = None;
    loop {
        let job = next.take().or_else(|| jobs.recv_timeout(TICK).ok());
        let readiness = sealer.readiness();
        shared.board.set_busy(Some("the disk is slow"));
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
                let is_full = shared.board.paused().filter(|_| sealer.is_spool_full).map(Refusal::Unavailable);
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
        let is_heartbeat_due = sealer.last_heartbeat.elapsed() >= shared.home.config.serve.heartbeat_every.0;
        if is_heartbeat_due && sealer.readiness().is_ok() && !sealer.is_spool_full {
            sealer.heartbeat(ServeState::Running).unwrap_or_else(|cause| sealer.close(shared.told(&cause)));
        }
        shared.board.set_busy(None);
    }
}

impl Sealer<'_> {
    fn seal(&mut self, group: Vec<(Ticket, oneshot::Sender<Vec<Answer>>)>, readiness: Result<(), Refusal>) {
        let taken = group.into_iter().filter_map(|(ticket, reply)| Some((locked(&ticket).take()?, reply)));
        let (submissions, replies): (Vec<_>, Vec<_>) = taken.unzip();
        let counts: Vec<usize> = submissions.iter().map(Vec::len).collect();
        let sealed = readiness.and_then(|()| {
            self.append_and_commit(submissions.into_iter().flatten()).map_err(|cause| {
                let cause = self.shared.told(&cause);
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
        // A spool gives room back a segment at a time.
        if self.max_spool().is_some_and(|most| self.ledger.writer.segment_bytes() >= most / SPOOL_SEGMENTS) {
            self.ledger.writer.close_segment()?;
        }
        let appended: Vec<_> = submissions.map(|submission| self.append(submission)).collect::<Result<_>>()?;
        let checkpoint: Arc<str> = self.ledger.writer.commit()?.to_string().into();
        self.committed();
        let answer = |pending: Result<Pending, Refusal>| {
            let Pending { source, seqs, counts } = pending?;
            let is_repeat =
                counts.as_ref().is_none_or(|it| it.known > 0 && it.events + it.run_records + it.unparsed == 0);
            if !is_repeat {
                self.shared.unsnapshotted.fetch_add(seqs.end - seqs.start, Ordering::Relaxed);
            }
            source.zip(counts.as_ref()).inspect(|(source, counts)| self.count(*source, counts));
            Ok(Receipt { seqs, checkpoint: checkpoint.clone(), is_repeat, counts })
        };
        Ok(appended.into_iter().map(answer).collect())
    }

    /// The outer error stops the writer.
    fn append(&mut self, submission: Submission) -> Result<Result<Pending, Refusal>> {
        let Submission { source, sealed, masked_by, once } = submission;
        if !Arc::ptr_eq(&masked_by, &self.shared.scanner()) {
            return Ok(Err(Refusal::Outdated));
        }
        let writer = &mut self.ledger.writer;
        let (mut appended, mut new_key) = (Vec::new(), None);
        let batches = match once {
            Once::Nothing => Vec::new(),
            Once::Digests(lines) => vec![*lines],
            Once::Position(piece) => {
                let Some(piece) = self.ledger.append_piece(*piece, &mut self.index, &masked_by)? else {
                    return Ok(Err(Refusal::Outdated));
                };
                appended.push(piece);
                Vec::new()
            }
            Once::Cursors(changes, batches) => {
                if !changes.apply(writer) {
                    return Ok(Err(Refusal::Outdated));
                }
                batches
            }
            Once::Key(key, lines) => {
                if let Some(earlier) = key.earlier(writer).transpose() {
                    return Ok(earlier.map(|seqs| Pending { source, seqs, counts: None }));
                }
                new_key = Some(key);
                lines.into_iter().map(|lines| *lines).collect()
            }
        };
        let writer = &mut self.ledger.writer;
        let (mut seqs, mut counts) = (writer.append(sealed.blocks)?, sealed.counts);
        for lines in batches {
            appended.push(lines.append(writer, &mut self.index, &masked_by)?);
        }
        for part in appended {
            seqs = if seqs.is_empty() { part.seqs } else { seqs.start..part.seqs.end };
            counts.add(part.counts);
        }
        new_key.into_iter().for_each(|key| self.keys.remember(writer, key, &seqs));
        Ok(Ok(Pending { source, seqs, counts: Some(counts) }))
    }

    fn count(&self, source: usize, counts: &Counts) {
        self.shared.board.source(source, |status| {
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
        let has_grown = self.shared.board.update(|status| {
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

    /// After a failed write nobody knows what the disk holds. To open the ledger again is what finds out.
    fn close(&mut self, cause: String) {
        self.ledger.writer.release();
        self.closed = Some((Instant::now() + self.retry, cause));
        self.retry = LAST_RETRY.min(2 * self.retry);
    }

    /// Opens the ledger again if that is due, and says on the board whether anything can be sealed.
    fn readiness(&mut self) -> Result<(), Refusal> {
        let room = self.check_room();
        if room.is_ok() && self.closed.as_ref().is_some_and(|(due, _)| *due <= Instant::now()) {
            match self.ledger.reopen().and_then(|()| self.reload_secrets()) {
                Ok(()) => (self.closed, self.keys) = (None, RequestKeys::of(&self.ledger.writer)),
                Err(cause) => self.close(self.shared.told(&cause)),
            }
        }
        let paused = room.err().map(|cause| cause.to_string()).or(self.closed.as_ref().map(|(_, cause)| cause.clone()));
        let told = paused.clone().or(self.check_spool());
        if self.shared.board.update(|status| std::mem::replace(&mut status.paused, told.clone())) != told {
            match &told {
                Some(cause) => tracing::error!("paused: {cause}"),
                None => tracing::info!("resumed"),
            }
        }
        paused.map_or(Ok(()), |cause| Err(Refusal::Unavailable(cause)))
    }

    fn max_spool(&self) -> Option<u64> {
        Some(self.shared.home.config.kafka().ok().filter(|_| self.shared.home.data.is_spool())?.max_spool.0)
    }

    /// Gives why a collector can take nothing more, if that is so.
    fn check_spool(&mut self) -> Option<String> {
        let (most, waiting) = (self.max_spool()?, super::unpublished_bytes(&self.shared.home.data).ok()?);
        self.shared.board.update(|status| status.spool_bytes = Some(waiting));
        self.is_spool_full = waiting >= most;
        self.is_spool_full.then(|| format!("the spool is full: {} wait for Kafka", format_bytes(most as f64)))
    }

    /// To stop short of a full disk leaves room for `prune` to work.
    fn check_room(&self) -> Result<()> {
        let Ok(disk) = rustix::fs::statvfs(self.shared.home.data.ledger()) else { return Ok(()) };
        let (free, size) = (disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize));
        let wanted = self.shared.home.config.serve.min_free.map_or(MIN_FREE_BYTES.min(size / 50), |size| size.0);
        ensure!(free >= wanted, "the ledger's disk has under {} free", format_bytes(wanted as f64));
        Ok(())
    }

    fn lend(&mut self, granted: oneshot::Sender<()>, returned: oneshot::Receiver<()>) {
        self.shared.board.set_busy(Some("another command holds the ledger"));
        self.ledger.writer.release();
        let _only_its_closing_counts = granted.send(()).map(|()| returned.blocking_recv());
        self.closed = Some((Instant::now(), "the ledger is being taken back from another command".into()));
        self.shared.unsnapshotted.fetch_add(1, Ordering::Relaxed);
    }

    fn reload_secrets(&mut self) -> Result<()> {
        let registered = registered_secrets(&self.shared.home.keys)?.into_iter();
        let registered: Vec<String> =
            registered.map(|it| format!("{} {} {:?}", it.name, it.fingerprint, it.hosts)).collect();
        if registered != self.registered {
            *locked(&self.shared.scanner) = Arc::new(secrets::scanner(&self.shared.home)?);
            self.registered = registered;
        }
        Ok(())
    }

    fn heartbeat(&mut self, state: ServeState) -> Result<()> {
        let sources = self.shared.board.read().sources.into_iter().map(|source| (source.name, source.problem));
        downtime::note_alive(&mut self.ledger.writer);
        self.ledger.seal(Class::Notes, &Heartbeat { state, sources: sources.collect() })?;
        self.last_heartbeat = Instant::now();
        self.committed();
        Ok(())
    }

    fn stop(mut self, is_drained: bool) -> Result<()> {
        if let Err(cause) = self.readiness() {
            bail!("it stopped while paused: {cause}");
        }
        downtime::begin(&mut self.ledger.writer, is_drained)?;
        self.heartbeat(ServeState::Stopped)
    }
}
