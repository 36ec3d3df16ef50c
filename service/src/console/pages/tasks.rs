//! Tasks, and what each is granted against what it uses.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tollbook_analyzer::allowlist::{Narrowing, Selection};

use super::first;
use crate::console::basis::{Basis, listed_cases};
use crate::console::digest::{Actor, Digest, Window, destinations, spread};
use crate::console::kept::Answer;
use crate::console::visit::{Page, Paging, Problem, Visit, download};

const SHOWN: usize = 50;
/// Of a policy's rules, and of the lines of a diff.
const SHOWN_RULES: usize = 500;

pub(super) async fn list(visit: Visit) -> Page {
    let (basis, page) = (visit.app.basis().await?, visit.parsed("page")?.unwrap_or(1));
    let digest = visit.app.digest(&basis, Window::of(&visit)?).await;
    let open = basis.cases.select(|_, status| status.needs_attention());
    let row = |(task, runs): &(&str, Vec<&Actor>)| {
        let findings = || open.iter().map(|it| it.finding).filter(|it| it.task.as_deref() == Some(task));
        json!({
            "name": task, "runs": runs.len(), "hosts": destinations(runs.iter().copied()).len(),
            "denied": runs.iter().map(|it| it.denied).sum::<u64>(), "sent": spread(runs.iter().filter_map(|it| it.bytes_out)),
            "last": runs.first().map(|it| it.started), "findings": findings().count(), "worst": findings().next().map(|it| it.severity),
        })
    };
    let list = |digest: &Digest| {
        let mut by_task: BTreeMap<&str, Vec<&Actor>> = BTreeMap::new();
        for (task, actor) in digest.actors.iter().filter_map(|actor| Some((actor.task.as_deref()?, actor))) {
            by_task.entry(task).or_default().push(actor);
        }
        let mut tasks: Vec<_> = by_task.into_iter().collect();
        tasks.sort_by_key(|(_, runs)| std::cmp::Reverse(runs.len()));
        let paging = Paging::new(page, tasks.len(), SHOWN);
        json!({"days": digest.days(), "rows": paging.of(&tasks).iter().map(row).collect::<Value>(), "paging": paging})
    };
    visit.render("tasks.html", json!({"tasks": digest.shown(list)}))
}

pub(super) async fn show(visit: Visit) -> Page {
    let (basis, window, name) = (visit.app.basis().await?, Window::of(&visit)?, visit.required::<String>("name")?);
    let (digest, narrowing) =
        tokio::join!(visit.app.digest(&basis, window), narrowing(&visit, &basis, name.clone(), window));
    let findings = basis.cases.select_cases(|it, status| status.needs_attention() && it.task.as_ref() == Some(&name));
    let traffic = digest.shown(|digest| {
        let runs: Vec<&Actor> = digest.actors.iter().filter(|it| it.task.as_ref() == Some(&name)).collect();
        let hosts = destinations(runs.iter().copied());
        json!({"days": digest.days(), "runs": runs.len(), "hosts": first(&hosts, SHOWN), "host_count": hosts.len()})
    });
    let narrowing = narrowing.shown(|it| {
        json!({
            "grants": first(&it.grants, SHOWN_RULES), "grant_count": it.grants.len(), "summary": it.summary,
            "changes": first(&it.changes, SHOWN_RULES), "change_count": it.changes.len(),
            "tainted": first(&it.tainted, SHOWN), "tainted_count": it.tainted.len(), "is_learned": it.toml.is_some(),
        })
    });
    let values = json!({
        "name": name, "traffic": traffic, "narrowing": narrowing, "findings": listed_cases(first(&findings, 5)), "open": findings.len(),
    });
    visit.render("task.html", values)
}

pub(super) async fn proposal(visit: Visit) -> Page {
    visit.refuse_foreign()?;
    let (basis, name) = (visit.app.basis().await?, visit.required::<String>("name")?);
    let narrowing = narrowing(&visit, &basis, name.clone(), Window::of(&visit)?).await;
    let toml = narrowing.value().and_then(|it| it.toml.clone());
    let toml =
        toml.ok_or_else(|| Problem::new(StatusCode::CONFLICT, "There is no proposal yet. The task's page says why."))?;
    Ok(download(&name, "toml", "application/toml", toml.into()))
}

async fn narrowing(visit: &Visit, basis: &Basis, name: String, window: Window) -> Answer<Narrowing> {
    let (desk, task) = (visit.app.desk.clone(), Some(name.clone()));
    let work = async move {
        let question = move |engine: std::sync::Arc<tollbook_analyzer::Engine>| async move {
            Ok(Narrowing::of(&engine, &Selection { period: window.period(&engine).await?, task }).await?)
        };
        desk.ask(question).await
    };
    visit.app.memory.narrowings.get((name, window), basis.everything, work).await
}
