//! Choosing the records that evidence proves, and proving them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use tollbook_engine::{Check, Engine, Parameter};
use tollbook_ledger::evidence::{self, Subject};
use tollbook_ledger::{Ranges, SignedCheckpoint, verify};
use tollbook_writer::{Home, events_where, records_of_run};

/// An evidence file, and what it leaves out.
pub struct Proved {
    pub file: Vec<u8>,
    pub records: u64,
    /// Records of the subject that have been erased or pruned.
    pub removed: Ranges,
    /// A finding's records in other ledgers, by origin. Each ledger proves its own.
    pub elsewhere: Vec<(String, Ranges)>,
}

/// Makes an evidence file, linked to the `held` checkpoints and to those that witnesses cosigned. A run's records are selected
/// from snapshots, so their hashes are checked first.
pub async fn prove(home: &Home, subject: Subject, mut held: Vec<SignedCheckpoint>) -> Result<Proved> {
    // Read these before opening the ledger, so that none is newer than it.
    let cosigned = verify::read_cosigned(&home.data);
    let engine = home.engine(Check::Size)?;
    let ledger = engine.store().ledger();
    held.extend(cosigned.into_iter().filter(|it| home.reaches(it) && ledger.keys().check(it).is_ok()));
    let (subject, seqs) = select_evidence(&engine, subject).await?;
    let mut file = Vec::new();
    let cited = if let Subject::Finding(id) = &subject { engine.store().findings()?.recorded(id) } else { None };
    let cited =
        cited.into_iter().flat_map(|it| it.evidence_by_ledger()).filter(|(origin, _)| *origin != ledger.origin());
    let elsewhere = cited.map(|(origin, seqs)| (origin.to_owned(), seqs.into_iter().collect())).collect();
    let removed = evidence::write(ledger, subject, &seqs, &held, &mut file)?;
    Ok(Proved { file, records: seqs.count() - removed.count(), removed, elsewhere })
}

/// Selects the subject's events, the records of their runs, and a finding's own record. An abbreviated finding id is completed.
async fn select_evidence(engine: &Engine, subject: Subject) -> Result<(Subject, Ranges)> {
    let store = engine.store();
    match subject {
        Subject::Run(id) => {
            let seqs = records_of_run(engine, &id).await?;
            if !seqs.is_empty() {
                return Ok((Subject::Run(id), seqs));
            }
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
            let book = store.findings()?;
            let (own_seq, finding) = book.find(&prefix)?;
            let events: Ranges = finding.evidence_in(store.ledger().origin()).collect();
            let mut runs = BTreeSet::new();
            store.each_event_with_run(&events, |_, run| runs.extend(run.map(str::to_owned)))?;
            let declared = store.own_runs()?.with_ids(runs.iter().map(String::as_str))?;
            let run_records = runs.iter().filter_map(|id| declared.run(id)).flat_map(|run| run.seqs());
            let mut seqs: Ranges = run_records.chain([own_seq]).collect();
            seqs.add_all(&events);
            Ok((Subject::Finding(finding.id.clone()), seqs))
        }
    }
}
