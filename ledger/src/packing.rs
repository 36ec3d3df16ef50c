//! A ledger's segments as whole files, checked, for an archive to keep.

use std::ops::Range;

use crate::error::{IoContext, Result};
use crate::segment::{Form, Frame};
use crate::{Class, Hash, Ledger, StoredBlock};

/// Larger bodies are worth a request of their own.
const MAX_INDEXED_BODY_BYTES: u32 = 64 << 10;

pub struct SegmentFile<'l> {
    ledger: &'l Ledger,
    blocks: &'l [StoredBlock],
}

impl Ledger {
    pub fn segment_files(&self) -> impl Iterator<Item = SegmentFile<'_>> {
        self.blocks().chunk_by(|a, b| a.segment == b.segment).map(|blocks| SegmentFile { ledger: self, blocks })
    }
}

impl SegmentFile<'_> {
    /// Under `ledger/`.
    pub fn name(&self) -> String {
        crate::layout::segment_name(self.blocks[0].segment)
    }

    /// It changes exactly when the file's bytes rightly do: by growing, or by a removal. No body is read for it.
    pub fn shape(&self) -> Hash {
        let mut hasher = blake3::Hasher::new();
        for StoredBlock { frame, .. } in self.blocks {
            hasher.update(&Frame::prefix(&frame.header, frame.form, frame.stored_len));
            let ordered = self.ledger.permanent().new_bodies.get(&frame.header.number).and_then(|it| it.last());
            hasher.update(&ordered.copied().unwrap_or_default().0);
        }
        hasher.finalize().into()
    }

    /// Its committed bytes. Damage is an error, so that it cannot take the place of a sound copy.
    pub fn read(&self) -> Result<Vec<u8>> {
        let (dir, first) = (self.ledger.dir(), &self.blocks[0]);
        let (path, end) = (dir.segment(first.segment), self.blocks[self.blocks.len() - 1].frame.end());
        let (file, mut bytes) = (dir.open(&path)?, vec![0; end as usize]);
        if file.inode != first.inode {
            return Err(crate::Error::Changed);
        }
        file.read_exact_at(&mut bytes, 0).while_trying("read", &path)?;
        for StoredBlock { frame, .. } in self.blocks {
            let (prefix, body) =
                bytes[frame.offset as usize..frame.end() as usize].split_at(crate::segment::FRAME_PREFIX_LEN);
            let is_sound = match frame.form {
                Form::Original => Hash::of(body) == frame.header.body_hash,
                Form::Erased => self.ledger.permanent().orders_body(frame.header.number, &Hash::of(body)),
                Form::Pruned => true,
            };
            if !is_sound || prefix != Frame::prefix(&frame.header, frame.form, frame.stored_len) {
                return Err(frame.damaged("it does not match its signed hash"));
            }
        }
        Ok(bytes)
    }

    /// The parts that a query reads although it has snapshots: the headers, and small blocks that hold no events.
    pub fn indexed_parts(&self) -> impl Iterator<Item = Range<u64>> {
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
