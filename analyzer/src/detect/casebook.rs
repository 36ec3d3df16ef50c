//! The recorded findings, and what analysts have said of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use jiff::Timestamp;
use tollbook_ledger::{Class, Ledger};
use tollbook_schemas::{Finding, Record, Status, Suppression, SuppressionLifted, Triage};

use crate::error::{Error, Result};
use crate::locked;
use crate::store::Store;

/// A copy shares all that neither has changed since.
#[derive(Clone, Default)]
pub struct Casebook {
    /// The newest version of each, with its `seq`.
    findings: Arc<BTreeMap<String, (u64, Arc<Finding>)>>,
    triage: Arc<BTreeMap<String, Triage>>,
    /// By `seq`, unless lifted.
    suppressions: Arc<BTreeMap<u64, Suppression>>,
    /// The first `seq` that it knows nothing of.
    end: u64,
    last_triage: Option<u64>,
    table: Arc<Mutex<Option<Table>>>,
}

/// The rows of `findings`, which hold until one more suppression expires.
struct Table {
    expired: usize,
    batches: Vec<RecordBatch>,
}

/// What a record did to a finding.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Made,
    Updated,
    Closed,
}

impl Casebook {
    pub fn read(store: &Store) -> Result<Self> {
        store.casebook().cloned()
    }

    /// Takes in the notes that it has not seen. Nothing may have been removed since it last did.
    pub fn catch_up(&mut self, ledger: &Ledger) -> Result<()> {
        for block in ledger.blocks_since(self.end, Class::Notes) {
            ledger.read(block)?.records().try_for_each(|record| self.take_in(record).map(drop))?;
        }
        self.end = ledger.record_count();
        Ok(())
    }

    /// Gives the id of the finding that the record is about, if it is about one.
    pub(crate) fn take_in(&mut self, record: tollbook_ledger::Record) -> Result<Option<(String, Change)>> {
        let mut about = None;
        if let Some(finding) = record.parse::<Finding>(Finding::TYPE)? {
            let id = finding.id.clone();
            let earlier = Arc::make_mut(&mut self.findings).insert(id.clone(), (record.seq, finding.into()));
            about = Some((id, earlier.map_or(Change::Made, |_| Change::Updated)));
        } else if let Some(triage) = record.parse::<Triage>(Triage::TYPE)? {
            let change = if triage.status == Status::Closed { Change::Closed } else { Change::Updated };
            about = Some((triage.finding.clone(), change));
            Arc::make_mut(&mut self.triage).insert(triage.finding.clone(), triage);
            self.last_triage = Some(record.seq);
        } else if let Some(suppression) = record.parse(Suppression::TYPE)? {
            Arc::make_mut(&mut self.suppressions).insert(record.seq, suppression);
        } else if let Some(lifted) = record.parse::<SuppressionLifted>(SuppressionLifted::TYPE)? {
            Arc::make_mut(&mut self.suppressions).remove(&lifted.suppression);
        } else {
            return Ok(None);
        }
        self.table = Arc::default();
        Ok(about)
    }

    /// Takes in what another ledger's book has and this lacks. `offset` keeps the suppressions' numbers apart.
    pub(crate) fn absorb(&mut self, other: &Self, offset: u64) {
        for (id, finding) in other.findings.iter() {
            Arc::make_mut(&mut self.findings).entry(id.clone()).or_insert_with(|| finding.clone());
        }
        // That a rule no longer makes a finding from one ledger says nothing of several.
        for (id, triage) in other.triage.iter().filter(|(_, triage)| triage.by != Triage::BY_PRODUCT) {
            Arc::make_mut(&mut self.triage).entry(id.clone()).or_insert_with(|| triage.clone());
        }
        Arc::make_mut(&mut self.suppressions)
            .extend(other.suppressions.iter().map(|(seq, it)| (offset + seq, it.clone())));
        self.table = Arc::default();
    }

    /// What `build` gives, kept for as long as it would give the same.
    pub(crate) fn batches(
        &self,
        now: Timestamp,
        build: impl FnOnce() -> Result<Vec<RecordBatch>>,
    ) -> Result<Vec<RecordBatch>> {
        let (expired, mut kept) =
            (self.suppressions.values().filter(|it| it.expires <= now).count(), locked(&self.table));
        let batches =
            kept.take().filter(|table| table.expired == expired).map_or_else(build, |table| Ok(table.batches))?;
        Ok(kept.insert(Table { expired, batches }).batches.clone())
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.values().map(|(_, finding)| &**finding)
    }

    /// The recorded findings that no rule makes, such as those of a scan for a newly registered secret.
    pub fn made_outside(&self, rules: &super::RuleSet) -> impl Iterator<Item = &Finding> {
        self.findings().filter(|finding| finding.rule == super::SECRET_SCAN && rules.get(&finding.rule).is_err())
    }

    pub fn recorded(&self, id: &str) -> Option<&Finding> {
        self.findings.get(id).map(|(_, finding)| &**finding)
    }

    /// The `seq` of a finding's newest record.
    pub fn seq_of(&self, id: &str) -> Option<u64> {
        self.findings.get(id).map(|(seq, _)| *seq)
    }

    /// The one finding whose id starts with `prefix`, and the `seq` of its record.
    pub fn find(&self, prefix: &str) -> Result<(u64, &Finding)> {
        let mut matching = self.findings.range(prefix.to_owned()..).take_while(|(id, _)| id.starts_with(prefix));
        match (matching.next(), matching.next()) {
            (Some((_, (seq, finding))), None) if !prefix.is_empty() => Ok((*seq, finding)),
            (None, _) => Err(Error::Invalid(format!(
                "no recorded finding has the id {prefix:?}; `tollbook detect` records them"
            ))),
            _ => Err(Error::Invalid(format!("more than one finding's id starts with {prefix:?}"))),
        }
    }

    pub fn triage(&self, id: &str) -> Option<&Triage> {
        self.triage.get(id)
    }

    pub fn was_triaged_since(&self, seq: u64) -> bool {
        self.last_triage >= Some(seq)
    }

    /// Those that have not been lifted, expired or not, by `seq`.
    pub fn suppressions(&self) -> &BTreeMap<u64, Suppression> {
        &self.suppressions
    }

    pub fn status(&self, finding: &Finding, now: Timestamp) -> Status {
        let triaged = self.triage(&finding.id).map_or(Status::Open, |triage| {
            let has_grown = finding.evidence_count > triage.evidence_count || finding.severity > triage.severity;
            if triage.status == Status::Closed && has_grown { Status::Open } else { triage.status }
        });
        let hidden =
            self.suppressions.values().any(|suppression| suppression.expires > now && suppression.hides(finding));
        if hidden && triaged == Status::Open { Status::Suppressed } else { triaged }
    }
}
