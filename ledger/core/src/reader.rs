//! Reading a ledger that is expected to be intact. The first damage is an error; [`crate::verify`] reports it all.

use crate::control::{self, ControlState, Cursors, Predecessor, RemovalOrder, RemovalTarget, SealedFile};
use crate::error::{Error, Result};
use crate::header::{FORMAT_VERSION, tree_leaf};
use crate::merkle::{Rfc6962, Tree};
use crate::remote::Source;
use crate::segment::{Form, Frame, Listing, Segment};
use crate::{Body, Class, DataDir, Hash, Header, KeyHistory, Ranges, SignedCheckpoint};

/// A ledger as of one checkpoint, whose signature and headers have been checked. A body is checked when it is read.
#[derive(Clone)]
pub struct Ledger {
    dir: DataDir,
    checkpoint: SignedCheckpoint,
    keys: KeyHistory,
    blocks: Vec<StoredBlock>,
    tree: Tree<Rfc6962>,
    permanent: ControlState,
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
}

impl Ledger {
    /// Opens the ledger at its newest checkpoint.
    pub fn open(dir: &DataDir) -> Result<Self> {
        loop {
            let listing = Listing::of(dir)?;
            let checkpoint = Listing::require_checkpoint(listing.checkpoint)?;
            let (tree, permanent) = (Tree::new(Vec::new()), ControlState::default());
            let ledger = Self::extend(dir.clone(), checkpoint, &listing.segments, Vec::new(), tree, permanent)?;
            let Some(unordered) = ledger.blocks.iter().find(|block| !ledger.removal_is_authorized(&block.frame)) else {
                return Ok(ledger);
            };
            // The order may have been committed, and carried out, since the checkpoint was read.
            if dir.read_checkpoint().ok().is_none_or(|newest| newest.size <= ledger.checkpoint.size) {
                return Err(unordered.frame.damaged("records were removed from it with no signed order"));
            }
        }
    }

    /// Opens the ledger at an earlier checkpoint. It is an error if records have been removed since.
    pub fn open_at(dir: &DataDir, checkpoint: SignedCheckpoint) -> Result<Self> {
        let (segments, tree) = (Listing::of(dir)?.segments, Tree::new(Vec::new()));
        let ledger = Self::extend(dir.clone(), checkpoint, &segments, Vec::new(), tree, ControlState::default())?;
        if ledger.blocks.iter().all(|block| ledger.removal_is_authorized(&block.frame)) {
            Ok(ledger)
        } else {
            Err(Error::Changed)
        }
    }

    /// Reads only the blocks that have been committed since. `None` if anything else has changed, as after a removal:
    /// the caller must then open the ledger again, and discard all that it read from it.
    pub fn caught_up(mut self) -> Option<Self> {
        let listing = Listing::of(&self.dir).ok()?;
        let (checkpoint, known, orders) = (listing.checkpoint.ok()?, self.blocks.len(), self.orders().len());
        if checkpoint.size < self.checkpoint.size || !self.segments_are_unchanged() {
            return None;
        }
        self.permanent.keys = Some(self.keys);
        let ledger =
            Self::extend(self.dir, checkpoint, &listing.segments, self.blocks, self.tree, self.permanent).ok()?;
        let is_whole = ledger.blocks[known..].iter().all(|block| block.frame.form == Form::Original);
        (is_whole && ledger.orders().len() == orders).then_some(ledger)
    }

    /// Whether the folder is unchanged since it was read.
    pub fn is_current(&self) -> bool {
        self.dir.read_checkpoint().is_ok_and(|newest| newest == self.checkpoint) && self.segments_are_unchanged()
    }

    /// Whether no segment file has been replaced. A removal does that some time after its order is committed.
    fn segments_are_unchanged(&self) -> bool {
        let mut rest = &self.blocks[..];
        while let Some(first) = rest.first() {
            if !Segment::open(&self.dir, first.segment).is_ok_and(|found| found.inode == first.inode) {
                return false;
            }
            rest = &rest[rest.partition_point(|block| block.segment == first.segment)..];
        }
        true
    }

    /// Reads from the end of `blocks` up to the checkpoint. `tree` and `permanent` are the state after those blocks.
    fn extend(
        dir: DataDir,
        checkpoint: SignedCheckpoint,
        segments: &[u64],
        mut blocks: Vec<StoredBlock>,
        mut tree: Tree<Rfc6962>,
        mut permanent: ControlState,
    ) -> Result<Self> {
        let known = blocks.len();
        let (open_segment, end) = blocks.last().map_or((0, 0), |last| (last.segment, last.frame.end()));
        for first_block in segments.iter().filter(|first| (open_segment..checkpoint.size).contains(first)) {
            let segment = Segment::open_from(&dir, *first_block, Source::Index)?;
            let mut offset = if *first_block == open_segment { end } else { 0 };
            while (blocks.len() as u64) < checkpoint.size
                && let Some(frame) = segment.frame_at(offset)?
                && frame.header.number == blocks.len() as u64
            {
                if frame.header.first_seq != blocks.last().map_or(0, |last| last.header().seqs().end) {
                    return Err(frame.damaged("its records are not numbered on from the block before"));
                }
                if frame.header.version == FORMAT_VERSION && frame.header.class() == Some(Class::Permanent) {
                    permanent.read(&frame.header, &segment.body(&frame)?).map_err(|cause| frame.damaged(cause))?;
                }
                offset = frame.end();
                tree.push(tree_leaf(&frame.header_hash));
                blocks.push(StoredBlock { frame, segment: *first_block, inode: segment.inode });
            }
        }
        if (blocks.len() as u64) < checkpoint.size {
            return Err(Error::Damaged(format!("block {} of the ledger is missing or damaged", blocks.len())));
        }
        if tree.root_at(checkpoint.size) != Some(checkpoint.root) {
            return Err(Error::Damaged("the ledger's blocks are not those that its checkpoint signs".into()));
        }
        if let Some(newer) = blocks[known..].iter().find(|block| block.header().version != FORMAT_VERSION) {
            return Err(Error::NewerFormat(newer.header().version));
        }
        let keys = permanent.keys.take().ok_or_else(|| Error::Damaged("the ledger has no genesis record".into()))?;
        keys.check(&checkpoint).map_err(|cause| Error::Damaged(format!("the ledger's checkpoint {cause}")))?;
        Ok(Self { dir, checkpoint, keys, blocks, tree, permanent })
    }

