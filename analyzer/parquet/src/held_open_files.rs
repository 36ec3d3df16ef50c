//! Parquet files that a query can go on reading after they have been removed.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use tollbook_ledger::{Error, Result, durable};

use crate::damage::external;

/// A process often has only 1,024 descriptors. Beyond this many, files are opened by name and are not pinned.
const MAX_OPEN: usize = 256;
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// An open file with a path under `/proc/self/fd`. DataFusion opens files by name, and that name survives a deletion.
pub struct Pinned {
    path: PathBuf,
    file: Option<File>,
}

impl Pinned {
    pub fn open(path: &Path) -> Result<Self> {
        let file = durable::open_regular(path)?;
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        if OPEN.load(Ordering::Relaxed) < MAX_OPEN && File::open(&by_descriptor).is_ok() {
            OPEN.fetch_add(1, Ordering::Relaxed);
            return Ok(Self { path: by_descriptor, file: Some(file) });
        }
        Ok(Self { path: path.canonicalize().unwrap_or_else(|_| path.into()), file: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn outlives_removal(&self) -> bool {
        self.file.is_some()
    }

    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        identity(path).is_some_and(|other| Some(other) == identity(&self.path))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        OPEN.fetch_sub(usize::from(self.file.is_some()), Ordering::Relaxed);
    }
}

/// A table of exactly these files. No folder is listed.
pub fn parquet_table<'p>(
    paths: impl IntoIterator<Item = &'p Path>,
    schema: SchemaRef,
) -> datafusion::error::Result<Arc<dyn TableProvider>> {
    let url_of = |path: &Path| ListingTableUrl::try_new(file_url(path).map_err(external)?, None);
    let format = ParquetFormat::default().with_enable_pruning(true);
    let config = ListingTableConfig::new_with_multi_paths(paths.into_iter().map(url_of).collect::<Result<_, _>>()?)
        .with_listing_options(ListingOptions::new(Arc::new(format)).with_file_extension(""))
        .with_schema(schema);
    Ok(Arc::new(ListingTable::try_new(config)?))
}

/// A path as a URL, so that DataFusion does not take `*` or `[` in it for a glob.
pub fn file_url(path: &Path) -> Result<url::Url> {
    let url = std::path::absolute(path).ok().and_then(|path| url::Url::from_file_path(path).ok());
    url.ok_or_else(|| Error::Invalid(format!("{} cannot be named as a URL", path.display())))
}
