//! Compares a policy with past traffic: what to learn a policy from, what one would block, and which grants are unused.

mod findings;
mod grants;
mod judged;
mod replay;
mod repositories;
mod stretches;
mod tally;
mod usage;

use jiff::Timestamp;
use serde::Deserialize;
use tollbook_engine::{Engine, Parameter, Parameters, Period, Result};
use tollbook_policy::{AfterDenialLint, Request};
use tollbook_schemas::policy::{Effect, Rule};

pub use grants::{Grant, HOLDOUT, MIN_RUNS, Narrowing, ProposedChange};
pub use judged::JudgedTasks;
pub use replay::{Replay, Totals};
pub use tollbook_policy::learn::Offer;
pub use usage::{CleanTraffic, observe};

/// The traffic to consider: a period, and optionally one task.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub period: Period,
    pub task: Option<String>,
}

/// A row of `requests`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct RequestRow {
    pub time: Timestamp,
    pub host: Option<String>,
    pub dst_ip: Option<String>,
    pub dst_port: Option<u16>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub phase: Option<String>,
    pub task: Option<String>,
    pub run_id: Option<String>,
    pub verdict: Option<String>,
}

impl Selection {
    /// The newest policy's rules that can apply to this traffic, and have not expired.
    pub fn rules_in_force(&self, engine: &Engine, effect: Effect) -> Result<Vec<Rule>> {
        let mut rules = engine.store().policies()?.pop().map_or(Vec::new(), |sealed| sealed.version.policy.rules);
        rules.retain(|rule| {
            let is_for_task = rule.tasks.is_empty() || self.task.as_ref().is_none_or(|task| rule.tasks.contains(task));
            rule.effect == effect && is_for_task && rule.expires.is_none_or(|end| end > Timestamp::now())
        });
        Ok(rules)
    }

    /// `$since`, `$until`, `$task` and `$any_task`.
    fn parameters(&self) -> Parameters {
        let mut parameters = self.period.parameters();
        parameters.insert("any_task".into(), Parameter::Flag(self.task.is_none()));
        parameters.insert("task".into(), Parameter::Text(self.task.clone().unwrap_or_default()));
        parameters
    }
}

impl RequestRow {
    /// The request with this `seq`. `None` if that record is not a request.
    pub async fn at(engine: &Engine, seq: u64) -> Result<Option<Self>> {
        let seq = Parameter::Whole(seq.try_into().unwrap_or(i64::MAX));
        Ok(engine.rows("SELECT * FROM requests WHERE seq = $seq", &[("seq".into(), seq)].into()).await?.pop())
    }

    /// The request, in the form that a policy decides.
    pub fn request(&self) -> Request<'_> {
        Request {
            time: self.time,
            host: self.host.as_deref(),
            address: self.dst_ip.as_deref(),
            port: self.dst_port,
            method: self.method.as_deref(),
            path: self.path.as_deref(),
            phase: self.phase.as_deref(),
            task: self.task.as_deref(),
            run_id: self.run_id.as_deref(),
        }
    }
}

/// Passes `lint` every denial in the span of time that it asks about.
pub async fn show_denials(engine: &Engine, lint: &mut AfterDenialLint) -> Result<()> {
    let Some((since, until)) = lint.span() else { return Ok(()) };
    let sql = "SELECT * FROM requests WHERE verdict IN ('denied', 'would_deny') AND time >= $since AND time <= $until";
    let period = Period { since: Some(since), until: Some(until) };
    engine.each_row(sql, &period.parameters(), |denied: RequestRow| lint.see(&denied.request())).await
}
