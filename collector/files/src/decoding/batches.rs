//! JSON documents that hold many records, as a line for each record: arrays, indented or joined objects, and the batches of
//! CloudWatch, Firehose, Loki and Elasticsearch. What a record means, and which member holds a line, is left to detection.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use data_encoding::BASE64;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tollbook_formats::formats::is_private;

use super::{Bytes, Lines};

const MAX_DOCUMENT_BYTES: u64 = 64 << 20;
const MAX_EXPANDED_BYTES: usize = 128 << 20;
const MAX_CONTAINER_BYTES: usize = 256;
/// How a batch starts, without its white space, and a key that its first line must have too.
const BATCHES: [(&str, &str); 7] = [
    ("[{", ""),
    ("[[", ""),
    ("[\"", ""),
    ("{\"awslogs\":", ""),
    ("{\"status\":\"success\"", "\"resultType\""),
    ("{\"took\":", "\"hits\""),
    ("{", "\"logEvents\""),
];
/// The lists of records in a batch, and the objects that lead to them.
#[rustfmt::skip]
const LISTS: [&str; 12] =
    ["logEvents", "events", "results", "streams", "records", "Records", "entries", "logs", "messages", "data", "result", "hits"];
/// The paths to a record's base64 in the batches of Firehose and Kinesis.
const ENCODED: [&[&str]; 3] = [&["data"], &["Data"], &["kinesis", "data"]];

type Object<'a> = BTreeMap<String, &'a RawValue>;

pub(super) struct Documents(BufReader<Bytes>);

impl Documents {
    /// `opening` is the first few bytes of `start` that are not white space.
    pub(super) fn recognises(opening: &[u8], start: &[u8]) -> bool {
        if !matches!(opening.first(), Some(b'{' | b'[')) {
            return false;
        }
        let text = String::from_utf8_lossy(start);
        let (first_line, rest) = text.trim().split_once('\n').unwrap_or((text.trim(), ""));
        let is_batch =
            |(begins, key): &(&str, &str)| opening.starts_with(begins.as_bytes()) && first_line.contains(key);
        let are_joined =
            || rest.is_empty() && next_value::<IgnoredAny>(first_line).is_some_and(|(_, next)| next.starts_with('{'));
        // Agents keep their prompts in such documents too.
        (matches!(first_line.trim_end(), "{" | "[")
            || BATCHES.iter().any(is_batch)
            || has_list(first_line)
            || are_joined())
            && !is_private(&text)
    }

    pub(super) fn new(text: Bytes) -> Self {
        Self(BufReader::new(text))
    }
}

impl Lines for Documents {
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let available = self.0.fill_buf()?;
        let blank = available.len() - available.trim_ascii_start().len();
        if blank > 0 || available.is_empty() {
            self.0.consume(blank);
            return Ok(blank > 0);
        }
        let mut input = self.0.by_ref().take(MAX_DOCUMENT_BYTES);
        match Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_reader(&mut input)) {
            Ok(document) => write_document(&document, true, out).map(|()| true),
            Err(cause) if cause.is_io() => Err(cause.into()),
            Err(_) if input.limit() == 0 => Err(too_large()),
            Err(cause) => Err(io::Error::other(format!("its JSON is cut short or malformed: {cause}"))),
        }
    }
}

/// `may_decode` is false inside Firehose's base64, so that the nesting ends.
fn write_document(document: &RawValue, may_decode: bool, out: &mut Vec<u8>) -> io::Result<()> {
    let batch = parsed::<Object>(document).unwrap_or_default();
    // CloudWatch tests that it can reach its destination.
    if batch.get("messageType").is_some_and(|it| it.get() == "\"CONTROL_MESSAGE\"") {
        return Ok(());
    }
    if let Some(data) = at_path(document, &["awslogs", "data"]).filter(|_| may_decode).and_then(decoded) {
        return write_delivery(&data?, out);
    }
    let is_encoded = may_decode && (batch.contains_key("records") || batch.contains_key("Records"));
    let Some(records) = list_in(document, 0) else { return write_line(document.get(), out) };
    for record in records {
        let members = parsed::<Object>(record).unwrap_or_default();
        let member = |name: &str| members.get(name).copied();
        if let (Some(labels), Some(values)) = (member("stream").and_then(parsed), member("values").and_then(parsed)) {
            write_stream(&labels, values, out)?;
        } else if let Some(entries) = member("entries").and_then(parsed::<Vec<&RawValue>>) {
            // The streams of Loki's first API.
            entries.into_iter().try_for_each(|entry| write_line(entry.get(), out))?;
        } else if let Some(data) =
            ENCODED.iter().filter(|_| is_encoded).find_map(|path| decoded(at_path(record, path)?))
        {
            write_delivery(&data?, out)?;
        } else {
            write_line(insights_row(record).as_deref().unwrap_or(record.get()), out)?;
        }
    }
    Ok(())
}

