//! Turning a policy into rules that a dialect can express, with a list of the differences.
//!
//! The rules of a plan allow all that the policy allows. They allow no more, unless `wider` says so.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tollbook_schemas::policy::{Effect, Policy, Rule};

use super::grammar::{Nearest, Plan, nearest};
use super::overlap::{self, Index, Shape};
use super::{Diagnostic, Dialect, ExportOptions, Exported, Refusal};

pub(super) const HEADER: &str = "# Written by `tollbook policy export`. Change the policy, not this file.\n";

/// People write dates this far ahead to mean "never": the start of the year 9000.
const NEVER: Timestamp = Timestamp::constant(221_845_392_000, 0);

/// One rule, or the pair for a name and its subdomains, which some dialects write as one entry.
pub(super) struct Entry<'a> {
    pub rule: &'a Rule,
    pub and_below: bool,
}

impl Plan {
    pub(super) fn new(policy: &Policy, dialect: Dialect, options: &ExportOptions) -> Self {
        let mut plan = Self { ssl_bump: options.ssl_bump, ..Self::default() };
        let (allows, denies): (Vec<_>, Vec<_>) =
            plan.in_scope(policy, options).into_iter().partition(|rule| rule.effect == Effect::Allow);
        let denies = Index::from_iter(denies);
        let allows = Index::from_iter(overlap::without_repeats(plan.with_effect(allows, &denies)));
        plan.say_allows(&allows, dialect);
        plan.add_denies(&denies, &allows, dialect);
        plan.say_always_denied(dialect);

        // Widening can make one rule the same as another.
        plan.denies = overlap::without_repeats(plan.denies);
        let said_denies = Index::from_iter(plan.denies.clone());
        plan.allows.retain(|rule| !said_denies.covers(rule));
        plan.allows = overlap::without_repeats(plan.allows);
        plan.wider.extend((dialect.grammar().gaps)(&plan));
        plan.wider.sort();
        plan.add_caveats(dialect);
        plan
    }

    /// The export, unless `text` could not be written or would allow more than `options` accept.
    pub(super) fn finish(mut self, text: Result<String, String>, options: &ExportOptions) -> Result<Exported, Refusal> {
        match text.map_err(|cause| self.impossible.push(Diagnostic::general(cause))) {
            Ok(text) if self.impossible.is_empty() && (options.allow_wider || self.wider.is_empty()) => {
                Ok(Exported { text, wider: self.wider, notes: self.notes })
            }
            _ if options.allow_wider => Err(Refusal { inexact: Vec::new(), impossible: self.impossible }),
            _ => Err(Refusal { inexact: self.wider, impossible: self.impossible }),
        }
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.allows.iter().chain(&self.denies)
    }

    /// The rules that hold now for the task and phase, without those conditions.
    fn in_scope(&mut self, policy: &Policy, options: &ExportOptions) -> Vec<Rule> {
        let is_for_task = |rule: &Rule, task: &str| rule.tasks.iter().any(|own| own == task);
        let is_for_phase = |rule: &Rule, phase: &str| rule.phase.iter().any(|own| own.eq_ignore_ascii_case(phase));
        self.header = HEADER.into();
        let mut rules = policy.rules.clone();
        if let Some(task) = options.task {
            self.scope_to("task", task, policy.rules.iter().any(|rule| is_for_task(rule, task)));
            rules.retain(|rule| rule.tasks.is_empty() || is_for_task(rule, task));
            rules.iter_mut().for_each(|rule| rule.tasks.clear());
        }
        if let Some(phase) = options.phase {
            self.scope_to("phase", phase, policy.rules.iter().any(|rule| is_for_phase(rule, phase)));
            rules.retain(|rule| rule.phase.is_none() || is_for_phase(rule, phase));
            rules.iter_mut().for_each(|rule| rule.phase = None);
        }
        let expired = rules.extract_if(.., |rule| rule.expires.is_some_and(|end| end <= options.now));
        self.notes.extend(expired.map(|rule| Diagnostic::about(&rule, "left out, because it has expired")));

        let ends = rules.iter().filter_map(|rule| Some((rule.expires.filter(|end| *end < NEVER)?, rule)));
        if let Some((end, rule)) = ends.min_by_key(|(end, _)| *end) {
            let end = end.to_string().replace("T00:00:00Z", "");
            self.header += &format!("# Export again by {end}, when a rule expires.\n");
            self.notes.push(Diagnostic::about(rule, format!("it is the first to expire, so export again by {end}")));
        }
        rules.iter().map(|rule| Rule { line: rule.line, ..rule.conditions() }).collect()
    }

    fn scope_to(&mut self, what: &str, name: &str, is_named_by_a_rule: bool) {
        // Squid reads an overlong line as two, and a final backslash joins lines.
        let harmless = |c: char| if c.is_ascii_alphanumeric() || " -_./:".contains(c) { c } else { '?' };
        self.header += &format!("# For the {what} {}.\n", name.chars().take(100).map(harmless).collect::<String>());
        if !is_named_by_a_rule {
            let text = format!("no rule names the {what} {name:?}, so it gets only the rules for every {what}");
            self.notes.push(Diagnostic::general(text));
        }
    }

