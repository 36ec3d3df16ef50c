//! Whether one rule covers or overlaps another, with an index for doing that among thousands.
//!
//! Both answers are conservative: coverage may be missed, and an overlap may be reported where there is none.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Bound;

use ipnet::IpNet;
use tollbook_schemas::policy::{Effect, Rule, Target};
use tollbook_schemas::{HostPattern, address};

use crate::lint;
pub(super) use crate::matcher::is_always_denied;

/// The forms that dialects tell apart.
#[derive(Clone, Copy, Debug)]
pub(super) enum Shape<'a> {
    Everything,
    Name(&'a str),
    /// Every name below this one.
    Below(&'a str),
    /// Any other wildcard.
    Glob(&'a HostPattern),
    Address(IpAddr),
    Range(IpNet),
}

/// Rules by their place in the tree of names and addresses.
#[derive(Default)]
pub(super) struct Index {
    rules: Vec<Rule>,
    by_place: BTreeMap<String, ByTask>,
    has_names: bool,
    has_addresses: bool,
}

/// A learned policy has a rule for each task on a common host. Rules for every task are under the empty name.
type ByTask = BTreeMap<String, Vec<usize>>;

pub(super) fn shape(target: &Target) -> Shape<'_> {
    let pattern = match target {
        Target::Cidr(range) if range.prefix_len() == range.max_prefix_len() => return Shape::Address(range.addr()),
        Target::Cidr(range) => return Shape::Range(*range),
        Target::Host(pattern) => pattern,
    };
    match pattern.as_str() {
        "*" => Shape::Everything,
        name if pattern.is_exact() => {
            name.parse().map_or(Shape::Name(name), |it: IpAddr| Shape::Address(it.to_canonical()))
        }
        text if text.strip_prefix("*.") == Some(pattern.fixed_suffix()) => Shape::Below(pattern.fixed_suffix()),
        _ => Shape::Glob(pattern),
    }
}

pub(super) fn is_everything(target: &Target) -> bool {
    matches!(shape(target), Shape::Everything)
}

pub(super) fn everything() -> Target {
    Target::Host("*".parse().expect("`*` is a pattern"))
}

/// `None` if the name is too long to have any below it.
pub(super) fn below(name: &str) -> Option<Target> {
    format!("*.{name}").parse().ok().filter(|_| !name.is_empty()).map(Target::Host)
}

/// The parts of a range that lie outside `holes`.
pub(super) fn without(whole: IpNet, holes: &[IpNet]) -> Vec<IpNet> {
    let inside: Vec<IpNet> = holes.iter().copied().filter(|hole| whole.contains(hole)).collect();
    match whole.subnets(whole.prefix_len() + 1) {
        _ if holes.iter().any(|hole| hole.contains(&whole)) => Vec::new(),
        Ok(halves) if !inside.is_empty() => halves.flat_map(|half| without(half, &inside)).collect(),
        _ => vec![whole],
    }
}

pub(super) fn always_denied() -> impl Iterator<Item = Rule> {
    let names = address::METADATA_NAMES.into_iter().filter_map(|name| name.parse().ok()).map(Target::Host);
    let ranges = ["169.254.0.0/16", "fe80::/10"].into_iter().filter_map(|range| Target::cidr(range).ok());
    // The usual address is link-local too, and is there for tools that know no ranges.
    let addresses =
        address::metadata_addresses().enumerate().filter(|(at, it)| *at == 0 || !address::is_link_local(*it));
    let addresses = addresses.map(|(_, address)| Target::Cidr(address.into()));
    names.chain(ranges).chain(addresses).map(|target| Rule::new(Effect::Deny, target))
}

/// Whether `wide` applies to every request that `narrow` applies to.
pub(super) fn covers(wide: &Rule, narrow: &Rule) -> bool {
    // A tunnel passes an allow that names methods or paths, and is not stopped by a deny that names the same.
    let misses_tunnels = wide.effect == Effect::Deny
        && narrow.effect == Effect::Allow
        && !(wide.methods.is_empty() && wide.paths.is_empty());
    !misses_tunnels && lint::covers(wide, narrow)
}

/// Whether some request could match both rules, going by the name or address that it asks for.
fn overlaps(one: &Rule, other: &Rule) -> bool {
    fn share<T: PartialEq>(one: &[T], other: &[T]) -> bool {
        one.is_empty() || other.is_empty() || one.iter().any(|it| other.contains(it))
    }
    let names_tunnels = |rule: &Rule| rule.methods.iter().any(|method| method == "CONNECT");
    share(&one.ports, &other.ports)
        && (share(&one.methods, &other.methods) || names_tunnels(one) || names_tunnels(other))
        && share(&one.tasks, &other.tasks)
        && share(&one.runs, &other.runs)
        && one.phase.as_ref().zip(other.phase.as_ref()).is_none_or(|(one, other)| one.eq_ignore_ascii_case(other))
        && match (&one.target, &other.target, one.target.range(), other.target.range()) {
            (one, other, ..) if is_everything(one) || is_everything(other) => true,
            (.., Some(one), Some(other)) => one.contains(&other) || other.contains(&one),
            (Target::Host(one), Target::Host(other), None, None) => patterns_meet(one, other),
            _ => false,
        }
}

fn patterns_meet(one: &HostPattern, other: &HostPattern) -> bool {
    if one.is_exact() || other.is_exact() {
        return one.covers(other) || other.covers(one);
    }
    let [(one, one_is_deep), (other, other_is_deep)] = [one, other].map(|pattern| {
        let rest = pattern.as_str().strip_prefix("*.");
        (rest.unwrap_or(pattern.as_str()).rsplit('.').collect::<Vec<_>>(), rest.is_some())
    });
    let depths_meet = match (one_is_deep, other_is_deep) {
        (true, true) => true,
        (true, false) => other.len() > one.len(),
        (false, true) => one.len() > other.len(),
        (false, false) => one.len() == other.len(),
    };
    depths_meet && one.iter().zip(other).all(|(one, other)| labels_meet(one, other))
}

fn labels_meet(one: &str, other: &str) -> bool {
    fn ends(label: &str) -> Option<(&str, &str)> {
        Some((label.split_once(['*', '+'])?.0, label.rsplit_once(['*', '+'])?.1))
    }
    match (ends(one), ends(other)) {
        (None, None) => one == other,
        (Some((start, end)), None) => other.starts_with(start) && other.ends_with(end),
        (None, Some(_)) => labels_meet(other, one),
        (Some(one), Some(other)) => {
            (one.0.starts_with(other.0) || other.0.starts_with(one.0))
                && (one.1.ends_with(other.1) || other.1.ends_with(one.1))
        }
    }
}

/// Drops each rule that another rule of the same effect covers.
pub(super) fn without_repeats(rules: Vec<Rule>) -> Vec<Rule> {
    let index = Index::from_iter(rules);
    let is_needed = |at: usize, rule: &Rule| {
        !index.could_cover(rule).any(|other_at| {
            let other = &index.rules[other_at];
            other.effect == rule.effect && covers(other, rule) && (other_at < at || !covers(rule, other))
        })
    };
    index.rules.iter().enumerate().filter(|(at, rule)| is_needed(*at, rule)).map(|(_, rule)| rule.clone()).collect()
}

impl Index {
    pub(super) fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(super) fn has_names(&self) -> bool {
        self.has_names
    }

    pub(super) fn push(&mut self, rule: Rule) {
        let is_address = rule.target.range().is_some();
        self.has_addresses |= is_address;
        self.has_names |= !is_address;
        let by_task = self.by_place.entry(place(&rule.target)).or_default();
        for task in rule.tasks.iter().cloned().chain(rule.tasks.is_empty().then(String::new)) {
            by_task.entry(task).or_default().push(self.rules.len());
        }
        self.rules.push(rule);
    }

    pub(super) fn covers(&self, rule: &Rule) -> bool {
        self.could_cover(rule).any(|at| covers(&self.rules[at], rule))
    }

    /// The rules that overlap `rule`. One may be returned once for each of its tasks.
    pub(super) fn overlapping<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Rule> {
        let place = place(&rule.target);
        let above = self.at_or_above(&place);
        let after = self.by_place.range::<str, _>((Bound::Excluded(place.as_str()), Bound::Unbounded));
        let beneath = after.take_while(move |(other, _)| other.starts_with(&place)).map(|(_, by_task)| by_task);
        let found = above.into_iter().chain(beneath).flat_map(|by_task| {
            let all = rule.tasks.is_empty().then(|| by_task.values().flatten().copied());
            let own = (!rule.tasks.is_empty()).then(|| for_tasks(by_task, &rule.tasks));
            all.into_iter().flatten().chain(own.into_iter().flatten())
        });
        found.map(|at| &self.rules[at]).filter(|other| overlaps(other, rule))
    }

    pub(super) fn overlaps(&self, rule: &Rule) -> bool {
        self.overlapping(rule).next().is_some()
    }

    /// Whether `rule` overlaps an indexed rule once names are resolved, given that a name may resolve to any address.
    pub(super) fn overlaps_once_resolved(&self, rule: &Rule) -> bool {
        self.overlaps(rule) || if rule.target.range().is_some() { self.has_names } else { self.has_addresses }
    }

    fn could_cover<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = usize> {
        let any_of_its_tasks = rule.tasks.get(..1).unwrap_or_default();
        self.at_or_above(&place(&rule.target)).into_iter().flat_map(|by_task| for_tasks(by_task, any_of_its_tasks))
    }

    fn at_or_above(&self, place: &str) -> Vec<&ByTask> {
        (0..=place.len()).filter_map(|end| self.by_place.get(place.get(..end)?)).collect()
    }
}

impl FromIterator<Rule> for Index {
    fn from_iter<I: IntoIterator<Item = Rule>>(rules: I) -> Self {
        let mut index = Self::default();
        rules.into_iter().for_each(|rule| index.push(rule));
        index
    }
}

fn for_tasks<'a>(by_task: &'a ByTask, tasks: &'a [String]) -> impl Iterator<Item = usize> {
    tasks.iter().map(String::as_str).chain([""]).filter_map(|task| by_task.get(task)).flatten().copied()
}

