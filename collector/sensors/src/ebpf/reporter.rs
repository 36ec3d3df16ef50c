//! From the kernel's running totals to events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use nix::time::{ClockId, clock_gettime};
use tollbook_packets::dns::Lookups;
use tollbook_schemas::{Event, Kind, Layer};

use super::records::{Flow, Key, Owner, State};
use super::sandboxes::{Sandboxes, sandbox_name};

const REPORT_EVERY: Duration = Duration::from_secs(10);
const SCAN_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Reporter {
    scope: Scope,
    /// By the id of the sandbox's cgroup.
    lookups: Lookups<u64>,
    /// The flows that a sweep has seen open, by key and start.
    open: HashMap<(Key, u64), Reported>,
    /// The same instant by the kernel's clock and the wall clock.
    clocks: (u64, Timestamp),
}

enum Scope {
    One { name: Option<String> },
    Children { parent: PathBuf, sandboxes: Sandboxes, scanned: Instant },
}

struct Reported {
    /// Bytes out and in. `None` until its first report.
    totals: Option<(u64, u64)>,
    /// All activity before this time has been reported.
    until: u64,
    /// The host and process as first seen. Later the address can be resolved for another name, and the process can exit.
    host: Option<String>,
    process: Option<String>,
}

impl Reporter {
    pub(super) fn of_one(cgroup: &Path) -> Self {
        Self::new(Scope::One { name: cgroup.file_name().and_then(|name| sandbox_name(&name.to_string_lossy())) })
    }

    pub(super) fn of_children(parent: &Path) -> Self {
        let mut sandboxes = Sandboxes::default();
        sandboxes.scan(parent);
        Self::new(Scope::Children { parent: parent.to_owned(), sandboxes, scanned: Instant::now() })
    }

    fn new(scope: Scope) -> Self {
        Self { scope, lookups: Lookups::new(), open: HashMap::new(), clocks: clocks() }
    }

    /// To be called before each batch of records.
    pub(super) fn catch_up(&mut self) {
        self.clocks = clocks();
        if let Scope::Children { parent, sandboxes, scanned } = &mut self.scope
            && scanned.elapsed() >= SCAN_EVERY
        {
            sandboxes.scan(parent);
            *scanned = Instant::now();
        }
    }

    /// Sleeps, but wakes early if a sandbox is created.
    pub(super) fn wait(&mut self, timeout: Duration) {
        match &mut self.scope {
            Scope::One { .. } => std::thread::sleep(timeout),
            Scope::Children { parent, sandboxes, .. } => sandboxes.wait_for_new(parent, timeout),
        }
    }

    pub(super) fn age(&self, kernel_time: u64) -> Duration {
        Duration::from_nanos(self.clocks.0.saturating_sub(kernel_time))
    }

    pub(super) fn dns(&mut self, flow: &Flow, is_outbound: bool, message: &[u8], seen: &mut Vec<Event<'static>>) {
        let (sandbox, mut base) = self.event(flow, Kind::Dns, flow.last);
        base.process = process_name(&flow.owner).map(Cow::Owned);
        self.lookups.message(&sandbox, is_outbound, flow.is_tcp(), message, base, seen);
    }

    pub(super) fn expire_lookups(&mut self, is_last: bool, seen: &mut Vec<Event<'static>>) {
        if is_last { self.lookups.finish(seen) } else { self.lookups.expire(self.clocks.1, seen) }
    }

    pub(super) fn end(&mut self, flow: &Flow, seen: &mut Vec<Event<'static>>) {
        let reported = self.take_reported(flow);
        seen.push(self.report(flow, &reported, outcome(flow)));
    }

    /// Reports an open flow, if a report is due or this is the last chance.
    pub(super) fn progress(&mut self, flow: &Flow, is_last: bool, seen: &mut Vec<Event<'static>>) {
        let (mut reported, totals) = (self.take_reported(flow), Some((flow.bytes_out, flow.bytes_in)));
        if reported.totals == totals {
            reported.until = self.clocks.0;
        } else if is_last || self.age(reported.until) >= REPORT_EVERY {
            let is_unanswered = flow.is(State::Followed) && !flow.is(State::Established);
            seen.push(self.report(flow, &reported, if is_unanswered { "no reply" } else { "open" }));
            (reported.totals, reported.until) = (totals, self.clocks.0);
        }
        if !is_last {
            self.open.insert((flow.key, flow.started), reported);
        }
    }

