//! Where in a file to go on, and committing how far it was read together with what was read.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use tollbook_collector::sources::{Chunk, Chunks, Kinship, Likeness, LogFile, Start, Stream};
use tollbook_collector::{Carry, Reader};
use tollbook_ledger::acts::Marks;
use tollbook_ledger::{Block, Class, DataDir, Ledger, Ranges};
use tollbook_schemas::Supersession;
use tollbook_secrets::Scanner;

use crate::Session;

/// The streams that start with the same line as a file, each with what it has in common with the file.
pub(crate) struct Known {
    start: Start,
    owner: Option<String>,
    /// For a stream of the file's own, should it need one.
    new_name: String,
    pub streams: Vec<(String, Stream, Likeness)>,
}

/// One reader's place in one stream.
pub(crate) struct Cursor {
    name: String,
    /// As it was when this reader began, so that a reading adds one position however many commits it takes.
    base: Stream,
    reached: Option<String>,
    carry: Carry,
    replaced: Option<Replaced>,
}

/// Earlier rows that a reading takes the place of.
pub(crate) struct Replaced {
    pub supersession: Supersession,
    /// The streams that end with it.
    pub streams: Vec<String>,
}

/// A stream's step from one position to another.
pub(crate) struct Advance {
    pub name: String,
    /// The hash at which the stream must still be. `None` if it must not exist yet.
    from: Option<String>,
    to: Stream,
    replaced: Option<Replaced>,
}

/// For the hashes by which files are known.
pub(crate) fn position_key(scanner: &Scanner) -> [u8; 32] {
    scanner.key().derive("tollbook 2026 positions in files")
}

/// What the names of a file's streams start with.
pub(crate) fn stream_prefix(start: &Start) -> String {
    format!("stream/{}/", start.head)
}

impl Known {
    /// `marks` are those under [`stream_prefix`]. `run` is the one that the file's path names.
    pub(crate) fn compare(
        file: &mut LogFile,
        key: &[u8; 32],
        start: Start,
        marks: Marks,
        run: Option<&str>,
    ) -> Result<Self> {
        let owner = run.map(|run| blake3::keyed_hash(key, run.as_bytes()).to_hex()[..16].to_owned());
        let new_name = format!("{}{}", stream_prefix(&start), marks.len());
        let parsed = marks.into_iter().map(|(name, value)| Ok((name, serde_json::from_value(value)?)));
        let mut streams: Vec<(String, Stream)> = parsed.collect::<Result<_>>()?;
        streams.retain(|(_, stream)| owner.is_none() || stream.owner.is_none() || stream.owner == owner);
        let likenesses = file.compare(key, &start, &streams.iter().map(|(_, stream)| stream).collect::<Vec<_>>())?;
        let streams = streams.into_iter().zip(likenesses).map(|((name, stream), likeness)| (name, stream, likeness));
        Ok(Self { start, owner, new_name, streams: streams.collect() })
    }

    /// A stream remembers few of its positions. For what may be an older copy, this tries all that were ever committed.
    pub(crate) fn compare_closely(&mut self, file: &mut LogFile, key: &[u8; 32], data: &DataDir) -> Result<()> {
        // A spool keeps no history.
        for (name, _, likeness) in
            self.streams.iter_mut().filter(|(.., it)| it.kinship == Kinship::OlderCopy && !data.is_spool())
        {
            let mut every = Stream::default();
            for value in Ledger::open(data)?.mark_history(std::slice::from_ref(name))? {
                every.positions.extend(serde_json::from_value::<Stream>(value)?.positions.pop());
            }
            let closer = file.compare(key, &self.start, &[&every])?.pop().and_then(|it| it.shared);
            likeness.shared = closer.into_iter().chain(likeness.shared.take()).max_by_key(|position| position.bytes);
        }
        Ok(())
    }

    pub(crate) fn has(&self, kinship: Kinship) -> bool {
        self.streams.iter().any(|(.., likeness)| likeness.kinship == kinship)
    }

    /// Goes on after the longest part that any stream has read; or, with `replaced`, from the start.
    pub(crate) fn resume(
        self,
        file: LogFile,
        name: &str,
        key: &[u8; 32],
        replaced: Option<Replaced>,
        progress: Arc<AtomicU64>,
    ) -> io::Result<(Cursor, Chunks)> {
        let sharing = self.streams.into_iter().filter(|_| replaced.is_none());
        let sharing =
            sharing.filter_map(|(name, stream, it)| Some((it.shared?, it.kinship == Kinship::Holds, name, stream)));
        let (position, continued) = match sharing.max_by_key(|(shared, holds, ..)| (shared.bytes, *holds)) {
            Some((shared, holds, name, stream)) => (shared, holds.then_some((name, stream))),
            None => Default::default(),
        };
        let chunks = file.resume(key, &position, progress)?;
        let reached = continued.as_ref().map(|_| position.hash.clone());
        let (stream_name, base) = continued.unwrap_or((self.new_name, Stream::default()));
        let outgrown = position.unfinished.filter(|_| chunks.repeats_last_line);
        let carry = outgrown.as_ref().map_or(position.carry, |line| line.carry.clone());
        let replaced = replaced.or(outgrown.filter(|line| !line.seqs.is_empty()).map(|line| {
            let reason = "its last line was unfinished, and was read again once it had grown".into();
            Replaced { supersession: Supersession { seqs: line.seqs, file: name.into(), reason }, streams: Vec::new() }
        }));
        let base = Stream { opening: self.start.opening, owner: self.owner.or(base.owner), ..base };
        Ok((Cursor { name: stream_name, base, reached, carry, replaced }, chunks))
    }
}

impl Cursor {
    /// The stream's name.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Gives the chunk's lines as they are to be read, and the step to commit with their records.
    pub(crate) fn advance(&mut self, reader: &Reader, chunk: Chunk) -> (Vec<u8>, Advance) {
        let mut end = chunk.end;
        end.unfinished.iter_mut().for_each(|line| line.carry = self.carry.clone());
        let text = reader.differences(&mut self.carry, chunk.text);
        end.carry = self.carry.clone();
        let from = self.reached.replace(end.hash.clone());
        (text, Advance { name: self.name.clone(), from, to: self.base.reaching(end), replaced: self.replaced.take() })
    }
}

impl Session<'_> {
    /// Appends a chunk's records, and gives their numbers. `None` if another reader has moved the stream meanwhile.
    pub(crate) fn append_advance(&mut self, blocks: Vec<Block>, advance: Advance) -> Result<Option<Ranges>> {
        let Advance { name, from, mut to, replaced } = advance;
        let (now, is_new) = self.writer.mark(&name);
        let now: Option<Stream> = now.cloned().map(serde_json::from_value).transpose()?;
        if now.as_ref().map(|it| it.positions.last().map_or("", |position| &position.hash)) != from.as_deref() {
            return Ok(None);
        }
        if let Some(Replaced { supersession, streams }) = replaced {
            self.append(Class::Runs, [&supersession])?;
            for ended in streams {
                self.writer.set_mark(ended, serde_json::to_value(Stream::default())?);
            }
        }
        let seqs = Ranges::from(self.writer.append(blocks)?);
        let mut added = Ranges::from(now.filter(|_| is_new).map_or(Vec::new(), |it| it.added));
        added.add_all(&seqs);
        to.added = added.into();
        let last_line = to.positions.last_mut().and_then(|position| position.unfinished.as_mut());
        last_line.into_iter().for_each(|line| line.seqs = seqs.clone().into());
        self.writer.set_mark(name, serde_json::to_value(to)?);
        Ok(Some(seqs))
    }
}
