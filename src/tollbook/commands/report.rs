use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tollbook_daemon::Config;
use tollbook_engine::{Period, races};
use tollbook_ledger::verify::TrustAnchors;
use tollbook_ledger::{VerifierKey, WitnessPolicy};
use tollbook_notify::{Destination, reports};
use tollbook_query::Analysis;
use tollbook_report::format_of;
use tollbook_text::counted;
use tollbook_writer::Home;

use super::detect::{Rules, analyse, print_overrides};
use super::save;
use crate::arguments::{AsOf, Between, Cluster, Places};
use crate::shared::print;
use crate::shared::verify_args::verifier_key;
use crate::terminal::TERMINAL;
use crate::{COULD_NOT_RUN, DONE};

/// Write a report: trust in the data, findings, charts and advice. Only --seal records and delivers it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook report -o report.html --since 7d
  tollbook report --seal --name daily    # all since the last one, to the configured destinations
  tollbook report --test-delivery soc-mail")]
pub(super) struct Report {
    /// The file to write. Its extension chooses the format: .html, .md or .json
    #[arg(long, short, value_name = "FILE", required_unless_present_any = ["seal", "test_delivery", "redeliver"])]
    output: Option<PathBuf>,

    /// Cover all that was sealed since the last sealed report, seal this one's hash, and deliver it
    #[arg(long, conflicts_with_all = ["since", "until", "Rules", "as_of"])]
    seal: bool,

    /// The series of reports to add to [default: the only one configured, or else "default"]
    #[arg(long, value_name = "NAME", requires = "seal")]
    name: Option<String>,

    /// Send a test message to this destination, or to all, and make no report
    #[arg(long, value_name = "DESTINATION", conflicts_with_all = ["output", "seal", "redeliver", "as_of"])]
    test_delivery: Option<Option<String>>,

    /// Send all that waits for this destination, or for all, also what was refused or given up, and make no report
    #[arg(long, value_name = "DESTINATION", conflicts_with_all = ["output", "seal", "as_of"])]
    redeliver: Option<Option<String>>,

    #[command(flatten)]
    between: Between,

    /// The ledger's verifier key. With --checkpoint, the report can call the ledger anchored. One for each ledger
    #[arg(long, value_name = "VKEY", value_parser = verifier_key)]
    key: Vec<VerifierKey>,

    /// A checkpoint that was kept outside; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,

    #[command(flatten)]
    as_of: AsOf,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    rules: Rules,
}

impl Report {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        let home = &self.as_of.apply(places.together(&self.cluster)?)?;
        let writes = self.seal || self.test_delivery.is_some() || self.redeliver.is_some();
        ensure!(
            !writes || (home.others.is_empty() && home.data.remote().is_none() && self.key.len() <= 1),
            "a sealed report and its deliveries belong to one data folder; for several ledgers or an archive, use -o FILE and --since"
        );
        self.output.as_deref().map(format_of).transpose()?;
        let went_well = match (&self.test_delivery, &self.redeliver, &self.output) {
            (Some(name), ..) => test(home, &chosen(home, name.as_deref())?)?,
            (_, Some(name), _) => deliver(home, &chosen(home, name.as_deref())?, true),
            (.., Some(output)) if !self.seal => self.write_unsealed(home, output).await?,
            _ => self.seal(home)?,
        };
        Ok(if went_well { DONE } else { COULD_NOT_RUN })
    }

    async fn write_unsealed(&self, home: &Home, output: &Path) -> Result<bool> {
        let period = self.between.period()?;
        let witnesses = WitnessPolicy::optional(home.settings.witnesses.iter().map(|witness| witness.key.clone()));
        let checkpoint_files = [&self.as_of.files[..], &self.checkpoint].concat();
        let anchors = TrustAnchors { keys: self.key.clone(), checkpoint_files, witnesses };
        let matched = anchors.for_each(&home.ledgers().cloned().collect::<Vec<_>>())?;
        ensure!(matched.unmatched.is_empty(), matched.unmatched.join("; "));
        let attempt =
            async || write(home, analyse(home, self.rules.load(home)?, &matched.options).await?, period, output).await;
        let report = races::retry_async(attempt).await?;
        Ok(print_summary(&format!("Wrote {}", output.display()), &report))
    }

    fn seal(&self, home: &Home) -> Result<bool> {
        let settings = Config::of(home)?.notify();
        let destinations = settings.destinations()?;
        let mut series = settings.series_named(self.name.as_deref())?;
        series.key = self.key.first().cloned().or(series.key);
        series.checkpoints.extend(self.checkpoint.iter().cloned());
        ensure!(
            self.output.is_some() || !series.deliver.is_empty(),
            "the report has no destination; add -o FILE, or a [[deliver]] to the configuration"
        );
        // With no ledger, this is a usage error, and must not raise a report's failure alert.
        ensure!(home.data.ledger().exists(), "there is no ledger in {}", home.data.root().display());
        let keep =
            |report: &tollbook_report::Report| self.output.as_ref().map_or(Ok(()), |path| save_as(home, report, path));
        let sealed = reports::seal(home, None, &series, &destinations, &TERMINAL, &keep);
        TERMINAL.clear();
        let is_whole = match &sealed {
            Ok((seq, report)) => {
                print_overrides(&report.overrides);
                print_summary(&format!("Sealed the report {:?} at seq {seq}", series.name), report)
            }
            Err(cause) => {
                reports::raise_failure(home, &series, &destinations, cause, &TERMINAL);
                false
            }
        };
        let is_delivered = deliver(home, &destinations, false);
        sealed.map(|_| is_whole && is_delivered)
    }
}

