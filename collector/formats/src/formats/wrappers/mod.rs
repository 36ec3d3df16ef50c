//! A program's line inside what another tool put around it: a log shipper's JSON, or the prefix of `docker compose logs`.
//!
//! A [`Wrapper`] is a few steps that lead from a line of the log to the line inside. Detection chooses the steps once for a
//! log, so no later line can have its own text taken for a record. The prefixes that any line may have are in [`prefix`].

mod envelope;
mod leading;

use std::collections::VecDeque;

use jiff::Timestamp;

use super::clock::Clock;
use super::{Format, Options, Parsed, is_diagnostic, otlp, parse_line, prefix, unparsed};
use crate::ParserState;
use crate::framing::{Record, rewrite};

const MAX_STEPS: usize = 4;
/// How many wrappers are tried on one sample.
const MAX_CANDIDATES: usize = 48;
/// Starts a line that [`Wrapper::normalize`] has unwrapped already. The rest is [`Unwrapped`] as JSON.
const MARK: char = '\u{1d}';

/// The default has no steps, and leaves lines as they are.
#[derive(Clone, Default)]
pub(crate) struct Wrapper {
    steps: Vec<Step>,
    clock: Clock,
}

#[derive(Clone)]
enum Step {
    /// The line is this member of a JSON object.
    Member(String),
    /// The line follows this many words.
    Words(usize),
    /// The line follows this many colons, as after the file name and line number that `grep` prints.
    Colons(usize),
}

/// What a step leaves, with the time as it is written.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Unwrapped {
    text: String,
    time: Option<String>,
    container: Option<String>,
    /// The path of the file that the line was read from.
    file: Option<String>,
}

/// A line of a log, and the line inside it if there is one.
pub(crate) struct Line<'a> {
    pub record: Record<'a>,
    inner: Option<Box<Unwrapped>>,
    /// How often the program wrote it.
    pub copies: u64,
    wrapper: &'a Wrapper,
}

impl Wrapper {
    /// The wrappers that fit some of `records`, simplest first, starting with none.
    pub(super) fn candidates<'r>(
        records: &'r [Record],
        options: &'r Options,
        with_prefixes: bool,
    ) -> impl Iterator<Item = Self> + 'r {
        let mut waiting = VecDeque::from([Vec::new()]);
        let next = move || {
            let steps: Vec<Step> = waiting.pop_front()?;
            let inner: Vec<Unwrapped> = records.iter().filter_map(|it| follow(&steps, &it.text)).collect();
            if steps.len() < MAX_STEPS {
                let mut further: Vec<Step> = envelope::members(&inner).into_iter().map(Step::Member).collect();
                if with_prefixes && steps.iter().all(|step| matches!(step, Step::Member(_))) {
                    let prefixes = (1..=leading::MAX_WORDS).map(Step::Words);
                    let prefixes = prefixes.chain((1..=leading::MAX_COLONS).map(Step::Colons));
                    further.extend(prefixes.filter(|step| inner.iter().any(|it| step.take(&it.text).is_some())));
                }
                waiting.extend(further.into_iter().map(|step| [&steps[..], &[step]].concat()));
            }
            Some(Self { steps, clock: Clock::new(options, inner.first().and_then(|first| first.time.as_deref())) })
        };
        std::iter::from_fn(next).take(MAX_CANDIDATES)
    }

    /// The prefix with which `line` names its container, if it starts with one.
    pub(super) fn naming_container(line: &str, options: &Options) -> Option<Self> {
        let names_it = |step: &Step| step.take(line).is_some_and(|it| it.container.is_some() && it.time.is_none());
        let step = [Step::Words(1), Step::Words(2)].into_iter().find(names_it)?;
        Some(Self { steps: vec![step], clock: Clock::new(options, None) })
    }

    /// Whether its last step cuts off text, which could be part of the line.
    pub(super) fn ends_in_prefix(&self) -> bool {
        matches!(self.steps.last(), Some(Step::Words(_) | Step::Colons(_)))
    }

    /// What follows the format's name in messages.
    pub(crate) fn description(&self) -> String {
        let describe = |step: &Step| match step {
            Step::Member(name) => format!(" in `{name}`"),
            Step::Words(_) | Step::Colons(_) => " after a prefix".into(),
        };
        self.steps.iter().rev().map(describe).collect()
    }

    pub(crate) fn open<'a>(&'a self, record: Record<'a>) -> Line<'a> {
        let mut inner = self.unwrapped(&record.text).map(Box::new);
        let repeated = repeated(inner.as_ref().map_or(&record.text, |inner| &inner.text));
        let copies = repeated.map_or(1, |(text, copies)| {
            inner.get_or_insert_default().text = text;
            copies
        });
        Line { record, inner, copies, wrapper: self }
    }

    /// [`Format::normalize`], for the lines inside.
    pub(crate) fn normalize(&self, format: &dyn Format, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        if self.steps.is_empty() {
            return format.normalize(carry, text);
        }
        rewrite(text, format.max_line_bytes(), |line| {
            let inner = self.unwrapped(line).unwrap_or_else(|| Unwrapped { text: line.into(), ..Default::default() });
            let text = String::from_utf8(format.normalize(carry, inner.text.clone().into())).ok()?;
            (text != inner.text).then(|| format!("{MARK}{}", serde_json::json!(Unwrapped { text, ..inner })))
        })
    }

    fn unwrapped(&self, line: &str) -> Option<Unwrapped> {
        if self.steps.is_empty() {
            return None;
        }
        match line.strip_prefix(MARK) {
            Some(json) => serde_json::from_str(json).ok(),
            None => follow(&self.steps, line),
        }
    }
}

