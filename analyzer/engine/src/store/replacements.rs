//! The records of tool calls that were merged into later ones, and so are not in the tables.
//!
//! A replacement is sealed after the record that it replaces. So only the state blocks from that record on are read, and a
//! query of recent events costs nothing for the replacements of the past.

use std::collections::BTreeMap;
use std::ops::Range;

use tollbook_ledger::{Class, Ranges, StoredBlock};
use tollbook_schemas::{Record, Replacement};

use super::Store;
use crate::error::Result;
use crate::sync::locked;

#[derive(Default)]
pub(super) struct Replacements {
    /// The records that have been searched for replacements.
    searched: Range<u64>,
    /// By the `seq` of the record that was replaced.
    pairs: BTreeMap<u64, Pair>,
}

#[derive(Clone, Copy)]
struct Pair {
    replaced: u64,
    successor: u64,
    /// The `seq` of the replacement record, from which it counts. Unlike `successor`, that cannot be backdated.
    sealed: u64,
}

impl Store {
    /// The records of an event block that are not in the tables, because they were superseded or replaced.
    pub fn left_out_of(&self, block: &StoredBlock) -> Result<Ranges> {
        self.left_out_before(block, self.own_runs()?.superseded(), u64::MAX)
    }

    /// The same, without the replacements from `end` on.
    pub fn left_out_before(&self, block: &StoredBlock, superseded: &Ranges, end: u64) -> Result<Ranges> {
        let (seqs, end) = (block.header().seqs(), end.min(self.ledger.record_count()));
        let mut left_out: Ranges = superseded.within(&seqs).collect();
        for pair in self.replacements(seqs.clone(), seqs.start)?.into_iter().filter(|pair| pair.sealed < end) {
            left_out.insert(pair.replaced..pair.replaced + 1);
        }
        Ok(left_out)
    }

    /// Adds the records that were merged into those of `seqs`, or that those were merged into. They hold the same text.
    pub fn with_merged(&self, mut seqs: Ranges) -> Result<Ranges> {
        let pairs = self.replacements(0..u64::MAX, 0)?;
        let forwards = pairs.iter().map(|pair| (pair.replaced, pair.successor));
        for (from, to) in forwards.chain(pairs.iter().rev().map(|pair| (pair.successor, pair.replaced))) {
            if seqs.contains(from) && !self.ledger.block_with(to)?.is_none_or(|block| self.ledger.is_pruned(&block)) {
                seqs.insert(to..to + 1);
            }
        }
        Ok(seqs)
    }

    /// The numbers of the blocks before `seq` that hold a record which one from `seq` on replaces.
    pub(crate) fn blocks_replaced_since(&self, seq: u64) -> Result<Ranges> {
        let seq = seq.min(self.ledger.record_count());
        let replaced: Ranges = self.replacements(0..seq, seq)?.into_iter().map(|pair| pair.replaced).collect();
        self.ledger.blocks_holding(&replaced, Some(Class::Events)).map(|block| Ok(block?.header().number())).collect()
    }

    /// The `seq` of each replacement, and that of the record which it takes out of the tables.
    pub fn all_replacements(&self) -> Result<Vec<(u64, u64)>> {
        Ok(self.replacements(0..u64::MAX, 0)?.into_iter().map(|pair| (pair.sealed, pair.replaced)).collect())
    }

    /// Each of `replaced` that a record from `since` on replaces, in order. That record may be newer than this store.
    fn replacements(&self, replaced: Range<u64>, since: u64) -> Result<Vec<Pair>> {
        let (mut known, end) = (locked(&self.caches.replacements), self.ledger.record_count());
        let searched = if known.searched.is_empty() { since..since } else { known.searched.clone() };
        // The cache is shared with later stores, whose blocks this one may lack.
        let start = if searched.start <= end { since.min(searched.start) } else { searched.start };
        for unread in [since..searched.start, searched.end..end] {
            for block in self.ledger.blocks_holding(&unread.into(), Some(Class::State)) {
                for record in self.ledger.read(&block?)?.records() {
                    let pairs = record.parse::<Replacement>(Replacement::TYPE)?.into_iter().flat_map(|it| it.pairs);
                    for [replaced, successor] in pairs {
                        let pair = Pair { replaced, successor, sealed: record.seq };
                        let first = known.pairs.entry(replaced).or_insert(pair);
                        *first = std::cmp::min_by_key(*first, pair, |pair| pair.sealed);
                    }
                }
            }
        }
        known.searched = start..searched.end.max(end);
        Ok(known.pairs.range(replaced).map(|(_, pair)| *pair).filter(|pair| pair.sealed >= since).collect())
    }
}
