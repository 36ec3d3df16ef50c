//! Decides which run and phase an event belongs to. The answer does not depend on the order of the run records.

mod declaration;
mod packed;
mod runs;
mod shared_map;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use smallvec::SmallVec;
use tollbook_ledger::Hash;
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Bind, Event, Layer, Text};

pub(crate) use declaration::Declaration;
use declaration::SharedText;
pub use packed::Unpacker;
use runs::{Binding, Takeover, text_of};
pub use runs::{Run, Runs};
use shared_map::SharedMap;

/// The kinds of bound name, as indexes into `bindings`.
const ADDRESS: usize = 0;
const CONTAINER: usize = 2;
/// The kind of a [`Fact`] that is about a phase.
const PHASE: usize = 4;
/// Tools shorten container ids to anything from this many characters up.
const SHORT_CONTAINER_ID: usize = 12;

/// The declared runs, and the names that each was bound to over time. Clones share whatever has not changed.
#[derive(Clone, Default)]
pub struct Attribution {
    runs: Runs,
    /// One map each for addresses, taps, containers and proxy users. A name has a separate history on each node.
    bindings: [SharedMap<Arc<SmallVec<[NameHistory; 1]>>>; 4],
}

/// An address, tap, container or proxy user that identifies a run's traffic.
#[derive(PartialEq)]
struct BoundName {
    kind: usize,
    /// The full name, even where the map's key is a shortened container id.
    text: Arc<str>,
    node: Option<SharedText>,
}

/// The runs that were bound to one name on one node, in order of their start.
#[derive(Clone)]
struct NameHistory {
    /// The name as the first run spelled it.
    name: Arc<BoundName>,
    spans: SmallVec<[Span; 1]>,
}

/// Lasts until its run ends or a later span starts. Runs that took a name at the same instant both keep it, and conflict.
#[derive(Clone)]
struct Span {
    start: i64,
    run: u32,
    /// An index into the run's bindings.
    binding: u32,
}

/// An event's run and phase.
pub struct Attributed<'a> {
    pub run_id: Option<&'a str>,
    pub phase: Option<&'a str>,
    /// How the run was found: binding, conflict, source or proxy_user.
    pub by: Option<&'static str>,
}

/// Every name in a set of events that attribution could use.
pub(crate) struct EventNames {
    /// Addresses, taps, containers and proxy users.
    pub bound: [BTreeSet<String>; 4],
    /// `None` if an event has no node, and so could be on any.
    pub nodes: Option<BTreeSet<String>>,
    pub run_ids: BTreeSet<String>,
}

/// The kind, time range, run, name or phase, and node of one binding or phase. `hash_between` hashes this layout.
type Fact<'a> = (usize, (i64, i64), &'a str, &'a str, Option<&'a str>);

impl Attribution {
    pub(crate) fn add(&mut self, declarations: Vec<Declaration>) {
        for Declaration { step, run_id, attributes, node, bind } in declarations {
            let (start, run) = (step.time, self.runs.add(run_id, step, attributes));
            let Some(Bind { ip, tap, container, proxy_user, .. }) = bind.map(|bind| *bind) else { continue };
            for (kind, text) in [ip, tap, container, proxy_user].into_iter().enumerate() {
                text.into_iter()
                    .for_each(|text| self.bind(BoundName { kind, text: text.into(), node: node.clone() }, start, run));
            }
        }
    }

