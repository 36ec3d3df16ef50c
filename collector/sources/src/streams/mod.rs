//! Where to resume a file, and committing the new position together with the records.

mod supersede;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, ensure};
use tollbook_files::{Chunk, Chunks, Comparison, LogFile, Overlap, Rereading, Start, Stream};
use tollbook_formats::{Labels, ParserState, Reader};
use tollbook_ledger::control::{Cursors, RemovalTarget};
use tollbook_ledger::{Class, DataDir, Ledger, Ranges, Writer};
use tollbook_schemas::{Event, Record, Supersession};
use tollbook_secrets::{FingerprintKey, Scanner};

use crate::copies::{Appended, DigestIndex, Lines, LogKind, LogReading, Provenance, Text};
use crate::encode::Encoded;

/// The streams that start with the same line as a file, each with what it has in common with the file.
pub struct KnownStreams {
    start: Start,
    /// The name for a new stream, should the file need one. The next field is its initial state.
    new_name: String,
    new_stream: Stream,
    streams: Vec<(String, Stream, Comparison)>,
    /// Whether the file may be a shorter copy of a stream that has no digests and had records erased.
    may_hold_erased: bool,
}

/// How a file is to be read.
pub struct Resumption<'a> {
    /// Already masked.
    pub file_name: &'a str,
    pub reader: Arc<Reader>,
    pub provenance: Provenance<'a>,
    /// If set, the file is read from its start.
    pub replaced: Option<Replaced>,
    pub bytes_read: Arc<AtomicU64>,
}

/// One reader's position in one stream.
pub struct StreamTracker {
    name: String,
    reader: Arc<Reader>,
    reading: Arc<LogReading>,
    /// The stream when this reader began, so that a reading adds one position however many commits it takes.
    base: Stream,
    reached: Option<String>,
    carry: ParserState,
    replaced: Option<Replaced>,
    repeats_last_line: bool,
    may_hold_erased: bool,
}

/// Earlier rows that a reading replaces.
pub struct Replaced {
    pub supersession: Supersession,
    /// The streams that the replacement ends.
    streams: Vec<String>,
    rereading: Option<Rereading>,
}

/// Lines of a file that are yet to be parsed.
pub struct UnparsedChunk {
    reading: Arc<LogReading>,
    pub(crate) text: Text,
    repeats_last_line: bool,
    advance: Advance,
}

/// A stream's step from one position to another.
pub struct Advance {
    name: String,
    /// The hash at which the stream must still be. `None` if it must not exist yet.
    from: Option<String>,
    to: Stream,
    replaced: Option<Replaced>,
}

/// The key for the hashes that identify files.
pub fn position_key(scanner: &Scanner) -> [u8; 32] {
    scanner.key().derive("tollbook 2026 positions in files")
}

/// What the names of a file's streams start with.
pub fn stream_prefix(start: &Start) -> String {
    format!("stream/{}/", start.head)
}

fn is_any_erased(ledger: &Ledger, seqs: &Ranges) -> bool {
    ledger.orders().iter().any(|order| match &order.removes {
        RemovalTarget::ErasedSeqs(erased) => erased.runs().any(|run| seqs.overlaps(&run)),
        RemovalTarget::PrunedBlocks(_) => false,
    })
}

impl KnownStreams {
    /// `cursors` are those under [`stream_prefix`].
    pub fn compare(
        file: &mut LogFile,
        key: &[u8; 32],
        start: Start,
        cursors: Cursors,
        labels: &Labels,
    ) -> Result<Self> {
        let hashed = |label: &String| FingerprintKey::new(*key).fingerprint(label.as_bytes());
        let new_stream = Stream {
            opening: start.opening.clone(),
            owner: labels.run_id.as_ref().map(hashed),
            node: labels.node.as_ref().map(hashed),
            ..Stream::default()
        };
        let new_name = format!("{}{}", stream_prefix(&start), cursors.len());
        let parsed = cursors.into_iter().map(|(name, value)| Ok((name, serde_json::from_value(value)?)));
        let mut streams: Vec<(String, Stream)> = parsed.collect::<Result<_>>()?;
        streams.retain(|(_, stream)| stream.could_be(&new_stream));
        let likenesses = file.compare(key, &start, &streams.iter().map(|(_, stream)| stream).collect::<Vec<_>>())?;
        let streams = streams.into_iter().zip(likenesses).map(|((name, stream), likeness)| (name, stream, likeness));
        Ok(Self { start, new_name, new_stream, streams: streams.collect(), may_hold_erased: false })
    }

