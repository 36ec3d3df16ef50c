//! Which subjects a pass takes, in what groups, and the SQL that finds their events.

use std::collections::HashMap;

use serde::Deserialize;
use tollbook_engine::{Engine, Parameters, Result, between_sql};
use tollbook_schemas::time::{EARLIEST_PLAUSIBLE, from_nanos};

use super::history::{Extent, History, Misdated};

/// The name of an event's subject. The client is that of the view `sessions`.
const SUBJECT: &str = "coalesce(run_id, concat(coalesce(src_ip, src_host, container, tap, source, 'unknown'), '@', \
                       CAST(time AS BIGINT) / 86400000000000))";
const MISDATED: &str = "is_misdated(time, received)";
/// Subjects are taken so many events' worth at a time.
const GROUP_EVENTS: u64 = 1_000_000;
/// A late event must not make it read all that lies between then and now.
const MAX_SPANS: usize = 12;

/// A subject whose events are to be read.
pub(super) struct Task {
    pub subject: Box<str>,
    pub extent: Extent,
    /// The time from which something of it is new. `None` if it is only to be remembered.
    pub new_from: Option<i64>,
    is_run: bool,
    is_client: bool,
}

/// What a pass has to judge.
#[derive(Clone, Copy)]
pub(super) struct News {
    pub first_seq: u64,
    /// A run record can move any event from its own time on to another run or phase. What misdated records move, and
    /// misdated events that are moved, wait for a review.
    pub moved_from: Option<i64>,
}

#[derive(Deserialize)]
pub(super) struct Seen {
    pub subject: String,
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

impl Seen {
    /// Each subject in `traffic`, with each of its actors.
    pub(super) async fn with_actors(engine: &Engine, visit: impl FnMut(Self)) -> Result<()> {
        Self::each(engine, "actor", "traffic", visit).await
    }

    async fn each(engine: &Engine, actor: &str, from: &str, visit: impl FnMut(Self)) -> Result<()> {
        let sql = format!(
            "SELECT {SUBJECT} AS subject, {actor} AS actor,
                    CAST(coalesce(min(time) FILTER (WHERE NOT {MISDATED}), min(received)) AS BIGINT) AS first,
                    CAST(coalesce(max(time) FILTER (WHERE NOT {MISDATED}), max(received)) AS BIGINT) AS last,
                    count(*) AS events, count(run_id) AS with_run, max(seq) AS last_seq,
                    count(*) FILTER (WHERE {MISDATED}) AS misdated, min(seq) FILTER (WHERE {MISDATED}) AS first_misdated_seq,
                    max(seq) FILTER (WHERE {MISDATED}) AS last_misdated_seq
             FROM {from} GROUP BY 1, 2"
        );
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

/// Every subject in the ledger.
pub(super) async fn all(engine: &Engine, news: News) -> Result<Vec<Task>> {
    seen_in(engine, "events", news).await
}

/// The subjects that `news` bears on, with what `history` knows of where their events are.
pub(super) async fn changed(engine: &Engine, news: News, history: &History) -> Result<Vec<Task>> {
    let News { first_seq, moved_from } = news;
    let moved =
        moved_from.map(|time| format!(" OR (time >= '{}' AND NOT {MISDATED})", from_nanos(time))).unwrap_or_default();
    let seen = seen_in(engine, &format!("events WHERE seq >= {first_seq}{moved}"), news).await?;
    let mut tasks: HashMap<Box<str>, Task> = seen.into_iter().map(|task| (task.subject.clone(), task)).collect();
    let runs = engine.store().attribution()?.runs();
    if let Some(time) = moved_from {
        let declared = runs.between(time, i64::MAX).filter(|run| run.seqs().any(|seq| seq >= first_seq));
        for subject in declared.map(|run| run.id()).chain(history.active_since(time)) {
            let (extent, new_from) = (Extent::default(), Some(time));
            let task = Task { subject: subject.into(), extent, new_from, is_run: true, is_client: true };
            tasks.entry(subject.into()).or_insert(task);
        }
    }
    let widened = |mut task: Task| {
        let known = history.extent_of(&task.subject);
        // A run that was idle for long enough has been forgotten, with where its first events are.
        let started = runs.get(&task.subject).and_then(|run| run.started()).map(tollbook_schemas::time::nanos);
        let forgotten = EARLIEST_PLAUSIBLE..history.forgotten_before();
        if let Some(started) = started.filter(|time| known.events == 0 && forgotten.contains(time)) {
            task.extent.first = task.extent.first.min(started);
        }
        task.extent = known.with(task.extent);
        (task.extent.events > 0).then_some(task)
    };
    Ok(tasks.into_values().filter_map(widened).collect())
}

async fn seen_in(engine: &Engine, from: &str, news: News) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    let add = |seen: Seen| {
        let is_new = seen.last_seq >= news.first_seq || news.moved_from.is_some_and(|time| seen.last >= time);
        let (is_run, is_client, extent) = (seen.with_run > 0, seen.with_run < seen.events, seen.extent());
        tasks.push(Task {
            subject: seen.subject.into(),
            extent,
            new_from: is_new.then_some(seen.first),
            is_run,
            is_client,
        });
    };
    Seen::each(engine, "CAST(NULL AS VARCHAR)", from, add).await.map(|()| tasks)
}

/// Those that are only to be remembered come first, and each kind in order of time, since peers are earlier.
pub(super) fn groups(tasks: &mut [Task]) -> Vec<&[Task]> {
    fn order(task: &Task) -> (bool, i64, &str) {
        (task.new_from.is_some(), task.extent.first, &task.subject)
    }
    tasks.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
    let mut events = 0;
    let joins = |last: &Task, next: &Task| {
        events += last.extent.events;
        let joins = last.new_from.is_some() == next.new_from.is_some() && events < GROUP_EVENTS;
        events *= u64::from(joins);
        joins
    };
    tasks.chunk_by(joins).collect()
}

/// The times that the group's events lie between, in a few spans.
pub(super) fn spans(group: &[Task]) -> Vec<(i64, i64)> {
    let mut spans: Vec<(i64, i64)> = Vec::new();
    for Task { extent, .. } in group {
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

/// A condition for the events in `spans` that are not misdated, and for those misdated ones.
pub(super) fn within_sql(spans: &[(i64, i64)], misdated: Misdated) -> String {
    let times = spans.iter().copied().map(between_sql).collect::<Vec<_>>().join(" OR ");
    let dated = format!("({times}) AND NOT {MISDATED}");
    match misdated {
        Misdated { events: 0, .. } => dated,
        Misdated { first_seq, last_seq, .. } => {
            format!("({dated}) OR (seq BETWEEN {first_seq} AND {last_seq} AND {MISDATED})")
        }
    }
}

/// All the events of the subjects in the table `watched`, which are those of `group`.
pub(super) fn events_sql(group: &[Task]) -> String {
    let misdated = group.iter().map(|task| task.extent.misdated).fold(Misdated::default(), Misdated::with);
    let when = within_sql(&spans(group), misdated);
    let part = |is_null: &str, subject: &str| {
        format!(
            "SELECT * FROM events WHERE ({when}) AND run_id {is_null} AND {subject} IN (SELECT subject FROM watched)"
        )
    };
    let runs = group.iter().any(|task| task.is_run).then(|| part("IS NOT NULL", "run_id"));
    let clients = group.iter().any(|task| task.is_client).then(|| part("IS NULL", SUBJECT));
    runs.into_iter().chain(clients).collect::<Vec<_>>().join(" UNION ALL ")
}
