//! Decides which run and phase an event belongs to. The answer does not depend on the order of the run records.
//!
//! Run records are parsed into [`Declaration`]s and added to an [`Attribution`]. A run's start can bind it to an address, a
//! tap, a container, a proxy user or a conversation. The binding lasts until the run ends or another run takes the name. Two
//! runs that are both known to be alive share an address, which then names neither.

mod attributes;
mod declaration;
mod history;
mod names;
mod packed;
mod runs;
mod shared_map;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use smallvec::SmallVec;
use tollbook_ledger::Hash;
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Bind, Event, Layer};

pub use declaration::Declaration;
use history::NameHistory;
use names::NameKind::{Address, Container, Conversation, ProxyUser, Tap};
use names::{BoundName, NameKind, is_loopback};
pub use packed::Unpacker;
use runs::{Binding, text_of};
pub use runs::{Run, Runs};
use shared_map::SharedMap;

/// The kind of a [`Fact`] that is about a phase.
const PHASE: usize = NameKind::ALL.len();

/// The declared runs, and the names that each was bound to over time. Clones share whatever has not changed.
#[derive(Clone, Default)]
pub struct Attribution {
    runs: Runs,
    /// A map for each kind of name. A name has a separate history on each node.
    bindings: [SharedMap<Arc<SmallVec<[NameHistory; 1]>>>; NameKind::ALL.len()],
}

/// An event's run and phase.
pub struct Attributed<'a> {
    pub run_id: Option<&'a str>,
    pub phase: Option<&'a str>,
    /// How the run was found: binding, conflict, source or proxy_user.
    pub by: Option<&'static str>,
    /// Whether it is a kernel's event whose address would not give its run, or a proxy's whose address gives several.
    pub has_unbound_address: bool,
}

/// The earliest time, in nanoseconds, of an event whose run or phase some new records may have changed.
#[derive(Default)]
pub struct Affected {
    pub from: Option<i64>,
    /// The same, without the records that are misdated.
    pub plausibly_from: Option<i64>,
}

/// Every name in a set of events that attribution could use.
pub struct EventNames {
    /// Addresses, taps, containers, proxy users and conversations.
    pub bound: [BTreeSet<String>; NameKind::ALL.len()],
    /// `None` if an event has no node, and so could be on any.
    pub nodes: Option<BTreeSet<String>>,
    pub run_ids: BTreeSet<String>,
}

/// How many different runs some bindings name.
#[derive(Clone, Copy, PartialEq)]
enum Candidates<'a> {
    None,
    One(&'a str),
    Several,
}

/// The kind, time range, run, name or phase, and node of one binding or phase. `hash_between` hashes this layout.
type Fact<'a> = (usize, (i64, i64), &'a str, &'a str, Option<&'a str>);

impl Attribution {
    /// Adds run records, in any order.
    pub fn add(&mut self, declarations: Vec<Declaration>) -> Affected {
        let mut affected = Affected::default();
        for Declaration { step, run_id, attributes, node, bind } in declarations {
            let (time, is_misdated) = (step.time, step.is_misdated);
            let (run, changed) = self.runs.add(run_id, step, attributes);
            let mut from = time;
            for (binding, since) in changed {
                from = from.min(since);
                history_of(&mut self.bindings[binding.name.kind as usize], &binding.name)
                    .update_overlaps(&self.runs, binding.start);
            }
            affected.from = affected.from.into_iter().chain([from]).min();
            affected.plausibly_from = affected.plausibly_from.into_iter().chain((!is_misdated).then_some(from)).min();

            let Bind { ip, tap, container, proxy_user, conversation } = bind.map(|bind| *bind).unwrap_or_default();
            let conversation = conversation.filter(|id| id != self.runs.at(run).id());
            for (kind, text) in NameKind::ALL.into_iter().zip([ip, tap, container, proxy_user, conversation]) {
                let Some(text) = text else { continue };
                // A conversation's id is unique across nodes.
                let name = Arc::new(BoundName {
                    kind,
                    text: text.into(),
                    node: node.clone().filter(|_| kind != Conversation),
                });
                let history = history_of(&mut self.bindings[kind as usize], &name);
                let name = if history.name == name { history.name.clone() } else { name };
                history.add(&mut self.runs, run, time, name);
            }
            self.runs.update_conversations(run);
        }
        affected
    }

