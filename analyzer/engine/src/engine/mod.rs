//! The entry point for all SQL. Queries can only read, and only Tollbook's tables.

mod derived;
mod overlay;
pub mod prepared;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::execution::context::{SQLOptions, SessionContext};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionConfig};
use datafusion::sql::parser::Statement;
use datafusion_proto::bytes::{logical_plan_from_bytes, logical_plan_to_bytes};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tollbook_policy::History;
use tollbook_schemas::closest;
use tollbook_schemas::policy::Policy;

use crate::error::{Error, Result};
use crate::events_table::EventsTable;
use crate::held_open_files::parquet_table;
use crate::limits::{self, KeepAlive, ResourcePool};
use crate::options::Options;
use crate::races::{self, MaybeRace};
use crate::statement::{Parameters, Parsed, Stage};
use crate::store::Store;
use crate::sync::locked;
use crate::tables::{self, TableDescription};
use crate::views::{self, View};
use crate::workarounds::{filter_pushdown, hash_join_memory, memory_pools, nested_loop_rerun};
use crate::{batches, cluster, rollups};

/// Up to this size, all threads share a join's smaller side. Partitioning it would also partition the events, and count their
/// text many times against the memory limit.
const SHARED_JOIN_BYTES: usize = 512 << 20;

const UNBOUND_EVENT: &str = "SELECT seq FROM events WHERE unbound_address IS NOT NULL LIMIT 1";

/// SQL over a ledger as of one checkpoint.
pub struct Engine {
    store: Store,
    options: Options,
    pool: ResourcePool,
    base: SessionState,
    views: &'static [Arc<View>],
    /// Each table is built when a query first names it.
    tables: Mutex<HashMap<String, Arc<dyn TableProvider>>>,
    events: Mutex<Option<Arc<EventsTable>>>,
    /// Tables to use in place of running the materialized parts with these names.
    stage_overrides: Mutex<HashMap<String, Arc<dyn TableProvider>>>,
    /// The memory reservations and temporary files behind `tables`.
    keep_alive: Arc<KeepAlive>,
    /// If set, each stage is serialised and parsed back instead of being run.
    is_dry_run: bool,
    /// Whether `events` is the store's own, and not derived from it.
    has_own_events: bool,
    has_reached_cluster: tokio::sync::OnceCell<()>,
}

/// A query's result, in memory or in a temporary file.
pub struct Materialized<'e> {
    engine: &'e Engine,
    scan: DataFrame,
}

