//! From `http_access` lines, of which the first match decides, to rules, of which a deny beats any allow.

use std::collections::BTreeSet;

use tollbook_schemas::policy::{Effect, Rule, Target};

use super::acl::{Configuration, Place};
use super::bump::{Handshakes, PLAIN_PORT, bare};
use super::line::{Line, both};
use super::ports::Ports;
use crate::dialects::Diagnostic;
use crate::dialects::importer::{Importer, model, size_of};
use crate::dialects::overlap::{self, Index};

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
    /// Those that no later allow has overlapped yet.
    lost_denies: Vec<LostDeny>,
    /// The allows that gave rules, each with the conditions that it puts on the client.
    audiences: Vec<(BTreeSet<(&'a str, bool)>, Place)>,
    handshakes: Handshakes<'a>,
}

/// A deny that is left out. It matches no more than `reach`, and none of `exceptions`.
struct LostDeny {
    reach: Index,
    exceptions: Index,
    remark: Diagnostic,
}

pub(super) fn read(configuration: &Configuration, importer: &mut Importer) -> Result<(), Diagnostic> {
    let mut walk = Walk {
        handshakes: Handshakes::of(configuration, importer)?,
        importer,
        ports_left: Ports::all(),
        methods_left: None,
        hosts_left: Vec::new(),
        allows: Index::default(),
        denies: Index::default(),
        rules: Vec::new(),
        lost_denies: Vec::new(),
        audiences: Vec::new(),
    };
    let Some(last) = configuration.accesses.last() else {
        return Err(Diagnostic::general("it has no `http_access` line, which would say what its ACLs are for"));
    };
    for (at, access) in configuration.accesses.iter().enumerate() {
        let line = Line::of(access, configuration, false, walk.importer)?;
        if line.is_unconditional() && line.not_hosts.is_empty() && line.not_methods.is_empty() && line.ports.is_all() {
            if at + 1 < configuration.accesses.len() {
                walk.importer.remark(access.place.remark("this decides every request, so later lines are left out"));
            }
            if access.effect == Effect::Allow {
                walk.take(Effect::Allow, line, &access.place)?;
            }
            return walk.finish();
        }
        let partial = access.terms.iter().find(|(name, must_match)| *must_match && configuration.is_partial(name));
        if let Some((name, _)) = partial.filter(|_| access.effect == Effect::Deny) {
            let most = Line::of(access, configuration, true, walk.importer)?;
            let remark = access.place.remark(format!("this denies only a part of the ACL {name}"));
            walk.lose_deny(&most, &most.first_hosts(), remark)?;
        }
        walk.take(access.effect, line, &access.place)?;
    }
    if last.effect == Effect::Deny {
        walk.importer.remark(last.place.remark("the last line is a deny, so Squid allows all that no line matches"));
        walk.take(Effect::Allow, Line::any(), &last.place)?;
    }
    walk.finish()
}

impl<'a> Walk<'a> {
    fn take(&mut self, effect: Effect, line: Line<'a>, place: &Place) -> Result<(), Diagnostic> {
        if line.matches_nothing || (effect == Effect::Deny && self.narrows_what_is_left(&line)) {
            return Ok(());
        }
        let Some(model) = self.conditions(effect, &line, place)? else { return Ok(()) };
        if effect == Effect::Allow {
            self.audiences.push((line.clients.clone(), place.clone()));
        }
        let excluded = index_of(line.not_hosts.iter().copied().flatten());
        for target in self.hosts(effect, &line, place)? {
            let bare = bare(&target);
            if excluded.covers(&bare) {
                continue;
            }
            if excluded.overlaps_once_resolved(&bare) {
                let remark = |what| place.remark(format!("a policy cannot except hosts from one {effect}, so {what}"));
                if effect == Effect::Deny {
                    self.lose_deny(&line, &[target], remark("it is left out there"))?;
                    continue;
                }
                self.importer.remark(remark("they became denies"));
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

    /// Leaves out a deny of `targets`, and remembers the most that it could match.
    fn lose_deny(&mut self, line: &Line, targets: &[Target], remark: Diagnostic) -> Result<(), Diagnostic> {
        if line.matches_nothing {
            return Ok(());
        }
        let model = Rule {
            ports: line.ports.listed().unwrap_or_default(),
            methods: line.methods.iter().flatten().cloned().collect(),
            ..model(Effect::Deny)
        };
        let exceptions = index_of(line.not_hosts.iter().copied().flatten());
        let size = targets.len() * size_of(&model) + exceptions.rules().len();
        self.importer.count(remark.line.unwrap_or_default(), size)?;
        let reach = targets.iter().map(|target| Rule { target: target.clone(), ..model.clone() }).collect();
        self.lost_denies.push(LostDeny { reach, exceptions, remark });
        Ok(())
    }

    /// The line's rule, without a target. `None` if the line gives no rules.
    fn conditions(&mut self, effect: Effect, line: &Line, place: &Place) -> Result<Option<Rule>, Diagnostic> {
        let is_allow = effect == Effect::Allow;
        let names_hosts = !line.hosts.is_empty() || !self.hosts_left.is_empty();
        if let Some(name) = line.inexpressible() {
            let left_out = place.remark(format!("this {effect} is left out: a policy cannot express the ACL {name}"));
            if !is_allow && !line.is_only_about_clients() {
                self.lose_deny(line, &line.first_hosts(), left_out)?;
                return Ok(None);
            } else if !is_allow || line.unknown.is_some() {
                self.importer.remark(left_out);
                return Ok(None);
            } else if !names_hosts && (name == "localhost" || !self.handshakes.can_terminate()) {
                let text =
                    format!("this allow of every host is left out; add `*` if the ACL {name} matches your sandboxes");
                self.importer.remark(place.remark(text));
                return Ok(None);
            } else if line.circumstance.is_some() {
                self.importer
                    .widen(place.remark(format!("a policy cannot express the ACL {name}, so this always holds")));
            }
        }
        let mut methods = match (&line.methods, &self.methods_left) {
            (Some(own), left) => Some(both(left.as_ref(), own)),
            (None, left) => left.clone(),
        };
        methods.iter_mut().for_each(|methods| methods.retain(|method| !line.not_methods.contains(method)));
        let mut ports = line.ports.and(&self.ports_left);
        // As in `deny CONNECT !SSL_ports`. Later allows get the ports that it spares and the usual plain one.
        let spared = line.ports.others().with(PLAIN_PORT);
        if !is_allow
            && ports.listed().is_none()
            && line.hosts.is_empty()
            && !spared.is_all()
            && spared.listed().is_some()
        {
            let text = format!(
                "a policy cannot list all the ports of this deny, so of those later allows get only {PLAIN_PORT}"
            );
            self.importer.remark(place.remark(text));
            self.ports_left = self.ports_left.and(&spared);
            ports = ports.and(&spared);
        }
        if ports.ranges() == 0 || methods.iter().chain(line.paths).any(BTreeSet::is_empty) {
            return Ok(None);
        }
        let ports = ports.listed();
        let endless = [("ports", ports.is_none()), ("methods", methods.is_none() && !line.not_methods.is_empty())];
        for (what, _) in endless.iter().filter(|(_, is_endless)| *is_endless) {
            let remark = |outcome| {
                place.remark(format!("a policy cannot list all the {what} of this {effect}, so it {outcome}"))
            };
            if !is_allow {
                self.lose_deny(line, &line.first_hosts(), remark("is left out"))?;
                return Ok(None);
            }
            self.importer.widen(remark("has any"));
        }
        Ok(Some(Rule {
            ports: ports.unwrap_or_default(),
            methods: methods.into_iter().flatten().collect(),
            paths: line.paths.into_iter().flatten().cloned().collect(),
            ..model(effect)
        }))
    }

    /// The hosts that are in every list of the line, and for an allow also left by earlier lines.
    fn hosts(&mut self, effect: Effect, line: &Line, place: &Place) -> Result<Vec<Target>, Diagnostic> {
        let mut targets = line.first_hosts();
        let own: Vec<Index> = line.hosts.iter().skip(1).map(|list| index_of(*list)).collect();
        let mut lost = Vec::new();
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
                    let remark = place.remark(text + ", so that is left out");
                    match effect {
                        Effect::Allow => self.importer.remark(remark),
                        Effect::Deny => lost.push((rule.target.clone(), remark)),
                    }
                }
                self.importer.count(place.line, whole.len())?;
                inside.extend(whole.into_iter().map(|it| it.target.clone()));
            }
            self.importer.count(place.line, 1 + inside.len())?;
            targets = inside;
        }
        lost.into_iter().try_for_each(|(target, remark)| self.lose_deny(line, &[target], remark))?;
        Ok(targets)
    }

    fn push(&mut self, rule: Rule, place: &Place) -> Result<(), Diagnostic> {
        self.importer.count(place.line, size_of(&rule) + self.lost_denies.len())?;
        if rule.effect == Effect::Allow && !self.denies.covers(&rule) {
            let is_met =
                |lost: &mut LostDeny| lost.reach.overlaps_once_resolved(&rule) && !lost.exceptions.covers(&rule);
            self.lost_denies.extract_if(.., is_met).for_each(|lost| self.importer.widen(lost.remark));
        }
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

    /// A policy is the same for every run. That is exact if all the allows are for the same clients.
    fn report_audiences(&mut self) {
        let is_one_audience = self.audiences.windows(2).all(|pair| pair[0].0 == pair[1].0);
        for (clients, place) in &self.audiences {
            let Some((name, _)) = clients.first() else { continue };
            let remark = place.remark(format!("a policy cannot express the ACL {name}, so this holds for every run"));
            if is_one_audience { self.importer.remark(remark) } else { self.importer.widen(remark) }
        }
    }

    fn finish(mut self) -> Result<(), Diagnostic> {
        self.report_audiences();
        self.lost_denies.drain(..).for_each(|lost| self.importer.remark(lost.remark));
        let passes_tunnels = |rule: &Rule| {
            rule.paths.is_empty() && (rule.methods.is_empty() || rule.methods.iter().any(|it| it == "CONNECT"))
        };
        let (mut later_allows, mut kept) = (Index::default(), Vec::new());
        for (mut rule, place, is_beaten) in self.rules.into_iter().rev() {
            if rule.effect == Effect::Allow {
                later_allows.push(rule.clone());
                let tunnel = Rule { methods: vec!["CONNECT".into()], paths: Vec::new(), ..rule.clone() };
                if !passes_tunnels(&rule) && !self.allows.covers(&tunnel) {
                    self.importer
                        .remark(place.remark("this allows no tunnel, so the policy denies tunnels to its hosts"));
                    if self.allows.overlapping(&tunnel).any(passes_tunnels) {
                        let text = "that deny also beats the lines that allow tunnels to some of these hosts";
                        self.importer.remark(place.remark(text));
                    }
                    kept.push((place.line, Rule { effect: Effect::Deny, ..tunnel }));
                }
                // Beside other methods, CONNECT is implied.
                if rule.methods.len() > 1 {
                    rule.methods.retain(|method| method != "CONNECT");
                }
                let narrowed = self.handshakes.narrow(rule, &place, self.importer)?;
                kept.extend(narrowed.into_iter().rev().map(|rule| (place.line, rule)));
                continue;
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
    targets.into_iter().map(bare).collect()
}
