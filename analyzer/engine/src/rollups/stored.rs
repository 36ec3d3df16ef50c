//! A rollup's table for a store's own events: its stored files, and computed rows for the events that have none.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{max, min};
use arrow::datatypes::{Int64Type, TimestampNanosecondType};
use datafusion::catalog::TableProvider;
use tollbook_parquet::damage::external;
use tollbook_parquet::{Candidate, CheckedFile, FileTable, Sealed, Source, Wanted};

use super::{Rollup, RollupWriter};
use crate::error::{Error, Result};
use crate::events_table::{EventFile, EventsTable, LedgerEvents};
use crate::rows::FILTERED_COLUMN;
use crate::store::{Bounds, Check, Hold, RollupRows, SharedFile, Store, TailChunk};
use crate::sync::locked;
use crate::views::View;

/// The newest files are the ones that a snapshot replaces, so the rollups of this many are held open.
const PINNED_FILES: usize = 8;
/// The tail is summarised in parts of about this many events. A part is computed again when any of its events changes.
const TAIL_PART_ROWS: usize = 32 * 1024;

/// The rollup's rows for exactly the events in `events`. `None` for a cluster, which computes them.
pub(crate) fn table(rollup: &View, events: &EventsTable) -> Result<Option<Arc<dyn TableProvider>>> {
    let Some(first) = events.ledgers.first().filter(|_| !events.is_for_cluster) else { return Ok(None) };
    let rollup = Rollup::of(rollup)?;
    let files = events.ledgers.iter().flat_map(|ledger| candidates(&rollup, ledger, events.check)).collect();
    Ok(Some(Arc::new(FileTable { layout: rollup.layout.clone(), files, threads: first.store.threads() })))
}

/// Nothing is opened or computed until a query needs it. What is, the store keeps for the next engine.
fn candidates(rollup: &Arc<Rollup>, events: &LedgerEvents, check: Check) -> Vec<Candidate> {
    let (store, mut candidates) = (Arc::new(events.store.clone()), Vec::new());
    let mut cache = locked(events.store.rollup_rows());
    let RollupRows { of_files: mut earlier, mut of_tail } = cache.remove(&rollup.version).unwrap_or_default();
    let mut of_files = HashMap::new();
    for (place, file) in events.files.iter().enumerate() {
        let key = (file.manifest.hash.clone(), file.end);
        let rows = of_files.entry(key.clone()).or_insert_with(|| earlier.remove(&key).unwrap_or_default()).clone();
        let hold = if place + PINNED_FILES < events.files.len() { Hold::ByName } else { Hold::Pinned };
        let part = FilePart { store: store.clone(), rollup: rollup.clone(), file: file.clone(), check, hold, rows };
        let bounds = of_columns(store.bounds_of(&file.manifest));
        candidates.push(Candidate::new(bounds, move |wanted| part.open(wanted).map_err(external)));
    }

    let in_memory = || events.tail.iter().filter(|chunk| chunk.batch().is_some());
    let mut uncovered: HashSet<_> = in_memory().map(Arc::as_ptr).collect();
    of_tail.retain(|(chunks, _)| chunks.iter().all(|chunk| uncovered.contains(&chunk.as_ptr())));
    of_tail.iter().flat_map(|(chunks, _)| chunks).for_each(|chunk| _ = uncovered.remove(&chunk.as_ptr()));
    let (new, mut rows): (Vec<_>, _) = (in_memory().filter(|it| uncovered.contains(&Arc::as_ptr(it))).collect(), 0);
    let parts = new.split_inclusive(|chunk| {
        rows = chunk.batch().map_or(0, RecordBatch::num_rows) + if rows >= TAIL_PART_ROWS { 0 } else { rows };
        rows >= TAIL_PART_ROWS
    });
    of_tail.extend(parts.map(|part| (part.iter().copied().map(Arc::downgrade).collect(), SharedFile::default())));
    for (chunks, rows) in &of_tail {
        let chunks: Vec<Arc<TailChunk>> = chunks.iter().filter_map(Weak::upgrade).collect();
        let batches: Vec<RecordBatch> = chunks.iter().filter_map(|chunk| chunk.batch().cloned()).collect();
        let (rollup, rows) = (rollup.clone(), rows.clone());
        candidates.push(Candidate::new(of_columns(bounds_of_batches(&batches)), move |_| {
            let add = |writer: &mut RollupWriter| batches.iter().try_for_each(|batch| writer.add(batch));
            computed(&rollup, &rows.computed, add).map(Some).map_err(external)
        }));
    }
    cache.insert(rollup.version.clone(), RollupRows { of_files, of_tail });
    candidates
}

/// A rollup's rows for one file of events.
struct FilePart {
    store: Arc<Store>,
    rollup: Arc<Rollup>,
    file: Arc<EventFile>,
    check: Check,
    hold: Hold,
    rows: SharedFile,
}

impl FilePart {
    fn open(&self, wanted: &Wanted) -> Result<Option<Source>> {
        let Self { store, rollup, file, check, hold, rows } = self;
        if let Some(stored) = rollup.file_among(&file.manifest.rollups).filter(|_| file.end.is_none()) {
            if stored.rows == 0 {
                return Ok(None);
            }
            let sealed = Sealed::table(store.ledger().dir(), stored)?;
            match store.open_sealed(sealed.clone(), &rollup.layout, *check, *hold) {
                Some(opened) => {
                    *locked(&rows.stored) = Some(opened.clone());
                    return store.source(&sealed, stored.rows, opened).map(Some);
                }
                None => drop(store.report_unusable(&sealed, *check)?),
            }
        }
        if !wanted.may_be_in(&file.checked, FILTERED_COLUMN)? {
            return Ok(None);
        }
        computed(rollup, &rows.computed, |writer| writer.add_file(&file.checked, file.end)).map(Some)
    }
}

/// Other queries wait for the first that computes the rows.
fn computed(
    rollup: &Arc<Rollup>,
    known: &Mutex<Option<Arc<CheckedFile>>>,
    add_events: impl FnOnce(&mut RollupWriter) -> Result<()>,
) -> Result<Source> {
    let mut known = locked(known);
    if known.is_none() {
        let mut writer = RollupWriter::new(std::slice::from_ref(rollup))?;
        add_events(&mut writer)?;
        for encoded in writer.finish()? {
            *known = Some(CheckedFile::unsealed(encoded?, &rollup.layout)?);
        }
    }
    known.clone().map(Source::Local).ok_or_else(|| Error::Invalid(format!("{} was not computed", rollup.name)))
}

/// In every rollup, these columns hold a `time` or a `seq` of the row's events.
fn of_columns(Bounds { time, seq }: Bounds) -> Vec<(&'static str, [i64; 2])> {
    vec![("first_time", time), ("last_time", time), ("seq", seq), ("min_seq", seq), ("max_seq", seq)]
}

fn bounds_of_batches(batches: &[RecordBatch]) -> Bounds {
    let times = || batches.iter().map(|batch| batch["time"].as_primitive::<TimestampNanosecondType>());
    let seqs = || batches.iter().map(|batch| batch["seq"].as_primitive::<Int64Type>());
    let or_zero = |bounds: [Option<i64>; 2]| bounds.map(Option::unwrap_or_default);
    Bounds {
        time: or_zero([times().filter_map(min).min(), times().filter_map(max).max()]),
        seq: or_zero([seqs().filter_map(min).min(), seqs().filter_map(max).max()]),
    }
}
