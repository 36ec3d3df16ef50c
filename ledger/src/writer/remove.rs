//! Erasing records and pruning blocks: first the signed order, then the rewriting, which can be done again after a crash.

use std::io::{self, Write};

use serde::Serialize;

use super::Writer;
use crate::acts::{self, Authority, Erasure, NewBody, Pruning};
use crate::durable::{self, Access};
use crate::error::{Error, Result};
use crate::segment::{Form, Frame, Segment};
use crate::{Class, Hash, Ledger, Ranges, StoredBlock};

const UNFINISHED: &str = "ledger/removal-unfinished";

impl Writer {
    /// Commits the order to erase records. [`Self::carry_out_orders`] then takes their text off the disk.
    pub fn order_erasure(&mut self, seqs: Ranges, authority: Authority) -> Result<()> {
        let ledger = Ledger::open(&self.dir)?;
        if let Some(beyond) = seqs.within(&(ledger.record_count()..u64::MAX)).next() {
            return Err(Error::Invalid(format!("the ledger has no record {}", beyond.start)));
        }
        let mut all_erased = ledger.permanent().erased_seqs.clone();
        all_erased.add_all(&seqs);
        let mut bodies = Vec::new();
        for block in ledger.blocks().iter().filter(|it| seqs.overlaps(&it.header().seqs()) && !ledger.is_pruned(it)) {
            if !block.header().class().is_some_and(Class::is_erasable) {
                let kept = Ranges::from(block.header().seqs());
                return Err(Error::Invalid(format!(
                    "seq {kept} is the ledger's own bookkeeping, and cannot be erased"
                )));
            }
            let hash = Hash::of(&ledger.body(block)?.without(&all_erased)?);
            bodies.push(NewBody { block: block.header().number, hash });
        }
        self.commit_order(acts::ERASURE, &Erasure { authority, seqs, bodies })
    }

    /// Commits the order to drop the bodies of blocks.
    pub fn order_pruning(&mut self, blocks: Ranges, authority: Authority) -> Result<()> {
        let ledger = Ledger::open(&self.dir)?;
        let permanent = ledger.blocks_of(Class::Permanent).any(|block| blocks.contains(block.header().number));
        if permanent || blocks.overlaps(&(ledger.checkpoint().size..u64::MAX)) {
            return Err(Error::Invalid("only committed blocks that are not permanent can be pruned".into()));
        }
        self.commit_order(acts::PRUNING, &Pruning { authority, blocks })
    }

    /// Whether an order has been committed, and [`Self::finish_removal`] not yet called.
    pub fn has_unfinished_removal(&self) -> bool {
        self.marks.contains_key(UNFINISHED)
    }

    /// Rewrites every segment that still holds what an order removes, and empties the quarantine, which may hold copies.
    pub fn carry_out_orders(&mut self) -> Result<()> {
        let mut ledger = Ledger::open(&self.dir)?;
        let unrepeatable = unrepeatable_erasures(&ledger)?;
        if !unrepeatable.is_empty() {
            let reason = "an interrupted erasure, ordered again because this version compresses differently".into();
            self.order_erasure(unrepeatable, Authority { by: "tollbook".into(), reason })?;
            ledger = Ledger::open(&self.dir)?;
        }
        for blocks in ledger.blocks().chunk_by(|a, b| a.segment == b.segment) {
            let segment = Segment::open(&self.dir, blocks[0].segment)?;
            let changes = blocks.iter().map(|block| change(&ledger, &segment, block)).collect::<Result<Vec<_>>>()?;
            if changes.iter().any(Option::is_some) {
                let draft = self.dir.scratch().join("rewritten");
                let fill = |file: &mut std::fs::File| rewrite(&segment, blocks, &changes, file);
                durable::replace_via(&draft, &segment.path, Access::Shared, fill)?;
            }
        }
        durable::remove(&self.dir.quarantine())
    }

    /// Records that the removal has reached everything derived from the ledger too.
    pub fn finish_removal(&mut self) -> Result<()> {
        self.set_mark(UNFINISHED.into(), serde_json::Value::Null);
        self.commit().map(drop)
    }

    fn commit_order(&mut self, type_name: &'static str, order: &impl Serialize) -> Result<()> {
        // The order goes into a new segment, so that only closed ones are ever rewritten.
        self.close_segment()?;
        self.append_record(Class::Permanent, type_name, order)?;
        self.set_mark(UNFINISHED.into(), true.into());
        self.commit().map(drop)
    }
}

/// The form and body that orders give a block, where it does not have them yet.
fn change(ledger: &Ledger, segment: &Segment, block: &StoredBlock) -> Result<Option<(Form, Vec<u8>)>> {
    if ledger.is_pruned(block) {
        return Ok((block.frame.form != Form::Pruned).then(|| (Form::Pruned, Vec::new())));
    }
    match ordered_hash(ledger, block) {
        Some(hash) if Hash::of(&segment.stored_body(&block.frame)?) != hash => {
            Ok(Some((Form::Erased, ledger.body(block)?.without(&ledger.permanent().erased_seqs)?)))
        }
        _ => Ok(None),
    }
}

fn ordered_hash(ledger: &Ledger, block: &StoredBlock) -> Option<Hash> {
    ledger.permanent().new_bodies.get(&block.header().number)?.last().copied()
}

/// The records whose block, rewritten now, would not have the hash in its order: zstd's output may differ between versions.
fn unrepeatable_erasures(ledger: &Ledger) -> Result<Ranges> {
    let mut seqs = Ranges::default();
    for block in ledger.blocks().iter().filter(|it| ordered_hash(ledger, it).is_some() && !ledger.is_pruned(it)) {
        let changed = change(ledger, &Segment::open(ledger.dir(), block.segment)?, block)?;
        if changed.is_some_and(|(_, body)| Some(Hash::of(&body)) != ordered_hash(ledger, block)) {
            ledger.permanent().erased_seqs.within(&block.header().seqs()).for_each(|run| seqs.insert(run));
        }
    }
    Ok(seqs)
}

fn rewrite(
    segment: &Segment,
    blocks: &[StoredBlock],
    changes: &[Option<(Form, Vec<u8>)>],
    out: &mut impl Write,
) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 20, out);
    for (StoredBlock { frame, .. }, change) in blocks.iter().zip(changes) {
        match change {
            Some((form, body)) => {
                out.write_all(&Frame::prefix(&frame.header, *form, body.len() as u32))?;
                out.write_all(body)?;
            }
            None => drop(io::copy(&mut segment.span(frame.offset, frame.end()), &mut out)?),
        }
    }
    out.flush()
}
