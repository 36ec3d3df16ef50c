//! Publishing a snapshot: stage the files, seal their manifest, then move them into place.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use tollbook_engine::snapshot::{Plan, store_trees};
use tollbook_engine::{Check, Store};
use tollbook_ledger::DataDir;
use tollbook_ledger::durable::{self, Access};

use crate::change_set::{Step, Write};
use crate::progress::{Progress, Unit};

/// The result of a snapshot.
pub struct Snapshotted {
    /// How many events were written now.
    pub written: u64,
    pub files: usize,
    pub rows: u64,
    pub bytes: u64,
}

/// Brings the Parquet files up to date. With `repair`, every file is hashed and stray files are removed.
///
/// Only `commit` needs the writer. The caller keeps other snapshots and removals from running meanwhile.
pub(crate) fn refresh(
    data: &DataDir,
    repair: bool,
    progress: &dyn Progress,
    commit: impl FnOnce(Write) -> Result<()>,
) -> Result<Snapshotted> {
    // A command may have been killed between its commit and its last step.
    finish_publishing(data)?;
    let (store, check) = (Store::latest(data)?, if repair { Check::Hash } else { Check::Size });
    let plan = Plan::new(&store, check)?;
    for path in plan.damaged.iter().filter(|_| data.snapshots().exists()) {
        progress.warn(&format!("snapshots/{path} was missing or changed, and is rebuilt from the ledger"));
    }
    progress.start("snapshot", Some(plan.events()), Unit::Items);
    // Each draft has its own folder: a command can outlive the `serve` that gave it its turn.
    let draft = u64::from_le_bytes(tollbook_ledger::random_bytes()?);
    let folder = draft_folder(data, draft);
    durable::remove(&drafts(data))?;
    durable::create_dir(&folder, Access::Shared)?;
    let write_and_commit = || {
        let manifest = plan.write(&folder, &|events| progress.advance(events))?;
        let newest = manifest.as_ref().or(store.manifest().map(|(_, newest)| newest));
        let files = newest.map_or(Vec::new(), |it| it.files.clone());
        warn_without_trees(store_trees(&store, &files, Some(&folder), check), progress);
        if let Some(manifest) = &manifest {
            durable::sync_parent(&folder.join("any"))?;
            let mut write = Write::default();
            write.add([manifest])?;
            write.step = Some(Step::StageSnapshot { draft });
            commit(write)?;
        }
        anyhow::Ok(files)
    };
    let (files, removed) = (write_and_commit(), durable::remove(&folder));
    let files = files?;
    removed?;
    finish_publishing(data)?;
    if repair {
        let belongs = |path: &std::path::Path| files.iter().any(|file| data.snapshots().join(&file.path) == path);
        for stray in durable::list(&data.snapshots())?.iter().filter(|path| !belongs(path)) {
            progress.warn(&format!("{} is in no manifest, and is removed", stray.display()));
            durable::remove(stray)?;
        }
    }
    let (rows, bytes) = (files.iter().map(|file| file.rows).sum(), files.iter().map(|file| file.bytes).sum());
    Ok(Snapshotted { written: plan.events(), files: files.len(), rows, bytes })
}

/// The writer does this just before it appends the draft's manifest.
pub(crate) fn stage(data: &DataDir, draft: u64) -> Result<()> {
    Ok(durable::rename(&draft_folder(data, draft), &data.staging())?)
}

/// Rebuilds the hash trees of the snapshot files, for a copy that came without them.
pub(crate) fn rebuild_trees(data: &DataDir, progress: &dyn Progress) -> Result<()> {
    let store = Store::open(data)?;
    if let Some((_, manifest)) = store.manifest().filter(|_| data.snapshots().exists()) {
        warn_without_trees(store_trees(&store, &manifest.files, None, Check::Hash), progress);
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

/// Makes `snapshots/` match the newest manifest, if a snapshot was staged. It is safe to repeat after a crash.
pub(crate) fn finish_publishing(data: &DataDir) -> Result<()> {
    if !durable::exists(&data.staging())? {
        return Ok(());
    }
    let store = Store::latest(data)?;
    let wanted: BTreeSet<&str> =
        store.manifest().iter().flat_map(|(_, it)| &it.files).map(|file| file.path.as_str()).collect();
    let is_wanted = |path: &std::path::Path| {
        path.file_name().and_then(|name| name.to_str()).is_some_and(|name| wanted.contains(name))
    };
    durable::create_dir(&data.snapshots(), Access::Shared)?;
    for staged in durable::list(&data.staging())?.iter().filter(|path| is_wanted(path)) {
        durable::rename(staged, &data.snapshots().join(staged.file_name().unwrap_or_default()))?;
    }
    // Delete only files that an earlier manifest named. `verify` reports any that someone else put here.
    for replaced in store.earlier_manifest()?.iter().flat_map(|manifest| &manifest.files) {
        if !wanted.contains(replaced.path.as_str()) {
            durable::remove(&data.snapshots().join(&replaced.path))?;
        }
    }
    Ok(durable::remove(&data.staging())?)
}
