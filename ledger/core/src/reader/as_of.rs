//! A ledger as an earlier checkpoint had it.

use super::{Headers, Ledger};
use crate::SignedCheckpoint;
use crate::error::{Error, Result};

impl Ledger {
    /// Only the blocks that `checkpoint` covers. Every removal still applies, also one that was ordered later.
    pub fn as_of(&self, checkpoint: &SignedCheckpoint) -> Result<Self> {
        let refused = |cause: &str| Error::Damaged(format!("the checkpoint of {} blocks {cause}", checkpoint.size));
        self.keys.check(checkpoint).map_err(|cause| refused(&cause))?;
        match self.tree().root_at(checkpoint.size)? {
            Some(root) if root == checkpoint.root => {}
            Some(_) => return Err(refused("signs other blocks than these: history was rewritten or forked")),
            None => return Err(refused("is newer than this ledger: its end was cut off, or this is an older copy")),
        }
        let headers = Headers::read_up_to(self.dir(), checkpoint)?;
        Ok(Self { checkpoint: checkpoint.clone(), headers, ..self.clone() })
    }
}
