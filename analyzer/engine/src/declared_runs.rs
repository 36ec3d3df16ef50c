//! The table `declared_runs`, and what detection needs to know of the runs.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, TimestampNanosecondArray};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema, ScalarValue, Statistics, project_schema};
use datafusion::datasource::TableType;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::error::Result as SqlResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::pruning::{PruningPredicateBuilder, PruningStatistics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use tollbook_attribution::RunTables;
use tollbook_parquet::damage::external;

use crate::batches::Rows;
use crate::error::{Error, Result};
use crate::store::Store;

/// A guess at the size of a value, for choosing the smaller side of a join.
const BYTES_PER_VALUE: usize = 24;

/// What the run records and supersessions from some `seq` on have changed.
pub struct RunChanges {
    /// In nanoseconds, the earliest time of an event whose run or phase may have changed.
    pub moved_from: Option<i64>,
    /// The runs whose rows in `declared_runs` may differ in more than `ip_until`.
    pub run_ids: Vec<String>,
    pub has_supersession: bool,
}

/// Reads only the runs that a filter names by id, or else the pieces of the table that its times allow.
pub(crate) struct DeclaredRuns {
    pub runs: Arc<RunTables>,
    pub schema: SchemaRef,
    /// Whether the rows must travel inside the plan, to a cluster.
    pub is_sent: bool,
}

/// Reads one piece at a time in each partition.
#[derive(Clone)]
struct Scan {
    runs: Arc<RunTables>,
    schema: SchemaRef,
    partitions: Vec<Vec<usize>>,
}

impl Store {
    /// The rows of `declared_runs` for these ids, and for the runs that were under way in any of `spans`, in nanoseconds.
    pub(crate) fn declared_runs_of(
        &self,
        schema: &SchemaRef,
        ids: &[&str],
        spans: &[(i64, i64)],
    ) -> Result<RecordBatch> {
        Ok(self.ask_runs(|runs| runs.declared_rows(ids, spans))?.with_schema(schema.clone())?)
    }

    /// What this ledger's records from `seq` on have changed.
    pub fn run_changes_since(&self, seq: u64) -> Result<RunChanges> {
        let (runs, mut moved_from, mut run_ids) = (self.own_runs()?, None, BTreeSet::new());
        runs.each_run_since(seq, |run| {
            moved_from = run.affects_from(seq).into_iter().chain(moved_from).min();
            run_ids.extend(run.part_of.iter().cloned().chain([run.id().to_owned()]));
        })?;
        let has_supersession = runs.has_supersession_since(seq);
        Ok(RunChanges { moved_from, run_ids: run_ids.into_iter().collect(), has_supersession })
    }
}

#[async_trait::async_trait]
impl TableProvider for DeclaredRuns {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> SqlResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> SqlResult<Arc<dyn ExecutionPlan>> {
        let (schema, all) = (self.schema(), DFSchema::try_from(self.schema())?);
        let filter = conjunction(filters.to_vec()).and_then(|filter| state.create_physical_expr(filter, &all).ok());
        if let Some(ids) = filter.as_ref().and_then(wanted_ids) {
            let rows = self.runs.declared_rows(&Vec::from_iter(ids.iter().map(String::as_str)), &[]).map_err(failed)?;
            return MemTable::try_new(schema, vec![vec![rows]])?.scan(state, projection, &[], None).await;
        }
        let wanted =
            filter.and_then(|it| PruningPredicateBuilder::new().with_file_schema(schema.clone()).try_build(it).ok());
        let is_wanted = wanted.map(|wanted| wanted.prune(self)).transpose()?;
        let pieces = (0..self.runs.piece_count()).filter(|piece| is_wanted.as_ref().is_none_or(|flags| flags[*piece]));
        let pieces: Vec<usize> = pieces.collect();
        let partitions = pieces.chunks(pieces.len().div_ceil(state.config().target_partitions()).max(1));
        let partitions = if pieces.is_empty() { vec![Vec::new()] } else { partitions.map(<[_]>::to_vec).collect() };
        let scan = Scan { runs: self.runs.clone(), schema: project_schema(&schema, projection)?, partitions };
        if self.is_sent {
            let rows = pieces.into_iter().map(|piece| scan.read(piece).map(crate::batches::compacted));
            return MemTable::try_new(scan.schema.clone(), vec![rows.collect::<SqlResult<_>>()?])?
                .scan(state, None, &[], None)
                .await;
        }
        Ok(DataSourceExec::from_data_source(scan))
    }
}

/// The ids to which a filter restricts `run_id`, if it does.
fn wanted_ids(filter: &Arc<dyn PhysicalExpr>) -> Option<Vec<String>> {
    let is_list_of_ids = |it: &LiteralGuarantee| it.column.name() == "run_id" && it.guarantee == Guarantee::In;
    let listed = LiteralGuarantee::analyze(filter).into_iter().find(is_list_of_ids)?;
    Some(listed.literals.iter().filter_map(|id| Some(id.try_as_str()??.to_owned())).collect())
}

fn failed(cause: tollbook_ledger::Error) -> datafusion::error::DataFusionError {
    external(Error::from(cause))
}

impl DeclaredRuns {
    fn bounds(&self, column: &Column, end: fn((i64, i64)) -> i64) -> Option<ArrayRef> {
        let is_time = self.schema().field_with_name(column.name()).ok()?.data_type().is_temporal();
        let values = (0..self.runs.piece_count()).map(|piece| self.runs.piece_bounds(piece, column.name()).map(end));
        is_time.then(|| Arc::new(TimestampNanosecondArray::from_iter(values).with_timezone("UTC")) as _)
    }
}

impl PruningStatistics for DeclaredRuns {
    fn num_containers(&self) -> usize {
        self.runs.piece_count()
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |(least, _)| least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |(_, greatest)| greatest)
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

impl Scan {
    fn read(&self, piece: usize) -> SqlResult<RecordBatch> {
        let columns: Vec<&str> = self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        self.runs.piece(piece, &columns).map_err(failed)
    }
}

impl DataSource for Scan {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> SqlResult<Rows> {
        let scan = self.clone();
        let batches = self.partitions[partition].clone().into_iter().map(move |piece| scan.read(piece));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches))))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema.clone())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> SqlResult<Arc<Statistics>> {
        let pieces = partition.map_or_else(|| self.partitions.concat().len(), |it| self.partitions[it].len());
        let rows = (self.runs.run_count() * pieces).div_ceil(self.runs.piece_count());
        let bytes = Precision::Inexact(rows * self.schema.fields().len() * BYTES_PER_VALUE);
        Ok(Statistics::new_unknown(&self.schema)
            .with_num_rows(Precision::Inexact(rows))
            .with_total_byte_size(bytes)
            .into())
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> SqlResult<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> SqlResult<TreeNodeRecursion>,
    ) -> SqlResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

impl fmt::Debug for DeclaredRuns {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("declared_runs")
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "declared_runs, {} of {} pieces", self.partitions.concat().len(), self.runs.piece_count())
    }
}
