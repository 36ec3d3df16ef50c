//! The `events` table: the snapshot files that are up to date, and the remaining events straight from the ledger.

mod tail;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, TimestampNanosecondType};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::execution::context::SessionContext;
use datafusion::prelude::{col, lit};
use tollbook_ledger::{Ranges, StoredBlock};
use tollbook_parquet::{Candidate, CheckedFile, FileTable, FilesByUrl, Sealed, Source};
use tollbook_schemas::SnapshotFile;
use tollbook_text::counted;

use crate::error::{Error, Result};
use crate::options::Options;
use crate::rows::{LAYOUT, SCHEMA};
use crate::store::{Bounds, Check, StaleCheck, Store, TailChunk, records_in};
use crate::sync::locked;

/// Above this many rows, checking a file's attribution hash is faster than reading its events from the ledger again.
const MAX_ROWS_REREAD: u64 = 50_000;

/// Events that are in no snapshot are sent to a cluster inside each query, up to this many.
const MAX_ROWS_SENT: u64 = 1_000_000;

pub(crate) struct EventsTable {
    pub provider: Arc<dyn TableProvider>,
    pub warnings: Vec<String>,
    /// Where its rows are, so that a rollup can cover exactly the same events.
    pub ledgers: Vec<LedgerEvents>,
    pub check: Check,
    pub is_for_cluster: bool,
}

pub(crate) struct LedgerEvents {
    pub store: Store,
    /// The snapshot files, oldest first, and then the tail's temporary files.
    pub files: Vec<Arc<EventFile>>,
    pub tail: Vec<Arc<TailChunk>>,
}

pub(crate) struct EventFile {
    pub manifest: SnapshotFile,
    pub checked: Arc<CheckedFile>,
    /// If set, the rows from this `seq` on are stale and are in the tail instead, or are past the checkpoint.
    pub end: Option<i64>,
}

/// Collects the rows of each ledger.
#[derive(Default)]
struct Parts {
    tables: Vec<Arc<dyn TableProvider>>,
    batches: Vec<RecordBatch>,
    warnings: Vec<String>,
    ledgers: Vec<LedgerEvents>,
}

impl Parts {
    fn add(&mut self, store: &Store, options: &Options, session: &SessionContext) -> Result<()> {
        let (dir, is_sent) = (store.ledger().dir(), options.cluster.is_some());
        self.warnings.extend(dir.remote().and_then(|remote| remote.rollback()));
        self.warnings.extend(store.removed_since_checkpoint()?);
        for file in store.run_files().iter().filter(|file| file.opened.is_none()) {
            self.warnings.extend(store.report_unusable(&Sealed::table(dir, &file.listed)?, options.check)?);
        }
        let (fresh, maybe_stale) = store.files(StaleCheck::Defer)?;
        let (mut files, mut covered) = (Vec::new(), Ranges::default());
        // Newest first: those files are the likeliest to be replaced, and only a limited number can be held open.
        for (file, may_be_stale) in
            fresh.into_iter().map(|it| (it, false)).chain(maybe_stale.into_iter().map(|it| (it, true))).rev()
        {
            let Some(checked) = store.open_file(file, options.check) else {
                self.warnings.extend(store.report_unusable(&Sealed::snapshot(dir, file)?, options.check)?);
                continue;
            };
            let stale = if may_be_stale { first_stale_block(store, file, &checked)? } else { None };
            let blocks = file.first_block..stale.as_ref().map_or(file.last_block + 1, |it| it.header().number());
            if !blocks.is_empty() {
                covered.insert(blocks);
                let end = stale.map(|block| block.header().seqs().start).or(store.checkpoint_within(file));
                let end = end.map(|seq| seq as i64);
                files.push(Arc::new(EventFile { manifest: file.clone(), checked, end }));
            }
        }
        files.reverse();

        let mut blocks = store.blocks_outside(&covered)?;
        blocks.retain(|block| options.tail_end.is_none_or(|end| block.header().seqs().start < end));
        let unsnapshotted = records_in(blocks.iter());
        let (events, origin, speed_hint) =
            (counted(unsnapshotted, "event"), store.ledger().origin(), store.speed_hint());
        if is_sent && unsnapshotted > MAX_ROWS_SENT {
            return Err(Error::Invalid(format!(
                "{events} of {origin} are in no snapshot that a cluster can use; {speed_hint}"
            )));
        }
        let in_use: Vec<_> = files.iter().map(|file| file.checked.clone()).collect();
        let tail = locked(store.tail()).read(store, &Vec::from_iter(&blocks), &in_use)?;
        let spilled = tail.iter().flat_map(|chunk| chunk.files()).cloned();
        let spilled: Vec<_> =
            spilled.map(|(manifest, checked)| Arc::new(EventFile { manifest, checked, end: None })).collect();
        if !spilled.is_empty() {
            self.warnings.push(format!("{events} had to be read from the ledger {origin}; {speed_hint}"));
        }

        let (whole, cut): (Vec<_>, Vec<_>) = files.iter().cloned().partition(|file| file.end.is_none());
        self.tables.extend((!whole.is_empty()).then(|| sealed_table(store, &whole, is_sent)).transpose()?);
        for file in cut {
            let is_valid = col("seq").lt(lit(file.end.unwrap_or_default()));
            self.tables.push(session.read_table(sealed_table(store, &[file], is_sent)?)?.filter(is_valid)?.into_view());
        }
        if is_sent {
            for file in &spilled {
                file.checked.batches(None, None)?.try_for_each(|batch| batch.map(|batch| self.batches.push(batch)))?;
            }
        } else if !spilled.is_empty() {
            self.tables.push(table_of(store, &spilled, |file| Ok(Source::Local(file.checked.clone())))?);
        }
        self.batches.extend(tail.iter().filter_map(|chunk| chunk.batch().cloned()));
        files.extend(spilled);
        self.ledgers.push(LedgerEvents { store: store.clone(), files, tail });
        Ok(())
    }
}

