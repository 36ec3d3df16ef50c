//! The `events` table: the snapshot files that are up to date, and the remaining events straight from the ledger.

mod checked_store;
mod local;
mod pruning;
mod remote_files;
mod tail;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, TimestampNanosecondType};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::execution::context::SessionContext;
use datafusion::prelude::{col, lit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tollbook_ledger::{Ranges, StoredBlock};
use tollbook_schemas::SnapshotFile;
use tollbook_text::counted;

use crate::error::{Error, Result, mismatch};
use crate::held_open_files::file_url;
use crate::options::Options;
use crate::rows::SCHEMA;
use crate::snapshot;
use crate::store::{Check, CheckedFile, StaleCheck, Store, TailChunk};
use crate::sync::locked;
pub(crate) use checked_store::StoreRegistry;
use local::LocalFiles;
pub(crate) use remote_files::FilesByUrl;

/// Above this many rows, checking a file's attribution hash is faster than reading its events from the ledger again.
const MAX_ROWS_REREAD: u64 = 50_000;

/// Events that are in no snapshot are sent to a cluster inside each query, up to this many.
const MAX_ROWS_SENT: u64 = 1_000_000;

pub(crate) struct EventsTable {
    pub provider: Arc<dyn TableProvider>,
    pub warnings: Vec<String>,
    files: Vec<Arc<CheckedFile>>,
    _tail: Vec<Arc<TailChunk>>,
}

/// Collects the rows of each ledger.
#[derive(Default)]
struct Parts {
    tables: Vec<Arc<dyn TableProvider>>,
    batches: Vec<RecordBatch>,
    warnings: Vec<String>,
    files: Vec<Arc<CheckedFile>>,
    tail: Vec<Arc<TailChunk>>,
}

type Opened<'s> = (&'s SnapshotFile, Arc<CheckedFile>);

impl Parts {
    fn add(&mut self, store: &Store, options: &Options, session: &SessionContext) -> Result<()> {
        self.warnings.extend(store.ledger().dir().remote().and_then(|remote| remote.rollback()));
        let (fresh, maybe_stale) = store.files(StaleCheck::Defer)?;
        let (mut whole, mut cut, mut covered) = (Vec::<Opened>::new(), Vec::<(Opened, i64)>::new(), Ranges::default());
        // Newest first: those files are the likeliest to be replaced, and only a limited number can be held open.
        for (file, may_be_stale) in
            fresh.into_iter().map(|it| (it, false)).chain(maybe_stale.into_iter().map(|it| (it, true))).rev()
        {
            let Some(checked) = store.open_file(file, options.check) else {
                self.warnings.extend(report_unusable_file(store, file, options.check)?);
                continue;
            };
            match if may_be_stale { first_stale_block(store, file, &checked)? } else { None } {
                Some(stale) if stale.header().number() == file.first_block => {}
                Some(stale) => {
                    covered.insert(file.first_block..stale.header().number());
                    cut.push(((file, checked), stale.header().seqs().start as i64));
                }
                None => {
                    covered.insert(file.first_block..file.last_block + 1);
                    whole.push((file, checked));
                }
            }
        }
        whole.reverse();

        let (is_remote, is_sent) = (store.ledger().dir().remote().is_some(), options.cluster.is_some());
        let files: Vec<_> =
            whole.iter().chain(cut.iter().map(|(it, _)| it)).map(|(_, checked)| checked.clone()).collect();
        let blocks = store.blocks_outside(&covered)?;
        let blocks = Vec::from_iter(&blocks);
        let unsnapshotted = snapshot::records_in(blocks.iter().copied());
        let (events, origin, speed_hint) =
            (counted(unsnapshotted, "event"), store.ledger().origin(), store.speed_hint());
        if is_sent && unsnapshotted > MAX_ROWS_SENT {
            return Err(Error::Invalid(format!(
                "{events} of {origin} are in no snapshot that a cluster can use; {speed_hint}"
            )));
        }
        let tail = locked(store.tail()).read(store, &blocks, &files)?;
        let spilled: Vec<_> =
            tail.iter().flat_map(|chunk| chunk.files()).map(|(file, checked)| (file, checked.clone())).collect();
        if !spilled.is_empty() {
            self.warnings.push(format!("{events} had to be read from the ledger {origin}; {speed_hint}"));
        }

        let table_of = |files: &[Opened]| match is_remote || is_sent {
            true => by_url(store, files),
            false => Ok(Arc::new(LocalFiles::new(store, files)) as _),
        };
        self.tables.extend((!whole.is_empty()).then(|| table_of(&whole)).transpose()?);
        for (file, end) in cut {
            self.tables.push(session.read_table(table_of(&[file])?)?.filter(col("seq").lt(lit(end)))?.into_view());
        }
        if is_sent {
            spilled.iter().try_for_each(|(_, file)| read_whole(file).map(|batches| self.batches.extend(batches)))?;
        } else if !spilled.is_empty() {
            self.tables.push(Arc::new(LocalFiles::new(store, &spilled)));
        }
        self.batches.extend(tail.iter().filter_map(|chunk| chunk.batch().cloned()));
        self.files.extend(files);
        self.tail.extend(tail);
        Ok(())
    }
}

