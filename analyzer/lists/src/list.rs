//! Rows with a URL pattern each, read from CSV and indexed by host.

use csv::StringRecord;
use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use tollbook_indicators::BadLine;
use tollbook_indicators::delimited::{delimiter_of, fields, for_each_row};

use crate::pattern::{Target, UrlPattern, resolved};

/// Their values are keywords, which may be written in any case.
const KEYWORD_COLUMNS: [&str; 2] = ["kind", "risk"];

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

pub(crate) fn rows<R: Listed>(csv: &str) -> Result<Vec<R>, String> {
    let located = |BadLine { number, cause }| format!("{number}: {cause}");
    let Some(header) = Header::find::<R>(csv).map_err(located)? else { return Ok(Vec::new()) };
    let mut rows = Vec::new();
    let is_row = |number, line: &str| number > header.line && !is_comment(line);
    for_each_row(csv, header.delimiter, is_row, |row| {
        rows.push(row.and_then(|(number, row)| header.read(row).map_err(|cause| BadLine { number, cause })));
    });
    rows.into_iter().collect::<Result<_, _>>().map_err(located)
}

/// The row that names the columns.
struct Header {
    line: usize,
    delimiter: u8,
    /// In lower case.
    names: StringRecord,
}

impl Header {
    /// Skips what stands above it and holds no URL, such as a title or Excel's `sep=;`. `None` if the file has only comments.
    fn find<R: Listed>(csv: &str) -> Result<Option<Self>, BadLine> {
        let mut mistake = None;
        let lines = (1..).zip(csv.lines().map(str::trim)).filter(|(_, text)| !text.is_empty() && !is_comment(text));
        for (line, text) in lines {
            let delimiter = delimiter_of(text);
            let names = fields(&text.to_lowercase(), delimiter);
            let Some(missing) = R::COLUMNS.iter().find(|column| !names.iter().any(|name| name == **column)) else {
                return Ok(Some(Self { line, delimiter, names: names.into() }));
            };
            if mistake.is_none() || names.iter().any(|name| R::COLUMNS.contains(&name.as_str())) {
                let cause = format!("the first row must name the columns, and it lacks `{missing}`");
                mistake = Some(BadLine { number: line, cause });
            }
            if names.into_iter().any(|field| field.contains('.') && UrlPattern::try_from(field).is_ok()) {
                break;
            }
        }
        mistake.map_or(Ok(None), Err)
    }

    fn read<R: Listed>(&self, row: &StringRecord) -> Result<R, String> {
        if row.iter().skip(self.names.len()).any(|field| !field.is_empty()) {
            let delimiter = char::from(self.delimiter);
            return Err(format!(
                "it has more fields than the header; put quotes around a value with {delimiter:?} in it"
            ));
        }
        let values = self.names.iter().zip(row.iter().chain(std::iter::repeat("")));
        let values =
            values.map(|(name, it)| if KEYWORD_COLUMNS.contains(&name) { it.to_lowercase() } else { it.into() });
        values.collect::<StringRecord>().deserialize(Some(&self.names)).map_err(|error| cause_of(&error))
    }
}

/// A spreadsheet may put quotes around a comment.
fn is_comment(line: &str) -> bool {
    line.trim_start_matches('"').starts_with('#')
}

fn cause_of(error: &csv::Error) -> String {
    match error.kind() {
        csv::ErrorKind::Deserialize { err, .. } => err.kind().to_string(),
        _ => error.to_string(),
    }
}
