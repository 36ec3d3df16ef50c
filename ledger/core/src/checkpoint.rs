//! Checkpoints (c2sp.org/tlog-checkpoint): the signed size and root of a ledger.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Result};
use crate::hash::serde_as_text;
use crate::note::MAX_NOTE_BYTES;
use crate::{Hash, Note, VerifierKey, durable};

/// A ledger's size and Merkle root at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub origin: String,
    /// How many blocks it covers.
    pub size: u64,
    pub root: Hash,
}

/// A checkpoint with its signed note. The signatures are unchecked until [`crate::KeyHistory::check`] passes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedCheckpoint {
    checkpoint: Checkpoint,
    note: Note,
}

/// Which witnesses a reviewer trusts, and how many of them must have cosigned.
#[derive(Clone, Debug, Default)]
pub struct WitnessPolicy {
    pub witnesses: Vec<VerifierKey>,
    pub quorum: usize,
}

#[cfg(feature = "write")]
impl Checkpoint {
    pub fn sign(self, key: &crate::SigningKey) -> SignedCheckpoint {
        let note = Note::unsigned(format!("{}\n{}\n{}\n", self.origin, self.size, self.root)).sign(key);
        SignedCheckpoint { checkpoint: self, note }
    }
}

/// The largest checkpoint that one witness cosigned, and when.
#[derive(Clone, Debug, Serialize)]
pub struct Cosignature {
    pub witness: String,
    pub blocks: u64,
    pub time: jiff::Timestamp,
}

impl SignedCheckpoint {
    /// Reads a file that Tollbook wrote, which must be exact to the byte.
    pub fn read(path: &Path) -> Result<Self> {
        durable::read_text(path, MAX_NOTE_BYTES)?.parse()
    }

    /// Reads a copy that a person kept, which mail or an editor may have re-encoded.
    pub fn read_user_file(path: &Path) -> Result<Self> {
        let text = tollbook_text::read_user_file(path, 2 * MAX_NOTE_BYTES).map_err(Error::UserFile)?;
        let lines: String = text.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect();
        lines.parse().map_err(|cause| Error::Invalid(format!("{}: {cause}", path.display())))
    }

    pub fn note(&self) -> &Note {
        &self.note
    }
}

impl std::ops::Deref for SignedCheckpoint {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.checkpoint
    }
}

impl FromStr for SignedCheckpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let note: Note = text.parse()?;
        let mut lines = note.text().lines();
        let mut parse = || {
            let origin = lines.next().filter(|origin| !origin.is_empty())?.to_owned();
            Some(Checkpoint { origin, size: parse_size(lines.next()?)?, root: lines.next()?.parse().ok()? })
        };
        let checkpoint = parse().ok_or_else(|| {
            Error::Invalid("not a checkpoint: expected an origin, a size and a root, a line each".into())
        })?;
        Ok(Self { checkpoint, note })
    }
}

impl fmt::Display for SignedCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.note.fmt(f)
    }
}

serde_as_text!(SignedCheckpoint);

impl WitnessPolicy {
    /// Reports these witnesses' cosignatures, and demands none.
    pub fn optional(witnesses: impl IntoIterator<Item = VerifierKey>) -> Self {
        Self { witnesses: witnesses.into_iter().collect(), quorum: 0 }
    }

    /// For each trusted witness that cosigned any of `checkpoints`, the largest size that it cosigned and when.
    pub fn cosigned(&self, checkpoints: &[&SignedCheckpoint]) -> Vec<Cosignature> {
        let distinct = self.witnesses.iter().enumerate().filter(|(at, key)| !self.witnesses[..*at].contains(key));
        distinct
            .filter_map(|(_, key)| {
                let cosigned = checkpoints.iter().filter_map(|it| Some((it.size, it.note.cosigned_at(key)?)));
                let (blocks, time) = cosigned.max()?;
                Some(Cosignature { witness: key.name().to_owned(), blocks, time })
            })
            .collect()
    }

    /// The most blocks that a quorum has cosigned. The checkpoints must all be from one history.
    pub fn quorum_blocks(&self, cosigned: &[Cosignature]) -> Option<u64> {
        let mut sizes: Vec<u64> = cosigned.iter().map(|it| it.blocks).collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        sizes.get(self.quorum.checked_sub(1)?).copied()
    }
}

/// A decimal with no sign and no leading zero, as the specifications write sizes.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    text.parse().ok().filter(|size: &u64| size.to_string() == text)
}
