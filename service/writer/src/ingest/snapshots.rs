//! Writing ingested events to Parquet from the rows in hand: a few files at a time, and the rest at the end.

use std::sync::Arc;

use anyhow::Result;
use tollbook_engine::Follower;
use tollbook_engine::snapshot::{EncodedEvents, FILE_ROWS, HeldRows};

use crate::change_set::LockScope;
use crate::open_ledger::OpenLedger;
use crate::progress::{Progress, Unit};
use crate::snapshot::{self, Purpose, Snapshotted};
use crate::transaction::Transaction;

/// A file ends with the block that fills it, so it can have this many more events.
const EXTRA_ROWS: u64 = 8192;
/// The files of one round are written in parallel.
const FILES_AT_ONCE: std::ops::RangeInclusive<usize> = 2..=8;
/// Run records that come after their events make earlier files stale. After this many rounds that had to rewrite more than
/// they added, all further writing waits for the end.
const MAX_WASTEFUL_ROUNDS: u32 = 2;

/// The snapshots of one `ingest`.
#[derive(Default)]
pub(super) struct Rounds {
    held: HeldRows,
    /// The events that the next round would write.
    pending: u64,
    wasteful: u32,
    /// With it, a round reads only the records since the last.
    follower: Option<Arc<Follower>>,
}

/// Leaves the progress of `ingest` on show.
struct OnlyWarnings<'p>(&'p dyn Progress);

impl Rounds {
    /// Whether rows are still worth holding.
    pub(super) fn holds_rows(&self) -> bool {
        self.wasteful < MAX_WASTEFUL_ROUNDS
    }

    /// `count` events were appended. `rows` has the `seq` of the first, and their rows.
    pub(super) fn add(&mut self, count: u64, rows: Option<(u64, EncodedEvents)>) {
        self.pending += count;
        rows.into_iter().for_each(|(first_seq, rows)| self.held.add(first_seq, rows));
    }

    pub(super) fn is_due(&self) -> bool {
        let files = rayon::current_num_threads().clamp(*FILES_AT_ONCE.start(), *FILES_AT_ONCE.end());
        self.holds_rows() && self.pending >= files as u64 * (FILE_ROWS + EXTRA_ROWS)
    }
}

impl OpenLedger<'_> {
    /// Snapshots what is committed, and leaves the ledger ready for more. If that fails, the last round tries again.
    pub(super) fn snapshot_round(&mut self, rounds: &mut Rounds) -> Result<()> {
        if rounds.follower.is_none() {
            rounds.follower = Follower::of(&self.home.data, || ()).ok();
        }
        let is_leased = self.is_leased();
        let done = self.snapshot_held(&std::mem::take(&mut rounds.held), &OnlyWarnings(self.progress));
        match &done {
            Ok(done) => {
                rounds.wasteful += u32::from(done.written > 2 * rounds.pending);
                rounds.pending = done.unmerged;
            }
            Err(_) => rounds.wasteful = MAX_WASTEFUL_ROUNDS,
        }
        // The write that failed may have been the manifest's, which stops the writer.
        if is_leased || done.is_err() { self.retake() } else { Ok(()) }
    }

    /// The events are committed whatever happens here, so a failure is only a warning. Nothing more can be written afterwards.
    pub(super) fn snapshot_rest(&mut self, rounds: Rounds) {
        if let Err(cause) = self.snapshot_held(&rounds.held, self.progress) {
            self.progress.warn(&format!(
                "the events are sealed, but queries will be slower until `tollbook snapshot` succeeds: {cause:#}"
            ));
        }
    }

    /// Beside `serve`, the ledger is given back first, so that collection need not wait.
    fn snapshot_held(&mut self, held: &HeldRows, progress: &dyn Progress) -> Result<Snapshotted> {
        let (home, purpose) = (self.home, Purpose::Ingest(held));
        if self.is_leased() {
            self.release();
            return Transaction::begin(home, None, LockScope::Snapshots, progress)?.snapshot_for(purpose);
        }
        snapshot::refresh(&home.data, purpose, progress, |write| self.apply(write.encode()?).map(drop))
    }
}

impl Progress for OnlyWarnings<'_> {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) {}

    fn advance(&self, _: u64) {}

    fn warn(&self, message: &str) {
        self.0.warn(message);
    }
}
