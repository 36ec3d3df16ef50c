//! The limit on a query's memory.

use std::fmt;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation};

/// An allowance each for what can spill to disk, what cannot, and queues. In a shared one a sort takes all there is, and
/// then fails for want of the room that it needs in order to spill.
#[derive(Debug)]
pub(crate) struct SplitPool {
    spilling: GreedyMemoryPool,
    fixed: GreedyMemoryPool,
    /// For batches on their way between threads. Each that is refused takes a file, so a sort must not crowd them out.
    queued: GreedyMemoryPool,
    /// Without a limit. A merge holds rows that its sort was allowed, or a few batches from disk; but DataFusion counts a buffer
    /// once for each batch that shares it, and a merge that is refused cannot spill.
    merging: GreedyMemoryPool,
    /// To refuse a sort tells it to spill. One that holds less than this has nothing to give up, and would fail instead.
    floor: usize,
    /// Counts merges as `fixed` instead, for SQL that could make a batch as large as it likes.
    refuses_merges: bool,
}

/// A repartition in DataFusion 55 can wait for ever once it has two spill files open (apache/datafusion#24883). This closes
/// each with its first batch.
pub(crate) fn spill_batches_apart(settings: &mut ConfigOptions) -> Result<()> {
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
    fn only_a_guests_merge_is_refused_or_takes_room_from_a_join() {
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
        spill_batches_apart(config.options_mut()).unwrap();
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
