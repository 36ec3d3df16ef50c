//! The functions that Tollbook adds to SQL. They measure and parse; the rules decide what is a finding.
//!
//! A function of one or two values is an entry in `simple.rs`. A larger one has its own file, and is listed here. Each
//! carries its [`FunctionDoc`], from which the SQL reference is generated.

mod assess_values;
mod baseline;
mod definitions;
mod earliest_latest;
mod policy_decision;
mod rhythm;
mod scalar;
mod simple;
mod url_values;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::ScalarUDF;
use tollbook_policy::History;

pub use baseline::{PeerHistory, Placed, Remember};
pub use definitions::{layer_rank, quantile};
use scalar::Function;
pub use scalar::{FunctionDoc, time_type};

/// Adds every function to a session. `policy_decision` consults `history`.
pub fn register(state: &mut SessionState, history: Arc<History>) -> Result<()> {
    for function in scalars(history) {
        state.register_udf(Arc::new(function.into()))?;
    }
    for aggregate in earliest_latest::both() {
        state.register_udaf(Arc::new(aggregate.into()))?;
    }
    state.register_udwf(Arc::new(baseline::Baseline::default().into())).map(drop)
}

/// The policies that `function` consults, if it is `policy_decision`. They travel with a plan to a cluster.
pub fn history_of(function: &ScalarUDF) -> Option<&History> {
    function.inner().downcast_ref::<Function>()?.history.as_deref()
}

/// `policy_decision`, rebuilt from what [`history_of`] returned.
pub fn policy_decision_with(history: History) -> ScalarUDF {
    policy_decision::function(history.into()).into()
}

/// The reference entry of every function.
pub fn function_docs() -> Vec<FunctionDoc> {
    let scalars = scalars(Arc::default()).into_iter().map(|function| function.doc);
    scalars.chain(earliest_latest::DOCS).chain([baseline::DOC]).collect()
}

fn scalars(history: Arc<History>) -> Vec<Function> {
    let larger = [url_values::function(), rhythm::function(), policy_decision::function(history)];
    simple::all().into_iter().chain(definitions::functions()).chain(larger).chain(assess_values::functions()).collect()
}
