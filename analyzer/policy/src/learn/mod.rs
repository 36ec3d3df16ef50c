//! Learning an allowlist from the requests that runs made.

mod browsing;
mod observed;
mod render;
mod rules;
mod wildcards;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use tollbook_schemas::policy::{Effect, Policy, Rule, Target};

use crate::Matcher;
use browsing::{Browsing, Reading};
pub use observed::{CodePath, Observed, Reported, Repository, RunAttributes, Usage};

/// With fewer runs than this, nothing counts as rare and no runs are held out.
const FEW_RUNS: usize = 5;
/// A rule that fewer than one run in this many uses is kept, and listed for review.
const RARE_ONE_IN: usize = 50;

/// The options of [`learn`].
#[derive(Clone, Debug)]
pub struct Settings {
    /// Requests that fewer runs than this made are left out.
    pub min_runs: usize,
    /// The percentage of each task's runs, the newest, that is held out to test the rules.
    pub holdout: u8,
    pub owner: Option<String>,
    pub expires: Option<Timestamp>,
    /// Deny rules to carry over.
    pub denies: Vec<Rule>,
    /// The offers that are accepted, for the tasks that get them.
    pub accepted: BTreeSet<Offer>,
}

/// An alternative to a plain list of hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Offer {
    /// A task that browses may read from any public host, and write only to named ones.
    ReadAnywhere,
    /// A code host is allowed only for the repositories that the task uses.
    OwnRepositories,
}

/// A learned policy.
pub struct Learned {
    pub tasks: Vec<TaskRules>,
    /// Kept from the policy in force.
    pub denies: Vec<Rule>,
}

/// The rules learned for one task, and how they did on its held-out runs.
pub struct TaskRules {
    /// `None` for traffic of no known task, whose rules hold for every task.
    pub task: Option<String>,
    pub learned_from: usize,
    pub tested_on: usize,
    /// How many of the tested runs made a request that the rules deny.
    pub broken: usize,
    /// The hosts of those requests.
    pub broken_by: BTreeSet<String>,
    pub rules: Vec<Proposal>,
    /// What a task that reads anywhere may still not reach.
    pub denies: Vec<Rule>,
    /// Rules for the rest of what was seen, for a person to take or leave.
    pub left_out: Vec<Proposal>,
    /// Hosts that a rule may not allow, or cannot name.
    pub refused: BTreeSet<String>,
    /// Set if one person started all of the task's runs.
    sole_person: Option<String>,
    browsing: Option<Browsing>,
    /// The code hosts whose paths are visible, and on which the rules allow every repository.
    open_code_hosts: BTreeSet<String>,
}

/// A learned rule, with the traffic that it allows.
pub struct Proposal {
    pub rule: Rule,
    runs: Runs,
    last_use: Timestamp,
    processes: BTreeSet<String>,
    pub concerns: BTreeSet<Concern>,
}

/// Why a person should look at a learned rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    /// The id of the detection rule.
    OpenFinding(String),
    OnePerson(String),
    OtherRepository,
    NoRepository,
    Rare,
    AddressOrWildcard,
}

type Runs = BTreeSet<u32>;

/// How a host was used. A method is `None` where a tunnel or the source hid it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct UsageKey<'u> {
    phase: Option<&'u str>,
    port: Option<u16>,
    method: Option<&'u str>,
    path: Option<&'u CodePath>,
}

/// One task's traffic, divided into the older runs to learn from and the newer ones to test on.
struct TaskTraffic<'u> {
    task: Option<&'u str>,
    observed: &'u Observed,
    settings: &'u Settings,
    /// What got through, and may be allowed.
    wanted: Vec<&'u Usage>,
    forbidden: Vec<&'u Usage>,
    /// The hosts that were only ever denied.
    never_allowed: BTreeSet<String>,
    runs: Runs,
    learned_from: usize,
    /// The newest run to learn from.
    last_older: u32,
    /// How many of those must have made a request for it to be allowed.
    needed: usize,
}

