//! Which entities a pass reads, in which groups, and the SQL that selects their events.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use serde::Deserialize;
use tollbook_engine::{Engine, Parameters, Result, between_sql};
use tollbook_queries::watcher::ENTITY_STATS;
use tollbook_schemas::time::{EARLIEST_PLAUSIBLE, from_nanos};

use super::history::{Extent, HOUR, History, Misdated};

/// The name of an event's entity. The client is the same as in the view `sessions`.
const ENTITY: &str = "coalesce(run_id, concat(coalesce(src_ip, src_host, container, tap, source, 'unknown'), '@', \
                       CAST(time AS BIGINT) / 86400000000000))";
const MISDATED: &str = "is_misdated(time, received)";
/// Entities are judged in groups of about this many events.
const GROUP_EVENTS: u64 = 1_000_000;
/// A group's events are selected by up to this many time ranges, so that one late event does not widen the whole scan.
const MAX_SPANS: usize = 12;
/// How far apart a request and its connection may be dated, as in the view `request_processes`.
const CLOCK_SKEW: i64 = 1_000_000_000;

/// An entity whose events a pass reads.
pub(super) struct WorkItem {
    pub entity: Box<str>,
    pub extent: Extent,
    /// The time of its earliest new event. `None` if it only goes into the history.
    pub new_from: Option<i64>,
    is_run: bool,
    is_client: bool,
}

/// What has changed since the last pass.
#[derive(Clone, Copy)]
pub(super) struct Changes {
    pub first_seq: u64,
    /// The earliest time of a new run record, which can move any later event to another run or phase. Misdated records and
    /// misdated events are left to the next full scan.
    pub moved_from: Option<i64>,
}

/// A row of `entity_stats.sql`.
#[derive(Deserialize)]
pub(super) struct EntityStats {
    pub entity: String,
    pub actor: Option<String>,
    first: i64,
    last: i64,
    events: u64,
    with_run: u64,
    last_seq: u64,
    misdated: u64,
    first_misdated_seq: Option<u64>,
    last_misdated_seq: Option<u64>,
}

impl EntityStats {
    /// Visits each pair of an entity and one of its actors.
    pub(super) async fn with_actors(engine: &Engine, visit: impl FnMut(Self)) -> Result<()> {
        Self::each(engine, "SELECT * FROM traffic", visit).await
    }

    /// `rows` is a query for events that have an `actor`.
    async fn each(engine: &Engine, rows: &str, visit: impl FnMut(Self)) -> Result<()> {
        let sql = format!("WITH scanned AS (SELECT *, {ENTITY} AS entity FROM ({rows})) {ENTITY_STATS}");
        engine.each_row(&sql, &Parameters::new(), visit).await
    }

    pub(super) fn extent(&self) -> Extent {
        let misdated = Misdated {
            events: self.misdated,
            first_seq: self.first_misdated_seq.unwrap_or(0),
            last_seq: self.last_misdated_seq.unwrap_or(0),
        };
        Extent { first: self.first, last: self.last, events: self.events, misdated }
    }
}

/// Every entity in the ledger.
pub(super) async fn all(engine: &Engine, changes: Changes) -> Result<Vec<WorkItem>> {
    items_in(engine, "attributed_events", changes).await
}

/// The entities that `changes` affects, each with its extent widened by what `history` knows.
pub(super) async fn changed(engine: &Engine, changes: Changes, history: &History) -> Result<Vec<WorkItem>> {
    let Changes { first_seq, moved_from } = changes;
    let moved =
        moved_from.map(|time| format!(" OR (time >= '{}' AND NOT {MISDATED})", from_nanos(time))).unwrap_or_default();
    let mut stats = items_in(engine, &format!("events WHERE seq >= {first_seq}{moved}"), changes).await?;
    let reattributed = reattributed(engine, &mut stats).await?;
    let mut items: HashMap<Box<str>, WorkItem> = stats.into_iter().map(|item| (item.entity.clone(), item)).collect();
    for mut item in reattributed {
        if let Some(known) = items.remove(&item.entity) {
            item.extent = known.extent.with(item.extent);
            item.new_from = known.new_from.into_iter().chain(item.new_from).min();
            (item.is_run, item.is_client) = (item.is_run || known.is_run, item.is_client || known.is_client);
        }
        items.insert(item.entity.clone(), item);
    }
    let runs = engine.store().runs()?;
    if let Some(time) = moved_from {
        let declared = engine.store().run_changes_since(first_seq)?.run_ids;
        for entity in declared.iter().map(String::as_str).chain(history.active_since(time)) {
            let (extent, new_from) = (Extent::default(), Some(time));
            let item = WorkItem { entity: entity.into(), extent, new_from, is_run: true, is_client: true };
            items.entry(entity.into()).or_insert(item);
        }
    }
    let widened = |mut item: WorkItem| {
        let known = history.extent_of(&item.entity);
        // A run that was idle for long has been forgotten, so find its first events from its start record.
        let started =
            runs.run(&item.entity).ok().flatten().and_then(|run| run.started()).map(tollbook_schemas::time::nanos);
        let forgotten = EARLIEST_PLAUSIBLE..history.forgotten_before();
        if let Some(started) = started.filter(|time| known.events == 0 && forgotten.contains(time)) {
            item.extent.first = item.extent.first.min(started);
        }
        item.extent = known.with(item.extent);
        (item.extent.events > 0).then_some(item)
    };
    Ok(items.into_values().filter_map(widened).collect())
}

