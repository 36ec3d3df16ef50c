//! Erasing and pruning. Both show what they would do, and do it only with --yes.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tollbook_engine::{Check, Store};
use tollbook_ledger::Ranges;
use tollbook_report::NameKind;
use tollbook_text::counted;
use tollbook_writer::Home;
use tollbook_writer::removal::{Erasure, Pruning, Selection};

use super::archive::follow_removal;
use crate::DONE;
use crate::arguments::{By, seqs, time_ago};
use crate::rows::Output;
use crate::shared::print;
use crate::terminal::TERMINAL;

const MAX_LIST_BYTES: u64 = 256 << 20;
const PREVIEW_CHARS: usize = 240;

/// Remove the text of chosen records, by a signed order. The ledger still verifies, and shows that it was done
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("chosen").required(true).multiple(true), after_help = "Examples:
  tollbook erase --seq 1042,1050-1060 --reason 'a password in a URL'
  tollbook erase --where \"host = 'paste.example'\" --reason 'customer data' --yes")]
pub(super) struct Erase {
    /// Records by number, such as 12,20-29
    #[arg(long, value_name = "SEQS", group = "chosen", value_parser = seqs)]
    seq: Vec<Ranges>,

    /// A file of such numbers, as `secrets scan` writes
    #[arg(long, value_name = "FILE", group = "chosen")]
    seq_file: Option<PathBuf>,

    /// Every event and run record of a run
    #[arg(long, value_name = "ID", group = "chosen")]
    run: Option<String>,

    /// The events that meet a SQL condition
    #[arg(long = "where", value_name = "SQL", group = "chosen")]
    condition: Option<String>,

    /// Why. It is kept for ever, so leave the secret out of it
    #[arg(long)]
    reason: String,

    /// Do it. Without this, it only shows what would go
    #[arg(long)]
    yes: bool,

    #[command(flatten)]
    by: By,

    #[command(flatten)]
    output: Output,
}

/// Drop what was sealed before a time, by a signed order. Keys, orders and policy stay, and the ledger still verifies
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook prune --older-than 400d --yes")]
pub(super) struct Prune {
    /// An age such as 400d, or a time. It goes by when records were sealed, not by the times in them
    #[arg(long, visible_alias = "before", value_name = "AGE", value_parser = time_ago)]
    older_than: Timestamp,

    /// Why
    #[arg(long, default_value = "retention")]
    reason: String,

    /// Do it. Without this, it only shows what would go
    #[arg(long)]
    yes: bool,

    #[command(flatten)]
    by: By,
}

impl Erase {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        ensure!(!self.reason.trim().is_empty(), "an erasure needs a reason");
        let listed = self.seq_file.map(|path| {
            seqs(&tollbook_text::read_user_file(&path, MAX_LIST_BYTES)?).with_context(|| path.display().to_string())
        });
        let seqs = self.seq.iter().chain(&listed.transpose()?).flat_map(Ranges::runs).collect();
        // Take the lock first, so that nothing which quotes these records is added between the plan and the order.
        let ledger = self.yes.then(|| home.open(&TERMINAL)).transpose()?;
        let engine = home.engine(Check::Hash)?;
        if let Some(run) = &self.run
            && let Some(unknown) = NameKind::Run.unknown(&engine, run).await?
        {
            // An interrupted erasure is finished by repeating it, and its run may be gone by then.
            ensure!(self.yes && !engine.store().ledger().orders().is_empty(), "{unknown}");
            print::note(format!("warning: {unknown}"));
        }
        let plan = Erasure::plan(&engine, Selection { seqs, run: self.run, condition: self.condition }).await?;
        if !self.yes {
            plan.foresee(engine.store(), &TERMINAL)?;
        }
        // It holds files open that the erasure is about to replace.
        drop(engine);
        let counts = plan
            .counts
            .iter()
            .map(|(type_name, count)| counted(*count, &format!("{type_name} record")))
            .collect::<Vec<_>>()
            .join(", ");
        match ledger {
            ledger if plan.seqs.is_empty() => {
                print::note("No record that is still there matches. Nothing was erased.");
                if let Some(ledger) = ledger {
                    ledger.close();
                    follow_removal(home)?;
                }
            }
            Some(mut ledger) => {
                ledger.erase(plan, &self.by.name(), &self.reason)?;
                ledger.close();
                TERMINAL.clear();
                print::line(format!("Erased {counts}."))?;
                print::note(
                    "Source logs, backups, reports, evidence files and other ledgers' findings may still hold the text.",
                );
                follow_removal(home)?;
            }
            None => {
                let rows = plan.preview.iter().map(|(seq, type_name, text)| json!({"seq": seq, "type": type_name, "record": text.chars().take(PREVIEW_CHARS).collect::<String>()}));
                self.output.values(&["seq", "type", "record"], rows)?;
                print::note(format!(
                    "This would erase {counts} (seq {}). Nothing was erased; add --yes to do it.",
                    plan.seqs
                ));
            }
        }
        Ok(DONE)
    }
}

impl Prune {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let plan = match self.yes {
            true => home.prune(self.older_than, &self.by.name(), &self.reason, &TERMINAL)?,
            false => Pruning::plan(&Store::open(&home.data)?, self.older_than)?,
        };
        TERMINAL.clear();
        let what = format!(
            "{} and {} sealed before {:.0}",
            counted(plan.events, "event"),
            counted(plan.records - plan.events, "other record"),
            self.older_than
        );
        if plan.kept_run_records > 0 {
            print::note(format!(
                "{} of that age must stay, because newer records depend on them.",
                counted(plan.kept_run_records, "run record")
            ));
        }
        print::line(match self.yes {
            _ if plan.blocks.is_empty() => {
                format!("Nothing that can be pruned was sealed before {:.0}.", self.older_than)
            }
            true => format!("Pruned {what}."),
            false => format!("This would prune {what}. Nothing was pruned; add --yes to do it."),
        })?;
        if self.yes {
            follow_removal(home)?;
        }
        Ok(DONE)
    }
}
