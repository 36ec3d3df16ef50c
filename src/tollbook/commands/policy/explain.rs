//! `policy explain`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::json;
use tollbook_engine::{Check, Store};
use tollbook_policy::{Explanation, Matcher};
use tollbook_report::NameKind;
use tollbook_report::allowlist::RequestRow;
use tollbook_schemas::normalize_host;
use tollbook_schemas::policy::{PolicyVersion, Rule};
use tollbook_writer::Home;

use super::file::{self, NO_POLICY};
use crate::DONE;
use crate::arguments::{By, time_ago, time_ahead};
use crate::rows::{Format, Output};
use crate::shared::print;

const SHOWN_NEAR_MISSES: usize = 5;

/// Say which rule decides a request, and the smallest exception that would allow it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook policy explain https://pypi.org/simple/six/ --task fix-tests --phase execution
  tollbook policy explain --seq 4211")]
pub(crate) struct Explain {
    /// A URL, or HOST[:PORT] for a tunnel
    #[arg(required_unless_present = "seq")]
    url: Option<String>,

    /// The request that is this record of the ledger
    #[arg(long, value_name = "N", conflicts_with_all = ["url", "method", "task", "phase", "run"])]
    seq: Option<u64>,

    /// Its method [default: GET for a URL]
    #[arg(long)]
    method: Option<String>,

    /// Its task [default: the run's]
    #[arg(long)]
    task: Option<String>,

    /// Its phase
    #[arg(long)]
    phase: Option<String>,

    /// Its run
    #[arg(long, value_name = "ID")]
    run: Option<String>,

    /// When it is made, which chooses the version [default: now, or the record's time]
    #[arg(long, value_name = "T", value_parser = time_ago)]
    at: Option<Timestamp>,

    /// Ask this file instead of the ledger's policy
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,

    /// When the exception ends
    #[arg(long, value_name = "T", value_parser = time_ahead, default_value = "24h")]
    expires: Timestamp,

    #[command(flatten)]
    by: By,

    #[command(flatten)]
    output: Output,
}

impl Explain {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        ensure!(self.expires > Timestamp::now(), "--expires has passed already");
        let mut asked = match self.seq {
            Some(seq) => RequestRow::at(&home.engine(Check::Size)?, seq)
                .await?
                .with_context(|| format!("record {seq} is not a request; the table `requests` lists those that are"))?,
            None => self.described(home)?,
        };
        asked.time = self.at.unwrap_or(asked.time);
        let (policy, version, source) = match &self.policy {
            Some(path) => (file::read(path)?, None, path.display().to_string()),
            None => {
                let version = in_force(home, asked.time)?;
                let source = format!(
                    "version {} (applied by {}, in force from {:.0})",
                    version.version, version.by, version.since
                );
                (version.policy, Some((version.version, version.by)), source)
            }
        };
        super::check_name(home, &policy, NameKind::Task, self.task.as_deref()).await?;
        super::check_name(home, &policy, NameKind::Run, self.run.as_deref()).await?;
        let matcher = Matcher::new(&policy);
        let mut explained = matcher.explain(&asked.request(), file::whole_seconds(self.expires));
        explained.exception.iter_mut().for_each(|rule| rule.owner = Some(self.by.name()));
        let why = reason(&explained);

