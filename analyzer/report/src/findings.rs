//! Compares a report's findings with the last report's, and lists the suppressions that are about to end.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tollbook_detect::{Detected, RuleSet};
use tollbook_engine::findings::{Corroboration, FindingStore, Standing};
use tollbook_engine::{Result, Store};
use tollbook_schemas::{Finding, Status, Suppression};

use crate::briefing::{Briefing, Briefings};
use crate::scope::Scope;

/// How far ahead expiring suppressions are listed. A series with a longer interval uses that, so that none is missed.
const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

/// How a finding differs from the last report of its series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    New,
    Continuing,
    Closed,
}

/// A finding as a report shows it.
#[derive(Serialize)]
pub struct Reported {
    #[serde(flatten)]
    pub finding: Finding,
    pub status: Status,
    /// `None` outside a series, and for a finding that was settled before the last report.
    pub change: Option<Change>,
    /// Why it needs no attention, if it does not.
    pub settled: Option<String>,
    #[serde(flatten)]
    pub briefing: Briefing,
}

/// A suppression that is about to end, or has just ended.
#[derive(Serialize)]
pub struct Expiring {
    /// The number that `suppress lift` takes.
    pub number: u64,
    #[serde(flatten)]
    pub suppression: Suppression,
    pub has_expired: bool,
    /// How many of the report's findings it hides, or hid.
    pub hides: usize,
}

/// Returns the findings, the most urgent first, and how many of the last report's have been erased or pruned.
pub(crate) fn compare(
    store: &Store,
    rules: &RuleSet,
    console_url: Option<&str>,
    detected: &Detected,
    scope: &Scope,
    now: Timestamp,
) -> Result<(Vec<Reported>, u64)> {
    let recorded = store.findings()?;
    let briefings = Briefings::load(store, detected.findings.iter().chain(recorded.findings()), rules, console_url)?;
    let was_open = |id: &str| scope.previous().is_some_and(|previous| previous.open.contains(id));
    let is_recorded_since = |id: &str| recorded.find(id).is_ok_and(|(seq, _)| seq >= scope.first_seq());
    let reported = |finding: &Finding, status: Status, settled: Option<String>| {
        let change = match (status.needs_attention(), was_open(&finding.id)) {
            (true, false) => Some(Change::New),
            (true, true) => Some(Change::Continuing),
            (false, true) => Some(Change::Closed),
            // It came and went between two reports.
            (false, false) => (status == Status::Closed && is_recorded_since(&finding.id)).then_some(Change::Closed),
        };
        Reported {
            finding: finding.clone(),
            status,
            change: scope.name().and(change),
            settled,
            briefing: briefings.of(finding),
        }
    };
    let as_triaged = |Standing { finding, status, resolution, triage }| {
        let settled = match (status, triage) {
            (Status::Closed, Some(triage)) => {
                let resolution = resolution.map_or(String::new(), |resolution| format!(" as {resolution}"));
                let note = triage.note.as_ref().map_or(String::new(), |note| format!(": {note}"));
                Some(format!("closed{resolution} by {}{note}", triage.by))
            }
            _ => (!status.needs_attention()).then(|| status.to_string()),
        };
        reported(finding, status, settled)
    };

    let current = detected.current_findings(recorded, rules, now).into_iter();
    let mut findings: Vec<Reported> =
        current.filter(|it| scope.event_times().overlaps(it.finding)).map(as_triaged).collect();
    let present: HashSet<String> = findings.iter().map(|it| it.finding.id.clone()).collect();
    let mut removed = 0;
    for id in scope.previous().into_iter().flat_map(|previous| &previous.open).filter(|id| !present.contains(*id)) {
        match recorded.recorded(id).map(|old| recorded.standing(old, now)) {
            Some(old) if old.resolution.is_none() && detected.ran.contains(&old.finding.rule) => {
                findings.push(reported(old.finding, Status::Closed, Some("its rule no longer makes it".into())));
            }
            // A rule that did not run has closed nothing.
            Some(old) => findings.push(as_triaged(old)),
            None => removed += 1,
        }
    }
    let corroboration = Corroboration::of(findings.iter().map(|it| (&it.finding, it.status)));
    let ranks: Vec<_> = findings.iter().map(|it| corroboration.rank(&it.finding, it.status)).collect();
    let mut ranked: Vec<_> = ranks.into_iter().zip(findings).collect();
    ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok((ranked.into_iter().map(|(_, finding)| finding).collect(), removed))
}

/// The suppressions that end soon or ended in the report's period, in order of their end.
pub(crate) fn expiring(recorded: &FindingStore, findings: &[Reported], scope: &Scope, now: Timestamp) -> Vec<Expiring> {
    let since = scope.period().since.unwrap_or(now).min(now);
    let notice = scope.previous().map_or(EXPIRY_NOTICE, |_| EXPIRY_NOTICE.max(now.duration_since(since)));
    let ending =
        recorded.suppressions().iter().filter(|(_, it)| it.expires > since && it.expires.duration_since(now) <= notice);
    let mut expiring: Vec<Expiring> = ending
        .map(|(number, suppression)| Expiring {
            number: *number % tollbook_engine::LEDGER_SPAN,
            has_expired: suppression.expires <= now,
            hides: findings.iter().filter(|it| suppression.hides(&it.finding)).count(),
            suppression: suppression.clone(),
        })
        .collect();
    expiring.sort_by_key(|it| it.suppression.expires);
    expiring
}
