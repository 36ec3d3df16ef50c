//! Reading a log file or a pipe from a saved position, in chunks of whole lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tollbook_packets::capture::is_capture;

use super::capture::{Capture, CaptureChunks};
use super::decoding::{Bytes, decode, decode_any, is_har, peek, with_other_line_ends, without_har_members};
use super::position::{
    Chunk, Comparison, FirstLine, Overlap, Position, Start, Stream, Unfinished, compare, hash_so_far,
};
use tollbook_formats::MAX_LINE_BYTES;
use tollbook_formats::framing::{ends_in_a_piece, leading_zeros};

/// Enough to get past one over-long line to the lines that identify the format.
pub const SAMPLE_BYTES: u64 = 4 << 20;
const CHUNK_BYTES: u64 = 1 << 20;
const PRECEDING_BYTES: u64 = 16 << 10;

/// An input to be identified and then read: a file, a pipe or a packet capture.
pub struct LogFile {
    origin: Origin,
    /// Counts the stored bytes that have been read, for a progress bar.
    progress: Arc<AtomicU64>,
    capture: Option<Capture>,
    sampled: Option<FirstLine>,
}

enum Origin {
    /// Reopened for each pass, so that a folder of thousands of files holds no descriptors.
    Path(PathBuf),
    /// An open file, which stays the same file if it is renamed.
    Held(File),
    /// A pipe's decoded text, which can be read only once.
    Pipe(Bytes),
    /// A pipe's text, copied to an unnamed temporary file.
    Spooled(File),
}

/// An iterator over the [`Chunk`]s of a file, from a position to its end.
pub struct Chunks {
    text: BufReader<Bytes>,
    hasher: blake3::Hasher,
    lines: u64,
    /// The file's last line, which has no newline, held back to be a chunk of its own.
    last_line: Option<Vec<u8>>,
    failure: Option<io::Error>,
    /// What the next chunk must start with, if it is the file's first.
    sampled: Option<FirstLine>,
    /// For a packet capture, this gives the chunks instead.
    capture: Option<Box<CaptureChunks<Bytes>>>,
    /// The last few lines before the starting position.
    pub preceding: Vec<u8>,
    /// How many lines precede the starting position.
    pub known_lines: u64,
    /// Whether the first line was already ingested while unfinished, and has since grown.
    pub repeats_last_line: bool,
    /// Whether more may still be written to the file.
    pub can_grow: bool,
    /// The rest of a longer line is discarded.
    pub max_line_bytes: usize,
}

struct Counted<R>(R, Arc<AtomicU64>);

