//! Reads a Tollbook ledger: snapshots, SQL, detections, policy and reports.
//!
//! Nothing here writes to a ledger. What should be recorded is returned for the caller to append.

pub mod allowlist;
mod attribution;
mod clock;
#[cfg_attr(not(feature = "ballista"), path = "cluster/absent.rs")]
pub mod cluster;
pub mod detect;
pub mod engine;
mod error;
mod events_table;
mod functions;
mod hunt;
mod limits;
mod memory;
pub mod ocsf;
mod output;
mod pinned;
pub mod report;
mod rows;
pub mod snapshot;
mod sql_file;
mod statement;
mod store;
mod tables;

pub use attribution::{Attribution, Run, Runs};
pub use engine::{Engine, Options};
pub use error::{Error, Result};
pub use functions::{FunctionDoc, format_bytes, function_docs, shell_quote};
pub use hunt::Hunt;
pub use limits::Allowance;
pub use sql_file::Setting;
pub use statement::{Parameter, Parameters};
pub use store::{Check, Follower, SealedPolicy, Store};
pub use tables::{TableDescription, column_names, table_names};

/// A query's result, as it is computed.
pub type Rows = datafusion::execution::SendableRecordBatchStream;

fn at_first_need<T>(cell: &std::sync::OnceLock<T>, read: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| read().map(|value| cell.get_or_init(|| value)), Ok)
}

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
