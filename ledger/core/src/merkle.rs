//! The Merkle tree of RFC 6962 section 2.1, for any node hash. No I/O.

use std::marker::PhantomData;
use std::ops::Range;

use sha2::{Digest, Sha256};

use crate::Hash;

/// How two subtrees are joined.
pub trait Join {
    fn join(left: &Hash, right: &Hash) -> Hash;
}

/// SHA-256 as RFC 6962 uses it: the tree that checkpoints sign.
#[derive(Clone, Debug)]
pub struct Rfc6962;

impl Rfc6962 {
    pub fn leaf(entry: &[u8]) -> Hash {
        Hash(Sha256::new().chain_update([0]).chain_update(entry).finalize().into())
    }

    pub fn empty_root() -> Hash {
        Hash::sha256(b"")
    }
}

impl Join for Rfc6962 {
    fn join(left: &Hash, right: &Hash) -> Hash {
        Hash(Sha256::new().chain_update([1]).chain_update(left.0).chain_update(right.0).finalize().into())
    }
}

/// The roots of a tree's complete subtrees, largest first: enough to append to it and to give its root.
#[derive(Clone, Debug)]
pub struct Frontier<J> {
    size: u64,
    peaks: Vec<Hash>,
    join: PhantomData<J>,
}

impl<J> Default for Frontier<J> {
    fn default() -> Self {
        Self { size: 0, peaks: Vec::new(), join: PhantomData }
    }
}

impl<J: Join> Frontier<J> {
    /// `None` unless there is one peak for each bit set in `size`.
    pub fn resume(size: u64, peaks: Vec<Hash>) -> Option<Self> {
        (peaks.len() == size.count_ones() as usize).then_some(Self { size, peaks, join: PhantomData })
    }

    pub fn push(&mut self, leaf: Hash) {
        self.push_and_visit(leaf, |_, _| ());
    }

    /// Also visits the level and the hash of each subtree above the leaf that it completes, lowest first.
    pub(crate) fn push_and_visit(&mut self, leaf: Hash, mut visit: impl FnMut(u32, Hash)) {
        let kept = self.peaks.len() - self.size.trailing_ones() as usize;
        let mut merged = leaf;
        for (left, level) in self.peaks.drain(kept..).rev().zip(1..) {
            merged = J::join(&left, &merged);
            visit(level, merged);
        }
        self.peaks.push(merged);
        self.size += 1;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn peaks(&self) -> &[Hash] {
        &self.peaks
    }

    /// `None` for the empty tree.
    pub fn root(&self) -> Option<Hash> {
        join_all::<J>(&self.peaks)
    }
}

/// A tree that keeps every complete subtree's hash, and so can prove things about any of its earlier sizes.
#[derive(Clone)]
pub struct Tree<J> {
    levels: Vec<Vec<Hash>>,
    join: PhantomData<J>,
}

impl<J: Join> Tree<J> {
    pub fn new(leaves: Vec<Hash>) -> Self {
        let above = |level: &Vec<Hash>| {
            (level.len() > 1).then(|| level.chunks_exact(2).map(|pair| J::join(&pair[0], &pair[1])).collect())
        };
        Self { levels: std::iter::successors(Some(leaves), above).collect(), join: PhantomData }
    }

    pub fn size(&self) -> u64 {
        self.levels[0].len() as u64
    }

    /// The root when the tree had `size` leaves.
    pub fn root_at(&self, size: u64) -> Option<Hash> {
        (1..=self.size()).contains(&size).then(|| self.root_of(0..size))
    }

    /// The audit path for leaf `index` in the tree of `size` leaves.
    pub fn prove_inclusion(&self, index: u64, size: u64) -> Option<Vec<Hash>> {
        let path = inclusion_path(index, size).filter(|_| size <= self.size())?;
        Some(path.into_iter().map(|leaves| self.root_of(leaves)).collect())
    }

    /// The proof that the tree of `new` leaves extends that of `old` leaves.
    pub fn prove_consistency(&self, old: u64, new: u64) -> Option<Vec<Hash>> {
        let path = consistency_path(old, new).filter(|_| new <= self.size())?;
        Some(path.into_iter().map(|leaves| self.root_of(leaves)).collect())
    }

