//! Races with the writer. A snapshot or a removal can replace a file between a reader's loading the manifest and its
//! opening the file. Every reader reports that as [`Changed`], and whoever can start again on a new store retries here.

use tollbook_ledger::Error::Changed;

use crate::error::Error;

const ATTEMPTS: usize = 10;

/// An error that may be a race.
pub trait MaybeRace {
    /// Whether a file was replaced while it was being read, so that another attempt should succeed.
    fn is_race(&self) -> bool;
}

impl MaybeRace for Error {
    fn is_race(&self) -> bool {
        matches!(self, Self::Ledger(Changed))
    }
}

impl MaybeRace for anyhow::Error {
    fn is_race(&self) -> bool {
        self.downcast_ref().is_some_and(Error::is_race)
            || matches!(self.downcast_ref(), Some(Changed))
            || matches!(self.downcast_ref(), Some(tollbook_archive::Error::Ledger(Changed)))
    }
}

/// Repeats `attempt` while it loses a race, up to ten times. Its argument says whether this is the last time.
pub fn retry<T, E: MaybeRace>(mut attempt: impl FnMut(bool) -> Result<T, E>) -> Result<T, E> {
    let mut outcomes = (1..ATTEMPTS).map(|_| attempt(false));
    outcomes.find(|outcome| !outcome.as_ref().is_err_and(E::is_race)).unwrap_or_else(|| attempt(true))
}

/// As [`retry`], for a future.
pub async fn retry_async<T, E: MaybeRace, F: Future<Output = Result<T, E>>>(attempt: impl Fn() -> F) -> Result<T, E> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.is_race() => {}
            outcome => return outcome,
        }
    }
    attempt().await
}
