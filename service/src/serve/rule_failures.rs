//! Telling of a rule that fails in `serve`: a line in `tollbook status` until it has caught up, and an alert.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tollbook_analyzer::detect::Detected;

use super::Shared;
use crate::delivery::{self, Courier, Destination, Failed};
use crate::locked;

const REMIND_EVERY: Duration = Duration::from_hours(24);
/// Stands for a rule's id where a file cannot be read, and so has none.
const UNREADABLE: &str = "(unreadable)";

pub(super) struct RuleFailures {
    shared: Arc<Shared>,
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
    /// The events before this `seq` may not have been judged. A later pass does not go back to them.
    unjudged_before: Option<u64>,
    fails_on_new_actors: bool,
    alerted: Option<Instant>,
}

impl RuleFailures {
    pub(super) fn new(shared: &Arc<Shared>) -> Result<Self> {
        let mut destinations = delivery::destinations(&shared.home.config)?;
        destinations.retain(Destination::takes_alerts);
        Ok(Self { shared: shared.clone(), destinations, failures: Mutex::default() })
    }

    /// `causes` each name a file. They stand until `serve` is started again.
    pub(super) fn note_unreadable(&self, causes: &[String]) {
        if !causes.is_empty() {
            self.tell(UNREADABLE, &causes.join("; "), &mut Failure::default());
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
                self.tell(rule, cause, failure);
            } else if reach == Reach::WholeLedger {
                failure.unjudged_before.take_if(|seq| *seq <= detected.as_of);
            }
            if failure.unjudged_before.is_none() && !failure.fails_on_new_actors {
                self.shared.collection.status.set_failing(&job(rule), None);
            }
        }
    }

    fn tell(&self, rule: &str, cause: &str, failure: &mut Failure) {
        let cause = self.shared.collection.describe(&anyhow::Error::msg(cause.to_owned()));
        self.shared.collection.status.set_failing(&job(rule), Some(cause.clone()));
        if failure.alerted.is_some_and(|last| last.elapsed() < REMIND_EVERY) {
            return;
        }
        failure.alerted = Some(Instant::now());
        let failed = Failed::rule(rule, Timestamp::now());
        for destination in &self.destinations {
            let raise = || Courier::new(&self.shared.home.data, destination).raise(&failed, &cause);
            if let Err(untold) = tokio::task::block_in_place(raise) {
                tracing::error!(destination = destination.name(), "cannot tell that a rule failed: {untold:#}");
            }
        }
    }
}

fn job(rule: &str) -> String {
    format!("rule {rule}")
}
