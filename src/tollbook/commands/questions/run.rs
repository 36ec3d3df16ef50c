//! `run show` and `run credentials`.

use anyhow::Result;
use serde_json::json;
use tollbook_engine::Engine;
use tollbook_report::NameKind;
use tollbook_report::next_steps::command_for;
use tollbook_report::questions::{Advice, RunActions, RunCredentials, RunOverview, Tally, Top, findings_of};
use tollbook_text::{counted, grouped};

use super::{Question, ask, heading, minute, name, print_json, print_top, print_unshown, size};
use crate::arguments::Places;
use crate::commands::print_findings::FindingPrinter;
use crate::shared::print;
use crate::{DONE, wrap};

/// Sum up what a run did: whose it was, its findings, hosts, tools and writes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook run show r1")]
pub(crate) struct ShowRun {
    /// A run or a session
    run: String,

    #[command(flatten)]
    question: Question,
}

/// List the credentials that a run sent, used, read or was given, and which of them to rotate
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook run credentials r1")]
pub(crate) struct ListCredentials {
    /// A run or a session
    run: String,

    #[command(flatten)]
    question: Question,
}

impl ShowRun {
    pub(crate) async fn run(self, places: &Places) -> Result<u8> {
        let (Self { run, question }, home) = (&self, self.question.home(places)?);
        let (engine, overview) = ask(&home, async |engine: &Engine| {
            NameKind::Run.check(engine, run).await?;
            RunOverview::of(engine, run, question.limit()).await
        })
        .await?;
        let rules = home.settings.readable_rules()?;
        let printer = FindingPrinter::new(&home, engine.store(), &rules);
        let findings = findings_of(engine.store(), |it| it.actor.as_ref() == Some(run))?;
        if question.is_json() {
            return print_json(&overview, &printer, &[("findings", &findings)]).map(|()| DONE);
        }
        print_facts(&overview)?;
        question.print_findings(&printer, "Findings", &findings)?;
        print_top("Hosts", &overview.hosts, ["host", "seen by", "requests", "denied", "sent"], |it| {
            [
                name(it.name.as_ref()),
                it.layers.join(", ").into(),
                it.requests.into(),
                it.denied.into(),
                size(it.bytes_out).into(),
            ]
        })?;
        print_actions(overview.actions, question.limit())?;
        print::line("")?;
        let advice = format!("`{}` lists what to rotate.", command_for("run credentials", run));
        wrap::advice("", &advice).map(|()| DONE)
    }
}

impl ListCredentials {
    pub(crate) async fn run(self, places: &Places) -> Result<u8> {
        let (Self { run, question }, home) = (&self, self.question.home(places)?);
        let (_, answer) = ask(&home, async |engine: &Engine| {
            NameKind::Run.check(engine, run).await?;
            RunCredentials::of(engine, run).await
        })
        .await?;
        if question.is_json() {
            return print::json(&answer, true).map(|()| DONE);
        }
        print::line(format!(
            "{run} had {} in reach, as far as is recorded.",
            counted(answer.credentials.len() as u64, "credential")
        ))?;
        print_fields([("person", answer.person), ("repository", answer.repo)])?;
        for group in answer.credentials.chunk_by(|a, b| a.advice == b.advice) {
            heading(match group[0].advice {
                Advice::Rotate => "Rotate now",
                Advice::RotateIfConfirmed => "Rotate if the run's findings are real",
                Advice::NoSignOfExposure => "No sign of exposure",
            })?;
            // What must be rotated is never cut short.
            let limit = if group[0].advice == Advice::Rotate { usize::MAX } else { question.limit() };
            for it in group.iter().take(limit) {
                print::line(format!("  {}  {}", it.name, it.fingerprint.as_deref().unwrap_or_default()).trim_end())?;
                wrap::paragraph("    ", &it.why)?;
            }
            print_unshown(group.len().saturating_sub(limit) as u64, "more credential")?;
        }
        if !answer.blind_spots.is_empty() {
            heading("There may be others")?;
        }
        answer.blind_spots.iter().try_for_each(|text| wrap::advice("  ", text)).map(|()| DONE)
    }
}

fn print_facts(overview: &RunOverview) -> Result<()> {
    let RunOverview { run, attributes, totals, .. } = overview;
    let list = |names: &Option<Vec<String>>| names.as_ref().map(|names| names.join(", "));
    let (requests, hosts) = (counted(totals.requests, "request"), counted(totals.hosts, "host"));
    let traffic = format!("{requests} to {hosts}, {} denied, {} sent", grouped(totals.denied), size(totals.bytes_out));
    print::line(run)?;
    print_fields([
        ("task", attributes.task.clone()),
        ("person", attributes.person.clone()),
        ("repository", attributes.repo.clone()),
        ("trigger", attributes.trigger.clone()),
        ("harness", attributes.harness.clone()),
        ("model", attributes.model.clone()),
        ("credentials", list(&attributes.credentials)),
        ("MCP servers", list(&attributes.mcp_servers)),
        ("started", overview.started.map(minute)),
        ("ended", overview.ended.map(minute)),
        ("last event", overview.last_event.filter(|_| overview.ended.is_none()).map(minute)),
        ("traffic", Some(traffic)),
    ])
}

fn print_fields<const N: usize>(fields: [(&str, Option<String>); N]) -> Result<()> {
    fields.into_iter().try_for_each(|(label, value)| value.map_or(Ok(()), |value| wrap::field(label, &value)))
}

fn print_actions(actions: RunActions, limit: usize) -> Result<()> {
    let RunActions { tools, programs, mut writes, credential_reads } = actions;
    let total = writes.len() as u64;
    writes.truncate(limit);
    print_top(
        "Writes to known APIs",
        &Top { total, rows: writes },
        ["service", "operation", "target", "requests", "result"],
        |it| {
            let operation = format!("{}{}", it.operation, if it.is_sensitive { " (sensitive)" } else { "" });
            let result = if it.has_left { "sent" } else { "denied" };
            [json!(it.service), operation.into(), name(it.target.as_ref()), it.requests.into(), result.into()]
        },
    )?;
    let tallied =
        |list: Vec<Tally>| Vec::from_iter(list.iter().map(|it| format!("{} ({})", it.name, grouped(it.count))));
    let reads = credential_reads.into_iter().map(|it| it.what).collect();
    for (title, items) in [("Tool calls", tallied(tools)), ("Programs", tallied(programs)), ("Credentials read", reads)]
    {
        if !items.is_empty() {
            heading(title)?;
            wrap::paragraph("  ", &items[..items.len().min(limit)].join(", "))?;
            print_unshown(items.len().saturating_sub(limit) as u64, "other")?;
        }
    }
    Ok(())
}
