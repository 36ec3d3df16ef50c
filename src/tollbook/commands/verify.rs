//! `verify`, on one ledger or several.

use anyhow::{Context, Result, ensure};
use tollbook_changes::LaterChanges;
use tollbook_ledger::DataDir;
use tollbook_ledger::verify::{CheckpointFolder, MatchedAnchors, Options, Report, Verdict};
use tollbook_report::later_changes;

use crate::shared::print;
use crate::shared::verify_args::{Format, VerifyArgs, remember};
use crate::shared::with_changes::{NOT_COMPARED, WithChanges, to_compare};
use crate::terminal::TERMINAL;

/// Check every stored byte of the ledger and its snapshots, and list what later records have changed of a checkpoint's events
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook verify --key ledger.vkey --checkpoint 2026-03-02.checkpoint
  tollbook verify --key ledger.vkey --report daily.html
  tollbook verify --dir s3://audit/east --dir s3://audit/west --key east.vkey --key west.vkey --remember seen/

The separate program `tollbook-verify PATH` takes the same options, and also checks evidence files.")]
pub(super) struct Verify {
    #[command(flatten)]
    args: VerifyArgs,
}

impl Verify {
    pub(super) async fn run(self, mut opened: Vec<Result<DataDir>>) -> Result<u8> {
        if opened.len() > 1 {
            return self.run_on_several(opened).await;
        }
        let data = opened.remove(0)?;
        let (report, changes) = verify(&data, &self.args.options()?).await?;
        self.args.conclude(&data, &report, &changes)
    }

    async fn run_on_several(self, opened: Vec<Result<DataDir>>) -> Result<u8> {
        let (args, mut ledgers, mut unopened) = (&self.args, Vec::new(), Vec::new());
        opened.into_iter().for_each(|it| it.map_or_else(|cause| unopened.push(cause), |data| ledgers.push(data)));
        ensure!(args.report.is_none(), "a report is sealed in one ledger; give only that --dir");
        let mut anchors = args.anchors()?;
        let remembered = args.remember.as_deref().map(CheckpointFolder);
        if let Some(folder) = &remembered {
            anchors.checkpoint_files.extend(folder.open_for(&ledgers)?);
        }
        let MatchedAnchors { options, unmatched } = anchors.by_origin(&ledgers)?;
        let (mut reports, mut changes) = (Vec::new(), Vec::new());
        for (data, options) in ledgers.iter().zip(options) {
            let (report, own_changes) = verify(data, &Options { deep: args.deep, ..options }).await?;
            reports.push(report);
            changes.push(own_changes);
        }

        let whole = reports.iter().zip(&changes).map(|(verdict, later_changes)| WithChanges { verdict, later_changes });
        let whole = Vec::from_iter(whole);
        let lines = |(data, report): (&DataDir, &WithChanges<Report>)| {
            format!("{}: {report}", data.root().display()).lines().map(str::to_owned).collect::<Vec<_>>()
        };
        match args.format {
            Format::Jsonl => whole.iter().try_for_each(|report| print::json(report, false))?,
            _ => args.print(&whole, || ledgers.iter().zip(&whole).flat_map(lines).collect())?,
        }
        for report in &reports {
            if let (Some(folder), Some(checkpoint)) = (&remembered, &report.checkpoint) {
                remember(&folder.file_for(&checkpoint.origin), report.verdict, Some(checkpoint))?;
            }
        }
        let mut verdicts: Vec<_> = reports.iter().map(|it| it.verdict).collect();
        for cause in &unopened {
            print::error(cause);
            verdicts.push(if crate::is_damage(cause) { Verdict::Damaged } else { Verdict::CouldNotCheck });
        }
        // An unmatched anchor may belong to a ledger that could not be opened.
        for cause in unmatched.into_iter().filter(|_| unopened.is_empty()) {
            print::error(&anyhow::Error::msg(cause));
            verdicts.push(Verdict::Damaged);
        }
        let worst = [Verdict::Damaged, Verdict::CouldNotCheck, Verdict::Unanchored]
            .into_iter()
            .find(|it| verdicts.contains(it));
        Ok(worst.unwrap_or(Verdict::Intact).exit_code())
    }
}

async fn verify(data: &DataDir, options: &Options) -> Result<(Report, Vec<LaterChanges>)> {
    let report = tollbook_writer::verify(data, options, &TERMINAL)?;
    TERMINAL.clear();
    let changes = later_changes(data, to_compare(&report, options), &Default::default()).await;
    Ok((report, changes.context(NOT_COMPARED)?))
}
