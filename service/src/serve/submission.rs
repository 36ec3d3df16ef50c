//! What sources hand to the sealer, and how they wait for its answer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tollbook_formats::mask_text;
use tollbook_ledger::control::Cursors;
use tollbook_schemas::{Event, Kind, Layer};
use tollbook_secrets::Scanner;

use super::request_keys::RequestKey;
use crate::Session;
use crate::ingest::copies::Lines;
use crate::ingest::{Advance, Counts, Sealed, Sealing};
use crate::locked;

/// How long a sender that is waiting for an answer is kept in the queue.
const QUEUE_TIME: Duration = Duration::from_secs(5);

pub(super) struct Submission {
    /// As the board knows it. `None` for what no source brought.
    pub source: Option<usize>,
    pub sealed: Sealed,
    pub masked_by: Arc<Scanner>,
    pub once: Once,
}

/// What keeps the records from being sealed twice. A log's lines come here, since copies among them are left out.
pub(super) enum Once {
    Nothing,
    Digests(Box<Lines>),
    Position(Box<(Lines, Advance)>),
    Key(RequestKey, Option<Box<Lines>>),
    Marks(MarkChanges, Vec<Lines>),
}

/// Cursors to set, if those in `expected` still have these values.
#[derive(Default)]
pub(super) struct MarkChanges {
    pub expected: BTreeMap<String, Option<serde_json::Value>>,
    pub new: Cursors,
}

pub(super) struct Receipt {
    pub seqs: Range<u64>,
    pub checkpoint: Arc<str>,
    /// Whether nothing was sealed, because all of it had been.
    pub is_repeat: bool,
    /// `None` if an earlier request had the same key.
    pub counts: Option<Counts>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    Unavailable(String),
    /// A secret was registered, or another reader moved the file's stream. To read the lines again will work.
    #[error("the ledger changed while this was being read")]
    Outdated,
    #[error("that Idempotency-Key was used for another request")]
    KeyReused,
}

pub(super) type Answer = Result<Receipt, Refusal>;
pub(super) type Work = Box<dyn FnOnce(Result<&mut Session, Refusal>) -> bool + Send>;

/// The sealer takes the submissions, or a sender that has waited too long takes them back. Only one of them can.
pub(super) type Ticket = Arc<Mutex<Option<Vec<Submission>>>>;

pub(super) enum Job {
    Seal(Ticket, oneshot::Sender<Vec<Answer>>),
    /// It says whether it went well.
    Work(Work),
    /// The first is told when the ledger is free, and the second closes when it may be taken again.
    Lend(oneshot::Sender<()>, oneshot::Receiver<()>),
    Stop {
        is_drained: bool,
    },
}

pub(super) struct Queue(Sender<Job>);

/// Known loss.
#[derive(Clone, Default)]
pub(super) struct Gap {
    pub source: String,
    pub node: Option<String>,
    pub layer: Option<Layer>,
    pub since: Timestamp,
    pub dropped: Option<u64>,
    pub detail: String,
}

/// Empties its ticket when the sender goes away.
struct Withdrawn(Ticket);

impl Queue {
    /// It needs no bound: each source waits for one answer before it sends more, or has a bound of its own.
    pub(super) fn new() -> (Self, Receiver<Job>) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (Self(sender), receiver)
    }

    /// Waits for the commit, however long that takes. There is an answer for each.
    pub(super) fn seal_blocking(&self, submissions: Vec<Submission>) -> Vec<Answer> {
        let (count, (reply, answers)) = (submissions.len(), oneshot::channel());
        self.send(Job::Seal(Arc::new(Mutex::new(Some(submissions))), reply));
        answers.blocking_recv().unwrap_or_else(|_| (0..count).map(|_| Err(stopping())).collect())
    }

    /// Gives up if the sealer has not begun on it in time, and then nothing of it is ever sealed.
    pub(super) async fn seal(&self, submission: Submission) -> Answer {
        let (ticket, (reply, mut answers)) =
            (Withdrawn(Arc::new(Mutex::new(Some(vec![submission])))), oneshot::channel());
        self.send(Job::Seal(ticket.0.clone(), reply));
        let answers = match tokio::time::timeout(QUEUE_TIME, &mut answers).await {
            Ok(answers) => answers,
            Err(_) if locked(&ticket.0).take().is_some() => {
                return Err(Refusal::Unavailable("the disk is slow, or another command holds the ledger".into()));
            }
            Err(_) => answers.await,
        };
        answers.ok().and_then(|mut answers| answers.pop()).unwrap_or_else(|| Err(stopping()))
    }

    /// Runs `work` on the sealer's thread, between commits. If it fails, the ledger is opened anew.
    pub(super) fn work_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(Job::Work(Box::new(move |session| {
            let done = session.map_err(anyhow::Error::from).and_then(work);
            let went_well = done.is_ok();
            drop(reply.send(done));
            went_well
        })));
        answer.blocking_recv().map_err(|_| stopping())?
    }

    /// The ledger is free until what this gives is dropped.
    pub(super) async fn lend(&self) -> Result<oneshot::Sender<()>, Refusal> {
        let ((granted, is_granted), (lease, returned)) = (oneshot::channel(), oneshot::channel());
        self.send(Job::Lend(granted, returned));
        is_granted.await.map(|()| lease).map_err(|_| stopping())
    }

    pub(super) fn stop(&self, is_drained: bool) {
        self.send(Job::Stop { is_drained });
    }

    fn send(&self, job: Job) {
        let _its_reply_closes_if_the_sealer_is_gone = self.0.send(job);
    }
}

impl Drop for Withdrawn {
    fn drop(&mut self) {
        locked(&self.0).take();
    }
}

impl Gap {
    /// It lasts until now.
    pub(super) fn add_to(&self, sealing: &mut Sealing, scanner: &Scanner) -> Result<()> {
        let (mut event, masked) =
            (Event::new(self.since, Kind::Gap, self.layer), |text: &str| mask_text(scanner, text).into());
        (event.source, event.node) = (Some(masked(&self.source)), self.node.as_deref().map(masked));
        (event.end_time, event.detail) = (Some(Timestamp::now().max(self.since)), Some(masked(&self.detail)));
        event.dropped = self.dropped.and_then(|dropped| dropped.try_into().ok());
        tracing::warn!(
            source = self.source,
            dropped = self.dropped,
            "gap: {}",
            tollbook_text::printable(event.detail.as_deref().unwrap_or_default())
        );
        sealing.push(&event)
    }
}

fn stopping() -> Refusal {
    Refusal::Unavailable("tollbook is stopping".into())
}
