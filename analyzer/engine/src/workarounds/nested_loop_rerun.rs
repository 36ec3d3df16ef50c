//! When a nested-loop join in DataFusion 55 runs out of memory, it executes its left input again, and a repartition in
//! that input then panics. This turns the second execution into an out-of-memory error.
//!
//! Upstream: apache/datafusion#24676, fixed by pull request 24677.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};

use crate::batches::Rows;

/// Passes its input through, once. The input has one partition.
#[derive(Debug)]
struct ExecuteOnceExec {
    input: Arc<dyn ExecutionPlan>,
    has_run: AtomicBool,
}

pub(crate) fn before_nested_loops(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let guarded = plan.transform_up(|step| {
        let Some(join) = step.downcast_ref::<NestedLoopJoinExec>() else { return Ok(Transformed::no(step)) };
        let inputs = vec![execute_once(join.left().clone()), join.right().clone()];
        replace_children_if_necessary(step, inputs).map(Transformed::yes)
    });
    guarded.data()
}

fn execute_once(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    Arc::new(ExecuteOnceExec { input, has_run: AtomicBool::new(false) })
}

impl DisplayAs for ExecuteOnceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ExecuteOnceExec {
    fn name(&self) -> &str {
        "ExecuteOnceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// A recursive query calls this before each round.
    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(execute_once(children.pop().unwrap_or_else(|| self.input.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<Rows> {
        if self.has_run.swap(true, Ordering::Relaxed) {
            return resources_err!("Failed to allocate memory for one side of a join that has no equality condition");
        }
        self.input.execute(partition, context)
    }
}
