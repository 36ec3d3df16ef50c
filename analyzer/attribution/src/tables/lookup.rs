//! Finds runs in the files, by id or by a name that they were bound to.
//!
//! Nothing here is parallel: callers are rayon's workers, and one that waited would start on another caller's large task.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow::array::{Array, AsArray, RecordBatch};
use foldhash::quality::RandomState;
use tollbook_ledger::Result;

use super::columns::{RUNS, numbers_in};
use super::file::{Table, bounds, least_kind};
use super::{Part, RunTables};
use crate::attribution::Attribution;
use crate::names::{BoundName, NameKind};
use crate::run::Run;
use crate::spans::{ALL_TIME, Spans};

/// Instants this close together are looked up as one span.
const MINUTE: i64 = 60_000_000_000;

/// Names, each with the times at which its bindings are wanted.
#[derive(Default)]
pub(super) struct Wanted<'n>(HashMap<(NameKind, &'n str), Vec<(i64, i64)>, RandomState>);

/// A row of `bindings`.
struct Row<'b> {
    kind: NameKind,
    name: &'b str,
    node: Option<&'b str>,
    times: (i64, i64),
    run: usize,
}

impl<'n> Wanted<'n> {
    pub(super) fn add(&mut self, kind: NameKind, name: &'n str, (first, last): (i64, i64)) {
        let spans = self.0.entry((kind, kind.key(name))).or_default();
        match spans.last_mut() {
            Some(near) if first <= near.1.saturating_add(MINUTE) && last >= near.0.saturating_sub(MINUTE) => {
                *near = (near.0.min(first), near.1.max(last));
            }
            _ => spans.push((first, last)),
        }
    }
}

