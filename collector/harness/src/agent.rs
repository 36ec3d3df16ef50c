//! The agents, and their conversations as runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_schemas::{RunAttributes, RunKind, RunRecord};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Agent {
    ClaudeCode,
    Codex,
    GeminiCli,
}

/// What one record says of the conversation that it belongs to.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub agent: Agent,
    pub id: String,
    pub model: Option<String>,
    /// The repository's URL, or else the working directory.
    pub repo: Option<String>,
    pub person: Option<String>,
    pub mcp_servers: Vec<String>,
}

impl Agent {
    pub const ALL: [Self; 3] = [Self::ClaudeCode, Self::Codex, Self::GeminiCli];

    /// Its name in `runs.harness`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::GeminiCli => "gemini-cli",
        }
    }

    /// The agent that a program of this name starts.
    pub fn of_program(program: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|agent| agent.name().split('-').next() == Some(program))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|agent| agent.name() == name)
    }
}

impl Conversation {
    pub(crate) fn new(agent: Agent, id: &str) -> Self {
        Self { agent, id: id.into(), model: None, repo: None, person: None, mcp_servers: Vec::new() }
    }

    /// The start or the end of the conversation's run. Its peers are the same agent's runs in projects of the same name.
    pub fn into_run_record(self, kind: RunKind, time: Timestamp) -> RunRecord {
        let Self { agent, id, model, repo, person, mcp_servers } = self;
        let repo = repo.map(without_worktree);
        let project = repo.as_deref().and_then(|repo| repo.rsplit(['/', '\\', ':']).find(|part| !part.is_empty()));
        let attributes = RunAttributes {
            task: project.map(|name| format!("{} in {}", agent.name(), name.trim_end_matches(".git"))),
            harness: Some(agent.name().into()),
            mcp_servers: Some(mcp_servers).filter(|servers| !servers.is_empty()),
            model,
            repo,
            person,
            ..RunAttributes::default()
        };
        RunRecord { time, kind, run_id: id, phase: None, declared_by: None, attributes }
    }
}

/// The repository's folder, for a path into one of the worktrees that are kept inside it.
fn without_worktree(mut path: String) -> String {
    let worktree = ["/.worktrees/", "/.claude/worktrees/"].iter().find_map(|folder| path.find(folder));
    path.truncate(worktree.unwrap_or(path.len()));
    path
}
