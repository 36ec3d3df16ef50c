//! Choosing the records that evidence proves, and proving them.

use std::collections::BTreeSet;
use std::io::{BufWriter, Write};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tollbook_commitments::{Listed, prove_list};
use tollbook_engine::{Check, Engine, Parameter, Store};
use tollbook_evidence::{ListProof, Subject};
use tollbook_ledger::{Ranges, SignedCheckpoint, verify};
use tollbook_report::NameKind;
use tollbook_schemas::Finding;
use tollbook_text::counted;
use tollbook_writer::{Home, events_where, records_of_run};

/// A commitment goes by `events.run_id`, and a run's evidence by `attributed_events`.
const LISTED_OTHERWISE: &str = "the last commitment lists other records for the run, as it always will if eBPF connections \
                                decide which requests from a shared address are the run's";

/// Evidence that is ready to be written.
pub struct Proved {
    store: Store,
    subject: Subject,
    seqs: Ranges,
    list: Option<ListProof>,
    held: Vec<SignedCheckpoint>,
    warnings: Vec<String>,
}

/// What an evidence file holds.
pub struct Written {
    pub records: u64,
    /// What it leaves out or cannot prove, a sentence each.
    pub warnings: Vec<String>,
}

/// Prepares evidence, linked to the `held` checkpoints and to those that witnesses cosigned. A run's records are selected
/// from snapshots, so their hashes are checked first.
pub async fn prove(home: &Home, subject: Subject, mut held: Vec<SignedCheckpoint>) -> Result<Proved> {
    // Read these before opening the ledger, so that none is newer than it.
    let cosigned = verify::read_cosigned(&home.data);
    let engine = home.engine(Check::Size)?;
    let ledger = engine.store().ledger();
    held.extend(cosigned.into_iter().filter(|it| home.reaches(it) && ledger.keys().check(it).is_ok()));
    let mut warnings = Vec::new();
    let (subject, seqs) = select_evidence(&engine, subject, &mut warnings).await?;
    let list = match &subject {
        Subject::Run(id) => list_of_run(engine.store(), id, &seqs, &mut warnings)?,
        Subject::Finding(_) | Subject::Seq(_) => None,
    };
    Ok(Proved { store: engine.store().clone(), subject, seqs, list, held, warnings })
}

impl Proved {
    /// Writes the file, in memory that does not grow with it.
    pub fn write(self, out: &mut impl Write) -> Result<Written> {
        let Self { store, subject, seqs, list, held, mut warnings } = self;
        let mut out = BufWriter::with_capacity(1 << 16, out);
        let removed = tollbook_evidence::write(store.ledger(), subject, &seqs, list, &held, &mut out)?;
        out.flush().context("cannot write the evidence")?;
        if !removed.is_empty() {
            warnings.push(format!("seq {removed} have been erased or pruned, and are left out"));
        }
        Ok(Written { records: seqs.count() - removed.count(), warnings })
    }
}

/// The proof that `seqs` are all of a run's records, if the ledger has committed to that.
fn list_of_run(store: &Store, id: &str, seqs: &Ranges, warnings: &mut Vec<String>) -> Result<Option<ListProof>> {
    let remedy = match store.is_as_of() {
        true => "that needs a checkpoint which was taken after a snapshot, and none of the run's records erased since",
        false => "run `tollbook snapshot` and make it again",
    };
    let (list, cause) = match prove_list(store, id, seqs)? {
        Listed::Exactly(list) if !seqs.overlaps(&(list.as_of..u64::MAX)) => (Some(list), None),
        Listed::Exactly(list) => (Some(list), Some("the run has records that are newer than the last commitment")),
        Listed::Otherwise => (None, Some(LISTED_OTHERWISE)),
        Listed::NotYet => (None, Some("no commitment lists the run yet")),
    };
    match (cause, store.own_runs()?.run(id)?.and_then(|run| run.ended())) {
        (_, None) => warnings.push("the file cannot prove that it is complete: the run has no end record".into()),
        (Some(cause), _) => warnings.push(format!("the file cannot prove that it is complete: {cause}; {remedy}")),
        (None, Some(_)) => {}
    }
    Ok(list)
}

