//! Plan rewrites without which a cluster would give a wrong answer, or be sent too much data. Each has an upstream issue,
//! or a test below that fails once DataFusion no longer needs it.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, when};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::expressions::lit;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use crate::batches;

/// Optimizations that break across separate stages. Ballista's own sessions disable them too.
pub(crate) const DISABLED_OPTIMIZATIONS: [&str; 4] = [
    // The scheduler swaps a hash join's sides and repartitions it, which breaks the operators above. It leaves merge joins
    // alone.
    "datafusion.optimizer.prefer_hash_join",
    "datafusion.optimizer.enable_round_robin_repartition",
    "datafusion.optimizer.enable_dynamic_filter_pushdown",
    "datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery",
];

/// Aggregates that ignore NULLs.
const IGNORING_NULLS: [&str; 11] =
    ["avg", "bool_and", "bool_or", "count", "earliest", "latest", "max", "median", "min", "stddev", "sum"];

pub(crate) fn logical(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |step: LogicalPlan| {
        let names = NamePreserver::new(&step);
        step.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(expression.transform_up(filter_into_argument)?.update_data(|rewritten| name.restore(rewritten)))
        })
    };
    plan.transform_up_with_subqueries(rewrite).data()
}

pub(crate) fn physical(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(project_memory_tables).data()?.transform_up(outer_join_in_one_task).data()
}

/// DataFusion 55 drops a window's FILTER when it serialises a plan, so move the filter into the argument.
fn filter_into_argument(expression: Expr) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(mut window) = expression else { return Ok(Transformed::no(expression)) };
    let Some(filter) = window.params.filter.take() else { return Ok(Transformed::no(Expr::WindowFunction(window))) };
    match window.params.args.first_mut().filter(|_| IGNORING_NULLS.contains(&window.fun.name())) {
        Some(first) => *first = when(*filter, first.clone()).end()?,
        None => return plan_err!("a cluster cannot run {} with both FILTER and OVER", window.fun.name()),
    }
    Ok(Transformed::yes(Expr::WindowFunction(window)))
}

/// An in-memory table is serialised with all its columns, so remove those that are not read.
fn project_memory_tables(step: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let table =
        step.downcast_ref::<DataSourceExec>().and_then(|scan| scan.data_source().downcast_ref::<MemorySourceConfig>());
    let Some((table, columns)) = table.and_then(|table| Some((table, table.projection().as_ref()?))) else {
        return Ok(Transformed::no(step));
    };
    let project = |batches: &Vec<_>| {
        batches.iter().map(|batch: &arrow::array::RecordBatch| batch.project(columns).map(batches::compacted)).collect()
    };
    let partitions: Vec<Vec<_>> = table.partitions().iter().map(project).collect::<Result<_, _>>()?;
    let narrow = MemorySourceConfig::try_new(&partitions, step.schema(), None)?.with_limit(step.fetch());
    Ok(Transformed::yes(DataSourceExec::from_data_source(narrow)))
}

/// Whether a join emits its unmatched rows after all its partitions end. Separate tasks cannot know when that is
/// (apache/datafusion-ballista#1055).
pub(crate) fn waits_for_all_partitions(step: &dyn ExecutionPlan) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    let collecting =
        step.downcast_ref::<HashJoinExec>().filter(|it| *it.partition_mode() == PartitionMode::CollectLeft);
    let looping = step.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type);
    let kind = looping.or(collecting.map(HashJoinExec::join_type));
    kind.is_some_and(|kind| !matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark))
}

fn outer_join_in_one_task(step: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let partitioning = step.properties().output_partitioning().clone();
    if !waits_for_all_partitions(step.as_ref()) || partitioning.partition_count() == 1 {
        return Ok(Transformed::no(step));
    }
    let [left, right] = step.children()[..] else { return Ok(Transformed::no(step)) };
    // A shuffle, because the scheduler drops a `CoalescePartitionsExec` that it sees no need for.
    let gathered = RepartitionExec::try_new(right.clone(), Partitioning::Hash(vec![lit(0)], 1))?;
    let whole = replace_children_if_necessary(step.clone(), vec![left.clone(), Arc::new(gathered)])?;
    // The operators above rely on the join's original partitioning.
    Ok(Transformed::yes(match partitioning {
        Partitioning::Hash(..) => Arc::new(RepartitionExec::try_new(whole, partitioning)?),
        _ => whole,
    }))
}

#[cfg(test)]
mod tests {
    use datafusion::physical_plan::collect;
    use datafusion::prelude::SessionContext;
    use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};

    #[tokio::test]
    async fn a_serialised_plan_still_loses_a_windows_filter_and_carries_unread_columns() {
        let session = SessionContext::new();
        session.sql("CREATE TABLE t (n INT, unread TEXT) AS VALUES (1, 'ballast'), (2, 'ballast')").await.unwrap();
        let frame = session.sql("SELECT sum(n) FILTER (WHERE n > 1) OVER () FROM t").await.unwrap();
        let bytes = physical_plan_to_bytes(frame.clone().create_physical_plan().await.unwrap()).unwrap();
        assert!(bytes.windows(7).any(|part| part == b"ballast"));
        let received = physical_plan_from_bytes(&bytes, &session.task_ctx()).unwrap();
        let rows = collect(received, session.task_ctx()).await.unwrap();
        assert_ne!(rows[0].column(0), frame.collect().await.unwrap()[0].column(0));
    }
}
