//! A query's cells as JSON, text and CSV, escaped so that text from events is never interpreted.

use std::borrow::Cow;
use std::io;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::json::writer::{EncoderOptions, make_encoder};
use tollbook_text::printable;

/// Calls `visit` for each row, with each cell as JSON.
pub fn each_row(batch: &RecordBatch, mut visit: impl FnMut(&[String]) -> Result<()>) -> Result<()> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let mut encoders =
        columns.map(|(field, column)| make_encoder(field, column, &options)).collect::<Result<Vec<_>, _>>()?;
    let mut cells = vec![String::new(); encoders.len()];
    for row in 0..batch.num_rows() {
        for (cell, encoder) in cells.iter_mut().zip(&mut encoders) {
            let mut json = std::mem::take(cell).into_bytes();
            json.clear();
            if encoder.is_null(row) {
                json.extend(b"null")
            } else {
                encoder.encode(row, &mut json)
            }
            *cell = String::from_utf8(json)?;
        }
        visit(&cells)?;
    }
    Ok(())
}

/// A string without its quotes, NULL as nothing, and anything else as its JSON.
pub fn text_of(json: &str) -> Cow<'_, str> {
    match json {
        "null" => "".into(),
        _ if json.starts_with('"') => serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned),
        _ => json.into(),
    }
}

/// Whether a cell's JSON is a number.
pub fn is_number(json: &str) -> bool {
    json.starts_with(|c: char| c.is_ascii_digit() || c == '-')
}

/// One line of CSV, from cells given as JSON.
pub fn csv_line(cells: &[String], to_terminal: bool) -> io::Result<Vec<u8>> {
    let field = |json: &String| {
        let text = text_of(json);
        // A spreadsheet would run it as a formula.
        let is_formula = json.starts_with('"')
            && (text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']));
        let text = if is_formula { format!("'{text}") } else { text.into_owned() };
        // A file may be shown on a terminal later, so escape all control characters there too, except line ends and tabs.
        let kept: &[char] = if to_terminal { &[] } else { &['\n', '\t'] };
        let pieces = text.split_inclusive(kept).map(|piece| piece.split_at(piece.trim_end_matches(kept).len()));
        pieces.flat_map(|(piece, end)| [printable(piece), end.into()]).collect::<String>()
    };
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    line.write_record(cells.iter().map(field))?;
    line.into_inner().map_err(|error| error.into_error())
}
