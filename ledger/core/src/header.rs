//! The fixed-size header that chains a block to the one before it.

use std::ops::Range;

use jiff::Timestamp;

use crate::Hash;
use crate::merkle::Rfc6962;

pub(crate) const MAGIC: [u8; 4] = *b"TOLL";
pub(crate) const FORMAT_VERSION: u16 = 1;
/// Only for a manifest with no list of all its files, which a verifier of format 1 could not check.
pub(crate) const UNLISTED_MANIFEST_VERSION: u16 = 2;
pub(crate) const CODEC_ZSTD: u8 = 1;

/// What a block holds, so that a reader can skip it unopened and a verifier knows what may be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Keys, removal orders and policy. Never erased or pruned.
    Permanent = 0,
    /// Cursors and other state from which a writer resumes.
    State = 1,
    /// A snapshot's manifest.
    Manifest = 2,
    Events = 3,
    Runs = 4,
    /// Findings, triage, and records of what Tollbook did.
    Notes = 5,
    /// Lists of bad names and addresses. They can be large, and only detection reads them.
    Indicators = 6,
    /// Commitments to the list of each run's records.
    Commitments = 7,
}

impl Class {
    const ALL: [Self; 8] = [
        Self::Permanent,
        Self::State,
        Self::Manifest,
        Self::Events,
        Self::Runs,
        Self::Notes,
        Self::Indicators,
        Self::Commitments,
    ];

    /// Whether single records may be erased. The other classes hold no text from traffic.
    pub fn is_erasable(self) -> bool {
        matches!(self, Self::Events | Self::Runs | Self::Notes)
    }
}

/// A block's header. It never changes, even when the body is erased or pruned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub(crate) version: u16,
    pub(crate) class: u8,
    pub(crate) codec: u8,
    pub(crate) ledger_id: [u8; 16],
    pub(crate) number: u64,
    pub(crate) first_seq: u64,
    pub(crate) count: u32,
    pub(crate) time_ns: i64,
    pub(crate) body_len: u32,
    pub records_root: Hash,
    /// The hash of the body as it was first stored.
    pub body_hash: Hash,
    pub(crate) previous: Hash,
}

impl Header {
    pub const LEN: usize = 152;

    pub fn number(&self) -> u64 {
        self.number
    }

    /// `None` for a class that this version does not know.
    pub fn class(&self) -> Option<Class> {
        Class::ALL.into_iter().find(|class| *class as u8 == self.class)
    }

    /// Whether this version of Tollbook understands the body.
    pub fn has_known_format(&self) -> bool {
        self.version == FORMAT_VERSION
            || (self.version == UNLISTED_MANIFEST_VERSION && self.class() == Some(Class::Manifest))
    }

    pub fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq.saturating_add(self.count.into())
    }

    /// When the block was sealed, by the writer's clock.
    pub fn time(&self) -> Timestamp {
        // Every i64 of nanoseconds lies within a timestamp's range.
        Timestamp::from_nanosecond(self.time_ns.into()).unwrap_or_default()
    }

    /// Whether it is chained to `earlier`.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.previous == earlier.hash()
    }

    /// Its leaf in the checkpoint's tree.
    pub fn leaf(&self) -> Hash {
        tree_leaf(&self.hash())
    }

    pub(crate) fn hash(&self) -> Hash {
        Hash::of(&self.to_bytes())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [
            MAGIC.as_slice(),
            &self.version.to_be_bytes(),
            &[self.class, self.codec],
            &self.ledger_id,
            &self.number.to_be_bytes(),
            &self.first_seq.to_be_bytes(),
            &self.count.to_be_bytes(),
            &self.time_ns.to_be_bytes(),
            &self.body_len.to_be_bytes(),
            &self.records_root.0,
            &self.body_hash.0,
            &self.previous.0,
        ]
        .concat()
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        (take(bytes)? == MAGIC).then_some(())?;
        let header = Self {
            version: u16::from_be_bytes(take(bytes)?),
            class: u8::from_be_bytes(take(bytes)?),
            codec: u8::from_be_bytes(take(bytes)?),
            ledger_id: take(bytes)?,
            number: u64::from_be_bytes(take(bytes)?),
            first_seq: u64::from_be_bytes(take(bytes)?),
            count: u32::from_be_bytes(take(bytes)?),
            time_ns: i64::from_be_bytes(take(bytes)?),
            body_len: u32::from_be_bytes(take(bytes)?),
            records_root: Hash(take(bytes)?),
            body_hash: Hash(take(bytes)?),
            previous: Hash(take(bytes)?),
        };
        // No ledger is this large, and refusing here keeps all later arithmetic from overflowing.
        (bytes.is_empty() && header.number.max(header.first_seq) < 1 << 62).then_some(header)
    }
}

/// A block's leaf in the checkpoint's tree. The entry is the header's hash rather than the header, because the next
/// header repeats that hash. If a header is destroyed, the other blocks can then still be proved.
pub(crate) fn tree_leaf(header_hash: &Hash) -> Hash {
    Rfc6962::leaf(&header_hash.0)
}

pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
