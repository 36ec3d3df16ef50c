//! The entry point for all SQL. Queries can only read, and only Tollbook's tables.

mod baselines;
mod derived;
mod indicators;
mod overlay;
pub mod prepared;
mod resolve;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::context::{SQLOptions, SessionContext};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionConfig};
use datafusion::sql::parser::Statement;
use datafusion_proto::bytes::{logical_plan_from_bytes, logical_plan_to_bytes};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tollbook_functions::Context;
use tollbook_policy::History;
use tollbook_schemas::closest;
use tollbook_schemas::policy::Policy;

use crate::error::{Error, Result};
use crate::events_table::EventsTable;
use crate::held_open_files::parquet_table;
use crate::limits::{self, KeepAlive, ResourcePool};
use crate::options::Options;
use crate::statement::{Parameters, Parsed, Stage, replace_json_operators};
use crate::store::Store;
use crate::sync::locked;
use crate::tables::{self, TableDescription};
use crate::views::{self, View};
use crate::workarounds::{filter_pushdown, hash_join_memory, leaf_pushdown, memory_pools, nested_loop_rerun};
use crate::{batches, cluster, empty_plans};
pub use baselines::Baselines;
pub use derived::Part;
use derived::Source;

/// Up to this size, all threads share a join's smaller side. Partitioning it would also partition the events, and count their
/// text many times against the memory limit.
const SHARED_JOIN_BYTES: usize = 512 << 20;

/// A larger result of [`Engine::run_once`] goes to a temporary file. It is only ever read from start to end.
const MAX_RESULT_BYTES: usize = 32 << 20;

type Table = Arc<dyn TableProvider>;

/// SQL over a ledger as of one checkpoint. Clones share their tables.
#[derive(Clone)]
pub struct Engine {
    store: Arc<Store>,
    options: Options,
    pool: ResourcePool,
    base: Arc<SessionState>,
    /// A later view hides an earlier one of its name.
    views: Arc<[Arc<View>]>,
    source: Arc<Source>,
    /// Each table is built when a query first names it.
    tables: Arc<Mutex<HashMap<String, Arc<OnceCell<Table>>>>>,
    events: Arc<Mutex<Option<Arc<EventsTable>>>>,
    /// Whether `attributed_events` could differ from `events`.
    may_reattribute: Arc<OnceCell<bool>>,
    baselines: Arc<OnceLock<Arc<Baselines>>>,
    /// The memory reservations and temporary files behind `tables`.
    keep_alive: Arc<KeepAlive>,
    /// If set, each stage is serialised and parsed back instead of being run.
    is_dry_run: bool,
    /// Whether queries get one pass of the optimizer. More seldom change a rule's plan, and take longer than most of its queries.
    optimizes_once: bool,
    has_reached_cluster: Arc<OnceCell<()>>,
}

/// A query's result, in memory or in a temporary file.
pub struct Materialized {
    engine: Engine,
    scan: DataFrame,
}

impl Materialized {
    /// The result's columns.
    pub fn schema(&self) -> SchemaRef {
        self.scan.schema().inner().clone()
    }

    /// Reads the result from its start.
    pub async fn rows(&self) -> Result<SendableRecordBatchStream> {
        self.engine.execute(self.scan.clone()).await
    }
}

impl Engine {
    /// An engine for a command, with a resource pool of its own.
    pub fn new(store: Store, options: Options) -> Result<Self> {
        let pool = ResourcePool::for_command(&options)?;
        Self::with_pool(pool, store, options)
    }

    /// An engine that shares `pool` with others. `options.memory_bytes` is ignored.
    pub fn with_pool(pool: ResourcePool, store: Store, options: Options) -> Result<Self> {
        Self::with_history(store.history()?.clone(), pool, store.into(), options)
    }

    /// An engine over another store, with this one's options and resource pool.
    pub fn with_store(&self, store: Store) -> Result<Self> {
        Self::with_pool(self.pool.clone(), store, self.options.clone())
    }

    /// An engine over the same data, in which `policy_decision` uses `policy` instead of the ledger's policies.
    pub fn with_policy(&self, policy: Policy) -> Result<Self> {
        Self::with_history(History::only(policy).into(), self.pool.clone(), self.store.clone(), self.options.clone())
    }

