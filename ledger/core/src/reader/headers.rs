//! Finding blocks. The newest segment's are held. A closed segment's are read on demand, and checked against its summary.

use std::collections::VecDeque;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::StoredBlock;
use crate::error::{Error, Result};
use crate::index::{self, Indexer};
use crate::merkle::Frontier;
use crate::remote::Source;
use crate::segment::{Frame, Segment};
use crate::storage::Span;
use crate::summary::{CLASSES, Summarizer, Summary};
use crate::{Checkpoint, Class, DataDir, Hash};

/// The cache of closed segments' blocks holds up to this many lists. Apart from the last one used, they take 16 MB at most.
const CACHED_LISTS: usize = 64;
const CACHED_BLOCKS: usize = 65_536;

#[derive(Clone)]
pub(crate) struct Headers {
    pub dir: DataDir,
    pub closed: Arc<Vec<ClosedSegment>>,
    /// How many of them `index/summaries` listed.
    pub listed: usize,
    pub newest: Vec<StoredBlock>,
    pub indexer: Indexer,
    /// The most recently used first.
    cache: Arc<Mutex<VecDeque<Cached>>>,
}

#[derive(Clone)]
pub(crate) struct ClosedSegment {
    pub summary: Summary,
    /// Its index, if the folder has no file for it.
    pub unsaved_index: Option<Arc<[u8]>>,
}

struct Cached {
    summary: Summary,
    class: Option<Class>,
    blocks: Arc<[StoredBlock]>,
}

/// What a range of numbers counts.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Blocks,
    Seqs,
}

impl Headers {
    /// Reads and checks the headers that `checkpoint` covers, skipping those that the index can stand for.
    pub(super) fn read_up_to(dir: &DataDir, checkpoint: &Checkpoint) -> Result<Self> {
        let listed = Some(index::read_summaries(dir, checkpoint.size)).filter(|listed| !listed.is_empty());
        let indexed = listed.and_then(|listed| Self::read(dir, listed, checkpoint).ok());
        indexed.map_or_else(|| Self::read(dir, Vec::new(), checkpoint), Ok)
    }

    /// Reads and checks the headers that follow the segments of `listed`, and checks that the ledger seals `listed`.
    fn read(dir: &DataDir, listed: Vec<Summary>, checkpoint: &Checkpoint) -> Result<Self> {
        let closed: Vec<_> = listed.into_iter().map(|summary| ClosedSegment { summary, unsaved_index: None }).collect();
        let mut headers = Self {
            dir: dir.clone(),
            listed: closed.len(),
            closed: closed.into(),
            newest: Vec::new(),
            indexer: Indexer::default(),
            cache: Arc::default(),
        };
        if headers.listed == 0 {
            return headers.extend_to(checkpoint).map(|()| headers);
        }
        let first_block = headers.newest_segment();
        let segment = headers.open(first_block)?;
        let state = segment.opening_state(&segment.frame_at(0)?.ok_or_else(|| Error::missing_block(first_block))?)?;
        let tree = Frontier::resume(first_block, state.tree).ok_or_else(|| Error::missing_block(first_block))?;
        headers.indexer = Indexer::after(tree);
        headers.extend_to(checkpoint)?;
        // The signed root now vouches for the newest segment's headers, and so for its state record.
        let state = headers.open(headers.newest_segment())?.opening_state(&headers.newest[0].frame)?;
        if state.summaries != Some(headers.summaries_hash()) {
            return Err(Error::Damaged("the index's summaries are not those that the ledger seals".into()));
        }
        Ok(headers)
    }

    /// Reads on to the checkpoint's size, and checks its root.
    pub(super) fn extend_to(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let mut segment = self.open(self.newest_segment())?;
        if self.newest.last().is_some_and(|last| last.inode != segment.inode) {
            return Err(Error::Changed);
        }
        let mut newer_format = None;
        while self.size() < checkpoint.size {
            let offset = self.newest.last().map_or(0, |last| last.frame.end());
            match segment.frame_at(offset)?.filter(|frame| frame.header.number == self.size()) {
                Some(frame) if frame.header.first_seq != self.record_count() => {
                    return Err(frame.damaged("its records are not numbered on from the block before"));
                }
                Some(frame) => {
                    newer_format =
                        newer_format.or(Some(frame.header.version).filter(|_| !frame.header.has_known_format()));
                    self.indexer.add(&frame);
                    self.newest.push(StoredBlock::in_segment(&segment, frame));
                }
                None if self.newest.is_empty() => return Err(Error::missing_block(self.size())),
                None => {
                    self.close_newest();
                    segment = self.open(self.size())?;
                }
            }
        }
        if self.indexer.tree.root() != Some(checkpoint.root) {
            return Err(Error::Damaged("the ledger's blocks are not those that its checkpoint signs".into()));
        }
        newer_format.map_or(Ok(()), |version| Err(Error::NewerFormat(version)))
    }

