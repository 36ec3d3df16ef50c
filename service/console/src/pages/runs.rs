//! The list of runs.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::{DataType, Field, Schema};
use serde::Serialize;
use serde_json::{Value, json};
use tollbook_engine::findings::Standing;
use tollbook_engine::{Engine, Period, batches};
use tollbook_queries::console as sql;
use tollbook_schemas::Severity;

use crate::cache::Shown;
use crate::finding_lists::Cases;
use crate::request::{Page, Paging, RequestContext};
use crate::traffic::Traffic;
use crate::window::{Window, days_of};

const PAGE_RUNS: usize = 50;

#[derive(Serialize)]
struct RunsPage<'a> {
    runs: Shown<'a, &'a Value>,
}

#[derive(Serialize)]
struct RunList {
    days: Value,
    /// Each row of `runs.sql`, with the worst severity and the number of its open findings.
    rows: Vec<(Value, Option<(Severity, u64)>)>,
    paging: Paging,
}

pub(super) async fn list(request: RequestContext) -> Page {
    let (context, page) = (request.app.page_context().await?, request.parsed("page")?.unwrap_or(1));
    let (asked, cases) = (request.clone(), context.cases.clone());
    let question = move |engine, period| run_list(asked, cases, page, engine, period);
    let runs = request.over_window(&context, request.window(Window::WEEK)?, question).await;
    request.render("runs.html", RunsPage { runs: runs.shown(|it| it) })
}

async fn run_list(
    request: RequestContext,
    cases: Arc<Cases>,
    page: usize,
    engine: Arc<Engine>,
    period: Period,
) -> Result<RunList> {
    let [task, host, sort] = ["task", "host", "sort"].map(|name| request.field(name));
    let traffic = Traffic::of(&engine, period).await?;
    let mut traffic = traffic.with_task(task).with_text("host", host).with_text("sort", sort);
    let mut condition = "($any_task OR task = $task)".to_owned();
    if host.is_some() {
        condition += " AND id IN (SELECT actor FROM window_contacts WHERE destination = $host)";
    }
    for (number, word) in request.search_words().iter().enumerate() {
        condition += &format!(" AND strpos(lower(concat_ws(' ', id, task, person, repo)), $word_{number}) > 0");
        traffic = traffic.with_text(&format!("word_{number}"), Some(word));
    }
    traffic.define_actors(&condition).await?;
    let total = traffic.count("SELECT count(*) AS count FROM window_actors").await?;
    let paging = Paging::new(page, total as usize, PAGE_RUNS);

    let open = open_findings(&cases);
    let weighted = open.iter().filter(|_| sort == Some("findings"));
    let weighted =
        weighted.map(|(actor, (worst, count))| json!({"actor": actor, "weight": ((*worst as u64) << 32) + count}));
    let columns = vec![Field::new("actor", DataType::Utf8View, false), Field::new("weight", DataType::Int64, false)];
    let weighted = batches::serialize(Arc::new(Schema::new(columns)), &weighted.collect::<Vec<_>>())?;
    traffic.engine.define("open_findings", weighted)?;
    let rows: Vec<Value> = traffic.with_paging(&paging).rows(sql::RUNS).await?;
    let with_findings = |run: Value| {
        let findings = run["id"].as_str().and_then(|id| open.get(id)).copied();
        (run, findings)
    };
    Ok(RunList { days: days_of(period), rows: rows.into_iter().map(with_findings).collect(), paging })
}

/// For each actor, the worst severity and the number of its open findings.
fn open_findings(cases: &Cases) -> HashMap<&str, (Severity, u64)> {
    let mut open: HashMap<&str, (Severity, u64)> = HashMap::new();
    for Standing { finding, .. } in cases.select(|_, status| status.needs_attention()) {
        if let Some(actor) = finding.actor.as_deref() {
            let (worst, count) = open.entry(actor).or_insert((finding.severity, 0));
            (*worst, *count) = (finding.severity.max(*worst), *count + 1);
        }
    }
    open
}
