//! What an analyst does with a finding.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;
use tollbook_analyzer::Store;
use tollbook_analyzer::detect::Casebook;
use tollbook_schemas::{HostPattern, Status, Suppression};
use tollbook_service::console::Preview;
use tollbook_service::{Home, check_suppression};
use tollbook_text::counted;

use super::detect::print_findings;
use super::writing;
use crate::DONE;
use crate::arguments::{By, assignment, time_ahead};
use crate::rows::Output;
use crate::shared::print;

/// Record a judgement of findings. New evidence reopens a closed one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook triage close 3f2b8c1e --note 'the nightly export'")]
pub(super) struct Triage {
    #[arg(value_enum)]
    action: Action,

    /// The findings' ids, or their starts
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,

    /// Why
    #[arg(long)]
    note: Option<String>,

    #[command(flatten)]
    by: By,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Someone is looking at it
    #[value(alias = "ack")]
    Acknowledge,
    /// It is real. Its run is kept out of every baseline
    Confirm,
    /// It is harmless, or dealt with
    Close,
    Reopen,
}

/// Hide a narrow kind of finding for a while. A critical one is never hidden
#[derive(clap::Subcommand)]
pub(super) enum Suppress {
    /// Show what a suppression would hide, and record it
    #[command(
        after_help = "Example:\n  tollbook suppress add --rule beacon --task deploy --host ci.example.com \\\n    --owner platform --reason 'polls the build' --expires 30d --dry-run"
    )]
    Add(Box<Add>),

    /// List the suppressions, with how many findings each hides
    #[command(after_help = "Example:\n  tollbook suppress list")]
    List(Output),

    /// End one before it expires
    #[command(after_help = "Example:\n  tollbook suppress lift 1042")]
    Lift {
        /// Its number in the list
        number: u64,
        #[command(flatten)]
        by: By,
    },
}

#[derive(clap::Args)]
pub(super) struct Add {
    /// The rule whose findings to hide
    #[arg(long, value_name = "ID")]
    rule: String,
    /// Only for this task
    #[arg(long)]
    task: Option<String>,
    /// Only for this run
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only for this host or pattern
    #[arg(long, value_name = "PATTERN")]
    host: Option<HostPattern>,
    /// Only where a detail has this value; may be repeated
    #[arg(long = "where", value_name = "NAME=VALUE", value_parser = assignment)]
    details: Vec<(String, String)>,
    /// Who answers for it
    #[arg(long)]
    owner: String,
    /// Why these findings are harmless
    #[arg(long)]
    reason: String,
    /// When it ends: a date, or a length such as 30d. A year at most
    #[arg(long, value_name = "T", value_parser = time_ahead)]
    expires: Timestamp,
    /// Only show what it would hide
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    output: Output,
}

impl Triage {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let status = match self.action {
            Action::Acknowledge => Status::Acknowledged,
            Action::Confirm => Status::Confirmed,
            Action::Close => Status::Closed,
            Action::Reopen => Status::Open,
        };
        let ids = writing(home, |session| {
            session.triage(&self.ids, &Default::default(), status, self.note.as_deref(), &self.by.name())
        })?;
        ids.iter().try_for_each(|id| print::line(format!("{id} is {status}")))?;
        Ok(DONE)
    }
}

impl Suppress {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let book = Casebook::read(&Store::open(&home.data)?)?;
        match self {
            Self::Add(add) => add.run(home, &book)?,
            Self::Lift { number, by } => {
                writing(home, |session| session.lift_suppression(number, &by.name()))?;
                print::line(format!("Suppression {number} is lifted."))?;
            }
            Self::List(output) => {
                let rows = book.suppressions().iter().map(|(number, suppression)| {
                    let mut row = json!(suppression);
                    let active = suppression.expires > Timestamp::now();
                    (row["number"], row["active"]) = (json!(number), json!(active));
                    row["hides"] =
                        json!(book.findings().filter(|finding| active && suppression.hides(finding)).count());
                    row
                });
                output.values(
                    &[
                        "number", "rule", "task", "run_id", "host", "details", "owner", "reason", "expires", "active",
                        "hides",
                    ],
                    rows,
                )?;
            }
        }
        Ok(DONE)
    }
}

impl Add {
    fn run(self, home: &Home, book: &Casebook) -> Result<()> {
        let Self { rule, task, run: run_id, host, details, owner, reason, expires, dry_run, by, output } = self;
        if !book.findings().any(|finding| finding.rule == rule) {
            home.config.rules(&[])?.get(&rule).context("--rule")?;
        }
        let suppression = Suppression {
            rule,
            task,
            run_id,
            host,
            details: details.into_iter().collect(),
            owner,
            reason,
            expires,
            by: by.name(),
        };
        check_suppression(&suppression)?;
        let Preview { hidden, critical } = Preview::of(&suppression, book);
        print_findings(&hidden.iter().map(|finding| (*finding, Status::Open)).collect::<Vec<_>>(), output)?;
        if !critical.is_empty() {
            print::note(format!(
                "{} in its scope will stay open: a critical one is never hidden.",
                counted(critical.len() as u64, "finding")
            ));
        }
        let hidden = counted(hidden.len() as u64, "open finding");
        if dry_run {
            print::note(format!("It would hide {hidden}. Nothing was recorded."));
        } else {
            let number = writing(home, |session| session.suppress(&suppression))?;
            print::note(format!("Suppression {number} hides {hidden}, and any like them until {expires:.0}."));
        }
        Ok(())
    }
}
