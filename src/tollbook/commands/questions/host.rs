//! `host`.

use anyhow::Result;
use serde_json::json;
use tollbook_engine::Engine;
use tollbook_report::HostFilter;
use tollbook_report::next_steps::command_for;
use tollbook_report::questions::{HostGroup, HostProfile, Top, findings_of};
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
    /// A name, an address, a URL, or a pattern such as *.example.com
    host: HostFilter,

    #[command(flatten)]
    question: Question,
}

impl ShowHost {
    pub(crate) async fn run(self, places: &Places) -> Result<u8> {
        let (Self { host, question }, home) = (&self, self.question.home(places)?);
        let (engine, profile) =
            ask(&home, async |engine: &Engine| HostProfile::of(engine, host, question.limit()).await).await?;
        let rules = home.settings.readable_rules()?;
        let printer = FindingPrinter::new(&home, engine.store(), &rules);
        let findings = findings_of(engine.store(), |it| it.host.as_ref().is_some_and(|name| host.matches(name)))?;
        if question.is_json() {
            return print_json(&profile, &printer, &[("findings", &findings)]).map(|()| DONE);
        }
        print_totals(&profile)?;
        question.print_findings(&printer, "Findings", &findings)?;
        if host.is_pattern {
            print_groups("Hosts", "host", &profile.hosts)?;
        }
        print_groups("People", "person", &profile.people)?;
        print_groups("Tasks", "task", &profile.tasks)?;
        print_top(
            "Runs",
            &profile.runs,
            ["run", "person", "repository", "first seen", "requests", "denied", "sent"],
            |it| {
                let (person, repo) = (name(it.person.as_ref()), name(it.repo.as_ref()));
                [
                    json!(it.run),
                    person,
                    repo,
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
    match totals {
        None => print::line("  No request, connection or lookup for it is recorded.")?,
        Some(it) => {
            wrap::field("first seen", &format!("{}, by {}", minute(it.first_seen), it.first_run))?;
            wrap::field("last seen", &minute(it.last_seen))?;
            let (requests, runs) = (counted(it.requests, "request"), counted(it.runs, "run"));
            wrap::field("traffic", &format!("{requests} from {runs}, {} denied", grouped(it.denied)))?;
            wrap::field("sent", &size(it.bytes_out))?;
            wrap::field("received", &size(it.bytes_in))?;
        }
    }
    if let Some(names) = &relatives.names_at_address {
        wrap::paragraph("  ", &format!("Traffic to this address is also counted under {}.", names.join(", ")))?;
    }
    if relatives.names_below > 0 {
        let (command, names) = (command_for("host", &format!("*.{host}")), counted(relatives.names_below, "name"));
        wrap::advice("  ", &format!("`{command}` shows the {names} below it."))?;
    }
    Ok(())
}

/// A list that names nobody, as without run records, is left out.
fn print_groups(title: &str, column: &str, groups: &Top<HostGroup>) -> Result<()> {
    if groups.total == 1 && groups.rows.iter().all(|it| it.name.is_none()) {
        return Ok(());
    }
    print_top(title, groups, [column, "first seen", "runs", "requests", "denied", "sent"], |it| {
        let (first_seen, sent) = (minute(it.first_seen).into(), size(it.bytes_out).into());
        [name(it.name.as_ref()), first_seen, it.runs.into(), it.requests.into(), it.denied.into(), sent]
    })
}
