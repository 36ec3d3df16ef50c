//! Tasks, and what each is granted against what it uses.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tollbook_report::allowlist::{Grant, Narrowing, Selection};
use tollbook_schemas::Severity;

use super::first;
use crate::app::PageContext;
use crate::cache::{Cached, Shown};
use crate::finding_lists::{Row, listed_cases};
use crate::request::{Page, Paging, Problem, RequestContext, download};
use crate::traffic_summary::{Actor, Destination, Window, destinations, spread};

const SHOWN: usize = 50;
/// The most rules of a policy, or lines of a diff, that a page shows.
const SHOWN_RULES: usize = 500;

#[derive(Serialize)]
struct TasksPage<'a> {
    tasks: Shown<'a, TaskList<'a>>,
}

#[derive(Serialize)]
struct TaskList<'a> {
    days: Value,
    rows: Vec<TaskRow<'a>>,
    paging: Paging,
}

#[derive(Serialize)]
struct TaskRow<'a> {
    name: &'a str,
    runs: usize,
    hosts: usize,
    denied: u64,
    sent: Value,
    last: Option<Timestamp>,
    findings: usize,
    worst: Option<Severity>,
}

#[derive(Serialize)]
struct TaskPage<'a> {
    name: &'a str,
    traffic: Shown<'a, Traffic<'a>>,
    narrowing: Shown<'a, Proposal<'a>>,
    findings: Vec<Row<'a>>,
    open: usize,
}

#[derive(Serialize)]
struct Traffic<'a> {
    days: Value,
    runs: usize,
    hosts: Vec<Destination<'a>>,
    host_count: usize,
}

/// The first entries of each list in a [`Narrowing`].
#[derive(Serialize)]
struct Proposal<'a> {
    grants: &'a [Grant],
    grant_count: usize,
    summary: &'a [String],
    changes: &'a [(&'static str, String)],
    change_count: usize,
    tainted: &'a [String],
    tainted_count: usize,
    is_learned: bool,
}

pub(super) async fn list(request: RequestContext) -> Page {
    let (context, page) = (request.app.page_context().await?, request.parsed("page")?.unwrap_or(1));
    let traffic_summary = request.app.traffic_summary(&context, request.window()?).await;
    let open = context.cases.select(|_, status| status.needs_attention());
    let tasks = traffic_summary.shown(|traffic_summary| {
        let mut by_task: BTreeMap<&str, Vec<&Actor>> = BTreeMap::new();
        for (task, actor) in traffic_summary.actors.iter().filter_map(|actor| Some((actor.task.as_deref()?, actor))) {
            by_task.entry(task).or_default().push(actor);
        }
        let mut tasks: Vec<_> = by_task.into_iter().collect();
        tasks.sort_by_key(|(_, runs)| std::cmp::Reverse(runs.len()));
        let paging = Paging::new(page, tasks.len(), SHOWN);
        let rows = paging.of(&tasks).iter().map(|(name, runs)| {
            let findings = || open.iter().map(|it| it.finding).filter(|it| it.task.as_deref() == Some(name));
            TaskRow {
                name,
                runs: runs.len(),
                hosts: destinations(runs.iter().copied()).len(),
                denied: runs.iter().map(|it| it.denied).sum(),
                sent: spread(runs.iter().filter_map(|it| it.bytes_out)),
                last: runs.first().map(|it| it.started),
                findings: findings().count(),
                worst: findings().next().map(|it| it.severity),
            }
        });
        TaskList { days: traffic_summary.days(), rows: rows.collect(), paging }
    });
    request.render("tasks.html", TasksPage { tasks })
}

pub(super) async fn show(request: RequestContext) -> Page {
    let (context, window, name) =
        (request.app.page_context().await?, request.window()?, request.required::<String>("name")?);
    let (traffic_summary, narrowing) = tokio::join!(
        request.app.traffic_summary(&context, window),
        narrowing(&request, &context, name.clone(), window)
    );
    let findings = context.cases.select_cases(|it, status| status.needs_attention() && it.task.as_ref() == Some(&name));
    let traffic = traffic_summary.shown(|traffic_summary| {
        let runs: Vec<&Actor> = traffic_summary.actors.iter().filter(|it| it.task.as_ref() == Some(&name)).collect();
        let hosts = destinations(runs.iter().copied());
        Traffic {
            days: traffic_summary.days(),
            runs: runs.len(),
            hosts: first(&hosts, SHOWN).to_vec(),
            host_count: hosts.len(),
        }
    });
    let narrowing = narrowing.shown(|it| Proposal {
        grants: first(&it.grants, SHOWN_RULES),
        grant_count: it.grants.len(),
        summary: &it.summary,
        changes: first(&it.changes, SHOWN_RULES),
        change_count: it.changes.len(),
        tainted: first(&it.tainted, SHOWN),
        tainted_count: it.tainted.len(),
        is_learned: it.toml.is_some(),
    });
    let (findings, open) = (listed_cases(first(&findings, 5)), findings.len());
    let values = TaskPage { name: &name, traffic, narrowing, findings, open };
    request.render("task.html", values)
}

pub(super) async fn proposal(request: RequestContext) -> Page {
    request.refuse_foreign()?;
    let (context, name) = (request.app.page_context().await?, request.required::<String>("name")?);
    let narrowing = narrowing(&request, &context, name.clone(), request.window()?).await;
    let toml = narrowing.value().and_then(|it| it.toml.clone());
    let toml =
        toml.ok_or_else(|| Problem::new(StatusCode::CONFLICT, "There is no proposal yet. The task's page says why."))?;
    Ok(download(&name, "toml", "application/toml", toml.into()))
}

async fn narrowing(request: &RequestContext, context: &PageContext, name: String, window: Window) -> Cached<Narrowing> {
    let (queries, task) = (request.app.queries.clone(), Some(name.clone()));
    let work = async move {
        let question = move |engine: std::sync::Arc<tollbook_engine::Engine>| async move {
            Ok(Narrowing::of(&engine, &Selection { period: window.period(&engine).await?, task }).await?)
        };
        queries.run(question).await
    };
    request.app.caches.narrowings.get((name, window), context.everything, work).await
}