/// Selects the subject's events, the records of their runs, and a finding's own record. An abbreviated finding id is completed.
async fn select_evidence(engine: &Engine, subject: Subject, warnings: &mut Vec<String>) -> Result<(Subject, Ranges)> {
    let store = engine.store();
    match subject {
        Subject::Run(id) => {
            let seqs = records_of_run(engine, &id).await?;
            if !seqs.is_empty() {
                return Ok((Subject::Run(id), seqs));
            }
            NameKind::Run.check(engine, &id).await?;
            // A session has no run records against which a reviewer could check the label.
            let (name, of_session) =
                (Parameter::Text(id.clone()), "seq IN (SELECT seq FROM traffic WHERE actor = $name)");
            let seqs = events_where(engine, of_session, &[("name".into(), name)].into()).await?;
            ensure!(!seqs.is_empty(), "no event or run record has the run {id:?}");
            Ok((Subject::Seq(seqs.clone()), seqs))
        }
        Subject::Seq(seqs) => {
            ensure!(
                !seqs.is_empty() && !seqs.overlaps(&(store.ledger().record_count()..u64::MAX)),
                "the ledger does not have all of seq {seqs}"
            );
            let seqs = seqs.without(&store.ledger().removed_since(0)?);
            ensure!(!seqs.is_empty(), "those records have been erased or pruned");
            Ok((Subject::Seq(seqs.clone()), seqs))
        }
        Subject::Finding(prefix) => {
            let (own_seq, finding) = store.findings()?.find(&prefix)?;
            let mut seqs = records_of_finding(store, finding, warnings)?;
            seqs.insert(own_seq..own_seq + 1);
            Ok((Subject::Finding(finding.id.clone()), seqs))
        }
    }
}

/// A finding's events in this ledger, and the records of their runs and of those that it names.
fn records_of_finding(store: &Store, finding: &Finding, warnings: &mut Vec<String>) -> Result<Ranges> {
    let ledger = store.ledger();
    let mut seqs = store.findings()?.event_lists().further_events(ledger, finding)?;
    seqs.add_all(&finding.evidence_in(ledger.origin()).collect());
    if seqs.count() < finding.evidence_count {
        let (all, known) = (counted(finding.evidence_count, "event"), seqs.count());
        warnings.push(format!(
            "the finding has {all}, and this ledger lists {known} of them; if an older Tollbook recorded it, run `tollbook detect` first"
        ));
    }
    for (origin, cited) in finding.evidence_by_ledger().into_iter().filter(|(origin, _)| *origin != ledger.origin()) {
        let cited = Vec::from_iter(Ranges::from_iter(cited).runs().map(|run| Ranges::from(run).to_string())).join(",");
        warnings.push(format!("it also cites the ledger {origin}; run `tollbook evidence --seq {cited}` on that one"));
    }

    let mut runs: BTreeSet<String> = runs_named_by(finding).map(str::to_owned).collect();
    store.each_event_with_run(&seqs, |_, run| runs.extend(run.map(str::to_owned)))?;
    let declared = store.own_runs()?.with_ids(runs.iter().map(String::as_str))?;
    seqs.add_all(&runs.iter().filter_map(|id| declared.run(id)).flat_map(|run| run.seqs()).collect());
    Ok(seqs)
}

/// Its own run, and those in its details that have `run` or `runs` as a word of their name.
fn runs_named_by(finding: &Finding) -> impl Iterator<Item = &str> {
    let details = finding.details.iter().filter(|(name, _)| name.split('_').any(|word| matches!(word, "run" | "runs")));
    let values = details.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    values.filter_map(Value::as_str).chain(finding.run_id.as_deref()).chain(finding.actor.as_deref())
}
