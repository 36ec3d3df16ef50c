//! Learning an allowlist from the requests that runs made.

mod render;
mod wildcards;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tollbook_schemas::policy::{Effect, Policy, Rule, Target};

use crate::lint::covers;
use crate::{Matcher, Request};

/// With fewer runs than this, nothing counts as rare and no runs are held out.
const FEW_RUNS: usize = 5;
/// A rule that fewer than one run in this many uses is kept, and listed for review.
const RARE_ONE_IN: usize = 50;

/// One kind of request of a task, and the runs that made it.
#[derive(Clone, Debug)]
pub struct Usage {
    pub task: Option<String>,
    pub phase: Option<String>,
    pub host: String,
    pub port: Option<u16>,
    pub method: Option<String>,
    pub process: Option<String>,
    pub denied: bool,
    /// Whether the request got through although a kept deny rule, or the ban on metadata addresses, forbids it.
    pub forbidden: bool,
    /// Runs are numbered in the order in which they started.
    pub runs: Vec<u32>,
    pub last_use: Timestamp,
}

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
}

/// A learned policy.
pub struct Learned {
    pub tasks: Vec<TaskRules>,
    denies: Vec<Rule>,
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
    /// Rules for the rest of what was seen, for a person to take or leave.
    pub left_out: Vec<Proposal>,
    /// Hosts that a rule may not allow, or cannot name.
    pub refused: BTreeSet<String>,
}

/// A learned rule, with the traffic that it allows.
pub struct Proposal {
    pub rule: Rule,
    runs: Runs,
    last_use: Timestamp,
    processes: BTreeSet<String>,
}

type Runs = BTreeSet<u32>;
/// A phase, and the methods seen in it.
type Conditions<'u> = (Option<&'u str>, BTreeSet<&'u str>);

/// How a host was used. A method is `None` where a tunnel or the source hid it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct UsageKey<'u> {
    phase: Option<&'u str>,
    port: Option<u16>,
    method: Option<&'u str>,
}

/// Learns rules for each task and phase.
pub fn learn(usage: &[Usage], settings: &Settings) -> Learned {
    let mut by_task: BTreeMap<Option<&str>, Vec<&Usage>> = BTreeMap::new();
    usage.iter().for_each(|it| by_task.entry(it.task.as_deref()).or_default().push(it));
    let tasks = by_task.into_iter().filter_map(|(task, usage)| TaskRules::new(task, &usage, settings));
    Learned { tasks: tasks.collect(), denies: settings.denies.clone() }
}

