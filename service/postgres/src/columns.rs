//! From Arrow's columns to PostgreSQL's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, TimeUnit};
use arrow::json::writer::{EncoderOptions, make_encoder};
use pgwire::api::Type;
use pgwire::api::results::{DataRowEncoder, FieldFormat, FieldInfo};
use pgwire::messages::data::{DataRow, RowDescription};
use tollbook_engine::prepared::column_name;

use crate::escape::{escaped, without_controls};
use crate::failure::{Failure, OVER_LIMIT, PROTOCOL_VIOLATION, Result};

/// PostgreSQL's own limit.
const MAX_COLUMNS: usize = 1664;

/// A result's columns, as a client is told of them.
#[derive(Clone)]
pub(crate) struct Columns {
    described: Arc<Vec<FieldInfo>>,
    /// The type that each column is cast to before it is written.
    plain: Vec<Field>,
}

/// The rows of one batch, written as they are asked for.
pub(crate) struct Rows<'c> {
    columns: &'c Columns,
    arrays: Vec<ArrayRef>,
    encoder: DataRowEncoder,
    left: std::ops::Range<usize>,
}

impl Columns {
    /// `formats` are as in a Bind message.
    pub(crate) fn new(schema: &Schema, formats: &[i16]) -> Result<Self> {
        let count = schema.fields().len();
        if count > MAX_COLUMNS {
            return Err(Failure::new(OVER_LIMIT, format!("a result may have {MAX_COLUMNS} columns")));
        }
        let (mut described, mut plain) = (Vec::new(), Vec::new());
        for (field, format) in schema.fields().iter().zip(each_format(formats, count)?) {
            let name = without_controls(column_name(field.name())).into_owned();
            plain.push(Field::new(&name, plain_type(field.data_type()).unwrap_or(DataType::Utf8), true));
            described.push(FieldInfo::new(name, None, None, postgres_type(field.data_type()), format));
        }
        Ok(Self { described: Arc::new(described), plain })
    }

    pub(crate) fn description(&self) -> RowDescription {
        RowDescription::new(self.described.iter().map(Into::into).collect())
    }

    pub(crate) fn rows(&self, batch: &RecordBatch) -> Result<Rows<'_>> {
        let convert = |((array, plain), described): ((&ArrayRef, &Field), &FieldInfo)| match *described.datatype() {
            Type::JSON => as_json(array),
            _ => as_plain(array, plain.data_type()),
        };
        let arrays = batch.columns().iter().zip(&self.plain).zip(self.described.iter()).map(convert);
        let (arrays, encoder) = (arrays.collect::<Result<_>>()?, DataRowEncoder::new(self.described.clone()));
        Ok(Rows { columns: self, arrays, encoder, left: 0..batch.num_rows() })
    }
}

impl Iterator for Rows<'_> {
    type Item = Result<DataRow>;

    fn next(&mut self) -> Option<Self::Item> {
        let (row, Columns { described, plain }) = (self.left.next()?, self.columns);
        let written =
            self.arrays.iter().zip(plain).zip(described.iter()).try_for_each(|((array, plain), described)| {
                arrow_pg::encoder::encode_value(&mut self.encoder, array, row, plain, described)
            });
        Some(written.map(|()| self.encoder.take_row()).map_err(Failure::from))
    }
}

/// As the protocol says, no code means text, and a single code applies to all.
pub(crate) fn each_format(codes: &[i16], count: usize) -> Result<Vec<FieldFormat>> {
    let format = |code: &i16| if *code == 0 { FieldFormat::Text } else { FieldFormat::Binary };
    match codes {
        [] | [_] => Ok(vec![codes.first().map_or(FieldFormat::Text, format); count]),
        _ if codes.len() == count => Ok(codes.iter().map(format).collect()),
        _ => Err(Failure::new(PROTOCOL_VIOLATION, format!("{} formats were given for {count} values", codes.len()))),
    }
}

pub(crate) fn postgres_type(data_type: &DataType) -> Type {
    plain_type(data_type).and_then(|plain| arrow_pg::datatypes::into_pg_type(&plain).ok()).unwrap_or(Type::JSON)
}

/// The nearest PostgreSQL type. A type with none is sent as JSON.
fn plain_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Boolean | Int16 | Int32 | Float32 | Float64 | Decimal128(..) => data_type.clone(),
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        Date32 | Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Duration(_) | Interval(_) => Interval(IntervalUnit::MonthDayNano),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Dictionary(_, values) => plain_type(values)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) if !item.data_type().is_nested() => {
            DataType::new_list(plain_type(item.data_type())?, true)
        }
        other if other.is_integer() => Int64,
        other if other.is_nested() => return None,
        _ => Utf8,
    })
}

fn as_plain(array: &ArrayRef, plain: &DataType) -> Result<ArrayRef> {
    // A value that does not fit is an error, not a NULL.
    let array = cast_with_options(array, plain, &CastOptions { safe: false, ..Default::default() })?;
    Ok(if let Some(texts) = array.as_string_opt::<i32>() {
        Arc::new(texts.iter().map(|text| text.map(without_controls)).collect::<StringArray>())
    } else if let Some(lists) = array.as_list_opt::<i32>() {
        let (item, offsets, values, nulls) = lists.clone().into_parts();
        let values = as_plain(&values, item.data_type())?;
        Arc::new(ListArray::try_new(item, offsets, values, nulls)?)
    } else {
        array
    })
}

fn as_json(array: &ArrayRef) -> Result<ArrayRef> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, array, &options)?;
    let mut one = |row| {
        let mut json = Vec::new();
        encoder.encode(row, &mut json);
        let units = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
        escaped(&String::from_utf8_lossy(&json), units).into_owned()
    };
    Ok(Arc::new((0..array.len()).map(|row| array.is_valid(row).then(|| one(row))).collect::<StringArray>()))
}
