//! CSV as consoles and query tools export it: with a log's lines in one column, or its fields in many. Each row becomes a
//! JSON object.

use std::io::{self, Read, Take};

use csv::ByteRecord;
use serde_json::{Map, Value};

use super::{Bytes, Lines};

const MAX_ROW_BYTES: u64 = 4 << 20;
const MAX_HEADER_BYTES: usize = 4096;
/// What consoles call the column of lines, in lower case.
const LINE_COLUMNS: [&str; 10] =
    ["message", "@message", "line", "log", "_raw", "textpayload", "content", "body", "logmessage", "logentry"];
/// A field each of VPC flow logs, Route 53 Resolver, Zeek and Envoy.
const FIELD_COLUMNS: [&str; 4] = ["dstaddr", "query_name", "id.orig_h", "response_flags"];
/// Starts a line before the header, in which Excel is told the delimiter.
const EXCEL_HINT: &[u8] = b"sep=";

pub(super) struct Rows {
    reader: csv::Reader<Take<Bytes>>,
    delimiter: u8,
    header: Option<ByteRecord>,
}

impl Rows {
    /// The delimiter, if `start` begins with the header of such a table.
    pub(super) fn delimiter(start: &[u8]) -> Option<u8> {
        let first_line =
            start.trim_ascii_start().split(|byte| *byte == b'\n').find(|it| !it.starts_with(EXCEL_HINT))?;
        let header = str::from_utf8(first_line).ok().filter(|it| it.len() <= MAX_HEADER_BYTES)?.to_ascii_lowercase();
        b",;\t".iter().copied().find(|delimiter| {
            // pandas gives its index column no name.
            let names = header.split(char::from(*delimiter)).map(|name| name.trim().trim_matches('"'));
            let mut names = names.filter(|name| !name.is_empty());
            let is_name = |name: &str| {
                name.starts_with(|c: char| c.is_alphabetic() || "@_".contains(c)) && !name.contains(['"', ':', '='])
            };
            names.clone().all(is_name) && names.any(|it| LINE_COLUMNS.contains(&it) || FIELD_COLUMNS.contains(&it))
        })
    }

    pub(super) fn new(text: Bytes, delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.take(0));
        Self { reader, delimiter, header: None }
    }
}

impl Lines for Rows {
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut row = ByteRecord::new();
        self.reader.get_mut().set_limit(MAX_ROW_BYTES);
        let has_row = self.reader.read_byte_record(&mut row)?;
        if self.reader.get_ref().limit() == 0 {
            return Err(io::Error::other(
                "it is CSV with a row of over 4 MiB, or a quotation mark that is never closed",
            ));
        } else if !has_row {
            return Ok(false);
        }
        let is_blank = row.as_slice().trim_ascii().is_empty();
        match &self.header {
            _ if is_blank => {}
            None => self.header = Some(row).filter(|row| !row.as_slice().starts_with(EXCEL_HINT)),
            // Files that were joined repeat it.
            Some(header) if *header == row => {}
            Some(header) if header.len() == row.len() => {
                let text = |cell| String::from_utf8_lossy(cell).trim().to_owned();
                let value = |cell| Value::from(Some(text(cell)).filter(|text| !matches!(&**text, "" | "-")));
                let cells = header.iter().zip(&row).map(|(name, cell)| (text(name), value(cell)));
                serde_json::to_writer(&mut *out, &cells.collect::<Map<_, _>>())?;
                out.push(b'\n');
            }
            // It is kept as an unparsed line, since its columns cannot be told apart.
            Some(_) => out.extend(Vec::from_iter(&row).join(&self.delimiter).into_iter().chain(*b"\n")),
        }
        Ok(true)
    }
}
