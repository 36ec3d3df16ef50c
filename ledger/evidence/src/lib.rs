//! Evidence: chosen records with the proofs that they are in a ledger, as one JSON file.
//!
//! [`check`] needs nothing but the file and the reviewer's anchors. A run's evidence can also prove that it holds all of that
//! run's records, by way of a [`commitment`] in the ledger. Making evidence needs the `write` feature.

mod check;
pub mod commitment;
mod completeness;
mod inclusion;
#[cfg(feature = "write")]
mod write;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use tollbook_ledger::{Hash, KeyHistory, Ranges, SignedCheckpoint};

pub use check::{EvidenceReport, check};
pub use completeness::{Committed, MAX_QUIET_BLOCKS, PartProof};
pub use inclusion::ProvedRecord;
#[cfg(feature = "write")]
pub use write::{ListProof, write};

const FORMAT_PREFIX: &str = "tollbook-evidence/";
const FORMAT: &str = "tollbook-evidence/1";
/// Exactly the files that have `completeness` are in this format.
const FORMAT_WITH_COMPLETENESS: &str = "tollbook-evidence/2";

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
struct Evidence<Blocks = Vec<ProvedBlock>> {
    format: String,
    subject: Subject,
    keys: KeyHistory,
    checkpoint: SignedCheckpoint,
    earlier_checkpoints: Vec<Earlier>,
    blocks: Blocks,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    completeness: Option<completeness::Proof>,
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

fn format_for(has_completeness: bool) -> &'static str {
    if has_completeness { FORMAT_WITH_COMPLETENESS } else { FORMAT }
}
