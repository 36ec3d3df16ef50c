//! A cache of the rows that no snapshot file has yet. `events_table/tail.rs` fills it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tollbook_schemas::SnapshotFile;

use super::checked::CheckedFile;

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

impl TailChunk {
    pub(crate) fn batch(&self) -> Option<&RecordBatch> {
        if let ChunkRows::Batch(batch) = &self.rows { Some(batch) } else { None }
    }

    pub(crate) fn files(&self) -> &[(SnapshotFile, Arc<CheckedFile>)] {
        if let ChunkRows::Files { files, .. } = &self.rows { files } else { &[] }
    }
}
