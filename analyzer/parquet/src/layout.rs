//! How one table's rows are stored.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::SchemaDescPtr;

pub const ROW_GROUP_ROWS: usize = 128 * 1024;
/// The bloom filter's false positive rate is one in this many.
const FALSE_MATCH_IN: f64 = 5000.0;

/// A table's columns, and which of them have statistics and bloom filters.
pub struct Layout {
    pub schema: SchemaRef,
    pub(crate) parquet: SchemaDescPtr,
    pub(crate) filtered: Vec<&'static str>,
}

impl Layout {
    /// Each of `filtered` that is a column of text gets a bloom filter, with which `=` and `IN` skip files.
    pub fn new(schema: SchemaRef, filtered: &[&'static str]) -> Result<Arc<Self>> {
        let is_text = |name: &&str| schema.field_with_name(name).is_ok_and(|field| field.data_type().is_string());
        let filtered = filtered.iter().copied().filter(is_text).collect();
        Ok(Arc::new(Self { parquet: ArrowSchemaConverter::new().convert(&schema)?.into(), schema, filtered }))
    }

    /// No page index: a reader would trust it, and `verify --deep` vouches only for what it checks.
    pub fn properties(&self) -> WriterPropertiesBuilder {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true);
        for name in self.filtered.iter().copied() {
            properties = properties
                .set_column_bloom_filter_fpp(name.into(), 1.0 / FALSE_MATCH_IN)
                .set_column_bloom_filter_max_ndv(name.into(), ROW_GROUP_ROWS as u64);
        }
        for name in self.with_statistics().map(|field| field.name().as_str()) {
            properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
        }
        properties
    }

    /// Not floats, whose bounds leave out NaN.
    pub(crate) fn with_statistics(&self) -> impl Iterator<Item = &Field> {
        let is_ordered = |kind: &DataType| {
            kind.is_integer()
                || kind.is_string()
                || matches!(kind, DataType::Boolean | DataType::Date32 | DataType::Timestamp(..))
        };
        self.schema.fields().iter().map(Arc::as_ref).filter(move |field| is_ordered(field.data_type()))
    }
}
