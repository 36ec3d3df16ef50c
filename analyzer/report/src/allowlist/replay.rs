//! What a policy would have done to past traffic.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use serde::Deserialize;
use serde_json::json;
use tollbook_engine::{Engine, Parameters, Result, Rows, batches};
use tollbook_policy::rule_id;
use tollbook_queries::allowlist as sql;
use tollbook_schemas::policy::{Effect, Policy};

use super::Selection;
use super::stretches::{Detail, Stretch};
use crate::rollups::contacts_in;

/// Past traffic, decided again by another policy.
pub struct Replay {
    engine: Engine,
    pub totals: Totals,
}

/// Counts of the replayed requests.
#[derive(Deserialize)]
pub struct Totals {
    /// The requests that were not denied at the time.
    pub requests: u64,
    pub blocked: u64,
    /// The blocked requests that a rule might allow if their run or their host's name were known.
    pub possibly_blocked: u64,
    /// Allowed as far as can be seen, as inside a tunnel.
    pub unchecked: u64,
    /// Denied at the time, and allowed by this policy.
    pub newly_allowed: u64,
    pub runs: u64,
    pub runs_blocked: u64,
    pub hosts: u64,
}

impl Replay {
    /// Decides each selected request by `policy`.
    pub async fn new(engine: &Engine, policy: Policy, selection: &Selection) -> Result<Self> {
        let mut denies: Vec<_> = policy
            .rules
            .iter()
            .filter(|rule| rule.effect == Effect::Deny)
            .map(|rule| (rule_id(rule), rule.to_string()))
            .collect();
        denies.sort();
        denies.dedup();
        let denies: Vec<_> = denies.into_iter().map(|(id, rule)| json!({"rule_id": id, "rule": rule})).collect();
        let schema = Schema::new(["rule_id", "rule"].map(|name| Field::new(name, DataType::Utf8View, false)).to_vec());

        let engine = engine.with_policy(policy.clone())?;
        engine.define("denies", batches::serialize(Arc::new(schema), &denies)?)?;
        for stretch in Stretch::all(&engine, selection, &policy, Detail::AllProcesses).await? {
            let query = stretch.query(&engine, selection, sql::REPLAY).await?;
            engine.append("replayed", &query.engine, &query.sql, &query.parameters).await?;
        }
        let selected = contacts_in(&engine, selection.period).await?;
        let totals = selected.rows(sql::REPLAY_TOTALS, &selection.parameters()).await?.remove(0);
        Ok(Self { engine, totals })
    }

    /// A row for each run, host, method and process that would have been blocked.
    pub async fn blocked(&self) -> Result<Rows> {
        self.engine.query(sql::REPLAY_BLOCKED, &Parameters::new()).await
    }

    /// Warnings about how the events were read.
    pub fn warnings(&self) -> Vec<String> {
        self.engine.warnings()
    }
}
