//! The declared runs, of which a ledger may have millions.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use jiff::Timestamp;
use rayon::prelude::*;
use smallvec::SmallVec;
use tollbook_schemas::time::from_nanos;
use tollbook_schemas::{RunAttributes, RunKind};

use crate::attributes;
use crate::declaration::{SharedText, Step};
use crate::names::{BoundName, NameKind, is_loopback};
use crate::packed::Packed;
use crate::shared_map::SharedMap;

const CHUNK_RUNS: usize = 1024;
/// Late lines, such as a VM's last flush, stay in a run's last phase for a day. After that the run affects no event.
const GRACE_AFTER_END: i64 = DAY;
const DAY: i64 = 86_400_000_000_000;

/// The declared runs, numbered in order of first appearance, so that new records change only the last chunk or two.
#[derive(Clone, Default)]
pub struct Runs {
    numbers: SharedMap<u32>,
    chunks: Vec<Arc<Chunk>>,
    /// The runs that are bound to each conversation.
    holders: SharedMap<SmallVec<[u32; 2]>>,
}

#[derive(Clone, Default)]
struct Chunk {
    runs: Vec<Run>,
    rows: OnceLock<RecordBatch>,
    /// Covers the time ranges of all its runs.
    time_range: OnceLock<(i64, i64)>,
}

/// All that the records of one run say.
#[derive(Clone)]
pub struct Run {
    pub attributes: Packed,
    id: Arc<str>,
    /// In order, and never empty.
    steps: SmallVec<[Step; 3]>,
    bindings: SmallVec<[Binding; 2]>,
    /// In order. Empty while `attributes` are those of a single start record, as for most runs.
    merged_starts: Box<[Start]>,
}

/// A start record's time and attributes.
type Start = (i64, RunAttributes);

/// A name that a run was bound to at one of its starts.
#[derive(Clone)]
pub(crate) struct Binding {
    pub start: i64,
    pub name: Arc<BoundName>,
    /// The next start with that name, whether or not this run had ended by then.
    next: Takeover,
}

#[derive(Clone, Copy)]
pub(crate) struct Takeover {
    pub time: i64,
    pub by: u32,
}

const NEVER: Takeover = Takeover { time: i64::MAX, by: 0 };

impl Runs {
    /// The run with this id.
    pub fn get(&self, id: &str) -> Option<&Run> {
        self.numbers.get(id).map(|number| self.at(*number))
    }

    /// Every run, in order of first appearance.
    pub fn iter(&self) -> impl Iterator<Item = &Run> {
        self.chunks.iter().flat_map(|chunk| &chunk.runs)
    }

    /// The runs that took over something which `run` was bound to, before it ended.
    pub fn successors<'r>(&'r self, run: &'r Run) -> impl Iterator<Item = &'r str> {
        self.taken_over(run).map(|binding| self.at(binding.next.by).id())
    }

    /// When its address passed to another run, if it did so before `run` ended.
    pub fn address_lost(&self, run: &Run) -> Option<Timestamp> {
        self.taken_over(run)
            .filter(|binding| binding.name.kind == NameKind::Address)
            .map(|binding| from_nanos(run.end_of(binding).saturating_add(1)))
            .min()
    }

    /// If `run` is an agent's conversation that started within another run, the id of that run.
    pub fn part_of(&self, run: &Run) -> Option<&str> {
        let holders = self.holders.get(&run.id)?.iter().map(|number| self.at(*number));
        holders.filter(|outer| outer.holds(&run.id, run.steps[0].time)).map(Run::id).min()
    }

