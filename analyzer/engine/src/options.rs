//! The settings of an engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use tollbook_lists::Lists;

use crate::lookups::Lookups;
use crate::store::Check;

/// How an engine reads its ledger, and how much it may use.
#[derive(Clone, Debug)]
pub struct Options {
    /// How snapshot files are checked when they are opened.
    pub check: Check,
    /// The setting `sql.memory`. Each memory pool is sized from it.
    pub memory_bytes: usize,
    /// By task, the most bytes that one run may upload.
    pub budgets: BTreeMap<String, u64>,
    /// The drop sites and operations that SQL knows.
    pub lists: Arc<Lists>,
    /// Files of the user's that are tables too.
    pub lookups: Lookups,
    /// The URL of a Ballista scheduler, which then runs every query that reads snapshot files.
    pub cluster: Option<String>,
    /// If set, `events` lacks the records from this `seq` on that are in no snapshot.
    pub tail_end: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            check: Check::Size,
            memory_bytes: 1 << 30,
            budgets: BTreeMap::new(),
            lists: Lists::shipped(),
            lookups: Lookups::new(),
            cluster: None,
            tail_end: None,
        }
    }
}
