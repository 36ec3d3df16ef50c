//! The traffic that a policy may be learned from.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tollbook_detect::SECRET_SCAN;
use tollbook_engine::findings::Standing;
use tollbook_engine::{Engine, Result, batches};
use tollbook_policy::learn::Usage;
use tollbook_queries::allowlist as sql;
use tollbook_schemas::policy::{Effect, Policy, Rule, Target};
use tollbook_schemas::{Finding, Resolution, Severity};

use super::Selection;
use super::stretches::{Processes, Stretch};
use crate::rollups::contacts_in;

/// The rules that find a leak or a bypass of the allowlist. Nothing is learned from a run with such a finding.
pub const TAINTING_RULES: [&str; 11] = [
    "query_exfiltration",
    "credential_leak",
    "dns_exfiltration",
    "bandwidth_anomaly",
    "metadata_access",
    "direct_ip",
    "proxy_bypass",
    "download_execute",
    "lateral_movement",
    "indicator_match",
    SECRET_SCAN,
];

/// These rules' findings are about the policy or the collectors, not about the runs that they cite.
const BLAMELESS_RULES: [&str; 4] = ["broad_allowlist", "stale_rule", "policy_not_enforced", "collector_silent"];

/// The traffic of the runs that have no tainting finding.
pub struct CleanTraffic {
    pub usage: Vec<Usage>,
    /// The runs that were left out because of their findings.
    pub tainted: Vec<String>,
}

#[derive(Deserialize)]
struct Actor {
    actor: String,
}

/// Collects the traffic to learn from. `fresh` is what the tainting rules find now, so that the result does not depend on when
/// `detect` last ran.
pub async fn observe(
    engine: &Engine,
    fresh: &[Finding],
    denies: &[Rule],
    selection: &Selection,
    processes: Processes,
) -> Result<CleanTraffic> {
    let anything = "*".parse().map(|host| Rule::new(Effect::Allow, Target::Host(host)));
    let policy = Policy { rules: anything.into_iter().chain(denies.iter().cloned()).collect() };
    let engine = &engine.with_policy(policy.clone())?;
    let (recorded, now) = (engine.store().findings()?, Timestamp::now());
    let taints = |Standing { finding, status, resolution, .. }: &Standing| match recorded.was_confirmed(&finding.id) {
        true => !BLAMELESS_RULES.contains(&finding.rule.as_str()),
        false => {
            (status.needs_attention() || *resolution == Some(Resolution::Resolved))
                && finding.severity >= Severity::Medium
                && TAINTING_RULES.contains(&finding.rule.as_str())
        }
    };
    let fresh = fresh.iter().map(|it| recorded.standing_of_fresh(it, now));
    let tainting = fresh.chain(recorded.findings().map(|it| recorded.standing(it, now))).filter(taints);
    let tainting = tainting.flat_map(|Standing { finding, .. }| {
        // A slow leak is one finding over many runs.
        finding
            .evidence_in(engine.store().ledger().origin())
            .map(|seq| json!({"seq": seq}))
            .collect::<Vec<_>>()
            .into_iter()
            .chain([json!({"actor": finding.actor})])
    });
    let schema =
        Schema::new(vec![Field::new("actor", DataType::Utf8View, true), Field::new("seq", DataType::Int64, true)]);
    engine.define("tainting", batches::serialize(Arc::new(schema), &tainting.collect::<Vec<_>>())?)?;
    let parameters = selection.parameters();
    engine.append("selected", &contacts_in(engine, selection.period).await?, sql::SELECTED_ACTORS, &parameters).await?;
    engine.define_from_query("names", sql::NAMES, &parameters).await?;

    let mut usage = Vec::new();
    for stretch in Stretch::all(engine, selection, &policy, processes).await? {
        let query = stretch.query(engine, selection, sql::USAGE).await?;
        query.engine.each_row(&query.sql, &query.parameters, |row| usage.push(row)).await?;
    }
    let tainted: Vec<Actor> = engine.rows("SELECT actor FROM selected WHERE tainted ORDER BY 1", &parameters).await?;
    Ok(CleanTraffic { usage, tainted: tainted.into_iter().map(|it| it.actor).collect() })
}