/// The entities that gain a proxy's rows by `attributed_events`, at the times of `changed`. The row or its connection may be new.
async fn reattributed(engine: &Engine, changed: &mut [WorkItem]) -> Result<Vec<WorkItem>> {
    changed.sort_unstable_by_key(|item| item.extent.first);
    let (near, around) = (widened_sql(&spans(changed), CLOCK_SKEW), widened_sql(&spans(changed), HOUR));
    let unbound = format!("SELECT seq FROM events WHERE unbound_address IS NOT NULL AND ({around}) LIMIT 1");
    if changed.is_empty() || !engine.has_rows(&unbound).await? {
        return Ok(Vec::new());
    }
    let from = format!("events WHERE attributed_by IN ('connection', 'conflict') AND ({near})");
    let all_new = Changes { first_seq: 0, moved_from: None };
    items_in(&engine.attributed_where(&around, &Parameters::new()).await?, &from, all_new).await
}

/// An engine with the events in and around `spans`, each with the run that `attributed_events` gives it.
async fn attributed_around(engine: &Engine, spans: &[(i64, i64)], misdated: Misdated) -> Result<Engine> {
    let condition = format!("{} OR {}", widened_sql(spans, HOUR), within_sql(spans, misdated));
    engine.attributed_where(&condition, &Parameters::new()).await
}

fn widened_sql(spans: &[(i64, i64)], margin: i64) -> String {
    let widened = |(first, last): &(i64, i64)| between_sql((first.saturating_sub(margin), last.saturating_add(margin)));
    spans.iter().map(widened).collect::<Vec<_>>().join(" OR ")
}

async fn items_in(engine: &Engine, from: &str, changes: Changes) -> Result<Vec<WorkItem>> {
    let mut items = Vec::new();
    let add = |stats: EntityStats| {
        let is_new = stats.last_seq >= changes.first_seq || changes.moved_from.is_some_and(|time| stats.last >= time);
        let (is_run, is_client, extent) = (stats.with_run > 0, stats.with_run < stats.events, stats.extent());
        items.push(WorkItem {
            entity: stats.entity.into(),
            extent,
            new_from: is_new.then_some(stats.first),
            is_run,
            is_client,
        });
    };
    EntityStats::each(engine, &format!("SELECT *, CAST(NULL AS VARCHAR) AS actor FROM {from}"), add)
        .await
        .map(|()| items)
}

/// Sorts and groups the items. Those that only go into the history come first. Each kind is in order of time, because an
/// entity's peers are earlier than it.
pub(super) fn groups(items: &mut [WorkItem]) -> Vec<&[WorkItem]> {
    fn order(item: &WorkItem) -> (bool, i64, &str) {
        (item.new_from.is_some(), item.extent.first, &item.entity)
    }
    items.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
    let mut events = 0;
    let joins = |last: &WorkItem, next: &WorkItem| {
        events += last.extent.events;
        let joins = last.new_from.is_some() == next.new_from.is_some() && events < GROUP_EVENTS;
        events *= u64::from(joins);
        joins
    };
    items.chunk_by(joins).collect()
}

/// At most [`MAX_SPANS`] time ranges that cover the group's events.
pub(super) fn spans(group: &[WorkItem]) -> Vec<(i64, i64)> {
    let mut spans: Vec<(i64, i64)> = Vec::new();
    for WorkItem { extent, .. } in group {
        match spans.last_mut().filter(|(_, last)| extent.first <= *last) {
            Some((_, last)) => *last = extent.last.max(*last),
            None => spans.push((extent.first, extent.last)),
        }
    }
    let gap = |earlier: &(i64, i64), later: &(i64, i64)| later.0.abs_diff(earlier.1);
    let mut gaps: Vec<u64> = spans.windows(2).map(|pair| gap(&pair[0], &pair[1])).collect();
    gaps.sort_unstable();
    let bridged = gaps.iter().rev().nth(MAX_SPANS - 1).copied().unwrap_or(0);
    let joined = spans.chunk_by(|earlier, later| gap(earlier, later) <= bridged);
    joined.map(|spans| (spans[0].0, spans[spans.len() - 1].1)).collect()
}

/// A condition that selects the correctly dated events in `spans`, and the events in `misdated`.
pub(super) fn within_sql(spans: &[(i64, i64)], misdated: Misdated) -> String {
    let dated = format!("({}) AND NOT {MISDATED}", widened_sql(spans, 0));
    match misdated {
        Misdated { events: 0, .. } => dated,
        Misdated { first_seq, last_seq, .. } => {
            format!("({dated}) OR (seq BETWEEN {first_seq} AND {last_seq} AND {MISDATED})")
        }
    }
}

/// An engine with all the events of `group`. If `is_small`, they are materialized.
pub(super) async fn group_engine(engine: &Engine, group: &[WorkItem], is_small: bool) -> Result<Engine> {
    let misdated = group.iter().map(|item| item.extent.misdated).fold(Misdated::default(), Misdated::with);
    let (when, around) =
        (within_sql(&spans(group), misdated), attributed_around(engine, &spans(group), misdated).await?);
    let names: StringViewArray = group.iter().map(|item| Some(&*item.entity)).collect();
    around.define("watched", RecordBatch::try_from_iter([("entity", Arc::new(names) as _)])?)?;
    let part = |is_null: &str, entity: &str| {
        format!("SELECT * FROM events WHERE ({when}) AND run_id {is_null} AND {entity} IN (SELECT entity FROM watched)")
    };
    let runs = group.iter().any(|item| item.is_run).then(|| part("IS NOT NULL", "run_id"));
    let clients = group.iter().any(|item| item.is_client).then(|| part("IS NULL", ENTITY));
    around.with_events(&runs.into_iter().chain(clients).collect::<Vec<_>>().join(" UNION ALL "), is_small).await
}
