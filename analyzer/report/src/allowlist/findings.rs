//! What findings say about the runs and hosts that a policy could be learned from.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tollbook_detect::SECRET_SCAN;
use tollbook_engine::findings::Standing;
use tollbook_engine::{Engine, Parameters, Result, batches};
use tollbook_queries::allowlist as sql;
use tollbook_schemas::{Finding, Resolution, Severity};

/// The rules that find a leak or a bypass of the allowlist. Nothing is learned from a run with such a finding.
///
/// Not those that report what is merely new: every run of a new task has such a finding.
const TAINTING_RULES: [&str; 15] = [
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
    "drop_site",
    "lookalike_host",
    "foreign_credential",
    "piped_script",
    SECRET_SCAN,
];

/// These rules' findings are about the policy or the collectors, not about the runs that they cite.
const BLAMELESS_RULES: [&str; 4] = ["broad_allowlist", "stale_rule", "policy_not_enforced", "collector_silent"];

/// A host that has an open finding of `high` or above.
#[derive(Deserialize)]
pub(super) struct ReportedHost {
    pub rule: String,
    /// A name, an address, or `*.` and a domain.
    pub host: String,
    /// The actor that the finding blames, if any.
    pub actor: Option<String>,
}

/// The actors that leaked or bypassed the allowlist.
pub(super) async fn tainted_actors(engine: &Engine, fresh: &[Finding]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Row {
        actor: String,
    }
    let recorded = engine.store().findings()?;
    let taints = |Standing { finding, status, resolution, .. }: &Standing| match recorded.was_confirmed(&finding.id) {
        true => !BLAMELESS_RULES.contains(&finding.rule.as_str()),
        false => {
            (status.needs_attention() || *resolution == Some(Resolution::Resolved))
                && finding.severity >= Severity::Medium
                && TAINTING_RULES.contains(&finding.rule.as_str())
        }
    };
    let mut rows = Vec::new();
    for Standing { finding, .. } in standings(engine, fresh)?.filter(taints) {
        // A slow leak is one finding over many runs.
        rows.extend(finding.evidence_in(engine.store().ledger().origin()).map(|seq| json!({"seq": seq})));
        rows.push(json!({"actor": finding.actor}));
    }
    define_with_seq(engine, "tainting", &["actor"], &rows)?;
    let actors: Vec<Row> = engine.rows(sql::TAINTED_ACTORS, &Parameters::new()).await?;
    Ok(actors.into_iter().map(|row| row.actor).collect())
}

/// From the findings of every rule.
pub(super) async fn reported_hosts(engine: &Engine, fresh: &[Finding]) -> Result<Vec<ReportedHost>> {
    let is_open_and_high = |it: &Standing| it.status.needs_attention() && it.finding.severity >= Severity::High;
    let (mut reported, mut cited) = (Vec::new(), Vec::new());
    for Standing { finding, .. } in standings(engine, fresh)?.filter(is_open_and_high) {
        let Finding { rule, host, actor, .. } = finding;
        reported.extend(host.clone().map(|host| ReportedHost { rule: rule.clone(), host, actor: actor.clone() }));
        if host.is_none() || actor.is_none() {
            let seqs = finding.evidence_in(engine.store().ledger().origin());
            cited.extend(seqs.map(|seq| json!({"rule": rule, "host": host, "seq": seq})));
        }
    }
    if !cited.is_empty() {
        define_with_seq(engine, "cited", &["rule", "host"], &cited)?;
        reported.extend(engine.rows::<ReportedHost>(sql::REPORTED_HOSTS, &Parameters::new()).await?);
    }
    reported.iter_mut().filter(|it| BLAMELESS_RULES.contains(&it.rule.as_str())).for_each(|it| it.actor = None);
    Ok(reported)
}

/// The findings that rules have just made, and the recorded ones.
fn standings<'f>(engine: &'f Engine, fresh: &'f [Finding]) -> Result<impl Iterator<Item = Standing<'f>>> {
    let (recorded, now) = (engine.store().findings()?, Timestamp::now());
    let fresh = fresh.iter().map(move |it| recorded.standing_of_fresh(it, now));
    Ok(fresh.chain(recorded.findings().map(move |it| recorded.standing(it, now))))
}

/// Defines a table with the column `seq` and some of text.
fn define_with_seq(engine: &Engine, table: &str, texts: &[&str], rows: &[Value]) -> Result<()> {
    let texts = texts.iter().map(|name| Field::new(*name, DataType::Utf8View, true));
    let schema = Schema::new(texts.chain([Field::new("seq", DataType::Int64, true)]).collect::<Vec<_>>());
    engine.define(table, batches::serialize(Arc::new(schema), rows)?)
}
