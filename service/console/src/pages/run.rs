//! One run, or a session that stands in for one.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tollbook_engine::{Engine, Parameter, Parameters};
use tollbook_functions::layer_rank;
use tollbook_queries::console::{RUN_BYTES, RUN_EVENTS, RUN_PROCESSES};
use tollbook_report::NameKind;
use tollbook_report::chart::{Axis, Chart, Measure, Point};
use tollbook_report::questions::RunActions;
use tollbook_report::story::{engine_of_run, engine_of_session, session_start};

use super::first;
use super::run_hosts::{HostPages, RunHosts};
use crate::cache::Shown;
use crate::finding_lists::Row;
use crate::later_changes::ShownChanges;
use crate::request::{Page, Paging, Problem, RequestContext};
use crate::search;

const PAGE_EVENTS: usize = 100;
const SHOWN: usize = 50;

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
    host_pages: HostPages,
    /// Shows the page that holds this event.
    at: Option<i64>,
}

#[derive(Serialize)]
struct RunPage<'a> {
    id: &'a str,
    is_session: bool,
    findings: Vec<Row<'a>>,
    later_changes: Option<Shown<'a, ShownChanges<'a>>>,
    #[serde(flatten)]
    run: Run,
}

#[derive(Default, Serialize)]
struct Run {
    /// Its row in `declared_runs`.
    declared: Option<Value>,
    /// How many events were attributed in each way.
    attributed: Vec<(Option<String>, u64)>,
    /// `None` if the run has no events.
    #[serde(flatten)]
    activity: Option<Activity>,
}

#[derive(Serialize)]
struct Activity {
    first: Timestamp,
    last: Timestamp,
    layers: Vec<Layer>,
    hosts: RunHosts,
    actions: RunActions,
    /// The rows of `run_processes.sql`.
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
    let id_field = if is_session { "session" } else { "id" };
    let id: String = request.required(id_field)?;
    let text = |name: &str| request.field(name).unwrap_or_default();
    let filter =
        [("layer", text("layer").into()), ("show", text("show").into()), ("search", search::pattern(text("q").trim()))];
    let filter = filter.map(|(name, value)| (name.to_owned(), Parameter::Text(value))).into();
    let query = RunQuery {
        id: id.clone(),
        is_session,
        filter,
        page: request.parsed("page")?.unwrap_or(1),
        host_pages: HostPages {
            denied: request.parsed("denied_page")?.unwrap_or(1),
            others: request.parsed("hosts_page")?.unwrap_or(1),
        },
        at: request.parsed("at")?,
    };
    if is_session && session_start(&id).is_none() {
        return Err(Problem::bad("A session's name is like 10.0.0.5@2026-03-02T09:05Z."));
    }
    let run = request.app.queries.run(move |engine| async move { query.answer(&engine).await }).await?;
    let context = request.app.page_context().await?;
    let (changes, cases) = (request.app.later_changes(&context).await, &context.cases);
    let run = run.or_else(|| changes.as_ref().filter(|changes| changes.may_name(&id)).map(|_| Run::default()));
    if run.is_none() {
        request.check_name(id_field, NameKind::Run, &id).await?;
    }
    let mut run = run.ok_or_else(|| Problem::missing(format!("No event or run record belongs to {id}.")))?;

    let findings = cases.select(|finding, _| finding.actor.as_ref() == Some(&id));
    let checkpoint = request.app.home().data.read_checkpoint().map_err(anyhow::Error::from)?;
    let cited: HashSet<u64> = findings.iter().flat_map(|it| it.finding.evidence_in(&checkpoint.origin)).collect();
    run.activity.iter_mut().flat_map(|it| &mut it.timeline).for_each(|row| row.is_cited = cited.contains(&row.seq));
    let later_changes = changes.as_ref().map(|changes| changes.shown_for(Some(&id)));
    request.render(
        "run.html",
        RunPage { id: &id, is_session, findings: cases.rows(first(&findings, SHOWN)), later_changes, run },
    )
}

impl RunQuery {
    async fn answer(self, engine: &Engine) -> Result<Option<Run>> {
        let (declared, own) = match self.is_session {
            true => (None, Some(session_engine(engine, &self.id).await?)),
            false => {
                let id = [("id".into(), Parameter::Text(self.id.clone()))].into();
                let declared = engine.rows::<Value>("SELECT * FROM declared_runs WHERE run_id = $id", &id);
                let (mut declared, own) = tokio::try_join!(declared, engine_of_run(engine, &self.id))?;
                (declared.pop(), own)
            }
        };
        let sql = "SELECT attributed_by AS by, min(time) AS first, max(time) AS last, count(*) AS events FROM events GROUP BY 1";
        let extents: Vec<Extent> = if let Some(own) = &own { own.rows(sql, &self.filter).await? } else { Vec::new() };
        let run =
            Run { declared, attributed: extents.iter().map(|it| (it.by.clone(), it.events)).collect(), activity: None };
        let span = extents.iter().map(|it| it.first).min().zip(extents.iter().map(|it| it.last).max());
        let Some((own, (start, end))) = own.zip(span) else { return Ok(run.declared.is_some().then_some(run)) };

        let (axis, mut parameters) = (Axis::new(start, end), self.filter.clone());
        axis.bind(&mut parameters);
        parameters.insert("at".into(), Parameter::Whole(self.at.unwrap_or(-1)));
        own.define_from_query("timeline", "SELECT * FROM timeline", &parameters).await?;
        let processes = format!("{RUN_PROCESSES} LIMIT {SHOWN}");
        let (sums, hosts, actions, processes, (timeline, paging)) = tokio::try_join!(
            own.rows::<Sum>(RUN_BYTES, &parameters),
            RunHosts::of(&own, self.host_pages),
            RunActions::of(&own),
            own.rows::<Value>(&processes, &parameters),
            self.timeline(&own, &parameters),
        )?;
        let layers = layers(axis, &sums);
        let activity = Some(Activity { first: start, last: end, layers, hosts, actions, processes, timeline, paging });
        Ok(Some(Run { activity, ..run }))
    }

    async fn timeline(
        &self,
        own: &Engine,
        parameters: &Parameters,
    ) -> tollbook_engine::Result<(Vec<TimelineRow>, Paging)> {
        let placed = format!("SELECT seq, row_number() OVER (ORDER BY position) AS place FROM ({RUN_EVENTS})");
        let sql = format!("SELECT count(*) AS total, max(CASE WHEN seq = $at THEN place END) AS place FROM ({placed})");
        let counted: Value = own.rows(&sql, parameters).await?.pop().unwrap_or_default();
        let page = counted["place"].as_u64().map_or(self.page, |place| (place as usize).div_ceil(PAGE_EVENTS));
        let paging = Paging::new(page, counted["total"].as_u64().unwrap_or(0) as usize, PAGE_EVENTS);
        let sql = format!("{RUN_EVENTS} ORDER BY position LIMIT {PAGE_EVENTS} OFFSET {}", paging.skipped);
        Ok((own.rows(&sql, parameters).await?, paging))
    }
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

/// An engine with only one session's events.
pub(super) async fn session_engine(engine: &Engine, name: &str) -> Result<Engine> {
    engine_of_session(engine, name).await?.context("that is not a session's name")
}
