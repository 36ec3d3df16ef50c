//! Deriving the parts of past commitments from the ledger's records, in the order in which they were sealed.

use std::collections::BTreeMap;

use tollbook_attribution::RunTables;
use tollbook_engine::{Result, Store};
use tollbook_evidence::commitment::Part;
use tollbook_ledger::{Class, Ledger, Ranges};

use crate::chain::Link;
use crate::lister::{BlockListing, Lister};
use crate::listing::{Listing, RunKeys, SeqsByRun};
use crate::part_tree::PartTree;
use crate::removals::Removals;

/// Snapshots merge small files, so an event is in several parts in turn. The lists of this many events are kept for that.
const CACHED_EVENTS: u64 = 1 << 20;
/// A cached block takes the memory of about this many more events.
const BLOCK_OVERHEAD: u64 = 16;

pub(crate) struct Replay<'a> {
    lister: Lister<'a>,
    pub removals: Removals<'a>,
    /// All the records that have been erased or pruned.
    pub removed: Ranges,
    /// The commitments' fields `erased` and `pruned_before`, as they should be at this point.
    pub erased: u64,
    pub pruned_before: u64,
    /// The `seq` of each replacement that is still to come and of the record that it replaces, the last first.
    replacements: Vec<(u64, u64)>,
    /// By their first `seq`.
    cached: BTreeMap<u64, BlockListing>,
    /// The parts that were derived, and that no record since can have changed.
    settled: foldhash::HashMap<Part, Settled>,
}

struct Settled {
    times: Option<(i64, i64)>,
    is_corrected: bool,
}

/// What the ledger gives for a part.
pub(crate) struct Derived {
    /// By the remaining records, and by what the annexes say of the removed ones.
    pub uncorrected: Listing,
    /// The same after the correction, if one applies.
    pub corrected: Option<Listing>,
    /// The tree of the one that counts.
    pub tree: PartTree,
}

impl<'a> Replay<'a> {
    /// `ledger` is the store's own, or that ledger as it would be after a removal.
    pub(crate) fn new(store: &'a Store, ledger: &'a Ledger) -> Result<Self> {
        let mut replacements = store.all_replacements()?;
        replacements.sort_unstable_by(|a, b| b.cmp(a));
        Ok(Self {
            lister: Lister { store, ledger, keys: RunKeys::of(ledger)?, runs: RunTables::default(), as_of: 0 },
            removals: Removals::of(ledger),
            removed: ledger.removed_since(0)?,
            erased: 0,
            pruned_before: 0,
            replacements,
            cached: BTreeMap::new(),
            settled: Default::default(),
        })
    }

    pub(crate) fn as_of(&self) -> u64 {
        self.lister.as_of
    }

    /// Goes on to a commitment that is not from an earlier point. Returns those of its parts that are new, or that the records
    /// in between may have changed.
    pub(crate) fn advance(&mut self, link: &Link) -> Result<Vec<Part>> {
        let (ledger, as_of) = (self.lister.ledger, link.commitment.as_of);
        let since = std::mem::replace(&mut self.lister.as_of, as_of);
        self.lister.runs.catch_up(ledger, as_of)?;
        let mut moved = self.lister.moved_since(since)?;
        while let Some((_, replaced)) = self.replacements.pop_if(|(sealed, _)| *sealed < as_of) {
            moved.insert(replaced..replaced.saturating_add(1));
        }
        if ledger.orders().iter().any(|order| (since..as_of).contains(&order.seq)) {
            let pruned_before = self.removals.pruned_before(as_of)?;
            moved.insert(0..pruned_before);
            moved.add_all(&self.removals.erased_by(since..as_of));
            (self.erased, self.pruned_before) = (self.removals.erased_by(0..as_of).count(), pruned_before);
            self.settled.retain(|_, settled| !settled.is_corrected);
        }
        let runs = &self.lister.runs;
        let is_unchanged = |seqs, times: Option<_>| {
            !moved.overlaps(&seqs) && times.is_none_or(|times| runs.first_change(since, times).is_none())
        };
        self.cached.retain(|_, block| is_unchanged(block.seqs.clone(), block.times));
        let is_kept = |part: &Part| {
            link.parts.binary_search_by_key(&part.start, |it| it.start).is_ok_and(|at| link.parts[at] == *part)
        };
        self.settled.retain(|part, settled| is_kept(part) && is_unchanged(part.seqs(), settled.times));
        Ok(link.parts.iter().filter(|part| !self.settled.contains_key(part)).copied().collect())
    }

    /// Derives a part of the commitment that it last advanced to.
    pub(crate) fn derive(&mut self, link: &Link, part: &Part) -> Result<Derived> {
        let (seqs, as_of) = (part.seqs(), self.as_of());
        let (mut uncorrected, times) = self.remaining_records(part)?;
        uncorrected.add_all(&self.removals.removed_lists(&seqs, as_of)?.present_among(&self.removed));
        uncorrected.add_all(&self.removals.erased_lists(&seqs, as_of, self.pruned_before)?);
        let corrected = self.removals.correction(link, part)?.map(|correction| correction.apply(&uncorrected));
        let tree = PartTree::new(seqs, corrected.as_ref().unwrap_or(&uncorrected));
        self.settled.insert(*part, Settled { times, is_corrected: corrected.is_some() || tree.part != *part });
        Ok(Derived { uncorrected, corrected, tree })
    }

    /// Also returns the first and last time of the events.
    fn remaining_records(&mut self, part: &Part) -> Result<(Listing, Option<(i64, i64)>)> {
        let seqs = Ranges::from(part.seqs());
        let mut blocks =
            self.lister.ledger.blocks_holding(&seqs, Some(Class::Events)).collect::<Result<Vec<_>, _>>()?;
        let starts: Vec<u64> = blocks.iter().map(|block| block.header().seqs().start).collect();
        blocks.retain(|block| !self.cached.contains_key(&block.header().seqs().start));
        if self.cached.values().map(|block| block.seqs.end - block.seqs.start + BLOCK_OVERHEAD).sum::<u64>()
            > CACHED_EVENTS
        {
            self.cached.retain(|start, _| starts.binary_search(start).is_ok());
        }
        self.cached.extend(self.lister.events_in_all(blocks)?.into_iter().map(|block| (block.seqs.start, block)));

        let mut listing = self.lister.with_run_records(SeqsByRun::default(), &seqs)?;
        let blocks = || starts.iter().filter_map(|start| self.cached.get(start));
        blocks().for_each(|block| block.add_to(&mut listing));
        let times = blocks().filter_map(|block| block.times).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        Ok((listing.within(&part.seqs()), times))
    }
}

impl Derived {
    pub(crate) fn into_listing(self) -> Listing {
        self.corrected.unwrap_or(self.uncorrected)
    }
}
