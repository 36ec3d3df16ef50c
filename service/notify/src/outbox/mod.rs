//! A destination's folder under `outbox/`: how far it has read the ledger, its pending messages, and copies of reports.
//!
//! The state file names findings and reports but quotes nothing. Only the files beside it can hold text from events.

mod pending;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_ledger::DataDir;
use tollbook_ledger::durable::{self, Access};
use tollbook_schemas::{ReportFormat, SealedReport, Severity};
use tollbook_writer::service_paths::{FAILURE_PREFIX, OUTBOX, REPORT_PREFIX, wait_for_lock};

use crate::destination::Destination;
use crate::message::Content;

const STATE_NAME: &str = "state.json";
const LOCK_NAME: &str = "lock";
/// Cannot clash with a report's name, which has no colon.
const RULE_PREFIX: &str = "rule:";
/// A report's copies are made just before it is sealed. If sealing failed, they are removed after this long.
const UNSEALED_COPY_LIFE: Duration = Duration::from_hours(24);

/// One destination's folder of pending messages.
pub struct Outbox {
    name: String,
    folder: PathBuf,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// The first key of the ledger that this state belongs to.
    pub ledger: Option<String>,
    /// The first record that has not been read.
    pub next_seq: u64,
    pub is_served: bool,
    /// Whether `serve` has run without this destination. What was sealed since then is never sent.
    pub is_off: bool,
    pub threshold: Option<Severity>,
    /// For each finding, the highest severity that it has been queued at, or had when the destination was switched on.
    pub announced: BTreeMap<String, Severity>,
    /// For each finding that has grown since it was closed, the closing whose reopening was last announced.
    pub reopened: BTreeMap<String, Closing>,
    /// For each case that has had an alert, how many of its findings needed attention then.
    pub alerted_cases: BTreeMap<String, u64>,
    /// When a suppression next expires. That reopens findings without adding a record.
    pub next_expiry: Option<Timestamp>,
    /// Alerts that are in no entry yet. The most urgent is last.
    pub waiting: Vec<Alert>,
    #[serde(rename = "parcels")]
    pub entries: Vec<Entry>,
    /// Entries that were refused for good or given up. Only `--redeliver` brings them back.
    pub abandoned: Vec<Entry>,
    /// Nothing is sent before this.
    pub resting_until: Timestamp,
    /// Rate limit for digests: each one advances this time, and the next must wait while it is too far ahead.
    pub digests_spent_until: Timestamp,
    /// The hash of the address that answered that it is gone.
    pub gone: Option<String>,
    pub problem: Option<String>,
    pub last_delivered: Option<Timestamp>,
}

/// An alert is about a case, and quotes one finding of it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alert {
    pub severity: Severity,
    pub finding: String,
    pub closing: Option<Closing>,
    #[serde(default)]
    pub case_id: String,
    /// How many of the case's findings need attention.
    #[serde(default)]
    pub case_findings: u64,
}

/// The count of evidence and the severity at which a finding was closed.
pub(crate) type Closing = (u64, Severity);

/// One message that has not been delivered yet.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub id: String,
    #[serde(rename = "cargo")]
    pub payload: Payload,
    pub queued: Timestamp,
    pub due: Timestamp,
    pub failures: usize,
    /// Why the last attempt failed.
    pub cause: Option<String>,
    /// The recipients of an e-mail that have it already.
    pub reached: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Payload {
    Alerts(Vec<Alert>),
    Report(SealedAt),
    Failure(Failed),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SealedAt {
    pub seq: u64,
    pub sealed: SealedReport,
}

/// A report that could not be made, or a rule that could not run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Failed {
    /// A report's name, or [`RULE_PREFIX`] and a rule's id.
    pub(crate) name: String,
    pub(crate) time: Timestamp,
}

/// The state of a destination's outbox, for `tollbook status`.
#[derive(Debug, Serialize)]
pub struct DeliveryStatus {
    pub name: String,
    /// Alerts and reports that are still to be sent.
    pub waiting: u64,
    /// Those that were refused for good, or given up.
    pub abandoned: u64,
    pub last_delivered: Option<Timestamp>,
    pub next_attempt: Option<Timestamp>,
    pub problem: Option<String>,
}

impl Failed {
    /// The failure of a report.
    pub fn report(name: &str, time: Timestamp) -> Self {
        Self { name: name.into(), time }
    }

    /// The failure of a rule.
    pub fn rule(id: &str, time: Timestamp) -> Self {
        Self { name: format!("{RULE_PREFIX}{id}"), time }
    }

    pub(crate) fn content(&self, cause: String) -> Content {
        match self.name.strip_prefix(RULE_PREFIX) {
            Some(rule) => Content::RuleFailure { rule: rule.into(), cause },
            None => Content::Failure { report: self.name.clone(), cause },
        }
    }
}

impl PartialEq for SealedAt {
    fn eq(&self, other: &Self) -> bool {
        self.seq == other.seq
    }
}

impl Outbox {
    /// The outbox of the destination `name`.
    pub fn of(data: &DataDir, name: &str) -> Self {
        Self { name: name.into(), folder: root(data).join(name) }
    }

