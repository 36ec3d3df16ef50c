//! Hashes of rows' values that depend neither on Parquet's encoding nor on how the rows are batched.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, TimestampNanosecondType};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use tollbook_ledger::Hash;

/// Rows of any types, to be compared with others in any order.
#[derive(Default)]
pub struct RowSet(Vec<[u8; 32]>);

impl RowSet {
    pub fn add(&mut self, batch: &RecordBatch) -> Result<(), ArrowError> {
        let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(batch.columns())?;
        self.0.extend(rows.iter().map(|row| *blake3::hash(row.data()).as_bytes()));
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// Whether both have each row equally often.
    pub fn equals(mut self, mut other: Self) -> bool {
        self.0.sort_unstable();
        other.0.sort_unstable();
        self.0 == other.0
    }
}

/// For the rows of `events`, in order. One hash for each column, over each value that is not NULL with the number of its row.
#[derive(Default)]
pub struct RowsHasher {
    columns: Vec<blake3::Hasher>,
    rows: u64,
}

impl RowsHasher {
    pub fn update(&mut self, batch: &RecordBatch) {
        self.columns.resize_with(batch.num_columns(), Default::default);
        let mut bytes = Vec::new();
        for (hasher, column) in self.columns.iter_mut().zip(batch.columns()) {
            if column.null_count() < column.len() {
                bytes.clear();
                encode(column, self.rows as u32, &mut bytes);
                hasher.update(&bytes);
            }
        }
        self.rows += batch.num_rows() as u64;
    }

    /// How many rows there were, and their hash.
    pub fn finish(self) -> (u64, String) {
        let columns = self.columns.iter().filter(|_| self.rows > 0).flat_map(|hasher| *hasher.finalize().as_bytes());
        (self.rows, Hash::of(&columns.collect::<Vec<u8>>()).to_string())
    }
}

fn encode(array: &dyn Array, first_row: u32, out: &mut Vec<u8>) {
    fn each<T>(
        values: impl Iterator<Item = Option<T>>,
        first_row: u32,
        out: &mut Vec<u8>,
        put: impl Fn(T, &mut Vec<u8>),
    ) {
        for (row, value) in (first_row..).zip(values) {
            if let Some(value) = value {
                out.extend_from_slice(&row.to_be_bytes());
                put(value, out);
            }
        }
    }
    fn sized(bytes: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
        out.extend_from_slice(bytes);
    }
    let text = |text: &str, out: &mut Vec<u8>| sized(text.as_bytes(), out);
    let number = |number: i64, out: &mut Vec<u8>| out.extend_from_slice(&number.to_be_bytes());
    let nested = |array: &dyn Array, out: &mut Vec<u8>| {
        let mut inner = (array.len() as u32).to_be_bytes().to_vec();
        encode(array, 0, &mut inner);
        sized(&inner, out);
    };
    match array.data_type() {
        DataType::Utf8View => each(array.as_string_view().iter(), first_row, out, text),
        DataType::Utf8 => each(array.as_string::<i32>().iter(), first_row, out, text),
        DataType::Int64 => each(array.as_primitive::<Int64Type>().iter(), first_row, out, number),
        DataType::Boolean => each(array.as_boolean().iter(), first_row, out, |flag, out| out.push(flag.into())),
        DataType::List(_) => each(array.as_list::<i32>().iter(), first_row, out, |items, out| nested(&items, out)),
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|field| nested(field, out)),
        // The schema has no other type, and a file is checked to have that schema before it gets here.
        _ => each(array.as_primitive::<TimestampNanosecondType>().iter(), first_row, out, number),
    }
}
