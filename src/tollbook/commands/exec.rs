//! `run exec`.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;

use anyhow::Result;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use nix::unistd::{geteuid, getpgrp, tcgetpgrp};
use tokio::signal::unix::{SignalKind, signal};
use tollbook_ledger::KeysDir;
use tollbook_text::{counted, shell_quote};
use tollbook_writer::Home;
use tollbook_writer::exec::{Execution, find_user};

use super::run_description::Description;
use crate::COULD_NOT_RUN;
use crate::arguments::Places;
use crate::shared::print;
use crate::terminal::TERMINAL;

/// Run a command in a new cgroup, and record it and its traffic as a run
///
/// It needs root, hides the data and keys folders from the command, and exits as the command did.
/// Whatever the command leaves running is killed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo tollbook run exec --task fix-tests -- python3 agent.py")]
pub(super) struct Exec {
    /// The run's id [default: the time, and a few random characters]
    #[arg(long)]
    id: Option<String>,

    /// Run the command as this user [default: whoever ran sudo]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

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
        let run_id = match self.id {
            Some(id) => id,
            None => {
                let random = u16::from_le_bytes(tollbook_ledger::random_bytes()?);
                format!("{}-{random:04x}", Timestamp::now().strftime("%Y%m%d-%H%M%S"))
            }
        };
        let start = self.description.start(run_id.clone(), None);
        let is_bound = start.attributes.bind.as_ref().is_some_and(|bind| bind.container.is_some());
        anyhow::ensure!(!is_bound, "the run's container is its new cgroup, so `run exec` takes no --container");
        let (program, user) = (self.command.remove(0), self.user.or(caller));
        let umask = crate::umask::inherited();
        let signals = signals_to_pass_on()?;
        let execution = Execution { start, program, arguments: self.command, user, umask, signals };
        let executed = tokio::task::block_in_place(|| execution.run(&home, &TERMINAL))?;

        let (sealed, run) = (counted(executed.sealed, "event"), shell_quote(&run_id));
        print::note(format!("Sealed {sealed}. To see them: tollbook hunt timeline run={run}"));
        if executed.lost > 0 {
            print::note(format!("{} could not be sealed.", counted(executed.lost, "record")));
        }
        Ok(if executed.lost > 0 && executed.status == 0 { COULD_NOT_RUN } else { executed.status })
    }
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
