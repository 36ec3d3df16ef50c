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
    pub findings: Vec<JudgedFinding>,
}

/// Of a finding that has been erased, only the id is known.
#[derive(Serialize)]
pub struct JudgedFinding {
    pub id: String,
    pub rule: Option<String>,
    pub actor: Option<String>,
    pub host: Option<String>,
}

/// Oldest first. It reads only the blocks that were sealed in `period`.
pub(super) fn decisions_in(store: &Store, period: Period) -> Result<Vec<Decision>> {
    let (ledger, mut decisions) = (store.ledger(), Vec::new());
    let recorded = store.findings()?;
    let judged = |id: String| {
        let finding = recorded.recorded(&id);
        let (actor, host) = (finding.and_then(|it| it.actor.clone()), finding.and_then(|it| it.host.clone()));
        JudgedFinding { rule: finding.map(|it| it.rule.clone()), actor, host, id }
    };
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
        let mut judgements = BTreeMap::<_, Vec<JudgedFinding>>::new();
        for record in ledger.read(&block)?.records() {
            if let Some(it) = record.parse::<Triage>(Triage::TYPE)? {
                let outcome = it.resolution.map_or(it.status.as_str(), |resolution| resolution.as_str());
                judgements.entry((it.by, outcome, it.note)).or_default().push(judged(it.finding));
            } else if let Some(it) = record.parse::<Suppression>(Suppression::TYPE)? {
                let what = format!(
                    "added suppression {} of {}, until {}",
                    record.seq,
                    scope_of(&it),
                    it.expires.strftime("%Y-%m-%d")
                );
                decisions.push(decision(time, Some(it.by), what, Some(it.reason)));
            } else if let Some(it) = record.parse::<SuppressionLifted>(SuppressionLifted::TYPE)? {
                let scope = recorded.suppressions().get(&it.suppression).map(|it| format!(" of {}", scope_of(it)));
                let what = format!("lifted suppression {}{}", it.suppression, scope.unwrap_or_default());
                decisions.push(decision(time, Some(it.by), what, None));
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
    for (number, it) in recorded.suppressions() {
        if it.expires <= now && period.contains(it.expires) {
            decisions.push(decision(
                it.expires,
                None,
                format!("suppression {number} of {} ran out", scope_of(it)),
                None,
            ));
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

/// `beacon (task build, host ci.example.com)`
fn scope_of(suppression: &Suppression) -> String {
    let Suppression { rule, task, run_id, host, details, .. } = suppression;
    let named = [("task", task.as_deref()), ("run", run_id.as_deref()), ("host", host.as_ref().map(|it| it.as_str()))];
    let named = named.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value?)));
    let parts: Vec<String> = named.chain(details.iter().map(|(name, value)| format!("{name} {value}"))).collect();
    if parts.is_empty() { rule.clone() } else { format!("{rule} ({})", parts.join(", ")) }
}
