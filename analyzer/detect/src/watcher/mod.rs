//! Judging the actors that have new events, at a cost that follows those actors and not the ledger.
//!
//! A rule runs unchanged on a small fleet: `events` has all the events of those actors and no others, while each table
//! that has a `history` also has the remembered rows of their peers.

mod cells;
mod history;
mod saved;
mod work;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use jiff::Timestamp;
use tollbook_engine::{Engine, Error, Parameters, Result, Rows, Store, Unpacker, tables};
use tollbook_ledger::Class;
use tollbook_schemas::time::{from_nanos, nanos};

use crate::rule::Rule;
use crate::runner::{Detected, run_where};
use history::{Draft, HOUR, History, Subject};
use work::{News, Seen, Task};

/// How far back it judges at first, since it cannot know what an earlier process got to.
const FIRST_RECORDS: u64 = 100_000;
/// So few are read once, and not by each rule.
const FEW_EVENTS: u64 = 200_000;

pub struct Watcher {
    rules: Vec<Rule>,
    /// Those that are run on all the events around the new ones.
    recent: Vec<Rule>,
    summaries: Vec<Summary>,
    history: History,
    /// What `history` is of.
    store: Option<Store>,
    /// The first record that has not been judged.
    judged: Option<u64>,
    /// By rule. Their histories have holes, so they stay out.
    broken: BTreeMap<usize, String>,
    /// Whether `history` goes to disk, and so keeps only those who could still be a new actor's peers.
    is_saved: bool,
    /// Those that a saved history was judged with.
    budgets: BTreeMap<String, u64>,
    new_since: Option<i64>,
}

/// A table whose rows for an actor depend on that actor's events alone.
struct Summary {
    /// A view's, or that of a materialized part of the rule.
    name: String,
    rule: Option<usize>,
    keys: Vec<Vec<String>>,
}

impl Watcher {
    pub fn new(rules: Vec<Rule>) -> Result<Self> {
        let views = tables::views()?.into_iter().filter(|view| !view.history.is_empty());
        let mut summaries: Vec<_> =
            views.map(|view| Summary { name: view.name.into(), rule: None, keys: view.history }).collect();
        for (at, rule) in rules.iter().enumerate() {
            summaries.extend(rule.history.clone().into_iter().map(|(name, keys)| Summary {
                name,
                rule: Some(at),
                keys,
            }));
        }
        let (recent, history, store, judged, broken, is_saved, budgets, new_since) = Default::default();
        Ok(Self { rules, recent, summaries, history, store, judged, broken, is_saved, budgets, new_since })
    }

