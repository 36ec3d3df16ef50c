//! `verify`, on one ledger or several.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::verify::{Options, Report, Verdict};
use tollbook_ledger::{DataDir, Hash, SignedCheckpoint, VerifierKey};

use crate::shared::print;
use crate::shared::review::{Format, Review, remember};
use crate::terminal::TERMINAL;

/// Check every stored byte of the ledger and its snapshots
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook verify --key ledger.vkey --checkpoint 2026-03-02.checkpoint
  tollbook verify --key ledger.vkey --report daily.html
  tollbook verify --dir s3://audit/east --dir s3://audit/west --key east.vkey --key west.vkey --remember seen/

The separate program `tollbook-verify PATH` takes the same options, and also checks evidence files.")]
pub(super) struct Verify {
    #[command(flatten)]
    review: Review,
}

impl Verify {
    pub(super) fn run(self, mut opened: Vec<Result<DataDir>>) -> Result<u8> {
        if opened.len() > 1 {
            return self.run_on_several(opened);
        }
        let data = opened.remove(0)?;
        let report = tollbook_service::verify(&data, &self.review.options()?, &TERMINAL)?;
        TERMINAL.clear();
        self.review.conclude(&data, &report)
    }

    fn run_on_several(self, opened: Vec<Result<DataDir>>) -> Result<u8> {
        let (review, mut ledgers, mut unopened) = (&self.review, Vec::new(), Vec::new());
        opened.into_iter().for_each(|it| it.map_or_else(|cause| unopened.push(cause), |data| ledgers.push(data)));
        ensure!(review.report.is_none(), "a report is sealed in one ledger; give only that --dir");
        let mut brought = review.options_without_key()?;
        let memory = |origin: &str| {
            Some(review.remember.as_ref()?.join(format!("{}.checkpoint", &Hash::of(origin.as_bytes()).to_hex()[..16])))
        };
        if let Some(folder) = &review.remember {
            ensure!(!folder.is_file(), "with several ledgers, --remember names a folder");
            // The second's checkpoint would take the first's place, and a fork between them would be forgotten.
            let (origins, mut seen) = (origins_of(&ledgers), BTreeSet::new());
            if let Some(twin) = origins.iter().find(|it| !it.is_empty() && !seen.insert(*it)) {
                bail!("two of these are the ledger {twin:?}; with --remember, verify each copy by itself");
            }
            durable::create_dir(folder, Access::Shared)?;
            for path in
                durable::list(folder)?.into_iter().filter(|path| path.extension().is_some_and(|it| it == "checkpoint"))
            {
                brought.checkpoints.push((path.display().to_string(), SignedCheckpoint::read_saved_copy(&path)?));
            }
        }
        let (reviews, absent) = apportion_by_name(&review.key, &brought, &ledgers);
        let verify = |(data, options)| tollbook_service::verify(data, options, &TERMINAL);
        let reports: Vec<Report> = ledgers.iter().zip(&reviews).map(verify).collect::<Result<_>>()?;
        TERMINAL.clear();

        let lines = |(data, report): (&DataDir, &Report)| {
            format!("{}: {report}", data.root().display()).lines().map(str::to_owned).collect::<Vec<_>>()
        };
        match review.format {
            Format::Jsonl => reports.iter().try_for_each(|report| print::json(report, false))?,
            _ => review.print(&reports, || ledgers.iter().zip(&reports).flat_map(lines).collect())?,
        }
        for report in &reports {
            report
                .checkpoint
                .as_ref()
                .and_then(|it| memory(&it.origin))
                .map(|path| remember(&path, report))
                .transpose()?;
        }
        let mut verdicts: Vec<_> = reports.iter().map(|it| it.verdict).collect();
        for cause in &unopened {
            print::error(cause);
            verdicts.push(if crate::is_damage(cause) { Verdict::Damaged } else { Verdict::CouldNotCheck });
        }
        // Otherwise they may be for one that could not be opened.
        for cause in absent.into_iter().filter(|_| unopened.is_empty()) {
            print::error(&anyhow::Error::msg(cause));
            verdicts.push(Verdict::Damaged);
        }
        let worst = [Verdict::Damaged, Verdict::CouldNotCheck, Verdict::Unanchored]
            .into_iter()
            .find(|it| verdicts.contains(it));
        Ok(worst.unwrap_or(Verdict::Intact).exit_code())
    }
}

/// As [`apportion_by_name`], but a ledger by itself gets all that was brought.
pub(super) fn apportion(keys: &[VerifierKey], brought: &Options, ledgers: &[DataDir]) -> (Vec<Options>, Vec<String>) {
    match (ledgers, keys) {
        ([_], [] | [_]) => (vec![Options { key: keys.first().cloned(), ..brought.clone() }], Vec::new()),
        _ => apportion_by_name(keys, brought, ledgers),
    }
}

/// Empty for one whose checkpoint cannot be read.
fn origins_of(ledgers: &[DataDir]) -> Vec<String> {
    ledgers.iter().map(|data| data.read_checkpoint().map_or(String::new(), |it| it.origin.clone())).collect()
}

/// Gives each ledger the key and the checkpoints that bear its name. One that no ledger answers to is told of, since
/// that is how a ledger looks which was left out or swapped for another.
fn apportion_by_name(keys: &[VerifierKey], brought: &Options, ledgers: &[DataDir]) -> (Vec<Options>, Vec<String>) {
    let origins = origins_of(ledgers);
    let own = |origin: &String| Options {
        key: keys.iter().find(|key| key.name() == origin).cloned(),
        checkpoints: brought.checkpoints.iter().filter(|(_, it)| it.origin == *origin).cloned().collect(),
        ..brought.clone()
    };
    let named = keys.iter().map(VerifierKey::name).chain(brought.checkpoints.iter().map(|(_, it)| it.origin.as_str()));
    let absent: BTreeSet<_> = named.filter(|name| !origins.iter().any(|origin| origin == name)).collect();
    let told = |name| format!("a key or a checkpoint was given for {name:?}, and no --dir holds that ledger");
    (origins.iter().map(own).collect(), absent.into_iter().map(told).collect())
}