    fn with_history(history: Arc<History>, pool: ResourcePool, store: Arc<Store>, options: Options) -> Result<Self> {
        let mut config = SessionConfig::new().with_information_schema(true);
        let settings = config.options_mut();
        settings.execution.time_zone = Some("UTC".into());
        settings.sql_parser.collect_spans = true;
        // Snapshots have none, and deep verification would not vouch for one.
        settings.execution.parquet.enable_page_index = false;
        settings.optimizer.hash_join_single_partition_threshold = SHARED_JOIN_BYTES;
        leaf_pushdown::disable(settings);
        memory_pools::one_batch_per_spill_file(settings)?;
        let runtime = pool.runtime();
        let mut base = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_physical_optimizer_rules(filter_pushdown::physical_rules())
            .build();
        tollbook_functions::register(&mut base, Context { history, lists: options.lists.clone() })?;
        pool.restrict(&mut base)?;
        let (tables, events, may_reattribute, baselines, keep_alive, has_reached_cluster) = Default::default();
        Ok(Self {
            store,
            options,
            pool,
            base: base.into(),
            views: views::shipped()?.into(),
            source: Source::Store.into(),
            tables,
            events,
            may_reattribute,
            baselines,
            keep_alive,
            is_dry_run: false,
            optimizes_once: false,
            has_reached_cluster,
        })
    }

    /// The ledgers that it reads.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The first record of the first ledger that its tables may lack.
    pub fn first_unread_seq(&self) -> u64 {
        self.options.tail_end.unwrap_or(self.store.ledger().record_count())
    }

    /// Warnings about how `events` was read. Empty until a query has used that table.
    pub fn warnings(&self) -> Vec<String> {
        locked(&self.events).as_ref().map_or(Vec::new(), |events| events.warnings.clone())
    }

    /// Runs one query, with `parameters` as the values of its `$name` placeholders.
    pub async fn query(&self, sql: &str, parameters: &Parameters) -> Result<SendableRecordBatchStream> {
        self.execute(self.frame(sql, parameters).await?).await
    }

