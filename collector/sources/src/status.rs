//! What `serve` knows of itself, for `tollbook status`, the health check and the metrics.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_text::printable;

use crate::locked;

/// A lease or a commit that takes longer than this is holding up collection.
const STUCK_AFTER: Duration = Duration::from_secs(10);

/// The state of a running `serve` or `collect`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub started: Timestamp,
    /// Why nothing is being sealed, if that is so.
    pub paused: Option<String>,
    pub commits: u64,
    /// The size of the newest checkpoint.
    pub blocks: u64,
    pub last_commit: Timestamp,
    pub last_snapshot: Option<Timestamp>,
    pub last_archive: Option<Timestamp>,
    /// On a collector, when Kafka last acknowledged a batch. The next field is how much is still unsent.
    pub last_published: Option<Timestamp>,
    pub spool_bytes: Option<u64>,
    /// The last failure of each scheduled job that has not worked since.
    pub failing: BTreeMap<String, String>,
    /// When each scheduled report is next due.
    pub next_reports: BTreeMap<String, Timestamp>,
    pub sources: Vec<SourceStatus>,
}

/// The counts are since `serve` started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    /// Its path, or the address that it is bound to.
    pub place: String,
    pub events: u64,
    pub run_records: u64,
    pub unparsed: u64,
    pub skipped: u64,
    /// Lines that the ledger had already.
    #[serde(default)]
    pub known: u64,
    /// Messages known to be lost.
    pub dropped: u64,
    /// Requests, connections and batches that were turned away.
    pub refused: u64,
    /// Exports of OTLP traces and metrics, which are accepted and not stored.
    #[serde(default)]
    pub discarded: u64,
    /// Bytes in its files that are not sealed yet.
    pub lag_bytes: Option<u64>,
    /// Messages in its partitions that are not sealed yet.
    pub lag_messages: Option<u64>,
    pub last_sealed: Option<Timestamp>,
    pub problem: Option<String>,
}

/// The [`Status`], shared among threads.
pub struct LiveStatus(Mutex<Inner>);

struct Inner {
    status: Status,
    /// What the sealer is in the middle of, and since when.
    busy: Option<(&'static str, Instant)>,
}

impl Default for LiveStatus {
    fn default() -> Self {
        Self(Mutex::new(Inner { status: Status { started: Timestamp::now(), ..Status::default() }, busy: None }))
    }
}

impl LiveStatus {
    /// A copy of the current status.
    pub fn read(&self) -> Status {
        let inner = locked(&self.0);
        Status { paused: inner.pause(), ..inner.status.clone() }
    }

    /// Why nothing is being sealed, if that is so.
    pub fn paused(&self) -> Option<String> {
        locked(&self.0).pause()
    }

    /// Changes the status under its lock.
    pub fn update<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        change(&mut locked(&self.0).status)
    }

    /// Notes what the sealer is busy with, so that a long wait shows as a pause.
    pub fn set_busy(&self, with: Option<&'static str>) {
        locked(&self.0).busy = with.map(|what| (what, Instant::now()));
    }

    /// Returns the source's number in the status.
    pub(super) fn add_source(&self, name: &str, place: String) -> usize {
        tracing::info!(source = name, place, "collecting");
        self.update(|status| {
            status.sources.push(SourceStatus { name: name.into(), place, ..SourceStatus::default() });
            status.sources.len() - 1
        })
    }

    /// Changes one source's status.
    pub fn source(&self, number: usize, change: impl FnOnce(&mut SourceStatus)) {
        self.update(|status| change(&mut status.sources[number]));
    }

    /// Sets or clears a job's failure, and logs any change.
    pub fn set_failing(&self, job: &str, cause: Option<String>) {
        let earlier = self.update(|status| match &cause {
            Some(cause) => status.failing.insert(job.into(), cause.clone()),
            None => status.failing.remove(job),
        });
        if let Some(cause) = cause.filter(|cause| earlier.as_ref() != Some(cause)) {
            tracing::error!(job, "{}", printable(&cause));
        }
    }

    /// Sets or clears a source's problem, and logs any change.
    pub(super) fn set_problem(&self, number: usize, problem: Option<String>) {
        let mut changed = None;
        self.source(number, |source| {
            if source.problem != problem {
                changed = problem.clone().map(|problem| (source.name.clone(), problem));
                source.problem = problem;
            }
        });
        changed.inspect(|(source, problem)| tracing::warn!(source, "{problem}"));
    }
}

impl Inner {
    fn pause(&self) -> Option<String> {
        let stuck = self.busy.filter(|(_, since)| since.elapsed() > STUCK_AFTER);
        self.status.paused.clone().or(stuck.map(|(what, _)| what.to_owned()))
    }
}
