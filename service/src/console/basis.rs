//! What every page starts from, and what the console remembers between pages.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tollbook_analyzer::Store;
use tollbook_analyzer::allowlist::Narrowing;
use tollbook_analyzer::detect::{Casebook, Standing, by_case, urgency};
use tollbook_ledger::verify::{Report, Verdict};
use tollbook_ledger::{Class, StoredBlock};
use tollbook_schemas::{Finding, Record, Resolution, Severity, Status, Triage};

use super::App;
use super::digest::{Digest, Window};
use super::kept::{Answer, Kept, Stamp};
use crate::Silent;
use crate::locked;

/// Tampering does not announce itself, so a verdict grows old by the clock.
const VERIFY_EVERY_SECONDS: u64 = 600;

#[derive(Default)]
pub(super) struct Memory {
    cases: Mutex<Option<(Stamp, Arc<Cases>)>>,
    digests: Kept<Window, Digest>,
    pub verification: Kept<(), Report>,
    pub narrowings: Kept<(String, Window), Narrowing>,
    pub schema: Kept<(), Value>,
}

pub(super) struct Basis {
    pub cases: Arc<Cases>,
    /// Of the events and the runs.
    pub traffic: Stamp,
    pub everything: Stamp,
}

pub(super) struct Cases {
    pub book: Casebook,
    /// Every judgement of each finding, oldest first, with when it was sealed.
    pub history: HashMap<String, Vec<(Timestamp, Triage)>>,
}

impl Memory {
    pub(super) fn has_seen_damage(&self) -> bool {
        self.verification.any(|report| report.verdict == Verdict::Damaged)
    }
}

impl App {
    pub(super) async fn basis(self: &Arc<Self>) -> Result<Basis> {
        let app = self.clone();
        let question = move |engine: Arc<tollbook_analyzer::Engine>| async move {
            let ledger = engine.store().ledger();
            let stamp = |version| Stamp { version, removals: ledger.orders().len() };
            let newest = |class| ledger.blocks_of(class).next_back().map_or(0, |it: &StoredBlock| it.header().number());
            let notes = stamp(newest(Class::Notes));
            let known = locked(&app.memory.cases).clone().filter(|(known, _)| *known == notes);
            let cases = match known {
                Some((_, cases)) => cases,
                None => Arc::new(Cases::read(engine.store())?),
            };
            *locked(&app.memory.cases) = Some((notes, cases.clone()));
            let traffic = stamp(newest(Class::Events).max(newest(Class::Runs)));
            Ok(Basis { cases, traffic, everything: stamp(ledger.record_count()) })
        };
        self.desk.ask(question).await
    }

    pub(super) async fn digest(&self, basis: &Basis, window: Window) -> Answer<Digest> {
        let desk = self.desk.clone();
        let work = async move { desk.ask(move |engine| async move { Digest::of(&engine, window).await }).await };
        self.memory.digests.get(window, basis.traffic, work).await
    }

    pub(super) async fn verification(&self) -> Answer<Report> {
        let (data, review) = (self.home().data.clone(), self.options.review.clone());
        let work = async move {
            let (sender, report) = tokio::sync::oneshot::channel();
            // A thread of its own, since a priority cannot be raised again.
            std::thread::Builder::new().spawn(move || {
                tollbook_sensors::lower_thread_priority();
                drop(sender.send(crate::verify(&data, &review, &Silent)));
            })?;
            report.await?
        };
        let version = Timestamp::now().as_second().unsigned_abs() / VERIFY_EVERY_SECONDS;
        self.memory.verification.get((), Stamp { version, removals: 0 }, work).await
    }

    /// Starts on what the first pages will want.
    pub(super) fn warm_up(self: &Arc<Self>) {
        let app = self.clone();
        tokio::spawn(async move {
            app.verification().await;
            if let Ok(basis) = app.basis().await {
                app.digest(&basis, Window::default()).await;
            }
        });
    }
}

impl Cases {
    fn read(store: &Store) -> Result<Self> {
        let mut history: HashMap<_, Vec<_>> = HashMap::new();
        for (_, header, triage) in store.ledger().collect::<Triage>(Class::Notes, Triage::TYPE)? {
            history.entry(triage.finding.clone()).or_default().push((header.time(), triage));
        }
        Ok(Self { book: Casebook::read(store)?, history })
    }

    /// The findings that pass `test`: the most urgent first, then what a run did before standing advice, then the newest.
    pub(super) fn select(&self, test: impl Fn(&Finding, Status) -> bool) -> Vec<Standing<'_>> {
        let now = Timestamp::now();
        let all = self.book.findings().map(|finding| self.book.standing(finding, now));
        let mut selected: Vec<_> = all.filter(|it| test(it.finding, it.status)).collect();
        selected.sort_by_key(|Standing { finding, status, .. }| {
            (urgency(finding, *status), std::cmp::Reverse((finding.actor.is_some(), finding.last_time)))
        });
        selected
    }

    /// The same, grouped by case.
    pub(super) fn select_cases(&self, test: impl Fn(&Finding, Status) -> bool) -> Vec<Vec<Standing<'_>>> {
        by_case(self.select(test), |it| it.finding)
    }
}

/// A row of the templates' `findings`: one finding, or a case with the finding that speaks for it.
#[derive(Serialize)]
pub(super) struct Row<'b> {
    id: &'b str,
    case_id: &'b str,
    rule: &'b str,
    severity: Severity,
    status: Status,
    resolution: Option<Resolution>,
    run_id: Option<&'b str>,
    actor: Option<&'b str>,
    task: Option<&'b str>,
    host: Option<&'b str>,
    pub last_time: Timestamp,
    summary: &'b str,
    findings: usize,
    actors: usize,
    tasks: usize,
}

impl<'b> Row<'b> {
    /// The first of `members` speaks for them.
    fn of(members: &[Standing<'b>]) -> Option<Self> {
        let Standing { finding, status, resolution, .. } = *members.first()?;
        let distinct = |field: fn(&Finding) -> &Option<String>| {
            members.iter().flat_map(|it| field(it.finding)).collect::<HashSet<_>>().len()
        };
        Some(Self {
            id: &finding.id,
            case_id: &finding.case_id,
            rule: &finding.rule,
            severity: finding.severity,
            status,
            resolution,
            run_id: finding.run_id.as_deref(),
            actor: finding.actor.as_deref(),
            task: finding.task.as_deref(),
            host: finding.host.as_deref(),
            last_time: members.iter().map(|it| it.finding.last_time).max()?,
            summary: &finding.summary,
            findings: members.len(),
            actors: distinct(|it| &it.actor),
            tasks: distinct(|it| &it.task),
        })
    }
}

pub(super) fn listed<'b>(findings: &[Standing<'b>]) -> Vec<Row<'b>> {
    findings.chunks(1).filter_map(Row::of).collect()
}

pub(super) fn listed_cases<'b>(cases: &[Vec<Standing<'b>>]) -> Vec<Row<'b>> {
    cases.iter().filter_map(|members| Row::of(members)).collect()
}