    fn take_reported(&mut self, flow: &Flow) -> Reported {
        self.open.remove(&(flow.key, flow.started)).unwrap_or_else(|| {
            let (sandbox, _) = self.sandbox(&flow.owner);
            let host = self.lookups.name_of(&sandbox, flow.remote.address()).map(str::to_owned);
            Reported { totals: None, until: flow.started, host, process: process_name(&flow.owner) }
        })
    }

    fn report(&mut self, flow: &Flow, reported: &Reported, outcome: &'static str) -> Event<'static> {
        let kind = if reported.totals.is_some() { Kind::Counter } else { Kind::Connection };
        let (_, mut event) = self.event(flow, kind, reported.until.min(flow.last));
        let (sent, received) = reported.totals.unwrap_or_default();
        event.end_time = Some(self.wall_time(flow.last));
        event.bytes_out = flow.bytes_out.saturating_sub(sent).try_into().ok();
        event.bytes_in = flow.bytes_in.saturating_sub(received).try_into().ok();
        (event.host, event.process) = (reported.host.clone().map(Cow::Owned), reported.process.clone().map(Cow::Owned));
        event.detail =
            Some(if flow.is(State::Accepted) { format!("accepted, {outcome}").into() } else { outcome.into() });
        event
    }

    /// A flow's event, with the id of its sandbox.
    fn event(&mut self, flow: &Flow, kind: Kind, kernel_time: u64) -> (u64, Event<'static>) {
        let mut event = Event::new(self.wall_time(kernel_time), kind, Some(Layer::Ebpf));
        let (sandbox, name) = self.sandbox(&flow.owner);
        event.container = name.map(|name| name.to_owned().into());
        event.src_ip = Some(flow.local.address()).filter(|it| !it.is_unspecified()).map(|it| it.to_string().into());
        event.dst_ip = Some(flow.remote.address().to_string().into());
        (event.src_port, event.dst_port) = (flow.local.port(), flow.remote.port());
        event.protocol = Some(tollbook_packets::protocol_name(flow.protocol as u8));
        event.pid = Some(flow.owner.pid.into()).filter(|pid| *pid != 0);
        (sandbox, event)
    }

    fn sandbox(&mut self, owner: &Owner) -> (u64, Option<&str>) {
        match &mut self.scope {
            Scope::One { name } => (0, name.as_deref()),
            Scope::Children { parent, sandboxes, .. } => {
                sandboxes.learn(&owner.cgroups, parent);
                sandboxes.find(&owner.cgroups).map_or((owner.cgroups[0], None), |(id, name)| (id, Some(name)))
            }
        }
    }

    fn wall_time(&self, kernel_time: u64) -> Timestamp {
        let (kernel_now, now) = self.clocks;
        now.checked_add(SignedDuration::from_nanos(kernel_time.wrapping_sub(kernel_now) as i64)).unwrap_or(now)
    }
}

fn clocks() -> (u64, Timestamp) {
    let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from);
    (since_boot.as_nanos() as u64, Timestamp::now())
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

/// The process's name, while it is running. The kernel gives only the thread's name, which often differs.
fn process_name(owner: &Owner) -> Option<String> {
    let of_process = || {
        let is_same_process = Path::new(&format!("/proc/{}/task/{}", owner.pid, owner.thread)).exists();
        std::fs::read(format!("/proc/{}/comm", owner.pid)).ok().filter(|_| is_same_process)
    };
    let name = (owner.pid != owner.thread).then(of_process).flatten().unwrap_or_else(|| owner.name.to_vec());
    let name = name.split(|byte| *byte == 0).next().unwrap_or_default().trim_ascii_end();
    (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
}
