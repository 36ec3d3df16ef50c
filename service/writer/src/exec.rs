//! Running one command in a cgroup of its own, isolated from the ledger, as a run whose traffic is recorded.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nix::sys::prctl::set_dumpable;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Gid, Pid, Uid, User, geteuid, setfsgid, setfsuid};
use tollbook_config::Private;
use tollbook_formats::Labels;
use tollbook_schemas::{Event, Kind, Layer, RunAttributes, RunKind, RunRecord};
use tollbook_sensors::ebpf::{self, Cgroups};
use tollbook_sensors::{Isolation, OwnCgroup, confine};
use tollbook_sources::Pump;
use tollbook_text::counted;

use crate::home::Home;
use crate::progress::{Progress, Silent};
use crate::socket_client::{self, Request};

const PLACE_VARIABLES: [&str; 3] = ["TOLLBOOK_DIR", "TOLLBOOK_KEYS", "TOLLBOOK_CONFIG"];
/// Without `serve`, each commit opens the ledger.
const BATCH_TIME: Duration = Duration::from_secs(2);
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// How often a batch is tried once the command has ended. While it runs there is no limit.
const LAST_ATTEMPTS: usize = 3;
/// The exit statuses that shells use.
const NOT_FOUND: u8 = 127;
const NOT_RUNNABLE: u8 = 126;
const BY_SIGNAL: i32 = 128;

/// A command for `run exec` to run.
pub struct Execution {
    /// The run's start record. The binding to the cgroup is added to it.
    pub start: RunRecord,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// A name or a number. With none, the command runs as this process's user.
    pub user: Option<String>,
    /// The caller's umask, which is less strict than this process's.
    pub umask: Mode,
    /// Signals to pass on.
    pub signals: Receiver<i32>,
}

/// How the command ended, and how much was sealed.
#[derive(Default)]
pub struct Executed {
    pub status: u8,
    pub sealed: u64,
    /// Events that were seen and could not be sealed.
    pub lost: u64,
}

impl Execution {
    /// An error means that the command was not started. Whatever it leaves running is killed, as in a container.
    pub fn run(mut self, home: &Home, progress: &(dyn Progress + Sync)) -> Result<Executed> {
        let user = self.user.as_deref().map(find_user).transpose()?;
        ebpf::check_privileges()?;
        let name = format!("tollbook-{}", data_encoding::HEXLOWER.encode(&tollbook_ledger::random_bytes::<8>()?));
        let cgroup = OwnCgroup::create(&name)?;
        let mut sensor = Cgroups::one(cgroup.path())?;
        let mut command = Command::new(&self.program);
        let private = private_with_serve(home)?;
        for name in PLACE_VARIABLES.into_iter().chain(private.variables.iter().map(String::as_str)) {
            command.env_remove(name);
        }
        let isolation = if geteuid().is_root() {
            let isolation = Isolation::prepare(&cgroup, &private.paths);
            Some(
                isolation
                    .context("the command was not run, because it cannot be isolated from the ledger and its keys")?,
            )
        } else {
            progress.warn("without root the command is not isolated: it can read the keys and write to the ledger");
            None
        };
        confine(command.args(&self.arguments), &cgroup, isolation, user.as_ref(), self.umask)?;

        self.start.attributes.bind.get_or_insert_default().container = Some(name);
        as_owner(home, || home.declare_run(&self.start, progress))?;
        let (run_id, node) = (Some(self.start.run_id.clone()), self.start.attributes.node.clone());
        let labels = Labels { source: Some("ebpf".into()), node, run_id };
        let (mut executed, is_over) = (Executed::default(), AtomicBool::new(false));
        let store = |events: &[Event<'static>]| {
            let is_sealed = store(home, events, &is_over, progress);
            *if is_sealed { &mut executed.sealed } else { &mut executed.lost } += events.len() as u64;
        };
        let status = match command.spawn() {
            Ok(mut child) => {
                let first = &[self.exec_event(&child)];
                let goes_on = |sensor: &Cgroups| {
                    if self.is_running(&mut child) {
                        return true;
                    }
                    match cgroup.empty() {
                        Ok(true) => progress.warn("the command left processes running, which were killed"),
                        Ok(false) => {}
                        Err(cause) => progress.warn(&cause.to_string()),
                    }
                    sensor.settle(SETTLE_TIME);
                    false
                };
                let pump = Pump { labels: &labels, batch_time: BATCH_TIME, first, is_over: &is_over };
                if let Err(cause) = pump.run(&mut sensor, goes_on, store) {
                    progress.warn(&format!("the sensor failed, so the command is killed: {cause:#}"));
                    drop(cgroup.empty());
                }
                let status = child.wait().ok().and_then(|it| it.code().or(it.signal().map(|it| BY_SIGNAL + it)));
                status.map_or(NOT_RUNNABLE, |status| status as u8)
            }
            Err(cause) => {
                progress.warn(&format!("cannot run {}: {cause}", self.program.display()));
                if cause.kind() == std::io::ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE }
            }
        };

