//! The reviewer's program. It needs only the reading halves of the ledger and evidence crates, holds no key, and uses no network.

#[path = "../shared/mod.rs"]
mod shared;
mod timeline;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use shared::print;
use shared::verify_args::{VerifyArgs, remember};
use shared::with_changes::{NOT_COMPARED, to_compare};
use tollbook_changes::records;
use tollbook_ledger::verify::Verdict;
use tollbook_ledger::{DataDir, verify};

const MAX_EVIDENCE_BYTES: u64 = 2 << 30;

/// Checks a Tollbook evidence file, or a whole data folder, offline.
#[derive(Parser)]
#[command(
    name = "tollbook-verify",
    version,
    after_help = "Examples:
  tollbook-verify evidence.json --key \"$VKEY\" --require-complete
  tollbook-verify ./data --key \"$VKEY\" --checkpoint kept.checkpoint
  tollbook-verify ./data --key \"$VKEY\" --report daily.html

Exit status: 0 it holds; 1 it does not; 2 could not check; 3 consistent, but not tied to your key or checkpoint."
)]
struct Arguments {
    /// An evidence file, a data folder, or a copy of its `ledger` folder
    path: PathBuf,

    /// Fail unless the evidence proves that it holds all the records of a run that has ended
    #[arg(long)]
    require_complete: bool,

    #[command(flatten)]
    args: VerifyArgs,
}

fn main() -> ExitCode {
    ExitCode::from(run(&Arguments::parse()).unwrap_or_else(|error| {
        print::error(&error);
        Verdict::CouldNotCheck.exit_code()
    }))
}

fn run(Arguments { path, require_complete, args }: &Arguments) -> Result<u8> {
    let options = args.options()?;
    if path.is_dir() {
        ensure!(!require_complete, "--require-complete is for a run's evidence file, not a data folder");
        let data = DataDir::of_copy(path);
        ensure!(
            data.ledger().exists(),
            "there is no ledger in {}; give a data folder, its `ledger` folder or an evidence file",
            path.display()
        );
        let mut report = verify::verify(&data, &options, &|_| ())?;
        if options.deep {
            report.notices.push(
                "only `tollbook verify --deep` compares the snapshots' rows and the commitments with the records"
                    .into(),
            );
        }
        let changes = records::list(&data, to_compare(&report, &options)).context(NOT_COMPARED)?;
        return args.conclude(&data, &report, &changes);
    }
    ensure!(args.report.is_none(), "--report is checked against a data folder, not an evidence file");
    let text = match tollbook_text::read_user_file(path, MAX_EVIDENCE_BYTES) {
        // Bytes that are not text get the same verdict as any other damage.
        Err(cause) if cause.kind() == std::io::ErrorKind::InvalidData => String::new(),
        read => read?,
    };
    let mut checked = tollbook_evidence::check(&text, &options)?;
    if *require_complete {
        checked.require_complete();
    }
    args.print(&checked, || timeline::describe(&checked))?;
    args.remember.iter().try_for_each(|path| remember(path, checked.verdict, checked.checkpoint.as_ref()))?;
    Ok(checked.verdict.exit_code())
}
