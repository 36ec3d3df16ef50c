mod diagnostics;
mod explain;
pub(super) mod file;
mod history;
mod import_export;
mod learn_replay;
mod lint;

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use tollbook_engine::Check;
use tollbook_report::NameKind;
use tollbook_text::counted;
use tollbook_writer::Home;

use super::writing;
use crate::DONE;
use crate::arguments::{By, time_ago};
use crate::shared::print;

/// Manage the allowlist and its versions
#[derive(clap::Subcommand)]
pub(super) enum Policy {
    /// Seal a policy as the next version
    #[command(after_help = "Example:\n  tollbook policy apply policy.toml --since 2026-03-01")]
    Apply {
        /// The policy, in TOML
        file: PathBuf,
        /// When it came into force, if that was before now
        #[arg(long, value_name = "T", value_parser = time_ago)]
        since: Option<Timestamp>,
        /// Why it changed
        #[arg(long)]
        note: Option<String>,
        #[command(flatten)]
        by: By,
    },
    Log(history::Log),
    Diff(history::Diff),
    Learn(learn_replay::Learn),
    Replay(learn_replay::Replay),
    Explain(explain::Explain),
    Lint(lint::Lint),
    Import(import_export::Import),
    Export(import_export::Export),
}

impl Policy {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        match self {
            Self::Log(command) => return command.run(home),
            Self::Diff(command) => return command.run(home),
            Self::Learn(command) => return command.run(home).await,
            Self::Replay(command) => return command.run(home).await,
            Self::Explain(command) => return command.run(home).await,
            Self::Lint(command) => return command.run(home).await,
            Self::Import(command) => return command.run(home),
            Self::Export(command) => return command.run(home).await,
            Self::Apply { file, since, note, by } => {
                let policy = file::read(&file)?;
                let (version, is_new) = writing(home, |transaction| {
                    transaction.apply_policy(policy, &file.to_string_lossy(), since, note.as_deref(), &by.name())
                })?;
                let (number, rules) = (version.version, counted(version.policy.rules.len() as u64, "rule"));
                print::line(match is_new {
                    true => format!("Applied version {number}: {rules}, in force from {:.0}.", version.since),
                    false => format!("Nothing changed: version {number} has the same {rules}."),
                })?;
            }
        }
        Ok(DONE)
    }
}

/// Fails if a task or run that `policy` is asked about looks mistyped. There need be no ledger.
async fn check_name(
    home: &Home,
    policy: &tollbook_schemas::policy::Policy,
    kind: NameKind,
    typed: Option<&str>,
) -> Result<()> {
    let Some(typed) = typed else { return Ok(()) };
    let engine = home.data.ledger().exists().then(|| home.engine(Check::Size)).transpose()?;
    Ok(kind.check_for_policy(engine.as_ref(), policy, typed).await?)
}
