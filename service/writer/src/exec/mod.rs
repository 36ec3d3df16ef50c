//! Running one command as a recorded run: in a cgroup of its own and isolated from the ledger, behind a recording proxy, or both.

mod calls;
mod recorder;
mod sealing;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, Uid, User, geteuid};
use serde_json::json;
use tollbook_config::Private;
use tollbook_formats::Labels;
use tollbook_schemas::{Event, HostPattern, Kind, Layer, RunAttributes, RunKind, RunRecord};
use tollbook_sensors::ebpf::{self, Cgroups};
use tollbook_sensors::{Isolation, OwnCgroup, Sensor, confine};
use tollbook_sources::{Pump, hooks};
use tollbook_text::shell_join;

use crate::home::Home;
use crate::progress::Progress;
use crate::socket_client::{self, Request};
use recorder::Recorder;
use sealing::{BATCH_TIME, MAX_CONVERSATIONS, Sealing, as_owner, forbid_inspection};
pub use sealing::{Sealed, become_owner};

const PLACE_VARIABLES: [&str; 3] = ["TOLLBOOK_DIR", "TOLLBOOK_KEYS", "TOLLBOOK_CONFIG"];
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
    /// Whether to start a recording proxy, and if so the hosts that it passes on unread.
    pub inspect: Option<Vec<HostPattern>>,
    /// Signals to pass on.
    pub signals: Receiver<i32>,
}

impl Execution {
    /// Returns the command's exit status. An error means that it was not started.
    pub fn run(mut self, home: &Home, progress: &(dyn Progress + Sync)) -> Result<(u8, Sealed)> {
        forbid_inspection();
        let user = self.user.as_deref().map(find_user).transpose()?;
        let (cgroup, sensor) = match self.attach_sensor() {
            Ok(attached) => Some(attached).unzip(),
            Err(cause) if self.inspect.is_none() => {
                bail!("{cause:#}. With --inspect, it records requests without the sensor")
            }
            Err(cause) => {
                let cause = if geteuid().is_root() { format!("{cause:#}") } else { "the sensor needs root".into() };
                progress.warn(&format!("programs that ignore the proxy are not seen: {cause}"));
                (None, None)
            }
        };
        sensor.iter().filter_map(Sensor::problem).for_each(|problem| progress.warn(&problem));
        let (mut command, private) = (Command::new(&self.program), private_with_serve(home)?);
        for name in PLACE_VARIABLES.into_iter().chain(private.variables.iter().map(String::as_str)) {
            command.env_remove(name);
        }
        let isolation =
            cgroup.as_ref().filter(|_| geteuid().is_root()).map(|it| Isolation::prepare(it, &private.paths));
        let isolation = isolation
            .transpose()
            .context("the command was not run, because it cannot be isolated from the ledger and its keys")?;
        if isolation.is_none() {
            progress
                .warn("the command is not isolated, which needs root: it can read the keys and write to the ledger");
        }
        confine(command.args(&self.arguments), cgroup.as_ref(), isolation, user.as_ref(), self.umask)?;

        let (conversations, described) = crossbeam_channel::bounded(MAX_CONVERSATIONS);
        let mut recorder = Recorder::new(sensor, conversations);
        match as_owner(home, || home.scanner()).map(Arc::new) {
            Ok(scanner) => {
                recorder.listen_for_hooks(scanner.clone())?;
                self.inspect.take().map(|tunnelled| recorder.start_proxy(scanner, tunnelled, user)).transpose()?;
            }
            // `serve` masks what the sensor sees, with keys of its own.
            Err(cause) if self.inspect.is_none() && home.is_served()? => {
                progress.warn(&format!("tool calls are not recorded: {cause:#}"));
            }
            Err(cause) => return Err(cause),
        }
        command.envs(recorder.hooks.iter().map(|listener| (hooks::RUN_VARIABLE, &listener.address)));
        if let Some(proxy) = &recorder.proxy {
            command.envs(proxy.environment());
            self.start.attributes.extra = Some(json!({"recording_proxy": proxy.address().to_string()}).to_string());
        }

        as_owner(home, || home.declare_run(&self.start, progress))?;
        let (start, is_over) = (&self.start, &AtomicBool::new(false));
        let (bound, sealed) = Default::default();
        let mut sealing = Sealing { home, start, progress, is_over, described, bound, sealed };
        let status = match command.spawn() {
            Ok(child) => self.record(child, cgroup.as_ref(), &mut recorder, &mut sealing),
            Err(cause) => {
                progress.warn(&format!("cannot run {}: {cause}", self.program.display()));
                if cause.kind() == std::io::ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE }
            }
        };
        sealing.seal(&[]);

