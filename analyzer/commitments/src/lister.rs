//! Which records a commitment lists under which run.
//!
//! An event is listed under its run in the tables. A run record is listed under its own id, and under each run that held that
//! id as a conversation at its time. What is superseded or replaced is under no run.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Deserialize;
use tollbook_attribution::{EventKeys, Run, RunTables};
use tollbook_engine::{Result, Store, event_batches};
use tollbook_evidence::commitment::{RunList, RunTag};
use tollbook_ledger::{Class, Ledger, Ranges, StoredBlock};
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Event, Record, RunRecord, SnapshotFile, Supersession};

use crate::listing::{Listing, RunKeys, SeqsByRun};

/// Lists the records that are still in `ledger`, with the runs that those before `as_of` give them.
pub(crate) struct Lister<'a> {
    pub store: &'a Store,
    /// The store's own, or that ledger as it would be after a removal.
    pub ledger: &'a Ledger,
    pub keys: RunKeys,
    pub runs: RunTables,
    pub as_of: u64,
}

/// The events of one block.
pub(crate) struct BlockListing {
    pub seqs: Range<u64>,
    /// Their first and last time, in nanoseconds.
    pub times: Option<(i64, i64)>,
    /// Smaller than a [`Listing`] when there are few.
    pub lists: Vec<(RunTag, RunList)>,
}

#[derive(Deserialize)]
struct RunFields<'a> {
    time: Timestamp,
    #[serde(borrow)]
    run_id: Cow<'a, str>,
}

impl<'a> Lister<'a> {
    /// As of all the store's records.
    pub(crate) fn at_present(store: &'a Store) -> Result<Self> {
        let (ledger, runs) = (store.ledger(), RunTables::clone(store.own_runs()?));
        Ok(Self { store, ledger, keys: RunKeys::of(ledger)?, runs, as_of: ledger.record_count() })
    }

    /// The records among `seqs`. If `file` has the rows of their events and can be read, those are not parsed again.
    pub(crate) fn list(&self, seqs: &Ranges, file: Option<&SnapshotFile>, drafts: Option<&Path>) -> Result<Listing> {
        let of_file = file.and_then(|file| self.events_in_file(file, drafts, seqs).ok());
        let unread = if of_file.is_some() { &Ranges::default() } else { seqs };
        let mut listing = self.with_run_records(of_file.unwrap_or_default(), seqs)?;
        for blocks in event_batches(self.ledger.blocks_holding(unread, Some(Class::Events))) {
            self.events_in(&blocks?)?.iter().for_each(|block| block.add_to(&mut listing));
        }
        Ok(if unread.is_empty() { listing } else { listing.present_among(seqs) })
    }

    /// Adds the run records among `seqs` to `by_run`.
    pub(crate) fn with_run_records(&self, mut by_run: SeqsByRun, seqs: &Ranges) -> Result<Listing> {
        let is_wanted = |seq| seqs.contains(seq) && !self.runs.superseded().contains(seq);
        for blocks in event_batches(self.ledger.blocks_holding(seqs, Some(Class::Runs))) {
            let bodies = blocks?.iter().map(|block| self.ledger.read(block)).collect::<Result<Vec<_>, _>>()?;
            let mut records = Vec::new();
            for record in bodies.iter().flat_map(|body| body.records()).filter(|record| is_wanted(record.seq)) {
                records.extend(record.parse::<RunFields>(RunRecord::TYPE)?.map(|fields| (record.seq, fields)));
            }
            let attribution = self.runs.attribution_for(records.iter().map(|(_, fields)| fields.as_conversation()))?;
            for (seq, fields) in &records {
                by_run.add(&fields.run_id, *seq);
                attribution.runs_affecting(fields.as_conversation()).for_each(|holder| by_run.add(holder.id(), *seq));
            }
        }
        Ok(by_run.into_lists(&self.keys).collect())
    }

    /// Lists many blocks of events, on all cores.
    pub(crate) fn events_in_all(&self, blocks: Vec<StoredBlock>) -> Result<Vec<BlockListing>> {
        let batches = event_batches(blocks.into_iter().map(Ok)).collect::<Result<Vec<_>>>()?;
        let listed = batches.par_iter().map(|blocks| self.events_in(blocks)).collect::<Result<Vec<_>>>()?;
        Ok(listed.into_iter().flatten().collect())
    }

