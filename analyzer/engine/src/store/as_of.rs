//! A store as of an earlier checkpoint.
//!
//! It has only that checkpoint's records, but the newest manifest, since older ones name files that are gone. Where that
//! manifest is later than the checkpoint, a file is used only as far as the records between the two left its rows alone.

use std::sync::{Arc, OnceLock};

use tollbook_attribution::RunTables;
use tollbook_ledger::{Class, Ledger, Ranges, SignedCheckpoint};
use tollbook_schemas::{Manifest, SnapshotFile};
use tollbook_text::counted;

use super::{Caches, Store};
use crate::error::{Error, Result};
use crate::sync::get_or_try_init;

/// What a store as of a checkpoint knows of the records after it.
pub(super) struct Later {
    newest: Store,
    /// The checkpoint's runs, with the later records added. `None` if there are none.
    runs: OnceLock<Option<RunTables>>,
}

impl Store {
    /// This ledger as `checkpoint`'s records alone give it, less what has been erased or pruned. It shares no cache with `self`.
    pub fn as_of(&self, checkpoint: &SignedCheckpoint) -> Result<Self> {
        let ledger = self.ledger.as_of(checkpoint)?;
        let manifest = self.manifest_for(&ledger)?.map(Arc::new);
        let later = Later { newest: self.clone(), runs: OnceLock::new() };
        let caches = Caches { threads: self.threads(), ..Caches::default() };
        let store = Self { manifest, later: Some(later.into()), ..Self::unread(ledger, caches) };
        store.hold_run_files();
        Ok(store)
    }

    /// As [`Self::as_of`], with the one of `checkpoints` that has this ledger's origin. With none at all, it is unchanged.
    pub fn as_of_own(self, checkpoints: &[SignedCheckpoint]) -> Result<Self> {
        let origin = self.ledger.origin();
        match (checkpoints.iter().find(|checkpoint| checkpoint.origin == origin), checkpoints.first()) {
            (Some(own), _) => self.as_of(own),
            (None, Some(other)) => {
                Err(Error::Invalid(format!("--as-of needs a checkpoint of {origin}, and got one of {}", other.origin)))
            }
            (None, None) => Ok(self),
        }
    }

    /// Whether it is as of a checkpoint that someone gave.
    pub fn is_as_of(&self) -> bool {
        self.later.is_some()
    }

    /// This ledger with the files that it has now. A store as of a checkpoint stays so.
    pub(crate) fn reopened(&self) -> Result<Self> {
        let newest = Self::latest(self.ledger.dir())?;
        if self.is_as_of() { newest.as_of(self.ledger.checkpoint()) } else { Ok(newest) }
    }

    /// The earliest time within `times` at which a run record after the checkpoint may have changed an event's run or phase.
    pub fn first_later_change(&self, times: (i64, i64)) -> Result<Option<i64>> {
        Ok(self.later_runs()?.and_then(|runs| runs.first_change(self.ledger.record_count(), times)))
    }

    /// A warning, if records that the checkpoint covers have been removed since.
    pub(crate) fn removed_since_checkpoint(&self) -> Result<Option<String>> {
        let end = self.ledger.record_count();
        let removed = self.ledger.removed_since(end)?.within(&(0..end)).collect::<Ranges>().count();
        let (records, origin) = (counted(removed, "record"), self.ledger.origin());
        Ok((removed > 0).then(|| {
            format!("{origin} has lost {records} of this checkpoint to erasure or pruning; `tollbook verify` lists the orders")
        }))
    }

    /// Whether the manifest's files were made with records that this store does not have.
    pub(super) fn has_later_manifest(&self) -> bool {
        self.manifest().is_some_and(|(as_of, _)| *as_of > self.ledger.record_count())
    }

    /// The numbers of the event blocks that hold a record which one after the checkpoint supersedes or replaces.
    pub(super) fn blocks_left_out_later(&self) -> Result<Ranges> {
        let (Some(later), end) = (&self.later, self.ledger.record_count()) else { return Ok(Ranges::default()) };
        let mut numbers = later.newest.blocks_replaced_since(end)?;
        if let Some(runs) = self.later_runs()? {
            let superseded = runs.superseded().without(self.own_runs()?.superseded());
            for block in self.ledger.blocks_holding(&superseded, Some(Class::Events)) {
                let number = block?.header().number();
                numbers.insert(number..number + 1);
            }
        }
        Ok(numbers)
    }

    /// The `seq` from which a file's rows are past the checkpoint, if any are.
    pub(crate) fn checkpoint_within(&self, file: &SnapshotFile) -> Option<u64> {
        (file.last_block >= self.ledger.checkpoint().size).then(|| self.ledger.record_count())
    }

    fn later_runs(&self) -> Result<Option<&RunTables>> {
        let Some(later) = &self.later else { return Ok(None) };
        let newest = later.newest.ledger();
        let read = || {
            if newest.blocks_since(self.ledger.record_count(), Class::Runs).next().is_none() {
                return Ok(None);
            }
            let mut runs = RunTables::clone(self.own_runs()?);
            // Stop at the manifest on the way: records after it may undo a change that its files have.
            for end in self.manifest().map(|(as_of, _)| *as_of).into_iter().chain([u64::MAX]) {
                self.in_parallel(|| runs.catch_up(newest, end))?;
            }
            Ok(Some(runs))
        };
        get_or_try_init(&later.runs, read).map(Option::as_ref)
    }

    /// What the newest manifest has for `earlier`, which is this ledger as of a checkpoint.
    fn manifest_for(&self, earlier: &Ledger) -> Result<Option<(u64, Manifest)>> {
        let Some((as_of, mut manifest)) = self.manifest().cloned() else { return Ok(None) };
        // Deep verification vouches for such a manifest only as of the newest records.
        if self.ledger.has_removal_since(as_of) {
            return Ok(None);
        }
        manifest.files.retain(|file| file.first_block < earlier.checkpoint().size);
        let between = Ranges::from(earlier.record_count()..as_of);
        if self.ledger.blocks_holding(&between, Some(Class::Runs)).next().is_some() {
            manifest.tables.clear();
        }
        Ok(Some((as_of, manifest)))
    }
}

impl Later {
    /// Whether a snapshot or a removal has replaced any file since the store was opened.
    pub(super) fn has_new_files(&self) -> bool {
        let known = self.newest.ledger();
        let has_manifest = |ledger: Ledger| ledger.blocks_since(known.record_count(), Class::Manifest).next().is_some();
        !known.is_current() && known.clone().caught_up().is_none_or(has_manifest)
    }
}
