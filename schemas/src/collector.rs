//! Which collectors a ledger takes batches from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Record;

/// A collector was enrolled, or revoked. The newest for a name is in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Enrollment {
    /// What the `source` of its events starts with.
    pub name: String,
    /// The key that signs its batches.
    pub key: String,
    /// If given, all that it sends is put on this node, whatever it says.
    pub node: Option<String>,
    /// Whether it may declare runs, and have its events' run ids believed.
    pub declares_runs: bool,
    pub revoked: bool,
    pub by: String,
}

impl Record for Enrollment {
    const TYPE: &'static str = "enrollment";
}
