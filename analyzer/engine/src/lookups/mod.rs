//! Lookup tables: CSV, JSON Lines and Parquet files of the user's. Only a command line or the configuration can name one.

mod csv;
mod json;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tollbook_ledger::Hash;

use crate::error::{Error, Result};

/// A table is held in memory.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// The lookup tables of an engine, by name.
pub type Lookups = BTreeMap<String, Arc<Lookup>>;

/// A file that is read at most once, and only if it is needed. So its digest and its rows are of the same bytes.
#[derive(Debug)]
pub struct Lookup {
    path: PathBuf,
    bytes: OnceLock<Result<Bytes, String>>,
    rows: OnceLock<Result<RecordBatch, String>>,
}

/// Each column's name and values.
type Columns = Vec<(String, ArrayRef)>;

/// Why a file is not a table.
struct Mistake {
    line: Option<usize>,
    cause: String,
}

impl Lookup {
    /// The table in a file, whose format is told by its content.
    pub fn of_file(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, bytes: OnceLock::new(), rows: OnceLock::new() })
    }

    /// As [`Self::of_file`], for the text of a file.
    pub fn of_text(name: &str, text: &str) -> Arc<Self> {
        Arc::new(Self { path: name.into(), bytes: Ok(text.to_owned().into()).into(), rows: OnceLock::new() })
    }

    /// A hash of the file. `None` if it cannot be read.
    pub fn digest(&self) -> Option<String> {
        self.bytes().ok().map(|bytes| Hash::of(&bytes).to_string())
    }

    pub(crate) fn rows(&self) -> Result<RecordBatch> {
        let located = |Mistake { line, cause }| {
            format!("{}{}: {cause}", self.path.display(), line.map_or(String::new(), |line| format!(":{line}")))
        };
        self.rows.get_or_init(|| parse(self.bytes()?).map_err(located)).clone().map_err(Error::Invalid)
    }

    fn bytes(&self) -> Result<Bytes, String> {
        let read = || {
            let bytes = File::open(&self.path).and_then(|file| tollbook_text::read_at_most(file, MAX_FILE_BYTES));
            bytes.map(Bytes::from).map_err(|cause| format!("cannot read {}: {cause}", self.path.display()))
        };
        self.bytes.get_or_init(read).clone()
    }
}

fn parse(bytes: Bytes) -> Result<RecordBatch, Mistake> {
    let columns = if bytes.starts_with(b"PAR1") {
        columns_of(&parquet(bytes)?)
    } else {
        let text = tollbook_text::decode(&bytes).filter(|text| !text.contains('\0'));
        let text = text.ok_or("it is not Parquet or text; save it as CSV or JSON Lines in UTF-8")?;
        if text.trim_start().starts_with(['{', '[']) { json::columns(&text)? } else { csv::columns(&text)? }
    };
    if columns.is_empty() {
        return Err("it has no columns".into());
    }
    // SQL reads a name that is not in quotes as lower case.
    let mut fields: Vec<Field> = Vec::new();
    for (name, values) in &columns {
        let name = name.to_lowercase();
        if fields.iter().any(|earlier| *earlier.name() == name) {
            return Err(format!("two columns are named {name:?}").into());
        }
        fields.push(Field::new(name, values.data_type().clone(), true));
    }
    Ok(RecordBatch::try_new(Schema::new(fields).into(), columns.into_iter().map(|(_, values)| values).collect())?)
}

fn parquet(bytes: Bytes) -> Result<RecordBatch, Mistake> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes)?.build()?;
    Ok(concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>()?)?)
}

fn columns_of(rows: &RecordBatch) -> Columns {
    rows.schema().fields().iter().map(|field| field.name().clone()).zip(rows.columns().iter().cloned()).collect()
}

impl<E: std::fmt::Display> From<E> for Mistake {
    fn from(cause: E) -> Self {
        Self { line: None, cause: cause.to_string() }
    }
}
