//! The one entry point for SQL. It only reads, and only Tollbook's tables.

mod derived;
pub mod prepared;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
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
use tollbook_policy::History;
use tollbook_schemas::closest;
use tollbook_schemas::policy::Policy;

use crate::error::{Error, Result};
use crate::events_table::EventsTable;
use crate::limits::{self, Held, ResourcePool};
use crate::options::Options;
use crate::pinned::parquet_table;
use crate::statement::{Parameters, Parsed, Stage};
use crate::store::Store;
use crate::sync::locked;
use crate::tables::{self, TableDescription, View};
use crate::workarounds::{filter_pushdown, hash_join_memory, memory_pools, nested_loop_rerun};
use crate::{batches, cluster};

/// A join's smaller side is shared by all threads up to this size. To deal it out means dealing out the events too, and
/// counts its text many times against the memory limit.
const SHARED_JOIN_BYTES: usize = 512 << 20;

/// SQL over a ledger as of one checkpoint.
pub struct Engine {
    store: Store,
    options: Options,
    allowance: ResourcePool,
    base: SessionState,
    views: Vec<View>,
    /// Tables are built at first mention, and kept.
    tables: Mutex<HashMap<String, Arc<dyn TableProvider>>>,
    events: Mutex<Option<Arc<EventsTable>>>,
    /// Materialized parts that are not to be run, by name.
    given_stages: Mutex<HashMap<String, Arc<dyn TableProvider>>>,
    /// What those tables need for as long as they are read.
    held: Arc<Held>,
    /// Whether to serialise each stage and read it back, in place of running it.
    rehearses: bool,
    has_reached_cluster: tokio::sync::OnceCell<()>,
}

/// A query's result, in memory or in a temporary file.
pub struct Rereadable<'e> {
    engine: &'e Engine,
    scan: DataFrame,
}

impl Rereadable<'_> {
    pub fn schema(&self) -> SchemaRef {
        self.scan.schema().inner().clone()
    }

    pub async fn rows(&self) -> Result<SendableRecordBatchStream> {
        self.engine.execute(self.scan.clone()).await
    }
}

impl Engine {
    pub fn new(store: Store, options: Options) -> Result<Self> {
        let allowance = ResourcePool::for_command(&options)?;
        Self::with_pool(allowance, store, options)
    }

    /// An engine that shares its memory with others. `options.memory_bytes` is not used.
    pub fn with_pool(allowance: ResourcePool, store: Store, options: Options) -> Result<Self> {
        Self::with_history(store.history()?.clone(), allowance, store, options)
    }

    /// The same data, where `policy_decision` asks `policy` whatever the ledger holds.
    pub fn judging_by(&self, policy: Policy) -> Result<Self> {
        Self::with_history(
            History::only(policy).into(),
            self.allowance.clone(),
            self.store.clone(),
            self.options.clone(),
        )
    }