impl TaskRules {
    fn new(task: Option<&str>, usage: &[&Usage], settings: &Settings) -> Option<Self> {
        let (denied, passed): (Vec<&Usage>, Vec<&Usage>) = usage.iter().partition(|it| it.denied);
        let all: Runs = passed.iter().flat_map(|it| &it.runs).copied().collect();
        let tested_on =
            if all.len() < FEW_RUNS { 0 } else { (all.len() * usize::from(settings.holdout)).div_ceil(100) };
        let learned_from = all.len().saturating_sub(tested_on);
        let last_older = *all.iter().nth(learned_from.checked_sub(1)?)?;
        let needed = if all.len() < FEW_RUNS { 1 } else { settings.min_runs.clamp(1, learned_from) };

        let (forbidden, wanted): (Vec<&Usage>, Vec<&Usage>) = passed.iter().partition(|it| it.forbidden);
        let nameable: Vec<(&Usage, UsageKey, Target)> =
            wanted.iter().filter_map(|it| Some((*it, it.key()?, Target::exactly(&it.host)?))).collect();
        let mut by_key: BTreeMap<UsageKey, BTreeMap<Target, Runs>> = BTreeMap::new();
        for (usage, key, target) in &nameable {
            let older = usage.runs.iter().filter(|run| **run <= last_older);
            if older.clone().next().is_some() {
                by_key.entry(*key).or_default().entry(target.clone()).or_default().extend(older);
            }
        }
        drop_partly_hidden(&mut by_key, needed);
        let hosts = |usage: &[&'_ Usage]| usage.iter().map(|it| it.host.clone()).collect::<BTreeSet<_>>();
        let never_allowed = &hosts(&denied) - &hosts(&passed);
        let off_limits = wildcards::suffixes_of(&never_allowed);
        let kept = by_key.into_iter().flat_map(|(key, mut targets)| {
            wildcards::gather(&mut targets, &off_limits, needed);
            targets.into_iter().filter(|(_, runs)| runs.len() >= needed).map(move |(target, _)| (key, target))
        });

        let (rules, blocked) = propose(rules_for(kept, task, settings), wanted.into_iter());
        let rest = blocked.iter().filter_map(|it| Some((it.key()?, Target::exactly(&it.host)?)));
        let (left_out, mut refused) = propose(rules_for(rest, task, settings), blocked.iter().copied());
        refused.extend(&forbidden);
        let newer = |it: &'_ Usage| it.runs.iter().copied().filter(|run| *run > last_older).collect::<Vec<_>>();
        let breaking: Vec<&Usage> = blocked.into_iter().chain(forbidden).filter(|it| !newer(it).is_empty()).collect();
        Some(Self {
            task: task.map(str::to_owned),
            learned_from,
            tested_on,
            broken: breaking.iter().flat_map(|it| newer(it)).collect::<Runs>().len(),
            broken_by: hosts(&breaking),
            rules,
            left_out,
            refused: hosts(&refused),
        })
    }

    /// Whether a person should look at a rule that was learned.
    fn needs_review(&self, proposal: &Proposal) -> bool {
        let all = self.learned_from + self.tested_on;
        proposal.runs.len() * RARE_ONE_IN < all
            || (proposal.runs.len() == 1 && all > 1)
            || !matches!(&proposal.rule.target, Target::Host(name) if name.is_exact())
    }
}

/// Where a proxy opens a tunnel, it logs the requests in it too. Runs that have only the tunnel could have used any
/// method, so the methods of other runs say nothing about the host.
fn drop_partly_hidden(by_key: &mut BTreeMap<UsageKey, BTreeMap<Target, Runs>>, needed: usize) {
    let mut unseen = by_key.clone();
    unseen.retain(|key, _| key.method.is_none());
    for (key, targets) in by_key.iter().filter(|(key, _)| key.method.is_some()) {
        let Some(tunnels) = unseen.get_mut(&UsageKey { method: None, ..*key }) else { continue };
        for (target, runs) in targets {
            tunnels.entry(target.clone()).and_modify(|hidden| *hidden = &*hidden - runs);
        }
    }
    for (key, targets) in by_key.iter_mut().filter(|(key, _)| key.method.is_some()) {
        let tunnels = unseen.get(&UsageKey { method: None, ..*key });
        targets.retain(|target, _| tunnels.and_then(|it| it.get(target)).is_none_or(|hidden| hidden.len() < needed));
    }
}

/// The fewest rules that match exactly these uses. A host's ports share a rule where they share their methods.
fn rules_for<'u>(
    uses: impl Iterator<Item = (UsageKey<'u>, Target)>,
    task: Option<&str>,
    settings: &Settings,
) -> Vec<Rule> {
    let mut methods: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    uses.for_each(|(key, target)| methods.entry((target, key.phase, key.port)).or_default().extend(key.method));
    let mut ports: BTreeMap<Target, BTreeMap<_, Vec<Option<u16>>>> = BTreeMap::new();
    for ((target, phase, port), methods) in methods {
        ports.entry(target).or_default().entry((phase, methods)).or_default().push(port);
    }
    let of_target = |(target, groups): (Target, BTreeMap<Conditions, Vec<Option<u16>>>)| {
        let rule = |((phase, methods), ports): (Conditions, Vec<Option<u16>>)| Rule {
            ports: ports.into_iter().collect::<Option<_>>().unwrap_or_default(),
            methods: methods.into_iter().map(str::to_owned).collect(),
            phase: phase.map(str::to_owned),
            tasks: task.map(str::to_owned).into_iter().collect(),
            owner: settings.owner.clone(),
            expires: settings.expires,
            ..Rule::new(Effect::Allow, target.clone())
        };
        let rules: Vec<Rule> = groups.into_iter().map(rule).collect();
        let is_needed = |rule: &&Rule| !rules.iter().any(|other| other != *rule && covers(other, rule));
        rules.iter().filter(is_needed).cloned().collect::<Vec<_>>()
    };
    ports.into_iter().flat_map(of_target).collect()
}

/// Each rule with the traffic that it allows, and the traffic that none allows.
fn propose<'u>(rules: Vec<Rule>, usage: impl Iterator<Item = &'u Usage>) -> (Vec<Proposal>, Vec<&'u Usage>) {
    let (matcher, mut blocked) = (Matcher::new(&Policy { rules }), Vec::new());
    let mut proposals: BTreeMap<&str, Proposal> = BTreeMap::new();
    for usage in usage {
        let Some(named) = matcher.decide(&usage.request()).rule else {
            blocked.push(usage);
            continue;
        };
        let proposal = proposals.entry(&named.id).or_insert_with(|| Proposal {
            rule: named.rule.clone(),
            runs: Runs::new(),
            last_use: usage.last_use,
            processes: BTreeSet::new(),
        });
        proposal.runs.extend(&usage.runs);
        proposal.last_use = proposal.last_use.max(usage.last_use);
        proposal.processes.extend(usage.process.clone());
    }
    let mut proposals: Vec<Proposal> = proposals.into_values().collect();
    proposals
        .sort_by_cached_key(|it| (it.rule.phase.as_deref() != Some("setup"), it.rule.phase.clone(), it.rule.clone()));
    (proposals, blocked)
}

impl Usage {
    /// `None` if a rule cannot name its method.
    fn key(&self) -> Option<UsageKey<'_>> {
        let method = self.method.as_deref().filter(|method| *method != "CONNECT");
        let is_nameable = method.is_none_or(|it| Rule::can_name_method(it) && it == it.to_ascii_uppercase());
        (is_nameable && self.port != Some(0)).then_some(UsageKey {
            phase: self.phase.as_deref(),
            port: self.port,
            method,
        })
    }

    /// As a request, at a time before any rule expires.
    fn request(&self) -> Request<'_> {
        Request {
            time: Timestamp::MIN,
            host: Some(&self.host),
            port: self.port,
            method: self.method.as_deref(),
            phase: self.phase.as_deref(),
            task: self.task.as_deref(),
            ..Request::default()
        }
    }
}

#[cfg(test)]
mod tests;
