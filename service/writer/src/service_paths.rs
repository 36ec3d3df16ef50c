//! The entries that the service adds to a data folder, beside those of [`DataDir`].

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tollbook_ledger::DataDir;
use tollbook_ledger::durable::{self, Access};
use tollbook_sources::kafka::PUBLISHED_NAME;

/// Held while the ledger is sent to an archive.
pub const ARCHIVE_LOCK: &str = "archive.lock";
/// The configuration, unless another is named.
pub const CONFIG: &str = "tollbook.toml";
/// A folder for each destination of reports and alerts.
pub const OUTBOX: &str = "outbox";
/// Starts the name of a report's copy in an outbox.
pub const REPORT_PREFIX: &str = "report.";
/// Starts the name of the file in an outbox that says why a report or a rule failed.
pub const FAILURE_PREFIX: &str = "failure.";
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

/// Locks a file, which is created if need be, until the result is dropped.
pub fn wait_for_lock(path: &Path) -> Result<File> {
    durable::create_dir(path.parent().unwrap_or(path), Access::Shared)?;
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path);
    file.and_then(|file| file.lock().map(|()| file)).with_context(|| format!("cannot lock {}", path.display()))
}

/// Removes everything that may quote events from every outbox. The messages are still sent, and say that the text is gone.
pub(crate) fn clear_outbox_text(data: &DataDir) -> Result<()> {
    for folder in durable::list(&data.root().join(OUTBOX))?.iter().filter(|path| path.is_dir()) {
        for path in durable::list(folder)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(REPORT_PREFIX) {
                durable::remove(&path)?;
            } else if name.starts_with(FAILURE_PREFIX) {
                match OpenOptions::new().write(true).truncate(true).open(&path).and_then(|file| file.sync_all()) {
                    Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                    emptied => emptied.with_context(|| format!("cannot empty {}", path.display()))?,
                }
            }
        }
    }
    Ok(())
}
