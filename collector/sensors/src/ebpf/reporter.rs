//! From the kernel's running totals and executions to events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout};
use tollbook_packets::dns::Lookups;
use tollbook_schemas::{Event, Flag, Kind, Layer};
use tollbook_text::shell_join;

use super::clock::Clock;
use super::executions::{Change, Execution, Executions};
use super::inspector::Inspector;
use super::processes::{Ids, Processes};
use super::records::{DEPTH, Flow, Key, Owner, State};
use super::sandboxes::{Sandboxes, sandbox_name};

const REPORT_EVERY: Duration = Duration::from_secs(10);
const SCAN_EVERY: Duration = Duration::from_millis(100);
/// A process is remembered for at least this long after it exits.
const PRUNE_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Reporter {
    scope: Scope,
    /// By the id of the sandbox's cgroup.
    lookups: Lookups<u64>,
    /// The flows that a sweep has seen open, by key and start.
    open: HashMap<(Key, u64), Reported>,
    processes: Processes,
    pruned: Instant,
    pub inspector: Inspector,
    pub clock: Clock,
}

enum Scope {
    One { name: Option<String> },
    Children { parent: PathBuf, sandboxes: Box<Sandboxes>, scanned: Instant },
}

struct Reported {
    /// Bytes out and in. `None` until its first report.
    totals: Option<(u64, u64)>,
    /// All activity before this time has been reported.
    until: u64,
    /// The host and process as first seen. Later the address can be resolved for another name, and the process can exit.
    host: Option<String>,
    process: Option<String>,
    parent_pid: Option<i64>,
}

impl Reporter {
    pub(super) fn of_one(cgroup: &Path) -> Self {
        Self::new(Scope::One { name: cgroup.file_name().and_then(|name| sandbox_name(&name.to_string_lossy())) })
    }

    pub(super) fn of_children(parent: &Path) -> Self {
        let mut sandboxes = Box::<Sandboxes>::default();
        sandboxes.scan(parent);
        Self::new(Scope::Children { parent: parent.to_owned(), sandboxes, scanned: Instant::now() })
    }

    fn new(scope: Scope) -> Self {
        Self {
            inspector: Inspector::start(matches!(scope, Scope::One { .. })),
            scope,
            lookups: Lookups::new(),
            open: HashMap::new(),
            processes: Processes::default(),
            pruned: Instant::now(),
            clock: Clock::default(),
        }
    }

    /// To be called after reading each batch of flows and before reporting it, so that their processes are known.
    pub(super) fn catch_up(
        &mut self,
        executions: Option<&mut Executions>,
        is_last: bool,
        seen: &mut Vec<Event<'static>>,
    ) {
        self.clock.read();
        if let Scope::Children { parent, sandboxes, scanned } = &mut self.scope
            && scanned.elapsed() >= SCAN_EVERY
        {
            sandboxes.scan(parent);
            *scanned = Instant::now();
        }
        for (time, change) in executions.map(|it| it.read(&self.clock, is_last)).unwrap_or_default() {
            match change {
                Change::Fork { parent, child } => self.processes.fork(time, parent, child),
                Change::Exec(execution) => seen.push(self.execution(time, execution)),
            }
        }
        self.inspector.collect(Duration::ZERO, seen);
        if self.pruned.elapsed() >= PRUNE_EVERY {
            self.processes.prune();
            if let Scope::Children { sandboxes, .. } = &self.scope {
                self.inspector.retain(|sandbox| sandboxes.knows(sandbox));
            }
            self.pruned = Instant::now();
        }
    }

