//! Checking a part of a file against the plain BLAKE3 hash of the whole file.
//!
//! BLAKE3 is a Merkle tree (its specification, section 2.1), so the file's hash can be computed from any of its bytes
//! and the hashes of the subtrees beside them. A stored tree therefore needs no signature: a wrong one gives a wrong hash.

use std::io::{self, Read};
use std::ops::Range;

use blake3::hazmat::{ChainingValue, HasherExt, Mode, left_subtree_len, merge_subtrees_non_root, merge_subtrees_root};

use crate::Hash;
use crate::control::SealedFile;

/// The smallest unit that can be checked. Sixteen BLAKE3 chunks fill its widest vectors, and make the tree 0.4% of the file.
const LEAF_BYTES: u64 = 16 << 10;
const NODE_BYTES: usize = blake3::OUT_LEN;

/// The hash of every subtree of one leaf or more, in order: the left subtree, its parent, the right subtree.
pub struct FileTree {
    nodes: Vec<u8>,
    file_bytes: u64,
    file_hash: Hash,
}

impl FileTree {
    /// Where trees are kept, relative to a data folder or an archive.
    pub const FOLDER: &str = "cache/trees";

    /// Where the tree of a sealed file is kept, relative to a data folder or an archive.
    pub fn path_for(file_name: &str) -> String {
        format!("{}/{file_name}.tree", Self::FOLDER)
    }

    /// Hashes all of `content`. `None` if it is not that of `file`.
    pub fn build(file: &SealedFile, mut content: impl Read) -> io::Result<Option<Self>> {
        let (mut nodes, mut leaf, mut last_offset) = (Vec::new(), Vec::with_capacity(LEAF_BYTES as usize), 0);
        for offset in (0..file.bytes).step_by(LEAF_BYTES as usize) {
            leaf.resize(LEAF_BYTES.min(file.bytes - offset) as usize, 0);
            match content.read_exact(&mut leaf) {
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                read => read?,
            }
            // Room for the parent that stands between this leaf and the one before.
            nodes.resize(node_position(&(offset..offset + 1)), 0);
            nodes.extend(hash_subtree(offset, &leaf));
            last_offset = offset;
        }
        let Some(mut tree) = Self::from_stored(file, nodes) else { return Ok(None) };
        tree.fill_parents(0..file.bytes);
        Ok(tree.check(last_offset, &leaf).then_some(tree))
    }

    /// `None` if `stored` has the wrong length. Its content is verified by each [`Self::check`].
    pub fn from_stored(file: &SealedFile, stored: Vec<u8>) -> Option<Self> {
        let fits = file.bytes > 0 && stored.len() as u64 == Self::stored_len(file.bytes);
        fits.then_some(Self { nodes: stored, file_bytes: file.bytes, file_hash: file.hash })
    }

    /// The tree of a file of one leaf, which need not be stored: such a file is hashed whole. `None` for a larger file.
    pub fn of_one_leaf(file: &SealedFile) -> Option<Self> {
        Self::from_stored(file, vec![0; NODE_BYTES])
    }

    pub fn as_stored(&self) -> &[u8] {
        &self.nodes
    }

    /// The size of the tree of a file of `file_bytes`.
    pub fn stored_len(file_bytes: u64) -> u64 {
        (2 * file_bytes.div_ceil(LEAF_BYTES)).saturating_sub(1) * NODE_BYTES as u64
    }

    /// The whole leaves that must be read to check `wanted`. `None` if it is empty or not inside the file.
    pub fn leaves_around(wanted: &Range<u64>, file_bytes: u64) -> Option<Range<u64>> {
        let end = wanted.end.checked_next_multiple_of(LEAF_BYTES)?.min(file_bytes);
        (wanted.start < wanted.end && wanted.end <= file_bytes).then(|| wanted.start / LEAF_BYTES * LEAF_BYTES..end)
    }

    /// Whether the file has `leaves` at `offset`. It hashes them, and at most two nodes for each level of the tree.
    pub fn check(&self, offset: u64, leaves: &[u8]) -> bool {
        let span = offset..offset.saturating_add(leaves.len() as u64);
        if Self::leaves_around(&span, self.file_bytes) != Some(span) {
            return false;
        }
        let Some(halves) = children(&(0..self.file_bytes)) else { return Hash::of(leaves) == self.file_hash };
        let [left, right] = halves.map(|half| self.hash_with(half, offset, leaves));
        Hash::from(merge_subtrees_root(&left, &right, Mode::Hash)) == self.file_hash
    }

