//! `run start`, `run phase` and `run end`, and what describes a run.

use std::net::IpAddr;

use anyhow::Result;
use jiff::Timestamp;
use tollbook_schemas::{Bind, RunAttributes, RunKind, RunRecord};

use super::exec::Exec;
use crate::DONE;
use crate::arguments::{Places, time_ago};
use crate::shared::print;
use crate::terminal::TERMINAL;

/// Declare runs, so that traffic can be attributed to them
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
}

#[derive(clap::Args)]
pub(super) struct Subject {
    /// The run's id
    #[arg(value_name = "ID")]
    run_id: String,

    /// When, if not now
    #[arg(long, value_name = "T", value_parser = time_ago)]
    time: Option<Timestamp>,
}

#[derive(clap::Args)]
pub(super) struct Description {
    /// The kind of work. Runs of one task are each other's peers
    #[arg(long)]
    task: Option<String>,
    /// The phase that it starts in
    #[arg(long)]
    phase: Option<String>,
    /// Who started it
    #[arg(long)]
    person: Option<String>,
    /// The repository that it works on
    #[arg(long)]
    repo: Option<String>,
    /// The ticket or event that started it
    #[arg(long)]
    trigger: Option<String>,
    /// The agent program
    #[arg(long)]
    harness: Option<String>,
    /// The language model
    #[arg(long)]
    model: Option<String>,
    /// The kind of sandbox, such as microvm or container
    #[arg(long)]
    isolation: Option<String>,
    /// It browses the web, and so sends URLs that others wrote
    #[arg(long)]
    browsing: bool,
    /// The name of a credential that it is given; may be repeated
    #[arg(long, value_name = "NAME")]
    credential: Vec<String>,
    /// A skill that it loads; may be repeated
    #[arg(long, value_name = "NAME")]
    skill: Vec<String>,
    /// An MCP server that it can use; may be repeated
    #[arg(long, value_name = "NAME")]
    mcp_server: Vec<String>,
    /// The machine that it runs on. Its bindings hold only there
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Traffic from this address is the run's
    #[arg(long, help_heading = "Bindings")]
    ip: Option<IpAddr>,
    /// Traffic on this interface is the run's
    #[arg(long, help_heading = "Bindings")]
    tap: Option<String>,
    /// Traffic of this container is the run's
    #[arg(long, value_name = "ID", help_heading = "Bindings")]
    container: Option<String>,
    /// Traffic of this proxy user is the run's
    #[arg(long, value_name = "NAME", help_heading = "Bindings")]
    proxy_user: Option<String>,
}

impl Run {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        let record = match self {
            Self::Exec(exec) => return exec.run(places).await,
            Self::Start { subject, description } => description.start(subject.run_id, subject.time),
            Self::Phase { subject, phase } => subject.record(RunKind::Phase, Some(phase), RunAttributes::default()),
            Self::End(subject) => subject.record(RunKind::End, None, RunAttributes::default()),
        };
        let seq = places.home_or_spool()?.declare_run(&record, &TERMINAL)?;
        print::line(format!("Sealed {} as record {seq}.", record.kind))?;
        Ok(DONE)
    }
}

impl Subject {
    fn record(self, kind: RunKind, phase: Option<String>, attributes: RunAttributes) -> RunRecord {
        RunRecord { time: self.time.unwrap_or_else(Timestamp::now), kind, run_id: self.run_id, phase, attributes }
    }
}

impl Description {
    pub(super) fn start(self, run_id: String, time: Option<Timestamp>) -> RunRecord {
        let Self { task, person, repo, trigger, harness, model, isolation, node, tap, container, proxy_user, .. } =
            self;
        let bind = Bind { ip: self.ip.map(|ip| ip.to_string()), tap, container, proxy_user };
        let list = |names: Vec<String>| (!names.is_empty()).then_some(names);
        let attributes = RunAttributes {
            task,
            person,
            repo,
            trigger,
            harness,
            model,
            isolation,
            browsing: self.browsing.then_some(true),
            credentials: list(self.credential),
            skills: list(self.skill),
            mcp_servers: list(self.mcp_server),
            node,
            bind: (bind != Bind::default()).then_some(bind),
            extra: None,
        };
        Subject { run_id, time }.record(RunKind::Start, self.phase, attributes)
    }
}
