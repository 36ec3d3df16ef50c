//! Writing one snapshot file, and its rollups.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampNanosecondType;
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding;
use parquet::file::properties::WriterProperties;
use rayon::prelude::*;
use tollbook_ledger::{Error::Io, Hash, StoredBlock};
use tollbook_parquet::{Encoded, ROW_GROUP_ROWS, RowsHasher};
use tollbook_schemas::time::from_nanos;
use tollbook_schemas::{SnapshotFile, TableFile};

use super::held_rows::HeldRows;
use crate::error::{Error, Result};
use crate::rollups::{Rollup, RollupWriter};
use crate::rows::{LAYOUT, SCHEMA};
use crate::store::{Check, Store, records_in};
use crate::sync::locked;

/// Bounds the memory that one file's writer holds, whatever the rows are like.
const ROW_GROUP_TEXT_BYTES: usize = 64 << 20;

/// Writes new files in a folder.
pub(crate) struct FileWriter<'a> {
    pub store: &'a Store,
    pub folder: &'a Path,
    /// Whether the files are for a snapshot, and not only for this process. They are then synced, and get their rollups.
    pub is_sealed: bool,
    /// A file with fewer events gets no rollups.
    pub min_rows_for_rollups: u64,
    pub held: Option<&'a HeldRows>,
    /// Called with the size of each batch of events.
    pub progress: &'a (dyn Fn(u64) + Sync),
    /// Why rollups were not stored.
    pub warnings: Mutex<Vec<String>>,
}

impl<'a> FileWriter<'a> {
    pub(crate) fn temporary(store: &'a Store, folder: &'a Path) -> Self {
        let warnings = Mutex::default();
        Self { store, folder, is_sealed: false, min_rows_for_rollups: 0, held: None, progress: &|_| (), warnings }
    }

    /// A file for each group of blocks.
    pub(crate) fn write(&self, groups: &[Vec<&StoredBlock>]) -> Result<Vec<SnapshotFile>> {
        if !groups.is_empty() {
            self.store.own_runs()?;
        }
        groups.par_iter().with_max_len(1).map(|blocks| self.write_file(blocks)).collect()
    }

    /// Adds `rollups` to a file that is already published, by reading it.
    pub(super) fn add_rollups(&self, file: &mut SnapshotFile, rollups: &[Arc<Rollup>]) -> Result<()> {
        let derive = || {
            let mut writer = RollupWriter::new(rollups)?;
            writer.add_file(&self.store.open_file(file, Check::Size).ok_or(tollbook_ledger::Error::Changed)?, None)?;
            writer.finish()
        };
        match derive() {
            Ok(encoded) => file.rollups.extend(self.save(rollups, encoded)?),
            Err(cause) => locked(&self.warnings).push(format!("snapshots/{} got no rollups: {cause}", file.path)),
        }
        (self.progress)(file.rows);
        Ok(())
    }

