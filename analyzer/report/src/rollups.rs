//! The rows of a rollup for exactly the events of a period: stored rows for its whole steps, and events for its edges.

use jiff::Timestamp;
use tollbook_engine::tables::DECLARED_RUNS;
use tollbook_engine::{Engine, Error, Parameter, Parameters, Period, Result, views};
use tollbook_queries::reports::RUNS_OF_PERIOD;
use tollbook_schemas::time::{DAY, SECOND, floor, from_nanos, nanos};

pub(crate) const ACTIVITY: Rollup = Rollup { name: "activity", step: 300 * SECOND, source: "events" };
pub(crate) const CONTACTS: Rollup = Rollup { name: "contacts", step: DAY, source: "attributed_events" };
pub(crate) const HTTPS_HOSTS: Rollup = Rollup { name: "https_hosts", step: DAY, source: "events" };

/// A rollup that groups events by steps of time.
#[derive(Clone, Copy)]
pub(crate) struct Rollup {
    name: &'static str,
    /// In nanoseconds.
    step: i64,
    /// The table that the engine computes it from.
    source: &'static str,
}

impl Rollup {
    /// A query for its rows, as if there were only the events of `period` from `first_seq` on.
    pub(crate) fn rows_in(self, period: Period, first_seq: u64) -> Result<String> {
        let start_of_step = |time| from_nanos(floor(time, self.step));
        let since = period.since.map(|time| start_of_step(nanos(time).saturating_add(self.step - 1)));
        let whole = Period { since, until: period.until.map(|time| start_of_step(nanos(time))) };
        if first_seq > 0 || whole.since.zip(whole.until).is_some_and(|(since, until)| since >= until) {
            return self.computed(&format!("{} AND seq >= {first_seq}", is_in("time", period)));
        }
        let stored = format!("SELECT * FROM {} WHERE {}", self.name, is_in("first_time", whole));
        let edges = [(period.since, whole.since), (whole.until, period.until)].into_iter().filter(|(a, b)| a != b);
        let edges: Vec<_> = edges.map(|(since, until)| is_in("time", Period { since, until })).collect();
        match edges.is_empty() {
            true => Ok(stored),
            false => Ok(format!("{stored} UNION ALL {}", self.computed(&edges.join(" OR "))?)),
        }
    }

    /// A query for its rows, computed from the events that match `condition`.
    pub(crate) fn computed(self, condition: &str) -> Result<String> {
        let rollup = views::shipped()?.iter().find(|view| view.name == self.name);
        let sql = &rollup.ok_or_else(|| Error::Invalid(format!("there is no rollup {}", self.name)))?.sql;
        Ok(format!(
            "SELECT * FROM (WITH events AS (SELECT * FROM {} WHERE {condition}) SELECT * FROM ({sql}\n))",
            self.source
        ))
    }

    /// An engine in which this rollup has only [`Self::rows_in`].
    pub(crate) async fn engine(self, engine: &Engine, period: Period, first_seq: u64) -> Result<Engine> {
        engine.with_tables(&[(self.name, self.rows_in(period, first_seq)?)], &Parameters::new()).await
    }
}

/// As [`Rollup::engine`] for `activity`, with slots that divide the bars of a chart.
pub(crate) async fn activity_for_bars(engine: &Engine, seconds: i64, period: Period, first_seq: u64) -> Result<Engine> {
    if seconds * SECOND >= ACTIVITY.step {
        return ACTIVITY.engine(engine, period, first_seq).await;
    }
    let rows = ACTIVITY.computed(&format!("{} AND seq >= {first_seq}", is_in("time", period)))?;
    let rows = rows.replace("INTERVAL '5 minutes'", &format!("INTERVAL '{seconds} seconds'"));
    engine.with_tables(&[(ACTIVITY.name, rows)], &Parameters::new()).await
}

/// An engine whose `contacts`, and the views on them, have only the events of `period`. Sessions keep their names.
pub async fn contacts_in(engine: &Engine, period: Period) -> Result<Engine> {
    // A session ends with its day, so no other day's clients need be read.
    let days = Period { since: period.since.map(|time| from_nanos(floor(nanos(time), DAY))), ..period };
    let presence = "SELECT * FROM presence WHERE last_time >= $since AND first_time < $until";
    let tables = [(CONTACTS.name, CONTACTS.rows_in(period, 0)?), ("presence", presence.into())];
    engine.with_tables(&tables, &days.parameters()).await
}

/// An engine whose `declared_runs` has the runs that start or have events in `period`, and few others.
pub async fn with_runs_of(engine: &Engine, period: Period) -> Result<Engine> {
    match period.since.or(period.until) {
        Some(_) => engine.with_tables(&[(DECLARED_RUNS, RUNS_OF_PERIOD.into())], &period.parameters()).await,
        None => Ok(engine.clone()),
    }
}

/// The result of a query that has one row, and the column `count`.
pub async fn count(engine: &Engine, sql: &str, parameters: &Parameters) -> Result<u64> {
    #[derive(serde::Deserialize)]
    struct Row {
        count: u64,
    }
    Ok(engine.rows::<Row>(sql, parameters).await?.first().map_or(0, |row| row.count))
}

/// A condition that `column` is in `period`.
pub(crate) fn is_in(column: &str, period: Period) -> String {
    let [since, until] =
        [period.since.unwrap_or(Timestamp::MIN), period.until.unwrap_or(Timestamp::MAX)].map(Parameter::time);
    format!("({column} >= '{since}' AND {column} < '{until}')")
}
