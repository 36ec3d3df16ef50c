//! Erasing records and pruning blocks: first the signed order, then the rewriting, which is repeated after a crash.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::rewrite::{Piece, finish_interrupted_move, rewrite};
use super::{Writer, disk_space};
use crate::control::{self, Authority, Erasure, NewBody, Pruning};
use crate::error::{Error, Result};
use crate::segment::{Form, Frame, Segment};
use crate::{Block, Class, Hash, Ledger, Ranges, StoredBlock, durable};

pub(super) const UNFINISHED: &str = "ledger/removal-unfinished";

impl Writer {
    /// Commits the order to erase records, if there is room to carry it out. [`Self::apply_removals`] then takes
    /// their text off the disk. The blocks of `annex` directly follow the order, in the same commit.
    pub fn order_erasure(&mut self, seqs: Ranges, authority: Authority, annex: Vec<Block>) -> Result<()> {
        let (order, for_rewriting) = draft_erasure(&Ledger::open(&self.dir)?, seqs, authority)?;
        let bytes = self.bytes_to_commit(&order, &annex)? + for_rewriting;
        if !disk_space::has_space(&self.dir, bytes)? {
            return Err(Error::DiskFull { dir: self.dir.root().to_owned(), bytes });
        }
        self.commit_order(control::ERASURE, &order, annex)
    }

    /// Commits the order to drop the bodies of blocks, with `annex` as for an erasure.
    pub fn order_pruning(&mut self, blocks: Ranges, authority: Authority, annex: Vec<Block>) -> Result<()> {
        let ledger = Ledger::open(&self.dir)?;
        let permanent =
            blocks.runs().find_map(|run| ledger.blocks_in(run, Some(Class::Permanent)).next()).transpose()?;
        if permanent.is_some() || blocks.overlaps(&(ledger.checkpoint().size..u64::MAX)) {
            return Err(Error::Invalid("only committed blocks that are not permanent can be pruned".into()));
        }
        let order = Pruning { authority, blocks };
        disk_space::free_space_to_prune(&self.dir, &order.blocks, self.bytes_to_commit(&order, &annex)?)?;
        self.commit_order(control::PRUNING, &order, annex)
    }

    /// Whether an order has been committed, and [`Self::finish_removal`] not yet called.
    pub fn has_unfinished_removal(&self) -> bool {
        self.cursors.contains_key(UNFINISHED)
    }

    /// Rewrites every segment that still holds what an order removes, and empties the quarantine, which may hold copies.
    pub fn apply_removals(&mut self) -> Result<()> {
        durable::remove(&self.dir.quarantine())?;
        finish_interrupted_move(&self.dir)?;
        // Prunings first: they free the room that an erasure needs.
        self.rewrite_segments(Form::Pruned)?;
        let ledger = Ledger::open(&self.dir)?;
        let unrepeatable = irreproducible_erasures(&ledger)?;
        if !unrepeatable.is_empty() {
            let reason = "an interrupted erasure, ordered again because this version compresses differently".into();
            let (order, _) = draft_erasure(&ledger, unrepeatable, Authority { by: "tollbook".into(), reason })?;
            self.commit_order(control::ERASURE, &order, Vec::new())?;
        }
        self.rewrite_segments(Form::Erased)
    }

    /// Deletes the snapshots and all drafts, for a removal that has no room to rebuild them.
    pub fn discard_snapshots(&self) -> Result<()> {
        disk_space::discard_snapshots(&self.dir)
    }

    /// Records that the removal has reached everything derived from the ledger too.
    pub fn finish_removal(&mut self) -> Result<()> {
        self.set_cursor(UNFINISHED.into(), serde_json::Value::Null);
        self.commit().map(drop)
    }

    fn rewrite_segments(&self, form: Form) -> Result<()> {
        let ledger = Ledger::open(&self.dir)?;
        let orders = ledger.permanent();
        let is_affected = |numbers: &Range<u64>| match form {
            Form::Pruned => orders.pruned_blocks.overlaps(numbers),
            _ => orders.new_bodies.range(numbers.clone()).next().is_some(),
        };
        for first_block in ledger.segments().filter(is_affected).map(|numbers| numbers.start) {
            let (blocks, segment) = (ledger.blocks_of_segment(first_block)?, Segment::open(&self.dir, first_block)?);
            let piece = |block: &StoredBlock| {
                let frame = &block.frame;
                let body = match (form, ledger.is_pruned(block)) {
                    (Form::Pruned, true) => (frame.form != Form::Pruned).then(Vec::new),
                    (Form::Erased, false) => erased_body(&ledger, &segment, block)?,
                    _ => None,
                };
                let new = body.map(|body| [Frame::prefix(&frame.header, form, body.len() as u32), body].concat());
                Ok(Piece { old: frame.offset..frame.end(), new })
            };
            let pieces = blocks.iter().map(piece).collect::<Result<Vec<_>>>()?;
            if pieces.iter().any(|piece| piece.new.is_some()) {
                // The blocks are about to move. A missing index file is rebuilt when the removal is finished.
                durable::remove(&self.dir.segment_index(first_block))?;
                rewrite(&self.dir, &segment, pieces)?;
            }
        }
        Ok(())
    }

