//! Suppressions: seeing what one would hide, recording it, and lifting it.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Redirect};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tollbook_schemas::{Status, Suppression};
use tollbook_writer::{SuppressionPreview, check_suppression};

use super::first;
use crate::finding_lists::{Row, listed};
use crate::request::{Page, Paging, Problem, RequestContext};

const SHOWN: usize = 50;
const USUAL_DAYS: u16 = 30;

#[derive(Serialize)]
struct SuppressPage<'a> {
    days: u16,
    next: Option<&'a str>,
    details: Vec<String>,
    preview: Option<Effect<'a>>,
    /// Why there is no preview.
    refusal: Option<String>,
}

/// How many findings a suppression would hide, and how many in its scope it would not change.
#[derive(Serialize)]
struct Effect<'a> {
    hidden: usize,
    critical: usize,
    judged: usize,
    hosts: BTreeSet<&'a str>,
    findings: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct SuppressionsPage<'a> {
    rows: Vec<SuppressionRow<'a>>,
    paging: Paging,
}

#[derive(Serialize)]
struct SuppressionRow<'a> {
    number: u64,
    it: &'a Suppression,
    is_active: bool,
    hides: usize,
}

pub(super) async fn preview(request: RequestContext) -> Page {
    let (cases, now) = (request.app.page_context().await?.cases, Timestamp::now());
    // Check only the scope here. The owner and the reason come with the next form.
    let scoped = |it| Suppression { owner: "someone".into(), reason: "some reason".into(), ..it };
    let checked = from_form(&request).map(scoped).and_then(|it| match check_suppression(&it) {
        Ok(()) => Ok(it),
        Err(cause) => Err(Problem::bad(
            cause.to_string().replace("--task, --run, --host or --where", "a task, run, host or detail"),
        )),
    });
    let preview = checked.as_ref().ok().map(|suppression| {
        let preview = SuppressionPreview::of(suppression, &cases.book);
        let SuppressionPreview { hidden, critical } = &preview;
        let rows: Vec<_> = first(hidden, SHOWN).iter().map(|it| cases.book.standing(it, now)).collect();
        let judged = cases.select(|it, status| suppression.hides(it) && status != Status::Open).len();
        Effect {
            hidden: hidden.len(),
            critical: critical.len(),
            judged,
            hosts: preview.hosts(),
            findings: listed(&rows),
        }
    });
    let (next, refusal) = (request.field("next").map(|_| request.next()), checked.err().map(|problem| problem.cause));
    let values = SuppressPage { days: USUAL_DAYS, next, details: request.all("where"), preview, refusal };
    request.render("suppress.html", values)
}

pub(super) async fn add(request: RequestContext) -> Page {
    let (suppression, cases) = (from_form(&request)?, request.app.page_context().await?.cases);
    if !cases.book.findings().any(|finding| finding.rule == suppression.rule) {
        request
            .app
            .home()
            .settings
            .rules(&[])?
            .get(&suppression.rule)
            .map_err(|cause| Problem::bad(cause.to_string()))?;
    }
    request.write(move |transaction, by| transaction.suppress(&Suppression { by: by.into(), ..suppression })).await?;
    Ok(Redirect::to(request.field("next").map_or("/suppressions", |_| request.next())).into_response())
}

pub(super) async fn list(request: RequestContext) -> Page {
    let (cases, now) = (request.app.page_context().await?.cases, Timestamp::now());
    let mut all: Vec<_> = cases.book.suppressions().iter().collect();
    all.sort_by_key(|(_, it)| (it.expires <= now, it.expires));
    let paging = request.paging(all.len(), SHOWN)?;
    let hidden = cases.select(|_, status| status == Status::Suppressed);
    let rows = paging.of(&all).iter().map(|&(&number, it)| {
        let is_active = it.expires > now;
        let hides = hidden.iter().filter(|hidden| is_active && it.hides(hidden.finding)).count();
        SuppressionRow { number, it, is_active, hides }
    });
    request.render("suppressions.html", SuppressionsPage { rows: rows.collect(), paging })
}

pub(super) async fn lift(request: RequestContext) -> Page {
    let number = request.required("number")?;
    request.write(move |transaction, by| transaction.lift_suppression(number, by)).await?;
    Ok(Redirect::to("/suppressions").into_response())
}

fn from_form(request: &RequestContext) -> Result<Suppression, Problem> {
    let text = |name| request.field(name).map(str::to_owned);
    let detail = |text: String| match text.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => Err(Problem::bad("a detail is written NAME=VALUE")),
    };
    let days: u16 = request.parsed("days")?.unwrap_or(USUAL_DAYS);
    Ok(Suppression {
        rule: request.required("rule")?,
        task: text("task"),
        run_id: text("run"),
        host: request.parsed("host")?,
        details: request.all("where").into_iter().map(detail).collect::<Result<_, _>>()?,
        owner: text("owner").unwrap_or_default(),
        reason: text("reason").unwrap_or_default(),
        expires: Timestamp::now().checked_add(SignedDuration::from_hours(24 * i64::from(days)))?,
        by: String::new(),
    })
}
