//! A guard against a wrong answer. DataFusion 55 moves a filter down a physical plan by its columns' names, so past a join
//! whose sides both have a `process`, `coalesce(a.process, b.process) = 'pip'` comes to test one of them twice.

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

/// No filter is moved past a limit, and no query asks for this one.
const FENCE: usize = usize::MAX;

/// Runs a rule with a fence above each step whose columns' names are ambiguous.
#[derive(Debug)]
struct Fenced(Rule);

/// DataFusion's own, with those that move filters fenced.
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
