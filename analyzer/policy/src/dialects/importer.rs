//! The rules and notes that an import collects, and the parsers that several dialects share.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tollbook_schemas::policy::{Effect, Rule, Target};

use super::document::Node;
use super::overlap::{self, Index, Shape};
use super::{Diagnostic, Dialect, Imported};

/// A few lines can multiply lists with each other. No policy that can be applied holds this many hosts, ports and tasks.
const MAX_VALUES: usize = 2_000_000;

/// A policy lists its ports one by one.
pub(super) const MAX_LISTED_PORTS: usize = 1024;

#[derive(Default)]
pub(super) struct Importer {
    rules: Vec<Rule>,
    notes: BTreeSet<Diagnostic>,
    wider: BTreeSet<Diagnostic>,
    /// Denies that a policy cannot express, each as a rule that matches at least as much.
    lost_denies: Vec<(Rule, Diagnostic)>,
    values: usize,
}

impl Importer {
    pub(super) fn add(&mut self, line: u64, rule: Rule) -> Result<(), Diagnostic> {
        self.count(line, size_of(&rule))?;
        match rule.effect {
            _ if !overlap::is_always_denied(&rule.target) => self.rules.push(rule),
            Effect::Allow => {
                self.note(
                    line,
                    format!("{} is left out: metadata and link-local hosts are always denied", rule.target),
                );
            }
            Effect::Deny => {}
        }
        Ok(())
    }

    /// A rule like `model` for each of the targets.
    pub(super) fn add_each(&mut self, line: u64, model: &Rule, targets: Vec<Target>) -> Result<(), Diagnostic> {
        targets.into_iter().try_for_each(|target| self.add(line, Rule { target, ..model.clone() }))
    }

    /// Counts values against [`MAX_VALUES`], which keeps the work of an import proportional to its files.
    pub(super) fn count(&mut self, line: u64, values: usize) -> Result<(), Diagnostic> {
        self.values += values;
        match self.values {
            ..=MAX_VALUES => Ok(()),
            _ => {
                Err(Diagnostic::at(line, format!("its lists multiply to over {MAX_VALUES} values; import it in parts")))
            }
        }
    }

    pub(super) fn note(&mut self, line: u64, text: impl Into<String>) {
        self.remark(Diagnostic::at(line, text));
    }

    pub(super) fn remark(&mut self, remark: Diagnostic) {
        self.notes.insert(remark);
    }

    /// Records a place where the rules allow what the source refuses.
    pub(super) fn widen(&mut self, place: Diagnostic) {
        self.wider.insert(place);
    }

    /// Records a deny that is left out. That widens the policy only if an allow overlaps `reach`.
    pub(super) fn lose_deny(&mut self, line: u64, reach: Rule, text: impl Into<String>) {
        self.lost_denies.push((reach, Diagnostic::at(line, text)));
    }

    /// Records those of `keys` that `node` has. Each restricts an allow in a way that a policy cannot.
    pub(super) fn lose_conditions(&mut self, node: &Node, keys: &[&str]) {
        for (key, value) in keys.iter().filter_map(|key| Some((key, node.get(key)?))) {
            self.widen(Diagnostic::at(value.line, format!("a policy cannot express the condition `{key}`")));
        }
    }

    pub(super) fn note_other_keys(&mut self, node: &Node, known: &[&str]) -> Result<(), Diagnostic> {
        for (key, value) in node.entries()?.iter().filter(|(key, _)| !known.contains(&key.as_str())) {
            let hint = tollbook_schemas::closest(key, known.iter().copied());
            let hint = hint.map(|meant| format!("; was `{meant}` meant?")).unwrap_or_default();
            self.note(value.line, format!("`{key}` is left out: a policy has no equivalent{hint}"));
        }
        Ok(())
    }

    /// A file's lists become separate tasks, so that none gains what another allows. A lone list is for every task.
    pub(super) fn tasks_for(&mut self, name: &str, lists: usize) -> Vec<String> {
        if lists < 2 {
            return Vec::new();
        }
        let text = "each of its lists became the rules of a task named after it; rename those to match your runs";
        self.remark(Diagnostic::general(text));
        vec![if name.is_empty() { "unnamed" } else { name }.into()]
    }

    /// A pattern of a dialect whose `*` matches dots too.
    pub(super) fn glob_across_dots(&mut self, line: u64, text: &str, model: &Rule) -> Result<Target, Diagnostic> {
        let target = pattern(line, text)?;
        let Shape::Glob(glob) = overlap::shape(&target) else { return Ok(target) };
        let remark = format!("in {text} a wildcard also matches dots; in the policy it stays within its label");
        if model.effect == Effect::Allow {
            self.note(line, remark);
            return Ok(target);
        }
        // The names that it misses have more labels than it has.
        let suffix = glob.fixed_suffix();
        let labels = glob.as_str().split('.').count() - suffix.split_terminator('.').count();
        let deeper = format!("*.{}{suffix}", "+.".repeat(labels)).parse().map_or(overlap::everything(), Target::Host);
        self.lose_deny(line, Rule { target: deeper, ..model.clone() }, remark);
        Ok(target)
    }

