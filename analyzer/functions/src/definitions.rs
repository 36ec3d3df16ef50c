//! Definitions that rules, reports and the console share, so that their figures agree.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringViewArray};
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Int64Type};
use tollbook_schemas::Verdict;
use tollbook_schemas::address::{is_private, parse_ip};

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
const IS_REQUEST: FunctionDoc = FunctionDoc {
    syntax: "is_request(kind, layer, host, dst_ip, dst_port, verdict)",
    about: "Whether an allowlist judges it: a request to a known destination, or a connection that has a verdict or a host. \
            A sensor's view of a connection to the proxy is not one, even where the proxy has a host name.",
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

pub(crate) fn functions() -> [Function; 3] {
    let has_left = Function::new(HAS_LEFT, &[TEXT], DataType::Boolean, |columns| {
        Ok(Arc::new(distinct(&columns[0], &StringViewArray::new_scalar(Verdict::Denied.as_str()))?))
    });
    let rank = Function::new(LAYER_RANK, &[TEXT], DataType::Int64, |columns| {
        let ranks = columns[0].as_string_view().iter().map(|layer| layer_rank(layer.unwrap_or("unknown")) as i64);
        Ok(Arc::new(Int64Array::from_iter_values(ranks)))
    });
    let arguments = [TEXT, TEXT, TEXT, TEXT, DataType::Int64, TEXT];
    [has_left, rank, Function::new(IS_REQUEST, &arguments, DataType::Boolean, |columns| Ok(are_requests(columns)))]
}

fn are_requests(columns: &[ArrayRef]) -> ArrayRef {
    let [kinds, layers, hosts, addresses, verdicts] = [0, 1, 2, 3, 5].map(|at| columns[at].as_string_view());
    let ports = columns[4].as_primitive::<Int64Type>();
    let is_to_proxy = |row| {
        (layers.is_valid(row) && ["ebpf", "vmm"].contains(&layers.value(row)))
            && (ports.is_valid(row) && ![22, 80, 443].contains(&ports.value(row)))
            && (addresses.is_valid(row) && parse_ip(addresses.value(row)).is_some_and(is_private))
    };
    let is_request = |(row, kind)| match kind {
        _ if hosts.is_null(row) && addresses.is_null(row) => false,
        Some("http") => true,
        Some("connection") => verdicts.is_valid(row) || (hosts.is_valid(row) && !is_to_proxy(row)),
        _ => false,
    };
    Arc::new(BooleanArray::from(kinds.iter().enumerate().map(is_request).collect::<Vec<bool>>()))
}
