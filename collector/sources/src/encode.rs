//! From lines to blocks: all the work that does not need the writer.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tollbook_formats::{Item, Labels, Reader, formats, mask_event, mask_text};
use tollbook_harness::CallReport;
use tollbook_ledger::{Batch, Block, Class};
use tollbook_schemas::{Event, Flag, Kind, Layer, Record, RunRecord};
use tollbook_secrets::Scanner;

const SHOWN_UNPARSED: usize = 5;

/// How many lines became events, run records and so on.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Excludes unparsed lines.
    pub events: u64,
    /// How many of `events` have no time of their own.
    pub estimated_times: u64,
    pub run_records: u64,
    pub unparsed: u64,
    /// The first few unparsed lines, each with its number and the cause.
    pub unparsed_lines: Vec<(u64, String)>,
    pub skipped: BTreeMap<String, u64>,
    pub masked: u64,
    /// Reports of tool calls that were merged into the row of another report. They are not among `events`.
    pub merged: u64,
    /// Lines that the ledger had already.
    pub known: u64,
    /// How many of the unparsed are run records from a source that may not declare runs.
    pub(crate) refused_runs: u64,
}

/// Records that are parsed, masked, hashed and compressed, and need only their position in the ledger.
#[derive(Default)]
pub struct Encoded {
    pub(crate) blocks: Vec<Block>,
    /// These two are only masked, since what they become depends on what the ledger has.
    pub(crate) calls: Vec<CallReport>,
    pub(crate) numbered: Vec<Numbered>,
    pub counts: Counts,
}

/// One record of telemetry.
pub(crate) struct Numbered {
    /// The conversation, and whose word it is, so that no sender can change another's count.
    pub sender: String,
    pub time: Timestamp,
    pub number: u64,
    /// The masked `gap` event to seal if the number before this one never came.
    pub gap: serde_json::Value,
}

impl Numbered {
    fn new(gap: &Event, number: u64) -> Result<Self> {
        let sender = serde_json::to_string(&[&gap.conversation_id, &gap.run_id, &gap.source])?;
        Ok(Self { sender, time: gap.time, number, gap: serde_json::to_value(gap)? })
    }
}

pub(crate) struct Encoder {
    events: Batch,
    runs: Batch,
    /// All but the blocks.
    rest: Encoded,
}

impl Encoded {
    /// `first_line` is the number of the first line of `text`.
    pub fn of(text: &[u8], first_line: u64, reader: &Reader, scanner: &Scanner) -> Result<Self> {
        let mut encoder = Encoder::new();
        reader.read(scanner, text, |index, item| encoder.add(first_line + index, item))?;
        encoder.finish()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.calls.is_empty()
    }

    pub(crate) fn add(&mut self, later: Self) {
        self.blocks.extend(later.blocks);
        self.calls.extend(later.calls);
        self.numbered.extend(later.numbered);
        self.counts.add(later.counts);
    }
}

impl Encoder {
    pub(crate) fn new() -> Self {
        Self { events: Batch::new(Class::Events), runs: Batch::new(Class::Runs), rest: Encoded::default() }
    }

    pub(crate) fn add(&mut self, line: u64, item: Item) -> Result<()> {
        self.add_and_show(line, item, |_| ())
    }

    /// `show` gets the item if it goes into the blocks of events.
    pub(crate) fn add_and_show(&mut self, line: u64, item: Item, mut show: impl FnMut(&Event)) -> Result<()> {
        self.rest.counts.count(line, &item);
        match item {
            Item::Event(event) => match CallReport::of(event) {
                Some(report) => self.rest.calls.push(report),
                None => self.events.push(Event::TYPE, event).map(|()| show(event))?,
            },
            Item::Run(run) => self.runs.push(RunRecord::TYPE, run)?,
            Item::Numbered(gap, number) => self.rest.numbered.push(Numbered::new(gap, number)?),
            Item::Skipped(_) => {}
        }
        Ok(())
    }

    /// Adds an event that Tollbook made itself, which needs no masking.
    pub(crate) fn push(&mut self, event: &Event) -> Result<()> {
        Ok(self.events.push(Event::TYPE, event)?)
    }

