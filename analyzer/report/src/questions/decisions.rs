//! What people decided in a period: judgements, suppressions and policies.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use tollbook_engine::{Period, Result, Store};
use tollbook_ledger::Class;
use tollbook_schemas::{Record, Suppression, SuppressionLifted, Triage};
use tollbook_text::counted;

#[derive(Serialize)]
pub struct Decision {
    /// When it was sealed, or when a suppression ran out.
    pub time: Timestamp,
    /// `None` for a suppression that ran out.
    pub by: Option<String>,
    /// Such as `confirmed 3 findings`.
    pub what: String,
    pub note: Option<String>,
    /// The ids of the findings that it judged.
    pub findings: Vec<String>,
}

/// Oldest first. It reads only the blocks that were sealed in `period`.
pub(super) fn decisions_in(store: &Store, period: Period) -> Result<Vec<Decision>> {
    let (ledger, mut decisions) = (store.ledger(), Vec::new());
    let decision = |time, by, what, note| Decision { time, by, what, note, findings: Vec::new() };
    for block in ledger.blocks_of(Class::Notes).rev() {
        let block = block?;
        let time = block.header().time();
        if period.since.is_some_and(|since| time < since) {
            break;
        }
        if !period.contains(time) {
            continue;
        }
        // One command can judge many findings.
        let mut judgements = BTreeMap::<_, Vec<String>>::new();
        for record in ledger.read(&block)?.records() {
            if let Some(it) = record.parse::<Triage>(Triage::TYPE)? {
                let outcome = it.resolution.map_or(it.status.as_str(), |resolution| resolution.as_str());
                judgements.entry((it.by, outcome, it.note)).or_default().push(it.finding);
            } else if let Some(it) = record.parse::<Suppression>(Suppression::TYPE)? {
                let what = format!(
                    "added suppression {} of {}, until {}",
                    record.seq,
                    it.rule,
                    it.expires.strftime("%Y-%m-%d")
                );
                decisions.push(decision(time, Some(it.by), what, Some(it.reason)));
            } else if let Some(it) = record.parse::<SuppressionLifted>(SuppressionLifted::TYPE)? {
                decisions.push(decision(time, Some(it.by), format!("lifted suppression {}", it.suppression), None));
            }
        }
        for ((by, outcome, note), findings) in judgements {
            let count = counted(findings.len() as u64, "finding");
            let what = if by == Triage::BY_PRODUCT {
                format!("withdrew {count}")
            } else {
                format!("marked {count} {outcome}")
            };
            decisions.push(Decision { findings, ..decision(time, Some(by), what, note) });
        }
    }
    let now = Timestamp::now();
    for (number, it) in store.findings()?.suppressions() {
        if it.expires <= now && period.contains(it.expires) {
            decisions.push(decision(it.expires, None, format!("suppression {number} of {} ran out", it.rule), None));
        }
    }
    for sealed in store.policies()?.into_iter().filter(|it| period.contains(it.applied)) {
        let version = sealed.version;
        let what =
            format!("applied policy {}, with {}", version.version, counted(version.policy.rules.len() as u64, "rule"));
        decisions.push(decision(sealed.applied, Some(version.by), what, version.note));
    }
    decisions.sort_by_key(|it| it.time);
    Ok(decisions)
}
