//! `policy lint`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tollbook_engine::Check;
use tollbook_policy::{AfterDenialLint, Change, last_changed, lint, rule_id};
use tollbook_report::allowlist;
use tollbook_schemas::Severity;
use tollbook_schemas::policy::{Policy, PolicyVersion};
use tollbook_text::counted;
use tollbook_writer::Home;

use super::file::{self, NO_POLICY};
use crate::rows::Output;
use crate::shared::print;
use crate::{CHECK_FAILED, DONE};

/// Find rules that are too wide, unowned, endless, shadowed, or added right after a denial
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook policy lint policy.toml --fail-on high")]
pub(crate) struct Lint {
    /// The policy, in TOML; `-` is standard input [default: the newest version in the ledger]
    file: Option<PathBuf>,

    /// Exit with 1 if a problem has this severity or above
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Severity>,

    /// How soon after a denial a new rule is suspect
    #[arg(long, value_name = "HOURS", default_value_t = 24)]
    within: u16,

    #[command(flatten)]
    output: Output,
}

impl Lint {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        let written = self.file.as_deref().map(file::read).transpose()?;
        let engine =
            (written.is_none() || home.data.ledger().exists()).then(|| home.engine(Check::Size)).transpose()?;
        let sealed = engine.as_ref().map(|engine| engine.store().policies()).transpose()?.unwrap_or_default();
        let versions: Vec<PolicyVersion> = sealed.into_iter().map(|sealed| sealed.version).collect();
        let policy = written.as_ref().or(versions.last().map(|newest| &newest.policy)).context(NO_POLICY)?;

        let mut problems = lint(policy, Timestamp::now());
        match &engine {
            Some(engine) => {
                let within = SignedDuration::from_hours(self.within.into());
                let mut watch = AfterDenialLint::new(policy, additions(policy, &versions), within);
                allowlist::show_denials(engine, &mut watch).await?;
                problems.extend(watch.problems());
            }
            None => print::note("There is no ledger here, so rules were not checked against denials."),
        }
        problems.sort_by_key(|it| (std::cmp::Reverse(it.severity), it.rule.as_ref().map(|rule| rule.line)));
        let rows = problems.iter().map(|it| {
            let (line, rule) = (it.rule.as_ref().map(|rule| rule.line), it.rule.as_ref().map(ToString::to_string));
            json!({"severity": it.severity, "check": it.check, "line": line, "rule": rule, "message": it.message})
        });
        self.output.values(&["severity", "check", "line", "rule", "message"], rows)?;
        print::note(format!(
            "{} in {}.",
            counted(problems.len() as u64, "problem"),
            counted(policy.rules.len() as u64, "rule")
        ));
        let fails = self.fail_on.is_some_and(|limit| problems.iter().any(|problem| problem.severity >= limit));
        Ok(if fails { CHECK_FAILED } else { DONE })
    }
}

/// When each rule came into force, and who added it. A rule that is not yet in force counts as added now.
fn additions(policy: &Policy, versions: &[PolicyVersion]) -> HashMap<String, (Timestamp, String)> {
    let adders = last_changed(&Policy::default(), versions, |change| matches!(change, Change::Added(_)));
    let mut added: HashMap<_, _> =
        policy.rules.iter().map(|rule| (rule_id(rule), (Timestamp::now(), "this file".to_owned()))).collect();
    for id in versions.last().iter().flat_map(|newest| &newest.policy.rules).map(rule_id) {
        if let Some((entry, version)) = added.get_mut(&id).zip(adders.get(&id)) {
            *entry = (version.since, format!("{} in version {}", version.by, version.version));
        }
    }
    added
}
