//! The one queue of `serve`'s writer. Sources, `serve`'s own jobs and other processes all write through it.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use futures::future::BoxFuture;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tollbook_ledger::Ranges;
use tollbook_ledger::control::Cursors;
use tollbook_secrets::Scanner;
use tollbook_sources::{Answer, Refusal, Sink, Submission, locked};

use crate::change_set::{Committed, LockScope, Write};
use crate::home::Home;
use crate::open_ledger::{Lease, OpenLedger};
use crate::progress::Progress;

/// The longest that a sender who is waiting for an answer stays in the queue.
const QUEUE_TIME: Duration = Duration::from_secs(5);

/// A handle on the writer's queue. Its methods block.
#[derive(Clone)]
pub struct Queue {
    jobs: Sender<Job>,
    /// The locks of the scopes. They are fair, and sources never take them.
    snapshots: Arc<tokio::sync::Mutex<()>>,
    records: Arc<tokio::sync::Mutex<()>>,
    pub(crate) scanner: Arc<Mutex<Arc<Scanner>>>,
    /// How many records have been committed that no snapshot has seen.
    pub unsnapshotted: Arc<AtomicU64>,
}

/// The other end of a [`Queue`], for the sealer.
pub struct Jobs(pub(crate) Receiver<Job>);

/// A transaction's hold on its scope.
pub(crate) struct Turn {
    queue: Queue,
    _locks: [Option<OwnedMutexGuard<()>>; 2],
}

pub(crate) type Work = Box<dyn FnOnce(Result<&mut OpenLedger, Refusal>) -> bool + Send>;

/// The sealer takes the submissions, or a sender that has waited too long takes them back. Only one of them can.
pub(crate) type Ticket = Arc<Mutex<Option<Vec<Submission>>>>;

pub(crate) enum Job {
    Seal(Ticket, oneshot::Sender<Vec<Answer>>),
    /// Work for the sealer's thread, which returns whether it succeeded.
    Work(Work),
    /// A lease. The sender signals that the ledger is free, and the receiver closes when the sealer may take it back.
    Lend(oneshot::Sender<()>, oneshot::Receiver<()>),
    Stop {
        is_drained: bool,
    },
}

/// Empties its ticket when the sender goes away.
struct Withdrawn(Ticket);

impl Queue {
    /// The queue needs no bound: each source waits for an answer before it sends more, or has a bound of its own.
    pub fn new(home: &Home) -> Result<(Self, Jobs)> {
        let (jobs, receiver) = crossbeam_channel::unbounded();
        let scanner = Arc::new(Mutex::new(Arc::new(home.scanner()?)));
        let unsnapshotted = Arc::new(1.into());
        Ok((Self { jobs, snapshots: Arc::default(), records: Arc::default(), scanner, unsnapshotted }, Jobs(receiver)))
    }

    /// Runs `work` on the sealer's thread, between commits. If it fails, the ledger is reopened.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut OpenLedger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(Job::Work(Box::new(move |ledger| {
            let done = ledger.map_err(anyhow::Error::from).and_then(work);
            let went_well = done.is_ok();
            drop(reply.send(done));
            went_well
        })));
        answer.blocking_recv().map_err(|_| stopping())?
    }

    /// Waits until `scope` is free. Returns `None` if the writer is paused or gone.
    pub(crate) fn begin(&self, scope: LockScope) -> Option<Turn> {
        let turn = self.lock(scope);
        // After a lease the writer reopens the ledger, which finishes a removal and empties `scratch/`. Wait for that.
        self.run(|_| Ok(())).ok().map(|()| turn)
    }

    /// Waits for every transaction to end, and makes the writer release the ledger.
    pub(crate) fn lease(&self) -> Result<Lease, Refusal> {
        let turn = self.lock(LockScope::Everything);
        let ((granted, is_granted), (lease, returned)) = (oneshot::channel(), oneshot::channel::<()>());
        self.send(Job::Lend(granted, returned));
        is_granted.blocking_recv().map_err(|_| stopping())?;
        Ok(Box::new((lease, turn)))
    }

    /// [`Home::open_to_prune`] from inside `serve`, for when its writer is paused.
    pub(crate) fn open_to_prune<'a>(
        &self,
        home: &'a Home,
        blocks: &Ranges,
        progress: &'a dyn Progress,
    ) -> Result<OpenLedger<'a>> {
        home.open_to_prune(|| Ok(Some(self.lease()?)), blocks, progress)
    }

    /// Stops the sealer, after the jobs that are queued. `is_drained` says that every source has stopped.
    pub fn stop(&self, is_drained: bool) {
        self.send(Job::Stop { is_drained });
    }

    fn lock(&self, scope: LockScope) -> Turn {
        let includes = |part| scope == part || scope == LockScope::Everything;
        let snapshots = includes(LockScope::Snapshots).then(|| self.snapshots.clone().blocking_lock_owned());
        let records = includes(LockScope::Records).then(|| self.records.clone().blocking_lock_owned());
        Turn { queue: self.clone(), _locks: [snapshots, records] }
    }

    fn send(&self, job: Job) {
        let _its_reply_closes_if_the_sealer_is_gone = self.jobs.send(job);
    }
}

impl Sink for Queue {
    fn scanner(&self) -> Arc<Scanner> {
        locked(&self.scanner).clone()
    }

    fn cursors(&self, prefix: &str) -> Result<Cursors> {
        let prefix = prefix.to_owned();
        self.run(move |ledger| Ok(ledger.writer.cursors_with_prefix(&prefix)))
    }

    fn set_cursor(&self, name: String, value: serde_json::Value) -> Result<()> {
        self.run(|ledger| {
            ledger.writer.set_cursor(name, value);
            Ok(ledger.writer.commit().map(drop)?)
        })
    }

    fn submit(&self, submissions: Vec<Submission>) -> Vec<Answer> {
        let (count, (reply, answers)) = (submissions.len(), oneshot::channel());
        self.send(Job::Seal(Arc::new(Mutex::new(Some(submissions))), reply));
        answers.blocking_recv().unwrap_or_else(|_| (0..count).map(|_| Err(stopping())).collect())
    }

    fn submit_or_give_up(&self, submission: Submission) -> BoxFuture<'_, Answer> {
        Box::pin(async move {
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
        })
    }
}

impl Turn {
    pub(crate) fn cursors(&self, prefix: &str) -> Result<Cursors> {
        self.queue.cursors(prefix)
    }

    /// Returns `None` if a cursor no longer has its expected value.
    pub(crate) fn commit(&self, write: Write) -> Result<Option<Committed>> {
        let write = write.encode()?;
        self.queue.run(|ledger| ledger.apply(write))
    }
}

impl Drop for Withdrawn {
    fn drop(&mut self) {
        locked(&self.0).take();
    }
}

fn stopping() -> Refusal {
    Refusal::Unavailable("tollbook is stopping".into())
}