    /// As [`Self::compare`], for a file that is superseded, perhaps because it was given the wrong node or run.
    pub fn compare_to_supersede(
        file: &mut LogFile,
        key: &[u8; 32],
        start: Start,
        cursors: Cursors,
        labels: &Labels,
    ) -> Result<Self> {
        let own = Self::compare(file, key, start.clone(), cursors.clone(), labels)?;
        if own.has(Overlap::Holds) {
            return Ok(own);
        }
        Ok(Self { new_stream: own.new_stream, ..Self::compare(file, key, start, cursors, &Labels::default())? })
    }

    /// A stream keeps few of its positions. If the file may be an older copy of a stream with no digests, this tries every
    /// position that was ever committed.
    pub fn compare_closely(&mut self, file: &mut LogFile, key: &[u8; 32], data: &DataDir) -> Result<()> {
        // A spool keeps no history.
        for (name, _, likeness) in self.streams.iter_mut().filter(|it| is_doubtful(it) && !data.is_spool()) {
            let (ledger, mut every, mut seqs) = (Ledger::open(data)?, Stream::default(), Ranges::default());
            for value in ledger.cursor_history(std::slice::from_ref(name))? {
                let mut stream: Stream = serde_json::from_value(value)?;
                every.positions.extend(stream.positions.pop());
                seqs.add_all(&stream.added.into());
            }
            let closer = file.compare(key, &self.start, &[&every])?.pop().and_then(|it| it.shared);
            likeness.shared = closer.into_iter().chain(likeness.shared.take()).max_by_key(|position| position.bytes);
            self.may_hold_erased |= is_any_erased(&ledger, &seqs);
        }
        Ok(())
    }

    pub(crate) fn has(&self, overlap: Overlap) -> bool {
        self.streams.iter().any(|(.., likeness)| likeness.overlap == overlap)
    }

    /// Whether the file may be an older copy of a stream that has positions but no digests.
    pub fn may_repeat(&self) -> bool {
        self.streams.iter().any(is_doubtful) && !self.has(Overlap::Holds)
    }

    /// Resumes after the longest prefix that any stream has read.
    pub fn resume(self, file: LogFile, scanner: &Scanner, how: Resumption) -> Result<(StreamTracker, Chunks)> {
        let Resumption { file_name, reader, provenance, mut replaced, bytes_read } = how;
        let may_hold_erased = self.may_hold_erased;
        let sharing = self.streams.into_iter().filter(|_| replaced.is_none());
        let sharing =
            sharing.filter_map(|(name, stream, it)| Some((it.shared?, it.overlap == Overlap::Holds, name, stream)));
        let (position, continued) = match sharing.max_by_key(|(shared, holds, ..)| (shared.bytes, *holds)) {
            Some((shared, holds, name, stream)) => (shared, holds.then_some((name, stream))),
            None => Default::default(),
        };
        let reached = continued.as_ref().map(|_| position.hash.clone());
        let rereading = replaced.as_mut().and_then(|replaced| replaced.rereading.take());
        let (name, base) = continued.unwrap_or((self.new_name, Stream { rereading, ..Stream::default() }));
        let Rereading { last_line: last_reread, copied } = base.rereading.clone().unwrap_or_default();
        let kind =
            if file.is_capture() { LogKind::Capture } else { LogKind::File { last_reread, copied: copied.into() } };
        let mut chunks = file.resume(&position_key(scanner), &position, bytes_read)?;
        chunks.max_line_bytes = reader.format().max_line_bytes();
        let preceding =
            Text::new(reader.clone(), &mut ParserState::default(), 1, std::mem::take(&mut chunks.preceding));
        let reading = LogReading::new(scanner, &name, kind, provenance).after(preceding, scanner)?;

        let outgrown = position.unfinished.filter(|_| chunks.repeats_last_line);
        let carry = outgrown.as_ref().map_or(position.carry, |line| line.carry.clone());
        let outgrown = outgrown.filter(|line| !line.seqs.is_empty());
        let repeats_last_line = outgrown.is_some();
        let replaced = replaced.or(outgrown.map(|line| {
            let reason = "its last line was unfinished, and was read again once it had grown".into();
            let supersession = Supersession { seqs: line.seqs, file: file_name.into(), reason, by: None };
            Replaced { supersession, streams: Vec::new(), rereading: None }
        }));
        let Stream { opening, owner, node, .. } = self.new_stream;
        let base = Stream { opening, owner: owner.or(base.owner), node: node.or(base.node), ..base };
        let cursor =
            StreamTracker { name, reader, reading, base, reached, carry, replaced, repeats_last_line, may_hold_erased };
        Ok((cursor, chunks))
    }
}

