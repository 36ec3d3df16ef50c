//! Ballista's scheduler rewrites operators as it cuts a plan into stages, and does not check the result. This makes the
//! same cut locally, and checks it. The test fails once the scheduler stops breaking its plans.

use std::sync::Arc;

use ballista_scheduler::planner::{DefaultDistributedPlanner, DistributedPlanner};
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{Distribution, ExecutionPlan, ExecutionPlanProperties};

use super::ballista_plans::waits_for_all_partitions;
use crate::error::{Error, Result};

/// Refuses a plan in which a task would need rows that another task has.
pub(crate) fn check(plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<()> {
    let refusal = |why: &dyn std::fmt::Display| {
        Error::Invalid(format!("a cluster cannot run this query, so leave out --cluster: {why}"))
    };
    let stages = DefaultDistributedPlanner::new().plan_query_stages(&"check".to_owned().into(), plan, options);
    for stage in stages.map_err(|cause| refusal(&cause))? {
        let stage: Arc<dyn ExecutionPlan> = stage;
        if stage.exists(|step| Ok(needs_other_partitions(step)))? {
            return Err(refusal(&"its tasks would each see only a part of the rows that they need"));
        }
    }
    Ok(())
}

fn needs_other_partitions(step: &Arc<dyn ExecutionPlan>) -> bool {
    let is_split = |step: &Arc<dyn ExecutionPlan>| step.output_partitioning().partition_count() > 1;
    let needs = step.input_distribution_requirements();
    let mut inputs = step.children().into_iter().zip(needs.per_child_distributions());
    step.is::<RepartitionExec>()
        || (waits_for_all_partitions(step.as_ref()) && is_split(step))
        || inputs.any(|(input, need)| matches!(need, Distribution::SinglePartition) && is_split(input))
}

#[cfg(test)]
mod tests {
    use ballista_core::extension::SessionConfigExt;
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;

    async fn is_refused(sql: &str, planned_with: SessionConfig, cut_with: &SessionConfig) -> bool {
        let frame = SessionContext::new_with_config(planned_with).sql(sql).await.unwrap();
        check(frame.create_physical_plan().await.unwrap(), cut_with.options()).is_err()
    }

    #[tokio::test]
    async fn a_plan_that_the_scheduler_would_spoil_is_refused() {
        let config = SessionConfig::new_with_ballista().with_target_partitions(3);
        let rows = "(SELECT * FROM (VALUES (1), (2)) UNION ALL SELECT * FROM (VALUES (2), (3)))";
        let grouped = format!("SELECT max(n) FROM (SELECT count(*) AS n FROM {rows} GROUP BY column1)");
        assert!(!is_refused(&grouped, config.clone(), &config).await);
        assert!(is_refused(&grouped, config.clone(), &config.clone().with_target_partitions(16)).await);

        let joined =
            "SELECT count(b.n) FROM (VALUES (1)) AS a (n) LEFT JOIN (VALUES (1), (2), (3)) AS b (n) ON a.n = b.n";
        assert!(!is_refused(joined, config.clone(), &config).await);
        assert!(
            is_refused(joined, config.clone().set_bool("datafusion.optimizer.prefer_hash_join", true), &config).await
        );
    }
}
