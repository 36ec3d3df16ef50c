//! Threads for work that must not hold up collection.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// Planning a query recurses once for each operator in it.
const STACK_BYTES: usize = 256 << 20;

/// A low-priority runtime. Dropping it does not wait for its tasks.
pub struct Background {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Background {
    /// It has a thread for each core, and at least `min_threads`.
    pub fn new(name: &str, min_threads: usize) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(std::thread::available_parallelism().map_or(1, usize::from).max(min_threads))
            .thread_name(name)
            .thread_stack_size(STACK_BYTES)
            .on_thread_start(tollbook_sensors::lower_thread_priority)
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Dropping the returned future cancels the work. A panic becomes an error.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> anyhow::Result<T> {
        let mut task = tokio::task::JoinSet::new();
        task.spawn_on(work, &self.handle);
        match task.join_next().await {
            Some(Ok(outcome)) => outcome,
            _ => anyhow::bail!("the query engine failed; the log has the cause"),
        }
    }

    #[cfg(test)]
    pub(crate) fn tasks(&self) -> usize {
        self.handle.metrics().num_alive_tasks()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