    pub fn dir(&self) -> &DataDir {
        &self.dir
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
    pub fn tree(&self) -> &Tree<Rfc6962> {
        &self.tree
    }

    pub fn orders(&self) -> &[RemovalOrder] {
        &self.permanent.orders
    }

    /// The records that orders from `first_seq` on have erased or pruned.
    pub fn removed_since(&self, first_seq: u64) -> Ranges {
        let mut removed = Ranges::default();
        for order in self.orders().iter().filter(|order| order.seq >= first_seq) {
            match &order.removes {
                RemovalTarget::ErasedSeqs(seqs) => removed.add_all(seqs),
                RemovalTarget::PrunedBlocks(numbers) => {
                    let blocks = numbers.runs().flat_map(|run| &self.blocks[run.start as usize..run.end as usize]);
                    blocks.for_each(|block| removed.insert(block.header().seqs()));
                }
            }
        }
        removed
    }

    /// How many records have been committed.
    pub fn record_count(&self) -> u64 {
        self.blocks.last().map_or(0, |last| last.header().seqs().end)
    }

    /// Every block, pruned or not, by number.
    pub fn blocks(&self) -> &[StoredBlock] {
        &self.blocks
    }

    /// The blocks of one class that have not been pruned.
    pub fn blocks_of(&self, class: Class) -> impl DoubleEndedIterator<Item = &StoredBlock> {
        self.blocks_since(0, class)
    }

    /// As [`Self::blocks_of`], from the block that holds record `seq` on.
    pub fn blocks_since(&self, seq: u64, class: Class) -> impl DoubleEndedIterator<Item = &StoredBlock> {
        let later = &self.blocks[self.blocks.partition_point(|block| block.header().seqs().end <= seq)..];
        later.iter().filter(move |block| block.header().class() == Some(class) && !self.is_pruned(block))
    }

    /// The block that holds record `seq`.
    pub fn block_with(&self, seq: u64) -> Option<&StoredBlock> {
        self.blocks.get(self.blocks.partition_point(|block| block.header().seqs().end <= seq))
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
    ) -> Result<Vec<(u64, &Header, T)>> {
        let mut found = Vec::new();
        for block in self.blocks_of(class) {
            for record in self.read(block)?.records() {
                found.extend(record.parse(type_name)?.map(|value| (record.seq, block.header(), value)));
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
        for block in self.blocks_of(class).filter(|block| seqs.overlaps(&block.header().seqs())) {
            self.read(block)?.records().filter(|record| seqs.contains(record.seq)).try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// The files of the newest manifest.
    pub fn snapshot_files(&self) -> Result<Vec<SealedFile>> {
        let newest = self.blocks.iter().rfind(|block| block.header().class() == Some(Class::Manifest));
        newest.map_or(Ok(Vec::new()), |block| control::sealed_files(&block.frame, &self.read(block)?))
    }

    /// The current cursors.
    pub fn cursors(&self) -> Result<Cursors> {
        let newest_segment = self.blocks.last().map_or(0, |last| last.segment);
        let mut cursors = Cursors::new();
        for block in self.blocks_of(Class::State).filter(|block| block.segment == newest_segment) {
            control::apply_cursors(&mut cursors, &self.body(block)?)?;
        }
        Ok(cursors)
    }

    /// Every value that the cursors of these names have had, except in pruned blocks.
    pub fn cursor_history(&self, names: &[String]) -> Result<Vec<serde_json::Value>> {
        let mut values = Vec::new();
        for block in self.blocks_of(Class::State) {
            for record in self.body(block)?.records() {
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
        let (segment, frame) = (Segment::open_from(&self.dir, block.segment, Source::Index)?, &block.frame);
        if segment.inode != block.inode {
            return Err(Error::Changed);
        }
        let stored = segment.stored_body(frame)?;
        let body = frame.open_body(&stored).map_err(|cause| frame.damaged(cause))?;
        if frame.form == Form::Erased
            && !(self.permanent.authorizes_body(frame.header.number, &Hash::of(&stored))
                && body.erased_seqs().without(&self.permanent.erased_seqs).is_empty())
        {
            return Err(frame.damaged("records were removed from it with no signed order"));
        }
        Ok(body)
    }

    fn removal_is_authorized(&self, frame: &Frame) -> bool {
        let (class, number) = (frame.header.class(), frame.header.number);
        match frame.form {
            Form::Original => true,
            Form::Erased => class.is_some_and(Class::is_erasable) && self.permanent.new_bodies.contains_key(&number),
            Form::Pruned => class != Some(Class::Permanent) && self.permanent.pruned_blocks.contains(number),
        }
    }
}
