//! The declared runs, of which a ledger may have millions.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use jiff::Timestamp;
use rayon::prelude::*;
use smallvec::SmallVec;
use tollbook_schemas::RunKind;
use tollbook_schemas::time::from_nanos;

use super::declaration::{SharedText, Step};
use super::packed::Packed;
use super::shared_map::SharedMap;
use super::{ADDRESS, BoundName};
use crate::error::Result;

const CHUNK_RUNS: usize = 1024;
/// Late lines, such as a VM's last flush, stay in a run's last phase for a day. After that the run affects no event.
const GRACE_AFTER_END: i64 = 86_400_000_000_000;

/// The declared runs, numbered in order of first appearance, so that new records change only the last chunk or two.
#[derive(Clone, Default)]
pub struct Runs {
    numbers: SharedMap<u32>,
    chunks: Vec<Arc<Chunk>>,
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
}

/// A name that a run was bound to at one of its starts.
#[derive(Clone)]
pub(super) struct Binding {
    pub start: i64,
    pub name: Arc<BoundName>,
    /// The next start with that name, whether or not this run had ended by then.
    next: Takeover,
}

#[derive(Clone, Copy)]
pub(super) struct Takeover {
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
    pub(crate) fn address_lost(&self, run: &Run) -> Option<Timestamp> {
        self.taken_over(run)
            .filter(|binding| binding.name.kind == ADDRESS)
            .map(|binding| from_nanos(binding.next.time))
            .min()
    }

    /// The runs that could affect an event between two times, in nanoseconds.
    pub fn between(&self, first: i64, last: i64) -> impl Iterator<Item = &Run> {
        let overlaps = move |(start, end): (i64, i64)| start <= last && end >= first;
        let chunks = self.chunks.iter().filter(move |chunk| overlaps(chunk.time_range()));
        chunks.flat_map(|chunk| &chunk.runs).filter(move |run| overlaps(run.time_range()))
    }

    /// Calls `build` on each chunk, and caches the batch until one of the chunk's runs changes.
    pub(crate) fn batches(&self, build: impl Fn(&[Run]) -> Result<RecordBatch> + Sync) -> Result<Vec<RecordBatch>> {
        let unbuilt: Vec<_> = self.chunks.iter().filter(|chunk| chunk.rows.get().is_none()).collect();
        unbuilt.par_iter().try_for_each(|chunk| build(&chunk.runs).map(|rows| drop(chunk.rows.set(rows))))?;
        Ok(self.chunks.iter().filter_map(|chunk| chunk.rows.get().cloned()).collect())
    }

    pub(super) fn at(&self, number: u32) -> &Run {
        &self.chunks[number as usize / CHUNK_RUNS].runs[number as usize % CHUNK_RUNS]
    }

    /// Returns the run's number.
    pub(super) fn add(&mut self, id: Arc<str>, step: Step, attributes: Packed) -> u32 {
        let number = self.numbers.get(&id).copied().unwrap_or_else(|| self.push(id));
        let run = self.run_mut(number);
        let is_first = |first: &Step| {
            let order = (step.time, &step.phase).cmp(&(first.time, &first.phase));
            order.then_with(|| (*attributes).cmp(&run.attributes)).is_lt()
        };
        if step.kind == RunKind::Start && run.starts().next().is_none_or(is_first) {
            run.attributes = attributes;
        }
        run.steps.insert(run.steps.partition_point(|known| *known <= step), step);
        number
    }

    /// Returns the index of the new binding within the run.
    pub(super) fn add_binding(&mut self, number: u32, start: i64, name: Arc<BoundName>, next: Option<Takeover>) -> u32 {
        let bindings = &mut self.run_mut(number).bindings;
        bindings.push(Binding { start, name, next: next.unwrap_or(NEVER) });
        bindings.len() as u32 - 1
    }

    pub(super) fn take_over(&mut self, number: u32, binding: u32, takeover: Takeover) {
        if takeover.time < self.at(number).bindings[binding as usize].next.time {
            self.run_mut(number).bindings[binding as usize].next = takeover;
        }
    }

    fn push(&mut self, id: Arc<str>) -> u32 {
        if self.chunks.last().is_none_or(|last| last.runs.len() == CHUNK_RUNS) {
            self.chunks.push(Arc::default());
        }
        let last = self.chunks.len() - 1;
        let (runs, (attributes, steps, bindings)) =
            (&mut Arc::make_mut(&mut self.chunks[last]).runs, Default::default());
        let number = (last * CHUNK_RUNS + runs.len()) as u32;
        runs.push(Run { attributes, id: id.clone(), steps, bindings });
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
    pub(super) fn phases(&self) -> impl Iterator<Item = (i64, i64, &str)> {
        let phases = || self.steps.iter().filter_map(|step| Some((step.time, step.phase.as_ref().map(text_of)?)));
        let ends = phases().skip(1).map(|(next, _)| next - 1).chain([self.time_range().1]);
        phases().zip(ends).map(|((start, phase), end)| (start, end, phase))
    }

    pub(super) fn phase_at(&self, time: i64) -> Option<&str> {
        let earlier = &self.steps[..self.steps.partition_point(|step| step.time <= time)];
        earlier.iter().rev().find_map(|step| step.phase.as_ref().map(text_of)).filter(|_| time <= self.time_range().1)
    }

    pub(super) fn bindings(&self) -> &[Binding] {
        &self.bindings
    }

    pub(super) fn end_after(&self, start: i64) -> i64 {
        let later = &self.steps[self.steps.partition_point(|step| step.time < start)..];
        later.iter().find(|step| step.kind == RunKind::End).map_or(i64::MAX, |end| end.time)
    }

    pub(super) fn end_of(&self, binding: &Binding) -> i64 {
        self.end_after(binding.start).min(binding.next.time - 1)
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

pub(super) fn text_of(name: &SharedText) -> &str {
    name
}
