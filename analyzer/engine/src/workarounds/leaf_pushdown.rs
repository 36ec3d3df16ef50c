//! DataFusion 55 fails to plan some valid queries that read a struct's field, such as one over a union with an empty side.
//! Whether a side is empty can depend on the data. No stored table gains from moving such reads down, so it is off.
//!
//! Upstream: apache/datafusion#25459.

use datafusion::config::ConfigOptions;

pub(crate) fn disable(settings: &mut ConfigOptions) {
    settings.optimizer.enable_leaf_expression_pushdown = false;
}
