//! Secrets and canaries that the operator registered, and the search for any 12 characters of them.

mod encrypted;
mod hashed;
mod index;
mod spelling;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tollbook_schemas::{HostPattern, SecretClass};

use self::encrypted::Encrypted;
use self::hashed::HashedFragments;
use self::index::AnchorIndex;
pub(crate) use self::spelling::FRAGMENT_LEN;
use self::spelling::{Fragment, Plaintext, SPELLINGS, STEPS};
use crate::decode::Step;
use crate::{FingerprintKey, Formats};

const MAX_SECRET_BYTES: usize = 16 * 1024;

/// A registered secret. With the fingerprint key it can be rebuilt from this, so it is stored in the keys folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registered {
    pub name: String,
    pub class: SecretClass,
    pub fingerprint: String,
    /// The hosts that may receive it.
    pub hosts: Vec<HostPattern>,
    #[serde(flatten)]
    stored: Stored,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored {
    /// The secret, and its [`public_ranges`].
    Encrypted { base64: String, public: Vec<Range<usize>> },
    /// As version 0.1 wrote it: a hash of each fragment of each spelling, in base64. That is 450 times the secret's size.
    Fragments(String),
}

/// Finds the fragments of all registered secrets.
pub(crate) struct Index {
    anchors: AnchorIndex,
    hashed: HashedFragments,
}

impl Registered {
    /// Encrypts a secret. The error says why it cannot be registered.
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
        let public = public_ranges(secret, formats);
        let whole_only = class == SecretClass::Placeholder;
        let plaintext = Plaintext { bytes: secret, offset: 0, len: secret.len(), public: &public, whole_only };
        if SPELLINGS.iter().all(|spelling| plaintext.anchors(spelling).next().is_none()) {
            return Err("that secret is too repetitive to tell from ordinary text".into());
        }
        let fingerprint = key.fingerprint(secret);
        let stored = Stored::Encrypted { base64: Encrypted::new(secret, &fingerprint, key).to_base64(), public };
        Ok(Self { name: name.into(), class, fingerprint, hosts, stored })
    }
}

impl Index {
    /// Moves what is stored of each secret into the index, and leaves its name, class, fingerprint and hosts.
    pub(crate) fn new(key: &FingerprintKey, secrets: &mut [Registered]) -> Result<Self, String> {
        let (mut anchors, mut hashed) = (AnchorIndex::new(key), HashedFragments::new(key));
        for (number, secret) in secrets.iter_mut().enumerate() {
            let added = match std::mem::replace(&mut secret.stored, Stored::Fragments(String::new())) {
                Stored::Encrypted { base64, public } => Encrypted::from_base64(&base64, &secret.fingerprint, key)
                    .map(|encrypted| anchors.add(number, encrypted, public, secret.class == SecretClass::Placeholder)),
                Stored::Fragments(base64) => hashed.add(number, &base64),
            };
            added.ok_or_else(|| {
                format!(
                    "the secret {0} is damaged, or was registered under another fingerprint key; \
                     run `tollbook secrets remove {0}` and register it again",
                    secret.name
                )
            })?;
        }
        anchors.table.sort();
        hashed.table.sort();
        Ok(Self { anchors, hashed })
    }

    /// Each stretch of `text` that overlapping fragments of one secret cover, with the secret's number and its encoding.
    pub(crate) fn find(&self, text: &[u8]) -> Vec<(usize, Option<Step>, Range<usize>)> {
        let mut fragments = Vec::new();
        self.anchors.find(text, &mut fragments);
        self.hashed.find(text, &mut fragments);
        fragments.sort_unstable();
        let mut found: Vec<(usize, Option<Step>, Range<usize>)> = Vec::new();
        for Fragment { at, secret, step } in fragments {
            match found.iter_mut().rev().take(8).find(|(known, _, range)| *known == secret && range.end >= at) {
                Some((_, _, range)) => range.end = at + FRAGMENT_LEN,
                None => found.push((secret, STEPS[usize::from(step)], at..at + FRAGMENT_LEN)),
            }
        }
        found
    }
}

/// The bytes that other secrets and ordinary text share with this one: a vendor's prefix, a JWT's header, PEM's armour and
/// the fixed start of its body, a URL's scheme and host.
fn public_ranges(secret: &[u8], formats: &Formats) -> Vec<Range<usize>> {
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
    let mut end = 0;
    let stretches = public.chunk_by(|a, b| a == b).filter_map(|stretch| {
        end += stretch.len();
        stretch[0].then_some(end - stretch.len()..end)
    });
    stretches.collect()
}
