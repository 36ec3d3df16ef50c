//! The rows of `declared_runs`, and what detection needs to know of the runs.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use jiff::Timestamp;
use serde::Serialize;
use tollbook_attribution::{Run, Runs, Unpacker};
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Bind, RunAttributes};

use crate::batches;
use crate::error::Result;
use crate::store::Store;

/// What the run records and supersessions from some `seq` on have changed.
pub struct RunChanges {
    /// In nanoseconds, the earliest time of an event whose run or phase may have changed.
    pub moved_from: Option<i64>,
    /// The runs whose rows in `declared_runs` may differ in more than `ip_until`.
    pub run_ids: Vec<String>,
    pub has_supersession: bool,
}

impl Store {
    pub(crate) fn all_declared_runs(&self, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let runs = self.attribution()?.runs();
        self.in_parallel(|| runs.batches(|chunk| rows_of_runs(schema, runs, chunk)))
    }

    /// The rows of `declared_runs` for these ids, and for the runs that held an address in any of `spans`, in nanoseconds.
    pub(crate) fn declared_runs_of(
        &self,
        schema: &SchemaRef,
        ids: &[&str],
        spans: &[(i64, i64)],
    ) -> Result<RecordBatch> {
        let all = self.attribution()?.runs();
        let under_way = spans.iter().flat_map(|(first, last)| {
            let is_over = |run: &Run| run.ended().or(all.address_lost(run)).is_some_and(|end| nanos(end) < *first);
            all.between(*first, *last).filter(move |run| !is_over(run))
        });
        let mut runs: Vec<_> = ids.iter().filter_map(|id| all.get(id)).chain(under_way).collect();
        // Runs unpack fastest in the order of their records.
        runs.sort_by_key(|run| (run.seqs().next(), run.id()));
        runs.dedup_by_key(|run| run.id());
        rows_of_runs(schema, all, runs)
    }

    /// What this ledger's records from `seq` on have changed.
    pub fn run_changes_since(&self, seq: u64) -> Result<RunChanges> {
        let context = self.context()?;
        let (runs, moved_from) = (context.attribution.runs(), context.unaffected_before(seq));
        let changed = runs.between(moved_from, i64::MAX).filter(|run| run.seqs().any(|own| own >= seq));
        Ok(RunChanges {
            moved_from: (moved_from < i64::MAX).then_some(moved_from),
            run_ids: changed.flat_map(|run| runs.part_of(run).into_iter().chain([run.id()])).map(Into::into).collect(),
            has_supersession: context.supersessions.iter().any(|(own, _)| *own >= seq),
        })
    }
}

/// The rows of `declared_runs` for the runs in `some`, which belong to `all`.
fn rows_of_runs<'r>(schema: &SchemaRef, all: &'r Runs, some: impl IntoIterator<Item = &'r Run>) -> Result<RecordBatch> {
    /// A struct and not a JSON value, because there may be millions of runs.
    #[derive(Serialize)]
    struct Row<'r> {
        run_id: &'r str,
        started: Option<Timestamp>,
        ended: Option<Timestamp>,
        ip_until: Option<Timestamp>,
        part_of: Option<&'r str>,
        #[serde(flatten)]
        bind: Option<Bind>,
        #[serde(flatten)]
        attributes: RunAttributes,
    }
    let mut unpacker = Unpacker::default();
    let row = |run: &'r Run| {
        let (mut attributes, ended) = (unpacker.unpack(&run.attributes), run.ended());
        let ip_until = ended.into_iter().chain(all.address_lost(run)).min();
        let part_of = all.part_of(run);
        Row {
            run_id: run.id(),
            started: run.started(),
            ended,
            ip_until,
            part_of,
            bind: attributes.bind.take(),
            attributes,
        }
    };
    let rows: Vec<Row> = some.into_iter().map(row).collect();
    batches::serialize(schema.clone(), &rows).map(batches::compacted)
}
