//! Parquet snapshots and their rollups: deciding which files to write, and writing them.

mod audit;
mod hash_trees;
mod held_rows;
mod manifest_record;
mod run_tables;
mod writing;

use std::path::Path;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use tollbook_ledger::StoredBlock;
use tollbook_parquet::Sealed;
use tollbook_schemas::{Manifest, SnapshotFile};

use crate::error::Result;
use crate::rollups::Rollup;
use crate::rows::ROWS_VERSION;
use crate::store::{Check, Hold, StaleCheck, Store, records_in};
use crate::sync::locked;
pub use audit::audit;
pub use hash_trees::store_trees;
pub use held_rows::{EncodedEvents, HeldRows, NewEvents};
pub use manifest_record::{MAX_LISTED_FILES, manifest_record};
pub(crate) use writing::FileWriter;

/// Small enough that a late run record or an erasure has little to rebuild, and that two cores both have work.
pub const FILE_ROWS: u64 = 500_000;
/// `ingest` stores no rollups for fewer events than this. Computing them takes a query no longer than syncing them would.
const MIN_INGESTED_ROWS_FOR_ROLLUPS: u64 = 2000;

/// A snapshot to be written: the files to keep, and the blocks that need new files.
pub struct Plan<'s> {
    store: &'s Store,
    /// Each with only the rollups that it keeps, and with those that it lacks.
    kept: Vec<(SnapshotFile, Vec<Arc<Rollup>>)>,
    blocks: Vec<StoredBlock>,
    held: Option<&'s HeldRows>,
    min_rows_for_rollups: u64,
    /// The files that were found missing or changed, relative to the data folder.
    pub damaged: Vec<String>,
}

/// What [`Plan::write`] made.
pub struct Written {
    /// `None` if nothing changed.
    pub manifest: Option<Manifest>,
    pub warnings: Vec<String>,
}

impl<'s> Plan<'s> {
    /// Compares the newest manifest with the ledger and the files on disk. `held` is given by `ingest`.
    pub fn new(store: &'s Store, check: Check, held: Option<&'s HeldRows>) -> Result<Self> {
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
        let of_runs =
            store.run_files().iter().filter(|it| it.opened.is_none()).map(|it| format!("tables/{}", it.listed.path));
        let damaged = unusable.iter().map(|file| format!("snapshots/{}", file.path)).chain(of_runs).collect();
        let min_rows_for_rollups = if held.is_some() { MIN_INGESTED_ROWS_FOR_ROLLUPS } else { 0 };
        let mut plan = Self { store, blocks: tail, kept: Vec::new(), held, min_rows_for_rollups, damaged };
        kept.into_iter().try_for_each(|file| plan.keep(file, check))?;
        Ok(plan)
    }

    fn keep(&mut self, file: &SnapshotFile, check: Check) -> Result<()> {
        let (mut rollups, mut lacking) = (Vec::new(), Vec::new());
        if file.rows < self.min_rows_for_rollups {
            self.kept.push((file.clone(), lacking));
            return Ok(());
        }
        for rollup in Rollup::all()? {
            if let Some(stored) = rollup.file_among(&file.rollups) {
                let sealed = Sealed::table(self.store.ledger().dir(), stored).ok();
                if sealed.and_then(|it| self.store.open_sealed(it, &rollup.layout, check, Hold::ByName)).is_some() {
                    rollups.push(stored.clone());
                    continue;
                }
                self.damaged.push(format!("tables/{}", stored.path));
            }
            lacking.push(rollup);
        }
        self.kept.push((SnapshotFile { rollups, ..file.clone() }, lacking));
        Ok(())
    }

    /// How many events are to be written.
    pub fn events(&self) -> u64 {
        records_in(self.blocks.iter())
    }

    /// How many events are to be written or summarised, as [`Self::write`] counts its progress.
    pub fn work(&self) -> u64 {
        self.events() + self.kept.iter().filter(|(_, lacking)| !lacking.is_empty()).map(|it| it.0.rows).sum::<u64>()
    }

    /// Writes and syncs the new files in `folder`.
    pub fn write(&self, folder: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Written> {
        let (store, held, min_rows_for_rollups) = (self.store, self.held, self.min_rows_for_rollups);
        let writer = FileWriter {
            store,
            folder,
            is_sealed: true,
            min_rows_for_rollups,
            held,
            progress,
            warnings: Mutex::default(),
        };
        let completed = self.kept.par_iter().with_max_len(1).map(|(file, lacking)| {
            let mut file = file.clone();
            if !lacking.is_empty() {
                writer.add_rollups(&mut file, lacking)?;
                file.rollups.sort_by(|a, b| a.table.cmp(&b.table));
            }
            Ok(file)
        });
        let mut files = completed.collect::<Result<Vec<_>>>()?;
        files.extend(writer.write(&group(&Vec::from_iter(&self.blocks), &files))?);
        files.sort_by_key(|file| file.first_block);
        let as_of = Some(store.ledger().record_count());
        let (tables, has_new_tables) = store.in_parallel(|| run_tables::write(store, folder))?;
        let manifest = Manifest { rows_version: ROWS_VERSION, as_of, files, tables };

        // After a removal, queries check each file of an older manifest, and those as of a checkpoint use none.
        let is_current = |(as_of, newest): &(u64, Manifest)| {
            !store.ledger().has_removal_since(*as_of)
                && newest.rows_version == ROWS_VERSION
                && newest.files == manifest.files
                && newest.tables == manifest.tables
        };
        let is_same = store.manifest().map_or(manifest.files.is_empty() && manifest.tables.is_empty(), is_current);
        let mut warnings = std::mem::take(&mut *locked(&writer.warnings));
        warnings.sort();
        warnings.dedup();
        Ok(Written { manifest: (!is_same || has_new_tables || !self.damaged.is_empty()).then_some(manifest), warnings })
    }
}

/// Groups blocks into files. No group spans a file that is kept.
pub(crate) fn group<'s>(blocks: &[&'s StoredBlock], kept: &[SnapshotFile]) -> Vec<Vec<&'s StoredBlock>> {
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
