//! A ledger's removal orders, and what their annexes say of the records that are gone.

use std::ops::Range;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tollbook_evidence::commitment::{Part, RunList};
use tollbook_ledger::control::{RemovalOrder, RemovalTarget};
use tollbook_ledger::{Class, Ledger, Ranges, Result};
use tollbook_parquet::sync::get_or_try_init;

use crate::chain::Link;
use crate::listing::Listing;

/// The type of the record that has the lists of removed records.
pub(crate) const REMOVED_LISTS: &str = "removed_lists";

/// How a part's lists differ from those that the remaining records and the annexes' `removed` give.
#[derive(Serialize, Deserialize)]
pub(crate) struct Correction {
    /// The part's first and last `seq`.
    pub seqs: [u64; 2],
    /// The `seq` of the first commitment that it applies to.
    pub from: u64,
    pub added: Listing,
    pub dropped: Listing,
}

/// Each order, with what has been read of it so far.
pub(crate) struct Removals<'l> {
    ledger: &'l Ledger,
    all: Vec<Removal<'l>>,
}

struct Removal<'l> {
    order: &'l RemovalOrder,
    /// The removed records, as they were listed just before the order.
    removed: OnceLock<Listing>,
    corrections: OnceLock<Vec<Correction>>,
    /// For a pruning, the `seq` after its last block.
    pruned_before: OnceLock<u64>,
}

impl<'l> Removals<'l> {
    pub(crate) fn of(ledger: &'l Ledger) -> Self {
        let unread = |order| {
            let (removed, corrections, pruned_before) = Default::default();
            Removal { order, removed, corrections, pruned_before }
        };
        Self { ledger, all: ledger.orders().iter().map(unread).collect() }
    }

    /// Gives the last order, which is only planned, the lists of its annex.
    pub(crate) fn plan_removed(&mut self, lists: Listing) {
        if let Some(planned) = self.all.last_mut() {
            planned.removed = lists.into();
        }
    }

    /// Adds a correction to the same annex.
    pub(crate) fn plan_correction(&mut self, correction: Correction) {
        if let Some(planned) = self.all.last_mut() {
            let mut corrections = planned.corrections.take().unwrap_or_default();
            corrections.push(correction);
            planned.corrections = corrections.into();
        }
    }

    /// The records that were erased by the orders among `seqs`.
    pub(crate) fn erased_by(&self, seqs: Range<u64>) -> Ranges {
        self.among(seqs).filter_map(Removal::erased).flat_map(Ranges::runs).collect()
    }

    /// The `seq` after the last record that an order before `as_of` pruned, or 0.
    pub(crate) fn pruned_before(&self, as_of: u64) -> Result<u64> {
        let furthest = self.among(0..as_of).max_by_key(|removal| removal.last_pruned_block());
        furthest.map_or(Ok(0), |removal| removal.pruned_before(self.ledger))
    }

    /// Every event before this `seq` is pruned, so nothing is left to check a part against that ends by then.
    pub(crate) fn expired_before(&self) -> Result<u64> {
        let first_event = self.ledger.blocks_of(Class::Events).next().transpose()?;
        Ok(self.pruned_before(u64::MAX)?.min(first_event.map_or(u64::MAX, |block| block.header().seqs().start)))
    }

    /// The records of `seqs` that a commitment as of `as_of` lists as erased: under each run that their first order's annex gives them.
    pub(crate) fn erased_lists(&self, seqs: &Range<u64>, as_of: u64, pruned_before: u64) -> Result<Listing> {
        let (mut lists, seqs) = (Listing::default(), seqs.start.max(pruned_before)..seqs.end);
        let mut earlier = Ranges::default();
        for removal in self.among(0..as_of) {
            let erased: Ranges = removal.erased().into_iter().flat_map(|erased| erased.within(&seqs)).collect();
            let erased = erased.without(&earlier);
            earlier.add_all(&erased);
            if !erased.is_empty() {
                let added = removal.corrections(self.ledger)?.iter().map(|correction| &correction.added);
                let listings = added.chain([removal.removed(self.ledger)?]);
                listings.for_each(|listing| lists.add_all(&listing.present_among(&erased)));
            }
        }
        Ok(lists.map(|_, list| RunList { present: Ranges::default(), erased: list.present.clone() }))
    }