    /// The declared runs.
    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    /// The id of the event's run.
    pub fn run_of<'a>(&'a self, event: &'a Event) -> Option<&'a str> {
        self.attribute(event).run_id
    }

    /// The runs whose records could decide this event's run or phase.
    pub fn runs_affecting<'a>(&'a self, event: &'a Event) -> impl Iterator<Item = &'a str> {
        NameKind::ALL.into_iter().flat_map(|kind| self.bound_runs(event, kind)).chain(self.run_of(event))
    }

    /// The event's run and phase. A binding wins over what the event itself says, unless it is to a shared or loopback address.
    pub fn attribute<'a>(&'a self, event: &'a Event) -> Attributed<'a> {
        let bound = |known: Candidates<'a>, kind| known.with(self.bound_runs(event, kind));
        let by_sandbox = bound(bound(Candidates::None, Tap), Container);
        let (by_name, by_address) = (bound(by_sandbox, ProxyUser), bound(Candidates::None, Address));
        // An agent's own records give its conversation as their run. A request's conversation is only a header that anyone can send.
        let conversation = event.conversation_id.as_ref().filter(|_| event.layer != Some(Layer::Proxy));
        let names_run = event.run_id.is_some() && event.run_id.as_ref() != conversation;
        // A sandbox can write any source address, but cannot choose the tap or the cgroup on which a sensor sees it.
        let is_sensed = matches!(event.layer, Some(Layer::Vmm | Layer::Ebpf)) && by_sandbox != Candidates::None;
        let is_shared = by_address == Candidates::Several || event.src_ip.as_deref().is_some_and(is_loopback);
        let ignores_address = is_sensed || (is_shared && (names_run || by_name != Candidates::None));
        let mut candidates = match by_address {
            _ if ignores_address => by_name,
            Candidates::None => by_name,
            Candidates::One(run) => by_name.with([run].into_iter()),
            Candidates::Several => by_address,
        };
        if candidates == Candidates::None && conversation.is_some() && !names_run {
            candidates =
                Some(bound(candidates, Conversation)).filter(|it| *it != Candidates::Several).unwrap_or(candidates);
        }
        let (run_id, by) = match (candidates, event.run_id.as_deref(), event.proxy_user.as_deref()) {
            (Candidates::One(run), ..) => (Some(run), Some("binding")),
            (Candidates::Several, ..) => (None, Some("conflict")),
            (Candidates::None, Some(own), _) => (Some(own), Some("source")),
            (Candidates::None, None, user) => (user, user.map(|_| "proxy_user")),
        };
        let declared = run_id.and_then(|id| self.runs.get(id)?.phase_at(nanos(event.time)));
        let has_unbound_address = match (event.layer, run_id) {
            (Some(Layer::Ebpf), Some(run)) => event.src_ip.is_some() && by_address != Candidates::One(run),
            (Some(Layer::Proxy), None) => by_address == Candidates::Several,
            _ => false,
        };
        Attributed { run_id, phase: declared.or(event.phase.as_deref()), by, has_unbound_address }
    }

    /// The runs that are bound to the event's name of this kind, at its time and on its node.
    fn bound_runs<'a>(&'a self, event: &'a Event, kind: NameKind) -> impl Iterator<Item = &'a str> {
        let name = match kind {
            Address => &event.src_ip,
            Tap => &event.tap,
            Container => &event.container,
            ProxyUser => &event.proxy_user,
            Conversation => &event.conversation_id,
        };
        name.as_deref().into_iter().flat_map(move |name| {
            let time = nanos(event.time);
            // An unknown node matches every node.
            let is_same_node = |history: &&NameHistory| {
                history.node().zip(event.node.as_deref()).is_none_or(|(own, node)| own == node)
            };
            self.histories(kind, name)
                .filter(is_same_node)
                .flat_map(move |history| history.between(&self.runs, (time, time)))
                .filter(move |(_, binding)| {
                    let own = &*binding.name.text;
                    kind != Container || own.starts_with(name) || name.starts_with(own)
                })
                .map(|(run, _)| run.id())
        })
    }

