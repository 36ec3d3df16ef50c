//! OTLP/JSON. Values are kept as raw text, so that no 64-bit number goes through a float.

use data_encoding::BASE64_NOPAD;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Error, Lines, Record, deeper, write_all, write_double, write_text};

type Raw<'a> = Option<&'a RawValue>;
type List<'a> = Option<Vec<&'a RawValue>>;

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow, rename = "resourceLogs", alias = "resource_logs")]
    resources: List<'a>,
}

#[derive(Deserialize)]
struct ResourceLogs<'a> {
    #[serde(borrow)]
    resource: Option<Resource<'a>>,
    #[serde(rename = "scopeLogs", alias = "scope_logs", alias = "instrumentationLibraryLogs")]
    scopes: List<'a>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    #[serde(borrow)]
    attributes: List<'a>,
}

#[derive(Deserialize)]
struct ScopeLogs<'a> {
    #[serde(borrow)]
    scope: Option<Scope<'a>>,
    #[serde(rename = "logRecords", alias = "log_records")]
    records: List<'a>,
}

#[derive(Deserialize)]
struct Scope<'a> {
    #[serde(borrow)]
    name: Raw<'a>,
}

#[derive(Deserialize)]
struct LogRecord<'a> {
    #[serde(borrow, rename = "timeUnixNano", alias = "time_unix_nano")]
    time: Raw<'a>,
    #[serde(rename = "observedTimeUnixNano", alias = "observed_time_unix_nano")]
    observed_time: Raw<'a>,
    #[serde(rename = "eventName", alias = "event_name")]
    event_name: Raw<'a>,
    body: Raw<'a>,
    attributes: List<'a>,
}

#[derive(Deserialize)]
struct KeyValue<'a> {
    #[serde(borrow)]
    key: Raw<'a>,
    value: Raw<'a>,
}

#[derive(Deserialize)]
struct AnyValue<'a> {
    #[serde(borrow, rename = "stringValue", alias = "string_value")]
    string: Raw<'a>,
    #[serde(rename = "boolValue", alias = "bool_value")]
    truth: Option<bool>,
    #[serde(rename = "intValue", alias = "int_value")]
    int: Raw<'a>,
    #[serde(rename = "doubleValue", alias = "double_value")]
    double: Raw<'a>,
    #[serde(rename = "arrayValue", alias = "array_value")]
    array: Option<Values<'a>>,
    #[serde(rename = "kvlistValue", alias = "kvlist_value")]
    map: Option<Values<'a>>,
    #[serde(rename = "bytesValue", alias = "bytes_value")]
    bytes: Option<String>,
}

#[derive(Deserialize)]
struct Values<'a> {
    #[serde(borrow)]
    values: List<'a>,
}

/// A file may hold one request after another.
pub(super) fn write_requests(body: &[u8], lines: &mut Lines) -> Result<(), Error> {
    let text = String::from_utf8_lossy(body);
    for request in serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter::<&RawValue>() {
        let request = request.map_err(|error| {
            Error::Malformed(format!("the JSON is malformed at line {} column {}", error.line(), error.column()))
        })?;
        let resources = parse_object::<Request>(request, "the request")?.resources;
        // Traces, or another program's JSON, would otherwise be acknowledged and lost.
        if resources.is_none() && request.get().contains('"') {
            return Err(Error::Malformed("`resourceLogs` is missing".into()));
        }
        resources.into_iter().flatten().try_for_each(|resource| write_resource(resource, lines))?;
    }
    Ok(())
}

fn write_resource(raw: &RawValue, lines: &mut Lines) -> Result<(), Error> {
    let (logs, mut resource) = (parse_object::<ResourceLogs>(raw, "`resourceLogs`")?, Vec::new());
    write_map(&mut resource, logs.resource.and_then(|resource| resource.attributes), 0)?;
    for raw in logs.scopes.into_iter().flatten() {
        let logs = parse_object::<ScopeLogs>(raw, "`scopeLogs`")?;
        let scope = string(logs.scope.and_then(|scope| scope.name), "a scope's name")?;
        for raw in logs.records.into_iter().flatten() {
            lines.push(&record(parse_object(raw, "`logRecords`")?)?, scope, &resource)?;
        }
    }
    Ok(())
}

fn record(given: LogRecord) -> Result<Record, Error> {
    let time = |raw: Raw| raw.map_or(Ok(0), |raw| number(raw, "a record's time"));
    let mut record = Record {
        time: time(given.time)?,
        observed_time: time(given.observed_time)?,
        event_name: string(given.event_name, "`eventName`")?.into(),
        ..Record::default()
    };
    write_value(&mut record.body, given.body, 0)?;
    write_map(&mut record.attributes, given.attributes, 0)?;
    Ok(record)
}

fn write_map(out: &mut Vec<u8>, pairs: List, depth: usize) -> Result<(), Error> {
    write_all(out, b"{}", pairs.into_iter().flatten(), |out, raw| {
        let pair = parse_object::<KeyValue>(raw, "an attribute")?;
        out.extend(string(pair.key, "an attribute's key")?);
        out.push(b':');
        write_value(out, pair.value, depth)
    })
}

fn write_value(out: &mut Vec<u8>, raw: Raw, depth: usize) -> Result<(), Error> {
    match raw.map(|raw| parse_object::<AnyValue>(raw, "a value")).transpose()? {
        Some(AnyValue { string: text @ Some(_), .. }) => out.extend(string(text, "`stringValue`")?),
        Some(AnyValue { truth: Some(truth), .. }) => out.extend(truth.to_string().bytes()),
        Some(AnyValue { int: Some(raw), .. }) => out.extend(number::<i64>(raw, "`intValue`")?.to_string().bytes()),
        Some(AnyValue { double: Some(raw), .. }) => write_double(out, number(raw, "`doubleValue`")?),
        Some(AnyValue { array: Some(array), .. }) => {
            let items = array.values.into_iter().flatten();
            write_all(out, b"[]", items, |out, item| write_value(out, Some(item), deeper(depth)?))?;
        }
        Some(AnyValue { map: Some(map), .. }) => write_map(out, map.values, deeper(depth)?)?,
        Some(AnyValue { bytes: Some(base64), .. }) => {
            let bytes = BASE64_NOPAD.decode(base64.trim_end_matches('=').as_bytes());
            write_text(out, bytes.as_deref().unwrap_or(base64.as_bytes()));
        }
        _ => out.extend(b"null"),
    }
    Ok(())
}

/// Parses a JSON object. Serde's own error could quote a secret, and it would accept an array for a struct.
fn parse_object<'a, T: Deserialize<'a>>(raw: &'a RawValue, what: &str) -> Result<T, Error> {
    let object = raw.get().starts_with('{').then(|| serde_json::from_str(raw.get()).ok());
    object.flatten().ok_or_else(|| Error::Malformed(format!("{what} has the wrong shape")))
}

/// A JSON string as it was written, quotes and all.
fn string<'a>(raw: Raw<'a>, what: &str) -> Result<&'a [u8], Error> {
    let text = raw.map_or("\"\"", RawValue::get);
    if text.starts_with('"') { Ok(text.as_bytes()) } else { Err(Error::Malformed(format!("{what} is not a string"))) }
}

fn number<T: std::str::FromStr>(raw: &RawValue, what: &str) -> Result<T, Error> {
    raw.get().trim_matches('"').parse().map_err(|_| Error::Malformed(format!("{what} is not a number in its range")))
}
