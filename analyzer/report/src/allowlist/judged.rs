//! How much a lack of allowlist advice is worth.

use serde::Serialize;
use tollbook_detect::{Detected, RuleSet};
use tollbook_engine::{Engine, Parameter, Parameters, Period, Result};
use tollbook_queries::allowlist as sql;

use crate::rollups::{contacts_in, count};

const RULE: &str = "broad_allowlist";

/// The tasks whose grants `broad_allowlist` had enough runs to judge.
#[derive(Serialize)]
pub struct JudgedTasks {
    pub count: u64,
    /// How many runs a task needs.
    pub min_runs: i64,
}

impl JudgedTasks {
    /// `None` if the rule did not run, or there is no policy.
    pub(crate) async fn of(engine: &Engine, rules: &RuleSet, detected: &Detected) -> Result<Option<Self>> {
        if !detected.ran.iter().any(|id| id == RULE) || engine.store().policies()?.is_empty() {
            return Ok(None);
        }
        let min_runs = match rules.get(RULE).ok().and_then(|rule| rule.parameters.get("min_runs")) {
            Some(Parameter::Whole(runs)) => *runs,
            _ => 1,
        };
        let window: Option<Period> =
            engine.rows("SELECT window_start AS since FROM usage_window", &Parameters::new()).await?.pop();
        let recent = contacts_in(engine, window.unwrap_or_default()).await?;
        let parameters = [("min_runs".into(), Parameter::Whole(min_runs))].into();
        Ok(Some(Self { count: count(&recent, sql::JUDGED_TASKS, &parameters).await?, min_runs }))
    }
}
