//! One run, or a session that stands in for one.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tollbook_engine::{Engine, Parameter, Parameters, Period};
use tollbook_functions::layer_rank;
use tollbook_ledger::Ranges;
use tollbook_queries::console::{RUN_BYTES, RUN_EVENTS, RUN_FILTER, RUN_HOSTS, RUN_PROCESSES};
use tollbook_report::chart::{Axis, Chart, Measure, Point};
use tollbook_schemas::RunAttributes;

use super::first;
use crate::cases::{Row, listed};
use crate::request::{Page, Paging, Problem, RequestContext};
use crate::traffic_summary::{Window, bounded, view};

const PAGE_EVENTS: usize = 100;
const SHOWN: usize = 50;

/// A connection comes before the request that it carried.
const ORDER: &str = "time, kind <> 'connection', seq";

/// The start of a query in which `own` is one actor's events.
pub(super) struct Scope {
    with: String,
    parameters: Parameters,
}

#[derive(Deserialize)]
struct Extent {
    by: Option<String>,
    first: Timestamp,
    last: Timestamp,
    events: u64,
}

#[derive(Deserialize)]
struct Sum {
    layer: String,
    start: Timestamp,
    events: u64,
    bytes_out: Option<f64>,
    bytes_in: Option<f64>,
}

struct RunQuery {
    id: String,
    is_session: bool,
    filter: Parameters,
    page: usize,
    /// Shows the page that holds this event.
    at: Option<i64>,
}

#[derive(Serialize)]
struct RunPage<'a> {
    id: &'a str,
    is_session: bool,
    findings: Vec<Row<'a>>,
    #[serde(flatten)]
    run: Run,
}

#[derive(Serialize)]
struct Run {
    declared: Option<Declared>,
    /// How many events were attributed in each way.
    attributed: Vec<(Option<String>, u64)>,
    /// `None` if the run has no events.
    #[serde(flatten)]
    activity: Option<Activity>,
}

#[derive(Serialize)]
struct Declared {
    started: Option<Timestamp>,
    ended: Option<Timestamp>,
    attributes: RunAttributes,
}

#[derive(Serialize)]
struct Activity {
    first: Timestamp,
    last: Timestamp,
    layers: Vec<Layer>,
    /// The rows of `run_hosts.sql` and of `run_processes.sql`.
    hosts: Vec<Value>,
    processes: Vec<Value>,
    timeline: Vec<TimelineRow>,
    paging: Paging,
}

#[derive(Deserialize, Serialize)]
struct TimelineRow {
    seq: u64,
    /// Whether a finding has it as evidence.
    #[serde(skip_deserializing)]
    is_cited: bool,
    /// The other columns of `run_events.sql`.
    #[serde(flatten)]
    columns: Map<String, Value>,
}

#[derive(Serialize)]
struct Layer {
    name: String,
    events: u64,
    sent: Bytes,
    received: Bytes,
}

#[derive(Serialize)]
struct Bytes {
    total: Option<f64>,
    chart: Option<Chart>,
}

pub(super) async fn show(request: RequestContext) -> Page {
    let is_session = request.field("session").is_some();
    let id: String = request.required(if is_session { "session" } else { "id" })?;
    let text = |name: &str| request.field(name).unwrap_or_default();
    let filter =
        [("layer", text("layer").into()), ("show", text("show").into()), ("search", text("q").trim().to_lowercase())];
    let filter = filter.map(|(name, value)| (name.to_owned(), Parameter::Text(value))).into();
    let query = RunQuery {
        id: id.clone(),
        is_session,
        filter,
        page: request.parsed("page")?.unwrap_or(1),
        at: request.parsed("at")?,
    };
    if is_session && began(&id).is_none() {
        return Err(Problem::bad("A session's name is like 10.0.0.5@2026-03-02T09:05Z."));
    }
    let run = request.app.queries.run(move |engine| async move { query.answer(&engine).await }).await?;
    let mut run = run.ok_or_else(|| Problem::missing(format!("No event or run record belongs to {id}.")))?;

    let cases = request.app.page_context().await?.cases;
    let findings = cases.select(|finding, _| finding.actor.as_ref() == Some(&id));
    let checkpoint = request.app.home().data.read_checkpoint().map_err(anyhow::Error::from)?;
    let cited: HashSet<u64> = findings.iter().flat_map(|it| it.finding.evidence_in(&checkpoint.origin)).collect();
    run.activity.iter_mut().flat_map(|it| &mut it.timeline).for_each(|row| row.is_cited = cited.contains(&row.seq));
    request.render("run.html", RunPage { id: &id, is_session, findings: listed(first(&findings, SHOWN)), run })
}

