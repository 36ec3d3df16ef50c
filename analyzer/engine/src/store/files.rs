//! Decides which snapshot files are up to date, and opens them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use arrow::array::RecordBatch;
use rayon::prelude::*;
use tollbook_attribution::{AttributionHasher, KEY_COLUMNS, RunTables};
use tollbook_ledger::{Class, Ranges, StoredBlock};
use tollbook_parquet::damage::{changed_file, mismatch};
use tollbook_parquet::{CheckedFile, Layout, RemoteFile, Sealed, Source};
use tollbook_schemas::SnapshotFile;
use tollbook_schemas::time::nanos;

use super::{Check, Store};
use crate::error::{Error, Result};
use crate::held_open_files::{Pinned, file_url};
use crate::rows::{LAYOUT, ROWS_VERSION, SCHEMA};
use crate::sync::locked;

/// What is cached about sealed files, by name.
#[derive(Default)]
pub(super) struct FileCache {
    open: Mutex<HashMap<String, Weak<CheckedFile>>>,
    /// Whether the file's attribution hash still matched, as of the run records before that `seq`.
    hashed: Mutex<HashMap<String, (u64, bool)>>,
}

/// How to treat a file that has events at times which a newer run record affects.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StaleCheck {
    /// Compare its attribution hash, to learn whether the record changed anything.
    Hash,
    /// Return it as possibly stale.
    Defer,
}

/// How a local file is kept from one read to the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hold {
    /// Open, so that a query can go on after a snapshot has replaced it. Only a limited number can be.
    Pinned,
    ByName,
}

/// No event of a file lies outside these.
pub(crate) struct Bounds {
    pub time: [i64; 2],
    pub seq: [i64; 2],
}

pub(crate) fn records_in<'b>(blocks: impl Iterator<Item = &'b StoredBlock>) -> u64 {
    blocks.map(|block| block.header().seqs().count() as u64).sum()
}

impl Store {
    pub(crate) fn bounds_of(&self, file: &SnapshotFile) -> Bounds {
        let seqs = file.seqs.unwrap_or_else(|| {
            let around = self.ledger.seqs_around(file.first_block..file.last_block + 1);
            [around.start, around.end.saturating_sub(1)]
        });
        Bounds { time: [file.min_time, file.max_time].map(nanos), seq: seqs.map(|seq| seq as i64) }
    }

    /// The event blocks whose rows a file holds.
    pub(crate) fn blocks_in(&self, file: &SnapshotFile) -> impl Iterator<Item = Result<StoredBlock>> {
        self.ledger.blocks_in(file.first_block..file.last_block + 1, Some(Class::Events)).map(|block| Ok(block?))
    }

    /// The event blocks whose numbers are not among `covered`. A manifest leaves none between its files, so it does not look there.
    pub(crate) fn blocks_outside(&self, covered: &Ranges) -> Result<Vec<StoredBlock>> {
        let files = self.manifest().into_iter().flat_map(|(_, manifest)| &manifest.files);
        let mut searched: Ranges = files.map(|file| file.first_block..file.last_block + 1).collect();
        searched.insert(searched.runs().last().map_or(0, |last| last.end)..u64::MAX);
        let mut blocks = Vec::new();
        for block in searched.without(covered).runs().flat_map(|run| self.ledger.blocks_in(run, Some(Class::Events))) {
            blocks.extend(Some(block?).filter(|block| !self.ledger.is_pruned(block)));
        }
        Ok(blocks)
    }

    /// `None` if the file is missing or fails `check`.
    pub(crate) fn open_file(&self, file: &SnapshotFile, check: Check) -> Option<Arc<CheckedFile>> {
        self.open_sealed(Sealed::snapshot(self.ledger.dir(), file).ok()?, &LAYOUT, check, Hold::Pinned)
    }

