//! The summary of a closed segment: which blocks it holds, and a hash of the headers of each class. No I/O.
//!
//! Each segment's state record seals a hash of all earlier summaries. With them a reader can check the headers of one
//! class, and know that it has them all, without reading any others. Headers never change, so no removal changes a summary.

use std::ops::Range;

use crate::header::take;
use crate::{Hash, Header};

/// The last counts class 6 and all later ones.
pub(crate) const CLASSES: usize = 7;
/// No ledger is this large, and refusing more keeps positions in an index from overflowing.
const MAX_BLOCKS: u64 = 1 << 48;

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub blocks: Range<u64>,
    pub seqs: Range<u64>,
    pub last_time_ns: i64,
    /// For each class, the number of its blocks and the hash of their header hashes.
    pub classes: [(u64, Hash); CLASSES],
}

/// Builds a summary from headers, in order.
#[derive(Clone, Default)]
pub(crate) struct Summarizer {
    summary: Summary,
    hashers: [blake3::Hasher; CLASSES],
}

impl Summary {
    pub(crate) const LEN: usize = 5 * 8 + CLASSES * (8 + 32);

    /// The hash of the summaries up to this one. `earlier` is that of those before it, and zeros for the first.
    pub(crate) fn chained_to(&self, earlier: Hash) -> Hash {
        Hash::of(&[&earlier.0, self.to_bytes().as_slice()].concat())
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(Self::LEN);
        bytes.extend(
            [self.blocks.start, self.blocks.end, self.seqs.start, self.seqs.end].map(u64::to_be_bytes).concat(),
        );
        bytes.extend(self.last_time_ns.to_be_bytes());
        for (count, hash) in &self.classes {
            bytes.extend(count.to_be_bytes());
            bytes.extend(hash.0);
        }
        bytes
    }

    pub(crate) fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let mut range = || Some(u64::from_be_bytes(take(bytes)?)..u64::from_be_bytes(take(bytes)?));
        let blocks = range()?;
        let seqs = range()?;
        let mut summary = Self { blocks, seqs, last_time_ns: i64::from_be_bytes(take(bytes)?), ..Self::default() };
        for class in &mut summary.classes {
            *class = (u64::from_be_bytes(take(bytes)?), Hash(take(bytes)?));
        }
        let end = summary.classes.iter().try_fold(summary.blocks.start, |end, (count, _)| end.checked_add(*count))?;
        (end == summary.blocks.end && end < MAX_BLOCKS && !summary.blocks.is_empty()).then_some(summary)
    }
}

impl Summarizer {
    pub(crate) fn add(&mut self, header: &Header, header_hash: &Hash) {
        let summary = &mut self.summary;
        if summary.blocks.is_empty() {
            summary.blocks.start = header.number;
            summary.seqs.start = header.first_seq;
        }
        summary.blocks.end = header.number + 1;
        summary.seqs.end = header.seqs().end;
        summary.last_time_ns = header.time_ns;
        summary.classes[class_index(header)].0 += 1;
        self.hashers[class_index(header)].update(&header_hash.0);
    }

    /// Returns the summary, and starts a new one.
    pub(crate) fn finish(&mut self) -> Summary {
        let Self { mut summary, hashers } = std::mem::take(self);
        for ((_, hash), hasher) in summary.classes.iter_mut().zip(&hashers) {
            *hash = hasher.finalize().into();
        }
        summary
    }
}

pub(crate) fn class_index(header: &Header) -> usize {
    usize::from(header.class).min(CLASSES - 1)
}
