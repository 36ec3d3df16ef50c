//! From lines to masked records: the one path that every source takes.

use std::borrow::Cow;

use jiff::Timestamp;
use tollbook_schemas::{Event, Kind, RunRecord};
use tollbook_secrets::Scanner;

use crate::ParserState;
use crate::formats::{Format, Line, Options, Parsed, Search, Unreadable, Wrapper, recognise};
pub use crate::framing::MAX_LINE_BYTES;
use crate::framing::records;
use crate::masking::{CleanTextCache, mask_next_event, mask_text, normalize_address};

/// Why a run record from a source that is not trusted is kept as unparsed.
pub const UNTRUSTED_RUN: &str = "this source is not trusted to declare runs";

/// How many events one of rsyslog's `message repeated` lines may give, and all those in one text. The rest is a gap.
const MAX_COPIES_OF_LINE: u64 = 1000;
const MAX_COPIES_IN_TEXT: u64 = 100_000;

/// Values that the operator gives to every event of one source, unless the event has its own.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    pub source: Option<String>,
    pub node: Option<String>,
    pub run_id: Option<String>,
}

/// Parses, labels and masks the lines of one log.
pub struct Reader {
    format: Box<dyn Format>,
    wrapper: Wrapper,
    has_records: bool,
    is_confirmed: bool,
    labels: Labels,
    is_trusted: bool,
    /// The time given to lines that have none and precede the first line that has one.
    first_time: Option<Timestamp>,
}

/// What a line became.
pub enum Item<'r, 'a> {
    Event(&'r Event<'a>),
    Run(&'r RunRecord),
    /// A line that was understood and is not an event, with the reason.
    Skipped(&'static str),
    /// The line's number in an agent's telemetry, with the `gap` event to seal if the number before it never came.
    Numbered(&'r Event<'a>, u64),
}

impl Reader {
    /// For lines in `format` that have no wrapper. `sample` is the start of the log.
    pub fn new(format: Box<dyn Format>, labels: Labels, sample: &[u8]) -> Self {
        Self::wrapped(format, Wrapper::default(), labels, sample)
    }

    /// Detects the format and the wrapper of the log that starts with `sample`.
    pub fn detect(sample: &[u8], options: &Options, labels: Labels) -> Result<Self, Unreadable> {
        Self::search(sample, options, labels, Search::EnvelopesAndPrefixes)
    }

    /// As [`Self::detect`], for lines of a stream that many programs share. No prefix is guessed from them.
    pub fn detect_in_stream(sample: &[u8], options: &Options, labels: Labels) -> Result<Self, Unreadable> {
        Self::search(sample, options, labels, Search::Envelopes)
    }

    fn search(sample: &[u8], options: &Options, labels: Labels, search: Search) -> Result<Self, Unreadable> {
        let reading = recognise(sample, options, search)?;
        Ok(Self {
            has_records: reading.has_records(),
            is_confirmed: reading.is_confirmed,
            ..Self::wrapped(reading.format, reading.wrapper, labels, sample)
        })
    }

    fn wrapped(format: Box<dyn Format>, wrapper: Wrapper, labels: Labels, sample: &[u8]) -> Self {
        let first_time = records(sample)
            .find_map(|record| parse(&*format, &wrapper.open(record)).ok()?.iter().find_map(Parsed::time));
        Self { format, wrapper, has_records: true, is_confirmed: true, labels, is_trusted: true, first_time }
    }

    /// For a live source: a line with no time, and no earlier line to take one from, gets the time of reading.
    /// Unless the source `is_trusted`, its run records are kept as unparsed and its run ids as claims.
    pub fn live(self, is_trusted: bool) -> Self {
        Self { is_trusted, first_time: None, ..self }
    }

    pub fn format(&self) -> &dyn Format {
        &*self.format
    }

    /// The format's name and variant, and the wrapper, for messages.
    pub fn description(&self) -> String {
        self.format.description() + &self.wrapper.description()
    }

    /// False if detection saw only headers, a program's own messages and other lines that are skipped.
    pub fn has_records(&self) -> bool {
        self.has_records
    }

    /// False if the format was named, and detection saw only messages that any program could have written.
    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Whether a line parses as a record of this format. A program's own messages do not count, since any log has such lines.
    pub fn understands(&self, line: &[u8]) -> bool {
        let sound = records(line).next().filter(|record| record.flaw_under(self.format.max_line_bytes()).is_none());
        sound.is_some_and(|record| self.wrapper.open(record).parse(&*self.format, &mut Vec::new()).is_ok())
    }

    /// Gives each line of `text` what it needs from the lines before it: totals become deltas, and rows learn of a header
    /// that changed. Chunks must pass through here in order, and may then be [read](Self::read) in any. No line is added or lost.
    pub fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        self.wrapper.normalize(&*self.format, carry, text)
    }

    /// Calls `emit` with each record in `text` and the index of its line. Only blank lines give nothing, and a
    /// line that a container runtime split has the index of its first piece.
    pub fn read<E>(
        &self,
        scanner: &Scanner,
        text: &[u8],
        mut emit: impl FnMut(u64, Item) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut last_time, mut clean) = (self.first_time.unwrap_or_else(Timestamp::now), CleanTextCache::default());
        let mut spare_copies = MAX_COPIES_IN_TEXT;
        for record in records(text) {
            let (index, line) = (record.index, self.wrapper.open(record));
            let declares_run = |parsed: &[Parsed]| parsed.iter().any(|item| matches!(item, Parsed::Run(_)));
            let outcome = match parse(&*self.format, &line) {
                Ok(parsed) if !self.is_trusted && declares_run(&parsed) => Err(UNTRUSTED_RUN.into()),
                outcome => outcome,
            };
            let mut parsed = outcome.unwrap_or_else(|cause| vec![line.unparsed(&*self.format, cause)]);
            for item in &mut parsed {
                last_time = item.time().unwrap_or(last_time);
                match item {
                    Parsed::Event { event, scan_only } => {
                        // This is the event's own time, if it has one.
                        event.time = last_time;
                        mask_next_event(scanner, event, scan_only, &mut clean);
                        self.label(event);
                        emit(index, Item::Event(event))?;
                        if line.copies > 1 && event.kind != Kind::Unparsed {
                            self.repeat(event, line.copies - 1, &mut spare_copies, |item| emit(index, item))?;
                        }
                    }
                    Parsed::Numbered(gap, number) => {
                        mask_next_event(scanner, gap, &[], &mut clean);
                        self.label(gap);
                        emit(index, Item::Numbered(gap, *number))?;
                    }
                    Parsed::Conversation(_) if !self.is_trusted => emit(index, Item::Skipped(UNTRUSTED_RUN))?,
                    Parsed::Run(run) | Parsed::Conversation(run) => {
                        run.texts_mut().for_each(|text| *text = mask_text(scanner, text));
                        run.declared_by = self.labels.source.clone();
                        run.attributes.node = run.attributes.node.take().or_else(|| self.labels.node.clone());
                        if let Some(bind) = &mut run.attributes.bind {
                            let mut address = bind.ip.take().map(Cow::Owned);
                            normalize_address(&mut address);
                            bind.ip = address.map(Cow::into_owned);
                        }
                        emit(index, Item::Run(run))?;
                    }
                    Parsed::Skipped(what) => emit(index, Item::Skipped(what))?,
                }
            }
        }
        Ok(())
    }

