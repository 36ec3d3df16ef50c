//! The traffic that a policy may be learned from.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tollbook_policy::learn::Usage;
use tollbook_schemas::policy::{Effect, Policy, Rule, Target};
use tollbook_schemas::{Finding, Severity, Status};

use super::Selection;
use crate::detect::{Casebook, SECRET_SCAN};
use crate::{Engine, Parameters, Result, output};

/// The rules that find a leak or a way round the allowlist. Nothing that such a run did is learned.
pub const TAINTING_RULES: [&str; 10] = [
    "query_exfiltration",
    "credential_leak",
    "dns_exfiltration",
    "bandwidth_anomaly",
    "metadata_access",
    "direct_ip",
    "proxy_bypass",
    "download_execute",
    "lateral_movement",
    SECRET_SCAN,
];

/// Their findings are about the policy or the collectors, and hold nothing against the runs that they cite.
const BLAMELESS_RULES: [&str; 4] = ["broad_allowlist", "stale_rule", "policy_not_enforced", "collector_silent"];

pub struct Observed {
    pub usage: Vec<Usage>,
    /// The runs that were left out for their findings.
    pub tainted: Vec<String>,
}

#[derive(Deserialize)]
struct Actor {
    actor: String,
}

/// `fresh` is what the tainting rules find now, so that the result does not depend on when `detect` last ran.
pub async fn observe(engine: &Engine, fresh: &[Finding], denies: &[Rule], selection: &Selection) -> Result<Observed> {
    let anything = "*".parse().map(|host| Rule::new(Effect::Allow, Target::Host(host)));
    let rules = anything.into_iter().chain(denies.iter().cloned()).collect();
    let engine = &engine.judging_by(Policy { rules })?;
    let (book, now) = (Casebook::read(engine.store())?, Timestamp::now());
    let taints = |finding: &&Finding| match book.status(finding, now) {
        Status::Confirmed => !BLAMELESS_RULES.contains(&finding.rule.as_str()),
        status => {
            status.needs_attention()
                && finding.severity >= Severity::Medium
                && TAINTING_RULES.contains(&finding.rule.as_str())
        }
    };
    let accused = fresh.iter().chain(book.findings()).filter(taints).flat_map(|finding| {
        let actor = finding.run_id.as_deref().or_else(|| finding.details.get("actor")?.as_str());
        // A slow leak is one finding over many runs.
        finding
            .evidence_in(engine.store().ledger().origin())
            .map(|seq| json!({"seq": seq}))
            .collect::<Vec<_>>()
            .into_iter()
            .chain([json!({"actor": actor})])
    });
    let schema =
        Schema::new(vec![Field::new("actor", DataType::Utf8View, true), Field::new("seq", DataType::Int64, true)]);
    engine.define("accused", output::serialize(Arc::new(schema), &accused.collect::<Vec<_>>())?)?;
    engine.keep("selected", include_str!("selected.sql"), &selection.parameters()).await?;

    let tainted: Vec<Actor> =
        engine.rows("SELECT actor FROM selected WHERE tainted ORDER BY 1", &Parameters::new()).await?;
    Ok(Observed {
        usage: engine.rows(include_str!("usage.sql"), &selection.parameters()).await?,
        tainted: tainted.into_iter().map(|it| it.actor).collect(),
    })
}
