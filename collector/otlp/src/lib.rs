//! OpenTelemetry log exports, turned into one line for each record so that they are then read like any other log.
//!
//! A line is `{"timeUnixNano":"…","eventName":…,"body":…,"attributes":{…},"scope":…,"resource":{…}}`, with plain JSON
//! values. Both encodings are written straight to it, since a decoded tree can be a hundred times the size of a request.

mod json;
mod protobuf;

/// How a line starts.
pub const LINE_START: &str = "{\"timeUnixNano\":";
/// Keeps a line within the JSON reader's limit on nesting.
const MAX_DEPTH: usize = 48;

/// The two encodings of OTLP/HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// Why a request was refused. It never quotes the request, so it needs no masking.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not an OTLP logs request: {0}")]
    Malformed(String),
    #[error("its records, each with its resource's attributes, come to over {limit} bytes; send smaller batches")]
    TooLarge { limit: usize },
}

/// Lines for the `otlp` format, of at most `limit` bytes in all. `body` is not compressed.
pub fn to_lines(body: &[u8], encoding: Encoding, limit: usize) -> Result<Vec<u8>, Error> {
    let mut lines = Lines { text: Vec::new(), limit };
    match encoding {
        Encoding::Protobuf => protobuf::write_request(body, &mut lines)?,
        Encoding::Json => json::write_requests(body, &mut lines)?,
    }
    Ok(lines.text)
}

struct Lines {
    text: Vec<u8>,
    limit: usize,
}

/// A record's parts, each as JSON. One that is empty is left out.
#[derive(Default)]
struct Record {
    /// Nanoseconds, or 0 if it has no time.
    time: u64,
    observed_time: u64,
    event_name: Vec<u8>,
    body: Vec<u8>,
    attributes: Vec<u8>,
}

impl Lines {
    fn push(&mut self, record: &Record, scope: &[u8], resource: &[u8]) -> Result<(), Error> {
        let time = if record.time == 0 { record.observed_time } else { record.time };
        self.append(format!("{LINE_START}\"{time}\"").as_bytes())?;
        for (name, value) in [
            (",\"eventName\":", &record.event_name[..]),
            (",\"body\":", &record.body),
            (",\"attributes\":", &record.attributes),
            (",\"scope\":", scope),
            (",\"resource\":", resource),
        ] {
            if !matches!(value, b"" | b"\"\"" | b"{}" | b"null") {
                self.append(name.as_bytes())?;
                self.append(value)?;
            }
        }
        self.append(b"}\n")
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() > self.limit - self.text.len() {
            return Err(Error::TooLarge { limit: self.limit });
        }
        self.text.extend_from_slice(bytes);
        Ok(())
    }
}

/// Writes each item, with commas between them and `brackets` around them.
fn write_all<T>(
    out: &mut Vec<u8>,
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T) -> Result<(), Error>,
) -> Result<(), Error> {
    out.push(brackets[0]);
    for (at, item) in items.into_iter().enumerate() {
        out.extend((at > 0).then_some(b','));
        write(out, item)?;
    }
    out.push(brackets[1]);
    Ok(())
}

/// Writes a JSON string, replacing invalid UTF-8 so that one bad byte does not fail the whole batch.
fn write_text(out: &mut Vec<u8>, bytes: &[u8]) {
    let _a_vector_takes_anything = serde_json::to_writer(out, &String::from_utf8_lossy(bytes));
}

fn write_double(out: &mut Vec<u8>, number: f64) {
    match serde_json::Number::from_f64(number) {
        Some(finite) => out.extend(finite.to_string().bytes()),
        None => write_text(out, number.to_string().as_bytes()),
    }
}

fn deeper(depth: usize) -> Result<usize, Error> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(Error::Malformed(format!("a value is nested over {MAX_DEPTH} deep")))
    }
}
