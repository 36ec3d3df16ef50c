//! Compares what a task is granted with what it used, and proposes narrower rules.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;
use tollbook_engine::{Engine, Result};
use tollbook_policy::learn::{Settings, learn};
use tollbook_policy::{Breadth, changes, rule_id};
use tollbook_schemas::policy::{Effect, Policy, Rule};
use tollbook_schemas::time::from_nanos;

use super::Selection;
use super::stretches::Processes;
use super::tally::Sum;
use super::usage::{CleanTraffic, tally};

/// By default, learning needs a host to be used by this many runs.
pub const MIN_RUNS: u32 = 2;
/// By default, this percentage of runs is held out to test the learned policy.
pub const HOLDOUT: u8 = 20;

/// A task's grants, their use, and a learned policy that could replace them.
#[derive(Serialize)]
pub struct Narrowing {
    /// The allow rules in force. Unused ones come first, and then the broadest.
    pub grants: Vec<Grant>,
    /// The `added`, `removed` and `changed` rules of the learned policy, by host. Empty if nothing could be learned.
    pub changes: Vec<(&'static str, String)>,
    /// What was learned from, and what it would break.
    pub summary: Vec<String>,
    /// The runs that learning left out because of their findings.
    pub tainted: Vec<String>,
    /// The learned policy.
    pub toml: Option<String>,
}

/// An allow rule, and how much it was used.
#[derive(Serialize)]
pub struct Grant {
    pub rule: String,
    pub breadth: &'static str,
    pub owner: Option<String>,
    used: Option<Use>,
}

#[derive(Clone, Serialize)]
struct Use {
    requests: u64,
    runs: usize,
    hosts: usize,
    methods: BTreeSet<String>,
    last_use: Timestamp,
}

impl Narrowing {
    /// Runs no detection: the recorded findings decide which runs are left out.
    pub async fn of(engine: &Engine, selection: &Selection) -> Result<Self> {
        let mut granted = Policy { rules: selection.rules_in_force(engine, Effect::Allow)? };
        let denies = selection.rules_in_force(engine, Effect::Deny)?;
        let in_force = Policy { rules: [granted.rules.as_slice(), &denies].concat() };
        let tally = tally(engine, &[], in_force, selection, Processes::Newest).await?;
        let uses = Use::by_rule(&tally.sums);
        let use_of = |rule: &Rule| uses.get(&rule_id(rule)).cloned();
        granted.rules.sort_by_cached_key(|rule| (use_of(rule).is_some(), std::cmp::Reverse(Breadth::of(&rule.target))));
        let grants = granted.rules.iter().map(|rule| Grant {
            rule: rule.to_string(),
            breadth: Breadth::of(&rule.target).as_str(),
            owner: rule.owner.clone(),
            used: use_of(rule),
        });
        let grants = grants.collect();

        let observed = CleanTraffic::of(tally);
        let settings = Settings { min_runs: MIN_RUNS as usize, holdout: HOLDOUT, owner: None, expires: None, denies };
        let learned = learn(&observed.usage, &settings);
        let summary = learned.tasks.iter().flat_map(|task| task.summary()).collect();
        let mut this = Self { grants, changes: Vec::new(), summary, tainted: observed.tainted, toml: None };
        if !learned.tasks.is_empty() {
            let rules = learned.tasks.iter().flat_map(|task| &task.rules).map(|proposal| proposal.rule.clone());
            let proposed = Policy { rules: rules.collect() };
            let mut changes = changes(&granted, &proposed);
            changes.sort_by_cached_key(|it| it.rule().target.to_string());
            this.changes = changes.iter().map(|it| (it.as_str(), it.rule().to_string())).collect();
            this.toml = Some(learned.to_toml(&selection.preface(engine, None)));
        }
        Ok(this)
    }
}

impl Use {
    /// By the rule's id.
    fn by_rule(sums: &[Sum]) -> HashMap<String, Self> {
        let mut by_rule: HashMap<&str, Vec<&Sum>> = HashMap::new();
        for (rule_id, sum) in sums.iter().filter_map(|sum| Some((sum.kind.rule_id.as_deref()?, sum))) {
            by_rule.entry(rule_id).or_default().push(sum);
        }
        by_rule.into_iter().map(|(rule_id, sums)| (rule_id.into(), Self::of(&sums))).collect()
    }

    fn of(sums: &[&Sum]) -> Self {
        let mut actors: Vec<u32> = sums.iter().flat_map(|sum| &sum.actors).copied().collect();
        actors.sort_unstable();
        actors.dedup();
        // A misdated request is the last only if there are no others.
        let last = sums.iter().map(|sum| (!sum.kind.misdated, sum.last_time)).max();
        Self {
            requests: sums.iter().map(|sum| sum.requests).sum(),
            runs: actors.len(),
            hosts: sums.iter().map(|sum| &sum.kind.host).collect::<HashSet<_>>().len(),
            methods: sums.iter().map(|sum| sum.kind.method.as_deref().unwrap_or("hidden").to_owned()).collect(),
            last_use: from_nanos(last.map_or(0, |(_, time)| time)),
        }
    }
}

impl Selection {
    /// The comments at the top of a policy that was learned from this traffic.
    pub fn preface(&self, engine: &Engine, remark: Option<String>) -> Vec<String> {
        let source =
            format!("Learned from the ledger {}. Denied traffic is left out.", engine.store().ledger().origin());
        let part =
            self.task.as_ref().map(|_| "This is one task's part. Applied alone, it denies every other task.".into());
        [source].into_iter().chain(remark).chain(part).collect()
    }
}
