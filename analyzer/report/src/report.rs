//! A report: whether the data can be trusted, how much could be seen, and what was found.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use tollbook_changes::LaterChanges;
use tollbook_detect::{Detected, Override, RuleSet};
use tollbook_engine::{Engine, Period, Result};
use tollbook_ledger::verify;
use tollbook_schemas::{ReportCounts, Severity, Supersession};

use crate::allowlist::JudgedTasks;
use crate::coverage::Coverage;
use crate::findings::{self, Change, Expiring, Reported};
use crate::scope::Scope;
use crate::traffic::Traffic;
use crate::trust::{Trust, Verified};

/// All that a report says. Its JSON format is this struct.
#[derive(Serialize)]
pub struct Report {
    pub origin: String,
    /// The name of its series, if it is sealed in one.
    pub name: Option<String>,
    pub generated: Timestamp,
    pub period: Period,
    /// It covers the records from `first_seq` up to, but not including, `next_seq`.
    pub first_seq: u64,
    pub next_seq: u64,
    /// With `--as-of`, when the last block of the first ledger's checkpoint was sealed.
    pub as_of: Option<Timestamp>,
    pub trust: Trust,
    pub integrity: verify::Report,
    /// As `integrity`, for the ledgers that were read with the first.
    pub other_ledgers: Vec<verify::Report>,
    /// What has changed since each checkpoint that was given.
    pub later_changes: Vec<LaterChanges>,
    /// Lines that were read again, and whose earlier rows are left out.
    pub supersessions: Vec<Supersession>,
    pub coverage: Coverage,
    #[serde(rename = "counts")]
    pub totals: ReportCounts,
    pub findings: Vec<Reported>,
    /// Findings of the last report whose records have since been erased or pruned.
    pub removed_findings: u64,
    /// Rules that could not run, and whose findings are therefore missing.
    pub broken_rules: Vec<String>,
    pub rules_run: Vec<String>,
    /// The rules that are off, replaced, retuned or added, and what did it.
    pub overrides: Vec<Override>,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub has_policy: bool,
    pub judged_tasks: Option<JudgedTasks>,
    pub expiring_suppressions: Vec<Expiring>,
}

impl Report {
    /// Builds a report from the results of detection and verification.
    pub async fn new(
        engine: &Engine,
        rules: &RuleSet,
        detected: &Detected,
        verified: Verified,
        scope: &Scope,
        console_url: Option<&str>,
    ) -> Result<Self> {
        let (store, generated) = (engine.store(), Timestamp::now());
        let recorded = store.findings()?;
        let (findings, removed_findings) = findings::compare(store, rules, console_url, detected, scope, generated)?;
        let mut coverage = Coverage::within(engine, scope).await?;
        coverage.name_blind_spots(engine, scope, &rules.rules).await?;
        coverage.compare_layers(engine, scope).await?;
        let changed = |change| findings.iter().filter(|it| it.change == Some(change)).count() as u64;
        let totals = ReportCounts {
            events: coverage.events,
            late_events: scope.late_events(engine).await?,
            new_findings: changed(Change::New),
            continuing_findings: changed(Change::Continuing),
            closed_findings: changed(Change::Closed) + removed_findings,
        };
        let runs = store.members().map(|member| member.own_runs()).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            origin: store.ledger().origin().into(),
            name: scope.name().map(str::to_owned),
            generated,
            period: scope.period(),
            first_seq: scope.first_seq(),
            next_seq: store.ledger().record_count(),
            as_of: store.is_as_of().then(|| store.ledger().last_block().header().time()),
            trust: Trust::assess(engine, scope, &verified, &coverage, detected, &rules.overrides).await?,
            integrity: verified.integrity,
            other_ledgers: verified.others,
            later_changes: verified.later_changes,
            supersessions: runs.iter().flat_map(|it| it.supersessions()).map(|(_, it)| it.clone()).collect(),
            traffic: Traffic::of(engine, scope, &coverage).await?,
            coverage,
            totals,
            expiring_suppressions: findings::expiring(recorded, &findings, scope, generated),
            findings,
            removed_findings,
            broken_rules: detected.broken.clone(),
            rules_run: detected.ran.clone(),
            overrides: rules.overrides.clone(),
            has_policy: !store.policies()?.is_empty(),
            judged_tasks: JudgedTasks::of(engine, rules, detected).await?,
        })
    }

    /// The findings that need attention, the most urgent first.
    pub fn open_findings(&self) -> impl Iterator<Item = &Reported> {
        self.findings.iter().filter(|it| it.status.needs_attention())
    }

    /// How many findings need attention at each severity, the most severe first.
    pub fn counts(&self) -> Vec<(Severity, usize)> {
        let mut counts: BTreeMap<_, _> = Severity::ALL.iter().map(|severity| (*severity, 0)).collect();
        self.open_findings().for_each(|it| *counts.entry(it.finding.severity).or_default() += 1);
        counts.into_iter().rev().collect()
    }
}