/// Learns rules for each task and phase.
pub fn learn(observed: &Observed, settings: &Settings) -> Learned {
    let mut by_task: BTreeMap<Option<&str>, Vec<&Usage>> = BTreeMap::new();
    observed.usage.iter().for_each(|it| by_task.entry(it.task.as_deref()).or_default().push(it));
    let traffic = by_task.into_iter().filter_map(|(task, usage)| TaskTraffic::new(task, &usage, observed, settings));
    let tasks: Vec<TaskRules> = traffic.map(|it| it.learn()).collect();
    let learned_again: BTreeSet<Rule> = tasks.iter().flat_map(|task| &task.denies).map(Rule::conditions).collect();
    let denies = settings.denies.iter().filter(|deny| !learned_again.contains(&deny.conditions()));
    Learned { denies: denies.cloned().collect(), tasks }
}

impl TaskRules {
    /// Whether the rules are those of `offer`.
    pub fn follows(&self, offer: Offer) -> bool {
        match offer {
            Offer::ReadAnywhere => self.browsing.as_ref().is_some_and(|it| matches!(it.reading, Reading::Accepted(_))),
            Offer::OwnRepositories => self.rules.iter().chain(&self.left_out).any(|it| !it.rule.paths.is_empty()),
        }
    }
}

impl<'u> TaskTraffic<'u> {
    /// `None` if nothing got through.
    fn new(task: Option<&'u str>, usage: &[&'u Usage], observed: &'u Observed, settings: &'u Settings) -> Option<Self> {
        let (denied, passed): (Vec<&Usage>, Vec<&Usage>) = usage.iter().partition(|it| it.denied);
        let runs = runs_of(&passed);
        let are_few = runs.len() < FEW_RUNS;
        let tested_on = if are_few { 0 } else { (runs.len() * usize::from(settings.holdout)).div_ceil(100) };
        let learned_from = runs.len().saturating_sub(tested_on);
        let last_older = *runs.iter().nth(learned_from.checked_sub(1)?)?;
        let needed = if are_few { 1 } else { settings.min_runs.clamp(1, learned_from) };
        let never_allowed = &hosts_of(&denied) - &hosts_of(&passed);
        let (forbidden, wanted) = passed.iter().partition(|it| it.forbidden);
        Some(Self {
            task,
            observed,
            settings,
            wanted,
            forbidden,
            never_allowed,
            runs,
            learned_from,
            last_older,
            needed,
        })
    }

    fn learn(&self) -> TaskRules {
        let named = self.rules_for_named_hosts();
        let (list, blocked) = self.test(named.clone());
        self.for_browsing(list, &named, &blocked)
    }

    /// What `rules` allow and break, and the wanted traffic that they block.
    fn test(&self, rules: Vec<Rule>) -> (TaskRules, Vec<&'u Usage>) {
        let denies = rules.iter().filter(|rule| rule.effect == Effect::Deny).cloned().collect();
        let (rules, blocked) = self.propose(rules, &self.wanted);
        let rest = blocked.iter().filter_map(|it| Some((it.key()?, Target::exactly(&it.host)?)));
        let (left_out, mut refused) = self.propose(self.rules_for(rest), &blocked);
        refused.extend(&self.forbidden);
        let is_newer = |run: &u32| *run > self.last_older;
        let stopped = blocked.iter().chain(&self.forbidden).copied();
        let breaking: Vec<&Usage> = stopped.filter(|it| it.runs.iter().any(is_newer)).collect();
        let sees_every_path = rules.iter().filter(|it| !it.rule.methods.is_empty() && it.rule.paths.is_empty());
        let open_code_hosts = sees_every_path.map(|it| it.rule.target.to_string());
        let tested = TaskRules {
            task: self.task.map(str::to_owned),
            learned_from: self.learned_from,
            tested_on: self.runs.len() - self.learned_from,
            broken: runs_of(&breaking).into_iter().filter(is_newer).count(),
            broken_by: hosts_of(&breaking),
            open_code_hosts: open_code_hosts.filter(|host| self.observed.code_hosts.contains(host)).collect(),
            rules,
            denies,
            left_out,
            refused: hosts_of(&refused),
            sole_person: self.observed.sole_person(&self.runs).map(str::to_owned),
            browsing: None,
        };
        (tested, blocked)
    }

    /// Each allow rule with the traffic that it allows, and the traffic that none allows.
    fn propose(&self, rules: Vec<Rule>, usage: &[&'u Usage]) -> (Vec<Proposal>, Vec<&'u Usage>) {
        let (matcher, mut blocked) = (Matcher::new(&Policy { rules }), Vec::new());
        let mut allowed: BTreeMap<&str, (&Rule, Vec<&Usage>)> = BTreeMap::new();
        for usage in usage.iter().copied() {
            let decision = matcher.decide(&usage.request());
            match decision.rule.filter(|_| decision.allowed) {
                Some(named) => allowed.entry(&named.id).or_insert((&named.rule, Vec::new())).1.push(usage),
                None => blocked.push(usage),
            }
        }
        let is_shared_task = self.observed.sole_person(&self.runs).is_none();
        let proposal = |(rule, usage): (&Rule, Vec<&Usage>)| self.proposal(rule, &usage, is_shared_task);
        let mut proposals: Vec<Proposal> = allowed.into_values().map(proposal).collect();
        proposals.sort_by_cached_key(|it| {
            (it.rule.phase.as_deref() != Some("setup"), it.rule.phase.clone(), it.rule.clone())
        });
        (proposals, blocked)
    }

    fn proposal(&self, rule: &Rule, usage: &[&Usage], is_shared_task: bool) -> Proposal {
        // A tunnel is logged beside the requests in it, and fits any one of its host's rules for paths.
        let is_for_paths = !rule.paths.is_empty() && usage.iter().any(|it| it.path.is_some());
        let usage: Vec<&Usage> = usage.iter().copied().filter(|it| !is_for_paths || it.path.is_some()).collect();
        let runs = runs_of(&usage);
        let reports = usage.iter().filter_map(|it| self.observed.reported.get(&it.host));
        let mut concerns: BTreeSet<_> = reports.flat_map(|it| &it.rules).cloned().map(Concern::OpenFinding).collect();
        let person = self.observed.sole_person(&runs).filter(|_| is_shared_task);
        concerns.extend(person.map(|person| Concern::OnePerson(person.to_owned())));
        let paths = usage.iter().filter_map(|it| it.path.as_ref()).filter(|_| is_for_paths);
        concerns.extend(paths.filter_map(|path| match path.repository {
            Repository::Other => Some(Concern::OtherRepository),
            Repository::Unnamed => Some(Concern::NoRepository),
            Repository::Own | Repository::Undeclared => None,
        }));
        let is_rare = runs.len() * RARE_ONE_IN < self.runs.len() || (runs.len() == 1 && self.runs.len() > 1);
        concerns.extend(is_rare.then_some(Concern::Rare));
        let is_one_name = matches!(&rule.target, Target::Host(name) if name.is_exact());
        concerns.extend((!is_one_name).then_some(Concern::AddressOrWildcard));
        Proposal {
            rule: rule.clone(),
            runs,
            last_use: usage.iter().map(|it| it.last_use).max().unwrap_or_default(),
            processes: usage.iter().filter_map(|it| it.process.clone()).collect(),
            concerns,
        }
    }

    /// A rule of this task, with no other condition.
    fn rule(&self, effect: Effect, target: Target) -> Rule {
        Rule {
            tasks: self.task.map(str::to_owned).into_iter().collect(),
            owner: self.settings.owner.clone(),
            // A deny that expired first would widen the policy.
            expires: self.settings.expires.filter(|_| effect == Effect::Allow),
            ..Rule::new(effect, target)
        }
    }
}

fn runs_of(usage: &[&Usage]) -> Runs {
    usage.iter().flat_map(|it| &it.runs).copied().collect()
}

fn hosts_of(usage: &[&Usage]) -> BTreeSet<String> {
    usage.iter().map(|it| it.host.clone()).collect()
}

#[cfg(test)]
mod tests;
