//! Reading a ledger that is expected to be intact. Damage to what is read is an error; [`crate::verify`] finds all of it.

mod as_of;
mod headers;
mod tree;

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;

use crate::control::{self, ControlState, Cursors, Predecessor, RemovalOrder, RemovalTarget};
use crate::error::{Error, Result};
use crate::segment::{Form, Frame, Listing, Segment};
use crate::summary::Summary;
use crate::{Body, Class, DataDir, Hash, Header, KeyHistory, Ranges, SignedCheckpoint};
use headers::{Headers, Unit};
pub use tree::BlockTree;

/// How many times to start again, when a removal rewrites the ledger while it is being opened.
const OPEN_RETRIES: usize = 4;
const UNORDERED: &str = "records were removed from it with no signed order";

/// A ledger as of one checkpoint. Its signature, its permanent blocks and the newest segment's headers have been checked.
/// Other headers, and all bodies, are checked when they are read.
#[derive(Clone)]
pub struct Ledger {
    checkpoint: SignedCheckpoint,
    keys: KeyHistory,
    pub(crate) headers: Headers,
    permanent: ControlState,
    /// How many blocks `permanent` was read from. As of an earlier checkpoint, that is more than its size.
    blocks_searched: u64,
    /// The first `seq` of each permanent block and of the block after it. Most runs of pruned blocks start and end there.
    first_seqs: BTreeMap<u64, u64>,
}

/// A block's frame, and the file that it is in.
#[derive(Clone)]
pub struct StoredBlock {
    pub frame: Frame,
    /// The first block of its segment.
    pub segment: u64,
    /// The segment file that it was read from. A removal replaces the file.
    pub inode: u64,
}

impl StoredBlock {
    pub fn header(&self) -> &Header {
        &self.frame.header
    }

    fn in_segment(segment: &Segment, frame: Frame) -> Self {
        Self { frame, segment: segment.first_block, inode: segment.inode }
    }

    fn is_of(&self, class: Option<Class>) -> bool {
        class.is_none() || self.header().class() == class
    }
}

impl Ledger {
    /// Opens the ledger at its newest checkpoint.
    pub fn open(dir: &DataDir) -> Result<Self> {
        if !dir.has(&dir.ledger())? {
            return Err(Error::NoLedger(dir.root().to_owned()));
        }
        let open = || Self::open_at(dir, Listing::require_checkpoint(dir.read_checkpoint())?);
        let mut attempts = std::iter::repeat_with(open).take(1 + OPEN_RETRIES);
        attempts.find(|opened| !matches!(opened, Err(Error::Changed))).unwrap_or(Err(Error::Changed))
    }

    /// Opens the ledger at an earlier checkpoint. Reading records that have been removed since is an error.
    pub fn open_at(dir: &DataDir, checkpoint: SignedCheckpoint) -> Result<Self> {
        let headers = Headers::read_up_to(dir, &checkpoint)?;
        Self::with_permanent_from(0, checkpoint, headers, ControlState::default(), BTreeMap::new())
    }

    /// Reads only the blocks that have been committed since. `None` if anything else has changed, as after a removal:
    /// the caller must then open the ledger again, and discard all that it read from it.
    pub fn caught_up(self) -> Option<Self> {
        let Self { checkpoint: known, keys, mut headers, mut permanent, first_seqs, .. } = self;
        let checkpoint = headers.dir.read_checkpoint().ok().filter(|newest| newest.size >= known.size)?;
        headers.extend_to(&checkpoint).ok()?;
        let orders = permanent.orders.len();
        permanent.keys = Some(keys);
        let ledger = Self::with_permanent_from(known.size, checkpoint, headers, permanent, first_seqs).ok()?;
        (ledger.orders().len() == orders).then_some(ledger)
    }

    /// Whether nothing has been committed since it was read.
    pub fn is_current(&self) -> bool {
        let last = self.last_block();
        self.dir().read_checkpoint().is_ok_and(|newest| newest == self.checkpoint)
            && self.headers.open(last.segment).is_ok_and(|segment| segment.inode == last.inode)
    }

