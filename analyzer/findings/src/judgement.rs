//! What a judgement covers: the evidence that the analyst saw, and for a harmless case, similar later runs.

use std::collections::BTreeSet;

use tollbook_schemas::{Finding, Profile, RecordId, Severity, Status, Triage};

/// A later run may send this many times as much as the largest that was called harmless.
const HARMLESS_GROWTH: u64 = 2;

/// A triage, and the record that holds it.
#[derive(Clone)]
pub(crate) struct Judgement {
    pub triage: Triage,
    pub record: RecordId,
}

/// The combined profile of a case's harmless findings.
#[derive(Clone)]
pub(crate) struct HarmlessCase {
    /// The last of those judgements.
    pub triage: Triage,
    judged: Envelope,
    credentials: BTreeSet<String>,
}

/// The highest severity, the largest size and all the traits of some findings.
#[derive(Clone, Default)]
pub(crate) struct Envelope {
    severity: Option<Severity>,
    size: u64,
    traits: BTreeSet<String>,
}

impl Judgement {
    pub(crate) fn is_by_analyst(&self) -> bool {
        self.triage.by != Triage::BY_PRODUCT
    }

    /// A closed finding is open again once it holds anything that was not there to be judged.
    pub(crate) fn status_of(&self, finding: &Finding) -> Status {
        match self.triage.status {
            Status::Closed if self.is_outgrown_by(finding) => Status::Open,
            status => status,
        }
    }

    /// The count is not enough: erasing a judged event would let an unjudged one take its place.
    fn is_outgrown_by(&self, finding: &Finding) -> bool {
        let Triage { evidence_count, severity, profile: judged, .. } = &self.triage;
        let has_unseen_events = finding.profile.as_ref().is_some_and(|now| {
            let seen = judged.as_ref().map_or(std::slice::from_ref(&self.record), |judged| &judged.newest);
            let is_newer = |event: &RecordId| seen.iter().any(|it| it.origin == event.origin && it.seq < event.seq);
            now.newest.iter().any(is_newer) || judged.as_ref().is_some_and(|it| !now.traits.is_subset(&it.traits))
        });
        finding.evidence_count > *evidence_count || finding.severity > *severity || has_unseen_events
    }
}

impl HarmlessCase {
    pub(crate) fn new(triage: &Triage) -> Self {
        Self { triage: triage.clone(), judged: Envelope::default(), credentials: BTreeSet::new() }
    }

    pub(crate) fn add(&mut self, triage: &Triage) {
        self.triage = triage.clone();
        self.judged.add(triage.severity, triage.profile.as_ref());
        self.credentials.extend(triage.profile.iter().filter_map(|profile| profile.credential.clone()));
    }

    /// Whether a finding of the case is no worse than those that were judged. A critical finding is never covered.
    pub(crate) fn covers(&self, finding: &Finding) -> bool {
        let Some(profile) = &finding.profile else { return false };
        // Several different credentials show that each run gets its own.
        let is_expected = |credential| self.credentials.len() > 1 || self.credentials.contains(credential);
        finding.severity < Severity::Critical
            && !self.judged.is_exceeded_by(finding)
            && profile.credential.iter().all(is_expected)
    }
}

impl Envelope {
    pub(crate) fn add(&mut self, severity: Severity, profile: Option<&Profile>) {
        self.severity = self.severity.max(Some(severity));
        if let Some(profile) = profile {
            self.size = self.size.max(profile.size.unwrap_or(0));
            self.traits.extend(profile.traits.iter().cloned());
        }
    }

    /// Whether a finding is more severe, much larger, or of another kind.
    pub(crate) fn is_exceeded_by(&self, finding: &Finding) -> bool {
        let is_beyond = |profile: &Profile| {
            profile.size > Some(self.size.saturating_mul(HARMLESS_GROWTH)) || !profile.traits.is_subset(&self.traits)
        };
        Some(finding.severity) > self.severity || finding.profile.as_ref().is_some_and(is_beyond)
    }
}
