//! Choosing the records that evidence proves, and proving them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tollbook_analyzer::detect::Casebook;
use tollbook_analyzer::{Check, Engine, Parameter, Parameters};
use tollbook_ledger::evidence::{self, Subject};
use tollbook_ledger::{Class, Ranges, SignedCheckpoint, verify};
use tollbook_schemas::{Event, Record};

use crate::home::Home;

pub struct Proved {
    pub file: Vec<u8>,
    pub records: u64,
    /// Records of the subject that have been erased or pruned.
    pub removed: Ranges,
    /// A finding's records in other ledgers, by origin. Each ledger proves its own.
    pub elsewhere: Vec<(String, Ranges)>,
}

impl Home {
    /// An evidence file, linked to the `held` checkpoints and to those that witnesses cosigned. Snapshots choose a run's
    /// records, so their hashes are checked first.
    pub async fn evidence(&self, subject: Subject, mut held: Vec<SignedCheckpoint>) -> Result<Proved> {
        // Before the ledger, so that none is newer than it.
        let cosigned = verify::read_cosigned(&self.data);
        let engine = self.engine(Check::Size)?;
        let ledger = engine.store().ledger();
        held.extend(cosigned.into_iter().filter(|it| ledger.keys().check(it).is_ok()));
        let (subject, seqs) = select_evidence(&engine, subject).await?;
        let (book, mut file) = (Casebook::read(engine.store())?, Vec::new());
        let cited = if let Subject::Finding(id) = &subject { book.recorded(id) } else { None };
        let cited =
            cited.into_iter().flat_map(|it| it.evidence_by_ledger()).filter(|(origin, _)| *origin != ledger.origin());
        let elsewhere = cited.map(|(origin, seqs)| (origin.to_owned(), seqs.into_iter().collect())).collect();
        let removed = evidence::write(ledger, subject, &seqs, &held, &mut file)?;
        Ok(Proved { file, records: seqs.count() - removed.count(), removed, elsewhere })
    }
}

/// The subject's events, the records of the runs that they belong to, and for a finding its own record.
/// A finding's id is completed.
async fn select_evidence(engine: &Engine, subject: Subject) -> Result<(Subject, Ranges)> {
    let store = engine.store();
    match subject {
        Subject::Run(id) => {
            let seqs = records_of_run(engine, &id).await?;
            if !seqs.is_empty() {
                return Ok((Subject::Run(id), seqs));
            }
            // A session has no records of its own that a reviewer could check such a label against.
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
            let seqs = seqs.without(&store.ledger().removed_since(0));
            ensure!(!seqs.is_empty(), "those records have been erased or pruned");
            Ok((Subject::Seq(seqs.clone()), seqs))
        }
        Subject::Finding(prefix) => {
            let book = Casebook::read(store)?;
            let (own_seq, finding) = book.find(&prefix)?;
            let events: Ranges = finding.evidence_in(store.ledger().origin()).collect();
            let mut runs = BTreeSet::new();
            store.ledger().for_each_record(Class::Events, &events, |record| {
                let event = record.parse::<Event>(Event::TYPE)?;
                runs.extend(
                    event.as_ref().and_then(|event| store.attribution().ok()?.run_of(event)).map(str::to_owned),
                );
                Ok(())
            })?;
            let declared = store.own_runs()?;
            let run_records = runs.iter().filter_map(|id| declared.get(id)).flat_map(|run| run.seqs());
            let mut seqs: Ranges = run_records.chain([own_seq]).collect();
            seqs.add_all(&events);
            Ok((Subject::Finding(finding.id.clone()), seqs))
        }
    }
}

/// A run's events and its run records.
pub(crate) async fn records_of_run(engine: &Engine, id: &str) -> Result<Ranges> {
    let mut seqs = events_where(engine, "run_id = $run", &[("run".into(), Parameter::Text(id.into()))].into()).await?;
    seqs.add_all(&engine.store().own_runs()?.get(id).into_iter().flat_map(|run| run.seqs()).collect());
    Ok(seqs)
}

/// `condition` is the caller's own SQL, and runs read-only like any other.
pub(crate) async fn events_where(engine: &Engine, condition: &str, parameters: &Parameters) -> Result<Ranges> {
    #[derive(Deserialize)]
    struct Row {
        seq: u64,
    }
    let rows: Vec<Row> = engine.rows(&format!("SELECT seq FROM events WHERE {condition}"), parameters).await?;
    Ok(rows.into_iter().map(|row| row.seq).collect())
}
