//! Helpers for state that threads share.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// `OnceLock::get_or_try_init`, which is not stable. Two threads may both run `init`.
pub(crate) fn get_or_try_init<T, E>(cell: &OnceLock<T>, init: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
    cell.get().map_or_else(|| init().map(|value| cell.get_or_init(|| value)), Ok)
}

/// Locks a mutex, even if a thread panicked while holding it.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
