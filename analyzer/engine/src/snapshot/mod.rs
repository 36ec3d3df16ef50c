//! Parquet snapshots: deciding which files to write, and writing them.

mod audit;
mod hash_trees;
mod rows_hash;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::OnceLock;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimestampNanosecondType};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rayon::prelude::*;
use tollbook_ledger::{Error::Io, Hash, StoredBlock};
use tollbook_schemas::time::from_nanos;
use tollbook_schemas::{Manifest, SnapshotFile};

use crate::error::{Error, Result};
use crate::rows::{FILTERED_COLUMN, ROW_GROUP_ROWS, ROWS_VERSION, SCHEMA};
use crate::store::{Check, StaleCheck, Store};
pub use audit::audit;
pub use hash_trees::store_trees;
use rows_hash::RowsHasher;

/// Small enough that a late run record or an erasure has little to rebuild, and that two cores both have work.
const FILE_ROWS: u64 = 500_000;
/// Bounds the memory that one file's writer holds, whatever the rows are like.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// The bloom filter's false positive rate is one in this many.
const FALSE_MATCH_IN: f64 = 5000.0;

/// A snapshot to be written: the files to keep, and the blocks that need new files.
pub struct Plan<'s> {
    store: &'s Store,
    kept: Vec<&'s SnapshotFile>,
    blocks: Vec<StoredBlock>,
    /// The files that were found missing or changed.
    pub damaged: Vec<String>,
}

impl<'s> Plan<'s> {
    /// Compares the newest manifest with the ledger and the files on disk.
    pub fn new(store: &'s Store, check: Check) -> Result<Self> {
        let (fresh, _) = store.files(StaleCheck::Hash)?;
        let (mut kept, unusable): (Vec<_>, Vec<_>) =
            fresh.into_iter().partition(|file| store.open_file(file, check).is_some());
        let mut tail =
            store.blocks_outside(&kept.iter().map(|file| file.first_block..file.last_block + 1).collect())?;
        // A small last file is merged with new rows that at least equal it, so frequent snapshots leave a number of
        // files that grows with the logarithm of their count.
        let last_block = tail.last().map(|block| block.header().number());
        while let Some(last) = kept.last().filter(|last| Some(last.last_block) < last_block && last.rows < FILE_ROWS)
            && last.rows <= records_in(tail.iter().filter(|block| block.header().number() > last.last_block))
        {
            for block in store.blocks_in(last) {
                tail.extend(Some(block?).filter(|block| !store.ledger().is_pruned(block)));
            }
            kept.pop();
        }
        tail.sort_by_key(|block| block.header().number());
        let damaged = unusable.iter().map(|file| file.path.clone()).collect();
        Ok(Self { store, blocks: tail, kept, damaged })
    }

    /// How many events are to be written.
    pub fn events(&self) -> u64 {
        records_in(self.blocks.iter())
    }

    /// Writes and syncs the new files in `folder`. Returns the manifest to seal, or `None` if nothing changed. `progress` is
    /// called with the size of each batch of events.
    pub fn write(&self, folder: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Option<Manifest>> {
        let groups = group(&Vec::from_iter(&self.blocks), &self.kept);
        let mut files = write_files(self.store, &groups, folder, true, progress)?;
        files.extend(self.kept.iter().copied().cloned());
        files.sort_by_key(|file| file.first_block);
        let is_current = |(_, newest): &(u64, Manifest)| newest.rows_version == ROWS_VERSION && newest.files == files;
        let is_same = self.store.manifest().map_or(files.is_empty(), is_current);
        let manifest = Manifest { rows_version: ROWS_VERSION, as_of: Some(self.store.ledger().record_count()), files };
        Ok((!is_same || !self.damaged.is_empty()).then_some(manifest))
    }
}

pub(crate) fn records_in<'b>(blocks: impl Iterator<Item = &'b StoredBlock>) -> u64 {
    blocks.map(|block| block.header().seqs().count() as u64).sum()
}

