//! The recorded findings, with their triage and suppressions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use jiff::Timestamp;
use tollbook_ledger::{Class, Ledger, Result};
use tollbook_schemas::{
    Finding, FindingEvents, Record, RecordId, Resolution, Status, Suppression, SuppressionLifted, Triage,
};

use crate::cases::{Standing, lead_first};
use crate::event_lists::EventLists;
use crate::ids;
use crate::judgement::{Envelope, HarmlessCase, Judgement};
use crate::stories::Corroboration;

/// The state built from a ledger's finding, triage and suppression records. Clones share whatever has not changed.
#[derive(Clone, Default)]
pub struct FindingStore {
    findings: Arc<BTreeMap<String, Recorded>>,
    /// When each finding's first record was sealed.
    first_sealed: Arc<BTreeMap<String, Timestamp>>,
    event_lists: EventLists,
    /// The last judgement of each finding.
    judgements: Arc<BTreeMap<String, Judgement>>,
    /// The findings that were confirmed, and have not been called harmless since.
    confirmed: Arc<BTreeSet<String>>,
    /// By the case's id.
    harmless_cases: Arc<BTreeMap<String, HarmlessCase>>,
    /// By `seq`, unless lifted.
    suppressions: Arc<BTreeMap<u64, Suppression>>,
    /// The first `seq` that it has not read.
    end: u64,
    last_triage: Option<u64>,
    /// The `seq`s of the last findings that were recorded together.
    last_batch: Range<u64>,
    table: Arc<Mutex<Option<CachedTable>>>,
}

/// The newest version of a finding.
#[derive(Clone)]
struct Recorded {
    finding: Arc<Finding>,
    seq: u64,
    /// The first `seq` of the batch of findings in which it last changed by more than its wording.
    last_growth: u64,
}

/// The cached rows of `findings`. They are valid until another suppression expires, or one of their runs gets a record.
struct CachedTable {
    /// The first `seq` that had not been read when they were last found valid.
    as_of: u64,
    expired: usize,
    batches: Vec<RecordBatch>,
}

/// An id that names no finding, or several.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoMatch(String);

/// What a record did to a finding.
#[derive(Clone, Copy)]
pub enum Change {
    Made,
    Updated,
    Closed,
}

impl FindingStore {
    /// Reads the new records. None may have been removed since the last call.
    pub fn catch_up(&mut self, ledger: &Ledger) -> Result<()> {
        for block in ledger.blocks_since(self.end, Class::Notes) {
            let block = block?;
            for record in ledger.read(&block)?.records() {
                if let Some((id, Change::Made)) = self.apply(ledger.origin(), record)? {
                    Arc::make_mut(&mut self.first_sealed).insert(id, block.header().time());
                }
            }
        }
        self.end = ledger.record_count();
        Ok(())
    }

    /// Applies one record. If it is about a finding, returns that finding's id and what changed.
    pub fn apply(&mut self, origin: &str, record: tollbook_ledger::Record) -> Result<Option<(String, Change)>> {
        let mut about = None;
        if let Some(finding) = record.parse::<Finding>(Finding::TYPE)? {
            about = Some((finding.id.clone(), self.add_finding(finding, record.seq)));
        } else if let Some(triage) = record.parse::<Triage>(Triage::TYPE)? {
            let change = if triage.status == Status::Closed { Change::Closed } else { Change::Updated };
            about = Some((triage.finding.clone(), change));
            self.add_judgement(triage, RecordId { origin: origin.into(), seq: record.seq });
        } else if let Some(suppression) = record.parse(Suppression::TYPE)? {
            Arc::make_mut(&mut self.suppressions).insert(record.seq, suppression);
        } else if let Some(lifted) = record.parse::<SuppressionLifted>(SuppressionLifted::TYPE)? {
            Arc::make_mut(&mut self.suppressions).remove(&lifted.suppression);
        } else {
            record
                .parse::<FindingEvents>(FindingEvents::TYPE)?
                .into_iter()
                .for_each(|it| self.event_lists.add(it, record.seq));
            return Ok(None);
        }
        self.table = Arc::default();
        Ok(about)
    }

