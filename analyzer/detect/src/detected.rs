//! What the rules found.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use tollbook_engine::findings::{FindingStore, Standing};
use tollbook_schemas::{Finding, Status};

use crate::rule::SECRET_SCAN;
use crate::rule_set::RuleSet;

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
    /// The ids of the findings whose subject is not an actor. Their wording and figures can change with every event.
    pub of_fleet: HashSet<String>,
}

impl Detected {
    /// `failure` is why some or all of the rule's findings are missing.
    pub(crate) fn add(&mut self, rule: &str, findings: Vec<Finding>, failure: Option<String>) {
        self.findings.extend(findings);
        match &failure {
            Some(cause) => self.broken.push(cause.clone()),
            None => self.ran.push(rule.into()),
        }
        self.outcomes.insert(rule.into(), failure);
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
    pub(crate) fn sort(&mut self) {
        let rank = |finding: &Finding| finding.details.get("rank").and_then(|rank| rank.as_u64());
        self.findings.sort_by_cached_key(|it| (std::cmp::Reverse(it.severity), rank(it), it.first_time, it.id.clone()));
    }
}
