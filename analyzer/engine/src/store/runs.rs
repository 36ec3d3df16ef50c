//! A store's runs: the tables that its manifest seals, and the run records since.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::Schema;
use parquet::errors::ParquetError;
use parquet::file::reader::ChunkReader;
use tollbook_attribution::{Attribution, FileId, MisdatedRecord, RangeReader, RunTables, TABLES_VERSION};
use tollbook_parquet::{CheckedFile, Layout, Sealed};
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Finding, TableFile};

use super::{Check, Hold, Store};
use crate::error::Result;
use crate::period::Period;
use crate::races::{self, MaybeRace};
use crate::rows::ROWS_VERSION;
use crate::sync::get_or_try_init;

/// A snapshot seldom replaces any but the newest few parts, so only those are held open.
const PINNED_PARTS: u32 = 4;

/// `tollbook-attribution` parses these files itself.
static NO_COLUMNS: LazyLock<Arc<Layout>> =
    LazyLock::new(|| Layout::new(Schema::empty().into(), &[]).expect("Parquet can have no columns"));

/// A file of the run tables in the newest manifest.
pub(crate) struct RunFile {
    pub listed: TableFile,
    /// `None` if it is missing or damaged.
    pub opened: Option<Arc<dyn tollbook_attribution::TableFile>>,
}

struct CheckedBytes(Arc<CheckedFile>);

impl Store {
    /// The runs of all the ledgers.
    pub fn runs(&self) -> Result<&Arc<RunTables>> {
        self.joint.as_ref().map_or_else(|| self.own_runs(), Ok)
    }

    /// The runs and supersessions of this ledger alone.
    pub fn own_runs(&self) -> Result<&Arc<RunTables>> {
        get_or_try_init(&self.runs, || {
            let ledger = self.ledger();
            let as_of = self.manifest().map_or(0, |(as_of, _)| *as_of).min(ledger.record_count());
            let from_tables = || {
                let files = self.run_files().iter().map(|file| Some((file.id(), file.opened.clone()?)));
                let files = files.collect::<Option<Vec<_>>>().filter(|files| !files.is_empty())?;
                let mut runs = RunTables::open(files, as_of).ok()?;
                runs.catch_up(ledger, u64::MAX).ok().map(|()| runs)
            };
            let from_ledger = || -> Result<_> {
                let mut runs = self.runs_before(as_of)?;
                runs.catch_up(ledger, u64::MAX)?;
                if RunTables::has_removal_since(ledger, as_of) {
                    runs.forget_changes();
                }
                Ok(runs)
            };
            self.in_parallel(|| from_tables().map_or_else(from_ledger, Ok)).map(Arc::new)
        })
    }

    /// This ledger's runs as they were before record `end`, from its records alone.
    pub(crate) fn runs_before(&self, end: u64) -> Result<RunTables> {
        let mut runs = RunTables::default();
        runs.catch_up(&self.ledger, end)?;
        runs.forget_changes();
        Ok(runs)
    }

    /// Asks [`Self::runs`] a question. If a snapshot has replaced a file of the tables meanwhile, it asks the newest runs.
    pub fn ask_runs<T>(&self, ask: impl Fn(&RunTables) -> tollbook_ledger::Result<T>) -> Result<T> {
        let of = |store: &Self| -> Result<T> { Ok(ask(store.runs()?)?) };
        match of(self) {
            Err(error) if error.is_race() && self.others.is_empty() => races::retry(|_| of(&self.reopened()?)),
            answer => answer,
        }
    }

    /// Loads the runs that these findings are about.
    pub fn runs_of<'f>(&self, findings: impl IntoIterator<Item = &'f Finding>) -> Result<Attribution> {
        let ids: BTreeSet<&str> = findings.into_iter().filter_map(|it| it.run_id.as_deref()).collect();
        if ids.is_empty() {
            Ok(Attribution::default())
        } else {
            self.ask_runs(|runs| runs.with_ids(ids.iter().copied()))
        }
    }

    /// Whether the run of any recorded finding has a run record from `seq` on.
    pub fn have_runs_of_findings_changed(&self, seq: u64) -> Result<bool> {
        let changed = self.ask_runs(|runs| {
            let mut ids = BTreeSet::new();
            runs.each_run_since(seq, |run| _ = ids.insert(run.id().to_owned())).map(|()| ids)
        })?;
        Ok(self.findings()?.findings().filter_map(|it| it.run_id.as_ref()).any(|id| changed.contains(id)))
    }

    /// This ledger's run records that were sealed in `period`, and whose times cannot be right.
    pub fn misdated_run_records(&self, period: Period) -> Result<Vec<MisdatedRecord>> {
        let mut records = Vec::new();
        self.own_runs()?.each_run_misdated_since(period.since.map_or(0, nanos), |run| {
            records.extend(run.misdated_records().filter(|record| period.contains(record.received)));
        })?;
        Ok(records)
    }

    /// The same store, after looking again at the files of its run tables. If one fails `check`, none is used.
    pub fn with_run_files_checked(mut self, check: Check) -> Self {
        let files = self.open_run_files(check);
        if files.iter().any(|file| file.opened.is_none()) {
            self.runs.take();
        }
        Self { run_files: files.into(), ..self }
    }

    /// In order of their ids. Empty if there are none that this version can use.
    pub(crate) fn run_files(&self) -> &[RunFile] {
        self.run_files.get_or_init(|| self.open_run_files(Check::Size))
    }

    fn open_run_files(&self, check: Check) -> Arc<[RunFile]> {
        let is_usable = |as_of, version| version == ROWS_VERSION && !RunTables::has_removal_since(&self.ledger, as_of);
        let manifest = self.manifest().filter(|(as_of, it)| is_usable(*as_of, it.rows_version));
        let listed = manifest.iter().flat_map(|(_, it)| &it.tables).filter(|file| file.version == TABLES_VERSION);
        let mut files: Vec<_> = listed.map(|file| RunFile { listed: file.clone(), opened: None }).collect();
        files.sort_by(|a, b| a.id().cmp(&b.id()));
        let last_part = files.iter().map(|file| file.id().part).max().unwrap_or(0);
        for file in &mut files {
            let is_recent = last_part - file.id().part < PINNED_PARTS;
            let open = |sealed| {
                self.open_sealed(sealed, &NO_COLUMNS, check, if is_recent { Hold::Pinned } else { Hold::ByName })
            };
            let opened = Sealed::table(self.ledger.dir(), &file.listed).ok().and_then(open);
            file.opened = opened.map(|checked| Arc::new(CheckedBytes(checked)) as _);
        }
        files.into()
    }
}

impl RunFile {
    /// How the name of the file with this id begins.
    pub(crate) fn prefix(FileId { table, part }: FileId) -> String {
        format!("{table}-{part:06}")
    }

    pub(crate) fn id(&self) -> FileId<'_> {
        let part = self.listed.path.split('-').nth(1).and_then(|part| part.parse().ok());
        FileId { table: &self.listed.table, part: part.unwrap_or(u32::MAX) }
    }
}

impl tollbook_attribution::TableFile for CheckedBytes {
    fn size(&self) -> u64 {
        self.0.sealed().bytes
    }

    fn open(&self) -> tollbook_ledger::Result<RangeReader> {
        let (file, reader) = (self.0.clone(), self.0.reader()?);
        let failed = move |cause: ParquetError| file.unparsable(cause);
        Ok(Box::new(move |range| reader.get_bytes(range.start, (range.end - range.start) as usize).map_err(&failed)))
    }
}
