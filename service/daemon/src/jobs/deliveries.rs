//! The delivery jobs. One task polls the ledger, and each destination has its own task, so that a dead one delays no other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::{JoinSet, block_in_place};
use tollbook_engine::Store;
use tollbook_notify::{DeliveryWorker, Destination, Outbox, switch_off_others};

use crate::daemon::Daemon;

const POLL_EVERY: Duration = Duration::from_millis(500);
/// Opening a ledger takes longer as it grows, so each pause is this many times as long as the last poll took, up to a limit.
const PAUSE_PER_POLL: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A round runs this often even if the ledger is unchanged, since a failed report and `--redeliver` change only the outbox.
const ROUND_EVERY: Duration = Duration::from_secs(2);

/// `None` while the ledger cannot be read.
type Newest = Option<Arc<Store>>;

pub(super) fn start(daemon: &Arc<Daemon>, destinations: &Arc<[Destination]>, jobs: &mut JoinSet<()>) -> Result<()> {
    let data = &daemon.home.data;
    switch_off_others(data, destinations)?;
    if destinations.is_empty() {
        return Ok(());
    }
    let (store, started) = (Store::open(data)?, daemon.collection.status.read().started);
    destinations.iter().try_for_each(|it| DeliveryWorker::new(data, it).switch_on(&store, Some(started)))?;
    let newest = watch::Sender::new(Some(Arc::new(store)));
    for number in 0..destinations.len() {
        jobs.spawn(deliver(daemon.clone(), destinations.clone(), number, newest.subscribe()));
    }
    jobs.spawn(follow_ledger(daemon.clone(), newest));
    Ok(())
}

async fn follow_ledger(daemon: Arc<Daemon>, newest: watch::Sender<Newest>) {
    loop {
        let (began, data) = (Instant::now(), &daemon.home.data);
        let known = newest.borrow().as_ref().map(|store| store.ledger().checkpoint().size);
        if known.is_none() || known != block_in_place(|| data.read_checkpoint()).ok().map(|checkpoint| checkpoint.size)
        {
            newest.send_replace(daemon.attempt("alerts", || Ok(Arc::new(Store::open(data)?))));
        }
        let pause = (began.elapsed() * PAUSE_PER_POLL).clamp(POLL_EVERY, LONGEST_PAUSE);
        let is_readable = newest.borrow().is_some();
        tokio::time::sleep(if is_readable { pause } else { LONGEST_PAUSE }).await;
    }
}

async fn deliver(daemon: Arc<Daemon>, all: Arc<[Destination]>, number: usize, mut newest: watch::Receiver<Newest>) {
    let (data, name) = (&daemon.home.data, all[number].name());
    let (worker, job) = (DeliveryWorker::new(data, &all[number]), format!("delivery to {name}"));
    while !daemon.collection.is_stopping() {
        let store = newest.borrow_and_update().clone();
        let (next, problem) = block_in_place(|| match worker.round(store.as_deref()) {
            Ok(round) => {
                if round.sent > 0 {
                    tracing::info!(destination = name, messages = round.sent, "delivered");
                }
                (round.next, round.problem.or_else(|| Outbox::of(data, name).status().problem))
            }
            Err(cause) => (None, Some(daemon.collection.describe(&cause))),
        });
        drop(store);
        daemon.collection.status.set_failing(&job, problem);
        let until_next = next.map(|next| Timestamp::now().duration_until(next).try_into().unwrap_or_default());
        let _either_will_do =
            tokio::time::timeout(until_next.unwrap_or(ROUND_EVERY).min(ROUND_EVERY), newest.changed()).await;
    }
    std::future::pending().await
}
