//! Suppressions: seeing what one would hide, recording it, and lifting it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tollbook_schemas::{Finding, HostPattern, Status, Suppression};
use tollbook_writer::{
    ListedSuppression, Suppressed, SuppressionPreview, check_names, check_suppression, duplicate_of, list_suppressions,
};

use super::first;
use crate::finding_lists::Row;
use crate::request::{Page, Paging, Problem, RequestContext, redirect};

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
    duplicate_of: Option<u64>,
    hosts: BTreeSet<&'a str>,
    findings: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct SuppressionsPage<'a> {
    rows: &'a [ListedSuppression],
    active: usize,
    paging: Paging,
}

/// The fields of the form that would suppress one finding.
#[derive(Serialize)]
pub(super) struct Scope<'a> {
    rule: &'a str,
    task: Option<&'a str>,
    run: Option<&'a str>,
    host: Option<HostPattern>,
    #[serde(rename = "where")]
    detail: Option<String>,
}

impl<'a> Scope<'a> {
    /// The finding's task and host, or failing that its run or session. `None` if no suppression would hide it.
    pub(super) fn hiding(finding: &'a Finding) -> Option<Self> {
        let task = finding.task.as_deref().filter(|_| !finding.is_mixed("task"));
        let scope = |run, host, detail| Self { rule: &finding.rule, task, run, host, detail };
        let host = finding.host.as_ref().and_then(|host| host.parse().ok());
        let scopes = [
            (host.is_some() || finding.host.is_none()).then(|| scope(None, host, None)),
            finding.run_id.as_deref().map(|run| scope(Some(run), None, None)),
            finding.detail("actor").map(|session| scope(None, None, Some(format!("actor={session}")))),
        ];
        scopes
            .into_iter()
            .flatten()
            .find(|scope| scope.suppression().is_ok_and(|it| check_suppression(&it).is_ok() && it.hides(finding)))
    }

    /// A suppression with this scope, and stand-ins for the rest.
    fn suppression(&self) -> Result<Suppression, Problem> {
        Ok(Suppression {
            rule: self.rule.into(),
            task: self.task.map(str::to_owned),
            run_id: self.run.map(str::to_owned),
            host: self.host.clone(),
            details: self.detail.iter().map(|text| detail(text)).collect::<Result<_, _>>()?,
            owner: "someone".into(),
            reason: "some reason".into(),
            expires: in_days(USUAL_DAYS)?,
            by: String::new(),
        })
    }
}

pub(super) async fn preview(request: RequestContext) -> Page {
    let (cases, now) = (request.app.page_context().await?.cases, Timestamp::now());
    let checked = checked_scope(&request).await;
    let preview = checked.as_ref().ok().map(|suppression| {
        let preview = SuppressionPreview::of(std::slice::from_ref(suppression), &cases.book);
        let SuppressionPreview { hidden, critical } = &preview;
        let rows: Vec<_> = first(hidden, SHOWN).iter().map(|it| cases.book.standing(it, now)).collect();
        let judged = cases.select(|it, status| suppression.hides(it) && status != Status::Open).len();
        Effect {
            hidden: hidden.len(),
            critical: critical.len(),
            judged,
            duplicate_of: duplicate_of(suppression, &cases.book),
            hosts: preview.hosts(),
            findings: cases.rows(&rows),
        }
    });
    let refusal = checked.err().filter(|_| request.name("rule").is_some());
    let status = refusal.as_ref().map_or(StatusCode::OK, |problem| problem.status);
    let values = SuppressPage {
        days: USUAL_DAYS,
        next: request.field("next").map(|_| request.next()),
        details: request.all("where"),
        preview,
        refusal: refusal.map(|problem| problem.cause),
    };
    Ok((status, request.render("suppress.html", values)?).into_response())
}

pub(super) async fn add(request: RequestContext) -> Page {
    let text = |name| request.field(name).unwrap_or_default().to_owned();
    let expires = in_days(request.parsed("days")?.unwrap_or(USUAL_DAYS))?;
    let suppression =
        Suppression { owner: text("owner"), reason: text("reason"), expires, ..checked_scope(&request).await? };
    let written =
        request.write(move |transaction, by| transaction.suppress(&Suppression { by: by.into(), ..suppression }));
    let outcome = match written.await? {
        Suppressed::Recorded(number) => ("suppressed", number.to_string()),
        Suppressed::Duplicate(number) => ("duplicate", number.to_string()),
    };
    Ok(redirect(request.field("next").map_or("/suppressions", |_| request.next()), &[outcome]))
}

pub(super) async fn list(request: RequestContext) -> Page {
    let mut all = request.app.queries.run(|engine| async move { list_suppressions(engine.store()) }).await?;
    // Those in force by when they end, and then the others, newest first.
    all.sort_by_key(|it| (!it.is_active, it.is_active.then_some(it.suppression.expires), Reverse(it.number)));
    let (paging, active) = (request.paging(all.len(), SHOWN)?, all.iter().filter(|it| it.is_active).count());
    request.render("suppressions.html", SuppressionsPage { rows: paging.of(&all), active, paging })
}

pub(super) async fn lift(request: RequestContext) -> Page {
    let number: u64 = request.required("number")?;
    request.write(move |transaction, by| transaction.lift_suppression(number, by)).await?;
    Ok(redirect("/suppressions", &[("lifted", number.to_string())]))
}

/// A suppression with the form's scope, if that is narrow and names only what exists.
async fn checked_scope(request: &RequestContext) -> Result<Suppression, Problem> {
    let scope = Scope {
        rule: request.name("rule").ok_or_else(|| Problem::bad("`rule` must be given"))?,
        task: request.name("task"),
        run: request.name("run"),
        host: if request.name("host").is_some() { request.parsed("host")? } else { None },
        detail: None,
    };
    let details = request.all("where").iter().map(|text| detail(text)).collect::<Result<_, _>>()?;
    let suppression = Suppression { details, ..scope.suppression()? };
    check_suppression(&suppression).map_err(|cause| {
        Problem::bad(cause.to_string().replace("--task, --run, --host or --where", "a task, run, host or detail"))
    })?;
    let (app, named) = (request.app.clone(), suppression.clone());
    let names =
        request.app.queries.run(move |engine| async move { Ok(check_names(app.home(), &engine, &named).await) });
    names.await?.map_err(Problem::missing).map(|()| suppression)
}

fn detail(text: &str) -> Result<(String, String), Problem> {
    let (name, value) = text.split_once('=').ok_or_else(|| Problem::bad("a detail is written NAME=VALUE"))?;
    Ok((name.trim().into(), value.into()))
}

fn in_days(days: u16) -> Result<Timestamp, Problem> {
    Ok(Timestamp::now().checked_add(SignedDuration::from_hours(24 * i64::from(days)))?)
}
