//! Reporting a rule that fails in `serve`: an alert, and a line in `tollbook status` until the rule has caught up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tollbook_detect::Detected;
use tollbook_notify::{DeliveryWorker, Destination, Failed};
use tollbook_sources::locked;

use crate::daemon::Daemon;

const REMIND_EVERY: Duration = Duration::from_hours(24);
/// Used as the id of a rule whose file cannot be read.
const UNREADABLE: &str = "(unreadable)";

pub(super) struct RuleFailures {
    daemon: Arc<Daemon>,
    destinations: Vec<Destination>,
    /// When each rule's failure was last alerted, by its id.
    alerted: Mutex<HashMap<String, Instant>>,
}

impl RuleFailures {
    pub(super) fn new(daemon: &Arc<Daemon>) -> Result<Self> {
        let mut destinations = daemon.config.notify().destinations()?;
        destinations.retain(Destination::takes_alerts);
        Ok(Self { daemon: daemon.clone(), destinations, alerted: Mutex::default() })
    }

    /// Each of `causes` names a file. They are reported until `serve` restarts.
    pub(super) fn note_unreadable(&self, causes: &[String]) {
        if !causes.is_empty() {
            self.report(UNREADABLE, &causes.join("; "));
        }
    }

    pub(super) fn note(&self, detected: &Detected) {
        for (rule, cause) in &detected.outcomes {
            match cause {
                Some(cause) => self.report(rule, cause),
                None => self.daemon.collection.status.set_failing(&job(rule), None),
            }
        }
    }

    fn report(&self, rule: &str, cause: &str) {
        let cause = self.daemon.collection.describe(&anyhow::Error::msg(cause.to_owned()));
        self.daemon.collection.status.set_failing(&job(rule), Some(cause.clone()));
        if locked(&self.alerted).get(rule).is_some_and(|last| last.elapsed() < REMIND_EVERY) {
            return;
        }
        locked(&self.alerted).insert(rule.into(), Instant::now());
        let failed = Failed::rule(rule, Timestamp::now());
        for destination in &self.destinations {
            let queue_failure =
                || DeliveryWorker::new(&self.daemon.home.data, destination).queue_failure(&failed, &cause);
            if let Err(cause) = tokio::task::block_in_place(queue_failure) {
                tracing::error!(destination = destination.name(), "cannot report that a rule failed: {cause:#}");
            }
        }
    }
}

fn job(rule: &str) -> String {
    format!("rule {rule}")
}
