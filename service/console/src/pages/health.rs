//! Whether the ledger can be trusted, and how much its sources see.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::response::{IntoResponse, Redirect};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tollbook_detect::RuleSet;
use tollbook_engine::{Engine, Store};
use tollbook_ledger::verify::{self, Report, Verdict};
use tollbook_ledger::{Class, SignedCheckpoint, VerifierKey};
use tollbook_notify::DeliveryStatus;
use tollbook_report::Coverage;
use tollbook_sources::Status;
use tollbook_writer::Settings;

use super::first;
use crate::app::App;
use crate::cache::Shown;
use crate::later_changes::ShownChanges;
use crate::request::{Page, RequestContext};
use crate::window::{Window, days_of};

const SHOWN: usize = 20;
const STATUS_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Serialize)]
struct HealthPage<'a> {
    verification: Shown<'a, Verification>,
    later_changes: Option<Shown<'a, ShownChanges<'a>>>,
    serve: Option<Status>,
    deliveries: Vec<DeliveryStatus>,
    rules: Rules,
    ledger: Option<&'a LedgerFacts>,
    traffic: Option<Shown<'a, &'a Value>>,
    /// Why `ledger` and `traffic` are missing.
    unreadable: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Verification {
    verdict: Verdict,
    headline: String,
    remarks: Vec<String>,
    blocks: u64,
    events: u64,
    snapshot_files: u64,
    damage: Vec<String>,
}

#[derive(Serialize)]
struct Traffic {
    days: Value,
    coverage: Coverage,
}

#[derive(Serialize)]
struct Rules {
    count: usize,
    broken: Vec<String>,
    overrides: Vec<RuleOverride>,
}

#[derive(Serialize)]
struct RuleOverride {
    text: String,
    alters_a_rule: bool,
}

#[derive(Serialize)]
struct LedgerFacts {
    origin: String,
    key: VerifierKey,
    rotations: usize,
    blocks: u64,
    records: u64,
    checkpoint: String,
    sealed: Timestamp,
    files: usize,
    unsnapshotted: u64,
    removals: usize,
    last_removal: Option<Timestamp>,
    policy: Option<PolicyFacts>,
    witnesses: Vec<WitnessFacts>,
}

#[derive(Serialize)]
struct PolicyFacts {
    version: u64,
    by: String,
    since: Timestamp,
}

#[derive(Serialize)]
struct WitnessFacts {
    name: String,
    /// The size that it last cosigned, and when.
    newest: Option<(u64, Timestamp)>,
}

pub(super) async fn show(request: RequestContext) -> Page {
    let (app, window) = (&request.app, request.window(Window::WEEK)?);
    // This page matters most when the ledger is too damaged to open, so it must render then too.
    let contents = async {
        let context = app.page_context().await?;
        let witnesses = app.home().settings.witnesses.clone();
        let ledger = app.queries.run(move |engine| async move { ledger_facts(engine.store(), &witnesses) }).await?;
        let app = app.clone();
        let question = move |engine: Arc<Engine>, period| async move {
            Ok(Traffic { days: days_of(period), coverage: app.coverage(&engine, period).await? })
        };
        let (traffic, changes) =
            tokio::join!(request.over_window(&context, window, question), request.app.later_changes(&context));
        anyhow::Ok((ledger, traffic, changes))
    };
    let (contents, verification, serve) = tokio::join!(contents, app.verification(), serve_status(app));
    let (ledger, traffic) = contents.as_ref().ok().map(|(ledger, traffic, _)| (ledger, traffic)).unzip();
    let changes = contents.as_ref().ok().and_then(|(.., changes)| changes.as_ref());
    let values = HealthPage {
        verification: verification.shown(verdict),
        later_changes: changes.map(|changes| changes.shown_for(None)),
        rules: rule_facts(&app.home().settings, serve.is_some()),
        serve,
        deliveries: app.options.notify.delivery_statuses(&app.home().data),
        ledger,
        traffic: traffic.map(|traffic| traffic.shown(|it| it)),
        unreadable: contents.as_ref().err().map(|cause| format!("{cause:#}")),
    };
    request.render("health.html", values)
}

pub(super) async fn verify_again(request: RequestContext) -> Page {
    request.app.caches.verification.forget();
    request.app.caches.later_changes.forget();
    Ok(Redirect::to("/health").into_response())
}

pub(super) fn verdict(report: &Report) -> Verification {
    let Report { verdict, blocks, events, snapshot_files, .. } = *report;
    let damage = first(&report.damage, SHOWN).iter().map(ToString::to_string).collect();
    Verification {
        verdict,
        headline: report.headline(),
        remarks: report.remarks(),
        blocks,
        events,
        snapshot_files,
        damage,
    }
}

/// `None` if no `serve` answers.
pub(super) async fn serve_status(app: &App) -> Option<Status> {
    let home = app.home().clone();
    let status = tokio::time::timeout(STATUS_TIMEOUT, tokio::task::spawn_blocking(move || home.status())).await;
    status.ok()?.ok()?.ok()?
}

fn rule_facts(settings: &Settings, is_served: bool) -> Rules {
    let rules = if is_served { settings.rules_of_serve() } else { settings.rules(&[]) };
    let RuleSet { rules, broken, overrides } =
        rules.unwrap_or_else(|cause| RuleSet { broken: vec![format!("{cause:#}")], ..RuleSet::default() });
    let overrides = overrides.iter().map(|it| RuleOverride { text: it.to_string(), alters_a_rule: it.alters_a_rule() });
    Rules { count: rules.len(), broken, overrides: overrides.collect() }
}

fn ledger_facts(store: &Store, witnesses: &[tollbook_witness::Witness]) -> Result<LedgerFacts> {
    let ledger = store.ledger();
    let mut cosigned = verify::read_cosigned(ledger.dir());
    cosigned.retain(|it| ledger.tree().root_at(it.size).is_ok_and(|root| root == Some(it.root)));
    let witness = |witness: &tollbook_witness::Witness| {
        let cosignature = |it: &SignedCheckpoint| Some((it.size, it.note().cosigned_at(&witness.key)?));
        WitnessFacts { name: witness.key.name().into(), newest: cosigned.iter().filter_map(cosignature).max() }
    };
    let files = store.manifest().map_or(&[][..], |(_, manifest)| &manifest.files);
    let covered = files.iter().map(|file| file.last_block).max();
    let tail = ledger.blocks_in(covered.map_or(0, |last| last + 1)..u64::MAX, Some(Class::Events));
    let tail =
        tail.map(|block| block.map(|it| if ledger.is_pruned(&it) { 0 } else { it.header().seqs().count() as u64 }));
    let policy = store.policies()?.pop().map(|it| it.version);
    Ok(LedgerFacts {
        origin: ledger.origin().into(),
        key: ledger.keys().first().clone(),
        rotations: ledger.keys().rotations().count(),
        blocks: ledger.checkpoint().size,
        records: ledger.record_count(),
        checkpoint: ledger.checkpoint().to_string(),
        sealed: ledger.last_block().header().time(),
        files: files.len(),
        unsnapshotted: tail.sum::<Result<_, _>>()?,
        removals: ledger.orders().len(),
        last_removal: ledger.orders().last().map(|order| order.time),
        policy: policy.map(|it| PolicyFacts { version: it.version, by: it.by, since: it.since }),
        witnesses: witnesses.iter().map(witness).collect(),
    })
}
