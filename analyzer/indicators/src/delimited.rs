//! Reading a table as a spreadsheet or a feed writes it, with any of the usual delimiters.

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::bad_line::BadLine;

pub(crate) const DELIMITERS: [u8; 4] = *b",\t;|";

/// The delimiter that gives a header the most fields, or else a comma.
pub fn delimiter_of(header: &str) -> u8 {
    DELIMITERS.into_iter().rev().max_by_key(|it| fields(header, *it).len()).unwrap_or(b',')
}

/// The fields of one line.
pub fn fields(line: &str, delimiter: u8) -> Vec<String> {
    let row = reader(&unpadded(line, delimiter), delimiter).into_records().next();
    row.into_iter().flatten().flat_map(|row| row.iter().map(str::to_owned).collect::<Vec<_>>()).collect()
}

/// Gives `visit` each row that is not empty, with its line's number from 1. Only the lines that pass `is_row` are read.
pub fn for_each_row(
    text: &str,
    delimiter: u8,
    is_row: impl Fn(usize, &str) -> bool,
    mut visit: impl FnMut(Result<(usize, &StringRecord), BadLine>),
) {
    // Blank lines keep the others' numbers.
    let rows = (1..).zip(text.lines()).map(|(number, line)| if is_row(number, line.trim()) { line } else { "" });
    let text = unpadded(&rows.collect::<Vec<_>>().join("\n"), delimiter);
    let (mut reader, mut row) = (reader(&text, delimiter), StringRecord::new());
    let (mut start, mut number) = (0, 1);
    while reader.read_record(&mut row).unwrap_or(false) {
        let written = &text[start..reader.position().byte() as usize];
        let first_line = number + written.bytes().take_while(|byte| *byte == b'\n').count();
        let last_line = first_line + written.trim_matches('\n').matches('\n').count();
        (start, number) = (start + written.len(), number + written.matches('\n').count());
        if last_line > first_line && !closes_its_quotes(written, delimiter) {
            let cause = format!("a quote is not closed, so the lines up to {last_line} cannot be read");
            visit(Err(BadLine { number: first_line, cause }));
        } else if row.iter().any(|field| !field.is_empty()) {
            visit(Ok((first_line, &row)));
        }
    }
}

/// Whether quotes come in pairs that end their fields. Otherwise a later row's opening quote has closed this row's.
fn closes_its_quotes(row: &str, delimiter: u8) -> bool {
    let ends_field =
        |after: &str| after.bytes().find(|byte| *byte != b' ').is_none_or(|it| it == delimiter || it == b'\n');
    row.matches('"').count().is_multiple_of(2) && row.split('"').skip(2).step_by(2).all(ends_field)
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes())
}

/// ThreatFox puts a space before each opening quote, which CSV does not allow.
fn unpadded(text: &str, delimiter: u8) -> String {
    let delimiter = char::from(delimiter);
    text.replace(&format!("{delimiter} \""), &format!("{delimiter}\""))
}
