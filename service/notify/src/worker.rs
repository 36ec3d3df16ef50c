//! Sending a destination's pending messages: their order, their pace, and retries.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use tollbook_detect::RuleSet;
use tollbook_engine::Store;
use tollbook_ledger::{DataDir, Hash, durable, random_bytes};
use tollbook_report::Briefings;
use tollbook_schemas::{ReportFormat, SealedReport};

use crate::destination::{Channel, Destination, Failure, FailureKind};
use crate::message::{Alerted, Content, File, Message, message_id};
use crate::outbox::{Entry, Failed, Outbox, Payload, State};

/// How long a command waits to retry, or to keep a pace, before it leaves the rest in the outbox.
const COMMAND_WAIT: Duration = Duration::from_secs(10);
/// After this long, a round releases the lock and rereads the ledger.
const ROUND: Duration = Duration::from_secs(5);
/// The state is saved this often, not after each message. A crash repeats at most this much.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// After a failure, other messages wait this long at most.
const REST: Duration = Duration::from_secs(5);
const LONGEST_ASKED_REST: Duration = Duration::from_hours(24);
/// Slack takes one message a second.
const SLACK_PACE: Duration = Duration::from_secs(1);
/// How many digests may be sent back to back after a quiet time.
const DIGEST_BURST: u32 = 3;
/// A digest that failed holds back the next, so it is tried this often while more alerts wait.
const HELD_UP_RETRY: Duration = Duration::from_mins(1);

/// Sends one destination's pending messages.
pub struct DeliveryWorker<'d> {
    data: &'d DataDir,
    destination: &'d Destination,
    outbox: Outbox,
}

/// The result of one round of sending.
#[derive(Default)]
pub struct Round {
    pub sent: u64,
    /// When the next round is due, if nothing new is sealed before then.
    pub next: Option<Timestamp>,
    /// Why something is still waiting.
    pub problem: Option<String>,
    /// Why something was abandoned in this round.
    pub refusal: Option<String>,
}

/// Sends what is due, to all destinations in parallel. Returns how many messages each accepted, or why some are left.
///
/// With `is_forced`, messages that were refused or given up are sent again too.
pub fn deliver(data: &DataDir, destinations: &[Destination], is_forced: bool) -> Vec<Result<u64>> {
    let store = Store::open(data);
    let deliver_to = |destination| {
        let worker = DeliveryWorker::new(data, destination);
        if is_forced {
            worker.requeue_all()?;
        }
        let (deadline, mut sent, mut refusal) = (Timestamp::now() + COMMAND_WAIT, 0, None);
        loop {
            let round = worker.round(store.as_ref().ok())?;
            (sent, refusal) = (sent + round.sent, round.refusal.or(refusal));
            let limit = if round.sent > 0 { deadline.max(Timestamp::now()) } else { deadline };
            match round.next.filter(|next| *next <= limit) {
                Some(next) => std::thread::sleep(Timestamp::now().duration_until(next).try_into().unwrap_or_default()),
                None => {
                    let unread = store.as_ref().err().map(ToString::to_string);
                    return round.problem.or(refusal).or(unread).map_or(Ok(sent), |cause| Err(anyhow!(cause)));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = destinations.iter().map(|destination| scope.spawn(|| deliver_to(destination))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow!("it crashed")))).collect()
    })
}

impl<'d> DeliveryWorker<'d> {
    /// A worker for `destination`'s outbox in `data`.
    pub fn new(data: &'d DataDir, destination: &'d Destination) -> Self {
        Self { data, destination, outbox: Outbox::of(data, &destination.name) }
    }

    /// Call this before sealing anything that the destination should get. `serve` passes its start time.
    pub fn switch_on(&self, store: &Store, served_since: Option<Timestamp>) -> Result<()> {
        self.destination.check_folder(self.data)?;
        self.destination.close_folder();
        let (_lock, mut state) = self.outbox.lock()?;
        state.switch_on(self.destination, store, served_since.unwrap_or(Timestamp::MAX))?;
        if let Some(started) = served_since {
            // Retry at once, since a restart often comes with the fix.
            state.entries.iter_mut().for_each(|entry| entry.due = started);
            state.is_served = true;
        }
        self.outbox.save(&state)
    }

