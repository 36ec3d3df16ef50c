//! Checking that a run's evidence holds exactly the records that a commitment lists for the run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_ledger::merkle::check_inclusion;
use tollbook_ledger::{Checkpoint, Class, Hash, Header, Ranges};
use tollbook_text::counted;

use crate::commitment::{Commitment, Leaf, ListTree, Part, RunList, RunTag};
use crate::inclusion::{ProvedRecord, parse_header, prove_block, prove_header};
use crate::{Evidence, ProvedBlock, Subject};

/// Evidence carries the headers of at most this many blocks after a commitment's last.
pub const MAX_QUIET_BLOCKS: usize = 8192;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Proof {
    /// With the commitment as its only record.
    pub commitment: ProvedBlock,
    /// The run's key.
    pub key: Hash,
    /// The run's records that were erased.
    pub erased: Ranges,
    /// The blocks that held those, with no records.
    pub erased_blocks: Vec<ProvedBlock>,
    pub parts: Vec<PartProof>,
    /// In base64: the last block that the commitment covers, and any quiet blocks that follow it.
    pub headers: Vec<String>,
    pub last_header_proof: Vec<Hash>,
}

/// The leaf of a part that has the run's place, or else the one before that place.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartProof {
    pub part: Part,
    pub index: u64,
    pub leaf: Leaf,
    pub proof: Vec<Hash>,
}

/// A commitment whose list for the run the evidence matches.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Committed {
    /// The `seq` of the commitment's own record.
    pub seq: u64,
    /// It covers the records before this `seq`.
    pub as_of: u64,
    /// When the last of those was sealed.
    pub until: Timestamp,
    /// The ledger's first this many blocks have no later event or run record.
    pub covered_blocks: u64,
    /// The run's records that were erased.
    pub erased: Ranges,
    pub erased_from_ledger: u64,
    pub pruned_before: u64,
}

/// Returns the commitment, if the evidence has one, and each reason for which it is not complete. An error is damage.
pub(crate) fn check(
    evidence: &Evidence,
    records: &[ProvedRecord],
    anchored_blocks: u64,
) -> Result<(Option<Committed>, Vec<String>), String> {
    let without_proof = |reason: &str| Ok((None, vec![reason.into()]));
    let (proof, run_id) = match (&evidence.completeness, &evidence.subject) {
        (Some(proof), Subject::Run(id)) => (proof, id),
        (Some(_), _) => return Err("it has a run's proof of completeness, but is not labelled with a run".into()),
        (None, Subject::Run(_)) => return without_proof("it carries no proof that it holds all of the run's records"),
        (None, _) => return without_proof("only a run's evidence can prove that it holds all of its records"),
    };
    let (seq, commitment) = prove_commitment(&proof.commitment, &evidence.checkpoint)?;
    if commitment.version != Commitment::VERSION {
        return without_proof("its proof of completeness needs a newer tollbook-verify");
    }
    let (listed, newer) = records.split_at(records.partition_point(|record| record.seq < commitment.as_of));
    check_list(proof, &commitment, run_id, listed)?;
    let (until, covered_blocks) = prove_quiet_blocks(proof, commitment.as_of, &evidence.checkpoint)?;
    let Commitment { as_of, pruned_before, .. } = commitment;

    let mut reservations = Vec::new();
    if !has_ended(run_id, listed) {
        reservations.push("the run had not ended when the ledger committed to its records".into());
    }
    if !erased_run_records(proof, &evidence.checkpoint)?.is_empty() {
        reservations
            .push("run records of the run were erased, and its events may have lost their run with them".into());
    }
    if !newer.is_empty() {
        let count = counted(newer.len() as u64, "record");
        reservations.push(format!("it holds {count} newer than the commitment, and there may be more"));
    }
    if anchored_blocks > covered_blocks {
        reservations.push(
            "your checkpoint covers events or run records that are newer than the commitment; ask for the evidence to be made again after `tollbook snapshot`".into(),
        );
    }
    if listed.first().is_some_and(|first| first.seq < pruned_before) {
        reservations.push(format!("the run began before seq {pruned_before}, up to which the ledger was pruned"));
    }
    let (erased, erased_from_ledger) = (proof.erased.clone(), commitment.erased);
    Ok((Some(Committed { seq, as_of, until, covered_blocks, erased, erased_from_ledger, pruned_before }), reservations))
}

