//! Reading a feed: a plain list, a hosts file or a table, with whatever comments it has.

mod plain;
mod table;
#[cfg(test)]
mod tests;

use crate::bad_line::BadLine;
use crate::indicator::{self, Refusal};
use table::Table;

/// How many lines decide a file's layout.
const SAMPLE_LINES: usize = 100;
const MAX_NOTE_CHARS: usize = 200;

/// What a file lists.
#[derive(Default)]
pub struct Feed {
    pub entries: Vec<Entry>,
    pub bad_lines: Vec<BadLine>,
    /// How many lines list something that traffic cannot match, such as a file's hash.
    pub other_kinds: u64,
    /// How many rows the feed gives only as context, as MISP does with `to_ids` 0.
    pub context_rows: u64,
    /// The columns that were read, if the file has a header.
    pub columns: Vec<String>,
}

/// An indicator in its stored spelling, with what the feed says of it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub indicator: String,
    /// One line, which may be empty.
    pub note: String,
}

/// A line and its number, from 1.
type Line<'t> = (usize, &'t str);

impl Feed {
    /// `columns` chooses a table's columns by name, or by number from 1. With none, they are recognised.
    pub fn parse(text: &str, columns: &[String]) -> Result<Self, String> {
        let lines = || (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
        let data = || lines().filter(|(_, line)| !is_comment(line));
        let sample: Vec<Line> = data().take(SAMPLE_LINES).collect();
        let Some(&(first_number, first)) = sample.first() else { return Ok(Self::default()) };
        if first.starts_with('<') {
            return Err("it is HTML or XML, as when a download fails; give a CSV file or a plain list".into());
        }
        if first.starts_with('{') || first == "[" || first.starts_with("[{") || first.starts_with("[\"") {
            return Err("it is JSON; give a CSV file or a plain list, such as `jq -r` prints".into());
        }
        let comments: Vec<Line> = lines().take_while(|(number, _)| *number < first_number).collect();
        let mut feed = Self::default();
        match Table::recognise(&comments, &sample, columns)? {
            Some(table) => table.read(text, &mut feed),
            None => data().for_each(|line| plain::read(line, &mut feed)),
        }
        Ok(feed)
    }

    /// Adds a refanged value, or notes why it was left out.
    fn add(&mut self, number: usize, value: &str, note: &str) {
        match indicator::parse(value) {
            Ok(indicators) => {
                let note = note.trim().chars().take(MAX_NOTE_CHARS).map(|c| if c.is_control() { ' ' } else { c });
                let note: String = note.collect();
                self.entries.extend(indicators.into_iter().map(|indicator| Entry { indicator, note: note.clone() }));
            }
            Err(Refusal::OtherKind) => self.other_kinds += 1,
            Err(refusal) => self.bad_lines.push(BadLine { number, cause: refusal.explain(value) }),
        }
    }
}

fn is_comment(line: &str) -> bool {
    // A table with semicolons can have an empty first field.
    let is_row = |rest: &str| !rest.starts_with(' ') && rest.contains(';') && rest.split(';').any(is_indicator);
    line.strip_prefix(';').is_some_and(|rest| !is_row(rest))
        || ["#", "!", "//", "\"#", "[Adblock"].iter().any(|start| line.starts_with(start))
}

/// Whether a value is an indicator of any kind, even one that is left out.
fn is_indicator(value: &str) -> bool {
    indicator::parse(&indicator::refang(value)) != Err(Refusal::Invalid)
}
