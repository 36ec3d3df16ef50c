//! Runs one rule: on a part of the ledger, or on all of it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use futures::{FutureExt, TryStreamExt};
use tokio::task::JoinSet;
use tollbook_engine::{Engine, Error, Materialized, Parameters, Result, sql_file};

use super::actors::Actors;
use super::kept::{self, KeptRows};
use crate::grouping::{Grouping, Groups};
use crate::rule::{Rule, Signal, blame};
use crate::rule_rows::{RuleRows, texts};

/// More at once would need more memory than they save time.
pub(super) const MAX_AT_ONCE: usize = 4;
/// How many more times a signal that failed is run, to leave out the actors that it fails on. Each of those takes up to 30.
const MAX_RETRIES: usize = 100;

/// What a rule says of a stretch's actors.
#[derive(Default)]
pub(super) struct Verdict {
    /// Of those that are settled, and of the others.
    pub judged: [Judged; 2],
    /// Why some actors are left out.
    pub failure: Option<String>,
}

/// What a rule says of some actors.
#[derive(Default)]
pub(super) struct Judged {
    pub groups: Groups,
    pub kept: KeptRows,
}

/// A broken rule does not stop the others, but unreadable data stops them all.
pub(super) enum Failure {
    /// As `file:line: cause`.
    Broken(String),
    Unreadable(Error),
}

type Outcome<T> = std::result::Result<T, Failure>;

fn blamed<T>(result: Result<T>, file: &str, sql: &str) -> Outcome<T> {
    result.map_err(|error| match error {
        Error::Ledger(_) | Error::Unreachable(_) => Failure::Unreadable(error),
        _ => Failure::Broken(blame(file, sql, &error)),
    })
}

/// Runs rules at once, each on its share of `engine`: one more than there are cores, since a rule often waits for a view that
/// another is computing. Gives each rule's result by its id.
pub(super) async fn for_each_rule<'r, T: Send + 'static, F: Future<Output = Outcome<T>> + Send + 'static>(
    engine: &Engine,
    rules: impl Iterator<Item = &'r Arc<Rule>>,
    judge: impl Fn(Engine, Arc<Rule>) -> F,
) -> Result<BTreeMap<String, std::result::Result<T, String>>> {
    let mut waiting: Vec<_> = rules.cloned().collect();
    waiting.sort_by_key(|rule| rule.views.len());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let at_once = (cores + 1).min(MAX_AT_ONCE).min(waiting.len());
    let engine = engine.shared_by(at_once);
    let (mut running, mut results) = (JoinSet::new(), BTreeMap::new());
    loop {
        while running.len() < at_once
            && let Some(rule) = waiting.pop()
        {
            let crashed = Failure::Broken(format!("{}:1: the query engine crashed", rule.file));
            let outcome = AssertUnwindSafe(judge(engine.clone(), rule.clone())).catch_unwind();
            running.spawn(async move { (rule.id.clone(), outcome.await.unwrap_or(Err(crashed))) });
        }
        match running.join_next().await.transpose().map_err(|cause| Error::Invalid(cause.to_string()))? {
            None => return Ok(results),
            Some((_, Err(Failure::Unreadable(error)))) => return Err(error),
            Some((id, Err(Failure::Broken(cause)))) => results.insert(id, Err(cause)),
            Some((id, Ok(result))) => results.insert(id, Ok(result)),
        };
    }
}

pub(super) async fn part(part: Engine, rule: Arc<Rule>, actors: Arc<Actors>) -> Outcome<Verdict> {
    let (engine, mut judged) = (part.with_views(&rule.id, &rule.all_views()), <[Judged; 2]>::default());
    if !applies(&engine, &rule).await? {
        return Ok(Verdict::default());
    }
    let stretch = actors.stretch;
    for view in rule.remembered_views() {
        let file = rule.views.iter().find(|own| own.view.name == view.name).map_or(&rule.file, |own| &own.file);
        let remember = async {
            let Some(keep) = view.keep else { return engine.compute(&view.name).await };
            if kept::is_needed(keep, stretch.end, stretch.newest) {
                let rows = engine.query(&format!("SELECT * FROM \"{}\"", view.name), &Parameters::new()).await?;
                rows.schema()
                    .index_of("actor")
                    .map_err(|_| Error::Invalid("a kept view must have a column actor".into()))?;
                let mut batches = vec![RecordBatch::new_empty(rows.schema())];
                batches.extend(rows.try_collect::<Vec<_>>().await?);
                for (own, is_settled) in judged.iter_mut().zip([true, false]) {
                    let wanted = |batch: &RecordBatch| -> Result<_> {
                        let flags: Vec<bool> =
                            texts(batch, "actor")?.iter().map(|it| actors.has(it, is_settled)).collect();
                        Ok(filter_record_batch(batch, &flags.into())?)
                    };
                    own.kept.insert(&rule, view, keep, batches.iter().map(wanted).collect::<Result<_>>()?);
                }
            }
            Ok(())
        };
        let result = remember.await;
        explained(result, &engine, &rule, file, &view.sql).await?;
    }
    let (mut results, mut failure) = (Vec::new(), None);
    for signal in rule.signals_about_actors(true) {
        let result = run_signal(&engine, &rule, signal, true).await;
        match explained(result, &engine, &rule, &signal.file, &signal.sql).await {
            Ok(result) => results.extend(result),
            Err(Failure::Broken(cause)) => {
                failure.get_or_insert(cause);
                results.extend(around_failure(&engine, &rule, signal, &actors).await);
            }
            Err(unreadable) => return Err(unreadable),
        }
    }
    for (own, is_settled) in judged.iter_mut().zip([true, false]) {
        own.groups = group(&engine, &rule, &results, |actor| actors.has(actor, is_settled)).await?;
    }
    Ok(Verdict { judged, failure })
}

