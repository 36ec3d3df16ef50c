//! Reads and writes one Parquet file of the tables.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::properties::{BloomFilterPosition, EnabledStatistics, WriterProperties};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use tollbook_ledger::{Error, Result};

/// Each new run is looked for in every file, so a false match must be rare.
const FALSE_MATCH_RATE: f64 = 1e-5;
/// A page is decompressed whole, even for one run.
const PAGE_BYTES: usize = 128 << 10;

/// Returns a range of a file's bytes.
pub type RangeReader = Box<dyn Fn(Range<u64>) -> Result<Bytes> + Send + Sync>;

/// The bytes of a table's file, wherever they are.
pub trait TableFile: Send + Sync {
    fn size(&self) -> u64;
    fn open(&self) -> Result<RangeReader>;
}

/// A file that has just been encoded.
pub struct NewFile {
    pub bytes: Bytes,
    pub rows: u64,
}

/// A table's columns, and how they are stored.
pub(super) struct Layout {
    pub name: &'static str,
    pub schema: SchemaRef,
    /// The text column that has a bloom filter.
    pub key: Option<&'static str>,
    /// The text columns whose values seldom repeat.
    pub unique: &'static [&'static str],
}

pub(super) struct Table {
    pub layout: &'static Layout,
    pub file: Arc<dyn TableFile>,
    footer: OnceLock<Footer>,
}

struct Footer {
    metadata: ArrowReaderMetadata,
    /// For each row group.
    filters: Vec<OnceLock<Sbbf>>,
}

#[derive(Clone)]
struct Reader {
    read: Arc<RangeReader>,
    size: u64,
    /// Parquet reduces an error to text, so the first is kept here.
    failure: Arc<std::sync::Mutex<Option<Error>>>,
}

struct Stream(Reader, u64);

impl TableFile for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn open(&self) -> Result<RangeReader> {
        let bytes = self.clone();
        Ok(Box::new(move |range| Ok(bytes.slice(range.start as usize..range.end as usize))))
    }
}

impl Layout {
    /// A file with a row group for each of `groups`. Numbers, times and `kind` get statistics.
    pub(super) fn encode(&self, groups: &[RecordBatch]) -> Result<Bytes> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled("kind".into(), EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_max_row_group_row_count(None)
            .set_bloom_filter_position(BloomFilterPosition::End)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_write_batch_size(128);
        if let Some(key) = self.key {
            let most_rows = groups.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
            properties = properties
                .set_column_bloom_filter_fpp(key.into(), FALSE_MATCH_RATE)
                .set_column_bloom_filter_max_ndv(key.into(), most_rows.max(1) as u64);
        }
        for name in self.numeric_columns() {
            properties = properties
                .set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk)
                .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
        }
        for name in self.numeric_columns().chain(self.unique.iter().copied()) {
            properties = properties.set_column_dictionary_enabled(name.into(), false);
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let write = || {
            let mut writer = ArrowWriter::try_new_with_options(Vec::new(), self.schema.clone(), options)?;
            groups.iter().try_for_each(|group| writer.write(group).and_then(|()| writer.flush()))?;
            writer.into_inner()
        };
        write().map(Bytes::from).map_err(|cause| self.unsound(cause))
    }

    pub(super) fn unsound(&self, cause: impl std::fmt::Display) -> Error {
        Error::Damaged(format!(
            "the table {} is not sound: {cause} (`tollbook snapshot --repair` rebuilds it)",
            self.name
        ))
    }

    fn numeric_columns(&self) -> impl Iterator<Item = &str> {
        let fields = self.schema.fields().iter();
        fields
            .filter(|it| matches!(it.data_type(), DataType::Int64 | DataType::Timestamp(..)))
            .map(|it| it.name().as_str())
    }
}

impl Table {
    pub(super) fn new(layout: &'static Layout, file: Arc<dyn TableFile>) -> Self {
        Self { layout, file, footer: OnceLock::new() }
    }

    pub(super) fn groups(&self) -> Result<&[RowGroupMetaData]> {
        Ok(self.footer()?.metadata.metadata().row_groups())
    }

    /// The bloom filter of a row group's keys.
    pub(super) fn filter(&self, group: usize) -> Result<&Sbbf> {
        let missing = || self.layout.unsound("it lacks a bloom filter");
        let cell = self.footer()?.filters.get(group).ok_or_else(missing)?;
        if let Some(filter) = cell.get() {
            return Ok(filter);
        }
        let key = self.layout.key.and_then(|key| column(&self.groups().ok()?[group], key)).ok_or_else(missing)?;
        let filter = self.with_reader(|reader| Sbbf::read_from_column_chunk(key, &reader))?;
        let filter = filter.filter(|it| it.num_blocks() > 0).ok_or_else(missing)?;
        Ok(cell.get_or_init(|| filter))
    }