impl RunQuery {
    async fn answer(self, engine: &Engine) -> Result<Option<Run>> {
        let mut scope =
            if self.is_session { Scope::of_session(engine, &self.id).await? } else { Scope::of_run(&self.id) };
        // A source can name a run at any time, so the run's records do not bound its events. This query reads three columns to
        // find the bounds, and the others then read only those files.
        let sql =
            "SELECT attributed_by AS by, min(time) AS first, max(time) AS last, count(*) AS events FROM own GROUP BY 1";
        let extents: Vec<Extent> = scope.rows(engine, sql).await?;
        let declared = if self.is_session { None } else { engine.store().attribution()?.runs().get(&self.id) };
        let run = Run {
            declared: declared.map(|run| Declared {
                started: run.started(),
                ended: run.ended(),
                attributes: RunAttributes::clone(&run.attributes),
            }),
            attributed: extents.iter().map(|it| (it.by.clone(), it.events)).collect(),
            activity: None,
        };
        let span = extents.iter().map(|it| it.first).min().zip(extents.iter().map(|it| it.last).max());
        let Some((start, end)) = span else { return Ok(declared.map(|_| run)) };
        if !self.is_session {
            let until = Some(end.checked_add(SignedDuration::from_secs(1))?);
            scope.parameters.extend(Period { since: Some(start), until }.parameters());
        }
        let axis = Axis::new(start, end);
        axis.bind(&mut scope.parameters);
        scope.parameters.extend(self.filter.clone());

        let (hosts, processes) =
            (format!("{RUN_HOSTS} LIMIT {SHOWN}"), format!("{} {RUN_PROCESSES} LIMIT {SHOWN}", linked()));
        let (sums, hosts, processes, (timeline, paging)) = tokio::try_join!(
            scope.rows::<Sum>(engine, RUN_BYTES),
            scope.rows::<Value>(engine, &hosts),
            scope.rows::<Value>(engine, &processes),
            self.timeline(engine, &scope),
        )?;
        let layers = layers(axis, &sums);
        let activity = Some(Activity { first: start, last: end, layers, hosts, processes, timeline, paging });
        Ok(Some(Run { activity, ..run }))
    }

    async fn timeline(&self, engine: &Engine, scope: &Scope) -> Result<(Vec<TimelineRow>, Paging)> {
        // Counting needs the join with processes only for a search.
        let is_search = self.filter.get("search") != Some(&Parameter::Text(String::new()));
        let (linked, plain) = (linked(), ", linked AS (SELECT *, secrets IS NOT NULL AS is_masked FROM own)");
        let placed = format!(
            "{}, placed AS (SELECT seq, row_number() OVER (ORDER BY {ORDER}) AS place FROM ({RUN_FILTER}))",
            if is_search { &linked } else { plain }
        );
        let at = self.at.unwrap_or(-1);
        let sql =
            format!("{placed} SELECT count(*) AS total, max(CASE WHEN seq = {at} THEN place END) AS place FROM placed");
        let counted: Value = scope.rows(engine, &sql).await?.pop().unwrap_or_default();
        let page = counted["place"].as_u64().map_or(self.page, |place| (place as usize).div_ceil(PAGE_EVENTS));
        let paging = Paging::new(page, counted["total"].as_u64().unwrap_or(0) as usize, PAGE_EVENTS);
        let sql = format!("{linked} {RUN_FILTER} ORDER BY {ORDER} LIMIT {PAGE_EVENTS} OFFSET {}", paging.skipped);
        Ok((scope.rows(engine, &sql).await?, paging))
    }
}

/// The view's join, restricted to the run's own rows.
fn linked() -> String {
    format!(", behind AS ({}), linked AS ({RUN_EVENTS})", view("request_processes").replace(" events", " own"))
}

/// The traffic of each layer. Layers count the same bytes, so each has its own charts.
fn layers(axis: Axis, sums: &[Sum]) -> Vec<Layer> {
    let mut by_layer: BTreeMap<(usize, &str), Vec<&Sum>> = BTreeMap::new();
    sums.iter().for_each(|sum| by_layer.entry((layer_rank(&sum.layer), &sum.layer)).or_default().push(sum));
    let layer = |((_, name), sums): ((usize, &str), Vec<&Sum>)| {
        let direction = |bytes: fn(&Sum) -> Option<f64>| {
            let points = sums.iter().map(|it| Point { start: it.start, value: bytes(it).unwrap_or(0.0), marked: 0.0 });
            let chart = axis.chart(Measure::Bytes, points, &[]);
            Bytes { total: sums.iter().filter_map(|it| bytes(it)).reduce(|a, b| a + b), chart }
        };
        let events: u64 = sums.iter().map(|it| it.events).sum();
        Layer { name: name.into(), events, sent: direction(|it| it.bytes_out), received: direction(|it| it.bytes_in) }
    };
    by_layer.into_iter().map(layer).collect()
}

/// When a session began, parsed from its name.
fn began(session: &str) -> Option<Timestamp> {
    tollbook_schemas::time::in_range(session.rsplit_once('@')?.1.parse().ok()?).ok()
}

impl Scope {
    fn of_run(id: &str) -> Self {
        let with = "WITH own AS (SELECT * FROM events WHERE run_id = $id AND time >= $since AND time < $until)";
        Self::new(with.into(), id, Period::default())
    }

    pub(super) async fn of_session(engine: &Engine, name: &str) -> Result<Self> {
        let day = Window::ending(1, began(name).context("that is not a session's name")?).period(engine).await?;
        let own = "own AS (SELECT * FROM traffic WHERE run_id IS NULL AND actor = $id)";
        Ok(Self::new(format!("{}, {own}", bounded(&["sessions", "traffic"])), name, day))
    }

    fn new(with: String, id: &str, period: Period) -> Self {
        let mut parameters = period.parameters();
        parameters.insert("id".into(), Parameter::Text(id.into()));
        Self { with, parameters }
    }

    async fn rows<T: serde::de::DeserializeOwned>(&self, engine: &Engine, rest: &str) -> Result<Vec<T>> {
        Ok(engine.rows(&format!("{} {rest}", self.with), &self.parameters).await?)
    }

    pub(super) async fn seqs(self, engine: &Engine) -> Result<Ranges> {
        let rows: Vec<Value> = self.rows(engine, "SELECT seq FROM own").await?;
        anyhow::ensure!(!rows.is_empty(), "no event belongs to that session");
        Ok(rows.iter().filter_map(|row| row["seq"].as_u64()).collect())
    }
}
