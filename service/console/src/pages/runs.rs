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
use tollbook_report::HostFilter;
use tollbook_report::NameKind;
use tollbook_schemas::Severity;

use crate::cache::Shown;
use crate::finding_lists::Cases;
use crate::request::{Page, Paging, RequestContext};
use crate::search::Search;
use crate::traffic::Traffic;
use crate::window::{Window, days_of};

const PAGE_RUNS: usize = 50;

#[derive(Serialize)]
struct RunsPage<'a> {
    runs: Shown<'a, &'a Value>,
    is_all_history: bool,
}

#[derive(Serialize)]
struct RunList {
    days: Value,
    /// Each row of `runs.sql`, with the worst severity and the number of its open findings.
    rows: Vec<(Value, Option<(Severity, u64)>)>,
    paging: Paging,
}

/// Which runs the query asks for.
struct Filter {
    /// Columns of `actors.sql`, and the values that they must have.
    columns: Vec<(&'static str, String)>,
    host: Option<HostFilter>,
    search: Search,
    sort: Option<String>,
    page: usize,
}

pub(super) async fn list(request: RequestContext) -> Page {
    for (field, kind) in [("task", NameKind::Task), ("person", NameKind::Person)] {
        if let Some(name) = request.name(field) {
            request.check_name(field, kind, name).await?;
        }
    }
    let column = |name| Some((name, request.name(name)?.to_owned()));
    let filter = Filter {
        columns: ["task", "person", "repo"].into_iter().filter_map(column).collect(),
        host: if request.name("host").is_some() { request.parsed("host")? } else { None },
        search: request.search()?,
        sort: request.field("sort").map(str::to_owned),
        page: request.parsed("page")?.unwrap_or(1),
    };
    // Whoever asks for a host wants to know whether it was ever reached.
    let window = request.window(if filter.host.is_some() { Window::ALL } else { Window::WEEK })?;
    let context = request.app.page_context().await?;
    let cases = context.cases.clone();
    let runs = request.over_window(&context, window, |engine, period| run_list(filter, cases, engine, period)).await;
    request.render("runs.html", RunsPage { runs: runs.shown(|it| it), is_all_history: window == Window::ALL })
}

impl Filter {
    /// A condition on the rows of `actors.sql`, and `traffic` with its parameters.
    fn condition(&self, mut traffic: Traffic) -> (String, Traffic) {
        let mut condition = "true".to_owned();
        for (column, value) in &self.columns {
            condition += &format!(" AND {column} = ${column}");
            traffic = traffic.with_text(column, Some(value));
        }
        if let Some(filter @ HostFilter { host, port, .. }) = &self.host {
            let contacts = filter.contacts();
            let has_port = port.map_or(String::new(), |port| format!(" WHERE dst_port = {port}"));
            condition += &format!(" AND id IN (SELECT actor FROM ({contacts}){has_port})");
            traffic = traffic.with_text("host", Some(host));
        }
        for (number, pattern) in self.search.patterns().enumerate() {
            condition += &format!(" AND regexp_like(concat_ws(' ', id, task, person, repo), $word_{number})");
            traffic = traffic.with_text(&format!("word_{number}"), Some(pattern));
        }
        (condition, traffic)
    }
}

async fn run_list(filter: Filter, cases: Arc<Cases>, engine: Arc<Engine>, period: Period) -> Result<RunList> {
    let sort = filter.sort.as_deref();
    let (condition, traffic) = filter.condition(Traffic::of(&engine, period).await?.with_text("sort", sort));
    traffic.define_actors(&condition).await?;
    let total = traffic.count("SELECT count(*) AS count FROM window_actors").await?;
    let paging = Paging::new(filter.page, total as usize, PAGE_RUNS);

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
