//! Tables over sealed files. A query opens only the files that could have its rows.

mod checked_store;
mod local;
mod pruning;
mod remote_files;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::sync::in_parallel;
use crate::{CheckedFile, Layout};
pub use checked_store::StoreRegistry;
pub use pruning::Wanted;
pub use remote_files::{FilesByUrl, RemoteFile};

/// The rows of some files. It prunes them by their bounds first, and then by their footers and bloom filters.
pub struct FileTable {
    pub layout: Arc<Layout>,
    pub files: Vec<Candidate>,
    /// The pool in which files are opened. `None` means rayon's global pool.
    pub threads: Option<Arc<ThreadPool>>,
}

/// A file that is not opened unless a query could need it.
pub struct Candidate {
    /// No value of these columns lies outside these two. Times are in nanoseconds.
    pub bounds: Vec<(&'static str, [i64; 2])>,
    open: Box<Open>,
}

type Open = dyn Fn(&Wanted) -> Result<Option<Source>> + Send + Sync;

/// Where a scan reads a file.
#[derive(Clone)]
pub enum Source {
    Local(Arc<CheckedFile>),
    Remote(RemoteFile),
}

impl Candidate {
    /// `open` is called for each query that the bounds do not rule out. It returns `None` if it finds no row wanted.
    pub fn new(
        bounds: Vec<(&'static str, [i64; 2])>,
        open: impl Fn(&Wanted) -> Result<Option<Source>> + Send + Sync + 'static,
    ) -> Self {
        Self { bounds, open: Box::new(open) }
    }
}

#[async_trait::async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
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
        let (schema, wanted) = (self.schema(), Wanted::new(state, self.schema(), filters));
        let (local, remote) = in_parallel(self.threads.as_deref(), || -> Result<_> {
            let candidates = wanted.by_bounds(&self.files)?;
            let sources = candidates.par_iter().map(|file| (file.open)(&wanted)).collect::<Result<Vec<_>>>()?;
            let (mut local, mut remote) = (Vec::new(), Vec::<RemoteFile>::new());
            for source in sources.into_iter().flatten() {
                match source {
                    Source::Local(file) => local.push(file),
                    Source::Remote(file) => remote.push(file),
                }
            }
            let local = wanted.by_footers(local, None)?;
            Ok((local.par_iter().map(local::for_scan).collect::<Result<Vec<_>>>()?, remote))
        })?;
        let mut plans = Vec::new();
        let buckets: Vec<&[RemoteFile]> = remote.chunk_by(|a, b| a.url.authority() == b.url.authority()).collect();
        for files in buckets {
            plans.push(FilesByUrl::new(schema.clone(), files)?.scan(state, projection, filters, limit).await?);
        }
        if !local.is_empty() {
            plans.push(local::scan(state, &schema, local, projection, limit)?);
        }
        match plans.is_empty() {
            true => Ok(Arc::new(EmptyExec::new(project_schema(&schema, projection)?))),
            false => UnionExec::try_new(plans),
        }
    }
}

impl std::fmt::Debug for FileTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} sealed files", self.files.len())
    }
}
