//! Engines derived from another, with different `events`, and access to a query's materialized parts.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::MemTable;

use super::Engine;
use crate::batches::Rows;
use crate::error::{Error, Result};
use crate::statement::{Parameter, Parameters, Parsed, between_sql};
use crate::store::LEDGER_SPAN;
use crate::sync::locked;

/// Clears the column that makes `attributed_events` pair requests with connections, so that it is not done twice.
const ALREADY_ATTRIBUTED: &str = "REPLACE (CAST(NULL AS BOOLEAN) AS unbound_address)";
/// An hour on either side has the start of a session, and the connections and tool calls behind an actor's events.
const ACTOR_MARGIN: i64 = 3_600_000_000_000;

impl Engine {
    /// An engine whose `events` table is the result of `sql` in this one. If `is_small`, that result is materialized.
    pub async fn with_events(&self, sql: &str, is_small: bool) -> Result<Self> {
        self.with_events_from(sql, &Parameters::new(), is_small).await
    }

    async fn with_events_from(&self, sql: &str, parameters: &Parameters, is_small: bool) -> Result<Self> {
        let derived = Self::with_pool(self.pool.clone(), self.store.clone(), self.options.clone())?;
        derived.keep_alive.add(self.keep_alive.clone());
        let frame = derived.keep_with_engine(self.frame(sql, parameters).await?);
        let events = if is_small { self.materialize(frame).await? } else { frame.into_view() };
        locked(&derived.tables).insert("events".into(), events);
        Ok(derived)
    }

    /// An engine whose `events` are the rows of `attributed_events`, worked out from only the events that match `condition`.
    pub async fn attributed_where(&self, condition: &str, parameters: &Parameters) -> Result<Self> {
        let chosen =
            self.with_events_from(&format!("SELECT * FROM events WHERE {condition}"), parameters, false).await?;
        chosen.with_events(&format!("SELECT * {ALREADY_ATTRIBUTED} FROM attributed_events"), false).await
    }

    /// An engine with only one run's or session's events, which are between two times in nanoseconds.
    pub async fn of_actor(&self, actor: &str, (first, last): (i64, i64)) -> Result<Self> {
        let around = self.between(first.saturating_sub(ACTOR_MARGIN), last.saturating_add(ACTOR_MARGIN)).await?;
        let sql = format!("SELECT * {ALREADY_ATTRIBUTED} FROM traffic WHERE actor = $actor");
        around.define_from_query("traffic", &sql, &[("actor".into(), Parameter::Text(actor.into()))].into()).await?;
        let own = around.with_events("SELECT * EXCLUDE (actor) FROM traffic", false).await?;
        let traffic = around.table("traffic").await?;
        locked(&own.tables).insert("traffic".into(), traffic);
        Ok(own)
    }

    /// An engine with only the events between two times, in nanoseconds. Both ends are included.
    pub async fn between(&self, first: i64, last: i64) -> Result<Self> {
        self.with_events(&format!("SELECT * FROM events WHERE {}", between_sql((first, last))), false).await
    }

    /// An engine in which `seq` is unique across ledgers, as rules assume. `None` if there is only one ledger.
    pub async fn with_unique_seqs(&self) -> Result<Option<Self>> {
        let origins = self.store.members().map(|member| Parameter::Text(member.ledger().origin().into()));
        let origins: Parameters =
            (0..).zip(origins).map(|(place, origin)| (format!("ledger_{place}"), origin)).collect();
        if origins.len() == 1 {
            return Ok(None);
        }
        let offsets =
            (0..origins.len() as u64).map(|place| format!("WHEN $ledger_{place} THEN {}", place * LEDGER_SPAN));
        let offsets = offsets.collect::<Vec<_>>().join(" ");
        let mut renumbered = Self::with_pool(self.pool.clone(), self.store.clone(), self.options.clone())?;
        renumbered.has_own_events = false;
        for table in ["events", "finding_evidence"] {
            let sql = format!("SELECT * REPLACE (seq + CASE origin {offsets} END AS seq) FROM {table}");
            let view = renumbered.keep_with_engine(self.frame(&sql, &origins).await?).into_view();
            locked(&renumbered.tables).insert(table.into(), view);
        }
        locked(&renumbered.events).clone_from(&locked(&self.events));
        Ok(Some(renumbered))
    }

    /// The rows of the query's `WITH name AS MATERIALIZED`.
    pub async fn stage(&self, sql: &str, parameters: &Parameters, name: &str) -> Result<Rows> {
        let (mut stages, session) = (Parsed::new(sql, parameters)?.take_stages(), self.session());
        let at = stages.iter().position(|stage| stage.name == name);
        let at = at.ok_or_else(|| Error::Invalid(format!("the query has no `{name} AS MATERIALIZED`")))?;
        let wanted = stages.remove(at);
        stages.truncate(at);
        self.run_stages(&session, stages).await?;
        self.execute(self.plan(&session, wanted.statement).await?).await
    }

    /// Until the next call, materialized parts with these names return these rows instead of running.
    pub fn override_stages(&self, stages: Vec<(&str, RecordBatch)>) -> Result<()> {
        let mut given = HashMap::new();
        for (name, rows) in stages {
            given.insert(name.to_owned(), Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?) as _);
        }
        *locked(&self.stage_overrides) = given;
        Ok(())
    }
}
