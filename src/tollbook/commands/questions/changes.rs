//! `changes`.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tollbook_engine::{Engine, Period};
use tollbook_report::questions::{Changes, FindingChanges, Totals, findings_of};
use tollbook_text::{grouped, printable};

use super::{Question, ask, heading, minute, name, print_json, print_top, print_unshown, size};
use crate::arguments::{Places, time_ago};
use crate::commands::print_findings::FindingPrinter;
use crate::shared::print;
use crate::{DONE, wrap};

/// Show what changed since yesterday: findings, traffic, new hosts and people, silent sources, and what others decided
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tollbook changes\n  tollbook changes --since 3d")]
pub(crate) struct ShowChanges {
    /// From this time: RFC 3339, a date in UTC, or an age such as 7d [default: 24 hours before --until]
    #[arg(long, value_name = "T", value_parser = time_ago)]
    since: Option<Timestamp>,

    /// Up to this time, which is not included [default: now]
    #[arg(long, value_name = "T", value_parser = time_ago)]
    until: Option<Timestamp>,

    #[command(flatten)]
    question: Question,
}

impl ShowChanges {
    pub(crate) async fn run(self, places: &Places) -> Result<u8> {
        let (question, home) = (&self.question, self.question.home(places)?);
        let asked = Period { since: self.since, until: self.until };
        let (engine, changes) =
            ask(&home, async |engine: &Engine| Changes::of(engine, asked, question.limit()).await).await?;
        let (store, rules) = (engine.store(), home.settings.readable_rules()?);
        let printer = FindingPrinter::new(&home, store, &rules);
        let of_findings = FindingChanges { recorded: store.findings()?, period: changes.period() };
        let new = findings_of(store, |it| of_findings.is_new(it))?;
        let continued = findings_of(store, |it| of_findings.has_continued(it))?;
        if question.is_json() {
            let findings = [("new_findings", &new[..]), ("continued_findings", &continued[..])];
            return print_json(&changes, &printer, &findings).map(|()| DONE);
        }
        print::line(format!("From {} to {} UTC", minute(changes.since), minute(changes.until)))?;
        print_traffic(&changes)?;
        question.print_findings(&printer, "New findings", &new)?;
        if !continued.is_empty() {
            question.print_findings(&printer, "Older findings with new events", &continued)?;
        }
        print_top(
            "New hosts",
            &changes.new_hosts,
            ["host", "first run", "person", "runs", "requests", "denied", "sent"],
            |it| {
                let (person, sent) = (name(it.person.as_ref()), size(it.bytes_out).into());
                [
                    json!(it.host),
                    json!(it.first_run),
                    person,
                    it.runs.into(),
                    it.requests.into(),
                    it.denied.into(),
                    sent,
                ]
            },
        )?;
        print_top("New people, tasks and repositories", &changes.newcomers, ["kind", "name", "first run"], |it| {
            [json!(it.kind), json!(it.name), minute(it.first_seen).into()]
        })?;
        print_decisions(&changes, question.limit()).map(|()| DONE)
    }
}

fn print_traffic(changes: &Changes) -> Result<()> {
    let figures = |it: &Totals| {
        [
            grouped(it.runs),
            grouped(it.sessions),
            grouped(it.hosts),
            grouped(it.requests),
            grouped(it.denied),
            size(it.bytes_out),
        ]
    };
    let labels = ["runs", "sessions", "hosts", "requests", "denied", "sent"].into_iter();
    for ((label, now), before) in labels.zip(figures(&changes.traffic)).zip(figures(&changes.traffic_before)) {
        wrap::field(label, &format!("{now} (the period before: {before})"))?;
    }
    if let Some(newest) = changes.newest_event.filter(|newest| *newest < changes.since) {
        wrap::field(
            "newest event",
            &format!("{}, before this period; --since and --until choose another", minute(newest)),
        )?;
    }
    changes.sources.iter().try_for_each(|it| match it.has_stopped {
        true => wrap::field("silent source", &format!("{}, since {}", it.source, minute(it.last_event))),
        false => wrap::field("new source", &it.source),
    })
}

/// Prints the newest `limit`.
fn print_decisions(Changes { decisions, .. }: &Changes, limit: usize) -> Result<()> {
    if !decisions.is_empty() {
        heading(&format!("Decisions: {}", grouped(decisions.len() as u64)))?;
    }
    for it in decisions.iter().rev().take(limit) {
        let by = it.by.as_ref().map_or(String::new(), |by| format!("{by} "));
        let note = it.note.as_ref().map_or(String::new(), |note| format!(": {note}"));
        wrap::paragraph(&format!("  {}  ", minute(it.time)), &format!("{by}{}{note}", it.what))?;
        for finding in it.findings.iter().take(limit) {
            let facts = [&finding.rule, &finding.actor, &finding.host].into_iter().flatten().map(String::as_str);
            wrap::paragraph(&format!("    {}  ", printable(&finding.id)), &facts.collect::<Vec<_>>().join(" · "))?;
        }
        print_unshown(it.findings.len().saturating_sub(limit) as u64, "more finding")?;
    }
    print_unshown(decisions.len().saturating_sub(limit) as u64, "earlier one")
}
