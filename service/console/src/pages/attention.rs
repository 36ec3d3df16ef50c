//! What needs attention: the top of the overview, which an open page fetches again every few seconds.

use std::cmp::Reverse;

use serde::Serialize;
use tollbook_engine::findings::{Standing, is_pressing};
use tollbook_schemas::{Severity, Status};

use super::health;
use crate::finding_lists::{Cases, Row};
use crate::request::{Page, RequestContext};

const SHOWN: usize = 6;
/// How many critical or confirmed cases are listed beyond those.
const SHOWN_PRESSING: usize = 14;

#[derive(Serialize)]
pub(super) struct Attention<'a> {
    tiles: Vec<Tile>,
    open: usize,
    unjudged: usize,
    /// The first `seq` that the page did not show when it was opened, and how many cases have an unjudged finding from then on.
    since: u64,
    arrived: usize,
    recorded: usize,
    findings: Vec<Row<'a>>,
    serve: Option<tollbook_sources::Status>,
}

/// The findings of one severity that need attention, and the cases that they are in.
#[derive(Serialize)]
struct Tile {
    severity: Severity,
    findings: usize,
    cases: usize,
}

#[derive(Serialize)]
struct AttentionPage<'a> {
    attention: Attention<'a>,
}

impl<'a> Attention<'a> {
    /// Lists first the cases that arrived at `since` or later, then the other unjudged ones, each in the queue's order. A
    /// critical or confirmed case is not crowded out.
    pub(super) fn of(cases: &'a Cases, since: u64, serve: Option<tollbook_sources::Status>) -> Self {
        let is_unjudged = |case: &[Standing]| case.iter().any(|it| it.status == Status::Open);
        let has_arrived = |case: &[Standing]| {
            case.iter().any(|it| it.status == Status::Open && cases.book.has_grown_since(&it.finding.id, since))
        };
        let mut open = cases.select_cases(|_, status| status.needs_attention());
        open.sort_by_cached_key(|case| Reverse((has_arrived(case), is_unjudged(case))));
        let tile = |&severity: &Severity| {
            let counts = open.iter().map(|case| case.iter().filter(|it| it.finding.severity == severity).count());
            Tile { severity, findings: counts.clone().sum(), cases: counts.filter(|count| *count > 0).count() }
        };
        let pressing = open.iter().skip(SHOWN).filter(|case| case.iter().any(|it| is_pressing(it.finding, it.status)));
        let shown: Vec<_> = open.iter().take(SHOWN).chain(pressing.take(SHOWN_PRESSING)).cloned().collect();
        Self {
            tiles: Severity::ALL.iter().rev().map(tile).collect(),
            open: open.len(),
            unjudged: open.iter().filter(|case| is_unjudged(case)).count(),
            since,
            arrived: open.iter().filter(|case| has_arrived(case)).count(),
            recorded: cases.book.findings().count(),
            findings: cases.case_rows(&shown),
            serve,
        }
    }
}

pub(super) async fn show(request: RequestContext) -> Page {
    let (context, serve) = tokio::join!(request.app.page_context(), health::serve_status(&request.app));
    let cases = context?.cases;
    let attention = Attention::of(&cases, request.required("since")?, serve);
    request.render("attention.html", AttentionPage { attention })
}
