//! `serve`, `collect` and `status`.

use std::io::IsTerminal;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tollbook_config::Address;
use tollbook_daemon::Config;
use tollbook_engine::{Check, Period};
use tollbook_ledger::DataDir;
use tollbook_notify::DeliveryStatus;
use tollbook_report::Coverage;
use tollbook_text::{counted, format_bytes};
use tollbook_writer::Home;

use crate::DONE;
use crate::arguments::Places;
use crate::rows::{Format, Output};
use crate::shared::print;

const COLUMNS: [&str; 11] = [
    "name",
    "place",
    "events",
    "run_records",
    "unparsed",
    "dropped",
    "refused",
    "lag_bytes",
    "lag_messages",
    "last_sealed",
    "problem",
];

/// Collect from files, HTTP, syslog, sensors and Kafka, seal what comes, and keep snapshots current
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook serve                  # takes events at http://127.0.0.1:4318/v1/events, and OTLP at /v1/logs and on port 4317
  tollbook serve --config /etc/tollbook/tollbook.toml")]
pub(super) struct Serve {
    /// The HTTP port or address, in place of the configured one
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Address>,

    /// How to write the log, on standard error [default: text on a terminal, otherwise json]
    #[arg(long, value_enum, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

/// Collect as `serve` does on a host with no ledger, and publish signed batches to Kafka
#[derive(clap::Args)]
#[command(after_help = "Example:
  tollbook collector init host-17 > host-17.key
  tollbook collect --config /etc/tollbook/collector.toml")]
pub(super) struct Collect {
    #[command(flatten)]
    serve: Serve,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Show the last checkpoint, the last day's coverage, the deliveries, and the sources of a running `serve`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook status --format json")]
pub(super) struct Status {
    #[command(flatten)]
    output: Output,
}

impl Serve {
    pub(super) async fn run(self, home: Home) -> Result<u8> {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        match self.log_format.unwrap_or(if std::io::stderr().is_terminal() { LogFormat::Text } else { LogFormat::Json })
        {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        // Ignore SIGHUP: log rotation often sends it, and there is nothing to reopen.
        let _ignored = signal(SignalKind::hangup())?;
        tollbook_daemon::serve(home, self.listen, stop_signal()?).await.map(|()| DONE)
    }
}

/// Completes at the first SIGTERM or Ctrl-C from now on.
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

impl Collect {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        self.serve.run(places.home_at(DataDir::of_spool(places.folder()?))?).await
    }
}

impl Status {
    fn of_collector(self, home: &Home) -> Result<()> {
        let data = &home.data;
        let (name, waiting, running) =
            (data.read_checkpoint()?.origin.clone(), tollbook_sources::kafka::unpublished_bytes(data)?, home.status()?);
        let sources = running.iter().flat_map(|status| &status.sources).map(|source| json!(source));
        match self.output.format {
            Format::Json => {
                return print::json(&json!({"collector": name, "spool_bytes": waiting, "collect": running}), true);
            }
            Format::Csv | Format::Jsonl => return self.output.values(&COLUMNS, sources),
            Format::Table => {
                print::line(format!("Collector   {name}: {} wait for Kafka", format_bytes(waiting as f64)))?
            }
        }
        let Some(status) = &running else { return print::line("Collect     not running") };
        print::line(match &status.paused {
            Some(cause) => format!("Collect     PAUSED: {cause}"),
            None => format!("Collect     running since {:.0}", status.started),
        })?;
        status.last_published.iter().try_for_each(|time| print::line(format!("Published   {time:.0}")))?;
        status.failing.iter().try_for_each(|(job, cause)| print::line(format!("FAILING     {job}: {cause}")))?;
        self.output.values(&COLUMNS, sources)
    }

    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        if home.data.is_spool() {
            return self.of_collector(home).map(|()| DONE);
        }
        let (engine, serving) = (home.engine(Check::Size)?, home.status()?);
        let (ledger, now) = (engine.store().ledger(), Timestamp::now());
        let sealed = ledger.last_block().header().time();
        let day = Period { since: Some(now - SignedDuration::from_hours(24)), until: None };
        let coverage = Coverage::of(&engine, day).await?;
        let sources = serving.iter().flat_map(|status| &status.sources).map(|source| json!(source));
        let deliveries = Config::of(home)?.notify().delivery_statuses(&home.data);
        match self.output.format {
            Format::Json => {
                let checkpoint = json!({
                    "origin": ledger.origin(), "blocks": ledger.checkpoint().size, "records": ledger.record_count(),
                    "sealed": sealed, "note": ledger.checkpoint().to_string(),
                });
                let coverage = json!({"since": day.since, "summary": coverage.summary, "sources": coverage.sources});
                let all =
                    json!({"serve": serving, "checkpoint": checkpoint, "coverage": coverage, "deliveries": deliveries});
                print::json(&all, true)?;
            }
            Format::Csv | Format::Jsonl => self.output.values(&COLUMNS, sources)?,
            Format::Table => {
                let ago = SignedDuration::from_secs(now.duration_since(sealed).as_secs().max(0));
                let size = [counted(ledger.record_count(), "record"), counted(ledger.checkpoint().size, "block")];
                print::line(format!("Ledger      {}: {} in {}", ledger.origin(), size[0], size[1]))?;
                print::line(format!("Checkpoint  {sealed:.0}, {ago:#} ago"))?;
                print::line(format!("Last day    {}", coverage.summary))?;
                deliveries.iter().try_for_each(|delivery| print::line(describe(delivery)))?;
                let Some(status) = &serving else { return print::line("Serve       not running").map(|()| DONE) };
                print::line(match &status.paused {
                    Some(cause) => format!("Serve       PAUSED: {cause}"),
                    None => format!("Serve       running since {:.0}", status.started),
                })?;
                status.last_snapshot.iter().try_for_each(|time| print::line(format!("Snapshot    {time:.0}")))?;
                status.last_archive.iter().try_for_each(|time| print::line(format!("Archive     {time:.0}")))?;
                for (name, time) in &status.next_reports {
                    print::line(format!("Report      {name}: next at {time:.0}"))?;
                }
                let is_shown = |cause: &String| deliveries.iter().any(|it| it.problem.as_ref() == Some(cause));
                status
                    .failing
                    .iter()
                    .filter(|(_, cause)| !is_shown(cause))
                    .try_for_each(|(job, cause)| print::line(format!("FAILING     {job}: {cause}")))?;
                self.output.values(&COLUMNS, sources)?;
            }
        }
        Ok(DONE)
    }
}

fn describe(delivery: &DeliveryStatus) -> String {
    let DeliveryStatus { name, waiting, abandoned, last_delivered, next_attempt, problem } = delivery;
    let last = last_delivered.map_or("none delivered yet".into(), |time| format!("last delivered {time:.0}"));
    let Some(problem) = problem else { return format!("Delivery    {name}: {waiting} waiting, {last}") };
    let next = next_attempt.map_or(String::new(), |time| format!(", next attempt {time:.0}"));
    format!("FAILING     delivery to {name}: {problem} ({waiting} waiting, {abandoned} abandoned, {last}{next})")
}