pub(super) async fn write(
    home: &Home,
    analysis: Analysis,
    period: Period,
    path: &Path,
) -> Result<tollbook_report::Report> {
    let report = analysis.into_report(home, period).await?;
    save_as(home, &report, path).map(|()| report)
}

fn save_as(home: &Home, report: &tollbook_report::Report, path: &Path) -> Result<()> {
    save(home, path, report.render(format_of(path)?)?.as_bytes())
}

/// Prints a summary. Returns whether every rule ran.
fn print_summary(done: &str, report: &tollbook_report::Report) -> bool {
    let counts: Vec<String> = report.counts().iter().map(|(severity, count)| format!("{count} {severity}")).collect();
    print::note(format!("{done}: {}.", counts.join(", ")));
    let changed = report.later_changes.iter().filter(|since| !since.changes.is_empty());
    changed.for_each(|since| print::note(format!("It lists {}.", since.headline())));
    report.broken_rules.iter().for_each(|cause| print::error(&anyhow::Error::msg(cause.clone())));
    report.broken_rules.is_empty()
}

fn chosen(home: &Home, name: Option<&str>) -> Result<Vec<Destination>> {
    let mut destinations = Config::of(home)?.notify().destinations()?;
    let names: Vec<String> = destinations.iter().map(|destination| destination.name().to_owned()).collect();
    ensure!(!names.is_empty(), "the configuration has no [[deliver]]");
    destinations.retain(|destination| name.is_none_or(|name| name == destination.name()));
    ensure!(!destinations.is_empty(), "no destination has that name; there are {}", names.join(", "));
    Ok(destinations)
}

/// Returns whether every destination accepted the test message.
fn test(home: &Home, destinations: &[Destination]) -> Result<bool> {
    let mut went_well = true;
    for destination in destinations {
        let outcome = destination.test(&home.data);
        went_well &= outcome.is_ok();
        print::line(match outcome {
            Ok(()) => format!("ok      {}", destination.name()),
            Err(cause) => format!("FAILED  {}: {cause:#}", destination.name()),
        })?;
    }
    Ok(went_well)
}

/// Returns whether nothing failed.
fn deliver(home: &Home, destinations: &[Destination], is_forced: bool) -> bool {
    let outcomes = tollbook_notify::deliver(&home.data, destinations, is_forced);
    for (name, outcome) in destinations.iter().map(Destination::name).zip(&outcomes) {
        match outcome {
            Ok(0) => print::note(format!("Nothing more is due for {name}.")),
            Ok(sent) => print::note(format!("Delivered {} to {name}.", counted(*sent, "message"))),
            Err(cause) => print::error(&anyhow::anyhow!(
                "delivery to {name}: {cause:#}. Nothing is lost: `tollbook status` shows what is in the outbox"
            )),
        }
    }
    outcomes.iter().all(Result::is_ok)
}
