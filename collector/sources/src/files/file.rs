//! One file, followed by its descriptor and identified by its content.

use std::fs::{File, Metadata};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use jiff::Timestamp;
use tollbook_files::{Anchor, LogFile, Overlap, SAMPLE_BYTES, Start, Step, Tail};
use tollbook_formats::{Reader, formats, mask_text};

use super::discovery::FoundFile;
use super::{Context, open};
use crate::sink::Refusal;
use crate::streams::{KnownStreams, Resumption, StreamTracker, UnparsedChunk, position_key, stream_prefix};

const SETTLING_TIME: Duration = Duration::from_secs(5);
/// A program may write to a renamed or deleted log until it is told to reopen it.
const LINGERING_TIME: Duration = Duration::from_mins(5);
const CHUNKS_IN_A_ROUND: usize = 4;

pub(super) struct FollowedFile {
    pub found: FoundFile,
    /// Whether the last search found it.
    pub is_listed: bool,
    pub is_last_chance: bool,
    pub problem: Option<String>,
    file: Option<File>,
    reading: Option<Reading>,
    /// Its size and modification time at the last poll.
    seen: (u64, Option<SystemTime>),
    changed: Instant,
    has_more: bool,
    /// How the last read treated an unfinished last line.
    last_line: LastLine,
    /// The bytes at its end at the last poll, to detect overwriting.
    anchor: Anchor,
    backlog: Backlog,
}

/// What to do with a last line that has no newline. Half a line can hold half a secret, which nothing would mask.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LastLine {
    /// Wait for the newline.
    Open,
    /// The file is rotated and quiet: take the line if it parses.
    Settled,
    /// The file is gone: take the line as it is.
    Gone,
}

struct Reading {
    tail: Tail,
    cursor: StreamTracker,
    reader: Arc<Reader>,
    /// Until a file has a few lines it is reopened for each read, since its format and identity may still change.
    is_settled: bool,
}

/// The bytes that a file was seen to hold. If it disappears before they are read, that is a gap.
#[derive(Clone, Default)]
pub(super) struct Backlog {
    pub stream: Option<String>,
    pub bytes: u64,
    /// How many of those bytes were submitted or deliberately skipped.
    pub read: u64,
    pub since: Timestamp,
}

impl FollowedFile {
    pub(super) fn new(found: FoundFile) -> Self {
        Self {
            found,
            is_listed: true,
            is_last_chance: false,
            problem: None,
            file: None,
            reading: None,
            seen: (0, None),
            changed: Instant::now(),
            has_more: false,
            last_line: LastLine::Open,
            anchor: Anchor::default(),
            backlog: Backlog::default(),
        }
    }

    /// Checks for changes. Returns the unread backlog if the file was truncated or overwritten.
    pub(super) fn poll(&mut self) -> Option<Backlog> {
        let metadata = self.file.as_ref().and_then(|file| file.metadata().ok());
        let metadata: &Metadata = metadata.as_ref().unwrap_or(&self.found.metadata);
        let now = (metadata.len(), metadata.modified().ok());
        if std::mem::replace(&mut self.seen, now) == now {
            return None;
        }
        (self.changed, self.has_more, self.last_line) = (Instant::now(), true, LastLine::Open);
        // Holding it open keeps it readable after deletion, even while nothing can be sealed.
        self.file = self.file.take().or_else(|| open(&self.found).ok());
        let is_overwritten = self.file.as_ref().is_some_and(|file| self.anchor.holds(file).is_ok_and(|holds| !holds));
        self.anchor = self.file.as_ref().and_then(|file| Anchor::before(file, now.0).ok()).unwrap_or_default();
        let unread = (now.0 < self.backlog.bytes || is_overwritten).then(|| self.start_over());
        self.reading.take_if(|reading| !reading.is_settled);
        if self.lag() == 0 {
            self.backlog.since = Timestamp::now();
        }
        self.backlog.bytes = now.0;
        unread
    }

    pub(super) fn wants_reading(&self) -> bool {
        self.has_more || (self.last_line_now() > self.last_line && self.lag() > 0)
    }

    pub(super) fn lag(&self) -> u64 {
        self.backlog.bytes.saturating_sub(self.backlog.read)
    }

    /// The unread backlog, once the file can no longer be read.
    pub(super) fn if_gone(&self) -> Option<Backlog> {
        let is_over = self.file.is_none() || (!self.wants_reading() && self.last_line_now() == LastLine::Gone);
        (!self.is_listed && is_over).then(|| self.backlog.clone())
    }

    /// Closes its descriptor, if it is open and idle.
    pub(super) fn close_if_idle(&mut self) -> bool {
        let is_idle = !self.has_more || self.is_listed;
        self.file.take_if(|_| is_idle).is_some()
    }

    pub(super) fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// The last read was not sealed, so the position must be reloaded from the ledger.
    pub(super) fn forget_position(&mut self) {
        (self.reading, self.has_more, self.backlog.read) = (None, true, 0);
    }

