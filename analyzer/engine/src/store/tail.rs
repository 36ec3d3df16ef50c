//! Caches of the rows that no sealed file has yet. `events_table/tail.rs` and `rollups/stored.rs` fill them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use arrow::array::RecordBatch;
use tollbook_parquet::CheckedFile;
use tollbook_schemas::SnapshotFile;

#[derive(Default)]
pub(crate) struct Tail {
    pub chunks: Vec<Arc<TailChunk>>,
    /// The snapshot files of the last query, kept open so that their footers stay cached.
    pub _files: Vec<Arc<CheckedFile>>,
    /// The ledger's record count when the chunks were last validated.
    pub as_of: u64,
}

/// The rows of all the event blocks in a range.
pub(crate) struct TailChunk {
    pub numbers: Range<u64>,
    pub blocks: usize,
    pub max_time: i64,
    pub rows: ChunkRows,
}

pub(crate) enum ChunkRows {
    Batch(RecordBatch),
    Files { files: Vec<(SnapshotFile, Arc<CheckedFile>)>, _folder: Option<tempfile::TempDir> },
}

/// One rollup's rows for the events of the last query that used it.
#[derive(Default)]
pub(crate) struct RollupRows {
    /// By the hash of the file of events, and the `seq` at which it is cut.
    pub of_files: HashMap<(String, Option<i64>), SharedFile>,
    pub of_tail: Vec<(Vec<Weak<TailChunk>>, SharedFile)>,
}

pub(crate) type SharedFile = Arc<RollupFile>;

/// Each is filled by the first query that needs it.
#[derive(Default)]
pub(crate) struct RollupFile {
    /// Kept open so that its footer stays cached.
    pub stored: Mutex<Option<Arc<CheckedFile>>>,
    pub computed: Mutex<Option<Arc<CheckedFile>>>,
}

impl TailChunk {
    pub(crate) fn batch(&self) -> Option<&RecordBatch> {
        if let ChunkRows::Batch(batch) = &self.rows { Some(batch) } else { None }
    }

    pub(crate) fn files(&self) -> &[(SnapshotFile, Arc<CheckedFile>)] {
        if let ChunkRows::Files { files, .. } = &self.rows { files } else { &[] }
    }
}
