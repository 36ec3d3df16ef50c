//! Definitions that rules, reports and the console share, so that their figures agree.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, StringViewArray};
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::DataType;
use tollbook_schemas::Verdict;

use crate::scalar::{Function, FunctionDoc, TEXT};

/// A harness comes last because it logs only its own requests, and not those of the programs that it runs.
const LAYERS: [&str; 6] = ["proxy", "unknown", "ebpf", "network", "vmm", "harness"];

const HAS_LEFT: FunctionDoc = FunctionDoc {
    syntax: "has_left(verdict)",
    about: "Whether the traffic left the sandbox: true unless it was denied. Sums of bytes sent count only such events.",
};
const LAYER_RANK: FunctionDoc = FunctionDoc {
    syntax: "layer_rank(layer)",
    about: "Layers see the same bytes, so totals use the lowest-ranked layer that knows sizes. \
            From 0: `proxy`, `unknown` or NULL, `ebpf`, `network`, `vmm`, `harness`.",
};

/// Layers see the same bytes, so a total uses only one: the lowest-ranked that knows sizes.
pub fn layer_rank(layer: &str) -> usize {
    LAYERS.iter().position(|known| *known == layer).unwrap_or(LAYERS.len())
}

/// The value at `share` of the way through `sorted`, which must not be empty. It rounds down, so the p99 of a small
/// sample leaves out the largest value, and one odd run does not raise it.
pub fn quantile<T: Copy>(sorted: &[T], share: f64) -> T {
    sorted[(share * (sorted.len() - 1) as f64) as usize]
}

pub(crate) fn functions() -> [Function; 2] {
    let has_left = Function::new(HAS_LEFT, &[TEXT], DataType::Boolean, |columns| {
        Ok(Arc::new(distinct(&columns[0], &StringViewArray::new_scalar(Verdict::Denied.as_str()))?))
    });
    let rank = Function::new(LAYER_RANK, &[TEXT], DataType::Int64, |columns| {
        let ranks = columns[0].as_string_view().iter().map(|layer| layer_rank(layer.unwrap_or("unknown")) as i64);
        Ok(Arc::new(Int64Array::from_iter_values(ranks)))
    });
    [has_left, rank]
}
