//! The runs that were bound to one name over time.

use smallvec::SmallVec;

use crate::names::BoundName;
use crate::run::{Binding, Run, Takeover};
use crate::runs::Runs;

/// The runs that were bound to one name on one node, in order of their start. Those that are not in memory are left out.
#[derive(Clone)]
pub(crate) struct NameHistory {
    pub node: Option<String>,
    spans: SmallVec<[Span; 1]>,
}

#[derive(Clone)]
struct Span {
    start: i64,
    /// The last instant of any binding that started earlier and overlaps this one, or `i64::MIN`. It bounds a backward search.
    earlier_until: i64,
    run: u32,
    /// An index into the run's bindings.
    binding: u32,
}

impl NameHistory {
    pub(crate) fn new(node: Option<String>) -> Self {
        Self { node, spans: SmallVec::new() }
    }

    /// Binds `run` to the name by the start record `seq`. The bindings just before and after `start` must be in memory.
    pub(crate) fn add(&mut self, runs: &mut Runs, run: u32, start: i64, seq: u64, name: BoundName) {
        for span in latest(&self.spans[..self.count_before(start)]) {
            runs.take_over(span.run, span.binding, Takeover { time: start, by: runs.at(run).id().into() });
        }
        let later = self.spans.get(self.count_through(start));
        let next = later.map(|later| Takeover { time: later.start, by: runs.at(later.run).id().into() });
        let binding = runs.add_binding(run, Binding { start, seq, name, next });
        self.insert(runs, run, binding);
    }

    /// Lists a binding that `run` already has.
    pub(crate) fn insert(&mut self, runs: &Runs, run: u32, binding: u32) {
        let Binding { start, seq, .. } = runs.at(run).bindings[binding as usize];
        let earlier = self.count_before(start);
        let ties = self.spans[earlier..].partition_point(|it| it.start == start && it.resolve(runs).1.seq <= seq);
        let earlier_until = self.overlap(runs, earlier, start);
        self.spans.insert(earlier + ties, Span { start, earlier_until, run, binding });
        self.update_overlaps(runs, start);
    }

    /// Brings the later spans up to date after a change to a binding that started at `start`.
    pub(crate) fn update_overlaps(&mut self, runs: &Runs, start: i64) {
        let mut at = self.count_through(start);
        while let Some(&Span { start, earlier_until: known, .. }) = self.spans.get(at) {
            let (until, end) = (self.overlap(runs, at, start), self.count_through(start));
            if until == known {
                break;
            }
            self.spans[at..end].iter_mut().for_each(|span| span.earlier_until = until);
            at = end;
        }
    }

    /// The bindings that hold at any time from `first` to `last`, the latest first.
    pub(crate) fn between<'a>(
        &'a self,
        runs: &'a Runs,
        (first, last): (i64, i64),
    ) -> impl Iterator<Item = (&'a Run, &'a Binding)> {
        let mut later: Option<&Span> = None;
        let may_hold = move |span: &&'a Span| {
            later.replace(span).is_none_or(|later| {
                later.start == span.start || later.start.max(later.earlier_until.saturating_add(1)) > first
            })
        };
        let spans = self.spans[..self.count_through(last)].iter().rev().take_while(may_hold);
        spans.map(|span| span.resolve(runs)).filter(move |(run, binding)| run.end_of(binding) >= first)
    }

    fn count_before(&self, time: i64) -> usize {
        self.spans.partition_point(|it| it.start < time)
    }

    fn count_through(&self, time: i64) -> usize {
        self.spans.partition_point(|it| it.start <= time)
    }

    /// The `earlier_until` of a span that starts at `start`, after the first `earlier` spans.
    fn overlap(&self, runs: &Runs, earlier: usize, start: i64) -> i64 {
        let until = |span: &Span| {
            let (run, binding) = span.resolve(runs);
            run.end_of(binding).max(span.earlier_until)
        };
        latest(&self.spans[..earlier]).map(until).filter(|until| *until >= start).max().unwrap_or(i64::MIN)
    }
}

impl Span {
    fn resolve<'r>(&self, runs: &'r Runs) -> (&'r Run, &'r Binding) {
        let run = runs.at(self.run);
        (run, &run.bindings[self.binding as usize])
    }
}

/// The last span, and those that started with it.
fn latest(spans: &[Span]) -> impl Iterator<Item = &Span> {
    let start = spans.last().map(|span| span.start);
    spans.iter().rev().take_while(move |span| Some(span.start) == start)
}