    /// Some columns of a snapshot file, which may still be in `drafts`.
    pub fn columns_of(
        &self,
        file: &SnapshotFile,
        drafts: Option<&Path>,
        names: &[&str],
    ) -> Result<impl Iterator<Item = tollbook_ledger::Result<RecordBatch>> + use<>> {
        let columns = names.iter().map(|name| SCHEMA.index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let (dir, draft) = (self.ledger.dir(), drafts.and_then(|drafts| Pinned::open(&drafts.join(&file.path)).ok()));
        let opened = match draft {
            Some(_) => CheckedFile::new(dir, Sealed::snapshot(dir, file)?, &LAYOUT, draft),
            None => self.open_file(file, Check::Size).ok_or(tollbook_ledger::Error::Changed)?,
        };
        Ok(opened.batches(Some(&columns), None)?)
    }

    /// As [`Self::open_file`], for any file of a manifest.
    pub(crate) fn open_sealed(
        &self,
        sealed: Sealed,
        layout: &Arc<Layout>,
        check: Check,
        hold: Hold,
    ) -> Option<Arc<CheckedFile>> {
        let dir = self.ledger.dir();
        let (opened, size, is_suspect) = match dir.remote() {
            Some(remote) => {
                let (_, is_as_archived) = remote.locate(&dir.name_of(&sealed.place))?;
                let size = dir.open(&sealed.place).ok()?.size();
                (CheckedFile::new(dir, sealed, layout, None), size, !is_as_archived)
            }
            None => self.open_local(sealed, layout, hold).map(|(opened, size)| (opened, size, false))?,
        };
        let hashes_all = check == Check::Hash || is_suspect;
        (size == opened.sealed().bytes && (!hashes_all || opened.build_tree().is_ok())).then_some(opened)
    }

    /// A file that is still in use is used again, with its footer and its hash tree. Also returns its size on disk.
    fn open_local(&self, sealed: Sealed, layout: &Arc<Layout>, hold: Hold) -> Option<(Arc<CheckedFile>, u64)> {
        let (dir, place) = (self.ledger.dir(), sealed.place.clone());
        let size_by_name = (hold == Hold::ByName).then(|| place.metadata().ok()).flatten().map(|found| found.len());
        let is_usable = |known: &Arc<CheckedFile>| {
            *known.sealed() == sealed.file
                && std::ptr::eq(known.layout(), &**layout)
                && known.pinned().map_or(size_by_name.is_some(), |it| size_by_name.is_none() && it.is_at(&place))
        };
        let known = locked(&self.caches.files.open).get(&sealed.file.path).and_then(Weak::upgrade);
        let opened = match known.filter(is_usable) {
            Some(known) => known,
            None => {
                // A newly sealed file may still be in `staging/`, or on its way from there.
                let staged = dir.staging().join(&sealed.file.path);
                let pin = || [&place, &staged, &place].into_iter().find_map(|path| Pinned::open(path).ok());
                let pinned = if size_by_name.is_some() { None } else { Some(pin()?) };
                let opened = CheckedFile::new(dir, sealed, layout, pinned);
                let mut open = locked(&self.caches.files.open);
                if open.len() == open.capacity() {
                    open.retain(|_, it| it.strong_count() > 0);
                }
                open.insert(opened.sealed().path.clone(), Arc::downgrade(&opened));
                opened
            }
        };
        let size = size_by_name.or_else(|| Some(opened.pinned()?.path().metadata().ok()?.len()))?;
        Some((opened, size))
    }

    /// Where a query on this machine reads a file that has been opened.
    pub(crate) fn source(&self, sealed: &Sealed, rows: u64, opened: Arc<CheckedFile>) -> Result<Source> {
        match self.ledger.dir().remote() {
            Some(_) => self.by_url(sealed, rows).map(Source::Remote),
            None => Ok(Source::Local(opened)),
        }
    }

    pub(crate) fn by_url(&self, sealed: &Sealed, rows: u64) -> Result<RemoteFile> {
        let dir = self.ledger.dir();
        let url = match dir.remote() {
            Some(remote) => (remote.locate(&dir.name_of(&sealed.place)).and_then(|(url, _)| url.parse().ok()))
                .ok_or_else(|| Error::Invalid(format!("{} has no address", sealed.file.path)))?,
            None => file_url(&sealed.place.canonicalize().map_err(|_| tollbook_ledger::Error::Changed)?)?,
        };
        Ok(RemoteFile { url, sealed: sealed.file.clone(), rows })
    }

    /// For a file that could not be opened. A missing one may just have been replaced. A changed one gets a warning or an error.
    pub(crate) fn report_unusable(&self, sealed: &Sealed, check: Check) -> Result<Option<String>> {
        let (dir, name) = (self.ledger.dir(), self.ledger.dir().name_of(&sealed.place));
        match check {
            _ if !dir.has(&sealed.place)? || dir.remote().is_some_and(|it| it.outage().is_some()) => Ok(None),
            Check::Hash => Err(changed_file(&name).into()),
            Check::Size => {
                Ok(Some(format!("{}, so the ledger was read instead; run `tollbook verify`", mismatch(&name))))
            }
        }
    }

    /// The manifest's files that are up to date, and those that newer run records may have made stale.
    pub(crate) fn files(&self, stale_check: StaleCheck) -> Result<(Vec<&SnapshotFile>, Vec<&SnapshotFile>)> {
        let (mut fresh, mut maybe_stale) = self.files_by_own_records(stale_check)?;
        self.retain_valid_across_ledgers(&mut fresh);
        self.retain_valid_across_ledgers(&mut maybe_stale);
        Ok((fresh, maybe_stale))
    }

    fn files_by_own_records(&self, stale_check: StaleCheck) -> Result<(Vec<&SnapshotFile>, Vec<&SnapshotFile>)> {
        let Some((as_of, manifest)) = self.manifest().filter(|(_, it)| it.rows_version == ROWS_VERSION) else {
            return Ok(Default::default());
        };
        let (mut changed, is_later) = (self.ledger.removed_since(*as_of)?, self.has_later_manifest());
        let replaced = if is_later { self.blocks_left_out_later()? } else { self.blocks_replaced_since(*as_of)? };
        let files = manifest.files.iter().filter(|file| !replaced.overlaps(&(file.first_block..file.last_block + 1)));
        if !is_later && changed.is_empty() && self.ledger.blocks_since(*as_of, Class::Runs).next().is_none() {
            return Ok((files.collect(), Vec::new()));
        }
        for (_, supersession) in self.own_runs()?.supersessions().iter().filter(|(seq, _)| seq >= as_of) {
            changed.add_all(&supersession.seqs.clone().into());
        }
        let is_whole = |file: &&SnapshotFile| {
            !changed.overlaps(&self.ledger.seqs_around(file.first_block..file.last_block + 1))
                || self.blocks_in(file).all(|it| it.is_ok_and(|it| !changed.overlaps(&it.header().seqs())))
        };
        // Removed run records may have been about any time, so then no file is left for later.
        let compares_hashes = stale_check == StaleCheck::Hash || !changed.is_empty();
        let mut files: Vec<_> = files.filter(is_whole).collect();
        if RunTables::has_removal_since(&self.ledger, *as_of) {
            // A removed supersession puts its rows back, and no longer says which they were.
            let removed = self.ledger.removed_since(0)?;
            files.retain(|file| self.rows_due_in(file, &removed).is_ok_and(|rows| rows == file.rows));
        }
        let is_fresh = |file: &&SnapshotFile| -> Result<bool> {
            Ok(self.first_change_in(file)?.is_none() || (compares_hashes && self.attribution_hash_matches(file)?))
        };
        let is_fresh = self.in_parallel(|| files.par_iter().map(is_fresh).collect::<Result<Vec<_>>>())?;
        let those = |wanted| files.iter().zip(&is_fresh).filter(move |(_, it)| **it == wanted).map(|(file, _)| *file);
        Ok((those(true).collect(), those(false).filter(|_| !compares_hashes).collect()))
    }

    /// How many rows the file's blocks give now.
    fn rows_due_in(&self, file: &SnapshotFile, removed: &Ranges) -> Result<u64> {
        let rows_of = |block: &StoredBlock| {
            Ok(Ranges::from(block.header().seqs()).without(removed).without(&self.left_out_of(block)?).count())
        };
        self.blocks_in(file).map(|block| rows_of(&block?)).sum()
    }

    /// The earliest time within the file's range that the run records between its manifest and this store may have affected.
    pub(crate) fn first_change_in(&self, file: &SnapshotFile) -> Result<Option<i64>> {
        let times = (nanos(file.min_time), nanos(file.max_time));
        if self.has_later_manifest() {
            return self.first_later_change(times);
        }
        Ok(self.own_runs()?.first_change(self.manifest().map_or(0, |(as_of, _)| *as_of), times))
    }

    /// Whether this ledger's runs still give the file's events the runs and phases that it has.
    pub(crate) fn attribution_hash_matches(&self, file: &SnapshotFile) -> Result<bool> {
        let runs = self.own_runs()?;
        let last = runs.settled_at((nanos(file.min_time), nanos(file.max_time)));
        let known = locked(&self.caches.files.hashed).get(&file.path).filter(|(seq, _)| *seq == last).map(|it| it.1);
        Ok(known.unwrap_or_else(|| {
            let has_it = self.has_attribution_of(file, runs);
            let (mut hashed, listed) =
                (locked(&self.caches.files.hashed), self.manifest().map_or(&[][..], |(_, it)| &it.files));
            hashed.retain(|path, _| listed.iter().any(|file| file.path == *path));
            hashed.insert(file.path.clone(), (last, has_it));
            has_it
        }))
    }

    /// Hashes what `runs` say of the file's events. False if it cannot be read.
    pub(super) fn has_attribution_of(&self, file: &SnapshotFile, runs: &RunTables) -> bool {
        let hash = || {
            let columns = KEY_COLUMNS.iter().map(|name| SCHEMA.index_of(name).ok()).collect::<Option<Vec<_>>>()?;
            let mut hasher = AttributionHasher::default();
            for rows in self.open_file(file, Check::Size)?.batches(Some(&columns), None).ok()? {
                runs.hash_rows(&rows.ok()?, &mut hasher).ok()?;
            }
            Some(hasher.finish())
        };
        // Whoever holds the key can sign any bytes as Parquet, and its reader does not promise never to panic.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(hash))
            .is_ok_and(|hash| hash.as_ref() == Some(&file.attribution_hash))
    }
}
