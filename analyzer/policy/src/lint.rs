//! Checks of a policy's own text, and of rules that were added right after a denial that they lift.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use tollbook_schemas::Severity;
use tollbook_schemas::policy::{Effect, Policy, Rule, Target};

use crate::matcher::{is_always_denied, unmet};
use crate::{Breadth, Matcher, Request};

pub(crate) const PHASES: [&str; 2] = ["setup", "execution"];

/// One failed check.
#[derive(Debug)]
pub struct Problem {
    pub check: &'static str,
    pub severity: Severity,
    /// `None` if it is about the whole policy.
    pub rule: Option<Rule>,
    pub message: String,
}

/// Finds allow rules that were added soon after a denied request which they now allow.
pub struct AfterDenialLint {
    matcher: Matcher,
    /// By rule id: when, and by whom.
    added: HashMap<String, (Timestamp, String)>,
    within: SignedDuration,
    /// The last such denial of each rule.
    found: BTreeMap<Rule, (Timestamp, String)>,
}

/// Runs the checks that need no traffic.
pub fn lint(policy: &Policy, now: Timestamp) -> Vec<Problem> {
    let (matcher, mut problems) = (Matcher::new(policy), Vec::new());
    for rule in &policy.rules {
        let mut flag = |check, severity, message: String| {
            problems.push(Problem { check, severity, rule: Some(rule.clone()), message });
        };
        if rule.owner.as_deref().is_none_or(|owner| owner.trim().is_empty()) {
            flag("no_owner", Severity::Low, "Nobody is responsible for it. Give it an `owner`.".into());
        }
        if let Some(end) = rule.expires.filter(|end| *end <= now) {
            flag("expired", Severity::Low, format!("It expired at {end:.0}. Remove it, or renew it."));
        } else if let Some(other) = shadow_of(rule, &matcher) {
            let place = other.line.map_or(String::new(), |line| format!(" on line {line}"));
            let effect = if other.effect == rule.effect { "already covers" } else { "overrules" };
            flag("shadowed", Severity::Low, format!("It has no effect: \"{other}\"{place} {effect} all of it."));
        }
        if let Some(phase) = rule.phase.iter().find(|it| !PHASES.iter().any(|known| it.eq_ignore_ascii_case(known))) {
            flag("odd_name", Severity::Low, format!("The phase {phase:?} is not setup or execution. Is it misspelt?"));
        }
        if let Some(name) = rule.tasks.iter().chain(&rule.runs).find(|name| name.contains('*')) {
            flag(
                "odd_name",
                Severity::Low,
                format!("{name:?} is matched literally: tasks and runs have no wildcards."),
            );
        }
        if rule.effect == Effect::Deny {
            continue;
        }
        if rule.expires.is_none() {
            flag("no_expiry", Severity::Low, "It never expires, so nobody will review it. Set `expires`.".into());
        }
        if let Some((check, severity, message)) = reach(&rule.target) {
            flag(check, severity, message.into());
        }
    }
    let mut allows = policy.rules.iter().filter(|rule| rule.effect == Effect::Allow).peekable();
    if allows.peek().is_some() && allows.all(|rule| rule.phase.is_none()) {
        let message = "No rule has a `phase`, so what setup needs stays open while the agent runs.".into();
        problems.push(Problem { check: "both_phases", severity: Severity::Medium, rule: None, message });
    }
    problems
}

fn reach(target: &Target) -> Option<(&'static str, Severity, &'static str)> {
    Some(match Breadth::of(target) {
        _ if is_always_denied(target) => {
            ("metadata", Severity::High, "It allows a metadata or link-local address, which hands out credentials.")
        }
        Breadth::Any => ("any_host", Severity::High, "It allows every destination."),
        Breadth::SharedTenant => (
            "shared_tenant",
            Severity::High,
            "Anyone can get a name under it, and receive what is sent. Name the hosts.",
        ),
        _ if target.range().is_some() => {
            ("address", Severity::Medium, "Addresses change hands, and one may serve many sites. Use a name.")
        }
        _ => return None,
    })
}

/// An example of a host that the target matches.
fn example_of(target: &Target) -> String {
    target.range().map_or_else(|| target.to_string().replace(['*', '+'], "x"), |range| range.network().to_string())
}

/// Another rule that makes this one redundant. Of two equal rules, only the second is.
fn shadow_of<'m>(rule: &Rule, matcher: &'m Matcher) -> Option<&'m Rule> {
    let example = example_of(&rule.target);
    let [task, run_id, path] = [&rule.tasks, &rule.runs, &rule.paths].map(|list| list.first().map(String::as_str));
    let request = Request { host: Some(&example), task, run_id, path, ..Request::default() };
    let mut seen_itself = false;
    matcher.candidates(&request).map(|named| &named.rule).find(|other| {
        let is_itself = !seen_itself && *other == rule;
        seen_itself |= is_itself;
        match (other.effect, rule.effect) {
            _ if is_itself || !covers(other, rule) => false,
            // A tunnel gets past a deny that names methods or paths.
            (Effect::Deny, Effect::Allow) => other.methods.is_empty() && other.paths.is_empty(),
            (Effect::Allow, Effect::Deny) => false,
            _ => !covers(rule, other) || other.line <= rule.line,
        }
    })
}

