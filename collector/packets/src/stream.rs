//! Reassembling the start of a TCP stream, for as long as it may contain a name.

use crate::tls::MAX_HELLO_BYTES;

const MAX_EARLY_SEGMENTS: usize = 64;

/// A reassembly buffer.
#[derive(Default)]
pub(crate) struct Stream {
    /// In order, and not yet used.
    pub bytes: Vec<u8>,
    /// Out-of-order segments, with their sequence numbers.
    early: Vec<(u32, Box<[u8]>)>,
}

impl Stream {
    /// Adds a segment, and advances `next`, the expected sequence number. Where segments overlap, the first to fit wins.
    pub(crate) fn add(&mut self, next: &mut u32, sequence: u32, payload: &[u8]) {
        if is_after(sequence, *next) {
            let held: usize = self.early.iter().map(|(_, bytes)| bytes.len()).sum();
            if self.early.len() < MAX_EARLY_SEGMENTS && held < MAX_HELLO_BYTES {
                self.early.push((sequence, payload[..payload.len().min(MAX_HELLO_BYTES - held)].into()));
            }
            return;
        }
        self.append(next, sequence, payload);
        while let Some(at) = self.early.iter().position(|(sequence, _)| !is_after(*sequence, *next)) {
            let (sequence, payload) = self.early.remove(at);
            self.append(next, sequence, &payload);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.early.is_empty()
    }

    fn append(&mut self, next: &mut u32, sequence: u32, payload: &[u8]) {
        let new = payload.get(next.wrapping_sub(sequence) as usize..).unwrap_or_default();
        self.bytes.extend_from_slice(new);
        *next = next.wrapping_add(new.len() as u32);
    }
}

/// Sequence numbers wrap round.
pub(crate) fn is_after(sequence: u32, other: u32) -> bool {
    sequence.wrapping_sub(other).cast_signed() > 0
}
