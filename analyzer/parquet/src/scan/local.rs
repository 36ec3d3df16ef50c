//! Scanning files on this machine.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::{BoxFuture, FutureExt, ready};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::file::metadata::ParquetMetaData;

use crate::damage::external;
use crate::{CheckedFile, CheckedReader};

/// Reads each file directly, with the footer that was read for planning.
#[derive(Debug)]
struct Readers;

struct Reader {
    file: CheckedReader,
    footer: Arc<ParquetMetaData>,
}

pub(super) fn for_scan(checked: &Arc<CheckedFile>) -> Result<PartitionedFile> {
    let file = PartitionedFile::new(&checked.sealed().path, checked.sealed().bytes);
    let file = file.with_arrow_schema(checked.layout().schema.clone());
    Ok(file.with_statistics(checked.statistics()?.clone()).with_extension(checked.clone()))
}

pub(super) fn scan(
    state: &dyn Session,
    schema: &SchemaRef,
    files: Vec<PartitionedFile>,
    projection: Option<&Vec<usize>>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let merged = |files: &[PartitionedFile]| {
        Statistics::try_merge_iter(files.iter().filter_map(|file| file.statistics.as_deref()), schema)
    };
    let statistics = merged(&files)?;
    let groups = FileGroup::new(files).split_files(state.config().target_partitions()).into_iter();
    let groups = groups.map(|group| merged(group.files()).map(|own| group.with_statistics(own.into())));
    let source = ParquetSource::new(schema.clone())
        .with_table_parquet_options(state.table_options().parquet.clone())
        .with_parquet_file_reader_factory(Arc::new(Readers));
    let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups.collect::<Result<_>>()?)
        .with_statistics(statistics)
        .with_projection_indices(projection.cloned())?
        .with_limit(limit);
    Ok(DataSourceExec::from_data_source(scan.build()))
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let checked =
            file.extension::<Arc<CheckedFile>>().ok_or_else(|| internal_datafusion_err!("a file is not open"))?;
        let footer = checked.footer().map_err(external)?.clone();
        Ok(Box::new(Reader { file: checked.reader().map_err(external)?, footer }))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        ready(self.file.read(range)).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        ready(Ok(self.footer.clone())).boxed()
    }
}