/// Groups blocks into files. No group spans a file that is kept.
pub(crate) fn group<'s>(blocks: &[&'s StoredBlock], kept: &[&SnapshotFile]) -> Vec<Vec<&'s StoredBlock>> {
    let gap_of = |block: &StoredBlock| kept.partition_point(|file| file.first_block < block.header().number());
    let mut groups: Vec<Vec<&StoredBlock>> = Vec::new();
    for run in blocks.chunk_by(|a, b| gap_of(a) == gap_of(b)) {
        let mut rows = FILE_ROWS;
        for block in run {
            match groups.last_mut().filter(|_| rows < FILE_ROWS) {
                Some(open) => open.push(block),
                None => {
                    groups.push(vec![block]);
                    rows = 0;
                }
            }
            rows += records_in([*block].into_iter());
        }
    }
    groups
}

pub(crate) fn write_files(
    store: &Store,
    groups: &[Vec<&StoredBlock>],
    folder: &Path,
    sync: bool,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Vec<SnapshotFile>> {
    if !groups.is_empty() {
        store.context()?;
    }
    groups.par_iter().with_max_len(1).map(|blocks| write_file(store, blocks, folder, sync, progress)).collect()
}

fn write_file(
    store: &Store,
    blocks: &[&StoredBlock],
    folder: &Path,
    sync: bool,
    progress: &dyn Fn(u64),
) -> Result<SnapshotFile> {
    let context = store.rows_context()?;
    let numbers = || blocks.iter().map(|block| block.header().number());
    let (first_block, last_block) = (numbers().min().unwrap_or(0), numbers().max().unwrap_or(0));
    let draft = folder.join(format!("{first_block}.draft"));
    let failed = |action, cause| Io { action, path: draft.clone(), cause };

    let file = File::create(&draft).map_err(|cause| failed("create", cause))?;
    let errno = OnceLock::new();
    let with_errno = |cause| match errno.get() {
        Some(errno) => Error::from(failed("write", io::Error::from_raw_os_error(*errno))),
        None => Error::Parquet(cause),
    };
    let output = ErrnoRecorder { file: &file, errno: &errno };
    let mut writer = ArrowWriter::try_new(output, SCHEMA.clone(), Some(properties()))?;
    let (mut hasher, mut times) = (RowsHasher::default(), None::<(i64, i64)>);
    for block in blocks {
        let batch = store.rows(block, context)?;
        for time in batch["time"].as_primitive::<TimestampNanosecondType>().values() {
            times = Some(times.map_or((*time, *time), |(min, max)| (min.min(*time), max.max(*time))));
        }
        hasher.update(&batch);
        writer.write(&batch).map_err(with_errno)?;
        progress(records_in([*block].into_iter()));
    }
    writer.close().map_err(with_errno)?;
    if sync {
        file.sync_all().map_err(|cause| failed("sync", cause))?;
    }

    // A name is never used for other content, so a reader that has opened the manifest cannot be handed the wrong file.
    let (bytes, hash) = Hash::of_file(&draft)?;
    let path = format!("events-{first_block:012}-{}.parquet", &hash.to_hex()[..12]);
    std::fs::rename(&draft, folder.join(&path)).map_err(|cause| failed("rename", cause))?;
    let (min_time, max_time) = times.map_or_else(Default::default, |(min, max)| (from_nanos(min), from_nanos(max)));
    let attribution_hash = context.attribution.hash_between(min_time, max_time);
    let (rows, rows_hash) = hasher.finish();
    Ok(SnapshotFile {
        path,
        bytes,
        hash: hash.to_string(),
        first_block,
        last_block,
        rows,
        rows_hash,
        min_time,
        max_time,
        attribution_hash,
    })
}

/// No page index: a reader would trust it, and `verify --deep` vouches only for what it checks.
fn properties() -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_bloom_filter_fpp(FILTERED_COLUMN.into(), 1.0 / FALSE_MATCH_IN)
        .set_column_bloom_filter_max_ndv(FILTERED_COLUMN.into(), ROW_GROUP_ROWS as u64)
        .set_offset_index_disabled(true);
    for field in SCHEMA.fields().iter().filter(|field| !matches!(field.data_type(), DataType::List(_))) {
        properties = properties.set_column_statistics_enabled(field.name().as_str().into(), EnabledStatistics::Chunk);
    }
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