    fn bind(&mut self, name: BoundName, start: i64, run: u32) {
        let key = key_of(name.kind, &name.text);
        let key = if key.len() == name.text.len() { name.text.clone() } else { key.into() };
        let histories = Arc::make_mut(self.bindings[name.kind].entry(key).or_default());
        let history = histories.iter().position(|history| history.name.node == name.node).unwrap_or(histories.len());
        let name = histories
            .get(history)
            .filter(|history| *history.name == name)
            .map_or_else(|| name.into(), |it| it.name.clone());
        if history == histories.len() {
            histories.push(NameHistory { name: name.clone(), spans: SmallVec::new() });
        }
        let spans = &mut histories[history].spans;
        let (earlier, at) = match spans.last() {
            Some(last) if last.start < start => (spans.len(), spans.len()),
            _ => (spans.partition_point(|it| it.start < start), spans.partition_point(|it| it.start <= start)),
        };
        for span in latest(&spans[..earlier]) {
            self.runs.take_over(span.run, span.binding, Takeover { time: start, by: run });
        }
        let next = spans.get(at).map(|next| Takeover { time: next.start, by: next.run });
        spans.insert(at, Span { start, run, binding: self.runs.add_binding(run, start, name, next) });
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
        self.bound_runs(event).chain(self.run_of(event))
    }

    fn bound_runs<'a>(&'a self, event: &'a Event) -> impl Iterator<Item = &'a str> {
        // A sandbox can write any source address, but cannot choose the tap or the cgroup on which a sensor sees it.
        let is_bound_by_sensor = matches!(event.layer, Some(Layer::Vmm | Layer::Ebpf))
            && self.runs_bound_to(event, [&None, &event.tap, &event.container, &None]).next().is_some();
        let address = if is_bound_by_sensor { &None } else { &event.src_ip };
        self.runs_bound_to(event, [address, &event.tap, &event.container, &event.proxy_user])
    }

    /// The runs bound to any of `names` at the event's time and node. `names` is in the order of `bindings`.
    fn runs_bound_to<'a>(&'a self, event: &'a Event, names: [&'a Text; 4]) -> impl Iterator<Item = &'a str> {
        names.into_iter().enumerate().filter_map(|(kind, name)| Some((kind, name.as_deref()?))).flat_map(
            |(kind, name)| {
                let (key, time) = (key_of(kind, name), nanos(event.time));
                let histories = self.bindings[kind].get(key).into_iter().flat_map(|histories| histories.iter());
                // An unknown node matches every node.
                let is_same_node = |history: &&NameHistory| {
                    history.node().zip(event.node.as_deref()).is_none_or(|(own, node)| own == node)
                };
                histories
                    .filter(is_same_node)
                    .flat_map(move |history| {
                        latest(&history.spans[..history.spans.partition_point(|it| it.start <= time)])
                    })
                    .map(|span| self.binding_of(span))
                    .filter(move |(run, binding)| {
                        let own = &*binding.name.text;
                        (kind != CONTAINER || own.starts_with(name) || name.starts_with(own))
                            && time <= run.end_after(binding.start)
                    })
                    .map(|(run, _)| run.id())
            },
        )
    }

    /// The event's run and phase. A binding wins over what the event itself says.
    pub fn attribute<'a>(&'a self, event: &'a Event) -> Attributed<'a> {
        let (time, mut bound) = (nanos(event.time), self.bound_runs(event));
        let (run_id, by) = match (bound.next(), event.run_id.as_deref(), event.proxy_user.as_deref()) {
            (Some(first), ..) if bound.all(|other| other == first) => (Some(first), Some("binding")),
            (Some(_), ..) => (None, Some("conflict")),
            (None, Some(own), _) => (Some(own), Some("source")),
            (None, None, user) => (user, user.map(|_| "proxy_user")),
        };
        let declared = run_id.and_then(|id| self.runs.get(id)?.phase_at(time));
        Attributed { run_id, phase: declared.or(event.phase.as_deref()), by }
    }

    /// Hashes every binding and phase between two times. While the hash is the same, so are the rows of those events.
    pub(crate) fn hash_between(&self, first: Timestamp, last: Timestamp) -> String {
        let (times, mut facts) = ((nanos(first), nanos(last)), Vec::new());
        for run in self.runs.between(times.0, times.1) {
            facts.extend(
                run.bindings().iter().filter_map(|binding| binding_fact(run, binding, times)).chain(phases(run, times)),
            );
        }
        facts.sort_unstable();
        Hash::of(&serde_json::to_vec(&facts).unwrap_or_default()).to_string()
    }

    /// Whether `self` and `other` give the same run and phase to events with these names between two times.
    pub(crate) fn agrees_with(&self, other: &Self, names: &EventNames, first: Timestamp, last: Timestamp) -> bool {
        let times = (nanos(first), nanos(last));
        self.facts_about(names, times) == other.facts_about(names, times)
    }

    fn facts_about<'a>(&'a self, names: &'a EventNames, times: (i64, i64)) -> BTreeSet<Fact<'a>> {
        let is_same_node = |history: &&NameHistory| {
            history.node().zip(names.nodes.as_ref()).is_none_or(|(node, nodes)| nodes.contains(node))
        };
        let mut facts = BTreeSet::new();
        for (kind, bound) in names.bound.iter().enumerate() {
            let histories = bound.iter().filter_map(|name| self.bindings[kind].get(key_of(kind, name)));
            let spans = histories
                .flat_map(|histories| histories.iter())
                .filter(is_same_node)
                .flat_map(|history| history.between(times));
            facts.extend(
                spans.map(|span| self.binding_of(span)).filter_map(|(run, binding)| binding_fact(run, binding, times)),
            );
        }
        facts.extend(names.run_ids.iter().filter_map(|id| self.runs.get(id)).flat_map(|run| phases(run, times)));
        facts
    }

    fn binding_of(&self, span: &Span) -> (&Run, &Binding) {
        let run = self.runs.at(span.run);
        (run, &run.bindings()[span.binding as usize])
    }
}

