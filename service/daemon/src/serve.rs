//! Starting `serve` or `collect`, and stopping it in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tollbook_config::Address;
use tollbook_ledger::durable;
use tollbook_query::AccessLog;
use tollbook_sources::kafka::Publisher;
use tollbook_writer::{Home, Log, Queue, SealerLimits, SocketServer, collector_key, run_sealer, service_paths};

use crate::config::Config;
use crate::console;
use crate::daemon::Daemon;

/// How long sources have, at a stop, to submit what they hold.
const DRAIN_TIME: Duration = Duration::from_secs(20);

/// Collects until `stop`, then seals all that it has received. `listen` replaces the configured HTTP address.
///
/// In a collector's folder it writes to the spool and publishes that, and skips the jobs that need a ledger.
pub async fn serve(mut home: Home, listen: Option<Address>, stop: impl Future<Output = ()>) -> Result<()> {
    let is_collector = home.data.is_spool();
    if is_collector {
        ensure!(
            home.data.ledger().exists(),
            "{} is not a collector's folder; make it one with `tollbook collector init NAME`",
            home.data.root().display()
        );
        home.settings.witnesses.clear();
    }
    // Check the whole configuration before starting anything.
    let config = Config::of(&home)?;
    let settings = config.sources();
    let checked = settings.check(listen)?;
    config.notify().destinations().and(config.notify().series())?;
    let (queue, queued) = Queue::new(&home)?;
    let _alone = durable::lock(&home.data.root().join(service_paths::SERVE_LOCK)).map_err(|cause| match cause {
        tollbook_ledger::Error::Locked(_) => anyhow!("another `tollbook serve` or `collect` is running in this folder"),
        other => other.into(),
    })?;
    let (sink, data, keys) = (Box::new(queue.clone()), home.data.clone(), home.keys.clone());
    let collection = Arc::new(tollbook_sources::Shared {
        sink,
        status: Default::default(),
        stopping: Default::default(),
        data,
        keys,
    });
    let bound = checked.bind(&collection)?;
    let kafka = is_collector.then(|| settings.kafka_clients()).transpose()?;
    let limits = SealerLimits {
        heartbeat_every: config.serve.heartbeat_every.0,
        min_free: config.serve.min_free.map(|size| size.0),
        max_spool: kafka.as_ref().map(|clients| clients.settings().max_spool.0),
    };
    let publisher =
        |clients| Publisher::new(collection.clone(), clients, collector_key(&home)?, limits.heartbeat_every);
    let publisher = kafka.map(publisher).transpose()?;
    let daemon = Arc::new(Daemon { home, config, queue, collection, prunings: 0.into() });

    let mut jobs = JoinSet::new();
    let access_log = AccessLog::new(&daemon.home, Some(daemon.queue.clone()));
    if !is_collector {
        console::start(&daemon, &access_log, &mut jobs)?;
    }

    let ((opened, is_open), own) = (oneshot::channel(), daemon.clone());
    let mut sealer =
        tokio::task::spawn_blocking(move || run_sealer(&own.home, &own.queue, &own.collection, limits, queued, opened));
    if is_open.await.is_err() {
        return sealer.await?;
    }
    let (home, queue, collection) = (daemon.home.clone(), daemon.queue.clone(), daemon.collection.clone());
    let socket = tokio::spawn(SocketServer { home, queue, collection }.listen()?);
    let mut sources = JoinSet::new();
    bound.into_iter().try_for_each(|source| source.start(&mut sources))?;
    let is_finishing = publisher.as_ref().map(|publisher| publisher.is_finishing.clone());
    if let Some(publisher) = publisher {
        jobs.spawn_blocking(|| publisher.run());
    } else {
        crate::jobs::start(&daemon, &mut jobs)?;
    }
    tracing::info!("ready");

    // None of these tasks should end. Continuing without one would lose events silently.
    let failure = tokio::select! {
        () = stop => None,
        Some(ended) = sources.join_next() => Some(format!("a source stopped: {ended:?}")),
        Some(ended) = jobs.join_next() => Some(format!("a scheduled job stopped: {ended:?}")),
        ended = &mut sealer => bail!("the sealer stopped: {ended:?}"),
    };
    tracing::info!("stopping");
    daemon.collection.stopping.send_replace(true);
    let drained = tokio::time::timeout(DRAIN_TIME, async { while sources.join_next().await.is_some() {} }).await;
    let logged = tokio::time::timeout(DRAIN_TIME, access_log.close()).await;
    daemon.queue.stop(drained.is_ok());
    let sealed = tokio::time::timeout(DRAIN_TIME, sealer).await.context("another command still holds the ledger");
    socket.abort();
    durable::remove(&daemon.home.data.root().join(service_paths::SOCKET))?;
    sealed???;
    logged.context("another command kept the access log from being sealed")??;
    if let Some(is_finishing) = is_finishing {
        is_finishing.store(true, std::sync::atomic::Ordering::Relaxed);
        let _the_spool_keeps_the_rest = tokio::time::timeout(DRAIN_TIME, jobs.join_next()).await;
    }
    tokio::task::spawn_blocking(move || daemon.home.cosign(&Log)).await?;
    tracing::info!("stopped");
    failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
}
