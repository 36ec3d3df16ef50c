//! Follows a growing ledger, for a process that reads it repeatedly.

use std::sync::{Arc, Mutex, Weak};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tollbook_ledger::{DataDir, SignedCheckpoint};

use super::{Caches, Store};
use crate::error::{Error, Result};
use crate::races;
use crate::sync::locked;

/// All parts of a process share one follower for each ledger.
static FOLLOWERS: Mutex<Vec<Weak<Follower>>> = Mutex::new(Vec::new());

/// While a follower is held, [`Store::latest`] reads only the new records.
pub struct Follower {
    dir: DataDir,
    threads: Arc<ThreadPool>,
    /// Empty, or the checkpoint at which its stores stay.
    as_of: Vec<SignedCheckpoint>,
    newest: Mutex<Option<Store>>,
}

impl Follower {
    /// The process's follower for `dir`, started if there is none. Each of its threads first calls `prepare_thread`.
    pub fn of(dir: &DataDir, prepare_thread: fn()) -> Result<Arc<Self>> {
        if let Some(follower) = Self::existing(dir) {
            return Ok(follower);
        }
        let follower = Self::private(dir, &[], prepare_thread)?;
        locked(&FOLLOWERS).push(Arc::downgrade(&follower));
        Ok(follower)
    }

    /// A follower that no other part of the process uses. If `as_of` has a checkpoint, it follows only snapshots and removals.
    pub fn private(dir: &DataDir, as_of: &[SignedCheckpoint], prepare_thread: fn()) -> Result<Arc<Self>> {
        let threads = ThreadPoolBuilder::new().start_handler(move |_| prepare_thread()).build();
        let threads = threads.map_err(|cause| Error::Invalid(format!("cannot start a thread: {cause}")))?;
        Ok(Arc::new(Self { dir: dir.clone(), threads: threads.into(), as_of: as_of.into(), newest: Mutex::default() }))
    }

    pub(super) fn existing(dir: &DataDir) -> Option<Arc<Self>> {
        locked(&FOLLOWERS).iter().filter_map(Weak::upgrade).find(|follower| follower.dir.root() == dir.root())
    }

    /// A store of everything committed. Its runs, findings and policies are loaded, so the next call can extend them.
    pub fn store(&self) -> Result<Store> {
        let mut newest = locked(&self.newest);
        let store = races::retry(|_| self.read(newest.take()))?;
        Ok(newest.insert(store).clone())
    }

    fn read(&self, earlier: Option<Store>) -> Result<Store> {
        let store = match earlier.map(Store::caught_up).transpose()?.flatten() {
            Some(store) => store,
            None => Store::open_with(&self.dir, Caches { threads: Some(self.threads.clone()), ..Caches::default() })?
                .as_of_own(&self.as_of)?,
        };
        store.own_runs()?;
        store.findings()?;
        store.history()?;
        Ok(store)
    }
}
