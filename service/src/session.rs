//! Where a ledger lives, and holding it for writing.

use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use serde::Serialize;
use tollbook_analyzer::{Check, Engine, Options, Store};
use tollbook_ledger::{Batch, Class, DataDir, KeysDir, Ledger, Ranges, VerifierKey, Writer, durable};
use tollbook_schemas::Record;
use tollbook_text::counted;

use crate::socket::{self, Ask};
use crate::{Config, Progress, keys, permissions, snapshot};

/// A data folder, its keys and its configuration.
#[derive(Clone, Debug)]
pub struct Home {
    pub data: DataDir,
    pub keys: KeysDir,
    pub config: Config,
    /// Further ledgers, which queries read with this one. Nothing is written to them.
    pub others: Vec<DataDir>,
    /// The URL of a Ballista scheduler for queries to run on.
    pub cluster: Option<String>,
}

/// The one writer, with whatever an earlier one left half done finished.
pub struct Session<'a> {
    pub(crate) home: &'a Home,
    pub(crate) writer: Writer,
    pub(crate) progress: &'a dyn Progress,
    /// Before the writer could delete them to make room.
    pub(crate) had_snapshots: bool,
    /// After the writer, so that the lock is free by the time `serve` sees this close.
    lease: Option<UnixStream>,
}

impl Home {
    pub fn new(data: DataDir, keys: KeysDir, config: Config) -> Self {
        Self { data, keys, config, others: Vec::new(), cluster: None }
    }

    /// Creates a ledger, and gives the key that verifies it for ever.
    pub fn init(&self, origin: &str) -> Result<VerifierKey> {
        self.create(origin, None)
    }

    pub(crate) fn create(&self, origin: &str, continues: Option<&Ledger>) -> Result<VerifierKey> {
        Writer::check_new(&self.data, &self.keys, origin)?;
        keys::create_fingerprint_key(&self.keys)?;
        Ok(Writer::create(&self.data, &self.keys, origin, continues)?)
    }

    /// This ledger, and those that queries read with it.
    pub fn ledgers(&self) -> impl Iterator<Item = &DataDir> {
        [&self.data].into_iter().chain(&self.others)
    }

    /// What is committed now. In a server this reads only what is new.
    pub fn store(&self) -> Result<Store> {
        Ok(Store::latest(&self.data)?)
    }

    /// SQL over what is committed now. It needs no key and writes nothing.
    pub fn engine(&self, check: Check) -> Result<Engine> {
        let options = Options { cluster: self.cluster.clone(), ..self.config.engine_options(check) };
        Ok(Engine::new(Store::together(&self.data, &self.others)?, options)?)
    }

    /// Whether `tollbook serve` is running on this ledger.
    pub fn is_served(&self) -> Result<bool> {
        Ok(socket::connect(&self.data)?.is_some())
    }

    /// If `serve` is running, it lends the ledger for as long as the session lasts.
    pub fn open<'a>(&'a self, progress: &'a dyn Progress) -> Result<Session<'a>> {
        self.open_to_prune(&Ranges::default(), progress)
    }

    /// Asks the configured witnesses to cosign the newest checkpoint, and warns of those that do not.
    pub(crate) fn cosign(&self, progress: &dyn Progress) {
        tollbook_witness::cosign_with_all(&self.data, &self.config.witnesses, |text| progress.warn(text));
    }

    /// As [`Self::open`], and makes room on a full disk. Unless `blocks` is empty, [`Session::prune`] must follow.
    pub(crate) fn open_to_prune<'a>(&'a self, blocks: &Ranges, progress: &'a dyn Progress) -> Result<Session<'a>> {
        ensure!(self.data.remote().is_none(), "{} is an archive, and can only be read", self.data.root().display());
        let external_checkpoints =
            tollbook_witness::external_checkpoints(&self.data, &self.config.witnesses, |text| progress.warn(text))?;
        let lease = self.borrow_ledger()?;
        let had_snapshots = durable::exists(&self.data.snapshots())?;
        let writer = Writer::open_to_prune(&self.data, &self.keys, &external_checkpoints, blocks)?;
        if let Err(cause) = permissions::close_data_folder(&self.data) {
            progress.warn(&format!("{cause:#}"));
        }
        // The signing key is now in memory, where a core dump would expose it.
        nix::sys::prctl::set_dumpable(false)?;
        let mut session = Session { home: self, writer, progress, had_snapshots, lease };
        if blocks.is_empty() { session.finish_interrupted() } else { session.finish_recovery() }.map(|()| session)
    }

    fn borrow_ledger(&self) -> Result<Option<UnixStream>> {
        Ok(socket::ask::<()>(&self.data, &Ask::Lease)?.map(|((), stream)| stream))
    }
}

impl Session<'_> {
    /// Takes the ledger again, after its writer was released or has failed.
    pub(crate) fn reopen(&mut self) -> Result<()> {
        self.writer.release();
        self.writer = Writer::open(&self.home.data, &self.home.keys, &[])?;
        self.finish_interrupted()
    }

    /// Between commits, lets a `serve` that lent the ledger catch up.
    pub(crate) fn give_way(&mut self) -> Result<()> {
        if self.lease.is_none() {
            return Ok(());
        }
        self.writer.release();
        self.lease = None;
        self.lease = self.home.borrow_ledger()?;
        self.reopen()
    }

    fn finish_interrupted(&mut self) -> Result<()> {
        self.finish_recovery()?;
        if self.writer.has_unfinished_removal() {
            self.progress.warn("finishing an erasure or pruning that was interrupted");
            self.finish_removal()?;
        }
        Ok(())
    }

    fn finish_recovery(&self) -> Result<()> {
        for recovery in self.writer.recovered() {
            let fate = match self.home.data.quarantine().join(&recovery.file).exists() {
                true => format!("they are now in quarantine/{}", recovery.file),
                false => "the disk has no room to keep them".into(),
            };
            let bytes = counted(recovery.bytes, "byte");
            self.progress.warn(&format!("an earlier writer stopped before committing {bytes}; {fate}"));
        }
        snapshot::finish_publishing(&self.home.data)
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    /// Gives the new key.
    pub fn rotate_key(&mut self) -> Result<VerifierKey> {
        self.writer.rotate_key()?;
        Ok(self.writer.keys().current().clone())
    }

    /// Lets go of the ledger, and only then asks the witnesses to cosign, so that they hold up no other writer.
    pub fn close(self) {
        let (home, progress) = (self.home, self.progress);
        drop(self);
        home.cosign(progress);
    }

    /// Appends records of one type, and gives the first one's `seq`.
    pub(crate) fn append<'r, R: Record + Serialize + 'r>(
        &mut self,
        class: Class,
        records: impl IntoIterator<Item = &'r R>,
    ) -> Result<u64> {
        let mut batch = Batch::new(class);
        records.into_iter().try_for_each(|record| batch.push(R::TYPE, record))?;
        Ok(self.writer.append(batch.finish()?)?.start)
    }

    /// Appends one record and commits it.
    pub(crate) fn seal<R: Record + Serialize>(&mut self, class: Class, record: &R) -> Result<u64> {
        let seq = self.append(class, [record])?;
        self.writer.commit()?;
        Ok(seq)
    }
}
