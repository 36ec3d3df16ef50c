//! Stripe's Smokescreen, whose roles are tasks.
//!
//! It reads a role's own list first, then the global deny list, the global allow list, and last the role's action.

use std::collections::{BTreeMap, BTreeSet};

use tollbook_schemas::policy::{Effect, Rule};

use super::Diagnostic;
use super::document::{self, Node};
use super::grammar::{Condition, Grammar, Plan, Spelling, quoted, starred, yaml_list};
use super::importer::{Importer, model, name_or_below};
use super::overlap::{self, Index, Shape};

/// A policy cannot express "every other task", so beside named roles the default role becomes this task.
const DEFAULT_TASK: &str = "default";

pub(super) const GRAMMAR: Grammar = Grammar {
    spelling: |effect, shape| match shape {
        Shape::Everything => Spelling::exact_if(effect == Effect::Allow),
        Shape::Address(address) if address.is_ipv6() && effect == Effect::Allow => {
            Spelling::Unenforced("it refuses every request to an IPv6 address")
        }
        Shape::Name(_) | Shape::Below(_) | Shape::Address(_) => Spelling::Exact,
        Shape::Glob(_) | Shape::Range(_) => Spelling::None,
    },
    can_express: |rule, condition| condition == Condition::Tasks && rule.effect == Effect::Allow,
    resolves: |_| false,
    needs_ports: false,
    gaps,
    caveats: |_| vec!["Smokescreen refuses private addresses unless its own settings allow them"],
    write,
};

#[derive(Default)]
struct Roles {
    /// For each role, keyed by its tasks (none for a lone default role), whether it allows unlisted hosts.
    is_open: BTreeMap<Vec<String>, bool>,
    listed: Index,
}

pub(super) fn read(text: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    let root = document::yaml(text)?;
    importer.note_other_keys(&root, &["version", "services", "default", "global_allow_list", "global_deny_list"])?;
    if root.text_at("version")? != Some("v1") {
        return Err(root.get("version").unwrap_or(&root).error("a Smokescreen list has `version: v1`"));
    }
    let (services, default) = (root.list_at("services")?, root.get("default"));
    let mut roles = Roles::default();
    for service in services {
        let name = service.text_at("name")?.filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| service.error("a service needs a `name`"))?;
        if roles.is_open.contains_key([name.to_owned()].as_slice()) {
            return Err(service.error(format!("there is already a service {name:?}")));
        }
        roles.read(service, vec![name.into()], importer)?;
    }
    if let Some(default) = default {
        let tasks = if services.is_empty() { Vec::new() } else { vec![DEFAULT_TASK.into()] };
        let grants = default.text_at("action")? != Some("enforce") || !default.list_at("allowed_domains")?.is_empty();
        if grants && !services.is_empty() {
            let text = "a policy cannot express \"every other task\", so the default role's rules are for the task";
            importer.note(default.line, format!("{text} {DEFAULT_TASK:?}; put your other tasks beside it"));
        }
        roles.read(default, tasks, importer)?;
    }
    if roles.is_open.is_empty() {
        return Ok(());
    }

    let denies: Index = domains(&root, "global_deny_list", &model(Effect::Deny))?.into_iter().collect();
    // Without a default role, Smokescreen denies all to a role that it does not know.
    let tasks = if default.is_some() { Vec::new() } else { roles.is_open.keys().flatten().cloned().collect() };
    importer.count(root.line, tasks.len() * root.list_at("global_allow_list")?.len())?;
    let allows = domains(&root, "global_allow_list", &Rule { tasks, ..model(Effect::Allow) })?;
    let allows: Index = allows.into_iter().filter(|allow| !denies.covers(allow)).collect();
    allows.rules().iter().try_for_each(|allow| add(allow.clone(), importer))?;
    denies.rules().iter().try_for_each(|deny| roles.add_global_deny(deny, &allows, importer))
}

impl Roles {
    fn read(&mut self, role: &Node, tasks: Vec<String>, importer: &mut Importer) -> Result<(), Diagnostic> {
        importer.note_other_keys(role, &["name", "project", "action", "allowed_domains"])?;
        let owner = role.text_at("project")?.map(String::from);
        let allow = Rule { tasks: tasks.clone(), owner, ..model(Effect::Allow) };
        let is_open = match role.text_at("action")? {
            Some("enforce") => false,
            Some(action @ ("open" | "report")) => {
                importer.note(role.line, format!("`action: {action}` lets this role reach every host, so it gets `*`"));
                importer.add(role.line, allow.clone())?;
                true
            }
            _ => return Err(role.get("action").unwrap_or(role).error("`action` must be enforce, report or open")),
        };
        *self.is_open.entry(tasks).or_default() |= is_open;
        for rule in domains(role, "allowed_domains", &allow)? {
            self.listed.push(rule.clone());
            add(rule, importer)?;
        }
        Ok(())
    }