        let attributes =
            RunAttributes { extra: Some(json!({"exit_status": status}).to_string()), ..Default::default() };
        let end = RunRecord { time: Timestamp::now(), kind: RunKind::End, phase: None, attributes, ..start.clone() };
        if let Err(cause) = as_owner(home, || home.declare_run(&end, progress)) {
            progress.warn(&format!("the run's end could not be sealed: {cause:#}"));
            sealing.sealed.lost += 1;
        }
        Ok((status, sealing.sealed))
    }

    /// Makes the run's cgroup, and binds the run to it.
    fn attach_sensor(&mut self) -> Result<(OwnCgroup, Cgroups)> {
        ebpf::check_privileges()?;
        let name = format!("tollbook-{}", data_encoding::HEXLOWER.encode(&tollbook_ledger::random_bytes::<8>()?));
        let cgroup = OwnCgroup::create(&name)?;
        let sensor = Cgroups::one(cgroup.path())?;
        self.start.attributes.bind.get_or_insert_default().container = Some(name);
        Ok((cgroup, sensor))
    }

    /// Seals what the command does until it ends, and returns its exit status. What it leaves in `cgroup` is killed.
    fn record(&self, mut child: Child, cgroup: Option<&OwnCgroup>, recorder: &mut Recorder, to: &mut Sealing) -> u8 {
        let (progress, is_over) = (to.progress, to.is_over);
        let (run_id, node) = (Some(self.start.run_id.clone()), self.start.attributes.node.clone());
        let labels = Labels { source: Some("ebpf".into()), node, run_id };
        let first = Vec::from_iter((!recorder.sees_executions()).then(|| self.exec_event(&child, cgroup.is_some())));
        let goes_on = |recorder: &Recorder| {
            if self.is_running(&mut child) {
                return true;
            }
            match cgroup.map_or(Ok(false), OwnCgroup::empty) {
                Ok(true) => progress.warn("the command left processes running, which were killed"),
                Ok(false) => {}
                Err(cause) => progress.warn(&cause.to_string()),
            }
            recorder.settle();
            false
        };
        let pump = Pump { labels: &labels, batch_time: BATCH_TIME, first: &first, is_over };
        if let Err(cause) = pump.run(recorder, goes_on, |events| to.seal(events)) {
            progress.warn(&format!("the sensor failed, so the command is killed: {cause:#}"));
            drop(cgroup.map(OwnCgroup::empty));
        }
        let status = child.wait().ok().and_then(|it| it.code().or(it.signal().map(|it| BY_SIGNAL + it)));
        status.map_or(NOT_RUNNABLE, |status| status as u8)
    }

    /// Also forwards signals. That is safe only until the child is reaped, while its process id cannot be reused.
    fn is_running(&self, child: &mut Child) -> bool {
        let is_running = matches!(child.try_wait(), Ok(None));
        for signal in self.signals.try_iter().filter(|_| is_running) {
            let _it_may_just_have_ended = kill(Pid::from_raw(child.id() as i32), Signal::try_from(signal).ok());
        }
        is_running
    }

    /// The command's own start, for when no sensor reports executions.
    fn exec_event(&self, child: &Child, has_sensor: bool) -> Event<'static> {
        let mut event = Event::new(self.start.time, Kind::Exec, has_sensor.then_some(Layer::Ebpf));
        let words = [&self.program].into_iter().chain(&self.arguments).map(|word| word.to_string_lossy());
        event.source = (!has_sensor).then(|| "exec".into());
        event.process = Some(self.program.to_string_lossy().into_owned().into());
        event.command = Some(shell_join(words).into());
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

/// Looks up a user by name or number.
pub fn find_user(name: &str) -> Result<User> {
    let found = name.parse().map_or_else(|_| User::from_name(name), |id| User::from_uid(Uid::from_raw(id)));
    let user = found?.with_context(|| format!("there is no user {name:?}"))?;
    ensure!(geteuid().is_root(), "only root can run a command as {name}");
    Ok(user)
}
