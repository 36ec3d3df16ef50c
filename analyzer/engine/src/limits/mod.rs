//! Limits on queries. DataFusion accounts for the memory of sorts, aggregates and joins; these modules bound the rest.

mod batch_guard;
mod function_output;
mod logical_plan;

use std::any::Any;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, TrackConsumersPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tollbook_ledger::Error::Io;
use tollbook_parquet::StoreRegistry;

use crate::batches::{self, Rows};
use crate::empty_plans::EmptyTable;
use crate::error::Result;
use crate::held_open_files::{Pinned, parquet_table};
use crate::options::Options;
use crate::sync::locked;
use crate::workarounds::memory_pools::SplitPool;
pub(crate) use function_output::reset_output_estimate;
pub(crate) use tollbook_statement::check_statement;

/// The most that one operator of an untrusted query may produce from one batch.
const MAX_OPERATOR_BYTES: usize = 256 << 20;
/// A join can repeat one row for a whole batch, so this and the size above limit a row's width.
const UNTRUSTED_BATCH_ROWS: usize = 2048;
/// The limit on temporary disk, as a multiple of the memory limit.
const DISK_FOR_MEMORY: u64 = 8;
const MIN_DISK_BYTES: u64 = 256 << 20;
const SPILLED_GROUP_BYTES: usize = 16 << 20;
/// How many spill files a sort merges at once. It holds a batch or two of each.
const MERGED_FILES: usize = 32;

/// Memory and temporary disk for queries. Clones share the same limits.
#[derive(Clone)]
pub struct ResourcePool {
    workload: Workload,
    runtime: Arc<RuntimeEnv>,
    /// The memory for materialized tables.
    table_memory: Arc<dyn MemoryPool>,
    table_disk: Arc<dyn MemoryPool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    /// A command, which has the process to itself.
    Command,
    /// A command whose queries go to a cluster, which cannot read its temporary files.
    ClusterClient,
    /// The operator's detection rules, in a server.
    Detections,
    /// SQL from anyone who is signed in to a server.
    Untrusted,
}

/// Owns the reservations and temporary files that tables need while they are read.
#[derive(Default)]
pub(crate) struct KeepAlive(Mutex<Vec<Box<dyn Any + Send>>>);

impl KeepAlive {
    pub(crate) fn add(&self, thing: impl Any + Send) {
        locked(&self.0).push(Box::new(thing));
    }
}

impl ResourcePool {
    /// A pool for SQL from the console and from SQL clients, which gets every check in this module.
    pub fn for_untrusted_users(memory_bytes: usize) -> Result<Self> {
        Self::new(Workload::Untrusted, memory_bytes)
    }

    /// A pool for the detections that a server runs.
    pub fn for_detections(memory_bytes: usize) -> Result<Self> {
        Self::new(Workload::Detections, memory_bytes)
    }

    pub(crate) fn for_command(options: &Options) -> Result<Self> {
        Self::new(
            if options.cluster.is_some() { Workload::ClusterClient } else { Workload::Command },
            options.memory_bytes,
        )
    }

