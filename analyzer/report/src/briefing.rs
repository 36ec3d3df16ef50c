//! What someone needs beside a finding to act on it: whose run it was, which credential, its page, and what to do.
//!
//! None of it is stored in the finding, so it is as current as the run records and the rules, for findings of any age.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tollbook_detect::RuleSet;
use tollbook_engine::findings::FindingStore;
use tollbook_engine::{Attribution, Result, Store, batches};
use tollbook_schemas::Finding;

use crate::next_steps;

/// The same in the terminal, the console, alerts and reports.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Briefing {
    pub person: Option<String>,
    pub repo: Option<String>,
    /// The credential that the finding is about: its kind or registered name, and its fingerprint.
    pub credential: Option<String>,
    /// The names of the credentials that its run was given.
    pub run_credentials: Vec<String>,
    /// When it was first sealed. `None` if it has not been yet.
    pub recorded: Option<Timestamp>,
    /// Its page, if the console's URL is configured.
    pub link: Option<String>,
    /// Commands are between backticks.
    pub next_steps: String,
}

/// Makes the briefings of some findings.
pub struct Briefings<'a> {
    runs: Attribution,
    recorded: &'a FindingStore,
    rules: &'a RuleSet,
    console_url: Option<&'a str>,
}

impl<'a> Briefings<'a> {
    /// Loads the runs of `findings`, and of no others.
    pub fn load<'f>(
        store: &'a Store,
        findings: impl IntoIterator<Item = &'f Finding>,
        rules: &'a RuleSet,
        console_url: Option<&'a str>,
    ) -> Result<Self> {
        Ok(Self { runs: store.runs_of(findings)?, recorded: store.findings()?, rules, console_url })
    }

    pub fn of(&self, finding: &Finding) -> Briefing {
        let run = finding.run_id.as_deref().and_then(|id| self.runs.run(id)).map(|run| &run.attributes);
        // A copy's ledger could hold any id, and a link is not escaped.
        let is_linkable = finding.id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let template = self.rules.get(&finding.rule).map_or("", |rule| rule.next_steps.as_str());
        Briefing {
            person: run.and_then(|it| it.person.clone()),
            repo: run.and_then(|it| it.repo.clone()),
            credential: credential_of(finding),
            run_credentials: run.and_then(|it| it.credentials.clone()).unwrap_or_default(),
            recorded: self.recorded.first_sealed(&finding.id),
            link: self.console_url.filter(|_| is_linkable).map(|url| format!("{url}/findings/{}", finding.id)),
            next_steps: next_steps::filled(template, finding),
        }
    }
}

impl Briefing {
    /// The finding as a JSON object, with these fields beside its own.
    pub fn added_to(&self, finding: &Finding) -> Value {
        batches::merged([json!(finding), json!(self)])
    }

    /// The person, the repository and the credential, as far as they are known, each after its label. A finding that is about no
    /// one credential names those of its run.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let credential = match &self.credential {
            Some(credential) => ("credential", Some(credential.clone())),
            None => ("run's credentials", Some(self.run_credentials.join(", ")).filter(|names| !names.is_empty())),
        };
        let facts = [("person", self.person.clone()), ("repository", self.repo.clone()), credential];
        facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }
}

/// As [`Briefing::credential`].
pub fn credential_of(finding: &Finding) -> Option<String> {
    let names: Vec<&str> =
        ["secret", "fingerprint"].into_iter().filter_map(|name| finding.details.get(name)?.as_str()).collect();
    (!names.is_empty()).then(|| names.join(" "))
}
