//! Bringing `index/` up to date. Readers need none of it, so a failure here costs only speed.

use std::path::Path;

use crate::Ledger;
use crate::durable::{self, Access};
use crate::error::{Error, Result};
use crate::index::Indexer;
use crate::merkle::Frontier;
use crate::summary::Summary;

impl Ledger {
    /// Writes the index files that the folder lacks. Nobody else may be writing to it.
    pub fn save_index(&self) -> Result<()> {
        let (dir, closed) = (self.dir(), &self.headers.closed);
        if closed.is_empty() {
            return Ok(());
        }
        durable::create_dir(&dir.index(), Access::Shared)?;
        let present = durable::list(&dir.index())?;
        for (at, segment) in closed.iter().enumerate() {
            let path = dir.segment_index(segment.summary.blocks.start);
            // The file of an unlisted segment may be left from another history, after a backup was restored.
            if at >= self.headers.listed || present.binary_search(&path).is_err() {
                match &segment.unsaved_index {
                    Some(bytes) => save(&path, bytes)?,
                    None => save(&path, &self.index_of(&segment.summary)?)?,
                }
            }
        }
        if self.headers.listed == closed.len() {
            return Ok(());
        }
        save(&dir.summaries(), &closed.iter().flat_map(|segment| segment.summary.to_bytes()).collect::<Vec<u8>>())
    }

    fn index_of(&self, summary: &Summary) -> Result<Vec<u8>> {
        let first_block = summary.blocks.start;
        let tree = Frontier::resume(first_block, self.tree().subtrees(0..first_block)?);
        let mut indexer = Indexer::after(tree.ok_or_else(|| Error::missing_block(first_block))?);
        self.headers.scan(summary)?.iter().for_each(|block| indexer.add(&block.frame));
        Ok(indexer.finish().1)
    }
}

/// A failed draft is deleted, since the disk may be full.
fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    durable::replace(path, bytes, Access::Shared).inspect_err(|_| drop(durable::remove(&durable::draft_of(path))))
}