impl NameHistory {
    fn node(&self) -> Option<&str> {
        self.name.node.as_ref().map(text_of)
    }

    fn between(&self, (first, last): (i64, i64)) -> &[Span] {
        let (before, through) =
            (self.spans.partition_point(|it| it.start < first), self.spans.partition_point(|it| it.start <= last));
        let from = before - latest(&self.spans[..before]).count();
        &self.spans[from..through.max(from)]
    }
}

fn binding_fact<'a>(run: &'a Run, binding: &'a Binding, times: (i64, i64)) -> Option<Fact<'a>> {
    let BoundName { kind, text, node } = &*binding.name;
    Some((*kind, clip(binding.start, run.end_of(binding), times)?, run.id(), text, node.as_ref().map(text_of)))
}

fn phases(run: &Run, times: (i64, i64)) -> impl Iterator<Item = Fact<'_>> {
    run.phases().filter_map(move |(start, end, phase)| Some((PHASE, clip(start, end, times)?, run.id(), phase, None)))
}

fn clip(start: i64, end: i64, (first, last): (i64, i64)) -> Option<(i64, i64)> {
    (start <= last && end >= first && start <= end).then(|| (start.max(first), end.min(last)))
}

/// The last span, and those that started with it.
fn latest(spans: &[Span]) -> impl Iterator<Item = &Span> {
    let start = spans.last().map(|span| span.start);
    spans.iter().rev().take_while(move |span| Some(span.start) == start)
}

