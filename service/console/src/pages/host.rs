//! Everything about one host.

use std::sync::Arc;

use axum::extract::Path;
use serde::Serialize;
use serde_json::Value;
use tollbook_engine::Engine;
use tollbook_report::HostFilter;
use tollbook_report::questions::{HostFindings, HostProfile};

use super::first;
use crate::cache::Shown;
use crate::finding_lists::Row;
use crate::request::{Page, Problem, RequestContext};
use crate::window::Window;

const SHOWN: usize = 25;

#[derive(Serialize)]
struct HostPage<'a> {
    host: &'a str,
    is_pattern: bool,
    is_address: bool,
    findings: Vec<Row<'a>>,
    finding_count: usize,
    /// A [`HostProfile`].
    profile: Shown<'a, &'a Value>,
}

pub(super) async fn show(Path(typed): Path<String>, request: RequestContext) -> Page {
    let host: HostFilter = typed.parse().map_err(Problem::bad)?;
    let (context, asked) = (request.app.page_context().await?, host.clone());
    let question = |engine: Arc<Engine>, _| async move { Ok(HostProfile::of(&engine, &asked, SHOWN).await?) };
    let profile = request.over_window(&context, Window::ALL, question).await;
    let asked = host.clone();
    let about_host =
        request.app.queries.run(move |engine| async move { Ok(HostFindings::of(&engine, &asked).await?) }).await?;
    let findings = context.cases.select(|it, _| about_host.has(it));
    let page = HostPage {
        host: &host.host,
        is_pattern: host.is_pattern,
        is_address: host.is_address(),
        findings: context.cases.rows(first(&findings, SHOWN)),
        finding_count: findings.len(),
        profile: profile.shown(|it| it),
    };
    request.render("host.html", page)
}
