//! Sealing who asked the console or the SQL endpoint for data.

use std::sync::Arc;

use anyhow::Result;
use nix::unistd::{AccessFlags, access};
use tollbook_ledger::Ledger;
use tollbook_schemas::Access;
use tollbook_secrets::Masked;
use tollbook_sources::Sink;

use crate::change_set::LockScope;
use crate::home::Home;
use crate::progress::Log;
use crate::queue::Queue;
use crate::transaction::Transaction;

impl Home {
    /// Whether this process could write here, and this is the folder that its keys last wrote. To write to a copy would fork the ledger.
    pub fn is_writable_original(&self) -> bool {
        !self.data.is_read_only_copy()
            && access(&self.data.ledger(), AccessFlags::W_OK).is_ok()
            && Ledger::open(&self.data).is_ok_and(|ledger| self.keys.last_wrote(&ledger))
    }

    /// Masks the records and commits them together. `queue` is given inside `serve`.
    pub fn seal_accesses(&self, queue: Option<&Queue>, mut accesses: Vec<Access>) -> Result<()> {
        let scanner = queue.map_or_else(|| self.scanner().map(Arc::new), |queue| Ok(queue.scanner()))?;
        for text in accesses.iter_mut().flat_map(|it| it.parameters.iter_mut().chain([&mut it.request])) {
            // Nothing is cut off, or a long comment could hide the query behind it.
            *text = Masked::new(text, &scanner.scan(text, None), text.len()).text.into_owned();
        }
        let mut transaction = Transaction::begin(self, queue, LockScope::Nothing, &Log)?;
        transaction.pending.add(&accesses)?;
        transaction.commit()?;
        // `serve` has a job that gets cosignatures.
        if queue.is_none() {
            transaction.close();
        }
        Ok(())
    }
}
