//! One declared run. It answers for itself, so it can be stored and loaded without the runs around it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_schemas::time::{from_nanos, nanos};
use tollbook_schemas::{RunAttributes, RunKind};

use crate::attributes;
use crate::names::{BoundName, NameKind, is_loopback};

/// Late lines, such as a VM's last flush, stay in a run's last phase for a day. After that the run affects no event.
const GRACE_AFTER_END: i64 = DAY;
const DAY: i64 = 86_400_000_000_000;
/// The last instant of a binding that nothing has ended.
pub(crate) const OPEN: i64 = i64::MAX - 1;

/// All that the run records say of one run. The `runs` table stores it as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Run {
    pub(crate) id: String,
    /// Runs are numbered in order of first appearance.
    pub(crate) number: u32,
    pub attributes: RunAttributes,
    /// If it is an agent's conversation that started within another run, the id of that run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
    /// In order, and never empty.
    pub(crate) steps: Vec<Step>,
    pub(crate) bindings: Vec<Binding>,
    /// In order. Empty while `attributes` are those of a single start record, as for most runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) merged_starts: Vec<Start>,
    /// Whether it differs from its row in the tables, or has none.
    #[serde(skip)]
    pub(crate) is_changed: bool,
}

/// One run record. Times are in nanoseconds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Step {
    pub time: i64,
    pub kind: RunKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    pub seq: u64,
    /// When it was sealed, if its time cannot be right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misdated_at: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub binds_container: bool,
    /// The time of the first event that it affected, if that is before its own time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reaches_back_to: Option<i64>,
}

/// A start record's time and attributes.
type Start = (i64, RunAttributes);

/// A name that a run was bound to at one of its starts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub start: i64,
    /// That of the start record.
    pub seq: u64,
    pub name: BoundName,
    /// The next start with that name, unless this run had ended by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Takeover>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Takeover {
    pub time: i64,
    /// A run's id.
    pub by: String,
}

/// A run record whose time cannot be right, and when it was sealed.
#[derive(Clone, Debug, PartialEq)]
pub struct MisdatedRecord {
    pub time: Timestamp,
    pub received: Timestamp,
}

impl Run {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The time of its first start record.
    pub fn started(&self) -> Option<Timestamp> {
        self.starts().next().map(|start| from_nanos(start.time))
    }

    /// The time of its last end record. `None` if it was started again afterwards.
    pub fn ended(&self) -> Option<Timestamp> {
        let end = self.steps.iter().rfind(|step| step.kind == RunKind::End)?;
        (self.starts().all(|start| start < end) || self.starts().count() == 1).then(|| from_nanos(end.time))
    }

    /// The `seq` of each of its run records.
    pub fn seqs(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().map(|step| step.seq)
    }

    /// The time of the first event that its records from `seq` on have affected, in nanoseconds.
    pub fn affects_from(&self, seq: u64) -> Option<i64> {
        self.steps.iter().filter(|step| step.seq >= seq).map(|step| step.reaches_back_to.unwrap_or(step.time)).min()
    }

    pub fn misdated_records(&self) -> impl Iterator<Item = MisdatedRecord> {
        let times = self.steps.iter().filter_map(|step| Some((step.time, step.misdated_at?)));
        times.map(|(time, received)| MisdatedRecord { time: from_nanos(time), received: from_nanos(received) })
    }

    /// The runs that took over something which it was bound to, before it ended.
    pub fn successors(&self) -> impl Iterator<Item = &str> {
        self.taken_over().map(|(_, next)| next.by.as_str())
    }

    /// When its address passed to another run, if it did so before this one ended.
    pub fn address_lost(&self) -> Option<Timestamp> {
        let addresses = self.taken_over().filter(|(binding, _)| binding.name.kind == NameKind::Address);
        addresses.map(|(binding, _)| from_nanos(self.end_of(binding).saturating_add(1))).min()
    }

    /// From its first record until it ended or lost its address. With neither an end nor an address, until its last record.
    pub(crate) fn under_way(&self) -> (i64, i64) {
        let (first, last) = self.time_range();
        let has_address = self.bindings.iter().any(|binding| binding.name.kind == NameKind::Address);
        match self.ended().or_else(|| self.address_lost()) {
            Some(end) => (first, last.min(nanos(end))),
            None if has_address => (first, last),
            None => (first, self.steps.last().map_or(first, |step| step.time)),
        }
    }

    /// Adds a record. Returns the indexes of the bindings that another run had taken over, and whose ends have now moved.
    pub(crate) fn add(&mut self, step: Step, attributes: Option<RunAttributes>) -> Vec<usize> {
        let taken = self.bindings.iter().enumerate().filter(|(_, binding)| binding.next.is_some());
        let old_ends: Vec<_> = taken.map(|(index, binding)| (index, self.end_of(binding))).collect();
        match attributes {
            Some(attributes) if self.starts().next().is_none() => self.attributes = attributes,
            Some(attributes) => {
                let (mut starts, start) = (self.take_starts(), start_of(step.time, &attributes));
                if let Err(at) = starts.binary_search(&start) {
                    starts.insert(at, start);
                }
                self.merge_attributes(starts, &[]);
            }
            None => {}
        }
        let at = self.steps.partition_point(|known| *known <= step);
        self.steps.insert(at, step);
        let mut moved = Vec::new();
        for (index, old_end) in old_ends {
            self.drop_takeover_after_end(index);
            let new_end = self.end_of(&self.bindings[index]);
            if new_end != old_end {
                let (step, from) = (&mut self.steps[at], old_end.min(new_end).saturating_add(1));
                step.reaches_back_to = step.reaches_back_to.into_iter().chain((from < step.time).then_some(from)).min();
                moved.push(index);
            }
        }
        moved
    }

