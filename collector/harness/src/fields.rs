//! Reading single values from JSON. Errors name the field and never quote its value.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tollbook_schemas::{Text, time};

/// A string that is not empty.
pub(crate) fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

pub(crate) fn owned(value: &Value) -> Option<String> {
    text(value).map(str::to_owned)
}

pub(crate) fn column(value: &Value) -> Text<'static> {
    owned(value).map(Into::into)
}

pub(crate) fn required<'v>(record: &'v Value, name: &str) -> Result<&'v str, String> {
    text(&record[name]).ok_or_else(|| format!("`{name}` is missing"))
}

pub(crate) fn required_time(record: &Value, name: &str) -> Result<Timestamp, String> {
    time::parse(required(record, name)?, None).map_err(|_| format!("`{name}` is not a time"))
}

/// A number that is not negative, also if it is written as a string.
pub(crate) fn count(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (0.0..1e15).contains(&number).then_some(number as u64)
}

/// When something started that ended at `end`, after `milliseconds`.
pub(crate) fn start_before(end: Timestamp, milliseconds: &Value) -> Timestamp {
    let duration = count(milliseconds).map(|count| SignedDuration::from_millis(count as i64));
    duration.and_then(|duration| time::in_range(end.checked_sub(duration).ok()?).ok()).unwrap_or(end)
}

/// An array's items. Any other value has none.
pub(crate) fn items(value: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A boolean, also if it is written as a string.
pub(crate) fn truth(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

/// The JSON that a string holds. Any other value stays as it is.
pub(crate) fn json_in(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}
