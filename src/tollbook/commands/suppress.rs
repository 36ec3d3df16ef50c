//! `suppress add`, `list` and `lift`.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tollbook_engine::{Check, Store};
use tollbook_schemas::{HostPattern, Suppression};
use tollbook_text::counted;
use tollbook_writer::{Home, Suppressed, SuppressionPreview, check_names, check_suppression, list_suppressions};

use super::print_findings::print_findings;
use super::writing;
use crate::DONE;
use crate::arguments::{By, assignment, time_ahead};
use crate::rows::Output;
use crate::shared::print;

const COLUMNS: [&str; 12] = [
    "number",
    "rule",
    "task",
    "run_id",
    "host",
    "details",
    "owner",
    "reason",
    "expires",
    "active",
    "hides",
    "lifted_by",
];

/// Hide a narrow kind of finding for a while. A critical one is never hidden
#[derive(clap::Subcommand)]
pub(super) enum Suppress {
    /// Show what a suppression would hide, and record it
    #[command(
        after_help = "Example:\n  tollbook suppress add --rule beacon --task deploy --host ci.example.com \\\n    --owner platform --reason 'polls the build' --expires 30d --dry-run"
    )]
    Add(Box<Add>),

    /// List the suppressions, also expired and lifted ones, with how many findings each hides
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
    /// Only for this host or pattern; may be repeated, which records a suppression for each
    #[arg(long = "host", value_name = "PATTERN")]
    hosts: Vec<HostPattern>,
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

impl Suppress {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        match self {
            Self::Add(add) => add.run(home).await?,
            Self::Lift { number, by } => {
                writing(home, |transaction| transaction.lift_suppression(number, &by.name()))?;
                print::line(format!("Suppression {number} is lifted."))?;
            }
            Self::List(output) => {
                let rows = list_suppressions(&Store::open(&home.data)?)?.into_iter().map(|listed| {
                    let mut row = json!(listed.suppression);
                    row["number"] = json!(listed.number);
                    row["active"] = json!(listed.is_active);
                    row["hides"] = json!(listed.hides);
                    row["lifted_by"] = json!(listed.lifted.map(|lifted| lifted.by));
                    row
                });
                output.values(&COLUMNS, rows)?;
            }
        }
        Ok(DONE)
    }
}

impl Add {
    async fn run(self, home: &Home) -> Result<()> {
        let (suppressions, engine) = (self.suppressions(), home.engine(Check::Size)?);
        suppressions.iter().try_for_each(check_suppression)?;
        check_names(home, &engine, &suppressions[0]).await?;
        let (book, now) = (engine.store().findings()?.clone(), Timestamp::now());
        drop(engine);

        let preview = SuppressionPreview::of(&suppressions, &book);
        let hidden: Vec<_> = preview.hidden.iter().map(|finding| book.standing(finding, now)).collect();
        print_findings(home, &hidden, self.output)?;
        let hosts = Vec::from_iter(preview.hosts());
        if !hosts.is_empty() {
            print::note(format!("Their hosts: {}.", hosts.join(", ")));
        }
        if !preview.critical.is_empty() {
            let critical = counted(preview.critical.len() as u64, "finding");
            print::note(format!("{critical} in its scope will stay open: a critical one is never hidden."));
        }
        let open = |count: usize| counted(count as u64, "open finding");
        if self.dry_run {
            print::note(format!("It would hide {}. Nothing was recorded.", open(hidden.len())));
            return Ok(());
        }
        writing(home, |transaction| {
            for suppression in &suppressions {
                let hides = open(preview.hidden.iter().filter(|it| suppression.hides(it)).count());
                print::note(match transaction.suppress(suppression)? {
                    Suppressed::Recorded(number) => {
                        format!("Suppression {number} hides {hides}, and any like them until {:.0}.", self.expires)
                    }
                    Suppressed::Duplicate(number) => {
                        format!("Suppression {number} already has this scope, for as long. It was not recorded again.")
                    }
                });
            }
            Ok(())
        })
    }

    /// One for each host, or one for any host.
    fn suppressions(&self) -> Vec<Suppression> {
        let for_host = |host: Option<&HostPattern>| Suppression {
            rule: self.rule.trim().into(),
            task: self.task.as_deref().map(|task| task.trim().into()),
            run_id: self.run.as_deref().map(|run| run.trim().into()),
            host: host.cloned(),
            details: self.details.iter().cloned().collect(),
            owner: self.owner.clone(),
            reason: self.reason.clone(),
            expires: self.expires,
            by: self.by.name(),
        };
        match self.hosts.is_empty() {
            true => vec![for_host(None)],
            false => BTreeSet::from_iter(&self.hosts).into_iter().map(Some).map(for_host).collect(),
        }
    }
}