    /// Drops the allow rules that the denies cancel entirely.
    fn with_effect(&mut self, mut allows: Vec<Rule>, denies: &Index) -> Vec<Rule> {
        for rule in allows.extract_if(.., |rule| overlap::is_always_denied(&rule.target) || denies.covers(rule)) {
            self.notes.push(Diagnostic::about(&rule, "left out, because all that it allows is denied"));
        }
        allows
    }

    fn say_allows(&mut self, allows: &Index, dialect: Dialect) {
        for original in allows.rules() {
            match nearest(original, dialect) {
                Ok(Nearest { rule, mut losses, excess }) => {
                    losses.extend(excess.filter(|(more, _)| !allows.covers(more)).map(|(_, why)| why));
                    if !losses.is_empty() {
                        self.wider.push(Diagnostic::about(original, losses.join("; ")));
                    }
                    self.allows.push(rule);
                }
                Err(why) => self.impossible.push(Diagnostic::about(original, why)),
            }
        }
    }

    /// Adds the denies. One that could only be written too broadly is left out, since an export is never narrower than its policy.
    fn add_denies(&mut self, denies: &Index, allows: &Index, dialect: Dialect) {
        let resolves = dialect.grammar().resolves;
        let matters = |deny: &Rule| match resolves(Effect::Allow) || deny.target.range().is_some() {
            true => allows.overlaps_once_resolved(deny),
            false => allows.overlaps(deny),
        };
        let (mut said, mut unsaid) = (Index::default(), Vec::new());
        for original in denies.rules().iter().filter(|rule| !overlap::is_always_denied(&rule.target)) {
            match nearest(original, dialect) {
                Ok(Nearest { rule, mut losses, excess }) => {
                    losses.extend(excess.filter(|(more, _)| !denies.covers(more) && matters(more)).map(|(_, why)| why));
                    if losses.is_empty() { said.push(rule) } else { unsaid.push((original, losses.join("; "))) }
                }
                Err(why) => unsaid.push((original, why)),
            }
        }
        for (rule, why) in unsaid.into_iter().filter(|(rule, _)| matters(rule) && !said.covers(rule)) {
            self.wider.push(Diagnostic::about(rule, format!("{why}, so the export would not have this deny")));
        }
        if !resolves(Effect::Deny) && allows.has_names() {
            let why = format!("{dialect} does not apply it to the allowed names that resolve to this address");
            let addresses = said.rules().iter().filter(|deny| deny.target.range().is_some());
            self.wider.extend(addresses.map(|deny| Diagnostic::about(deny, &why)));
        }
        self.denies = said.rules().to_vec();
    }

    fn say_always_denied(&mut self, dialect: Dialect) {
        let allows = Index::from_iter(self.allows.clone());
        let mut open = Vec::new();
        for deny in overlap::always_denied() {
            let is_allowed = allows.overlaps(&deny);
            let is_behind_a_name = (dialect.grammar().resolves)(Effect::Deny) && deny.target.range().is_some();
            match nearest(&deny, dialect) {
                Ok(said) if said.excess.is_none() && (is_allowed || is_behind_a_name) => self.denies.push(said.rule),
                _ if is_allowed => open.push(deny.target.to_string()),
                _ => {}
            }
        }
        if !open.is_empty() {
            let open = open.join(", ");
            let text = format!("{dialect} cannot be told to deny these metadata and link-local hosts: {open}");
            self.notes.push(Diagnostic::general(text + "; block them elsewhere"));
        }
    }

    fn add_caveats(&mut self, dialect: Dialect) {
        let grammar = dialect.grammar();
        let mut caveats: Vec<String> = (grammar.caveats)(self).into_iter().map(String::from).collect();
        if self.rules().any(|rule| rule.target.range().is_some() && !(grammar.resolves)(rule.effect)) {
            caveats.push(format!("{dialect} matches an address only where the client asks for it, not behind a name"));
        }
        self.notes.extend(caveats.into_iter().map(Diagnostic::general));
    }
}

pub(super) fn paired(rules: &[Rule]) -> Vec<Entry<'_>> {
    let all: BTreeSet<Rule> = rules.iter().map(Rule::conditions).collect();
    let partner = |rule: &Rule| match overlap::shape(&rule.target) {
        Shape::Name(name) => {
            Some(Rule { target: overlap::below(name)?, ..rule.conditions() }).filter(|it| all.contains(it))
        }
        _ => None,
    };
    let partners: BTreeSet<Rule> = rules.iter().filter_map(partner).collect();
    let leading = rules.iter().filter(|rule| !partners.contains(&rule.conditions()));
    leading.map(|rule| Entry { rule, and_below: partner(rule).is_some() }).collect()
}

/// Rules with the same conditions, whatever their targets, in the order in which each kind first appears.
pub(super) fn grouped(rules: &[Rule]) -> Vec<Vec<Rule>> {
    let (mut groups, mut found) = (Vec::<Vec<Rule>>::new(), std::collections::BTreeMap::new());
    for rule in rules {
        let at = *found.entry((&rule.ports, &rule.methods, &rule.paths)).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(rule.clone());
    }
    groups
}
