//! The traffic that a policy may be learned from.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tollbook_detect::SECRET_SCAN;
use tollbook_engine::findings::Standing;
use tollbook_engine::{Engine, Parameters, Result, batches};
use tollbook_policy::learn::Usage;
use tollbook_queries::allowlist as sql;
use tollbook_schemas::policy::{Policy, Rule};
use tollbook_schemas::time::from_nanos;
use tollbook_schemas::{Finding, Resolution, Severity};

use super::Selection;
use super::stretches::{Processes, Stretch};
use super::tally::{Kind, Sum, Tally};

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
) -> Result<CleanTraffic> {
    let tally = tally(engine, fresh, Policy { rules: denies.to_vec() }, selection, Processes::All).await?;
    Ok(CleanTraffic::of(tally))
}

/// Sums the selected requests, as `policy` decides them.
pub(super) async fn tally(
    engine: &Engine,
    fresh: &[Finding],
    policy: Policy,
    selection: &Selection,
    processes: Processes,
) -> Result<Tally> {
    let engine = &engine.with_policy(policy.clone())?;
    let mut tally = Tally::new(tainted_actors(engine, fresh).await?.into_iter().map(|it| it.actor));
    engine.define_from_query("names", sql::NAMES, &selection.parameters()).await?;
    for stretch in Stretch::all(engine, selection, &policy, processes).await? {
        let query = stretch.query(engine, selection, sql::USAGE).await?;
        let mut batches = query.engine.query(&query.sql, &query.parameters).await?;
        while let Some(rows) = batches.try_next().await? {
            tally.add(&rows)?;
        }
    }
    Ok(tally)
}

impl CleanTraffic {
    pub(super) fn of(tally: Tally) -> Self {
        // Misdated requests are learned from only if there are no others.
        let misdated = tally.sums.iter().all(|sum| sum.kind.misdated);
        let (mut numbers, mut tainted) = (vec![0; tally.actor_count()], Vec::new());
        for (number, (name, place)) in (0..).zip(tally.actors_in_order(misdated)) {
            numbers[place as usize] = number;
            tainted.extend(tally.is_tainted(place).then(|| name.to_owned()));
        }
        tainted.sort_unstable();
        let usage = |Sum { kind, last_time, actors, .. }| {
            let mut runs: Vec<u32> = actors.into_iter().map(|place| numbers[place as usize]).collect();
            runs.sort_unstable();
            runs.dedup();
            let Kind { task, phase, host, name, port, method, process, denied, forbidden, .. } = kind;
            let (host, last_use) = (name.unwrap_or(host), from_nanos(last_time));
            Usage { task, phase, host, port, method, process, denied, forbidden, runs, last_use }
        };
        let clean = tally.sums.into_iter().filter(|sum| !sum.is_tainted && sum.kind.misdated == misdated);
        Self { usage: clean.map(usage).collect(), tainted }
    }
}

async fn tainted_actors(engine: &Engine, fresh: &[Finding]) -> Result<Vec<Actor>> {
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
    engine.rows(sql::TAINTED_ACTORS, &Parameters::new()).await
}
