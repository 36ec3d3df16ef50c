//! The values that a client binds to `$1`, in text or in binary.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use data_encoding::HEXLOWER;
use jiff::civil::{Date, Time};
use jiff::{SignedDuration, Timestamp};
use pgwire::api::Type;
use pgwire::api::results::FieldFormat;
use tollbook_engine::prepared::{Argument, ArgumentValue};

use crate::failure::{Failure, NOT_SUPPORTED, Result};
use crate::wire::{Fields, utf8};

/// 2000-01-01, from which PostgreSQL counts.
const EPOCH: Timestamp = Timestamp::constant(946_684_800, 0);

/// Each parameter type, its array type, and the engine's type for it.
fn types() -> [(Type, Type, DataType); 18] {
    let time = |zone: Option<&str>| DataType::Timestamp(TimeUnit::Nanosecond, zone.map(Into::into));
    [
        (Type::TEXT, Type::TEXT_ARRAY, DataType::Utf8),
        (Type::VARCHAR, Type::VARCHAR_ARRAY, DataType::Utf8),
        (Type::BPCHAR, Type::BPCHAR_ARRAY, DataType::Utf8),
        (Type::NAME, Type::NAME_ARRAY, DataType::Utf8),
        (Type::BOOL, Type::BOOL_ARRAY, DataType::Boolean),
        (Type::INT2, Type::INT2_ARRAY, DataType::Int64),
        (Type::INT4, Type::INT4_ARRAY, DataType::Int64),
        (Type::INT8, Type::INT8_ARRAY, DataType::Int64),
        (Type::OID, Type::OID_ARRAY, DataType::Int64),
        (Type::FLOAT4, Type::FLOAT4_ARRAY, DataType::Float64),
        (Type::FLOAT8, Type::FLOAT8_ARRAY, DataType::Float64),
        (Type::NUMERIC, Type::NUMERIC_ARRAY, DataType::Decimal128(38, 10)),
        (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, time(Some("UTC"))),
        (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, time(None)),
        (Type::DATE, Type::DATE_ARRAY, DataType::Date32),
        (Type::TIME, Type::TIME_ARRAY, DataType::Time64(TimeUnit::Nanosecond)),
        (Type::INTERVAL, Type::INTERVAL_ARRAY, DataType::Interval(IntervalUnit::MonthDayNano)),
        // Arrays of `bytea` are not supported.
        (Type::BYTEA, Type::BYTEA, DataType::Binary),
    ]
}

/// Decodes a parameter. No bytes means a NULL of that type.
pub(crate) fn read(of: &Type, format: FieldFormat, bytes: Option<&[u8]>) -> Result<Argument> {
    let found = types().into_iter().find(|(one, many, _)| of == one || of == many);
    let (item, _, data_type) = found.ok_or_else(|| unsupported(of))?;
    let is_list = *of != item;
    let value = match (bytes, format, is_list) {
        (None, ..) => Some(ArgumentValue::Null),
        (Some(bytes), FieldFormat::Text, false) => Some(ArgumentValue::One(from_text(of, utf8(bytes)?))),
        (Some(bytes), FieldFormat::Text, true) => list_from_text(&item, utf8(bytes)?).map(ArgumentValue::Many),
        (Some(bytes), FieldFormat::Binary, false) => from_binary(of, bytes).map(ArgumentValue::One),
        (Some(bytes), FieldFormat::Binary, true) => list_from_binary(&item, Fields(bytes)).map(ArgumentValue::Many),
    };
    let code = if format == FieldFormat::Text { "22P02" } else { "22P03" };
    let value = value.ok_or_else(|| Failure::new(code, format!("a parameter cannot be read as {of}")))?;
    Ok(Argument { data_type: if is_list { DataType::new_list(data_type, true) } else { data_type }, value })
}

pub(crate) fn unsupported(name: impl std::fmt::Display) -> Failure {
    Failure::new(NOT_SUPPORTED, format!("a parameter cannot have the type {name}; pass it as text"))
}

fn from_text(of: &Type, text: &str) -> String {
    match *of {
        Type::BYTEA => text.strip_prefix("\\x").map_or_else(|| HEXLOWER.encode(text.as_bytes()), str::to_owned),
        Type::DATE | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            time_from_text(of, text).unwrap_or_else(|| text.into())
        }
        // Arrow reads `2 hours 30 minutes`, but not `2:30:00`.
        Type::INTERVAL => {
            let spelled = |word: &str| match word.trim_start_matches(['-', '+']).split(':').collect::<Vec<_>>()[..] {
                [hours, minutes, seconds] => {
                    let sign = if word.starts_with('-') { "-" } else { "" };
                    format!("{sign}{hours} hours {sign}{minutes} minutes {sign}{seconds} seconds")
                }
                _ => word.to_owned(),
            };
            text.split(' ').map(spelled).collect::<Vec<_>>().join(" ")
        }
        _ => text.into(),
    }
}

