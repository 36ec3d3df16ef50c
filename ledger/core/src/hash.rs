use std::fmt;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use data_encoding::{BASE64, HEXLOWER};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, IoContext, Result};

/// A BLAKE3 or SHA-256 hash. It is written in base64, as checkpoints and witnesses write theirs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// The plain BLAKE3 hash of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    pub fn sha256(bytes: &[u8]) -> Self {
        Self(<sha2::Sha256 as sha2::Digest>::digest(bytes).into())
    }

    /// The length and plain BLAKE3 hash of a file, read in constant memory.
    pub fn of_file(path: &Path) -> Result<(u64, Self)> {
        let file = crate::durable::open_regular(path)?;
        Self::of_reader(file).while_trying("read", path)
    }

    pub fn of_reader(reader: impl Read) -> std::io::Result<(u64, Self)> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(reader)?;
        Ok((hasher.count(), hasher.finalize().into()))
    }

    pub fn to_hex(&self) -> String {
        HEXLOWER.encode(&self.0)
    }
}

/// Bytes from the operating system's generator.
#[cfg(feature = "write")]
pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::Invalid(format!("cannot get random bytes from the system: {cause}")))?;
    Ok(bytes)
}

/// Canonical base64 of exactly `N` bytes.
pub fn from_base64<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    if text.len() != BASE64.encode_len(N) {
        return None;
    }
    BASE64.decode(text).ok()?.try_into().ok()
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BASE64.encode_write(&self.0, f)
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Hash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        from_base64(text.as_bytes()).map(Self).ok_or_else(|| Error::Invalid("a hash is not 32 bytes in base64".into()))
    }
}

/// Stores a type as the string that its `Display` writes and its `FromStr` reads.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

serde_as_text!(Hash);