    /// Reads the permanent blocks from `first_block` on, and checks the signature with the keys that they give.
    fn with_permanent_from(
        first_block: u64,
        checkpoint: SignedCheckpoint,
        headers: Headers,
        mut permanent: ControlState,
        mut first_seqs: BTreeMap<u64, u64>,
    ) -> Result<Self> {
        for block in headers.select(Unit::Blocks, first_block..u64::MAX, Some(Class::Permanent), |_| true) {
            let (segment, frame) = headers.locate(&block?)?;
            let header = &frame.header;
            if frame.form != Form::Original {
                return Err(frame.damaged(UNORDERED));
            }
            permanent.read(header, &segment.body(&frame)?).map_err(|cause| frame.damaged(cause))?;
            first_seqs.extend([(header.number, header.first_seq), (header.number + 1, header.seqs().end)]);
        }
        let keys = permanent.keys.take().ok_or_else(|| Error::Damaged("the ledger has no genesis record".into()))?;
        keys.check(&checkpoint).map_err(|cause| Error::Damaged(format!("the ledger's checkpoint {cause}")))?;
        let ledger = Self { blocks_searched: checkpoint.size, checkpoint, keys, headers, permanent, first_seqs };
        let mut new = ledger.headers.newest.iter().rev().take_while(|block| block.header().number >= first_block);
        new.try_for_each(|block| ledger.check_form(&block.frame))?;
        Ok(ledger)
    }

    pub fn dir(&self) -> &DataDir {
        &self.headers.dir
    }

    pub fn origin(&self) -> &str {
        &self.checkpoint.origin
    }

    pub fn checkpoint(&self) -> &SignedCheckpoint {
        &self.checkpoint
    }

    pub fn keys(&self) -> &KeyHistory {
        &self.keys
    }

    pub fn continues(&self) -> Option<&Predecessor> {
        self.permanent.continues.as_ref()
    }

