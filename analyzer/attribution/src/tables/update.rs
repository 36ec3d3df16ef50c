//! Adds a ledger's newer run records and supersessions to the tables.

use std::borrow::Borrow;
use std::sync::Arc;

use rayon::prelude::*;
use tollbook_ledger::control::RemovalTarget;
use tollbook_ledger::{Class, Ledger, Ranges, Result, StoredBlock};
use tollbook_schemas::{Record, Supersession};

use super::RunTables;
use super::lookup::Wanted;
use crate::attribution::Attribution;
use crate::declaration::Declaration;
use crate::names::NameKind::Conversation;
use crate::spans::{ALL_TIME, Spans};

/// Records are parsed and added in batches of about this size.
const RECORDS_AT_ONCE: u64 = 32_768;
/// Several times what an ordinary record takes.
const MAX_STORED_BYTES_PER_RECORD: u64 = 256;

impl RunTables {
    /// Adds the ledger's records up to `end`. If one of them supersedes run records, all are read again.
    pub fn catch_up(&mut self, ledger: &Ledger, end: u64) -> Result<()> {
        let (known, end) = (self.end, end.min(ledger.record_count()));
        let in_block = |block: &StoredBlock| -> Result<Vec<(u64, Supersession)>> {
            let body = ledger.read(block)?;
            let parsed = body.records().map(|it| Ok(it.parse(Supersession::TYPE)?.map(|parsed| (it.seq, parsed))));
            parsed.filter_map(Result::transpose).collect()
        };
        let mut found = Vec::new();
        for blocks in batches(ledger, known, end) {
            found.extend(blocks?.par_iter().map(in_block).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        }
        let restarts = has_run_records(ledger, &seqs_of(&found).within(&(0..known)).collect());
        self.add_supersessions(found);
        if restarts {
            (self.parts, self.recent, self.end) = Default::default();
        }
        self.add_records(ledger, self.end, end, &self.superseded.clone(), 0)?;
        self.end = self.end.max(end);
        if restarts {
            self.forget_changes();
        }
        Ok(())
    }

    /// Adds all the runs of another ledger, whose own tables are `other`. Their `seq`s are raised by `offset`, which must put them
    /// after all others here.
    pub fn add_ledger(&mut self, ledger: &Ledger, other: &Self, offset: u64) -> Result<()> {
        self.add_records(ledger, 0, other.end, &other.superseded, offset)
    }

    /// From now on, the records so far count as having changed every event.
    pub fn forget_changes(&mut self) {
        self.changes = vec![(self.end, Spans::from_iter([ALL_TIME]).into())];
    }

    /// Whether the orders from `seq` on may have erased or pruned a run record or a supersession.
    pub fn has_removal_since(ledger: &Ledger, seq: u64) -> bool {
        ledger.orders().iter().filter(|order| order.seq >= seq).any(|order| match &order.removes {
            RemovalTarget::ErasedSeqs(seqs) => has_run_records(ledger, seqs),
            RemovalTarget::PrunedBlocks(_) => true,
        })
    }

    pub(super) fn add_supersessions(&mut self, more: Vec<(u64, Supersession)>) {
        if !more.is_empty() {
            Arc::make_mut(&mut self.superseded).add_all(&seqs_of(&more));
            Arc::make_mut(&mut self.supersessions).extend(more);
        }
    }

    fn add_records(&mut self, ledger: &Ledger, start: u64, end: u64, superseded: &Ranges, offset: u64) -> Result<()> {
        let parse = |block: &StoredBlock| {
            let body = ledger.read(block)?;
            let records = body.records().filter(|record| !superseded.contains(record.seq));
            let records = records.map(|record| tollbook_ledger::Record { seq: record.seq + offset, ..record });
            Declaration::all(records, block.header().time())
        };
        let mut parsed: Option<(Vec<Vec<Declaration>>, u64)> = None;
        // Each batch is added while the next is parsed, so an empty one comes last.
        for blocks in batches(ledger, start, end).chain([Ok(Vec::new())]) {
            let blocks = blocks?;
            let add = || parsed.map_or(Ok(()), |(lists, end)| self.add(lists.into_iter().flatten().collect(), end));
            let (added, next) = rayon::join(add, || blocks.par_iter().map(parse).collect::<Result<Vec<_>>>());
            added?;
            parsed = Some(next?).zip(blocks.last().map(|block| block.header().seqs().end + offset));
        }
        Ok(())
    }

    /// Adds a batch of records, all before `end`.
    pub(super) fn add(&mut self, declarations: Vec<Declaration>, end: u64) -> Result<()> {
        if !self.parts.is_empty() {
            self.recent = self.with_runs_changed_by(&declarations)?;
        }
        let before = self.recent.runs.clone();
        self.recent.add(declarations);
        self.changes.push((end, self.recent.runs.changes_from(&before).into()));
        drop(before);
        if self.recent.runs.len() >= self.limits.recent_runs { self.spill() } else { Ok(()) }
    }

    /// Loads the runs that the records name, the bindings on either side of each new one, and the runs tied to those by conversations.
    fn with_runs_changed_by(&self, declarations: &[Declaration]) -> Result<Attribution> {
        // A new id is looked for in every part, so read their indexes on all cores.
        self.parts.par_iter().try_for_each(|part| part.runs.filter(0).and(part.bindings.groups()).map(drop))?;
        let ids = || declarations.iter().map(|it| it.run_id.as_str());
        let starts = || declarations.iter().flat_map(|it| it.names.iter().map(|name| (name, it.step.time)));
        let named = self.with_ids(ids())?;
        let held = ids().filter_map(|id| named.run(id)).flat_map(|run| run.conversations());
        let newly_held = starts().filter(|(name, _)| name.kind == Conversation).map(|(name, _)| name.key());
        let conversations: Vec<&str> = held.chain(newly_held).collect();

        let (mut wanted, mut loaded) = (Wanted::default(), named.clone());
        starts().for_each(|(name, time)| wanted.add(name.kind, &name.text, (time - 1, time)));
        ids().chain(conversations.iter().copied()).for_each(|id| wanted.add(Conversation, id, ALL_TIME));
        self.load_bound(&mut loaded, wanted)?;
        self.load_successors(&mut loaded, starts().filter(|(name, _)| name.kind != Conversation))?;

        let holders = loaded.runs.clone();
        let siblings = ids().flat_map(|id| holders.holders_of(id)).flat_map(|holder| holder.conversations());
        self.load_ids(&mut loaded, conversations.into_iter().chain(siblings))?;
        Ok(loaded)
    }
}

/// Groups blocks so that each group but the last has at least `records`, unless its records are very large.
pub fn batches_of<B: Borrow<StoredBlock>, E>(
    blocks: impl Iterator<Item = Result<B, E>>,
    records: u64,
) -> impl Iterator<Item = Result<Vec<B>, E>> {
    let mut blocks = blocks.fuse();
    std::iter::from_fn(move || {
        let (mut batch, mut count, mut bytes) = (Vec::new(), 0, 0);
        while count < records && bytes < records * MAX_STORED_BYTES_PER_RECORD {
            match blocks.next() {
                Some(Ok(block)) => {
                    count += B::borrow(&block).header().seqs().count() as u64;
                    bytes += u64::from(B::borrow(&block).frame.stored_len);
                    batch.push(block);
                }
                Some(Err(cause)) => return Some(Err(cause)),
                None => break,
            }
        }
        (!batch.is_empty()).then_some(Ok(batch))
    })
}

/// The blocks of run records from `start` to `end`, in batches.
fn batches(ledger: &Ledger, start: u64, end: u64) -> impl Iterator<Item = Result<Vec<StoredBlock>>> {
    let blocks = ledger.blocks_since(start, Class::Runs);
    let is_past = move |block: &StoredBlock| block.header().seqs().start >= end;
    batches_of(blocks.take_while(move |block| !block.as_ref().is_ok_and(is_past)), RECORDS_AT_ONCE)
}

fn seqs_of(supersessions: &[(u64, Supersession)]) -> Ranges {
    Ranges::from(supersessions.iter().flat_map(|(_, it)| it.seqs.clone()).collect::<Vec<_>>())
}

/// Whether any of `seqs` is in a block of run records that has not been pruned.
fn has_run_records(ledger: &Ledger, seqs: &Ranges) -> bool {
    ledger.blocks_holding(seqs, Some(Class::Runs)).next().is_some()
}
