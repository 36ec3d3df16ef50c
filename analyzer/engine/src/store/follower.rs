//! Keeping up with a ledger that grows, for a process that reads it again and again.

use std::sync::{Arc, Mutex, Weak};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tollbook_ledger::DataDir;

use super::{Kept, Store};
use crate::error::{Error, Result};
use crate::sync::locked;

/// A process needs one for a ledger, however many of its parts read that.
static FOLLOWERS: Mutex<Vec<Weak<Follower>>> = Mutex::new(Vec::new());

/// For as long as one is held, [`Store::latest`] reads only what is new.
pub struct Follower {
    dir: DataDir,
    threads: Arc<ThreadPool>,
    newest: Mutex<Option<Store>>,
}

impl Follower {
    /// Each thread that it starts calls `prepare_thread` first.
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

    /// All that is committed. Its runs and notes have been read, so that the next can carry on from them.
    pub fn store(&self) -> Result<Store> {
        let mut newest = locked(&self.newest);
        loop {
            let earlier = newest.take();
            match self.read(earlier) {
                Err(error) if error.is_race() => {}
                store => return Ok(newest.insert(store?).clone()),
            }
        }
    }

    fn read(&self, earlier: Option<Store>) -> Result<Store> {
        let store = match earlier.map(Store::caught_up).transpose()?.flatten() {
            Some(store) => store,
            None => Store::keeping(&self.dir, Kept { threads: Some(self.threads.clone()), ..Kept::default() })?,
        };
        store.context()?;
        store.findings()?;
        store.history()?;
        Ok(store)
    }
}
