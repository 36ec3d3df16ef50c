//! Secrets that version 0.1 registered. It kept only keyed hashes of their fragments.

use data_encoding::BASE64_NOPAD;

use super::spelling::{FRAGMENT_LEN, Fragment, STEPS};
use super::table::{Table, mix, word};
use crate::FingerprintKey;

/// How much of a fragment's cheap hash was kept.
const SLOT_BITS: u32 = 20;
/// The slot, the index into `STEPS`, and the hash.
const STORED_LEN: usize = 4 + 1 + 8;

pub(super) struct HashedFragments {
    key: [u8; 32],
    /// By slot, so that BLAKE3 is seldom needed.
    pub(super) table: Table<HashedFragment>,
}

pub(super) struct HashedFragment {
    hash: [u8; 8],
    /// The secret's number, times the number of `STEPS`, plus the step's.
    secret_and_step: u32,
}

impl HashedFragments {
    pub(super) fn new(key: &FingerprintKey) -> Self {
        Self { key: key.derive("tollbook 2026 fragments of registered secrets"), table: Table::new() }
    }

    /// `None` if they are damaged.
    pub(super) fn add(&mut self, secret: usize, base64: &str) -> Option<()> {
        for [a, b, c, d, step, hash @ ..] in BASE64_NOPAD.decode(base64.as_bytes()).ok()?.as_chunks::<STORED_LEN>().0 {
            let (slot, step) = (u32::from_be_bytes([*a, *b, *c, *d]), usize::from(*step));
            if slot >> SLOT_BITS != 0 || step >= STEPS.len() {
                return None;
            }
            let secret_and_step = (secret * STEPS.len() + step) as u32;
            self.table.push(slot << (u32::BITS - SLOT_BITS), HashedFragment { hash: *hash, secret_and_step });
        }
        Some(())
    }

    pub(super) fn find(&self, text: &[u8], found: &mut Vec<Fragment>) {
        if self.table.len() == 0 {
            return;
        }
        for (at, fragment) in text.windows(FRAGMENT_LEN).enumerate() {
            let candidates = self.table.get(self.slot(fragment) << (u32::BITS - SLOT_BITS));
            if candidates.is_empty() {
                continue;
            }
            let hash = self.hash(fragment);
            for (_, known) in candidates.iter().filter(|(_, known)| known.hash == hash) {
                let both = known.secret_and_step as usize;
                found.push(Fragment { at, secret: both / STEPS.len(), step: (both % STEPS.len()) as u8 });
            }
        }
    }

    pub(super) fn slot(&self, fragment: &[u8]) -> u32 {
        mix(word(fragment) ^ word(&self.key), word(&fragment[4..]) ^ word(&self.key[8..])) >> (u32::BITS - SLOT_BITS)
    }

    pub(super) fn hash(&self, fragment: &[u8]) -> [u8; 8] {
        blake3::keyed_hash(&self.key, fragment).as_bytes().first_chunk().copied().unwrap_or_default()
    }
}
