//! One finding, with all that it takes to judge it.

use axum::extract::Path;
use jiff::Timestamp;
use serde_json::{Value, json};
use tollbook_analyzer::format_bytes;
use tollbook_schemas::{Finding, HostPattern};

use super::{first, records};
use crate::console::basis::listed;
use crate::console::digest::{Actor, Digest, Window, destinations, spread};
use crate::console::visit::{Page, Problem, Visit};

/// Each may be in a block of its own, which is read and hashed whole.
const PAGE_RECORDS: usize = 20;
const SHOWN: usize = 8;
/// A host that fewer peers used may be another incident's.
const USUAL_ONE_IN: u64 = 10;

pub(super) async fn show(Path(id): Path<String>, visit: Visit) -> Page {
    let (app, now) = (&visit.app, Timestamp::now());
    let basis = app.basis().await?;
    let (cases, book) = (&basis.cases, &basis.cases.book);
    let finding = book.find_lead(&id, now).map_err(Problem::missing)?;
    let (standing, case) = (book.standing(finding, now), book.case(&finding.case_id, now));
    let pending = case.iter().filter(|it| it.status.needs_attention()).count();
    let mut elsewhere = finding.evidence_by_ledger();
    let own = elsewhere
        .remove(app.home().data.read_checkpoint().map_err(anyhow::Error::from)?.origin.as_str())
        .unwrap_or_default();
    let paging = visit.paging(own.len(), PAGE_RECORDS)?;
    let seqs = paging.of(&own).to_vec();
    let shown = finding.clone();
    let evidence = app.desk.ask(move |engine| async move {
        records::read(engine.store().ledger(), &seqs, |event| shown.withhold_pieces(event))
    });
    let evidence = evidence.await?;

    let actor = finding.actor.as_deref();
    let normal = match actor.is_some() || finding.host.is_some() {
        true => {
            let window = Window::ending(Window::default().days, finding.first_time);
            app.digest(&basis, window).await.shown(|digest| normal(finding, digest))
        }
        false => Value::Null,
    };
    let is_alike =
        |it: &Finding| actor.is_some() && it.actor == finding.actor || it.host.is_some() && it.host == finding.host;
    let related = cases.select(|it, _| it.case_id != finding.case_id && is_alike(it));
    let hidden_by = book.suppressions().iter().filter(|(_, it)| it.expires > now && it.hides(finding));
    let rule = app.home().config.rules(&[]).ok().and_then(|rules| rules.get(&finding.rule).ok().cloned());
    let values = json!({
        "finding": finding, "status": standing.status, "resolution": standing.resolution, "actor": actor,
        "closed_with_case": standing.triage.filter(|it| it.finding != finding.id), "as_of": book.as_of(),
        "case": {"findings": listed(first(&case, SHOWN)), "count": case.len(), "pending": pending},
        "host_is_pattern": finding.host.as_ref().is_some_and(|host| host.parse::<HostPattern>().is_ok()),
        "details": finding.details.iter().filter(|(name, _)| *name != "actor").map(detail).collect::<Value>(),
        "rule": rule.map(|rule| json!({"description": rule.description, "next_steps": rule.next_steps})),
        "normal": normal, "elsewhere": elsewhere, "evidence": evidence, "paging": paging, "history": cases.history.get(&finding.id),
        "related": listed(first(&related, SHOWN)), "related_count": related.len(), "hidden_by": hidden_by.collect::<Vec<_>>(),
    });
    visit.render("finding.html", values)
}

/// A name, its value in words, and a size if it is one.
fn detail((name, value): (&String, &Value)) -> Value {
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
    json!([name, words(value), size])
}

/// This run beside those of its task that started before the finding did.
fn normal(finding: &Finding, digest: &Digest) -> Value {
    let is_own = |it: &Actor| Some(it.id.as_str()) == finding.actor.as_deref();
    let own = digest.actors.iter().find(|it| is_own(it));
    let earlier = digest.actors.iter().filter(|it| !is_own(it) && it.started < finding.first_time);
    let (peers, others): (Vec<&Actor>, Vec<&Actor>) = earlier.partition(|it| it.task == finding.task);
    let compare = |name: &str, is_size: bool, measure: &dyn Fn(&Actor) -> Option<f64>| {
        let peers = spread(peers.iter().filter_map(|it| measure(it)));
        json!({"name": name, "is_size": is_size, "own": own.and_then(measure), "peers": peers})
    };
    let mut measures = vec![
        compare("Sent in all", true, &|it| it.bytes_out),
        compare("Requests", false, &|it| Some(it.events as f64)),
        compare("Denied", false, &|it| Some(it.denied as f64)),
        compare("Hosts", false, &|it| Some(it.hosts as f64)),
    ];
    let host = finding.host.as_deref().map(|host| {
        measures.insert(0, compare("Sent to this host, if any", true, &|it| it.contact(host)?.bytes_out));
        let reached = |actors: &[&Actor]| actors.iter().filter(|it| it.contact(host).is_some()).count();
        json!({"peers": reached(&peers), "others": reached(&others)})
    });
    let mut usual = destinations(peers.iter().copied());
    usual.retain(|it| it.runs * USUAL_ONE_IN >= peers.len() as u64);
    json!({
        "days": digest.days(), "peers": peers.len(), "others": others.len(), "host": host, "measures": measures,
        "usual": first(&usual, SHOWN),
    })
}
