//! The Merkle tree of RFC 6962 section 2.1, for any node hash. No I/O.

use std::marker::PhantomData;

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
        let kept = self.peaks.len() - self.size.trailing_ones() as usize;
        let merged = self.peaks.drain(kept..).rev().fold(leaf, |right, left| J::join(&left, &right));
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
        self.peaks.iter().rev().copied().reduce(|right, left| J::join(&left, &right))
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

    pub(crate) fn push(&mut self, leaf: Hash) {
        self.levels[0].push(leaf);
        let mut level = 0;
        while let [.., left, right] = &self.levels[level][..]
            && self.levels[level].len().is_multiple_of(2)
        {
            let joined = J::join(left, right);
            level += 1;
            self.levels.resize(self.levels.len().max(level + 1), Vec::new());
            self.levels[level].push(joined);
        }
    }

    pub fn size(&self) -> u64 {
        self.levels[0].len() as u64
    }

    /// The root when the tree had `size` leaves.
    pub fn root_at(&self, size: u64) -> Option<Hash> {
        (1..=self.size()).contains(&size).then(|| self.subtree(0, size))
    }

    /// The audit path of section 2.1.1 for leaf `index` in the tree of `size` leaves.
    pub fn prove_inclusion(&self, index: u64, size: u64) -> Option<Vec<Hash>> {
        if index >= size || size > self.size() {
            return None;
        }
        let (mut start, mut end, mut proof) = (0, size, Vec::new());
        while end - start > 1 {
            let middle = start + left_size(end - start);
            if index < middle {
                proof.push(self.subtree(middle, end));
                end = middle;
            } else {
                proof.push(self.subtree(start, middle));
                start = middle;
            }
        }
        proof.reverse();
        Some(proof)
    }

    /// The proof of section 2.1.2 that the tree of `new` leaves extends that of `old` leaves.
    pub fn prove_consistency(&self, old: u64, new: u64) -> Option<Vec<Hash>> {
        if old == 0 || old > new || new > self.size() {
            return None;
        }
        let (mut start, mut end, mut proof) = (0, new, Vec::new());
        while end != old {
            let middle = start + left_size(end - start);
            if old <= middle {
                proof.push(self.subtree(middle, end));
                end = middle;
            } else {
                proof.push(self.subtree(start, middle));
                start = middle;
            }
        }
        // A subtree that starts at 0 is the old tree itself, whose root the checker already has.
        if start > 0 {
            proof.push(self.subtree(start, end));
        }
        proof.reverse();
        Some(proof)
    }

    fn subtree(&self, start: u64, end: u64) -> Hash {
        let width = end - start;
        if width.is_power_of_two() {
            let level = width.trailing_zeros();
            return self.levels[level as usize][(start >> level) as usize];
        }
        let middle = start + left_size(width);
        J::join(&self.subtree(start, middle), &self.subtree(middle, end))
    }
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
    fn a_tree_that_grew_leaf_by_leaf_is_the_tree_of_those_leaves() {
        let mut grown = Tree::<Rfc6962>::new(Vec::new());
        (0..SIZE).for_each(|index| grown.push(leaf(index)));
        assert_eq!(grown.levels, tree().levels);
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
