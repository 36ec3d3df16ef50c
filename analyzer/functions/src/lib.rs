//! The functions that Tollbook adds to SQL. They measure and parse; the rules decide what is a finding.
//!
//! A function of one or two values is an entry in `simple.rs`. A larger one has its own file, and is listed here. Each
//! carries its [`FunctionDoc`], from which the SQL reference is generated.

mod assess_values;
mod baseline;
mod context;
mod definitions;
mod earliest_latest;
mod listed_urls;
mod lookalike;
mod policy_decision;
mod rhythm;
mod scalar;
mod shell_commands;
mod simple;
mod sliding_totals;
mod url_values;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};

pub use baseline::{PeerHistory, Placed, Remember};
pub use context::{Context, decode_function, encode_context, has_context};
pub use definitions::{layer_rank, quantile};
use scalar::Function;
pub use scalar::{FunctionDoc, time_type};

/// Adds every function to a session.
pub fn register(state: &mut SessionState, context: Context) -> Result<()> {
    for function in scalars(context) {
        state.register_udf(Arc::new(function.into()))?;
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
    scalars.chain(earliest_latest::DOCS).chain([baseline::DOC, sliding_totals::DOC]).collect()
}

fn scalars(context: Context) -> Vec<Function> {
    let larger = [url_values::function(), rhythm::function(), shell_commands::function()];
    let shared = simple::all().into_iter().chain(definitions::functions()).chain(assess_values::functions());
    shared.chain(larger).chain(lookalike::functions()).chain(context.functions()).collect()
}