    fn add_finding(&mut self, mut finding: Finding, seq: u64) -> Change {
        // Findings from 0.1.0 have neither an actor nor a case.
        if finding.case_id.is_empty() {
            finding.actor = finding.run_or_session();
            finding.case_id = ids::case_id(&finding, None);
        }
        let batch = if seq == self.last_batch.end { self.last_batch.start } else { seq };
        self.last_batch = batch..seq + 1;
        let earlier = self.findings.get(&finding.id);
        let last_growth =
            earlier.filter(|it| it.finding.extent() == finding.extent()).map_or(batch, |it| it.last_growth);
        let (id, recorded) = (finding.id.clone(), Recorded { finding: finding.into(), seq, last_growth });
        Arc::make_mut(&mut self.findings).insert(id, recorded).map_or(Change::Made, |_| Change::Updated)
    }

    fn add_judgement(&mut self, triage: Triage, record: RecordId) {
        let id = triage.finding.clone();
        let is_harmless = triage.resolution == Some(Resolution::Harmless);
        if triage.status == Status::Confirmed {
            Arc::make_mut(&mut self.confirmed).insert(id.clone());
        } else if is_harmless {
            Arc::make_mut(&mut self.confirmed).remove(&id);
        }
        let no_longer_harmless = match triage.status {
            Status::Confirmed => self.findings.get(&id).map(|it| &it.finding.case_id),
            _ => triage.case_id.as_ref().filter(|_| !is_harmless),
        };
        if let Some(case) = no_longer_harmless {
            Arc::make_mut(&mut self.harmless_cases).remove(case);
        }
        if let Some(case) = triage.case_id.clone().filter(|_| is_harmless) {
            let cases = Arc::make_mut(&mut self.harmless_cases);
            cases.entry(case).or_insert_with(|| HarmlessCase::new(&triage)).add(&triage);
        }
        self.last_triage = Some(record.seq);
        Arc::make_mut(&mut self.judgements).insert(id, Judgement { triage, record });
    }

    /// Adds what another ledger's store has and this one lacks. `offset` keeps the suppressions' numbers distinct.
    pub fn merge(&mut self, other: &Self, offset: u64) {
        for (id, recorded) in other.findings.iter() {
            let recorded = || Recorded { last_growth: 0, ..recorded.clone() };
            Arc::make_mut(&mut self.findings).entry(id.clone()).or_insert_with(recorded);
        }
        for (id, time) in other.first_sealed.iter() {
            Arc::make_mut(&mut self.first_sealed).entry(id.clone()).or_insert(*time);
        }
        // Skip withdrawals: a finding that one ledger no longer gives may still follow from several.
        for (id, judgement) in other.judgements.iter().filter(|(_, it)| it.is_by_analyst()) {
            Arc::make_mut(&mut self.judgements).entry(id.clone()).or_insert_with(|| judgement.clone());
        }
        for (id, case) in other.harmless_cases.iter() {
            Arc::make_mut(&mut self.harmless_cases).entry(id.clone()).or_insert_with(|| case.clone());
        }
        Arc::make_mut(&mut self.confirmed).extend(other.confirmed.iter().cloned());
        Arc::make_mut(&mut self.suppressions)
            .extend(other.suppressions.iter().map(|(seq, it)| (offset + seq, it.clone())));
        self.table = Arc::default();
    }

    /// The rows of `findings`. Calls `build` only if the cached rows are out of date. `have_runs_changed` says whether the
    /// run of any finding has a record from a `seq` on.
    pub fn batches<E>(
        &self,
        now: Timestamp,
        have_runs_changed: impl FnOnce(u64) -> Result<bool, E>,
        build: impl FnOnce() -> Result<Vec<RecordBatch>, E>,
    ) -> Result<Vec<RecordBatch>, E> {
        let (expired, mut cached) = (
            self.suppressions.values().filter(|it| it.expires <= now).count(),
            self.table.lock().unwrap_or_else(PoisonError::into_inner),
        );
        let batches = match cached.take().filter(|table| table.expired == expired) {
            Some(table) if table.as_of == self.end => table.batches,
            Some(table) if table.as_of < self.end && !have_runs_changed(table.as_of)? => table.batches,
            _ => build()?,
        };
        Ok(cached.insert(CachedTable { as_of: self.end, expired, batches }).batches.clone())
    }

    /// The first `seq` that it has not read.
    pub fn as_of(&self) -> u64 {
        self.end
    }

