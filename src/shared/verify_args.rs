//! The arguments of a verification, and printing its verdict.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tollbook_changes::LaterChanges;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::verify::{self, Options, Report, TrustAnchors, Verdict};
use tollbook_ledger::{DataDir, KeyRole, SignedCheckpoint, VerifierKey, WitnessPolicy};

use super::print;
use super::with_changes::WithChanges;

#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    /// The verifier key that `init` printed, or a file that holds it; one for each ledger
    #[arg(long, value_name = "VKEY", value_parser = verifier_key)]
    pub key: Vec<VerifierKey>,

    /// A checkpoint that was kept outside the operator's reach; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,

    /// Check against the checkpoint saved in this file, then save the new one there. For several ledgers, a folder
    #[arg(long, value_name = "FILE")]
    pub remember: Option<PathBuf>,

    /// The key of a witness whose cosignature is demanded; may be repeated
    #[arg(long, value_name = "WKEY", value_parser = verifier_key)]
    witness: Vec<VerifierKey>,

    /// How many of the witnesses must have cosigned [default: all]
    #[arg(long, value_name = "N", requires = "witness")]
    quorum: Option<usize>,

    /// Also decompress every block and recompute what is derived from its records
    #[arg(long)]
    pub deep: bool,

    /// Also check that this file is a sealed report, and unchanged
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// How to print the verdict
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "table")]
    Text,
    Json,
    Jsonl,
}

/// A key, or the path of a file that holds one.
pub(crate) fn verifier_key(given: &str) -> Result<VerifierKey, tollbook_ledger::Error> {
    // Every key has a plus sign, so what has none was meant as a path.
    let is_path = Path::new(given).exists() || !given.contains('+');
    let from_file = || {
        tollbook_text::read_user_file(Path::new(given), 4096).map_err(tollbook_ledger::Error::UserFile)?.trim().parse()
    };
    given.trim().parse().or_else(|cause| if is_path { from_file() } else { Err(cause) })
}

/// Saves the checkpoint of a ledger, or of evidence, that passed.
pub(crate) fn remember(path: &Path, verdict: Verdict, checkpoint: Option<&SignedCheckpoint>) -> Result<()> {
    let passed = matches!(verdict, Verdict::Intact | Verdict::Unanchored);
    let Some(checkpoint) = checkpoint.filter(|_| passed) else { return Ok(()) };
    durable::replace(path, checkpoint.to_string().as_bytes(), Access::Shared).context("cannot remember the checkpoint")
}

impl VerifyArgs {
    /// For one ledger, with the checkpoint that `--remember` saved.
    pub(crate) fn options(&self) -> Result<Options> {
        ensure!(self.key.len() <= 1, "one ledger has one --key");
        let mut anchors = self.anchors()?;
        anchors.checkpoint_files.extend(self.remember.clone().filter(|path| path.try_exists().unwrap_or(true)));
        Ok(Options { deep: self.deep, ..anchors.for_one()? })
    }

    /// The anchors from every argument but `--remember`.
    pub(crate) fn anchors(&self) -> Result<TrustAnchors> {
        ensure!(self.key.iter().all(|key| key.role() == KeyRole::Ledger), "--key was given a witness's key");
        ensure!(self.witness.iter().all(|key| key.role() == KeyRole::Witness), "--witness was given a ledger's key");
        let quorum = self.quorum.unwrap_or(self.witness.len());
        ensure!(quorum <= self.witness.len(), "a quorum of {quorum} needs that many --witness keys");
        let witnesses = WitnessPolicy { witnesses: self.witness.clone(), quorum };
        Ok(TrustAnchors { keys: self.key.clone(), checkpoint_files: self.checkpoint.clone(), witnesses })
    }

    /// Prints the verdict on a folder, remembers its checkpoint if it passed, and gives the exit status.
    pub(crate) fn conclude(&self, data: &DataDir, report: &Report, later_changes: &[LaterChanges]) -> Result<u8> {
        let lines = |text: String| text.lines().map(str::to_owned).collect();
        let verdict = match &self.report {
            Some(path) => {
                let checked = verify::check_report(data, report.clone(), path)?;
                let whole = WithChanges { verdict: &checked, later_changes };
                self.print(&whole, || lines(whole.to_string())).map(|()| checked.verdict)?
            }
            None => {
                let whole = WithChanges { verdict: report, later_changes };
                self.print(&whole, || lines(whole.to_string())).map(|()| report.verdict)?
            }
        };
        self.remember.iter().try_for_each(|path| remember(path, report.verdict, report.checkpoint.as_ref()))?;
        Ok(verdict.exit_code())
    }

    pub(crate) fn print(&self, verdict: &impl serde::Serialize, as_lines: impl FnOnce() -> Vec<String>) -> Result<()> {
        match self.format {
            Format::Text => as_lines().iter().try_for_each(print::line),
            Format::Json => print::json(verdict, true),
            Format::Jsonl => print::json(verdict, false),
        }
    }
}
