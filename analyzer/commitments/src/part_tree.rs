//! One part's Merkle tree, and the file in `cache/` from which a proof reads only a few of its hashes.
//!
//! The file has the first place and the root of each chunk of leaves, and then the place and the list of each leaf. It is not
//! trusted: every proof is checked against the part's root.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use tollbook_evidence::PartProof;
use tollbook_evidence::commitment::{Leaf, ListTree, Part};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::merkle::{Tree, check_inclusion};
use tollbook_ledger::{DataDir, Hash, Result};

use crate::listing::Listing;

/// A power of two, so that each chunk is a subtree.
const CHUNK_LEAVES: u64 = 64;
const ROW_BYTES: u64 = 64;

/// A place, and a hash that goes with it.
type Row = [[u8; 32]; 2];

pub(crate) struct PartTree {
    pub part: Part,
    /// As its file has them.
    rows: Vec<Row>,
}

impl PartTree {
    pub(crate) fn new(seqs: Range<u64>, listing: &Listing) -> Self {
        let of_runs = listing.iter().map(|(tag, list)| [tag.place(seqs.start).0, tag.digest(list).0]);
        let mut leaves: Vec<Row> = of_runs.chain([Row::default()]).collect();
        leaves.sort_unstable();
        let hashes: Vec<Hash> = leaves_of(&leaves, Leaf::END).map(|leaf| leaf.hash()).collect();
        let chunks = leaves.chunks(CHUNK_LEAVES as usize).zip(hashes.chunks(CHUNK_LEAVES as usize));
        let mut rows: Vec<Row> = chunks.map(|(leaves, hashes)| [leaves[0][0], root_of(hashes.to_vec()).0]).collect();
        let root = root_of(rows.iter().map(|[_, root]| Hash(*root)).collect());
        let part = Part { start: seqs.start, end: seqs.end, leaves: leaves.len() as u64, root };
        rows.extend(leaves);
        Self { part, rows }
    }

    pub(crate) fn prove(&self, place: &Hash) -> Option<PartProof> {
        prove(&self.part, place, |rows| Some(self.rows.get(rows.start as usize..rows.end as usize)?.to_vec()))
    }

    /// As [`Self::prove`], from the part's file. `None` if that is missing or wrong.
    pub(crate) fn prove_from_file(dir: &DataDir, part: &Part, place: &Hash) -> Option<PartProof> {
        if !needs_file(part) {
            return Self::new(part.seqs(), &Listing::default()).prove(place).filter(|proof| proof.part == *part);
        }
        let file = durable::open_regular(&path_of(dir, part)).ok().filter(|_| Self::is_saved(dir, part))?;
        prove(part, place, |rows| {
            let mut read = vec![Row::default(); (rows.end - rows.start) as usize];
            file.read_exact_at(read.as_flattened_mut().as_flattened_mut(), rows.start * ROW_BYTES).ok().map(|()| read)
        })
    }

    pub(crate) fn is_saved(dir: &DataDir, part: &Part) -> bool {
        let bytes = part.leaves.saturating_add(part.leaves.div_ceil(CHUNK_LEAVES)).saturating_mul(ROW_BYTES);
        !needs_file(part) || path_of(dir, part).metadata().is_ok_and(|found| found.len() == bytes)
    }

    pub(crate) fn save(&self, dir: &DataDir) -> Result<()> {
        if !needs_file(&self.part) {
            return Ok(());
        }
        durable::create_dir(&folder(dir), Access::Shared)?;
        durable::replace(&path_of(dir, &self.part), self.rows.as_flattened().as_flattened(), Access::Shared)
    }

    /// Deletes the files of all other parts.
    pub(crate) fn retain_files<'p>(dir: &DataDir, parts: impl Iterator<Item = &'p Part>) -> Result<()> {
        let names: foldhash::HashSet<String> = parts.map(|part| part.root.to_hex()).collect();
        durable::retain(&folder(dir), |name| names.contains(name))
    }
}

fn prove(part: &Part, place: &Hash, read: impl Fn(Range<u64>) -> Option<Vec<Row>>) -> Option<PartProof> {
    let last_at_or_before = |rows: &[Row]| rows.partition_point(|[own, _]| *own <= place.0).checked_sub(1);
    let chunk_count = part.leaves.div_ceil(CHUNK_LEAVES);
    let chunks = read(0..chunk_count)?;
    let chunk = last_at_or_before(&chunks)?;
    let first = chunk as u64 * CHUNK_LEAVES;
    let rows = read(chunk_count + first..chunk_count + part.leaves.min(first + CHUNK_LEAVES))?;
    let leaves = Vec::from_iter(leaves_of(&rows, chunks.get(chunk + 1).map_or(Leaf::END, |[next, _]| Hash(*next))));
    let at = last_at_or_before(&rows)?;

    let within_chunk = Tree::<ListTree>::new(leaves.iter().map(Leaf::hash).collect());
    let of_chunks = Tree::<ListTree>::new(chunks.iter().map(|[_, root]| Hash(*root)).collect());
    let mut proof = within_chunk.prove_inclusion(at as u64, within_chunk.size())?;
    proof.extend(of_chunks.prove_inclusion(chunk as u64, chunk_count)?);
    let (index, leaf) = (first + at as u64, leaves[at]);
    let holds = check_inclusion::<ListTree>(&leaf.hash(), index, part.leaves, &proof, &part.root);
    (holds && (leaf.place..leaf.next).contains(place)).then_some(PartProof { part: *part, index, leaf, proof })
}

/// `end` is the place that follows the last of `rows`.
fn leaves_of(rows: &[Row], end: Hash) -> impl Iterator<Item = Leaf> {
    let nexts = rows.iter().skip(1).map(|[place, _]| Hash(*place)).chain([end]);
    rows.iter().zip(nexts).map(|([place, list], next)| Leaf { place: Hash(*place), next, list: Hash(*list) })
}

fn root_of(hashes: Vec<Hash>) -> Hash {
    let tree = Tree::<ListTree>::new(hashes);
    tree.root_at(tree.size()).unwrap_or_default()
}

/// The tree of a part with no run is known without one.
fn needs_file(part: &Part) -> bool {
    part.leaves > 1
}

fn folder(dir: &DataDir) -> PathBuf {
    dir.cache().join("commitments")
}

fn path_of(dir: &DataDir, part: &Part) -> PathBuf {
    folder(dir).join(part.root.to_hex())
}

#[cfg(test)]
mod tests {
    use tollbook_evidence::commitment::{RunList, RunTag};

    use super::*;

    #[test]
    fn every_run_is_proved_present_or_absent_on_either_side_of_a_chunks_end() {
        let tag = |run: u64| RunTag::new(&Hash::default(), &run.to_string());
        let list = |run: u64| RunList { present: (run..run + 1).into(), erased: Default::default() };
        for runs in [0, 1, 62, 63, 64, 127, 200] {
            let listing = (0..runs).map(|run| (tag(run), list(run))).collect();
            let tree = PartTree::new(0..1000, &listing);
            for run in 0..runs + 20 {
                let leaf = tree.prove(&tag(run).place(0)).unwrap().leaf;
                assert_eq!(leaf.shows(&tag(run), &list(run), &tree.part), run < runs);
                assert_eq!(leaf.shows(&tag(run), &RunList::default(), &tree.part), run >= runs);
            }
        }
    }
}
