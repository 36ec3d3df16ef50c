//! A lookup table in JSON Lines, or in one JSON array.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use serde_json::{Deserializer, Value};
use tollbook_functions::time_type;

use super::csv::converted;
use super::{Columns, Mistake, columns_of};

pub(super) fn columns(text: &str) -> Result<Columns, Mistake> {
    let mut rows = Vec::new();
    for value in Deserializer::from_str(text).into_iter() {
        match value.map_err(|cause| Mistake { line: Some(cause.line()), cause: format!("invalid JSON: {cause}") })? {
            Value::Array(items) => rows.extend(items),
            row => rows.push(row),
        }
    }
    if let Some(at) = rows.iter().position(|row| !row.is_object()) {
        return Err(format!("row {} is not a JSON object", at + 1).into());
    }
    // A column that mixes text and numbers becomes text.
    let schema = Arc::new(infer_json_schema_from_iterator(rows.iter().map(Ok))?);
    let reader = ReaderBuilder::new(schema).with_coerce_primitive(true).with_batch_size(rows.len().max(1));
    let mut decoder = reader.build_decoder()?;
    decoder.serialize(&rows)?;
    let columns = decoder.flush()?.as_ref().map(columns_of).unwrap_or_default();
    columns.into_iter().map(|(name, values)| Ok((name, with_times(values)?))).collect()
}

/// JSON has no type for times, so text that is all times becomes them.
fn with_times(values: ArrayRef) -> Result<ArrayRef, Mistake> {
    if !matches!(values.data_type(), DataType::Utf8 | DataType::Null) {
        return Ok(values);
    }
    Ok(converted(cast(&values, &DataType::Utf8View)?.as_string_view().clone(), &time_type()))
}
