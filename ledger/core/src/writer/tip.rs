//! The growing end of the chain. No I/O.

use crate::header::{CODEC_ZSTD, tree_leaf};
use crate::merkle::{Frontier, Rfc6962};
use crate::segment::{Form, Frame};
use crate::summary::Summarizer;
use crate::{Block, Checkpoint, Hash, Header, KeyHistory};

#[derive(Clone, Default)]
pub(super) struct Tip {
    pub ledger_id: [u8; 16],
    pub tree: Frontier<Rfc6962>,
    pub next_seq: u64,
    pub last_hash: Hash,
    pub last_time_ns: i64,
    /// The newest segment's summary.
    pub summarizer: Summarizer,
    /// The hash of the closed segments' summaries. `None` if it was never sealed, and damage keeps it from being computed.
    pub summaries: Option<Hash>,
}

impl Tip {
    pub(super) fn size(&self) -> u64 {
        self.tree.size()
    }

    pub(super) fn checkpoint(&self, keys: &KeyHistory) -> Checkpoint {
        let root = self.tree.root().unwrap_or_else(Rfc6962::empty_root);
        Checkpoint { origin: keys.first().name().to_owned(), size: self.size(), root }
    }

    /// Gives `block` the next place, and returns the bytes that go before its body.
    fn extend(&mut self, block: &Block) -> Vec<u8> {
        let now = i64::try_from(jiff::Timestamp::now().as_nanosecond()).unwrap_or(self.last_time_ns);
        let header = Header {
            version: block.version,
            class: block.class as u8,
            codec: CODEC_ZSTD,
            ledger_id: self.ledger_id,
            number: self.size(),
            first_seq: self.next_seq,
            count: block.count,
            // Clocks step back; sealing times do not.
            time_ns: now.max(self.last_time_ns),
            body_len: block.stored.len() as u32,
            records_root: block.records_root,
            body_hash: block.stored_hash,
            previous: self.last_hash,
        };
        self.advance(&header);
        Frame::prefix(&header, Form::Original, header.body_len)
    }

    /// [`Self::extend`] for each block, as the bytes of their frames.
    pub(super) fn frames(&mut self, blocks: &[Block]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for block in blocks {
            bytes.extend(self.extend(block));
            bytes.extend_from_slice(&block.stored);
        }
        bytes
    }

    pub(super) fn close_segment(&mut self) {
        let summary = self.summarizer.finish();
        self.summaries = self.summaries.map(|earlier| summary.chained_to(earlier));
    }

    pub(super) fn advance(&mut self, header: &Header) {
        self.last_hash = header.hash();
        self.tree.push(tree_leaf(&self.last_hash));
        self.summarizer.add(header, &self.last_hash);
        self.next_seq = header.seqs().end;
        self.last_time_ns = header.time_ns;
    }
}
