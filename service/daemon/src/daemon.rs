//! What the jobs of one `serve` share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use tollbook_writer::{Home, Queue};

use crate::config::Config;

pub(crate) struct Daemon {
    pub home: Home,
    pub config: Config,
    pub queue: Queue,
    pub collection: Arc<tollbook_sources::Shared>,
    /// How many times retention has removed something. The archive job watches this count.
    pub prunings: AtomicU64,
}

impl Daemon {
    /// Runs a job that may block. A failure is logged, and shows in the status until the job next works.
    pub(crate) fn attempt<T>(&self, name: &str, job: impl FnOnce() -> Result<T>) -> Option<T> {
        let outcome = tokio::task::block_in_place(job).map_err(|cause| self.collection.describe(&cause));
        self.collection.status.update(|status| match &outcome {
            Ok(_) => status.failing.remove(name),
            Err(cause) => status.failing.insert(name.into(), cause.clone()),
        });
        outcome.inspect_err(|cause| tracing::error!(job = name, "{cause}")).ok()
    }
}