    fn root_of(&self, leaves: Range<u64>) -> Hash {
        let subtrees = complete_subtrees(leaves).map(|(level, index)| self.levels[level as usize][index as usize]);
        join_all::<J>(&subtrees.collect::<Vec<_>>()).unwrap_or_default()
    }
}

/// The leaves under each hash of the audit path of section 2.1.1, for leaf `index` in the tree of `size` leaves.
pub(crate) fn inclusion_path(index: u64, size: u64) -> Option<Vec<Range<u64>>> {
    (index < size).then(|| descend(size, index, |node| node.end - node.start == 1).0)
}

/// The leaves under each hash of the proof of section 2.1.2 that the tree of `new` leaves extends that of `old` leaves.
pub(crate) fn consistency_path(old: u64, new: u64) -> Option<Vec<Range<u64>>> {
    (1..=new).contains(&old).then(|| {
        let (siblings, node) = descend(new, old - 1, |node| node.end == old);
        // A subtree that starts at 0 is the old tree itself, whose root the checker already has.
        Some(node).filter(|node| node.start > 0).into_iter().chain(siblings).collect()
    })
}

/// Goes from the root towards leaf `index`, as far as the first node that `is_last`. Returns the siblings on the way, lowest
/// first, and that node.
fn descend(size: u64, index: u64, is_last: impl Fn(&Range<u64>) -> bool) -> (Vec<Range<u64>>, Range<u64>) {
    let (mut siblings, mut node) = (Vec::new(), 0..size);
    while !is_last(&node) {
        let middle = node.start + left_size(node.end - node.start);
        if index < middle {
            siblings.push(middle..node.end);
            node.end = middle;
        } else {
            siblings.push(node.start..middle);
            node.start = middle;
        }
    }
    siblings.reverse();
    (siblings, node)
}

/// The level and the index of each complete subtree under the node that covers `leaves`, largest first.
pub(crate) fn complete_subtrees(mut leaves: Range<u64>) -> impl Iterator<Item = (u32, u64)> {
    std::iter::from_fn(move || {
        let level = (leaves.end - leaves.start).checked_ilog2()?;
        let index = leaves.start >> level;
        leaves.start += 1 << level;
        Some((level, index))
    })
}

/// The root over complete subtrees, largest first. `None` if there are none.
pub(crate) fn join_all<J: Join>(subtrees: &[Hash]) -> Option<Hash> {
    subtrees.iter().rev().copied().reduce(|right, left| J::join(&left, &right))
}

/// Whether `proof` shows `leaf` at `index` in the tree of `size` leaves with this `root`.
pub fn check_inclusion<J: Join>(leaf: &Hash, index: u64, size: u64, proof: &[Hash], root: &Hash) -> bool {
    fn climb<J: Join>(leaf: &Hash, index: u64, size: u64, proof: &[Hash]) -> Option<Hash> {
        if size == 1 {
            return proof.is_empty().then_some(*leaf);
        }
        let (sibling, below) = proof.split_last()?;
        let left = left_size(size);
        Some(if index < left {
            J::join(&climb::<J>(leaf, index, left, below)?, sibling)
        } else {
            J::join(sibling, &climb::<J>(leaf, index - left, size - left, below)?)
        })
    }
    index < size && climb::<J>(leaf, index, size, proof) == Some(*root)
}

/// Whether `proof` shows that the tree `new` extends the tree `old`, each given as its size and root.
pub fn check_consistency<J: Join>(old: (u64, &Hash), new: (u64, &Hash), proof: &[Hash]) -> bool {
    /// The old and the new root of a subtree. `known` is its old root while it still starts at leaf 0.
    fn climb<J: Join>(old: u64, new: u64, known: Option<Hash>, proof: &[Hash]) -> Option<(Hash, Hash)> {
        if old == new {
            return match (known, proof) {
                (Some(root), []) | (None, &[root]) => Some((root, root)),
                _ => None,
            };
        }
        let (sibling, below) = proof.split_last()?;
        let left = left_size(new);
        if old <= left {
            let (old_root, new_root) = climb::<J>(old, left, known, below)?;
            Some((old_root, J::join(&new_root, sibling)))
        } else {
            let (old_root, new_root) = climb::<J>(old - left, new - left, None, below)?;
            Some((J::join(sibling, &old_root), J::join(sibling, &new_root)))
        }
    }
    (1..=new.0).contains(&old.0) && climb::<J>(old.0, new.0, Some(*old.1), proof) == Some((*old.1, *new.1))
}

/// The largest power of two below `size`, which is at least 2.
fn left_size(size: u64) -> u64 {
    1 << (size - 1).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 33;

    fn leaf(index: u64) -> Hash {
        Rfc6962::leaf(&index.to_be_bytes())
    }

    fn tree() -> Tree<Rfc6962> {
        Tree::new((0..SIZE).map(leaf).collect())
    }

    /// The proof with each hash changed in turn, then one hash short, then one too long.
    fn damaged(proof: &[Hash]) -> Vec<Vec<Hash>> {
        let mut all: Vec<_> = (0..proof.len())
            .map(|at| {
                let mut copy = proof.to_vec();
                copy[at].0[0] ^= 1;
                copy
            })
            .collect();
        all.extend(proof.split_last().map(|(_, rest)| rest.to_vec()));
        all.push([proof, &[leaf(0)]].concat());
        all
    }

    #[test]
    fn a_frontier_gives_the_same_root_as_the_whole_tree_at_every_size() {
        let (tree, mut frontier) = (tree(), Frontier::<Rfc6962>::default());
        for index in 0..SIZE {
            frontier = Frontier::resume(index, frontier.peaks().to_vec()).unwrap();
            frontier.push(leaf(index));
            assert_eq!(frontier.root(), tree.root_at(index + 1));
        }
    }

    #[test]
    fn every_leaf_is_proved_at_every_size_and_no_damaged_proof_passes() {
        let tree = tree();
        for size in 1..=SIZE {
            let root = tree.root_at(size).unwrap();
            for index in 0..size {
                let passes = |proof: &[Hash]| check_inclusion::<Rfc6962>(&leaf(index), index, size, proof, &root);
                let proof = tree.prove_inclusion(index, size).unwrap();
                assert!(passes(&proof));
                assert!(!damaged(&proof).iter().any(|proof| passes(proof)));
            }
        }
    }

    #[test]
    fn every_size_is_proved_to_extend_every_earlier_one_and_no_damaged_proof_passes() {
        let tree = tree();
        for new in 1..=SIZE {
            for old in 1..=new {
                let (old_root, new_root) = (tree.root_at(old).unwrap(), tree.root_at(new).unwrap());
                let passes = |proof: &[Hash]| check_consistency::<Rfc6962>((old, &old_root), (new, &new_root), proof);
                let proof = tree.prove_consistency(old, new).unwrap();
                assert!(passes(&proof));
                assert!(!damaged(&proof).iter().any(|proof| passes(proof)));
            }
        }
    }
}
