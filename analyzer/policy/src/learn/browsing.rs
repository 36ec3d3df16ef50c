//! Tasks that browse the web, which no list of hosts fits.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use tollbook_schemas::address::{is_private, parse_ip};
use tollbook_schemas::policy::{Effect, Rule, Target};

use super::{FEW_RUNS, Offer, Runs, TaskRules, TaskTraffic, Usage, hosts_of, runs_of};
use crate::lint::covers;

const READ_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
const WEB_PORTS: [u16; 2] = [80, 443];
/// Reading anywhere does not include these. Link-local addresses are always denied.
const PRIVATE_RANGES: [&str; 8] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "::/127",
    "fc00::/7",
];
/// The proxy counts as seeing methods if at most one host in this many hides them, as one with a pinned certificate does.
const HIDDEN_ONE_IN: usize = 10;

/// How a list of hosts does for a task that browses, and what else is possible.
pub(super) struct Browsing {
    /// How many of the tested runs a list of hosts would have broken.
    pub broken_by_list: usize,
    pub reading: Reading,
}

/// Whether the task can be allowed to read anywhere.
pub(super) enum Reading {
    /// The list allows all that the task read.
    NotNeeded,
    MethodsHidden,
    /// With how many of the tested runs that would have broken.
    Offered(usize),
    /// With the private addresses that stay open, because the task's rules need them.
    Accepted(BTreeSet<String>),
}

impl TaskTraffic<'_> {
    /// `list` has the results of the rules `named`, which block `blocked`. It is returned as it is unless the task browses.
    pub(super) fn for_browsing(&self, list: TaskRules, named: &[Rule], blocked: &[&Usage]) -> TaskRules {
        let (reported, unlisted): (Vec<&Usage>, Vec<&Usage>) = blocked
            .iter()
            .filter(|it| may_be_web_read(it))
            .partition(|it| self.observed.reported.contains_key(&it.host));
        if self.task.is_none() || !self.browses(&unlisted) {
            return list;
        }
        let broken_by_list = list.broken;
        let with = |rules, reading| TaskRules { browsing: Some(Browsing { broken_by_list, reading }), ..rules };
        if unlisted.is_empty() {
            return with(list, Reading::NotNeeded);
        }
        if !self.shows_methods(&unlisted) {
            return with(list, Reading::MethodsHidden);
        }

        let reads: Vec<Rule> = phases_of(&unlisted).map(|phase| self.read_anywhere(phase)).collect();
        let is_beyond_reading = |rule: &&Rule| !reads.iter().any(|read| covers(read, rule));
        let is_named = |target: &Target| named.iter().any(|rule| rule.target == *target);
        let used = self.private_addresses_allowed(blocked);
        let is_internal = |it: &&Usage| {
            parse_ip(&it.host).is_none() && it.private_address.is_some_and(|address| !used.contains(&address))
        };
        let unwanted: Vec<&Usage> = unlisted.iter().copied().filter(is_internal).chain(reported).collect();
        let unwanted = hosts_of(&unwanted).into_iter().filter_map(|host| Target::exactly(&host));
        let ranges = PRIVATE_RANGES.into_iter().filter_map(|range| range.parse::<IpNet>().ok());
        let unused = ranges.flat_map(|range| subnets_without(range, &used));
        let denied = unwanted.filter(|target| !is_named(target)).chain(unused.map(Target::Cidr));
        let denies = denied.map(|target| self.rule(Effect::Deny, target));
        let (open, _) =
            self.test(named.iter().filter(is_beyond_reading).chain(&reads).cloned().chain(denies).collect());
        match self.settings.accepted.contains(&Offer::ReadAnywhere) {
            true => with(open, Reading::Accepted(used.iter().map(IpAddr::to_string).collect())),
            false => with(list, Reading::Offered(open.broken)),
        }
    }

    /// Whether most runs say that they browse, or most read from hosts that no list would have.
    fn browses(&self, unlisted: &[&Usage]) -> bool {
        let is_most = |count: usize| 2 * count > self.runs.len();
        let says_so = |run: &&u32| self.observed.runs.get(**run as usize).is_some_and(|it| it.browsing);
        is_most(self.runs.iter().filter(says_so).count())
            || (is_most(runs_of(unlisted).len()) && hosts_of(unlisted).len() >= FEW_RUNS)
    }

    /// Plain HTTP shows its methods to any proxy, so a host counts by each of its ports.
    fn shows_methods(&self, unlisted: &[&Usage]) -> bool {
        let seen = self.wanted.iter().filter(|it| it.visible_method().is_some());
        let seen: BTreeSet<_> = seen.map(|it| (&it.host, it.port)).collect();
        let all: BTreeSet<_> = unlisted.iter().map(|it| (&it.host, it.port)).collect();
        all.difference(&seen).count() * HIDDEN_ONE_IN <= all.len()
    }

    /// The private addresses of the wanted traffic that is not `blocked`.
    fn private_addresses_allowed(&self, blocked: &[&Usage]) -> BTreeSet<IpAddr> {
        let blocked: BTreeSet<*const Usage> = blocked.iter().map(|it| std::ptr::from_ref(*it)).collect();
        let allowed = self.wanted.iter().filter(|it| !blocked.contains(&std::ptr::from_ref(**it)));
        let addresses = allowed.flat_map(|it| [it.private_address, parse_ip(&it.host)]).flatten();
        addresses.filter(|address| is_private(*address)).collect()
    }

    fn read_anywhere(&self, phase: Option<&str>) -> Rule {
        Rule {
            ports: WEB_PORTS.into(),
            methods: READ_METHODS.map(String::from).into(),
            phase: phase.map(str::to_owned),
            ..self.rule(Effect::Allow, Target::Host("*".parse().expect("`*` is a pattern")))
        }
    }
}

/// The fewest subnets that cover all of `range` but `addresses`. A deny beats any allow, so it must go around them.
fn subnets_without(range: IpNet, addresses: &BTreeSet<IpAddr>) -> Vec<IpNet> {
    if addresses.range(range.network()..=range.broadcast()).next().is_none() {
        return vec![range];
    }
    // A single address has no halves.
    let halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
    halves.flat_map(|half| subnets_without(half, addresses)).collect()
}

fn may_be_web_read(usage: &Usage) -> bool {
    usage.visible_method().is_none_or(|method| READ_METHODS.contains(&method))
        && usage.port.is_none_or(|port| WEB_PORTS.contains(&port))
}

/// The phase in which the most runs read from unlisted hosts, and any in which over half as many did.
fn phases_of<'u>(unlisted: &[&'u Usage]) -> impl Iterator<Item = Option<&'u str>> + use<'u> {
    let mut by_phase: BTreeMap<Option<&str>, Runs> = BTreeMap::new();
    unlisted.iter().for_each(|&it| by_phase.entry(it.phase.as_deref()).or_default().extend(&it.runs));
    let most = by_phase.values().map(Runs::len).max().unwrap_or(0);
    by_phase.into_iter().filter(move |(_, runs)| 2 * runs.len() > most).map(|(phase, _)| phase)
}
