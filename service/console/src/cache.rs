//! Results that are too slow for a page to wait for. They are computed in the background, and shown with their age.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tollbook_sources::locked;

/// Pages wait for a computation until it is this old. They are then sent without its result, or with the previous one.
const MAX_WAIT: Duration = Duration::from_millis(300);
/// A result is not recomputed sooner than this, however the ledger grows.
const MIN_AGE: Duration = Duration::from_secs(20);
const MAX_ENTRIES: usize = 6;

pub(crate) struct BackgroundCache<K, V> {
    /// The most recently used come last.
    entries: Mutex<Vec<Entry<K, V>>>,
    /// One result is computed at a time, which leaves query slots free for the pages.
    turn: Arc<tokio::sync::Mutex<()>>,
}

/// The state of the ledger from which a result was computed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Version {
    pub version: u64,
    /// How many removals have been ordered. A result from before a removal is never shown.
    pub removals: usize,
}

pub(crate) struct Cached<V> {
    computed: Latest<V>,
    is_pending: bool,
}

/// What the templates' `cached` macro takes.
#[derive(Serialize)]
pub(crate) struct Shown<'a, T> {
    is_pending: bool,
    as_of: Option<Timestamp>,
    failure: Option<&'a String>,
    it: Option<T>,
}

/// `None` until the first computation has ended.
type Latest<V> = Option<Arc<Computed<V>>>;

struct Computed<V> {
    result: Result<V, String>,
    began: Timestamp,
    ended: Instant,
}

struct Entry<K, V> {
    key: K,
    version: Version,
    computed: watch::Sender<Latest<V>>,
    job: Option<JoinHandle<()>>,
    started: Instant,
}

impl<K, V> Default for BackgroundCache<K, V> {
    fn default() -> Self {
        Self { entries: Mutex::default(), turn: Arc::default() }
    }
}

impl<K: PartialEq, V: Send + Sync + 'static> BackgroundCache<K, V> {
    pub(crate) async fn get(
        &self,
        key: K,
        version: Version,
        work: impl Future<Output = Result<V>> + Send + 'static,
    ) -> Cached<V> {
        let (mut computed, started) = self.begin(key, version, work);
        let is_pending = match started.map(|started| MAX_WAIT.saturating_sub(started.elapsed())) {
            Some(wait) => !matches!(tokio::time::timeout(wait, computed.changed()).await, Ok(Ok(()))),
            None => false,
        };
        Cached { computed: computed.borrow().clone(), is_pending }
    }

    /// Whether any cached result passes `test`.
    pub(crate) fn any(&self, test: impl Fn(&V) -> bool) -> bool {
        locked(&self.entries).iter().any(|entry| {
            entry.computed.borrow().as_ref().is_some_and(|computed| computed.result.as_ref().is_ok_and(&test))
        })
    }

    /// Drops the results that are not being computed.
    pub(crate) fn forget(&self) {
        locked(&self.entries).retain(Entry::is_running);
    }

    /// Starts a computation if one is due. Also returns when the one under way started.
    fn begin(
        &self,
        key: K,
        version: Version,
        work: impl Future<Output = Result<V>> + Send + 'static,
    ) -> (watch::Receiver<Latest<V>>, Option<Instant>) {
        let mut entries = locked(&self.entries);
        entries.retain(|entry| entry.version.removals >= version.removals);
        let known = entries.iter().position(|entry| entry.key == key).map(|at| entries.remove(at));
        let mut entry = known.unwrap_or_else(|| Entry {
            key,
            version,
            computed: Default::default(),
            job: None,
            started: Instant::now(),
        });
        let (receiver, mut is_pending) = (entry.computed.subscribe(), entry.is_running());
        let is_due = |computed: &Arc<Computed<V>>| {
            computed.ended.elapsed() > MIN_AGE && (entry.version != version || computed.result.is_err())
        };
        if !is_pending && receiver.borrow().as_ref().is_none_or(is_due) {
            let (sender, turn) = (entry.computed.clone(), self.turn.clone());
            entry.job = Some(tokio::spawn(async move {
                let _turn = turn.lock().await;
                sender.send_replace(Some(Computed::by(work).await));
            }));
            (entry.version, entry.started, is_pending) = (version, Instant::now(), true);
        }
        let started = is_pending.then_some(entry.started);
        entries.push(entry);
        if entries.len() > MAX_ENTRIES {
            entries.remove(0);
        }
        (receiver, started)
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

impl<V> Computed<V> {
    async fn by(work: impl Future<Output = Result<V>>) -> Arc<Self> {
        let began = Timestamp::now();
        let result = work.await.map_err(|cause| format!("{cause:#}"));
        Arc::new(Self { result, began, ended: Instant::now() })
    }
}

impl<V> Cached<V> {
    /// A result that the page waits for, and that is not kept.
    pub(crate) async fn fresh(work: impl Future<Output = Result<V>>) -> Self {
        Self { computed: Some(Computed::by(work).await), is_pending: false }
    }

    pub(crate) fn value(&self) -> Option<&V> {
        self.computed.as_ref()?.result.as_ref().ok()
    }

    /// `show` converts the value to what the page needs.
    pub(crate) fn shown<'a, T>(&'a self, show: impl FnOnce(&'a V) -> T) -> Shown<'a, T> {
        let computed = self.computed.as_ref();
        let failure = computed.and_then(|computed| computed.result.as_ref().err());
        Shown {
            is_pending: self.is_pending,
            as_of: computed.map(|computed| computed.began),
            failure,
            it: self.value().map(show),
        }
    }
}