    /// The `seq`s of a run's records, and of those that its conversations wrote while it held them.
    pub fn seqs_with_conversations<'r>(&'r self, run: &'r Run) -> impl Iterator<Item = u64> {
        let steps = |inner: &'r Run| inner.steps.iter().filter(|step| run.holds(&inner.id, step.time));
        run.seqs().chain(self.conversations_of(run).flat_map(move |inner| steps(self.at(inner))).map(|step| step.seq))
    }

    /// The runs that could affect an event between two times, in nanoseconds.
    pub fn between(&self, first: i64, last: i64) -> impl Iterator<Item = &Run> {
        let overlaps = move |(start, end): (i64, i64)| start <= last && end >= first;
        let chunks = self.chunks.iter().filter(move |chunk| overlaps(chunk.time_range()));
        chunks.flat_map(|chunk| &chunk.runs).filter(move |run| overlaps(run.time_range()))
    }

    /// Calls `build` on each chunk, and caches the batch until one of the chunk's runs changes.
    pub fn batches<E: Send>(
        &self,
        build: impl Fn(&[Run]) -> Result<RecordBatch, E> + Sync,
    ) -> Result<Vec<RecordBatch>, E> {
        let unbuilt: Vec<_> = self.chunks.iter().filter(|chunk| chunk.rows.get().is_none()).collect();
        unbuilt.par_iter().try_for_each(|chunk| build(&chunk.runs).map(|rows| drop(chunk.rows.set(rows))))?;
        Ok(self.chunks.iter().filter_map(|chunk| chunk.rows.get().cloned()).collect())
    }

    pub(crate) fn at(&self, number: u32) -> &Run {
        &self.chunks[number as usize / CHUNK_RUNS].runs[number as usize % CHUNK_RUNS]
    }

    /// Returns the run's number, and each binding that another run had taken over and whose end has now moved, with the
    /// first instant that this affects.
    pub(crate) fn add(&mut self, id: Arc<str>, step: Step, attributes: Packed) -> (u32, Vec<(Binding, i64)>) {
        let number = self.numbers.get(&id).copied().unwrap_or_else(|| self.push(id));
        let run = self.run_mut(number);
        let taken =
            run.bindings.iter().filter(|it| it.next.time < NEVER.time && it.next.time <= run.end_after(it.start));
        let mut changed: Vec<_> = taken.map(|binding| (binding.clone(), run.end_of(binding))).collect();
        if step.kind == RunKind::Start && run.starts().next().is_none() {
            run.attributes = attributes;
        } else if step.kind == RunKind::Start {
            let (mut starts, start) = (run.take_starts(), start_of(step.time, &attributes));
            if let Err(at) = starts.binary_search(&start) {
                starts.insert(at, start);
            }
            run.attributes = attributes::merged(starts.iter().map(|(_, it)| it), &[]).into();
            run.merged_starts = starts.into();
        }
        run.steps.insert(run.steps.partition_point(|known| *known <= step), step);
        changed.retain_mut(|(binding, time)| {
            let (old, new) = (*time, run.end_of(binding));
            *time = old.min(new).saturating_add(1);
            old != new
        });
        (number, changed)
    }

    /// After a run has changed, updates the conversations that it holds and the runs that hold it.
    pub(crate) fn update_conversations(&mut self, number: u32) {
        let run = self.at(number);
        let holders = self.holders.get(&run.id).into_iter().flatten().copied();
        let outer_runs: Vec<u32> = holders.chain(run.conversations().next().map(|_| number)).collect();
        for outer in outer_runs {
            let mut inner: Vec<u32> = self.conversations_of(self.at(outer)).collect();
            inner.sort_by_key(|it| (self.at(*it).steps[0].time, self.at(*it).id()));
            // Their cached rows say which run they are part of.
            inner.iter().for_each(|it| _ = self.run_mut(*it));
            let starts = self.run_mut(outer).take_starts();
            let inner: Vec<&RunAttributes> = inner.iter().map(|it| &*self.at(*it).attributes).collect();
            let attributes = attributes::merged(starts.iter().map(|(_, it)| it), &inner);
            let outer = self.run_mut(outer);
            (outer.attributes, outer.merged_starts) = (attributes.into(), starts.into());
        }
    }

    /// The numbers of the runs that are declared under the ids of a run's conversations.
    fn conversations_of<'r>(&'r self, run: &'r Run) -> impl Iterator<Item = u32> {
        run.conversations().filter_map(|binding| self.numbers.get(&binding.name.text).copied())
    }

    /// Returns the index of the new binding within the run.
    pub(crate) fn add_binding(&mut self, number: u32, start: i64, name: Arc<BoundName>, next: Option<Takeover>) -> u32 {
        if name.kind == NameKind::Conversation {
            let holders = self.holders.entry(name.text.clone()).or_default();
            holders.extend((!holders.contains(&number)).then_some(number));
        }
        let bindings = &mut self.run_mut(number).bindings;
        bindings.push(Binding { start, name, next: next.unwrap_or(NEVER) });
        bindings.len() as u32 - 1
    }

    pub(crate) fn take_over(&mut self, number: u32, binding: u32, takeover: Takeover) {
        if takeover.time < self.at(number).bindings[binding as usize].next.time {
            self.run_mut(number).bindings[binding as usize].next = takeover;
        }
    }

    fn push(&mut self, id: Arc<str>) -> u32 {
        if self.chunks.last().is_none_or(|last| last.runs.len() == CHUNK_RUNS) {
            self.chunks.push(Arc::default());
        }
        let last = self.chunks.len() - 1;
        let (runs, (attributes, steps, bindings, merged_starts)) =
            (&mut Arc::make_mut(&mut self.chunks[last]).runs, Default::default());
        let number = (last * CHUNK_RUNS + runs.len()) as u32;
        runs.push(Run { attributes, id: id.clone(), steps, bindings, merged_starts });
        *self.numbers.entry(id).or_insert(number)
    }

    fn run_mut(&mut self, number: u32) -> &mut Run {
        let chunk = Arc::make_mut(&mut self.chunks[number as usize / CHUNK_RUNS]);
        (chunk.rows, chunk.time_range) = Default::default();
        &mut chunk.runs[number as usize % CHUNK_RUNS]
    }

    fn taken_over<'r>(&'r self, run: &'r Run) -> impl Iterator<Item = &'r Binding> {
        let is_taken =
            |binding: &&Binding| binding.next.time < NEVER.time && binding.next.time <= run.end_after(binding.start);
        run.bindings.iter().filter(is_taken).filter(|binding| self.at(binding.next.by).id != run.id)
    }
}