    /// Keeps a report's files for `destination`. Its JSON is always kept, since the message quotes it.
    pub(crate) fn keep_report(
        data: &DataDir,
        destination: &Destination,
        report: &SealedReport,
        files: &[(ReportFormat, String)],
    ) -> Result<()> {
        let outbox = Self::of(data, &destination.name);
        durable::create_dir(&outbox.folder, Access::Shared)?;
        let is_wanted = |format: &ReportFormat| *format == ReportFormat::Json || destination.formats.contains(format);
        for (format, content) in files.iter().filter(|(format, _)| is_wanted(format)) {
            durable::replace(&outbox.report_path(report, *format), content.as_bytes(), Access::Shared)?;
        }
        Ok(())
    }

    /// Stores a failure's message. It cannot come from the ledger, which may be what failed.
    pub(crate) fn keep_failure(&self, failed: &Failed, cause: &str) -> Result<()> {
        durable::create_dir(&self.folder, Access::Shared)?;
        Ok(durable::replace(&self.failure_path(failed), cause.as_bytes(), Access::Shared)?)
    }

    pub(crate) fn failures(&self) -> Result<Vec<Failed>> {
        let parse = |path: &PathBuf| {
            let (name, time) = file_name(path).strip_prefix(FAILURE_PREFIX)?.split_once('.')?;
            Some(Failed { name: name.into(), time: Timestamp::from_nanosecond(time.parse().ok()?).ok()? })
        };
        Ok(durable::list(&self.folder)?.iter().filter_map(parse).collect())
    }

    pub(crate) fn report_path(&self, report: &SealedReport, format: ReportFormat) -> PathBuf {
        let (name, time) = (&report.name, report.until.as_nanosecond());
        self.folder.join(format!("{REPORT_PREFIX}{name}.{time}.{}", format.extension()))
    }

    pub(crate) fn failure_path(&self, failed: &Failed) -> PathBuf {
        self.folder.join(format!("{FAILURE_PREFIX}{}.{}", failed.name, failed.time.as_nanosecond()))
    }

    pub(crate) fn files_of(&self, payload: &Payload) -> Vec<PathBuf> {
        match payload {
            Payload::Alerts(_) => Vec::new(),
            Payload::Report(it) => {
                ReportFormat::ALL.iter().map(|format| self.report_path(&it.sealed, *format)).collect()
            }
            Payload::Failure(failed) => vec![self.failure_path(failed)],
        }
    }

    /// Call this only with a state that has read the whole ledger.
    pub(crate) fn remove_unsealed_copies(&self, state: &State) -> Result<()> {
        let entries = state.entries.iter().chain(&state.abandoned);
        let needed: HashSet<PathBuf> = entries.flat_map(|entry| self.files_of(&entry.payload)).collect();
        for path in durable::list(&self.folder)? {
            let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
            if file_name(&path).starts_with(REPORT_PREFIX)
                && !needed.contains(&path)
                && age() > Some(UNSEALED_COPY_LIFE)
            {
                durable::remove(&path)?;
            }
        }
        Ok(())
    }

    /// Locks the outbox. The state may be changed, and messages sent, while the file is held.
    pub(crate) fn lock(&self) -> Result<(File, State)> {
        Ok((wait_for_lock(&self.folder.join(LOCK_NAME))?, self.read()?))
    }

    pub(crate) fn save(&self, state: &State) -> Result<()> {
        Ok(durable::replace(&self.folder.join(STATE_NAME), &serde_json::to_vec(state)?, Access::Shared)?)
    }

    /// What is waiting, and the last failure.
    pub fn status(&self) -> DeliveryStatus {
        let unreadable = |cause| State { problem: Some(format!("{cause:#}")), ..State::default() };
        let state = self.read().unwrap_or_else(unreadable);
        let items = |entry: &Entry| if let Payload::Alerts(alerts) = &entry.payload { alerts.len() as u64 } else { 1 };
        let abandoned = state.abandoned.last().and_then(|entry| entry.cause.as_ref());
        let abandoned = abandoned.map(|cause| format!("{cause}; `tollbook report --redeliver` sends it again"));
        let due = state.entries.iter().map(|entry| entry.due.max(state.resting_until)).min();
        DeliveryStatus {
            name: self.name.clone(),
            waiting: state.waiting.len() as u64 + state.entries.iter().map(items).sum::<u64>(),
            abandoned: state.abandoned.iter().map(items).sum(),
            last_delivered: state.last_delivered,
            next_attempt: due.filter(|_| state.gone.is_none()),
            problem: state.problem.or(abandoned),
        }
    }

    fn read(&self) -> Result<State> {
        let path = self.folder.join(STATE_NAME);
        match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(State::default()),
            read => serde_json::from_slice(&read.with_context(|| format!("cannot read {}", path.display()))?)
                .with_context(|| format!("{} is damaged; remove it to go on from the ledger's end", path.display())),
        }
    }
}

/// Marks the outboxes of destinations that are no longer in `serve`'s configuration as off.
pub fn switch_off_others(data: &DataDir, own: &[Destination]) -> Result<()> {
    for folder in durable::list(&root(data))?.iter().filter(|path| path.is_dir()) {
        let outbox = Outbox::of(data, file_name(folder));
        if own.iter().all(|it| it.name != outbox.name) && outbox.read().is_ok_and(|state| state.is_served) {
            let (_lock, state) = outbox.lock()?;
            outbox.save(&State { is_served: false, is_off: true, ..state })?;
        }
    }
    Ok(())
}

fn root(data: &DataDir) -> PathBuf {
    data.root().join(OUTBOX)
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
