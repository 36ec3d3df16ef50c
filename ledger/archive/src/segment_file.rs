//! A ledger's segments as whole, checked files, to be uploaded.

use std::io::Read;
use std::ops::Range;

use tollbook_ledger::segment::{FRAME_PREFIX_LEN, Form, Frame, Segment};
use tollbook_ledger::{Class, Error, Hash, Ledger, Result, StoredBlock, segment_name};

/// Larger bodies are left out of the index, and fetched from the segment.
const MAX_INDEXED_BODY_BYTES: u32 = 64 << 10;

pub(crate) struct SegmentFile<'l> {
    ledger: &'l Ledger,
    blocks: Vec<StoredBlock>,
}

impl<'l> SegmentFile<'l> {
    pub(crate) fn all(ledger: &'l Ledger) -> impl Iterator<Item = Result<Self>> {
        ledger.segments().map(move |numbers| Ok(Self { ledger, blocks: ledger.blocks_of_segment(numbers.start)? }))
    }

    /// Its file name in `ledger/`.
    pub(crate) fn name(&self) -> String {
        segment_name(self.blocks[0].segment)
    }

    /// A hash that changes exactly when the file grows or a removal rewrites it. It is computed without reading any body.
    pub(crate) fn shape(&self) -> Hash {
        let mut hasher = blake3::Hasher::new();
        for block @ StoredBlock { frame, .. } in &self.blocks {
            hasher.update(&Frame::prefix(&frame.header, frame.form, frame.stored_len));
            hasher.update(&self.ledger.rewritten_hashes(block).last().copied().unwrap_or_default().0);
        }
        hasher.finalize().into()
    }

    /// Reads its committed bytes. Damage is an error, so that a damaged file cannot replace a good copy.
    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        let first = &self.blocks[0];
        let segment = Segment::open(self.ledger.dir(), first.segment)?;
        if segment.inode != first.inode {
            return Err(Error::Changed);
        }
        let end = self.blocks[self.blocks.len() - 1].frame.end();
        let mut bytes = vec![0; end as usize];
        let read = segment.span(0, end).read_exact(&mut bytes);
        read.map_err(|cause| Error::Io { action: "read", path: segment.path, cause })?;
        for block @ StoredBlock { frame, .. } in &self.blocks {
            let (prefix, body) = bytes[frame.offset as usize..frame.end() as usize].split_at(FRAME_PREFIX_LEN);
            let is_sound = match frame.form {
                Form::Original => Hash::of(body) == frame.header.body_hash,
                Form::Erased => self.ledger.rewritten_hashes(block).contains(&Hash::of(body)),
                Form::Pruned => true,
            };
            if !is_sound || prefix != Frame::prefix(&frame.header, frame.form, frame.stored_len) {
                return Err(frame.damaged("it does not match its signed hash"));
            }
        }
        Ok(bytes)
    }

    /// The parts for the index, which a query reads even when it has snapshots: headers, and small blocks with no events.
    pub(crate) fn indexed_parts(&self) -> impl Iterator<Item = Range<u64>> {
        let part = |StoredBlock { frame, .. }: &StoredBlock| {
            let is_wanted = matches!(frame.header.class(), Some(Class::Permanent | Class::Runs | Class::Notes));
            frame.offset..if is_wanted && frame.stored_len <= MAX_INDEXED_BODY_BYTES {
                frame.end()
            } else {
                frame.body_offset()
            }
        };
        self.blocks.iter().map(part)
    }
}
