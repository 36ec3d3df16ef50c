//! A feed with columns: finding its delimiter, its header and the columns that hold indicators.

use csv::StringRecord;

use super::plain::{is_plain, values_among};
use super::{BadLine, Feed, Line, is_comment, is_indicator};
use crate::delimited::{DELIMITERS, delimiter_of, fields, for_each_row};
use crate::indicator::refang;

/// A header that is in a comment is among the last of those above the rows.
const COMMENTS_SEARCHED: usize = 20;
/// Column names are compared in lower case, with only their letters and digits. A row is about the value in one of these.
const SUBJECT_COLUMNS: &str = "indicator indicators indicatorvalue ioc iocs iocvalue observable url urls uri value";
/// A row can have a value in each of these.
const HOST_COLUMNS: &str = "address cidr destinationip domain domainname domains dstip fqdn host hostname hosts ip ipaddr \
                            ipaddress iprange ips ipv4 ipv6 netblock network prefix range subnet";
const FIRST_ADDRESS_COLUMNS: &str = "first firstip ipfrom ipstart start startip";
const LAST_ADDRESS_COLUMNS: &str = "end endip ipend ipto last lastip";
const TYPE_COLUMNS: &str = "indicatortype ioctype type";
/// The first words of the types that traffic cannot match. A file's name, such as `setup.zip`, can look like a host's.
const OTHER_TYPES: &str = "btc comment cve email file filehash filename filepath hash ja3 link md5 mutex pdb regkey sha1 \
                           sha256 ssdeep text vulnerability yara";
/// MISP's `to_ids`, which is off for a row that is only context.
const DETECTION_FLAG_COLUMN: &str = "toids";
/// The most telling first.
const NOTE_COLUMNS: &str =
    "malwareprintable malware description comment note notes reason threat threattype tags category";

pub(super) struct Table {
    delimiter: u8,
    /// The lines up to this one are the header and its title. 0 if there is none.
    header_line: usize,
    header: Vec<String>,
    values: Values,
    type_column: Option<usize>,
    detection_flag_column: Option<usize>,
    note_columns: Vec<usize>,
}

/// Where a row's indicators are.
enum Values {
    /// The user chose these.
    Chosen(Vec<usize>),
    /// The header names these, each with whether it is one of [`HOST_COLUMNS`].
    Named(Vec<(usize, bool)>),
    /// The first and last address of a range.
    Span(usize, usize),
    /// With no header, the first column that has indicators.
    From(usize),
}

impl Table {
    /// `comments` are those before the `sample`. `None` means a plain list.
    pub(super) fn recognise(comments: &[Line], sample: &[Line], chosen: &[String]) -> Result<Option<Self>, String> {
        let is_heading =
            |(_, line): &&Line| DELIMITERS.iter().all(|it| !fields(line, *it).iter().any(|it| is_indicator(it)));
        let headings: Vec<&Line> = sample.iter().take_while(|line| is_heading(line) && !is_plain(line.1)).collect();
        let rows = &sample[headings.len()..];
        let with_header = |(number, line): Line, is_commented: bool| {
            let delimiter = delimiter_of(line);
            // A comment can be any text, so it must also fit the rows.
            let fits = |Self { header, delimiter, .. }: &Self| {
                header.len() > 1 && mostly(rows, |row| fields(row, *delimiter).len() == header.len())
            };
            Self::with_header(delimiter, number, fields(line, delimiter), chosen).filter(|it| !is_commented || fits(it))
        };
        // A title has fewer fields than the header, and a bad row comes after it.
        let width = |table: &Self| table.header.iter().filter(|name| !name.is_empty()).count();
        let uncommented = headings.iter().rev().filter_map(|line| with_header(**line, false)).max_by_key(width);
        let commented = || {
            let mut texts = comments
                .iter()
                .rev()
                .take(COMMENTS_SEARCHED)
                .map(|(number, line)| (*number, line.trim_start_matches(['#', ';', '!', '/'])));
            texts.find_map(|(number, text)| with_header((number, text.trim_start()), true))
        };
        if let Some(table) = uncommented.or_else(commented) {
            return Ok(Some(table));
        }

        let numbers: Option<Vec<usize>> = chosen.iter().map(|it| column_number(it)).collect();
        let numbers = numbers.ok_or_else(|| format!("it has no header with the column {}", chosen.join(" and ")))?;
        if numbers.is_empty() && (rows.is_empty() || mostly(rows, is_plain)) {
            return Ok(None);
        }
        let has_indicators = |delimiter: u8, column: usize| {
            mostly(rows, |row| {
                let fields = fields(row, delimiter);
                fields.len() > 1 && fields.get(column).is_some_and(|it| is_indicator(it))
            })
        };
        let table = DELIMITERS.into_iter().find_map(|delimiter| {
            let values = match numbers.first() {
                Some(first) => has_indicators(delimiter, *first).then(|| Values::Chosen(numbers.clone()))?,
                None => {
                    Values::From((0..fields(rows[0].1, delimiter).len()).find(|it| has_indicators(delimiter, *it))?)
                }
            };
            Some(Self {
                delimiter,
                header_line: 0,
                header: Vec::new(),
                values,
                type_column: None,
                detection_flag_column: None,
                note_columns: Vec::new(),
            })
        });
        match (table, chosen.first()) {
            (None, Some(column)) => Err(format!("its column {column} has no indicators")),
            (table, _) => Ok(table),
        }
    }

