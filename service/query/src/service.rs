//! Runs signed-in people's queries, within limits on time, memory and concurrency.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::SignedDuration;
use tokio::sync::Semaphore;
use tollbook_engine::{Check, Engine, Follower, ResourcePool};
use tollbook_schemas::Access;
use tollbook_writer::Home;

use crate::access_log::AccessLog;
use crate::background::Background;

const MAX_QUERIES: usize = 6;
/// How many of the concurrent queries may be SQL that a user wrote. The rest are reserved for pages.
const MAX_USER_QUERIES: usize = 4;
/// How often the process's growth is checked during a query, to catch memory that the engine does not count.
const MEMORY_CHECK: Duration = Duration::from_millis(50);
/// The process may grow by three times `sql.memory` plus this.
const MEMORY_MARGIN: usize = 1 << 30;
/// What a page fills in later may take this many times `sql.timeout`.
const LONG_TIMEOUTS: u32 = 20;

/// Runs the queries of the console and the SQL endpoint on low-priority threads.
pub struct QueryService {
    home: Home,
    follower: Arc<Follower>,
    pool: ResourcePool,
    threads: Background,
    slots: Arc<Semaphore>,
    user_slots: Arc<Semaphore>,
    access_log: Option<Arc<AccessLog>>,
}

/// The limit that a valid query ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Time,
    Memory,
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Stopped(Limit, String);

impl QueryService {
    /// Starts the threads. `access_log` is given wherever the process can write to the ledger.
    pub fn new(home: Home, access_log: Option<Arc<AccessLog>>) -> Result<Arc<Self>> {
        let follower = match &home.as_of[..] {
            [] => Follower::of(&home.data, tollbook_sensors::lower_thread_priority)?,
            as_of => Follower::private(&home.data, as_of, tollbook_sensors::lower_thread_priority)?,
        };
        let pool = ResourcePool::for_untrusted_users(home.settings.memory_bytes())?;
        // One thread for each query, since a query may block its thread.
        let (threads, slots) = (Background::new("queries", MAX_QUERIES)?, Semaphore::new(MAX_QUERIES).into());
        let user_slots = Semaphore::new(MAX_USER_QUERIES).into();
        Ok(Arc::new(Self { home, follower, pool, threads, slots, user_slots, access_log }))
    }

    /// Adds a request to the access log, if there is one. On an error the request must not be answered.
    pub fn log_access(&self, access: Access) -> Result<()> {
        self.access_log.as_ref().map_or(Ok(()), |log| log.add(access))
    }

    /// The ledger that it queries.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// The most rows that one query may return.
    pub fn max_rows(&self) -> usize {
        self.home.settings.sql.max_rows.get()
    }

    /// Runs a query on all that is committed. Dropping the future cancels it. The timeout includes the wait for a slot.
    pub async fn run<T, F>(&self, query: impl FnOnce(Arc<Engine>) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run_in_slots(None, 1, query).await
    }

    /// As [`Self::run`], for the many queries behind a sum over all of history, which no page waits for.
    pub async fn run_long<T, F>(&self, query: impl FnOnce(Arc<Engine>) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run_in_slots(None, LONG_TIMEOUTS, query).await
    }

    /// As [`Self::run`], for SQL that a user wrote.
    pub async fn run_untrusted<T, F>(&self, query: impl FnOnce(Arc<Engine>) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run_in_slots(Some(self.user_slots.clone()), 1, query).await
    }

    async fn run_in_slots<T, F>(
        &self,
        share: Option<Arc<Semaphore>>,
        timeouts: u32,
        query: impl FnOnce(Arc<Engine>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let options = self.home.settings.engine_options(Check::Size)?;
        let timeout = self.home.settings.sql.timeout.0.saturating_mul(timeouts);
        let most_growth = options.memory_bytes.saturating_mul(3).saturating_add(MEMORY_MARGIN);
        let (follower, pool) = (self.follower.clone(), self.pool.clone());
        let answer = async {
            // The work keeps its slot until it has really ended.
            let shared = futures::future::OptionFuture::from(share.map(Semaphore::acquire_owned)).await.transpose()?;
            let slot = (shared, self.slots.clone().acquire_owned().await?);
            let open = async move { Ok((Engine::with_pool(pool, follower.store()?, options)?, slot)) };
            let (engine, slot) = self.threads.run(open).await?;
            let work = async move {
                let _slot = slot;
                query(engine.into()).await
            };
            tokio::select! {
                answer = self.threads.run(work) => answer,
                () = grown_by(most_growth) => Err(out_of_memory("the process grew far beyond it")),
            }
        };
        match tokio::time::timeout(timeout, answer).await {
            Ok(Err(error)) if !error.is::<Stopped>() && Limit::of(&error).is_some() => {
                Err(out_of_memory(format!("{error:#}").rsplit("Resources exhausted: ").next().unwrap_or_default()))
            }
            Ok(answer) => answer,
            Err(_) => {
                let timeout = SignedDuration::try_from(timeout)?;
                let multiple = if timeouts > 1 { format!("{timeouts} times ") } else { String::new() };
                Err(anyhow!(Stopped(
                    Limit::Time,
                    format!("the query was stopped after {timeout:#}, which is {multiple}`sql.timeout`")
                )))
            }
        }
    }
}

impl Limit {
    /// The limit that caused `error`, if one did.
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        let is_exhaustion = error.chain().any(tollbook_engine::Error::is_out_of_resources);
        error.downcast_ref::<Stopped>().map(|stopped| stopped.0).or(is_exhaustion.then_some(Self::Memory))
    }
}

fn out_of_memory(cause: &str) -> anyhow::Error {
    anyhow!(Stopped(Limit::Memory, format!("the query needs more memory than `sql.memory` allows: {cause}")))
}

/// Completes when the process has grown by `bytes`, or never if the system does not report its size.
async fn grown_by(bytes: usize) {
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        Some(status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<usize>().ok()? << 10)
    };
    let most = resident().map_or(usize::MAX, |now| now.saturating_add(bytes));
    loop {
        tokio::time::sleep(MEMORY_CHECK).await;
        if resident().is_some_and(|now| now > most) {
            return;
        }
    }
}
