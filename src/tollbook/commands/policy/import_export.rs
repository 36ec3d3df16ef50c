//! `policy import` and `policy export`: to and from other tools' allowlists.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use tollbook_engine::Store;
use tollbook_policy::dialects::{self, Dialect, ExportOptions, Files, Refusal};
use tollbook_report::NameKind;
use tollbook_schemas::policy::Effect;
use tollbook_text::{counted, printable};
use tollbook_writer::Home;

use super::file::{MAX_FILE_BYTES, NO_POLICY};
use crate::DONE;
use crate::shared::print;

/// Print another tool's allowlist as a policy
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook policy import /etc/squid/squid.conf > policy.toml")]
pub(crate) struct Import {
    /// The allowlists; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// squid, codex, claude-code, sandbox-runtime, cilium, smokescreen, awf or harden-runner [default: detected from each file]
    #[arg(long, value_name = "DIALECT")]
    from: Option<Dialect>,
    /// Where a policy cannot express a restriction, allow more than the source does, and list what got wider
    #[arg(long)]
    allow_wider: bool,
}

/// Print a policy as another tool's allowlist
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook policy export policy.toml --to squid --task fix-tests --phase execution")]
pub(crate) struct Export {
    /// The policy, in TOML; `-` is standard input [default: the newest version in the ledger]
    file: Option<PathBuf>,
    /// squid, codex, claude-code, sandbox-runtime, cilium, smokescreen, awf, harden-runner, vercel or daytona
    #[arg(long, value_name = "DIALECT")]
    to: Dialect,
    /// Only the rules that hold for this task
    #[arg(long)]
    task: Option<String>,
    /// Only the rules that hold in this phase
    #[arg(long)]
    phase: Option<String>,
    /// Where the dialect cannot express a rule exactly, allow more, and list what got wider
    #[arg(long)]
    allow_wider: bool,
}

struct Disk;

impl Import {
    pub(super) fn run(self, _: &Home) -> Result<u8> {
        let (mut sections, mut notes, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut wider = Vec::new();
        for file in &self.files {
            let name = file.display().to_string();
            let text = tollbook_text::read_user_file(
                if name == "-" { Path::new("/dev/stdin") } else { file },
                MAX_FILE_BYTES,
            )?;
            let imported = dialects::import(file, &text, self.from, &Disk)
                .map_err(|mistake| anyhow!("{}", printable(&mistake.placed_in(&name))))?;
            notes.push(format!("{name}: {}, {}", imported.dialect, counted(imported.rules.len() as u64, "rule")));
            notes.extend(imported.notes.iter().map(|note| format!("note: {}", note.placed_in(&name))));
            wider.extend(imported.wider.iter().map(|place| printable(&place.placed_in(&name)).to_string()));
            if self.files.len() > 1 && imported.rules.iter().any(|rule| rule.effect == Effect::Deny) {
                notes.push(format!("note: {name}: its denies also beat what the other files allow"));
            }
            sections.push(format!("# From {} ({}).\n", printable(&name), imported.dialect));
            sections.extend(imported.rules.iter().filter(|rule| seen.insert((*rule).clone())).map(|it| it.to_toml()));
        }
        if !wider.is_empty() && !self.allow_wider {
            let heading = "the policy would allow more than its source; --allow-wider imports it so";
            bail!("nothing was imported\n{heading}:\n  {}", wider.join("\n  "));
        }
        print::out(sections.join("\n"))?;
        notes.iter().for_each(print::note);
        wider.iter().for_each(|place| print::note(format!("wider: {place}")));
        Ok(DONE)
    }
}

impl Export {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        let (name, policy) = match &self.file {
            Some(file) => (file.display().to_string(), super::file::read(file)?),
            None => {
                let newest = Store::open(&home.data)?.policies()?.pop();
                let newest = newest.context(NO_POLICY)?.version;
                (format!("{} (version {})", newest.file, newest.version), newest.policy)
            }
        };
        let (task, phase) = (self.task.as_deref(), self.phase.as_deref());
        super::check_name(home, &policy, NameKind::Task, task).await?;
        let options = ExportOptions { task, phase, now: Timestamp::now(), allow_wider: self.allow_wider };
        match dialects::export(&policy, self.to, &options) {
            Ok(exported) => {
                print::out(exported.text)?;
                exported.wider.iter().for_each(|rule| print::note(format!("wider: {}", rule.placed_in(&name))));
                exported.notes.iter().for_each(|note| print::note(format!("note: {}", note.placed_in(&name))));
                Ok(DONE)
            }
            Err(refusal) => bail!("nothing was exported\n{}", explained(&refusal, self.to, &name)),
        }
    }
}

impl Files for Disk {
    fn read(&self, file: &Path) -> Result<String, String> {
        tollbook_text::read_user_file(file, MAX_FILE_BYTES).map_err(|cause| format!("{:#}", anyhow!(cause)))
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        tollbook_ledger::durable::list(folder).unwrap_or_default()
    }
}

fn explained(refusal: &Refusal, dialect: Dialect, name: &str) -> String {
    let mut text = String::new();
    for (remarks, heading) in [
        (&refusal.inexact, "cannot express these exactly; --allow-wider exports them wider"),
        (&refusal.impossible, "cannot express these, even wider; change the policy"),
    ] {
        text.extend((!remarks.is_empty()).then(|| format!("{dialect} {heading}:\n")));
        text.extend(remarks.iter().map(|remark| format!("  {}\n", printable(&remark.placed_in(name)))));
    }
    text
}
