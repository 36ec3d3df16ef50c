//! Moving between Arrow batches and plain values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::json::writer::JsonArray;
use arrow::json::{ReaderBuilder, WriterBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};

/// How many rows go in a batch of a table that is built from records.
pub(crate) const BATCH_ROWS: usize = 4096;

/// A query's result, as a stream of batches.
pub type Rows = datafusion::execution::SendableRecordBatchStream;

/// The fields of several objects as one row. Later ones win.
pub fn merged<const N: usize>(parts: [Value; N]) -> Value {
    let fields = |part| if let Value::Object(fields) = part { Some(fields) } else { None };
    Value::Object(parts.into_iter().filter_map(fields).flatten().collect())
}

/// Each row as a `T`, by way of JSON: NULL is `null`, and times are RFC 3339.
pub fn deserialize<T: DeserializeOwned>(batch: &RecordBatch) -> Result<Vec<T>> {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    serde_json::from_slice(&writer.into_inner())
        .map_err(|cause| Error::Invalid(format!("a query gave an unexpected row: {cause}")))
}

/// Builds a batch from rows whose fields are named after the schema's columns. A missing field is NULL.
pub fn serialize(schema: SchemaRef, rows: &[impl Serialize]) -> Result<RecordBatch> {
    let mut decoder = ReaderBuilder::new(schema.clone()).with_batch_size(rows.len().max(1)).build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}

/// The rows in batches of the usual size.
pub(crate) fn sliced(rows: &RecordBatch) -> Vec<RecordBatch> {
    let starts = (0..rows.num_rows()).step_by(BATCH_ROWS);
    starts.map(|start| rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start))).collect()
}

/// Copies the batch's text wherever that takes less room. A few strings filtered from a scan keep all of the scan's pages in
/// memory, but a string that a join or a dictionary repeats is held only once.
pub(crate) fn compacted(batch: RecordBatch) -> RecordBatch {
    let compact = |column: &ArrayRef| -> ArrayRef {
        match column.as_string_view_opt() {
            Some(texts) if texts.total_buffer_bytes_used() < held_text_bytes(column) => Arc::new(texts.gc()),
            _ => column.clone(),
        }
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(compact).collect(), &options)
        .unwrap_or(batch)
}

/// The size of the buffers that a string view column keeps in memory.
pub(crate) fn held_text_bytes(column: &ArrayRef) -> usize {
    column.as_string_view_opt().map_or(0, |texts| texts.data_buffers().iter().map(Buffer::capacity).sum())
}

/// A type's name in the SQL reference.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => "text".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::Boolean => "boolean".into(),
        DataType::List(item) => format!("list of {}", type_name(item.data_type())),
        DataType::Struct(_) => "struct".into(),
        other if other.is_integer() => "integer".into(),
        other if other.is_floating() => "double".into(),
        other => other.to_string(),
    }
}