impl Step {
    fn take(&self, line: &str) -> Option<Unwrapped> {
        match self {
            Self::Member(name) => envelope::member(line, name),
            Self::Words(count) => leading::after_words(line, *count),
            Self::Colons(count) => leading::after_colons(line, *count),
        }
    }
}

impl Line<'_> {
    /// The line as its program wrote it.
    pub(super) fn text(&self) -> &str {
        self.inner.as_ref().map_or(&self.record.text, |inner| &inner.text)
    }

    /// Gives events the wrapper's time and container, where they have none. The error names the cause.
    pub(crate) fn parse<'l>(&'l self, format: &dyn Format, out: &mut Vec<Parsed<'l>>) -> Result<(), String> {
        let Some(inner) = &self.inner else { return parse_line(format, &self.record.text, out) };
        if let Err(cause) = parse_line(format, &inner.text, out) {
            out.clear();
            // A line with no prefix, among lines that have one, has just lost its first words.
            let is_bare = self.wrapper.ends_in_prefix() && !super::claims(format, &inner.text);
            return if is_bare && parse_line(format, &self.record.text, out).is_ok() { Ok(()) } else { Err(cause) };
        }
        if let Some(what) = inner.file.as_deref().and_then(|path| format.skips_file(path)) {
            *out = vec![Parsed::Skipped(what)];
        }
        out.iter_mut().try_for_each(|parsed| self.complete(parsed))
    }

    pub(crate) fn is_diagnostic(&self, format: &dyn Format) -> bool {
        is_diagnostic(format, self.text()) || leading::is_tool_note(&self.record.text)
    }

    /// The event for a line that cannot be parsed.
    pub(crate) fn unparsed(&self, format: &dyn Format, cause: String) -> Parsed<'_> {
        // What was taken for a prefix is kept too. Agents' records can be told only without their wrapper.
        let is_whole = (self.wrapper.ends_in_prefix() || self.copies > 1)
            && !self.record.text.starts_with(MARK)
            && !super::is_private(self.text())
            && !otlp::is_otlp(prefix::message(self.text()));
        let mut parsed = unparsed(format, if is_whole { &self.record.text } else { self.text() }, cause);
        let _then_its_time_is_estimated = self.complete(&mut parsed);
        parsed
    }

    fn complete(&self, parsed: &mut Parsed) -> Result<(), String> {
        let is_dated = parsed.time().is_some();
        let (Some(inner), Parsed::Event { event, .. }) = (&self.inner, &mut *parsed) else { return Ok(()) };
        event.container = event.container.take().or_else(|| inner.container.clone().map(Into::into));
        let written = inner.time.as_deref().filter(|_| !is_dated);
        let time: Option<Timestamp> = written.map(|written| self.wrapper.clock.read(written)).transpose()?;
        parsed.date(|| time);
        Ok(())
    }
}

/// The innermost time, container and file count, since they are nearest to the program.
fn follow(steps: &[Step], line: &str) -> Option<Unwrapped> {
    let Some((first, rest)) = steps.split_first() else {
        return Some(Unwrapped { text: line.into(), ..Default::default() });
    };
    rest.iter().try_fold(first.take(line)?, |outer, step| {
        let inner = step.take(&outer.text)?;
        Some(Unwrapped {
            text: inner.text,
            time: inner.time.or(outer.time),
            container: inner.container.or(outer.container),
            file: inner.file.or(outer.file),
        })
    })
}

/// For rsyslog's `message repeated 3 times: [ text]`, the text under the same header, and the number.
fn repeated(line: &str) -> Option<(String, u64)> {
    let unclosed = line.strip_suffix(']')?;
    let summary = prefix::unwrapped(unclosed).filter(|it| it.starts_with("message repeated ")).last()?;
    let (count, text) = summary.strip_prefix("message repeated ")?.split_once(" times: [")?;
    let header = &unclosed[..unclosed.len() - summary.len()];
    let count: u32 = count.parse().ok().filter(|count| *count > 0)?;
    Some((format!("{header}{}", text.trim()), count.into()))
}
