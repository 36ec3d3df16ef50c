//! The overview, and the list of runs.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;
use tollbook_engine::findings::Standing;
use tollbook_report::Coverage;
use tollbook_schemas::Severity;

use super::first;
use super::health::{self, Verification};
use crate::cache::Shown;
use crate::finding_lists::{Row, listed_cases};
use crate::request::{Page, Paging, RequestContext};
use crate::traffic_summary::{Actor, Charts, Destination, TrafficSummary, destinations};

const SHOWN: usize = 6;
const PAGE_RUNS: usize = 50;

#[derive(Serialize)]
struct OverviewPage<'a> {
    /// How many open cases have each severity.
    counts: Vec<(Severity, usize)>,
    open: usize,
    recorded: usize,
    findings: Vec<Row<'a>>,
    traffic: Shown<'a, Traffic<'a>>,
    verification: Shown<'a, Verification>,
    serve: Option<tollbook_sources::Status>,
}

#[derive(Serialize)]
struct Traffic<'a> {
    days: Value,
    coverage: &'a Coverage,
    charts: &'a Charts,
    runs: usize,
    uploads: Vec<Destination<'a>>,
    denials: Vec<Destination<'a>>,
}

#[derive(Serialize)]
struct RunsPage<'a> {
    runs: Shown<'a, RunList<'a>>,
}

#[derive(Serialize)]
struct RunList<'a> {
    days: Value,
    /// Each run, with the worst severity and the number of its open findings.
    rows: Vec<(&'a Actor, Option<(Severity, u64)>)>,
    paging: Paging,
}

pub(super) async fn overview(request: RequestContext) -> Page {
    let (app, window) = (&request.app, request.window()?);
    let context = app.page_context().await?;
    let (traffic_summary, verification, serve) =
        tokio::join!(app.traffic_summary(&context, window), app.verification(), health::serve_status(app));
    let open = context.cases.select_cases(|_, status| status.needs_attention());
    let count = |severity: &Severity| {
        let has_severity = |case: &&Vec<Standing>| case.iter().any(|it| it.finding.severity == *severity);
        (*severity, open.iter().filter(has_severity).count())
    };
    let traffic = traffic_summary.shown(|traffic_summary| {
        let mut uploads = destinations(&traffic_summary.actors);
        uploads.sort_by(|a, b| b.bytes_out.unwrap_or(0.0).total_cmp(&a.bytes_out.unwrap_or(0.0)));
        let mut denials: Vec<_> = uploads.iter().filter(|it| it.denied > 0).cloned().collect();
        denials.sort_by_key(|it| std::cmp::Reverse(it.denied));
        uploads.truncate(SHOWN);
        denials.truncate(SHOWN);
        let TrafficSummary { coverage, charts, actors, .. } = traffic_summary;
        Traffic { days: traffic_summary.days(), coverage, charts, runs: actors.len(), uploads, denials }
    });
    let values = OverviewPage {
        counts: Severity::ALL.iter().rev().map(count).collect(),
        open: open.len(),
        recorded: context.cases.book.findings().count(),
        findings: listed_cases(first(&open, SHOWN)),
        traffic,
        verification: verification.shown(health::verdict),
        serve,
    };
    request.render("overview.html", values)
}

pub(super) async fn runs(request: RequestContext) -> Page {
    let (context, page) = (request.app.page_context().await?, request.parsed("page")?.unwrap_or(1));
    let traffic_summary = request.app.traffic_summary(&context, request.window()?).await;
    // For each run, the worst severity and the number of its open findings.
    let mut open_findings: HashMap<&str, (Severity, u64)> = HashMap::new();
    for Standing { finding, .. } in context.cases.select(|_, status| status.needs_attention()) {
        if let Some(actor) = finding.actor.as_deref() {
            let (worst, count) = open_findings.entry(actor).or_insert((finding.severity, 0));
            (*worst, *count) = (finding.severity.max(*worst), *count + 1);
        }
    }
    let (matches, task, host) = (request.search(), request.field("task"), request.field("host"));
    let is_wanted = |it: &&Actor| {
        task.is_none_or(|task| it.task.as_deref() == Some(task))
            && host.is_none_or(|host| it.contact(host).is_some())
            && matches(&[Some(&it.id), it.task.as_deref(), it.person.as_deref(), it.repo.as_deref()])
    };
    let runs = traffic_summary.shown(|traffic_summary| {
        let mut actors: Vec<&Actor> = traffic_summary.actors.iter().filter(is_wanted).collect();
        match request.field("sort") {
            Some("sent") => actors.sort_by(|a, b| b.bytes_out.unwrap_or(0.0).total_cmp(&a.bytes_out.unwrap_or(0.0))),
            Some("denied") => actors.sort_by_key(|it| std::cmp::Reverse(it.denied)),
            Some("findings") => actors.sort_by_cached_key(|it| std::cmp::Reverse(open_findings.get(it.id.as_str()))),
            _ => {}
        }
        let paging = Paging::new(page, actors.len(), PAGE_RUNS);
        let rows = paging.of(&actors).iter().map(|it| (*it, open_findings.get(it.id.as_str()).copied())).collect();
        RunList { days: traffic_summary.days(), rows, paging }
    });
    request.render("runs.html", RunsPage { runs })
}