    /// Makes everything due, also what was abandoned and what waits for an address that is gone.
    pub(crate) fn requeue_all(&self) -> Result<()> {
        let ((_lock, mut state), now) = (self.outbox.lock()?, Timestamp::now());
        state.entries.extend(state.abandoned.drain(..).map(|entry| Entry { queued: now, failures: 0, ..entry }));
        state.entries.iter_mut().for_each(|entry| entry.due = now);
        self.outbox.save(&State { gone: None, resting_until: now, ..state })
    }

    /// Queues the alert that a report or a rule failed. If even that fails, as on a full disk, it is sent once from here.
    pub fn queue_failure(&self, failed: &Failed, cause: &str) -> Result<()> {
        self.outbox.keep_failure(failed, cause).or_else(|not_queued| {
            let (id, origin) = (message_id(&[&failed.name, &failed.time.to_string()]), self.origin());
            let (time, content) = (failed.time, failed.content(cause.into()));
            let sent = self.destination.send(&Message { id, origin, time, content }, &mut Vec::new());
            sent.map_err(|failure| not_queued.context(failure.cause))
        })
    }

    /// Queues what is new and sends what is due. With no `store`, alerts on findings wait, and other messages are still sent.
    pub fn round(&self, store: Option<&Store>) -> Result<Round> {
        self.destination.check_folder(self.data)?;
        let (_lock, mut state) = self.outbox.lock()?;
        let (mut saved, began, mut round) = (state.clone(), Instant::now(), Round::default());
        // Another process may have read further than this copy of the ledger goes.
        let is_current = |store: &&Store| {
            let ledger = store.ledger();
            ledger.record_count() >= state.next_seq || state.ledger != Some(ledger.keys().first().to_string())
        };
        let store = store.filter(is_current);
        let unread = store.and_then(|store| self.queue_pending(&mut state, store).err());
        let store = store.filter(|_| unread.is_none());
        for payload in self.outbox.failures()?.into_iter().map(Payload::Failure) {
            if state.entries.iter().chain(&state.abandoned).all(|entry| entry.payload != payload) {
                state.queue(payload);
            }
        }
        state.gone = state.gone.take().filter(|hash| *hash == self.destination.address_hash());

        let (mut rules, mut last_saved) = (None, Instant::now());
        loop {
            let is_new_digest = store.is_some() && self.batch_alerts(&mut state);
            let Some(at) = self.choose(&state, store.is_some()).filter(|_| began.elapsed() < ROUND) else { break };
            // Save a new digest before sending it: its id comes from its content, which must not change once it may have been
            // sent.
            if is_new_digest || last_saved.elapsed() > SAVE_EVERY {
                self.outbox.save(&state)?;
                (saved, last_saved) = (state.clone(), Instant::now());
            }
            let mut entry = state.entries.remove(at);
            let outcome = match self.message(&entry, store, &mut rules, &mut state) {
                Ok(None) => continue,
                Ok(Some(message)) => self.destination.send(&message, &mut entry.reached),
                Err(cause) => Err(cause.into()),
            };
            match outcome {
                Ok(()) => {
                    round.sent += 1;
                    self.delivered(&mut state, &entry)?;
                }
                Err(failure) => round.refusal = self.failed(&mut state, entry, failure).or(round.refusal),
            }
        }
        state.problem = state.problem.take().filter(|_| state.entries.iter().any(|entry| entry.cause.is_some()));
        if state != saved {
            self.outbox.save(&state)?;
        }
        round.next = self.next_work(&state, store.is_some());
        round.problem = unread.map(|cause| format!("{cause:#}")).or(state.problem);
        Ok(round)
    }

    fn queue_pending(&self, state: &mut State, store: &Store) -> Result<()> {
        let (read_to, waiting) = (state.next_seq, state.waiting.len());
        state.switch_on(self.destination, store, Timestamp::MAX)?;
        state.queue_pending(self.destination, store)?;
        if state.waiting.len() > waiting && self.destination.digest_every.is_some() {
            let soon = Timestamp::now() + HELD_UP_RETRY;
            state.entries.iter_mut().filter(|it| it.has_alerts()).for_each(|it| it.due = it.due.min(soon));
        }
        if state.next_seq > read_to { self.outbox.remove_unsealed_copies(state) } else { Ok(()) }
    }