/// Runs a signal on halves of the actors until it works, so that one run's events cannot keep it from judging the others.
async fn around_failure(engine: &Engine, rule: &Rule, signal: &Signal, actors: &Actors) -> Vec<Materialized> {
    let run = async |some: &[String]| run_signal(&engine.for_actors(some.to_vec()), rule, signal, true).await;
    // A baseline can take each actor only once.
    if sql_file::mentions(&signal.sql, "baseline") || run(&[]).await.is_err() {
        return Vec::new();
    }
    let mut all: Vec<String> = actors.bounds.keys().cloned().collect();
    all.sort_unstable();
    let (mut waiting, mut results) = (VecDeque::from([Range { start: 0, end: all.len() }]), Vec::new());
    for _ in 0..MAX_RETRIES {
        let Some(Range { start, end }) = waiting.pop_front() else { break };
        match run(&all[start..end]).await {
            Ok(result) => results.extend(result),
            Err(_) if end - start > 1 => waiting.extend([start..start.midpoint(end), start.midpoint(end)..end]),
            Err(_) => {}
        }
    }
    results
}

/// The findings of the signals whose subject is not an actor.
pub(super) async fn whole_ledger(whole: Engine, rule: Arc<Rule>, kept: Arc<KeptRows>) -> Outcome<Groups> {
    let engine = whole.with_views(&rule.id, &rule.all_views());
    blamed(kept.define(&rule.id, &engine), &rule.file, "")?;
    if rule.signals_about_actors(false).next().is_none() || !kept.has_all_of(&rule) || !applies(&engine, &rule).await? {
        return Ok(Groups::default());
    }
    let mut results = Vec::new();
    for signal in rule.signals_about_actors(false) {
        let result = run_signal(&engine, &rule, signal, false).await;
        results.extend(explained(result, &engine, &rule, &signal.file, &signal.sql).await?);
    }
    group(&engine, &rule, &results, |_| true).await
}

async fn applies(engine: &Engine, rule: &Rule) -> Outcome<bool> {
    let Some(sql) = &rule.only_if else { return Ok(true) };
    let rows = async {
        engine
            .query(sql, &rule.parameters)
            .await?
            .try_any(|it| std::future::ready(it.num_rows() > 0))
            .await
            .map_err(Error::from)
    };
    blamed(rows.await, &rule.file, "")
}

/// `None` if it has no suspects.
async fn run_signal(
    engine: &Engine,
    rule: &Rule,
    signal: &Signal,
    is_about_actors: bool,
) -> Result<Option<Materialized>> {
    let (engine, has_suspects) = match &signal.suspects {
        Some(suspects) => engine.for_suspects(suspects, &rule.parameters).await?,
        None => (engine.clone(), true),
    };
    if !has_suspects {
        return Ok(None);
    }
    let result = engine.run_once(&signal.name, &signal.sql, &rule.parameters).await?;
    RuleRows::check(rule, &result.schema(), is_about_actors).map(|()| Some(result))
}

/// Blames a failure on the first of the rule's views that fails, or else on the query that failed.
async fn explained<T>(result: Result<T>, engine: &Engine, rule: &Rule, file: &str, sql: &str) -> Outcome<T> {
    if matches!(result, Err(Error::Sql(_) | Error::Invalid(_))) {
        for own in &rule.views {
            blamed(engine.compute(&own.view.name).await, &own.file, &own.view.sql)?;
        }
    }
    blamed(result, file, sql)
}

async fn group(
    engine: &Engine,
    rule: &Rule,
    results: &[Materialized],
    is_wanted: impl Fn(Option<&str>) -> bool,
) -> Outcome<Groups> {
    let grouped = async { Grouping::new(rule, engine.store())?.group(results, is_wanted).await };
    blamed(grouped.await, &rule.signals[0].file, &rule.signals[0].sql)
}
