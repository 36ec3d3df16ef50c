//! A compact encoding of rows. Each value is a varint, and a string is its index in a string table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use tollbook_engine::{Error, Result};

/// 0 is NULL.
pub(super) type Cell = u128;

#[derive(Default)]
pub(super) struct StringTable {
    places: HashMap<Arc<str>, u32>,
    texts: Vec<Arc<str>>,
}

impl StringTable {
    pub(super) fn cell(&mut self, text: &str) -> Cell {
        let place = self.places.get(text).copied().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.push(text.clone());
            *self.places.entry(text).or_insert(self.texts.len() as u32)
        });
        place.into()
    }

    pub(super) fn find(&self, text: &str) -> Option<Cell> {
        self.places.get(text).map(|place| Cell::from(*place))
    }

    pub(super) fn text(&self, cell: Cell) -> Option<&str> {
        self.texts.get((cell as usize).checked_sub(1)?).map(|text| &**text)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(|text| &**text)
    }

    pub(super) fn cells(&mut self, field: &Field, column: &ArrayRef) -> Result<Vec<Cell>> {
        let number = |bits: Option<u64>| bits.map_or(0, |bits| Cell::from(bits) + 1);
        let column = cast(column, &stored_as(field)?)?;
        Ok(match column.data_type() {
            DataType::Utf8View => {
                column.as_string_view().iter().map(|it| it.map_or(0, |text| self.cell(text))).collect()
            }
            DataType::Float64 => {
                column.as_primitive::<Float64Type>().iter().map(|it| number(it.map(f64::to_bits))).collect()
            }
            _ => column.as_primitive::<Int64Type>().iter().map(|it| number(it.map(i64::cast_unsigned))).collect(),
        })
    }

    pub(super) fn column(&self, field: &Field, cells: &[Cell]) -> Result<ArrayRef> {
        let bits = cells.iter().map(|cell| cell.checked_sub(1).map(|bits| bits as u64));
        let column: ArrayRef = match stored_as(field)? {
            DataType::Utf8View => Arc::new(cells.iter().map(|cell| self.text(*cell)).collect::<StringViewArray>()),
            DataType::Float64 => Arc::new(bits.map(|it| it.map(f64::from_bits)).collect::<Float64Array>()),
            _ => Arc::new(bits.map(|it| it.map(u64::cast_signed)).collect::<Int64Array>()),
        };
        Ok(cast(&column, field.data_type())?)
    }
}

pub(super) fn stored_as(field: &Field) -> Result<DataType> {
    match field.data_type() {
        text if text.is_string() => Ok(DataType::Utf8View),
        fraction if fraction.is_floating() => Ok(DataType::Float64),
        DataType::Boolean | DataType::Timestamp(..) => Ok(DataType::Int64),
        whole if whole.is_integer() => Ok(DataType::Int64),
        _ => Err(Error::Invalid(format!(
            "the column {} of a table in `history` must be text, a number, a time or a boolean",
            field.name()
        ))),
    }
}

pub(super) fn put(bytes: &mut Vec<u8>, mut cell: Cell) {
    while cell >= 0x80 {
        bytes.push(cell as u8 | 0x80);
        cell >>= 7;
    }
    bytes.push(cell as u8);
}

pub(super) fn take(bytes: &[u8]) -> impl Iterator<Item = Cell> {
    let cells = bytes.split_inclusive(|byte| *byte < 0x80);
    cells.map(|bytes| bytes.iter().rev().fold(0, |cell, byte| cell << 7 | Cell::from(byte & 0x7f)))
}
