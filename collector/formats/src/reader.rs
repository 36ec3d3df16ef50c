//! From lines to masked records: the one path that every source takes.

use std::borrow::Cow;

use jiff::Timestamp;
use tollbook_schemas::{Event, RunRecord};
use tollbook_secrets::Scanner;

use crate::ParserState;
use crate::formats::{Format, Parsed, is_diagnostic, parse_line, unparsed};
pub use crate::framing::MAX_LINE_BYTES;
use crate::framing::{Record, records};
use crate::masking::{CleanTextCache, mask_next_event, mask_text, normalize_address};

/// Why a run record from a source that is not trusted is kept as unparsed.
pub const UNTRUSTED_RUN: &str = "this source is not trusted to declare runs";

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
    /// `sample` is the start of the log.
    pub fn new(format: Box<dyn Format>, labels: Labels, sample: &[u8]) -> Self {
        let first_time =
            records(sample).find_map(|record| parse(&*format, &record).ok()?.iter().find_map(Parsed::time));
        Self { format, labels, is_trusted: true, first_time }
    }

    /// For a live source: a line with no time, and no earlier line to take one from, gets the time of reading.
    /// Unless the source `is_trusted`, its run records are kept as unparsed and its run ids as claims.
    pub fn live(self, is_trusted: bool) -> Self {
        Self { is_trusted, first_time: None, ..self }
    }

    pub fn format(&self) -> &dyn Format {
        &*self.format
    }

    /// Whether a line parses as a record of this format. A program's own messages do not count, since any log has such lines.
    pub fn understands(&self, line: &[u8]) -> bool {
        let reads = |record: Record| parse_line(&*self.format, &record.text, &mut Vec::new()).is_ok();
        records(line)
            .next()
            .is_some_and(|record| record.flaw_under(self.format.max_line_bytes()).is_none() && reads(record))
    }

    /// Gives each line of `text` what it needs from the lines before it: totals become deltas, and rows learn of a header
    /// that changed. Chunks must pass through here in order, and may then be [read](Self::read) in any. No line is added or lost.
    pub fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        self.format.normalize(carry, text)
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
        for record in records(text) {
            let index = record.index;
            let declares_run = |parsed: &[Parsed]| parsed.iter().any(|item| matches!(item, Parsed::Run(_)));
            let outcome = match parse(&*self.format, &record) {
                Ok(parsed) if !self.is_trusted && declares_run(&parsed) => Err(UNTRUSTED_RUN.into()),
                outcome => outcome,
            };
            let mut parsed = outcome.unwrap_or_else(|cause| vec![unparsed(&*self.format, &record.text, cause)]);
            for item in &mut parsed {
                last_time = item.time().unwrap_or(last_time);
                match item {
                    Parsed::Event { event, scan_only } => {
                        // This is the event's own time, if it has one.
                        event.time = last_time;
                        mask_next_event(scanner, event, scan_only, &mut clean);
                        self.label(event);
                        emit(index, Item::Event(event))?;
                    }
                    Parsed::Numbered(gap, number) => {
                        mask_next_event(scanner, gap, &[], &mut clean);
                        self.label(gap);
                        emit(index, Item::Numbered(gap, *number))?;
                    }
                    Parsed::Conversation(_) if !self.is_trusted => emit(index, Item::Skipped(UNTRUSTED_RUN))?,
                    Parsed::Run(run) | Parsed::Conversation(run) => {
                        run.texts_mut().for_each(|text| *text = mask_text(scanner, text));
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

fn parse<'a>(format: &dyn Format, record: &'a Record) -> Result<Vec<Parsed<'a>>, String> {
    if let Some(flaw) = record.flaw_under(format.max_line_bytes()) {
        return Err(flaw.into());
    }
    let mut parsed = Vec::with_capacity(1);
    match parse_line(format, &record.text, &mut parsed) {
        Err(_) if is_diagnostic(format, &record.text) => Ok(vec![Parsed::Skipped(format.diagnostics())]),
        outcome => outcome.map(|()| parsed),
    }
}
