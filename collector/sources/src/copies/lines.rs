//! A batch of a log's lines. It is encoded up front, since most lines are new, and digested so that copies can be found.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use tollbook_files::copies::{Digester, Line, Window};
use tollbook_formats::{Item, Labels, ParserState, Reader};
use tollbook_ledger::Ranges;
use tollbook_schemas::Event;
use tollbook_secrets::Scanner;

use super::digests_record::{Origin, Tag, tag};
use crate::encode::{Counts, Encoded, Encoder};
use crate::locked;

/// One reading of one log, which all its batches share.
pub(crate) struct LogReading {
    key: [u8; 32],
    pub(super) log: Tag,
    pub(super) kind: LogKind,
    origin: Origin,
    is_trusted: bool,
    pub(super) progress: Mutex<Progress>,
}

pub(crate) enum LogKind {
    /// A reading never treats its own lines as copies of each other. Up to line `last_reread` it supersedes an earlier reading,
    /// and omits exactly the lines that the earlier one omitted (`copied`).
    File { last_reread: u64, copied: Ranges },
    /// Its lines are sums over packets, which depend on where the capture ends. Only positions recognise it.
    Capture,
    /// Syslog, a FIFO or a partition.
    Stream,
    /// Only a request with no `Idempotency-Key` counts as a retry of an earlier one with the same bytes.
    Request { bytes: blake3::Hash, has_key: bool },
}

/// The labels and settings that the operator or a sender gave a log.
pub struct Provenance<'a> {
    /// Already masked.
    pub labels: &'a Labels,
    pub logformat: Option<&'a str>,
    pub is_trusted: bool,
}

pub(super) struct Progress {
    pub window: Window,
    /// Where the records of this reading start.
    pub first_seq: Option<u64>,
}

/// Whole lines in one format.
pub(crate) struct Text {
    reader: Arc<Reader>,
    /// The line number of the first line.
    first_line: u64,
    original: Vec<u8>,
    /// The text after [`Reader::normalize`], if that changed it.
    changed: Option<Vec<u8>>,
}

/// A batch of one log's lines, with their records and digests.
pub struct Lines {
    pub(super) reading: Arc<LogReading>,
    texts: Vec<Arc<Text>>,
    pub(super) records: Encoded,
    pub(super) origin: Origin,
    /// The lines that became records.
    pub(super) lines: Vec<Line>,
    /// The line number of each of `lines`.
    pub(super) numbers: Vec<u64>,
    pub(super) following: Vec<Line>,
    /// Whether the log ends with these lines and the look-ahead.
    pub has_end: bool,
    /// Whether the first line was sealed before, unfinished, and that record is now superseded.
    pub replaces_last: bool,
}

impl LogReading {
    /// `name` distinguishes the log from others with the same labels.
    pub(crate) fn new(scanner: &Scanner, name: &str, kind: LogKind, provenance: Provenance) -> Self {
        let Provenance { labels: Labels { source, node, run_id }, logformat, is_trusted } = provenance;
        let key = scanner.key().derive("tollbook 2026 digests of lines");
        let tag_of = |text: Option<&str>| text.map(|text| tag(&key, text.as_bytes()));
        let origin = Origin {
            node: tag_of(node.as_deref()),
            run: tag_of(run_id.as_deref()),
            source: tag_of(source.as_deref()),
            logformat: tag_of(logformat),
            runs_believed: None,
        };
        let (log, window) = match kind {
            LogKind::Stream => (serde_json::json!([name, source, node, run_id]).to_string(), Window::default()),
            LogKind::Request { .. } => {
                (serde_json::json!([name, source, node, run_id]).to_string(), Window::at_start())
            }
            // A file is the same log whichever command resumes it.
            LogKind::File { .. } | LogKind::Capture => (name.to_owned(), Window::at_start()),
        };
        let progress = Mutex::new(Progress { window, first_seq: None });
        Self { log: tag(&key, log.as_bytes()), key, kind, origin, is_trusted, progress }
    }

