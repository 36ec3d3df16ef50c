//! Collects who asked for what, and seals it in batches.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tollbook_schemas::Access;
use tollbook_writer::{Home, Queue};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Under steady use, as by a dashboard, a batch is sealed this often. Every reader of findings passes over these blocks.
const STEADY_INTERVAL: Duration = Duration::from_mins(1);
/// After a quiet time, this many batches are sealed without that wait.
const PROMPT_BATCHES: u32 = 30;
/// A batch of this size does not wait.
const FULL_BATCH_BYTES: usize = 1 << 20;
/// With this much unsealed, requests are refused. Escaped, it still fits in one request to `serve`.
const MAX_UNSEALED_BYTES: usize = 8 << 20;

/// The accesses that are not sealed yet. None is dropped: while they cannot be sealed they wait, and then requests are refused.
pub struct AccessLog {
    home: Home,
    queue: Option<Queue>,
    unsealed: Mutex<Unsealed>,
    /// Held while a batch is sealed.
    sealing: Mutex<()>,
}

#[derive(Default)]
struct Unsealed {
    accesses: Vec<Access>,
    bytes: usize,
    is_closed: bool,
}

impl AccessLog {
    /// `queue` is given inside `serve`.
    pub fn new(home: &Home, queue: Option<Queue>) -> Arc<Self> {
        let home = Home { as_of: Vec::new(), ..home.clone() };
        Arc::new(Self { home, queue, unsealed: Mutex::default(), sealing: Mutex::default() })
    }

    pub(crate) fn add(&self, access: Access) -> Result<()> {
        let mut unsealed = locked(&self.unsealed);
        ensure!(!unsealed.is_closed, "tollbook is stopping");
        ensure!(
            unsealed.bytes < MAX_UNSEALED_BYTES,
            "earlier requests are still waiting to be sealed in the access log; if this lasts, the server's log says why"
        );
        unsealed.bytes += size_of_access(&access);
        unsealed.accesses.push(access);
        Ok(())
    }

    /// Seals batches for as long as it is polled.
    pub async fn keep_sealing(self: Arc<Self>) {
        // Each batch moves this on by the steady interval, and a batch waits while it is too far ahead.
        let mut spent_until = Instant::now();
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let (bytes, now) = (locked(&self.unsealed).bytes, Instant::now());
            let may_seal = spent_until <= now + STEADY_INTERVAL * PROMPT_BATCHES;
            if bytes >= FULL_BATCH_BYTES || (bytes > 0 && may_seal) {
                spent_until = spent_until.clamp(now, now + STEADY_INTERVAL * PROMPT_BATCHES) + STEADY_INTERVAL;
                if let Err(cause) = self.seal().await {
                    tracing::warn!("{cause:#}");
                }
            }
        }
    }

    /// Seals what is left, and refuses any further request.
    pub async fn close(self: &Arc<Self>) -> Result<()> {
        locked(&self.unsealed).is_closed = true;
        self.seal().await
    }

    async fn seal(self: &Arc<Self>) -> Result<()> {
        let log = self.clone();
        tokio::task::spawn_blocking(move || log.seal_blocking()).await?.context("the access log could not be sealed")
    }

    fn seal_blocking(&self) -> Result<()> {
        let _one_at_a_time = locked(&self.sealing);
        let batch = locked(&self.unsealed).accesses.clone();
        let count = batch.len();
        if count > 0 {
            self.home.seal_accesses(self.queue.as_ref(), batch)?;
        }
        let mut unsealed = locked(&self.unsealed);
        let sealed: usize = unsealed.accesses.drain(..count).map(|access| size_of_access(&access)).sum();
        unsealed.bytes -= sealed;
        Ok(())
    }
}

fn size_of_access(access: &Access) -> usize {
    let texts = access.parameters.iter().chain([&access.accessed_by, &access.request]);
    size_of::<Access>() + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>()
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use tollbook_ledger::{Class, DataDir, KeysDir, Ledger};
    use tollbook_schemas::{AccessKind, Interface, Record};

    use super::*;

    #[tokio::test]
    async fn accesses_that_cannot_be_sealed_are_kept_and_then_stop_further_requests() {
        let folder = tempfile::tempdir().unwrap();
        let (data, keys) = (DataDir::new(folder.path().join("data")), KeysDir::new(folder.path().join("keys")));
        let home = Home::new(data, keys, Default::default());
        let log = AccessLog::new(&home, None);
        let access = || Access {
            time: Timestamp::now(),
            accessed_by: "dev-17".into(),
            interface: Interface::Postgres,
            kind: AccessKind::Query,
            request: format!("{}SELECT 1", " ".repeat(MAX_UNSEALED_BYTES / 32)),
            parameters: Vec::new(),
        };
        assert_eq!((0..40).take_while(|_| log.add(access()).is_ok()).count(), 32);
        assert!(log.seal().await.is_err() && log.add(access()).is_err());

        home.init("test.example/log").unwrap();
        log.seal().await.unwrap();
        log.add(access()).unwrap();
        log.close().await.unwrap();
        assert!(log.add(access()).is_err());
        let sealed = Ledger::open(&home.data).unwrap().collect::<Access>(Class::Notes, Access::TYPE).unwrap();
        assert_eq!(sealed.iter().filter(|(.., it)| it.request.ends_with("SELECT 1")).count(), 33);
    }
}