impl Chunk {
    fn time_range(&self) -> (i64, i64) {
        let wider = |(start, end): (i64, i64), (other_start, other_end)| (start.min(other_start), end.max(other_end));
        *self.time_range.get_or_init(|| self.runs.iter().map(Run::time_range).fold((i64::MAX, i64::MIN), wider))
    }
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

    /// Each phase, with its first and last instant.
    pub(crate) fn phases(&self) -> impl Iterator<Item = (i64, i64, &str)> {
        let phases = || self.steps.iter().filter_map(|step| Some((step.time, step.phase.as_ref().map(text_of)?)));
        let ends = phases().skip(1).map(|(next, _)| next - 1).chain([self.time_range().1]);
        phases().zip(ends).map(|((start, phase), end)| (start, end, phase))
    }

    pub(crate) fn phase_at(&self, time: i64) -> Option<&str> {
        let earlier = &self.steps[..self.steps.partition_point(|step| step.time <= time)];
        earlier.iter().rev().find_map(|step| step.phase.as_ref().map(text_of)).filter(|_| time <= self.time_range().1)
    }

    pub(crate) fn bindings(&self) -> &[Binding] {
        &self.bindings
    }

    fn end_after(&self, start: i64) -> i64 {
        let later = &self.steps[self.steps.partition_point(|step| step.time < start)..];
        later.iter().find(|step| step.kind == RunKind::End).map_or(i64::MAX, |end| end.time)
    }

    /// A binding's last instant. A run keeps an address that another has taken for as long as it is known to be alive.
    pub(crate) fn end_of(&self, binding: &Binding) -> i64 {
        let end = self.end_after(binding.start);
        match end < binding.next.time {
            true => end,
            false if binding.next.time == NEVER.time || !binding.name.kind.can_be_shared() => binding.next.time - 1,
            false => binding.next.time.max(self.last_sign_of_life(binding)) - 1,
        }
    }

    /// The time of its last record from the binding's start up to its end, or up to a restart.
    fn last_sign_of_life(&self, binding: &Binding) -> i64 {
        let mut last = binding.start;
        for step in self.steps.iter().filter(|step| step.time >= binding.start && !step.is_misdated) {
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

    fn conversations(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.iter().filter(|binding| binding.name.kind == NameKind::Conversation)
    }

    fn holds(&self, conversation: &str, time: i64) -> bool {
        self.conversations().any(|it| *it.name.text == *conversation && (it.start..=self.end_of(it)).contains(&time))
    }

    /// Its start records, so that they can be merged.
    fn take_starts(&mut self) -> Vec<Start> {
        let first = self.starts().next().map(|start| start.time);
        match first.filter(|_| self.merged_starts.is_empty()) {
            Some(time) => vec![start_of(time, &self.attributes)],
            None => std::mem::take(&mut self.merged_starts).into(),
        }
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

pub(crate) fn text_of(name: &SharedText) -> &str {
    name
}
