//! CSV with a log's lines in one column, as consoles export it. Each row becomes a JSON object.

use std::io::{self, Read, Take};

use serde_json::{Map, Value};

use super::{Bytes, Lines};

const MAX_ROW_BYTES: u64 = 4 << 20;
const MAX_HEADER_BYTES: usize = 4096;
/// What consoles call the column of lines, in lower case.
const LINE_COLUMNS: [&str; 10] =
    ["message", "@message", "line", "log", "_raw", "textpayload", "content", "body", "logmessage", "logentry"];

pub(super) struct Rows {
    reader: csv::Reader<Take<Bytes>>,
    delimiter: u8,
}

impl Rows {
    /// The delimiter, if `start` begins with the header of such a table.
    pub(super) fn delimiter(start: &[u8]) -> Option<u8> {
        let first_line = start.trim_ascii_start().split(|byte| *byte == b'\n').next()?;
        let header = str::from_utf8(first_line).ok().filter(|it| it.len() <= MAX_HEADER_BYTES)?.to_ascii_lowercase();
        b",;\t".iter().copied().find(|delimiter| {
            let names = || header.split(char::from(*delimiter)).map(|name| name.trim().trim_matches('"'));
            let is_name = |name: &str| {
                name.starts_with(|c: char| c.is_alphabetic() || "@_".contains(c)) && !name.contains(['"', ':', '='])
            };
            names().all(is_name) && names().any(|name| LINE_COLUMNS.contains(&name))
        })
    }

    pub(super) fn new(text: Bytes, delimiter: u8) -> Self {
        let reader = csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(text.take(0));
        Self { reader, delimiter }
    }
}

impl Lines for Rows {
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut row = csv::ByteRecord::new();
        self.reader.get_mut().set_limit(MAX_ROW_BYTES);
        let has_row = self.reader.read_byte_record(&mut row)?;
        if self.reader.get_ref().limit() == 0 {
            return Err(io::Error::other(
                "it is CSV with a row of over 4 MiB, or a quotation mark that is never closed",
            ));
        } else if !has_row {
            return Ok(false);
        }
        let text = |cell| String::from_utf8_lossy(cell).trim().to_owned();
        let names = self.reader.byte_headers()?;
        if names.len() == row.len() {
            let cells = names.iter().zip(&row).map(|(name, cell)| (text(name), Value::from(text(cell))));
            serde_json::to_writer(&mut *out, &cells.collect::<Map<_, _>>())?;
        } else {
            // It is kept as an unparsed line, since its columns cannot be told apart.
            out.extend(Vec::from_iter(&row).join(&self.delimiter));
        }
        out.push(b'\n');
        Ok(true)
    }
}