        if self.output.format != Format::Table {
            let (decision, (version, by)) = (explained.decision, version.unzip());
            let near_misses: Vec<_> = explained
                .near_misses
                .iter()
                .map(|(rule, keys)| json!({"rule": rule.to_string(), "line": rule.line, "unmet": keys}))
                .collect();
            let row = json!({
                "allowed": decision.allowed, "unchecked": decision.unchecked, "version": version, "applied_by": by,
                "rule": decision.rule.map(|it| it.rule.to_string()), "rule_id": decision.rule.map(|it| &it.id),
                "line": decision.rule.map(|it| it.rule.line), "reason": why, "near_misses": near_misses,
                "exception": explained.exception.as_ref().map(Rule::to_toml),
            });
            let columns = [
                "allowed",
                "unchecked",
                "version",
                "applied_by",
                "rule",
                "rule_id",
                "line",
                "reason",
                "near_misses",
                "exception",
            ];
            return self.output.values(&columns, [row]).map(|()| DONE);
        }
        print::line(format!("{} by {source}: {why}.", if explained.decision.allowed { "Allowed" } else { "Denied" }))?;
        if let Some(verdict) = &asked.verdict {
            print::line(format!("At the time, the source's verdict was: {verdict}."))?;
        }
        if explained.decision.allowed && explained.decision.unchecked {
            print::line(
                "Not all could be checked: a rule asks for a method, path or run that is hidden or not given.",
            )?;
        }
        for (rule, keys) in explained.near_misses.iter().filter(|_| !explained.decision.allowed).take(SHOWN_NEAR_MISSES)
        {
            print::line(format!("  Near miss, for its {}: {}", keys.join(" and "), described(rule)))?;
        }
        if let Some(exception) = &explained.exception {
            print::out(format!("\n# The smallest exception that allows it:\n{}", exception.to_toml()))?;
        }
        Ok(DONE)
    }

    fn described(&self, home: &Home) -> Result<RequestRow> {
        let text = self.url.as_deref().unwrap_or_default().trim();
        let is_tunnel = !text.contains('/') && self.method.as_ref().is_none_or(|it| it.eq_ignore_ascii_case("CONNECT"));
        let whole = match text.parse::<std::net::Ipv6Addr>() {
            Ok(address) => format!("https://[{address}]"),
            Err(_) if text.contains("://") => text.to_owned(),
            Err(_) => format!("https://{text}"),
        };
        let url = url::Url::parse(&whole).with_context(|| format!("{text:?} is not a URL or a host"))?;
        let task = match (&self.task, &self.run) {
            (None, Some(run)) if home.data.ledger().exists() => {
                Store::open(&home.data)?.runs()?.run(run)?.and_then(|run| run.attributes.task)
            }
            (task, _) => task.clone(),
        };
        let method = self.method.as_deref().unwrap_or(if is_tunnel { "CONNECT" } else { "GET" }).to_ascii_uppercase();
        Ok(RequestRow {
            time: Timestamp::now(),
            host: Some(normalize_host(url.host_str().with_context(|| format!("{text:?} names no host"))?).into_owned()),
            dst_port: url.port_or_known_default(),
            path: (method != "CONNECT").then(|| url.path().to_owned()),
            method: Some(method),
            phase: self.phase.clone(),
            task,
            run_id: self.run.clone(),
            ..RequestRow::default()
        })
    }
}

fn in_force(home: &Home, time: Timestamp) -> Result<PolicyVersion> {
    let versions = Store::open(&home.data)?.policies()?;
    let first = versions.iter().map(|sealed| sealed.version.since).min().context(NO_POLICY)?;
    match versions.into_iter().rfind(|sealed| sealed.version.since <= time) {
        Some(sealed) => Ok(sealed.version),
        None => {
            bail!("no policy was in force at {time:.0}; the first is from {first:.0}, and --at asks at another time")
        }
    }
}

fn reason(explained: &Explanation) -> String {
    match explained.decision.rule {
        Some(named) if explained.decision.allowed => described(&named.rule),
        Some(named) => format!("{}. A deny beats any allow, so no exception can help", described(&named.rule)),
        None if explained.decision.always_denied => {
            "metadata and link-local addresses are denied whatever the policy says, so no exception can help".into()
        }
        None if explained.decision.unchecked => "no rule allows it without knowing its task, run, phase or host".into(),
        None => "no rule allows it".into(),
    }
}

fn described(rule: &Rule) -> String {
    let notes = [
        rule.line.map(|line| format!("line {line}")),
        rule.owner.as_ref().map(|owner| format!("owner {owner}")),
        rule.reason.as_ref().map(|reason| format!("reason: {reason}")),
        rule.expires.map(|end| format!("ends {end:.0}")),
    ];
    format!("{rule} ({})", notes.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