    fn write_file(&self, blocks: &[&StoredBlock]) -> Result<SnapshotFile> {
        let folder = self.folder;
        let [first, last] = [blocks[0].header(), blocks[blocks.len() - 1].header()];
        let draft = folder.join(format!("{}.draft", first.number()));
        let failed = |action, cause| Io { action, path: draft.clone(), cause };

        let file = File::create(&draft).map_err(|cause| failed("create", cause))?;
        let errno = OnceLock::new();
        let with_errno = |cause| match errno.get() {
            Some(errno) => Error::from(failed("write", io::Error::from_raw_os_error(*errno))),
            None => Error::Parquet(cause),
        };
        let output = ErrnoRecorder { file: &file, errno: &errno };
        let mut writer = ArrowWriter::try_new(output, SCHEMA.clone(), Some(properties()))?;
        let has_rollups = self.is_sealed && records_in(blocks.iter().copied()) >= self.min_rows_for_rollups;
        let rollups = if has_rollups { Rollup::all()? } else { Vec::new() };
        let mut rollup_writer = RollupWriter::new(&rollups)?;
        let (mut hasher, mut times, mut text_bytes) = (RowsHasher::default(), None::<(i64, i64)>, 0);
        let write = |block: &StoredBlock, batch: RecordBatch| -> Result<()> {
            for time in batch["time"].as_primitive::<TimestampNanosecondType>().values() {
                times = Some(times.map_or((*time, *time), |(min, max)| (min.min(*time), max.max(*time))));
            }
            if writer.in_progress_rows() + batch.num_rows() > ROW_GROUP_ROWS || text_bytes >= ROW_GROUP_TEXT_BYTES {
                writer.flush().map_err(with_errno)?;
                rollup_writer.end_row_group()?;
                text_bytes = 0;
            }
            let texts = batch.columns().iter().filter_map(|column| column.as_string_view_opt());
            text_bytes += texts.flat_map(|texts| texts.data_buffers().iter()).map(|text| text.len()).sum::<usize>();
            hasher.update(&batch);
            writer.write(&batch).map_err(with_errno)?;
            rollup_writer.add(&batch)?;
            (self.progress)(records_in([block].into_iter()));
            Ok(())
        };
        let rows = self.store.row_builder()?;
        let attribution_hash = rows.each_block(blocks.iter().copied().map(Ok), |block| self.held_rows(block), write)?;
        writer.close().map_err(with_errno)?;
        if self.is_sealed {
            file.sync_all().map_err(|cause| failed("sync", cause))?;
        }

        // A name is never used for other content, so a reader that has opened the manifest cannot be handed the wrong file.
        let (bytes, hash) = Hash::of_file(&draft)?;
        let path = format!("events-{:012}-{}.parquet", first.number(), &hash.to_hex()[..12]);
        std::fs::rename(&draft, folder.join(&path)).map_err(|cause| failed("rename", cause))?;
        let (min_time, max_time) = times.map_or_else(Default::default, |(min, max)| (from_nanos(min), from_nanos(max)));
        let (rows, rows_hash) = hasher.finish();
        Ok(SnapshotFile {
            path,
            bytes,
            hash: hash.to_string(),
            first_block: first.number(),
            last_block: last.number(),
            seqs: Some([first.seqs().start, last.seqs().end.saturating_sub(1)]),
            rows,
            rows_hash,
            min_time,
            max_time,
            attribution_hash,
            rollups: self.save(&rollups, rollup_writer.finish()?)?,
        })
    }

    fn held_rows(&self, block: &StoredBlock) -> Option<RecordBatch> {
        let seqs = block.header().seqs();
        self.held.filter(|_| !self.store.ledger().has_removal_since(seqs.start))?.get(seqs)
    }

    /// A rollup that failed is left out, and queries then compute it.
    fn save(&self, rollups: &[Arc<Rollup>], encoded: Vec<Result<Encoded>>) -> Result<Vec<TableFile>> {
        let mut files = Vec::new();
        for (Rollup { name, version, .. }, encoded) in rollups.iter().map(Arc::as_ref).zip(encoded) {
            match encoded {
                Ok(encoded) => files.push(encoded.save(name, version, self.folder)?),
                Err(cause) => locked(&self.warnings).push(format!("the rollup {name} was not stored: {cause}")),
            }
        }
        Ok(files)
    }
}

/// Row groups are ended by hand, since each is also what a rollup summarises.
fn properties() -> WriterProperties {
    let mut properties = LAYOUT.properties().set_max_row_group_row_count(None);
    for rising in ["seq", "time", "end_time"] {
        properties = properties
            .set_column_dictionary_enabled(rising.into(), false)
            .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    properties.build()
}

/// Keeps the error number of a failed write, which Parquet reduces to text when it is writing a bloom filter.
struct ErrnoRecorder<'a> {
    file: &'a File,
    errno: &'a OnceLock<i32>,
}

impl io::Write for ErrnoRecorder<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write_all(bytes).map(|()| bytes.len());
        written.inspect_err(|cause| _ = cause.raw_os_error().map(|errno| self.errno.set(errno)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