impl LogFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> io::Result<Self> {
        let origin = if path == Path::new("-") {
            Origin::Pipe(decode_any(Box::new(io::stdin()))?.0)
        } else if path.metadata()?.is_file() {
            Origin::Path(path.to_owned())
        } else {
            Origin::Pipe(decode_any(Box::new(File::open(path)?))?.0)
        };
        Ok(Self { origin, progress: Arc::default(), capture: None, sampled: None })
    }

    /// Reads a file that is already open, whatever happens to its name.
    pub fn held(file: File) -> Self {
        Self { origin: Origin::Held(file), progress: Arc::default(), capture: None, sampled: None }
    }

    /// Treats the file as a packet capture, whose chunks are the events of its packets.
    pub fn holding(self, capture: Capture) -> Self {
        Self { capture: Some(capture), ..self }
    }

    pub fn is_capture(&self) -> bool {
        self.capture.is_some()
    }

    /// The size on disk, if it is a file.
    pub fn stored_len(&self) -> Option<u64> {
        if let Origin::Path(path) = &self.origin { path.metadata().ok().map(|found| found.len()) } else { None }
    }

    /// The start of the text, without a last line that the sample's limit cut.
    pub fn sample(&mut self) -> io::Result<Vec<u8>> {
        let mut text = BufReader::new(self.text()?.0);
        // After copy-and-truncate rotation, a program that keeps its offset leaves any number of zeros before its lines.
        while !matches!(self.origin, Origin::Pipe(_))
            && let zeros @ 1.. = leading_zeros(text.fill_buf()?)
        {
            text.consume(zeros);
        }
        let (mut sample, rest) = peek(Box::new(text), SAMPLE_BYTES)?;
        if let Origin::Pipe(pipe) = &mut self.origin {
            *pipe = rest;
        }
        if sample.len() as u64 == SAMPLE_BYTES && !is_capture(&sample) {
            sample.truncate(memchr::memrchr(b'\n', &sample).unwrap_or(sample.len()));
        }
        self.sampled = FirstLine::of(&sample);
        Ok(sample)
    }

    /// Copies a pipe to an unnamed temporary file, so that it can be read more than once.
    pub fn spool(&mut self) -> io::Result<()> {
        if let Origin::Pipe(pipe) = &mut self.origin {
            let mut spool = tempfile::tempfile()?;
            io::copy(pipe, &mut spool)?;
            self.origin = Origin::Spooled(spool);
        }
        Ok(())
    }

    /// Compares the file with each of `streams`.
    pub fn compare(&mut self, key: &[u8; 32], start: &Start, streams: &[&Stream]) -> io::Result<Vec<Comparison>> {
        if streams.is_empty() {
            return Ok(Vec::new());
        }
        self.spool()?;
        let mut found = compare(self.text()?.0, key, start, streams)?;
        let is_unexplained = |(stream, it): (&&Stream, &Comparison)| it.shared.is_none() && stream.opens_like(start);
        if self.capture.is_none() && streams.iter().zip(&found).any(is_unexplained) {
            self.compare_converted(with_other_line_ends, key, start, streams, &mut found)?;
        }
        // Streams that have no digests were read before the decoder added `from_reply` to a HAR's entries.
        let is_older = |(stream, it): (&&Stream, &Comparison)| !stream.has_digests && it.overlap != Overlap::Holds;
        if streams.iter().zip(&found).any(is_older) && is_har(&peek(self.text()?.0, SAMPLE_BYTES)?.0) {
            self.compare_converted(without_har_members, key, start, streams, &mut found)?;
        }
        Ok(found)
    }

    /// Updates `found` where a stream shares more with the file's lines once `convert` has respelled them.
    fn compare_converted(
        &mut self,
        convert: fn(Bytes) -> Bytes,
        key: &[u8; 32],
        start: &Start,
        streams: &[&Stream],
        found: &mut [Comparison],
    ) -> io::Result<()> {
        let last_line = |comparison: &Comparison| comparison.shared.as_ref().map(Position::last_line);
        for (likeness, other) in found.iter_mut().zip(compare(convert(self.text()?.0), key, start, streams)?) {
            if last_line(&other) > last_line(likeness) {
                let shared = other.shared.map(|shared| shared.found_in(self.text()?.0, key)).transpose()?;
                // The stream's offsets do not apply to this file, so the file cannot continue it.
                let overlap = if other.overlap == Overlap::OlderCopy { Overlap::OlderCopy } else { Overlap::Differs };
                *likeness = Comparison { overlap, shared };
            }
        }
        Ok(())
    }

    /// Starts at a position that [`Self::compare`] found. `progress` is advanced by each stored byte read.
    pub fn resume(mut self, key: &[u8; 32], start: &Position, progress: Arc<AtomicU64>) -> io::Result<Chunks> {
        // An unfinished last line is read again, unless only its line end has been added since.
        let mut outgrown = None;
        if let Some(unfinished) = &start.unfinished {
            let mut text = self.text()?.0;
            io::copy(&mut text.by_ref().take(start.bytes), &mut io::sink())?;
            let mut rest = Vec::new();
            BufReader::new(text).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut rest)?;
            let has_only_ended = matches!(rest[..], [] | [b'\r'] | [.., b'\n']) && rest.trim_ascii().is_empty();
            outgrown = (!has_only_ended).then_some(unfinished);
        }
        self.progress = progress;
        let ((mut text, compressed), mut hasher) = (self.text()?, blake3::Hasher::new_keyed(key));
        let (mut capture, mut preceding) = (None, Vec::new());
        if let Some(format) = &self.capture {
            capture = Some(Box::new(format.read(std::mem::replace(&mut text, Box::new(io::empty())), key, start)?));
        } else {
            let offset = outgrown.map_or(start.bytes, |line| line.from);
            hasher.update_reader(text.by_ref().take(offset.saturating_sub(PRECEDING_BYTES)))?;
            text.by_ref().take(offset.min(PRECEDING_BYTES)).read_to_end(&mut preceding)?;
            hasher.update(&preceding);
            if offset > PRECEDING_BYTES {
                preceding.drain(..memchr::memchr(b'\n', &preceding).unwrap_or(preceding.len()));
            }
            if outgrown.is_none() {
                start.check(&hasher)?;
            }
        }
        Ok(Chunks {
            text: BufReader::new(text),
            sampled: self.sampled.filter(|_| hasher.count() == 0),
            hasher,
            lines: start.lines,
            last_line: None,
            failure: None,
            capture,
            preceding,
            known_lines: start.lines,
            repeats_last_line: outgrown.is_some(),
            can_grow: matches!(self.origin, Origin::Path(_) | Origin::Held(_)) && !compressed,
            max_line_bytes: MAX_LINE_BYTES,
        })
    }

    /// The text from its start, and whether it was compressed.
    fn text(&mut self) -> io::Result<(Bytes, bool)> {
        match &mut self.origin {
            Origin::Path(path) => decode_any(Box::new(Counted(File::open(path)?, self.progress.clone()))),
            Origin::Pipe(pipe) => Ok((std::mem::replace(pipe, Box::new(io::empty())), false)),
            Origin::Held(file) => decode(Box::new(OffsetReader::new(file, 0)?)),
            Origin::Spooled(spool) => Ok((Box::new(OffsetReader::new(spool, 0)?), false)),
        }
    }
}

impl Iterator for Chunks {
    type Item = io::Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(capture) = &mut self.capture {
            return capture.next();
        }
        let chunk = self.next_lines()?;
        if let (Ok(chunk), Some(sampled)) = (&chunk, self.sampled.take())
            && let Err(replaced) = sampled.check(&chunk.text)
        {
            *self = self.reading_on(Box::new(io::empty()));
            return Some(Err(replaced));
        }
        Some(chunk)
    }
}