/// A target's key in the tree, up to its first wildcard: `com.example.api-` for `api-*.example.com`, or a range's bits.
fn place(target: &Target) -> String {
    let (family, bits, length) = match target.range() {
        Some(IpNet::V4(range)) => ("/4", u128::from(range.addr().to_bits()) << 96, range.prefix_len()),
        Some(IpNet::V6(range)) => ("/6", range.addr().to_bits(), range.prefix_len()),
        None => {
            let way: String = target.to_string().rsplit('.').flat_map(|label| [label, "."]).collect();
            return way.split(['*', '+']).next().unwrap_or_default().into();
        }
    };
    family.chars().chain((0..length).map(|at| if (bits << at) >> 127 == 1 { '1' } else { '0' })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(text: &str) -> Rule {
        Rule::new(Effect::Allow, Target::cidr(text).unwrap_or_else(|_| Target::Host(text.parse().unwrap())))
    }

    #[test]
    fn all_that_other_tools_are_told_to_deny_is_what_tollbook_always_denies() {
        assert_eq!(always_denied().filter(|rule| is_always_denied(&rule.target)).count(), 16);
    }

    #[test]
    fn rules_meet_only_where_a_host_could_match_both() {
        for (one, other, expected) in [
            ("*.a.test", "x.y.a.test", true),
            ("*.a.test", "a.test", false),
            ("+.a.test", "*.b.a.test", false),
            ("api-*.a.test", "*-1.a.test", true),
            ("api-*.a.test", "web-*.a.test", false),
            ("x.+.a.test", "*.b.a.test", true),
            ("10.0.0.0/8", "10.1.0.0/16", true),
            ("10.0.0.0/8", "11.0.0.1", false),
            ("*", "10.0.0.1", true),
        ] {
            let meet = |one, other| Index::from_iter([rule(one)]).overlaps(&rule(other));
            assert_eq!([meet(one, other), meet(other, one)], [expected; 2], "{one} and {other}");
        }
    }

    #[test]
    fn of_equal_rules_the_first_is_kept_and_of_nested_ones_the_widest() {
        let kept =
            without_repeats(["b.a.test", "a.test", "*.a.test", "a.test", "10.0.0.1", "10.0.0.0/8"].map(rule).into());
        assert_eq!(kept, ["a.test", "*.a.test", "10.0.0.0/8"].map(rule));
    }
}
