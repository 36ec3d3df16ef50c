//! Everything that writes to a Tollbook ledger.

mod accounts;
pub mod archive;
mod config;
pub mod console;
mod continuing;
pub mod delivery;
mod desk;
mod evidence;
pub mod exec;
mod findings;
mod home;
pub mod ingest;
pub mod kafka;
mod keys;
mod new_findings;
mod open_ledger;
mod permissions;
mod policy;
mod postgres;
mod progress;
mod queue;
pub mod removal;
pub mod reporting;
mod restore;
pub mod rule_cases;
mod runs;
mod secrets;
mod sensing;
pub mod serve;
mod session;
mod snapshot;
mod socket;
mod verify;
mod write;

pub use config::Config;
pub use continuing::OldKeys;
pub use findings::{Recorded, check_suppression};
pub use home::Home;
pub use new_findings::NewFindings;
pub use open_ledger::OpenLedger;
pub use progress::{Progress, Silent, Unit};
pub use queue::Queue;
pub use restore::Restored;
pub use secrets::{SecretScan, registered_secrets};
pub use session::Session;
pub use snapshot::Snapshotted;
pub use verify::verify;

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
