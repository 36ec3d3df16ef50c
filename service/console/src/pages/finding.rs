//! One finding, with all that it takes to judge it.

use std::collections::BTreeMap;

use axum::extract::Path;
use futures::future::OptionFuture;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tollbook_report::story::calls_behind;
use tollbook_report::{Briefing, Briefings};
use tollbook_schemas::{Finding, Resolution, Status, Suppression, Triage};
use tollbook_text::format_bytes;

use super::records::{self, ShownEvent};
use super::reopened::Reopened;
use super::suppress::Scope;
use super::{first, peers};
use crate::cache::Shown;
use crate::finding_lists::Row;
use crate::later_changes::ShownChanges;
use crate::request::{Page, Paging, Problem, RequestContext};
use crate::window::Window;

/// Few, since each record may be in a different block, which must be read and hashed whole.
const PAGE_RECORDS: usize = 20;
const SHOWN: usize = 8;

#[derive(Serialize)]
struct FindingPage<'a> {
    finding: &'a Finding,
    status: Status,
    resolution: Option<Resolution>,
    actor: Option<&'a str>,
    briefing: Briefing,
    /// The judgement of another finding that closed this one too.
    closed_with_case: Option<&'a Triage>,
    as_of: u64,
    later_changes: Option<Shown<'a, ShownChanges<'a>>>,
    case: Case<'a>,
    suppress_scope: Option<Scope<'a>>,
    details: Vec<Detail<'a>>,
    rule: Option<RuleText<'a>>,
    normal: Option<Shown<'a, &'a Value>>,
    /// Its evidence in other ledgers, by origin.
    elsewhere: BTreeMap<&'a str, Vec<u64>>,
    evidence: Vec<ShownEvent>,
    /// The tool calls that caused the evidence.
    calls: Vec<ShownEvent>,
    paging: Paging,
    history: Option<&'a Vec<(Timestamp, Triage)>>,
    reopened: Option<Reopened>,
    related: Vec<Row<'a>>,
    related_count: usize,
    hidden_by: Vec<(&'a u64, &'a Suppression)>,
}

#[derive(Serialize)]
struct Case<'a> {
    findings: Vec<Row<'a>>,
    count: usize,
    pending: usize,
}

#[derive(Serialize)]
struct RuleText<'a> {
    description: &'a str,
    attack: &'a [String],
}

/// A name, its value in words, and a size if it is one.
type Detail<'a> = (&'a str, String, Option<String>);

pub(super) async fn show(Path(id): Path<String>, request: RequestContext) -> Page {
    let (app, now) = (&request.app, Timestamp::now());
    let context = app.page_context().await?;
    let (cases, book) = (&context.cases, &context.cases.book);
    let finding = book.find_lead(&id, now).map_err(Problem::missing)?;
    let (standing, case) = (book.standing(finding, now), book.case(&finding.case_id, now));
    let pending = case.iter().filter(|it| it.status.needs_attention()).count();
    let mut elsewhere = finding.evidence_by_ledger();
    let own = elsewhere
        .remove(app.home().data.read_checkpoint().map_err(anyhow::Error::from)?.origin.as_str())
        .unwrap_or_default();
    let paging = request.paging(own.len(), PAGE_RECORDS)?;
    let seqs = paging.of(&own).to_vec();
    let (shown, rules) = (finding.clone(), app.home().settings.readable_rules()?);
    let rule = rules.get(&finding.rule).ok().cloned();
    let evidence = app.queries.run(move |engine| async move {
        let read = |seqs: &[u64]| records::read(engine.store().ledger(), seqs, |event| shown.withhold_pieces(event));
        let calls = calls_behind(&engine, &shown).await?;
        let briefing = Briefings::load(engine.store(), [&shown], &rules, None)?.of(&shown);
        Ok((read(&seqs)?, read(first(&calls, SHOWN))?, briefing))
    });
    let (actor, compared) = (finding.actor.as_deref(), finding.clone());
    let normal = (actor.is_some() || finding.host.is_some()).then(|| {
        let question = |engine, period| peers::compare(compared, engine, period);
        request.over_window(&context, Window::WEEK.ending(finding.first_time), question)
    });
    let (evidence, normal, changes) = tokio::join!(evidence, OptionFuture::from(normal), app.later_changes(&context));
    let (evidence, calls, briefing) = evidence?;

    let is_alike =
        |it: &Finding| actor.is_some() && it.actor == finding.actor || it.host.is_some() && it.host == finding.host;
    let related = cases.select(|it, _| it.case_id != finding.case_id && is_alike(it));
    let hidden_by = book.suppressions().iter().filter(|(_, it)| it.expires > now && it.hides(finding));
    let values = FindingPage {
        finding,
        status: standing.status,
        resolution: standing.resolution,
        actor,
        briefing,
        closed_with_case: standing.triage.filter(|it| it.finding != finding.id),
        as_of: book.as_of(),
        later_changes: changes.as_ref().zip(actor).map(|(changes, actor)| changes.shown_for(Some(actor))),
        case: Case { findings: cases.rows(first(&case, SHOWN)), count: case.len(), pending },
        suppress_scope: Scope::hiding(finding),
        details: finding.details.iter().filter(|(name, _)| *name != "actor").map(detail).collect(),
        rule: rule.as_ref().map(|rule| RuleText { description: &rule.description, attack: &rule.attack }),
        normal: normal.as_ref().map(|normal| normal.shown(|it| it)),
        elsewhere,
        evidence,
        calls,
        paging,
        history: cases.history.get(&finding.id),
        reopened: Reopened::of(app, cases, standing).await?,
        related: cases.rows(first(&related, SHOWN)),
        related_count: related.len(),
        hidden_by: hidden_by.collect(),
    };
    request.render("finding.html", values)
}

fn detail<'a>((name, value): (&'a String, &Value)) -> Detail<'a> {
    fn words(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
            Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(", "),
            Value::Null => "unknown".into(),
            other => other.to_string(),
        }
    }
    let size = value.as_f64().filter(|bytes| name.contains("bytes") && *bytes >= 1000.0).map(format_bytes);
    (name, words(value), size)
}
