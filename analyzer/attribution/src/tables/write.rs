//! Writes the files whose runs have changed, and compares sealed files with what they should hold.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use bytes::Bytes;
use rayon::prelude::*;
use tollbook_ledger::{Error, Result};

use super::columns::{self, BINDINGS, RUNS, SUPERSESSIONS, numbers_in};
use super::file::{Layout, NewFile, RangeReader, Table, TableFile};
use super::{FileId, Part, RunTables};
use crate::attribution::Attribution;
use crate::names::NameKind;
use crate::run::{OPEN, Run};

/// Bindings that have ended are found by time, in row groups of this size.
const ENDED_BINDINGS_GROUP: usize = 4096;

/// A range of a temporary file. The file has no name, so nothing is left behind however the process ends.
struct Spilled {
    file: Arc<File>,
    offset: u64,
    size: u64,
}

impl RunTables {
    /// Calls `store` for every file, with `None` if the sealed file is still right.
    pub fn write<T: Send>(
        &self,
        store: impl Fn(FileId<'static>, Option<NewFile>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let store = |id: FileId<'static>, bytes: Option<Bytes>| {
            let rows = bytes.clone().map(|bytes| Table::new(layout_of(id), Arc::new(bytes)).row_count()).transpose()?;
            store(id, bytes.zip(rows).map(|(bytes, rows)| NewFile { bytes, rows }))
        };
        let write_part = |(index, changed): (usize, Vec<&Run>)| -> Result<[T; 2]> {
            let [runs, bindings] = match self.parts.get(index).filter(|_| changed.is_empty()) {
                Some(part) if part.is_sealed => [None, None],
                Some(part) => [Some(part.runs.bytes()?), Some(part.bindings.bytes()?)],
                None => self.rewritten(index, &changed)?.map(Some),
            };
            let [first, second] = FileId::of_part(index as u32);
            Ok([store(first, runs)?, store(second, bindings)?])
        };
        let parts: Vec<_> =
            self.changed_by_part().into_par_iter().enumerate().map(write_part).collect::<Result<_>>()?;
        let mut files: Vec<T> = parts.into_iter().flatten().collect();
        if !self.supersessions.is_empty() {
            let encode = || SUPERSESSIONS.encode(&[columns::supersessions(&self.supersessions)]);
            let bytes = (self.sealed_supersessions != self.supersessions.len()).then(encode).transpose()?;
            files.push(store(FileId { table: SUPERSESSIONS.name, part: 0 }, bytes)?);
        }
        Ok(files)
    }

    /// What is wrong with `sealed`, the file that should have the rows of `expected`, which [`Self::write`] gave.
    pub fn flaw(id: FileId, sealed: Arc<dyn TableFile>, expected: Bytes) -> Result<Option<&'static str>> {
        Table::new(layout_of(id), sealed).flaw(&Table::new(layout_of(id), Arc::new(expected)))
    }

    /// Moves the changed runs out of memory, into a temporary file. If that fails they stay, compressed, because `prune` must
    /// work on a full disk.
    pub(super) fn spill(&mut self) -> Result<()> {
        let (file, end) = (tempfile::tempfile().ok().map(Arc::new), AtomicU64::new(0));
        let append = |bytes: Bytes| -> Arc<dyn TableFile> {
            let size = bytes.len() as u64;
            let offset = end.fetch_add(size, Ordering::Relaxed);
            match file.clone().filter(|file| file.write_all_at(&bytes, offset).is_ok()) {
                Some(file) => Arc::new(Spilled { file, offset, size }),
                None => Arc::new(bytes),
            }
        };
        let part = |(index, changed): (usize, Vec<&Run>)| -> Result<Arc<Part>> {
            if let Some(part) = self.parts.get(index).filter(|_| changed.is_empty()) {
                return Ok(part.clone());
            }
            Ok(Part::new(self.rewritten(index, &changed)?.map(append), false))
        };
        let parts = self.changed_by_part().into_par_iter().enumerate().map(part).collect::<Result<_>>()?;
        let declared = self.recent.runs.declared;
        (self.parts, self.recent) = (parts, Attribution::default());
        self.recent.runs.declared = declared;
        Ok(())
    }

