//! From `http_access` lines, of which the first match decides, to rules, of which a deny beats any allow.

use std::collections::BTreeSet;

use tollbook_schemas::policy::{Effect, Rule, Target};

use super::acl::{Access, Acl, Configuration, Place};
use super::ports::Ports;
use crate::dialects::Diagnostic;
use crate::dialects::importer::{Importer, model, size_of};
use crate::dialects::overlap::{self, Index};

/// The combined conditions of one line's ACLs.
struct Line<'a> {
    /// A host must be in each of these.
    hosts: Vec<&'a [Target]>,
    not_hosts: Vec<&'a [Target]>,
    ports: Ports,
    /// `None` is any.
    methods: Option<BTreeSet<String>>,
    not_methods: BTreeSet<String>,
    paths: Option<&'a BTreeSet<String>>,
    /// The name of an ACL that matches clients.
    clients: Option<&'a str>,
    /// The name of an ACL that a policy cannot express.
    unknown: Option<&'a str>,
    matches_nothing: bool,
}

/// The state after the lines so far.
struct Walk<'a> {
    importer: &'a mut Importer,
    /// What lines such as `deny !Safe_ports` have left for the later ones.
    ports_left: Ports,
    methods_left: Option<BTreeSet<String>>,
    hosts_left: Vec<Index>,
    allows: Index,
    denies: Index,
    /// Each rule, its place, and for a deny whether an earlier allow beats it somewhere.
    rules: Vec<(Rule, Place, bool)>,
}

pub(super) fn read(configuration: &Configuration, importer: &mut Importer) -> Result<(), Diagnostic> {
    let (methods_left, hosts_left, allows, denies, rules) = Default::default();
    let mut walk = Walk { importer, ports_left: Ports::all(), methods_left, hosts_left, allows, denies, rules };
    let Some(last) = configuration.accesses.last() else {
        return Err(Diagnostic::general("it has no `http_access` line, which would say what its ACLs are for"));
    };
    for (at, access) in configuration.accesses.iter().enumerate() {
        let line = Line::of(access, configuration, walk.importer)?;
        if line.is_unconditional() && line.not_hosts.is_empty() && line.not_methods.is_empty() && line.ports.is_all() {
            if at + 1 < configuration.accesses.len() {
                walk.importer.remark(access.place.remark("this decides every request, so later lines are left out"));
            }
            if access.effect == Effect::Allow {
                walk.take(Effect::Allow, line, &access.place)?;
            }
            return walk.finish();
        }
        walk.take(access.effect, line, &access.place)?;
    }
    if last.effect == Effect::Deny {
        walk.importer.remark(last.place.remark("the last line is a deny, so Squid allows all that no line matches"));
        walk.take(Effect::Allow, Line::any(), &last.place)?;
    }
    walk.finish()
}

impl<'a> Line<'a> {
    fn any() -> Self {
        let (hosts, not_hosts, methods, not_methods, paths, clients, unknown, matches_nothing) = Default::default();
        Self { hosts, not_hosts, ports: Ports::all(), methods, not_methods, paths, clients, unknown, matches_nothing }
    }

    fn of(access: &'a Access, configuration: &'a Configuration, importer: &mut Importer) -> Result<Self, Diagnostic> {
        let mut line = Self::any();
        for (name, must_match) in &access.terms {
            let acl = configuration.acl(name, &access.place)?;
            let size = match acl {
                Acl::Hosts(targets) => targets.len(),
                Acl::Ports(ports) => ports.ranges() + line.ports.ranges(),
                Acl::Methods(values) | Acl::Paths(values) => values.len(),
                _ => 0,
            };
            importer.count(access.place.line, size)?;
            match (acl, must_match) {
                (Acl::All, true) | (Acl::Manager, false) => {}
                (Acl::All, false) | (Acl::Manager, true) => line.matches_nothing = true,
                (Acl::Hosts(targets), true) => line.hosts.push(targets),
                (Acl::Hosts(targets), false) => line.not_hosts.push(targets),
                (Acl::Ports(ports), true) => line.ports = line.ports.and(ports),
                (Acl::Ports(ports), false) => line.ports = line.ports.and(&ports.others()),
                (Acl::Methods(methods), true) => line.methods = Some(both(line.methods.as_ref(), methods)),
                (Acl::Methods(methods), false) => line.not_methods.extend(methods.iter().cloned()),
                (Acl::Paths(paths), false) if paths.is_empty() => {}
                (Acl::Paths(paths), true) if line.paths.is_none() => line.paths = Some(paths),
                (Acl::Clients, _) => line.clients = Some(name),
                (Acl::Paths(_) | Acl::Unknown, _) => line.unknown = Some(name),
            }
        }
        Ok(line)
    }

