//! Compares what a task is granted with what it used, and proposes narrower rules.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;
use tollbook_engine::{Engine, Result};
use tollbook_policy::learn::{Learned, Offer, Settings, learn};
use tollbook_policy::{Breadth, changes, rule_id};
use tollbook_schemas::policy::{Effect, Policy, Rule};
use tollbook_schemas::time::from_nanos;
use tollbook_text::counted;

use super::Selection;
use super::stretches::Detail;
use super::tally::Sum;
use super::usage::{CleanTraffic, SummedTraffic};

/// By default, learning needs a host to be used by this many runs.
pub const MIN_RUNS: u32 = 2;
/// By default, this percentage of runs is held out to test the learned policy.
pub const HOLDOUT: u8 = 20;
const SHOWN_RUNS: usize = 10;

/// A task's grants, their use, and a learned policy that could replace them.
#[derive(Serialize)]
pub struct Narrowing {
    /// The allow rules in force. Unused ones come first, and then the broadest.
    pub grants: Vec<Grant>,
    /// How the learned policy differs, by host. Empty if nothing could be learned.
    pub changes: Vec<ProposedChange>,
    /// What was learned from, and what it would break.
    pub summary: Vec<String>,
    /// The offers that are not accepted, each with what it would do.
    pub offers: Vec<(Offer, String)>,
    /// The runs that learning left out because of their findings.
    pub tainted: Vec<String>,
    /// The learned policy.
    pub toml: Option<String>,
}

/// A rule that the learned policy adds, removes or changes.
#[derive(Serialize)]
pub struct ProposedChange {
    change: &'static str,
    rule: String,
    needs_review: bool,
    /// The comment that the learned policy has above the rule.
    basis: Option<String>,
    /// Of a rule in force.
    last_use: Option<Timestamp>,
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
    /// Covers all of history, as `policy learn` does. Runs no detection, and goes by the recorded findings.
    pub async fn of(engine: &Engine, task: String, accepted: BTreeSet<Offer>) -> Result<Self> {
        let selection = &Selection { task: Some(task), ..Selection::default() };
        let mut granted = Policy { rules: selection.rules_in_force(engine, Effect::Allow)? };
        let denies = selection.rules_in_force(engine, Effect::Deny)?;
        let in_force = Policy { rules: [granted.rules.as_slice(), &denies].concat() };
        let min_runs = MIN_RUNS as usize;
        let settings = Settings { min_runs, holdout: HOLDOUT, owner: None, expires: None, denies, accepted };
        let detail = Detail::NewestProcesses.for_offers(&settings);
        let summed = SummedTraffic::of(engine, &[], in_force.clone(), selection, detail).await?;
        let uses = Use::by_rule(&summed.tally.sums);
        let use_of = |rule: &Rule| uses.get(&rule_id(rule)).cloned();
        granted.rules.sort_by_cached_key(|rule| (use_of(rule).is_some(), std::cmp::Reverse(Breadth::of(&rule.target))));
        let grants = granted.rules.iter().map(|rule| Grant {
            rule: rule.to_string(),
            breadth: Breadth::of(&rule.target).as_str(),
            owner: rule.owner.clone(),
            used: use_of(rule),
        });
        let grants = grants.collect();

        let traffic = summed.clean(engine, &[], selection).await?;
        let learned = learn(&traffic.observed, &settings);
        Ok(Self {
            grants,
            changes: ProposedChange::all(&in_force, &learned, &uses),
            summary: learned.tasks.iter().flat_map(|task| task.summary()).collect(),
            offers: learned.tasks.iter().flat_map(|task| task.offers()).collect(),
            toml: (!learned.tasks.is_empty()).then(|| learned.to_toml(&selection.preface(engine, &traffic))),
            tainted: traffic.tainted,
        })
    }
}

impl ProposedChange {
    fn all(in_force: &Policy, learned: &Learned, uses: &HashMap<String, Use>) -> Vec<Self> {
        let Some(task) = learned.tasks.first() else { return Vec::new() };
        let proposals: HashMap<_, _> = task.rules.iter().map(|it| (rule_id(&it.rule), it)).collect();
        let allows = task.rules.iter().map(|it| &it.rule);
        let proposed = Policy { rules: allows.chain(&task.denies).chain(&learned.denies).cloned().collect() };
        let mut changes = changes(in_force, &proposed);
        changes.sort_by_cached_key(|it| (it.rule().effect, it.rule().target.to_string()));
        let described = changes.iter().map(|change| {
            let id = rule_id(change.rule());
            let proposal = proposals.get(&id);
            Self {
                change: change.as_str(),
                rule: change.rule().to_string(),
                needs_review: proposal.is_some_and(|it| !it.concerns.is_empty()),
                basis: proposal.map(|it| task.basis(it)),
                last_use: uses.get(&id).map(|it| it.last_use),
            }
        });
        described.collect()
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
    pub fn preface(&self, engine: &Engine, traffic: &CleanTraffic) -> Vec<String> {
        let source =
            format!("Learned from the ledger {}. Denied traffic is left out.", engine.store().ledger().origin());
        let part =
            self.task.as_ref().map(|_| "This is one task's part. Applied alone, it denies every other task.".into());
        [source].into_iter().chain(traffic.about_tainted()).chain(part).collect()
    }
}

impl CleanTraffic {
    /// A sentence about the runs that were left out, if any were.
    pub fn about_tainted(&self) -> Option<String> {
        let (shown, rest) = self.tainted.split_at(self.tainted.len().min(SHOWN_RUNS));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        let runs = counted(self.tainted.len() as u64, "run");
        (!shown.is_empty())
            .then(|| format!("Left out {runs} with a leak or bypass finding: {}{more}.", shown.join(", ")))
    }
}
