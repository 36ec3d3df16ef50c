//! `run start`, `run phase` and `run end`, and the way to the other commands of `run`.

mod proxy;

use anyhow::Result;
use tollbook_schemas::{RunAttributes, RunKind};

use super::exec::Exec;
use super::questions::{ListCredentials, ShowRun};
use super::run_description::{Description, Subject};
use crate::DONE;
use crate::arguments::Places;
use crate::shared::print;
use crate::terminal::TERMINAL;

/// Declare runs, so that traffic can be attributed to them, and see what one did
#[derive(clap::Subcommand)]
pub(super) enum Run {
    /// Say that a run has started, and how to recognise its traffic
    #[command(
        after_help = "Example:\n  tollbook run start r1 --task fix-tests --person dev-17 --ip 10.0.0.7 --phase setup"
    )]
    Start {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        description: Box<Description>,
    },

    /// Say that a run has entered a phase
    #[command(after_help = "Example:\n  tollbook run phase r1 execution")]
    Phase {
        #[command(flatten)]
        subject: Subject,
        /// Such as setup or execution
        phase: String,
    },

    /// Say that a run has ended, which ends its bindings
    #[command(after_help = "Example:\n  tollbook run end r1")]
    End(Subject),

    Exec(Box<Exec>),
    Show(ShowRun),
    Credentials(ListCredentials),

    #[command(flatten)]
    Proxy(proxy::Proxy),
}

impl Run {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        let record = match self {
            Self::Exec(exec) => return exec.run(places).await,
            Self::Show(command) => return command.run(places).await,
            Self::Credentials(command) => return command.run(places).await,
            Self::Proxy(command) => return command.run(&places.home_or_spool()?),
            Self::Start { subject, description } => description.start(subject),
            Self::Phase { subject, phase } => subject.record(RunKind::Phase, Some(phase), RunAttributes::default()),
            Self::End(subject) => subject.record(RunKind::End, None, RunAttributes::default()),
        };
        let seq = places.home_or_spool()?.declare_run(&record, &TERMINAL)?;
        print::line(format!("Sealed {} as record {seq}.", record.kind))?;
        Ok(DONE)
    }
}
