//! A report's uploads and requests, compared with earlier days and runs.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tollbook_engine::{Engine, Parameter, Parameters, Period, Result};
use tollbook_functions::quantile;
use tollbook_queries::reports as sql;

use crate::chart::{Axis, Chart, Measure, Point, UploadBaseline};
use crate::coverage::Coverage;
use crate::rollups::{ACTIVITY, CONTACTS, activity_for_bars, is_in};
use crate::scope::Scope;

const DAY: i64 = 86_400;
const MAX_CHARTED_SILENCE: i64 = 31 * DAY;
/// A bar is compared with the same hours on up to this many earlier days.
const BASELINE_CYCLES: i64 = 14;
const MIN_BASELINE_CYCLES: usize = 3;

/// The data behind a report's charts and tables of traffic.
#[derive(Serialize)]
pub struct Traffic {
    #[serde(skip)]
    axis: Axis,
    pub bucket_seconds: i64,
    pub activity: Vec<Bucket>,
    /// Events that are misdated, or so far from the rest that one chart could not show both.
    pub uncharted_events: u64,
    /// An entry for each bar that has enough history.
    pub upload_baseline: Vec<UploadBaseline>,
    pub task_uploads: Vec<TaskUpload>,
    pub destinations: Vec<Destination>,
    pub unexpected_hosts: Vec<UnexpectedHosts>,
}

/// One bar of the charts.
#[derive(Serialize, Deserialize)]
pub struct Bucket {
    pub start: Timestamp,
    pub passed: u64,
    pub denied: u64,
    pub bytes_out: Option<i64>,
}

/// The run of a task that uploaded most.
#[derive(Serialize, Deserialize)]
pub struct TaskUpload {
    pub task: String,
    pub runs: u64,
    pub run_id: String,
    pub bytes_out: i64,
    pub earlier_runs: u64,
    /// Of the earlier runs, if there are five or more.
    pub median: Option<i64>,
    pub p99: Option<i64>,
}

/// The traffic to one host or address.
#[derive(Serialize, Deserialize)]
pub struct Destination {
    pub destination: String,
    pub requests: u64,
    pub denied: u64,
    pub bytes_out: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct UnexpectedHosts {
    pub task: Option<String>,
    pub hosts: u64,
    pub new: u64,
    pub refused: u64,
    pub examples: Vec<String>,
}

#[derive(Deserialize)]
struct Day {
    first: Timestamp,
    last: Timestamp,
    events: u64,
}

#[derive(Deserialize)]
struct Uploaded {
    start: Option<Timestamp>,
    bytes_out: Option<i64>,
}

impl Traffic {
    pub(crate) async fn of(engine: &Engine, scope: &Scope, coverage: &Coverage) -> Result<Self> {
        let (mut first, mut last) = coverage.first_event.zip(coverage.last_event).unwrap_or_default();
        let plausible: u64 = coverage.sources.iter().map(|it| it.with_plausible_time).sum();
        let mut uncharted_events = if plausible == 0 { 0 } else { coverage.events - plausible };
        let mut parameters = scope.parameters();
        parameters.insert("all_misdated".into(), Parameter::Flag(plausible == 0));
        let mut charted = scope.event_times();
        if last.as_second() - first.as_second() > MAX_CHARTED_SILENCE {
            let days: Vec<Day> = scope.engine(engine, ACTIVITY).await?.rows(sql::DAYS, &parameters).await?;
            let events = |days: &[Day]| days.iter().map(|day| day.events).sum::<u64>();
            let stretches = days.chunk_by(|a, b| b.first.as_second() - a.last.as_second() <= MAX_CHARTED_SILENCE);
            if let Some(busiest @ [start, ..]) = stretches.max_by_key(|days| events(days)) {
                (first, last) = (start.first, busiest.last().unwrap_or(start).last);
                uncharted_events += events(&days) - events(busiest);
                let until = last.checked_add(SignedDuration::from_nanos(1)).ok();
                charted = Period { since: Some(first), until };
            }
        }
        let axis = Axis::new(first, last);
        axis.bind(&mut parameters);
        parameters.insert("layer".into(), Parameter::Text(coverage.upload_layer.clone().unwrap_or_default()));
        parameters.insert("request_layer".into(), Parameter::Text(coverage.request_layer().unwrap_or_default().into()));
        let charted = activity_for_bars(engine, axis.step, charted, scope.first_seq()).await?;
        let in_scope = scope.engine(engine, CONTACTS).await?;
        let until = last.checked_add(SignedDuration::from_nanos(1)).ok();
        define_other_layers(&charted, &in_scope, Period { since: Some(first), until }, &parameters).await?;
        let activity: Vec<Bucket> = charted.rows(sql::ACTIVITY, &parameters).await?;
        let covered = [
            ("covered", CONTACTS.rows_in(scope.event_times(), scope.first_seq())?),
            // The baseline reads it too, so it is built once.
            ("counted_traffic", "SELECT * FROM counted_traffic".into()),
        ];
        Ok(Self {
            axis,
            bucket_seconds: axis.step,
            upload_baseline: baseline(engine, &activity, axis.step, parameters.clone()).await?,
            activity,
            uncharted_events,
            task_uploads: engine.with_tables(&covered, &parameters).await?.rows(sql::TASK_UPLOADS, &parameters).await?,
            destinations: in_scope.rows(sql::DESTINATIONS, &parameters).await?,
            unexpected_hosts: unexpected_hosts(engine, scope).await?,
        })
    }

