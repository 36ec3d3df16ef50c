//! What queries may use. DataFusion counts the memory of sorts, aggregates and joins; in a server, the rest is bounded here.

mod batch_guard;
mod function_output;
mod logical_plan;
mod syntax_tree;

use std::any::Any;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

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

use crate::batches::{self, Rows};
use crate::error::Result;
use crate::events_table::Buckets;
use crate::options::Options;
use crate::pinned::{Pinned, parquet_table};
use crate::sync::locked;
use crate::workarounds::memory_pools::SplitPool;
pub(crate) use function_output::begin_step;
pub(crate) use syntax_tree::check_statement;

/// The most that one step of a guest's query may make of one batch.
const STEP_BYTES: usize = 256 << 20;
/// A join may repeat one row this often, so with the bytes above it sets the widest row.
const GUEST_BATCH_ROWS: usize = 2048;
/// How many times its memory an allowance may have on disk.
const DISK_FOR_MEMORY: u64 = 8;
const MIN_DISK_BYTES: u64 = 256 << 20;
const SPILLED_GROUP_BYTES: usize = 16 << 20;
/// A sort merges so many of its spilled files at once, and holds a batch or two of each.
const MERGED_FILES: usize = 32;

/// Memory and temporary disk, for all the engines that are given it.
#[derive(Clone)]
pub struct ResourcePool {
    user: User,
    runtime: Arc<RuntimeEnv>,
    /// For what is materialized.
    kept: Arc<dyn MemoryPool>,
    kept_on_disk: Arc<dyn MemoryPool>,
}

#[derive(Clone, Copy, PartialEq)]
enum User {
    /// It has the process to itself.
    Command,
    /// A command whose queries go to a cluster, which cannot read its temporary files.
    ClusterClient,
    /// The operator's own SQL, in a server.
    Rules,
    /// Whoever is signed in.
    Guest,
}

/// Whatever must last for as long as some tables are read.
#[derive(Default)]
pub(crate) struct Held(Mutex<Vec<Box<dyn Any + Send>>>);

impl Held {
    pub(crate) fn add(&self, thing: impl Any + Send) {
        locked(&self.0).push(Box::new(thing));
    }
}

impl ResourcePool {
    /// For SQL that anyone who is signed in may have written.
    pub fn for_untrusted_users(memory_bytes: usize) -> Result<Self> {
        Self::new(User::Guest, memory_bytes)
    }

    /// For the detections that a server runs.
    pub fn for_detections(memory_bytes: usize) -> Result<Self> {
        Self::new(User::Rules, memory_bytes)
    }

    pub(crate) fn for_command(options: &Options) -> Result<Self> {
        Self::new(if options.cluster.is_some() { User::ClusterClient } else { User::Command }, options.memory_bytes)
    }

    fn new(user: User, memory_bytes: usize) -> Result<Self> {
        let disk_bytes = (memory_bytes as u64).saturating_mul(DISK_FOR_MEMORY).max(MIN_DISK_BYTES);
        let pool = TrackConsumersPool::new(SplitPool::new(memory_bytes, user == User::Guest), NonZeroUsize::MIN);
        let mut runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool))
            .with_max_spill_merge_fan_in(MERGED_FILES)
            .with_object_store_registry(Arc::new(Buckets::default()));
        let (kept, kept_on_disk) = match user {
            User::Command => (memory_bytes, usize::MAX / 2),
            User::ClusterClient => (usize::MAX / 2, 0),
            User::Rules | User::Guest => {
                runtime = runtime.with_max_temp_directory_size(disk_bytes / 2);
                (memory_bytes / 2, disk_bytes as usize / 2)
            }
        };
        let [kept, kept_on_disk] = [kept, kept_on_disk].map(|bytes| Arc::new(GreedyMemoryPool::new(bytes)));
        Ok(Self { user, runtime: runtime.build_arc()?, kept, kept_on_disk })
    }

    pub(crate) fn runtime(&self) -> Arc<RuntimeEnv> {
        self.runtime.clone()
    }

    pub(crate) fn is_guests(&self) -> bool {
        self.user == User::Guest
    }

    pub(crate) fn restrict(&self, state: &mut SessionState) -> Result<()> {
        if self.is_guests() {
            let settings = state.config_mut().options_mut();
            settings.set("datafusion.execution.batch_size", &GUEST_BATCH_ROWS.to_string())?;
            // It sets aside room for as many groups as LIMIT names, before it has seen one.
            settings.optimizer.enable_topk_aggregation = false;
            function_output::restrict(state)?;
        }
        Ok(())
    }

    pub(crate) fn check_plan(&self, plan: &LogicalPlan) -> Result<()> {
        logical_plan::check_plan(plan, self.is_guests())
    }

    pub(crate) fn guard(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(if self.is_guests() { batch_guard::around_each(plan)? } else { plan })
    }

    /// Makes a table of `rows`: in memory if there is room, and otherwise in a temporary file.
    pub(crate) async fn keep(&self, mut rows: Rows, held: &Held) -> Result<Arc<dyn TableProvider>> {
        let (schema, mut batches) = (rows.schema(), Vec::new());
        let room = MemoryConsumer::new("a materialized table").register(&self.kept);
        while let Some(batch) = rows.try_next().await? {
            let batch = batches::compacted(batch);
            let bytes = batch
                .columns()
                .iter()
                .map(|it| it.to_data().get_slice_memory_size().unwrap_or(0) + batches::viewed_bytes(it));
            let fits = room.try_grow(bytes.sum()).is_ok();
            batches.push(batch);
            if !fits {
                let first = futures::stream::iter(batches.into_iter().map(Ok));
                return self.spill(schema, futures::StreamExt::chain(first, rows), held).await;
            }
        }
        held.add(room);
        Ok(Arc::new(MemTable::try_new(schema, vec![batches])?))
    }

    async fn spill(
        &self,
        schema: arrow::datatypes::SchemaRef,
        mut rows: impl futures::Stream<Item = Result<arrow::array::RecordBatch, DataFusionError>> + Unpin,
        held: &Held,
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
        let room = MemoryConsumer::new("a materialized table on disk").register(&self.kept_on_disk);
        while let Some(batch) = rows.try_next().await? {
            writer.write(&batch)?;
            room.try_resize(writer.bytes_written())?;
        }
        writer.close()?;
        let table = parquet_table([pinned.path()], schema)?;
        held.add((pinned, name, room));
        Ok(table)
    }
}
