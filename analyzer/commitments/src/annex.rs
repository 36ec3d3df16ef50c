//! What must be sealed with a removal order, so that the commitments before it can still be checked.

use std::ops::Range;

use tollbook_engine::{Result, Store};
use tollbook_ledger::control::RemovalTarget;
use tollbook_ledger::{Batch, Block, Class, Ledger, Ranges};

use crate::chain::{Chain, Link, commitments_in};
use crate::lister::Lister;
use crate::listing::Listing;
use crate::removals::{Correction, REMOVED_LISTS, Removals};
use crate::replay::Replay;

/// The lists of this many records fit in one record.
const SEQS_PER_RECORD: u64 = 1 << 18;

#[derive(Default)]
pub struct Annex {
    /// To be sealed directly after the order.
    pub blocks: Vec<Block>,
    /// The remaining records that the removal gives to a run which a commitment lists without them. That commitment can then no
    /// longer be checked.
    pub moved: Ranges,
}

/// The annex of the order that removes `target` from the store's ledger.
pub fn annex(store: &Store, target: RemovalTarget) -> Result<Annex> {
    let (ledger, after) = (store.ledger(), &store.ledger().after_removing(target.clone()));
    let (removals, lister) = (Removals::of(after), Lister::at_present(store)?);
    let expired_before = removals.expired_before()?;
    // `listed` are the removed records whose runs are still needed. Only the parts that overlap `affected` can change.
    let (listed, affected): (Ranges, Ranges) = match target {
        RemovalTarget::ErasedSeqs(seqs) if ledger.blocks_holding(&seqs, Some(Class::Runs)).next().is_some() => {
            (seqs, (0..u64::MAX).into())
        }
        RemovalTarget::ErasedSeqs(seqs) => (seqs.clone(), seqs),
        RemovalTarget::PrunedBlocks(_) => {
            let (pruned, end) = (after.removed_since(ledger.record_count())?, removals.pruned_before(u64::MAX)?);
            let start = first_seq_of_unexpired_parts(after, expired_before)?;
            (pruned.within(&(start..end)).collect(), (start..end.max(lister.overruled_by(&pruned)?)).into())
        }
    };
    if affected.is_empty() {
        return Ok(Annex::default());
    }
    let (mut batch, mut removed) = (Batch::new(Class::State), Listing::default());
    for chunk in chunks(&listed) {
        let lists = lister.list(&listed.within(&chunk).collect(), None, None)?;
        if !lists.is_empty() {
            batch.push(REMOVED_LISTS, &lists)?;
            removed.add_all(&lists);
        }
    }

    let mut replay = Replay::new(store, after)?;
    replay.removals.plan_removed(removed);
    let (mut before, mut moved) = (Replay::new(store, ledger)?, Ranges::default());
    each_commitment(after, |link| {
        if link.commitment.as_of < replay.as_of() || link.commitment.as_of <= expired_before {
            return Ok(());
        }
        for part in replay.advance(link)?.iter().filter(|it| it.end > expired_before && affected.overlaps(&it.seqs())) {
            let derived = replay.derive(link, part)?;
            if derived.tree.part == *part {
                continue;
            }
            before.advance(link)?;
            // What was false before the removal stays so.
            let Some(committed) = Some(before.derive(link, part)?).filter(|it| it.tree.part == *part) else { continue };
            let (committed, derived) = (committed.into_listing(), derived.uncorrected);
            let (added, dropped) = (committed.without(&derived), derived.without(&committed));
            moved.add_all(&dropped.present().without(&replay.removed));
            let correction = Correction { seqs: [part.start, part.end - 1], from: link.seq, added, dropped };
            batch.push(Correction::TYPE, &correction)?;
            replay.removals.plan_correction(correction);
        }
        Ok(())
    })?;
    Ok(Annex { blocks: batch.finish()?, moved })
}

fn first_seq_of_unexpired_parts(ledger: &Ledger, expired_before: u64) -> Result<u64> {
    let mut first = u64::MAX;
    each_commitment(ledger, |link| {
        first = link.parts.iter().find(|part| part.end > expired_before).map_or(first, |part| first.min(part.start));
        Ok(())
    })?;
    Ok(first)
}

/// Visits the commitments whose parts are known, oldest first.
fn each_commitment(ledger: &Ledger, mut visit: impl FnMut(&Link) -> Result<()>) -> Result<()> {
    let mut chain = Chain::default();
    for block in ledger.blocks_of(Class::Commitments) {
        for (seq, commitment) in commitments_in(ledger, &block?)? {
            commitment.ok().and_then(|it| chain.push(seq, it)).map_or(Ok(()), &mut visit)?;
        }
    }
    Ok(())
}

/// Ranges of [`SEQS_PER_RECORD`] that together hold `seqs`.
fn chunks(seqs: &Ranges) -> impl Iterator<Item = Range<u64>> {
    let first_from =
        |from: u64| seqs.within(&(from..u64::MAX)).next().map(|run| run.start..run.start + SEQS_PER_RECORD);
    std::iter::successors(first_from(0), move |chunk| first_from(chunk.end))
}
