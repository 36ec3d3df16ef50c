//! Deep verification. A signed manifest shows who wrote a file; this shows that its rows are the ledger's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampNanosecondType;
use rayon::prelude::*;
use tollbook_attribution::RunTables;
use tollbook_ledger::{Class, Ranges, StoredBlock};
use tollbook_parquet::{Flaw, RowSet, RowsHasher, Sealed};
use tollbook_schemas::{SnapshotFile, TableFile};

use crate::error::{Error, Result};
use crate::races::MaybeRace;
use crate::rollups::{Derivation, Rollup};
use crate::rows::ROWS_VERSION;
use crate::store::{Bounds, Check, Hold, RowBuilder, StaleCheck, Store};

/// What deep verification found.
#[derive(Default)]
pub struct Audit {
    /// Each damaged file, with what is wrong with it.
    pub damage: Vec<(String, String)>,
    pub notices: Vec<String>,
}

/// Recomputes the rows of each file in the newest manifest, of its rollups and of the run tables, and checks the files' rows and statistics
/// against them.
pub fn audit(store: &Store, progress: &(dyn Fn(u64) + Sync)) -> Result<Audit> {
    let mut audit = Audit::default();
    let Some((as_of, manifest)) = store.manifest() else { return Ok(audit) };
    if manifest.rows_version != ROWS_VERSION {
        let notice = "the snapshot is of another version, so it is neither compared nor used; run `tollbook snapshot`";
        audit.notices.push(notice.into());
        return Ok(audit);
    }
    let runs = store.runs_before(*as_of)?;
    if !RunTables::has_removal_since(store.ledger(), *as_of) {
        audit.damage = super::run_tables::audit(store, &runs)?;
    }
    // After a removal, the rows cannot be derived as they were. The files that queries still use must have the present ones.
    let (builder, files) = match store.ledger().has_removal_since(*as_of) {
        true => (store.row_builder()?, store.files(StaleCheck::Hash)?.0),
        false => (
            RowBuilder { store, runs: &runs, superseded: runs.superseded(), end: *as_of },
            Vec::from_iter(&manifest.files),
        ),
    };
    // Every query trusts that the files cover each block before the manifest once.
    let covered = Ranges::from(0..*as_of);
    let mut expected = store.ledger().blocks_holding(&covered, Some(Class::Events));
    let listed = manifest.files.iter().flat_map(|file| store.blocks_in(file));
    let mut listed = listed.filter(|block| !block.as_ref().is_ok_and(|block| store.ledger().is_pruned(block)));
    let is_complete = loop {
        match (expected.next().transpose()?, listed.next().transpose()?) {
            (Some(expected), Some(listed)) if expected.header() == listed.header() => {}
            (expected, listed) => break expected.is_none() && listed.is_none(),
        }
    };
    if !is_complete {
        audit
            .damage
            .push(("snapshots".into(), "the manifest's files leave out blocks of events, or repeat them".into()));
    }
    let all_rollups = Rollup::all()?;
    let damage = files.into_par_iter().with_max_len(1).map(|file| {
        // Queries read no rollup of another version.
        let (rollups, stored): (Vec<_>, Vec<_>) =
            all_rollups.iter().filter_map(|rollup| Some((rollup.clone(), rollup.file_among(&file.rollups)?))).unzip();
        let mut derived = Vec::new();
        let check = || check_file(store, &builder, file, &rollups).map(|rows| derived = rows);
        let mut damage = Vec::from_iter(damage_of(format!("snapshots/{}", file.path), check)?);
        for ((rollup, stored), rows) in rollups.iter().zip(stored).zip(derived) {
            damage.extend(damage_of(format!("tables/{}", stored.path), || check_rollup(store, rollup, stored, rows))?);
        }
        progress(file.bytes);
        Ok(damage)
    });
    audit.damage.extend(damage.collect::<Result<Vec<_>>>()?.concat());
    Ok(audit)
}

