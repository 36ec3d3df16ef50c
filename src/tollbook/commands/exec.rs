//! `run exec`.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nix::sys::signal::Signal;
use nix::unistd::{geteuid, getpgrp, tcgetpgrp};
use tokio::signal::unix::{SignalKind, signal};
use tollbook_harness::Agent;
use tollbook_ledger::KeysDir;
use tollbook_schemas::{HostPattern, Severity};
use tollbook_text::{counted, shell_quote};
use tollbook_writer::exec::{Execution, become_owner, find_user};
use tollbook_writer::{Home, RunSummary};

use super::run_description::{Description, Subject};
use super::run_summary;
use crate::arguments::{By, Places};
use crate::shared::print;
use crate::terminal::TERMINAL;
use crate::{CHECK_FAILED, COULD_NOT_RUN, DONE};

/// Run a command, and record it and its traffic as a run
///
/// With --inspect, a proxy records its HTTP and HTTPS requests, which needs no root. With root, eBPF records its processes
/// and connections, the data and keys folders are hidden from it, and whatever it leaves running is killed.
/// It exits as the command did.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook run exec --inspect -- claude
  sudo tollbook run exec --inspect --task fix-tests --fail-on high -- python3 agent.py")]
pub(super) struct Exec {
    /// The run's id [default: the time, and a few random characters]
    #[arg(long)]
    id: Option<String>,

    /// Run the command as this user [default: whoever ran sudo]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// Record each request through a proxy that only this command uses and trusts
    #[arg(long)]
    inspect: bool,

    /// Pass this host's TLS on unread, for a client that pins its certificate; may be repeated
    #[arg(long, value_name = "HOST", requires = "inspect")]
    tunnel: Vec<HostPattern>,

    /// If the command succeeds, exit with 1 if the run has a finding of this severity or above
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Severity>,

    #[command(flatten)]
    description: Description,

    /// The program and its arguments, after --
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Exec {
    pub(super) async fn run(mut self, places: &Places) -> Result<u8> {
        let caller = std::env::var("SUDO_UID").ok().filter(|_| geteuid().is_root());
        let home = with_keys_of(caller.as_deref(), places)?;
        let is_collector = places.home().is_err();
        ensure!(!is_collector || self.fail_on.is_none(), "--fail-on needs a ledger, and this is a collector's folder");
        let run_id = match self.id {
            Some(id) => id,
            None => {
                let random = u16::from_le_bytes(tollbook_ledger::random_bytes()?);
                format!("{}-{random:04x}", Timestamp::now().strftime("%Y%m%d-%H%M%S"))
            }
        };
        let start = self.description.start(Subject { run_id: run_id.clone(), time: None, by: By::default() });
        let is_bound = start.attributes.bind.as_ref().is_some_and(|bind| bind.container.is_some());
        ensure!(!is_bound, "the run's container is its new cgroup, so `run exec` takes no --container");
        let agent = self.command.iter().find_map(|word| Agent::of_program(word.to_str()?.rsplit('/').next()?));
        let (program, user) = (self.command.remove(0), self.user.or(caller));
        let (umask, inspect) = (crate::umask::inherited(), self.inspect.then_some(self.tunnel));
        let signals = signals_to_pass_on()?;
        let execution = Execution { start, program, arguments: self.command, user, umask, inspect, signals };
        let (status, sealed) = tokio::task::block_in_place(|| execution.run(&home, &TERMINAL))?;

        let (events, run) = (counted(sealed.events, "event"), shell_quote(&run_id));
        print::note(format!("Sealed {events}. To see them: tollbook hunt timeline run={run}"));
        if let Some(agent) = agent.filter(|_| sealed.calls == 0).map(Agent::name) {
            print::note(format!("No tool call was reported. For the settings that do so: tollbook connect {agent}"));
        }
        if sealed.lost > 0 {
            print::note(format!("{} could not be sealed.", counted(sealed.lost, "record")));
        }
        let is_checked = !is_collector && (home.settings.detect.watch || self.fail_on.is_some());
        let worst = if is_checked { summarize(&home, &run_id).await } else { Ok(None) };
        let verdict = match (worst.inspect_err(print::error), self.fail_on) {
            (Ok(Some(worst)), Some(limit)) if worst >= limit => CHECK_FAILED,
            (Err(_), Some(_)) => COULD_NOT_RUN,
            _ if sealed.lost > 0 => COULD_NOT_RUN,
            _ => DONE,
        };
        Ok(if status == 0 { verdict } else { status })
    }
}

/// Runs the detections, records their findings, and prints the run's summary. Returns the severity of its worst finding.
async fn summarize(home: &Home, run_id: &str) -> Result<Option<Severity>> {
    become_owner(home)?;
    let mut summary = RunSummary::of(home, run_id, &TERMINAL).await.context("the run could not be checked")?;
    TERMINAL.clear();
    run_summary::print(run_id, &summary);
    summary.record(home, &TERMINAL).context("the findings were not recorded")?;
    print::note("Keep this checkpoint where the agent cannot change it:");
    home.data.read_checkpoint()?.to_string().lines().for_each(print::note);
    ensure!(summary.broken.is_empty(), "{}", summary.broken.join("; "));
    Ok(summary.findings.iter().map(|finding| finding.severity).max())
}

/// Under `sudo` the default keys folder is root's, but a ledger that the caller made needs the caller's.
fn with_keys_of(caller: Option<&str>, places: &Places) -> Result<Home> {
    let home = places.home_or_spool()?;
    let owns_ledger = |id: u32| id != 0 && home.data.ledger().metadata().is_ok_and(|ledger| ledger.uid() == id);
    let caller = caller.filter(|_| places.keys.is_none()).and_then(|caller| find_user(caller).ok());
    let keys = caller.filter(|it| owns_ledger(it.uid.as_raw())).map(|it| it.dir.join(".config/tollbook/keys"));
    Ok(Home { keys: keys.filter(|keys| keys.exists()).map_or(home.keys, KeysDir::new), ..home })
}

/// Catches the signals to forward. They no longer end this process, which must outlive the command to seal its last events.
fn signals_to_pass_on() -> Result<mpsc::Receiver<i32>> {
    let (sender, signals) = mpsc::channel();
    // A signal that is ignored, as under `nohup`, stays ignored for the command.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let kinds = [
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGUSR1,
        Signal::SIGUSR2,
        Signal::SIGALRM,
    ];
    for kind in kinds.into_iter().filter(|kind| ignored.unwrap_or(0) >> (*kind as i32 - 1) & 1 == 0) {
        let (mut arrivals, sender) = (signal(SignalKind::from_raw(kind as i32))?, sender.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() {
                // The terminal has already sent Ctrl-C to the command, and agents take a second one as "quit".
                let has_terminal = std::fs::File::open("/dev/tty").is_ok_and(|it| tcgetpgrp(it) == Ok(getpgrp()));
                if !(has_terminal && matches!(kind, Signal::SIGINT | Signal::SIGQUIT)) {
                    let _the_command_may_have_ended = sender.send(kind as i32);
                }
            }
        });
    }
    Ok(signals)
}