    /// Adds its next lines to `pieces`.
    pub(super) fn read(&mut self, context: &Context, pieces: &mut Vec<UnparsedChunk>) {
        (self.has_more, self.last_line) = (false, self.last_line_now());
        self.problem = self.try_read(context, pieces).err().map(|cause| {
            // An unparsable file is retried when it changes, and an I/O error at once.
            let may_pass = self.file.is_none() || cause.is::<Refusal>() || cause.is::<tollbook_ledger::Error>();
            (self.reading, self.has_more) = (None, may_pass);
            context.describe(&self.found.path, &cause)
        });
    }

    fn try_read(&mut self, context: &Context, pieces: &mut Vec<UnparsedChunk>) -> Result<()> {
        let file = self.file.take().map_or_else(|| open(&self.found), Ok)?;
        let file = &*self.file.insert(file);
        let mut reading = match self.reading.take() {
            Some(reading) => reading,
            None => match Reading::open(file, &self.found, self.last_line, context)? {
                Opened::Reading(reading) => *reading,
                Opened::NoLineYet => return Ok(()),
                Opened::Unwanted => {
                    self.backlog.read = self.backlog.bytes;
                    return Ok(());
                }
            },
        };
        self.backlog.stream = Some(reading.cursor.name().into());
        for _ in 0..CHUNKS_IN_A_ROUND {
            let is_final = |line: &[u8]| match self.last_line {
                LastLine::Settled => !line.ends_with(b"\n") && reading.reader.understands(line),
                last_line => last_line == LastLine::Gone,
            };
            let step = reading.tail.next(file, is_final)?;
            self.backlog.read = reading.tail.offset().unwrap_or(self.backlog.read);
            self.has_more = matches!(step, Step::Lines(_) | Step::Rewritten);
            match step {
                Step::Lines(chunk) => pieces.push(reading.cursor.advance(chunk, &context.shared.scanner())?),
                Step::Waiting => break,
                Step::Ended => {
                    self.backlog.read = self.backlog.bytes;
                    return Ok(());
                }
                Step::Rewritten => return Ok(()),
            }
        }
        self.reading = Some(reading);
        Ok(())
    }

    fn start_over(&mut self) -> Backlog {
        self.reading = None;
        std::mem::take(&mut self.backlog)
    }

    fn last_line_now(&self) -> LastLine {
        match self.changed.elapsed() {
            quiet if !self.is_listed && (quiet > LINGERING_TIME || self.is_last_chance) => LastLine::Gone,
            quiet if !(self.is_listed && self.found.is_named) && quiet > SETTLING_TIME => LastLine::Settled,
            _ => LastLine::Open,
        }
    }
}

enum Opened {
    Reading(Box<Reading>),
    NoLineYet,
    Unwanted,
}

impl Reading {
    fn open(file: &File, found: &FoundFile, last_line: LastLine, context: &Context) -> Result<Opened> {
        let named_format = context.source.options.format.format.as_deref();
        if formats::is_in_agent_folder(&found.path) || named_format.is_some_and(formats::is_transcript) {
            let sample = LogFile::held(file.try_clone()?).sample();
            if formats::is_beside_transcripts(&found.path, sample.as_deref()) {
                return Ok(Opened::Unwanted);
            }
        }
        let (scanner, mut log) = (context.shared.scanner(), LogFile::held(file.try_clone()?));
        let (key, mut sample) = (position_key(&scanner), log.sample()?);
        match memchr::memrchr(b'\n', &sample) {
            Some(end) => sample.truncate(end + 1),
            None if last_line > LastLine::Open || sample.len() as u64 == SAMPLE_BYTES => {}
            None => return Ok(Opened::NoLineYet),
        }
        let Some(start) = Start::of(&sample, &key) else { return Ok(Opened::Unwanted) };
        let (is_settled, prefix) = (start.is_settled(), stream_prefix(&start));
        let cursors = context.shared.sink.cursors(&prefix)?;
        let (options, labels) = (&context.source.options, context.labels(found, &scanner)?);
        let mut known = KnownStreams::compare(&mut log, &key, start, cursors, &labels)?;

        // A rotated copy is made while its log grows, so all of it may already have been read from the log.
        let is_read_already = found.rotated_from.is_some() && known.has(Overlap::OlderCopy);
        let is_history = !found.is_named
            && !known.has(Overlap::Holds)
            && Timestamp::try_from(file.metadata()?.modified()?)? < context.since;
        if is_read_already || is_history {
            return Ok(Opened::Unwanted);
        }
        known.compare_closely(&mut log, &key, &context.shared.data)?;
        let reader = Arc::new(
            Reader::detect(&sample, &options.format_for(&found.path), labels.clone())?.live(context.source.trusted),
        );
        let name = mask_text(&scanner, &found.path.to_string_lossy());
        let resumption = Resumption {
            file_name: &name,
            reader: reader.clone(),
            provenance: context.source.provenance(&labels),
            replaced: None,
            bytes_read: Arc::default(),
        };
        let (cursor, chunks) = known.resume(log, &scanner, resumption)?;
        Ok(Opened::Reading(Box::new(Self { tail: Tail::new(file, chunks)?, cursor, reader, is_settled })))
    }
}