    fn close_newest(&mut self) {
        let (summary, index) = self.indexer.finish();
        let is_saved = self.dir.has(&self.dir.segment_index(summary.blocks.start)).unwrap_or(false);
        Arc::make_mut(&mut self.closed)
            .push(ClosedSegment { summary, unsaved_index: (!is_saved).then(|| index.into()) });
        self.newest.clear();
    }

    pub(super) fn size(&self) -> u64 {
        self.indexer.tree.size()
    }

    pub(super) fn record_count(&self) -> u64 {
        let in_closed = || self.closed.last().map_or(0, |last| last.summary.seqs.end);
        self.newest.last().map_or_else(in_closed, |last| last.header().seqs().end)
    }

    /// The first block of the newest segment.
    pub(super) fn newest_segment(&self) -> u64 {
        self.closed.last().map_or(0, |last| last.summary.blocks.end)
    }

    /// The closed segment that holds block `number`.
    pub(super) fn closed_with(&self, number: u64) -> Option<&ClosedSegment> {
        self.closed.get(self.closed.partition_point(|segment| segment.summary.blocks.end <= number))
    }

    /// What the newest segment's state record should seal.
    pub(crate) fn summaries_hash(&self) -> Hash {
        self.closed.iter().fold(Hash::default(), |earlier, segment| segment.summary.chained_to(earlier))
    }

    /// The blocks that overlap `range`, of one class or of all. It skips the closed segments that are not `is_wanted`.
    pub(super) fn select(
        &self,
        unit: Unit,
        range: Range<u64>,
        class: Option<Class>,
        is_wanted: impl Fn(&Summary) -> bool,
    ) -> impl DoubleEndedIterator<Item = Result<StoredBlock>> {
        let newest = self.newest[overlapping(&self.newest, &range, |block| unit.of_block(block))].iter();
        let closed = self.closed[overlapping(&self.closed, &range, |segment| unit.of_segment(&segment.summary))].iter();
        let has_class =
            move |summary: &Summary| class.is_none_or(|class| summary.classes[(class as usize).min(CLASSES - 1)].0 > 0);
        let blocks_of = move |segment: &ClosedSegment| {
            let (blocks, failure) = match self.load(segment, class) {
                Ok(blocks) => (blocks, None),
                Err(cause) => (Arc::default(), Some(Err(cause))),
            };
            overlapping(&blocks, &range, |block| unit.of_block(block))
                .map(move |at| Ok(blocks[at].clone()))
                .chain(failure)
        };
        closed
            .filter(move |segment| has_class(&segment.summary) && is_wanted(&segment.summary))
            .flat_map(blocks_of)
            .chain(newest.filter(move |block| block.is_of(class)).cloned().map(Ok))
    }

    pub(super) fn block(&self, unit: Unit, number: u64) -> Result<Option<StoredBlock>> {
        self.select(unit, number..number.saturating_add(1), None, |_| true).next().transpose()
    }

    /// Opens a block's segment. If a removal has replaced that file, the frame is found again.
    pub(super) fn locate(&self, block: &StoredBlock) -> Result<(Segment, Frame)> {
        let segment = self.open(block.segment)?;
        if segment.inode == block.inode {
            return Ok((segment, block.frame.clone()));
        }
        let is_stale = |cached: &StoredBlock| cached.segment == block.segment && cached.inode != segment.inode;
        self.cache().retain(|cached| !cached.blocks.first().is_some_and(is_stale));
        let number = block.header().number;
        let moved =
            self.select(Unit::Blocks, number..number + 1, block.header().class(), |_| true).next().transpose()?;
        moved.filter(|moved| moved.inode == segment.inode).map(|moved| (segment, moved.frame)).ok_or(Error::Changed)
    }