/// The file's name and what `check` finds wrong with it. A race with the writer is an error instead.
fn damage_of(name: String, check: impl FnOnce() -> Result<(), Flaw>) -> Result<Option<(String, String)>> {
    // Whoever holds the key can sign any bytes as Parquet, and its reader does not promise never to panic.
    let checked = catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|_| Err("it is not sound Parquet".into()));
    let Err(flaw) = checked else { return Ok(None) };
    match Error::found_in(&*flaw).filter(Error::is_race) {
        Some(race) => Err(race),
        None => Ok(Some((name, flaw.to_string()))),
    }
}

/// Returns the rows that each of `rollups` has for the file.
fn check_file(
    store: &Store,
    builder: &RowBuilder,
    file: &SnapshotFile,
    rollups: &[Arc<Rollup>],
) -> Result<Vec<RowSet>, Flaw> {
    let (mut from_ledger, Bounds { time: [min_time, max_time], seq: [min_seq, max_seq] }) =
        (RowsHasher::default(), store.bounds_of(file));
    let check_block = |block: &StoredBlock, batch: RecordBatch| -> Result<(), Flaw> {
        let seqs = block.header().seqs();
        let times = batch["time"].as_primitive::<TimestampNanosecondType>();
        if !times.values().iter().all(|time| (min_time..=max_time).contains(time)) {
            return Err("its manifest gives other times than its events have".into());
        }
        if batch.num_rows() > 0 && ((seqs.start as i64) < min_seq || seqs.end as i64 - 1 > max_seq) {
            return Err("its manifest gives other `seqs` than its events have".into());
        }
        from_ledger.update(&batch);
        Ok(())
    };
    let attribution_hash = builder.each_block(store.blocks_in(file).map(|block| Ok(block?)), |_| None, check_block)?;
    let expected = from_ledger.finish();
    // With a false attribution hash, the file would pass for up to date under other run records than its own.
    if expected != (file.rows, file.rows_hash.clone()) || attribution_hash != file.attribution_hash {
        return Err("its manifest describes other rows than the ledger gives".into());
    }
    // Ordinary verification reports a missing file, and queries do not read its rollups.
    let Some(opened) = store.open_file(file, Check::Size) else { return Ok(Vec::new()) };
    let (mut from_file, mut derivation) = (RowsHasher::default(), Derivation::new(rollups)?);
    let (mut derived, mut row_group) = (Vec::from_iter(rollups.iter().map(|_| RowSet::default())), 0);
    let mut end_row_group = |derivation: &mut Derivation| -> Result<()> {
        for (all, rows) in derived.iter_mut().zip(derivation.end_row_group()?) {
            rows?.iter().try_for_each(|batch| all.add(batch))?;
        }
        Ok(())
    };
    tollbook_parquet::audit(&opened, file.rows, |number, batch| {
        if std::mem::replace(&mut row_group, number) != number {
            end_row_group(&mut derivation)?;
        }
        from_file.update(batch);
        Ok(derivation.add(batch)?)
    })?;
    if from_file.finish() != expected {
        return Err("its rows differ from the ledger's".into());
    }
    end_row_group(&mut derivation)?;
    Ok(derived)
}

fn check_rollup(store: &Store, rollup: &Rollup, file: &TableFile, expected: RowSet) -> Result<(), Flaw> {
    const DIFFERS: &str = "its rows differ from those that the ledger's events give";
    // A query believes a count of 0 without opening the file.
    if file.rows != expected.count() {
        return Err(DIFFERS.into());
    }
    let sealed = Sealed::table(store.ledger().dir(), file)?;
    let Some(opened) = store.open_sealed(sealed, &rollup.layout, Check::Size, Hold::Pinned) else { return Ok(()) };
    let mut found = RowSet::default();
    tollbook_parquet::audit(&opened, file.rows, |_, batch| Ok(found.add(batch)?))?;
    if found.equals(expected) { Ok(()) } else { Err(DIFFERS.into()) }
}
