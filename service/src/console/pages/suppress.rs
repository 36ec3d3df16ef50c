//! Suppressions: seeing what one would hide, recording it, and lifting it.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Redirect};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tollbook_analyzer::detect::Casebook;
use tollbook_schemas::{Finding, Severity, Status, Suppression};

use super::first;
use crate::check_suppression;
use crate::console::basis::listed;
use crate::console::visit::{Page, Problem, Visit};

const SHOWN: usize = 50;
const USUAL_DAYS: u16 = 30;

/// What a suppression would do to the recorded findings.
pub struct Preview<'b> {
    /// Those that are open now.
    pub hidden: Vec<&'b Finding>,
    /// Those in its scope that it cannot hide.
    pub critical: Vec<&'b Finding>,
}

impl<'b> Preview<'b> {
    pub fn of(suppression: &Suppression, book: &'b Casebook) -> Self {
        let (covered, now) = (book.findings().filter(|it| suppression.covers(it)), Timestamp::now());
        let (critical, mut hidden): (Vec<_>, Vec<_>) = covered.partition(|it| it.severity == Severity::Critical);
        hidden.retain(|it| book.status(it, now) == Status::Open);
        Self { hidden, critical }
    }

    /// The hosts of the findings that it would hide.
    pub fn hosts(&self) -> BTreeSet<&'b str> {
        self.hidden.iter().filter_map(|it| it.host.as_deref()).collect()
    }
}

pub(super) async fn preview(visit: Visit) -> Page {
    let (cases, now) = (visit.app.basis().await?.cases, Timestamp::now());
    // Only the scope is judged here. The owner and the reason come with the next form.
    let scoped = |it| Suppression { owner: "someone".into(), reason: "some reason".into(), ..it };
    let checked = asked(&visit).map(scoped).and_then(|it| match check_suppression(&it) {
        Ok(()) => Ok(it),
        Err(cause) => Err(Problem::bad(
            cause.to_string().replace("--task, --run, --host or --where", "a task, run, host or detail"),
        )),
    });
    let mut values =
        json!({"days": USUAL_DAYS, "next": visit.field("next").map(|_| visit.next()), "details": visit.all("where")});
    match checked {
        Ok(suppression) => {
            let preview = Preview::of(&suppression, &cases.book);
            let Preview { hidden, critical } = &preview;
            let rows: Vec<_> = first(hidden, SHOWN).iter().map(|it| cases.book.standing(it, now)).collect();
            let judged = cases.select(|it, status| suppression.hides(it) && status != Status::Open).len();
            values["preview"] = json!({"hidden": hidden.len(), "critical": critical.len(), "judged": judged,
                "hosts": preview.hosts(), "findings": listed(&rows)});
        }
        Err(problem) => values["refusal"] = json!(problem.cause),
    }
    visit.render("suppress.html", values)
}

pub(super) async fn add(visit: Visit) -> Page {
    let (suppression, cases) = (asked(&visit)?, visit.app.basis().await?.cases);
    if !cases.book.findings().any(|finding| finding.rule == suppression.rule) {
        visit.app.home().config.rules(&[])?.get(&suppression.rule).map_err(|cause| Problem::bad(cause.to_string()))?;
    }
    visit.write(move |session, by| session.suppress(&Suppression { by: by.into(), ..suppression })).await?;
    Ok(Redirect::to(visit.field("next").map_or("/suppressions", |_| visit.next())).into_response())
}

pub(super) async fn list(visit: Visit) -> Page {
    let (cases, now) = (visit.app.basis().await?.cases, Timestamp::now());
    let mut all: Vec<_> = cases.book.suppressions().iter().collect();
    all.sort_by_key(|(_, it)| (it.expires <= now, it.expires));
    let paging = visit.paging(all.len(), SHOWN)?;
    let hidden = cases.select(|_, status| status == Status::Suppressed);
    let row = |(number, it): &(&u64, &Suppression)| {
        let is_active = it.expires > now;
        let hides = hidden.iter().filter(|hidden| is_active && it.hides(hidden.finding)).count();
        json!({"number": number, "it": it, "is_active": is_active, "hides": hides})
    };
    visit.render(
        "suppressions.html",
        json!({"rows": paging.of(&all).iter().map(row).collect::<Value>(), "paging": paging}),
    )
}

pub(super) async fn lift(visit: Visit) -> Page {
    let number = visit.required("number")?;
    visit.write(move |session, by| session.lift_suppression(number, by)).await?;
    Ok(Redirect::to("/suppressions").into_response())
}

fn asked(visit: &Visit) -> Result<Suppression, Problem> {
    let text = |name| visit.field(name).map(str::to_owned);
    let detail = |text: String| match text.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => Err(Problem::bad("a detail is written NAME=VALUE")),
    };
    let days: u16 = visit.parsed("days")?.unwrap_or(USUAL_DAYS);
    Ok(Suppression {
        rule: visit.required("rule")?,
        task: text("task"),
        run_id: text("run"),
        host: visit.parsed("host")?,
        details: visit.all("where").into_iter().map(detail).collect::<Result<_, _>>()?,
        owner: text("owner").unwrap_or_default(),
        reason: text("reason").unwrap_or_default(),
        expires: Timestamp::now().checked_add(SignedDuration::from_hours(24 * i64::from(days)))?,
        by: String::new(),
    })
}
