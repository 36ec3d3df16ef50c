//! A hash join cannot spill to disk. Where nobody has seen a query's rows yet, it can be run again with joins that sort.

use datafusion::prelude::DataFrame;

use super::Engine;
use crate::Rows;
use crate::error::{Error, Result};

impl Engine {
    /// What `take` makes of a query's rows. It may be called twice, and must then start afresh.
    pub(super) async fn gather_frame<T, F>(&self, frame: DataFrame, take: impl Fn(Rows) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        match take(self.execute(frame.clone()).await?).await {
            Err(error) if Error::tells_of_exhaustion(&error) && !self.allowance.is_guests() => {}
            outcome => return outcome,
        }
        let (mut state, plan) = frame.into_parts();
        let settings = state.config_mut().options_mut();
        settings.optimizer.prefer_hash_join = false;
        // With one partition, DataFusion plans no other join.
        settings.execution.target_partitions = settings.execution.target_partitions.max(2);
        take(self.execute(DataFrame::new(state, plan)).await?).await
    }
}
