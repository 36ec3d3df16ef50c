//! One run's proof from the newest commitment.

use rayon::prelude::*;
use tollbook_engine::{Result, Store};
use tollbook_evidence::commitment::{RunList, RunTag};
use tollbook_evidence::{ListProof, PartProof};
use tollbook_ledger::Ranges;

use crate::chain::{Chain, Link};
use crate::lister::Lister;
use crate::listing::RunKeys;
use crate::part_tree::PartTree;
use crate::removals::Removals;
use crate::replay::Replay;
use crate::seal::spans;

/// How the newest commitment lists a run.
pub enum Listed {
    /// With exactly those of its records that are older than the commitment.
    Exactly(ListProof),
    /// With other records, as after a late run record or a removal.
    Otherwise,
    /// There is no commitment, or all the run's records are newer.
    NotYet,
}

/// Proves that `seqs` are all of a run's records, as far as the newest commitment reaches.
pub fn prove_list(store: &Store, run_id: &str, seqs: &Ranges) -> Result<Listed> {
    let (ledger, chain) = (store.ledger(), Chain::newest(store.ledger())?);
    let Some(link) = chain.last().filter(|link| seqs.overlaps(&(0..link.commitment.as_of))) else {
        return Ok(Listed::NotYet);
    };
    let (keys, as_of) = (RunKeys::of(ledger)?, link.commitment.as_of);
    let (tag, erased) =
        (keys.tag(run_id), Removals::of(ledger).erased_lists(&(0..as_of), as_of, link.commitment.pruned_before)?);
    let list =
        RunList { present: seqs.clone(), erased: erased.get(&tag).map(|it| it.erased.clone()).unwrap_or_default() };

    let from_files =
        link.parts.iter().map(|part| PartTree::prove_from_file(ledger.dir(), part, &tag.place(part.start)));
    let mut proofs: Vec<Option<PartProof>> = from_files.collect();
    if proofs.iter().any(Option::is_none) {
        prove_from_snapshots(store, link, &tag, &mut proofs)?;
    }
    if proofs.iter().any(Option::is_none) {
        prove_from_ledger(store, link, &tag, &mut proofs)?;
    }
    let matching = proofs.into_iter().map(|proof| proof.filter(|it| it.leaf.shows(&tag, &list, &it.part)));
    Ok(matching.collect::<Option<_>>().map_or(Listed::Otherwise, |parts| {
        Listed::Exactly(ListProof { commitment: link.seq, as_of, key: keys.key(run_id), erased: list.erased, parts })
    }))
}

/// Fills in the proofs of the parts that no record has changed since the commitment.
fn prove_from_snapshots(store: &Store, link: &Link, tag: &RunTag, proofs: &mut [Option<PartProof>]) -> Result<()> {
    let (lister, removals) = (Lister::at_present(store)?, Removals::of(store.ledger()));
    let files = store.manifest().map_or(&[][..], |(_, manifest)| &manifest.files);
    let files: foldhash::HashMap<_, _> = spans(store.ledger(), files, lister.as_of)?.into_iter().collect();
    proofs.par_iter_mut().zip(&link.parts).filter(|(proof, _)| proof.is_none()).try_for_each(|(proof, part)| {
        let mut listing = lister.list(&part.seqs().into(), files.get(&part.seqs()).copied().flatten(), None)?;
        listing.add_all(&removals.erased_lists(&part.seqs(), link.commitment.as_of, link.commitment.pruned_before)?);
        *proof = PartTree::new(part.seqs(), &listing).prove(&tag.place(part.start)).filter(|it| it.part == *part);
        Ok(())
    })
}

/// Fills in the rest, by reading all the run records before the commitment.
fn prove_from_ledger(store: &Store, link: &Link, tag: &RunTag, proofs: &mut [Option<PartProof>]) -> Result<()> {
    let mut replay = Replay::new(store, store.ledger())?;
    replay.advance(link)?;
    for (proof, part) in proofs.iter_mut().zip(&link.parts).filter(|(proof, _)| proof.is_none()) {
        *proof = replay.derive(link, part)?.tree.prove(&tag.place(part.start)).filter(|it| it.part == *part);
    }
    Ok(())
}