    /// Emits `event` `times` more, as far as the limits allow.
    fn repeat<E>(
        &self,
        event: &Event,
        times: u64,
        spare: &mut u64,
        mut emit: impl FnMut(Item) -> Result<(), E>,
    ) -> Result<(), E> {
        let copies = times.min(MAX_COPIES_OF_LINE - 1).min(*spare);
        *spare -= copies;
        (0..copies).try_for_each(|_| emit(Item::Event(event)))?;
        if copies == times {
            return Ok(());
        }
        let mut gap = Event::new(event.time, Kind::Gap, event.layer);
        gap.detail = Some("syslog repeated the line before this more often than is recorded".into());
        gap.dropped = (times - copies).try_into().ok();
        self.label(&mut gap);
        emit(Item::Event(&gap))
    }

    fn label<'a>(&'a self, event: &mut Event<'a>) {
        let Labels { source, node, run_id } = &self.labels;
        if !self.is_trusted {
            (event.claimed_run_id, event.phase) = (event.run_id.take().or(event.claimed_run_id.take()), None);
        }
        event.source = Some(source.as_deref().unwrap_or(self.format.name()).into());
        event.node = event.node.take().or(node.as_deref().map(Cow::Borrowed));
        event.run_id = event.run_id.take().or(run_id.as_deref().map(Cow::Borrowed));
    }
}

fn parse<'a>(format: &dyn Format, line: &'a Line) -> Result<Vec<Parsed<'a>>, String> {
    if let Some(flaw) = line.record.flaw_under(format.max_line_bytes()) {
        return Err(flaw.into());
    }
    let mut parsed = Vec::with_capacity(1);
    match line.parse(format, &mut parsed) {
        Err(_) if line.is_diagnostic(format) => Ok(vec![Parsed::Skipped(format.diagnostics())]),
        outcome => outcome.map(|()| parsed),
    }
}