    pub(super) fn finish(mut self, dialect: Dialect) -> Imported {
        let rules = merged(std::mem::take(&mut self.rules), |rule| &mut rule.ports);
        let rules = merged(rules, |rule| &mut rule.tasks);
        if !self.lost_denies.is_empty() {
            let allows: Index = rules.iter().filter(|rule| rule.effect == Effect::Allow).cloned().collect();
            for (reach, place) in self.lost_denies.drain(..) {
                if allows.overlaps(&reach) { &mut self.wider } else { &mut self.notes }.insert(place);
            }
            self.notes.retain(|note| !self.wider.contains(note));
        }
        if !rules.iter().any(|rule| rule.effect == Effect::Allow) {
            self.remark(Diagnostic::general("nothing in it allows a host"));
        }
        if rules.iter().any(|rule| matches!(&rule.target, Target::Host(_)) && rule.target.range().is_some()) {
            self.remark(Diagnostic::general(
                "in the policy, a rule for an address also holds for names that resolve to it",
            ));
        }
        Imported { dialect, rules, wider: self.wider.into_iter().collect(), notes: self.notes.into_iter().collect() }
    }
}

pub(super) fn size_of(rule: &Rule) -> usize {
    1 + rule.ports.len() + rule.methods.len() + rule.paths.len() + rule.tasks.len()
}

/// A template rule for every host, which the caller narrows.
pub(super) fn model(effect: Effect) -> Rule {
    Rule::new(effect, overlap::everything())
}

/// A name, an address, or a pattern in which `*` means what it does in a policy.
pub(super) fn pattern(line: u64, text: &str) -> Result<Target, Diagnostic> {
    let parsed = text.parse().ok().filter(|_| !text.contains('+'));
    parsed
        .map(Target::Host)
        .ok_or_else(|| Diagnostic::at(line, format!("{text:?} is not a host name or a pattern of them")))
}

/// A name, an address, or `*.name`.
pub(super) fn name_or_below(line: u64, text: &str) -> Result<Target, Diagnostic> {
    match pattern(line, text)? {
        target if !matches!(overlap::shape(&target), Shape::Glob(_)) => Ok(target),
        _ => {
            Err(Diagnostic::at(line, format!("{text:?} has a wildcard where this tool takes none; only `*.` may lead")))
        }
    }
}

/// The target, and all below it if it is a name.
pub(super) fn and_below(target: Target) -> Vec<Target> {
    let below = match overlap::shape(&target) {
        Shape::Name(name) => overlap::below(name),
        Shape::Glob(pattern) if !pattern.as_str().starts_with("*.") => overlap::below(pattern.as_str()),
        _ => None,
    };
    [target].into_iter().chain(below).collect()
}

/// `host` or `host:port`.
pub(super) fn endpoint(line: u64, text: &str) -> Result<(&str, Option<u16>), Diagnostic> {
    match text.rsplit_once(':').filter(|_| text.parse::<IpAddr>().is_err() && !text.ends_with(']')) {
        None => Ok((text, None)),
        Some((host, port)) => match port.parse() {
            Ok(port @ 1..) => Ok((host, Some(port))),
            _ => Err(Diagnostic::at(line, format!("{text:?} is not a host with a port, such as example.com:443"))),
        },
    }
}

/// The lines of a plain list that hold anything, by number and without their comments.
pub(super) fn list_lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// `ci` for `.github/workflows/ci.lock.yml`.
pub(super) fn workflow_name(path: &str) -> &str {
    let file = path.rsplit('/').next().unwrap_or(path);
    [".yml", ".yaml", ".lock"].iter().fold(file, |name, ending| name.strip_suffix(ending).unwrap_or(name))
}

/// Joins the rules that differ only in one list.
fn merged<T: Ord>(rules: Vec<Rule>, list: fn(&mut Rule) -> &mut Vec<T>) -> Vec<Rule> {
    // `None` is any.
    let mut found: BTreeMap<Rule, (usize, Option<BTreeSet<T>>)> = BTreeMap::new();
    for (at, mut rule) in rules.into_iter().enumerate() {
        let values = std::mem::take(list(&mut rule));
        let (_, all) = found.entry(rule).or_insert((at, Some(BTreeSet::new())));
        match all {
            Some(all) if !values.is_empty() => all.extend(values),
            _ => *all = None,
        }
    }
    let mut found: Vec<_> = found.into_iter().collect();
    found.sort_by_key(|(_, (at, _))| *at);
    let joined = found.into_iter().map(|(mut rule, (_, all))| {
        list(&mut rule).extend(all.into_iter().flatten());
        rule
    });
    joined.collect()
}