/// Whether an object, which may be cut short, has one of [`LISTS`] as a member of its own, with records in it.
fn has_list(object: &str) -> bool {
    let find = || {
        let mut rest = object.strip_prefix('{')?;
        loop {
            let (name, after) = next_value::<String>(rest)?;
            let value = after.strip_prefix(':')?.trim_start();
            let has_records = value.strip_prefix('[').is_some_and(|it| it.trim_start().starts_with(['{', '[', ']']));
            if name == "kind" || (has_records && LISTS.contains(&&*name)) {
                return Some(name != "kind");
            }
            rest = next_value::<IgnoredAny>(value)?.1.strip_prefix(',')?;
        }
    };
    find() == Some(true)
}

/// The value that `text` starts with, and the rest.
fn next_value<'a, T: Deserialize<'a>>(text: &'a str) -> Option<(T, &'a str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, text[values.byte_offset()..].trim_start()))
}

fn at_path<'a>(value: &'a RawValue, path: &[&str]) -> Option<&'a RawValue> {
    path.iter().try_fold(value, |value, name| parsed::<Object>(value)?.remove(*name))
}

/// The records of an array, or of a batch. An object with its own `kind` is an event, whatever lists it has.
fn list_in(value: &RawValue, depth: usize) -> Option<Vec<&RawValue>> {
    parsed(value).or_else(|| {
        let members = parsed::<Object>(value).filter(|members| depth < 2 && !members.contains_key("kind"))?;
        LISTS.iter().find_map(|name| list_in(members.get(*name)?, depth + 1))
    })
}

/// One of Loki's streams, whose values are `[time, line]`.
fn write_stream(labels: &Map<String, Value>, values: Vec<&RawValue>, out: &mut Vec<u8>) -> io::Result<()> {
    let container = ["container_id", "container", "container_name"].iter().find_map(|name| labels.get(*name)?.as_str());
    let container = container.filter(|name| name.len() <= MAX_CONTAINER_BYTES);
    values.into_iter().try_for_each(|value| match parsed::<Vec<&RawValue>>(value).as_deref() {
        Some([time, line, ..]) => {
            write_line(&format!("{{\"timestamp\":{time},\"container\":{},\"line\":{line}}}", json!(container)), out)
        }
        _ => write_line(value.get(), out),
    })
}

/// A row of CloudWatch Logs Insights, `[{"field": …, "value": …}]`, as an object. Its times are in UTC and do not say so.
fn insights_row(row: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    struct Cell {
        field: String,
        value: String,
    }
    let member = |Cell { field, value }| {
        let value = if field == "@timestamp" && value.contains(' ') { value + "Z" } else { value };
        (field, Value::from(value))
    };
    Some(Value::from(parsed::<Vec<Cell>>(row)?.into_iter().map(member).collect::<Map<_, _>>()).to_string())
}

/// The bytes of a record that AWS has encoded. `None` if it is not base64.
fn decoded(data: &RawValue) -> Option<io::Result<Vec<u8>>> {
    let bytes = BASE64.decode(parsed::<String>(data)?.as_bytes()).ok()?;
    if !bytes.starts_with(&super::GZIP) {
        return Some(Ok(bytes));
    }
    let mut plain = Vec::new();
    let read = flate2::read::MultiGzDecoder::new(&bytes[..]).take(MAX_DOCUMENT_BYTES).read_to_end(&mut plain);
    Some(read.and_then(|len| if len as u64 == MAX_DOCUMENT_BYTES { Err(too_large()) } else { Ok(plain) }))
}

fn write_delivery(data: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    match serde_json::from_slice::<&RawValue>(data) {
        Ok(document) => write_document(document, false, out),
        Err(_) => String::from_utf8_lossy(data).lines().try_for_each(|line| write_line(line, out)),
    }
}

/// Each line starts with a space, so that a follower never takes the converted text for the file's own bytes.
fn write_line(json: &str, out: &mut Vec<u8>) -> io::Result<()> {
    out.push(b' ');
    out.extend(json.lines().flat_map(|line| line.trim_ascii().bytes()));
    out.push(b'\n');
    if out.len() > MAX_EXPANDED_BYTES { Err(too_large()) } else { Ok(()) }
}

fn parsed<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

fn too_large() -> io::Error {
    io::Error::other("it has a JSON document of over 64 MiB; `jq -c '.[]'` or the like puts each record on a line")
}