    /// The hash of `subtree`: computed where it overlaps `leaves`, and as stored elsewhere.
    fn hash_with(&self, subtree: Range<u64>, offset: u64, leaves: &[u8]) -> ChainingValue {
        let end = offset + leaves.len() as u64;
        if subtree.end <= offset || end <= subtree.start {
            return self.node(&subtree);
        }
        match children(&subtree).filter(|_| subtree.start < offset || end < subtree.end) {
            Some(halves) => {
                let [left, right] = halves.map(|half| self.hash_with(half, offset, leaves));
                merge_subtrees_non_root(&left, &right, Mode::Hash)
            }
            None => {
                hash_subtree(subtree.start, &leaves[(subtree.start - offset) as usize..(subtree.end - offset) as usize])
            }
        }
    }

    fn fill_parents(&mut self, subtree: Range<u64>) -> ChainingValue {
        let Some(halves) = children(&subtree) else { return self.node(&subtree) };
        let [left, right] = halves.map(|half| self.fill_parents(half));
        let parent = merge_subtrees_non_root(&left, &right, Mode::Hash);
        self.nodes[node_position(&subtree)..][..NODE_BYTES].copy_from_slice(&parent);
        parent
    }

    fn node(&self, subtree: &Range<u64>) -> ChainingValue {
        self.nodes.as_chunks().0[node_position(subtree) / NODE_BYTES]
    }
}

/// `None` for a leaf.
fn children(subtree: &Range<u64>) -> Option<[Range<u64>; 2]> {
    let len = subtree.end - subtree.start;
    let middle = (len > LEAF_BYTES).then(|| subtree.start + left_subtree_len(len))?;
    Some([subtree.start..middle, middle..subtree.end])
}

/// Leaf `n` is node `2n`, and a parent comes just before the first leaf of its right subtree.
fn node_position(subtree: &Range<u64>) -> usize {
    let leaf_node = |offset: u64| 2 * (offset / LEAF_BYTES) as usize;
    NODE_BYTES * children(subtree).map_or(leaf_node(subtree.start), |[_, right]| leaf_node(right.start) - 1)
}

fn hash_subtree(offset: u64, bytes: &[u8]) -> ChainingValue {
    blake3::Hasher::new().set_input_offset(offset).update(bytes).finalize_non_root()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAF: usize = LEAF_BYTES as usize;

    fn file_of(len: usize) -> (SealedFile, Vec<u8>) {
        let mut content = vec![0; len];
        blake3::Hasher::new().finalize_xof().fill(&mut content);
        (SealedFile { path: "a.parquet".into(), bytes: len as u64, hash: Hash::of(&content) }, content)
    }

    #[test]
    fn every_run_of_leaves_checks_against_the_plain_hash_at_every_size_and_fails_with_any_leaf_changed() {
        for len in (0..=9).flat_map(|leaves| [leaves * LEAF + 1, leaves * LEAF + 5000, (leaves + 1) * LEAF]) {
            let (file, mut content) = file_of(len);
            let tree = FileTree::build(&file, &content[..]).unwrap().unwrap();
            for (start, last) in (0..len).step_by(LEAF).flat_map(|a| (a..len).step_by(LEAF).map(move |b| (a, b))) {
                let end = len.min(last + LEAF);
                assert!(tree.check(start as u64, &content[start..end]), "{start}..{end} of {len}");
                for changed in (start..end).step_by(LEAF) {
                    content[changed] ^= 1;
                    assert!(!tree.check(start as u64, &content[start..end]), "{changed} in {start}..{end} of {len}");
                    content[changed] ^= 1;
                }
            }
        }
    }

    #[test]
    fn no_tree_vouches_for_other_content_for_another_place_or_for_part_of_a_leaf() {
        let (file, content) = file_of(5 * LEAF);
        let mut forged = content.clone();
        forged[LEAF] ^= 1;
        assert!(FileTree::build(&file, &forged[..]).unwrap().is_none());
        assert!(FileTree::build(&file, &content[..LEAF]).unwrap().is_none());

        let forged_file = SealedFile { hash: Hash::of(&forged), ..file.clone() };
        let forged_nodes = FileTree::build(&forged_file, &forged[..]).unwrap().unwrap().nodes;
        let forged_tree = FileTree::from_stored(&file, forged_nodes).unwrap();
        assert!(!forged_tree.check(LEAF_BYTES, &forged[LEAF..2 * LEAF]));

        let tree = FileTree::build(&file, &content[..]).unwrap().unwrap();
        for (offset, bytes) in [(LEAF, 0..LEAF), (5 * LEAF, 0..LEAF), (0, 0..100), (100, 100..LEAF), (0, 0..0)] {
            assert!(!tree.check(offset as u64, &content[bytes]));
        }
    }
}