impl Materialized<'_> {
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
        Self::with_history(store.history()?.clone(), pool, store, options)
    }

    /// An engine over the same data, in which `policy_decision` uses `policy` instead of the ledger's policies.
    pub fn with_policy(&self, policy: Policy) -> Result<Self> {
        Self::with_history(History::only(policy).into(), self.pool.clone(), self.store.clone(), self.options.clone())
    }

    fn with_history(history: Arc<History>, pool: ResourcePool, store: Store, options: Options) -> Result<Self> {
        let mut config = SessionConfig::new().with_information_schema(true);
        let settings = config.options_mut();
        settings.execution.time_zone = Some("UTC".into());
        settings.sql_parser.collect_spans = true;
        // Snapshots have none, and deep verification would not vouch for one.
        settings.execution.parquet.enable_page_index = false;
        settings.optimizer.hash_join_single_partition_threshold = SHARED_JOIN_BYTES;
        memory_pools::one_batch_per_spill_file(settings)?;
        let runtime = pool.runtime();
        let mut base = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_physical_optimizer_rules(filter_pushdown::physical_rules())
            .build();
        tollbook_functions::register(&mut base, history)?;
        pool.restrict(&mut base)?;
        let (tables, events, stage_overrides, keep_alive) = Default::default();
        Ok(Self {
            store,
            options,
            pool,
            base,
            views: views::shipped()?,
            tables,
            events,
            stage_overrides,
            keep_alive,
            is_dry_run: false,
            has_own_events: true,
            has_reached_cluster: Default::default(),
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
        locked(&self.tables).insert(name.into(), Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
        Ok(())
    }

    /// Runs a query once, and lets later ones use its result as a table.
    pub async fn define_from_query(&self, name: &str, sql: &str, parameters: &Parameters) -> Result<()> {
        let table = self.materialize(self.keep_with_engine(self.frame(sql, parameters).await?)).await?;
        locked(&self.tables).insert(name.into(), table);
        Ok(())
    }

    /// Runs a query once, for a caller that reads its rows more than once.
    pub async fn run_once(&self, sql: &str, parameters: &Parameters) -> Result<Materialized<'_>> {
        let frame = self.frame(sql, parameters).await?;
        // The result lasts as long as the session that made it.
        let session = SessionContext::from(frame.clone().into_parts().0);
        Ok(Materialized { engine: self, scan: session.read_table(self.materialize(frame).await?)? })
    }

    /// Checks that every stage of a query can be serialised for a cluster, without running it.
    pub async fn check_portable(mut self, sql: &str, parameters: &Parameters) -> Result<()> {
        self.is_dry_run = true;
        for (name, schema) in tables::base_schemas() {
            locked(&self.tables).insert(name.into(), placeholder_table(schema)?);
        }
        self.materialize(self.frame(sql, parameters).await?).await.map(drop)
    }

    fn frame<'a>(&'a self, sql: &'a str, parameters: &'a Parameters) -> BoxFuture<'a, Result<DataFrame>> {
        Box::pin(async move {
            let (mut parsed, session) = (Parsed::new(sql, parameters)?, self.session());
            limits::check_statement(&parsed.statement, &parsed.materialized)?;
            self.run_stages(&session, parsed.take_stages()).await?;
            self.plan(&session, parsed.statement).await
        })
    }

    async fn run_stages(&self, session: &SessionContext, stages: Vec<Stage>) -> Result<()> {
        for stage in stages {
            let given = locked(&self.stage_overrides).get(&stage.name).cloned();
            let table = match given {
                Some(table) => table,
                None => self.materialize(self.plan(session, stage.statement).await?).await?,
            };
            session.deregister_table(stage.name.as_str())?;
            session.register_table(stage.name.as_str(), table)?;
        }
        Ok(())
    }

    async fn plan(&self, session: &SessionContext, statement: Statement) -> Result<DataFrame> {
        if !matches!(&statement, Statement::Statement(_) | Statement::Explain(_)) {
            return Err(read_only());
        }
        limits::check_statement(&statement, &[])?;
        let base_tables = tables::base_schemas().into_iter().map(|(name, _)| name);
        let known: Vec<&str> = base_tables.chain(self.views.iter().map(|view| view.name.as_str())).collect();
        let mentioned = session.state().resolve_table_references(&statement)?;
        let lists_tables = mentioned.iter().any(|table| table.schema() == Some("information_schema"));
        let defined: Vec<String> = locked(&self.tables).keys().cloned().collect();
        for name in known.iter().copied().chain(defined.iter().map(String::as_str)) {
            if (lists_tables || mentioned.iter().any(|table| table.table() == name)) && !session.table_exist(name)? {
                session.register_table(name, self.table(name).await?)?;
            }
        }
        let plan = session.state().statement_to_plan(statement).await.map_err(|error| {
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
        Ok(DataFrame::new(session.state(), plan))
    }

    async fn execute(&self, frame: DataFrame) -> Result<SendableRecordBatchStream> {
        if let Some(scheduler) = &self.options.cluster {
            self.has_reached_cluster.get_or_try_init(|| cluster::check(scheduler)).await?;
            if let Some(rows) = cluster::execute(scheduler, &frame).await? {
                return Ok(rows);
            }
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

    async fn materialize(&self, frame: DataFrame) -> Result<Arc<dyn TableProvider>> {
        if self.is_dry_run {
            let (context, plan) = (frame.task_ctx(), frame.into_optimized_plan()?);
            logical_plan_from_bytes(&logical_plan_to_bytes(&plan)?, &context)?;
            return placeholder_table(plan.schema().inner().clone());
        }
        let keep_alive = keep_alive_of(&frame);
        let run = |frame: DataFrame| async { self.pool.materialize(self.execute(frame).await?, &keep_alive).await };
        match run(frame.clone()).await {
            Err(error) if Error::is_out_of_resources(&error) && !self.pool.is_untrusted() => {
                run(hash_join_memory::with_merge_joins(frame)).await
            }
            table => table,
        }
    }

    async fn table(&self, name: &str) -> Result<Arc<dyn TableProvider>> {
        if let Some(table) = locked(&self.tables).get(name) {
            return Ok(table.clone());
        }
        let table = match self.views.iter().find(|view| view.name == name) {
            Some(rollup) if rollup.is_rollup => Box::pin(self.rollup(rollup)).await?,
            Some(view) => {
                let (none, mut sql) = (Parameters::new(), &view.sql);
                if let Some(shortcut) = view.shortcut.as_ref().filter(|_| !self.is_dry_run)
                    && !self.has_rows(&shortcut.unless).await?
                {
                    sql = &shortcut.sql;
                }
                let frame = self.keep_with_engine(self.frame(sql, &none).await?);
                if view.materialize { self.materialize(frame).await? } else { frame.into_view() }
            }
            None if name == "events" => {
                let read = |store: &Store| EventsTable::new(store, &self.options, &self.session());
                let events = Arc::new(match read(&self.store) {
                    Err(error) if error.is_race() && self.store.members().count() == 1 => {
                        races::retry(|_| read(&Store::latest(self.store.ledger().dir())?))?
                    }
                    events => events?,
                });
                self.keep_alive.add(events.clone());
                locked(&self.events).insert(events).provider.clone()
            }
            None => tables::build(name, &self.store, &self.options)?,
        };
        locked(&self.tables).insert(name.into(), table.clone());
        Ok(table)
    }

    /// A rollup by run is computed from `attributed_events` wherever that could differ from `events`.
    async fn rollup(&self, rollup: &View) -> Result<Arc<dyn TableProvider>> {
        self.table("events").await?;
        let may_move = rollup.mentions("client") && !self.is_dry_run && self.has_rows(UNBOUND_EVENT).await?;
        let own = locked(&self.events).clone().filter(|_| !may_move && self.has_own_events);
        if let Some(events) = own
            && let Some(stored) = rollups::stored::table(rollup, &events, &self.session()).await?
        {
            return Ok(stored);
        }
        let sql = match may_move {
            true => format!("WITH events AS (SELECT * FROM attributed_events) SELECT * FROM ({}\n)", rollup.sql),
            false => rollup.sql.clone(),
        };
        self.materialize(self.keep_with_engine(self.frame(&sql, &Parameters::new()).await?)).await
    }

    /// Restricts `declared_runs` to these ids, and the runs that held an address in any of `spans`.
    pub fn restrict_runs(&self, ids: &[&str], spans: &[(i64, i64)]) -> Result<()> {
        let schema = tables::schema_of(tables::DECLARED_RUNS)?;
        self.define(tables::DECLARED_RUNS, self.store.declared_runs_of(&schema, ids, spans)?)
    }

    /// Each query has a catalog of its own, so that what one materializes is not seen by the next.
    fn session(&self) -> SessionContext {
        let config = self.base.config().clone().with_create_default_catalog_and_schema(true);
        let config = config.with_extension(Arc::new(KeepAlive::default()));
        let catalogs = Arc::new(datafusion::catalog::MemoryCatalogProviderList::new());
        SessionStateBuilder::new_from_existing(self.base.clone())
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

fn keep_alive_of(frame: &DataFrame) -> Arc<KeepAlive> {
    frame.task_ctx().session_config().get_extension().unwrap_or_default()
}

fn read_only() -> Error {
    Error::Invalid("Tollbook's SQL only reads: use SELECT, WITH, EXPLAIN, DESCRIBE or SHOW".into())
}