    /// `None` if it names no column of indicators.
    fn with_header(delimiter: u8, header_line: usize, header: Vec<String>, chosen: &[String]) -> Option<Self> {
        let names: Vec<String> = header.iter().map(|name| comparable(name)).collect();
        let place = |wanted: &str| names.iter().position(|name| name == wanted);
        let any_of = |wanted: &str| wanted.split(' ').find_map(place);
        let values = if !chosen.is_empty() {
            let column =
                |it: &String| column_number(it).filter(|at| *at < names.len()).or_else(|| place(&comparable(it)));
            Values::Chosen(chosen.iter().map(column).collect::<Option<_>>()?)
        } else if let (Some(0), Some(last)) = (any_of(FIRST_ADDRESS_COLUMNS), any_of(LAST_ADDRESS_COLUMNS)) {
            Values::Span(0, last)
        } else {
            let is_among = |name: &str, known: &str| known.split(' ').any(|it| it == name);
            let named =
                names.iter().enumerate().filter(|(_, it)| is_among(it, SUBJECT_COLUMNS) || is_among(it, HOST_COLUMNS));
            let named: Vec<_> = named.map(|(at, name)| (at, is_among(name, HOST_COLUMNS))).collect();
            (!named.is_empty()).then_some(Values::Named(named))?
        };
        let note_columns = NOTE_COLUMNS.split(' ').filter_map(place).collect();
        let type_column = any_of(SUBJECT_COLUMNS).and(any_of(TYPE_COLUMNS));
        let detection_flag_column = place(DETECTION_FLAG_COLUMN);
        Some(Self { delimiter, header_line, header, values, type_column, detection_flag_column, note_columns })
    }

    pub(super) fn read(&self, text: &str, feed: &mut Feed) {
        let is_row = |number: usize, line: &str| number > self.header_line && !is_comment(line);
        let mut used = Vec::new();
        for_each_row(text, self.delimiter, is_row, |row| match row {
            Ok((_, row)) if *row == self.header => {}
            Ok((number, row)) => self.read_row(number, row, feed, &mut used),
            Err(bad_line) => feed.bad_lines.push(bad_line),
        });
        used.sort_unstable();
        feed.columns = used.into_iter().filter_map(|at| self.header.get(at).cloned()).collect();
    }

    /// Adds the columns that it reads to `used`.
    fn read_row(&self, number: usize, row: &StringRecord, feed: &mut Feed, used: &mut Vec<usize>) {
        let field = |at: usize| row.get(at).unwrap_or_default();
        let is_filled =
            |at: &usize| !["", "-", "n/a", "none", "null"].iter().any(|it| field(*at).eq_ignore_ascii_case(it));
        if self.type_column.is_some_and(|at| is_other_type(field(at))) {
            feed.other_kinds += 1;
            return;
        }
        let is_off = |at: usize| {
            field(at).parse() == Ok(0.0) || ["false", "no"].iter().any(|it| field(at).eq_ignore_ascii_case(it))
        };
        if self.detection_flag_column.is_some_and(is_off) {
            feed.context_rows += 1;
            return;
        }
        let note = self.note_columns.iter().copied().find(is_filled).map_or("", field);
        let columns: Vec<usize> = match &self.values {
            Values::Span(first, last) => {
                return feed.add(number, &refang(&format!("{}-{}", field(*first), field(*last))), note);
            }
            Values::From(first) => {
                let fields: Vec<&str> = (*first..row.len().max(first + 1)).map(field).collect();
                return values_among(&fields).into_iter().for_each(|value| feed.add(number, &refang(value), note));
            }
            Values::Chosen(columns) => columns.iter().copied().filter(is_filled).collect(),
            // Beside a URL, a host is only where that URL is. Beside a host, a URL is often a report on it.
            Values::Named(columns) => {
                let mut filled = columns.iter().filter(|(at, _)| is_filled(at));
                match filled.next() {
                    Some((first, true)) => {
                        [*first].into_iter().chain(filled.filter(|it| it.1).map(|it| it.0)).collect()
                    }
                    other => other.iter().map(|it| it.0).collect(),
                }
            }
        };
        if columns.is_empty() {
            feed.bad_lines.push(BadLine { number, cause: "it has no value in a column of indicators".into() });
        }
        for at in columns {
            used.extend((!used.contains(&at)).then_some(at));
            // MISP joins two values, as in `name|address`.
            let is_pair =
                field(at).split_once('|').is_some_and(|(one, other)| is_indicator(one) && is_indicator(other));
            field(at).split(|c| is_pair && c == '|').for_each(|value| feed.add(number, &refang(value), note));
        }
    }
}

fn mostly(lines: &[Line], holds: impl Fn(&str) -> bool) -> bool {
    2 * lines.iter().filter(|(_, line)| holds(line)).count() > lines.len()
}

fn comparable(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// A column's place, from its number.
fn column_number(text: &str) -> Option<usize> {
    text.parse::<usize>().ok()?.checked_sub(1)
}

fn is_other_type(kind: &str) -> bool {
    let kind = kind.to_lowercase();
    let first_word = kind.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    OTHER_TYPES.split(' ').any(|other| first_word == other)
}