    /// The records that the run records and supersessions from `since` on may have moved, apart from events by their times.
    pub(crate) fn moved_since(&self, since: u64) -> Result<Ranges> {
        let supersessions = self.runs.supersessions().iter().filter(|(seq, _)| *seq >= since);
        let mut moved = Ranges::from(supersessions.flat_map(|(_, it)| it.seqs.clone()).collect::<Vec<_>>());
        if self.ledger.blocks_holding(&moved, Some(Class::Runs)).next().is_some() {
            return Ok((0..u64::MAX).into());
        }
        moved.add_all(&self.runs.conversation_seqs_since(since)?.into_iter().collect());
        Ok(moved)
    }

    /// The `seq` of the last record that superseded one of the run records among `seqs`, or took over from its run.
    ///
    /// Pruning keeps the run records that events need now. A commitment before this point may have needed others.
    pub(crate) fn overruled_by(&self, seqs: &Ranges) -> Result<u64> {
        let is_among =
            |supersession: &Supersession| !Ranges::from(supersession.seqs.clone()).intersection(seqs).is_empty();
        let mut last = self.runs.supersessions().iter().rfind(|(_, it)| is_among(it)).map_or(0, |(seq, _)| *seq);
        for block in self.ledger.blocks_holding(seqs, Some(Class::Runs)) {
            let body = self.ledger.read(&block?)?;
            let records = body.records().filter_map(|record| record.parse::<RunFields>(RunRecord::TYPE).transpose());
            let records = records.collect::<Result<Vec<_>, _>>()?;
            let loaded = self.runs.with_ids(records.iter().map(|it| &*it.run_id))?;
            let successors = || records.iter().filter_map(|it| loaded.run(&it.run_id)).flat_map(Run::successors);
            let others = self.runs.with_ids(successors())?;
            last = successors().filter_map(|id| others.run(id)).flat_map(Run::seqs).fold(last, u64::max);
        }
        Ok(last)
    }

    fn events_in(&self, blocks: &[StoredBlock]) -> Result<Vec<BlockListing>> {
        let bodies = blocks.iter().map(|block| self.ledger.read(block)).collect::<Result<Vec<_>, _>>()?;
        let mut events_by_block = Vec::new();
        for (block, body) in blocks.iter().zip(&bodies) {
            let left_out = self.store.left_out_before(block, self.runs.superseded(), self.as_of)?;
            let mut events = Vec::new();
            for record in body.records().filter(|record| !left_out.contains(record.seq)) {
                events.extend(record.parse::<Event>(Event::TYPE)?.map(|event| (record.seq, event)));
            }
            events_by_block.push(events);
        }
        let attribution = self.runs.attribution_for(events_by_block.iter().flatten().map(|(_, event)| event))?;
        let list = |(block, events): (&StoredBlock, &Vec<(u64, Event)>)| {
            let (mut by_run, times) = (SeqsByRun::default(), || events.iter().map(|(_, event)| nanos(event.time)));
            for (seq, event) in events {
                attribution.run_of(event).into_iter().for_each(|id| by_run.add(id, *seq));
            }
            let (seqs, lists) = (block.header().seqs(), by_run.into_lists(&self.keys).collect());
            BlockListing { seqs, times: times().min().zip(times().max()), lists }
        };
        Ok(blocks.iter().zip(&events_by_block).map(list).collect())
    }

    fn events_in_file(&self, file: &SnapshotFile, drafts: Option<&Path>, seqs: &Ranges) -> Result<SeqsByRun> {
        let mut by_run = SeqsByRun::default();
        for rows in self.store.columns_of(file, drafts, &["seq", "run_id"])? {
            let rows = rows?;
            for (seq, id) in
                rows["seq"].as_primitive::<Int64Type>().values().iter().zip(rows["run_id"].as_string_view())
            {
                id.filter(|_| seqs.contains(*seq as u64)).into_iter().for_each(|id| by_run.add(id, *seq as u64));
            }
        }
        Ok(by_run)
    }
}

impl BlockListing {
    pub(crate) fn add_to(&self, listing: &mut Listing) {
        self.lists.iter().for_each(|(tag, list)| listing.add(tag, list));
    }
}

impl RunFields<'_> {
    /// The keys of an event at its time that names only its id, as a conversation.
    fn as_conversation(&self) -> EventKeys<'_> {
        let names = [None, None, None, None, Some(&*self.run_id)];
        EventKeys { time: nanos(self.time), layer: None, node: None, run_id: None, phase: None, names }
    }
}