/// Keeps the parts of a time that its type has, as PostgreSQL does. JDBC sends even a date with an offset: `2026-03-02 +01`.
fn time_from_text(of: &Type, text: &str) -> Option<String> {
    let (date, rest) = text.split_at_checked(10).filter(|(date, _)| date.parse::<Date>().is_ok()).unwrap_or(("", text));
    let rest = rest.trim_start_matches([' ', 'T']);
    let (clock, offset) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    let clock: Time =
        if clock.is_empty() && !date.is_empty() { Time::midnight() } else { clock.trim().parse().ok()? };
    match *of {
        Type::TIME => Some(clock.to_string()),
        _ if date.is_empty() => None,
        Type::DATE => Some(date.into()),
        Type::TIMESTAMP => Some(format!("{date}T{clock}")),
        _ => Some(format!("{date}T{clock}{offset}")),
    }
}

/// `{a,"b, c",NULL}`
fn list_from_text(of: &Type, text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut items = Vec::new();
    while !rest.is_empty() {
        let item = if let Some(quoted) = rest.strip_prefix('"') {
            let (mut item, mut chars) = (String::new(), quoted.chars());
            loop {
                match chars.next()? {
                    '"' => break,
                    '\\' => item.push(chars.next()?),
                    c => item.push(c),
                }
            }
            rest = chars.as_str().trim_start();
            Some(item)
        } else {
            let item;
            (item, rest) = rest.split_at(rest.find([',', '{', '"', '\\']).unwrap_or(rest.len()));
            Some(item.trim().to_owned()).filter(|item| !item.eq_ignore_ascii_case("null"))
        };
        items.push(item.map(|item| from_text(of, &item)));
        rest = if rest.is_empty() { rest } else { rest.strip_prefix(',')?.trim_start() };
    }
    Some(items)
}

fn from_binary(of: &Type, bytes: &[u8]) -> Option<String> {
    let mut fields = Fields(bytes);
    let after_epoch = |length| EPOCH.checked_add(length).ok();
    let text = match *of {
        Type::BOOL => (fields.array().ok()? != [0]).to_string(),
        Type::INT2 => fields.i16().ok()?.to_string(),
        Type::INT4 | Type::OID => fields.i32().ok()?.to_string(),
        Type::INT8 => fields.i64().ok()?.to_string(),
        Type::FLOAT4 => f32::from_be_bytes(fields.array().ok()?).to_string(),
        Type::FLOAT8 => f64::from_be_bytes(fields.array().ok()?).to_string(),
        Type::NUMERIC => numeric(&mut fields)?,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            after_epoch(SignedDuration::from_micros(fields.i64().ok()?))?.to_string()
        }
        Type::TIME => after_epoch(SignedDuration::from_micros(fields.i64().ok()?))?.strftime("%T%.f").to_string(),
        Type::DATE => {
            after_epoch(SignedDuration::from_hours(24 * i64::from(fields.i32().ok()?)))?.strftime("%F").to_string()
        }
        Type::INTERVAL => {
            let (micros, days, months) = (fields.i64().ok()?, fields.i32().ok()?, fields.i32().ok()?);
            format!("{months} months {days} days {micros} microseconds")
        }
        Type::BYTEA => return Some(HEXLOWER.encode(bytes)),
        _ => return utf8(bytes).ok().map(str::to_owned),
    };
    fields.0.is_empty().then_some(text)
}

/// Digits in base 10,000, after their count, the first one's power, a sign and a scale.
fn numeric(fields: &mut Fields) -> Option<String> {
    let (count, weight, sign, _) = (fields.i16().ok()?, fields.i16().ok()?, fields.i16().ok()?, fields.i16().ok()?);
    let digits: Vec<i16> = (0..count).map(|_| fields.i16().ok()).collect::<Option<_>>()?;
    let mut text = String::from(match sign {
        0 if weight < 10 => "0",
        0x4000 if weight < 10 => "-0",
        _ => return None,
    });
    for power in (-3..=i32::from(weight).max(0)).rev() {
        let digit = usize::try_from(i32::from(weight) - power).ok().and_then(|at| digits.get(at)).unwrap_or(&0);
        text += &format!("{}{digit:04}", if power == -1 { "." } else { "" });
    }
    Some(text)
}

fn list_from_binary(of: &Type, mut fields: Fields) -> Option<Vec<Option<String>>> {
    let (dimensions, _flags_and_type) = (fields.i32().ok()?, fields.i64().ok()?);
    let (count, _first_index) = match dimensions {
        0 => (0, 0),
        1 => (fields.i32().ok()?, fields.i32().ok()?),
        _ => return None,
    };
    (0..count).map(|_| fields.value().ok()?.map_or(Some(None), |bytes| from_binary(of, bytes).map(Some))).collect()
}
