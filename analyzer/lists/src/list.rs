//! Rows with a URL pattern each, read from CSV and indexed by host.

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use crate::pattern::{Target, UrlPattern};

/// A row of a [`List`].
pub trait Listed: Clone + DeserializeOwned + Serialize {
    /// The columns that a file must have.
    const COLUMNS: &[&str];

    fn url(&self) -> &UrlPattern;
}

/// The first row that matches a URL wins.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Vec<R>", bound = "R: Listed")]
pub struct List<R> {
    rows: Vec<R>,
    /// The places of the rows, by the labels at the end of their hosts that hold no wildcard.
    by_suffix: HashMap<String, Vec<usize>>,
}

/// The row that a URL matched.
pub struct Match<'l, R> {
    pub row: &'l R,
    pub target: Option<Target<'l>>,
}

impl<R: Listed> List<R> {
    pub fn rows(&self) -> &[R] {
        &self.rows
    }

    /// Puts the rows of a CSV file before these. An error is `line: cause`.
    pub fn prepend(&mut self, csv: &str) -> Result<(), String> {
        let mut own = rows(csv)?;
        own.append(&mut self.rows);
        *self = own.into();
        Ok(())
    }

    pub(crate) fn find(&self, host: &str, path: Option<&str>, is_wanted: impl Fn(&R) -> bool) -> Option<Match<'_, R>> {
        let parents = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
        let places = [host, ""].into_iter().chain(parents).filter_map(|suffix| self.by_suffix.get(suffix)).flatten();
        let mut places: Vec<usize> = places.copied().filter(|place| is_wanted(&self.rows[*place])).collect();
        if places.is_empty() {
            return None;
        }
        places.sort_unstable();
        let mut candidates = places.into_iter().map(|place| &self.rows[place]);
        match path.map(|path| format!("{host}{}", resolved(path))) {
            Some(url) => candidates.find_map(|row| Some(Match { row, target: row.url().matches(&url)? })),
            None => candidates.find(|row| row.url().matches_host(host)).map(|row| Match { row, target: None }),
        }
    }
}

impl<R: Listed> From<Vec<R>> for List<R> {
    fn from(rows: Vec<R>) -> Self {
        let mut by_suffix = HashMap::<String, Vec<usize>>::default();
        for (place, row) in rows.iter().enumerate() {
            by_suffix.entry(row.url().fixed_suffix().into()).or_default().push(place);
        }
        Self { rows, by_suffix }
    }
}

impl<R: Serialize> Serialize for List<R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.rows.serialize(serializer)
    }
}

/// A path as its server reads it: decoded, in lower case, and with no empty, `.` or `..` segments.
fn resolved(path: &str) -> String {
    let (decoded, mut segments) =
        (percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase(), Vec::new());
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.into_iter().flat_map(|segment| ["/", segment]).collect()
}

pub(crate) fn rows<R: Listed>(csv: &str) -> Result<Vec<R>, String> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).comment(Some(b'#')).trim(csv::Trim::All);
    let (mut header, mut rows) = (None, Vec::new());
    for record in builder.from_reader(csv.as_bytes()).into_records() {
        let mut record = record.map_err(|cause| format!("1: {cause}"))?;
        let offset = record.position().map_or(0, |position| position.byte() as usize);
        let located = |cause: String| format!("{}: {cause}", line_at(csv, offset));
        match &header {
            _ if record.iter().all(str::is_empty) => {}
            None => header = Some(header_of::<R>(&record).map_err(located)?),
            Some(names) => {
                record.extend(std::iter::repeat_n("", names.len().saturating_sub(record.len())));
                rows.push(record.deserialize(Some(names)).map_err(|error| located(cause_of(&error)))?);
            }
        }
    }
    Ok(rows)
}

fn header_of<R: Listed>(record: &csv::StringRecord) -> Result<csv::StringRecord, String> {
    let names: csv::StringRecord = record.iter().map(str::to_lowercase).collect();
    match R::COLUMNS.iter().find(|column| !names.iter().any(|name| name == **column)) {
        Some(missing) => Err(format!("the first row must name the columns, between commas, and it lacks `{missing}`")),
        None => Ok(names),
    }
}

/// The line of the record at this offset. The reader's offset is before the comments and blank lines that it skips.
fn line_at(csv: &str, offset: usize) -> usize {
    let (before, after) = csv.split_at(offset);
    let skipped = after.lines().take_while(|line| line.is_empty() || line.starts_with('#')).count();
    1 + before.matches('\n').count() + skipped
}

fn cause_of(error: &csv::Error) -> String {
    match error.kind() {
        csv::ErrorKind::Deserialize { err, .. } => err.kind().to_string(),
        _ => error.to_string(),
    }
}
