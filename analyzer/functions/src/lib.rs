//! The functions that Tollbook adds to SQL. They measure and parse; the rules decide what is a finding.
//!
//! A function of one or two values is an entry in `simple.rs`. A larger one has its own file, and is listed here. Each
//! carries its [`FunctionDoc`], from which the SQL reference is generated.

mod arg_max;
mod assess_values;
mod baseline;
mod constants;
mod context;
mod count_if;
mod definitions;
mod earliest_latest;
mod listed_urls;
mod lookalike;
mod policy_decision;
mod rhythm;
mod scalar;
mod severity;
mod shell_commands;
mod simple;
mod sliding_totals;
mod times;
mod url_values;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::regex::regexp_like;
use datafusion_functions_json::udfs as json;

pub use baseline::{PeerHistory, Placed, Remember};
pub use constants::check_constants;
pub use context::{Context, decode_function, encode_context, has_context};
pub use definitions::{layer_rank, quantile};
use scalar::Function;
pub use scalar::{FunctionDoc, time_type};
pub use severity::order_severities;

/// The reference entries of the functions that libraries implement.
const OF_LIBRARIES: [FunctionDoc; 6] = [
    FunctionDoc {
        syntax: "regexp_matches(text, pattern[, flags])",
        about: "Whether a regular expression matches anywhere in the text, as in DuckDB. The flag `i` ignores case.",
    },
    FunctionDoc {
        syntax: "json_as_text(json, key, …)", about: "A part of a JSON text, as text. Also `json ->> key`."
    },
    FunctionDoc {
        syntax: "json_get_json(json, key, …)", about: "A part of a JSON text, as JSON. Also `json -> key`."
    },
    FunctionDoc { syntax: "json_contains(json, key, …)", about: "Whether that part exists. Also `json ? key`." },
    FunctionDoc { syntax: "json_length(json[, key, …])", about: "How many items an array or an object has." },
    FunctionDoc { syntax: "json_object_keys(json[, key, …])", about: "The keys of an object, as a list." },
];

/// Adds every function to a session.
pub fn register(state: &mut SessionState, context: Context) -> Result<()> {
    for function in scalars(context) {
        state.register_udf(Arc::new(function.into()))?;
    }
    let of_json = [
        json::json_as_text_udf,
        json::json_get_json_udf,
        json::json_contains_udf,
        json::json_length_udf,
        json::json_object_keys_udf,
    ];
    for function in of_json {
        state.register_udf(function())?;
    }
    state.register_udf(Arc::new((*regexp_like()).clone().with_aliases(["regexp_matches"])))?;
    state.register_udf(Arc::new(times::ToChar::default().into()))?;
    for aggregate in [arg_max::arg_max(), arg_max::arg_min(), count_if::function().into()] {
        state.register_udaf(aggregate)?;
    }
    for aggregate in earliest_latest::both() {
        state.register_udaf(Arc::new(aggregate.into()))?;
    }
    state.register_udwf(Arc::new(sliding_totals::SlidingTotals::default().into()))?;
    state.register_udwf(Arc::new(baseline::Baseline::default().into())).map(drop)
}

/// The reference entry of every function.
pub fn function_docs() -> Vec<FunctionDoc> {
    let scalars = scalars(Context::default()).into_iter().map(|function| function.doc);
    let aggregates = earliest_latest::DOCS.into_iter().chain(arg_max::DOCS).chain([count_if::DOC]);
    scalars
        .chain([times::TO_CHAR])
        .chain(OF_LIBRARIES)
        .chain(aggregates)
        .chain([baseline::DOC, sliding_totals::DOC])
        .collect()
}

fn scalars(context: Context) -> Vec<Function> {
    let larger = [url_values::function(), rhythm::function(), shell_commands::function(), severity::function()];
    let shared = simple::all().into_iter().chain(definitions::functions()).chain(assess_values::functions());
    shared.chain(larger).chain(lookalike::functions()).chain(context.functions()).chain(times::functions()).collect()
}
