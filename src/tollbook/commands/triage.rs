//! What an analyst does with a finding.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use tollbook_detect::{Decision, TriagePlan, TriageRequest};
use tollbook_schemas::Resolution;
use tollbook_writer::Home;

use super::writing;
use crate::DONE;
use crate::arguments::By;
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
