//! In a single memory pool, a sort takes all the memory and then fails, because spilling and merging need more. So each
//! kind of consumer has a pool of its own.
//!
//! Upstream: apache/datafusion#10073 and #12136. The deadlock below is #24883, fixed by pull request 24891.

use std::fmt;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation};

/// Separate pools, each sized from `sql.memory`.
#[derive(Debug)]
pub(crate) struct SplitPool {
    /// All of `sql.memory`, for sorts and aggregates, which can spill.
    spilling: GreedyMemoryPool,
    /// All of `sql.memory`, for consumers that cannot spill, such as hash joins.
    fixed: GreedyMemoryPool,
    /// Half of `sql.memory`, for batches queued between threads. Each refused batch costs a spill file.
    queued: GreedyMemoryPool,
    /// Merges, without a limit. They hold little, but DataFusion counts a shared buffer once for each batch, and a refused
    /// merge cannot spill.
    merging: GreedyMemoryPool,
    /// A refusal tells a sort to spill. Below this size it has nothing to spill and would fail, so it is not refused.
    floor: usize,
    /// Whether merges count as `fixed`. This is for untrusted SQL, which could make a batch of any size.
    refuses_merges: bool,
}

/// A repartition in DataFusion 55 can deadlock with two spill files open, so close each file after its first batch.
pub(crate) fn one_batch_per_spill_file(settings: &mut ConfigOptions) -> Result<()> {
    settings.set("datafusion.execution.max_spill_file_size_bytes", "1")
}

impl SplitPool {
    pub(crate) fn new(bytes: usize, refuses_merges: bool) -> Self {
        let [spilling, fixed, queued, merging] = [bytes, bytes, bytes / 2, usize::MAX / 2].map(GreedyMemoryPool::new);
        Self { spilling, fixed, queued, merging, floor: bytes / 32, refuses_merges }
    }

    fn part(&self, reservation: &MemoryReservation) -> &GreedyMemoryPool {
        match reservation.consumer() {
            consumer if !self.refuses_merges && is_merge(consumer) => &self.merging,
            consumer if !consumer.can_spill() => &self.fixed,
            consumer if consumer.name().starts_with("RepartitionExec") => &self.queued,
            _ => &self.spilling,
        }
    }
}

fn is_merge(consumer: &MemoryConsumer) -> bool {
    ["ExternalSorterMerge", "SortPreservingMergeExec"].iter().any(|name| consumer.name().starts_with(name))
}

impl MemoryPool for SplitPool {
    fn name(&self) -> &str {
        "split"
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.part(reservation).grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.part(reservation).shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if reservation.consumer().can_spill() && reservation.size() < self.floor {
            self.grow(reservation, additional);
            return Ok(());
        }
        self.part(reservation).try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.spilling.reserved() + self.fixed.reserved() + self.queued.reserved() + self.merging.reserved()
    }
}

impl fmt::Display for SplitPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for what can spill, {} for queues, and {} for the rest", self.spilling, self.queued, self.fixed)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, RecordBatch};
    use datafusion::datasource::memory::MemorySourceConfig;
    use datafusion::execution::TaskContext;
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::physical_plan::repartition::RepartitionExec;
    use datafusion::physical_plan::{Partitioning, collect};
    use datafusion::prelude::SessionConfig;

    use super::*;

    #[test]
    fn a_sort_that_has_all_it_may_leaves_room_for_its_merge_for_another_sort_to_start_and_for_queues() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SplitPool::new(100, true));
        let [sort, merge, other] =
            [true, false, true].map(|spills| MemoryConsumer::new("").with_can_spill(spills).register(&pool));
        let granted = [(&sort, 100), (&sort, 1), (&merge, 100), (&merge, 1), (&other, 10), (&other, 1)]
            .map(|(it, more)| it.try_grow(more).is_ok());
        assert_eq!(granted, [true, false, true, false, true, false]);
        let queue = MemoryConsumer::new("RepartitionExec[0]").with_can_spill(true).register(&pool);
        assert_eq!([25, 25, 1].map(|more| queue.try_grow(more).is_ok()), [true, true, false]);
    }

    #[test]
    fn only_an_untrusted_merge_is_refused_or_takes_room_from_a_join() {
        let granted = [true, false].map(|refuses_merges| {
            let pool: Arc<dyn MemoryPool> = Arc::new(SplitPool::new(100, refuses_merges));
            let [merge, join] =
                ["ExternalSorterMerge[0]", "HashJoinInput"].map(|name| MemoryConsumer::new(name).register(&pool));
            [(&merge, 60), (&merge, 60), (&join, 60), (&join, 60)].map(|(it, more)| it.try_grow(more).is_ok())
        });
        assert_eq!(granted, [[true, false, false, false], [true, true, true, false]]);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
    async fn a_repartition_that_spills_from_several_threads_comes_to_an_end() {
        let mut config = SessionConfig::new().with_batch_size(1000);
        one_batch_per_spill_file(config.options_mut()).unwrap();
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1, 1.0).build_arc().unwrap();
        let context = Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime));
        let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..1000)) as _)]).unwrap();
        for _ in 0..20 {
            let source = MemorySourceConfig::try_new_exec(&vec![vec![batch.clone(); 50]; 4], batch.schema(), None);
            let plan = RepartitionExec::try_new(source.unwrap(), Partitioning::RoundRobinBatch(2)).unwrap();
            let rows = collect(Arc::new(plan), context.clone());
            let batches = tokio::time::timeout(std::time::Duration::from_secs(60), rows).await.expect("a deadlock");
            assert_eq!(batches.unwrap().iter().map(RecordBatch::num_rows).sum::<usize>(), 200_000);
        }
    }
}