    pub(crate) fn finish(self) -> Result<Encoded> {
        let blocks = self.runs.finish()?.into_iter().chain(self.events.finish()?).collect();
        Ok(Encoded { blocks, ..self.rest })
    }
}

impl Counts {
    /// Counts one parsed item, from line number `line`.
    pub fn count(&mut self, line: u64, item: &Item) {
        match item {
            Item::Event(event) if event.kind == Kind::Unparsed => {
                let cause = event.detail.as_deref().unwrap_or_default();
                self.masked += event.secrets.len() as u64;
                self.unparsed += 1;
                self.refused_runs += u64::from(cause == tollbook_formats::UNTRUSTED_RUN);
                if self.unparsed_lines.len() < SHOWN_UNPARSED {
                    self.unparsed_lines.push((line, cause.into()));
                }
            }
            Item::Event(event) => {
                self.masked += event.secrets.len() as u64;
                self.events += 1;
                self.estimated_times += u64::from(event.flags.contains(&Flag::TimeEstimated));
            }
            Item::Run(_) => self.run_records += 1,
            Item::Skipped(what) => *self.skipped.entry((*what).into()).or_default() += 1,
            Item::Numbered(..) => {}
        }
    }

    /// Adds the counts of a later part.
    pub fn add(&mut self, later: Self) {
        self.events += later.events;
        self.estimated_times += later.estimated_times;
        self.run_records += later.run_records;
        self.unparsed += later.unparsed;
        self.masked += later.masked;
        self.merged += later.merged;
        self.known += later.known;
        self.refused_runs += later.refused_runs;
        self.unparsed_lines.extend(later.unparsed_lines);
        self.unparsed_lines.truncate(SHOWN_UNPARSED);
        later.skipped.into_iter().for_each(|(what, count)| *self.skipped.entry(what).or_default() += count);
    }
}

/// A known loss of events.
#[derive(Clone, Default)]
pub(crate) struct Gap {
    pub source: String,
    pub node: Option<String>,
    pub layer: Option<Layer>,
    pub since: Timestamp,
    pub dropped: Option<u64>,
    pub detail: String,
}

impl Gap {
    /// Adds the gap as an event that ends now.
    pub(crate) fn add_to(&self, encoder: &mut Encoder, scanner: &Scanner) -> Result<()> {
        let (mut event, masked) =
            (Event::new(self.since, Kind::Gap, self.layer), |text: &str| mask_text(scanner, text).into());
        (event.source, event.node) = (Some(masked(&self.source)), self.node.as_deref().map(masked));
        (event.end_time, event.detail) = (Some(Timestamp::now().max(self.since)), Some(masked(&self.detail)));
        event.dropped = self.dropped.and_then(|dropped| dropped.try_into().ok());
        tracing::warn!(
            source = self.source,
            dropped = self.dropped,
            "gap: {}",
            tollbook_text::printable(event.detail.as_deref().unwrap_or_default())
        );
        encoder.push(&event)
    }
}

/// Masks and encodes events that a sensor made.
pub fn encode_events(events: &[Event], scanner: &Scanner) -> Result<Encoded> {
    let mut encoder = Encoder::new();
    for mut event in events.iter().cloned() {
        mask_event(scanner, &mut event, &[]);
        encoder.add(0, Item::Event(&event))?;
    }
    encoder.finish()
}

/// `line` is one native run record. A mistake in it is an error, not an unparsed event, since the sender is waiting for an
/// answer.
pub fn encode_run_record(line: &str, declared_by: Option<String>, scanner: &Scanner) -> Result<Encoded> {
    let native = formats::detect(b"", &formats::Options { format: Some("native".into()), ..Default::default() });
    let labels = Labels { source: declared_by, ..Labels::default() };
    let reader = Reader::new(native.map_err(anyhow::Error::msg)?, labels, b"");
    let sealed = Encoded::of(line.as_bytes(), 1, &reader, scanner)?;
    match sealed.counts.unparsed_lines.first() {
        Some((_, cause)) => bail!("{cause}"),
        None => Ok(sealed),
    }
}
