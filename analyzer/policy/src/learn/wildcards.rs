//! Replacing many names with one wildcard.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use tollbook_schemas::address::registrable_domain;
use tollbook_schemas::policy::Target;

use super::Runs;
use crate::breadth::is_shared;

/// Fewer names than this are listed one by one. `broad_allowlist` has the same threshold.
const MANY_HOSTS: usize = 6;

/// Replaces names with the deepest wildcard that stands for many of them, if at least `needed` runs used them.
/// Unless `needed` is 1, there must be many names even without those of any one run.
pub(super) fn gather(targets: &mut BTreeMap<Target, Runs>, off_limits: &HashSet<&str>, needed: usize) {
    let mut below: BTreeMap<(Reverse<usize>, String), Vec<Target>> = BTreeMap::new();
    for target in targets.keys() {
        let Target::Host(name) = target else { continue };
        for suffix in parents(name.as_str()) {
            below.entry((Reverse(suffix.len()), suffix.to_owned())).or_default().push(target.clone());
        }
    }
    for ((_, suffix), mut names) in below {
        names.retain(|name| targets.contains_key(name));
        if names.len() < MANY_HOSTS || is_shared(&suffix) || off_limits.contains(suffix.as_str()) {
            continue;
        }
        let runs: Runs = names.iter().filter_map(|name| targets.get(name)).flatten().copied().collect();
        let mut alone: BTreeMap<u32, usize> = BTreeMap::new();
        let lone_runs = names.iter().filter_map(|name| targets.get(name)).filter(|runs| needed > 1 && runs.len() == 1);
        lone_runs.flatten().for_each(|run| *alone.entry(*run).or_default() += 1);
        let is_many = names.len() - alone.into_values().max().unwrap_or(0) >= MANY_HOSTS;
        if let (true, Ok(wildcard)) = (is_many && runs.len() >= needed, format!("*.{suffix}").parse()) {
            names.iter().for_each(|name| drop(targets.remove(name)));
            targets.insert(Target::Host(wildcard), runs);
        }
    }
}

/// Every domain whose wildcard would take in one of `hosts`.
pub(super) fn suffixes_of(hosts: &BTreeSet<String>) -> HashSet<&str> {
    hosts.iter().filter(|host| host.len() <= 253).flat_map(|host| parents(host)).collect()
}

/// A host's parent domains, from the nearest up to its registrable domain.
fn parents(host: &str) -> impl Iterator<Item = &str> {
    let registered = registrable_domain(host).len();
    host.match_indices('.').map(|(at, _)| &host[at + 1..]).filter(move |suffix| suffix.len() >= registered)
}
