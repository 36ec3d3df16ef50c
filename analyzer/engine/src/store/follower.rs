//! Follows a growing ledger, for a process that reads it repeatedly.

use std::sync::{Arc, Mutex, Weak};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tollbook_ledger::DataDir;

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
    newest: Mutex<Option<Store>>,
}

impl Follower {
    /// The process's follower for `dir`, started if there is none. Each of its threads first calls `prepare_thread`.
    pub fn of(dir: &DataDir, prepare_thread: fn()) -> Result<Arc<Self>> {
        if let Some(follower) = Self::existing(dir) {
            return Ok(follower);
        }
        let threads = ThreadPoolBuilder::new().start_handler(move |_| prepare_thread()).build();
        let threads = threads.map_err(|cause| Error::Invalid(format!("cannot start a thread: {cause}")))?;
        let follower = Arc::new(Self { dir: dir.clone(), threads: threads.into(), newest: Mutex::default() });
        locked(&FOLLOWERS).push(Arc::downgrade(&follower));
        Ok(follower)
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
            None => Store::open_with(&self.dir, Caches { threads: Some(self.threads.clone()), ..Caches::default() })?,
        };
        store.own_runs()?;
        store.findings()?;
        store.history()?;
        Ok(store)
    }
}
