//! Secrets and canaries that the operator registered, known only by hashes of their fragments.

use std::collections::HashMap;
use std::ops::Range;

use data_encoding::{BASE32_NOPAD, BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use serde::{Deserialize, Serialize};
use tollbook_schemas::{HostPattern, SecretClass};

use crate::decode::Step;
use crate::{FingerprintKey, Formats};

/// Shorter fragments turn up in ordinary URLs by chance.
pub(crate) const FRAGMENT_LEN: usize = 12;
const MAX_SECRET_BYTES: usize = 16 * 1024;
const FILTER_BITS: u32 = 20;
const STEPS: [Option<Step>; 4] = [None, Some(Step::Base64), Some(Step::Base32), Some(Step::Hex)];
/// The filter's slot, the index into `STEPS`, and the hash.
const STORED_LEN: usize = 4 + 1 + 8;

/// A registered secret. With the fingerprint key it can be rebuilt from this, so it is stored in the keys folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registered {
    pub name: String,
    pub class: SecretClass,
    pub fingerprint: String,
    /// The hosts that may receive it.
    pub hosts: Vec<HostPattern>,
    fragments: String,
}

/// The fragments of all registered secrets.
pub(crate) struct Index {
    key: [u8; 32],
    /// One bit for each cheap hash that some fragment has, so that BLAKE3 is seldom needed.
    filter: Vec<u64>,
    fragments: HashMap<[u8; 8], Vec<(usize, Option<Step>)>>,
}

impl Registered {
    /// Hashes the fragments of a secret. The error says why it cannot be registered.
    pub fn new(
        name: &str,
        secret: &[u8],
        class: SecretClass,
        hosts: Vec<HostPattern>,
        key: &FingerprintKey,
        formats: &Formats,
    ) -> Result<Self, String> {
        crate::mask::check_kind(name)?;
        if !(FRAGMENT_LEN..=MAX_SECRET_BYTES).contains(&secret.len()) {
            return Err(format!(
                "a secret must have {FRAGMENT_LEN} to {MAX_SECRET_BYTES} bytes, and this has {}",
                secret.len()
            ));
        }
        // A placeholder counts only whole, so every fragment of it is kept and none of its encodings.
        let whole_only = class == SecretClass::Placeholder;
        let (public, index) = (public_bytes(secret, formats), Index::empty(key));
        let mut stored = Vec::new();
        for spelling in spellings(secret).iter().take(if whole_only { 1 } else { usize::MAX }) {
            for (at, fragment) in spelling.text.windows(FRAGMENT_LEN).enumerate() {
                let covered = spelling.secret_bytes(at..at + FRAGMENT_LEN, secret.len());
                if whole_only || is_distinctive(&secret[covered.clone()], &public[covered]) {
                    let step = STEPS.iter().position(|step| *step == spelling.step).unwrap_or_default() as u8;
                    stored
                        .push([index.slot(fragment).to_be_bytes().as_slice(), &[step], &index.hash(fragment)].concat());
                }
            }
        }
        if stored.is_empty() {
            return Err("that secret is too repetitive to tell from ordinary text".into());
        }
        // Sorted, so that the file does not give away their order.
        stored.sort();
        stored.dedup();
        let fragments = BASE64_NOPAD.encode(&stored.concat());
        Ok(Self { name: name.into(), class, fingerprint: key.fingerprint(secret), hosts, fragments })
    }
}

impl Index {
    fn empty(key: &FingerprintKey) -> Self {
        Self {
            key: key.derive("tollbook 2026 fragments of registered secrets"),
            filter: Vec::new(),
            fragments: HashMap::new(),
        }
    }

    pub(crate) fn new(key: &FingerprintKey, secrets: &[Registered]) -> Result<Self, String> {
        let mut index = Self::empty(key);
        for (number, secret) in secrets.iter().enumerate() {
            index.filter.resize(1 << (FILTER_BITS - 6), 0);
            let damaged = || format!("the fragments of the secret {} are damaged; register it again", secret.name);
            let stored = BASE64_NOPAD.decode(secret.fragments.as_bytes()).map_err(|_| damaged())?;
            for [a, b, c, d, step, hash @ ..] in stored.as_chunks::<STORED_LEN>().0 {
                let slot = u32::from_be_bytes([*a, *b, *c, *d]);
                *index.filter.get_mut(slot as usize / 64).ok_or_else(damaged)? |= 1 << (slot % 64);
                index
                    .fragments
                    .entry(*hash)
                    .or_default()
                    .push((number, *STEPS.get(usize::from(*step)).ok_or_else(damaged)?));
            }
        }
        Ok(index)
    }

