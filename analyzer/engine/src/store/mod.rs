//! A ledger as the analyzer sees it: its runs, its newest manifest, and which snapshot files are still right.

mod checked;
mod context;
mod files;
mod follower;
mod many_ledgers;
mod tail;

use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::RecordBatch;
use jiff::Timestamp;
use rayon::ThreadPool;
use tollbook_ledger::{Class, DataDir, Ledger, StoredBlock};
use tollbook_policy::History;
use tollbook_schemas::policy::PolicyVersion;
use tollbook_schemas::{Manifest, Record};

use crate::attribution::{Attribution, Runs};
use crate::error::Result;
use crate::findings::FindingStore;
use crate::rows;
use crate::sync::get_or_try_init;
pub(crate) use checked::{CheckedFile, CheckedReader, sealed};
pub use context::{Context, MisdatedRecord};
pub(crate) use files::Recheck;
pub use follower::Follower;
pub use many_ledgers::LEDGER_SPAN;
pub(crate) use tail::{ChunkRows, Tail, TailChunk};

/// A copy is cheap.
#[derive(Clone)]
pub struct Store {
    ledger: Arc<Ledger>,
    /// As [`Self::manifest`] gives it.
    manifest: Option<Arc<(u64, Manifest)>>,
    /// These are read at first need: a query over fresh snapshots has none.
    context: OnceLock<Arc<Context>>,
    findings: OnceLock<FindingStore>,
    history: OnceLock<Arc<History>>,
    kept: Arc<Kept>,
    /// The ledgers that are read with this one.
    others: Vec<Self>,
    /// Its own context, with the runs of all the ledgers that are read together.
    joint: Option<Arc<Context>>,
}

/// What a store passes on to those that follow it, until something is removed or superseded.
#[derive(Default)]
struct Kept {
    /// Without one, rayon's own.
    threads: Option<Arc<ThreadPool>>,
    files: files::Known,
    tail: Mutex<Tail>,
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
    pub fn open(dir: &DataDir) -> Result<Self> {
        Self::keeping(dir, Kept::default())
    }

    /// As [`Self::open`], and without reading again what this process's [`Follower`] has read, if it has one.
    pub fn latest(dir: &DataDir) -> Result<Self> {
        Follower::existing(dir).map_or_else(|| Self::open(dir), |follower| follower.store())
    }

    fn keeping(dir: &DataDir, kept: Kept) -> Result<Self> {
        let ledger = Ledger::open(dir)?;
        let (manifest, (context, findings, history)) =
            (manifest_from_end(&ledger, 0)?.map(Arc::new), Default::default());
        Ok(Self {
            ledger: ledger.into(),
            manifest,
            context,
            findings,
            history,
            kept: kept.into(),
            others: Vec::new(),
            joint: None,
        })
    }

    /// `None` if more has happened than that records were added.
    fn caught_up(mut self) -> Result<Option<Self>> {
        if self.ledger.is_current() {
            return Ok(Some(self));
        }
        let known = self.ledger.record_count();
        let Some(ledger) = Arc::unwrap_or_clone(self.ledger).caught_up() else { return Ok(None) };
        self.ledger = ledger.into();
        let has_new = |class| self.ledger.blocks_since(known, class).next().is_some();
        if has_new(Class::Manifest) {
            self.manifest = manifest_from_end(&self.ledger, 0)?.map(Arc::new);
        }
        if has_new(Class::Permanent) {
            self.history.take();
        }
        if let Some(book) = self.findings.get_mut() {
            book.catch_up(&self.ledger)?;
        }
        if let Some(context) = self.context.get_mut().filter(|_| has_new(Class::Runs))
            && !self.kept.in_parallel(|| Arc::make_mut(context).catch_up(&self.ledger, known))?
        {
            return Ok(None);
        }
        Ok(Some(self))
    }

