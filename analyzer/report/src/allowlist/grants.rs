//! What a task is granted, beside what it used, and the rules that would do instead.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Engine, Result};
use tollbook_policy::learn::{Settings, learn};
use tollbook_policy::{Breadth, changes, rule_id};
use tollbook_schemas::policy::{Effect, Policy, Rule};

use super::{Selection, observe};

/// What learning does unless told otherwise.
pub const MIN_RUNS: u32 = 2;
pub const HOLDOUT: u8 = 20;

const USES: &str = "
    SELECT rule_id, count(*) AS requests, count(DISTINCT actor) AS runs, count(DISTINCT host) AS hosts,
           array_sort(array_agg(DISTINCT coalesce(method, 'hidden'))) AS methods,
           coalesce(max(time) FILTER (WHERE NOT is_misdated(time, received)), max(time)) AS last_use
    FROM decisions
    WHERE time >= $since AND time < $until AND ($any_task OR task = $task)
      AND allowed AND rule_id IS NOT NULL AND (verdict IS DISTINCT FROM 'denied')
    GROUP BY 1";

#[derive(Serialize)]
pub struct Narrowing {
    /// The allow rules in force: first those that nothing used, and among them the broadest.
    pub grants: Vec<Grant>,
    /// From those rules to the learned ones, by host, each as `added`, `removed` or `changed`. Empty if nothing could be learned.
    pub changes: Vec<(&'static str, String)>,
    /// What was learned from, and what it would break.
    pub summary: Vec<String>,
    /// The runs that were not learned from, for their findings.
    pub tainted: Vec<String>,
    /// The learned policy.
    pub toml: Option<String>,
}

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
    /// It runs no detection: the recorded findings say which runs must not be learned from.
    pub async fn of(engine: &Engine, selection: &Selection) -> Result<Self> {
        let mut granted = Policy { rules: selection.rules_in_force(engine, Effect::Allow)? };
        let denies = selection.rules_in_force(engine, Effect::Deny)?;
        let in_force = Policy { rules: [granted.rules.as_slice(), &denies].concat() };
        let uses: Vec<Use> = engine.judging_by(in_force)?.rows(USES, &selection.parameters()).await?;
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

        let observed = observe(engine, &[], &denies, selection).await?;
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
