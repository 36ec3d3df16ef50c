//! `findings`.

use anyhow::Result;
use tollbook_engine::Engine;
use tollbook_engine::findings::by_case;
use tollbook_report::questions::{FindingFilter, StatusFilter, findings_of, runs_of_person};
use tollbook_report::{HostFilter, NameKind};
use tollbook_schemas::Severity;
use tollbook_text::counted;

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

    /// Only about this host, or a pattern such as *.example.com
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
        let (engine, actors) = ask(&home, async |engine: &Engine| {
            for (kind, name) in
                [(NameKind::Task, &self.task), (NameKind::Person, &self.person), (NameKind::Run, &self.run)]
            {
                if let Some(name) = name {
                    kind.check(engine, name).await?;
                }
            }
            match &self.person {
                Some(person) => runs_of_person(engine, person).await.map(Some),
                None => Ok(self.run.clone().map(|run| [run].into())),
            }
        })
        .await?;
        let mut findings = findings_of(engine.store(), |_| true)?;
        // A rule that has been removed can still have findings.
        if let Some(rule) = self.rule.as_ref().filter(|rule| findings.iter().all(|it| it.finding.rule != **rule)) {
            rules.get(rule)?;
        }
        let Self { status, severity, rule, task, host, output, .. } = self;
        let severities = severity.map(|least| least..=Severity::Critical);
        let filter = FindingFilter { status: status.unwrap_or_default(), severities, rule, task, host, actors, period };
        let recorded = findings.len();
        findings.retain(|it| filter.passes(it.finding, it.status));
        FindingPrinter::new(&home, engine.store(), &rules).print(&findings, output)?;
        let cases = counted(by_case(&findings, |it| it.finding).len() as u64, "case");
        print::note(match recorded {
            0 => "No finding has been recorded. `tollbook detect` runs the rules.".into(),
            _ => format!("{} in {cases}, of {recorded} recorded.", counted(findings.len() as u64, "finding")),
        });
        Ok(DONE)
    }
}
