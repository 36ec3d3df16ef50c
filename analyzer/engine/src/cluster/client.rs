//! Sending a query to a scheduler.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionConfig};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use tollbook_parquet::FilesByUrl;

use super::codec::Codec;
use super::{MAX_MESSAGE_BYTES, host_and_port};
use crate::batches::Rows;
use crate::error::{Error, Result};
use crate::workarounds::{ballista_plans, ballista_stages};

const CHECK_TIME: Duration = Duration::from_secs(20);
/// Each partition is one task, so this sets how many of the cluster's cores a query can use.
const PARTITIONS_VARIABLE: &str = "TOLLBOOK_CLUSTER_PARTITIONS";
const DEFAULT_PARTITIONS: usize = 16;

/// Runs an empty plan first, because a scheduler with no executor would keep a query waiting for ever.
pub(crate) async fn check(scheduler: &str) -> Result<()> {
    let empty = Arc::new(PlaceholderRowExec::new(Arc::new(Schema::empty())));
    let rows = submit(scheduler, empty, DEFAULT_PARTITIONS);
    let answered = async { Ok::<_, Error>(rows.await?.try_collect::<Vec<_>>().await?) };
    let silent =
        || format!("the scheduler at {scheduler} ran nothing in {} s; does it have an executor?", CHECK_TIME.as_secs());
    tokio::time::timeout(CHECK_TIME, answered).await.map_err(|_| Error::Unreachable(silent()))?.map(drop)
}

/// Returns `None` if the query reads no snapshot file, and so is better run locally.
pub(crate) async fn execute(scheduler: &str, frame: &DataFrame) -> Result<Option<Rows>> {
    let (mut state, plan) = frame.clone().into_parts();
    // With one partition DataFusion would plan hash joins after all.
    let partitions = std::env::var(PARTITIONS_VARIABLE).map_or(Ok(DEFAULT_PARTITIONS), |text| {
        text.parse()
            .ok()
            .filter(|count| (2..=4096).contains(count))
            .ok_or_else(|| Error::Unreachable(format!("{PARTITIONS_VARIABLE} must be from 2 to 4096")))
    })?;
    let config = ballista_plans::DISABLED_OPTIMIZATIONS
        .iter()
        .fold(state.config().clone(), |config, key| config.set_bool(key, false));
    *state.config_mut() = config.with_target_partitions(partitions);
    if matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)) {
        return Ok(None);
    }
    let plan = state.optimize(&plan)?;
    if !reads_files(&plan)? {
        return Ok(None);
    }
    let plan = state.query_planner().create_physical_plan(&ballista_plans::logical(plan)?, &state).await?;
    submit(scheduler, ballista_plans::physical(plan)?, partitions).await.map(Some)
}

fn reads_files(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|step| {
        if let LogicalPlan::TableScan(scan) = step {
            found |= source_as_provider(&scan.source).is_ok_and(|table| table.downcast_ref::<FilesByUrl>().is_some());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

async fn submit(scheduler: &str, plan: Arc<dyn ExecutionPlan>, partitions: usize) -> Result<Rows> {
    let (host, port) = host_and_port(scheduler)?;
    // Poll for the result: each poll has a time limit, while a single wait would hang on a dead scheduler.
    let config = SessionConfig::new_with_ballista()
        .with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES)
        .set_bool("ballista.client.pull", true)
        .set_u64("ballista.client.grpc_timeout_seconds", 60)
        .set_u64("ballista.client.grpc_http2_keepalive_interval_seconds", 10)
        .set_str("datafusion.execution.time_zone", "UTC")
        // With any other number, the scheduler would repartition inside tasks that each have only a part of the rows.
        .with_target_partitions(partitions);
    ballista_stages::check(plan.clone(), config.options())?;
    let session = tollbook_ledger::Hash(tollbook_ledger::random_bytes()?).to_hex();
    let (url, ballista, codec) = (format!("http://{host}:{port}"), config.ballista_config(), Codec::default());
    let rows = execute_physical_plan::<PhysicalPlanNode>(url, &ballista, plan, &codec, session, config).await;
    let rows = rows.map_err(|cause| cluster_error(scheduler, cause))?;
    let (schema, scheduler) = (rows.schema(), scheduler.to_owned());
    let rows = rows.map_err(move |cause| DataFusionError::External(cluster_error(&scheduler, cause).into()));
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
}

/// Classifies an error from the cluster, which arrives as text.
fn cluster_error(scheduler: &str, cause: DataFusionError) -> Error {
    let message = cause.strip_backtrace();
    if message.contains("tonic::transport")
        || message.contains("code: Unavailable")
        || message.contains("code: Cancelled")
    {
        let why = message
            .rsplit_once("message: \"")
            .and_then(|(_, rest)| rest.split('"').next())
            .unwrap_or("it does not answer");
        return Error::Unreachable(format!("cannot reach the cluster at {scheduler}: {why}"));
    }
    if let Some(damage) = Error::changed_snapshot_in(&message) {
        return damage;
    }
    if message.contains("RecursionLimitReached") {
        return Error::Invalid(
            "the query is too deep to send to a cluster; make a part of its WITH `AS MATERIALIZED`".into(),
        );
    }
    Error::Invalid(format!("on the cluster: {message}"))
}
