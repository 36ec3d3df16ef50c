use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tollbook_ledger::merkle::{Rfc6962, check_consistency};
use tollbook_ledger::verify::{Options, Verdict};
use tollbook_ledger::{Cosignature, Error, Result, SignedCheckpoint, VerifierKey};

use crate::completeness::{self, Committed};
use crate::inclusion::{ProvedRecord, prove_block};
use crate::{Evidence, FORMAT, FORMAT_PREFIX, FORMAT_WITH_COMPLETENESS, Subject, format_for};

/// What an evidence file proves. If it is damaged, `problems` says how and nothing else is filled in.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct EvidenceReport {
    pub verdict: Verdict,
    pub problems: Vec<String>,
    pub subject: Option<Subject>,
    pub key: Option<VerifierKey>,
    pub checkpoint: Option<SignedCheckpoint>,
    /// How many blocks the largest of the reviewer's own checkpoints covers.
    pub anchored_blocks: u64,
    pub cosigned: Vec<Cosignature>,
    /// How many blocks the quorum of witnesses covers.
    pub witnessed_blocks: Option<u64>,
    /// Whether it holds all the records of a run that has ended, up to the point that `commitment` gives.
    pub complete: bool,
    /// Why it is not `complete`, a sentence each.
    pub reservations: Vec<String>,
    pub commitment: Option<Committed>,
    pub records: Vec<ProvedRecord>,
}

impl EvidenceReport {
    /// Fails evidence that is not `complete`.
    pub fn require_complete(&mut self) {
        if !self.complete && self.verdict != Verdict::Damaged {
            self.verdict = Verdict::Damaged;
            self.problems.clone_from(&self.reservations);
        }
    }
}

/// Checks evidence with nothing but what is in it and in `options`. An error means that it could not be checked.
pub fn check(text: &str, options: &Options) -> Result<EvidenceReport> {
    #[derive(Deserialize)]
    struct Versioned {
        format: String,
    }
    let damaged =
        |problem| EvidenceReport { verdict: Verdict::Damaged, problems: vec![problem], ..EvidenceReport::default() };
    let evidence = match serde_json::from_str::<Evidence>(text) {
        Ok(evidence) => evidence,
        Err(cause) => {
            let format = serde_json::from_str::<Versioned>(text).map(|it| it.format).unwrap_or_default();
            if format.starts_with(FORMAT_PREFIX) && ![FORMAT, FORMAT_WITH_COMPLETENESS].contains(&&*format) {
                return Err(Error::Invalid(format!("this is {format}, which needs a newer tollbook-verify")));
            }
            return Ok(damaged(format!("it is not whole, well-formed Tollbook evidence: {cause}")));
        }
    };
    let checked = match prove(&evidence, options) {
        Ok(checked) => checked,
        Err(problem) => return Ok(damaged(problem)),
    };
    match options.checkpoints.iter().find(|(_, own)| !carried(&evidence).any(|it| **it == **own)) {
        Some((name, _)) => Err(Error::Invalid(format!(
            "the evidence holds no proof that links it to {name}; ask for it to be made again with `tollbook evidence --checkpoint`"
        ))),
        None => Ok(checked),
    }
}

fn carried(evidence: &Evidence) -> impl Iterator<Item = &SignedCheckpoint> {
    std::iter::once(&evidence.checkpoint).chain(evidence.earlier_checkpoints.iter().map(|earlier| &earlier.checkpoint))
}

fn prove(evidence: &Evidence, options: &Options) -> Result<EvidenceReport, String> {
    let (keys, head) = (&evidence.keys, &evidence.checkpoint);
    let layout = format_for(evidence.completeness.is_some());
    if evidence.format != layout {
        return Err(format!("its format is {:?}, but it is laid out as {layout}", evidence.format));
    }
    if options.key.as_ref().is_some_and(|given| given != keys.first()) {
        return Err(format!("it comes from the ledger whose first key is {}, not the given key", keys.first()));
    }
    for checkpoint in carried(evidence) {
        keys.check(checkpoint).map_err(|cause| format!("its checkpoint of {} blocks {cause}", checkpoint.size))?;
    }
    for earlier in &evidence.earlier_checkpoints {
        let old = &earlier.checkpoint;
        if !check_consistency::<Rfc6962>((old.size, &old.root), (head.size, &head.root), &earlier.proof) {
            return Err(format!("its checkpoint does not extend the earlier one of {} blocks", old.size));
        }
    }
    for (name, own) in &options.checkpoints {
        if own.origin != head.origin || carried(evidence).any(|it| it.size == own.size && it.root != own.root) {
            return Err(format!("{name} signs another history than this evidence comes from"));
        }
    }

    let mut records = Vec::new();
    for block in &evidence.blocks {
        prove_block(block, head, &mut records)?;
    }
    if records.is_empty() || !records.is_sorted_by(|a, b| a.seq < b.seq) {
        return Err("it holds no records, or holds them twice or out of order".into());
    }
    check_subject(&evidence.subject, &records)?;

    let own = options.checkpoints.iter().map(|(_, checkpoint)| checkpoint);
    let cosigned = options.witnesses.cosigned(&carried(evidence).chain(own.clone()).collect::<Vec<_>>());
    let witnessed_blocks = options.witnesses.quorum_blocks(&cosigned);
    let unwitnessed = |record: &&ProvedRecord| witnessed_blocks.is_none_or(|blocks| record.block >= blocks);
    if let Some(record) = records.iter().find(unwitnessed).filter(|_| options.witnesses.quorum > 0) {
        return Err(format!("fewer than {} of the witnesses cosigned record {}", options.witnesses.quorum, record.seq));
    }
    let anchored_blocks = own.map(|checkpoint| checkpoint.size).max().unwrap_or(0);
    let (commitment, mut reservations) = completeness::check(evidence, &records, anchored_blocks)?;
    reservations.extend(options.key.is_none().then(|| "no key was given (--key)".into()));
    Ok(EvidenceReport {
        verdict: if options.key.is_some() { Verdict::Intact } else { Verdict::Unanchored },
        problems: Vec::new(),
        subject: Some(evidence.subject.clone()),
        key: Some(keys.first().clone()),
        checkpoint: Some(head.clone()),
        anchored_blocks,
        cosigned,
        witnessed_blocks,
        complete: reservations.is_empty(),
        reservations,
        commitment,
        records,
    })
}

/// Checks that the subject, which is not signed, agrees with the records, which are.
fn check_subject(subject: &Subject, records: &[ProvedRecord]) -> Result<(), String> {
    let (type_name, field, id) = match subject {
        Subject::Run(id) => ("run", "run_id", id),
        Subject::Finding(id) => ("finding", "id", id),
        Subject::Seq(seqs) if *seqs == records.iter().map(|record| record.seq).collect() => return Ok(()),
        Subject::Seq(seqs) => return Err(format!("it is labelled seq {seqs}, but holds other records")),
    };
    let of_type = || records.iter().filter(|it| it.type_name == type_name);
    // An agent's conversation has run records under its own id.
    let own = of_type().filter(|it| it.record[field] == **id);
    let mut ids: HashSet<&str> = own.filter_map(|it| it.record["bind"]["conversation"].as_str()).collect();
    ids.insert(id);
    match of_type().find(|it| it.record[field].as_str().is_none_or(|id| !ids.contains(id))) {
        Some(other) => Err(format!("it is labelled {type_name} {id}, but record {} is of another", other.seq)),
        None => Ok(()),
    }
}