    /// The newest version of each finding.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.values().map(|it| &*it.finding)
    }

    /// The newest version of the finding with this id.
    pub fn recorded(&self, id: &str) -> Option<&Finding> {
        self.findings.get(id).map(|it| &*it.finding)
    }

    /// When the finding was first recorded.
    pub fn first_sealed(&self, id: &str) -> Option<Timestamp> {
        self.first_sealed.get(id).copied()
    }

    pub fn event_lists(&self) -> &EventLists {
        &self.event_lists
    }

    /// The `seq` of a finding's newest record.
    pub fn seq_of(&self, id: &str) -> Option<u64> {
        self.findings.get(id).map(|it| it.seq)
    }

    /// The id of a finding of a `per_host` rule. A finding that was recorded under `key` alone keeps that id for its host.
    pub fn id_for_host(&self, rule: &str, key: &[Option<String>], host: Option<&str>) -> String {
        let keyed_alone = ids::finding_id(rule, key);
        match self.recorded(&keyed_alone) {
            Some(recorded) if recorded.host.as_deref() == host => keyed_alone,
            _ => ids::finding_id(rule, &[key, &[host.map(str::to_owned)]].concat()),
        }
    }

    /// The one finding whose id starts with `prefix`, and the `seq` of its record.
    pub fn find(&self, prefix: &str) -> Result<(u64, &Finding), NoMatch> {
        let mut matching = self.findings.range(prefix.to_owned()..).take_while(|(id, _)| id.starts_with(prefix));
        match (matching.next(), matching.next()) {
            (Some((_, it)), None) if !prefix.is_empty() => Ok((it.seq, &it.finding)),
            (None, _) => {
                Err(NoMatch(format!("no recorded finding has the id {prefix:?}; `tollbook detect` records them")))
            }
            _ => Err(NoMatch(format!("more than one finding's id starts with {prefix:?}"))),
        }
    }

    /// The id of the one case that starts with `prefix`. `None` if there is none, in which case `prefix` may name a finding.
    pub fn find_case(&self, prefix: &str) -> Result<Option<&str>, NoMatch> {
        let mut matching = self.findings().map(|it| it.case_id.as_str()).filter(|id| id.starts_with(prefix));
        let Some(case) = matching.next() else { return Ok(None) };
        if prefix.is_empty() || matching.any(|id| id != case) || self.findings.keys().any(|id| id.starts_with(prefix)) {
            return Err(NoMatch(format!("more than one finding's or case's id starts with {prefix:?}")));
        }
        Ok(Some(case))
    }

    /// The finding whose id starts with `prefix`, or the most urgent one of the case whose id does.
    pub fn find_lead(&self, prefix: &str, now: Timestamp) -> Result<&Finding, NoMatch> {
        let lead = self.find_case(prefix)?.and_then(|case| self.case(case, now).first().map(|it| it.finding));
        lead.map_or_else(|| Ok(self.find(prefix)?.1), Ok)
    }

    /// The findings of a case, the most urgent first.
    pub fn case(&self, case_id: &str, now: Timestamp) -> Vec<Standing<'_>> {
        let members = self.findings().filter(|it| it.case_id == case_id);
        let mut members: Vec<_> = members.map(|it| self.standing(it, now)).collect();
        lead_first(&mut members);
        members
    }

    /// The findings that pass `test`, ordered by rank, then incidents before advisory findings, then newest first. Also returns
    /// what ranked them.
    pub fn ranked(
        &self,
        now: Timestamp,
        test: impl Fn(&Finding, Status) -> bool,
    ) -> (Vec<Standing<'_>>, Corroboration<'_>) {
        let mut findings: Vec<_> = self.findings().map(|finding| self.standing(finding, now)).collect();
        let corroboration = Corroboration::among(&findings);
        findings.retain(|it| test(it.finding, it.status));
        findings.sort_by_cached_key(|Standing { finding, status, .. }| {
            (corroboration.rank(finding, *status), std::cmp::Reverse((finding.actor.is_some(), finding.last_time)))
        });
        (findings, corroboration)
    }

    /// The last judgement of the finding itself.
    pub fn triage(&self, id: &str) -> Option<&Triage> {
        self.judgements.get(id).map(|it| &it.triage)
    }

    /// Whether there is a triage record at `seq` or later.
    pub fn was_triaged_since(&self, seq: u64) -> bool {
        self.last_triage >= Some(seq)
    }

    /// Whether an analyst has confirmed the finding, and nobody has called it harmless since.
    pub fn was_confirmed(&self, id: &str) -> bool {
        self.confirmed.contains(id)
    }

    /// Whether the finding was first recorded, or gained evidence, at `seq` or later.
    pub fn has_grown_since(&self, id: &str, seq: u64) -> bool {
        self.findings.get(id).is_some_and(|it| it.last_growth >= seq)
    }

    /// Those of `findings` that were recorded after the first of them, and are markedly worse than what was there then.
    pub fn later_and_worse<'f>(&self, findings: &[&'f Finding]) -> Vec<&'f Finding> {
        let batch = |finding: &Finding| self.findings.get(&finding.id).map(|it| it.last_growth);
        let first_batch = findings.iter().filter_map(|it| batch(it)).min();
        let (first, mut later): (Vec<&Finding>, Vec<&Finding>) =
            findings.iter().partition(|it| batch(it) == first_batch);
        let mut seen = Envelope::default();
        first.iter().for_each(|it| seen.add(it.severity, it.profile.as_ref()));
        later.retain(|it| seen.is_exceeded_by(it));
        later
    }

    /// Whether an analyst judged the finding at `record` or later in the same ledger.
    pub fn was_judged_since(&self, id: &str, record: &RecordId) -> bool {
        let is_later = |it: &Judgement| it.record.origin == record.origin && it.record.seq >= record.seq;
        self.judgements.get(id).is_some_and(|it| it.is_by_analyst() && is_later(it))
    }

    /// The suppressions that have not been lifted, including expired ones, by `seq`.
    pub fn suppressions(&self) -> &BTreeMap<u64, Suppression> {
        &self.suppressions
    }

    pub fn status(&self, finding: &Finding, now: Timestamp) -> Status {
        self.standing(finding, now).status
    }

    /// A recorded finding's status, after judgements and suppressions.
    pub fn standing<'b>(&'b self, finding: &'b Finding, now: Timestamp) -> Standing<'b> {
        self.standing_after(self.judgements.get(&finding.id), finding, now)
    }

    /// The status of a finding that a rule has just made. An earlier withdrawal no longer applies.
    pub fn standing_of_fresh<'b>(&'b self, finding: &'b Finding, now: Timestamp) -> Standing<'b> {
        self.standing_after(self.judgements.get(&finding.id).filter(|it| it.is_by_analyst()), finding, now)
    }

    fn standing_after<'b>(&'b self, own: Option<&'b Judgement>, finding: &'b Finding, now: Timestamp) -> Standing<'b> {
        let triage = own.map(|it| &it.triage);
        let status = own.map_or(Status::Open, |it| it.status_of(finding));
        let resolution = own.filter(|it| status == Status::Closed && it.is_by_analyst()).map(|it| self.resolution(it));
        if status != Status::Open {
            return Standing { finding, status, resolution, triage };
        }
        // A harmless case does not close a finding that an analyst reopened or resolved.
        let follows_case =
            own.is_none_or(|it| !it.is_by_analyst() || it.triage.resolution == Some(Resolution::Harmless));
        if let Some(case) = self.harmless_cases.get(&finding.case_id).filter(|it| follows_case && it.covers(finding)) {
            let resolution = Some(Resolution::Harmless);
            return Standing { finding, status: Status::Closed, resolution, triage: Some(&case.triage) };
        }
        let is_hidden = self.suppressions.values().any(|it| it.expires > now && it.hides(finding));
        Standing { finding, status: if is_hidden { Status::Suppressed } else { Status::Open }, resolution, triage }
    }

    /// 0.1.0 had one way to close a finding. It counts as harmless, unless the finding was ever confirmed.
    fn resolution(&self, Judgement { triage, .. }: &Judgement) -> Resolution {
        let unstated = if self.was_confirmed(&triage.finding) { Resolution::Resolved } else { Resolution::Harmless };
        triage.resolution.unwrap_or(unstated)
    }

    /// The findings that an analyst saw as they are now, and called harmless.
    pub fn harmless(&self) -> impl Iterator<Item = (&Finding, &Triage)> {
        self.judgements.iter().filter_map(|(id, judgement)| {
            let finding = self.recorded(id)?;
            let is_closed = judgement.is_by_analyst() && judgement.status_of(finding) == Status::Closed;
            (is_closed && self.resolution(judgement) == Resolution::Harmless).then_some((finding, &judgement.triage))
        })
    }
}