impl RunTables {
    /// Adds the runs with these ids to `loaded`.
    pub(super) fn load_ids<'i>(&self, loaded: &mut Attribution, ids: impl IntoIterator<Item = &'i str>) -> Result<()> {
        let mut missing: HashSet<&str, RandomState> = ids.into_iter().collect();
        missing.retain(|id| loaded.run(id).is_none());
        // Newest first, because most questions are about recent runs.
        for part in self.parts.iter().rev() {
            if missing.is_empty() {
                break;
            }
            let filter = part.runs.filter(0)?;
            if missing.iter().any(|id| filter.check(*id)) {
                let batch = part.runs.read(0, &["run_id"], None)?;
                let ids = batch["run_id"].as_string_view().iter().enumerate();
                let rows: Vec<_> = ids.filter_map(|(row, id)| missing.contains(id?).then_some(row)).collect();
                for run in part.runs_at(&rows)? {
                    missing.remove(run.id());
                    loaded.insert(run);
                }
            }
        }
        Ok(())
    }

    /// Adds the runs that were bound to a wanted name at a wanted time, on any node.
    pub(super) fn load_bound(&self, loaded: &mut Attribution, wanted: Wanted) -> Result<()> {
        let wanted: HashMap<_, Spans, RandomState> =
            wanted.0.into_iter().map(|(key, spans)| (key, spans.into_iter().collect())).collect();
        let (mut found, names) = (BTreeSet::new(), wanted.iter().map(|((kind, name), spans)| (*kind, *name, spans)));
        self.scan_bindings(names.collect(), "last_ns", |row| {
            if wanted.get(&(row.kind, row.name)).is_some_and(|spans| spans.overlaps(row.times)) {
                found.insert(row.run);
            }
        })?;
        self.load_numbers(loaded, found)
    }

    /// Adds, for each name and time, the runs that were the next to be bound to that name on its node.
    pub(super) fn load_successors<'n>(
        &self,
        loaded: &mut Attribution,
        starts: impl Iterator<Item = (&'n BoundName, i64)>,
    ) -> Result<()> {
        /// A time, and the earliest bindings so far that start after it and no later than the next such time.
        struct Gap {
            after: i64,
            next: i64,
            runs: Vec<usize>,
        }
        let mut gaps = HashMap::<_, Vec<Gap>, RandomState>::default();
        for (name, after) in starts {
            let gap = Gap { after, next: i64::MAX, runs: Vec::new() };
            gaps.entry((name.kind, name.key(), name.node.as_deref())).or_default().push(gap);
        }
        let mut places = HashMap::<_, usize, RandomState>::default();
        let (mut lists, mut later) = (Vec::new(), Vec::new());
        for (key, mut list) in gaps {
            list.sort_by_key(|gap| gap.after);
            later.push((key, Spans::from_iter([(list[0].after.saturating_add(1), i64::MAX)])));
            places.insert(key, lists.len());
            lists.push(list);
        }
        let names = later.iter().map(|((kind, name, _), spans)| (*kind, *name, spans));
        self.scan_bindings(names.collect(), "first_ns", |row| {
            let Some(place) = places.get(&(row.kind, row.name, row.node)).copied() else { return };
            let (list, start) = (&mut lists[place], row.times.0);
            let earlier = list.partition_point(|gap| gap.after < start);
            if let Some(gap) = list[..earlier].last_mut().filter(|gap| start <= gap.next) {
                if start < gap.next {
                    (gap.next, gap.runs) = (start, Vec::new());
                }
                gap.runs.push(row.run);
            }
        })?;
        self.load_numbers(loaded, lists.into_iter().flatten().flat_map(|gap| gap.runs).collect())
    }

    /// Visits the rows of each row group that could have one of `names` at one of its times. A row's times are taken to end at
    /// the column `until`.
    fn scan_bindings(
        &self,
        names: Vec<(NameKind, &str, &Spans)>,
        until: &str,
        mut visit: impl FnMut(Row),
    ) -> Result<()> {
        // Conversations are wanted at any time, so they have row groups of their own.
        let (conversations, others): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|it| it.0 == NameKind::Conversation);
        let classes = [others, conversations]
            .map(|names| (names.iter().flat_map(|(.., spans)| spans.iter()).collect::<Spans>(), names));
        for Part { bindings, .. } in
            self.parts.iter().map(AsRef::as_ref).filter(|_| classes.iter().any(|it| !it.1.is_empty()))
        {
            for (index, group) in bindings.groups()?.iter().enumerate() {
                let (all, names) =
                    &classes[usize::from(least_kind(group) == Some(NameKind::Conversation.as_str().as_bytes()))];
                let times =
                    (bounds(group, "first_ns").unwrap_or(ALL_TIME).0, bounds(group, until).unwrap_or(ALL_TIME).1);
                if all.overlaps(times) {
                    let filter = bindings.filter(index)?;
                    if names.iter().any(|(_, name, spans)| spans.overlaps(times) && filter.check(*name)) {
                        rows_of(&read_bindings(bindings, index)?).for_each(&mut visit);
                    }
                }
            }
        }
        Ok(())
    }

    fn load_numbers(&self, loaded: &mut Attribution, numbers: BTreeSet<usize>) -> Result<()> {
        let size = self.limits.part_runs;
        for numbers in Vec::from_iter(numbers).chunk_by(|a, b| a / size == b / size) {
            let part = self.parts.get(numbers[0] / size).ok_or_else(|| RUNS.unsound("it lacks a run"))?;
            let rows: Vec<_> = numbers.iter().map(|number| number % size).collect();
            part.runs_at(&rows)?.into_iter().for_each(|run| loaded.insert(run));
        }
        Ok(())
    }
}

impl Part {
    /// `rows` must ascend.
    pub(super) fn runs_at(&self, rows: &[usize]) -> Result<Vec<Run>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let parse = |json: Option<&str>| match serde_json::from_str::<Run>(json.unwrap_or_default()) {
            Ok(run) if run.steps.is_empty() => Err(RUNS.unsound("a run has no record")),
            parsed => parsed.map_err(|cause| RUNS.unsound(cause)),
        };
        self.runs.read(0, &["state"], Some(rows))?["state"].as_string_view().iter().map(parse).collect()
    }
}

fn read_bindings(table: &Table, group: usize) -> Result<RecordBatch> {
    table.read(group, &["kind", "name", "node", "first_ns", "last_ns", "run_number"], None)
}

fn rows_of(batch: &RecordBatch) -> impl Iterator<Item = Row<'_>> {
    let [kinds, names, nodes] = ["kind", "name", "node"].map(|column| batch[column].as_string_view());
    let [firsts, lasts, runs] = ["first_ns", "last_ns", "run_number"].map(|column| numbers_in(batch, column));
    (0..batch.num_rows()).filter_map(move |row| {
        Some(Row {
            kind: NameKind::parse(kinds.value(row))?,
            name: names.value(row),
            node: nodes.is_valid(row).then(|| nodes.value(row)),
            times: (firsts[row], lasts[row]),
            run: runs[row] as usize,
        })
    })
}
