//! Incremental detection: runs the rules on the actors that have new events, at a cost that does not grow with the ledger.
//!
//! A rule runs unchanged, but `events` holds only those actors' events, and each table with a `history` also holds the
//! remembered rows of their peers. Work is divided by entity: a run, or one client's day for events that have no run.

mod history;
mod pass_plan;
mod row_encoding;
mod saved;

use std::collections::{BTreeMap, HashSet};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use jiff::Timestamp;
use tollbook_engine::{Engine, Error, Parameters, Result, Rows, Store};
use tollbook_ledger::Class;
use tollbook_schemas::time::{from_nanos, nanos};

use crate::rule::Rule;
use crate::runner::{Detected, run_where};
use history::{EntityId, HOUR, History, PendingRows};
use pass_plan::{Changes, EntityStats, WorkItem};

/// How many of the newest records the first pass judges, since it cannot know where an earlier process stopped.
const FIRST_PASS_RECORDS: u64 = 100_000;
/// Below this many events, materialize them once for all rules.
const MAX_MATERIALIZED_EVENTS: u64 = 200_000;

/// The state of incremental detection, carried from one pass to the next.
pub struct Watcher {
    rules: Vec<Rule>,
    /// The rules that run on all the events near the new ones in time.
    recent: Vec<Rule>,
    history_tables: Vec<HistoryTable>,
    history: History,
    /// The store that `history` was built from.
    store: Option<Store>,
    /// The first record that has not been judged.
    judged: Option<u64>,
    /// Why each broken rule failed, by index. Its history is incomplete, so it is not run again.
    broken: BTreeMap<usize, String>,
    /// Whether `history` is saved to disk. It then keeps only the entities that could still be a new actor's peers.
    is_saved: bool,
    /// The budgets that a saved history was judged with.
    budgets: BTreeMap<String, u64>,
    new_since: Option<i64>,
}

/// A table whose rows for an actor depend on that actor's events alone.
struct HistoryTable {
    /// The name of a view, or of a materialized part of `rule`.
    name: String,
    rule: Option<usize>,
    keys: Vec<Vec<String>>,
}

impl Watcher {
    /// A watcher with no history, for a server.
    pub fn new(rules: Vec<Rule>) -> Result<Self> {
        let views = tollbook_engine::views::shipped()?.iter().filter(|view| !view.history.is_empty());
        let mut history_tables: Vec<_> = views
            .map(|view| HistoryTable { name: view.name.clone(), rule: None, keys: view.history.clone() })
            .collect();
        for (at, rule) in rules.iter().enumerate() {
            history_tables.extend(rule.history.clone().into_iter().map(|(name, keys)| HistoryTable {
                name,
                rule: Some(at),
                keys,
            }));
        }
        let (recent, history, store, judged, broken, is_saved, budgets, new_since) = Default::default();
        Ok(Self { rules, recent, history_tables, history, store, judged, broken, is_saved, budgets, new_since })
    }

