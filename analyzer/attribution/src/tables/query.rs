//! The questions that the tables answer.

use std::collections::HashSet;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use tollbook_ledger::Result;

use super::RunTables;
use super::columns::{self, Extent, RUNS, numbers_in};
use super::file::bounds;
use super::lookup::Wanted;
use crate::attribution::Attribution;
use crate::names::{EventKeys, NameKind};
use crate::run::Run;
use crate::spans::Spans;

impl RunTables {
    /// Loads the runs that these events name, or that were bound to their names at their times.
    pub fn attribution_for<'e>(
        &self,
        events: impl IntoIterator<Item = impl Into<EventKeys<'e>>>,
    ) -> Result<Attribution> {
        let mut loaded = self.recent.clone();
        if !self.parts.is_empty() {
            let (mut wanted, mut ids) = (Wanted::default(), Vec::new());
            for event in events.into_iter().map(Into::into) {
                for (kind, name) in NameKind::ALL.into_iter().zip(event.names) {
                    name.into_iter().for_each(|name| wanted.add(kind, name, (event.time, event.time)));
                }
                ids.extend(event.run_id.or(event.names[NameKind::ProxyUser as usize]));
            }
            self.load_bound(&mut loaded, wanted)?;
            self.load_ids(&mut loaded, ids)?;
        }
        Ok(loaded)
    }

    /// Loads the runs with these ids, for [`Attribution::run`].
    pub fn with_ids<'i>(&self, ids: impl IntoIterator<Item = &'i str>) -> Result<Attribution> {
        let mut loaded = self.recent.clone();
        self.load_ids(&mut loaded, ids).map(|()| loaded)
    }

    /// The run with this id.
    pub fn run(&self, id: &str) -> Result<Option<Run>> {
        Ok(self.with_ids([id])?.run(id).cloned())
    }

    /// The `seq`s of a run's records, and of those that its conversations wrote while it held them.
    pub fn seqs_with_conversations(&self, id: &str) -> Result<Vec<u64>> {
        let Some(run) = self.run(id)? else { return Ok(Vec::new()) };
        let (loaded, mut seqs) = (self.with_ids(run.conversations())?, Vec::from_iter(run.seqs()));
        for inner in run.conversations().filter_map(|id| loaded.run(id)) {
            seqs.extend(inner.steps.iter().filter(|step| run.holds(&inner.id, step.time)).map(|step| step.seq));
        }
        Ok(seqs)
    }

    /// The `seq`s of the conversations' run records whose holder the records from `seq` on may have changed.
    pub fn conversation_seqs_since(&self, seq: u64) -> Result<Vec<u64>> {
        let mut ids = HashSet::new();
        self.each_run_since(seq, |run| ids.extend(run.conversations().map(str::to_owned)))?;
        let loaded = self.with_ids(ids.iter().map(String::as_str))?;
        Ok(ids.iter().filter_map(|id| loaded.run(id)).flat_map(Run::seqs).collect())
    }

    /// Visits each run that has a record from `seq` on.
    pub fn each_run_since(&self, seq: u64, visit: impl FnMut(&Run)) -> Result<()> {
        self.each_run(Extent::LastSeq, &[(seq.try_into().unwrap_or(i64::MAX), i64::MAX)], visit)
    }

    /// Visits each run that has a misdated record which was sealed at or after `time`, in nanoseconds.
    pub fn each_run_misdated_since(&self, time: i64, visit: impl FnMut(&Run)) -> Result<()> {
        self.each_run(Extent::LastMisdated, &[(time.max(0), i64::MAX)], visit)
    }

    /// The time of the earliest event within `times` whose run or phase the records from `seq` on may have changed.
    pub fn first_change(&self, seq: u64, times: (i64, i64)) -> Option<i64> {
        let later = self.changes.iter().rev().take_while(|(end, _)| *end > seq);
        later.filter_map(|(_, changed)| changed.first_within(times)).min()
    }

    /// A `seq` from which no record has changed the run or phase of any event within `times`.
    pub fn settled_at(&self, times: (i64, i64)) -> u64 {
        self.changes.iter().rfind(|(_, changed)| changed.overlaps(times)).map_or(0, |(end, _)| *end)
    }

    /// How many runs there are.
    pub fn run_count(&self) -> usize {
        self.recent.runs.declared as usize
    }

    /// The rows of `declared_runs` for these ids, and for the runs that were under way in any of `spans`, in nanoseconds.
    pub fn declared_rows(&self, ids: &[&str], spans: &[(i64, i64)]) -> Result<RecordBatch> {
        let (spans, schema) = (Spans::from_iter(spans.iter().copied()), columns::declared(&[]).schema());
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let (mut batches, mut numbers) = (Vec::new(), Vec::new());
        // Nearly all are under way, and reading their columns is far cheaper than loading them.
        self.each_stored(Extent::UnderWay, &spans, |piece, rows| {
            numbers.extend(rows.iter().map(|row| (piece * self.limits.part_runs + row) as u32));
            self.parts[piece].runs.read(0, &names, Some(rows)).map(|batch| batches.push(batch))
        })?;
        let stored = batches.iter().flat_map(|batch| batch["run_id"].as_string_view().iter().flatten());
        let stored: foldhash::HashSet<&str> = stored.collect();
        let other_ids: Vec<&str> = ids.iter().copied().filter(|id| !stored.contains(id)).collect();
        let loaded = self.with_ids(other_ids.iter().copied())?;
        let mut others: Vec<&Run> = other_ids.iter().filter_map(|id| loaded.run(id)).collect();
        others.extend(self.changed_runs().into_iter().filter(|run| spans.overlaps(run.under_way())));
        numbers.extend(others.iter().map(|run| run.number));
        batches.push(columns::declared(&others));

        let mut order = Vec::from_iter(0..numbers.len() as u32);
        order.sort_by_key(|row| numbers[*row as usize]);
        order.dedup_by_key(|row| numbers[*row as usize]);
        let rows = concat_batches(&schema, &batches).and_then(|all| take_record_batch(&all, &UInt32Array::from(order)));
        rows.map_err(|cause| RUNS.unsound(cause))
    }

    /// `declared_runs` is read in this many pieces: one for each part, and a last one with the runs that have changed since.
    pub fn piece_count(&self) -> usize {
        self.parts.len() + 1
    }

    /// Bounds on a time column of `declared_runs` within a piece, if any are known.
    pub fn piece_bounds(&self, piece: usize, column: &str) -> Option<(i64, i64)> {
        bounds(self.parts.get(piece)?.runs.groups().ok()?.first()?, column)
    }

    /// These columns of one piece of `declared_runs`.
    pub fn piece(&self, piece: usize, columns: &[&str]) -> Result<RecordBatch> {
        let changed = self.changed_runs();
        let rows = match self.parts.get(piece) {
            Some(part) => {
                let batch = part.runs.read(0, columns, None)?;
                let (mut is_current, size) = (vec![true; batch.num_rows()], self.limits.part_runs);
                for number in changed.iter().map(|run| run.number as usize).filter(|number| number / size == piece) {
                    is_current.get_mut(number % size).into_iter().for_each(|row| *row = false);
                }
                filter_record_batch(&batch, &BooleanArray::from(is_current))
            }
            None => {
                let batch = columns::declared(&changed);
                let indexes = columns.iter().map(|name| batch.schema_ref().index_of(name));
                indexes.collect::<Result<Vec<_>, _>>().and_then(|indexes| batch.project(&indexes))
            }
        };
        rows.map_err(|cause| RUNS.unsound(cause))
    }

    /// The runs that differ from their rows or have none, by number.
    pub(super) fn changed_runs(&self) -> Vec<&Run> {
        let mut changed: Vec<&Run> = self.recent.runs.iter().filter(|run| run.is_changed).collect();
        changed.sort_unstable_by_key(|run| run.number);
        changed
    }

    fn each_run(&self, extent: Extent, spans: &[(i64, i64)], mut visit: impl FnMut(&Run)) -> Result<()> {
        let spans = Spans::from_iter(spans.iter().copied());
        self.each_stored(extent, &spans, |piece, rows| {
            self.parts[piece].runs_at(rows).map(|runs| runs.iter().for_each(&mut visit))
        })?;
        self.changed_runs().into_iter().filter(|run| spans.overlaps(extent.of(run))).for_each(visit);
        Ok(())
    }

    /// Visits each part that has unchanged runs whose `extent` overlaps `spans`, with their rows.
    fn each_stored(
        &self,
        extent: Extent,
        spans: &Spans,
        mut visit: impl FnMut(usize, &[usize]) -> Result<()>,
    ) -> Result<()> {
        let [first, last] = extent.columns();
        let changed: HashSet<usize> = self.changed_runs().iter().map(|run| run.number as usize).collect();
        for (piece, part) in self.parts.iter().enumerate().filter(|_| spans.iter().next().is_some()) {
            let hull = self.piece_bounds(piece, first).zip(self.piece_bounds(piece, last));
            if hull.is_none_or(|(firsts, lasts)| spans.overlaps((firsts.0, lasts.1))) {
                let batch = part.runs.read(0, &[first, last], None)?;
                let extents = numbers_in(&batch, first).iter().zip(numbers_in(&batch, last)).enumerate();
                let rows = extents.filter(|(_, (first, last))| spans.overlaps((**first, **last))).map(|(row, _)| row);
                let rows: Vec<_> =
                    rows.filter(|row| !changed.contains(&(piece * self.limits.part_runs + row))).collect();
                if !rows.is_empty() {
                    visit(piece, &rows)?;
                }
            }
        }
        Ok(())
    }
}