    fn bytes_to_commit(&self, order: &impl Serialize, annex: &[Block]) -> Result<u64> {
        let order = serde_json::to_vec(order).map_err(|cause| Error::Invalid(cause.to_string()))?;
        let annex: usize = annex.iter().map(|block| block.stored.len()).sum();
        Ok(disk_space::bytes_for_order(&self.cursors)? + (order.len() + annex) as u64)
    }

    fn commit_order(&mut self, type_name: &'static str, order: &impl Serialize, annex: Vec<Block>) -> Result<()> {
        // The order goes into a new segment, so that only closed ones are ever rewritten.
        self.start_segment()?;
        self.append_record(Class::Permanent, type_name, order)?;
        self.append(annex)?;
        self.set_cursor(UNFINISHED.into(), true.into());
        self.commit().map(drop)
    }
}

/// The erasure order, and the free space needed to copy its segments one after another.
fn draft_erasure(ledger: &Ledger, seqs: Ranges, authority: Authority) -> Result<(Erasure, u64)> {
    if let Some(beyond) = seqs.within(&(ledger.record_count()..u64::MAX)).next() {
        return Err(Error::Invalid(format!("the ledger has no record {}", beyond.start)));
    }
    let mut all_erased = ledger.permanent().erased_seqs.clone();
    all_erased.add_all(&seqs);
    // A rewritten body stores every salt, so it is usually larger than the original.
    let (mut bodies, mut growth) = (Vec::new(), BTreeMap::<u64, u64>::new());
    for block in ledger.blocks_holding(&seqs, None) {
        let block = &block?;
        if !block.header().class().is_some_and(Class::is_erasable) {
            let kept = Ranges::from(block.header().seqs());
            return Err(Error::Invalid(format!("seq {kept} holds the ledger's own records, and cannot be erased")));
        }
        let body = ledger.body(block)?.without(&all_erased)?;
        *growth.entry(block.segment).or_default() += (body.len() as u64).saturating_sub(block.frame.stored_len.into());
        bodies.push(NewBody { block: block.header().number, hash: Hash::of(&body) });
    }
    let mut largest_segment = 0;
    for first_block in growth.keys() {
        largest_segment = largest_segment.max(Segment::open(ledger.dir(), *first_block)?.len);
    }
    Ok((Erasure { authority, seqs, bodies }, largest_segment + growth.values().sum::<u64>()))
}

/// A block's body after its erasures. `None` if it has that body already.
fn erased_body(ledger: &Ledger, segment: &Segment, block: &StoredBlock) -> Result<Option<Vec<u8>>> {
    match ordered_hash(ledger, block) {
        Some(hash) if Hash::of(&segment.stored_body(&block.frame)?) != hash => {
            ledger.body(block)?.without(&ledger.permanent().erased_seqs).map(Some)
        }
        _ => Ok(None),
    }
}

fn ordered_hash(ledger: &Ledger, block: &StoredBlock) -> Option<Hash> {
    ledger.rewritten_hashes(block).last().copied()
}

/// The records whose block, rewritten now, would not have the hash in its order: zstd's output may differ between versions.
fn irreproducible_erasures(ledger: &Ledger) -> Result<Ranges> {
    let mut seqs = Ranges::default();
    for number in ledger.permanent().new_bodies.keys() {
        let Some(block) = &ledger.block(*number)?.filter(|block| !ledger.is_pruned(block)) else { continue };
        let changed = erased_body(ledger, &Segment::open(ledger.dir(), block.segment)?, block)?;
        if changed.is_some_and(|body| Some(Hash::of(&body)) != ordered_hash(ledger, block)) {
            ledger.permanent().erased_seqs.within(&block.header().seqs()).for_each(|run| seqs.insert(run));
        }
    }
    Ok(seqs)
}
