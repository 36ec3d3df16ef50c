//! Changes to a plan without which a cluster would give another answer, or be sent too much.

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

/// Those to which a row with NULL is as no row.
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
    plan.transform_up(only_what_is_read).data()?.transform_up(outer_join_in_one_task).data()
}

/// DataFusion 55 leaves a window's FILTER out when it serialises a plan.
fn filter_into_argument(expression: Expr) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(mut window) = expression else { return Ok(Transformed::no(expression)) };
    let Some(filter) = window.params.filter.take() else { return Ok(Transformed::no(Expr::WindowFunction(window))) };
    match window.params.args.first_mut().filter(|_| IGNORING_NULLS.contains(&window.fun.name())) {
        Some(first) => *first = when(*filter, first.clone()).end()?,
        None => return plan_err!("a cluster cannot run {} with both FILTER and OVER", window.fun.name()),
    }
    Ok(Transformed::yes(Expr::WindowFunction(window)))
}

/// A table in memory would be sent with all its columns.
fn only_what_is_read(step: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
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

/// A join that gives its unmatched rows once all its partitions have ended, which tasks that run apart never learn.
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
    // The steps above count on the partitions that it had.
    Ok(Transformed::yes(match partitioning {
        Partitioning::Hash(..) => Arc::new(RepartitionExec::try_new(whole, partitioning)?),
        _ => whole,
    }))
}
