//! Running detections: SQL files whose rows are grouped into findings.

mod casebook;
mod cases;
mod grouping;
mod ids;
mod judgement;
mod overrides;
mod profile;
mod quota;
mod rule;
mod rule_rows;
mod triage;
mod watcher;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;

use arrow::array::RecordBatch;
use futures::{FutureExt, TryStreamExt};
use tollbook_schemas::Finding;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::store::Store;
pub use casebook::Casebook;
pub(crate) use casebook::Change;
pub use cases::{Standing, by_case, urgency};
use grouping::Grouping;
pub use ids::{case_id, finding_id};
pub use overrides::{Override, OverrideKind};
use quota::Quotas;
pub use rule::{Case, Rule, RuleSet, Watch};
use rule_rows::RuleRows;
pub use triage::{Decision, Skipped, TriagePlan, TriageRequest};
pub use watcher::Watcher;

/// The `rule` of the findings that `secrets scan` makes.
pub const SECRET_SCAN: &str = "secret_scan";

/// What the rules found, and which of them could not run.
#[derive(Default)]
pub struct Detected {
    /// The most severe first; then by `rank`, where a rule gives one; then the earliest.
    pub findings: Vec<Finding>,
    /// The ids of the rules that ran.
    pub ran: Vec<String>,
    /// Each names a file, a line where one is known, and the cause.
    pub broken: Vec<String>,
    /// Of the rules that were run, by id: why each failed, or `None` if it did not.
    pub outcomes: BTreeMap<String, Option<String>>,
    /// The first `seq` that the rules did not see.
    pub as_of: u64,
}

impl Detected {
    fn of(store: &Store) -> Self {
        Self { as_of: store.ledger().record_count(), ..Self::default() }
    }

    /// Gives whether the rule ran. One that is broken does not stop the others; data that cannot be read stops them all.
    fn add(&mut self, rule: &Rule, outcome: Result<Vec<Finding>>) -> Result<bool> {
        let has_run = outcome.is_ok();
        match outcome {
            Ok(findings) => {
                self.findings.extend(findings);
                self.outcomes.entry(rule.id.clone()).or_default();
            }
            Err(error @ (Error::Ledger(_) | Error::Unreachable(_))) => return Err(error),
            Err(error) => self.fail(rule, rule.blame(&error)),
        }
        Ok(has_run)
    }

    fn fail(&mut self, rule: &Rule, cause: String) {
        if self.outcomes.insert(rule.id.clone(), Some(cause.clone())).flatten().is_none() {
            self.broken.push(cause);
        }
    }

    /// Puts the findings in their order.
    pub fn sort(&mut self) {
        let rank = |finding: &Finding| finding.details.get("rank").and_then(|rank| rank.as_u64());
        self.findings.sort_by_cached_key(|it| (std::cmp::Reverse(it.severity), rank(it), it.first_time, it.id.clone()));
    }
}

/// Runs every rule over all the events.
pub async fn detect(engine: &Engine, rules: &RuleSet, rule_done: &(dyn Fn() + Sync)) -> Result<Detected> {
    let mut detected = Detected { broken: rules.broken.clone(), ..Detected::of(engine.store()) };
    let renumbered = engine.renumbered().await?;
    let engine = renumbered.as_ref().unwrap_or(engine);
    for rule in &rules.rules {
        if detected.add(rule, run(engine, rule).await)? {
            detected.ran.push(rule.id.clone());
        }
        rule_done();
    }
    detected.sort();
    Ok(detected)
}

pub async fn run(engine: &Engine, rule: &Rule) -> Result<Vec<Finding>> {
    run_where(engine, rule, Ok).await
}

async fn run_where(
    engine: &Engine,
    rule: &Rule,
    filter: impl Fn(RecordBatch) -> Result<RecordBatch>,
) -> Result<Vec<Finding>> {
    let find = async {
        let (table, store) = (engine.rereadable(&rule.sql, &rule.parameters).await?, engine.store());
        RuleRows::check(rule, &table.schema())?;
        let (mut quotas, mut rows) = (Quotas::new(rule), table.rows().await?);
        while let Some(batch) = rows.try_next().await? {
            quotas.add(&RuleRows::new(rule, filter(batch)?)?)?;
        }
        let origins = store.members().map(|member| member.ledger().origin()).collect();
        let mut grouping = Grouping::new(rule, quotas.finish(), store.casebook()?, origins);
        let mut rows = table.rows().await?;
        while let Some(batch) = rows.try_next().await? {
            grouping.add(&RuleRows::new(rule, filter(batch)?)?)?;
        }
        Ok(grouping.finish())
    };
    // A crash in one rule must not cost the others their findings.
    let crashed = |_| Err(Error::Invalid("the query engine crashed".into()));
    AssertUnwindSafe(find).catch_unwind().await.unwrap_or_else(crashed)
}
