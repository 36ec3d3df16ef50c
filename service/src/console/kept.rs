//! Answers that take too long for a page to wait for. They are worked out in the background, and shown with their age.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::locked;

/// How long a page waits before it goes out without the answer, or with the last one.
const PATIENCE: Duration = Duration::from_millis(300);
/// An answer is not worked out again sooner than this, however the ledger grows.
const MIN_AGE: Duration = Duration::from_secs(20);
const MAX_ENTRIES: usize = 6;

pub(super) struct Kept<K, V> {
    /// The most recently used come last.
    entries: Mutex<Vec<Entry<K, V>>>,
    /// One is worked out at a time, which leaves the desk room for the pages' own questions.
    turn: Arc<tokio::sync::Mutex<()>>,
}

/// What an answer was worked out from.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Stamp {
    pub version: u64,
    /// How many removals have been ordered. An answer from before one is never shown.
    pub removals: usize,
}

pub(super) struct Answer<V> {
    made: Option<Arc<Made<V>>>,
    is_pending: bool,
}

struct Made<V> {
    result: Result<V, String>,
    began: Timestamp,
    ended: Instant,
}

struct Entry<K, V> {
    key: K,
    stamp: Stamp,
    made: watch::Sender<Option<Arc<Made<V>>>>,
    job: Option<JoinHandle<()>>,
}

impl<K, V> Default for Kept<K, V> {
    fn default() -> Self {
        Self { entries: Mutex::default(), turn: Arc::default() }
    }
}

impl<K: PartialEq, V: Send + Sync + 'static> Kept<K, V> {
    pub(super) async fn get(
        &self,
        key: K,
        stamp: Stamp,
        work: impl Future<Output = Result<V>> + Send + 'static,
    ) -> Answer<V> {
        let (mut made, is_pending) = self.begin(key, stamp, work);
        let is_pending = is_pending && !matches!(tokio::time::timeout(PATIENCE, made.changed()).await, Ok(Ok(())));
        Answer { made: made.borrow().clone(), is_pending }
    }

    /// Whether any answer that is at hand passes `test`.
    pub(super) fn any(&self, test: impl Fn(&V) -> bool) -> bool {
        locked(&self.entries)
            .iter()
            .any(|entry| entry.made.borrow().as_ref().is_some_and(|made| made.result.as_ref().is_ok_and(&test)))
    }

    /// Forgets the answers that are not being worked on.
    pub(super) fn forget(&self) {
        locked(&self.entries).retain(Entry::is_running);
    }

    /// Gives also whether a new answer is on its way.
    fn begin(
        &self,
        key: K,
        stamp: Stamp,
        work: impl Future<Output = Result<V>> + Send + 'static,
    ) -> (watch::Receiver<Option<Arc<Made<V>>>>, bool) {
        let mut entries = locked(&self.entries);
        entries.retain(|entry| entry.stamp.removals >= stamp.removals);
        let known = entries.iter().position(|entry| entry.key == key).map(|at| entries.remove(at));
        let mut entry = known.unwrap_or_else(|| Entry { key, stamp, made: Default::default(), job: None });
        let (receiver, mut is_pending) = (entry.made.subscribe(), entry.is_running());
        let is_due =
            |made: &Arc<Made<V>>| made.ended.elapsed() > MIN_AGE && (entry.stamp != stamp || made.result.is_err());
        if !is_pending && receiver.borrow().as_ref().is_none_or(is_due) {
            let (sender, turn) = (entry.made.clone(), self.turn.clone());
            entry.job = Some(tokio::spawn(async move {
                let (_turn, began) = (turn.lock().await, Timestamp::now());
                let result = work.await.map_err(|cause| format!("{cause:#}"));
                sender.send_replace(Some(Arc::new(Made { result, began, ended: Instant::now() })));
            }));
            (entry.stamp, is_pending) = (stamp, true);
        }
        entries.push(entry);
        if entries.len() > MAX_ENTRIES {
            entries.remove(0);
        }
        (receiver, is_pending)
    }
}

impl<K, V> Entry<K, V> {
    fn is_running(&self) -> bool {
        self.job.as_ref().is_some_and(|job| !job.is_finished())
    }
}

impl<K, V> Drop for Entry<K, V> {
    fn drop(&mut self) {
        self.job.iter().for_each(JoinHandle::abort);
    }
}

impl<V> Answer<V> {
    pub(super) fn value(&self) -> Option<&V> {
        self.made.as_ref()?.result.as_ref().ok()
    }

    /// For the templates' `kept`.
    pub(super) fn shown(&self, show: impl FnOnce(&V) -> Value) -> Value {
        let made = self.made.as_ref();
        json!({
            "is_pending": self.is_pending, "as_of": made.map(|made| made.began),
            "failure": made.and_then(|made| made.result.as_ref().err()), "it": self.value().map(show),
        })
    }
}
