//! Publishing a snapshot: stage the files, seal their manifest and a commitment, then move them into place.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tollbook_commitments::{Commitment, next_commitment};
use tollbook_engine::snapshot::{FILE_ROWS, HeldRows, Plan, manifest_record, store_trees};
use tollbook_engine::{Check, Store};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::manifest::{SealedFiles, remove_table_files};
use tollbook_ledger::{DataDir, Error};

use crate::change_set::{Step, Write};
use crate::progress::{Progress, Unit};

/// The result of a snapshot.
pub struct Snapshotted {
    /// How many events were written now.
    pub written: u64,
    pub files: usize,
    pub rows: u64,
    pub bytes: u64,
    /// The events of the last file, unless it is full. A later snapshot merges them with its own.
    pub(crate) unmerged: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Update,
    /// Every file is hashed, and stray files are removed.
    Repair,
    /// `ingest` holds the rows of its own events.
    Ingest(&'a HeldRows),
}

/// Brings the Parquet files up to date.
///
/// Only `commit` needs the writer. The caller keeps other snapshots and removals from running meanwhile.
pub(crate) fn refresh(
    data: &DataDir,
    purpose: Purpose,
    progress: &dyn Progress,
    commit: impl FnOnce(Write) -> Result<()>,
) -> Result<Snapshotted> {
    // A command may have been killed between its commit and its last step.
    finish_publishing(data)?;
    let (check, held) = match purpose {
        Purpose::Update => (Check::Size, None),
        Purpose::Repair => (Check::Hash, None),
        Purpose::Ingest(held) => (Check::Size, Some(held)),
    };
    let store = Store::latest(data)?.with_run_files_checked(check);
    let plan = Plan::new(&store, check, held)?;
    for name in plan.damaged.iter().filter(|name| data.root().join(name).parent().is_some_and(Path::exists)) {
        progress.warn(&format!("{name} was missing or changed, and is rebuilt from the ledger"));
    }
    progress.start("snapshot", Some(plan.work()), Unit::Items);
    // Each draft has its own folder: a command can outlive the `serve` that gave it its turn.
    let draft = u64::from_le_bytes(tollbook_ledger::random_bytes()?);
    let folder = draft_folder(data, draft);
    durable::remove(&drafts(data))?;
    durable::create_dir(&folder, Access::Shared)?;
    let write_and_commit = || {
        let written = plan.write(&folder, &|events| progress.advance(events))?;
        written.warnings.iter().for_each(|warning| progress.warn(warning));
        let newest = written.manifest.as_ref().or(store.manifest().map(|(_, newest)| newest));
        if let Some(newest) = newest {
            warn_without_trees(store_trees(&store, newest, Some(&folder), check), progress);
        }
        let next = next_commitment(&store, written.manifest.as_ref(), &folder)?;
        if let Some(cause) = next.unsaved {
            progress.warn(&format!("a commitment's tree was not stored, so evidence will be slower to make: {cause}"));
        }
        let mut write = Write::default();
        if let Some(manifest) = &written.manifest {
            durable::sync_parent(&folder.join("any"))?;
            write.add([&manifest_record(store.ledger(), manifest)?])?;
            write.step = Some(Step::StageSnapshot { draft });
        }
        // A new manifest always has one.
        if let Some(commitment) = &next.commitment {
            write.add_as(Commitment::TYPE, [commitment])?;
            commit(write)?;
        }
        anyhow::Ok(newest.cloned())
    };
    let (newest, removed) = (write_and_commit(), durable::remove(&folder));
    let newest = newest?;
    removed?;
    finish_publishing(data)?;
    let files = newest.as_ref().map_or(&[][..], |it| &it.files);
    if check == Check::Hash {
        let belongs = |path: &Path| files.iter().any(|file| data.snapshots().join(&file.path) == path);
        for stray in durable::list(&data.snapshots())?.iter().filter(|path| !belongs(path)) {
            progress.warn(&format!("{} is in no manifest, and is removed", stray.display()));
            durable::remove(stray)?;
        }
        let tables: HashSet<&str> = newest.iter().flat_map(|it| it.table_files()).map(|file| &*file.path).collect();
        remove_table_files(data, |name| tables.contains(name))?;
    }
    let (rows, bytes) = (files.iter().map(|file| file.rows).sum(), files.iter().map(|file| file.bytes).sum());
    let unmerged = files.last().map(|file| file.rows).filter(|rows| *rows < FILE_ROWS).unwrap_or(0);
    Ok(Snapshotted { written: plan.events(), files: files.len(), rows, bytes, unmerged })
}

/// The writer does this just before it appends the draft's manifest.
pub(crate) fn stage(data: &DataDir, draft: u64) -> Result<()> {
    Ok(durable::rename(&draft_folder(data, draft), &data.staging())?)
}

/// Rebuilds the hash trees of the sealed files, for a copy that came without them.
pub(crate) fn rebuild_trees(data: &DataDir, progress: &dyn Progress) -> Result<()> {
    let store = Store::open(data)?;
    if let Some((_, manifest)) = store.manifest().filter(|_| data.snapshots().exists()) {
        warn_without_trees(store_trees(&store, manifest, None, Check::Hash), progress);
    }
    Ok(())
}

/// Trees only save time, so a failure to store them stops nothing.
fn warn_without_trees(stored: tollbook_engine::Result<()>, progress: &dyn Progress) {
    if let Err(cause) = stored {
        progress.warn(&format!("a hash tree was not stored, so queries will hash its whole file: {cause}"));
    }
}

fn drafts(data: &DataDir) -> PathBuf {
    data.scratch().join("snapshot")
}

fn draft_folder(data: &DataDir, draft: u64) -> PathBuf {
    drafts(data).join(draft.to_string())
}

/// Makes `snapshots/` and `tables/` match the newest manifest, if a snapshot was staged. It is safe to repeat after a crash.
pub(crate) fn finish_publishing(data: &DataDir) -> Result<()> {
    if !durable::exists(&data.staging())? {
        return Ok(());
    }
    let store = Store::latest(data)?;
    let newest = store.manifest().map(|(_, newest)| newest);
    let snapshots: HashSet<&str> = newest.iter().flat_map(|it| &it.files).map(|file| &*file.path).collect();
    let tables: HashSet<&str> = newest.iter().flat_map(|it| it.table_files()).map(|file| &*file.path).collect();
    for (folder, names) in [(data.snapshots(), &snapshots), (data.tables(), &tables)] {
        let mut staged = durable::list(&data.staging())?;
        staged.retain(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(|name| names.contains(name)));
        durable::create_dir(&folder, Access::Shared)?;
        durable::move_all(&staged, &folder)?;
    }
    let earlier = match store.ledger().sealed_files(1) {
        // It points to manifests that were pruned, so its files were replaced before that.
        Err(Error::Damaged(_)) => SealedFiles::default(),
        earlier => earlier?,
    };
    // Delete only files that an earlier manifest named. `verify` reports any that someone else put here.
    let mut replaced: HashSet<&str> = earlier.snapshots.iter().map(|file| &*file.path).collect();
    replaced.retain(|name| !snapshots.contains(name));
    durable::retain(&data.snapshots(), |name| !replaced.contains(name))?;
    remove_table_files(data, |name| tables.contains(name))?;
    Ok(durable::remove(&data.staging())?)
}
