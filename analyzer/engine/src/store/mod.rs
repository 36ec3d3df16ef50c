//! A ledger as the analyzer sees it: its runs, findings, policies, newest manifest and valid snapshot files.

mod as_of;
mod event_rows;
mod files;
mod follower;
mod many_ledgers;
mod replacements;
mod runs;
mod tail;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use jiff::Timestamp;
use rayon::ThreadPool;
use serde::Deserialize;
use tollbook_attribution::RunTables;
use tollbook_indicators::Lists;
use tollbook_ledger::{Class, DataDir, Ledger};
use tollbook_policy::History;
use tollbook_schemas::policy::PolicyVersion;
use tollbook_schemas::{Manifest, ManifestRecord, Record, SnapshotFile, TableFile};

use crate::error::Result;
use crate::findings::FindingStore;
use crate::sync::{get_or_try_init, in_parallel};
pub(crate) use event_rows::RowBuilder;
pub use event_rows::{StoredEvent, event_batches};
pub(crate) use files::{Bounds, Hold, StaleCheck, records_in};
pub use follower::Follower;
pub use many_ledgers::LEDGER_SPAN;
pub(crate) use runs::RunFile;
pub(crate) use tail::{ChunkRows, RollupRows, SharedFile, Tail, TailChunk};

/// One or more ledgers, each as of one checkpoint. Cloning it is cheap.
#[derive(Clone)]
pub struct Store {
    ledger: Arc<Ledger>,
    /// See [`Self::manifest`].
    manifest: Option<Arc<(u64, Manifest)>>,
    run_files: OnceLock<Arc<[RunFile]>>,
    /// These three are read on first use: a query over fresh snapshots needs none of them.
    runs: OnceLock<Arc<RunTables>>,
    findings: OnceLock<FindingStore>,
    history: OnceLock<Arc<History>>,
    caches: Arc<Caches>,
    /// The ledgers that are read with this one.
    others: Vec<Self>,
    /// The runs of all the ledgers that are read together, if those are not just this ledger's.
    joint: Option<Arc<RunTables>>,
    /// Set if it is as of a checkpoint that someone gave.
    later: Option<Arc<as_of::Later>>,
}

/// Caches that a store hands on to its successors, until records are removed or superseded.
#[derive(Default)]
struct Caches {
    /// `None` means rayon's global pool.
    threads: Option<Arc<ThreadPool>>,
    files: files::FileCache,
    tail: Mutex<Tail>,
    /// By the rollup's version.
    rollup_rows: Mutex<HashMap<String, RollupRows>>,
    replacements: Mutex<replacements::Replacements>,
}

/// How a snapshot file is checked when it is opened. Either way, whatever is then read from it is checked against its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// By its size. One that is missing or of another size is read from the ledger instead.
    Size,
    /// By hashing all of it, also what no query reads. One that fails is an error.
    Hash,
}

/// A policy version, with when it was sealed.
pub struct SealedPolicy {
    pub applied: Timestamp,
    pub version: PolicyVersion,
}

impl Store {
    /// Reads the ledger as of its newest checkpoint.
    pub fn open(dir: &DataDir) -> Result<Self> {
        Self::open_with(dir, Caches::default())
    }

    /// Like [`Self::open`], but if this process has a [`Follower`], reads only what that has not read.
    pub fn latest(dir: &DataDir) -> Result<Self> {
        Follower::existing(dir).map_or_else(|| Self::open(dir), |follower| follower.store())
    }

    fn open_with(dir: &DataDir, caches: Caches) -> Result<Self> {
        let mut store = Self::unread(Ledger::open(dir)?, caches);
        store.read_manifest().map(|()| store)
    }

    fn unread(ledger: Ledger, caches: Caches) -> Self {
        let (manifest, run_files, runs, findings, history, others, joint, later) = Default::default();
        let (ledger, caches) = (ledger.into(), caches.into());
        Self { ledger, manifest, run_files, runs, findings, history, caches, others, joint, later }
    }

    fn read_manifest(&mut self) -> Result<()> {
        (self.manifest, self.run_files, self.runs) =
            (newest_manifest(&self.ledger)?.map(Arc::new), OnceLock::new(), OnceLock::new());
        self.hold_run_files();
        Ok(())
    }

    /// The next snapshot replaces the newest files of the run tables, so they are held open from now on.
    fn hold_run_files(&self) {
        if self.ledger.dir().remote().is_none() {
            self.run_files();
        }
    }

