//! A commitment to the list of each run's records: its record and its hashes. No I/O.
//!
//! It divides the ledger's records into parts. Each part has a Merkle tree with a leaf for each run, in order of their places.
//! A leaf also names the next leaf's place, so one leaf proves either a run's list or that the run has no record in the part.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tollbook_ledger::merkle::Join;
use tollbook_ledger::{Hash, Ranges};

const LEAF_KEY: &[u8; 32] = b"tollbook commitment v1: run leaf";
const NODE_KEY: &[u8; 32] = b"tollbook commitment v1: run node";
const PARTS_KEY: &[u8; 32] = b"tollbook commitment v1: the root";

/// The record that a snapshot seals.
#[derive(Clone, Serialize, Deserialize)]
pub struct Commitment {
    /// The version of the rules that give a record its run.
    pub version: u32,
    /// It lists the records before this `seq`, with the runs that those records alone give them.
    pub as_of: u64,
    /// [`Part::root_of_all`] of all its parts.
    pub root: Hash,
    /// How many records had been erased from the whole ledger.
    pub erased: u64,
    /// The `seq` after the last record that had been pruned, or 0.
    pub pruned_before: u64,
    /// The `seq` of an earlier commitment. Its parts are this one's too, where `parts` does not overlap them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<u64>,
    pub parts: Vec<Part>,
}

/// The tree over the records from `start` up to, but not including, `end`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub start: u64,
    pub end: u64,
    pub leaves: u64,
    pub root: Hash,
}

/// Stands for one run. Without it, nothing in a leaf can be linked to the run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunTag(Hash);

/// The `seq`s of one run's records.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunList {
    #[serde(skip_serializing_if = "Ranges::is_empty")]
    pub present: Ranges,
    #[serde(skip_serializing_if = "Ranges::is_empty")]
    pub erased: Ranges,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leaf {
    pub place: Hash,
    /// The place of the next leaf.
    pub next: Hash,
    /// [`RunTag::digest`] of the run's list.
    pub list: Hash,
}

/// The hash function of a part's tree.
pub struct ListTree;

impl Commitment {
    pub const TYPE: &str = "commitment";
    /// Every commitment is checked for as long as its records are kept. So a change to attribution needs a new version, and
    /// must keep the old rules for the old one.
    pub const VERSION: u32 = 1;

    /// Whether these are all its parts, and cover each record before `as_of` once.
    pub fn has_parts(&self, parts: &[Part]) -> bool {
        let end = parts.iter().try_fold(0, |end, part| (part.start == end && end < part.end).then_some(part.end));
        end == Some(self.as_of) && Part::root_of_all(parts) == self.root
    }
}

impl Part {
    pub fn seqs(&self) -> Range<u64> {
        self.start..self.end
    }

    pub fn root_of_all(parts: &[Self]) -> Hash {
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend([part.start, part.end, part.leaves].map(u64::to_be_bytes).as_flattened());
            bytes.extend(part.root.0);
        }
        blake3::keyed_hash(PARTS_KEY, &bytes).into()
    }
}

impl RunTag {
    /// `key` is the run's own, which its evidence discloses.
    pub fn new(key: &Hash, run_id: &str) -> Self {
        Self(blake3::keyed_hash(&key.0, run_id.as_bytes()).into())
    }

    /// The place of its leaf in the part that begins at `start`.
    pub fn place(&self, start: u64) -> Hash {
        blake3::keyed_hash(&self.0.0, &start.to_be_bytes()).into()
    }

    pub fn digest(&self, list: &RunList) -> Hash {
        let mut bytes = Vec::new();
        for seqs in [&list.present, &list.erased] {
            bytes.extend((seqs.runs().count() as u64).to_be_bytes());
            seqs.runs().for_each(|run| bytes.extend([run.start, run.end - 1].map(u64::to_be_bytes).as_flattened()));
        }
        blake3::keyed_hash(&self.0.0, &bytes).into()
    }
}

impl RunList {
    pub fn is_empty(&self) -> bool {
        self.present.is_empty() && self.erased.is_empty()
    }

    pub fn within(&self, seqs: &Range<u64>) -> Self {
        Self { present: self.present.within(seqs).collect(), erased: self.erased.within(seqs).collect() }
    }
}

impl Leaf {
    /// The `next` of a tree's last leaf. Its first leaf is of no run, and has zeros for its place and its list.
    pub const END: Hash = Hash([0xff; 32]);

    pub fn hash(&self) -> Hash {
        blake3::keyed_hash(LEAF_KEY, [self.place.0, self.next.0, self.list.0].as_flattened()).into()
    }

    /// Whether it shows that, of the records in `part`, the run has exactly those of `list`.
    pub fn shows(&self, tag: &RunTag, list: &RunList, part: &Part) -> bool {
        let (place, list) = (tag.place(part.start), list.within(&part.seqs()));
        match list.is_empty() {
            true => self.place < place && place < self.next,
            false => self.place == place && self.list == tag.digest(&list),
        }
    }
}

impl Join for ListTree {
    fn join(left: &Hash, right: &Hash) -> Hash {
        blake3::keyed_hash(NODE_KEY, [left.0, right.0].as_flattened()).into()
    }
}
