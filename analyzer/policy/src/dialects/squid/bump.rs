//! What `ssl_bump` takes away from the hosts that `http_access` allows.
//!
//! Squid looks for the first matching line at each of three steps of a handshake. Which line that is can change only where
//! an ACL lists a host, so each listed pattern is followed through the steps, and stands for the hosts in it that no
//! narrower pattern lists.

use std::collections::BTreeSet;

use tollbook_schemas::policy::{Effect, Rule, Target};

use super::acl::{Acl, Configuration, Place};
use super::bump_action::Action;
use crate::dialects::Diagnostic;
use crate::dialects::importer::Importer;
use crate::dialects::overlap::{self, Index};

/// The one port that is taken to carry no TLS.
pub(super) const PLAIN_PORT: u16 = 80;
const LAST_STEP: u8 = 3;

struct Line<'a> {
    place: &'a Place,
    action: Action,
    terms: Vec<Term<'a>>,
}

struct Term<'a> {
    name: &'a str,
    must_match: bool,
    acl: &'a Acl,
    hosts: Index,
    is_partial: bool,
}

/// The `ssl_bump` lines of a configuration.
pub(super) struct Handshakes<'a> {
    lines: Vec<Line<'a>>,
    listed: Index,
}

impl<'a> Handshakes<'a> {
    pub(super) fn of(configuration: &'a Configuration, importer: &mut Importer) -> Result<Self, Diagnostic> {
        let (mut lines, mut listed) = (Vec::new(), BTreeSet::new());
        for line in &configuration.bumps {
            let mut terms = Vec::new();
            for (name, must_match) in &line.terms {
                let acl = configuration.acl(name, &line.place)?;
                let targets = if let Acl::Hosts(targets) = acl { targets.as_slice() } else { &[] };
                importer.count(line.place.line, targets.len())?;
                listed.extend(targets.iter().map(bare));
                let (hosts, is_partial) = (targets.iter().map(bare).collect(), configuration.is_partial(name));
                terms.push(Term { name, must_match: *must_match, acl, hosts, is_partial });
            }
            lines.push(Line { place: &line.place, action: line.effect, terms });
        }
        Ok(Self { lines, listed: listed.into_iter().collect() })
    }

    /// Whether these lines may be what restricts the hosts.
    pub(super) fn can_terminate(&self) -> bool {
        self.lines.iter().any(|line| line.action == Action::Terminate)
    }

    /// The rules that say what is left of an allow.
    pub(super) fn narrow(&self, allow: Rule, place: &Place, importer: &mut Importer) -> Result<Vec<Rule>, Diagnostic> {
        if self.lines.is_empty() || allow.ports == [PLAIN_PORT] {
            return Ok(vec![allow]);
        }
        // A tunnel that is opened only to be decrypted lets nothing out by itself.
        let is_tunnel_only = allow.methods == ["CONNECT"];
        let whole = bare(&allow.target);
        let is_address = |rule: &Rule| rule.target.range().is_some();
        let other_kind = self.listed.rules().iter().filter(|it| is_address(it) != is_address(&whole));
        let parts = self.listed.overlapping(&whole).filter(|part| !overlap::covers(part, &whole));
        let mut parts = Vec::from_iter(parts.chain(other_kind));
        // Each name comes before the pattern for all below it.
        parts.sort_by_cached_key(|part| {
            let text = part.target.to_string();
            (text.trim_start_matches("*.").to_owned(), text.len())
        });
        importer.count(place.line, (1 + parts.len()) * self.lines.len() + self.listed.rules().len() / 64)?;
        let mut passes = |hosts: &Rule| match self.outcome(hosts, importer) {
            Action::Terminate => false,
            action => !(action == Action::Bump && is_tunnel_only),
        };
        let passes_whole = passes(&whole);
        let (open, closed): (Vec<&Rule>, Vec<&Rule>) = parts.into_iter().partition(|part| passes(part));

        let mut rules = Vec::new();
        let open: Index = match passes_whole {
            true => [whole.clone()].into_iter().collect(),
            false => open.into_iter().filter(|part| overlap::covers(&whole, part)).cloned().collect(),
        };
        rules.extend(open.rules().iter().map(|part| Rule { target: part.target.clone(), ..allow.clone() }));
        if !passes_whole && !is_tunnel_only && (allow.ports.is_empty() || allow.ports.contains(&PLAIN_PORT)) {
            let text = format!("`ssl_bump` terminates TLS to some of this, so those hosts get only port {PLAIN_PORT}");
            importer.remark(place.remark(text));
            rules.push(Rule { ports: vec![PLAIN_PORT], ..allow.clone() });
        }
        let ports: Vec<u16> = allow.ports.iter().copied().filter(|port| *port != PLAIN_PORT).collect();
        let is_exception = |part: &&Rule| match open.overlaps(part) {
            true => open.overlapping(part).any(|it| !overlap::covers(part, it)),
            false => open.overlaps_once_resolved(part),
        };
        for part in closed.into_iter().filter(is_exception) {
            let methods = if is_tunnel_only { allow.methods.clone() } else { Vec::new() };
            importer.remark(
                place.remark("the hosts that `ssl_bump` excepts from this became denies, which beat any allow"),
            );
            rules.push(Rule { ports: ports.clone(), methods, ..Rule::new(Effect::Deny, part.target.clone()) });
        }
        Ok(rules)
    }

    /// What finally happens to a connection to `hosts`. A line that may or may not match is passed over.
    fn outcome(&self, hosts: &Rule, importer: &mut Importer) -> Action {
        let (mut outcome, mut passed_over) = (Action::Splice, Vec::new());
        for step in 1..=LAST_STEP {
            let is_possible = |line: &&Line| step < LAST_STEP || !matches!(line.action, Action::Peek | Action::Stare);
            let first = self.lines.iter().filter(is_possible).find(|line| {
                line.matches(hosts, step).unwrap_or_else(|name| {
                    passed_over.push((*line, name));
                    false
                })
            });
            match first.map(|line| line.action) {
                Some(Action::Peek) => outcome = Action::Splice,
                Some(Action::Stare) => outcome = Action::Bump,
                action => {
                    outcome = action.unwrap_or(outcome);
                    break;
                }
            }
        }
        for (line, name) in passed_over {
            let remark =
                line.place.remark(format!("a policy cannot express all of the ACL {name}, so the rest is left out"));
            match (line.action == Action::Terminate, outcome == Action::Terminate) {
                (true, false) => importer.widen(remark),
                (false, true) => importer.remark(remark),
                _ => {}
            }
        }
        outcome
    }
}

impl Line<'_> {
    /// The error is the name of an ACL on which it depends, and which a policy cannot express.
    fn matches(&self, hosts: &Rule, step: u8) -> Result<bool, &str> {
        let mut unknown = None;
        for term in &self.terms {
            let is_match = match term.acl {
                Acl::All => Some(true),
                Acl::Manager => Some(false),
                Acl::Steps(steps) => Some(steps.contains(&step)),
                Acl::Hosts(_) => Some(term.hosts.covers(hosts)).filter(|is_listed| *is_listed || !term.is_partial),
                _ => None,
            };
            match is_match {
                Some(is_match) if is_match != term.must_match => return Ok(false),
                Some(_) => {}
                None => unknown = Some(term.name),
            }
        }
        unknown.map_or(Ok(true), Err)
    }
}

pub(super) fn bare(target: &Target) -> Rule {
    Rule::new(Effect::Allow, target.clone())
}
