//! A hash join cannot spill to disk. If one runs out of memory before anyone has seen its rows, the query is run again
//! with sort-merge joins.
//!
//! Upstream: apache/datafusion#24768.

use datafusion::prelude::DataFrame;

pub(crate) fn with_merge_joins(frame: DataFrame) -> DataFrame {
    let (mut state, plan) = frame.into_parts();
    let settings = state.config_mut().options_mut();
    settings.optimizer.prefer_hash_join = false;
    // With one partition, DataFusion plans only hash joins.
    settings.execution.target_partitions = settings.execution.target_partitions.max(2);
    DataFrame::new(state, plan)
}