    /// Judges the actors that have changed since [`Self::recorded`]. The result's `ran` is empty, because a finding that is
    /// absent from it may still hold. The first pass, and the first after a removal, reads every event. `progress` is called
    /// with the events done and their total.
    pub async fn pass(&mut self, engine: &Engine, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Detected> {
        let (store, mut items) = (engine.store(), self.work_items(engine).await?);
        self.new_since = items.iter().filter_map(|item| item.new_from).min();
        let (mut detected, mut done, all) = (Detected::of(store), 0, events_of(&items));
        let groups = pass_plan::groups(&mut items);
        for (at, group) in groups.iter().enumerate() {
            progress(done, all);
            self.judge_group(engine, group, &mut detected).await?;
            done += events_of(group);
            let next = groups[at + 1..].iter().map(|later| later[0].extent.first).min();
            if let Some(since) = group.iter().filter_map(|item| item.new_from).min() {
                let until = next.and(group.iter().map(|item| item.extent.last).max());
                self.run_recent_rules(engine, since, until, &mut detected).await?;
            }
            if self.is_saved {
                self.history.forget(next.unwrap_or(i64::MAX).min(nanos(Timestamp::now())));
            }
        }
        // Time passing can make a finding by itself: a tunnel that is never logged, or a source that stays silent.
        if let Some(newest) = self.history.newest().filter(|_| self.new_since.is_none()) {
            self.run_recent_rules(engine, newest, None, &mut detected).await?;
        }
        self.store = Some(store.clone());
        // Several groups can each make part of one finding. Keep the worst.
        detected
            .findings
            .sort_by(|a, b| (&a.id, b.severity, b.evidence_count).cmp(&(&b.id, a.severity, a.evidence_count)));
        detected.findings.dedup_by(|a, b| a.id == b.id);
        self.broken.iter().for_each(|(at, cause)| detected.fail(&self.rules[*at], cause.clone()));
        Ok(detected)
    }

    /// The time of the earliest event that was new to the last pass. If all of an actor's new events are misdated, they count
    /// from when they were sealed.
    pub fn new_since(&self) -> Option<Timestamp> {
        self.new_since.map(from_nanos)
    }

    /// Marks the last pass's findings as recorded, so that the next pass starts after it.
    pub fn recorded(&mut self) {
        self.judged = self.store.as_ref().map(|store| store.ledger().record_count());
    }

    async fn work_items(&mut self, engine: &Engine) -> Result<Vec<WorkItem>> {
        let store = engine.store();
        let first_seq = *self.judged.get_or_insert(store.ledger().record_count().saturating_sub(FIRST_PASS_RECORDS));
        let mut moved_from: Option<i64> = None;
        store.own_runs()?.each_run_since(first_seq, |run| {
            let plausible = run.affects_from(first_seq).filter(|_| run.misdated_records().next().is_none());
            moved_from = plausible.into_iter().chain(moved_from).min();
        })?;
        if self.rules.is_empty() && self.recent.is_empty() {
            return Ok(Vec::new());
        }
        if self.store.as_ref().is_some_and(|earlier| store.follows(earlier)) {
            if moved_from.is_none() && store.ledger().blocks_since(first_seq, Class::Events).next().is_none() {
                return Ok(Vec::new());
            }
            let items = pass_plan::changed(engine, Changes { first_seq, moved_from }, &self.history).await?;
            let earliest = items.iter().filter_map(|item| item.new_from).chain(moved_from).min();
            if earliest.is_none_or(|time| time >= self.history.forgotten_before()) {
                return Ok(items);
            }
        }
        (self.history, self.store, self.broken) = Default::default();
        // A server runs a full scan next, so its first pass skips the events that old run records could have moved.
        pass_plan::all(engine, Changes { first_seq, moved_from: moved_from.filter(|_| self.is_saved) }).await
    }

    async fn judge_group(&mut self, engine: &Engine, group: &[WorkItem], detected: &mut Detected) -> Result<()> {
        let group_engine = pass_plan::group_engine(engine, group, events_of(group) <= MAX_MATERIALIZED_EVENTS).await?;
        let spans = pass_plan::spans(group);
        define_runs(&group_engine, group.iter().map(|item| &*item.entity), &spans)?;
        let entities: Vec<EntityId> = group.iter().map(|item| self.history.entity(&item.entity)).collect();
        let actors = self.update_history(&group_engine, &entities).await?;
        if group.iter().all(|item| item.new_from.is_none()) {
            return Ok(());
        }

        let with_peers = self.history.with_peers(&entities);
        let batches = self.history.batches(&with_peers)?;
        let tables = |rule: Option<usize>| {
            let own =
                self.history_tables.iter().zip(&batches).filter(move |(history_table, _)| history_table.rule == rule);
            own.filter_map(|(history_table, rows)| Some((history_table.name.as_str(), rows.clone()?)))
        };
        // A new engine, because `group_engine` has cached views that lack the peers.
        let judge = group_engine.with_events("SELECT * FROM events", false).await?;
        tables(None).try_for_each(|(name, rows)| judge.define(name, rows))?;
        define_runs(&judge, with_peers.iter().map(|entity| self.history.name(*entity)), &spans)?;
        for (at, rule) in self.rules.iter().enumerate().filter(|(at, _)| !self.broken.contains_key(at)) {
            judge.override_stages(tables(Some(at)).collect())?;
            detected.add(rule, run_where(&judge, rule, |rows| own_rows(rows, &actors)).await)?;
        }
        Ok(())
    }

    /// Runs the `recent` rules on a range of time, and keeps their findings for the actors that lie wholly within it.
    async fn run_recent_rules(
        &self,
        engine: &Engine,
        since: i64,
        until: Option<i64>,
        detected: &mut Detected,
    ) -> Result<()> {
        if self.recent.is_empty() {
            return Ok(());
        }
        let (first, last) = (self.history.recent_from(since), until.unwrap_or(i64::MAX));
        // The events on either side show whether a log was being collected.
        let span = (first - HOUR, last.saturating_add(HOUR));
        let within = pass_plan::within_sql(&[span], self.history.misdated_between(first, last));
        let around = engine.attributed_where(&within, &Parameters::new()).await?;
        let (mut entities, mut actors) = (Vec::new(), HashSet::new());
        let add = |stats: EntityStats| {
            let whole = self.history.extent_of(&stats.entity);
            if whole.events > 0 && whole.first >= first && whole.last <= last {
                actors.extend(stats.actor);
            }
            entities.push(stats.entity);
        };
        EntityStats::with_actors(&around, add).await?;
        define_runs(&around, entities.iter().map(String::as_str), &[span])?;
        for rule in &self.recent {
            detected.add(rule, run_where(&around, rule, |rows| own_rows(rows, &actors)).await)?;
        }
        Ok(())
    }

    /// Updates the history of the group's entities, and returns their actors.
    async fn update_history(&mut self, group_engine: &Engine, group: &[EntityId]) -> Result<HashSet<String>> {
        let (mut pending, none) = (PendingRows::default(), Parameters::new());
        let add = |stats: EntityStats| {
            let entity = self.history.entity(&stats.entity);
            let (extent, _) = pending.entities.entry(entity).or_default();
            *extent = extent.with(stats.extent());
            pending.actors.extend(stats.actor.map(|actor| (actor, entity)));
        };
        EntityStats::with_actors(group_engine, add).await?;
        for (table, history_table) in self.history_tables.iter().enumerate() {
            let rule = history_table.rule.map(|at| (at, &self.rules[at]));
            let read = async {
                let mut rows: Rows = match rule {
                    Some((at, _)) if self.broken.contains_key(&at) => return Ok(()),
                    Some((_, rule)) => group_engine.stage(&rule.sql, &rule.parameters, &history_table.name).await?,
                    None => group_engine.query(&format!("SELECT * FROM {}", history_table.name), &none).await?,
                };
                self.history.declare(table, &rows.schema(), &history_table.keys)?;
                while let Some(batch) = rows.try_next().await? {
                    self.history.add_rows(&mut pending, table, &batch)?;
                }
                Ok(())
            };
            match (read.await, rule) {
                (Err(error @ (Error::Sql(_) | Error::Invalid(_))), Some((at, rule)))
                    if !Error::is_out_of_resources(&error) =>
                {
                    self.broken.insert(at, rule.blame(&error));
                }
                (outcome, _) => outcome?,
            }
        }
        let runs = group_engine.store().runs()?;
        for entity in group {
            let (extent, rows) = pending.entities.remove(entity).unwrap_or_default();
            let task = runs.run(self.history.name(*entity))?.and_then(|run| run.attributes.task);
            self.history.replace(*entity, task.as_deref(), extent, &rows);
        }
        Ok(pending.actors.into_keys().collect())
    }
}

fn events_of(items: &[WorkItem]) -> u64 {
    items.iter().map(|item| item.extent.events).sum()
}

/// Restricts `declared_runs` to these ids, and the runs that were under way in any of `spans`.
fn define_runs<'n>(engine: &Engine, ids: impl Iterator<Item = &'n str>, spans: &[(i64, i64)]) -> Result<()> {
    engine.restrict_runs(&ids.collect::<Vec<_>>(), spans)
}

/// Drops the rows that are about a peer, and those that the rule marks as needing the whole fleet.
fn own_rows(rows: RecordBatch, actors: &HashSet<String>) -> Result<RecordBatch> {
    let column = |name, data_type| rows.column_by_name(name).map(|column| cast(column, &data_type)).transpose();
    let (named, fleet) = (column("actor", DataType::Utf8View)?, column("_fleet", DataType::Boolean)?);
    let mut named = named.as_ref().map(|column| column.as_string_view().iter());
    let mut fleet = fleet.as_ref().map(|column| column.as_boolean().iter());
    let is_own = |_| {
        let (actor, is_fleet) = (named.as_mut().and_then(Iterator::next), fleet.as_mut().and_then(Iterator::next));
        Some(actor.flatten().is_none_or(|actor| actors.contains(actor)) && is_fleet.flatten() != Some(true))
    };
    Ok(filter_record_batch(&rows, &(0..rows.num_rows()).map(is_own).collect::<BooleanArray>())?)
}
