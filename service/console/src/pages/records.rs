//! Records as the ledger has them: one event's page, and evidence files.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tollbook_engine::Parameter;
use tollbook_evidence::Subject;
use tollbook_ledger::Ledger;
use tollbook_query::prove;
use tollbook_report::NameKind;
use tollbook_schemas::{Event, Record};
use tollbook_writer::events_where;

use super::run::session_engine;
use crate::cache::Shown;
use crate::later_changes::ShownChanges;
use crate::request::{Page, Problem, RequestContext, download};
use crate::window::{Window, bounded};

/// An event, with its fields as they were sealed.
#[derive(Serialize)]
pub(super) struct ShownEvent {
    seq: u64,
    /// Whether the record was removed, or is not an event.
    is_gone: bool,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Serialize)]
struct EventPage<'a> {
    event: &'a ShownEvent,
    row: Option<Attribution>,
    fields: Vec<(&'a String, String)>,
    later_changes: Option<Shown<'a, ShownChanges<'a>>>,
}

/// What the tables add to an event.
#[derive(Deserialize, Serialize)]
struct Attribution {
    actor: Option<String>,
    run_id: Option<String>,
    phase: Option<String>,
    attributed_by: Option<String>,
    received: Option<Timestamp>,
}

/// Reads the events, and applies `edit` to each.
pub(super) fn read(ledger: &Ledger, seqs: &[u64], edit: impl Fn(&mut Event)) -> Result<Vec<ShownEvent>> {
    let mut events = Vec::new();
    let number = |seq: &u64| ledger.block_with(*seq).ok()?.map(|block| block.header().number());
    for together in seqs.chunk_by(|a, b| number(a) == number(b)) {
        let body = ledger.block_with(together[0])?.map(|block| ledger.read(&block)).transpose()?.unwrap_or_default();
        for seq in together {
            let record = body.records().find(|record| record.seq == *seq);
            let mut event = record.as_ref().map(|record| record.parse::<Event>(Event::TYPE)).transpose()?.flatten();
            event.iter_mut().for_each(&edit);
            let fields: Option<_> = serde_json::from_value(serde_json::to_value(event)?)?;
            events.push(ShownEvent { seq: *seq, is_gone: fields.is_none(), fields: fields.unwrap_or_default() });
        }
    }
    Ok(events)
}

pub(super) async fn show(request: RequestContext) -> Page {
    let seq = request.required::<i64>("seq")?.max(0);
    let found = request.app.queries.run(move |engine| async move {
        let event = read(engine.store().ledger(), &[seq.unsigned_abs()], |_| {})?.remove(0);
        let Some(time) = event.fields.get("time").and_then(Value::as_str) else { return Ok(None) };
        let day = Window { days: Some(1), until: None }.ending(time.parse()?).period(&engine).await?;
        let day = bounded(&engine, day).await?;
        let sql = "SELECT actor, run_id, phase, attributed_by, received FROM traffic WHERE seq = $seq";
        let row: Option<Attribution> = day.rows(sql, &[("seq".into(), Parameter::Whole(seq))].into()).await?.pop();
        Ok(Some((event, row)))
    });
    let missing = || Problem::missing(format!("Record {seq} is not an event, or has been erased or pruned."));
    let (event, row) = found.await?.ok_or_else(missing)?;
    let fields = event.fields.iter().filter(|(name, value)| !value.is_null() && *name != "secrets");
    let fields = fields.map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
    let changes = request.app.later_changes(&request.app.page_context().await?).await;
    // An event that is left out of the tables has no actor, so any change may be the cause.
    let actor = row.as_ref().and_then(|row| row.actor.clone());
    let later_changes = changes.as_ref().map(|changes| changes.shown_for(actor.as_deref()));
    request.render("event.html", EventPage { event: &event, row, fields: fields.collect(), later_changes })
}

pub(super) async fn evidence(request: RequestContext) -> Page {
    request.refuse_foreign()?;
    request.log_download("evidence")?;
    let app = &request.app;
    let (name, subject) = if let Some(id) = request.field("finding") {
        let cases = app.page_context().await?.cases;
        let id = &cases.book.find(id).map_err(Problem::missing)?.1.id;
        (format!("finding-{id}"), Subject::Finding(id.clone()))
    } else if let Some(seq) = request.parsed::<u64>("seq")? {
        (format!("record-{seq}"), Subject::Seq([seq.min(u64::MAX - 1)].into_iter().collect()))
    } else if let Some(session) = request.field("session") {
        let name = session.to_owned();
        let seqs = app.queries.run(move |engine| async move {
            let seqs = events_where(&session_engine(&engine, &name).await?, "true", &Default::default()).await?;
            anyhow::ensure!(!seqs.is_empty(), "no event belongs to that session");
            Ok(seqs)
        });
        (format!("session-{session}"), Subject::Seq(seqs.await.map_err(Problem::missing)?))
    } else {
        let id: String = request.required("run")?;
        request.check_name("run", NameKind::Run, &id).await?;
        (id.clone(), Subject::Run(id))
    };
    let (home, held) = (app.home().clone(), app.options.anchors.checkpoints.iter().map(|(_, it)| it.clone()));
    let held = held.filter(|checkpoint| home.reaches(checkpoint)).collect();
    let file = app.queries.run(move |_| async move {
        let mut file = Vec::new();
        prove(&home, subject, held).await?.write(&mut file).map(|_| file)
    });
    let file = file.await.map_err(|cause| Problem::bad(format!("{cause:#}")))?;
    Ok(download(&name, "evidence.json", "application/json", file))
}
