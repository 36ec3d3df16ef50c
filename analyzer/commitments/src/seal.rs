//! The commitment that goes with a snapshot. It has a part for each file and one for the records after the last, or several where those are many.

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use rayon::prelude::*;
use tollbook_attribution::RunTables;
use tollbook_engine::snapshot::FILE_ROWS;
use tollbook_engine::{Result, Store};
use tollbook_evidence::MAX_QUIET_BLOCKS;
use tollbook_evidence::commitment::{Commitment, Part};
use tollbook_ledger::{Class, Ledger, Ranges};
use tollbook_schemas::{Manifest, SnapshotFile};

use crate::chain::{Chain, Link};
use crate::lister::Lister;
use crate::part_tree::PartTree;
use crate::removals::Removals;

/// What [`next_commitment`] made.
#[derive(Default)]
pub struct Next {
    /// `None` if the newest commitment is still up to date.
    pub commitment: Option<Commitment>,
    /// Why a part's tree could not be saved. Evidence is then slower to make.
    pub unsaved: Option<tollbook_ledger::Error>,
}

/// The commitment to all the store's records. `new` is the manifest that a snapshot of the store has just written in `drafts`,
/// unless the store's own was up to date.
pub fn next_commitment(store: &Store, new: Option<&Manifest>, drafts: &Path) -> Result<Next> {
    let (ledger, sealed) = (store.ledger(), store.manifest());
    let Some(manifest) = new.or(sealed.map(|(_, manifest)| manifest)) else { return Ok(Next::default()) };
    let chain = Chain::newest(ledger)?;
    // The release writes manifests without commitments.
    let previous = chain.last().filter(|link| sealed.is_some_and(|(as_of, _)| *as_of <= link.commitment.as_of));
    let current = previous.filter(|link| new.is_none() && is_up_to_date(ledger, link)).map(|link| &link.commitment);
    if current.is_some() && previous.iter().flat_map(|link| &link.parts).all(|it| PartTree::is_saved(ledger.dir(), it))
    {
        return Ok(Next::default());
    }

    let (lister, removals) = (Lister::at_present(store)?, Removals::of(ledger));
    let as_of = current.map_or(ledger.record_count(), |commitment| commitment.as_of);
    let (erased, pruned_before) = match previous.map(|link| &link.commitment) {
        Some(previous) if !ledger.has_removal_since(previous.as_of) => (previous.erased, previous.pruned_before),
        _ => (removals.erased_by(0..as_of).count(), removals.pruned_before(as_of)?),
    };
    let kept = previous.map(|link| kept_parts(&lister, link, manifest)).transpose()?.unwrap_or_default();
    let unsaved = OnceLock::new();
    let part_for = |(seqs, file): (Range<u64>, Option<&SnapshotFile>)| -> Result<Part> {
        if let Some(part) = kept.get(&seqs).filter(|part| PartTree::is_saved(ledger.dir(), part)) {
            return Ok(*part);
        }
        let mut listing = lister.list(&seqs.clone().into(), file, Some(drafts))?;
        listing.add_all(&removals.erased_lists(&seqs, as_of, pruned_before)?);
        let tree = PartTree::new(seqs, &listing);
        _ = tree.save(ledger.dir()).map_err(|cause| unsaved.set(cause));
        Ok(tree.part)
    };
    let spans = spans(ledger, &manifest.files, as_of)?;
    let parts = spans.into_par_iter().with_max_len(1).map(part_for).collect::<Result<Vec<_>>>()?;
    // Until the new commitment is sealed, evidence is made from the one before.
    let in_use = parts.iter().chain(chain.last().into_iter().flat_map(|link| &link.parts));
    let unsaved = PartTree::retain_files(ledger.dir(), in_use).err().or(unsaved.into_inner());

    let ((base, own_parts), root) = (chain.base_for(&parts), Part::root_of_all(&parts));
    let commitment =
        Commitment { version: Commitment::VERSION, as_of, root, erased, pruned_before, base, parts: own_parts };
    Ok(Next { commitment: current.is_none().then_some(commitment), unsaved })
}

/// Whether evidence from this commitment is complete for every checkpoint so far, with room to spare.
fn is_up_to_date(ledger: &Ledger, Link { commitment, .. }: &Link) -> bool {
    let has_new = |class| ledger.blocks_since(commitment.as_of, class).next().is_some();
    let later_blocks = Ranges::from(commitment.as_of..u64::MAX);
    !(has_new(Class::Events) || has_new(Class::Runs) || ledger.has_removal_since(commitment.as_of))
        && ledger.blocks_holding(&later_blocks, None).nth(MAX_QUIET_BLOCKS / 2).is_none()
}

/// The parts of the previous commitment that are still true, by their `seq`s.
fn kept_parts(lister: &Lister, previous: &Link, manifest: &Manifest) -> Result<foldhash::HashMap<Range<u64>, Part>> {
    let (ledger, since) = (lister.ledger, previous.commitment.as_of);
    if RunTables::has_removal_since(ledger, since) {
        return Ok(Default::default());
    }
    let mut changed = lister.moved_since(since)?;
    changed.add_all(&ledger.removed_since(since)?);
    // A file's name changes with its rows.
    let sealed = lister.store.manifest().into_iter().flat_map(|(_, sealed)| &sealed.files);
    let names: foldhash::HashSet<&str> = sealed.map(|file| &*file.path).collect();
    for (seqs, file) in spans(ledger, &manifest.files, lister.as_of)? {
        if file.is_none_or(|file| !names.contains(&*file.path)) {
            changed.insert(seqs);
        }
    }
    Ok(previous.parts.iter().filter(|it| !changed.overlaps(&it.seqs())).map(|part| (part.seqs(), *part)).collect())
}

/// The `seq`s of each part, and the file that has its events.
pub(crate) fn spans<'f>(
    ledger: &Ledger,
    files: &'f [SnapshotFile],
    as_of: u64,
) -> Result<Vec<(Range<u64>, Option<&'f SnapshotFile>)>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    for file in files {
        let end = match file.seqs {
            Some([_, last]) => last.saturating_add(1),
            None => ledger.block(file.last_block)?.map_or(as_of, |block| block.header().seqs().end),
        };
        spans.push((start..end.min(as_of), Some(file)));
        start = start.max(end);
    }
    spans.push((start..as_of, None));
    Ok(spans.into_iter().flat_map(|(seqs, file)| pieces(seqs).map(move |piece| (piece, file))).collect())
}

/// A part is made and checked in memory, and any number of run records can lie among one file's events.
fn pieces(seqs: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let count = if seqs.is_empty() { 0 } else { ((seqs.end - seqs.start) / FILE_ROWS).max(1) };
    let start_of = move |piece| if piece < count { seqs.start + piece * FILE_ROWS } else { seqs.end };
    (0..count).map(move |piece| start_of(piece)..start_of(piece + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_span_of_twice_a_files_rows_is_cut_and_its_pieces_cover_it() {
        let ends = |length: u64| Vec::from_iter(pieces(7..7 + length).map(|piece| [piece.start - 7, piece.end - 7]));
        assert!(ends(0).is_empty());
        assert_eq!(ends(999_999), [[0, 999_999]]);
        assert_eq!(ends(1_700_000), [[0, 500_000], [500_000, 1_000_000], [1_000_000, 1_700_000]]);
    }
}
