//! Which key may sign a checkpoint of a given size.

use serde::{Deserialize, Serialize};

use crate::checkpoint::parse_size;
use crate::error::{Error, Result};
use crate::{KeyRole, Note, SignedCheckpoint, VerifierKey};

/// No origin has a space in it, so a rotation can never be taken for a checkpoint.
const ROTATION_TITLE: &str = "tollbook key rotation v1";

/// A ledger's first key and the rotations since, each checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct KeyHistory {
    first: VerifierKey,
    rotations: Vec<Rotated>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rotated {
    key: VerifierKey,
    from_size: u64,
    note: Note,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    first: VerifierKey,
    rotations: Vec<Note>,
}

impl KeyHistory {
    pub fn new(first: VerifierKey) -> Self {
        Self { first, rotations: Vec::new() }
    }

    pub fn first(&self) -> &VerifierKey {
        &self.first
    }

    pub fn current(&self) -> &VerifierKey {
        self.rotations.last().map_or(&self.first, |rotated| &rotated.key)
    }

    /// Every key, oldest first, with the size from which it signs.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = (&VerifierKey, u64)> {
        std::iter::once((&self.first, 0)).chain(self.rotations.iter().map(|rotated| (&rotated.key, rotated.from_size)))
    }

    pub fn rotations(&self) -> impl Iterator<Item = &Note> {
        self.rotations.iter().map(|rotated| &rotated.note)
    }

    /// The statement, signed by both, that `new` replaces `old` for checkpoints of `from_size` blocks or more.
    #[cfg(feature = "write")]
    pub(crate) fn rotation_note(old: &crate::SigningKey, new: &crate::SigningKey, from_size: u64) -> Note {
        let text = format!("{ROTATION_TITLE}\n{}\n{}\n{from_size}\n", old.public(), new.public());
        Note::unsigned(text).sign(old).sign(new)
    }

    /// Checks and adds the next rotation. Returns the size from which its key signs.
    pub fn rotate(&mut self, note: Note) -> Result<u64> {
        let invalid = |cause: &str| Error::Invalid(format!("a key rotation {cause}"));
        let lines: Vec<&str> = note.text().lines().collect();
        let [ROTATION_TITLE, old, new, from_size] = lines[..] else {
            return Err(invalid("is malformed"));
        };
        let (old, key): (VerifierKey, VerifierKey) = (old.parse()?, new.parse()?);
        let from_size = parse_size(from_size).ok_or_else(|| invalid("has a malformed size"))?;
        if old != *self.current() || self.keys().any(|(known, since)| *known == key || since >= from_size) {
            return Err(invalid("does not follow from the key before it"));
        }
        if key.name() != old.name() || key.role() != KeyRole::Ledger {
            return Err(invalid("changes the ledger's name or the kind of key"));
        }
        if !note.is_signed_by(&old) || !note.is_signed_by(&key) {
            return Err(invalid("is not signed by both keys"));
        }
        self.rotations.push(Rotated { key, from_size, note });
        Ok(from_size)
    }

    /// The note with only the signature of the key in force, for storing a checkpoint from an untrusted sender.
    pub fn with_own_signature_only(&self, checkpoint: &SignedCheckpoint) -> Note {
        checkpoint.note().with_signature_of(self.in_force(checkpoint.size))
    }

    fn in_force(&self, size: u64) -> &VerifierKey {
        self.keys().rfind(|(_, since)| *since <= size).map_or(&self.first, |(key, _)| key)
    }

    /// Checks that the key in force at its size signed the checkpoint. The error completes "the checkpoint …".
    pub fn check(&self, checkpoint: &SignedCheckpoint) -> Result<(), String> {
        if checkpoint.origin != self.first.name() {
            return Err(format!("is of {}, not of {}", checkpoint.origin, self.first.name()));
        }
        let in_force = self.in_force(checkpoint.size);
        if checkpoint.note().is_signed_by(in_force) {
            return Ok(());
        }
        Err(match self.keys().find(|(key, _)| checkpoint.note().is_signed_by(key)) {
            Some((key, _)) => format!(
                "is signed by key {}, which is retired or not yet in force at {} blocks, where key {} signs",
                key.id_hex(),
                checkpoint.size,
                in_force.id_hex()
            ),
            None => format!("has no valid signature by the ledger's key {}", in_force.id_hex()),
        })
    }
}

impl TryFrom<Written> for KeyHistory {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        let mut history = Self::new(written.first);
        for note in written.rotations {
            history.rotate(note)?;
        }
        Ok(history)
    }
}

impl From<KeyHistory> for Written {
    fn from(history: KeyHistory) -> Self {
        Self { rotations: history.rotations().cloned().collect(), first: history.first }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Checkpoint, Hash, SigningKey};

    fn key() -> SigningKey {
        SigningKey::generate("log.test", KeyRole::Ledger).unwrap()
    }

    #[test]
    fn each_key_signs_only_the_sizes_at_which_it_is_in_force() {
        let (old, new) = (key(), key());
        let mut history = KeyHistory::new(old.public().clone());
        history.rotate(KeyHistory::rotation_note(&old, &new, 10)).unwrap();
        let passes = |size, key| {
            history.check(&Checkpoint { origin: "log.test".into(), size, root: Hash::default() }.sign(key)).is_ok()
        };
        assert_eq!([passes(9, &old), passes(10, &old), passes(9, &new), passes(10, &new)], [true, false, false, true]);
    }

    #[test]
    fn a_rotation_needs_both_signatures_and_must_start_from_the_current_key() {
        let (old, new, stranger) = (key(), key(), key());
        let mut history = KeyHistory::new(old.public().clone());
        let text = KeyHistory::rotation_note(&old, &new, 10).text().to_owned();
        assert!(history.rotate(Note::unsigned(text.clone()).sign(&old)).is_err());
        assert!(history.rotate(Note::unsigned(text).sign(&new)).is_err());
        assert!(history.rotate(KeyHistory::rotation_note(&stranger, &new, 10)).is_err());
        assert_eq!(history.current(), old.public());
    }
}
