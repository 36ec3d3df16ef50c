//! Engines with other `events`: a few actors', beside what is remembered of the rest, or several ledgers' under one numbering.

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

impl Engine {
    /// An engine whose `events` are what `sql` gives here.
    pub async fn narrowed(&self, sql: &str, is_small: bool) -> Result<Self> {
        let narrow = Self::with_pool(self.allowance.clone(), self.store.clone(), self.options.clone())?;
        narrow.held.add(self.held.clone());
        let frame = narrow.lasting(self.frame(sql, &Parameters::new()).await?);
        let events = if is_small { self.materialize(frame).await? } else { frame.into_view() };
        locked(&narrow.tables).insert("events".into(), events);
        Ok(narrow)
    }

    /// An engine that has only the events from one time to another.
    pub async fn between(&self, first: i64, last: i64) -> Result<Self> {
        self.narrowed(&format!("SELECT * FROM events WHERE {}", between_sql((first, last))), false).await
    }

    /// Rules take `seq` alone for a record's identity. Over several ledgers, this gives an engine in which it is one.
    pub async fn renumbered(&self) -> Result<Option<Self>> {
        let origins = self.store.members().map(|member| Parameter::Text(member.ledger().origin().into()));
        let origins: Parameters =
            (0..).zip(origins).map(|(place, origin)| (format!("ledger_{place}"), origin)).collect();
        if origins.len() == 1 {
            return Ok(None);
        }
        let offsets =
            (0..origins.len() as u64).map(|place| format!("WHEN $ledger_{place} THEN {}", place * LEDGER_SPAN));
        let offsets = offsets.collect::<Vec<_>>().join(" ");
        let renumbered = Self::with_pool(self.allowance.clone(), self.store.clone(), self.options.clone())?;
        for table in ["events", "finding_evidence"] {
            let sql = format!("SELECT * REPLACE (seq + CASE origin {offsets} END AS seq) FROM {table}");
            let view = renumbered.lasting(self.frame(&sql, &origins).await?).into_view();
            locked(&renumbered.tables).insert(table.into(), view);
        }
        locked(&renumbered.events).clone_from(&locked(&self.events));
        Ok(Some(renumbered))
    }

    /// The rows of the query's `WITH name AS MATERIALIZED`.
    pub async fn stage(&self, sql: &str, parameters: &Parameters, name: &str) -> Result<Rows> {
        let (mut stages, session) = (Parsed::new(sql, parameters)?.take_stages(), self.session());
        let at = stages.iter().position(|stage| stage.name == name);
        let at = at.ok_or_else(|| Error::Invalid(format!("it has no part `{name} AS MATERIALIZED`")))?;
        let wanted = stages.remove(at);
        stages.truncate(at);
        self.run_stages(&session, stages).await?;
        self.execute(self.plan(&session, wanted.statement).await?).await
    }

    /// Until the next call, materialized parts of these names are not run, and have these rows.
    pub fn give_stages(&self, stages: Vec<(&str, RecordBatch)>) -> Result<()> {
        let mut given = HashMap::new();
        for (name, rows) in stages {
            given.insert(name.to_owned(), Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?) as _);
        }
        *locked(&self.given_stages) = given;
        Ok(())
    }
}
