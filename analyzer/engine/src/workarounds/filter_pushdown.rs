//! DataFusion 55 pushes a physical filter down by column name. Past a join whose sides both have a `process`,
//! `coalesce(a.process, b.process) = 'pip'` then tests one of them twice, and the answer is wrong.
//!
//! Upstream: apache/datafusion#25296, fixed by pull request 25259.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// A limit stops filter pushdown, and this value cannot be confused with a query's own.
const FENCE: usize = usize::MAX;

/// Runs a rule with a fence above each operator that has two columns of one name.
#[derive(Debug)]
struct Fenced(Rule);

/// DataFusion's physical optimizer rules, with the filter pushdown rules fenced.
pub(crate) fn physical_rules() -> Vec<Rule> {
    let fenced = |rule: Rule| if rule.name().starts_with("FilterPushdown") { Arc::new(Fenced(rule)) } else { rule };
    PhysicalOptimizer::new().rules.into_iter().map(fenced).collect()
}

impl PhysicalOptimizerRule for Fenced {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let fenced = plan.transform_up(|step| {
            let (schema, mut names) = (step.schema(), HashSet::new());
            Ok(match schema.fields().iter().all(|field| names.insert(field.name())) {
                true => Transformed::no(step),
                false => Transformed::yes(Arc::new(LocalLimitExec::new(step, FENCE)) as _),
            })
        });
        let unfenced = self.0.optimize(fenced.data()?, config)?.transform_up(|step| {
            Ok(match step.downcast_ref::<LocalLimitExec>().filter(|limit| limit.fetch() == FENCE) {
                Some(fence) => Transformed::yes(fence.input().clone()),
                None => Transformed::no(step),
            })
        });
        unfenced.data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}
