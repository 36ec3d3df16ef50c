//! The ledger, opened for writing. One thread on the machine has it at a time: `serve`'s writer, or a command.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use tollbook_ledger::{Batch, Class, Error, ExternalCheckpoint, Ranges, VerifierKey, Writer, durable};
use tollbook_schemas::Record;
use tollbook_text::counted;

use crate::change_set::{Committed, EncodedWrite, Step};
use crate::home::Home;
use crate::progress::Progress;
use crate::socket_client::{self, Request};
use crate::{permissions, snapshot};

const LOCK_WAIT: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// Exclusive access to the ledger's files. Opening finishes whatever an earlier writer left half done.
///
/// Collection waits while a command holds this. Work that only appends records uses a transaction instead.
pub struct OpenLedger<'a> {
    pub(crate) home: &'a Home,
    pub(crate) writer: Writer,
    pub(crate) progress: &'a dyn Progress,
    /// Whether there were snapshots before the writer could delete them to make room.
    pub(crate) had_snapshots: bool,
    /// Declared after `writer`, so that the lock is free by the time `serve` sees the lease end.
    lease: Option<Lease>,
}

/// `serve` leaves the ledger alone until this is dropped.
pub(crate) type Lease = Box<dyn Send>;

impl Home {
    /// Takes the ledger. A running `serve` stops writing until the result is dropped.
    pub fn open<'a>(&'a self, progress: &'a dyn Progress) -> Result<OpenLedger<'a>> {
        self.open_to_prune(|| self.lease_over_socket(), &Ranges::default(), progress)
    }

    /// As [`Self::open`], and makes room on a full disk. Unless `blocks` is empty, they must be pruned next.
    pub(crate) fn open_to_prune<'a>(
        &'a self,
        take_lease: impl FnOnce() -> Result<Option<Lease>>,
        blocks: &Ranges,
        progress: &'a dyn Progress,
    ) -> Result<OpenLedger<'a>> {
        self.check_is_writable()?;
        let external =
            tollbook_witness::external_checkpoints(&self.data, &self.settings.witnesses, |text| progress.warn(text))?;
        let lease = take_lease()?;
        let had_snapshots = durable::exists(&self.data.snapshots())?;
        let writer = self.open_writer(&external, blocks)?;
        if let Err(cause) = permissions::close_data_folder(&self.data) {
            progress.warn(&format!("{cause:#}"));
        }
        // The signing key is now in memory, where a core dump would expose it.
        nix::sys::prctl::set_dumpable(false)?;
        let mut ledger = OpenLedger { home: self, writer, progress, had_snapshots, lease };
        if blocks.is_empty() { ledger.finish_interrupted() } else { ledger.finish_recovery() }.map(|()| ledger)
    }

    /// Waits a moment for a writer that seals one batch, such as a console, or an orchestrator that declares a run.
    fn open_writer(&self, external: &[ExternalCheckpoint], blocks: &Ranges) -> Result<Writer> {
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match Writer::open_to_prune(&self.data, &self.keys, external, blocks) {
                Err(Error::Locked(_)) if Instant::now() < deadline => std::thread::sleep(LOCK_POLL),
                opened => return Ok(opened?),
            }
        }
    }

    pub(crate) fn check_is_writable(&self) -> Result<()> {
        ensure!(self.as_of.is_empty(), "nothing can be written with --as-of");
        ensure!(self.data.remote().is_none(), "{} is an archive, and can only be read", self.data.root().display());
        Ok(())
    }

    /// `None` if `serve` is not running.
    pub(crate) fn lease_over_socket(&self) -> Result<Option<Lease>> {
        Ok(socket_client::ask::<()>(&self.data, &Request::Lease)?.map(|((), connection)| Box::new(connection) as Lease))
    }
}

impl OpenLedger<'_> {
    /// Appends and commits a write. Returns `None`, and writes nothing, if a cursor no longer has its expected value.
    pub(crate) fn apply(&mut self, write: EncodedWrite) -> Result<Option<Committed>> {
        let EncodedWrite { blocks, cursors, step } = write;
        if !cursors.apply(&mut self.writer) {
            return Ok(None);
        }
        if let Some(Step::StageSnapshot { draft }) = &step {
            snapshot::stage(&self.home.data, *draft)?;
        }
        // Even an empty append would open a new segment after one that was ended.
        let first_seq = if blocks.is_empty() { 0 } else { self.writer.append(blocks)?.start };
        let checkpoint = match step {
            Some(Step::EndSegment) => self.writer.end_segment()?,
            _ => self.writer.commit()?,
        };
        Ok(Some(Committed { first_seq, checkpoint: checkpoint.clone() }))
    }

    /// Takes the ledger again, after its writer was released or has failed.
    pub(crate) fn reopen(&mut self) -> Result<()> {
        self.writer.release();
        self.writer = Writer::open(&self.home.data, &self.home.keys, &[])?;
        self.finish_interrupted()
    }

    /// Between commits, returns the ledger to `serve` for a moment so that collection can catch up.
    pub(crate) fn yield_to_serve(&mut self) -> Result<()> {
        if self.is_leased() { self.retake() } else { Ok(()) }
    }

    pub(crate) fn is_leased(&self) -> bool {
        self.lease.is_some()
    }

    /// Lets others write, until [`Self::retake`].
    pub(crate) fn release(&mut self) {
        self.writer.release();
        self.lease = None;
    }

    /// Releases the ledger and takes it again, from `serve` if that is running.
    pub(crate) fn retake(&mut self) -> Result<()> {
        self.release();
        self.lease = self.home.lease_over_socket()?;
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

    /// Replaces the signing key. Returns the new verifier key.
    pub fn rotate_key(&mut self) -> Result<VerifierKey> {
        self.writer.rotate_key()?;
        Ok(self.writer.keys().current().clone())
    }

    /// Releases the ledger, and only then asks the witnesses to cosign, so that they hold up no other writer.
    pub fn close(self) {
        let (home, progress) = (self.home, self.progress);
        drop(self);
        home.cosign(progress);
    }

    /// Appends records of one type. Returns the first one's `seq`.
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
    pub fn seal<R: Record + Serialize>(&mut self, class: Class, record: &R) -> Result<u64> {
        let seq = self.append(class, [record])?;
        self.writer.commit()?;
        Ok(seq)
    }
}