    fn histories(&self, kind: NameKind, name: &str) -> std::slice::Iter<'_, NameHistory> {
        self.bindings[kind as usize].get(kind.key(name)).map_or(&[][..], |histories| &histories[..]).iter()
    }

    /// Hashes every binding and phase between two times. While the hash is the same, so are the rows of those events.
    pub fn hash_between(&self, first: Timestamp, last: Timestamp) -> String {
        let (times, mut facts) = ((nanos(first), nanos(last)), Vec::new());
        for run in self.runs.between(times.0, times.1) {
            facts.extend(
                run.bindings().iter().filter_map(|binding| binding_fact(run, binding, times)).chain(phases(run, times)),
            );
        }
        facts.sort_unstable();
        facts.dedup();
        Hash::of(&serde_json::to_vec(&facts).unwrap_or_default()).to_string()
    }

    /// Whether `self` and `other` give the same run and phase to events with these names between two times.
    pub fn agrees_with(&self, other: &Self, names: &EventNames, first: Timestamp, last: Timestamp) -> bool {
        let times = (nanos(first), nanos(last));
        self.facts_about(names, times) == other.facts_about(names, times)
    }

    fn facts_about<'a>(&'a self, names: &'a EventNames, times: (i64, i64)) -> BTreeSet<Fact<'a>> {
        let is_same_node = |history: &&NameHistory| {
            history.node().zip(names.nodes.as_ref()).is_none_or(|(node, nodes)| nodes.contains(node))
        };
        let mut facts = BTreeSet::new();
        for (kind, bound) in NameKind::ALL.into_iter().zip(&names.bound) {
            let histories = bound.iter().flat_map(|name| self.histories(kind, name)).filter(is_same_node);
            let bindings = histories.flat_map(|history| history.between(&self.runs, times));
            facts.extend(bindings.filter_map(|(run, binding)| binding_fact(run, binding, times)));
        }
        facts.extend(names.run_ids.iter().filter_map(|id| self.runs.get(id)).flat_map(|run| phases(run, times)));
        facts
    }
}

impl<'a> Candidates<'a> {
    fn with(self, mut runs: impl Iterator<Item = &'a str>) -> Self {
        let add = |known, run| match known {
            Self::None => Some(Self::One(run)),
            known => (known == Self::One(run)).then_some(known),
        };
        runs.try_fold(self, add).unwrap_or(Self::Several)
    }
}

/// The name's history on its node, which is started if there is none.
fn history_of<'m>(
    histories: &'m mut SharedMap<Arc<SmallVec<[NameHistory; 1]>>>,
    name: &Arc<BoundName>,
) -> &'m mut NameHistory {
    let key = name.kind.key(&name.text);
    let key = if key.len() == name.text.len() { name.text.clone() } else { key.into() };
    let histories = Arc::make_mut(histories.entry(key).or_default());
    let at = histories.iter().position(|history| history.name.node == name.node).unwrap_or_else(|| {
        histories.push(NameHistory::new(name.clone()));
        histories.len() - 1
    });
    &mut histories[at]
}

fn binding_fact<'a>(run: &'a Run, binding: &'a Binding, times: (i64, i64)) -> Option<Fact<'a>> {
    let BoundName { kind, text, node } = &*binding.name;
    Some((*kind as usize, clip(binding.start, run.end_of(binding), times)?, run.id(), text, node.as_ref().map(text_of)))
}

fn phases(run: &Run, times: (i64, i64)) -> impl Iterator<Item = Fact<'_>> {
    run.phases().filter_map(move |(start, end, phase)| Some((PHASE, clip(start, end, times)?, run.id(), phase, None)))
}

fn clip(start: i64, end: i64, (first, last): (i64, i64)) -> Option<(i64, i64)> {
    (start <= last && end >= first && start <= end).then(|| (start.max(first), end.min(last)))
}