/// Whether a block can neither add a record to a run nor move one.
pub(crate) fn is_quiet(header: &Header) -> bool {
    !matches!(header.class(), Some(Class::Events | Class::Runs))
}

fn prove_commitment(block: &ProvedBlock, head: &Checkpoint) -> Result<(u64, Commitment), String> {
    let mut records = Vec::new();
    let header = prove_block(block, head, &mut records)?;
    // Deep verification looks for commitments in no other class.
    let commitment = match &records[..] {
        [only] if only.type_name == Commitment::TYPE && header.class() == Some(Class::Commitments) => {
            Commitment::deserialize(&only.record).ok().map(|commitment| (only.seq, commitment))
        }
        _ => None,
    };
    commitment.filter(|(seq, it)| it.as_of <= *seq).ok_or_else(|| "its proof of completeness has no commitment".into())
}

fn check_list(proof: &Proof, commitment: &Commitment, run_id: &str, listed: &[ProvedRecord]) -> Result<(), String> {
    if !commitment.has_parts(&Vec::from_iter(proof.parts.iter().map(|it| it.part))) {
        return Err("its proof of completeness has other parts than the commitment".into());
    }
    let list = RunList { present: listed.iter().map(|record| record.seq).collect(), erased: proof.erased.clone() };
    // Any key would show that a run has no records. Only a leaf of the run's own shows that the key is the right one.
    if list.is_empty() || list.erased.overlaps(&(commitment.as_of..u64::MAX)) {
        return Err("its proof of completeness lists no record, or one that the commitment does not cover".into());
    }
    let tag = RunTag::new(&proof.key, run_id);
    for PartProof { part, index, leaf, proof } in &proof.parts {
        let seqs = Ranges::from(part.seqs());
        if !check_inclusion::<ListTree>(&leaf.hash(), *index, part.leaves, proof, &part.root) {
            return Err(format!("its proof for seq {seqs} is not in the commitment"));
        }
        if !leaf.shows(&tag, &list, part) {
            return Err(format!(
                "of seq {seqs}, the ledger lists other records for run {run_id} than the file holds: some were taken out or added"
            ));
        }
    }
    Ok(())
}

/// The erased records that are not shown to have been events.
fn erased_run_records(proof: &Proof, head: &Checkpoint) -> Result<Ranges, String> {
    let mut events = Ranges::default();
    for block in &proof.erased_blocks {
        let header = prove_block(block, head, &mut Vec::new())?;
        if header.class() == Some(Class::Events) {
            events.insert(header.seqs());
        }
    }
    Ok(proof.erased.without(&events))
}

/// Returns when the commitment's last block was sealed, and how many blocks the ledger has up to the last quiet one.
fn prove_quiet_blocks(proof: &Proof, as_of: u64, head: &Checkpoint) -> Result<(Timestamp, u64), String> {
    let headers = proof.headers.iter().map(|header| parse_header(header)).collect::<Result<Vec<_>, _>>()?;
    let is_chained = headers.windows(2).all(|pair| pair[1].follows(&pair[0]) && is_quiet(&pair[1]));
    let ends = headers.first().zip(headers.last()).filter(|(first, _)| is_chained && first.seqs().end == as_of);
    let (first, last) = ends.ok_or("its proof of completeness has other headers than follow the commitment")?;
    prove_header(last, &proof.last_header_proof, head)?;
    Ok((first.time(), last.number() + 1))
}

/// Whether the run has an end record, and was not started again afterwards.
fn has_ended(run_id: &str, records: &[ProvedRecord]) -> bool {
    let times_of = |kind: &str| -> Vec<Timestamp> {
        let own = records.iter().filter(|it| it.type_name == "run" && it.record["run_id"] == run_id);
        own.filter(|it| it.record["kind"] == kind).map(ProvedRecord::time).collect()
    };
    let starts = times_of("run_start");
    times_of("run_end").iter().max().is_some_and(|end| starts.len() == 1 || starts.iter().all(|start| start <= end))
}
