//! `policy import` and `policy export`: to and from other tools' allowlists.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use tollbook_engine::Store;
use tollbook_policy::dialects::{self, Client, Clients, Dialect, ExportOptions, Files, Refusal};
use tollbook_report::NameKind;
use tollbook_schemas::policy::Effect;
use tollbook_text::{counted, printable};
use tollbook_writer::Home;

use super::diagnostics::lines;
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
#[command(after_help = "Examples:
  tollbook policy export policy.toml --to squid --by-proxy-user
  tollbook policy export policy.toml --to squid --client-range fix-tests=10.8.1.0/24 --client-range review-pr=10.8.2.0/24
  tollbook policy export policy.toml --to codex --task fix-tests --phase execution")]
pub(crate) struct Export {
    /// The policy, in TOML; `-` is standard input [default: the newest version in the ledger]
    file: Option<PathBuf>,
    /// squid, codex, claude-code, sandbox-runtime, cilium, smokescreen, awf, harden-runner, vercel or daytona
    #[arg(long, value_name = "DIALECT")]
    to: Dialect,
    /// Only the rules that hold for this task
    #[arg(long, conflicts_with_all = ["by_proxy_user", "proxy_user", "client_range"])]
    task: Option<String>,
    /// Only the rules that hold in this phase
    #[arg(long)]
    phase: Option<String>,
    /// Squid: one file for all tasks. Each task's proxy user is TASK, or TASK.PHASE if its rules differ by phase
    #[arg(long)]
    by_proxy_user: bool,
    /// Squid: give this proxy user the rules of TASK or TASK.PHASE. USER may end in `*`. Can be repeated
    #[arg(long, value_name = "TASK=USER", value_parser = |text: &str| task_client(text, Client::proxy_user))]
    proxy_user: Vec<(String, Client)>,
    /// Squid: give the clients in this address range the rules of TASK or TASK.PHASE. Can be repeated
    #[arg(long, value_name = "TASK=RANGE", value_parser = |text: &str| task_client(text, Client::range))]
    client_range: Vec<(String, Client)>,
    /// Squid: say that it decrypts HTTPS, which a rule for some methods on every host needs
    #[arg(long)]
    ssl_bump: bool,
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
            notes.extend(lines(&imported.notes, &name).iter().map(|note| format!("note: {note}")));
            wider.extend(lines(&imported.wider, &name));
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
        let (allow_wider, ssl_bump) = (self.allow_wider, self.ssl_bump);
        let options = ExportOptions { task, phase, now: Timestamp::now(), allow_wider, ssl_bump };
        let named = [self.client_range, self.proxy_user].concat();
        let clients = Clients { named, by_proxy_user: self.by_proxy_user };
        let has_clients = clients.by_proxy_user || !clients.named.is_empty();
        ensure!(
            self.to == Dialect::Squid || !(has_clients || ssl_bump),
            "--by-proxy-user, --proxy-user, --client-range and --ssl-bump are only for --to squid"
        );
        for task in clients.tasks(&policy).iter().map(String::as_str).chain(task) {
            super::check_name(home, &policy, NameKind::Task, Some(task)).await?;
        }
        let exported = match has_clients {
            true => dialects::export_for_clients(&policy, &clients, &options),
            false => dialects::export(&policy, self.to, &options),
        };
        match exported {
            Ok(exported) => {
                print::out(exported.text)?;
                lines(&exported.wider, &name).iter().for_each(|line| print::note(format!("wider: {line}")));
                lines(&exported.notes, &name).iter().for_each(|line| print::note(format!("note: {line}")));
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

fn task_client(text: &str, client: fn(&str) -> Result<Client, String>) -> Result<(String, Client), String> {
    let (task, value) =
        text.rsplit_once('=').filter(|(task, _)| !task.trim().is_empty()).ok_or("put a task and `=` first")?;
    Ok((task.trim().into(), client(value.trim())?))
}

fn explained(refusal: &Refusal, dialect: Dialect, name: &str) -> String {
    let mut text = String::new();
    for (remarks, heading) in [
        (&refusal.inexact, "cannot express these exactly; --allow-wider exports them wider"),
        (&refusal.impossible, "cannot express these, even wider; change the policy"),
    ] {
        text.extend((!remarks.is_empty()).then(|| format!("{dialect} {heading}:\n")));
        text.extend(lines(remarks, name).iter().map(|line| format!("  {line}\n")));
    }
    text
}
