//! Verifying ledgers, and then running the rules on them.

use anyhow::Result;
use tollbook_changes::LaterChanges;
use tollbook_detect::{Detected, RuleSet, detect};
use tollbook_engine::{Check, Engine, Period, races};
use tollbook_ledger::{DataDir, verify};
use tollbook_report::{Report, Scope, Verified, later_changes};
use tollbook_writer::{Home, Progress};

/// Verified data, and what the rules found in it.
pub struct Analysis {
    pub engine: Engine,
    pub rules: RuleSet,
    pub detected: Detected,
    /// The verification report of each ledger.
    pub integrity: Vec<verify::Report>,
    /// What has changed since the checkpoints among the anchors.
    pub later_changes: Vec<LaterChanges>,
}

impl Analysis {
    /// Refuses data that fails its hashes, since findings drawn from it would mean nothing.
    ///
    /// `anchors` has one entry for each ledger, in order. A ledger with none is checked only against itself.
    pub async fn of(home: &Home, rules: RuleSet, anchors: &[verify::Options], progress: &dyn Progress) -> Result<Self> {
        let unanchored = verify::Options::default();
        let ledgers = home.ledgers().zip(anchors.iter().chain(std::iter::repeat(&unanchored)));
        let integrity = ledgers.map(|(data, anchors)| verified(data, anchors, progress)).collect::<Result<_>>()?;
        let (engine, detected) = races::retry_async(async || {
            let engine = home.engine(Check::Size)?;
            let detected = detect(&engine, &rules, &|done, all| progress.show("detect", done, all)).await?;
            anyhow::Ok((engine, detected))
        })
        .await?;
        let mut changes = Vec::new();
        for (data, anchors) in home.ledgers().zip(anchors) {
            changes.extend(later_changes(data, &anchors.checkpoints, engine.options()).await?);
        }
        Ok(Self { engine, rules, detected, integrity, later_changes: changes })
    }

    /// A report on `period` that belongs to no series.
    pub async fn into_report(self, home: &Home, period: Period) -> Result<Report> {
        let (Self { engine, rules, detected, mut integrity, later_changes }, settings) = (self, &home.settings);
        let witnesses = settings.witnesses.iter().map(|witness| witness.key.name().to_owned()).collect();
        let verified = Verified { integrity: integrity.remove(0), others: integrity, witnesses, later_changes };
        let (scope, console_url) = (Scope::Period(period), settings.console_url.as_deref());
        let mut report = Report::new(&engine, &rules, &detected, verified, &scope, console_url).await?;
        if home.ledgers().any(|data| settings.file.is_inside(data.root())) {
            report.trust.distrust_witnesses_named_in(&settings.file.path);
        }
        Ok(report)
    }
}

fn verified(data: &DataDir, anchors: &verify::Options, progress: &dyn Progress) -> Result<verify::Report> {
    let integrity = tollbook_writer::verify(data, anchors, progress)?;
    let Some(damage) = integrity.damage.first() else { return Ok(integrity) };
    let remedy =
        if damage.kind == verify::DamageKind::Snapshot { " (`tollbook snapshot --repair` rebuilds it)" } else { "" };
    let refusal = format!("refusing data that fails verification: in {}, {damage}{remedy}", data.root().display());
    Err(tollbook_ledger::Error::Damaged(refusal).into())
}
