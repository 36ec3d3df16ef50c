//! Sending the ledger to its archives, and applying removals to them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use tollbook_archive::{Address, ArchiveSummary, Cleanup};
use tollbook_engine::races;
use tollbook_ledger::{Ledger, SignedCheckpoint};
use tollbook_text::counted;

use crate::change_set::{LockScope, Step};
use crate::home::Home;
use crate::progress::{Progress, Unit};
use crate::queue::Queue;
use crate::service_paths::{self, wait_for_lock};
use crate::transaction::Transaction;

/// The cursor that lists every address this ledger was sent to, so that an erasure finds them even if the configuration changes.
const ADDRESSES: &str = "ledger/archives";

impl Home {
    /// The configured address, and all that the ledger has been archived to.
    pub fn archives(&self) -> Result<BTreeSet<Address>> {
        let known = Ledger::open(&self.data)?.cursors()?.remove(ADDRESSES).map(serde_json::from_value).transpose()?;
        let mut addresses: BTreeSet<Address> = known.unwrap_or_default();
        addresses.extend(self.settings.archive.iter().map(|settings| settings.to.clone()));
        Ok(addresses)
    }

    /// Sends all that is sealed, and deletes what the archive no longer needs.
    pub fn archive(&self, address: &Address, progress: &dyn Progress) -> Result<ArchiveSummary> {
        self.archive_with(None, address, Cleanup::All, progress)
    }

    /// `queue` is given inside `serve`.
    pub fn archive_with(
        &self,
        queue: Option<&Queue>,
        address: &Address,
        sweep: Cleanup,
        progress: &dyn Progress,
    ) -> Result<ArchiveSummary> {
        // Without this lock, erased text could be uploaded after the erasure had swept the archive.
        let _one_at_a_time = wait_for_lock(&self.data.root().join(service_paths::ARCHIVE_LOCK))?;
        tollbook_archive::check(address, &Ledger::open(&self.data)?)?;
        progress.start("archive", None, Unit::Bytes);
        let done = races::retry(|_| -> Result<_> {
            let checkpoint = Transaction::begin(self, queue, LockScope::Records, progress)?.end_for_archive(address)?;
            let ledger = Ledger::open_at(&self.data, checkpoint).map_err(tollbook_archive::Error::from)?;
            Ok(tollbook_archive::archive(&ledger, address, sweep, &|bytes| progress.advance(bytes))?)
        })?;
        self.warn_of_faults(&done, progress);
        Ok(done)
    }

    fn warn_of_faults(&self, done: &ArchiveSummary, progress: &dyn Progress) {
        if !done.missing.is_empty() && self.data.snapshots().exists() {
            let files = counted(done.missing.len() as u64, "snapshot file");
            progress.warn(&format!(
                "{files} could not be read, so the archive has no snapshot; run `tollbook snapshot --repair`, and archive again"
            ));
        }
        done.resent
            .iter()
            .for_each(|url| progress.warn(&format!("{url} had gone from the bucket, and was sent again")));
        if done.cleanup.may_hide_versions {
            progress.warn("the bucket will not list versions, so hidden ones may remain; allow s3:ListBucketVersions");
        }
    }
}

/// Calls `send` for each address, even if one fails, and reports all the failures.
pub fn to_each_archive<'a>(
    addresses: impl IntoIterator<Item = &'a Address>,
    mut send: impl FnMut(&Address) -> Result<()>,
) -> Result<()> {
    let mut failures: Vec<_> = addresses.into_iter().filter_map(|address| send(address).err()).collect();
    let Some(last) = failures.pop() else { return Ok(()) };
    Err(failures.into_iter().rfold(last, |later, earlier| later.context(format!("{earlier:#}; also"))))
}

/// Fails as damage if objects in the archive were overwritten.
pub fn check_unchanged(done: &ArchiveSummary) -> Result<()> {
    let Some(first) = done.changed.first() else { return Ok(()) };
    let objects = counted(done.changed.len() as u64, "object");
    let cause = format!("someone has written over {objects}, such as {first}; archive to a new address");
    Err(tollbook_ledger::Error::Damaged(cause).into())
}

impl Transaction<'_> {
    fn end_for_archive(&mut self, address: &Address) -> Result<SignedCheckpoint> {
        let mut addresses = self.archived_to()?;
        if addresses.insert(address.clone()) {
            self.set_cursor(ADDRESSES.into(), &addresses);
        }
        self.pending.step = Some(Step::EndSegment);
        Ok(self.commit()?.checkpoint)
    }

    /// Stops applying removals to this archive. Nothing there is deleted.
    pub fn forget_archive(&mut self, address: &Address) -> Result<()> {
        let is_configured = self.home.settings.archive.as_ref().is_some_and(|settings| settings.to == *address);
        ensure!(!is_configured, "{address} is `to` under [archive]; take it out of the configuration first");
        let mut addresses = self.archived_to()?;
        ensure!(addresses.remove(address), "this ledger has not been archived to {address}");
        self.set_cursor(ADDRESSES.into(), &addresses);
        self.commit().map(drop)
    }

    fn archived_to(&mut self) -> Result<BTreeSet<Address>> {
        Ok(self.cursor(ADDRESSES)?.unwrap_or_default())
    }
}