impl Chunks {
    fn next_lines(&mut self) -> Option<io::Result<Chunk>> {
        if let Some(text) = self.last_line.take() {
            // Bytes appended from now on belong to this line, and are left for the next reading.
            self.text = BufReader::new(Box::new(io::empty()));
            let from = self.hasher.count();
            self.hasher.update(&text);
            return Some(Ok(self.chunk(text, Some(from))));
        }
        if let Some(failure) = self.failure.take() {
            self.text = BufReader::new(Box::new(io::empty()));
            return Some(Err(failure));
        }
        let mut text = Vec::with_capacity(CHUNK_BYTES as usize + 4096);
        let read = self.text.by_ref().take(CHUNK_BYTES).read_to_end(&mut text).and_then(|read| match text.last() {
            Some(last) if *last != b'\n' && read as u64 == CHUNK_BYTES => {
                self.text.by_ref().take(self.max_line_bytes as u64 + 2).read_until(b'\n', &mut text)
            }
            _ => Ok(0),
        });
        // The pieces of a line that a container runtime split stay in one chunk.
        let read = read.and_then(|_| {
            let mut rest = self.text.by_ref().take(2 * MAX_LINE_BYTES as u64);
            while ends_in_a_piece(&text) && rest.limit() > MAX_LINE_BYTES as u64 + 2 {
                if rest.by_ref().take(MAX_LINE_BYTES as u64 + 2).read_until(b'\n', &mut text)? == 0 {
                    break;
                }
            }
            Ok(())
        });
        let whole = memchr::memrchr(b'\n', &text).map_or(0, |at| at + 1);
        match read {
            // The lines before a failure are still good.
            Err(failure) => {
                text.truncate(whole);
                self.failure = Some(failure);
            }
            Ok(_) if text.len() - whole > self.max_line_bytes + 1 => return Some(self.skip_rest_of_line(text)),
            Ok(_) if text.len() > whole => self.last_line = Some(text.split_off(whole)),
            Ok(_) if text.is_empty() => return None,
            Ok(_) => {}
        }
        if text.is_empty() {
            return self.next_lines();
        }
        self.hasher.update(&text);
        Some(Ok(self.chunk(text, None)))
    }

    /// After the last chunk: the number of the packet that a capture ended within, if it did.
    pub fn cut_packet(&self) -> Option<u64> {
        self.capture.as_ref()?.cut_packet()
    }

    /// How many bytes of the text have been returned in chunks.
    pub(crate) fn offset(&self) -> u64 {
        self.hasher.count()
    }

    /// The chunks of `rest`, which is the text from [`Self::offset`] on.
    pub(crate) fn reading_on(&self, rest: Bytes) -> Self {
        Self {
            text: BufReader::new(rest),
            hasher: self.hasher.clone(),
            last_line: None,
            failure: None,
            capture: None,
            preceding: Vec::new(),
            ..*self
        }
    }

    /// `text` ends with the start of an over-long line. The rest of that line is hashed and discarded.
    fn skip_rest_of_line(&mut self, mut text: Vec<u8>) -> io::Result<Chunk> {
        self.hasher.update(&text);
        let line_start = memchr::memrchr(b'\n', &text).map_or(0, |at| at + 1);
        loop {
            let available = self.text.fill_buf()?;
            let newline = memchr::memchr(b'\n', available);
            let part = &available[..newline.map_or(available.len(), |at| at + 1)];
            self.hasher.update(part);
            // Copy-and-truncate rotation can leave any number of zeros before a sound line.
            if text[line_start] == 0 {
                let zeros = leading_zeros(&text[line_start..]);
                text.drain(line_start + 1..line_start + zeros);
                text.extend(
                    part.iter()
                        .take((MAX_LINE_BYTES + 8).saturating_sub(text.len() - line_start))
                        .filter(|byte| **byte != b'\n'),
                );
            }
            let used = part.len();
            self.text.consume(used);
            if newline.is_some() || used == 0 {
                text.extend(newline.map(|_| b'\n'));
                return Ok(self.chunk(text, None));
            }
        }
    }

    fn chunk(&mut self, text: Vec<u8>, unfinished_from: Option<u64>) -> Chunk {
        let first_line = self.lines + 1;
        self.lines += memchr::memchr_iter(b'\n', &text).count() as u64;
        let unfinished = unfinished_from.map(|from| Unfinished { from, ..Unfinished::default() });
        let (bytes, hash) = (self.hasher.count(), hash_so_far(&self.hasher));
        let end = Position { bytes, lines: self.lines, hash, unfinished, ..Position::default() };
        Chunk { text, first_line, end }
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

/// Reads at an offset of its own. Clones of a `File` share one offset.
pub(crate) struct OffsetReader(File, u64);

impl OffsetReader {
    pub(crate) fn new(file: &File, offset: u64) -> io::Result<Self> {
        Ok(Self(file.try_clone()?, offset))
    }
}

impl Read for OffsetReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|read| self.1 += *read as u64)
    }
}
