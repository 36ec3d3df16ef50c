//! Records about how events were collected.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::word_enum::words;
use crate::{HostPattern, Record, SecretClass};

/// Which records came from which lines of a file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ingested {
    pub file: String,
    pub format: String,
    /// The same for every part of one file, under any name.
    pub stream: String,
    /// The first line and the last.
    pub lines: [u64; 2],
    /// Runs of records, each as its first and last `seq`.
    pub seqs: Vec<[u64; 2]>,
    /// Lines that were understood and hold no event, counted by what they were.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped: BTreeMap<String, u64>,
    /// How many of the lines were copies of sealed ones, and were not sealed again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known: Option<u64>,
    /// Who ran `ingest`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// Takes records out of the tables because their lines were read again. They stay in the ledger.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Supersession {
    /// Runs of records, each as its first and last `seq`.
    pub seqs: Vec<[u64; 2]>,
    pub file: String,
    pub reason: String,
    /// Who ran `ingest --supersede`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// Takes reports of tool calls out of the tables because each was merged into a later record. They stay in the ledger.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Replacement {
    /// The `seq` of each earlier record, and that of the record which replaces it.
    pub pairs: Vec<[u64; 2]>,
}

/// A secret was registered, or ceased to be. The secret itself is never in the ledger.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Registration {
    pub name: String,
    pub class: SecretClass,
    pub fingerprint: String,
    pub hosts: Vec<HostPattern>,
    pub removed: bool,
    pub by: String,
}

words! {
    ServeState {
        Started = "started",
        Running = "running",
        Stopped = "stopped",
    }
}

/// `serve` was there, so that a time with no events can be told from one with no collector.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Heartbeat {
    pub state: ServeState,
    /// Each source by name, with what was wrong with it if anything was.
    pub sources: BTreeMap<String, Option<String>>,
}

impl Record for Heartbeat {
    const TYPE: &'static str = "heartbeat";
}

impl Record for Ingested {
    const TYPE: &'static str = "ingested";
}

impl Record for Supersession {
    const TYPE: &'static str = "supersession";
}

impl Record for Replacement {
    const TYPE: &'static str = "replacement";
}

impl Record for Registration {
    const TYPE: &'static str = "registration";
}
