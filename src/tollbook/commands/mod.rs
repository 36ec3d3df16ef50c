//! The commands, a file for each family. Each returns its exit status.

mod archive;
mod cluster;
mod collector;
mod console;
mod demo;
mod detect;
mod evidence;
mod exec;
mod export;
mod finding;
mod groups;
mod help;
mod hook;
mod indicators;
mod ingest;
mod ledger;
mod policy;
mod print_findings;
mod print_rows;
mod questions;
mod removal;
mod report;
mod run;
mod run_description;
mod run_summary;
mod secrets;
mod serve;
mod shell;
mod sql;
mod suppress;
mod triage;
mod verify;
mod witness;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tollbook_ledger::durable::Access;
use tollbook_writer::{Home, OpenLedger, Transaction};

use crate::arguments::Places;
use crate::terminal::TERMINAL;
pub(crate) use groups::parse_arguments;

/// A tamper-evident audit log and analyzer for the network traffic of coding-agent sandboxes.
#[derive(clap::Parser)]
#[command(
    name = "tollbook",
    version,
    after_help = "Example:
  tollbook demo    # start here

Exit status: 0 done; 1 the check failed; 2 wrong call, or could not run; 3 `verify` found the data consistent but unanchored."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    places: Places,
}

#[derive(clap::Subcommand)]
enum Command {
    Demo(demo::Demo),
    Init(ledger::Init),
    Ingest(ingest::Ingest),
    Serve(serve::Serve),
    Collect(serve::Collect),
    #[command(subcommand, after_help = "Example:\n  tollbook collector enroll host-17.key")]
    Collector(collector::Collector),
    #[command(subcommand, after_help = "Example:\n  tollbook partition release tollbook 3 > partition-3.json")]
    Partition(collector::Partition),
    Status(serve::Status),
    #[command(subcommand, after_help = "Example:\n  tollbook run start r1 --task fix-tests --ip 10.0.0.7")]
    Run(run::Run),
    Connect(hook::Connect),
    Hook(hook::Hook),
    Snapshot(ledger::Snapshot),
    Sql(sql::Sql),
    Hunt(sql::Hunt),
    Detect(detect::Detect),
    Findings(questions::ListFindings),
    Finding(finding::Show),
    Changes(questions::ShowChanges),
    Host(questions::ShowHost),
    Triage(triage::Triage),
    #[command(subcommand, after_help = "Example:\n  tollbook suppress list")]
    Suppress(suppress::Suppress),
    Report(report::Report),
    Console(console::Console),
    Export(export::Export),
    #[command(subcommand, after_help = "Example:\n  tollbook secrets add deploy-key < deploy.key")]
    Secrets(secrets::Secrets),
    #[command(subcommand, after_help = "Example:\n  tollbook indicators add feed.csv")]
    Indicators(indicators::Indicators),
    #[command(subcommand, after_help = "Example:\n  tollbook policy learn --task fix-tests > narrow.toml")]
    Policy(policy::Policy),
    Checkpoint(ledger::Checkpoint),
    Verify(verify::Verify),
    Evidence(evidence::Evidence),
    #[command(subcommand, after_help = "Example:\n  tollbook key rotate")]
    Key(ledger::Key),
    Erase(removal::Erase),
    Prune(removal::Prune),
    Archive(archive::Archive),
    Restore(archive::Restore),
    #[command(subcommand, after_help = "Example:\n  tollbook cluster scheduler")]
    Cluster(cluster::Cluster),
    Cosign(witness::Cosign),
    Witness(witness::Serve),
    Completions(help::Completions),
    Man(help::Man),
}