        let attributes = RunAttributes { extra: Some(format!(r#"{{"exit_status":{status}}}"#)), ..Default::default() };
        let end = RunRecord { time: Timestamp::now(), kind: RunKind::End, phase: None, attributes, ..self.start };
        if let Err(cause) = as_owner(home, || home.declare_run(&end, progress)) {
            progress.warn(&format!("the run's end could not be sealed: {cause:#}"));
            executed.lost += 1;
        }
        Ok(Executed { status, ..executed })
    }

    /// Also forwards signals. That is safe only until the child is reaped, while its process id cannot be reused.
    fn is_running(&self, child: &mut Child) -> bool {
        let is_running = matches!(child.try_wait(), Ok(None));
        for signal in self.signals.try_iter().filter(|_| is_running) {
            let _it_may_just_have_ended = kill(Pid::from_raw(child.id() as i32), Signal::try_from(signal).ok());
        }
        is_running
    }

    fn exec_event(&self, child: &Child) -> Event<'static> {
        let mut event = Event::new(self.start.time, Kind::Exec, Some(Layer::Ebpf));
        let words: Vec<_> = [&self.program].into_iter().chain(&self.arguments).map(|it| it.to_string_lossy()).collect();
        (event.process, event.command) = (Some(words[0].to_string().into()), Some(words.join(" ").into()));
        (event.pid, event.parent_pid) = (Some(child.id().into()), Some(std::process::id().into()));
        event
    }
}

/// A running `serve` may have other keys and another configuration than this process was given.
fn private_with_serve(home: &Home) -> Result<Private> {
    let mut private = home.private()?;
    match socket_client::ask::<Private>(&home.data, &Request::Private)? {
        Some((served, _)) => {
            private.paths.extend(served.paths);
            private.variables.extend(served.variables);
        }
        None => ensure!(!home.is_served()?, "`tollbook serve` does not say where its keys are; restart it"),
    }
    Ok(private)
}

impl Home {
    pub(crate) fn private(&self) -> Result<Private> {
        self.settings.file.private(self.data.root(), self.keys.root())
    }
}

fn store(home: &Home, events: &[Event], is_over: &AtomicBool, progress: &dyn Progress) -> bool {
    let (mut last_attempts, mut is_told) = (0, false);
    loop {
        // Stay silent: the command owns the terminal, and warnings from opening the ledger were shown at the start.
        let Err(cause) = as_owner(home, || home.observe(events, &Silent)) else { return true };
        if !std::mem::replace(&mut is_told, true) {
            progress.warn(&format!("cannot seal {} yet: {cause:#}", counted(events.len() as u64, "event")));
        }
        last_attempts += usize::from(is_over.load(Ordering::Relaxed));
        if last_attempts == LAST_ATTEMPTS {
            return false;
        }
        std::thread::sleep(BATCH_TIME);
    }
}

/// Under `sudo`, files are made as the ledger's owner, who could not otherwise write to it again.
fn as_owner<T>(home: &Home, write: impl FnOnce() -> T) -> T {
    let Some(ledger) = home.data.ledger().metadata().ok().filter(|_| geteuid().is_root()) else { return write() };
    // These ids apply to this thread only.
    let (group, user) = (setfsgid(Gid::from_raw(ledger.gid())), setfsuid(Uid::from_raw(ledger.uid())));
    let written = write();
    let _the_owner = (setfsuid(user), setfsgid(group));
    // A change of ids can allow core dumps again, and the signing key has been in memory.
    let _it_fails_only_for_a_wrong_argument = set_dumpable(false);
    written
}

/// Looks up a user by name or number.
pub fn find_user(name: &str) -> Result<User> {
    let found = name.parse().map_or_else(|_| User::from_name(name), |id| User::from_uid(Uid::from_raw(id)));
    let user = found?.with_context(|| format!("there is no user {name:?}"))?;
    ensure!(geteuid().is_root(), "only root can run a command as {name}");
    Ok(user)
}
