//! Choosing the findings of a list.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::Deserialize;
use tollbook_engine::{Engine, Parameter, Period, Result};
use tollbook_schemas::{Finding, Severity, Status};

use super::HostFindings;

/// A finding must match every part that is set.
#[derive(Default)]
pub struct FindingFilter {
    pub status: StatusFilter,
    pub severities: Option<RangeInclusive<Severity>>,
    pub rule: Option<String>,
    pub task: Option<String>,
    pub host: Option<HostFindings>,
    /// The ids of runs or sessions, as from [`runs_of_person`].
    pub actors: Option<HashSet<String>>,
    pub period: Period,
}

#[derive(Clone, Copy, Default)]
pub enum StatusFilter {
    /// Open, acknowledged or confirmed.
    #[default]
    NeedsAttention,
    Only(Status),
    Any,
}

impl FindingFilter {
    pub fn passes(&self, finding: &Finding, status: Status) -> bool {
        self.status.passes(status)
            && self.severities.as_ref().is_none_or(|severities| severities.contains(&finding.severity))
            && self.rule.as_ref().is_none_or(|rule| finding.rule == *rule)
            && (self.task.is_none() || finding.task == self.task)
            && self.host.as_ref().is_none_or(|host| host.has(finding))
            && self.actors.as_ref().is_none_or(|ids| finding.actor.as_ref().is_some_and(|id| ids.contains(id)))
            && self.period.overlaps(finding)
    }
}

impl StatusFilter {
    pub fn passes(self, status: Status) -> bool {
        match self {
            Self::NeedsAttention => status.needs_attention(),
            Self::Only(wanted) => status == wanted,
            Self::Any => true,
        }
    }
}

impl FromStr for StatusFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "any" {
            Ok(Self::Any)
        } else {
            text.parse().map(Self::Only).map_err(|cause| format!("{cause}, or any"))
        }
    }
}

/// The ids of the runs that a person started.
pub async fn runs_of_person(engine: &Engine, person: &str) -> Result<HashSet<String>> {
    #[derive(Deserialize)]
    struct Run {
        run_id: String,
    }
    let person = [("person".to_owned(), Parameter::Text(person.into()))].into();
    let runs: Vec<Run> = engine.rows("SELECT run_id FROM declared_runs WHERE person = $person", &person).await?;
    Ok(runs.into_iter().map(|run| run.run_id).collect())
}