    fn new(workload: Workload, memory_bytes: usize) -> Result<Self> {
        let disk_bytes = (memory_bytes as u64).saturating_mul(DISK_FOR_MEMORY).max(MIN_DISK_BYTES);
        let pool =
            TrackConsumersPool::new(SplitPool::new(memory_bytes, workload == Workload::Untrusted), NonZeroUsize::MIN);
        let mut runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool))
            .with_max_spill_merge_fan_in(MERGED_FILES)
            .with_object_store_registry(Arc::new(StoreRegistry::default()));
        let (table_memory, table_disk) = match workload {
            Workload::Command => (memory_bytes, usize::MAX / 2),
            Workload::ClusterClient => (usize::MAX / 2, 0),
            Workload::Detections | Workload::Untrusted => {
                runtime = runtime.with_max_temp_directory_size(disk_bytes / 2);
                (memory_bytes / 2, disk_bytes as usize / 2)
            }
        };
        let [table_memory, table_disk] = [table_memory, table_disk].map(|bytes| Arc::new(GreedyMemoryPool::new(bytes)));
        Ok(Self { workload, runtime: runtime.build_arc()?, table_memory, table_disk })
    }

    pub(crate) fn runtime(&self) -> Arc<RuntimeEnv> {
        self.runtime.clone()
    }

    pub(crate) fn is_untrusted(&self) -> bool {
        self.workload == Workload::Untrusted
    }

    pub(crate) fn restrict(&self, state: &mut SessionState) -> Result<()> {
        if self.is_untrusted() {
            let settings = state.config_mut().options_mut();
            settings.set("datafusion.execution.batch_size", &UNTRUSTED_BATCH_ROWS.to_string())?;
            // Top-k aggregation allocates as many groups as LIMIT names, before it has seen a row.
            settings.optimizer.enable_topk_aggregation = false;
            function_output::restrict(state)?;
        }
        Ok(())
    }

    pub(crate) fn check_plan(&self, plan: &LogicalPlan) -> Result<()> {
        logical_plan::check_plan(plan, self.is_untrusted())
    }

    pub(crate) fn guard(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(if self.is_untrusted() { batch_guard::around_each(plan)? } else { plan })
    }

    /// Makes a table of `rows`: in memory if there is room and they take at most `max_bytes`, and otherwise in a temporary file.
    pub(crate) async fn materialize(
        &self,
        mut rows: Rows,
        max_bytes: usize,
        keep_alive: &KeepAlive,
    ) -> Result<Arc<dyn TableProvider>> {
        let (schema, mut batches) = (rows.schema(), Vec::new());
        let reservation = MemoryConsumer::new("a materialized table").register(&self.table_memory);
        while let Some(batch) = rows.try_next().await? {
            let batch = batches::compacted(batch);
            let bytes = batch
                .columns()
                .iter()
                .map(|it| it.to_data().get_slice_memory_size().unwrap_or(0) + batches::held_text_bytes(it));
            let fits = reservation.try_grow(bytes.sum()).is_ok()
                && (reservation.size() <= max_bytes || self.workload == Workload::ClusterClient);
            batches.push(batch);
            if !fits {
                let first = futures::stream::iter(batches.into_iter().map(Ok));
                return self.spill(schema, futures::StreamExt::chain(first, rows), keep_alive).await;
            }
        }
        keep_alive.add(reservation);
        self.in_memory(schema, batches)
    }

    /// A table of rows that are already in memory.
    pub(crate) fn in_memory(&self, schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Arc<dyn TableProvider>> {
        // An empty relation in a plan for a cluster would lose its columns.
        if batches.iter().all(|batch| batch.num_rows() == 0) && self.workload != Workload::ClusterClient {
            return Ok(Arc::new(EmptyTable::new(schema)?));
        }
        Ok(Arc::new(MemTable::try_new(schema, vec![batches])?))
    }

    async fn spill(
        &self,
        schema: SchemaRef,
        mut rows: impl futures::Stream<Item = Result<RecordBatch, DataFusionError>> + Unpin,
        keep_alive: &KeepAlive,
    ) -> Result<Arc<dyn TableProvider>> {
        let file = tempfile::NamedTempFile::with_prefix("tollbook-");
        let file = file.map_err(|cause| Io { action: "create a file in", path: std::env::temp_dir(), cause })?;
        let (pinned, (file, name)) = (Pinned::open(file.path())?, file.into_parts());
        let name = Some(name).filter(|_| !pinned.outlives_removal());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_max_row_group_bytes(Some(SPILLED_GROUP_BYTES))
            .set_statistics_enabled(EnabledStatistics::None);
        let mut writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.build()))?;
        let reservation = MemoryConsumer::new("a materialized table on disk").register(&self.table_disk);
        while let Some(batch) = rows.try_next().await? {
            writer.write(&batch)?;
            reservation.try_resize(writer.bytes_written())?;
        }
        writer.close()?;
        let table = parquet_table([pinned.path()], schema)?;
        keep_alive.add((pinned, name, reservation));
        Ok(table)
    }
}
