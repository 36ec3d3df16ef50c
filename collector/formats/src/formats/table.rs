//! Logs whose columns are named by a header, which may change part way through.
//!
//! Chunks are parsed in any order, so by default a row follows the log's first header. After a header with other
//! columns, `normalize` writes those columns in front of each line.

use super::json::Fields;
use super::prefix;
use crate::ParserState;
use crate::framing::rewrite;

/// Delimits the columns that are written in front of a line.
const MARK: char = '\u{1e}';
const UNKNOWN: u8 = b'.';
const MAX_COLUMNS: usize = 256;

pub(super) struct Table {
    /// The columns that are used. There are fewer than sixty.
    known: &'static [&'static str],
    split: Split,
    /// The names in a line, if it is a header.
    header: fn(&str) -> Option<Vec<String>>,
    /// The first header's columns, a character each: the column's index in `known`, counted from `A`.
    first: String,
}

type Split = for<'t> fn(&'t str) -> Vec<&'t str>;

pub(super) enum Line {
    Header,
    Row(Fields),
}

impl Table {
    pub(super) fn new(
        known: &'static [&'static str],
        split: Split,
        header: fn(&str) -> Option<Vec<String>>,
        first: &[String],
    ) -> Self {
        Self { known, split, header, first: encode(known, first) }
    }

    /// Whether a header has named this line's columns.
    pub(super) fn is_described(&self, line: &str) -> bool {
        !self.first.is_empty() || line.starts_with(MARK)
    }

    pub(super) fn read(&self, line: &str, unescape: impl Fn(&str) -> String) -> Result<Line, String> {
        let (columns, line) = split_columns(line).unwrap_or((&self.first, line));
        if let Some(names) = (self.header)(line) {
            let is_followed = encode(self.known, &names) == columns;
            return is_followed.then_some(Line::Header).ok_or("the columns change here, and are not followed".into());
        }
        let values = (self.split)(line);
        if values.len() != columns.len() {
            return Err(format!("it has {} columns instead of {}", values.len(), columns.len()));
        }
        let named =
            |(code, value): (u8, &str)| Some((*self.known.get(usize::from(code.checked_sub(b'A')?))?, unescape(value)));
        Ok(Line::Row(Fields::from_pairs(columns.bytes().zip(values).filter_map(named))))
    }

    pub(super) fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        rewrite(text, crate::MAX_LINE_BYTES, |line| {
            let line = prefix::message(line);
            if let Some(names) = (self.header)(line) {
                carry.columns = Some(encode(self.known, &names)).filter(|columns| *columns != self.first);
            }
            let columns = carry.columns.as_deref()?;
            // A line too short to be a row gets no columns, so that the text at most doubles in size.
            Some(format!("{MARK}{}{MARK}{line}", if columns.len() <= line.len() { columns } else { "" }))
        })
    }
}

/// A line as it was before `normalize`.
pub(crate) fn without_columns(line: &str) -> &str {
    split_columns(line).map_or(line, |(_, line)| line)
}

fn split_columns(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix(MARK)?.split_once(MARK)
}

/// A header with too many names describes no row.
fn encode(known: &[&str], names: &[String]) -> String {
    let code = |name| (b'A'..).zip(known).find(|(_, known)| *known == name).map_or(UNKNOWN, |(code, _)| code);
    if names.len() > MAX_COLUMNS { String::new() } else { names.iter().map(code).map(char::from).collect() }
}
