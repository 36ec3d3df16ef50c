//! The runs that were bound to one name over time.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::names::BoundName;
use crate::runs::{Binding, Run, Runs, Takeover, text_of};

/// The runs that were bound to one name on one node, in order of their start.
#[derive(Clone)]
pub(crate) struct NameHistory {
    /// The name as the first run spelled it.
    pub name: Arc<BoundName>,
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
    pub(crate) fn new(name: Arc<BoundName>) -> Self {
        Self { name, spans: SmallVec::new() }
    }

    pub(crate) fn node(&self) -> Option<&str> {
        self.name.node.as_ref().map(text_of)
    }

    pub(crate) fn add(&mut self, runs: &mut Runs, run: u32, start: i64, name: Arc<BoundName>) {
        let (earlier, at) = match self.spans.last() {
            Some(last) if last.start < start => (self.spans.len(), self.spans.len()),
            _ => (self.spans.partition_point(|it| it.start < start), self.count_through(start)),
        };
        for span in latest(&self.spans[..earlier]) {
            runs.take_over(span.run, span.binding, Takeover { time: start, by: run });
        }
        let next = self.spans.get(at).map(|next| Takeover { time: next.start, by: next.run });
        let binding = runs.add_binding(run, start, name, next);
        let earlier_until = self.overlap(runs, earlier, start);
        self.spans.insert(at, Span { start, earlier_until, run, binding });
        if next.is_some() {
            self.update_overlaps(runs, start);
        }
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
        (run, &run.bindings()[self.binding as usize])
    }
}

/// The last span, and those that started with it.
fn latest(spans: &[Span]) -> impl Iterator<Item = &Span> {
    let start = spans.last().map(|span| span.start);
    spans.iter().rev().take_while(move |span| Some(span.start) == start)
}
