//! Choosing the requests that enough runs made, and writing the fewest rules for them.

use std::collections::{BTreeMap, BTreeSet};

use tollbook_schemas::policy::{Effect, Rule, Target};

use super::{CodePath, Repository, Runs, TaskTraffic, UsageKey, wildcards};
use crate::lint::covers;

/// For each way of using a host, the runs that speak for allowing it.
type Support<'u> = BTreeMap<UsageKey<'u>, BTreeMap<Target, Runs>>;
/// A phase, and the methods seen in it.
type Conditions<'u> = (Option<&'u str>, BTreeSet<&'u str>);
type PortsByConditions<'u> = BTreeMap<Conditions<'u>, Vec<Option<u16>>>;

impl<'u> TaskTraffic<'u> {
    /// Rules for what enough of the older runs did.
    pub(super) fn rules_for_named_hosts(&self) -> Vec<Rule> {
        let mut support = self.support();
        drop_partly_hidden(&mut support, self.needed);
        drop_tunnels_of_paths(&mut support);
        pool_own_repositories(&mut support);
        let unwanted = self.never_allowed.iter().chain(self.observed.reported.keys()).cloned().collect();
        let off_limits = wildcards::suffixes_of(&unwanted);
        self.rules_for(support.into_iter().flat_map(|(key, mut targets)| {
            wildcards::gather(&mut targets, &off_limits, self.needed);
            targets.into_iter().filter(|(_, runs)| runs.len() >= self.needed).map(move |(target, _)| (key, target))
        }))
    }

    /// The fewest rules that match exactly these uses. A host's ports share a rule where they share their methods.
    pub(super) fn rules_for(&self, uses: impl Iterator<Item = (UsageKey<'u>, Target)>) -> Vec<Rule> {
        let mut methods: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
        for (key, target) in uses {
            methods.entry((target, key.path, key.phase, key.port)).or_default().extend(key.method);
        }
        let mut ports: BTreeMap<_, PortsByConditions> = BTreeMap::new();
        for ((target, path, phase, port), methods) in methods {
            ports.entry((target, path)).or_default().entry((phase, methods)).or_default().push(port);
        }
        let of_target = |((target, path), groups): ((Target, Option<&CodePath>), PortsByConditions)| {
            let rule = |((phase, methods), ports): (Conditions, Vec<Option<u16>>)| Rule {
                ports: ports.into_iter().collect::<Option<_>>().unwrap_or_default(),
                methods: methods.into_iter().map(str::to_owned).collect(),
                paths: path.map(|path| path.glob.clone()).into_iter().collect(),
                phase: phase.map(str::to_owned),
                ..self.rule(Effect::Allow, target.clone())
            };
            let rules: Vec<Rule> = groups.into_iter().map(rule).collect();
            let is_needed = |rule: &&Rule| !rules.iter().any(|other| other != *rule && covers(other, rule));
            rules.iter().filter(is_needed).cloned().collect::<Vec<_>>()
        };
        ports.into_iter().flat_map(of_target).collect()
    }

    /// Only the older runs count, and not those that have an open finding about the host.
    fn support(&self) -> Support<'u> {
        let mut support = Support::new();
        for usage in self.wanted.iter().copied() {
            let Some((key, target)) = usage.key().zip(Target::exactly(&usage.host)) else { continue };
            let reported = self.observed.reported.get(&usage.host);
            let counts = |run: &&u32| **run <= self.last_older && reported.is_none_or(|it| !it.runs.contains(run));
            let mut runs = usage.runs.iter().filter(counts).peekable();
            if runs.peek().is_some() {
                support.entry(key).or_default().entry(target).or_default().extend(runs);
            }
        }
        support
    }
}

impl UsageKey<'_> {
    /// The tunnel that would carry these requests.
    fn tunnel(self) -> Self {
        Self { method: None, path: None, ..self }
    }
}

/// Where a proxy opens a tunnel, it logs the requests in it too. Runs that have only the tunnel could have used any
/// method, so the methods of other runs say nothing about the host.
fn drop_partly_hidden(support: &mut Support, needed: usize) {
    let mut unseen = support.clone();
    unseen.retain(|key, _| key.method.is_none());
    for (key, targets) in support.iter().filter(|(key, _)| key.method.is_some()) {
        let Some(tunnels) = unseen.get_mut(&key.tunnel()) else { continue };
        for (target, runs) in targets {
            tunnels.entry(target.clone()).and_modify(|hidden| hidden.retain(|run| !runs.contains(run)));
        }
    }
    for (key, targets) in support.iter_mut().filter(|(key, _)| key.method.is_some()) {
        let tunnels = unseen.get(&key.tunnel());
        targets.retain(|target, _| tunnels.and_then(|it| it.get(target)).is_none_or(|hidden| hidden.len() < needed));
    }
}

/// A rule for a path lets its tunnel through. A rule for the tunnel itself would allow every path.
fn drop_tunnels_of_paths(support: &mut Support) {
    let by_path = support.iter().filter(|(key, _)| key.path.is_some());
    let tunnels = by_path.flat_map(|(key, targets)| targets.keys().map(|target| (key.tunnel(), target.clone())));
    for (tunnel, target) in tunnels.collect::<BTreeSet<_>>() {
        support.entry(tunnel).and_modify(|targets| targets.retain(|other, _| *other != target));
    }
}

/// A task's runs may each work on another repository. What many do to their own is not rare in any one.
fn pool_own_repositories(support: &mut Support) {
    let is_own = |key: &UsageKey| key.path.is_some_and(|path| path.repository == Repository::Own);
    let mut pooled: BTreeMap<(UsageKey, Target), Runs> = BTreeMap::new();
    for (key, targets) in support.iter().filter(|(key, _)| is_own(key)) {
        for (target, runs) in targets {
            pooled.entry((UsageKey { path: None, ..*key }, target.clone())).or_default().extend(runs);
        }
    }
    for (key, targets) in support.iter_mut().filter(|(key, _)| is_own(key)) {
        for (target, runs) in targets {
            runs.clone_from(&pooled[&(UsageKey { path: None, ..*key }, target.clone())]);
        }
    }
}
