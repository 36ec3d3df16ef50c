//! What changed in a period, such as since yesterday.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tollbook_engine::findings::FindingStore;
use tollbook_engine::{Engine, Error, Parameter, Period, Result};
use tollbook_queries::console::SPAN;
use tollbook_queries::questions::{NEW_HOSTS, NEW_RUN_ATTRIBUTES, PERIOD_TOTALS, SOURCE_CHANGES};
use tollbook_schemas::Finding;

use super::Top;
use super::decisions::{Decision, decisions_in};
use crate::rollups::{contacts_in, with_runs_of};

/// A period's traffic beside that of the one before, what first appeared in it, and what people decided.
#[derive(Serialize)]
pub struct Changes {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The time of the ledger's newest event, which explains an empty period.
    pub newest_event: Option<Timestamp>,
    pub traffic: Totals,
    /// In as long a time before `since`.
    pub traffic_before: Totals,
    /// Those that were sent most come first.
    pub new_hosts: Top<NewHost>,
    pub newcomers: Top<Newcomer>,
    pub sources: Vec<SourceChange>,
    pub decisions: Vec<Decision>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    pub runs: u64,
    pub sessions: u64,
    pub hosts: u64,
    pub requests: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
}

/// A name that nothing had contacted before.
#[derive(Serialize, Deserialize)]
pub struct NewHost {
    pub host: String,
    pub first_seen: Timestamp,
    pub first_run: String,
    /// Those of `first_run`.
    pub person: Option<String>,
    pub task: Option<String>,
    pub runs: u64,
    pub requests: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
}

/// A person, task or repository with its first run.
#[derive(Serialize, Deserialize)]
pub struct Newcomer {
    pub kind: String,
    pub name: String,
    pub first_seen: Timestamp,
}

/// A source that sent events in the period and not in the one before, or the reverse.
#[derive(Serialize, Deserialize)]
pub struct SourceChange {
    pub source: String,
    pub has_stopped: bool,
    pub last_event: Timestamp,
}

/// Tells which findings changed in a period.
#[derive(Clone, Copy)]
pub struct FindingChanges<'a> {
    pub recorded: &'a FindingStore,
    pub period: Period,
}

impl Changes {
    /// By default the period ends now, and lasts 24 hours. Each list of hosts or names has at most `limit` rows.
    pub async fn of(engine: &Engine, asked: Period, limit: usize) -> Result<Self> {
        let until = asked.until.unwrap_or_else(Timestamp::now);
        let since = asked.since.unwrap_or(until - SignedDuration::from_hours(24));
        if since >= until {
            return Err(Error::Invalid(format!("the period must start before it ends, at {until:.0}")));
        }
        let period = Period { since: Some(since), until: Some(until) };
        let before =
            since.checked_sub(until.duration_since(since)).unwrap_or(Timestamp::MIN).max(Timestamp::UNIX_EPOCH);
        let mut parameters = period.parameters();
        parameters.insert("before".into(), Parameter::time(before));
        let earlier = contacts_in(engine, Period { since: Some(before), until: Some(since) }).await?;
        let within = with_runs_of(&contacts_in(engine, period).await?, period).await?;
        Ok(Self {
            since,
            until,
            newest_event: engine.rows::<Period>(SPAN, &parameters).await?.pop().and_then(|events| events.until),
            traffic: within.rows(PERIOD_TOTALS, &parameters).await?.pop().unwrap_or_default(),
            traffic_before: earlier.rows(PERIOD_TOTALS, &parameters).await?.pop().unwrap_or_default(),
            new_hosts: Top::of(&within, NEW_HOSTS, &parameters, limit).await?,
            newcomers: Top::of(engine, NEW_RUN_ATTRIBUTES, &parameters, limit).await?,
            sources: engine.rows(SOURCE_CHANGES, &parameters).await?,
            decisions: decisions_in(engine.store(), period)?,
        })
    }

    pub fn period(&self) -> Period {
        Period { since: Some(self.since), until: Some(self.until) }
    }
}

impl FindingChanges<'_> {
    /// It began in the period, or it was first recorded then, as after a late log or with a new rule.
    pub fn is_new(self, finding: &Finding) -> bool {
        let times = [Some(finding.first_time), self.recorded.first_sealed(&finding.id)];
        times.into_iter().flatten().any(|time| self.period.contains(time))
    }

    /// It is an older one about a run, with events in the period. Advice on the allowlist always has recent events.
    pub fn has_continued(self, finding: &Finding) -> bool {
        !self.is_new(finding) && finding.actor.is_some() && self.period.overlaps(finding)
    }
}
