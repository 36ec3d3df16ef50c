//! The files in `index/`. Nothing in them is trusted: their readers check whatever they lead to.
//!
//! `summaries` lists the closed segments. Each of those also has a file with the offsets of its frames, class by class,
//! followed by the hash of every subtree of 16 blocks or more that ends in it, in the order of Go's `tlog.StoredHashIndex`.

use std::io::{BufReader, Read};

use crate::header::tree_leaf;
use crate::merkle::{Frontier, Rfc6962};
use crate::segment::Frame;
use crate::storage::Span;
use crate::summary::{CLASSES, Summarizer, Summary, class_index};
use crate::{DataDir, Hash};

/// Smaller subtrees are hashed from their blocks' headers.
pub(crate) const LOWEST_STORED_LEVEL: u32 = 4;

/// Builds a segment's summary and index file from its frames, in order.
#[derive(Clone, Default)]
pub(crate) struct Indexer {
    /// Over all blocks so far, including those of earlier segments.
    pub tree: Frontier<Rfc6962>,
    pub subtrees: Vec<Hash>,
    offsets: [Vec<u32>; CLASSES],
    summarizer: Summarizer,
}

impl Indexer {
    pub(crate) fn after(tree: Frontier<Rfc6962>) -> Self {
        Self { tree, ..Self::default() }
    }

    pub(crate) fn add(&mut self, frame: &Frame) {
        self.summarizer.add(&frame.header, &frame.header_hash);
        // An offset past 4 GiB is stored wrongly, which only makes its reader scan the segment.
        self.offsets[class_index(&frame.header)].push(frame.offset as u32);
        self.tree.push_and_visit(tree_leaf(&frame.header_hash), |level, hash| {
            self.subtrees.extend((level >= LOWEST_STORED_LEVEL).then_some(hash));
        });
    }

    /// Returns the summary and the file's bytes, and starts the next segment.
    pub(crate) fn finish(&mut self) -> (Summary, Vec<u8>) {
        let offsets = std::mem::take(&mut self.offsets).into_iter().flatten().flat_map(u32::to_be_bytes);
        let bytes = offsets.chain(self.subtrees.drain(..).flat_map(|hash| hash.0)).collect();
        (self.summarizer.finish(), bytes)
    }
}

/// The leading summaries that follow on from each other and end before block `size`.
pub(crate) fn read_summaries(dir: &DataDir, size: u64) -> Vec<Summary> {
    let Ok(file) = dir.open(&dir.summaries()) else { return Vec::new() };
    let mut reader = BufReader::with_capacity(64 << 10, Span::new(&file, 0..file.size()));
    let mut end = 0;
    let next = || {
        let summary = Summary::parse(&read_array::<{ Summary::LEN }>(&mut reader)?)?;
        let follows = std::mem::replace(&mut end, summary.blocks.end) == summary.blocks.start;
        (follows && end < size).then_some(summary)
    };
    std::iter::from_fn(next).collect()
}

/// Where the offsets of a class start in a segment's file. [`CLASSES`] gives where the subtrees start.
pub(crate) fn section_start(summary: &Summary, class_index: usize) -> u64 {
    summary.classes[..class_index].iter().map(|(count, _)| count * size_of::<u32>() as u64).sum()
}

/// The place of a stored subtree among those of the segment that starts at `first_block` and holds its `last_block`.
pub(crate) fn subtree_position(first_block: u64, level: u32, last_block: u64) -> u64 {
    let stored_before = |block: u64| {
        let lowest = block >> LOWEST_STORED_LEVEL;
        2 * lowest - u64::from(lowest.count_ones())
    };
    stored_before(last_block) - stored_before(first_block) + u64::from(level - LOWEST_STORED_LEVEL)
}

pub(crate) fn read_array<const N: usize>(reader: &mut impl Read) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).ok().map(|()| bytes)
}