impl EventsTable {
    pub(crate) fn new(store: &Store, options: &Options, session: &SessionContext) -> Result<Self> {
        let mut parts = Parts { warnings: store.overruled_policies()?, ..Parts::default() };
        store.members().try_for_each(|member| parts.add(member, options, session))?;
        let Parts { mut tables, batches, warnings, files, tail } = parts;
        let provider = match tables.pop_if(|_| batches.is_empty()) {
            Some(last) => last,
            None => Arc::new(MemTable::try_new(SCHEMA.clone(), vec![batches])?),
        };
        let provider = tables.into_iter().try_rfold(provider, |later, earlier| -> Result<_> {
            Ok(session.read_table(earlier)?.union(session.read_table(later)?)?.into_view())
        })?;
        Ok(Self { provider, warnings, files, _tail: tail })
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.files.iter().filter_map(|file| file.pinned()).all(|file| file.outlives_removal() || file.path().exists())
    }
}

fn by_url(store: &Store, files: &[Opened]) -> Result<Arc<dyn TableProvider>> {
    let dir = store.ledger().dir();
    let url_of = |(file, _): &Opened| match dir.remote() {
        Some(remote) => (remote.locate(&dir.name_of(&store.path_of(file))).and_then(|(url, _)| url.parse().ok()))
            .ok_or_else(|| Error::Invalid(format!("{} has no address", file.path))),
        None => file_url(&store.path_of(file).canonicalize().map_err(|_| tollbook_ledger::Error::Changed)?),
    };
    let urls = files.iter().map(url_of).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(FilesByUrl::new(urls.into_iter().zip(files.iter().map(|(file, _)| *file)))?))
}

fn read_whole(file: &Arc<CheckedFile>) -> Result<Vec<RecordBatch>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file.reader()?)?;
    reader.with_batch_size(8192).build()?.map(|batch| Ok(batch?.with_schema(SCHEMA.clone())?)).collect()
}

/// A missing file may just have been replaced, so the ledger is read silently. A changed file gets a warning or an error.
fn report_unusable_file(store: &Store, file: &SnapshotFile, check: Check) -> Result<Option<String>> {
    let dir = store.ledger().dir();
    match check {
        _ if !dir.has(&store.path_of(file))? || dir.remote().is_some_and(|it| it.outage().is_some()) => Ok(None),
        Check::Hash => Err(Error::changed_snapshot(&file.path)),
        Check::Size => {
            Ok(Some(format!("{}, so the ledger was read instead; run `tollbook verify`", mismatch(&file.path))))
        }
    }
}

/// The first block whose rows a newer run record may have changed. Such a record is often dated just before the snapshot's last
/// events, so most of the file is still valid.
fn first_stale_block(store: &Store, file: &SnapshotFile, checked: &Arc<CheckedFile>) -> Result<Option<StoredBlock>> {
    let context = store.context()?;
    let unaffected = context.unaffected_before(store.manifest().map_or(0, |(as_of, _)| *as_of));
    let is_old = tollbook_schemas::time::nanos(file.min_time) < unaffected;
    let seq = is_old.then(|| first_seq_from(checked, unaffected)).flatten();
    let blocks: Vec<_> = store.blocks_in(file).collect::<Result<_>>()?;
    let holding = seq.and_then(|seq| blocks.iter().position(|block| block.header().seqs().contains(&seq)));
    let stale = &blocks[holding.unwrap_or(0)..];
    let is_many = snapshot::records_in(stale.iter()) > MAX_ROWS_REREAD;
    Ok(stale.first().filter(|_| !(is_many && store.attribution_hash_matches(file, context))).cloned())
}

/// The `seq` of the first row at or after `time`. `None` if there is none, or the file cannot be read.
fn first_seq_from(checked: &Arc<CheckedFile>, time: i64) -> Option<u64> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(checked.reader().ok()?).ok()?;
    let columns = ProjectionMask::columns(reader.parquet_schema(), ["seq", "time"]);
    for batch in reader.with_projection(columns).with_batch_size(8192).build().ok()? {
        let batch = batch.ok()?;
        let times = batch.column_by_name("time")?.as_primitive_opt::<TimestampNanosecondType>()?;
        if let Some(row) = times.values().iter().position(|own| *own >= time) {
            return batch.column_by_name("seq")?.as_primitive_opt::<Int64Type>()?.value(row).try_into().ok();
        }
    }
    None
}
