use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use tollbook_schemas::policy;
use tollbook_text::counted;
use tollbook_writer::Home;

use super::writing;
use crate::DONE;
use crate::arguments::{By, time_ago};
use crate::shared::print;

pub(super) const MAX_FILE_BYTES: u64 = 8 << 20;
pub(super) const NO_POLICY: &str = "the ledger holds no policy; `tollbook policy apply FILE` seals one";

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
    Log(super::policy_history::Log),
    Diff(super::policy_history::Diff),
    Learn(super::policy_traffic::Learn),
    Replay(super::policy_traffic::Replay),
    Explain(super::policy_explain::Explain),
    Lint(super::policy_lint::Lint),
    Import(super::policy_exchange::Import),
    Export(super::policy_exchange::Export),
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
            Self::Export(command) => return command.run(home),
            Self::Apply { file, since, note, by } => {
                let policy = read(&file)?;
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

/// For a time that is written into a policy.
pub(super) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// `-` is standard input.
pub(super) fn read(path: &Path) -> Result<policy::Policy> {
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let text = tollbook_text::read_user_file(source, MAX_FILE_BYTES)?;
    // An empty file is what a failed command leaves behind a `>`.
    ensure!(
        !text.trim().is_empty(),
        "{}: it is empty; a policy that denies everything is `allow = []`",
        path.display()
    );
    policy::Policy::from_toml(&text).map_err(|mistake| anyhow!("{}:{mistake}", path.display()))
}
