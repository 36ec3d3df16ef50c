//! An index that finds the rules which could match a request, without scanning the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use tollbook_schemas::HostPattern;
use tollbook_schemas::policy::{Rule, Target};

use crate::Request;

/// No pattern is longer than a name can be.
const MAX_NAME_BYTES: usize = 253;

/// Rules are identified by the numbers that the caller gave them.
#[derive(Default)]
pub(crate) struct Index {
    by_name: HashMap<String, Bucket>,
    by_suffix: HashMap<String, ByPrefix<BTreeMap<HostPattern, Bucket>>>,
    by_range: HashMap<IpNet, Bucket>,
    prefix_lengths: BTreeSet<u8>,
}

/// The rules of one target, indexed by task, run or path. One host may have a rule for every task or repository.
#[derive(Default)]
pub(crate) struct Bucket {
    pub names_paths: bool,
    for_all: Group,
    by_run: BTreeMap<String, Group>,
    by_task: BTreeMap<String, Group>,
}

#[derive(Default)]
struct Group {
    any_path: Vec<usize>,
    by_path: ByPrefix<Vec<usize>>,
}

/// Values, keyed by the part of their pattern before its first wildcard.
#[derive(Default)]
struct ByPrefix<T> {
    values: BTreeMap<String, T>,
    lengths: BTreeSet<usize>,
}

impl Index {
    pub(crate) fn new<'r>(rules: impl Iterator<Item = (usize, &'r Rule)>) -> Self {
        let mut index = Self::default();
        for (at, rule) in rules {
            let bucket = match (rule.target.range(), &rule.target) {
                (None, Target::Host(name)) if name.is_exact() => index.by_name.entry(name.to_string()).or_default(),
                (None, Target::Host(pattern)) => {
                    let patterns = index.by_suffix.entry(pattern.fixed_suffix().to_owned()).or_default();
                    patterns.entry(pattern.as_str()).entry(pattern.clone()).or_default()
                }
                (Some(range), _) | (None, &Target::Cidr(range)) => index.by_range.entry(range).or_default(),
            };
            bucket.names_paths |= !rule.paths.is_empty();
            let (groups, names) = if rule.runs.is_empty() {
                (&mut bucket.by_task, &rule.tasks)
            } else {
                (&mut bucket.by_run, &rule.runs)
            };
            names.iter().for_each(|name| groups.entry(name.clone()).or_default().add(rule, at));
            if names.is_empty() {
                bucket.for_all.add(rule, at);
            }
        }
        index.prefix_lengths = index.by_range.keys().map(IpNet::prefix_len).collect();
        index
    }

    /// The buckets whose target matches the host or one of the addresses.
    pub(crate) fn buckets(&self, host: &str, addresses: [Option<IpAddr>; 2]) -> impl Iterator<Item = &Bucket> {
        let tails = host.match_indices('.').map(|(at, _)| &host[at + 1..]).chain([""]);
        let groups = tails.filter(|tail| tail.len() <= MAX_NAME_BYTES).filter_map(|tail| self.by_suffix.get(tail));
        let patterns = groups.flat_map(move |group| group.starting(host)).flatten();
        let matching = patterns.filter(move |(pattern, _)| pattern.matches(host)).map(|(_, bucket)| bucket);
        let ranges = addresses
            .into_iter()
            .flatten()
            .flat_map(|address| self.prefix_lengths.iter().filter_map(move |length| IpNet::new(address, *length).ok()));
        let containing = ranges.filter_map(|range| self.by_range.get(&range.trunc()));
        self.by_name.get(host).into_iter().chain(matching).chain(containing)
    }
}

impl Bucket {
    pub(crate) fn all(&self) -> impl Iterator<Item = usize> {
        self.by_run.values().chain(self.by_task.values()).chain([&self.for_all]).flat_map(Group::all)
    }

    /// The rules that could match the request's task, run and path.
    pub(crate) fn candidates(&self, request: &Request) -> impl Iterator<Item = usize> {
        let by_path = |group| request.path.into_iter().flat_map(move |path| Group::for_path(group, path));
        self.for_run(request).flat_map(move |group| group.any_path.iter().copied().chain(by_path(group)))
    }

    /// If the request's path is hidden, the rules for its run that name paths.
    pub(crate) fn for_hidden_path(&self, request: &Request) -> impl Iterator<Item = usize> {
        (self.names_paths && request.path.is_none())
            .then(|| self.for_run(request))
            .into_iter()
            .flatten()
            .flat_map(Group::with_paths)
    }

    /// The rules that name tasks, if the request's task is unknown, and those that name runs, if its run is.
    pub(crate) fn for_unknown_run(&self, request: &Request) -> impl Iterator<Item = usize> {
        let groups =
            [request.task.is_none().then_some(&self.by_task), request.run_id.is_none().then_some(&self.by_run)];
        groups.into_iter().flatten().flat_map(BTreeMap::values).flat_map(Group::all)
    }

    fn for_run(&self, request: &Request) -> impl Iterator<Item = &Group> {
        let (of_run, of_task) =
            (request.run_id.and_then(|run| self.by_run.get(run)), request.task.and_then(|task| self.by_task.get(task)));
        [Some(&self.for_all), of_run, of_task].into_iter().flatten()
    }
}

impl Group {
    fn add(&mut self, rule: &Rule, at: usize) {
        rule.paths.iter().for_each(|path| self.by_path.entry(path).push(at));
        self.any_path.extend(rule.paths.is_empty().then_some(at));
    }

    fn all(&self) -> impl Iterator<Item = usize> {
        self.any_path.iter().copied().chain(self.with_paths())
    }

    fn with_paths(&self) -> impl Iterator<Item = usize> {
        self.by_path.values.values().flatten().copied()
    }

    fn for_path(&self, path: &str) -> impl Iterator<Item = usize> {
        self.by_path.starting(path).flatten().copied()
    }
}

impl<T: Default> ByPrefix<T> {
    fn entry(&mut self, pattern: &str) -> &mut T {
        let prefix = pattern.split(['*', '+']).next().unwrap_or_default();
        self.lengths.insert(prefix.len());
        self.values.entry(prefix.to_owned()).or_default()
    }

    fn starting(&self, text: &str) -> impl Iterator<Item = &T> {
        self.lengths.range(..=text.len()).filter_map(|length| self.values.get(text.get(..*length)?))
    }
}
