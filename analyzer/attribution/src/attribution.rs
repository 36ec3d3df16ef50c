//! Matches events to the runs that are in memory.

use std::sync::Arc;

use smallvec::SmallVec;
use tollbook_schemas::Layer;

use crate::declaration::Declaration;
use crate::history::NameHistory;
use crate::names::NameKind::{self, Container};
use crate::names::{BoundName, EventKeys, is_loopback};
use crate::run::Run;
use crate::runs::Runs;
use crate::shared_map::SharedMap;

/// Some of the declared runs, and the names that each was bound to over time. It answers only for the events or ids that it
/// was loaded for. Clones share whatever has not changed.
#[derive(Clone, Default)]
pub struct Attribution {
    pub(crate) runs: Runs,
    histories: Histories,
}

/// A map for each kind of name. A name has a separate history on each node.
#[derive(Clone, Default)]
struct Histories([SharedMap<Arc<SmallVec<[NameHistory; 1]>>>; NameKind::ALL.len()]);

/// An event's run and phase.
#[derive(Debug, PartialEq)]
pub struct Attributed<'a> {
    pub run_id: Option<&'a str>,
    pub phase: Option<&'a str>,
    /// How the run was found: binding, conflict, source or proxy_user.
    pub by: Option<&'static str>,
    /// Whether it is a kernel's event whose address would not give its run, or a proxy's whose address gives several.
    pub has_unbound_address: bool,
    pub basis: Basis<'a>,
}

/// All that the run records contribute to an event's row. While it stays the same, so does the row.
#[derive(Debug, PartialEq)]
pub struct Basis<'a> {
    /// For each of the event's names.
    bound: [Candidates<'a>; NameKind::ALL.len()],
    declared_phase: Option<&'a str>,
}

/// How many different runs some bindings name.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Candidates<'a> {
    None,
    One(&'a str),
    Several,
}

impl Attribution {
    /// The run with this id.
    pub fn run(&self, id: &str) -> Option<&Run> {
        self.runs.get(id)
    }

    /// The id of the event's run.
    pub fn run_of<'a>(&'a self, event: impl Into<EventKeys<'a>>) -> Option<&'a str> {
        self.attribute(event).run_id
    }

    /// The runs whose records could decide this event's run or phase.
    pub fn runs_affecting<'a>(&'a self, event: EventKeys<'a>) -> impl Iterator<Item = &'a Run> {
        let own = self.run_of(event).and_then(|id| self.run(id));
        NameKind::ALL.into_iter().flat_map(move |kind| self.bound_runs(event, kind)).chain(own)
    }

    /// The event's run and phase. A binding wins over what the event itself says, unless it is to a shared or loopback address.
    pub fn attribute<'a>(&'a self, event: impl Into<EventKeys<'a>>) -> Attributed<'a> {
        let event = event.into();
        let bound = self.candidates(event);
        let ([by_address, by_tap, by_container, by_user, by_conversation], [address, _, _, user, conversation]) =
            (bound, event.names);
        let by_sandbox = by_tap.and(by_container);
        let by_name = by_sandbox.and(by_user);
        // An agent's own records give its conversation as their run. A request's conversation is only a header that anyone can send.
        let conversation = conversation.filter(|_| event.layer != Some(Layer::Proxy));
        let names_run = event.run_id.is_some() && event.run_id != conversation;
        // A sandbox can write any source address, but cannot choose the tap or the cgroup on which a sensor sees it.
        let is_sensed = matches!(event.layer, Some(Layer::Vmm | Layer::Ebpf)) && by_sandbox != Candidates::None;
        let is_shared = by_address == Candidates::Several || address.is_some_and(is_loopback);
        let ignores_address = is_sensed || (is_shared && (names_run || by_name != Candidates::None));
        let mut candidates = if ignores_address { by_name } else { by_name.and(by_address) };
        if candidates == Candidates::None
            && conversation.is_some()
            && !names_run
            && by_conversation != Candidates::Several
        {
            candidates = by_conversation;
        }
        let (run_id, by) = match (candidates, event.run_id) {
            (Candidates::One(run), _) => (Some(run), Some("binding")),
            (Candidates::Several, _) => (None, Some("conflict")),
            (Candidates::None, Some(own)) => (Some(own), Some("source")),
            (Candidates::None, None) => (user, user.map(|_| "proxy_user")),
        };
        let declared_phase = self.phase_of(run_id, event.time);
        let has_unbound_address = match (event.layer, run_id) {
            (Some(Layer::Ebpf), Some(run)) => address.is_some() && by_address != Candidates::One(run),
            (Some(Layer::Proxy), None) => by_address == Candidates::Several,
            _ => false,
        };
        let basis = Basis { bound, declared_phase };
        Attributed { run_id, phase: declared_phase.or(event.phase), by, has_unbound_address, basis }
    }