/// Whether `wide` matches every request that `narrow` does, and expires no sooner.
pub(crate) fn covers(wide: &Rule, narrow: &Rule) -> bool {
    fn holds<T>(wide: &[T], narrow: &[T], has: impl Fn(&T) -> bool) -> bool {
        wide.is_empty() || (!narrow.is_empty() && narrow.iter().all(has))
    }
    let listed = |wide: &[String], narrow: &[String]| holds(wide, narrow, |it| wide.contains(it));
    let reaches = || match (&wide.target, &narrow.target, wide.target.range().zip(narrow.target.range())) {
        (.., Some((wide, narrow))) => wide.contains(&narrow),
        (Target::Host(wide), Target::Host(narrow), _) => wide.covers(narrow),
        (Target::Host(wide), Target::Cidr(_), _) => wide.as_str() == "*",
        _ => false,
    };
    listed(&wide.tasks, &narrow.tasks)
        && listed(&wide.runs, &narrow.runs)
        && listed(&wide.methods, &narrow.methods)
        && holds(wide.phase.as_slice(), narrow.phase.as_slice(), |it| {
            wide.phase.iter().any(|own| own.eq_ignore_ascii_case(it))
        })
        && holds(&wide.ports, &narrow.ports, |port| wide.ports.contains(port))
        && holds(&wide.paths, &narrow.paths, |path| wide.allows_path(path))
        && wide.expires.is_none_or(|end| narrow.expires.is_some_and(|own| own <= end))
        && reaches()
}

impl AfterDenialLint {
    /// `added` says, by rule id, when each rule came into force and who applied it.
    pub fn new(policy: &Policy, added: HashMap<String, (Timestamp, String)>, within: SignedDuration) -> Self {
        Self { matcher: Matcher::new(policy), added, within, found: BTreeMap::new() }
    }

    /// The period in which denials matter.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        let times = || self.added.values().map(|(time, _)| *time);
        Some((times().min()?.checked_sub(self.within).unwrap_or(Timestamp::MIN), times().max()?))
    }

    /// Checks one denied request.
    pub fn see(&mut self, denied: &Request) {
        for named in self.matcher.targeting(denied).into_iter().filter(|named| named.rule.effect == Effect::Allow) {
            let Some((added, by)) = self.added.get(&named.id) else { continue };
            let delay = added.duration_since(denied.time);
            let is_newer = self.found.get(&named.rule).is_none_or(|(time, _)| *time < denied.time);
            if is_newer && !delay.is_negative() && delay <= self.within && unmet(&named.rule, denied).is_empty() {
                let message = format!(
                    "Added by {by} {:#} after {}{} was denied at {:.0}. Check that a person wanted it, and not the agent.",
                    SignedDuration::from_secs(delay.as_secs()),
                    denied.run_id.map_or(String::new(), |run| format!("run {run}'s request to ")),
                    denied.destination(),
                    denied.time
                );
                self.found.insert(named.rule.clone(), (denied.time, message));
            }
        }
    }

    pub fn problems(self) -> impl Iterator<Item = Problem> {
        self.found.into_iter().map(|(rule, (_, message))| Problem {
            check: "after_denial",
            severity: Severity::Medium,
            rule: Some(rule),
            message,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The checks that each rule fails, but for its owner and its end. Each rule is on a line of its own.
    fn failed(allow: &[&str], deny: &[&str]) -> Vec<(u64, &'static str)> {
        let tables = |effect: &str, rules: &[&str]| {
            format!("{effect} = [{}]\n", rules.iter().map(|rule| format!("{{ {rule} }},\n")).collect::<String>())
        };
        let policy = Policy::from_toml(&(tables("allow", allow) + &tables("deny", deny))).unwrap();
        let problems = lint(&policy, "2026-01-01T00:00:00Z".parse().unwrap()).into_iter();
        problems.filter(|it| !it.check.starts_with("no_")).filter_map(|it| Some((it.rule?.line?, it.check))).collect()
    }

    #[test]
    fn a_rule_is_shadowed_only_by_one_that_covers_all_of_it_for_as_long() {
        let allow = [
            "host = '*.a.test', ports = [80, 443]",
            "host = 'x.a.test', ports = [443]",
            "host = 'y.a.test'",
            "host = 'b.test', paths = ['/v1/*']",
            "host = 'b.test', paths = ['/v1/*']",
            "host = 'b.test', paths = ['/v1/x/*'], tasks = ['t']",
            "host = '*.c.test', expires = 2027-01-01",
            "host = 'x.c.test'",
            "host = 'd.test'",
            "host = 'e.test'",
        ];
        let shadowed = [(2, "shadowed"), (5, "shadowed"), (6, "shadowed"), (9, "shadowed")];
        assert_eq!(failed(&allow, &["host = 'd.test'", "host = 'e.test', methods = ['POST']"]), shadowed);
    }

    #[test]
    fn wide_targets_and_addresses_are_flagged_where_they_are_allowed() {
        let allow = [
            "host = '*.cloudfront.net'",
            "host = 'd1.cloudfront.net', ports = [1], expires = 2020-01-01",
            "cidr = '10.8.0.0/16'",
            "host = '192.0.2.1'",
            "cidr = '169.254.0.0/16'",
            "host = '*', ports = [22]",
            "host = 'a.test', phase = 'excution', tasks = ['*']",
        ];
        assert_eq!(
            failed(&allow, &["host = '*.github.io'", "cidr = '10.9.0.0/16'"]),
            [
                (1, "shared_tenant"),
                (2, "expired"),
                (3, "address"),
                (4, "address"),
                (5, "metadata"),
                (6, "any_host"),
                (7, "odd_name"),
                (7, "odd_name")
            ]
        );
    }
}
