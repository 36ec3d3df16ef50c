//! Recording findings and triage.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use tollbook_detect::{TriagePlan, TriageRequest};
use tollbook_engine::findings::FindingStore;
use tollbook_engine::{Period, Store};
use tollbook_formats::mask_text;
use tollbook_ledger::Ledger;
use tollbook_schemas::{Finding, FindingEvents, RecordId, Status, Triage};

use crate::transaction::Transaction;

const PRODUCT: &str = Triage::BY_PRODUCT;

/// How many findings were recorded, by kind of change.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    pub new: usize,
    pub changed: usize,
    /// Open findings that their rule no longer produces, as when a late run record has moved their events.
    pub withdrawn: usize,
}

/// The records to append so that the ledger matches the rules' results.
pub struct Changes {
    findings: Vec<Finding>,
    events: Vec<FindingEvents>,
    triage: Vec<Triage>,
    counts: Recorded,
}

/// What one run of some rules covered.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    /// The ids of the rules whose results are complete.
    pub ran: &'a [String],
    pub period: Period,
    /// The first `seq` that the rules did not see.
    pub as_of: u64,
    /// The origins of the other ledgers that the rules read.
    pub others: &'a [String],
}

impl Changes {
    /// Compares `findings` with the recorded ones. A finding that was recorded after the pass, or from ledgers that the pass did
    /// not read, is left alone. So is one for which `worth_a_record(old, new)` is false.
    pub fn of(
        ledger: &Ledger,
        book: &FindingStore,
        findings: &[&Finding],
        Pass { ran, period, as_of, others }: Pass,
        worth_a_record: impl Fn(&Finding, &Finding) -> bool,
    ) -> Self {
        let was_read = |record: &RecordId| record.origin == ledger.origin() || others.contains(&record.origin);
        let is_in_scope = |finding: &&Finding| {
            period.overlaps(finding)
                && book.seq_of(&finding.id).is_none_or(|seq| seq < as_of)
                && book.recorded(&finding.id).is_none_or(|old| old.evidence.iter().all(was_read))
        };
        let was_withdrawn = |finding: &Finding| {
            book.triage(&finding.id).is_some_and(|it| it.by == PRODUCT && it.status == Status::Closed)
        };
        let selected = || findings.iter().copied().filter(is_in_scope);
        let differs = |new: &&Finding| {
            book.recorded(&new.id).is_none_or(|old| !new.is_recorded_as(old) && worth_a_record(old, new))
        };
        let differing: Vec<Finding> = selected().filter(differs).cloned().collect();
        let is_current = |new: &&Finding| book.recorded(&new.id).is_some_and(|old| new.is_recorded_as(old));
        let unchanged = selected().filter(|new| !new.further_events.is_empty()).filter(is_current);
        let events = differing.iter().chain(unchanged).filter_map(|new| book.event_lists().next_record(new)).collect();

        let made: HashSet<&str> = findings.iter().map(|finding| finding.id.as_str()).collect();
        // A finding whose events were pruned has not stopped being true. If that is unknown, none is withdrawn.
        let removed = ledger.removed_since(0);
        let is_gone = |old: &&Finding| {
            ran.contains(&old.rule)
                && !made.contains(old.id.as_str())
                && !old.evidence_in(ledger.origin()).any(|seq| removed.as_ref().map_or(true, |it| it.contains(seq)))
        };
        let is_untouched =
            |old: &&Finding| book.triage(&old.id).is_none_or(|it| it.by == PRODUCT && it.status == Status::Open);
        let gone = book.findings().filter(is_gone).filter(is_in_scope).filter(is_untouched);
        let mut triage: Vec<Triage> = gone
            .map(|old| Triage::of(old, Status::Closed, PRODUCT, Some("its rule no longer makes it".into())))
            .collect();
        let withdrawn = triage.len();
        triage.extend(
            selected()
                .filter(|it| was_withdrawn(it))
                .map(|it| Triage::of(it, Status::Open, PRODUCT, Some("its rule makes it again".into()))),
        );
        let new = differing.iter().filter(|finding| book.recorded(&finding.id).is_none()).count();
        Self {
            counts: Recorded { new, changed: differing.len() - new, withdrawn },
            findings: differing,
            events,
            triage,
        }
    }

    /// Whether there is nothing to record.
    pub fn is_empty(&self) -> bool {
        self.findings.is_empty() && self.events.is_empty() && self.triage.is_empty()
    }
}

impl Transaction<'_> {
    /// Records the new and changed `findings` that fall in `period`. They must be the complete results of the rules in `ran`.
    pub fn record_findings(&mut self, findings: &[Finding], ran: &[String], period: Period) -> Result<Recorded> {
        self.record_findings_as_of(u64::MAX, findings, ran, period)
    }

    /// As [`Self::record_findings`], where the rules saw only the records before `as_of`, and others may have written since.
    pub fn record_findings_as_of(
        &mut self,
        as_of: u64,
        findings: &[Finding],
        ran: &[String],
        period: Period,
    ) -> Result<Recorded> {
        let store = self.store_with_all_before(as_of)?;
        let (book, findings) = (store.findings()?, Vec::from_iter(findings));
        let others = self.home.others.iter().map(|other| Ok(other.read_checkpoint()?.origin.clone()));
        let pass = Pass { ran, period, as_of, others: &others.collect::<Result<Vec<_>>>()? };
        self.record(&Changes::of(store.ledger(), book, &findings, pass, |_, _| true))
    }

    /// Opens the store, and fails if anything was removed since `as_of`, because a finding could quote it.
    pub(crate) fn store_with_all_before(&self, as_of: u64) -> Result<Store> {
        let store = self.home.store()?;
        let is_whole = !store.ledger().has_removal_since(as_of);
        ensure!(is_whole, "records were removed while the rules ran; run them again");
        Ok(store)
    }

    /// Appends and commits the changes.
    pub fn record(&mut self, changes: &Changes) -> Result<Recorded> {
        if !changes.is_empty() {
            self.pending.add(&changes.findings)?;
            self.pending.add(&changes.events)?;
            self.pending.add(&changes.triage)?;
            self.commit()?;
        }
        Ok(changes.counts)
    }

    /// Records a judgement. Nothing is recorded unless every id is found.
    pub fn triage(&mut self, request: TriageRequest) -> Result<TriagePlan> {
        ensure!(request.by != PRODUCT, "the name {PRODUCT} is reserved; say who you are with --by");
        let (store, scanner) = (self.home.store()?, self.home.scanner()?);
        let request = TriageRequest { note: request.note.map(|note| mask_text(&scanner, &note)), ..request };
        let plan = request.plan(store.findings()?, store.ledger().origin())?;
        if !plan.records.is_empty() {
            self.pending.add(&plan.records)?;
            self.commit()?;
        }
        Ok(plan)
    }
}
