//! Finds fragments by their anchors. An anchor costs 8 bytes, and a byte of a secret has 3 of them.

use std::ops::Range;

use super::encrypted::Encrypted;
use super::spelling::{ANCHOR_LEN, FRAGMENT_LEN, Fragment, Plaintext, SPELLINGS};
use super::table::{Table, mix, word};
use crate::FingerprintKey;

/// Set in every character before it is hashed, so that both cases of a letter share their anchors.
const CASE_BITS: u64 = u64::from_le_bytes([0x20; ANCHOR_LEN]);

pub(super) struct AnchorIndex {
    /// Keys the hash, so that nobody can write text that collides with anchors.
    seeds: [u64; 2],
    secrets: Vec<Secret>,
    /// Anchors are numbered through all spellings of all secrets. This has the first number of each spelling.
    first_anchors: Vec<u32>,
    next_anchor: u32,
    /// The anchors' numbers, by the hash of their characters.
    pub(super) table: Table<u32>,
}

struct Secret {
    /// Among all registered secrets.
    number: usize,
    encrypted: Encrypted,
    public: Vec<Range<usize>>,
    whole_only: bool,
}

impl AnchorIndex {
    pub(super) fn new(key: &FingerprintKey) -> Self {
        let seeds = key.derive("tollbook 2027 anchors of registered secrets");
        let seeds = [word(&seeds), word(&seeds[8..]) | 1];
        Self { seeds, secrets: Vec::new(), first_anchors: Vec::new(), next_anchor: 0, table: Table::new() }
    }

    pub(super) fn add(&mut self, number: usize, encrypted: Encrypted, public: Vec<Range<usize>>, whole_only: bool) {
        let secret = Secret { number, encrypted, public, whole_only };
        let bytes = secret.encrypted.decrypt(0..secret.encrypted.len());
        let plaintext = secret.plaintext(&bytes, 0);
        for spelling in &SPELLINGS {
            let first = self.next_anchor;
            self.first_anchors.push(first);
            for (anchor, characters) in plaintext.anchors(spelling) {
                let (number, swapped) = (first + anchor as u32, spelling.swapped(characters));
                self.table.push(self.hash(&characters), number);
                if swapped != characters {
                    self.table.push(self.hash(&swapped), number);
                }
                self.next_anchor = number + 1;
            }
        }
        self.secrets.push(secret);
    }

    pub(super) fn find(&self, text: &[u8], found: &mut Vec<Fragment>) {
        if self.table.len() == 0 || text.len() < FRAGMENT_LEN {
            return;
        }
        for (at, characters) in text.windows(ANCHOR_LEN).enumerate() {
            let hash = self.hash(characters);
            if self.table.may_have(hash) {
                self.check_all(hash, text, at, found);
            }
        }
    }

    #[cold]
    fn check_all(&self, hash: u32, text: &[u8], at: usize, found: &mut Vec<Fragment>) {
        self.table.get(hash).iter().for_each(|(_, anchor)| self.check(*anchor, text, at, found));
    }

    /// Compares the text around `at` with the secret around an anchor.
    fn check(&self, anchor: u32, text: &[u8], at: usize, found: &mut Vec<Fragment>) {
        let place = self.first_anchors.partition_point(|first| *first <= anchor) - 1;
        let (secret, spelling) = (&self.secrets[place / SPELLINGS.len()], &SPELLINGS[place % SPELLINGS.len()]);
        let anchor = (anchor - self.first_anchors[place]) as usize;
        let around = spelling.bytes_around(anchor, secret.encrypted.len());
        let bytes = secret.encrypted.decrypt(around.clone());
        let plaintext = secret.plaintext(&bytes, around.start);
        let starts = plaintext.fragments_in(spelling, anchor, text, at);
        found.extend(starts.map(|at| Fragment { at, secret: secret.number, step: spelling.step }));
    }

    #[inline]
    fn hash(&self, characters: &[u8]) -> u32 {
        mix((word(characters) | CASE_BITS) ^ self.seeds[0], self.seeds[1])
    }

    #[cfg(test)]
    pub(super) fn heap_bytes(&self) -> usize {
        let held = |secret: &Secret| size_of::<Secret>() + secret.encrypted.len() + size_of_val(&secret.public[..]);
        self.table.heap_bytes() + size_of_val(&self.first_anchors[..]) + self.secrets.iter().map(held).sum::<usize>()
    }
}

impl Secret {
    fn plaintext<'a>(&'a self, bytes: &'a [u8], offset: usize) -> Plaintext<'a> {
        Plaintext { bytes, offset, len: self.encrypted.len(), public: &self.public, whole_only: self.whole_only }
    }
}