    /// What the rules find of the actors that anything has happened to since [`Self::recorded`]. Its `ran` is empty: that a
    /// finding is not among these says nothing. The first pass, and the first after a removal, reads every event.
    /// `progress` is told how many events have been taken, and how many are to be.
    pub async fn pass(&mut self, engine: &Engine, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Detected> {
        let (store, mut tasks) = (engine.store(), self.tasks(engine).await?);
        self.new_since = tasks.iter().filter_map(|task| task.new_from).min();
        let (mut detected, mut taken, all) = (Detected::of(store), 0, events_of(&tasks));
        let groups = work::groups(&mut tasks);
        for (at, group) in groups.iter().enumerate() {
            progress(taken, all);
            self.take(engine, group, &mut detected).await?;
            taken += events_of(group);
            let next = groups[at + 1..].iter().map(|later| later[0].extent.first).min();
            if let Some(since) = group.iter().filter_map(|task| task.new_from).min() {
                let until = next.and(group.iter().map(|task| task.extent.last).max());
                self.look_around(engine, since, until, &mut detected).await?;
            }
            if self.is_saved {
                self.history.forget(next.unwrap_or(i64::MAX).min(nanos(Timestamp::now())));
            }
        }
        // The clock alone can make a finding: a tunnel that is never logged, or a source that stays silent.
        if let Some(newest) = self.history.newest().filter(|_| self.new_since.is_none()) {
            self.look_around(engine, newest, None, &mut detected).await?;
        }
        self.store = Some(store.clone());
        // Groups can each have a part of one finding.
        detected
            .findings
            .sort_by(|a, b| (&a.id, b.severity, b.evidence_count).cmp(&(&b.id, a.severity, a.evidence_count)));
        detected.findings.dedup_by(|a, b| a.id == b.id);
        self.broken.iter().for_each(|(at, cause)| detected.fail(&self.rules[*at], cause.clone()));
        Ok(detected)
    }

    /// The time of the earliest event that was new to the last pass. Where an actor has only misdated new events, they count
    /// as of when they were sealed.
    pub fn new_since(&self) -> Option<Timestamp> {
        self.new_since.map(from_nanos)
    }

    /// The last pass need not be made again.
    pub fn recorded(&mut self) {
        self.judged = self.store.as_ref().map(|store| store.ledger().record_count());
    }

    async fn tasks(&mut self, engine: &Engine) -> Result<Vec<Task>> {
        let store = engine.store();
        let first_seq = *self.judged.get_or_insert(store.ledger().record_count().saturating_sub(FIRST_RECORDS));
        let moved_from = store.context()?.earliest_plausible_change(first_seq);
        if self.rules.is_empty() && self.recent.is_empty() {
            return Ok(Vec::new());
        }
        if self.store.as_ref().is_some_and(|earlier| store.follows(earlier)) {
            if moved_from.is_none() && store.ledger().blocks_since(first_seq, Class::Events).next().is_none() {
                return Ok(Vec::new());
            }
            let tasks = work::changed(engine, News { first_seq, moved_from }, &self.history).await?;
            let earliest = tasks.iter().filter_map(|task| task.new_from).chain(moved_from).min();
            if earliest.is_none_or(|time| time >= self.history.forgotten_before()) {
                return Ok(tasks);
            }
        }
        (self.history, self.store, self.broken) = Default::default();
        // In a server a review follows, so that to start is not to judge all that an old run record could bear on.
        work::all(engine, News { first_seq, moved_from: moved_from.filter(|_| self.is_saved) }).await
    }

    async fn take(&mut self, engine: &Engine, group: &[Task], detected: &mut Detected) -> Result<()> {
        let names: StringViewArray = group.iter().map(|task| Some(&*task.subject)).collect();
        engine.define("watched", RecordBatch::try_from_iter([("subject", Arc::new(names) as _)])?)?;
        let narrow = engine.narrowed(&work::events_sql(group), events_of(group) <= FEW_EVENTS).await?;
        let spans = work::spans(group);
        define_runs(&narrow, group.iter().map(|task| &*task.subject), &spans)?;
        let subjects: Vec<Subject> = group.iter().map(|task| self.history.subject(&task.subject)).collect();
        let actors = self.remember(&narrow, &subjects).await?;
        if group.iter().all(|task| task.new_from.is_none()) {
            return Ok(());
        }

        let with_peers = self.history.with_peers(&subjects);
        let batches = self.history.batches(&with_peers)?;
        let tables = |rule: Option<usize>| {
            let own = self.summaries.iter().zip(&batches).filter(move |(summary, _)| summary.rule == rule);
            own.filter_map(|(summary, rows)| Some((summary.name.as_str(), rows.clone()?)))
        };
        // Views that were worked out without the peers must not be used.
        let judge = narrow.narrowed("SELECT * FROM events", false).await?;
        tables(None).try_for_each(|(name, rows)| judge.define(name, rows))?;
        define_runs(&judge, with_peers.iter().map(|subject| self.history.name(*subject)), &spans)?;
        for (at, rule) in self.rules.iter().enumerate().filter(|(at, _)| !self.broken.contains_key(at)) {
            judge.give_stages(tables(Some(at)).collect())?;
            detected.add(rule, run_where(&judge, rule, |rows| own_rows(rows, &actors)).await)?;
        }
        Ok(())
    }

    /// Runs the `recent` rules on a stretch of time, and takes what they say of the actors that lie wholly within it.
    async fn look_around(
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
        // Whether a log was being collected is told by the events on either side.
        let span = (first - HOUR, last.saturating_add(HOUR));
        let within = work::within_sql(&[span], self.history.misdated_between(first, last));
        let around = engine.narrowed(&format!("SELECT * FROM events WHERE {within}"), false).await?;
        let (mut subjects, mut actors) = (Vec::new(), HashSet::new());
        let add = |seen: Seen| {
            let whole = self.history.extent_of(&seen.subject);
            if whole.events > 0 && whole.first >= first && whole.last <= last {
                actors.extend(seen.actor);
            }
            subjects.push(seen.subject);
        };
        Seen::with_actors(&around, add).await?;
        define_runs(&around, subjects.iter().map(String::as_str), &[span])?;
        for rule in &self.recent {
            detected.add(rule, run_where(&around, rule, |rows| own_rows(rows, &actors)).await)?;
        }
        Ok(())
    }

    /// Gives the group's actors.
    async fn remember(&mut self, narrow: &Engine, group: &[Subject]) -> Result<HashSet<String>> {
        let (mut draft, none) = (Draft::default(), Parameters::new());
        let add = |seen: Seen| {
            let subject = self.history.subject(&seen.subject);
            let (extent, _) = draft.subjects.entry(subject).or_default();
            *extent = extent.with(seen.extent());
            draft.actors.extend(seen.actor.map(|actor| (actor, subject)));
        };
        Seen::with_actors(narrow, add).await?;
        for (table, summary) in self.summaries.iter().enumerate() {
            let rule = summary.rule.map(|at| (at, &self.rules[at]));
            let read = async {
                let mut rows: Rows = match rule {
                    Some((at, _)) if self.broken.contains_key(&at) => return Ok(()),
                    Some((_, rule)) => narrow.stage(&rule.sql, &rule.parameters, &summary.name).await?,
                    None => narrow.query(&format!("SELECT * FROM {}", summary.name), &none).await?,
                };
                self.history.declare(table, &rows.schema(), &summary.keys)?;
                while let Some(batch) = rows.try_next().await? {
                    self.history.add_rows(&mut draft, table, &batch)?;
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
        let (runs, mut unpacker) = (narrow.store().attribution()?.runs(), Unpacker::default());
        for subject in group {
            let (extent, rows) = draft.subjects.remove(subject).unwrap_or_default();
            let task = runs.get(self.history.name(*subject)).and_then(|run| unpacker.unpack(&run.attributes).task);
            self.history.replace(*subject, task.as_deref(), extent, &rows);
        }
        Ok(draft.actors.into_keys().collect())
    }
}

fn events_of(tasks: &[Task]) -> u64 {
    tasks.iter().map(|task| task.extent.events).sum()
}

/// Leaves in `declared_runs` only those with these ids, and those that were under way in any of `spans`.
fn define_runs<'n>(engine: &Engine, ids: impl Iterator<Item = &'n str>, spans: &[(i64, i64)]) -> Result<()> {
    let all = engine.store().attribution()?.runs();
    let under_way = spans.iter().flat_map(|(first, last)| {
        all.between(*first, *last).filter(|run| run.ended().is_none_or(|ended| nanos(ended) >= *first))
    });
    let mut runs: Vec<_> = ids.filter_map(|id| all.get(id)).chain(under_way).collect();
    // In the order of their records, they unpack fastest.
    runs.sort_by_key(|run| (run.seqs().next(), run.id()));
    runs.dedup_by_key(|run| run.id());
    engine.define(tables::DECLARED_RUNS, tables::rows_of_runs(all, runs)?)
}

/// Without the rows that are about a peer, and those that the rule says need the whole fleet.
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
