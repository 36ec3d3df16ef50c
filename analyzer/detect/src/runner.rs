//! Running rules over all events.

use std::collections::{BTreeMap, HashSet};
use std::panic::AssertUnwindSafe;

use arrow::array::RecordBatch;
use futures::{FutureExt, TryStreamExt};
use jiff::Timestamp;
use tollbook_engine::findings::{FindingStore, Standing};
use tollbook_engine::{Engine, Error, Result, Store};
use tollbook_schemas::{Finding, Status};

use crate::grouping::Grouping;
use crate::quota::Quotas;
use crate::rule::{Rule, RuleSet, SECRET_SCAN};
use crate::rule_rows::RuleRows;

/// What the rules found, and which of them could not run.
#[derive(Default)]
pub struct Detected {
    /// The most severe first; then by `rank`, where a rule gives one; then the earliest.
    pub findings: Vec<Finding>,
    /// The ids of the rules that ran.
    pub ran: Vec<String>,
    /// The rules that failed, each as `file:line: cause`.
    pub broken: Vec<String>,
    /// For each rule that was tried, why it failed, or `None` if it succeeded.
    pub outcomes: BTreeMap<String, Option<String>>,
    /// The first `seq` that the rules did not see.
    pub as_of: u64,
}

impl Detected {
    pub(crate) fn of(store: &Store) -> Self {
        Self { as_of: store.ledger().record_count(), ..Self::default() }
    }

    /// Returns whether the rule ran. A broken rule does not stop the others, but unreadable data stops them all.
    pub(crate) fn add(&mut self, rule: &Rule, outcome: Result<Vec<Finding>>) -> Result<bool> {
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

    pub(crate) fn fail(&mut self, rule: &Rule, cause: String) {
        if self.outcomes.insert(rule.id.clone(), Some(cause.clone())).flatten().is_none() {
            self.broken.push(cause);
        }
    }

    /// The findings just made, and the recorded ones that stay although no rule made them now: those that an analyst has taken
    /// up, those of a secret scan, and those of a rule that could not run.
    pub fn current_findings<'b>(
        &'b self,
        store: &'b FindingStore,
        rules: &RuleSet,
        now: Timestamp,
    ) -> Vec<Standing<'b>> {
        let made: HashSet<&str> = self.findings.iter().map(|it| it.id.as_str()).collect();
        let is_kept = |Standing { finding, status, .. }: &Standing| match self.outcomes.get(&finding.rule) {
            Some(None) => matches!(status, Status::Acknowledged | Status::Confirmed),
            Some(Some(_failure)) => status.needs_attention(),
            None if rules.is_off(&finding.rule) => false,
            // A file that failed to load has no id, so any missing rule may be that one.
            None => finding.rule == SECRET_SCAN || (!rules.broken.is_empty() && status.needs_attention()),
        };
        let recorded = store.findings().filter(|it| !made.contains(it.id.as_str())).map(|it| store.standing(it, now));
        recorded.filter(is_kept).chain(self.findings.iter().map(|it| store.standing_of_fresh(it, now))).collect()
    }

    /// Sorts the findings, the most severe first.
    pub fn sort(&mut self) {
        let rank = |finding: &Finding| finding.details.get("rank").and_then(|rank| rank.as_u64());
        self.findings.sort_by_cached_key(|it| (std::cmp::Reverse(it.severity), rank(it), it.first_time, it.id.clone()));
    }
}

/// Runs every rule over all the events.
pub async fn detect(engine: &Engine, rules: &RuleSet, rule_done: &(dyn Fn() + Sync)) -> Result<Detected> {
    let mut detected = Detected { broken: rules.broken.clone(), ..Detected::of(engine.store()) };
    let renumbered = engine.with_unique_seqs().await?;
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

/// Runs one rule over all the events.
pub async fn run(engine: &Engine, rule: &Rule) -> Result<Vec<Finding>> {
    run_where(engine, rule, Ok).await
}

pub(crate) async fn run_where(
    engine: &Engine,
    rule: &Rule,
    filter: impl Fn(RecordBatch) -> Result<RecordBatch>,
) -> Result<Vec<Finding>> {
    let find = async {
        let (table, store) = (engine.run_once(&rule.sql, &rule.parameters).await?, engine.store());
        RuleRows::check(rule, &table.schema())?;
        let (mut quotas, mut rows) = (Quotas::new(rule), table.rows().await?);
        while let Some(batch) = rows.try_next().await? {
            quotas.add(&RuleRows::new(rule, filter(batch)?)?)?;
        }
        let origins = store.members().map(|member| member.ledger().origin()).collect();
        let mut grouping = Grouping::new(rule, quotas.finish(), store.findings()?, origins);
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