impl EventsTable {
    pub(crate) fn new(store: &Store, options: &Options, session: &SessionContext) -> Result<Self> {
        let mut parts = Parts { warnings: store.overruled_policies()?, ..Parts::default() };
        store.members().try_for_each(|member| parts.add(member, options, session))?;
        let Parts { mut tables, batches, warnings, ledgers } = parts;
        let provider = match tables.pop_if(|_| batches.is_empty()) {
            Some(last) => last,
            None => Arc::new(MemTable::try_new(SCHEMA.clone(), vec![batches])?),
        };
        let provider = tables.into_iter().try_rfold(provider, |later, earlier| -> Result<_> {
            Ok(session.read_table(earlier)?.union(session.read_table(later)?)?.into_view())
        })?;
        Ok(Self { provider, warnings, ledgers, check: options.check, is_for_cluster: options.cluster.is_some() })
    }

    pub(crate) fn is_in_place(&self) -> bool {
        let mut pinned = self.ledgers.iter().flat_map(|it| &it.files).filter_map(|file| file.checked.pinned());
        pinned.all(|file| file.outlives_removal() || file.path().exists())
    }
}

fn sealed_table(store: &Store, files: &[Arc<EventFile>], is_sent: bool) -> Result<Arc<dyn TableProvider>> {
    let sealed = |file: &EventFile| Sealed::snapshot(store.ledger().dir(), &file.manifest);
    if !is_sent {
        return table_of(store, files, |file| store.source(&sealed(file)?, file.manifest.rows, file.checked.clone()));
    }
    let by_url = files.iter().map(|file| store.by_url(&sealed(file)?, file.manifest.rows));
    Ok(Arc::new(FilesByUrl::new(SCHEMA.clone(), &by_url.collect::<Result<Vec<_>>>()?)?))
}

fn table_of(
    store: &Store,
    files: &[Arc<EventFile>],
    source_of: impl Fn(&EventFile) -> Result<Source>,
) -> Result<Arc<dyn TableProvider>> {
    let candidate = |file: &Arc<EventFile>| {
        let (Bounds { time, seq }, source) = (store.bounds_of(&file.manifest), source_of(file)?);
        Ok(Candidate::new(vec![("time", time), ("seq", seq)], move |_| Ok(Some(source.clone()))))
    };
    let files = files.iter().map(candidate).collect::<Result<_>>()?;
    Ok(Arc::new(FileTable { layout: LAYOUT.clone(), files, threads: store.threads() }))
}

/// The first block whose rows a newer run record may have changed. Such a record is often dated just before the snapshot's last
/// events, so most of the file is still valid.
fn first_stale_block(store: &Store, file: &SnapshotFile, checked: &Arc<CheckedFile>) -> Result<Option<StoredBlock>> {
    let unaffected = store.first_change_in(file)?.unwrap_or(i64::MIN);
    let is_old = tollbook_schemas::time::nanos(file.min_time) < unaffected;
    let seq = is_old.then(|| first_seq_from(checked, unaffected)).flatten();
    let blocks: Vec<_> = store.blocks_in(file).collect::<Result<_>>()?;
    let stale = &blocks[seq.map_or(0, |seq| blocks.partition_point(|block| block.header().seqs().end <= seq))..];
    let is_many = records_in(stale.iter()) > MAX_ROWS_REREAD;
    Ok(if is_many && store.attribution_hash_matches(file)? { None } else { stale.first().cloned() })
}

/// The `seq` of the first row at or after `time`. `None` if there is none, or the file cannot be read.
fn first_seq_from(checked: &Arc<CheckedFile>, time: i64) -> Option<u64> {
    let columns = [SCHEMA.index_of("seq").ok()?, SCHEMA.index_of("time").ok()?];
    for batch in checked.batches(Some(&columns), None).ok()? {
        let batch = batch.ok()?;
        let times = batch.column_by_name("time")?.as_primitive_opt::<TimestampNanosecondType>()?;
        if let Some(row) = times.values().iter().position(|own| *own >= time) {
            return batch.column_by_name("seq")?.as_primitive_opt::<Int64Type>()?.value(row).try_into().ok();
        }
    }
    None
}
