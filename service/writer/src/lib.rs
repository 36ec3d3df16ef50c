//! The one write path to a ledger, and the operations that use it.
//!
//! A [`Home`] is a data folder with its keys and settings. While `serve` runs, its sealer ([`run_sealer`]) is the only
//! thread that writes, and takes its work from one [`Queue`]. There are three ways in:
//!
//! - Sources submit events, which are committed in groups. The queue is their `Sink`.
//! - A [`Transaction`] reads and computes on its own thread and queues only its append. From another process it does so
//!   through the [`SocketServer`]. Collection never waits for one.
//! - [`Home::open`] leases the whole ledger, for the few commands that change its files or its keys.
//!
//! With no `serve`, a command opens the ledger itself and applies the same writes.

mod accesses;
mod archive;
mod change_set;
mod collectors;
pub mod exec;
mod findings;
mod home;
mod indicators;
pub mod ingest;
mod keys;
mod needed_runs;
mod new_findings;
mod open_ledger;
mod partition_handover;
mod permissions;
mod policy;
mod progress;
mod queue;
pub mod removal;
mod restore;
pub mod rule_cases;
mod run_summary;
mod runs;
mod sealer;
mod secrets;
mod selection;
pub mod service_paths;
mod settings;
mod snapshot;
mod socket_client;
mod socket_server;
mod successor_ledger;
mod suppressions;
mod transaction;
mod verify;

pub use archive::{check_unchanged, to_each_archive};
pub use change_set::LockScope;
pub use collectors::{CollectorStatus, collector_key, collector_statuses};
pub use findings::{Changes, Pass, Recorded};
pub use home::Home;
pub use indicators::{INDICATOR_RULE, ListChange};
pub use keys::registered_secrets;
pub use new_findings::{NewFindings, SERVE_SAVEPOINTS};
pub use open_ledger::OpenLedger;
pub use partition_handover::Handover;
pub use permissions::close_folder;
pub use progress::{Log, Progress, Silent, Unit};
pub use queue::{Jobs, Queue};
pub use restore::Restored;
pub use run_summary::RunSummary;
pub use sealer::{SealerLimits, run_sealer};
pub use secrets::SecretScan;
pub use selection::{events_where, records_of_run};
pub use settings::{ArchiveSettings, DetectSettings, SecretsSettings, Settings, SqlSettings};
pub use snapshot::Snapshotted;
pub use socket_server::SocketServer;
pub use successor_ledger::OldKeys;
pub use suppressions::{
    Lifting, ListedSuppression, Suppressed, SuppressionPreview, check_names, check_suppression, duplicate_of,
    hidden_by, list_suppressions,
};
pub use transaction::Transaction;
pub use verify::verify;
