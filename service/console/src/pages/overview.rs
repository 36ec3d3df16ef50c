//! The overview.

use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollbook_engine::{Engine, Parameter, Period};
use tollbook_queries::console as sql;
use tollbook_report::Coverage;
use tollbook_report::chart::{Axis, Chart, Measure, Point};

use super::attention::Attention;
use super::health::{self, Verification};
use crate::app::App;
use crate::cache::Shown;
use crate::later_changes::ShownChanges;
use crate::request::{Page, RequestContext};
use crate::traffic::{Host, TopHosts, Traffic};
use crate::window::{Window, days_of};

const SHOWN: usize = 6;

#[derive(Serialize)]
struct OverviewPage<'a> {
    attention: Attention<'a>,
    traffic: Shown<'a, &'a Value>,
    verification: Shown<'a, Verification>,
    later_changes: Option<Shown<'a, ShownChanges<'a>>>,
}

#[derive(Serialize)]
struct Summary {
    days: Value,
    coverage: Coverage,
    charts: Charts,
    runs: u64,
    uploads: Vec<Host>,
    denials: Vec<Host>,
}

#[derive(Serialize)]
struct Charts {
    request_layer: String,
    upload_layer: String,
    requests: Option<Chart>,
    uploads: Option<Chart>,
}

pub(super) async fn show(request: RequestContext) -> Page {
    let (app, window) = (&request.app, request.window(Window::WEEK)?);
    let (context, shared) = (app.page_context().await?, app.clone());
    let traffic = request.over_window(&context, window, |engine, period| summary(shared, engine, period));
    let (traffic, verification, changes, serve) =
        tokio::join!(traffic, app.verification(), app.later_changes(&context), health::serve_status(app));
    let values = OverviewPage {
        attention: Attention::of(&context.cases, context.cases.book.as_of(), serve),
        traffic: traffic.shown(|it| it),
        verification: verification.shown(health::verdict),
        later_changes: changes.as_ref().map(|changes| changes.shown_for(None)),
    };
    request.render("overview.html", values)
}

async fn summary(app: Arc<App>, engine: Arc<Engine>, period: Period) -> Result<Summary> {
    let (coverage, traffic) = tokio::try_join!(app.coverage(&engine, period), Traffic::of(&engine, period))?;
    let (charts, runs) = tokio::try_join!(charts(&traffic.engine, period, &coverage), traffic.count(sql::RUN_COUNT))?;
    let mut uploads = traffic.hosts(TopHosts { most_sent: SHOWN, most_denied: SHOWN, most_contacted: 0 }, runs).await?;
    uploads.sort_by(|a, b| b.bytes_out.unwrap_or(0.0).total_cmp(&a.bytes_out.unwrap_or(0.0)));
    let mut denials: Vec<_> = uploads.iter().filter(|it| it.denied > 0).cloned().collect();
    denials.sort_by_key(|it| std::cmp::Reverse(it.denied));
    uploads.truncate(SHOWN);
    denials.truncate(SHOWN);
    Ok(Summary { days: days_of(period), coverage, charts, runs, uploads, denials })
}

async fn charts(engine: &Engine, period: Period, coverage: &Coverage) -> Result<Charts> {
    #[derive(Deserialize)]
    struct Bucket {
        start: Timestamp,
        events: f64,
        denied: f64,
        bytes_out: Option<f64>,
    }
    let request_layer = coverage.request_layer().unwrap_or("unknown").to_owned();
    let upload_layer = coverage.upload_layer.clone().unwrap_or_else(|| request_layer.clone());
    let last = period.until.unwrap_or_default().checked_sub(SignedDuration::from_secs(1))?;
    let axis = Axis::new(period.since.unwrap_or_default(), last);
    let mut parameters = period.parameters();
    axis.bind(&mut parameters);
    parameters.insert("request_layer".into(), Parameter::Text(request_layer.clone()));
    parameters.insert("upload_layer".into(), Parameter::Text(upload_layer.clone()));
    let buckets: Vec<Bucket> = engine.rows(sql::ACTIVITY, &parameters).await?;
    let requests = buckets.iter().map(|it| Point { start: it.start, value: it.events, marked: it.denied });
    let uploads = buckets.iter().map(|it| Point { start: it.start, value: it.bytes_out.unwrap_or(0.0), marked: 0.0 });
    let (requests, uploads) = (axis.chart(Measure::Count, requests, &[]), axis.chart(Measure::Bytes, uploads, &[]));
    Ok(Charts { request_layer, upload_layer, requests, uploads })
}
