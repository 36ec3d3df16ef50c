//! Finding the old run records that a pruning must keep.

use std::collections::BTreeSet;

use anyhow::Result;
use rayon::prelude::*;
use tollbook_engine::{Store, event_batches};
use tollbook_ledger::{Class, Ranges, StoredBlock};
use tollbook_schemas::{Record, RunRecord};

/// The numbers of the blocks of run records before `first_kept` without which a later event would change its run.
pub(crate) fn needed_run_blocks(store: &Store, first_kept: u64) -> Result<BTreeSet<u64>> {
    let (ledger, mut needed) = (store.ledger(), BTreeSet::new());
    if ledger.blocks_holding(&(0..first_kept).into(), Some(Class::Runs)).next().is_none() {
        return Ok(needed);
    }
    // Load the runs now, or each thread below would load its own.
    store.runs()?;
    let old = |seqs: &mut dyn Iterator<Item = u64>| seqs.filter(|seq| *seq < first_kept).collect::<BTreeSet<u64>>();
    let of_events =
        event_batches(ledger.blocks_since(first_kept, Class::Events)).par_bridge().map(|blocks| -> Result<_> {
            Ok(store.with_events(
                &blocks?,
                |_| true,
                |events, attribution| {
                    let runs = events.iter().flat_map(|stored| attribution.runs_affecting((&stored.event).into()));
                    old(&mut runs.flat_map(|run| run.seqs()))
                },
            )?)
        });
    let of_runs = event_batches(ledger.blocks_since(first_kept, Class::Runs)).par_bridge();
    let of_runs = of_runs.map(|blocks| -> Result<_> { Ok(old(&mut needed_by(store, &blocks?)?.into_iter())) });
    let mut waiting = of_events.chain(of_runs).try_reduce(BTreeSet::new, |mut seqs, more| {
        seqs.extend(more);
        Ok(seqs)
    })?;
    while !waiting.is_empty() {
        let seqs: Ranges = std::mem::take(&mut waiting).into_iter().collect();
        let blocks = ledger.blocks_holding(&seqs, Some(Class::Runs));
        for blocks in
            event_batches(blocks.filter(|it| it.as_ref().map_or(true, |it| needed.insert(it.header().number()))))
        {
            waiting.extend(old(&mut needed_by(store, &blocks?)?.into_iter()));
        }
    }
    Ok(needed)
}

/// The records that must stay if these blocks do. Each of their runs needs its end, or its binding would last for ever. A run
/// with no end needs the run that took over its address.
fn needed_by(store: &Store, blocks: &[StoredBlock]) -> Result<Vec<u64>> {
    let (mut ids, superseded) = (BTreeSet::new(), store.own_runs()?.superseded());
    for block in blocks {
        for record in store.ledger().read(block)?.records().filter(|record| !superseded.contains(record.seq)) {
            ids.extend(record.parse::<RunRecord>(RunRecord::TYPE)?.map(|run| run.run_id));
        }
    }
    Ok(store.ask_runs(|tables| {
        let loaded = tables.with_ids(ids.iter().map(String::as_str))?;
        let runs = || ids.iter().filter_map(|id| loaded.run(id));
        let successors = || runs().flat_map(|run| run.successors());
        let others = tables.with_ids(successors().filter(|id| !ids.contains(*id)))?;
        Ok(runs().chain(successors().filter_map(|id| others.run(id))).flat_map(|run| run.seqs()).collect())
    })?)
}
