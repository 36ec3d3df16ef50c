//! A rollup's query, planned once and run over any number of sets of events.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::context::SessionContext;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionConfig;
use futures::FutureExt;
use tollbook_ledger::Hash;
use tollbook_parquet::Layout;
use tollbook_schemas::TableFile;

use crate::error::{Error, Result};
use crate::rows::{FILTERED_COLUMN, SCHEMA};
use crate::statement::{Parameters, Parsed};
use crate::sync::{get_or_try_init, locked};
use crate::views::{self, View};
use crate::workarounds::{filter_pushdown, leaf_pushdown};

/// Raise this whenever a function that a rollup calls, Tollbook's or DataFusion's, changes its results.
const FUNCTIONS_VERSION: u32 = 1;

static STATE: OnceLock<SessionState> = OnceLock::new();
/// By name and query.
static PLANNED: LazyLock<Mutex<HashMap<[String; 2], Arc<Rollup>>>> = LazyLock::new(Mutex::default);

pub(crate) struct Rollup {
    pub name: String,
    /// A hash of all that decides its rows, other than the events.
    pub version: String,
    pub layout: Arc<Layout>,
    plan: LogicalPlan,
    /// A query that finds all its rows stored does not need this.
    optimized: OnceLock<LogicalPlan>,
}

/// The table `events` of a rollup's query. Each run gives it its rows, as an [`Input`] in the session.
#[derive(Debug)]
struct Events;

/// Events, with at least the columns that the rollups read.
pub(super) struct Input {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Rollup {
    pub(crate) fn all() -> Result<Vec<Arc<Self>>> {
        views::shipped()?.iter().filter(|view| view.is_rollup).map(|view| Self::of(view)).collect()
    }

    pub(crate) fn of(view: &View) -> Result<Arc<Self>> {
        let key = [view.name.clone(), view.sql.trim().to_owned()];
        if let Some(known) = locked(&PLANNED).get(&key) {
            return Ok(known.clone());
        }
        let (state, statement) = (state()?, Parsed::new(&view.sql, &Parameters::new())?.statement);
        let plan = state.statement_to_plan(statement).now_or_never();
        let plan = plan.ok_or_else(|| internal_datafusion_err!("planning a rollup had to wait"))??;
        // The types of the columns are known only once the operands have been coerced.
        let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| ())?;
        let fields =
            plan.schema().fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = Schema::new(fields.collect::<Vec<_>>());
        let types: Vec<String> = schema.fields().iter().map(|field| field.data_type().to_string()).collect();
        let definition = serde_json::json!([FUNCTIONS_VERSION, key[1], types]).to_string();
        let rollup = Self {
            name: view.name.clone(),
            version: Hash::of(definition.as_bytes()).to_hex()[..16].into(),
            layout: Layout::new(schema.into(), &[FILTERED_COLUMN])?,
            plan,
            optimized: OnceLock::new(),
        };
        Ok(locked(&PLANNED).entry(key).or_insert(rollup.into()).clone())
    }

    /// The one of a snapshot file's `rollups` that holds this version's rows.
    pub(crate) fn file_among<'f>(&self, files: &'f [TableFile]) -> Option<&'f TableFile> {
        files.iter().find(|file| file.table == self.name && file.version == self.version)
    }

    /// The places of the columns of `events` that it reads.
    pub(super) fn columns(&self) -> Result<BTreeSet<usize>> {
        let mut columns = BTreeSet::new();
        self.optimized()?.apply_with_subqueries(|step| {
            if let LogicalPlan::TableScan(scan) = step {
                columns.extend(scan.projected_schema.fields().iter().filter_map(|it| SCHEMA.index_of(it.name()).ok()));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(columns)
    }

    pub(super) async fn run(&self, input: &Arc<Input>) -> Result<Vec<RecordBatch>> {
        let mut state = state()?.clone();
        state.config_mut().set_extension(input.clone());
        let plan = state.query_planner().create_physical_plan(self.optimized()?, &state).await?;
        let in_layout = |batch: RecordBatch| {
            let schema = &self.layout.schema;
            let columns = batch.columns().iter().zip(schema.fields()).map(|(it, field)| cast(it, field.data_type()));
            Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
        };
        collect(plan, state.task_ctx()).await?.into_iter().map(in_layout).collect()
    }

    fn optimized(&self) -> Result<&LogicalPlan> {
        get_or_try_init(&self.optimized, || Ok::<_, Error>(state()?.optimize(&self.plan)?))
    }
}

fn state() -> Result<&'static SessionState> {
    get_or_try_init(&STATE, || {
        // With one partition, the same events in the same order give the same rows.
        let mut config = SessionConfig::new().with_target_partitions(1);
        config.options_mut().execution.time_zone = Some("UTC".into());
        leaf_pushdown::disable(config.options_mut());
        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_default_features()
            .with_physical_optimizer_rules(filter_pushdown::physical_rules())
            .build();
        tollbook_functions::register(&mut state, Default::default())?;
        // Their results do not depend on the events alone.
        let consulting = state.scalar_functions().iter().filter(|(_, it)| tollbook_functions::has_context(it));
        let consulting: Vec<String> = consulting.map(|(name, _)| name.clone()).collect();
        for name in
            consulting.iter().map(String::as_str).chain(["now", "current_date", "current_time", "random", "uuid"])
        {
            state.deregister_udf(name)?;
        }
        let session = SessionContext::from(state);
        session.register_table("events", Arc::new(Events))?;
        Ok(session.state())
    })
}

#[async_trait::async_trait]
impl TableProvider for Events {
    fn schema(&self) -> SchemaRef {
        SCHEMA.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let input = state.config().get_extension::<Input>().ok_or_else(|| internal_datafusion_err!("no events"))?;
        let wanted = projection.cloned().unwrap_or_else(|| (0..SCHEMA.fields().len()).collect());
        let places = wanted.into_iter().map(|column| input.schema.index_of(SCHEMA.field(column).name()));
        let (batches, places) = (std::slice::from_ref(&input.batches), places.collect::<Result<_, _>>()?);
        Ok(MemorySourceConfig::try_new_exec(batches, input.schema.clone(), Some(places))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(header: &str, sql: &str) -> Result<Arc<Rollup>> {
        let (mut view, sql) = crate::sql_file::split::<View>(&format!("/*\n{header}\n*/\n{sql}")).unwrap();
        view.sql = sql;
        Rollup::of(&view)
    }

    #[test]
    fn a_version_changes_with_the_query_and_not_with_its_description() {
        let version = |header, sql| planned(header, sql).unwrap().version.clone();
        let first = version("about = 'a'", "SELECT count(*) AS n FROM events");
        assert_eq!(first, version("about = 'b'\ncolumns.n = 'c'", "SELECT count(*) AS n FROM events"));
        assert_ne!(first, version("about = 'a'", "SELECT count(host) AS n FROM events"));
    }

    #[test]
    fn a_query_of_anything_but_the_events_is_refused() {
        for sql in ["SELECT * FROM runs", "SELECT now() FROM events", "SELECT random() FROM events"] {
            assert!(planned("about = 'a'", sql).is_err(), "{sql}");
        }
    }
}
