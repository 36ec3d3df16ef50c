//! What one run did, in summary.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Engine, Parameters, Result};
use tollbook_queries::console::{RUN_HOSTS, RUN_TOTALS};
use tollbook_queries::questions::{RUN_CREDENTIAL_READS, RUN_TOOLS, RUN_WRITES};
use tollbook_schemas::RunAttributes;

use super::Top;
use crate::story::engine_of_actor;

/// Who ran it, where its traffic went, and what it did.
#[derive(Serialize)]
pub struct RunOverview {
    pub run: String,
    #[serde(flatten)]
    pub attributes: RunAttributes,
    /// By its run records, or else by its events.
    pub started: Option<Timestamp>,
    /// `None` if no run record says that it has ended.
    pub ended: Option<Timestamp>,
    pub last_event: Option<Timestamp>,
    pub totals: RunTotals,
    /// Those that denied it come first, and then those that it sent most to.
    pub hosts: Top<RunHost>,
    #[serde(flatten)]
    pub actions: RunActions,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RunTotals {
    pub hosts: u64,
    pub requests: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct RunHost {
    /// `None` for bytes that only a VMM's counters saw.
    pub name: Option<String>,
    pub layers: Vec<String>,
    pub requests: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
}

/// What a run did beside reaching hosts.
#[derive(Default, Serialize)]
pub struct RunActions {
    /// The most used first.
    pub tools: Vec<Tally>,
    pub programs: Vec<Tally>,
    pub writes: Vec<ApiWrite>,
    pub credential_reads: Vec<CredentialRead>,
}

/// How often a tool was called, or a program executed.
#[derive(Serialize, Deserialize)]
pub struct Tally {
    pub name: String,
    pub count: u64,
    #[serde(skip_serializing)]
    is_tool: bool,
}

/// Requests that change something at a known API.
#[derive(Serialize, Deserialize)]
pub struct ApiWrite {
    pub service: String,
    pub operation: String,
    pub target: Option<String>,
    pub is_sensitive: bool,
    pub has_left: bool,
    pub requests: u64,
}

#[derive(Serialize, Deserialize)]
pub struct CredentialRead {
    /// The file, the folder or the command.
    pub what: String,
    pub first_time: Timestamp,
}

#[derive(Deserialize)]
struct Extent {
    first: Option<Timestamp>,
    last: Option<Timestamp>,
}

impl RunOverview {
    /// `run` may be a session. At most `limit` hosts are listed.
    pub async fn of(engine: &Engine, run: &str, limit: usize) -> Result<Self> {
        let declared = engine.store().ask_runs(|runs| runs.run(run))?.unwrap_or_default();
        let mut this = Self {
            run: run.into(),
            started: declared.started(),
            ended: declared.ended(),
            attributes: declared.attributes,
            last_event: None,
            totals: RunTotals::default(),
            hosts: Top { total: 0, rows: Vec::new() },
            actions: RunActions::default(),
        };
        let Some(own) = engine_of_actor(engine, run).await? else { return Ok(this) };
        let none = Parameters::new();
        if let Some(events) =
            own.rows::<Extent>("SELECT min(time) AS first, max(time) AS last FROM events", &none).await?.pop()
        {
            (this.started, this.last_event) = (this.started.or(events.first), events.last);
        }
        own.define_from_query("run_hosts", RUN_HOSTS, &none).await?;
        this.totals = own.rows(RUN_TOTALS, &none).await?.pop().unwrap_or_default();
        let hosts = "SELECT * FROM run_hosts ORDER BY denied = 0, bytes_out DESC NULLS LAST, requests DESC, name";
        Ok(Self { hosts: Top::of(&own, hosts, &none, limit).await?, actions: RunActions::of(&own).await?, ..this })
    }
}

impl RunActions {
    /// `own` has only one run's events.
    pub async fn of(own: &Engine) -> Result<Self> {
        let none = Parameters::new();
        let (tools, programs) = own.rows::<Tally>(RUN_TOOLS, &none).await?.into_iter().partition(|it| it.is_tool);
        let (writes, credential_reads) =
            (own.rows(RUN_WRITES, &none).await?, own.rows(RUN_CREDENTIAL_READS, &none).await?);
        Ok(Self { tools, programs, writes, credential_reads })
    }
}