    /// When waiting alerts may next be batched into an entry. An outage therefore ends in two digests, not hundreds.
    fn batching_time(&self, state: &State) -> Option<Timestamp> {
        let mut unsent = state.entries.iter().filter(|entry| entry.has_alerts());
        let time = match self.destination.digest_every {
            Some(every) => unsent.next().is_none().then(|| state.digests_spent_until - every * (DIGEST_BURST - 1)),
            None => unsent.all(|entry| entry.failures > 0).then_some(Timestamp::MIN),
        };
        time.filter(|_| !state.waiting.is_empty() && state.gone.is_none()).map(|time| time.max(state.resting_until))
    }

    /// Moves waiting alerts into entries. Returns whether it made a digest.
    fn batch_alerts(&self, state: &mut State) -> bool {
        let now = Timestamp::now();
        if self.batching_time(state).is_none_or(|time| time > now) {
            return false;
        }
        let kept = self.destination.digest_every.map_or(state.waiting.len() - 1, |every| {
            state.digests_spent_until = state.digests_spent_until.max(now) + every;
            0
        });
        let alerts = state.waiting.drain(kept..).rev().collect();
        state.queue(Payload::Alerts(alerts));
        self.destination.digest_every.is_some()
    }

    /// Picks the entry with the fewest failures, so that one message that is always refused holds up no other.
    fn choose(&self, state: &State, has_ledger: bool) -> Option<usize> {
        let now = Timestamp::now();
        let due = state.sendable(has_ledger).filter(|(_, entry)| entry.due.max(state.resting_until) <= now);
        due.min_by_key(|(_, entry)| entry.failures).map(|(at, _)| at)
    }

    fn next_work(&self, state: &State, has_ledger: bool) -> Option<Timestamp> {
        let due = state.sendable(has_ledger).map(|(_, entry)| entry.due.max(state.resting_until));
        due.chain(self.batching_time(state).filter(|_| has_ledger)).min()
    }

    fn delivered(&self, state: &mut State, entry: &Entry) -> Result<()> {
        let now = Timestamp::now();
        state.last_delivered = Some(now);
        if matches!(self.destination.channel, Channel::Slack(_)) {
            state.resting_until = now + SLACK_PACE;
        }
        // The destination works again, so the other entries need not wait out their pauses.
        if entry.failures > 0 {
            state.entries.iter_mut().for_each(|other| other.due = other.due.min(now));
        }
        // Order the deletions for a crash: a report's copies go after its entry, but a failure's file, which would recreate the
        // entry, goes before.
        if matches!(entry.payload, Payload::Report(_)) {
            self.outbox.save(state)?;
        }
        Ok(self.outbox.files_of(&entry.payload).iter().try_for_each(|path| durable::remove(path))?)
    }

    /// Records a failed attempt. Returns the cause if the entry is abandoned.
    fn failed(&self, state: &mut State, mut entry: Entry, failure: Failure) -> Option<String> {
        let (Destination { retry, give_up_after, .. }, now) = (self.destination, Timestamp::now());
        let jitter = 1.0 + f64::from(random_bytes::<1>().unwrap_or_default()[0]) / 2560.0;
        let pause = retry[entry.failures.min(retry.len() - 1)].mul_f64(jitter);
        let (asked, cause, is_abandoned) = match failure.kind {
            FailureKind::Temporary(_) if now > entry.queued + *give_up_after => {
                (None, format!("given up: {}", failure.cause), true)
            }
            FailureKind::Temporary(asked) => (asked.map(|it| it.min(LONGEST_ASKED_REST)), failure.cause, false),
            FailureKind::Refused => (None, failure.cause, true),
            FailureKind::Gone => {
                state.gone = Some(self.destination.address_hash());
                let remedy = "nothing more is sent until its URL changes, or `tollbook report --redeliver` is run";
                (Some(Duration::ZERO), format!("{}; {remedy}", failure.cause), false)
            }
        };
        state.resting_until = now + asked.unwrap_or_default().max(pause.min(REST));
        (entry.due, entry.failures, entry.cause) = (now + asked.unwrap_or(pause), entry.failures + 1, Some(cause));
        if is_abandoned {
            return state.abandoned.push_mut(entry).cause.clone();
        }
        state.problem = state.entries.push_mut(entry).cause.clone();
        None
    }