    /// Collects a small result. `T`'s fields are named after the columns.
    pub async fn rows<T: DeserializeOwned>(&self, sql: &str, parameters: &Parameters) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each_row(sql, parameters, |row| rows.push(row)).await.map(|()| rows)
    }

    /// As [`Self::rows`], for a result of any size.
    pub async fn each_row<T: DeserializeOwned>(
        &self,
        sql: &str,
        parameters: &Parameters,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        let mut batches = self.query(sql, parameters).await?;
        while let Some(batch) = batches.try_next().await? {
            batches::deserialize(&batch)?.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Whether a query returns any row.
    pub async fn has_rows(&self, sql: &str) -> Result<bool> {
        let batches = self.query(sql, &Parameters::new()).await?;
        batches.try_any(|batch| std::future::ready(batch.num_rows() > 0)).await.map_err(Into::into)
    }

    /// Lets later queries use `rows` as a table.
    pub fn define(&self, name: &str, rows: RecordBatch) -> Result<()> {
        self.define_from_batches(name, rows.schema(), vec![rows])
    }

    /// As [`Self::define`], for any number of batches.
    pub fn define_from_batches(&self, name: &str, schema: SchemaRef, rows: Vec<RecordBatch>) -> Result<()> {
        self.set_table(name, self.pool.in_memory(schema, rows)?);
        Ok(())
    }

    /// Runs a query once, and lets later ones use its result as a table.
    pub async fn define_from_query(&self, name: &str, sql: &str, parameters: &Parameters) -> Result<()> {
        let table = self.materialize(self.keep_with_engine(self.frame(sql, parameters).await?)).await?;
        self.set_table(name, table);
        Ok(())
    }

    /// Runs a query once, for a caller that reads its rows more than once. `name` tells its baselines from other queries'.
    pub async fn run_once(&self, name: &str, sql: &str, parameters: &Parameters) -> Result<Materialized> {
        let frame = self.named_frame(name, sql, parameters).await?;
        // The result lasts as long as the session that made it.
        let session = SessionContext::from(frame.clone().into_parts().0);
        Ok(Materialized {
            engine: self.clone(),
            scan: session.read_table(self.materialize_within(frame, MAX_RESULT_BYTES).await?)?,
        })
    }

    /// An engine whose [`Self::run_once`] runs nothing, and fails unless every stage can be serialised for a cluster.
    pub fn for_checking_portability(mut self) -> Result<Self> {
        self.is_dry_run = true;
        for (name, schema) in tables::base_schemas() {
            self.set_table(name, placeholder_table(schema)?);
        }
        Ok(self)
    }

    fn frame<'a>(&'a self, sql: &'a str, parameters: &'a Parameters) -> BoxFuture<'a, Result<DataFrame>> {
        self.named_frame("", sql, parameters)
    }

    fn named_frame<'a>(
        &'a self,
        name: &'a str,
        sql: &'a str,
        parameters: &'a Parameters,
    ) -> BoxFuture<'a, Result<DataFrame>> {
        Box::pin(async move {
            let (session, statement) = self.start(name, sql, parameters).await?;
            self.plan(&session, statement).await
        })
    }

    /// Runs a query's materialized parts. Returns a session that has them as tables, and the rest of the query.
    async fn start(&self, name: &str, sql: &str, parameters: &Parameters) -> Result<(SessionContext, Statement)> {
        let (mut parsed, session) = (Parsed::new(sql, parameters)?, self.session());
        limits::check_statement(&parsed.statement, &parsed.materialized)?;
        self.run_stages(name, &session, parsed.take_stages()).await?;
        Ok((session, parsed.statement))
    }

    async fn run_stages(&self, query: &str, session: &SessionContext, stages: Vec<Stage>) -> Result<()> {
        for Stage { name, statement } in stages {
            let table = self.run_statement(&format!("{query} {name}"), session, statement).await?;
            session.deregister_table(name.as_str())?;
            session.register_table(name.as_str(), table)?;
        }
        Ok(())
    }

    async fn plan(&self, session: &SessionContext, mut statement: Statement) -> Result<DataFrame> {
        if !matches!(&statement, Statement::Statement(_) | Statement::Explain(_)) {
            return Err(read_only());
        }
        limits::check_statement(&statement, &[])?;
        self.refuse_unremembered_baseline(&statement)?;
        replace_json_operators(&mut statement);
        let mut known: Vec<&str> = self.options.lookups.keys().map(String::as_str).collect();
        known.extend(tables::base_names());
        known.extend(self.views.iter().map(|view| view.name.as_str()));
        let mentioned = self.base.resolve_table_references(&statement)?;
        let lists_tables = mentioned.iter().any(|table| table.schema() == Some("information_schema"));
        let defined = self.defined_names();
        // A rule's own views come first, as another rule may be building the shared ones meanwhile.
        for name in known.iter().rev().copied().chain(defined.iter().map(String::as_str)) {
            if (lists_tables || mentioned.iter().any(|table| table.table() == name)) && !session.table_exist(name)? {
                session.register_table(name, self.table(name).await?)?;
            }
        }
        let mut state = session.state();
        let plan = state.statement_to_plan(statement).await.map_err(|error| {
            let exists = |name: &str| session.table_exist(name).unwrap_or(true) || session.table_function(name).is_ok();
            let is_missing = |name: &&str| !exists(name) && error.to_string().contains("not found");
            let Some(name) = mentioned.iter().map(|table| table.table()).find(is_missing) else { return error.into() };
            let hint =
                closest(name, known.iter().copied()).map_or(String::new(), |it| format!(" (did you mean {it}?)"));
            Error::Invalid(format!("there is no table {name:?}{hint}; there are {}", known.join(", ")))
        })?;
        self.pool.check_plan(&plan)?;
        let reads_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        reads_only.verify_plan(&plan).map_err(|_| read_only())?;
        tollbook_functions::check_constants(&plan, &state)?;
        if self.optimizes_once && !has_subquery(&plan)? {
            state.config_mut().options_mut().optimizer.max_passes = 1;
        }
        Ok(DataFrame::new(state, tollbook_functions::order_severities(plan)?))
    }

    async fn execute(&self, frame: DataFrame) -> Result<SendableRecordBatchStream> {
        if let Some(scheduler) = &self.options.cluster {
            self.has_reached_cluster.get_or_try_init(|| cluster::check(scheduler)).await?;
            if let Some(rows) = cluster::execute(scheduler, &frame).await? {
                return Ok(rows);
            }
        }
        if empty_plans::has_no_rows(frame.logical_plan()) {
            return empty_plans::no_rows_of(frame);
        }
        let context = Arc::new(frame.task_ctx());
        limits::reset_output_estimate();
        let plan = self.pool.guard(nested_loop_rerun::before_nested_loops(frame.create_physical_plan().await?)?)?;
        // Planning treats a deleted file as empty, so check for one now. During execution a deleted file is an error.
        if locked(&self.events).as_ref().is_some_and(|events| !events.is_in_place()) {
            return Err(tollbook_ledger::Error::Changed.into());
        }
        let rows = datafusion::physical_plan::execute_stream(plan, context.clone())?;
        let (schema, needed) = (rows.schema(), (context, self.keep_alive.clone()));
        let rows = rows.inspect(move |_| {
            let _until_the_rows_are_dropped = &needed;
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }

    /// Keeps the frame's materialized tables alive as long as this engine, instead of only as long as the frame's session.
    fn keep_with_engine(&self, frame: DataFrame) -> DataFrame {
        self.keep_alive.add(keep_alive_of(&frame));
        frame
    }

    async fn materialize(&self, frame: DataFrame) -> Result<Table> {
        self.materialize_within(frame, usize::MAX).await
    }

    async fn materialize_within(&self, frame: DataFrame, max_bytes: usize) -> Result<Table> {
        if self.is_dry_run {
            let (context, plan) = (frame.task_ctx(), frame.into_optimized_plan()?);
            logical_plan_from_bytes(&logical_plan_to_bytes(&plan)?, &context)?;
            return placeholder_table(plan.schema().inner().clone());
        }
        let keep_alive = keep_alive_of(&frame);
        let run = |frame: DataFrame| async {
            self.pool.materialize(self.execute(frame).await?, max_bytes, &keep_alive).await
        };
        match run(frame.clone()).await {
            Err(error) if Error::is_out_of_resources(&error) && !self.pool.is_untrusted() => {
                run(hash_join_memory::with_merge_joins(frame)).await
            }
            table => table,
        }
    }

    /// Each query has a catalog of its own, so that what one materializes is not seen by the next.
    fn session(&self) -> SessionContext {
        let config = self.base.config().clone().with_create_default_catalog_and_schema(true);
        let config = config.with_extension(Arc::new(KeepAlive::default()));
        let catalogs = Arc::new(datafusion::catalog::MemoryCatalogProviderList::new());
        SessionStateBuilder::new_from_existing((*self.base).clone())
            .with_config(config)
            .with_catalog_list(catalogs)
            .build()
            .into()
    }

    /// What a table holds, and what each of its columns means.
    pub async fn describe(&self, table: &str) -> Result<TableDescription> {
        tables::find(table)?;
        tables::describe(table, self.columns(table).await?)
    }

    /// The names and types of a table's columns, without running anything.
    pub async fn columns(&self, table: &str) -> Result<Vec<(String, String)>> {
        let view = self.views.iter().find(|view| view.name == table);
        let sql = view.map_or_else(|| format!("SELECT * FROM {table}"), |view| view.sql.clone());
        let frame = self.frame(&sql, &Parameters::new()).await?;
        let fields = frame.schema().fields().iter();
        Ok(fields.map(|field| (field.name().clone(), batches::type_name(field.data_type()))).collect())
    }
}

/// An empty table that a serialised plan can name. Only file-backed tables can be serialised.
fn placeholder_table(schema: SchemaRef) -> Result<Arc<dyn TableProvider>> {
    Ok(parquet_table(["/stand-in.parquet".as_ref()], schema)?)
}

/// A subquery in an expression can need several passes to become a join.
fn has_subquery(plan: &LogicalPlan) -> Result<bool> {
    let stop_at_subquery = |step: &LogicalPlan| step.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop));
    Ok(plan.apply(stop_at_subquery)? == TreeNodeRecursion::Stop)
}

fn keep_alive_of(frame: &DataFrame) -> Arc<KeepAlive> {
    frame.task_ctx().session_config().get_extension().unwrap_or_default()
}

fn read_only() -> Error {
    Error::Invalid("Tollbook's SQL only reads: use SELECT, WITH, EXPLAIN, DESCRIBE or SHOW".into())
}
