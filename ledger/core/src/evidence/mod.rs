//! Evidence: chosen records with the proofs that they are in a ledger, as one JSON file.

mod check;
#[cfg(feature = "write")]
mod write;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Hash, KeyHistory, Ranges, SignedCheckpoint};
pub use check::{EvidenceReport, ProvedRecord, check};
#[cfg(feature = "write")]
pub use write::write;

const FORMAT_PREFIX: &str = "tollbook-evidence/";
const FORMAT: &str = "tollbook-evidence/1";

/// What the records were chosen for. It is a label from the file's author, and is not signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Run(String),
    Finding(String),
    /// Just these records.
    Seq(Ranges),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Evidence {
    format: String,
    subject: Subject,
    keys: KeyHistory,
    checkpoint: SignedCheckpoint,
    earlier_checkpoints: Vec<Earlier>,
    blocks: Vec<ProvedBlock>,
}

/// A checkpoint that someone else holds, and the proof that the evidence's own extends it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Earlier {
    checkpoint: SignedCheckpoint,
    proof: Vec<Hash>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ProvedBlock {
    /// In base64.
    header: String,
    proof: Vec<Hash>,
    records: Vec<Included>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Included {
    seq: u64,
    #[serde(rename = "type")]
    type_name: String,
    record: Box<RawValue>,
    /// In base64.
    salt: String,
    proof: Vec<Hash>,
}
