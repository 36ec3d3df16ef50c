//! The recorded findings, as pages select and list them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use tollbook_engine::findings::{FindingStore, Standing};
use tollbook_engine::{Attribution, Store};
use tollbook_ledger::Class;
use tollbook_report::credential_of;
use tollbook_schemas::{Finding, Record, Resolution, RunAttributes, Severity, Status, Triage};

pub(crate) struct Cases {
    pub book: FindingStore,
    /// Every judgement of each finding, oldest first, with when it was sealed.
    pub history: HashMap<String, Vec<(Timestamp, Triage)>>,
    /// The runs that the findings are about.
    runs: Attribution,
}

impl Cases {
    pub(crate) fn read(store: &Store) -> Result<Self> {
        let mut history: HashMap<_, Vec<_>> = HashMap::new();
        for (_, header, triage) in store.ledger().collect::<Triage>(Class::Notes, Triage::TYPE)? {
            history.entry(triage.finding.clone()).or_default().push((header.time(), triage));
        }
        let book = store.findings()?.clone();
        Ok(Self { runs: store.runs_of(book.findings())?, book, history })
    }

    /// The findings that pass `test`, the most urgent first.
    pub(crate) fn select(&self, test: impl Fn(&Finding, Status) -> bool) -> Vec<Standing<'_>> {
        self.book.ranked(Timestamp::now(), test).0
    }

    /// The same, grouped by case, with the cases of one story together.
    pub(crate) fn select_cases(&self, test: impl Fn(&Finding, Status) -> bool) -> Vec<Vec<Standing<'_>>> {
        let (selected, corroboration) = self.book.ranked(Timestamp::now(), test);
        corroboration.stories(selected, |it| (it.finding, it.status)).into_iter().flatten().collect()
    }

    /// What is known of the run that a finding is about.
    pub(crate) fn run_of(&self, finding: &Finding) -> Option<&RunAttributes> {
        self.runs.run(finding.run_id.as_deref()?).map(|run| &run.attributes)
    }

    /// A row for each finding.
    pub(crate) fn rows<'b>(&'b self, findings: &[Standing<'b>]) -> Vec<Row<'b>> {
        findings.chunks(1).filter_map(|finding| Row::of(finding, self)).collect()
    }

    /// A row for each case.
    pub(crate) fn case_rows<'b>(&'b self, cases: &[Vec<Standing<'b>>]) -> Vec<Row<'b>> {
        cases.iter().filter_map(|members| Row::of(members, self)).collect()
    }
}

/// A row of the templates' `findings`: one finding, or a case with its lead finding.
#[derive(Serialize)]
pub(crate) struct Row<'b> {
    id: &'b str,
    case_id: &'b str,
    rule: &'b str,
    severity: Severity,
    status: Status,
    resolution: Option<Resolution>,
    run_id: Option<&'b str>,
    actor: Option<&'b str>,
    task: Option<&'b str>,
    person: Option<&'b str>,
    /// How many people other than `person` have a finding in the case.
    other_people: usize,
    repo: Option<&'b str>,
    credential: Option<String>,
    host: Option<&'b str>,
    pub last_time: Timestamp,
    summary: &'b str,
    findings: usize,
    actors: usize,
    tasks: usize,
}

impl<'b> Row<'b> {
    /// The first of `members` is the lead finding.
    fn of(members: &[Standing<'b>], cases: &'b Cases) -> Option<Self> {
        let Standing { finding, status, resolution, .. } = *members.first()?;
        let run = cases.run_of(finding);
        let people: HashSet<_> = members.iter().filter_map(|it| cases.run_of(it.finding)?.person.as_ref()).collect();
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
            person: run.and_then(|it| it.person.as_deref()),
            other_people: people.len() - usize::from(run.is_some_and(|it| it.person.is_some())),
            repo: run.and_then(|it| it.repo.as_deref()),
            credential: credential_of(finding),
            host: finding.host.as_deref(),
            last_time: members.iter().map(|it| it.finding.last_time).max()?,
            summary: &finding.summary,
            findings: members.len(),
            actors: distinct(|it| &it.actor),
            tasks: distinct(|it| &it.task),
        })
    }
}