    /// Sleeps, but wakes early if a sandbox is created or one of `others` is readable.
    pub(super) fn wait(&mut self, timeout: Duration, others: &[BorrowedFd]) {
        let new_cgroups = match &self.scope {
            Scope::One { .. } => None,
            Scope::Children { sandboxes, .. } => sandboxes.cgroup_watch.descriptor(),
        };
        let mut all: Vec<_> = others.iter().chain(&new_cgroups).map(|it| PollFd::new(*it, PollFlags::POLLIN)).collect();
        let _a_signal_may_wake_it =
            nix::poll::poll(&mut all, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX));
        if let Scope::Children { parent, sandboxes, .. } = &mut self.scope {
            sandboxes.scan_if_new(parent);
        }
    }

    pub(super) fn dns(&mut self, flow: &Flow, is_outbound: bool, message: &[u8], seen: &mut Vec<Event<'static>>) {
        let (sandbox, mut base) = self.event(flow, Kind::Dns, flow.last);
        let (process, parent_pid) = self.process(flow);
        (base.process, base.parent_pid) = (process.map(Cow::Owned), parent_pid);
        self.lookups.message(&sandbox, is_outbound, flow.is_tcp(), message, base, seen);
    }

    pub(super) fn expire_lookups(&mut self, is_last: bool, seen: &mut Vec<Event<'static>>) {
        if is_last {
            self.lookups.finish(seen)
        } else {
            self.lookups.expire(self.clock.wall_time(self.clock.now), seen)
        }
    }

    pub(super) fn end(&mut self, flow: &Flow, seen: &mut Vec<Event<'static>>) {
        let reported = self.take_reported(flow);
        seen.push(self.report(flow, &reported, outcome(flow)));
    }

    /// Reports an open flow, if a report is due or this is the last chance.
    pub(super) fn progress(&mut self, flow: &Flow, is_last: bool, seen: &mut Vec<Event<'static>>) {
        let (mut reported, totals) = (self.take_reported(flow), Some((flow.bytes_out, flow.bytes_in)));
        if reported.totals == totals {
            reported.until = self.clock.now;
        } else if is_last || self.clock.age(reported.until) >= REPORT_EVERY {
            let is_unanswered = flow.is(State::Followed) && !flow.is(State::Established);
            seen.push(self.report(flow, &reported, if is_unanswered { "no reply" } else { "open" }));
            (reported.totals, reported.until) = (totals, self.clock.now);
        }
        if !is_last {
            self.open.insert((flow.key, flow.started), reported);
        }
    }

    fn take_reported(&mut self, flow: &Flow) -> Reported {
        self.open.remove(&(flow.key, flow.started)).unwrap_or_else(|| {
            let (sandbox, _) = self.sandbox(&flow.owner.cgroups);
            self.inspector.connected(sandbox, self.clock.wall_time(flow.started), flow.owner.pid);
            let address = flow.remote.address();
            let host = self.lookups.name_of(&sandbox, address).or_else(|| self.inspector.name_of(sandbox, address));
            let (process, parent_pid) = self.process(flow);
            Reported { totals: None, until: flow.started, host: host.map(str::to_owned), process, parent_pid }
        })
    }

    fn report(&mut self, flow: &Flow, reported: &Reported, outcome: &'static str) -> Event<'static> {
        let kind = if reported.totals.is_some() { Kind::Counter } else { Kind::Connection };
        let (_, mut event) = self.event(flow, kind, reported.until.min(flow.last));
        let (sent, received) = reported.totals.unwrap_or_default();
        event.end_time = Some(self.clock.wall_time(flow.last));
        event.bytes_out = flow.bytes_out.saturating_sub(sent).try_into().ok();
        event.bytes_in = flow.bytes_in.saturating_sub(received).try_into().ok();
        (event.host, event.process) = (reported.host.clone().map(Cow::Owned), reported.process.clone().map(Cow::Owned));
        event.parent_pid = reported.parent_pid;
        event.detail =
            Some(if flow.is(State::Accepted) { format!("accepted, {outcome}").into() } else { outcome.into() });
        event
    }

    /// A flow's event, with the id of its sandbox.
    fn event(&mut self, flow: &Flow, kind: Kind, kernel_time: u64) -> (u64, Event<'static>) {
        let mut event = Event::new(self.clock.wall_time(kernel_time), kind, Some(Layer::Ebpf));
        let (sandbox, name) = self.sandbox(&flow.owner.cgroups);
        event.container = name.map(|name| name.to_owned().into());
        event.src_ip = Some(flow.local.address()).filter(|it| !it.is_unspecified()).map(|it| it.to_string().into());
        event.dst_ip = Some(flow.remote.address().to_string().into());
        (event.src_port, event.dst_port) = (flow.local.port(), flow.remote.port());
        event.protocol = Some(tollbook_packets::protocol_name(flow.protocol as u8));
        event.pid = Some(flow.owner.pid.into()).filter(|pid| *pid != 0);
        (sandbox, event)
    }

    fn sandbox(&mut self, cgroups: &[u64; DEPTH]) -> (u64, Option<&str>) {
        match &mut self.scope {
            Scope::One { name } => (0, name.as_deref()),
            Scope::Children { parent, sandboxes, .. } => {
                sandboxes.learn(cgroups, parent);
                sandboxes.find(cgroups).map_or((cgroups[0], None), |(id, name)| (id, Some(name)))
            }
        }
    }

    /// The program that a flow belongs to, and its parent's id.
    fn process(&self, flow: &Flow) -> (Option<String>, Option<i64>) {
        match self.processes.identify(flow.owner.pid, flow.started) {
            Some(known) => (Some(known.name.to_string()), known.parent.map(|parent| parent.host.into())),
            None => (process_name(&flow.owner), None),
        }
    }

    fn execution(&mut self, time: u64, execution: Box<Execution>) -> Event<'static> {
        let cgroups = match &mut self.scope {
            Scope::One { .. } => [0; DEPTH],
            Scope::Children { parent, sandboxes, .. } => sandboxes.path_of(execution.cgroup, parent),
        };
        let mut event = Event::new(self.clock.wall_time(time), Kind::Exec, Some(Layer::Ebpf));
        let (sandbox, container) = self.sandbox(&cgroups);
        event.container = container.map(|name| name.to_owned().into());
        let (base, name) = (event.clone(), execution.name());
        let parent = self.processes.execute(time, Ids { local: execution.pid, host: execution.host_pid }, &name);
        (event.pid, event.parent_pid) = (Some(execution.host_pid.into()), parent.map(|parent| parent.host.into()));
        (event.process, event.file) = (Some(name.into()), Some(execution.file.to_string_lossy().into_owned().into()));
        event.command = (!execution.arguments.is_empty()).then(|| shell_join(&execution.arguments).into());
        event.flags.extend(execution.is_cut.then_some(Flag::Cut));
        self.inspector.executed(sandbox, execution, parent.map(|parent| parent.local), base);
        event
    }
}

fn outcome(flow: &Flow) -> &'static str {
    let is_unanswered = flow.is(State::Followed) && !flow.is(State::Established);
    match (is_unanswered, flow.is(State::Reset)) {
        _ if flow.is(State::Failed) => "failed",
        (true, true) => "refused",
        (true, false) => "no reply",
        (false, true) => "reset",
        (false, false) if flow.is(State::Closed) => "closed",
        (false, false) => "idle",
    }
}

/// The name of a process whose execution was not seen, while it is running. The kernel gives only the thread's name, which often differs.
fn process_name(owner: &Owner) -> Option<String> {
    let of_process = || {
        let is_same_process = Path::new(&format!("/proc/{}/task/{}", owner.pid, owner.thread)).exists();
        std::fs::read(format!("/proc/{}/comm", owner.pid)).ok().filter(|_| is_same_process)
    };
    let name = (owner.pid != owner.thread).then(of_process).flatten().unwrap_or_else(|| owner.name.to_vec());
    let name = name.split(|byte| *byte == 0).next().unwrap_or_default().trim_ascii_end();
    (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
}