    /// Each stretch of `text` that overlapping fragments of one secret cover, with the secret's number and its encoding.
    pub(crate) fn find(&self, text: &[u8]) -> Vec<(usize, Option<Step>, Range<usize>)> {
        let mut found: Vec<(usize, Option<Step>, Range<usize>)> = Vec::new();
        if self.filter.is_empty() {
            return found;
        }
        for (at, fragment) in text.windows(FRAGMENT_LEN).enumerate() {
            let slot = self.slot(fragment);
            if self.filter[slot as usize / 64] & 1 << (slot % 64) == 0 {
                continue;
            }
            for (number, step) in self.fragments.get(&self.hash(fragment)).into_iter().flatten() {
                match found.iter_mut().rev().take(8).find(|(known, _, range)| known == number && range.end >= at) {
                    Some((_, _, range)) => range.end = at + FRAGMENT_LEN,
                    None => found.push((*number, *step, at..at + FRAGMENT_LEN)),
                }
            }
        }
        found
    }

    fn slot(&self, fragment: &[u8]) -> u32 {
        let word = |bytes: &[u8]| bytes.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        let product =
            u128::from(word(fragment) ^ word(&self.key)) * u128::from(word(&fragment[4..]) ^ word(&self.key[8..]));
        ((product as u64 ^ (product >> 64) as u64) >> (64 - FILTER_BITS)) as u32
    }

    fn hash(&self, fragment: &[u8]) -> [u8; 8] {
        blake3::keyed_hash(&self.key, fragment).as_bytes().first_chunk().copied().unwrap_or_default()
    }
}

/// One way that a secret can be written.
struct Spelling {
    text: Vec<u8>,
    step: Option<Step>,
    bits: usize,
    /// How many of the secret's bytes were left off the front, to shift its alignment.
    skipped: usize,
}

impl Spelling {
    fn secret_bytes(&self, characters: Range<usize>, len: usize) -> Range<usize> {
        self.skipped + characters.start * self.bits / 8
            ..len.min(self.skipped + (characters.end * self.bits).div_ceil(8))
    }
}

/// A piece cut from encoded text is too short to decode, so the encodings are indexed too, at every alignment.
fn spellings(secret: &[u8]) -> Vec<Spelling> {
    let spaces_as_plus = secret.iter().map(|byte| if *byte == b' ' { b'+' } else { *byte }).collect();
    let plain = [secret.to_vec(), secret.to_ascii_lowercase(), spaces_as_plus];
    let mut all: Vec<_> = plain.into_iter().map(|text| Spelling { text, step: None, bits: 8, skipped: 0 }).collect();
    let encodings = [
        (BASE64_NOPAD, Step::Base64, 3, false),
        (BASE64URL_NOPAD, Step::Base64, 3, false),
        (BASE32_NOPAD, Step::Base32, 5, false),
        (BASE32_NOPAD, Step::Base32, 5, true),
        (HEXLOWER, Step::Hex, 1, false),
        (HEXUPPER, Step::Hex, 1, false),
    ];
    for (encoding, step, alignments, lower) in encodings {
        for skipped in 0..alignments {
            let mut text = encoding.encode(&secret[skipped..]).into_bytes();
            if lower {
                text.make_ascii_lowercase();
            }
            all.push(Spelling { text, step: Some(step), bits: encoding.bit_width(), skipped });
        }
    }
    all
}

/// Whether a fragment identifies the secret: at least half of it is not public, and it is not one repeated character.
fn is_distinctive(bytes: &[u8], public: &[bool]) -> bool {
    let distinct = bytes.iter().enumerate().filter(|(at, byte)| !bytes[..*at].contains(byte)).count();
    let own = public.iter().filter(|public| !**public).count();
    own >= FRAGMENT_LEN / 2 && distinct >= 4
}

/// Flags the bytes that other secrets and ordinary text share with this one: a vendor's prefix, a JWT's header, PEM's armour and
/// the fixed start of its body, a URL's scheme and host.
fn public_bytes(secret: &[u8], formats: &Formats) -> Vec<bool> {
    let mut public = vec![false; secret.len()];
    formats.find(secret, |found| {
        if found.format.before.is_none() && found.prefix_end > found.range.start {
            public[found.range.start..found.prefix_end].fill(true);
        }
    });
    let shared = r"(?x-u) eyJ[\w-]*\. | (-----BEGIN[^-]*-----)\s*\S{0,48} | -----[^-]*----- | ([a-z][a-z0-9+]*://)(?:[^/@\s]*@)?([^/?\s]*)";
    for found in regex::bytes::Regex::new(shared).iter().flat_map(|shared| shared.captures_iter(secret)) {
        let url_parts = found.get(2).into_iter().chain(found.get(3));
        let parts: Vec<_> =
            if found.get(2).is_some() { url_parts.collect() } else { found.get(0).into_iter().collect() };
        parts.iter().for_each(|part| public[part.range()].fill(true));
    }
    public
}
