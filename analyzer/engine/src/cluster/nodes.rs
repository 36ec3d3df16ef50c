//! Ballista's scheduler and executor, with Tollbook's functions and its way to reach S3.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use tollbook_parquet::StoreRegistry;

use super::codec::Codec;
use super::{MAX_MESSAGE_BYTES, host_and_port};
use crate::error::{Error, Result};

const HEARTBEAT_SECONDS: u64 = 5;
/// After this much silence an executor's work goes to the others. With none left, queries fail.
const EXECUTOR_TIMEOUT_SECONDS: u64 = 20;
/// Intermediate results contain events' text, so executors delete them after this long.
const RESULT_TTL_SECONDS: u64 = 24 * 3600;

/// Runs a scheduler until the process ends.
pub async fn scheduler(listen: SocketAddr) -> Result<()> {
    let config = SchedulerConfig {
        bind_host: listen.ip().to_string(),
        bind_port: listen.port(),
        external_host: listen.ip().to_string(),
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_client_max_message_size: MAX_MESSAGE_BYTES as u32,
        executor_timeout_seconds: EXECUTOR_TIMEOUT_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        no_executors_grace_period_seconds: EXECUTOR_TIMEOUT_SECONDS,
        // A job's state holds the tables that came with its plan.
        finished_job_state_clean_up_interval_seconds: 60,
        override_session_builder: Some(Arc::new(state)),
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    };
    let failed = |cause| Error::Invalid(format!("the scheduler on {listen} stopped: {cause}"));
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(failed)?;
    start_server(cluster, listen, Arc::new(config)).await.map_err(failed)
}

/// Runs an executor until it is told to stop. It listens on `listen` and on the next port.
pub async fn executor(
    scheduler: &str,
    listen: SocketAddr,
    name: Option<String>,
    cores: Option<usize>,
    folder: &Path,
) -> Result<()> {
    let (scheduler_host, scheduler_port) = host_and_port(scheduler)?;
    let grpc_port = listen.port().checked_add(1).filter(|_| listen.port() > 0);
    let work_dir = folder.to_string_lossy().into_owned();
    let spill_dir = work_dir.clone();
    let runtime = move |_: &SessionConfig| {
        RuntimeEnvBuilder::new()
            .with_temp_file_path(&spill_dir)
            .with_object_store_registry(Arc::new(StoreRegistry::default()))
            .build_arc()
    };
    let config = ExecutorProcessConfig {
        bind_host: if listen.is_ipv6() { format!("[{}]", listen.ip()) } else { listen.ip().to_string() },
        external_host: name.or((!listen.ip().is_unspecified()).then(|| listen.ip().to_string())),
        port: listen.port(),
        grpc_port: grpc_port
            .ok_or_else(|| Error::Invalid("an executor needs a port from 1 to 65534, and the next".into()))?,
        scheduler_host,
        scheduler_port,
        vcores: cores.unwrap_or(0),
        work_dir: Some(work_dir),
        job_data_ttl_seconds: RESULT_TTL_SECONDS,
        job_data_clean_up_interval_seconds: 600,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        override_function_registry: Some(
            BallistaFunctionRegistry::from(&state(SessionConfig::new_with_ballista())?).into(),
        ),
        override_runtime_producer: Some(Arc::new(runtime)),
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..ExecutorProcessConfig::default()
    };
    let ran = start_executor_process(Arc::new(config)).await;
    ran.map_err(|cause| {
        Error::Invalid(format!("the executor on {listen}, for the scheduler at {scheduler}, stopped: {cause}"))
    })
}

fn state(config: SessionConfig) -> datafusion::error::Result<SessionState> {
    let runtime =
        RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(StoreRegistry::default())).build_arc()?;
    let mut state =
        SessionStateBuilder::new_from_existing(default_session_builder(config)?).with_runtime_env(runtime).build();
    tollbook_functions::register(&mut state, Default::default())?;
    Ok(state)
}
