//! Proofs in the tree that checkpoints sign, from the few hashes that each needs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;

use super::headers::{Headers, Unit};
use crate::error::{Error, Result};
use crate::header::tree_leaf;
use crate::index::{self, LOWEST_STORED_LEVEL};
use crate::merkle::{self, Join, Rfc6962};
use crate::summary::CLASSES;
use crate::{Checkpoint, Hash, Header};

/// Subtrees from this level up are remembered, since many proofs share them.
const LOWEST_REMEMBERED_LEVEL: u32 = 8;

/// A ledger's Merkle tree. Each answer is checked against the signed root. If the index gave a wrong hash, the answer is
/// computed again from the headers.
pub struct BlockTree<'l> {
    headers: &'l Headers,
    checkpoint: &'l Checkpoint,
    uses_index: Cell<bool>,
    remembered: RefCell<HashMap<(u32, u64), Hash>>,
}

impl<'l> BlockTree<'l> {
    pub(super) fn new(headers: &'l Headers, checkpoint: &'l Checkpoint) -> Self {
        Self { headers, checkpoint, uses_index: true.into(), remembered: RefCell::default() }
    }

    /// The root when the ledger had `size` blocks. `None` if it has fewer, or `size` is 0.
    pub fn root_at(&self, size: u64) -> Result<Option<Hash>> {
        if size == self.checkpoint.size {
            return Ok(Some(self.checkpoint.root));
        }
        Ok(self.root_and_proof(size)?.map(|(root, _)| root))
    }

    /// The proof that the ledger's checkpoint extends the tree of `old` blocks. `None` as for [`Self::root_at`].
    pub fn prove_consistency(&self, old: u64) -> Result<Option<Vec<Hash>>> {
        Ok(self.root_and_proof(old)?.map(|(_, proof)| proof))
    }

    /// The proof that the ledger's checkpoint includes one of its blocks.
    pub fn prove_inclusion(&self, header: &Header) -> Result<Vec<Hash>> {
        let Checkpoint { size, root, .. } = self.checkpoint;
        let leaf = header.leaf();
        self.checked(
            || self.roots(merkle::inclusion_path(header.number, *size).unwrap_or_default()),
            |proof| merkle::check_inclusion::<Rfc6962>(&leaf, header.number, *size, proof, root),
        )
    }

    fn root_and_proof(&self, old: u64) -> Result<Option<(Hash, Vec<Hash>)>> {
        let Checkpoint { size, root, .. } = self.checkpoint;
        let Some(path) = merkle::consistency_path(old, *size) else { return Ok(None) };
        self.checked(
            || Ok((self.root_of(0..old)?, self.roots(path.clone())?)),
            |(old_root, proof)| merkle::check_consistency::<Rfc6962>((old, old_root), (*size, root), proof),
        )
        .map(Some)
    }

    fn checked<T>(&self, compute: impl Fn() -> Result<T>, holds: impl Fn(&T) -> bool) -> Result<T> {
        loop {
            let computed = compute()?;
            if holds(&computed) {
                return Ok(computed);
            }
            if !self.uses_index.replace(false) {
                return Err(Error::Damaged("the ledger's blocks are not those that its checkpoint signs".into()));
            }
            self.remembered.take();
        }
    }

    fn roots(&self, path: Vec<Range<u64>>) -> Result<Vec<Hash>> {
        path.into_iter().map(|blocks| self.root_of(blocks)).collect()
    }

    fn root_of(&self, blocks: Range<u64>) -> Result<Hash> {
        let subtrees = self.subtrees(blocks)?;
        Ok(merkle::join_all::<Rfc6962>(&subtrees).unwrap_or_default())
    }

    /// The complete subtrees that make up `blocks`, unchecked.
    pub(crate) fn subtrees(&self, blocks: Range<u64>) -> Result<Vec<Hash>> {
        merkle::complete_subtrees(blocks).map(|(level, index)| self.subtree(level, index)).collect()
    }

    fn subtree(&self, level: u32, index: u64) -> Result<Hash> {
        if level == 0 {
            let block = self.headers.block(Unit::Blocks, index)?.ok_or_else(|| Error::missing_block(index))?;
            return Ok(tree_leaf(&block.frame.header_hash));
        }
        if let Some(hash) = self.remembered.borrow().get(&(level, index)) {
            return Ok(*hash);
        }
        let hash = match self.stored(level, index) {
            Some(hash) => hash,
            None => Rfc6962::join(&self.subtree(level - 1, 2 * index)?, &self.subtree(level - 1, 2 * index + 1)?),
        };
        if level >= LOWEST_REMEMBERED_LEVEL {
            self.remembered.borrow_mut().insert((level, index), hash);
        }
        Ok(hash)
    }

    fn stored(&self, level: u32, index: u64) -> Option<Hash> {
        if level < LOWEST_STORED_LEVEL {
            return None;
        }
        let last_block = ((index + 1) << level) - 1;
        let position = |first_block| index::subtree_position(first_block, level, last_block);
        let Some(closed) = self.headers.closed_with(last_block) else {
            return self.headers.indexer.subtrees.get(position(self.headers.newest_segment()) as usize).copied();
        };
        let summary = Some(&closed.summary).filter(|_| self.uses_index.get())?;
        let offset = index::section_start(summary, CLASSES) + position(summary.blocks.start) * size_of::<Hash>() as u64;
        index::read_array(&mut self.headers.index_from(closed, offset)?).map(Hash)
    }
}