    /// What the annexes of the orders from `as_of` on say of the records that they removed from `seqs`.
    pub(crate) fn removed_lists(&self, seqs: &Range<u64>, as_of: u64) -> Result<Listing> {
        let mut lists = Listing::default();
        for removal in self.among(as_of..u64::MAX) {
            if removal.erased().is_some() || seqs.start < removal.pruned_before(self.ledger)? {
                lists.add_all(&removal.removed(self.ledger)?.within(seqs));
            }
        }
        Ok(lists)
    }

    /// The newest correction that applies to a part of a commitment.
    pub(crate) fn correction(&self, link: &Link, part: &Part) -> Result<Option<&Correction>> {
        let applies = |it: &&Correction| it.seqs == [part.start, part.end - 1] && it.from <= link.seq;
        let mut newest = None;
        for removal in self.among(link.commitment.as_of..u64::MAX) {
            newest = removal.corrections(self.ledger)?.iter().rfind(applies).or(newest);
        }
        Ok(newest)
    }

    fn among(&self, seqs: Range<u64>) -> impl Iterator<Item = &Removal<'l>> {
        self.all.iter().filter(move |removal| seqs.contains(&removal.order.seq))
    }
}

impl Removal<'_> {
    fn erased(&self) -> Option<&Ranges> {
        if let RemovalTarget::ErasedSeqs(seqs) = &self.order.removes { Some(seqs) } else { None }
    }

    fn last_pruned_block(&self) -> Option<u64> {
        let RemovalTarget::PrunedBlocks(numbers) = &self.order.removes else { return None };
        numbers.runs().last().map(|run| run.end - 1)
    }

    fn pruned_before(&self, ledger: &Ledger) -> Result<u64> {
        let read = || -> Result<u64> {
            let block = self.last_pruned_block().map(|number| ledger.block(number)).transpose()?.flatten();
            Ok(block.map_or(0, |block| block.header().seqs().end))
        };
        get_or_try_init(&self.pruned_before, read).copied()
    }

    fn removed(&self, ledger: &Ledger) -> Result<&Listing> {
        get_or_try_init(&self.removed, || {
            let mut all = Listing::default();
            self.annex(ledger, REMOVED_LISTS)?.iter().for_each(|lists| all.add_all(lists));
            Ok(all)
        })
    }

    fn corrections(&self, ledger: &Ledger) -> Result<&Vec<Correction>> {
        get_or_try_init(&self.corrections, || self.annex(ledger, Correction::TYPE))
    }

    /// The records of one type in the state blocks that directly follow the order. None can be added after a later commitment.
    fn annex<T: DeserializeOwned>(&self, ledger: &Ledger, type_name: &str) -> Result<Vec<T>> {
        let (mut records, mut next_seq) = (Vec::new(), self.order.seq + 1);
        for block in ledger.blocks_since(next_seq, Class::State) {
            let Some(block) = Some(block?).filter(|block| block.header().seqs().start == next_seq) else { break };
            next_seq = block.header().seqs().end;
            // A record that cannot be read explains nothing, so the commitments that need it fail their check.
            records.extend(ledger.read(&block)?.records().filter_map(|record| record.parse(type_name).ok()?));
        }
        Ok(records)
    }
}

impl Correction {
    pub(crate) const TYPE: &str = "list_correction";

    pub(crate) fn apply(&self, derived: &Listing) -> Listing {
        let mut corrected = derived.without(&self.dropped);
        corrected.add_all(&self.added);
        corrected
    }
}
