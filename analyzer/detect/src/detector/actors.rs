//! The actors that one stretch judges, and what it may remember of them.

use std::sync::Arc;

use foldhash::HashMap;
use futures::TryStreamExt;
use tollbook_engine::{Engine, Parameters, Result};
use tollbook_functions::Remember;

use super::plan::{MARGIN, Plan, SESSION_GAP, Stretch};
use crate::rule_rows::{flags, text, texts, times};

/// The actors that a stretch has all the events of, each with the first and last time that its rows in baselines may have.
pub(super) struct Actors {
    pub bounds: Arc<HashMap<String, (i64, i64)>>,
    pub stretch: Stretch,
}

impl Actors {
    pub(super) async fn of(part: &Engine, plan: &Plan, stretch: &Stretch) -> Result<Self> {
        let (mut batches, mut bounds) =
            (part.query("SELECT * FROM actor_spans", &Parameters::new()).await?, HashMap::default());
        while let Some(rows) = batches.try_next().await? {
            let (actors, ids, is_misdated) =
                (texts(&rows, "actor")?, texts(&rows, "run_id")?, flags(&rows, "misdated")?);
            let (started, open_until) = (times(&rows, "started")?, times(&rows, "open_until")?);
            for row in 0..rows.num_rows() {
                let is_whole = text(&ids, row).is_none_or(|id| plan.has_whole_run(stretch, id, is_misdated.value(row)));
                let (first, last) = (started.value(row) - MARGIN, open_until.value(row));
                if is_whole && last >= stretch.start && first < stretch.end {
                    bounds.insert(actors.value(row).to_owned(), (first, last));
                }
            }
        }
        Ok(Self { bounds: bounds.into(), stretch: *stretch })
    }

    /// Whether the actor ended in this stretch: before its savepoint if `is_settled`, and otherwise after.
    pub(super) fn has(&self, actor: Option<&str>, is_settled: bool) -> bool {
        let last = actor.and_then(|actor| self.bounds.get(actor)).map(|(_, last)| *last);
        last.is_some_and(|last| last < self.stretch.end && (last < self.stretch.savepoint) == is_settled)
    }

    pub(super) fn remember(&self) -> Remember {
        let before = self.stretch.savepoint;
        let judged_again = self.bounds.values().filter(|(_, last)| *last >= before);
        Remember { settled_before: judged_again.map(|(first, _)| *first).fold(before, i64::min), before }
    }

    /// The latest time at which a change could affect what the savepoint holds.
    pub(super) fn reach(&self) -> i64 {
        let held = self.bounds.values().filter(|(first, _)| *first < self.stretch.savepoint);
        held.map(|(_, last)| last.saturating_add(SESSION_GAP))
            .fold(self.stretch.savepoint.saturating_add(MARGIN), i64::max)
    }
}
