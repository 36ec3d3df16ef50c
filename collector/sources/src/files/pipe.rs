//! A FIFO. Its data can be read only once, so it is buffered until sealed, and reading pauses meanwhile.

use std::fs::File;
use std::io::{self, Read};

use anyhow::Result;
use tollbook_formats::MAX_LINE_BYTES;

use super::discovery::FoundFile;
use super::{Context, open};
use crate::mixed_formats::{FormatSplitter, SplitLines};

const ROUND_BYTES: u64 = 1 << 20;
/// The kernel's buffer holds 64 KiB. With this much in it, the writer may be waiting.
const BUSY_BYTES: usize = 16 << 10;

pub(super) struct Pipe {
    /// Whether the last search found it.
    pub is_listed: bool,
    pub unsealed: Option<SplitLines>,
    file: File,
    splitter: FormatSplitter,
    unfinished: Vec<u8>,
    pub has_writer: bool,
}

impl Pipe {
    pub(super) fn open(found: &FoundFile, context: &Context) -> Result<Self> {
        let scanner = context.shared.scanner();
        let splitter = FormatSplitter::new(
            &context.source,
            context.labels(found, &scanner)?,
            &found.path.to_string_lossy(),
            &scanner,
        );
        Ok(Self {
            is_listed: true,
            unsealed: None,
            file: open(found)?,
            splitter,
            unfinished: Vec::new(),
            has_writer: true,
        })
    }

    /// Reads what is available. Returns whether more is likely to follow soon.
    pub(super) fn read(&mut self) -> bool {
        if self.unsealed.is_some() {
            return false;
        }
        let mut text = std::mem::take(&mut self.unfinished);
        let before = text.len();
        self.has_writer = match (&self.file).take(ROUND_BYTES).read_to_end(&mut text) {
            Ok(read) => read as u64 == ROUND_BYTES,
            Err(cause) => cause.kind() == io::ErrorKind::WouldBlock,
        };
        let is_busy = text.len() - before >= BUSY_BYTES;
        if self.has_writer {
            self.unfinished = text.split_off(memchr::memrchr(b'\n', &text).map_or(0, |at| at + 1));
            self.unfinished.truncate(MAX_LINE_BYTES + 2);
        }
        if !text.is_empty() {
            self.unsealed = Some(self.splitter.split(&text)).filter(|split| !split.is_empty());
        }
        is_busy
    }

    pub(super) fn is_gone(&self) -> bool {
        !self.is_listed && !self.has_writer && self.unsealed.is_none()
    }
}
