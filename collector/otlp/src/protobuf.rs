//! `ExportLogsServiceRequest` on the wire. The numbers are those of `logs.proto` and `common.proto`.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::{Error, Lines, Record, deeper, write_all, write_double, write_text};

const RESOURCE_LOGS: u32 = 1;
/// Also the scope of a `ScopeLogs`.
const RESOURCE: u32 = 1;
/// The scopes of a resource, and the records of a scope.
const CHILDREN: u32 = 2;
/// A resource's attributes, and the values of an array or a map.
const ITEMS: u32 = 1;
/// A scope's name, and an attribute's key.
const NAME: u32 = 1;
const VALUE: u32 = 2;
const TIME: u32 = 1;
const BODY: u32 = 5;
const ATTRIBUTES: u32 = 6;
const OBSERVED_TIME: u32 = 11;
const EVENT_NAME: u32 = 12;

enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32,
    Bytes(&'a [u8]),
}

pub(super) fn write_request(request: &[u8], lines: &mut Lines) -> Result<(), Error> {
    for resource_logs in repeated(request, RESOURCE_LOGS) {
        let (resource_logs, mut resource) = (resource_logs?, Vec::new());
        write_map(&mut resource, single(resource_logs, RESOURCE)?, ITEMS, 0)?;
        for scope_logs in repeated(resource_logs, CHILDREN) {
            let (scope_logs, mut scope) = (scope_logs?, Vec::new());
            write_text(&mut scope, single(single(scope_logs, RESOURCE)?, NAME)?);
            for message in repeated(scope_logs, CHILDREN) {
                lines.push(&record(message?)?, &scope, &resource)?;
            }
        }
    }
    Ok(())
}

fn record(message: &[u8]) -> Result<Record, Error> {
    let mut record = Record::default();
    for field in fields(message) {
        match field? {
            (TIME, Field::Fixed64(time)) => record.time = time,
            (OBSERVED_TIME, Field::Fixed64(time)) => record.observed_time = time,
            _ => {}
        }
    }
    write_text(&mut record.event_name, single(message, EVENT_NAME)?);
    write_value(&mut record.body, single(message, BODY)?, 0)?;
    write_map(&mut record.attributes, message, ATTRIBUTES, 0)?;
    Ok(record)
}

/// The `KeyValue`s that `message` has under `number`.
fn write_map(out: &mut Vec<u8>, message: &[u8], number: u32, depth: usize) -> Result<(), Error> {
    write_all(out, b"{}", repeated(message, number), |out, pair| {
        let pair = pair?;
        write_text(out, single(pair, NAME)?);
        out.push(b':');
        write_value(out, single(pair, VALUE)?, depth)
    })
}

/// An `AnyValue`, whose cases are string, bool, int, double, array, map and bytes.
fn write_value(out: &mut Vec<u8>, message: &[u8], depth: usize) -> Result<(), Error> {
    let case =
        fields(message).try_fold(None, |last, field| field.map(|it| Some(it).filter(|it| it.0 <= 7).or(last)))?;
    match case {
        Some((1 | 7, Field::Bytes(text))) => write_text(out, text),
        Some((2, Field::Varint(truth))) => out.extend((truth != 0).to_string().bytes()),
        Some((3, Field::Varint(number))) => out.extend(number.cast_signed().to_string().bytes()),
        Some((4, Field::Fixed64(bits))) => write_double(out, f64::from_bits(bits)),
        Some((5, Field::Bytes(array))) => {
            write_all(out, b"[]", repeated(array, ITEMS), |out, item| write_value(out, item?, deeper(depth)?))?;
        }
        Some((6, Field::Bytes(map))) => write_map(out, map, ITEMS, deeper(depth)?)?,
        Some((number, _)) => return Err(wrong_type(number)),
        None => out.extend(b"null"),
    }
    Ok(())
}

/// The last string or message under `number`. One that is absent reads as empty.
fn single(message: &[u8], number: u32) -> Result<&[u8], Error> {
    repeated(message, number).try_fold(&[][..], |_, bytes| bytes)
}

fn repeated(message: &[u8], wanted: u32) -> impl Iterator<Item = Result<&[u8], Error>> {
    fields(message).filter_map(move |field| match field {
        Ok((number, _)) if number != wanted => None,
        Ok((_, Field::Bytes(bytes))) => Some(Ok(bytes)),
        Ok(_) => Some(Err(wrong_type(wanted))),
        Err(error) => Some(Err(error)),
    })
}

fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<(u32, Field<'_>), Error>> {
    std::iter::from_fn(move || {
        let field = (!rest.is_empty()).then(|| next_field(&mut rest))?;
        if field.is_none() {
            rest = &[];
        }
        Some(field.ok_or_else(|| Error::Malformed("a protobuf field is damaged or cut short".into())))
    })
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    let (number, wire_type) = decode_key(rest).ok()?;
    let field = match wire_type {
        WireType::Varint => Field::Varint(decode_varint(rest).ok()?),
        WireType::SixtyFourBit => Field::Fixed64(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)),
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| Field::Fixed32)?,
        WireType::LengthDelimited => {
            let len = decode_varint(rest).ok()?.try_into().ok()?;
            Field::Bytes(rest.split_off(..len)?)
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, field))
}

fn wrong_type(number: u32) -> Error {
    Error::Malformed(format!("protobuf field {number} has the wrong type"))
}