    /// A later record can only bring the end forward, so such a takeover never matters again.
    pub(crate) fn drop_takeover_after_end(&mut self, binding: usize) {
        let end = self.end_after(self.bindings[binding].start);
        self.bindings[binding].next.take_if(|next| next.time > end);
    }

    /// The times of the events whose run or phase may differ between `earlier`, an earlier state of this run, and this one.
    pub(crate) fn changes_from(&self, earlier: Option<&Self>) -> impl Iterator<Item = (i64, i64)> {
        let between = |one: i64, other: i64| (one != other).then(|| (one.min(other) + 1, one.max(other)));
        let bindings = self.bindings.iter().enumerate().filter_map(move |(index, binding)| {
            match earlier.and_then(|run| Some(run.end_of(run.bindings.get(index)?))) {
                Some(old_end) => between(old_end, self.end_of(binding)),
                None => Some((binding.start, self.end_of(binding))),
            }
        });
        let (old, new) = (Vec::from_iter(earlier.into_iter().flat_map(Self::phases)), Vec::from_iter(self.phases()));
        let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let first = match (old.get(same), new.get(same)) {
            (Some(old), Some(new)) if (old.0, old.2) == (new.0, new.2) => Some(old.1.min(new.1) + 1),
            (old, new) => old.into_iter().chain(new).map(|(start, ..)| *start).min(),
        };
        bindings.chain(first.zip(old.iter().chain(&new).map(|(_, end, _)| *end).max()))
    }

    /// Each phase, with its first and last instant.
    fn phases(&self) -> impl Iterator<Item = (i64, i64, &str)> {
        let phases = || self.steps.iter().filter_map(|step| Some((step.time, step.phase.as_deref()?)));
        let ends = phases().skip(1).map(|(next, _)| next - 1).chain([self.time_range().1]);
        phases().zip(ends).map(|((start, phase), end)| (start, end, phase))
    }

    pub(crate) fn phase_at(&self, time: i64) -> Option<&str> {
        let earlier = &self.steps[..self.steps.partition_point(|step| step.time <= time)];
        earlier.iter().rev().find_map(|step| step.phase.as_deref()).filter(|_| time <= self.time_range().1)
    }

    pub(crate) fn end_after(&self, start: i64) -> i64 {
        let later = &self.steps[self.steps.partition_point(|step| step.time < start)..];
        later.iter().find(|step| step.kind == RunKind::End).map_or(i64::MAX, |end| end.time)
    }

    /// A binding's last instant. A run keeps an address that another has taken for as long as it is known to be alive.
    pub(crate) fn end_of(&self, binding: &Binding) -> i64 {
        match &binding.next {
            None => self.end_after(binding.start).min(OPEN),
            Some(next) if binding.name.kind.can_be_shared() => next.time.max(self.last_sign_of_life(binding)) - 1,
            Some(next) => next.time - 1,
        }
    }

    /// The time of its last record from the binding's start up to its end, or up to a restart.
    fn last_sign_of_life(&self, binding: &Binding) -> i64 {
        let mut last = binding.start;
        for step in self.steps.iter().filter(|step| step.time >= binding.start && step.misdated_at.is_none()) {
            match step.kind {
                RunKind::End => return step.time,
                RunKind::Start if step.time > binding.start => return last,
                RunKind::Start | RunKind::Phase => last = step.time,
            }
        }
        // A loopback address is never handed on, so a container that has not ended may well be using it still.
        let may_be_alive = is_loopback(&binding.name.text) && self.starts().any(|start| start.binds_container);
        if may_be_alive { last.saturating_add(DAY) } else { last }
    }

    /// The ids of the conversations that it held.
    pub(crate) fn conversations(&self) -> impl Iterator<Item = &str> {
        self.bindings.iter().filter(|it| it.name.kind == NameKind::Conversation).map(|it| it.name.text.as_str())
    }

    pub(crate) fn holds(&self, conversation: &str, time: i64) -> bool {
        let is_named = |it: &&Binding| it.name.kind == NameKind::Conversation && it.name.text == conversation;
        self.bindings.iter().filter(is_named).any(|it| (it.start..=self.end_of(it)).contains(&time))
    }

    /// Its start records, so that they can be merged.
    pub(crate) fn take_starts(&mut self) -> Vec<Start> {
        let first = self.starts().next().map(|start| start.time);
        match first.filter(|_| self.merged_starts.is_empty()) {
            Some(time) => vec![start_of(time, &self.attributes)],
            None => std::mem::take(&mut self.merged_starts),
        }
    }

    pub(crate) fn merge_attributes(&mut self, starts: Vec<Start>, conversations: &[&RunAttributes]) {
        self.attributes = attributes::merged(starts.iter().map(|(_, it)| it), conversations);
        self.merged_starts = starts;
    }

    fn taken_over(&self) -> impl Iterator<Item = (&Binding, &Takeover)> {
        self.bindings.iter().filter_map(|it| Some((it, it.next.as_ref()?))).filter(|(_, next)| next.by != self.id)
    }

    fn starts(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.kind == RunKind::Start)
    }

    /// The first and last instant at which it can affect an event.
    fn time_range(&self) -> (i64, i64) {
        let (first, last) = (&self.steps[0], &self.steps[self.steps.len() - 1]);
        (first.time, if last.kind == RunKind::End { last.time.saturating_add(GRACE_AFTER_END) } else { i64::MAX })
    }
}

/// Leaves out the conversation, of which a run can have many.
fn start_of(time: i64, attributes: &RunAttributes) -> Start {
    let mut attributes = attributes.clone();
    attributes.bind.iter_mut().for_each(|bind| bind.conversation = None);
    (time, attributes)
}
