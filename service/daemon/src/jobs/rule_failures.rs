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
    /// By the rule's id.
    failures: Mutex<HashMap<String, Failure>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    NewActors,
    WholeLedger,
}

#[derive(Default)]
struct Failure {
    /// Events before this `seq` may not have been evaluated, and later passes do not revisit them.
    unjudged_before: Option<u64>,
    fails_on_new_actors: bool,
    alerted: Option<Instant>,
}

impl RuleFailures {
    pub(super) fn new(daemon: &Arc<Daemon>) -> Result<Self> {
        let mut destinations = daemon.config.notify().destinations()?;
        destinations.retain(Destination::takes_alerts);
        Ok(Self { daemon: daemon.clone(), destinations, failures: Mutex::default() })
    }

    /// Each of `causes` names a file. They are reported until `serve` restarts.
    pub(super) fn note_unreadable(&self, causes: &[String]) {
        if !causes.is_empty() {
            self.report(UNREADABLE, &causes.join("; "), &mut Failure::default());
        }
    }

    pub(super) fn note(&self, detected: &Detected, reach: Reach) {
        let mut failures = locked(&self.failures);
        for (rule, cause) in &detected.outcomes {
            let failure = failures.entry(rule.clone()).or_default();
            if reach == Reach::NewActors {
                failure.fails_on_new_actors = cause.is_some();
            }
            if let Some(cause) = cause {
                failure.unjudged_before = failure.unjudged_before.max(Some(detected.as_of));
                self.report(rule, cause, failure);
            } else if reach == Reach::WholeLedger {
                failure.unjudged_before.take_if(|seq| *seq <= detected.as_of);
            }
            if failure.unjudged_before.is_none() && !failure.fails_on_new_actors {
                self.daemon.collection.status.set_failing(&job(rule), None);
            }
        }
    }

    fn report(&self, rule: &str, cause: &str, failure: &mut Failure) {
        let cause = self.daemon.collection.describe(&anyhow::Error::msg(cause.to_owned()));
        self.daemon.collection.status.set_failing(&job(rule), Some(cause.clone()));
        if failure.alerted.is_some_and(|last| last.elapsed() < REMIND_EVERY) {
            return;
        }
        failure.alerted = Some(Instant::now());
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
