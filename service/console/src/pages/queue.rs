//! The queue of cases, and triage.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;
use tollbook_detect::{Decision, TriageRequest};
use tollbook_engine::Period;
use tollbook_engine::findings::Standing;
use tollbook_report::questions::{FindingFilter, runs_of_person};
use tollbook_report::{NameKind, credential_of};
use tollbook_schemas::{Finding, Resolution, Severity};
use tollbook_writer::{Transaction, hidden_by};

use crate::finding_lists::Row;
use crate::request::{Page, Paging, Problem, RequestContext, redirect};

const PAGE_ROWS: usize = 50;

#[derive(Serialize)]
struct QueuePage<'a> {
    findings: &'a [Row<'a>],
    /// How many findings pass the filters.
    count: usize,
    /// How many more are in the rows, since they share a case with one of those.
    others: usize,
    /// Whether a row is one finding, and not a case.
    lists_findings: bool,
    paging: Paging,
    recorded: usize,
    as_of: u64,
    rules: BTreeSet<&'a str>,
    tasks: BTreeSet<&'a str>,
}

/// Lists a row for each case. With `case` or `suppression` in the query, lists a row for each finding of that case, or that
/// is hidden by that suppression.
pub(super) async fn list(request: RequestContext) -> Page {
    let cases = request.app.page_context().await?.cases;
    let (severity, search) = (request.parsed::<Severity>("severity")?, request.search()?);
    let since = request.parsed::<Date>("since")?.map(|day| TimeZone::UTC.to_timestamp(day.into())).transpose();
    let (task, suppression) = (request.name("task"), request.parsed::<u64>("suppression")?);
    if let Some(task) = task.filter(|task| cases.book.findings().all(|it| it.task.as_deref() != Some(task))) {
        request.check_name("task", NameKind::Task, task).await?;
    }
    let filter = FindingFilter {
        status: request.parsed("status")?.unwrap_or_default(),
        severities: severity.map(|severity| severity..=severity),
        rule: request.field("rule").map(str::to_owned),
        task: task.map(str::to_owned),
        host: None,
        actors: runs_of_named_person(&request).await?,
        period: Period {
            since: since.map_err(|cause| Problem::bad(format!("`since` is wrong: {cause}")))?,
            until: None,
        },
    };
    let hidden: Option<HashSet<&String>> =
        suppression.map(|number| hidden_by(number, &cases.book, Timestamp::now()).map(|it| &it.id).collect());
    let passes = |it: &Finding, status| {
        let (run, credential) = (cases.run_of(it), credential_of(it));
        let (person, repo) = (run.and_then(|run| run.person.as_ref()), run.and_then(|run| run.repo.as_ref()));
        let texts = [
            Some(&it.rule),
            Some(&it.summary),
            it.actor.as_ref(),
            it.task.as_ref(),
            it.host.as_ref(),
            person,
            repo,
            credential.as_ref(),
        ];
        filter.passes(it, status)
            && request.field("case").is_none_or(|case| it.case_id == case)
            && hidden.as_ref().is_none_or(|hidden| hidden.contains(&it.id))
            && search.matches(&[&it.id, &it.case_id], &texts.map(|text| text.map(String::as_str)))
    };
    let passing = cases.select(passes);
    let lists_findings = request.field("case").is_some() || suppression.is_some();
    let (listed, mut rows) = match lists_findings {
        true => (passing.len(), cases.rows(&passing)),
        false => {
            // A judgement applies to every finding of a case that needs attention, so the row shows them all, whatever the
            // filters.
            let shown: HashSet<&str> = passing.iter().map(|it| it.finding.case_id.as_str()).collect();
            let whole: Vec<Vec<Standing>> = cases.select_cases(|it, status| {
                shown.contains(it.case_id.as_str()) && (filter.status.passes(status) || status.needs_attention())
            });
            (whole.iter().map(Vec::len).sum(), cases.case_rows(&whole))
        }
    };
    if request.field("sort") == Some("newest") {
        rows.sort_by_key(|row| std::cmp::Reverse(row.last_time));
    }
    let (paging, all) = (request.paging(rows.len(), PAGE_ROWS)?, || cases.book.findings());
    let values = QueuePage {
        findings: paging.of(&rows),
        count: passing.len(),
        others: listed - passing.len(),
        lists_findings,
        paging,
        recorded: all().count(),
        as_of: cases.book.as_of(),
        rules: all().map(|it| it.rule.as_str()).chain(request.field("rule")).collect(),
        tasks: all().filter_map(|it| it.task.as_deref()).chain(task).collect(),
    };
    request.render("queue.html", values)
}

/// The ids of the runs of the person whom the query names, if it names one.
async fn runs_of_named_person(request: &RequestContext) -> Result<Option<HashSet<String>>, Problem> {
    let Some(person) = request.name("person") else { return Ok(None) };
    request.check_name("person", NameKind::Person, person).await?;
    let person = person.to_owned();
    Ok(Some(request.app.queries.run(move |engine| async move { Ok(runs_of_person(&engine, &person).await?) }).await?))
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
    let plan = request.write(judge).await?;
    let book = &request.app.page_context().await?.cases.book;
    let cases: HashSet<&String> =
        plan.records.iter().filter_map(|it| Some(&book.recorded(&it.finding)?.case_id)).collect();
    let mut outcome = vec![
        ("judged", plan.records.len().to_string()),
        ("judged_cases", cases.len().to_string()),
        ("judged_as", request.required("status")?),
    ];
    outcome.extend((!plan.skipped.is_empty()).then(|| ("skipped", plan.skipped.len().to_string())));
    Ok(redirect(request.next(), &outcome))
}