    /// Adds the newly committed records. `None` if records were also removed or superseded.
    fn caught_up(mut self) -> Result<Option<Self>> {
        if let Some(later) = &self.later {
            return Ok((!later.has_new_files()).then_some(self));
        }
        if self.ledger.is_current() {
            return Ok(Some(self));
        }
        let known = self.ledger.record_count();
        let Some(ledger) = Arc::unwrap_or_clone(self.ledger).caught_up() else { return Ok(None) };
        self.ledger = ledger.into();
        let ledger = self.ledger.clone();
        let has_new = |class| ledger.blocks_since(known, class).next().is_some();
        let had_runs = self.runs.get().is_some();
        if has_new(Class::Manifest) {
            self.read_manifest()?;
        }
        if has_new(Class::Permanent) {
            self.history.take();
        }
        if let Some(findings) = self.findings.get_mut() {
            findings.catch_up(&self.ledger)?;
        }
        // If a file of the tables cannot be read, `own_runs` reads the ledger instead.
        if let Some(runs) = self.runs.get_mut().filter(|_| has_new(Class::Runs))
            && self.caches.in_parallel(|| Arc::make_mut(runs).catch_up(&ledger, u64::MAX)).is_err()
        {
            self.runs.take();
        }
        let is_superseded = had_runs && self.own_runs()?.has_supersession_since(known);
        Ok((!is_superseded).then_some(self))
    }

    /// Whether this store is `earlier` with only records added.
    pub fn follows(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.caches, &earlier.caches)
    }

    /// Runs `work` in this store's rayon pool.
    pub(crate) fn in_parallel<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.caches.in_parallel(work)
    }

    /// The first ledger. [`Self::members`] has all of them.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The policy versions, oldest first. With several ledgers, those of the first ledger that has any.
    pub fn policies(&self) -> Result<Vec<SealedPolicy>> {
        for member in self.members() {
            let sealed = member.ledger.collect(Class::Permanent, PolicyVersion::TYPE)?;
            if !sealed.is_empty() {
                let policies = sealed.into_iter().map(|(_, header, version)| (header.time(), version));
                return Ok(policies.map(|(applied, version)| SealedPolicy { applied, version }).collect());
            }
        }
        Ok(Vec::new())
    }

    /// The indicator lists that are in force in any of the ledgers.
    pub fn indicator_lists(&self) -> Result<Lists> {
        Ok(Lists::of(self.members().map(|member| &member.ledger))?)
    }

    /// Those of the first ledger, as they were before record `seq`.
    pub(crate) fn indicator_lists_before(&self, seq: u64) -> Result<Lists> {
        Ok(Lists::before(&self.ledger, seq)?)
    }

    /// The newest manifest, after the first `seq` that it does not cover.
    pub fn manifest(&self) -> Option<&(u64, Manifest)> {
        self.manifest.as_deref()
    }

    /// The recorded findings, with their triage and suppressions.
    pub fn findings(&self) -> Result<&FindingStore> {
        get_or_try_init(&self.findings, || {
            let mut findings = FindingStore::default();
            Ok(findings.catch_up(&self.ledger).map(|()| findings)?)
        })
    }

    /// The policies, ready to decide requests.
    pub(crate) fn history(&self) -> Result<&Arc<History>> {
        get_or_try_init(&self.history, || Ok(History::new(self.policies()?.into_iter().map(|it| it.version)).into()))
    }

    pub(crate) fn tail(&self) -> &Mutex<Tail> {
        &self.caches.tail
    }

    pub(crate) fn rollup_rows(&self) -> &Mutex<HashMap<String, RollupRows>> {
        &self.caches.rollup_rows
    }

    /// This store's rayon pool. `None` means the global one.
    pub(crate) fn threads(&self) -> Option<Arc<ThreadPool>> {
        self.caches.threads.clone()
    }
}

impl Caches {
    fn in_parallel<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        in_parallel(self.threads.as_deref(), work)
    }
}

fn newest_manifest(ledger: &Ledger) -> Result<Option<(u64, Manifest)>> {
    #[derive(Deserialize)]
    struct Heading {
        rows_version: u32,
        as_of: Option<u64>,
    }
    let body = ledger.manifest(0)?.unwrap_or_default();
    let Some(record) = body.records().last() else { return Ok(None) };
    let Some(Heading { rows_version, as_of }) = record.parse(ManifestRecord::TYPE)? else { return Ok(None) };
    let mut manifest = Manifest { rows_version, as_of, files: Vec::new(), tables: Vec::new() };
    for part in ledger.manifest_parts::<SnapshotFile, TableFile>(&body)? {
        manifest.files.extend(part.files.into_iter().map(|(_, file)| file));
        manifest.tables.extend(part.tables.into_iter().map(|(_, file)| file));
    }
    manifest.files.sort_by_key(|file| file.first_block);
    manifest.tables.sort_by(|a, b| a.path.cmp(&b.path));
    // Whoever holds the key writes manifests, and must not be able to point an analyst's queries at other files.
    let paths = manifest.files.iter().map(|file| &file.path).chain(manifest.table_files().map(|file| &file.path));
    if paths.into_iter().any(|path| path.contains('/') || !path.ends_with(".parquet")) {
        let cause = format!("the manifest at seq {} names a file that is not a snapshot", record.seq);
        return Err(tollbook_ledger::Error::Damaged(cause).into());
    }
    Ok(Some((as_of.unwrap_or(u64::MAX).min(record.seq), manifest)))
}
