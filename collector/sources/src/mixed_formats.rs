//! Lines that come with no file around them, as over syslog or a FIFO, where each may be in another format.

use std::sync::Arc;

use anyhow::Result;
use tollbook_formats::formats::{self, Format, Parsed};
use tollbook_formats::{Labels, ParserState, Reader};
use tollbook_schemas::Layer;
use tollbook_secrets::Scanner;

use crate::copies::{Lines, LogKind, LogReading, Text};
use crate::source::Common;

const MAX_READERS: usize = 32;
/// Trying every format on a line is costly, and a sender could send nothing but noise.
const MAX_GUESSES: usize = 500;

pub(super) struct FormatSplitter {
    options: formats::Options,
    labels: Labels,
    is_trusted: bool,
    readers: Vec<(Arc<Reader>, ParserState)>,
    reading: Arc<LogReading>,
}

/// Stretches of lines, each in one format.
pub(super) struct SplitLines {
    reading: Arc<LogReading>,
    texts: Vec<Arc<Text>>,
}

/// Keeps every line as unparsed.
struct Unknown;

impl FormatSplitter {
    /// `place` is where the lines come from, such as a socket or a partition.
    pub(super) fn new(source: &Common, labels: Labels, place: &str, scanner: &Scanner) -> Self {
        let reading = Arc::new(LogReading::new(scanner, place, LogKind::Stream, source.provenance(&labels)));
        Self {
            options: source.options.format.clone(),
            labels,
            is_trusted: source.trusted,
            readers: Vec::new(),
            reading,
        }
    }

    /// `text` is whole lines.
    pub(super) fn split(&mut self, text: &[u8]) -> SplitLines {
        let (mut stretches, mut guesses, mut offset) = (Vec::<(Option<usize>, Vec<u8>)>::new(), 0, 0);
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            let rest = &text[offset..];
            offset += line.len();
            if line.trim_ascii().is_empty() {
                continue;
            }
            let mut found = self.readers.iter().rposition(|(reader, _)| reader.understands(line));
            if found.is_none() && guesses < MAX_GUESSES && self.readers.len() < MAX_READERS {
                // A header means nothing without the lines after it.
                let samples = [line, rest].into_iter().take(if guesses == 0 { 2 } else { 1 });
                let detect = |sample| Reader::detect_in_stream(sample, &self.options, self.labels.clone()).ok();
                let mut readers = samples.filter_map(detect).map(|reader| Arc::new(reader.live(self.is_trusted)));
                if let Some(reader) = readers.find(|reader| reader.understands(line)) {
                    found = Some(self.readers.len());
                    self.readers.push((reader, ParserState::default()));
                }
                guesses += 1;
            }
            match stretches.last_mut().filter(|(reader, _)| *reader == found) {
                Some((_, lines)) => lines.extend(line),
                None => stretches.push((found, line.to_vec())),
            }
        }
        // A configured format can say what is wrong with a line.
        let fallback = formats::detect(b"", &self.options).unwrap_or_else(|_| Box::new(Unknown));
        let fallback = Arc::new(Reader::new(fallback, self.labels.clone(), b"").live(self.is_trusted));
        let mut next_line = 1;
        let text = |(found, lines): (Option<usize>, Vec<u8>)| {
            let first_line = next_line;
            next_line += 1 + memchr::memchr_iter(b'\n', &lines).count() as u64;
            Arc::new(match found.map(|at| &mut self.readers[at]) {
                Some((reader, carry)) => Text::new(reader.clone(), carry, first_line, lines),
                None => Text::new(fallback.clone(), &mut ParserState::default(), first_line, lines),
            })
        };
        SplitLines { texts: stretches.into_iter().map(text).collect(), reading: self.reading.clone() }
    }
}

impl SplitLines {
    pub(super) fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    pub(super) fn read(&self, scanner: &Scanner) -> Result<Lines> {
        Lines::read(&self.reading, self.texts.clone(), scanner)
    }
}

impl Format for Unknown {
    fn name(&self) -> &'static str {
        "unknown"
    }

    fn layer(&self) -> Option<Layer> {
        None
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn parse<'a>(&self, _: &'a str, _: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        Err("it is in no known format; with `format` set on its source, this would say what is wrong".into())
    }
}
