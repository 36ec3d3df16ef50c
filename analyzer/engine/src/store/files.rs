//! Decides which snapshot files are up to date, and opens them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use tollbook_ledger::control::SealedFile;
use tollbook_ledger::{Class, Ranges, StoredBlock};
use tollbook_schemas::SnapshotFile;
use tollbook_schemas::time::nanos;

use super::{Check, CheckedFile, RowContext, Store, sealed};
use crate::error::Result;
use crate::held_open_files::Pinned;
use crate::rows::ROWS_VERSION;
use crate::sync::locked;

/// What is cached about snapshot files, by name.
#[derive(Default)]
pub(super) struct FileCache {
    open: Mutex<HashMap<String, Weak<CheckedFile>>>,
    /// Whether the file's attribution hash still matched, as of the block of run records with that `seq`.
    hashed: Mutex<HashMap<String, (u64, bool)>>,
}

/// How to treat a file that has events later than the time of a newer run record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StaleCheck {
    /// Compare its attribution hash, to learn whether the record changed anything.
    Hash,
    /// Return it as possibly stale.
    Defer,
}

impl Store {
    pub(crate) fn path_of(&self, file: &SnapshotFile) -> PathBuf {
        self.ledger.dir().snapshots().join(&file.path)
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

    /// `None` if the file is missing or fails `check`. A newly sealed file may still be in `staging/`.
    pub(crate) fn open_file(&self, file: &SnapshotFile, check: Check) -> Option<Arc<CheckedFile>> {
        let (dir, path, sealed) = (self.ledger.dir(), self.path_of(file), sealed(file).ok()?);
        let (opened, size, is_suspect) = match dir.remote() {
            Some(remote) => {
                let (_, is_as_archived) = remote.locate(&dir.name_of(&path))?;
                (CheckedFile::new(dir, sealed, None), dir.open(&path).ok()?.size(), !is_as_archived)
            }
            None => {
                let opened = self.pin(sealed)?;
                let size = opened.pinned()?.path().metadata().ok()?.len();
                (opened, size, false)
            }
        };
        let hashes_all = check == Check::Hash || is_suspect;
        (size == file.bytes && (!hashes_all || opened.build_tree().is_ok())).then_some(opened)
    }

    /// A file that is still open is used again, with its footer and its hash tree.
    fn pin(&self, sealed: SealedFile) -> Option<Arc<CheckedFile>> {
        let (dir, name) = (self.ledger.dir(), sealed.path.clone());
        let places = [dir.snapshots(), dir.staging(), dir.snapshots()].map(|folder| folder.join(&name));
        let mut open = locked(&self.caches.files.open);
        let known = open.get(&name).and_then(Weak::upgrade).filter(|known| *known.sealed() == sealed);
        if let Some(known) = known.filter(|known| known.pinned().is_some_and(|pinned| pinned.is_at(&places[0]))) {
            return Some(known);
        }
        let opened = CheckedFile::new(dir, sealed, Some(places.iter().find_map(|path| Pinned::open(path).ok())?));
        if open.insert(name, Arc::downgrade(&opened)).is_none() {
            open.retain(|_, it| it.strong_count() > 0);
        }
        Some(opened)
    }

    /// The manifest's files that are up to date, and those that newer run records may have made stale.
    pub(crate) fn files(&self, stale_check: StaleCheck) -> Result<(Vec<&SnapshotFile>, Vec<&SnapshotFile>)> {
        let (mut fresh, mut maybe_stale) = self.files_by_own_records(stale_check)?;
        self.retain_valid_across_ledgers(&mut fresh)?;
        self.retain_valid_across_ledgers(&mut maybe_stale)?;
        Ok((fresh, maybe_stale))
    }

    fn files_by_own_records(&self, stale_check: StaleCheck) -> Result<(Vec<&SnapshotFile>, Vec<&SnapshotFile>)> {
        let Some((as_of, manifest)) = self.manifest().filter(|(_, it)| it.rows_version == ROWS_VERSION) else {
            return Ok(Default::default());
        };
        let (mut changed, replaced) = (self.ledger.removed_since(*as_of)?, self.blocks_replaced_since(*as_of)?);
        let files = manifest.files.iter().filter(|file| !replaced.overlaps(&(file.first_block..file.last_block + 1)));
        if changed.is_empty() && self.ledger.blocks_since(*as_of, Class::Runs).next().is_none() {
            return Ok((files.collect(), Vec::new()));
        }
        let context = self.context()?;
        for (_, supersession) in context.supersessions.iter().filter(|(seq, _)| seq >= as_of) {
            changed.add_all(&supersession.seqs.clone().into());
        }
        if !changed.is_empty() {
            // The removed records may include run records, whose times are unknown, so compare every hash.
            let is_whole = |file: &&SnapshotFile| {
                !changed.overlaps(&self.ledger.seqs_around(file.first_block..file.last_block + 1))
                    || self.blocks_in(file).all(|it| it.is_ok_and(|it| !changed.overlaps(&it.header().seqs())))
            };
            return Ok((
                files.filter(is_whole).filter(|file| self.attribution_hash_matches(file, context)).collect(),
                Vec::new(),
            ));
        }
        let unaffected = context.unaffected_before(*as_of);
        Ok(files.partition(|file| {
            nanos(file.max_time) < unaffected
                || (stale_check == StaleCheck::Hash && self.attribution_hash_matches(file, context))
        }))
    }

    pub(crate) fn attribution_hash_matches(&self, file: &SnapshotFile, context: &RowContext) -> bool {
        let last = context.changes_since(0).iter().rfind(|(_, time)| *time <= nanos(file.max_time));
        let last = last.map_or(0, |(seq, _)| *seq);
        let known = locked(&self.caches.files.hashed).get(&file.path).filter(|(seq, _)| *seq == last).map(|it| it.1);
        known.unwrap_or_else(|| {
            let has_it = context.attribution.hash_between(file.min_time, file.max_time) == file.attribution_hash;
            let (mut hashed, listed) =
                (locked(&self.caches.files.hashed), self.manifest().map_or(&[][..], |(_, it)| &it.files));
            hashed.retain(|path, _| listed.iter().any(|file| file.path == *path));
            hashed.insert(file.path.clone(), (last, has_it));
            has_it
        })
    }
}
