//! Reading fields from a line of JSON, the same way for every format.

use std::borrow::Cow;
use std::net::IpAddr;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};
use tollbook_schemas::{Text, time};

const MAX_DEPTH: usize = 64;
const FEW_KEYS: usize = 24;

/// A JSON value whose fields are taken out as they are read, so that what is left over can be kept.
/// A name may be a dotted path, and `null` counts as absent.
pub(super) struct Fields(pub Value);

impl Fields {
    pub(super) fn parse(line: &str) -> Result<Self, String> {
        if !line.starts_with('{') {
            return Err("the line is not a JSON object".into());
        }
        if is_too_deep(line) {
            return Err(format!("the JSON is nested over {MAX_DEPTH} deep"));
        }
        let value = serde_json::from_str(line).or_else(|error| {
            // Python and JavaScript write half of a surrogate pair when they cut a string or hold bytes in one.
            without_lone_surrogates(line).and_then(|mended| serde_json::from_str(&mended).ok()).ok_or(error)
        });
        value.map(Self).map_err(|error| {
            format!("the JSON is malformed: {}", error.to_string().replace(" line 1 column", " column"))
        })
    }

    /// Named values from a line of text. An empty one or `-` is absent, and of two with one name the first counts.
    pub(super) fn from_pairs<'t>(pairs: impl IntoIterator<Item = (&'t str, impl AsRef<str>)>) -> Self {
        let mut object = Map::with_capacity(FEW_KEYS);
        for (name, text) in pairs.into_iter().filter(|(_, text)| !matches!(text.as_ref(), "" | "-")) {
            object.entry(name).or_insert_with(|| text.as_ref().into());
        }
        Self(object.into())
    }

    /// `name=value` or `name="value"`, as Go's logrus and Rust's tracing write them.
    pub(super) fn from_logfmt(mut rest: &str) -> Self {
        let pairs = std::iter::from_fn(|| {
            let (name, after) = rest.trim_start().split_once('=')?;
            let mut escaped = false;
            let closes = |(_, byte): &(usize, u8)| {
                let closes = *byte == b'"' && !escaped;
                escaped = *byte == b'\\' && !escaped;
                closes
            };
            let end = match after.starts_with('"') {
                true => after.bytes().enumerate().skip(1).find(closes)?.0 + 1,
                false => after.find(' ').unwrap_or(after.len()),
            };
            let (value, unescaped) = (&after[..end], serde_json::from_str(&after[..end]));
            rest = &after[end..];
            Some((
                name,
                if let Ok(Value::String(text)) = unescaped { text } else { value.trim_matches('"').to_owned() },
            ))
        });
        Self::from_pairs(pairs)
    }

    /// Renames `nodeName` to `node_name` throughout. Protobuf's JSON has both spellings, and `grpcurl` prints the first.
    pub(super) fn snake_case(value: &mut Value) {
        let rename = |name: String| match name.starts_with(|c: char| c.is_ascii_lowercase()) {
            true => name
                .chars()
                .flat_map(|c| c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_lowercase()]))
                .collect(),
            false => name,
        };
        match value {
            Value::Array(items) => items.iter_mut().for_each(Self::snake_case),
            Value::Object(members) => {
                members.values_mut().for_each(Self::snake_case);
                *members = std::mem::take(members).into_iter().map(|(name, value)| (rename(name), value)).collect();
            }
            _ => {}
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// A string, left in place.
    pub(super) fn peek(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// The first of a field's spellings that is present, or else the first of them.
    pub(super) fn spelling<'n, const N: usize>(&self, names: [&'n str; N]) -> &'n str {
        names.into_iter().find(|name| self.has(name)).unwrap_or(names[0])
    }

    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        field(&self.0, name).or_else(|| path(name)?.try_fold(&self.0, field)).filter(|value| !value.is_null())
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Value> {
        let value = match field_mut(&mut self.0, name) {
            Some(value) => value.take(),
            None => path(name)?.try_fold(&mut self.0, field_mut)?.take(),
        };
        (!value.is_null()).then_some(value)
    }

    pub(super) fn object(&mut self, name: &str) -> Option<Self> {
        self.take(name).filter(Value::is_object).map(Self)
    }

    /// Numbers and booleans read as their text. An empty string is kept.
    pub(super) fn string(&mut self, name: &str) -> Result<Option<String>, String> {
        match self.take(name) {
            Some(Value::String(text)) => Ok(Some(text)),
            Some(Value::Array(_) | Value::Object(_)) => Err(format!("`{name}` must be a string")),
            other => Ok(other.map(|value| value.to_string())),
        }
    }

    /// As [`Self::string`], but an empty string counts as absent.
    pub(super) fn text(&mut self, name: &str) -> Result<Text<'static>, String> {
        Ok(self.string(name)?.filter(|text| !text.is_empty()).map(Cow::Owned))
    }

    /// The text of the first of `names` that has any.
    pub(super) fn first_text(&mut self, names: &[&str]) -> Result<Text<'static>, String> {
        names.iter().find_map(|name| self.text(name).transpose()).transpose()
    }

    pub(super) fn truth(&mut self, name: &str) -> Result<Option<bool>, String> {
        let parse = |text: Cow<str>| {
            text.to_ascii_lowercase()
                .parse()
                .map_err(|_| format!("`{name}` is {text:?}, which is neither true nor false"))
        };
        self.text(name)?.map(parse).transpose()
    }

    /// A number of `unit`s. One that is negative stands for unknown.
    pub(super) fn duration(&mut self, name: &str, unit: SignedDuration) -> Result<Option<SignedDuration>, String> {
        let Some(text) = self.text(name)?.filter(|text| !text.starts_with('-')) else { return Ok(None) };
        let micros = text.trim().parse::<f64>().map(|units| units * unit.as_secs_f64() * 1e6).ok();
        let micros = micros.filter(|micros| (0.0..1e15).contains(micros));
        let duration = micros.map(|micros| SignedDuration::from_micros(micros.round() as i64));
        duration.map(Some).ok_or_else(|| format!("`{name}` is {text:?}, which is not a duration"))
    }

    /// A port or a status, where 0 means none.
    pub(super) fn nonzero(&mut self, name: &str) -> Result<Option<u16>, String> {
        Ok(self.count(name)?.filter(|number| *number > 0))
    }

    /// An array's items. Any other value has none.
    pub(super) fn items(&mut self, name: &str) -> impl Iterator<Item = Self> + use<> {
        let items = if let Some(Value::Array(items)) = self.take(name) { items } else { Vec::new() };
        items.into_iter().map(Self)
    }

    /// Takes the text in a list that has no other. A longer list is left in place.
    pub(super) fn sole_item(&mut self, name: &str) -> Text<'static> {
        self.get(name)?.as_array().filter(|items| items.len() < 2)?;
        Some(self.items(name).next()?.0.as_str()?.to_owned().into())
    }

    /// The fields among `names` that are present, as a JSON object for `extra`.
    pub(super) fn extra(&mut self, names: &[&str]) -> Text<'static> {
        let present =
            names.iter().filter_map(|name| Some(((*name).to_owned(), self.take(name).filter(|it| it != "")?)));
        Self(present.collect::<Map<_, _>>().into()).rest().map(Cow::Owned)
    }

    /// Takes the headers or body under each of `names`, to be scanned for secrets and dropped.
    pub(super) fn scan_only(&mut self, place: &'static str, names: &[&str]) -> Vec<(&'static str, Cow<'static, str>)> {
        let flattened = |value| if let Value::String(text) = value { text } else { value.to_string() };
        names.iter().filter_map(|name| Some((place, flattened(self.take(name)?).into()))).collect()
    }

    /// A whole number that is not negative, also if it is written as a string or with `.0`.
    pub(super) fn count<T: TryFrom<u64>>(&mut self, name: &str) -> Result<Option<T>, String> {
        let Some(value) = self.take(name) else { return Ok(None) };
        let number = match &value {
            Value::String(text) if matches!(text.trim(), "" | "-") => return Ok(None),
            Value::String(text) => text.trim().strip_suffix(".0").unwrap_or(text.trim()).parse().ok(),
            other => other
                .as_u64()
                .or(other.as_f64().filter(|it| it.fract() == 0.0 && (0.0..9e15).contains(it)).map(|it| it as u64)),
        };
        // Sums of sizes must not overflow in SQL, and nothing real is as large as a petabyte.
        let number = number.filter(|number| *number < 1 << 50).and_then(|number| T::try_from(number).ok());
        number.map(Some).ok_or_else(|| format!("`{name}` is {value}, which is not a whole number in its range"))
    }

    pub(super) fn address(&mut self, name: &str) -> Result<Text<'static>, String> {
        let Some(text) = self.text(name)?.filter(|text| text != "-") else { return Ok(None) };
        let bare = text.trim().trim_start_matches('[').trim_end_matches(']');
        match bare.parse::<IpAddr>() {
            Ok(_) => Ok(Some(bare.to_owned().into())),
            Err(_) => Err(format!("`{name}` is {text:?}, which is not an IP address")),
        }
    }

    pub(super) fn time(&mut self, name: &str, zone: Option<&TimeZone>) -> Result<Option<Timestamp>, String> {
        self.text(name)?.map(|text| time::parse(&text, zone)).transpose()
    }

    pub(super) fn required_time(&mut self, name: &str, zone: Option<&TimeZone>) -> Result<Timestamp, String> {
        self.time(name, zone)?.ok_or_else(|| format!("`{name}` is missing"))
    }

    /// The top-level fields that nothing has taken, as JSON.
    pub(super) fn rest(self) -> Option<String> {
        let Value::Object(mut rest) = self.0 else { return None };
        rest.retain(|_, value| !value.is_null());
        (!rest.is_empty()).then(|| Value::Object(rest).to_string())
    }
}

