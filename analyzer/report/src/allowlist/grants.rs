//! Compares what a task is granted with what it used, and proposes narrower rules.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Engine, Result};
use tollbook_policy::learn::{Settings, learn};
use tollbook_policy::{Breadth, changes, rule_id};
use tollbook_queries::allowlist as sql;
use tollbook_schemas::policy::{Effect, Policy, Rule};

use super::stretches::{Processes, Stretch};
use super::{Selection, observe};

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

#[derive(Clone, Serialize, Deserialize)]
struct Use {
    rule_id: String,
    requests: u64,
    runs: u64,
    hosts: u64,
    methods: Vec<String>,
    last_use: Timestamp,
}

impl Narrowing {
    /// Runs no detection: the recorded findings decide which runs are left out.
    pub async fn of(engine: &Engine, selection: &Selection) -> Result<Self> {
        let mut granted = Policy { rules: selection.rules_in_force(engine, Effect::Allow)? };
        let denies = selection.rules_in_force(engine, Effect::Deny)?;
        let in_force = Policy { rules: [granted.rules.as_slice(), &denies].concat() };
        let uses = rule_uses(engine, in_force, selection).await?;
        let uses: HashMap<&str, &Use> = uses.iter().map(|it| (it.rule_id.as_str(), it)).collect();
        let use_of = |rule: &Rule| uses.get(rule_id(rule).as_str()).copied().cloned();
        granted.rules.sort_by_cached_key(|rule| (use_of(rule).is_some(), std::cmp::Reverse(Breadth::of(&rule.target))));
        let grants = granted.rules.iter().map(|rule| Grant {
            rule: rule.to_string(),
            breadth: Breadth::of(&rule.target).as_str(),
            owner: rule.owner.clone(),
            used: use_of(rule),
        });
        let grants = grants.collect();

        let observed = observe(engine, &[], &denies, selection, Processes::Newest).await?;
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

async fn rule_uses(engine: &Engine, policy: Policy, selection: &Selection) -> Result<Vec<Use>> {
    let engine = engine.with_policy(policy.clone())?;
    let stretches = Stretch::all(&engine, selection, &policy, Processes::None).await?;
    Stretch::gather(&stretches, &engine, selection, sql::RULE_CONTACTS, "rule_contacts").await?;
    engine.rows(sql::RULE_USES, &selection.parameters()).await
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
