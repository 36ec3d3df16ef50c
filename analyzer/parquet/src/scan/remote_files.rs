//! Files that are read by URL: from S3, or by a cluster's executors.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, exec_datafusion_err};
use datafusion::datasource::TableType;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use tollbook_ledger::control::SealedFile;
use url::Url;

use super::checked_store::checked_address;

#[derive(Clone)]
pub struct RemoteFile {
    pub url: Url,
    pub sealed: SealedFile,
    pub rows: u64,
}

/// Unlike a `ListingTable`, it makes no request while planning, and treats a missing file as an error instead of as empty.
#[derive(Debug)]
pub struct FilesByUrl {
    schema: SchemaRef,
    /// All in one bucket or file system.
    files: Vec<(ObjectStoreUrl, PartitionedFile)>,
    rows: u64,
}

impl FilesByUrl {
    pub fn new(schema: SchemaRef, files: &[RemoteFile]) -> Result<Self> {
        let mut table = Self { schema, files: Vec::new(), rows: 0 };
        for file in files {
            let (store, location) = checked_address(&file.url, &file.sealed)?;
            let mut scanned = PartitionedFile::new("", file.sealed.bytes);
            scanned.object_meta.location = location;
            table.files.push((store, scanned));
            table.rows = table.rows.saturating_add(file.rows);
        }
        Ok(table)
    }
}

#[async_trait::async_trait]
impl TableProvider for FilesByUrl {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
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
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (store, _) = self.files.first().ok_or_else(|| exec_datafusion_err!("there are no files to read"))?;
        let files = self.files.iter().map(|(_, file)| file.clone()).collect();
        let groups = FileGroup::new(files).split_files(state.config().target_partitions());
        // Inexact, so that no count is answered from the manifest alone.
        let statistics = Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(self.rows as usize));
        let format =
            ParquetFormat::default().with_options(state.table_options().parquet.clone()).with_enable_pruning(true);
        let scan = FileScanConfigBuilder::new(store.clone(), format.file_source(self.schema.clone().into()))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        format.create_physical_plan(state, scan.build()).await
    }
}
