//! Live collection. Sources parse and mask on their own threads, and one thread, the sealer, commits what they bring.

mod chores;
mod control;
mod dispatch;
mod downtime;
mod follow;
pub(crate) mod http;
mod mixed;
mod publisher;
mod request_keys;
mod sealer;
mod sensor;
pub(crate) mod settings;
pub(crate) mod source;
mod status;
pub(crate) mod submission;
mod syslog;
mod topic;
mod watch;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tollbook_ledger::durable;
use tollbook_secrets::Scanner;
use tollbook_text::printable;

use crate::locked;
use crate::{Home, Progress, Queue, Unit, secrets};
pub use publisher::unpublished_bytes;
pub use settings::Address;
use source::Place;
use status::Board;
pub use status::{SourceStatus, Status, status};
pub(crate) use syslog::listen;

/// How long sources get to bring in what they hold, once told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(20);

struct Shared {
    home: Home,
    queue: Queue,
    board: Board,
    /// Replaced when a secret is registered or removed.
    scanner: Mutex<Arc<Scanner>>,
    stopping: tokio::sync::watch::Sender<bool>,
    /// Records that no snapshot has seen.
    unsnapshotted: AtomicU64,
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
    let front = http::Front::new(&home.config, listen)?;
    dispatch::check(&home.config)?;
    let mut names: BTreeSet<&str> = front.iter().flat_map(|front| front.source_names()).collect();
    if let Some(twin) = home.config.sources.iter().find(|source| !names.insert(&source.get_ref().name)) {
        bail!(home.config.mistake(twin, format!("a source or a token is already named {:?}", twin.get_ref().name)));
    }
    source::check_partitions_are_apart(&home.config)?;
    let scanner = Mutex::new(Arc::new(secrets::scanner(&home)?));
    let _alone = durable::lock(&home.data.root().join("serve.lock")).map_err(|cause| match cause {
        tollbook_ledger::Error::Locked(_) => anyhow!("another `tollbook serve` or `collect` is running in this folder"),
        other => other.into(),
    })?;
    let (queue, jobs) = Queue::new();
    let (board, stopping) = (Board::new(), tokio::sync::watch::Sender::new(false));
    let shared =
        Arc::new(Shared { home, queue, board, scanner, stopping, unsnapshotted: 1.into(), prunings: 0.into() });

    let front = front.map(|front| front.bind(&shared)).transpose()?;
    let (mut listeners, mut followers, mut sensors, mut topics) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for written in &shared.home.config.sources {
        let source = written.get_ref().clone();
        let blamed = |cause: anyhow::Error| anyhow!(shared.home.config.mistake(written, format!("{cause:#}")));
        match &source.place {
            Place::Path(_) => followers.push(follow::Follower::new(shared.clone(), source).map_err(blamed)?),
            Place::Sensor(what) => sensors.push(sensor::Attached::new(shared.clone(), what, &source).map_err(blamed)?),
            Place::Kafka(what) => topics.push(topic::Reader::new(shared.clone(), what, &source)?),
            Place::Tcp(_) | Place::Udp(_) => {
                listeners.push(syslog::Listener::bind(shared.clone(), source).map_err(blamed)?)
            }
        }
    }

    let mut chores = JoinSet::new();
    let publisher = is_collector.then(|| publisher::Publisher::new(shared.clone())).transpose()?;
    if !is_collector {
        crate::console::start(&crate::desk::Desk::new(shared.home.clone())?, &shared.queue, &mut chores)?;
    }

    let ((opened, is_open), for_sealer) = (oneshot::channel(), shared.clone());
    let mut sealer = tokio::task::spawn_blocking(move || sealer::run(&for_sealer, &jobs, opened));
    if is_open.await.is_err() {
        return sealer.await?;
    }
    let control = tokio::spawn(control::serve(control::bind(&shared.home.data)?, shared.clone()));
    let mut sources = JoinSet::new();
    sources.extend(front.map(|front| front.run()));
    sources.extend(listeners.into_iter().map(|listener| listener.run()));
    followers.into_iter().for_each(|follower| drop(sources.spawn_blocking(|| follower.run())));
    topics.into_iter().for_each(|reader| drop(sources.spawn_blocking(|| reader.run())));
    for sensor in sensors {
        // Here, so that a crash at any time after "ready" leaves a gap.
        tokio::task::block_in_place(|| sensor.announce())?;
        sources.spawn_blocking(|| sensor.run());
    }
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
    shared.stopping.send_replace(true);
    let drained = tokio::time::timeout(DRAIN_TIME, async { while sources.join_next().await.is_some() {} }).await;
    shared.queue.stop(drained.is_ok());
    let sealed = tokio::time::timeout(DRAIN_TIME, sealer).await.context("another command still holds the ledger");
    control.abort();
    durable::remove(&shared.home.data.root().join(crate::socket::SOCKET_NAME))?;
    sealed???;
    if let Some(is_finishing) = is_finishing {
        is_finishing.store(true, std::sync::atomic::Ordering::Relaxed);
        let _the_spool_keeps_the_rest = tokio::time::timeout(DRAIN_TIME, chores.join_next()).await;
    }
    tokio::task::spawn_blocking(move || shared.home.cosign(&Log)).await?;
    tracing::info!("stopped");
    failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
}

impl Shared {
    fn scanner(&self) -> Arc<Scanner> {
        locked(&self.scanner).clone()
    }

    fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    async fn stopped(&self) {
        drop(self.stopping.subscribe().wait_for(|stopping| *stopping).await);
    }

    /// An error as it may be logged or sent back: it can quote a log's text.
    fn told(&self, error: &anyhow::Error) -> String {
        let mut told = printable(&tollbook_formats::mask_text(&self.scanner(), &format!("{error:#}"))).into_owned();
        // What `ingest` takes as a flag is here a source's key, or a request's parameter.
        for (flag, key) in
            [("--input-format", "`format`"), ("--logformat", "`logformat`"), ("--timezone", "`timezone`")]
        {
            told = told.replace(flag, key);
        }
        told
    }
}

impl Progress for Log {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) {}

    fn advance(&self, _: u64) {}

    fn warn(&self, message: &str) {
        tracing::warn!("{}", printable(message));
    }
}
