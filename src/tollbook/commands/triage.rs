//! What an analyst does with a finding.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::json;
use tollbook_detect::{Decision, TriagePlan, TriageRequest};
use tollbook_engine::Store;
use tollbook_engine::findings::FindingStore;
use tollbook_schemas::{HostPattern, Resolution, Suppression};
use tollbook_text::counted;
use tollbook_writer::{Home, SuppressionPreview, check_suppression};

use super::detect::print_findings;
use super::writing;
use crate::DONE;
use crate::arguments::{By, assignment, time_ahead};
use crate::rows::Output;
use crate::shared::print;

/// Record a judgement of findings, or of whole cases. New evidence reopens a closed finding
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tollbook triage close 3f2b8c1e --note 'token revoked'\n  tollbook triage close 3f2b8c1e --harmless --note 'the nightly export'"
)]
pub(super) struct Triage {
    #[arg(value_enum)]
    action: Action,

    /// The ids of findings or cases, or their starts
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,

    /// With close: it is ordinary traffic. Baselines learn it, and a case covers its later runs unless they are markedly worse
    #[arg(long)]
    harmless: bool,

    /// With close: it was dealt with, and is reported if it happens again. This is the default
    #[arg(long, conflicts_with = "harmless")]
    resolved: bool,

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
    /// It was dealt with, or with --harmless is ordinary traffic
    Close,
    /// It needs another look. A case that was called harmless no longer is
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
        let decision = match self.action {
            Action::Close if self.harmless => Decision::Close(Resolution::Harmless),
            Action::Close => Decision::Close(Resolution::Resolved),
            _ if self.harmless || self.resolved => bail!("--harmless and --resolved go with `triage close`"),
            Action::Acknowledge => Decision::Acknowledge,
            Action::Confirm => Decision::Confirm,
            Action::Reopen => Decision::Reopen,
        };
        let request =
            TriageRequest { ids: self.ids, shown: Default::default(), decision, note: self.note, by: self.by.name() };
        let TriagePlan { records, skipped } = writing(home, |transaction| transaction.triage(request))?;
        for record in &records {
            let resolution = record.resolution.map_or(String::new(), |resolution| format!(" as {resolution}"));
            print::line(format!("{} is {}{resolution}", record.finding, record.status))?;
        }
        skipped.iter().for_each(|(id, why)| print::note(format!("{id} is left as it is: {why}.")));
        ensure!(!records.is_empty(), "there was no finding to judge");
        if decision == Decision::Close(Resolution::Harmless) {
            let cases: BTreeSet<&str> = records.iter().filter_map(|it| it.case_id.as_deref()).collect();
            cases.iter().for_each(|id| {
                print::note(format!("Case {id} covers its later runs, unless they are markedly worse."))
            });
            if cases.is_empty() && skipped.is_empty() {
                print::note("To cover later runs too, give the case's id, which `tollbook finding` shows.");
            }
        }
        Ok(DONE)
    }
}

impl Suppress {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let book = Store::open(&home.data)?.findings()?.clone();
        match self {
            Self::Add(add) => add.run(home, &book)?,
            Self::Lift { number, by } => {
                writing(home, |transaction| transaction.lift_suppression(number, &by.name()))?;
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
    fn run(self, home: &Home, book: &FindingStore) -> Result<()> {
        let Self { rule, task, run: run_id, host, details, owner, reason, expires, dry_run, by, output } = self;
        if !book.findings().any(|finding| finding.rule == rule) {
            home.settings.rules(&[])?.get(&rule).context("--rule")?;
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
        let (preview, now) = (SuppressionPreview::of(&suppression, book), Timestamp::now());
        let SuppressionPreview { hidden, critical } = &preview;
        print_findings(&hidden.iter().map(|finding| book.standing(finding, now)).collect::<Vec<_>>(), output)?;
        let hosts = Vec::from_iter(preview.hosts());
        if !hosts.is_empty() {
            print::note(format!("Their hosts: {}.", hosts.join(", ")));
        }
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
            let number = writing(home, |transaction| transaction.suppress(&suppression))?;
            print::note(format!("Suppression {number} hides {hidden}, and any like them until {expires:.0}."));
        }
        Ok(())
    }
}
