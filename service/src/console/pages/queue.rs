//! The findings queue, and triage.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Redirect};
use serde_json::json;
use tollbook_schemas::{Severity, Status};

use crate::console::basis::{actor_of, listed};
use crate::console::visit::{Page, Problem, Visit};

const PAGE_FINDINGS: usize = 50;

pub(super) async fn list(visit: Visit) -> Page {
    let cases = visit.app.basis().await?.cases;
    let any_status = visit.field("status") == Some("any");
    let wanted: Option<Status> = if any_status { None } else { visit.parsed("status")? };
    let (severity, matches) = (visit.parsed::<Severity>("severity")?, visit.search());
    let since: Option<jiff::civil::Date> = visit.parsed("since")?;
    let mut findings = cases.select(|it, status| {
        (any_status || wanted.map_or(status.needs_attention(), |wanted| wanted == status))
            && severity.is_none_or(|severity| it.severity == severity)
            && since.is_none_or(|since| jiff::tz::TimeZone::UTC.to_datetime(it.last_time).date() >= since)
            && visit.field("rule").is_none_or(|rule| it.rule == rule)
            && visit.field("task").is_none_or(|task| it.task.as_deref() == Some(task))
            && matches(&[
                Some(&it.id),
                Some(&it.rule),
                Some(&it.summary),
                actor_of(it),
                it.task.as_deref(),
                it.host.as_deref(),
            ])
    });
    if visit.field("sort") == Some("newest") {
        findings.sort_by_key(|(finding, _)| std::cmp::Reverse(finding.last_time));
    }
    let (paging, all) = (visit.paging(findings.len(), PAGE_FINDINGS)?, || cases.book.findings());
    let values = json!({
        "findings": listed(paging.of(&findings)), "paging": paging, "recorded": all().count(),
        "rules": all().map(|it| it.rule.as_str()).chain(visit.field("rule")).collect::<BTreeSet<_>>(),
        "tasks": all().filter_map(|it| it.task.as_deref()).chain(visit.field("task")).collect::<BTreeSet<_>>(),
    });
    visit.render("queue.html", values)
}

pub(super) async fn triage(visit: Visit) -> Page {
    let (ids, status) = (visit.all("id"), visit.required::<Status>("status")?);
    if ids.is_empty() || status == Status::Suppressed {
        return Err(Problem::bad("Choose at least one finding, to acknowledge, confirm, close or reopen."));
    }
    let note = visit.field("note").map(|note| note.replace("\r\n", "\n"));
    let shown = |field: &String| match field.split(' ').collect::<Vec<_>>()[..] {
        [id, count, severity] => Some((id.to_owned(), (count.parse().ok()?, severity.parse().ok()?))),
        _ => None,
    };
    let shown = visit.all("shown").iter().filter_map(shown).collect();
    visit.write(move |session, by| session.triage(&ids, &shown, status, note.as_deref(), by)).await?;
    Ok(Redirect::to(visit.next()).into_response())
}