/// Whether a line looks like a JSON object with all of `keys`, which are given with their quotes. It is not parsed, so
/// that a format can reject another format's lines cheaply.
pub(super) fn has_keys(line: &str, keys: &[&str]) -> bool {
    line.starts_with('{') && keys.iter().all(|key| line.contains(key))
}

/// A line from Go's `slog` or `logrus`.
pub(super) fn is_log_message(line: &str) -> bool {
    has_keys(line, &["\"level\"", "\"msg\""]) && Fields::parse(line).is_ok()
}

/// The parts of a name, if it has a dot. On such short text this is several times faster than `split`.
#[inline]
fn path(name: &str) -> Option<impl Iterator<Item = &str>> {
    let cut = |text: &str| text.bytes().position(|byte| byte == b'.');
    let mut rest = cut(name).map(|_| name);
    rest.is_some().then_some(std::iter::from_fn(move || {
        let text = rest?;
        let end = cut(text).unwrap_or(text.len());
        rest = text.get(end + 1..);
        Some(&text[..end])
    }))
}

/// A linear search: most lookups miss, and with few keys that is faster than hashing the name.
#[inline]
fn field<'v>(value: &'v Value, name: &str) -> Option<&'v Value> {
    match value.as_object()? {
        few if few.len() <= FEW_KEYS => few.iter().find(|(key, _)| is_same(key, name)).map(|(_, value)| value),
        many => many.get(name),
    }
}

/// The first byte tells most names of one length apart, which saves a call.
#[inline]
fn is_same(key: &str, name: &str) -> bool {
    key.len() == name.len() && key.as_bytes().first() == name.as_bytes().first() && key == name
}

#[inline]
fn field_mut<'v>(value: &'v mut Value, name: &str) -> Option<&'v mut Value> {
    match value.as_object_mut()? {
        few if few.len() <= FEW_KEYS => few.iter_mut().find(|(key, _)| is_same(key, name)).map(|(_, value)| value),
        many => many.get_mut(name),
    }
}

fn is_too_deep(line: &str) -> bool {
    if memchr::memchr2_iter(b'{', b'[', line.as_bytes()).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    line.bytes().any(|byte| {
        match byte {
            b'"' if !escaped => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        escaped = in_string && byte == b'\\' && !escaped;
        depth > MAX_DEPTH
    })
}

/// The line with each unpaired `\uD800` to `\uDFFF` turned into U+FFFD, if it has any.
fn without_lone_surrogates(line: &str) -> Option<String> {
    let unit = |at: usize| u16::from_str_radix(line.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut at) = (line.to_owned(), 0);
    while let Some(found) = line.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                mended.replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    (mended != line).then_some(mended)
}
