//! State records for the writer's caller. Unlike cursors, they are written once and are not kept in memory.

use std::ops::Range;

use serde::Serialize;
use serde_json::value::RawValue;

use super::Writer;
use crate::control::Cursors;
use crate::error::{Error, Result};
use crate::segment::{Listing, Segment};
use crate::{Batch, Block, Body, Class};

/// A state block is closed at this size, so that reading one record reads little else.
const BLOCK_BYTES: usize = 32 << 10;

/// Records, each with its type name.
pub(super) type StateRecords = Vec<(&'static str, Box<RawValue>)>;

impl Writer {
    /// Adds a record to the state blocks that end the next commit. It can be pruned, and not erased.
    pub fn add_state(&mut self, type_name: &'static str, record: &impl Serialize) -> Result<()> {
        let json = serde_json::value::to_raw_value(record).map_err(|cause| Error::Invalid(cause.to_string()))?;
        self.new_state.push((type_name, json));
        Ok(())
    }

    /// Whether records have been added since the last commit.
    pub fn has_new_state(&self) -> bool {
        !self.new_state.is_empty()
    }

    /// The newest segment, by the number of its first block.
    pub fn newest_segment(&self) -> u64 {
        self.segment.first_block
    }

    /// The other segments, oldest first.
    pub fn closed_segments(&self) -> Result<Vec<u64>> {
        let mut segments = Listing::of(&self.dir)?.segments;
        segments.retain(|first_block| *first_block < self.segment.first_block);
        Ok(segments)
    }

    /// A value that changes when a removal rewrites the segment, and so moves its offsets. `None` if a spool has deleted it.
    pub fn segment_version(&self, segment: u64) -> Result<Option<[u64; 2]>> {
        // The newest segment only grows, so its length is left out.
        let is_closed = segment != self.newest_segment();
        Ok(self.existing_segment(segment)?.map(|file| [file.inode, if is_closed { file.len } else { 0 }]))
    }

    /// Visits a segment's committed state blocks from `offset` on, each with its own offset, until `visit` gives false.
    /// Those that are pruned or damaged are passed over. Gives the offset at which to go on.
    pub fn visit_state(&self, segment: u64, mut offset: u64, mut visit: impl FnMut(u64, &Body) -> bool) -> Result<u64> {
        let Some(segment) = self.existing_segment(segment)? else { return Ok(offset) };
        while let Some(frame) = segment.next_frame_from(offset)?.filter(|it| it.header.number < self.checkpoint.size) {
            offset = frame.end();
            if frame.header.class() == Some(Class::State)
                && let Ok(body) = frame.open_body(&segment.stored_body(&frame)?)
                && !visit(frame.offset, &body)
            {
                break;
            }
        }
        Ok(offset)
    }

    /// The block that holds record `seq`, committed or not, with its records' numbers. It was written at or after `offset`,
    /// though a removal may have moved it since. `None` if it is pruned or damaged. It is not checked against the checkpoint.
    pub fn read_block_with(&self, seq: u64, segment: u64, offset: u64) -> Result<Option<(Range<u64>, Body)>> {
        let mut seqs = self.tip.next_seq..self.tip.next_seq;
        for block in self.shared.iter().flat_map(|shared| &shared.blocks) {
            seqs = seqs.end..seqs.end + u64::from(block.count);
            if seqs.contains(&seq) {
                return Ok(block.body(seqs.start).map(|body| (seqs, body)));
            }
        }
        let Some(segment) = self.existing_segment(segment)? else { return Ok(None) };
        for mut offset in [offset, 0] {
            while let Some(frame) = segment.next_frame_from(offset)?.filter(|it| it.header.seqs().start <= seq) {
                if frame.header.seqs().contains(&seq) {
                    return Ok(frame
                        .open_body(&segment.stored_body(&frame)?)
                        .ok()
                        .map(|body| (frame.header.seqs(), body)));
                }
                offset = frame.end();
            }
        }
        Ok(None)
    }

    fn existing_segment(&self, first_block: u64) -> Result<Option<Segment>> {
        match Segment::open(&self.dir, first_block) {
            Err(cause) if cause.is_not_found() => Ok(None),
            opened => opened.map(Some),
        }
    }
}

/// A small commit's records and cursors share one block.
pub(super) fn state_blocks(records: &StateRecords, cursors: &Cursors) -> Result<Vec<Block>> {
    let (mut blocks, mut batch, mut bytes) = (Vec::new(), Batch::new(Class::State), 0);
    for (type_name, json) in records {
        batch.push(type_name, json)?;
        bytes += json.get().len();
        if bytes >= BLOCK_BYTES {
            blocks.extend(std::mem::replace(&mut batch, Batch::new(Class::State)).finish()?);
            bytes = 0;
        }
    }
    blocks.extend(super::with_cursors(batch, cursors)?);
    Ok(blocks)
}