    /// Whether the line has no conditions, apart from ports and exclusions.
    fn is_unconditional(&self) -> bool {
        let has_list = !self.hosts.is_empty() || self.methods.is_some() || self.paths.is_some();
        !has_list && !self.matches_nothing && self.clients.is_none() && self.unknown.is_none()
    }
}

impl Walk<'_> {
    fn take(&mut self, effect: Effect, line: Line, place: &Place) -> Result<(), Diagnostic> {
        if line.matches_nothing || (effect == Effect::Deny && self.narrows_what_is_left(&line)) {
            return Ok(());
        }
        let Some(model) = self.conditions(effect, &line, place) else { return Ok(()) };
        let excluded = index_of(line.not_hosts.iter().copied().flatten());
        for target in self.hosts(effect, &line, place)? {
            let bare = Rule::new(Effect::Allow, target.clone());
            if excluded.covers(&bare) {
                continue;
            }
            if excluded.overlaps_once_resolved(&bare) {
                let what = if effect == Effect::Allow { "they became denies" } else { "it is left out there" };
                self.importer
                    .remark(place.remark(format!("a policy cannot except hosts from one {effect}, so {what}")));
                if effect == Effect::Deny {
                    continue;
                }
                let is_address = |rule: &Rule| rule.target.range().is_some();
                self.importer.count(place.line, excluded.rules().len())?;
                let other_kind = excluded.rules().iter().filter(|it| is_address(it) != is_address(&bare));
                for exception in excluded.overlapping(&bare).chain(other_kind) {
                    self.push(Rule { effect: Effect::Deny, target: exception.target.clone(), ..model.clone() }, place)?;
                }
            }
            self.push(Rule { target, ..model.clone() }, place)?;
        }
        Ok(())
    }

    /// A deny of all but some hosts, ports or methods becomes no rule. It restricts the later allows to those instead.
    fn narrows_what_is_left(&mut self, line: &Line) -> bool {
        match (line.is_unconditional(), line.ports.is_all(), line.not_hosts.is_empty(), line.not_methods.is_empty()) {
            (true, false, true, true) if line.ports.listed().is_none() => {
                self.ports_left = self.ports_left.and(&line.ports.others());
            }
            (true, true, false, true) => self.hosts_left.push(index_of(line.not_hosts.iter().copied().flatten())),
            (true, true, true, false) => self.methods_left = Some(both(self.methods_left.as_ref(), &line.not_methods)),
            _ => return false,
        }
        true
    }

    /// The line's rule, without a target. `None` if the line gives no rules.
    fn conditions(&mut self, effect: Effect, line: &Line, place: &Place) -> Option<Rule> {
        let mut note = |text: String| self.importer.remark(place.remark(text));
        let is_allow = effect == Effect::Allow;
        let names_hosts = !line.hosts.is_empty() || !self.hosts_left.is_empty();
        if let Some(name) = line.unknown.or(line.clients.filter(|_| !is_allow)) {
            note(format!("this {effect} is left out: a policy cannot express the ACL {name}"));
            return None;
        }
        match line.clients {
            Some(name) if names_hosts => {
                note(format!("a policy cannot express the ACL {name}, so this holds for every run"))
            }
            Some(name) => {
                note(format!("this allow of every host is left out; add `*` if the ACL {name} matches your sandboxes"));
                return None;
            }
            None => {}
        }
        let mut methods = match (&line.methods, &self.methods_left) {
            (Some(own), left) => Some(both(left.as_ref(), own)),
            (None, left) => left.clone(),
        };
        methods.iter_mut().for_each(|methods| methods.retain(|method| !line.not_methods.contains(method)));
        let ports = line.ports.and(&self.ports_left);
        if ports.ranges() == 0 || methods.iter().chain(line.paths).any(BTreeSet::is_empty) {
            return None;
        }
        let ports = ports.listed();
        let endless = [("ports", ports.is_none()), ("methods", methods.is_none() && !line.not_methods.is_empty())];
        for (what, _) in endless.iter().filter(|(_, is_endless)| *is_endless) {
            let outcome = if is_allow { "has any" } else { "is left out" };
            note(format!("a policy cannot list all the {what} of this {effect}, so it {outcome}"));
            if !is_allow {
                return None;
            }
        }
        Some(Rule {
            ports: ports.unwrap_or_default(),
            methods: methods.into_iter().flatten().collect(),
            paths: line.paths.into_iter().flatten().cloned().collect(),
            ..model(effect)
        })
    }

    /// The hosts that are in every list of the line, and for an allow also left by earlier lines.
    fn hosts(&mut self, effect: Effect, line: &Line, place: &Place) -> Result<Vec<Target>, Diagnostic> {
        let mut targets = line.hosts.first().map_or_else(|| vec![overlap::everything()], |first| first.to_vec());
        let own: Vec<Index> = line.hosts.iter().skip(1).map(|list| index_of(*list)).collect();
        for bound in own.iter().chain(self.hosts_left.iter().filter(|_| effect == Effect::Allow)) {
            let mut inside = Vec::new();
            for rule in targets.into_iter().map(|target| Rule::new(Effect::Allow, target)) {
                if bound.covers(&rule) {
                    inside.push(rule.target);
                    continue;
                }
                let (whole, partly): (Vec<_>, Vec<_>) =
                    bound.overlapping(&rule).partition(|it| overlap::covers(&rule, it));
                if !partly.is_empty() || (whole.is_empty() && bound.overlaps_once_resolved(&rule)) {
                    let text = format!("a policy cannot express the part of {} that another ACL shares", rule.target);
                    self.importer.remark(place.remark(text + ", so that is left out"));
                }
                self.importer.count(place.line, whole.len())?;
                inside.extend(whole.into_iter().map(|it| it.target.clone()));
            }
            self.importer.count(place.line, 1 + inside.len())?;
            targets = inside;
        }
        Ok(targets)
    }

    fn push(&mut self, rule: Rule, place: &Place) -> Result<(), Diagnostic> {
        self.importer.count(place.line, size_of(&rule))?;
        let (own, other) = match rule.effect {
            Effect::Allow => (&mut self.allows, &self.denies),
            Effect::Deny => (&mut self.denies, &self.allows),
        };
        if !other.covers(&rule) {
            let is_beaten = rule.effect == Effect::Deny && other.overlaps_once_resolved(&rule);
            own.push(rule.clone());
            self.rules.push((rule, place.clone(), is_beaten));
        }
        Ok(())
    }

    fn finish(self) -> Result<(), Diagnostic> {
        let passes_tunnels = |rule: &Rule| {
            rule.paths.is_empty() && (rule.methods.is_empty() || rule.methods.iter().any(|it| it == "CONNECT"))
        };
        let (mut later_allows, mut kept) = (Index::default(), Vec::new());
        for (mut rule, place, is_beaten) in self.rules.into_iter().rev() {
            if rule.effect == Effect::Allow {
                later_allows.push(rule.clone());
                let tunnel = Rule { methods: vec!["CONNECT".into()], paths: Vec::new(), ..rule.clone() };
                if !passes_tunnels(&rule) && !self.allows.covers(&tunnel) {
                    self.importer.remark(place.remark("this allows no tunnel; in a policy, tunnels pass such a rule"));
                }
                // Beside other methods, CONNECT is implied.
                if rule.methods.len() > 1 {
                    rule.methods.retain(|method| method != "CONNECT");
                }
            } else if is_beaten {
                // The deny is needed only if it overlaps a later allow.
                if !later_allows.overlaps_once_resolved(&rule) {
                    continue;
                }
                if !overlap::is_always_denied(&rule.target) {
                    let text = format!("in Squid an earlier allow can beat `{rule}`; in the policy the deny wins");
                    self.importer.remark(place.remark(text));
                }
            }
            kept.push((place.line, rule));
        }
        kept.into_iter().rev().try_for_each(|(line, rule)| self.importer.add(line, rule))
    }
}

fn index_of<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Index {
    targets.into_iter().map(|target| Rule::new(Effect::Allow, target.clone())).collect()
}

/// The intersection of two sets, where `None` means any.
fn both(one: Option<&BTreeSet<String>>, other: &BTreeSet<String>) -> BTreeSet<String> {
    one.map_or_else(|| other.clone(), |one| one & other)
}
