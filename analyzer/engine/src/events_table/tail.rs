//! Reads the events that are in no snapshot file, and caches their rows for the next query.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::TimestampNanosecondType;
use rayon::prelude::*;
use tollbook_ledger::Error::Io;
use tollbook_ledger::{Class, DataDir, Ranges, StoredBlock};
use tollbook_parquet::{CheckedFile, Sealed};
use tollbook_schemas::time::nanos;

use crate::error::Result;
use crate::held_open_files::Pinned;
use crate::rows::{LAYOUT, SCHEMA};
use crate::store::{ChunkRows, Store, Tail, TailChunk, records_in};
use crate::{batches, snapshot};

/// A longer tail goes to temporary Parquet files, so that memory does not grow with it.
const MAX_ROWS_IN_MEMORY: u64 = 200_000;
/// Small blocks are merged up to this size: a live source seals a few events at a time, and each batch slows a query.
const BATCH_ROWS: u64 = 4096;

impl Tail {
    /// Returns the rows of `blocks`. It reads only the blocks that are new, or whose attribution may have changed.
    pub(super) fn read(
        &mut self,
        store: &Store,
        blocks: &[&StoredBlock],
        files: &[Arc<CheckedFile>],
    ) -> Result<Vec<Arc<TailChunk>>> {
        // A newer store's rows can reflect run records and replacements that this one does not have.
        let (mut chunks, is_newest) = (Vec::new(), store.ledger().record_count() >= self.as_of);
        if !blocks.is_empty() {
            let runs = store.own_runs()?;
            let replaced =
                if self.chunks.is_empty() { Ranges::default() } else { store.blocks_replaced_since(self.as_of)? };
            let place = |number| blocks.partition_point(|block| block.header().number() < number);
            let is_valid = |chunk: &&Arc<TailChunk>| {
                is_newest
                    && runs.first_change(self.as_of, (i64::MIN, chunk.max_time)).is_none()
                    && !replaced.overlaps(&chunk.numbers)
                    && place(chunk.numbers.end) - place(chunk.numbers.start) == chunk.blocks
            };
            chunks = self.chunks.iter().filter(is_valid).cloned().collect();
            store.in_parallel(|| complete(store, blocks, &mut chunks))?;
        }
        if is_newest {
            *self = Self { chunks: chunks.clone(), _files: files.to_vec(), as_of: store.ledger().record_count() };
        }
        Ok(chunks)
    }
}

fn complete(store: &Store, blocks: &[&StoredBlock], chunks: &mut Vec<Arc<TailChunk>>) -> Result<()> {
    let missing = |chunks: &[Arc<TailChunk>]| -> Vec<&StoredBlock> {
        let known: Ranges = chunks.iter().map(|chunk| chunk.numbers.clone()).collect();
        blocks.iter().copied().filter(|block| !known.contains(block.header().number())).collect()
    };
    let in_memory: usize = chunks.iter().filter_map(|chunk| chunk.batch()).map(RecordBatch::num_rows).sum();
    let spills = in_memory as u64 + records_in(missing(chunks).into_iter()) > MAX_ROWS_IN_MEMORY;
    chunks.retain(|chunk| !spills || chunk.batch().is_none());

    let adjoin = |first, next| store.ledger().blocks_in(first..next, Some(Class::Events)).next().is_none();
    let missing = missing(chunks);
    for run in missing.chunk_by(|a, b| adjoin(a.header().number() + 1, b.header().number())) {
        if spills {
            chunks.push(TailChunk::in_files(store, run)?.into());
            continue;
        }
        let mut rows = 0;
        let groups = run.split_inclusive(|block| {
            rows = block.header().seqs().count() as u64 + if rows >= BATCH_ROWS { 0 } else { rows };
            rows >= BATCH_ROWS
        });
        let read =
            groups.collect::<Vec<_>>().into_par_iter().map(|group| TailChunk::in_memory(store, group).map(Arc::new));
        chunks.extend(read.collect::<Result<Vec<_>>>()?);
    }
    chunks.sort_by_key(|chunk| chunk.numbers.start);

    // As with snapshot files, merge the last two chunks while they are small or of similar size.
    while let [.., first, second] = &chunks[..]
        && let (Some(earlier), Some(later)) = (first.batch(), second.batch())
        && earlier.num_rows() <= later.num_rows().min(BATCH_ROWS as usize / 2) * 2
        && adjoin(first.numbers.end, second.numbers.start)
    {
        let joined = TailChunk {
            numbers: first.numbers.start..second.numbers.end,
            blocks: first.blocks + second.blocks,
            max_time: first.max_time.max(second.max_time),
            rows: ChunkRows::Batch(batches::compacted(concat_batches(&SCHEMA, [earlier, later])?)),
        };
        chunks.splice(chunks.len() - 2.., [joined.into()]);
    }
    Ok(())
}

impl TailChunk {
    fn in_memory(store: &Store, blocks: &[&StoredBlock]) -> Result<Self> {
        let mut batches = Vec::new();
        let keep = |_: &StoredBlock, rows: RecordBatch| -> Result<()> {
            batches.push(batches::compacted(rows));
            Ok(())
        };
        store.row_builder()?.each_block(blocks.iter().copied().map(Ok), |_| None, keep)?;
        let batch = batches::compacted(concat_batches(&SCHEMA, &batches)?);
        let max_time = batch["time"].as_primitive::<TimestampNanosecondType>().values().iter().copied().max();
        Ok(Self::of(blocks, max_time, ChunkRows::Batch(batch)))
    }

    fn in_files(store: &Store, blocks: &[&StoredBlock]) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("tollbook-").tempdir();
        let folder = folder.map_err(|cause| Io { action: "create a folder in", path: std::env::temp_dir(), cause })?;
        let written = snapshot::FileWriter::temporary(store, folder.path()).write(&snapshot::group(blocks, &[]))?;
        let max_time = written.iter().map(|file| nanos(file.max_time)).max();
        let (mut files, mut needs_folder) = (Vec::new(), false);
        for file in written {
            let pinned = Pinned::open(&folder.path().join(&file.path))?;
            needs_folder |= !pinned.outlives_removal();
            let dir = DataDir::new(folder.path());
            let checked = CheckedFile::new(&dir, Sealed::snapshot(&dir, &file)?, &LAYOUT, Some(pinned));
            files.push((file, checked));
        }
        // Delete the folder now if the files stay readable, so that nothing is left behind however the process ends.
        Ok(Self::of(blocks, max_time, ChunkRows::Files { files, _folder: needs_folder.then_some(folder) }))
    }

    fn of(blocks: &[&StoredBlock], max_time: Option<i64>, rows: ChunkRows) -> Self {
        let number = |block: Option<&&StoredBlock>| block.map_or(0, |block| block.header().number());
        let numbers = number(blocks.first())..number(blocks.last()) + 1;
        Self { numbers, blocks: blocks.len(), max_time: max_time.unwrap_or(i64::MIN), rows }
    }
}
