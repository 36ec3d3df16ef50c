//! OTLP/JSON requests in a file. One that is spread over lines, or too long for one, becomes a line for each record.

use std::io::{self, BufRead, BufReader, Read};

use super::{Bytes, Lines};
use tollbook_formats::MAX_LINE_BYTES;
use tollbook_otlp::{Encoding, to_lines};

const MAX_REQUEST_BYTES: u64 = 32 << 20;
const MAX_EXPANDED_BYTES: usize = 128 << 20;

pub(super) struct Requests {
    input: BufReader<Bytes>,
    is_indented: bool,
}

impl Requests {
    /// `start` is the start of the text, without its white space.
    pub(super) fn recognises(start: &[u8]) -> bool {
        start.starts_with(b"{\"resourceLogs\":") || start.starts_with(b"{\"resource_logs\":")
    }

    pub(super) fn new(text: Bytes, start: &[u8]) -> Self {
        let first_line = start.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
        // A first line with no newline may only be unfinished, because the Collector is still writing it.
        let is_ended = first_line.len() < start.trim_ascii_start().len();
        Self { input: BufReader::new(text), is_indented: is_ended && !first_line.trim_ascii_end().ends_with(b"}") }
    }
}

impl Lines for Requests {
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut input = self.input.by_ref().take(MAX_REQUEST_BYTES);
        let read = if self.is_indented { input.read_to_end(out)? } else { input.read_until(b'\n', out)? };
        if self.is_indented {
            let request = std::mem::take(out);
            if read as u64 == MAX_REQUEST_BYTES {
                return Err(io::Error::other("it is indented OTLP of over 32 MiB; `jq -c .` puts a request on a line"));
            }
            *out = to_lines(&request, Encoding::Json, MAX_EXPANDED_BYTES).map_err(io::Error::other)?;
        } else if read > MAX_LINE_BYTES
            && let Ok(lines) = to_lines(out, Encoding::Json, MAX_EXPANDED_BYTES)
        {
            *out = lines;
        }
        Ok(read > 0)
    }
}
