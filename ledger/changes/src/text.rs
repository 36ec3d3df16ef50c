//! Changes as text for a person. Every name is quoted, since whoever sealed it chose it.

use std::fmt;

use serde_json::Value;
use tollbook_text::{counted, format_bytes, grouped, printable};

use crate::{Change, Effect, LaterChanges, LeftOut};

const MAX_LINES: usize = 100;
const MAX_NAMES: usize = 5;
const MAX_NAME_CHARS: usize = 200;

impl LaterChanges {
    /// What the list is, in a line.
    pub fn headline(&self) -> String {
        let noun = if self.is_certain() { "later change" } else { "possible change" };
        format!("{} to what the events of {} mean", counted(self.changes.len() as u64, noun), self.checkpoint)
    }

    /// The words that mark the list and the verdict's line. `None` if nothing has changed.
    pub fn flag(&self) -> Option<&'static str> {
        (!self.changes.is_empty()).then(|| if self.is_certain() { "CHANGED" } else { "MAY HAVE CHANGED" })
    }

    /// A change whose events were not counted may touch none.
    fn is_certain(&self) -> bool {
        self.changes.iter().any(|change| change.events.is_some())
    }
}

impl fmt::Display for LaterChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(flag) = self.flag() {
            writeln!(f, "{flag}: {}", printable(&self.headline()))?;
        }
        let mut line = |label: &str, text: &str| writeln!(f, "  {label:<8} {}", printable(text));
        self.changes.iter().take(MAX_LINES).try_for_each(|change| line("changed", &change.summary))?;
        if let more @ 1.. = self.changes.len().saturating_sub(MAX_LINES) {
            line("changed", &format!("and {} more; --format json lists them all", grouped(more as u64)))?;
        }
        if !self.changes.is_empty() {
            line("note", "late records are no damage, but ask about each; `tollbook sql --as-of` leaves them out")?;
        }
        if self.unexamined_run_records > 0 {
            let records = counted(self.unexamined_run_records, "run record");
            let text = format!(
                "only `tollbook verify` can tell whether the {records} dated after the events of {} moved any of them",
                self.checkpoint
            );
            line("note", &text)?;
        }
        Ok(())
    }
}

pub(crate) fn summary(change: &Change) -> String {
    let mut text = what(change);
    let Some(sealed) = change.sealed else { return text + "; later events or a supersession did it" };
    text += &format!("; seq {}, sealed at {sealed:.0}", change.seqs);
    text += &if change.by.is_empty() { " under no name".into() } else { format!(" by {}", names(&change.by)) };
    if !change.files.is_empty() {
        text += &format!(" from {}", names(&change.files));
    }
    text
}

fn what(Change { effect, events, sealed, .. }: &Change) -> String {
    let events = events.map_or("the events".into(), |count| counted(count, "event"));
    match effect {
        Effect::Policy { version, since } => {
            let is_backdated = sealed.is_some_and(|sealed| sealed.duration_since(*since).as_mins() > 0);
            let applies = if is_backdated { "is backdated to" } else { "applies from" };
            format!("policy version {version} {applies} {since:.0}, and now judges {events} from then on")
        }
        Effect::Supersession { reason, run_records, left_out } => {
            let records =
                if *run_records > 0 { format!(" and {}", counted(*run_records, "run record")) } else { String::new() };
            format!(
                "a supersession takes {events}{records} out of the tables{}, with the reason {}",
                losers(left_out),
                quoted(reason)
            )
        }
        Effect::Replacement(left_out) => format!("later reports of tool calls replace {events}{}", losers(left_out)),
        Effect::ErasedRunRecords { run_records, reason } => format!(
            "an erasure removes {}, so any events left of their runs may have another run or none, with the reason {}",
            counted(*run_records, "run record"),
            quoted(reason)
        ),
        Effect::Moved { from, to, bytes_out, first_time, last_time, by_records_of } => {
            let sent = bytes_out.map_or(String::new(), |bytes| format!(", {} sent", format_bytes(bytes)));
            let until = if last_time == first_time { String::new() } else { format!(" to {last_time:.0}") };
            let events = format!("{events} ({first_time:.0}{until}{sent})");
            let moved = match from {
                Some(from) => format!("run {} loses {events} to {}", quoted(from), named("run", to)),
                None => format!("{} gains {events} that had no run", named("run", to)),
            };
            if by_records_of.is_empty() {
                moved
            } else {
                format!("{moved}, through later run records of {}", names(by_records_of))
            }
        }
        Effect::Phase { run, from, to } => {
            format!("{} has {events} moved from {} to {}", named("run", run), named("phase", from), named("phase", to))
        }
        Effect::Attributes { run, changed } => {
            let shown = |value: &Value| if value.is_null() { "unknown".into() } else { clipped(&value.to_string()) };
            let each = changed.iter().map(|(name, [was, is])| format!("{name} from {} to {}", shown(was), shown(is)));
            format!("run {}, with {events}, has changed its {}", quoted(run), Vec::from_iter(each).join(", "))
        }
        Effect::BackdatedRun { run, dated, bind } => {
            let bound =
                bind.as_ref().map_or(String::new(), |bind| format!(", bound to {}", clipped(&bind.to_string())));
            format!(
                "run {} has records dated back to {dated:.0}{bound}, which may move events (`tollbook verify` lists any that did)",
                quoted(run)
            )
        }
    }
}

/// The runs that lose the most events.
fn losers(LeftOut { runs, .. }: &LeftOut) -> String {
    let mut runs = Vec::from_iter(runs);
    runs.sort_by_key(|(_, events)| std::cmp::Reverse(**events));
    let each = runs.iter().map(|(run, events)| format!("{} of run {}", grouped(**events), quoted(run)));
    if runs.is_empty() { String::new() } else { format!(" ({})", first_few(each)) }
}

fn names<'n>(names: impl IntoIterator<Item = &'n String, IntoIter: ExactSizeIterator>) -> String {
    first_few(names.into_iter().map(|name| quoted(name)))
}

fn first_few(texts: impl ExactSizeIterator<Item = String>) -> String {
    let more = texts.len().saturating_sub(MAX_NAMES);
    let shown = Vec::from_iter(texts.take(MAX_NAMES)).join(", ");
    if more > 0 { format!("{shown} and {} more", grouped(more as u64)) } else { shown }
}

fn named(noun: &str, name: &Option<String>) -> String {
    name.as_ref().map_or(format!("no {noun}"), |name| format!("{noun} {}", quoted(name)))
}

fn quoted(name: &str) -> String {
    format!("{:?}", clipped(name))
}

fn clipped(text: &str) -> String {
    text.char_indices().nth(MAX_NAME_CHARS).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}
