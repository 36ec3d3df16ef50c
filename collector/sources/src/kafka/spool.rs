//! A ledger used as a queue: it is read once from the front, and segments that have been read are deleted.
//!
//! A writer needs only the newest segment, so a collector gets the same commits, cursors and recovery as a ledger.

use serde::{Deserialize, Serialize};
use tollbook_ledger::segment::{Listing, Segment};
use tollbook_ledger::{Body, Class, DataDir, Ranges, Result, durable};

/// A position between two blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SpoolPosition {
    segment: u64,
    offset: u64,
    block: u64,
}

/// The blocks that were committed when the spool was opened.
pub(crate) struct Spool<'d> {
    dir: &'d DataDir,
    size: u64,
    segments: Vec<u64>,
}

/// A block, or a range of missing blocks.
pub(crate) enum Spooled {
    Records(Body),
    /// A block with no events or run records.
    Other,
    Damaged(String),
}

impl<'d> Spool<'d> {
    pub(crate) fn open(dir: &'d DataDir) -> Result<Self> {
        let Listing { checkpoint, segments, .. } = Listing::of(dir)?;
        Ok(Self { dir, size: Listing::require_checkpoint(checkpoint)?.size, segments })
    }

    /// Reads what follows `place`, and advances `place` past it.
    pub(crate) fn next(&self, place: &mut SpoolPosition) -> Result<Option<Spooled>> {
        if place.block >= self.size {
            return Ok(None);
        }
        for first in self.segments.iter().filter(|first| (place.segment..self.size).contains(first)) {
            let (segment, offset) =
                (Segment::open(self.dir, *first)?, if *first == place.segment { place.offset } else { 0 });
            let Some(frame) = segment.next_frame_from(offset)?.filter(|it| it.header.number() < self.size) else {
                continue;
            };
            let (expected, number) = (place.block, frame.header.number());
            if number > expected {
                *place = SpoolPosition { segment: *first, offset: frame.offset, block: number };
                return Ok(Some(lost(expected, number)));
            }
            let stored = segment.stored_body(&frame)?;
            *place = SpoolPosition { segment: *first, offset: frame.end(), block: expected.max(number + 1) };
            return Ok(Some(match frame.header.class() {
                Some(Class::Events | Class::Runs) if number == expected => {
                    frame.open_body(&stored).map_or_else(|_| lost(number, number + 1), Spooled::Records)
                }
                _ => Spooled::Other,
            }));
        }
        Ok(Some(lost(std::mem::replace(&mut place.block, self.size), self.size)))
    }

    pub(crate) fn bytes_after(&self, place: SpoolPosition) -> u64 {
        let later = self.segments.iter().filter(|first| **first >= place.segment);
        let sizes = later.filter_map(|first| Some(self.dir.segment(*first).metadata().ok()?.len()));
        sizes.sum::<u64>().saturating_sub(place.offset)
    }

    pub(crate) fn delete_before(&self, place: SpoolPosition) -> Result<()> {
        let mut passed = self.segments.iter().filter(|first| **first < place.segment);
        passed.try_for_each(|first| durable::remove(&self.dir.segment(*first)))
    }
}

fn lost(first: u64, end: u64) -> Spooled {
    Spooled::Damaged(format!("block {} of its spool was missing or damaged", Ranges::from(first..end)))
}
