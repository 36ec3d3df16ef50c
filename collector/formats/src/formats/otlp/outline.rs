//! The outline of a record that cannot be parsed: its names and sizes. Its values may be prompts, files or addresses.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tollbook_otlp::LINE_START;
use tollbook_schemas::{Event, Flag, Kind, time};

use crate::formats::Parsed;

const MAX_NAME_BYTES: usize = 128;
/// Replaces a name that is so long or so odd that it is probably data.
const OTHER_NAME: &str = "(other)";

/// Values stay as their text, since a record can be many megabytes.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// An unparsed event with the outline of `line`. The line itself is scanned for secrets and dropped.
pub(in crate::formats) fn unparsed(line: &str, cause: String) -> Parsed<'static> {
    let time = time_of(line);
    let mut event = Event::new(time.unwrap_or_default(), Kind::Unparsed, None);
    (event.raw, event.detail) = (Some(outline(line).to_string().into()), Some(cause.into()));
    event.flags.extend(time.is_none().then_some(Flag::TimeEstimated));
    Parsed::Event { event, scan_only: vec![("raw", line.to_owned().into())] }
}

/// A JSON object with each value replaced by its size.
pub(super) fn sizes_of(object: &str) -> Value {
    sizes(&serde_json::from_str(object).unwrap_or_default())
}

/// A reader's error without the value that it quotes. Readers put the field's name first, in backticks.
pub(in crate::formats) fn without_values(cause: &str) -> String {
    match cause.strip_prefix('`').and_then(|rest| rest.split_once('`')) {
        Some((field, " is missing")) => format!("`{}` is missing", name(field)),
        Some((field, _)) => format!("`{}` has a value that cannot be read", name(field)),
        None if cause.starts_with("the time ") && cause.ends_with("--timezone") => {
            "its time has no zone; add Z or an offset, or pass --timezone".into()
        }
        None if cause.starts_with("the time ") => "its time cannot be read".into(),
        None => "it is malformed".into(),
    }
}

fn time_of(line: &str) -> Option<Timestamp> {
    let nanos = line.strip_prefix(LINE_START)?.split([',', '}']).next()?.trim().trim_matches('"');
    time::parse(nanos, None).ok().filter(|_| nanos != "0")
}

fn outline(line: &str) -> Value {
    // A line that is too long has been cut, nearly always within the body's or an attribute's string.
    let closed = || ["", "\"}", "\"}}"].into_iter().find_map(|ending| record_outline(&format!("{line}{ending}")));
    line.starts_with(LINE_START).then(closed).flatten().unwrap_or_else(|| json!({"bytes": line.len()}))
}

fn record_outline(line: &str) -> Option<Value> {
    let record: Object = serde_json::from_str(line).ok()?;
    let object = |key| record.get(key).and_then(|raw| serde_json::from_str::<Object>(raw.get()).ok());
    let (attributes, resource) = (object("attributes"), object("resource"));
    let name_in = |object: &Object, key: &str| text(object.get(key)?).map(|text| Value::from(name(&text)));
    let parts = [
        ("event", attributes.as_ref().and_then(|it| name_in(it, "event.name")).or(name_in(&record, "eventName"))),
        ("scope", name_in(&record, "scope")),
        ("body", record.get("body").map(|body| size(body).into())),
        ("attributes", attributes.as_ref().map(sizes)),
        ("resource", resource.as_ref().map(sizes)),
    ];
    Some(parts.into_iter().filter_map(|(key, part)| Some((key.to_owned(), part?))).collect::<Map<_, _>>().into())
}

/// Only the outer keys are kept. Those of a nested map are often data, such as file paths.
fn sizes(object: &Object) -> Value {
    let mut sizes = BTreeMap::<&str, usize>::new();
    for (key, value) in object {
        *sizes.entry(name(key)).or_default() += size(value);
    }
    json!(sizes)
}

/// The bytes of a string, or of any other value's JSON.
fn size(value: &RawValue) -> usize {
    text(value).map_or(value.get().len(), |text| text.len())
}

fn text(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).ok()
}

fn name(text: &str) -> &str {
    let is_name = text.len() <= MAX_NAME_BYTES
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:/".contains(&byte))
        && !text.starts_with('/')
        && !text.contains("://");
    if is_name { text } else { OTHER_NAME }
}
