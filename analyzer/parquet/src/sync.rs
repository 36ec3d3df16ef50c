//! Helpers for state that threads share.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::ThreadPool;

/// `OnceLock::get_or_try_init`, which is not stable. Two threads may both run `init`.
pub fn get_or_try_init<T, E>(cell: &OnceLock<T>, init: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
    cell.get().map_or_else(|| init().map(|value| cell.get_or_init(|| value)), Ok)
}

/// Locks a mutex, even if a thread panicked while holding it.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` with `threads` as its rayon pool. `None` means the global pool.
pub fn in_parallel<T: Send>(threads: Option<&ThreadPool>, work: impl FnOnce() -> T + Send) -> T {
    match threads {
        Some(threads) => threads.install(work),
        None => work(),
    }
}