impl Cli {
    pub(crate) async fn run(self) -> Result<u8> {
        let places = &self.places;
        places.check_none_was_dropped(std::env::args_os())?;
        match self.command {
            Command::Demo(command) => command.run(places).await,
            Command::Init(command) => command.run(&places.home()?),
            Command::Ingest(command) => command.run(&places.home()?),
            Command::Serve(command) => command.run(places.home()?).await,
            Command::Collect(command) => command.run(places).await,
            Command::Collector(command) => command.run(places),
            Command::Partition(command) => command.run(&places.home()?),
            Command::Status(command) => command.run(&places.home_or_spool()?).await,
            Command::Run(command) => command.run(places).await,
            Command::Connect(command) => command.run(),
            Command::Hook(command) => command.run(),
            Command::Snapshot(command) => command.run(&places.home()?),
            Command::Sql(command) => command.run(places).await,
            Command::Hunt(command) => command.run(places).await,
            Command::Detect(command) => command.run(places).await,
            Command::Findings(command) => command.run(places).await,
            Command::Changes(command) => command.run(places).await,
            Command::Host(command) => command.run(places).await,
            Command::Finding(command) => command.run(&places.readable()?).await,
            Command::Triage(command) => command.run(&places.home()?),
            Command::Suppress(command) => command.run(&places.home()?).await,
            Command::Report(command) => command.run(places).await,
            Command::Console(command) => command.run(places.home()?).await,
            Command::Export(command) => command.run(&places.readable()?).await,
            Command::Secrets(command) => command.run(&places.home()?),
            Command::Indicators(command) => command.run(places).await,
            Command::Policy(command) => command.run(&places.home()?).await,
            Command::Checkpoint(command) => command.run(&places.ledger()?),
            Command::Verify(command) => command.run(places.each_ledger()).await,
            Command::Evidence(command) => command.run(places.readable()?).await,
            Command::Key(command) => command.run(&places.home()?),
            Command::Erase(command) => command.run(&places.home()?).await,
            Command::Prune(command) => command.run(&places.home()?),
            Command::Archive(command) => command.run(&places.home()?),
            Command::Restore(command) => command.run(&places.home()?),
            Command::Cluster(command) => command.run().await,
            Command::Cosign(command) => command.run(&places.home()?),
            Command::Witness(command) => command.run(places).await,
            Command::Completions(command) => command.run(),
            Command::Man(command) => {
                crate::umask::restore();
                command.run()
            }
        }
    }
}

/// Runs one transaction, and has witnesses cosign the result.
fn writing<T>(home: &Home, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
    let mut transaction = home.begin(&TERMINAL)?;
    let done = work(&mut transaction)?;
    transaction.close();
    TERMINAL.clear();
    Ok(done)
}

/// As [`writing`], for work that needs the ledger's files or keys to itself. A running `serve` waits meanwhile.
fn exclusively<T>(home: &Home, work: impl FnOnce(&mut OpenLedger) -> Result<T>) -> Result<T> {
    let mut ledger = home.open(&TERMINAL)?;
    let done = work(&mut ledger)?;
    ledger.close();
    TERMINAL.clear();
    Ok(done)
}

/// Writes a file whole or not at all, and never into the ledger.
fn save(home: &Home, path: &Path, bytes: &[u8]) -> Result<()> {
    save_with(home, path, |file| file.write_all(bytes).with_context(|| format!("cannot write {}", path.display())))
}

/// As [`save`], with what `fill` writes.
fn save_with<T>(home: &Home, path: &Path, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let is_checked = |checked: std::path::PathBuf| {
        folder.canonicalize().ok().zip(checked.canonicalize().ok()).is_some_and(|(a, b)| a.starts_with(b))
    };
    anyhow::ensure!(
        !is_checked(home.data.ledger()) && !is_checked(home.data.snapshots()),
        "{} would be a stray file in the ledger; choose another place",
        path.display()
    );
    let cannot_write = || format!("cannot write {}", path.display());
    if path.exists() && !path.is_file() {
        return fill(&mut File::create(path).with_context(cannot_write)?);
    }
    let mut draft = draft_in(folder).with_context(cannot_write)?;
    let filled = fill(draft.as_file_mut())?;
    draft.persist(path).with_context(cannot_write).map(|_| filled)
}

/// A temporary file that is to be renamed to an output file.
fn draft_in(folder: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(Access::Shared.file_mode())).tempfile_in(folder)
}
