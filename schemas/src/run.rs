use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::word_enum::words;

words! {
    RunKind {
        Start = "run_start",
        Phase = "run_phase",
        End = "run_end",
    }
}

/// An orchestrator's word that a run started, entered a phase, or ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunRecord {
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub kind: RunKind,
    /// The run's id.
    pub run_id: String,
    /// The phase that starts now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// Who ran `tollbook run`, or the name of the token or the source that sent it. A line cannot set this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_by: Option<String>,
    #[serde(flatten)]
    pub attributes: RunAttributes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunAttributes {
    /// The kind of work. Runs of one task are each other's peers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Who started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
    /// The repository that it worked on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// The ticket or event that started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// The agent program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harness: Option<String>,
    /// The language model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The kind of sandbox, such as microvm or container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<String>,
    /// Whether it browses the web, and so sends URLs that others wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub browsing: Option<bool>,
    /// The names of the credentials that it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Vec<String>>,
    /// The skills that it loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skills: Option<Vec<String>>,
    /// The MCP servers that it could use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp_servers: Option<Vec<String>>,
    /// The machine that it ran on. Its binding holds only there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// What its traffic is known by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bind: Option<Bind>,
    /// Fields that have no column, as a JSON object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Bind {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tap: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_user: Option<String>,
    /// An agent's own id for a conversation that it held in this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
}

impl Record for RunRecord {
    const TYPE: &'static str = "run";
}

impl RunRecord {
    /// Every piece of text in it.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let RunAttributes {
            task,
            person,
            repo,
            trigger,
            harness,
            model,
            isolation,
            browsing: _,
            credentials,
            skills,
            mcp_servers,
            node,
            bind,
            extra,
        } = &mut self.attributes;
        let single = [
            &mut self.phase,
            &mut self.declared_by,
            task,
            person,
            repo,
            trigger,
            harness,
            model,
            isolation,
            node,
            extra,
        ];
        let bound = bind.iter_mut().flat_map(|Bind { ip, tap, container, proxy_user, conversation }| {
            [ip, tap, container, proxy_user, conversation]
        });
        let lists = [credentials, skills, mcp_servers].into_iter().flatten().flatten();
        single.into_iter().chain(bound).flatten().chain(lists).chain([&mut self.run_id])
    }
}
