//! The overview, and the list of runs.

use std::collections::HashMap;

use serde_json::{Value, json};
use tollbook_analyzer::detect::Standing;
use tollbook_schemas::Severity;

use super::{first, health};
use crate::console::basis::listed_cases;
use crate::console::digest::{Actor, Digest, Window, destinations};
use crate::console::visit::{Page, Paging, Visit};

const SHOWN: usize = 6;
const PAGE_RUNS: usize = 50;

pub(super) async fn overview(visit: Visit) -> Page {
    let (app, window) = (&visit.app, Window::of(&visit)?);
    let basis = app.basis().await?;
    let (digest, verification, serve) =
        tokio::join!(app.digest(&basis, window), app.verification(), health::of_serve(app));
    let open = basis.cases.select_cases(|_, status| status.needs_attention());
    let count = |severity: &Severity| {
        let has_severity = |case: &&Vec<Standing>| case.iter().any(|it| it.finding.severity == *severity);
        json!([severity, open.iter().filter(has_severity).count()])
    };
    let traffic = digest.shown(|digest| {
        let mut hosts = destinations(&digest.actors);
        hosts.sort_by(|a, b| b.bytes_out.unwrap_or(0.0).total_cmp(&a.bytes_out.unwrap_or(0.0)));
        let uploads = json!(first(&hosts, SHOWN));
        hosts.retain(|it| it.denied > 0);
        hosts.sort_by_key(|it| std::cmp::Reverse(it.denied));
        json!({
            "days": digest.days(), "coverage": digest.coverage, "charts": digest.charts, "runs": digest.actors.len(),
            "uploads": uploads, "denials": first(&hosts, SHOWN),
        })
    });
    let values = json!({
        "counts": Severity::ALL.iter().rev().map(count).collect::<Value>(), "open": open.len(),
        "recorded": basis.cases.book.findings().count(), "findings": listed_cases(first(&open, SHOWN)),
        "traffic": traffic, "verification": verification.shown(health::verdict), "serve": serve,
    });
    visit.render("overview.html", values)
}

pub(super) async fn runs(visit: Visit) -> Page {
    let (basis, page) = (visit.app.basis().await?, visit.parsed("page")?.unwrap_or(1));
    let digest = visit.app.digest(&basis, Window::of(&visit)?).await;
    // The worst open finding of each, and how many it has.
    let mut accused: HashMap<&str, (Severity, u64)> = HashMap::new();
    for Standing { finding, .. } in basis.cases.select(|_, status| status.needs_attention()) {
        if let Some(actor) = finding.actor.as_deref() {
            let (worst, count) = accused.entry(actor).or_insert((finding.severity, 0));
            (*worst, *count) = (finding.severity.max(*worst), *count + 1);
        }
    }
    let (matches, task, host) = (visit.search(), visit.field("task"), visit.field("host"));
    let is_wanted = |it: &&Actor| {
        task.is_none_or(|task| it.task.as_deref() == Some(task))
            && host.is_none_or(|host| it.contact(host).is_some())
            && matches(&[Some(&it.id), it.task.as_deref(), it.person.as_deref(), it.repo.as_deref()])
    };
    let list = |digest: &Digest| {
        let mut actors: Vec<&Actor> = digest.actors.iter().filter(is_wanted).collect();
        match visit.field("sort") {
            Some("sent") => actors.sort_by(|a, b| b.bytes_out.unwrap_or(0.0).total_cmp(&a.bytes_out.unwrap_or(0.0))),
            Some("denied") => actors.sort_by_key(|it| std::cmp::Reverse(it.denied)),
            Some("findings") => actors.sort_by_cached_key(|it| std::cmp::Reverse(accused.get(it.id.as_str()))),
            _ => {}
        }
        let paging = Paging::new(page, actors.len(), PAGE_RUNS);
        let rows: Value = paging.of(&actors).iter().map(|it| json!([it, accused.get(it.id.as_str())])).collect();
        json!({"days": digest.days(), "rows": rows, "paging": paging})
    };
    visit.render("runs.html", json!({"runs": digest.shown(list)}))
}