    /// Resumes a reading after `text`, which is already sealed.
    pub(crate) fn after(self, text: Text, scanner: &Scanner) -> Result<Arc<Self>> {
        let reading = Arc::new(self);
        let sealed = Lines::read(&reading, vec![Arc::new(text)], scanner)?.lines;
        if !sealed.is_empty() {
            locked(&reading.progress).window = Window::after(sealed);
        }
        Ok(reading)
    }

    pub(super) fn request(&self) -> Option<Tag> {
        if let LogKind::Request { bytes, .. } = &self.kind { Some(tag(&self.key, bytes.as_bytes())) } else { None }
    }
}

impl Text {
    /// A log's texts are made in order, since `carry` goes from each to the next.
    pub(crate) fn new(reader: Arc<Reader>, carry: &mut ParserState, first_line: u64, original: Vec<u8>) -> Self {
        let changed = Some(reader.normalize(carry, original.clone())).filter(|text| *text != original);
        Self { reader, first_line, original, changed }
    }

    pub(crate) fn len(&self) -> usize {
        self.original.len()
    }

    /// Emits each item with its line's index.
    fn read(&self, scanner: &Scanner, emit: impl FnMut(u64, Item) -> Result<()>) -> Result<()> {
        self.reader.read(scanner, self.changed.as_ref().unwrap_or(&self.original), emit)
    }
}

impl Lines {
    pub(crate) fn read(reading: &Arc<LogReading>, texts: Vec<Arc<Text>>, scanner: &Scanner) -> Result<Self> {
        Self::read_and_show(reading, texts, scanner, |_| ())
    }

    pub(crate) fn read_and_show(
        reading: &Arc<LogReading>,
        texts: Vec<Arc<Text>>,
        scanner: &Scanner,
        mut show: impl FnMut(&Event),
    ) -> Result<Self> {
        let (mut encoder, mut origin) = (Encoder::new(), reading.origin);
        let (mut lines, mut numbers) = (Vec::new(), Vec::new());
        for text in &texts {
            let digested = if matches!(reading.kind, LogKind::Capture) { &[] } else { &text.original[..] };
            let mut digester = Digester::new(&reading.key, text.reader.format().name(), digested);
            text.read(scanner, |index, item| {
                if let Some(line) = digester.line(index, &item) {
                    lines.push(line);
                    numbers.push(text.first_line + index);
                }
                if let Item::Event(event) = &item
                    && if reading.is_trusted { &event.run_id } else { &event.claimed_run_id }.is_some()
                {
                    origin.runs_believed = Some(reading.is_trusted);
                }
                encoder.add_and_show(text.first_line + index, item, &mut show)
            })?;
        }
        Ok(Self {
            reading: reading.clone(),
            texts,
            records: encoder.finish()?,
            origin,
            lines,
            numbers,
            following: Vec::new(),
            has_end: false,
            replaces_last: false,
        })
    }

    /// The counts, assuming that no line is a copy.
    pub fn counts(&self) -> &Counts {
        &self.records.counts
    }

    /// Adds the next batch's first lines, so that a copy which starts at the end of this batch is recognised.
    pub fn look_ahead(&mut self, next: &Self) {
        if Arc::ptr_eq(&self.reading, &next.reading) {
            self.following = next.lines.clone();
        }
    }

    /// Encodes the batch again without the lines numbered in `copied`.
    pub(super) fn leave_out(&mut self, copied: &Ranges, scanner: &Scanner) -> Result<()> {
        let known = self.numbers.iter().filter(|number| copied.contains(**number)).count();
        let mut encoder = Encoder::new();
        for text in self.texts.iter().filter(|_| known < self.numbers.len()) {
            text.read(scanner, |index, item| match text.first_line + index {
                number if copied.contains(number) => Ok(()),
                number => encoder.add(number, item),
            })?;
        }
        let skipped = std::mem::take(&mut self.records.counts.skipped);
        self.records = encoder.finish()?;
        (self.records.counts.known, self.records.counts.skipped) = (known as u64, skipped);
        Ok(())
    }
}