fn key_of(kind: usize, name: &str) -> &str {
    let is_container_id = kind == CONTAINER && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.get(..SHORT_CONTAINER_ID).filter(|_| is_container_id).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// One record at a time, as they would come to `serve`.
    fn attribution(records: Vec<Value>) -> Attribution {
        let mut attribution = Attribution::default();
        for json in records.iter().map(Value::to_string) {
            let record = tollbook_ledger::Record { seq: 0, type_name: "run", json: Some(json.as_bytes()) };
            attribution.add(Declaration::all([record].into_iter()).unwrap());
        }
        attribution
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn record(second: i64, kind: &str, run_id: &str, mut rest: Value) -> Value {
        (rest["time"], rest["kind"], rest["run_id"]) = (json!(at(second)), json!(kind), json!(run_id));
        rest
    }

    fn records() -> Vec<Value> {
        vec![
            record(
                10,
                "run_start",
                "a",
                json!({"phase": "setup", "bind": {"ip": "10.0.0.7", "container": "ab12cd34ef56"}}),
            ),
            record(15, "run_phase", "a", json!({"phase": "execution"})),
            record(20, "run_start", "b", json!({"bind": {"ip": "10.0.0.7", "tap": "tap1"}})),
            record(30, "run_end", "b", json!({})),
            record(10, "run_start", "c", json!({"node": "n1", "bind": {"ip": "10.0.0.9"}})),
            record(10, "run_start", "d", json!({"node": "n2", "bind": {"ip": "10.0.0.9"}})),
        ]
    }

    #[test]
    fn events_get_the_same_run_and_phase_in_any_order_of_the_records() {
        let cases = [
            (9, json!({"src_ip": "10.0.0.7"}), None, None),
            (10, json!({"src_ip": "10.0.0.7", "run_id": "claimed"}), Some("a"), Some("setup")),
            (19, json!({"src_ip": "10.0.0.7"}), Some("a"), Some("execution")),
            (20, json!({"src_ip": "10.0.0.7"}), Some("b"), None),
            (31, json!({"src_ip": "10.0.0.7", "proxy_user": "u"}), Some("u"), None),
            (25, json!({"container": "ab12cd34ef56aaaa"}), Some("a"), Some("execution")),
            (25, json!({"container": "ab12cd34ef56", "tap": "tap1"}), None, None),
            (25, json!({"layer": "vmm", "tap": "tap1", "src_ip": "10.0.0.9", "node": "n2"}), Some("b"), None),
            (25, json!({"layer": "proxy", "tap": "tap1", "src_ip": "10.0.0.9", "node": "n2"}), None, None),
            (25, json!({"src_ip": "10.0.0.9", "node": "n2"}), Some("d"), None),
            (25, json!({"src_ip": "10.0.0.9"}), None, None),
            (25, json!({"src_ip": "10.0.0.9", "node": "n3", "run_id": "own"}), Some("own"), None),
        ];
        let mut records = records();
        for turn in 0..2 * records.len() {
            records.rotate_left(1);
            if turn == records.len() {
                records.reverse();
            }
            let attribution = attribution(records.clone());
            let (runs, first) = (attribution.runs(), attribution.runs().get("a").unwrap());
            assert_eq!((runs.address_lost(first), runs.successors(first).collect()), (Some(at(20)), vec!["b"]));
            assert_eq!(runs.get("d").unwrap().attributes.node.as_deref(), Some("n2"));
            for (second, fields, run_id, phase) in &cases {
                let mut fields = fields.clone();
                (fields["time"], fields["kind"]) = (json!(at(*second)), json!("http"));
                let text = fields.to_string();
                let event = serde_json::from_str(&text).unwrap();
                let found = attribution.attribute(&event);
                assert_eq!((found.run_id, found.phase), (*run_id, *phase), "{text}");
            }
        }
    }

    #[test]
    fn a_later_record_changes_the_hash_only_of_the_times_that_it_affects() {
        let before = attribution(records());
        let after = attribution([records(), vec![record(40, "run_end", "c", json!({}))]].concat());
        assert_eq!(before.hash_between(at(0), at(40)), after.hash_between(at(0), at(40)));
        assert_ne!(before.hash_between(at(0), at(41)), after.hash_between(at(0), at(41)));
    }

    #[test]
    fn a_run_bears_on_no_event_from_a_day_after_its_end() {
        let ended = [record(5, "run_start", "e", json!({"phase": "setup"})), record(6, "run_end", "e", json!({}))];
        let (without, with) = (attribution(records()), attribution([&records()[..], &ended].concat()));
        for (second, phase) in [(86_406, Some("setup")), (86_407, None)] {
            let text = json!({"time": at(second), "kind": "http", "run_id": "e"}).to_string();
            assert_eq!(with.attribute(&serde_json::from_str(&text).unwrap()).phase, phase);
            let [with, without] = [&with, &without].map(|it| it.hash_between(at(second), at(90_000)));
            assert_eq!(with == without, phase.is_none());
        }
    }
}