    /// Whether `earlier` is this but for the records that have been added since.
    pub fn follows(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.kept, &earlier.kept)
    }

    /// Runs `work` where the threads that it asks rayon for are this store's.
    pub(crate) fn in_parallel<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.kept.in_parallel(work)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn attribution(&self) -> Result<&Attribution> {
        Ok(&self.rows_context()?.attribution)
    }

    /// The runs as this ledger's own records have them, whatever others are read with it.
    pub fn own_runs(&self) -> Result<&Runs> {
        Ok(self.context()?.attribution.runs())
    }

    /// Oldest first. Of several ledgers, the first that has a policy speaks for all.
    pub fn policies(&self) -> Result<Vec<SealedPolicy>> {
        for member in self.members() {
            let sealed = member.ledger.collect(Class::Permanent, PolicyVersion::TYPE)?;
            if !sealed.is_empty() {
                return Ok(sealed
                    .into_iter()
                    .map(|(_, header, version)| SealedPolicy { applied: header.time(), version })
                    .collect());
            }
        }
        Ok(Vec::new())
    }

    /// The newest manifest, with the first `seq` that it knows nothing of.
    pub fn manifest(&self) -> Option<&(u64, Manifest)> {
        self.manifest.as_deref()
    }

    /// The one that the newest replaced.
    pub fn earlier_manifest(&self) -> Result<Option<Manifest>> {
        Ok(manifest_from_end(&self.ledger, 1)?.map(|(_, manifest)| manifest))
    }

    pub fn context(&self) -> Result<&Context> {
        Ok(get_or_try_init(&self.context, || self.in_parallel(|| self.context_before(u64::MAX)).map(Arc::new))?)
    }

    /// What its rows are made with now.
    pub(crate) fn rows_context(&self) -> Result<&Context> {
        self.joint.as_deref().map_or_else(|| self.context(), Ok)
    }

    /// The context as it was before record `end`.
    pub(crate) fn context_before(&self, end: u64) -> Result<Context> {
        Context::before(&self.ledger, end)
    }

    /// The recorded findings, with their triage and suppressions.
    pub fn findings(&self) -> Result<&FindingStore> {
        get_or_try_init(&self.findings, || {
            let mut book = FindingStore::default();
            book.catch_up(&self.ledger).map(|()| book)
        })
    }

    /// The policies, ready to decide requests.
    pub(crate) fn history(&self) -> Result<&Arc<History>> {
        get_or_try_init(&self.history, || Ok(History::new(self.policies()?.into_iter().map(|it| it.version)).into()))
    }

    pub(crate) fn tail(&self) -> &Mutex<Tail> {
        &self.kept.tail
    }

    pub(crate) fn rows(&self, block: &StoredBlock, context: &Context) -> Result<RecordBatch> {
        rows::of_block(&self.ledger, block, &context.attribution, &context.superseded)
    }
}

impl Kept {
    fn in_parallel<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.threads {
            Some(threads) => threads.install(work),
            None => work(),
        }
    }
}

fn manifest_from_end(ledger: &Ledger, skipped: usize) -> Result<Option<(u64, Manifest)>> {
    let mut blocks = ledger.blocks().iter().rev().filter(|block| block.header().class() == Some(Class::Manifest));
    let Some(body) = blocks.nth(skipped).map(|block| ledger.read(block)).transpose()? else { return Ok(None) };
    let Some(record) = body.records().last() else { return Ok(None) };
    let manifest: Option<Manifest> = record.parse(Manifest::TYPE)?;
    // Whoever holds the key writes manifests, and must not be able to point an analyst's queries at other files.
    if manifest.iter().flat_map(|it| &it.files).any(|file| file.path.contains('/') || !file.path.ends_with(".parquet"))
    {
        return Err(tollbook_ledger::Error::Damaged(format!(
            "the manifest at seq {} names a file that is no snapshot",
            record.seq
        ))
        .into());
    }
    Ok(manifest.map(|manifest| (manifest.as_of.unwrap_or(u64::MAX).min(record.seq), manifest)))
}
