//! Snapshot files on this machine. A query plans with only those that could have its rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Statistics, internal_datafusion_err, project_schema};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::{BoxFuture, FutureExt, ready};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::file::metadata::ParquetMetaData;
use rayon::prelude::*;
use tollbook_schemas::SnapshotFile;

use super::pruning::{self, Bounds};
use crate::rows::SCHEMA;
use crate::store::{CheckedFile, CheckedReader, Store};

pub(super) struct LocalFiles {
    store: Store,
    files: Vec<Listed>,
}

struct Listed {
    manifest: SnapshotFile,
    checked: Arc<CheckedFile>,
}

/// Reads each file directly, with the footer that was read for planning.
#[derive(Debug)]
struct Readers;

struct Reader {
    file: CheckedReader,
    footer: Arc<ParquetMetaData>,
}

impl LocalFiles {
    pub(super) fn new(store: &Store, files: &[super::Opened]) -> Self {
        let listed =
            |(manifest, checked): &super::Opened| Listed { manifest: (*manifest).clone(), checked: checked.clone() };
        Self { store: store.clone(), files: files.iter().map(listed).collect() }
    }

    /// Prunes by the manifest first, which needs no file to be opened, and then by the footers.
    fn files_for(&self, wanted: Option<&PruningPredicate>) -> crate::error::Result<Vec<PartitionedFile>> {
        let mut files: Vec<&Listed> = self.files.iter().collect();
        if let Some(wanted) = wanted {
            let bounds = Bounds::of(self.store.ledger(), files.iter().map(|file| &file.manifest));
            files = those(files, wanted.prune(&bounds)?);
            let matching = pruning::by_footers(wanted, &Vec::from_iter(files.iter().map(|file| &file.checked)))?;
            files = those(files, matching);
        }
        files.par_iter().map(|file| file.for_scan()).collect()
    }
}

impl Listed {
    fn for_scan(&self) -> crate::error::Result<PartitionedFile> {
        let file = PartitionedFile::new(&self.manifest.path, self.manifest.bytes).with_arrow_schema(SCHEMA.clone());
        Ok(file.with_statistics(self.checked.statistics()?.clone()).with_extension(self.checked.clone()))
    }
}

fn those<T>(all: Vec<T>, flags: Vec<bool>) -> Vec<T> {
    all.into_iter().zip(flags).filter_map(|(one, is_kept)| is_kept.then_some(one)).collect()
}

fn external(error: crate::error::Error) -> DataFusionError {
    DataFusionError::External(error.into())
}

#[async_trait::async_trait]
impl TableProvider for LocalFiles {
    fn schema(&self) -> SchemaRef {
        SCHEMA.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // A filter that is no pruning predicate, such as a subquery, skips no file.
        let wanted = conjunction(filters.to_vec()).and_then(|filter| {
            let filter = state.create_physical_expr(filter, &DFSchema::try_from(SCHEMA.clone()).ok()?).ok()?;
            PruningPredicateBuilder::new().with_file_schema(SCHEMA.clone()).try_build(filter).ok()
        });
        let files = self.store.in_parallel(|| self.files_for(wanted.as_ref())).map_err(external)?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&SCHEMA, projection)?)));
        }
        let merged = |files: &[PartitionedFile]| {
            Statistics::try_merge_iter(files.iter().filter_map(|file| file.statistics.as_deref()), &SCHEMA)
        };
        let statistics = merged(&files)?;
        let groups = FileGroup::new(files).split_files(state.config().target_partitions()).into_iter();
        let groups = groups.map(|group| merged(group.files()).map(|own| group.with_statistics(own.into())));
        let source = ParquetSource::new(SCHEMA.clone())
            .with_table_parquet_options(state.table_options().parquet.clone())
            .with_parquet_file_reader_factory(Arc::new(Readers));
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups.collect::<Result<_>>()?)
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}

impl std::fmt::Debug for LocalFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} snapshot files", self.files.len())
    }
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