fn is_doubtful((_, stream, likeness): &(String, Stream, Comparison)) -> bool {
    likeness.overlap == Overlap::OlderCopy && !stream.has_digests
}

impl StreamTracker {
    /// The stream's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Moves the position past `chunk`, which can then be parsed on any thread.
    pub fn advance(&mut self, chunk: Chunk, scanner: &Scanner) -> Result<UnparsedChunk> {
        ensure!(
            // Any number of logs start with the same header.
            !self.may_hold_erased || Encoded::of(&chunk.text, 1, &self.reader, scanner)?.is_empty(),
            "it starts as a longer file from which records were erased, and to read it could bring their text back; \
             only the whole of that file can be recognised"
        );
        let mut end = chunk.end;
        end.unfinished.iter_mut().for_each(|line| line.carry = self.carry.clone());
        let text = Text::new(self.reader.clone(), &mut self.carry, chunk.first_line, chunk.text);
        end.carry = self.carry.clone();
        let from = self.reached.replace(end.hash.clone());
        let advance =
            Advance { name: self.name.clone(), from, to: self.base.reaching(end), replaced: self.replaced.take() };
        let repeats_last_line = std::mem::take(&mut self.repeats_last_line);
        Ok(UnparsedChunk { reading: self.reading.clone(), text, repeats_last_line, advance })
    }
}

impl UnparsedChunk {
    /// Returns the chunk's lines, and the position to commit with their records.
    pub fn read(self, scanner: &Scanner) -> Result<(Lines, Advance)> {
        self.read_and_show(scanner, |_| ())
    }

    /// `show` gets each masked event that is not a tool call's report. Unless lines are left out as copies, these are appended
    /// in this order, right after the run records.
    pub fn read_and_show(self, scanner: &Scanner, show: impl FnMut(&Event)) -> Result<(Lines, Advance)> {
        let mut lines = Lines::read_and_show(&self.reading, vec![Arc::new(self.text)], scanner, show)?;
        lines.replaces_last = self.repeats_last_line;
        Ok((lines, self.advance))
    }
}

impl Advance {
    /// Appends the records of a piece's new lines. Returns `None` if another reader has advanced the stream meanwhile.
    pub fn append(
        self,
        lines: Lines,
        writer: &mut Writer,
        index: &mut DigestIndex,
        scanner: &Scanner,
    ) -> Result<Option<Appended>> {
        let Advance { name, from, mut to, replaced } = self;
        let (now, is_new) = writer.cursor(&name);
        let now: Option<Stream> = now.cloned().map(serde_json::from_value).transpose()?;
        if now.as_ref().map(|it| it.positions.last().map_or("", |position| &position.hash)) != from.as_deref() {
            return Ok(None);
        }
        if let Some(Replaced { supersession, streams, .. }) = replaced {
            writer.append_record(Class::Runs, Supersession::TYPE, &supersession)?;
            for ended in streams {
                writer.set_cursor(ended, serde_json::to_value(Stream::default())?);
            }
        }
        let appended = lines.append(writer, index, scanner)?;
        let seqs = Ranges::from(appended.seqs.clone());
        to.has_digests = now.as_ref().map_or(appended.has_digests, |stream| stream.has_digests);
        let uncommitted = now.filter(|_| is_new).unwrap_or_default();
        to.added = Ranges::from([uncommitted.added, seqs.clone().into()].concat()).into();
        to.copied = Ranges::from([uncommitted.copied, appended.copied.clone().into()].concat()).into();
        let last_line = to.positions.last_mut().and_then(|position| position.unfinished.as_mut());
        last_line.into_iter().for_each(|line| line.seqs = seqs.clone().into());
        writer.set_cursor(name, serde_json::to_value(to)?);
        Ok(Some(appended))
    }
}