    /// Adds a global deny. Roles whose own list overrides it are exempted, unless that would allow them anything else.
    fn add_global_deny(&self, deny: &Rule, global_allows: &Index, importer: &mut Importer) -> Result<(), Diagnostic> {
        let (line, host) = (deny.line.unwrap_or_default(), &deny.target);
        let is_globally_allowed = global_allows.overlaps(deny);
        let (mut exempt, mut overruled) = (BTreeSet::new(), Vec::new());
        for allow in self.listed.overlapping(deny) {
            let is_all_listed = overlap::covers(allow, &Rule { tasks: allow.tasks.clone(), ..deny.clone() });
            if is_all_listed || !(is_globally_allowed || self.is_open.get(&allow.tasks) == Some(&true)) {
                exempt.insert(&allow.tasks);
            } else {
                overruled.push(allow);
            }
        }
        for allow in overruled.into_iter().filter(|allow| !exempt.contains(&allow.tasks)) {
            importer
                .note(line, format!("in Smokescreen `{allow}` beats this deny of {host}; in the policy the deny wins"));
        }
        if exempt.is_empty() {
            return add(deny.clone(), importer);
        }
        let tasks: Vec<_> = self.is_open.keys().filter(|tasks| !exempt.contains(tasks)).flatten().cloned().collect();
        if is_globally_allowed && self.is_open.len() > 1 {
            let text = format!("a role overrides the deny of {host}, so it holds only for the tasks it names");
            // Beside a default role, the global allows hold for every task.
            match global_allows.overlapping(deny).any(|allow| allow.tasks.is_empty()) {
                true => importer.widen(Diagnostic::at(line, text)),
                false => importer.note(line, text),
            }
        }
        if tasks.is_empty() { Ok(()) } else { add(Rule { tasks, ..deny.clone() }, importer) }
    }
}

/// Each rule has the line of its entry.
fn domains(parent: &Node, key: &str, model: &Rule) -> Result<Vec<Rule>, Diagnostic> {
    let rule = |entry: &Node| match name_or_below(entry.line, entry.text()?)? {
        target if overlap::is_everything(&target) => Err(entry.error("Smokescreen rejects `*`; use `action: open`")),
        target => Ok(Rule { target, line: Some(entry.line), ..model.clone() }),
    };
    parent.list_at(key)?.iter().map(rule).collect()
}

fn add(rule: Rule, importer: &mut Importer) -> Result<(), Diagnostic> {
    importer.add(rule.line.unwrap_or_default(), Rule { line: None, ..rule })
}

/// A task's own list is read before the denies.
fn gaps(plan: &Plan) -> Vec<Diagnostic> {
    let is_read_first = |rule: &&Rule| !rule.tasks.is_empty() && !overlap::is_everything(&rule.target);
    let read_first: Index = plan.allows.iter().filter(is_read_first).cloned().collect();
    let beaten = |deny| {
        let allow = read_first.overlapping(deny).next()?;
        Some(Diagnostic::about(deny, format!("in smokescreen `{allow}` beats it (--task settles that)")))
    };
    plan.denies.iter().filter_map(beaten).collect()
}

/// Rules for every task go in the global lists, where the denies beat them.
fn write(plan: &Plan) -> Result<String, String> {
    let (shared, own): (Vec<&Rule>, Vec<&Rule>) = plan.allows.iter().partition(|rule| rule.tasks.is_empty());
    let mut by_task: BTreeMap<&str, Vec<&Rule>> = BTreeMap::new();
    own.iter().for_each(|rule| rule.tasks.iter().for_each(|task| by_task.entry(task).or_default().push(rule)));
    let is_open = |rule: &&Rule| overlap::is_everything(&rule.target);
    let action = |rules: &[&Rule]| if rules.iter().any(is_open) { "open" } else { "enforce" };
    let list = |indent, key, rules: &[&Rule]| {
        yaml_list(indent, key, rules.iter().filter(|rule| !is_open(rule)).map(|rule| starred(&rule.target)))
    };

    let mut text = format!("{}version: v1\nservices:{}\n", plan.header, if by_task.is_empty() { " []" } else { "" });
    for (task, rules) in &by_task {
        text += &format!("  - name: {}\n    action: {}\n", quoted(task), action(rules));
        text += &list(4, "allowed_domains", rules);
    }
    text += &format!("default:\n  action: {}\n", action(&shared));
    text += &list(0, "global_allow_list", &shared);
    Ok(text + &list(0, "global_deny_list", &Vec::from_iter(&plan.denies)))
}
