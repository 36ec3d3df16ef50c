//! `findings`.

use anyhow::Result;
use tollbook_engine::Engine;
use tollbook_engine::findings::by_case;
use tollbook_report::questions::{FindingFilter, HostFindings, StatusFilter, findings_of, runs_of_person};
use tollbook_report::{HostFilter, NameKind};
use tollbook_schemas::{Finding, Severity};
use tollbook_text::{counted, shell_quote};

use super::ask;
use crate::DONE;
use crate::arguments::{AsOf, Between, Cluster, Places};
use crate::commands::print_findings::FindingPrinter;
use crate::rows::Output;
use crate::shared::print;

/// List the recorded findings, the most urgent first. It runs no rule
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook findings --severity high
  tollbook findings --person dev-17 --status any --format json")]
pub(crate) struct ListFindings {
    /// open, acknowledged, confirmed, closed, suppressed or any [default: the first three]
    #[arg(long, value_name = "STATUS")]
    status: Option<StatusFilter>,

    /// This severity or above
    #[arg(long, value_name = "SEVERITY")]
    severity: Option<Severity>,

    /// Only of this rule
    #[arg(long, value_name = "ID")]
    rule: Option<String>,

    /// Only of this task
    #[arg(long, value_name = "NAME")]
    task: Option<String>,

    /// Only of this person's runs
    #[arg(long, value_name = "NAME", conflicts_with = "run")]
    person: Option<String>,

    /// Only of this run or session
    #[arg(long, value_name = "ID")]
    run: Option<String>,

    /// Only about this host, address or range, or a pattern such as *.example.com
    #[arg(long, value_name = "HOST")]
    host: Option<HostFilter>,

    #[command(flatten)]
    between: Between,

    #[command(flatten)]
    as_of: AsOf,

    #[command(flatten)]
    output: Output,
}

impl ListFindings {
    pub(crate) async fn run(self, places: &Places) -> Result<u8> {
        let home = self.as_of.apply(places.together(&Cluster::default())?)?;
        let (period, rules) = (self.between.period()?, home.settings.readable_rules()?);
        let (engine, (actors, host)) = ask(&home, async |engine: &Engine| {
            for (kind, name) in
                [(NameKind::Task, &self.task), (NameKind::Person, &self.person), (NameKind::Run, &self.run)]
            {
                if let Some(name) = name {
                    kind.check(engine, name).await?;
                }
            }
            let actors = match &self.person {
                Some(person) => Some(runs_of_person(engine, person).await?),
                None => self.run.clone().map(|run| [run].into()),
            };
            match &self.host {
                Some(host) => Ok((actors, Some(HostFindings::of(engine, host).await?))),
                None => Ok((actors, None)),
            }
        })
        .await?;
        let findings = findings_of(engine.store(), |_| true)?;
        // A rule that has been removed can still have findings.
        if let Some(rule) = self.rule.as_ref().filter(|rule| findings.iter().all(|it| it.finding.rule != **rule)) {
            rules.get(rule)?;
        }
        let Self { status, severity, rule, task, host: typed_host, output, .. } = self;
        let severities = severity.map(|least| least..=Severity::Critical);
        let mut filter =
            FindingFilter { status: status.unwrap_or_default(), severities, rule, task, host: None, actors, period };
        let recorded = findings.len();
        let below = typed_host.filter(|it| !it.is_pattern).map(|it| format!(".{}", it.host));
        let is_below =
            |it: &Finding| it.host.as_ref().zip(below.as_ref()).is_some_and(|(name, end)| name.ends_with(end));
        let count_below =
            findings.iter().filter(|it| is_below(it.finding) && filter.passes(it.finding, it.status)).count();
        filter.host = host;
        let (findings, filtered_out): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|it| filter.passes(it.finding, it.status));
        let printer =
            FindingPrinter { filtered_out: &filtered_out, ..FindingPrinter::new(&home, engine.store(), &rules) };
        printer.print(&findings, output)?;
        let cases = counted(by_case(&findings, |it| it.finding).len() as u64, "case");
        print::note(match recorded {
            0 => "No finding has been recorded. `tollbook detect` runs the rules.".into(),
            _ => format!("{} in {cases}, of {recorded} recorded.", counted(findings.len() as u64, "finding")),
        });
        if let Some(below) = below.filter(|_| count_below > 0) {
            let (count, pattern) =
                (counted(count_below as u64, "finding"), shell_quote(&format!("*{below}")).into_owned());
            print::note(format!("`--host {pattern}` lists the {count} about names below it."));
        }
        Ok(DONE)
    }
}
