//! Tasks, and what each is granted against what it uses.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollbook_engine::{Engine, Period};
use tollbook_queries::console as sql;
use tollbook_report::NameKind;
use tollbook_report::allowlist::{Grant, Narrowing, Offer, ProposedChange};
use tollbook_schemas::Severity;

use super::first;
use crate::app::PageContext;
use crate::cache::{Cached, Shown};
use crate::finding_lists::{Cases, Row};
use crate::request::{Page, Paging, Problem, RequestContext, download};
use crate::traffic::{Host, TopHosts, Traffic, spread};
use crate::window::{Window, days_of};

const SHOWN: usize = 50;
/// The most rules of a policy, or lines of a diff, that a page shows.
const SHOWN_RULES: usize = 500;

#[derive(Serialize)]
struct TasksPage<'a> {
    tasks: Shown<'a, &'a Value>,
}

#[derive(Serialize)]
struct TaskList {
    days: Value,
    rows: Vec<TaskRow>,
    paging: Paging,
}

/// A row of `tasks.sql`.
#[derive(Deserialize, Serialize)]
struct TaskTotals {
    name: String,
    runs: u64,
    denied: u64,
    last: Option<Timestamp>,
    /// By each run.
    #[serde(skip_serializing)]
    sent: Option<Vec<f64>>,
}

#[derive(Serialize)]
struct TaskRow {
    #[serde(flatten)]
    totals: TaskTotals,
    hosts: u64,
    sent: Value,
    findings: usize,
    worst: Option<Severity>,
}

#[derive(Serialize)]
struct TaskPage<'a> {
    name: &'a str,
    traffic: Shown<'a, &'a Value>,
    narrowing: Shown<'a, Proposal<'a>>,
    findings: Vec<Row<'a>>,
    open: usize,
}

#[derive(Serialize)]
struct TaskHosts {
    days: Value,
    runs: u64,
    hosts: Vec<Host>,
    host_count: u64,
}

/// The first entries of each list in a [`Narrowing`].
#[derive(Serialize)]
struct Proposal<'a> {
    grants: &'a [Grant],
    grant_count: usize,
    summary: &'a [String],
    offers: &'a [(Offer, String)],
    changes: &'a [ProposedChange],
    change_count: usize,
    tainted: &'a [String],
    tainted_count: usize,
    is_learned: bool,
}

pub(super) async fn list(request: RequestContext) -> Page {
    let (context, page) = (request.app.page_context().await?, request.parsed("page")?.unwrap_or(1));
    let cases = context.cases.clone();
    let question = move |engine, period| task_list(cases, page, engine, period);
    let tasks = request.over_window(&context, request.window(Window::WEEK)?, question).await;
    request.render("tasks.html", TasksPage { tasks: tasks.shown(|it| it) })
}

async fn task_list(cases: Arc<Cases>, page: usize, engine: Arc<Engine>, period: Period) -> Result<TaskList> {
    #[derive(Deserialize)]
    struct HostCount {
        name: String,
        hosts: u64,
    }
    let traffic = Traffic::of(&engine, period).await?;
    traffic.define_actors("task IS NOT NULL").await?;
    let total = traffic.count("SELECT count(DISTINCT task) AS count FROM window_actors").await?;
    let paging = Paging::new(page, total as usize, SHOWN);
    let traffic = traffic.with_paging(&paging);
    let (tasks, hosts) =
        tokio::try_join!(traffic.rows::<TaskTotals>(sql::TASKS), traffic.rows::<HostCount>(sql::TASK_HOSTS))?;
    let hosts: HashMap<String, u64> = hosts.into_iter().map(|it| (it.name, it.hosts)).collect();
    let open = cases.select(|_, status| status.needs_attention());
    let row = |mut totals: TaskTotals| {
        let sent = spread(totals.sent.take().unwrap_or_default());
        let findings = || open.iter().map(|it| it.finding).filter(|it| it.task.as_ref() == Some(&totals.name));
        let (findings, worst) = (findings().count(), findings().next().map(|it| it.severity));
        TaskRow { hosts: hosts.get(&totals.name).copied().unwrap_or(0), totals, sent, findings, worst }
    };
    Ok(TaskList { days: days_of(period), rows: tasks.into_iter().map(row).collect(), paging })
}

async fn task_hosts(task: String, engine: Arc<Engine>, period: Period) -> Result<TaskHosts> {
    let traffic = Traffic::of(&engine, period).await?.with_task(Some(&task));
    traffic.define("task_runs", sql::TASK_RUNS).await?;
    let runs = traffic.count(sql::TASK_RUN_COUNT).await?;
    let traffic = traffic.of_actors("SELECT id FROM task_runs").await?;
    let hosts = traffic.hosts(TopHosts { most_contacted: SHOWN, ..TopHosts::default() }, runs).await?;
    Ok(TaskHosts { days: days_of(period), runs, host_count: hosts.first().map_or(0, |it| it.total), hosts })
}

/// The chosen days apply to its hosts alone. A rule that is judged on fewer days than `policy learn` reads can look unused.
pub(super) async fn show(request: RequestContext) -> Page {
    let (context, window) = (request.app.page_context().await?, request.window(Window::ALL)?);
    let name: String = request.required("name")?;
    request.check_name("name", NameKind::Task, &name).await?;
    let task = name.clone();
    let (traffic, narrowing) = tokio::join!(
        request.over_window(&context, window, |engine, period| task_hosts(task, engine, period)),
        narrowing(&request, &context, name.clone())
    );
    let findings = context.cases.select_cases(|it, status| status.needs_attention() && it.task.as_ref() == Some(&name));
    let narrowing = narrowing.shown(|it| Proposal {
        grants: first(&it.grants, SHOWN_RULES),
        grant_count: it.grants.len(),
        summary: &it.summary,
        offers: &it.offers,
        changes: first(&it.changes, SHOWN_RULES),
        change_count: it.changes.len(),
        tainted: first(&it.tainted, SHOWN),
        tainted_count: it.tainted.len(),
        is_learned: it.toml.is_some(),
    });
    let (findings, open) = (context.cases.case_rows(first(&findings, 5)), findings.len());
    let values = TaskPage { name: &name, traffic: traffic.shown(|it| it), narrowing, findings, open };
    request.render("task.html", values)
}

pub(super) async fn proposal(request: RequestContext) -> Page {
    request.refuse_foreign()?;
    request.log_download("proposed policy")?;
    let (context, name) = (request.app.page_context().await?, request.required::<String>("name")?);
    let narrowing = narrowing(&request, &context, name.clone()).await;
    let toml = narrowing.value().and_then(|it| it.toml.clone());
    let toml =
        toml.ok_or_else(|| Problem::new(StatusCode::CONFLICT, "There is no proposal yet. The task's page says why."))?;
    Ok(download(&name, "toml", "application/toml", toml.into()))
}

/// An offer is accepted by a field with the name of its flag.
async fn narrowing(request: &RequestContext, context: &PageContext, task: String) -> Cached<Narrowing> {
    let is_accepted = |offer: &Offer| request.field(offer.flag().trim_start_matches('-')).is_some();
    let accepted: BTreeSet<Offer> =
        [Offer::ReadAnywhere, Offer::OwnRepositories].into_iter().filter(is_accepted).collect();
    let (queries, key) = (request.app.queries.clone(), (task.clone(), accepted.clone()));
    let question = move |engine: Arc<Engine>| async move { Ok(Narrowing::of(&engine, task, accepted).await?) };
    request.app.caches.narrowings.get(key, context.version, async move { queries.run_long(question).await }).await
}