    /// Reads these columns of a row group, in this order. `rows` must ascend, and `None` means all.
    pub(super) fn read(&self, group: usize, columns: &[&str], rows: Option<&[usize]>) -> Result<RecordBatch> {
        let (metadata, schema) = (&self.footer()?.metadata, &self.layout.schema);
        let count = self.groups()?.get(group).map(|it| it.num_rows() as usize);
        let count = count.filter(|count| rows.and_then(<[_]>::last).is_none_or(|last| last < count));
        let count = count.ok_or_else(|| self.layout.unsound("it lacks a row"))?;
        self.with_reader(|reader| {
            let indexes =
                |schema: &SchemaRef| columns.iter().map(|it| schema.index_of(it)).collect::<Result<Vec<_>, _>>();
            let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(reader, metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(ProjectionMask::roots(metadata.parquet_schema(), indexes(schema)?))
                .with_batch_size(rows.map_or(count, <[_]>::len).max(1));
            if let Some(rows) = rows {
                let selection = RowSelection::from_consecutive_ranges(rows.iter().map(|row| *row..row + 1), count);
                builder =
                    builder.with_row_selection(selection).with_row_selection_policy(RowSelectionPolicy::Selectors);
            }
            let batch = builder.build()?.next().transpose()?.unwrap_or_else(|| RecordBatch::new_empty(schema.clone()));
            Ok(batch.project(&indexes(batch.schema_ref())?)?)
        })
    }

    /// Every row group, with every column.
    pub(super) fn read_all(&self) -> Result<Vec<RecordBatch>> {
        let columns: Vec<_> = self.layout.schema.fields().iter().map(|field| field.name().as_str()).collect();
        (0..self.groups()?.len()).map(|group| self.read(group, &columns, None)).collect()
    }

    pub(super) fn row_count(&self) -> Result<u64> {
        Ok(self.groups()?.iter().map(|group| group.num_rows() as u64).sum())
    }

    pub(super) fn bytes(&self) -> Result<Bytes> {
        self.file.open()?(0..self.file.size())
    }

    /// How this file differs from `expected` in anything that a lookup trusts. Another version of Parquet may write other bytes.
    pub(super) fn flaw(&self, expected: &Self) -> Result<Option<&'static str>> {
        if self.bytes()? == expected.bytes()? {
            return Ok(None);
        }
        let rows = self.read_all()?;
        let same_values = |(own, other): (&RecordBatch, RecordBatch)| own.columns() == other.columns();
        if rows.len() != expected.groups()?.len() || !rows.iter().zip(expected.read_all()?).all(same_values) {
            return Ok(Some("its rows differ from what the ledger's run records give"));
        }
        for (index, (own, other)) in self.groups()?.iter().zip(expected.groups()?).enumerate() {
            if own.num_rows() != other.num_rows()
                || least_kind(own) != least_kind(other)
                || self.layout.numeric_columns().any(|name| bounds(own, name) != bounds(other, name))
            {
                return Ok(Some("its statistics misstate its rows"));
            }
            if let Some(key) = self.layout.key {
                let filter = self.filter(index)?;
                if !rows[index][key].as_string_view().iter().flatten().all(|value| filter.check(value)) {
                    return Ok(Some("its bloom filter hides some of its rows"));
                }
            }
        }
        Ok(None)
    }

    fn footer(&self) -> Result<&Footer> {
        if let Some(footer) = self.footer.get() {
            return Ok(footer);
        }
        let options = ArrowReaderOptions::new().with_schema(self.layout.schema.clone());
        let metadata = self.with_reader(|reader| ArrowReaderMetadata::load(&reader, options))?;
        let filters = vec![OnceLock::new(); metadata.metadata().num_row_groups()];
        Ok(self.footer.get_or_init(|| Footer { metadata, filters }))
    }

    fn with_reader<T>(&self, read: impl FnOnce(Reader) -> Result<T, ParquetError>) -> Result<T> {
        let reader = Reader { read: self.file.open()?.into(), size: self.file.size(), failure: Arc::default() };
        let failure = reader.failure.clone();
        // Whoever holds the key can sign any bytes as Parquet, and its reader does not promise never to panic.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(reader)));
        outcome.unwrap_or_else(|_| Err(ParquetError::General("it is malformed".into()))).map_err(|cause| {
            failure.lock().ok().and_then(|mut first| first.take()).unwrap_or_else(|| self.layout.unsound(cause))
        })
    }
}

/// The least and the greatest value of a column of numbers or times. `None` if it has only NULLs.
pub(super) fn bounds(group: &RowGroupMetaData, name: &str) -> Option<(i64, i64)> {
    let Statistics::Int64(statistics) = column(group, name)?.statistics()? else { return None };
    Some((*statistics.min_opt()?, *statistics.max_opt()?))
}

pub(super) fn least_kind(group: &RowGroupMetaData) -> Option<&[u8]> {
    column(group, "kind")?.statistics()?.min_bytes_opt()
}

fn column<'g>(group: &'g RowGroupMetaData, name: &str) -> Option<&'g ColumnChunkMetaData> {
    group.columns().iter().find(|column| column.column_path().parts() == [name])
}

impl Length for Reader {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Reader {
    type T = BufReader<Stream>;

    /// Parquet reads only page headers and the footer's length this way.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(128, Stream(self.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let end = start.checked_add(length as u64).filter(|end| *end <= self.size);
        (self.read)(start..end.ok_or_else(|| ParquetError::EOF("it points past its end".into()))?).map_err(|cause| {
            let message = cause.to_string();
            if let Ok(mut failure) = self.failure.lock() {
                failure.get_or_insert(cause);
            }
            ParquetError::General(message)
        })
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(reader, offset) = self;
        let length = reader.size.saturating_sub(*offset).min(buffer.len() as u64) as usize;
        buffer[..length].copy_from_slice(&reader.get_bytes(*offset, length).map_err(io::Error::other)?);
        *offset += length as u64;
        Ok(length)
    }
}
