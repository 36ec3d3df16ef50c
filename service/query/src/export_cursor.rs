//! The file in which `export --cursor` remembers how far a SIEM has been fed.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tollbook_ledger::Ledger;
use tollbook_ledger::durable::{self, Access};
use tollbook_report::ocsf::RecordKind;

const MAX_CURSOR_BYTES: u64 = 64 << 10;

/// A cursor file, which no other export can use until this is dropped.
pub struct ExportCursor<'p> {
    path: &'p Path,
    only: Option<RecordKind>,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Cursor {
    origin: String,
    only: Option<RecordKind>,
    next_seq: u64,
    /// When the record before `next_seq` was sealed. It distinguishes this ledger from another with the same origin.
    after: Option<jiff::Timestamp>,
}

impl<'p> ExportCursor<'p> {
    /// `only` is what the feed is limited to, which must stay the same from one export to the next.
    pub fn lock(path: &'p Path, only: Option<RecordKind>) -> Result<Self> {
        let lock = durable::lock(&path.with_added_extension("lock"));
        Ok(Self { path, only, _lock: lock.context("cannot lock the cursor; another export may have it")? })
    }

    /// The first record that has not been exported.
    pub fn next_seq(&self, ledger: &Ledger) -> Result<u64> {
        let Self { path, only, .. } = *self;
        if !durable::exists(path)? {
            return Ok(0);
        }
        let name = path.display();
        let saved: Cursor = serde_json::from_str(&durable::read_text(path, MAX_CURSOR_BYTES)?)
            .with_context(|| format!("{name} is not a cursor that `tollbook export` wrote"))?;
        let here = Cursor::at(ledger, saved.next_seq, only)?;
        ensure!(saved.origin == here.origin, "{name} is a cursor of the ledger {:?}, not of this one", saved.origin);
        ensure!(saved.only == only, "{name} was made with another --only; give each feed a cursor of its own");
        ensure!(
            saved.after == here.after,
            "{name} is past records that this ledger does not have; it may be an older copy, so run `tollbook verify`"
        );
        Ok(saved.next_seq)
    }

    /// Notes that all of `ledger` has been exported.
    pub fn advance(&self, ledger: &Ledger) -> Result<()> {
        let line = serde_json::to_string(&Cursor::at(ledger, ledger.record_count(), self.only)?)? + "\n";
        Ok(durable::replace(self.path, line.as_bytes(), Access::Shared)?)
    }
}

impl Cursor {
    fn at(ledger: &Ledger, next_seq: u64, only: Option<RecordKind>) -> Result<Self> {
        let before = next_seq.checked_sub(1).map_or(Ok(None), |last| ledger.block_with(last))?;
        let after = before.map(|block| block.header().time());
        Ok(Self { origin: ledger.origin().into(), only, next_seq, after })
    }
}
