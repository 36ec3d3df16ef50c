//! `host`.

use anyhow::Result;
use serde_json::json;
use tollbook_engine::Engine;
use tollbook_report::next_steps::command_for;
use tollbook_report::questions::{HostFindings, HostGroup, HostGroups, HostProfile, Top, findings_of};
use tollbook_report::{HostFilter, unicode_name};
use tollbook_text::{counted, grouped};

use super::{Question, ask, minute, name, print_json, print_top, size};
use crate::arguments::Places;
use crate::commands::print_findings::FindingPrinter;
use crate::shared::print;
use crate::{DONE, wrap};

/// Show everything about a host: when it was first seen, its findings, and the people, tasks and runs that reached it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tollbook host pypi.org\n  tollbook host '*.amazonaws.com'")]
pub(crate) struct ShowHost {
    /// A name, an address, a URL, a range such as 10.8.0.0/16, or a pattern such as *.example.com
    host: HostFilter,

    #[command(flatten)]
    question: Question,
}

impl ShowHost {
    pub(crate) async fn run(self, places: &Places) -> Result<u8> {
        let (Self { host, question }, home) = (&self, self.question.home(places)?);
        let (engine, (profile, about_host)) = ask(&home, async |engine: &Engine| {
            Ok((HostProfile::of(engine, host, question.limit()).await?, HostFindings::of(engine, host).await?))
        })
        .await?;
        let rules = home.settings.readable_rules()?;
        let printer = FindingPrinter::new(&home, engine.store(), &rules);
        let findings = findings_of(engine.store(), |it| about_host.has(it))?;
        if question.is_json() {
            return print_json(&profile, &printer, &[("findings", &findings)]).map(|()| DONE);
        }
        print_totals(&profile)?;
        question.print_findings(&printer, "Findings", &findings)?;
        if host.is_pattern {
            print_groups("Hosts", "host", &profile.hosts)?;
        }
        print_named_groups("People", "person", &profile.people)?;
        print_named_groups("Tasks", "task", &profile.tasks)?;
        print_top(
            "Runs",
            &profile.runs,
            ["run", "person", "repository", "first seen", "requests", "denied", "sent"],
            |it| {
                let (person, repo) = (name(it.person.as_ref()), name(it.repo.as_ref()));
                let (first_seen, sent) = (minute(it.first_seen).into(), size(it.bytes_out).into());
                [json!(it.run), person, repo, first_seen, it.requests.into(), it.denied.into(), sent]
            },
        )?;
        print_top(
            "Sessions with no run",
            &profile.sessions,
            ["session", "first seen", "requests", "denied", "sent"],
            |it| {
                [
                    json!(it.run),
                    minute(it.first_seen).into(),
                    it.requests.into(),
                    it.denied.into(),
                    size(it.bytes_out).into(),
                ]
            },
        )?;
        Ok(DONE)
    }
}

fn print_totals(HostProfile { host, totals, relatives, .. }: &HostProfile) -> Result<()> {
    print::line(host)?;
    unicode_name(host).map_or(Ok(()), |name| wrap::field("reads as", &name))?;
    match totals {
        None => print::line("  No request, connection or lookup for it is recorded.")?,
        Some(it) => {
            wrap::field("first seen", &format!("{}, by {}", minute(it.first_seen), it.first_run))?;
            wrap::field("last seen", &minute(it.last_seen))?;
            wrap::field("traffic", &traffic(it))?;
            wrap::field("sent", &size(it.bytes_out))?;
            wrap::field("received", &size(it.bytes_in))?;
        }
    }
    if let Some(names) = &relatives.names_at_address {
        wrap::paragraph("  ", &format!("This includes the traffic that went there for {}.", names.join(", ")))?;
    }
    if relatives.names_below > 0 {
        let (command, names) = (command_for("host", &format!("*.{host}")), counted(relatives.names_below, "name"));
        wrap::advice("  ", &format!("`{command}` shows the {names} below it."))?;
    }
    Ok(())
}

/// `12 requests from 3 runs and 1 session, 0 denied`
fn traffic(group: &HostGroup) -> String {
    let actors = [(group.runs, "run"), (group.sessions, "session")].into_iter().filter(|(count, _)| *count > 0);
    let actors: Vec<String> = actors.map(|(count, noun)| counted(count, noun)).collect();
    format!("{} from {}, {} denied", counted(group.requests, "request"), actors.join(" and "), grouped(group.denied))
}

/// A list that names nobody, as without run records, is left out.
fn print_named_groups(title: &str, column: &str, groups: &HostGroups) -> Result<()> {
    print_groups(title, column, &groups.named)?;
    match groups.unknown.as_ref().filter(|_| groups.named.total > 0) {
        Some(it) => {
            wrap::paragraph("", &format!("With no known {column}: {}, sent {}.", traffic(it), size(it.bytes_out)))
        }
        None => Ok(()),
    }
}

fn print_groups(title: &str, column: &str, groups: &Top<HostGroup>) -> Result<()> {
    print_top(title, groups, [column, "first seen", "runs", "sessions", "requests", "denied", "sent"], |it| {
        let (first_seen, sent) = (minute(it.first_seen).into(), size(it.bytes_out).into());
        [
            name(it.name.as_ref()),
            first_seen,
            it.runs.into(),
            it.sessions.into(),
            it.requests.into(),
            it.denied.into(),
            sent,
        ]
    })
}
