//! Whether the ledger can be trusted, and how much its sources see.

use std::time::Duration;

use anyhow::Result;
use axum::response::{IntoResponse, Redirect};
use serde_json::{Value, json};
use tollbook_analyzer::Store;
use tollbook_analyzer::detect::RuleSet;
use tollbook_ledger::verify::{self, Report};
use tollbook_ledger::{Class, SignedCheckpoint};

use super::first;
use crate::Config;
use crate::console::App;
use crate::console::digest::Window;
use crate::console::visit::{Page, Visit};

const SHOWN: usize = 20;
const SERVE_PATIENCE: Duration = Duration::from_millis(300);

pub(super) async fn show(visit: Visit) -> Page {
    let (app, window) = (&visit.app, Window::of(&visit)?);
    // A ledger that is too damaged to open is when this page matters most.
    let contents = async {
        let basis = app.basis().await?;
        let witnesses = app.home().config.witnesses.clone();
        let ledger = app.desk.ask(move |engine| async move { of_ledger(engine.store(), &witnesses) }).await?;
        let digest = app.digest(&basis, window).await;
        anyhow::Ok((ledger, digest.shown(|digest| json!({"days": digest.days(), "coverage": digest.coverage}))))
    };
    let (contents, verification, serve) = tokio::join!(contents, app.verification(), of_serve(app));
    let mut values = json!({"verification": verification.shown(verdict), "serve": serve});
    values["deliveries"] = json!(crate::delivery::standings(app.home()));
    values["rules"] = of_rules(&app.home().config, !serve.is_null());
    match contents {
        Ok(contents) => (values["ledger"], values["traffic"]) = contents,
        Err(cause) => values["unreadable"] = json!(format!("{cause:#}")),
    }
    visit.render("health.html", values)
}

pub(super) async fn verify_again(visit: Visit) -> Page {
    visit.app.memory.verification.forget();
    Ok(Redirect::to("/health").into_response())
}

pub(super) fn verdict(report: &Report) -> Value {
    json!({
        "verdict": report.verdict, "headline": report.headline(), "remarks": report.remarks(), "blocks": report.blocks,
        "events": report.events, "snapshot_files": report.snapshot_files,
        "damage": first(&report.damage, SHOWN).iter().map(ToString::to_string).collect::<Vec<_>>(),
    })
}

/// Null if no `serve` answers.
pub(super) async fn of_serve(app: &App) -> Value {
    let home = app.home().clone();
    let status = tokio::time::timeout(SERVE_PATIENCE, tokio::task::spawn_blocking(move || home.status())).await;
    if let Ok(Ok(Ok(status))) = status { json!(status) } else { Value::Null }
}

fn of_rules(config: &Config, is_served: bool) -> Value {
    match if is_served { config.rules_of_serve() } else { config.rules(&[]) } {
        Ok(RuleSet { rules, broken, overrides }) => {
            let overrides =
                overrides.iter().map(|it| json!({"text": it.to_string(), "alters_a_rule": it.alters_a_rule()}));
            json!({"count": rules.len(), "broken": broken, "overrides": overrides.collect::<Value>()})
        }
        Err(cause) => json!({"count": 0, "broken": [format!("{cause:#}")], "overrides": []}),
    }
}

fn of_ledger(store: &Store, witnesses: &[tollbook_witness::Witness]) -> Result<Value> {
    let ledger = store.ledger();
    let mut cosigned = verify::read_cosigned(ledger.dir());
    cosigned.retain(|it| ledger.tree().root_at(it.size) == Some(it.root));
    let witness = |witness: &tollbook_witness::Witness| {
        let cosignature = |it: &SignedCheckpoint| Some((it.size, it.note().cosigned_at(&witness.key)?));
        json!({"name": witness.key.name(), "newest": cosigned.iter().filter_map(cosignature).max()})
    };
    let files = store.manifest().map_or(&[][..], |(_, manifest)| &manifest.files);
    let covered = files.iter().map(|file| file.last_block).max();
    let tail = ledger.blocks_of(Class::Events).map(|block| block.header()).filter(|it| Some(it.number()) > covered);
    Ok(json!({
        "origin": ledger.origin(), "key": ledger.keys().first(), "rotations": ledger.keys().rotations().count(),
        "blocks": ledger.checkpoint().size, "records": ledger.record_count(), "checkpoint": ledger.checkpoint().to_string(),
        "sealed": ledger.blocks().last().map(|block| block.header().time()),
        "files": files.len(), "unsnapshotted": tail.map(|it| it.seqs().end - it.seqs().start).sum::<u64>(),
        "removals": ledger.orders().len(), "last_removal": ledger.orders().last().map(|order| order.time),
        "policy": store.policies()?.pop().map(|it| json!({"version": it.version.version, "by": it.version.by, "since": it.version.since})),
        "witnesses": witnesses.iter().map(witness).collect::<Value>(),
    }))
}