    fn with_history(history: Arc<History>, allowance: ResourcePool, store: Store, options: Options) -> Result<Self> {
        let mut config = SessionConfig::new().with_information_schema(true);
        let settings = config.options_mut();
        settings.execution.time_zone = Some("UTC".into());
        settings.sql_parser.collect_spans = true;
        // Snapshots have none, and deep verification would not vouch for one.
        settings.execution.parquet.enable_page_index = false;
        settings.optimizer.hash_join_single_partition_threshold = SHARED_JOIN_BYTES;
        memory_pools::spill_batches_apart(settings)?;
        let runtime = allowance.runtime();
        let mut base = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_physical_optimizer_rules(filter_pushdown::physical_rules())
            .build();
        tollbook_functions::register(&mut base, history)?;
        allowance.restrict(&mut base)?;
        let (tables, events, given_stages, held) = Default::default();
        Ok(Self {
            store,
            options,
            allowance,
            base,
            views: tables::views()?,
            tables,
            events,
            given_stages,
            held,
            rehearses: false,
            has_reached_cluster: Default::default(),
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// What the user should know about how `events` was read, once a query has used it.
    pub fn warnings(&self) -> Vec<String> {
        locked(&self.events).as_ref().map_or(Vec::new(), |events| events.warnings.clone())
    }

    pub async fn query(&self, sql: &str, parameters: &Parameters) -> Result<SendableRecordBatchStream> {
        self.execute(self.frame(sql, parameters).await?).await
    }

    /// A small result, each row as a `T` whose fields are named as the columns are.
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

    /// Lets later queries use `rows` as a table.
    pub fn define(&self, name: &str, rows: RecordBatch) -> Result<()> {
        locked(&self.tables).insert(name.into(), Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
        Ok(())
    }

    /// Runs a query once, and lets later ones use its result as a table.
    pub async fn keep(&self, name: &str, sql: &str, parameters: &Parameters) -> Result<()> {
        let table = self.materialize(self.lasting(self.frame(sql, parameters).await?)).await?;
        locked(&self.tables).insert(name.into(), table);
        Ok(())
    }

    /// Runs a query once, for a caller that reads its rows more than once.
    pub async fn rereadable(&self, sql: &str, parameters: &Parameters) -> Result<Rereadable<'_>> {
        let frame = self.frame(sql, parameters).await?;
        // The result lasts as long as the session that made it.
        let session = SessionContext::from(frame.clone().into_parts().0);
        Ok(Rereadable { engine: self, scan: session.read_table(self.materialize(frame).await?)? })
    }

    /// Passes if each stage of a query survives being sent to another machine, as a cluster would send it.
    pub async fn check_portable(mut self, sql: &str, parameters: &Parameters) -> Result<()> {
        self.rehearses = true;
        for (name, schema) in tables::base_schemas() {
            locked(&self.tables).insert(name.into(), stand_in(schema)?);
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
            let given = locked(&self.given_stages).get(&stage.name).cloned();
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
        let known: Vec<&str> = tables::base_schemas()
            .into_iter()
            .map(|(name, _)| name)
            .chain(self.views.iter().map(|view| view.name))
            .collect();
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
            match mentioned
                .iter()
                .map(|table| table.table())
                .find(|name| !exists(name) && error.to_string().contains("not found"))
            {
                Some(name) => {
                    let hint = closest(name, known.iter().copied())
                        .map_or(String::new(), |near| format!(" (did you mean {near}?)"));
                    Error::Invalid(format!("there is no table {name:?}{hint}; there are {}", known.join(", ")))
                }
                None => error.into(),
            }
        })?;
        self.allowance.check_plan(&plan)?;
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
        limits::begin_step();
        let plan =
            self.allowance.guard(nested_loop_rerun::before_nested_loops(frame.create_physical_plan().await?)?)?;
        // Planning reads a file that has gone as empty. From here on one that goes is an error.
        if locked(&self.events).as_ref().is_some_and(|events| !events.is_in_place()) {
            return Err(tollbook_ledger::Error::Changed.into());
        }
        let rows = datafusion::physical_plan::execute_stream(plan, context.clone())?;
        let (schema, needed) = (rows.schema(), (context, self.held.clone()));
        let rows = rows.inspect(move |_| {
            let _until_the_rows_are_dropped = &needed;
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }

    /// Makes what is materialized in the frame's session last as long as this engine, and not only as that session.
    fn lasting(&self, frame: DataFrame) -> DataFrame {
        self.held.add(held_by(&frame));
        frame
    }

    async fn materialize(&self, frame: DataFrame) -> Result<Arc<dyn TableProvider>> {
        if self.rehearses {
            let (context, plan) = (frame.task_ctx(), frame.into_optimized_plan()?);
            logical_plan_from_bytes(&logical_plan_to_bytes(&plan)?, &context)?;
            return stand_in(plan.schema().inner().clone());
        }
        let held = held_by(&frame);
        let run = |frame: DataFrame| async { self.allowance.keep(self.execute(frame).await?, &held).await };
        match run(frame.clone()).await {
            Err(error) if Error::is_out_of_resources(&error) && !self.allowance.is_guests() => {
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
            Some(view) => {
                let none = Parameters::new();
                let frame = self.lasting(self.frame(&view.sql, &none).await?);
                if view.materialize { self.materialize(frame).await? } else { frame.into_view() }
            }
            None if name == "events" => {
                let read = |store| EventsTable::new(store, &self.options, &self.session());
                let events = Arc::new(match read(&self.store) {
                    Err(error) if error.is_race() && self.store.members().count() == 1 => {
                        read(&Store::latest(self.store.ledger().dir())?)?
                    }
                    events => events?,
                });
                self.held.add(events.clone());
                locked(&self.events).insert(events).provider.clone()
            }
            None => {
                let (schema, batches) = tables::build(name, &self.store, &self.options)?;
                Arc::new(MemTable::try_new(schema, vec![batches])?)
            }
        };
        locked(&self.tables).insert(name.into(), table.clone());
        Ok(table)
    }

    /// Each query has a catalog of its own, so that what one materializes is not seen by the next.
    fn session(&self) -> SessionContext {
        let config = self.base.config().clone().with_create_default_catalog_and_schema(true);
        let config = config.with_extension(Arc::new(Held::default()));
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
        let sql = self
            .views
            .iter()
            .find(|view| view.name == table)
            .map_or_else(|| format!("SELECT * FROM {table}"), |view| view.sql.clone());
        let plan: LogicalPlan = self.frame(&sql, &Parameters::new()).await?.into_unoptimized_plan();
        Ok(plan
            .schema()
            .fields()
            .iter()
            .map(|field| (field.name().clone(), batches::type_name(field.data_type())))
            .collect())
    }
}

/// Only a table of files can be named in a serialised plan.
fn stand_in(schema: SchemaRef) -> Result<Arc<dyn TableProvider>> {
    parquet_table(["/stand-in.parquet".as_ref()], schema)
}

fn held_by(frame: &DataFrame) -> Arc<Held> {
    frame.task_ctx().session_config().get_extension().unwrap_or_default()
}

fn read_only() -> Error {
    Error::Invalid("Tollbook's SQL only reads: use SELECT, WITH, EXPLAIN, DESCRIBE or SHOW".into())
}
