//! What changed since yesterday, or since another time.

use jiff::Timestamp;
use serde::Serialize;
use tollbook_engine::{Period, relative_time};
use tollbook_report::questions::{Changes, FindingChanges};

use super::first;
use crate::finding_lists::Row;
use crate::request::{Page, Problem, RequestContext};

const SHOWN: usize = 50;

#[derive(Serialize)]
struct ChangesPage<'a> {
    #[serde(flatten)]
    changes: Changes,
    new_cases: Cases<'a>,
    continued_cases: Cases<'a>,
}

#[derive(Serialize)]
struct Cases<'a> {
    total: usize,
    rows: Vec<Row<'a>>,
}

pub(super) async fn show(request: RequestContext) -> Page {
    let asked = Period { since: time_in(&request, "since")?, until: time_in(&request, "until")? };
    if asked.since.is_some_and(|since| since >= asked.until.unwrap_or_else(Timestamp::now)) {
        return Err(Problem::bad("The period must start before it ends, and not in the future."));
    }
    let changes =
        request.app.queries.run(move |engine| async move { Ok(Changes::of(&engine, asked, SHOWN).await?) }).await?;
    let context = request.app.page_context().await?;
    let of_findings = FindingChanges { recorded: &context.cases.book, period: changes.period() };
    let new = context.cases.select_cases(|it, _| of_findings.is_new(it));
    let continued = context.cases.select_cases(|it, _| of_findings.has_continued(it));
    let [new_cases, continued_cases] =
        [new, continued].map(|cases| Cases { total: cases.len(), rows: context.cases.case_rows(first(&cases, SHOWN)) });
    request.render("changes.html", ChangesPage { changes, new_cases, continued_cases })
}

fn time_in(request: &RequestContext, name: &str) -> Result<Option<Timestamp>, Problem> {
    let time = request.field(name).map(|text| relative_time(text.trim(), -1));
    time.transpose().map_err(|cause| Problem::bad(format!("`{name}` is wrong: {cause}")))
}