    /// The basis that a row of `events` would have now. Its `run_id` is the one that it was given earlier.
    pub fn basis_of_row<'a>(&'a self, row: EventKeys<'a>) -> Basis<'a> {
        Basis { bound: self.candidates(row), declared_phase: self.phase_of(row.run_id, row.time) }
    }

    /// Adds run records, in any order. Every run that they could change must be in memory.
    pub(crate) fn add(&mut self, declarations: Vec<Declaration>) {
        for Declaration { step, run_id, attributes, names } in declarations {
            let (time, seq, place) = (step.time, step.seq, self.runs.place_for(run_id));
            for moved in self.runs.run_mut(place).add(step, attributes.map(|it| *it)) {
                let binding = &self.runs.at(place).bindings[moved];
                self.histories.of(&binding.name).update_overlaps(&self.runs, binding.start);
            }
            for name in names {
                self.histories.of(&name).add(&mut self.runs, place, time, seq, name);
            }
            self.runs.update_conversations(place);
        }
    }

    /// Adds a run from the tables, unless it is already here, where it may be newer.
    pub(crate) fn insert(&mut self, run: Run) {
        if self.runs.get(&run.id).is_none() {
            let place = self.runs.push(run);
            for (index, binding) in (0..).zip(&self.runs.at(place).bindings) {
                self.histories.of(&binding.name).insert(&self.runs, place, index);
            }
        }
    }

    fn phase_of(&self, run_id: Option<&str>, time: i64) -> Option<&str> {
        self.runs.get(run_id?)?.phase_at(time)
    }

    fn candidates<'a>(&'a self, event: EventKeys<'a>) -> [Candidates<'a>; NameKind::ALL.len()] {
        NameKind::ALL.map(|kind| {
            let add = |known: Candidates<'a>, run: &'a Run| {
                Some(known.and(Candidates::One(run.id()))).filter(|it| *it != Candidates::Several)
            };
            match event.names[kind as usize] {
                Some(_) => self.bound_runs(event, kind).try_fold(Candidates::None, add).unwrap_or(Candidates::Several),
                None => Candidates::None,
            }
        })
    }

    /// The runs that are bound to the event's name of this kind, at its time and on its node.
    fn bound_runs<'a>(&'a self, event: EventKeys<'a>, kind: NameKind) -> impl Iterator<Item = &'a Run> {
        let (time, node) = (event.time, event.node);
        event.names[kind as usize].into_iter().flat_map(move |name| {
            let histories = self.histories.0[kind as usize].get(kind.key(name)).map_or(&[][..], |it| &it[..]);
            histories
                .iter()
                // An unknown node matches every node.
                .filter(move |history| history.node.as_deref().zip(node).is_none_or(|(own, node)| own == node))
                .flat_map(move |history| history.between(&self.runs, (time, time)))
                .filter(move |(_, binding)| {
                    let own = binding.name.text.as_str();
                    kind != Container || own.starts_with(name) || name.starts_with(own)
                })
                .map(|(run, _)| run)
        })
    }
}

impl Histories {
    /// The name's history on its node, which is started if there is none.
    fn of(&mut self, name: &BoundName) -> &mut NameHistory {
        let histories = Arc::make_mut(self.0[name.kind as usize].entry(name.key()).or_default());
        let at = histories.iter().position(|history| history.node == name.node).unwrap_or_else(|| {
            histories.push(NameHistory::new(name.node.clone()));
            histories.len() - 1
        });
        &mut histories[at]
    }
}

impl Basis<'_> {
    /// Appends bytes to hash, which no other basis has.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        for value in self.bound.into_iter().chain([self.declared_phase.map_or(Candidates::None, Candidates::One)]) {
            // UTF-8 has none of these three bytes.
            match value {
                Candidates::None => bytes.push(0xfd),
                Candidates::Several => bytes.push(0xfe),
                Candidates::One(text) => {
                    bytes.extend_from_slice(text.as_bytes());
                    bytes.push(0xff);
                }
            }
        }
    }
}

impl Candidates<'_> {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}
