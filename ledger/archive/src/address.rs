//! Where an archive is.

use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(crate) const SCHEME: &str = "s3://";

/// `s3://BUCKET/PREFIX`
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    bucket: String,
    /// Empty, or ending in a slash.
    prefix: String,
}

impl Address {
    /// Whether `text` is meant as an S3 address rather than a path.
    pub fn is_one(text: &str) -> bool {
        text.starts_with(SCHEME)
    }

    pub(crate) fn url(&self, key: &str) -> String {
        format!("{SCHEME}{}/{}{key}", self.bucket, self.prefix)
    }

    pub(crate) fn path(&self, key: &str) -> Path {
        let whole = format!("{}{key}", self.prefix);
        Path::parse(&whole).unwrap_or_else(|_| Path::from(whole))
    }

    /// The key that a path in the bucket has under this address.
    pub(crate) fn key_of<'p>(&self, path: &'p str) -> &'p str {
        path.strip_prefix(&self.prefix).unwrap_or_default()
    }

    pub(crate) fn bucket(&self) -> &str {
        &self.bucket
    }
}

impl std::str::FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.strip_prefix(SCHEME).unwrap_or_default().trim_end_matches('/').split('/');
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte))
        };
        match parts.clone().all(is_plain).then(|| parts.next()).flatten() {
            Some(bucket) => Ok(Self { bucket: bucket.into(), prefix: parts.flat_map(|part| [part, "/"]).collect() }),
            None => Err(Error::Invalid(format!(
                "{text:?} is not an address such as s3://bucket/prefix, in letters, digits and -_.="
            ))),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.url("").trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn an_address_has_one_spelling_and_cannot_climb_out_of_its_prefix() {
        for (given, spelled) in [("s3://b", "s3://b"), ("s3://b/x/y/", "s3://b/x/y")] {
            assert_eq!(given.parse::<Address>().unwrap().to_string(), spelled);
        }
        for wrong in ["s3://", "b/x", "s3://b//x", "s3://b/../x", "s3://b/x y", "s3://key:secret@b"] {
            assert!(wrong.parse::<Address>().is_err(), "{wrong}");
        }
    }
}
