//! Reads events from the ledger and gives them their runs, which are loaded for a batch of blocks at a time.

use std::borrow::Borrow;

use arrow::array::RecordBatch;
use tollbook_attribution::{Attribution, AttributionHasher, RunTables, batches_of};
use tollbook_ledger::{Class, Ranges, StoredBlock};
use tollbook_schemas::{Event, Record};

use super::Store;
use crate::error::Result;
use crate::rows;

/// Enough that loading their runs costs little beside reading them.
const EVENTS_AT_ONCE: u64 = 8192;

/// Builds rows of `events` as of some point in the ledger.
pub(crate) struct RowBuilder<'s> {
    pub store: &'s Store,
    /// The runs that events are matched to. They may include other ledgers'.
    pub runs: &'s RunTables,
    pub superseded: &'s Ranges,
    /// Replacements from this `seq` on do not count.
    pub end: u64,
}

/// An event, and where it is in the ledger.
pub struct StoredEvent<'a> {
    pub block: &'a StoredBlock,
    pub seq: u64,
    pub event: Event<'a>,
}

/// Groups event blocks for [`Store::with_events`].
pub fn event_batches<B: Borrow<StoredBlock>, E>(
    blocks: impl Iterator<Item = Result<B, E>>,
) -> impl Iterator<Item = Result<Vec<B>, E>> {
    batches_of(blocks, EVENTS_AT_ONCE)
}

impl RowBuilder<'_> {
    /// Visits each block with its rows, and returns the attribution hash of them all. `held` may have a block's own columns.
    pub(crate) fn each_block<B: Borrow<StoredBlock>, E: From<crate::Error>>(
        &self,
        blocks: impl Iterator<Item = Result<B, E>>,
        held: impl Fn(&StoredBlock) -> Option<RecordBatch>,
        mut visit: impl FnMut(&StoredBlock, RecordBatch) -> Result<(), E>,
    ) -> Result<String, E> {
        let (ledger, mut hasher) = (self.store.ledger(), AttributionHasher::default());
        let unattributed = |block: &StoredBlock| {
            let left_out = self.store.left_out_before(block, self.superseded, self.end)?;
            match left_out.is_empty().then(|| held(block)).flatten() {
                Some(own) => rows::of_own_columns(ledger, block, &own),
                None => rows::of_block(ledger, block, &left_out),
            }
        };
        for blocks in event_batches(blocks) {
            let blocks = blocks?;
            let mut rows = blocks.iter().map(|block| unattributed(B::borrow(block))).collect::<Result<Vec<_>>>()?;
            self.runs.attribute_rows(&mut rows, &mut hasher).map_err(crate::Error::from)?;
            blocks.iter().zip(rows).try_for_each(|(block, rows)| visit(B::borrow(block), rows))?;
        }
        Ok(hasher.finish())
    }
}

impl Store {
    pub(crate) fn row_builder(&self) -> Result<RowBuilder<'_>> {
        Ok(RowBuilder { store: self, runs: self.runs()?, superseded: self.own_runs()?.superseded(), end: u64::MAX })
    }

    /// Calls `work` with the wanted events of `blocks`, and with every run that they name or are bound to.
    pub fn with_events<T>(
        &self,
        blocks: &[impl Borrow<StoredBlock>],
        is_wanted: impl Fn(u64) -> bool,
        work: impl FnOnce(&[StoredEvent], &Attribution) -> T,
    ) -> Result<T> {
        let blocks: Vec<&StoredBlock> = blocks.iter().map(Borrow::borrow).collect();
        let bodies = blocks.iter().map(|block| self.ledger.read(block)).collect::<Result<Vec<_>, _>>()?;
        let mut events = Vec::new();
        for (block, body) in blocks.into_iter().zip(&bodies) {
            for record in body.records().filter(|record| is_wanted(record.seq)) {
                events.extend(record.parse(Event::TYPE)?.map(|event| StoredEvent { block, seq: record.seq, event }));
            }
        }
        Ok(work(&events, &self.ask_runs(|runs| runs.attribution_for(events.iter().map(|it| &it.event)))?))
    }

    /// Visits the events among `seqs`, in order, each with the id of its run.
    pub fn each_event_with_run(&self, seqs: &Ranges, mut visit: impl FnMut(&StoredEvent, Option<&str>)) -> Result<()> {
        event_batches(self.ledger.blocks_holding(seqs, Some(Class::Events))).try_for_each(|blocks| {
            let visit_all = |events: &[StoredEvent], attribution: &Attribution| {
                events.iter().for_each(|stored| visit(stored, attribution.run_of(&stored.event)));
            };
            self.with_events(&blocks?, |seq| seqs.contains(seq), visit_all)
        })
    }
}
