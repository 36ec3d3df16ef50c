//! The messages that client and server share.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use tollbook_ledger::{Hash, SignedCheckpoint};

pub(crate) const MAX_BODY_BYTES: usize = 160 * 1024;
pub(crate) const SIZE_TYPE: &str = "text/x.tlog.size";
const MAX_PROOF_HASHES: usize = 63;

/// The body of `POST /add-checkpoint`.
pub(crate) struct AddCheckpoint {
    pub old_size: u64,
    pub proof: Vec<Hash>,
    pub checkpoint: SignedCheckpoint,
}

/// A ledger's id in URLs and file names.
pub(crate) fn origin_hash(origin: &str) -> String {
    Hash::sha256(origin.as_bytes()).to_hex()
}

impl FromStr for AddCheckpoint {
    type Err = anyhow::Error;

    fn from_str(body: &str) -> Result<Self> {
        let (head, checkpoint) = body.split_once("\n\n").context("there is no empty line before the checkpoint")?;
        let mut lines = head.split('\n');
        let old = lines.next().and_then(|line| line.strip_prefix("old ")).unwrap_or_default();
        let old_size = old
            .parse()
            .ok()
            .filter(|size: &u64| size.to_string() == old)
            .context("the first line is not `old SIZE`")?;
        let proof = lines.map(str::parse).collect::<Result<Vec<Hash>, _>>()?;
        ensure!(proof.len() <= MAX_PROOF_HASHES, "the proof has over {MAX_PROOF_HASHES} hashes");
        Ok(Self { old_size, proof, checkpoint: checkpoint.parse()? })
    }
}

impl fmt::Display for AddCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "old {}", self.old_size)?;
        self.proof.iter().try_for_each(|hash| writeln!(f, "{hash}"))?;
        write!(f, "\n{}", self.checkpoint)
    }
}
