//! Engines derived from another: with other `events`, a part of them, more views, or only some actors' traffic.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::prelude::{Expr, col, lit, not};
use futures::TryStreamExt;

use super::{Engine, Table};
use crate::error::{Error, Result};
use crate::statement::{Parameter, Parameters, between_sql};
use crate::store::LEDGER_SPAN;
use crate::tables;
use crate::views::View;

const OWN_RUNS: &str = "SELECT DISTINCT run_id FROM presence WHERE run_id IS NOT NULL";
/// With more suspects than this, nearly every file has one, so naming them would skip nothing.
const MAX_NAMED_SUSPECTS: usize = 64;
/// Clears the column that makes `attributed_events` pair requests with connections, so that it is not done twice.
const ALREADY_ATTRIBUTED: &str = "REPLACE (CAST(NULL AS BOOLEAN) AS unbound_address)";
/// An hour on either side has the start of a session, and the connections and tool calls behind an actor's events.
const ACTOR_MARGIN: i64 = tollbook_schemas::time::HOUR;

/// Where an engine's tables come from.
pub(super) enum Source {
    Store,
    /// Some tables are defined, and the views are built on them. The other tables are the parent's.
    Overlay {
        parent: Engine,
        has_same_events: bool,
    },
    /// The parent's events and stored rollups, within `part`. The views are built again.
    Part {
        parent: Engine,
        part: Option<Part>,
    },
    /// The parent's tables, and more views. `scope` tells their baselines from those of other views.
    Views {
        parent: Engine,
        scope: String,
    },
    /// The parent's tables, but only these actors' `traffic`.
    Actors {
        parent: Engine,
        actors: Vec<String>,
    },
}

/// Some of a ledger's events.
pub struct Part {
    /// The events in these ranges of time, in nanoseconds. Both ends are included.
    pub spans: Vec<(i64, i64)>,
    /// And all the events of these runs.
    pub run_ids: Vec<String>,
    /// The first and last time of those runs' events. The rollups that are not by run cover this too.
    pub of_runs: Option<(i64, i64)>,
}

impl Engine {
    pub(super) fn derive(&self, source: Source) -> Self {
        let (tables, may_reattribute, keep_alive) = Default::default();
        let mut derived = Self { source: source.into(), tables, may_reattribute, keep_alive, ..self.clone() };
        if matches!(*derived.source, Source::Part { .. }) {
            derived.baselines = Arc::default();
        }
        derived.keep_alive.add(self.keep_alive.clone());
        derived
    }

    /// An engine with only a part of the events, and the declared runs that they can be about. `None` is all of them.
    pub async fn part(&self, part: Option<Part>) -> Result<Self> {
        let spans = part.as_ref().map(|part| (part.spans.clone(), part.of_runs.is_some()));
        let engine = self.derive(Source::Part { parent: self.clone(), part });
        if let Some((spans, has_more_runs)) = spans {
            let none = Parameters::new();
            let mut batches: Vec<_> = engine.query(OWN_RUNS, &none).await?.try_collect().await?;
            if has_more_runs {
                batches.extend(engine.query(&reached_runs_sql(&spans), &none).await?.try_collect::<Vec<_>>().await?);
            }
            let ids: Vec<&str> = batches.iter().flat_map(|it| it.column(0).as_string_view().iter().flatten()).collect();
            let schema = tables::schema_of(tables::DECLARED_RUNS)?;
            engine.define(tables::DECLARED_RUNS, self.store.declared_runs_of(&schema, &ids, &spans)?)?;
        }
        Ok(engine)
    }

    /// An engine whose rollups give each event the run that `events` does, which is cheap even where addresses are shared.
    pub fn unattributed(&self) -> Self {
        let may_reattribute = tokio::sync::OnceCell::new_with(Some(false)).into();
        Self { may_reattribute, ..self.derive(Source::Part { parent: self.clone(), part: None }) }
    }

    /// This engine, for a caller that runs `queries` at once. Each is divided among only its share of the cores, since dividing
    /// a query adds work, and is optimized in one pass.
    pub fn shared_by(&self, queries: usize) -> Self {
        let mut base = (*self.base).clone();
        let partitions = &mut base.config_mut().options_mut().execution.target_partitions;
        if self.options.cluster.is_none() {
            *partitions = partitions.div_ceil(queries.max(1));
        }
        Self { base: base.into(), optimizes_once: self.options.cluster.is_none(), ..self.clone() }
    }

    /// An engine that has these views too.
    pub fn with_views(&self, scope: &str, views: &[Arc<View>]) -> Self {
        let views = self.views.iter().chain(views).cloned().collect();
        Self { views, ..self.derive(Source::Views { parent: self.clone(), scope: scope.into() }) }
    }

