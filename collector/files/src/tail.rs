//! Following a file that is still being written.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::decode;
use super::file::{Chunks, OffsetReader};
use super::position::Chunk;
use tollbook_formats::framing::{MAX_LINE_BYTES, ends_in_a_piece};

const ANCHOR_BYTES: u64 = 256;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads the chunks that are appended to a file.
pub struct Tail {
    chunks: Chunks,
    /// `None` where the text is not the stored bytes, as in gzip or UTF-16. Such a file is read to its end once.
    plain: Option<Plain>,
}

struct Plain {
    /// The length of the byte order mark before the text.
    skipped: u64,
    anchor: Anchor,
}

/// Some bytes of a file, with their offset. If they change, the file was truncated, even if it has grown back.
#[derive(Default)]
pub struct Anchor(u64, Vec<u8>);

/// The result of [`Tail::next`].
#[expect(clippy::large_enum_variant, reason = "it is matched as soon as it is returned")]
pub enum Step {
    Lines(Chunk),
    /// There is no more for now.
    Waiting,
    /// This `Tail` cannot read further. If the file changes, open it again.
    Ended,
    /// The file no longer contains what was read from it.
    Rewritten,
}

impl Tail {
    /// `chunks` come from `file`, and none has been taken yet.
    pub fn new(file: &File, chunks: Chunks) -> io::Result<Self> {
        let stored = bytes_at(file, 0, ANCHOR_BYTES)?;
        let skipped = if stored.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let mut text = Vec::new();
        decode(Box::new(OffsetReader::new(file, 0)?))?
            .0
            .take((stored.len() - skipped) as u64)
            .read_to_end(&mut text)?;
        let mut plain =
            (text == stored[skipped..]).then_some(Plain { skipped: skipped as u64, anchor: Anchor(0, stored) });
        if let Some(plain) = plain.as_mut().filter(|_| chunks.offset() > 0) {
            plain.anchor = Anchor::before(file, plain.skipped + chunks.offset())?;
        }
        Ok(Self { chunks, plain })
    }

    /// The offset reached in the stored bytes. `None` if they are not plain UTF-8.
    pub fn offset(&self) -> Option<u64> {
        self.plain.as_ref().map(|plain| plain.skipped + self.chunks.offset())
    }

    /// Reads on. A last line waits for its newline, unless `is_final` says that none will come.
    pub fn next(&mut self, file: &File, is_final: impl Fn(&[u8]) -> bool) -> io::Result<Step> {
        let Some(plain) = &mut self.plain else {
            let can_grow = self.chunks.can_grow;
            let chunk = self
                .chunks
                .next()
                .transpose()?
                .filter(|chunk| chunk.text.ends_with(b"\n") || !can_grow || is_final(&chunk.text));
            return Ok(chunk.map_or(Step::Ended, Step::Lines));
        };
        let mut ahead =
            self.chunks.reading_on(Box::new(OffsetReader::new(file, plain.skipped + self.chunks.offset())?));
        let chunk = ahead.next().transpose()?;
        // Checked after reading, so that a truncation during the read is detected too.
        if !plain.anchor.holds(file)? {
            return Ok(Step::Rewritten);
        }
        // A container runtime writes a long line in pieces. Wait for the rest, up to the limit on a line's length.
        let is_whole = |text: &[u8]| text.ends_with(b"\n") && !(ends_in_a_piece(text) && text.len() <= MAX_LINE_BYTES);
        let Some(chunk) = chunk.filter(|chunk| is_whole(&chunk.text) || is_final(&chunk.text)) else {
            return Ok(Step::Waiting);
        };
        let end = plain.skipped + ahead.offset();
        let is_as_stored = ahead.offset() - self.chunks.offset() == chunk.text.len() as u64;
        plain.anchor = match chunk.text.len().min(ANCHOR_BYTES as usize) {
            kept if is_as_stored => Anchor(end - kept as u64, chunk.text[chunk.text.len() - kept..].to_vec()),
            _ => Anchor::before(file, end)?,
        };
        // Holds no buffer while it waits, since there may be thousands of files.
        self.chunks = ahead.reading_on(Box::new(io::empty()));
        if !chunk.text.ends_with(b"\n") {
            self.plain = None;
        }
        Ok(Step::Lines(chunk))
    }
}

impl Anchor {
    /// Takes the bytes just before the offset `end`.
    pub fn before(file: &File, end: u64) -> io::Result<Self> {
        let mut bytes = vec![0; end.min(ANCHOR_BYTES) as usize];
        let from = end - bytes.len() as u64;
        file.read_exact_at(&mut bytes, from).map(|()| Self(from, bytes))
    }

    /// Whether the file still has these bytes at this offset.
    pub fn holds(&self, file: &File) -> io::Result<bool> {
        Ok(bytes_at(file, self.0, self.1.len() as u64)? == self.1)
    }
}

fn bytes_at(file: &File, offset: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    OffsetReader::new(file, offset)?.take(len).read_to_end(&mut bytes).map(|_| bytes)
}
