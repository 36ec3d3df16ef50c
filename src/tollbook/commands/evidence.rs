use std::path::PathBuf;

use anyhow::{Result, ensure};
use tollbook_evidence::Subject;
use tollbook_ledger::{Ranges, SignedCheckpoint};
use tollbook_query::prove;
use tollbook_text::counted;
use tollbook_writer::Home;

use super::save_with;
use crate::DONE;
use crate::arguments::{AsOf, seqs};
use crate::shared::print;

/// Write a run's or a finding's records, with proofs, to one file that `tollbook-verify` checks offline
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true), after_help = "Example:\n  tollbook evidence --run r1 -o r1.evidence.json")]
pub(super) struct Evidence {
    /// Every event and run record of this run, or every event of this session
    #[arg(long, value_name = "ID", group = "subject")]
    run: Option<String>,

    /// A recorded finding, its events, and the records of each run that it names
    #[arg(long, value_name = "ID", group = "subject")]
    finding: Option<String>,

    /// Just these records, such as 12,20-29
    #[arg(long, value_name = "SEQS", group = "subject", value_parser = seqs)]
    seq: Option<Ranges>,

    /// The file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,

    /// A checkpoint that the reviewer holds, to link the evidence to; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,

    #[command(flatten)]
    as_of: AsOf,
}

impl Evidence {
    pub(super) async fn run(self, home: Home) -> Result<u8> {
        let home = &self.as_of.apply(home)?;
        let held = self.checkpoint.iter().map(|path| SignedCheckpoint::read_user_file(path));
        let held: Vec<_> = held.collect::<Result<_, _>>()?;
        ensure!(
            held.iter().all(|it| home.reaches(it)),
            "evidence cannot be linked to a --checkpoint that is later than --as-of"
        );
        let subject = self.run.map(Subject::Run).or(self.finding.map(Subject::Finding));
        let subject = subject.unwrap_or_else(|| Subject::Seq(self.seq.unwrap_or_default()));
        let proved = prove(home, subject, held).await?;
        let written = save_with(home, &self.output, |file| proved.write(file))?;
        print::note(format!("Wrote {} to {}.", counted(written.records, "record"), self.output.display()));
        written.warnings.iter().for_each(|warning| print::note(format!("warning: {warning}")));
        Ok(DONE)
    }
}
