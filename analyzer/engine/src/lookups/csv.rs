//! A lookup table in CSV, with any of the usual delimiters.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use tollbook_functions::time_type;
use tollbook_indicators::BadLine;
use tollbook_indicators::delimited::{delimiter_of, fields, for_each_row};

use super::{Columns, Mistake};

/// The header is among this many lines at the start.
const MAX_PREAMBLE_LINES: usize = 20;

pub(super) fn columns(text: &str) -> Result<Columns, Mistake> {
    let (header_line, delimiter) = find_header(text).ok_or("it is empty; its first line must name the columns")?;
    let mut rows = Vec::new();
    for_each_row(
        text,
        delimiter,
        |number, _| number >= header_line,
        |row| rows.push(row.map(|(number, row)| (number, row.clone()))),
    );
    let rows = rows.into_iter().collect::<Result<Vec<_>, _>>();
    let rows = rows.map_err(|BadLine { number, cause }| Mistake { line: Some(number), cause })?;
    let Some(((_, header), rows)) = rows.split_first() else { return Ok(Vec::new()) };
    if let Some((line, row)) = rows.iter().find(|(_, row)| row.iter().skip(header.len()).any(|cell| !cell.is_empty())) {
        let cause = format!("this row has {} fields, and the header has {}", row.len(), header.len());
        return Err(Mistake { line: Some(*line), cause });
    }
    let column = |(at, name): (usize, &str)| {
        let cells: StringViewArray = rows.iter().map(|(_, row)| row.get(at).filter(|cell| !cell.is_empty())).collect();
        match name {
            "" if cells.null_count() == cells.len() => None,
            "" => Some((format!("column{}", at + 1), typed(cells))),
            _ => Some((name.to_owned(), typed(cells))),
        }
    };
    Ok(header.iter().enumerate().filter_map(column).collect())
}

/// The header's line and its delimiter. Comments, Excel's `sep=` line and titles of one cell may come before it.
fn find_header(text: &str) -> Option<(usize, u8)> {
    let is_comment = |line: &str| line.starts_with("# ") || line.trim_start_matches('"').starts_with("sep=");
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !is_comment(line)).filter_map(|(number, line)| {
        let delimiter = delimiter_of(line);
        let filled = fields(line, delimiter).iter().filter(|field| !field.is_empty()).count();
        (filled > 0).then_some((number, delimiter, filled))
    });
    let lines: Vec<_> = lines.take(MAX_PREAMBLE_LINES).collect();
    // In a table of one column, a few values may hold a delimiter.
    let is_wide = 2 * lines.iter().filter(|(_, _, filled)| *filled > 1).count() > lines.len();
    lines.iter().find(|(_, _, filled)| !is_wide || *filled > 1).map(|(number, delimiter, _)| (*number, *delimiter))
}

/// The cells as numbers, booleans or times if all of them are, and otherwise as text. `007` is text.
fn typed(cells: StringViewArray) -> ArrayRef {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_whole = |cell: &str| {
        let digits = cell.strip_prefix('-').unwrap_or(cell);
        is_digits(digits) && (digits == "0" || !digits.starts_with('0'))
    };
    let is_decimal = |cell: &str| {
        // An exponent needs its sign, since `12e4` could be an id.
        let number = ["E+", "E-", "e+", "e-"].iter().find_map(|mark| Some(cell.split_once(mark)?.0)).unwrap_or(cell);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
        (is_whole(whole) || whole == "-0") && is_digits(fraction)
    };
    let all = |test: &dyn Fn(&str) -> bool| cells.iter().flatten().all(test);
    match () {
        () if all(&is_whole) => converted(cells, &DataType::Int64),
        () if all(&is_decimal) => converted(cells, &DataType::Float64),
        () if all(&|cell| ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(cell))) => {
            converted(cells, &DataType::Boolean)
        }
        () => converted(cells, &time_type()),
    }
}

/// The cells as they are, if one cannot be converted or none is filled.
pub(super) fn converted(cells: StringViewArray, to: &DataType) -> ArrayRef {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let converted = cast_with_options(&cells, to, &strictly).ok().filter(|_| cells.null_count() < cells.len());
    converted.unwrap_or_else(|| Arc::new(cells))
}
