//! The entries that the service adds to a data folder, beside those of [`DataDir`].

use std::path::PathBuf;

use tollbook_ledger::DataDir;
use tollbook_sources::kafka::PUBLISHED_NAME;

/// Held while the ledger is sent to an archive.
pub const ARCHIVE_LOCK: &str = "archive.lock";
/// The configuration, unless another is named.
pub const CONFIG: &str = "tollbook.toml";
/// A folder for each destination of reports and alerts.
pub const OUTBOX: &str = "outbox";
/// A copy of an archive, until it has been verified.
pub const RESTORING: &str = "restoring";
/// The lock of reports, and the time at which each schedule began.
pub const SCHEDULES: &str = "schedules";
/// Held for as long as `serve` or `collect` runs.
pub const SERVE_LOCK: &str = "serve.lock";
/// Where other processes reach the writer's queue.
pub const SOCKET: &str = "serve.sock";

/// Every entry that Tollbook may make in the folder.
pub(crate) fn entries(data: &DataDir) -> Vec<PathBuf> {
    let names = [ARCHIVE_LOCK, CONFIG, OUTBOX, PUBLISHED_NAME, RESTORING, SCHEDULES, SERVE_LOCK, SOCKET];
    data.entries().chain(names.map(|name| data.root().join(name))).collect()
}