    fn changed_by_part(&self) -> Vec<Vec<&Run>> {
        let mut parts = vec![Vec::new(); self.run_count().div_ceil(self.limits.part_runs)];
        for run in self.changed_runs() {
            parts.get_mut(run.number as usize / self.limits.part_runs).into_iter().for_each(|part| part.push(run));
        }
        parts
    }

    /// A part's two files, with the rows of `changed` in place of their old ones. The same runs always give the same files.
    fn rewritten(&self, index: usize, changed: &[&Run]) -> Result<[Bytes; 2]> {
        let old = self.parts.get(index);
        let (runs, order) = spliced(&RUNS, old.map(|it| &it.runs), columns::runs(changed), changed)?;
        let runs = RUNS.encode(&[rows_at(&RUNS, &runs, &order)?])?;

        let (bindings, mut order) =
            spliced(&BINDINGS, old.map(|it| &it.bindings), columns::bindings(changed), changed)?;
        let (kinds, names) = (bindings["kind"].as_string_view(), bindings["name"].as_string_view());
        let [firsts, lasts] = ["first_ns", "last_ns"].map(|column| numbers_in(&bindings, column));
        // Bindings with no end would spoil the statistics of the rest, and conversations are looked up at any time.
        let class = |row: &usize| (kinds.value(*row) == NameKind::Conversation.as_str(), lasts[*row] == OPEN);
        order.sort_by_key(|row| (class(row), firsts[*row], lasts[*row], names.value(*row)));
        let groups = order.chunk_by(|a, b| class(a) == class(b)).flat_map(|rows| {
            rows.chunks(if class(&rows[0]) == (false, false) { ENDED_BINDINGS_GROUP } else { rows.len() })
        });
        let groups = groups.map(|rows| rows_at(&BINDINGS, &bindings, rows)).collect::<Result<Vec<_>>>()?;
        Ok([runs, BINDINGS.encode(&groups)?])
    }
}

fn layout_of(id: FileId) -> &'static Layout {
    [&*RUNS, &*BINDINGS].into_iter().find(|layout| layout.name == id.table).unwrap_or(&SUPERSESSIONS)
}

/// The old rows and the new ones together, and the indexes of those that are current, by run.
fn spliced(
    layout: &Layout,
    old: Option<&Table>,
    new: RecordBatch,
    changed: &[&Run],
) -> Result<(RecordBatch, Vec<usize>)> {
    let old = old.map_or(Ok(Vec::new()), Table::read_all)?;
    let all = concat_batches(&layout.schema, old.iter().chain([&new])).map_err(|cause| layout.unsound(cause))?;
    let (numbers, first_new) = (numbers_in(&all, "run_number"), all.num_rows() - new.num_rows());
    let is_replaced = |row: usize| changed.binary_search_by_key(&numbers[row], |run| run.number.into()).is_ok();
    let mut order: Vec<usize> = (0..all.num_rows()).filter(|row| *row >= first_new || !is_replaced(*row)).collect();
    order.sort_by_key(|row| numbers[*row]);
    Ok((all, order))
}

fn rows_at(layout: &Layout, batch: &RecordBatch, rows: &[usize]) -> Result<RecordBatch> {
    take_record_batch(batch, &UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32)))
        .map_err(|cause| layout.unsound(cause))
}

impl TableFile for Spilled {
    fn size(&self) -> u64 {
        self.size
    }

    fn open(&self) -> Result<RangeReader> {
        let (file, offset) = (self.file.clone(), self.offset);
        Ok(Box::new(move |range| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let failed = |cause| Error::Io { action: "read a file in", path: std::env::temp_dir(), cause };
            file.read_exact_at(&mut bytes, offset + range.start).map_err(failed)?;
            Ok(bytes.into())
        }))
    }
}
