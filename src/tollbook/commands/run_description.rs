//! The flags that name and describe a run, for `run start` and `run exec`.

use std::net::IpAddr;

use jiff::Timestamp;
use tollbook_schemas::{Bind, RunAttributes, RunKind, RunRecord};

use crate::arguments::{By, time_ago};

#[derive(clap::Args)]
pub(super) struct Subject {
    /// The run's id
    #[arg(value_name = "ID")]
    pub run_id: String,

    /// When, if not now
    #[arg(long, value_name = "T", value_parser = time_ago)]
    pub time: Option<Timestamp>,

    #[command(flatten)]
    pub by: By,
}

impl Subject {
    pub(super) fn record(self, kind: RunKind, phase: Option<String>, attributes: RunAttributes) -> RunRecord {
        let (time, declared_by) = (self.time.unwrap_or_else(Timestamp::now), Some(self.by.name()));
        RunRecord { time, kind, run_id: self.run_id, phase, declared_by, attributes }
    }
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

impl Description {
    pub(super) fn start(self, subject: Subject) -> RunRecord {
        let Self { task, person, repo, trigger, harness, model, isolation, node, tap, container, proxy_user, .. } =
            self;
        let bind = Bind { ip: self.ip.map(|ip| ip.to_string()), tap, container, proxy_user, conversation: None };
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
        subject.record(RunKind::Start, self.phase, attributes)
    }
}