    /// A closed segment's index, from `offset` on.
    pub(super) fn index_from<'s>(&self, segment: &'s ClosedSegment, offset: u64) -> Option<Box<dyn Read + 's>> {
        Some(match &segment.unsaved_index {
            Some(bytes) => Box::new(bytes.get(usize::try_from(offset).ok()?..)?),
            None => {
                let file = self.dir.open(&self.dir.segment_index(segment.summary.blocks.start)).ok()?;
                Box::new(Span::new(Box::new(file), offset..u64::MAX))
            }
        })
    }

    fn load(&self, closed: &ClosedSegment, class: Option<Class>) -> Result<Arc<[StoredBlock]>> {
        let summary = &closed.summary;
        let cached = {
            let mut cache = self.cache();
            let found = cache.iter().position(|cached| cached.class == class && cached.summary == *summary);
            found.and_then(|at| cache.remove(at)).map(|cached| {
                let blocks = cached.blocks.clone();
                cache.push_front(cached);
                blocks
            })
        };
        if let Some(blocks) = cached {
            return Ok(blocks);
        }
        let indexed = class.and_then(|class| self.read_class(closed, class));
        let mut blocks = indexed.map_or_else(|| self.scan(summary), Ok)?;
        blocks.retain(|block| block.is_of(class));
        if let Some(newer) = blocks.iter().find(|block| !block.header().has_known_format()) {
            return Err(Error::NewerFormat(newer.header().version));
        }
        let blocks: Arc<[StoredBlock]> = blocks.into();
        let mut cache = self.cache();
        let totals = cache.iter().take(CACHED_LISTS - 1).scan(0, |total, cached| {
            *total += cached.blocks.len();
            Some(*total)
        });
        let kept = totals.take_while(|total| *total <= CACHED_BLOCKS).count();
        cache.truncate(kept);
        cache.push_front(Cached { summary: summary.clone(), class, blocks: blocks.clone() });
        Ok(blocks)
    }

    /// Reads the frames at the index's offsets. `None` unless they are exactly those that the summary seals.
    fn read_class(&self, closed: &ClosedSegment, class: Class) -> Option<Vec<StoredBlock>> {
        let (summary, class_index) = (&closed.summary, (class as usize).min(CLASSES - 1));
        let mut offsets = BufReader::new(self.index_from(closed, index::section_start(summary, class_index))?);
        let segment = self.open(summary.blocks.start).ok()?;
        let next = |_| {
            let offset = u32::from_be_bytes(index::read_array(&mut offsets)?);
            Some(StoredBlock::in_segment(&segment, segment.frame_at(offset.into()).ok()??))
        };
        let blocks: Vec<_> = (0..summary.classes[class_index].0).map(next).collect::<Option<_>>()?;
        (summarize(&blocks).classes[class_index] == summary.classes[class_index]).then_some(blocks)
    }

    /// Reads all of a closed segment's frames, with no help from its index.
    pub(crate) fn scan(&self, summary: &Summary) -> Result<Vec<StoredBlock>> {
        let segment = self.open(summary.blocks.start)?;
        let mut blocks = Vec::<StoredBlock>::new();
        for number in summary.blocks.clone() {
            let offset = blocks.last().map_or(0, |last| last.frame.end());
            let Some(frame) = segment.frame_at(offset)?.filter(|frame| frame.header.number == number) else {
                // On a full disk a removal frees the old file's bytes while it is still open here.
                let was_replaced = self.open(segment.first_block)?.inode != segment.inode;
                return Err(if was_replaced { Error::Changed } else { Error::missing_block(number) });
            };
            blocks.push(StoredBlock::in_segment(&segment, frame));
        }
        if summarize(&blocks) != *summary {
            let name = self.dir.name_of(&segment.path);
            return Err(Error::Damaged(format!(
                "the blocks in {name} are not those that the ledger's checkpoint signs"
            )));
        }
        Ok(blocks)
    }

    pub(super) fn open(&self, first_block: u64) -> Result<Segment> {
        Segment::open_from(&self.dir, first_block, Source::Index)
            .map_err(|cause| if cause.is_not_found() { Error::missing_block(first_block) } else { cause })
    }

    fn cache(&self) -> MutexGuard<'_, VecDeque<Cached>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Unit {
    fn of_block(self, block: &StoredBlock) -> Range<u64> {
        match self {
            Self::Blocks => block.header().number..block.header().number + 1,
            Self::Seqs => block.header().seqs(),
        }
    }

    fn of_segment(self, summary: &Summary) -> Range<u64> {
        match self {
            Self::Blocks => summary.blocks.clone(),
            Self::Seqs => summary.seqs.clone(),
        }
    }
}

/// The positions of the `items`, which are in order, whose span overlaps `range`.
fn overlapping<T>(items: &[T], range: &Range<u64>, span: impl Fn(&T) -> Range<u64>) -> Range<usize> {
    let start = items.partition_point(|item| span(item).end <= range.start);
    start..start + items[start..].partition_point(|item| !range.is_empty() && span(item).start < range.end)
}

fn summarize(blocks: &[StoredBlock]) -> Summary {
    let mut summarizer = Summarizer::default();
    blocks.iter().for_each(|block| summarizer.add(block.header(), &block.frame.header_hash));
    summarizer.finish()
}
