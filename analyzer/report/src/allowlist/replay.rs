//! What a policy would have done to past traffic.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use serde::Deserialize;
use serde_json::json;
use tollbook_engine::{Engine, Parameters, Result, Rows, batches};
use tollbook_policy::rule_id;
use tollbook_schemas::policy::{Effect, Policy};

use super::Selection;

const TOTALS: &str = "
    SELECT coalesce(sum(requests) FILTER (WHERE outcome NOT IN ('denied', 'opened')), 0) AS requests,
           coalesce(sum(requests) FILTER (WHERE outcome IN ('blocked', 'doubtful')), 0) AS blocked,
           coalesce(sum(requests) FILTER (WHERE outcome = 'doubtful'), 0) AS doubtful,
           coalesce(sum(requests) FILTER (WHERE outcome = 'unchecked'), 0) AS unchecked,
           coalesce(sum(requests) FILTER (WHERE outcome = 'opened'), 0) AS opened,
           count(DISTINCT actor) AS runs,
           count(DISTINCT CASE WHEN host IS NOT NULL THEN actor END) AS broken_runs,
           count(DISTINCT host) AS hosts
    FROM replayed";

const BLOCKED: &str = "
    SELECT host, dst_port, method, process, run_id, CASE WHEN run_id IS NULL THEN actor END AS session, task, phase, requests,
           first_time, first_seq,
           CASE WHEN outcome = 'doubtful' THEN 'its run or host is unknown' WHEN is_metadata(host) THEN 'metadata'
                ELSE coalesce(rule, 'no rule allows it') END AS reason
    FROM denies RIGHT JOIN replayed ON denies.rule_id = replayed.rule_id
    WHERE host IS NOT NULL
    ORDER BY host, first_time, first_seq";

pub struct Replay {
    engine: Engine,
    pub totals: Totals,
}

#[derive(Deserialize)]
pub struct Totals {
    /// Those that were not denied at the time.
    pub requests: u64,
    pub blocked: u64,
    /// Of the blocked, those that a rule might allow if their run or their host's name were known.
    pub doubtful: u64,
    /// Allowed as far as can be seen, as inside a tunnel.
    pub unchecked: u64,
    /// Denied at the time, and allowed by this policy.
    pub opened: u64,
    pub runs: u64,
    pub broken_runs: u64,
    pub hosts: u64,
}

impl Replay {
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

        let engine = engine.judging_by(policy)?;
        engine.define("denies", batches::serialize(Arc::new(schema), &denies)?)?;
        engine.keep("replayed", include_str!("replay.sql"), &selection.parameters()).await?;
        let totals = engine.rows(TOTALS, &Parameters::new()).await?.remove(0);
        Ok(Self { engine, totals })
    }

    /// A row for each run, host, method and process that would have been blocked.
    pub async fn blocked(&self) -> Result<Rows> {
        self.engine.query(BLOCKED, &Parameters::new()).await
    }

    pub fn warnings(&self) -> Vec<String> {
        self.engine.warnings()
    }
}
