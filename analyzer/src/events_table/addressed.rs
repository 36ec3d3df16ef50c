//! Snapshot files that are read by their addresses: from S3, or by other machines.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, exec_datafusion_err};
use datafusion::datasource::TableType;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use object_store::ObjectStore;
use tollbook_schemas::SnapshotFile;
use url::Url;

use crate::rows::SCHEMA;

/// Unlike a listing, it asks nothing before it reads, and a file that has gone is an error and not an empty one.
#[derive(Debug)]
pub(crate) struct Addressed {
    /// All in one bucket or file system.
    files: Vec<(ListingTableUrl, u64)>,
    rows: u64,
}

/// Makes each bucket's client when it is first named.
#[derive(Debug, Default)]
pub(crate) struct Buckets(DefaultObjectStoreRegistry);

impl Addressed {
    pub(super) fn new<'f>(files: impl IntoIterator<Item = (Url, &'f SnapshotFile)>) -> Result<Self> {
        let mut table = Self { files: Vec::new(), rows: 0 };
        for (url, file) in files {
            table.files.push((ListingTableUrl::try_new(url, None)?, file.bytes));
            table.rows = table.rows.saturating_add(file.rows);
        }
        Ok(table)
    }
}

#[async_trait::async_trait]
impl TableProvider for Addressed {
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
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (first, _) = self.files.first().ok_or_else(|| exec_datafusion_err!("there are no files to read"))?;
        let file = |(url, bytes): &(ListingTableUrl, u64)| {
            let mut file = PartitionedFile::new("", *bytes);
            file.object_meta.location = url.prefix().clone();
            file
        };
        let groups =
            FileGroup::new(self.files.iter().map(file).collect()).split_files(state.config().target_partitions());
        // Inexact, so that no count is answered from the manifest alone.
        let statistics = Statistics::new_unknown(&SCHEMA).with_num_rows(Precision::Inexact(self.rows as usize));
        let format =
            ParquetFormat::default().with_options(state.table_options().parquet.clone()).with_enable_pruning(true);
        let scan = FileScanConfigBuilder::new(first.object_store(), format.file_source(SCHEMA.clone().into()))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        format.create_physical_plan(state, scan.build()).await
    }
}

impl ObjectStoreRegistry for Buckets {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Some(bucket) = url.host_str().filter(|_| url.scheme() == "s3" && self.0.get_store(url).is_err()) {
            let client = tollbook_archive::client(bucket).map_err(|cause| DataFusionError::External(cause.into()))?;
            self.0.register_store(url, Arc::new(client));
        }
        self.0.get_store(url)
    }
}
