//! Running rollups over events, one row group at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::compute::kernels::cmp;
use arrow::compute::{BatchCoalescer, filter_record_batch};
use tollbook_parquet::{CheckedFile, Encoded, TableWriter};

use super::definition::{Input, Rollup};
use crate::error::{Error, Result};
use crate::rows::SCHEMA;

/// Smaller batches are merged: a live source seals a few events at a time.
const SMALL_BATCH_ROWS: usize = 1024;
const MERGED_BATCH_ROWS: usize = 8192;
/// As much as a main thread has. Plans are walked by recursion.
const STACK_BYTES: usize = 8 << 20;

/// Collects the events of one row group, and runs some rollups over them.
pub(crate) struct Derivation<'r> {
    rollups: &'r [Arc<Rollup>],
    /// The places of the columns of `events` that are kept.
    columns: Vec<usize>,
    pending: BatchCoalescer,
}

/// Encodes a file for each of some rollups. One rollup's failure does not stop the others.
pub(crate) struct RollupWriter<'r> {
    derivation: Derivation<'r>,
    files: Vec<Result<TableWriter>>,
}

impl<'r> Derivation<'r> {
    pub(crate) fn new(rollups: &'r [Arc<Rollup>]) -> Result<Self> {
        let mut columns = BTreeSet::from([SCHEMA.index_of("seq")?]);
        for rollup in rollups {
            columns.extend(rollup.columns()?);
        }
        let columns = Vec::from_iter(columns);
        let pending = BatchCoalescer::new(SCHEMA.project(&columns)?.into(), MERGED_BATCH_ROWS);
        Ok(Self { rollups, columns, pending: pending.with_biggest_coalesce_batch_size(Some(SMALL_BATCH_ROWS)) })
    }

    /// `events` has all the columns.
    pub(crate) fn add(&mut self, events: &RecordBatch) -> Result<()> {
        Ok(self.pending.push_batch(events.project(&self.columns)?)?)
    }

    /// Each rollup's rows for the events that were added since the last call.
    pub(crate) fn end_row_group(&mut self) -> Result<Vec<Result<Vec<RecordBatch>>>> {
        self.pending.finish_buffered_batch()?;
        let batches: Vec<_> = std::iter::from_fn(|| self.pending.next_completed_batch()).collect();
        if self.rollups.is_empty() || batches.is_empty() {
            return Ok(self.rollups.iter().map(|_| Ok(Vec::new())).collect());
        }
        let (rollups, input) = (self.rollups, Arc::new(Input { schema: self.pending.schema(), batches }));
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().build()?;
            Ok(rollups.iter().map(|rollup| runtime.block_on(rollup.run(&input))).collect())
        };
        // The caller may be inside a runtime, where another cannot be started.
        let rows = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run)?;
            thread.join().unwrap_or_else(|_| Err(std::io::Error::other("its query panicked")))
        });
        rows.map_err(|cause| Error::Invalid(format!("cannot compute a rollup: {cause}")))
    }
}

impl<'r> RollupWriter<'r> {
    pub(crate) fn new(rollups: &'r [Arc<Rollup>]) -> Result<Self> {
        let files = rollups.iter().map(|rollup| Ok(TableWriter::new(&rollup.layout)?)).collect();
        Ok(Self { derivation: Derivation::new(rollups)?, files })
    }

    pub(crate) fn add(&mut self, events: &RecordBatch) -> Result<()> {
        self.derivation.add(events)
    }

    /// Adds the rows of a snapshot file, or only those before the `seq` in `end`.
    pub(crate) fn add_file(&mut self, file: &Arc<CheckedFile>, end: Option<i64>) -> Result<()> {
        for row_group in 0..file.footer()?.num_row_groups() {
            for batch in file.batches(Some(&self.derivation.columns), Some(row_group))? {
                let mut batch = batch?;
                if let Some(end) = end {
                    batch = filter_record_batch(&batch, &cmp::lt(&batch["seq"], &Int64Array::new_scalar(end))?)?;
                }
                self.derivation.pending.push_batch(batch)?;
            }
            self.end_row_group()?;
        }
        Ok(())
    }

    pub(crate) fn end_row_group(&mut self) -> Result<()> {
        for (file, rows) in self.files.iter_mut().zip(self.derivation.end_row_group()?) {
            let Ok(writer) = file else { continue };
            if let Err(cause) = rows.and_then(|rows| Ok(rows.iter().try_for_each(|batch| writer.write(batch))?)) {
                *file = Err(cause);
            }
        }
        Ok(())
    }

    /// A file for each rollup, in order.
    pub(crate) fn finish(mut self) -> Result<Vec<Result<Encoded>>> {
        self.end_row_group()?;
        Ok(self.files.into_iter().map(|file| Ok(file?.finish()?)).collect())
    }
}