    /// An engine whose `traffic` may lack all but the actors that `suspects` returns, and whether it returned any.
    pub async fn for_suspects(&self, suspects: &str, parameters: &Parameters) -> Result<(Self, bool)> {
        let in_suspects = |error| match error {
            Error::Sql(_) if !Error::is_out_of_resources(&error) => Error::Invalid(format!("in `suspects`: {error}")),
            other => other,
        };
        let sql = format!("SELECT DISTINCT actor FROM ({suspects}\n) LIMIT {}", MAX_NAMED_SUSPECTS + 1);
        let (mut rows, mut actors) = (self.query(&sql, parameters).await.map_err(in_suspects)?, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            actors.extend(
                cast(batch.column(0), &DataType::Utf8View)?.as_string_view().iter().flatten().map(String::from),
            );
        }
        let has_any = !actors.is_empty();
        let is_few = actors.len() <= MAX_NAMED_SUSPECTS;
        Ok((if is_few { self.for_actors(actors) } else { self.clone() }, has_any))
    }

    /// An engine whose `traffic` has only these actors.
    pub fn for_actors(&self, actors: Vec<String>) -> Self {
        self.derive(Source::Actors { parent: self.clone(), actors })
    }

    pub(super) fn of_actors(&self, traffic: Table, actors: &[String]) -> Result<Table> {
        Ok(self.session().read_table(traffic)?.filter(is_among("actor", actors))?.into_view())
    }

    /// The rows that have an event in `part`, by the columns with the times of their first and last events.
    pub(super) fn within(&self, part: Option<&Part>, table: Table, [first, last]: [&str; 2]) -> Result<Table> {
        let Some(Part { spans, run_ids, of_runs }) = part else { return Ok(table) };
        let time = |nanos: &i64| lit(ScalarValue::TimestampNanosecond(Some(*nanos), Some("UTC".into())));
        let has_runs = table.schema().index_of("run_id").is_ok();
        let spans = spans.iter().chain(of_runs.as_ref().filter(|_| !has_runs));
        let overlaps = spans.map(|(start, end)| col(last).gt_eq(time(start)).and(col(first).lt_eq(time(end))));
        let in_spans = overlaps.reduce(Expr::or).unwrap_or(lit(false));
        let rows = self.session().read_table(table)?;
        let mut chosen = rows.clone().filter(in_spans.clone())?;
        // Two scans, since files are skipped by time for one and by run for the other.
        if has_runs && !run_ids.is_empty() {
            chosen = chosen.union(rows.filter(is_among("run_id", run_ids).and(not(in_spans)))?)?;
        }
        Ok(chosen.into_view())
    }

    /// An engine whose `events` table is the result of `sql` in this one.
    async fn with_events(&self, sql: &str, parameters: &Parameters) -> Result<Self> {
        self.with_tables(&[("events", sql.into())], parameters).await
    }

    /// An engine whose `events` are the rows of `attributed_events`, worked out from only the events that match `condition`.
    pub async fn attributed_where(&self, condition: &str, parameters: &Parameters) -> Result<Self> {
        let chosen = self.with_events(&format!("SELECT * FROM events WHERE {condition}"), parameters).await?;
        chosen.with_events(&format!("SELECT * {ALREADY_ATTRIBUTED} FROM attributed_events"), &Parameters::new()).await
    }

    /// An engine with only one run's or session's events, which are between two times in nanoseconds.
    pub async fn of_actor(&self, actor: &str, times: (i64, i64)) -> Result<Self> {
        let around = self.around(times).await?;
        let sql = format!("SELECT * {ALREADY_ATTRIBUTED} FROM traffic WHERE actor = $actor");
        around.define_from_query("traffic", &sql, &[("actor".into(), Parameter::Text(actor.into()))].into()).await?;
        let own = around.with_events("SELECT * EXCLUDE (actor) FROM traffic", &Parameters::new()).await?;
        own.set_table("traffic", around.table("traffic").await?);
        Ok(own)
    }

    /// An engine with the events that can bear on an actor's, which are between two times in nanoseconds.
    pub async fn around(&self, (first, last): (i64, i64)) -> Result<Self> {
        self.between(first.saturating_sub(ACTOR_MARGIN), last.saturating_add(ACTOR_MARGIN)).await
    }

    /// An engine with only the events between two times, in nanoseconds. Both ends are included.
    pub async fn between(&self, first: i64, last: i64) -> Result<Self> {
        self.with_events(&format!("SELECT * FROM events WHERE {}", between_sql((first, last))), &Parameters::new())
            .await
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
        let renumbered = ["events", "finding_evidence"]
            .map(|table| (table, format!("SELECT * REPLACE (seq + CASE origin {offsets} END AS seq) FROM {table}")));
        self.with_tables(&renumbered, &origins).await.map(Some)
    }
}

/// The runs whose address was contacted outside `spans`.
fn reached_runs_sql(spans: &[(i64, i64)]) -> String {
    let inside = spans.iter().map(|span| between_sql(*span)).chain(["false".into()]).collect::<Vec<_>>().join(" OR ");
    format!(
        "SELECT run_id FROM (SELECT DISTINCT dst_ip FROM (SELECT dst_ip, first_time AS time FROM contacts) WHERE NOT ({inside}))
         JOIN declared_runs ON ip = dst_ip"
    )
}

fn is_among(column: &str, values: &[String]) -> Expr {
    match values {
        [] => lit(false),
        _ => col(column).in_list(values.iter().map(|it| lit(ScalarValue::Utf8View(Some(it.clone())))).collect(), false),
    }
}
