//! Checking that blocks are in the signed tree, and records in their blocks.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tollbook_ledger::merkle::{Rfc6962, check_inclusion};
use tollbook_ledger::{Checkpoint, Hash, Header, RecordTree, from_base64};

use crate::ProvedBlock;

/// A record whose proof passed.
#[derive(Serialize)]
pub struct ProvedRecord {
    pub seq: u64,
    pub block: u64,
    pub sealed: Timestamp,
    #[serde(rename = "type")]
    pub type_name: String,
    pub record: Value,
}

impl ProvedRecord {
    /// The record's own `time` field, or else when it was sealed.
    pub fn time(&self) -> Timestamp {
        self.record["time"].as_str().and_then(|time| time.parse().ok()).unwrap_or(self.sealed)
    }
}

pub(crate) fn parse_header(base64: &str) -> Result<Header, String> {
    let header = from_base64::<{ Header::LEN }>(base64.as_bytes()).and_then(|bytes| Header::parse(&bytes));
    header.filter(Header::has_known_format).ok_or_else(|| "a block's header is malformed".into())
}

pub(crate) fn prove_header(header: &Header, proof: &[Hash], head: &Checkpoint) -> Result<(), String> {
    let is_included = check_inclusion::<Rfc6962>(&header.leaf(), header.number(), head.size, proof, &head.root);
    if is_included { Ok(()) } else { Err(format!("block {} is not in the signed tree", header.number())) }
}

/// Adds the block's records to `proved`, and returns its header.
pub(crate) fn prove_block(
    block: &ProvedBlock,
    head: &Checkpoint,
    proved: &mut Vec<ProvedRecord>,
) -> Result<Header, String> {
    let header = parse_header(&block.header)?;
    prove_header(&header, &block.proof, head)?;
    let (number, seqs) = (header.number(), header.seqs());
    for included in &block.records {
        let (seq, json) = (included.seq, without_whitespace(included.record.get()));
        let in_block = || {
            let leaf = RecordTree::leaf(&included.type_name, &from_base64(included.salt.as_bytes())?, &json);
            let (index, count) = (seq.checked_sub(seqs.start)?, seqs.end - seqs.start);
            check_inclusion::<RecordTree>(&leaf, index, count, &included.proof, &header.records_root).then_some(())?;
            serde_json::from_slice(&json).ok()
        };
        let record = in_block().ok_or_else(|| format!("record {seq} is not what was sealed in block {number}"))?;
        let type_name = included.type_name.clone();
        proved.push(ProvedRecord { seq, block: number, sealed: header.time(), type_name, record });
    }
    Ok(header)
}

/// Removes white space between tokens, as in sealed records, so that a file that an editor has indented still verifies.
fn without_whitespace(json: &str) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let keep = |byte: &u8| {
        in_string ^= *byte == b'"' && !escaped;
        escaped = in_string && *byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(keep).collect()
}
