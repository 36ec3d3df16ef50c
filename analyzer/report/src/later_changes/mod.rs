//! What the records after a checkpoint have changed of its events: the difference between the tables as of it, and as they are.

mod attributes;
mod moves;

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use tollbook_changes::{Change, Effect, LaterChanges, records};
use tollbook_engine::{Engine, Options, Parameter, Parameters, Result, Store, races};
use tollbook_ledger::{DataDir, SignedCheckpoint};

use crate::rollups::count;

/// One ledger, twice.
struct Comparison {
    /// As of the checkpoint.
    earlier: Engine,
    later: Engine,
    /// The first `seq` after the checkpoint.
    next_seq: u64,
}

/// The changes since each of the named checkpoints that is not the ledger's newest.
pub async fn later_changes(
    data: &DataDir,
    checkpoints: &[(String, SignedCheckpoint)],
    options: &Options,
) -> Result<Vec<LaterChanges>> {
    let mut all = Vec::new();
    for (name, checkpoint) in records::distinct(checkpoints) {
        all.extend(races::retry_async(|| since(data, name, checkpoint, options)).await?);
    }
    Ok(all)
}

async fn since(
    data: &DataDir,
    name: &str,
    checkpoint: &SignedCheckpoint,
    options: &Options,
) -> Result<Option<LaterChanges>> {
    let newest = Store::latest(data)?;
    if **newest.ledger().checkpoint() == **checkpoint {
        return Ok(None);
    }
    let earlier = Engine::new(newest.as_of(checkpoint)?, options.clone())?;
    let comparison =
        Comparison { next_seq: earlier.store().ledger().record_count(), later: earlier.with_store(newest)?, earlier };
    let mut changes = comparison.policies().await?;
    changes.extend(comparison.left_out().await?);
    changes.extend(records::erased_run_records(comparison.later.store().ledger(), comparison.next_seq)?);
    changes.extend(comparison.moves().await?);
    changes.extend(comparison.attributes().await?);
    Ok(Some(LaterChanges::new(comparison.later.store().ledger(), name, comparison.next_seq, changes)?))
}

impl Comparison {
    /// The later policy versions that judge any of the checkpoint's events.
    async fn policies(&self) -> Result<Vec<Change>> {
        let mut changes = records::policies(self.later.store().ledger(), self.next_seq)?;
        for change in &mut changes {
            if let Effect::Policy { since, .. } = change.effect {
                let since: Parameters = [("since".into(), Parameter::time(since))].into();
                let sql = "SELECT count(*) AS count FROM events WHERE time >= $since";
                change.events = Some(count(&self.earlier, sql, &since).await?);
            }
        }
        changes.retain(|change| change.events != Some(0));
        Ok(changes)
    }

    /// The supersessions and replacements, each with the rows that it took from each run.
    async fn left_out(&self) -> Result<Vec<Change>> {
        let mut changes = records::left_out(self.later.store().ledger(), self.next_seq)?;
        // By the first `seq` of each range: its end, and the place of its change.
        let mut ranges = BTreeMap::new();
        for (place, change) in changes.iter_mut().enumerate() {
            change.events = Some(0);
            if let Effect::Supersession { left_out, .. } | Effect::Replacement(left_out) = &change.effect {
                ranges.extend(left_out.seqs.runs().map(|run| (run.start, (run.end, place))));
            }
        }
        let Some((first, (end, _))) = ranges.keys().next().zip(ranges.values().next_back()) else { return Ok(changes) };
        let sql = format!("SELECT seq, run_id FROM events WHERE seq >= {first} AND seq < {end}");
        let mut batches = self.earlier.query(&sql, &Parameters::new()).await?;
        while let Some(rows) = batches.try_next().await? {
            let (seqs, runs) = (rows.column(0).as_primitive::<Int64Type>(), rows.column(1).as_string_view());
            for (seq, run) in seqs.values().iter().map(|seq| *seq as u64).zip(runs) {
                let holding = ranges.range(..=seq).next_back().filter(|(_, (end, _))| seq < *end);
                let Some((_, (_, place))) = holding else { continue };
                let Change { events, effect, .. } = &mut changes[*place];
                *events.get_or_insert_default() += 1;
                if let (Effect::Supersession { left_out, .. } | Effect::Replacement(left_out), Some(run)) =
                    (effect, run)
                {
                    *left_out.runs.entry(run.into()).or_default() += 1;
                }
            }
        }
        changes.retain(|it| it.events != Some(0) || matches!(it.effect, Effect::Supersession { run_records: 1.., .. }));
        Ok(changes)
    }
}
