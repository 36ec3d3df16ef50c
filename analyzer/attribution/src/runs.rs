//! The runs that are in memory, and how their conversations tie them together.

use std::sync::Arc;

use smallvec::SmallVec;
use tollbook_schemas::RunAttributes;

use crate::names::NameKind;
use crate::run::{Binding, Run, Takeover};
use crate::shared_map::SharedMap;
use crate::spans::Spans;

const CHUNK_RUNS: usize = 256;

/// Some of the declared runs, each at a place that never changes. Clones share whatever has not changed.
#[derive(Clone, Default)]
pub(crate) struct Runs {
    places: SharedMap<u32>,
    chunks: Vec<Arc<Vec<Arc<Run>>>>,
    /// The places of the runs that are bound to each conversation.
    holders: SharedMap<SmallVec<[u32; 2]>>,
    /// How many runs have been declared, in memory or not.
    pub declared: u32,
}

impl Runs {
    pub(crate) fn get(&self, id: &str) -> Option<&Run> {
        self.places.get(id).map(|place| self.at(*place))
    }

    pub(crate) fn at(&self, place: u32) -> &Run {
        self.shared(place)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Run> {
        self.chunks.iter().flat_map(|chunk| chunk.iter()).map(Arc::as_ref)
    }

    pub(crate) fn len(&self) -> usize {
        self.chunks.last().map_or(0, |last| (self.chunks.len() - 1) * CHUNK_RUNS + last.len())
    }

    /// The runs that were ever bound to a conversation.
    pub(crate) fn holders_of(&self, conversation: &str) -> impl Iterator<Item = &Run> {
        self.holders.get(conversation).into_iter().flatten().map(|place| self.at(*place))
    }

    /// The times of the events whose run or phase may differ from what `earlier`, which this was cloned from, gives them.
    pub(crate) fn changes_from(&self, earlier: &Self) -> Spans {
        let mut changes = Vec::new();
        for (index, chunk) in self.chunks.iter().enumerate() {
            let old_chunk = earlier.chunks.get(index);
            for (index, run) in
                chunk.iter().enumerate().take_while(|_| old_chunk.is_none_or(|it| !Arc::ptr_eq(it, chunk)))
            {
                let old = old_chunk.and_then(|runs| runs.get(index));
                if old.is_none_or(|old| !Arc::ptr_eq(old, run)) {
                    changes.extend(run.changes_from(old.map(Arc::as_ref)));
                }
            }
        }
        changes.into_iter().collect()
    }

    /// The place of the run with this id. If there is none, the run is new, and the caller must give it a step.
    pub(crate) fn place_for(&mut self, id: String) -> u32 {
        self.places.get(&id).copied().unwrap_or_else(|| {
            self.declared += 1;
            self.push(Run { id, number: self.declared - 1, ..Run::default() })
        })
    }

    pub(crate) fn push(&mut self, run: Run) -> u32 {
        let place = self.len() as u32;
        if self.len().is_multiple_of(CHUNK_RUNS) {
            self.chunks.push(Arc::default());
        }
        run.conversations().for_each(|conversation| self.add_holder(conversation, place));
        self.places.entry(&run.id).or_insert(place);
        Arc::make_mut(&mut self.chunks[place as usize / CHUNK_RUNS]).push(run.into());
        place
    }

    pub(crate) fn run_mut(&mut self, place: u32) -> &mut Run {
        let chunk = Arc::make_mut(&mut self.chunks[place as usize / CHUNK_RUNS]);
        let run = Arc::make_mut(&mut chunk[place as usize % CHUNK_RUNS]);
        run.is_changed = true;
        run
    }

    /// Returns the index of the new binding within the run.
    pub(crate) fn add_binding(&mut self, place: u32, binding: Binding) -> u32 {
        if binding.name.kind == NameKind::Conversation {
            self.add_holder(&binding.name.text, place);
        }
        let run = self.run_mut(place);
        let index = run.bindings.len();
        run.bindings.push(binding);
        run.drop_takeover_after_end(index);
        index as u32
    }

    pub(crate) fn take_over(&mut self, place: u32, index: u32, takeover: Takeover) {
        let (run, index) = (self.at(place), index as usize);
        let Binding { start, next, .. } = &run.bindings[index];
        if takeover.time <= run.end_after(*start) && next.as_ref().is_none_or(|next| takeover.time < next.time) {
            self.run_mut(place).bindings[index].next = Some(takeover);
        }
    }

    /// After a run has changed, updates the conversations that it holds and the runs that hold it.
    pub(crate) fn update_conversations(&mut self, place: u32) {
        let run = self.at(place);
        let holders = self.holders.get(&run.id).into_iter().flatten().copied();
        let outer_runs: Vec<u32> = holders.chain(run.conversations().next().map(|_| place)).collect();
        if outer_runs.is_empty() {
            return;
        }
        for inner in Vec::from_iter(self.conversations_of(place).chain([place])) {
            let run = self.at(inner);
            let holding = self.holders_of(&run.id).filter(|outer| outer.holds(&run.id, run.steps[0].time));
            let part_of = holding.map(Run::id).min().map(str::to_owned);
            if part_of != run.part_of {
                self.run_mut(inner).part_of = part_of;
            }
        }
        for outer in outer_runs {
            let mut inner: Vec<Arc<Run>> = self.conversations_of(outer).map(|it| self.shared(it).clone()).collect();
            inner.sort_by(|a, b| (a.steps[0].time, a.id()).cmp(&(b.steps[0].time, b.id())));
            let inner: Vec<&RunAttributes> = inner.iter().map(|run| &run.attributes).collect();
            let outer = self.run_mut(outer);
            let starts = outer.take_starts();
            outer.merge_attributes(starts, &inner);
        }
    }

    /// The places of the runs that are declared under the ids of a run's conversations.
    fn conversations_of(&self, place: u32) -> impl Iterator<Item = u32> {
        self.at(place).conversations().filter_map(|id| self.places.get(id).copied())
    }

    fn add_holder(&mut self, conversation: &str, place: u32) {
        let holders = self.holders.entry(conversation).or_default();
        holders.extend((!holders.contains(&place)).then_some(place));
    }

    fn shared(&self, place: u32) -> &Arc<Run> {
        &self.chunks[place as usize / CHUNK_RUNS][place as usize % CHUNK_RUNS]
    }
}