    pub(crate) fn uploads_chart(&self) -> Option<Chart> {
        let point = |it: &Bucket| Point { start: it.start, value: it.bytes_out.unwrap_or(0) as f64, marked: 0.0 };
        self.axis.chart(Measure::Bytes, self.activity.iter().map(point), &self.upload_baseline)
    }

    pub(crate) fn requests_chart(&self) -> Option<Chart> {
        let point =
            |it: &Bucket| Point { start: it.start, value: (it.passed + it.denied) as f64, marked: it.denied as f64 };
        self.axis.chart(Measure::Count, self.activity.iter().map(point), &[])
    }
}

/// Gives a chart's engine the table `other_layers`: the rows of `counted_traffic` in `period` that its own layers lack.
async fn define_other_layers(chart: &Engine, source: &Engine, period: Period, parameters: &Parameters) -> Result<()> {
    let sql = format!(
        "SELECT layer, first_time, requests, denied, bytes_out FROM counted_traffic
         WHERE (layer <> $layer OR layer <> $request_layer) AND misdated = $all_misdated AND {}",
        is_in("first_time", period)
    );
    chart.append("other_layers", source, &sql, parameters).await
}

async fn unexpected_hosts(engine: &Engine, scope: &Scope) -> Result<Vec<UnexpectedHosts>> {
    let (period, first_seq) = (scope.event_times(), scope.first_seq());
    let mut contacts = format!(
        "SELECT *, false AS is_covered FROM contacts UNION ALL SELECT *, true FROM ({}) WHERE NOT misdated",
        CONTACTS.rows_in(period, first_seq)?
    );
    if engine.has_rows("SELECT slot FROM activity WHERE misdated LIMIT 1").await? {
        // As in `flows`, a misdated request counts as no earlier than it was sealed.
        let is_covered = is_in("greatest(time, received)", period);
        let misdated =
            CONTACTS.computed(&format!("is_misdated(time, received) AND {is_covered} AND seq >= {first_seq}"))?;
        contacts += &format!(" UNION ALL SELECT *, true FROM ({misdated})");
    }
    let none = Parameters::new();
    engine.with_tables(&[("contacts", contacts)], &none).await?.rows(sql::UNEXPECTED_HOSTS, &none).await
}

async fn baseline(
    engine: &Engine,
    bars: &[Bucket],
    step: i64,
    mut parameters: Parameters,
) -> Result<Vec<UploadBaseline>> {
    let sql = "SELECT min(first_time) AS start FROM flows WHERE layer = $layer AND bytes_out IS NOT NULL";
    let known_from = engine.rows::<Uploaded>(sql, &parameters).await?.pop().and_then(|it| it.start);
    let (Some(known_from), Some(first), Some(last)) = (known_from, bars.first(), bars.last()) else {
        return Ok(Vec::new());
    };
    let (first, end, cycle) = (first.start.as_second(), last.start.as_second() + step, step.max(DAY));
    let time = |second| Timestamp::from_second(second).unwrap_or_default();
    let start = first - BASELINE_CYCLES * cycle;
    let period = Period { since: Some(time(start)), until: Some(time(end - cycle)) };
    let earlier = activity_for_bars(engine, step, period, 0).await?;
    define_other_layers(&earlier, engine, period, &parameters).await?;
    let whole = [("start_second", start), ("cycle_seconds", cycle), ("span_seconds", end - first)];
    parameters.extend(whole.map(|(name, value)| (name.to_owned(), Parameter::Whole(value))));
    let rows: Vec<Uploaded> = earlier.rows(sql::UPLOAD_BASELINE, &parameters).await?;
    let uploaded: HashMap<i64, i64> =
        rows.into_iter().filter_map(|row| Some((row.start?.as_second(), row.bytes_out?))).collect();

    let usual = |bar: i64| {
        let earlier = (1..=BASELINE_CYCLES).map(|cycles| bar - cycles * cycle);
        let known = earlier.filter(|second| second + step > known_from.as_second());
        let mut bytes: Vec<i64> = known.map(|second| uploaded.get(&second).copied().unwrap_or(0)).collect();
        bytes.sort_unstable();
        (bytes.len() >= MIN_BASELINE_CYCLES).then(|| UploadBaseline {
            start: time(bar),
            median: quantile(&bytes, 0.5),
            upper: quantile(&bytes, 0.99),
        })
    };
    Ok((first..end).step_by(step as usize).filter_map(usual).collect())
}