    /// Builds an entry's message, or returns `None` if everything that it was about has been erased. `rules` are
    /// loaded at the first alert of a round.
    fn message(
        &self,
        entry: &Entry,
        store: Option<&Store>,
        rules: &mut Option<RuleSet>,
        state: &mut State,
    ) -> Result<Option<Message>> {
        let (time, content) = match &entry.payload {
            Payload::Alerts(alerts) => {
                let (store, settings) = (store.context("the ledger cannot be read")?, &self.destination.settings);
                let rules = match rules {
                    Some(rules) => rules,
                    None => rules.insert(settings.readable_rules()?),
                };
                let book = store.findings()?;
                let mut findings = Vec::new();
                for alert in alerts {
                    let quoted = book.recorded(&alert.finding).or_else(|| {
                        // The finding was erased. If its rule recreates it from the remaining events, it must be announced again.
                        state.announced.remove(&alert.finding);
                        let others = book.case(&alert.case_id, Timestamp::now());
                        others.first().filter(|it| it.status.needs_attention()).map(|it| it.finding)
                    });
                    let case_findings = alert.case_findings.max(1);
                    findings.extend(quoted.map(|finding| (finding, case_findings)));
                }
                if findings.is_empty() {
                    return Ok(None);
                }
                let console_url = settings.console_url.as_deref();
                let briefings = Briefings::load(store, findings.iter().map(|it| it.0), rules, console_url)?;
                let alerted = findings.into_iter().map(|(finding, case_findings)| Alerted {
                    finding: finding.clone(),
                    briefing: briefings.of(finding),
                    case_findings,
                });
                (entry.queued, Content::Findings(alerted.collect()))
            }
            Payload::Report(report) => (report.sealed.until, self.report(report.seq, &report.sealed)?),
            Payload::Failure(failed) => {
                let cause = read_copy(&self.outbox.failure_path(failed))?.unwrap_or_default();
                (failed.time, failed.content(cause))
            }
        };
        Ok(Some(Message { id: entry.id.clone(), origin: self.origin(), time, content }))
    }

    fn report(&self, seq: u64, sealed: &SealedReport) -> Result<Content> {
        let (mut files, mut excerpt) = (Vec::new(), None);
        for file in &sealed.files {
            let copy = read_copy(&self.outbox.report_path(sealed, file.format))?;
            let Some(content) = copy.filter(|it| Hash::of(it.as_bytes()).to_string() == file.hash) else { continue };
            if file.format == ReportFormat::Json {
                excerpt = serde_json::from_str(&content).ok();
            }
            let time = sealed.until.strftime("%Y-%m-%dT%H%M%SZ");
            let name = format!("{}-{time}-{seq}.{}", sealed.name, file.format.extension());
            let is_wanted = self.destination.formats.contains(&file.format);
            files.extend(is_wanted.then_some(File { name, format: file.format, content }));
        }
        Ok(Content::Report { seq, sealed: Box::new(sealed.clone()), excerpt, files })
    }

    fn origin(&self) -> String {
        self.data
            .read_checkpoint()
            .map_or("a ledger that cannot be read".into(), |checkpoint| checkpoint.origin.clone())
    }
}

impl State {
    fn sendable(&self, has_ledger: bool) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries.iter().enumerate().filter(move |(_, it)| self.gone.is_none() && (has_ledger || !it.has_alerts()))
    }
}

impl Entry {
    fn has_alerts(&self) -> bool {
        matches!(self.payload, Payload::Alerts(_))
    }
}

/// `None` if an erasure has removed it.
fn read_copy(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}
