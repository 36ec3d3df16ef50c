//! Live collection. Sources parse and mask on their own threads, and one thread, the sealer, commits what they bring.

mod chores;
mod control;
mod dispatch;
mod rule_failures;
mod sealer;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tollbook_config::Address;
use tollbook_ledger::durable;
use tollbook_sources::SourceSettings;
use tollbook_sources::kafka::Publisher;
use tollbook_text::printable;

use crate::folder;
use crate::home::Home;
use crate::progress::{Progress, Unit};
use crate::queue::Queue;

/// How long sources get to bring in what they hold, once told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(20);

struct Shared {
    home: Home,
    queue: Queue,
    collection: Arc<tollbook_sources::Shared>,
    /// How often retention has removed something, which the archive must follow.
    prunings: AtomicU64,
}

/// Warnings go to the log, and there are no progress bars.
struct Log;

/// Collects until `stop`, then seals all that it has taken. `listen` stands in for the configured HTTP address.
///
/// In a collector's folder it seals into the spool and publishes that, and does none of what needs a ledger.
pub async fn serve(mut home: Home, listen: Option<Address>, stop: impl Future<Output = ()>) -> Result<()> {
    let is_collector = home.data.is_spool();
    if is_collector {
        ensure!(
            home.data.ledger().exists(),
            "{} is no collector's folder; make it one with `tollbook collector init NAME`",
            home.data.root().display()
        );
        home.config.witnesses.clear();
    }
    // Everything that can be wrong with the configuration comes before anything is started.
    let config = &home.config;
    let (file, http, tokens) = (config.file.clone(), config.http.clone(), config.tokens.clone());
    let settings = SourceSettings { file, http, tokens, sources: config.sources.clone(), kafka: config.kafka.clone() };
    let checked = settings.check(listen)?;
    dispatch::check(config)?;
    let (queue, jobs) = Queue::new(&home)?;
    let _alone = durable::lock(&home.data.root().join(folder::SERVE_LOCK)).map_err(|cause| match cause {
        tollbook_ledger::Error::Locked(_) => anyhow!("another `tollbook serve` or `collect` is running in this folder"),
        other => other.into(),
    })?;
    let (sink, data) = (Box::new(queue.clone()), home.data.clone());
    let collection =
        Arc::new(tollbook_sources::Shared { sink, status: Default::default(), stopping: Default::default(), data });
    let bound = checked.bind(&collection)?;
    let kafka = is_collector.then(|| settings.kafka_clients()).transpose()?;
    let limits = sealer::Limits {
        heartbeat_every: config.serve.heartbeat_every.0,
        min_free: config.serve.min_free.map(|size| size.0),
        max_spool: kafka.as_ref().map(|clients| clients.settings().max_spool.0),
    };
    let publisher = |clients| {
        Publisher::new(collection.clone(), clients, crate::kafka::collector_key(&home)?, limits.heartbeat_every)
    };
    let publisher = kafka.map(publisher).transpose()?;
    let shared = Arc::new(Shared { home, queue, collection, prunings: 0.into() });

    let mut chores = JoinSet::new();
    if !is_collector {
        crate::console::start(&crate::desk::Desk::new(shared.home.clone())?, &shared.queue, &mut chores)?;
    }

    let ((opened, is_open), own) = (oneshot::channel(), shared.clone());
    let mut sealer =
        tokio::task::spawn_blocking(move || sealer::run(&own.home, &own.queue, &own.collection, limits, &jobs, opened));
    if is_open.await.is_err() {
        return sealer.await?;
    }
    let control = tokio::spawn(control::serve(control::bind(&shared.home.data)?, shared.clone()));
    let mut sources = JoinSet::new();
    bound.into_iter().try_for_each(|source| source.start(&mut sources))?;
    let is_finishing = publisher.as_ref().map(|publisher| publisher.is_finishing.clone());
    if let Some(publisher) = publisher {
        chores.spawn_blocking(|| publisher.run());
    } else {
        chores::start(&shared, &mut chores);
        // First, or a new destination could take the first findings for history.
        dispatch::start(&shared, &mut chores)?;
        watch::start(&shared, &mut chores)?;
    }
    tracing::info!("ready");

    // None of these ends by itself. To go on without one would lose events in silence.
    let failure = tokio::select! {
        () = stop => None,
        Some(ended) = sources.join_next() => Some(format!("a source stopped: {ended:?}")),
        Some(ended) = chores.join_next() => Some(format!("a scheduled job stopped: {ended:?}")),
        ended = &mut sealer => bail!("the sealer stopped: {ended:?}"),
    };
    tracing::info!("stopping");
    shared.collection.stopping.send_replace(true);
    let drained = tokio::time::timeout(DRAIN_TIME, async { while sources.join_next().await.is_some() {} }).await;
    shared.queue.stop(drained.is_ok());
    let sealed = tokio::time::timeout(DRAIN_TIME, sealer).await.context("another command still holds the ledger");
    control.abort();
    durable::remove(&shared.home.data.root().join(folder::SOCKET))?;
    sealed???;
    if let Some(is_finishing) = is_finishing {
        is_finishing.store(true, std::sync::atomic::Ordering::Relaxed);
        let _the_spool_keeps_the_rest = tokio::time::timeout(DRAIN_TIME, chores.join_next()).await;
    }
    tokio::task::spawn_blocking(move || shared.home.cosign(&Log)).await?;
    tracing::info!("stopped");
    failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
}

impl Progress for Log {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) {}

    fn advance(&self, _: u64) {}

    fn warn(&self, message: &str) {
        tracing::warn!("{}", printable(message));
    }
}
