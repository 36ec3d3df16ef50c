//! The records sealed after a checkpoint that change what its events mean.
//!
//! Such a record is no damage, since run records often arrive late. But it changes answers about the past, so a reviewer is
//! shown each one. [`records`] finds all that the records tell by themselves, which is what `tollbook-verify` lists.
//! `tollbook-report` adds what takes the tables: which events move between which runs.

pub mod records;
mod text;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tollbook_ledger::{Ledger, Ranges, Result};

/// What has changed since one checkpoint.
#[derive(Clone, Debug, Serialize)]
pub struct LaterChanges {
    pub origin: String,
    /// The checkpoint's name, such as its file.
    pub checkpoint: String,
    /// The first `seq` that the checkpoint does not cover.
    pub next_seq: u64,
    /// The gravest first.
    pub changes: Vec<Change>,
    /// Later run records whose effect was not worked out, and which are not listed.
    pub unexamined_run_records: u64,
}

/// One change, and the later records that made it.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub effect: Effect,
    /// How many of the checkpoint's events it touches. `None` if that was not worked out.
    pub events: Option<u64>,
    /// Empty for a move that no run record explains.
    pub seqs: Ranges,
    /// When the first of them was sealed.
    pub sealed: Option<Timestamp>,
    /// Who sealed them, as far as the ledger says.
    pub by: BTreeSet<String>,
    /// The files that they were read from.
    pub files: BTreeSet<String>,
    /// All of this in a sentence.
    pub summary: String,
}

/// What a change does to the checkpoint's events.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Effect {
    /// Another policy judges them.
    Policy { version: u64, since: Timestamp },
    /// They leave the tables, because their file was read again.
    Supersession {
        reason: String,
        run_records: u64,
        #[serde(flatten)]
        left_out: LeftOut,
    },
    /// They leave the tables, because later reports of the same tool calls were merged with them.
    Replacement(LeftOut),
    /// Run records were erased, so the events that they gave a run may have another, or none. `--as-of` cannot undo it.
    ErasedRunRecords { run_records: u64, reason: String },
    /// They belong to another run. `None` is no run.
    Moved {
        from: Option<String>,
        to: Option<String>,
        /// At the layer that saw the most.
        bytes_out: Option<f64>,
        first_time: Timestamp,
        last_time: Timestamp,
        /// The runs whose later records did it.
        by_records_of: BTreeSet<String>,
    },
    /// They stay in their run, in another phase.
    Phase { run: Option<String>, from: Option<String>, to: Option<String> },
    /// Their run has other attributes. Each is given as it was and as it is.
    Attributes { run: String, changed: BTreeMap<String, [Value; 2]> },
    /// A run has records that are dated before the checkpoint's last event, and so may take or lose events.
    BackdatedRun { run: String, dated: Timestamp, bind: Option<Value> },
}

/// Records of the checkpoint that are no longer in the tables.
#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    #[serde(rename = "left_out")]
    pub seqs: Ranges,
    /// How many events each run loses, if that was worked out.
    pub runs: BTreeMap<String, u64>,
}

impl LaterChanges {
    /// Completes `changes` with when and by whom they were sealed. `next_seq` is the first `seq` after the checkpoint.
    pub fn new(ledger: &Ledger, checkpoint: &str, next_seq: u64, mut changes: Vec<Change>) -> Result<Self> {
        records::add_provenance(ledger, &mut changes)?;
        changes.iter_mut().for_each(|change| change.summary = text::summary(change));
        changes.sort_by_key(|change| (change.effect.rank(), Reverse(change.weight())));
        let origin = ledger.origin().into();
        Ok(Self { origin, checkpoint: checkpoint.into(), next_seq, changes, unexamined_run_records: 0 })
    }
}

impl Change {
    pub fn new(effect: Effect, events: Option<u64>, seqs: Ranges) -> Self {
        Self { effect, events, seqs, sealed: None, by: BTreeSet::new(), files: BTreeSet::new(), summary: String::new() }
    }

    /// Whether it names this run, or may bear on any.
    pub fn concerns(&self, id: &str) -> bool {
        matches!(self.effect, Effect::Policy { .. } | Effect::ErasedRunRecords { .. }) || self.names(id)
    }

    /// Whether this run gains or loses by it, or its records made it.
    pub fn names(&self, id: &str) -> bool {
        match &self.effect {
            Effect::Policy { .. } | Effect::ErasedRunRecords { .. } => false,
            Effect::Supersession { left_out, .. } | Effect::Replacement(left_out) => left_out.runs.contains_key(id),
            Effect::Moved { from, to, by_records_of, .. } => {
                from.iter().chain(to).chain(by_records_of).any(|run| run == id)
            }
            Effect::Phase { run, .. } => run.as_deref() == Some(id),
            Effect::Attributes { run, .. } | Effect::BackdatedRun { run, .. } => run == id,
        }
    }

    fn weight(&self) -> (u64, Option<u64>) {
        let bytes_out = if let Effect::Moved { bytes_out, .. } = self.effect { bytes_out } else { None };
        (bytes_out.unwrap_or_default() as u64, self.events)
    }
}

impl Effect {
    /// What takes something away comes before what late records ordinarily do.
    fn rank(&self) -> u8 {
        match self {
            Self::Policy { .. } => 0,
            Self::Moved { from: Some(_), .. } => 1,
            Self::Supersession { .. } | Self::ErasedRunRecords { .. } => 2,
            Self::Replacement(_) => 3,
            Self::Phase { from: Some(_), .. } => 4,
            Self::Attributes { changed, .. } if changed.values().any(|[was, _]| !was.is_null()) => 4,
            Self::Moved { .. } | Self::BackdatedRun { .. } => 5,
            Self::Phase { .. } | Self::Attributes { .. } => 6,
        }
    }
}
