//! The settings of an engine.

use std::collections::BTreeMap;

use crate::store::Check;

/// How an engine reads its ledger, and how much it may use.
#[derive(Clone, Debug)]
pub struct Options {
    pub check: Check,
    /// Past this, sorts and aggregates spill to disk. Hash joins have as much again.
    pub memory_bytes: usize,
    /// The most that one run of a task may upload.
    pub budgets: BTreeMap<String, u64>,
    /// The URL of a Ballista scheduler, which is to run all that reads snapshot files.
    pub cluster: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { check: Check::Size, memory_bytes: 1 << 30, budgets: BTreeMap::new(), cluster: None }
    }
}
