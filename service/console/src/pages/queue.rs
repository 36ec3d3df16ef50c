//! The queue of cases, and triage.

use std::collections::{BTreeSet, HashSet};

use axum::response::{IntoResponse, Redirect};
use serde::Serialize;
use tollbook_detect::{Decision, TriageRequest};
use tollbook_engine::findings::Standing;
use tollbook_schemas::{Finding, Resolution, Severity, Status};
use tollbook_writer::Transaction;

use crate::finding_lists::{Row, listed, listed_cases};
use crate::request::{Page, Paging, Problem, RequestContext};

const PAGE_ROWS: usize = 50;

#[derive(Serialize)]
struct QueuePage<'a> {
    findings: &'a [Row<'a>],
    /// The number of findings in all the rows.
    count: usize,
    paging: Paging,
    recorded: usize,
    as_of: u64,
    rules: BTreeSet<&'a str>,
    tasks: BTreeSet<&'a str>,
}

/// Lists a row for each case. With `case` in the query, lists a row for each finding of that case.
pub(super) async fn list(request: RequestContext) -> Page {
    let cases = request.app.page_context().await?.cases;
    let any_status = request.field("status") == Some("any");
    let wanted: Option<Status> = if any_status { None } else { request.parsed("status")? };
    let (severity, matches) = (request.parsed::<Severity>("severity")?, request.search());
    let since: Option<jiff::civil::Date> = request.parsed("since")?;
    let has_status = |status: Status| any_status || wanted.map_or(status.needs_attention(), |wanted| wanted == status);
    let passes = |it: &Finding, status| {
        let texts = [&it.id, &it.case_id, &it.rule, &it.summary].map(|text| Some(text.as_str()));
        has_status(status)
            && severity.is_none_or(|severity| it.severity == severity)
            && since.is_none_or(|since| jiff::tz::TimeZone::UTC.to_datetime(it.last_time).date() >= since)
            && request.field("rule").is_none_or(|rule| it.rule == rule)
            && request.field("task").is_none_or(|task| it.task.as_deref() == Some(task))
            && request.field("case").is_none_or(|case| it.case_id == case)
            && matches(&[texts, [it.actor.as_deref(), it.task.as_deref(), it.host.as_deref(), None]].concat())
    };
    let passing = cases.select(passes);
    let (count, mut rows) = match request.field("case") {
        Some(_) => (passing.len(), listed(&passing)),
        None => {
            // A judgement applies to every finding of a case that needs attention, so the row shows them all, whatever the
            // filters.
            let shown: HashSet<&str> = passing.iter().map(|it| it.finding.case_id.as_str()).collect();
            let whole: Vec<Vec<Standing>> = cases.select_cases(|it, status| {
                shown.contains(it.case_id.as_str()) && (has_status(status) || status.needs_attention())
            });
            (whole.iter().map(Vec::len).sum(), listed_cases(&whole))
        }
    };
    if request.field("sort") == Some("newest") {
        rows.sort_by_key(|row| std::cmp::Reverse(row.last_time));
    }
    let (paging, all) = (request.paging(rows.len(), PAGE_ROWS)?, || cases.book.findings());
    let values = QueuePage {
        findings: paging.of(&rows),
        count,
        paging,
        recorded: all().count(),
        as_of: cases.book.as_of(),
        rules: all().map(|it| it.rule.as_str()).chain(request.field("rule")).collect(),
        tasks: all().filter_map(|it| it.task.as_deref()).chain(request.field("task")).collect(),
    };
    request.render("queue.html", values)
}

pub(super) async fn triage(request: RequestContext) -> Page {
    let decision = match request.field("status") {
        Some("acknowledged") => Some(Decision::Acknowledge),
        Some("confirmed") => Some(Decision::Confirm),
        Some("closed") => Some(Decision::Close(Resolution::Resolved)),
        Some("harmless") => Some(Decision::Close(Resolution::Harmless)),
        Some("open") => Some(Decision::Reopen),
        _ => None,
    };
    let ids = request.all("id");
    let Some(decision) = decision.filter(|_| !ids.is_empty()) else {
        return Err(Problem::bad("Choose at least one finding, to acknowledge, confirm, close or reopen."));
    };
    let note = request.field("note").map(|note| note.replace("\r\n", "\n"));
    let shown = |field: &String| {
        let parsed = field.split_once(' ').and_then(|(id, as_of)| Some((id.to_owned(), as_of.parse().ok()?)));
        parsed.ok_or_else(|| Problem::bad("That page is out of date. Load it again."))
    };
    let shown = request.all("shown").iter().map(shown).collect::<Result<_, _>>()?;
    let judge = move |transaction: &mut Transaction, by: &str| {
        transaction.triage(TriageRequest { ids, shown, decision, note, by: by.into() })
    };
    let (plan, next) = (request.write(judge).await?, request.next());
    let next = match plan.skipped.len() {
        0 => next.to_owned(),
        count => format!("{next}{}skipped={count}", if next.contains('?') { '&' } else { '?' }),
    };
    Ok(Redirect::to(&next).into_response())
}