    /// The tree that checkpoints sign.
    pub fn tree(&self) -> BlockTree<'_> {
        BlockTree::new(&self.headers, &self.checkpoint)
    }

    pub fn orders(&self) -> &[RemovalOrder] {
        &self.permanent.orders
    }

    /// Whether an erasure or pruning was ordered at `first_seq` or later.
    pub fn has_removal_since(&self, first_seq: u64) -> bool {
        self.orders().last().is_some_and(|order| order.seq >= first_seq)
    }

    /// The records that orders from `first_seq` on have erased or pruned.
    pub fn removed_since(&self, first_seq: u64) -> Result<Ranges> {
        let (mut removed, mut pruned) = (Ranges::default(), Ranges::default());
        for order in self.orders().iter().filter(|order| order.seq >= first_seq) {
            match &order.removes {
                RemovalTarget::ErasedSeqs(seqs) => removed.add_all(seqs),
                RemovalTarget::PrunedBlocks(numbers) => pruned.add_all(numbers),
            }
        }
        let first_seq_of = |number| match self.first_seqs.get(&number) {
            Some(seq) => Ok(*seq),
            None => self.block(number).map(|block| block.map_or(self.record_count(), |it| it.header().first_seq)),
        };
        for run in pruned.runs() {
            removed.insert(first_seq_of(run.start)?..first_seq_of(run.end)?);
        }
        Ok(removed)
    }

    /// The ledger as it would read if its next record were an order to remove these. Nothing is written.
    pub fn after_removing(&self, removes: RemovalTarget) -> Self {
        let mut after = self.clone();
        match &removes {
            RemovalTarget::ErasedSeqs(seqs) => after.permanent.erased_seqs.add_all(seqs),
            RemovalTarget::PrunedBlocks(numbers) => after.permanent.pruned_blocks.add_all(numbers),
        }
        let (time, authority) = (self.last_block().header().time(), control::Authority::default());
        after.permanent.orders.push(RemovalOrder { seq: self.record_count(), time, authority, removes });
        after
    }

    /// How many records have been committed.
    pub fn record_count(&self) -> u64 {
        self.headers.record_count()
    }

    pub fn last_block(&self) -> &StoredBlock {
        &self.headers.newest[self.headers.newest.len() - 1]
    }

    pub fn block(&self, number: u64) -> Result<Option<StoredBlock>> {
        self.headers.block(Unit::Blocks, number)
    }

    /// The block that holds record `seq`.
    pub fn block_with(&self, seq: u64) -> Result<Option<StoredBlock>> {
        self.headers.block(Unit::Seqs, seq)
    }

    /// The blocks with these numbers, pruned or not, of one class or of all.
    pub fn blocks_in(
        &self,
        numbers: Range<u64>,
        class: Option<Class>,
    ) -> impl DoubleEndedIterator<Item = Result<StoredBlock>> {
        self.headers.select(Unit::Blocks, numbers, class, |_| true)
    }

    /// The blocks of one class that have not been pruned. The headers of other classes are not read.
    pub fn blocks_of(&self, class: Class) -> impl DoubleEndedIterator<Item = Result<StoredBlock>> {
        self.blocks_since(0, class)
    }

    /// As [`Self::blocks_of`], from the block that holds record `seq` on.
    pub fn blocks_since(&self, seq: u64, class: Class) -> impl DoubleEndedIterator<Item = Result<StoredBlock>> {
        self.unpruned(seq..u64::MAX, Some(class))
    }

    /// The blocks that hold any of `seqs` and have not been pruned, of one class or of all.
    pub fn blocks_holding(&self, seqs: &Ranges, class: Option<Class>) -> impl Iterator<Item = Result<StoredBlock>> {
        let mut last = None;
        let blocks = seqs.runs().flat_map(move |run| self.unpruned(run, class));
        blocks.filter(move |block| match block {
            Ok(block) => last.replace(block.header().number) != last,
            Err(_) => true,
        })
    }

    fn unpruned(&self, seqs: Range<u64>, class: Option<Class>) -> impl DoubleEndedIterator<Item = Result<StoredBlock>> {
        let may_have_any = move |summary: &Summary| {
            let pruned: u64 = self.permanent.pruned_blocks.within(&summary.blocks).map(|run| run.end - run.start).sum();
            let prunable = summary.blocks.end - summary.blocks.start - summary.classes[Class::Permanent as usize].0;
            class.is_none_or(|class| class == Class::Permanent) || pruned < prunable
        };
        let blocks = self.headers.select(Unit::Seqs, seqs, class, may_have_any);
        blocks.filter(move |block| !block.as_ref().is_ok_and(|block| self.is_pruned(block)))
    }

    /// The first block that was sealed at or after `time`.
    pub fn first_block_since(&self, time: Timestamp) -> Result<Option<StoredBlock>> {
        let closed = &self.headers.closed;
        let earlier = closed.partition_point(|it| i128::from(it.summary.last_time_ns) < time.as_nanosecond());
        let first_block = closed[..earlier].last().map_or(0, |it| it.summary.blocks.end);
        let mut later = self.blocks_in(first_block..u64::MAX, None);
        later.find(|block| !block.as_ref().is_ok_and(|block| block.header().time() < time)).transpose()
    }

    /// A range that includes the `seq`s of these blocks. It reads no header, so it may extend to the ends of their segments.
    pub fn seqs_around(&self, numbers: Range<u64>) -> Range<u64> {
        let around = |number: u64| match self.headers.closed_with(number) {
            Some(closed) => closed.summary.seqs.clone(),
            None => {
                let block = self.headers.newest.get((number - self.headers.newest_segment()) as usize);
                block.map_or(0..self.record_count(), |block| block.header().seqs())
            }
        };
        around(numbers.start).start..around(numbers.end.saturating_sub(1)).end
    }

    /// The numbers of each segment's blocks.
    pub fn segments(&self) -> impl Iterator<Item = Range<u64>> {
        let closed = self.headers.closed.iter().map(|segment| segment.summary.blocks.clone());
        closed.chain(std::iter::once(self.headers.newest_segment()..self.checkpoint.size))
    }

    /// The blocks of a segment, as its file has them now. It is an error if any has a removal that this ledger does not order.
    pub fn blocks_of_segment(&self, first_block: u64) -> Result<Vec<StoredBlock>> {
        let closed = self.headers.closed_with(first_block);
        let blocks = closed.map_or_else(|| Ok(self.headers.newest.clone()), |it| self.headers.scan(&it.summary))?;
        blocks.iter().try_for_each(|block| self.check_form(&block.frame))?;
        Ok(blocks)
    }

    /// Whether an order prunes the block, even if its body is still on disk.
    pub fn is_pruned(&self, block: &StoredBlock) -> bool {
        block.header().class() != Some(Class::Permanent) && self.permanent.pruned_blocks.contains(block.header().number)
    }

    /// A block's records. Those that an order removes read as erased, even if their text is still on disk.
    pub fn read(&self, block: &StoredBlock) -> Result<Body> {
        if self.is_pruned(block) {
            return Ok(Body::default());
        }
        let mut body = self.body(block)?;
        if block.header().class().is_some_and(Class::is_erasable) {
            body.forget(&self.permanent.erased_seqs);
        }
        Ok(body)
    }

    /// Every record of one type, with the header of its block, oldest first.
    pub fn collect<T: serde::de::DeserializeOwned>(
        &self,
        class: Class,
        type_name: &str,
    ) -> Result<Vec<(u64, Header, T)>> {
        let mut found = Vec::new();
        for block in self.blocks_of(class) {
            let block = block?;
            for record in self.read(&block)?.records() {
                found.extend(record.parse(type_name)?.map(|value| (record.seq, block.header().clone(), value)));
            }
        }
        Ok(found)
    }

    /// Visits the records of one class that are among `seqs`, oldest first. It reads only their blocks.
    pub fn for_each_record(
        &self,
        class: Class,
        seqs: &Ranges,
        mut visit: impl FnMut(crate::Record) -> Result<()>,
    ) -> Result<()> {
        for block in self.blocks_holding(seqs, Some(class)) {
            self.read(&block?)?.records().filter(|record| seqs.contains(record.seq)).try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// The current cursors.
    pub fn cursors(&self) -> Result<Cursors> {
        let mut cursors = Cursors::new();
        for block in self.headers.newest.iter().filter(|block| block.is_of(Some(Class::State))) {
            control::apply_cursors(&mut cursors, &self.read(block)?)?;
        }
        Ok(cursors)
    }

    /// Every value that the cursors of these names have had, except in pruned blocks.
    pub fn cursor_history(&self, names: &[String]) -> Result<Vec<serde_json::Value>> {
        let mut values = Vec::new();
        for block in self.blocks_of(Class::State) {
            for record in self.body(&block?)?.records() {
                let cursor = record.parse::<control::Cursor>(control::CURSOR)?;
                values.extend(cursor.filter(|it| names.contains(&it.name) && !it.value.is_null()).map(|it| it.value));
            }
        }
        Ok(values)
    }

    /// The hashes that erasure orders gave a block's body, oldest first.
    pub fn rewritten_hashes(&self, block: &StoredBlock) -> &[Hash] {
        self.permanent.new_bodies.get(&block.header().number).map_or(&[], Vec::as_slice)
    }

    #[cfg(feature = "write")]
    pub(crate) fn permanent(&self) -> &ControlState {
        &self.permanent
    }

    pub(crate) fn body(&self, block: &StoredBlock) -> Result<Body> {
        let (segment, frame) = self.headers.locate(block)?;
        self.check_form(&frame)?;
        let stored = segment.stored_body(&frame)?;
        let body = frame.open_body(&stored).map_err(|cause| frame.damaged(cause))?;
        if frame.form == Form::Erased
            && !(self.permanent.authorizes_body(frame.header.number, &Hash::of(&stored))
                && body.erased_seqs().without(&self.permanent.erased_seqs).is_empty())
        {
            return Err(self.unordered_removal(&frame));
        }
        Ok(body)
    }

    /// Passes unless the block was erased or pruned with no order.
    fn check_form(&self, frame: &Frame) -> Result<()> {
        let (class, number) = (frame.header.class(), frame.header.number);
        let is_authorized = match frame.form {
            Form::Original => true,
            Form::Erased => class.is_some_and(Class::is_erasable) && self.permanent.new_bodies.contains_key(&number),
            Form::Pruned => class != Some(Class::Permanent) && self.permanent.pruned_blocks.contains(number),
        };
        if is_authorized { Ok(()) } else { Err(self.unordered_removal(frame)) }
    }

    /// The order may have been committed, and carried out, since this ledger's checkpoint.
    fn unordered_removal(&self, frame: &Frame) -> Error {
        match self.dir().read_checkpoint() {
            Ok(newest) if newest.size > self.blocks_searched => Error::Changed,
            _ => frame.damaged(UNORDERED),
        }
    }
}
