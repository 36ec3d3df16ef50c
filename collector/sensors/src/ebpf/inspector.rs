//! Looks at sandboxes' files on a thread of its own, since a sandbox can mount a file system that never answers.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tollbook_schemas::{Event, Kind};

use super::executions::Execution;
use super::files::{Hosts, Root, Version};

const MAX_WAITING: usize = 1024;
/// How many writes are remembered, so that a file that is executed often has one event.
const MAX_REMEMBERED: usize = 16_384;
/// How long a sandbox's first flow waits for its hosts file.
const HOSTS_TIME: Duration = Duration::from_millis(50);

pub(super) struct Inspector {
    jobs: SyncSender<Job>,
    reports: Receiver<Report>,
    pending: usize,
    sandboxes: HashMap<u64, Sandbox>,
    /// For a sandbox whose own file has not been read, or is not believed.
    own_hosts: Hosts,
    writes: Vec<Event<'static>>,
    /// How many executions found the queue full.
    pub skipped: u64,
    /// Whether this process has been refused a look at a sandbox's files.
    pub is_denied: bool,
}

struct Sandbox {
    first_seen: Timestamp,
    hosts: Option<Hosts>,
    has_flows: bool,
}

struct Job {
    sandbox: u64,
    first_seen: Timestamp,
    /// Whether to read the hosts file, and the version that is known.
    wants_hosts: bool,
    hosts: Option<Version>,
    /// The process, and then one that stands in for it if it has exited.
    pids: [Option<u32>; 2],
    /// With the event that a write's is made from.
    execution: Option<(Box<Execution>, Event<'static>)>,
}

#[derive(Default)]
struct Report {
    hosts: Option<(u64, Hosts)>,
    writes: Vec<Event<'static>>,
    is_denied: bool,
}

impl Inspector {
    /// If sandboxes `may_share_root` with this process, that root stands in for processes that have exited.
    pub(super) fn start(may_share_root: bool) -> Self {
        let ((jobs, waiting), (done, reports)) = (mpsc::sync_channel::<Job>(MAX_WAITING), mpsc::channel());
        let own_root = Root::of("thread-self").ok();
        let own_hosts = own_root.as_ref().and_then(|root| root.hosts(None, None)).unwrap_or_default();
        std::thread::spawn(move || {
            let (own_root, mut reported) = (own_root.filter(|_| may_share_root), HashSet::new());
            waiting.into_iter().try_for_each(|job| done.send(job.run(own_root.as_ref(), &mut reported)).ok())
        });
        let (sandboxes, writes) = Default::default();
        Self { jobs, reports, pending: 0, sandboxes, own_hosts, writes, skipped: 0, is_denied: false }
    }

    /// `base` has the execution's time and sandbox.
    pub(super) fn executed(
        &mut self,
        sandbox: u64,
        execution: Box<Execution>,
        parent: Option<u32>,
        base: Event<'static>,
    ) {
        let is_sent = self.submit(sandbox, base.time, [Some(execution.pid), parent], Some((execution, base)));
        self.skipped += u64::from(!is_sent);
    }

    /// Notes a flow. Its sandbox may be older than the sensor, and execute nothing more.
    pub(super) fn connected(&mut self, sandbox: u64, time: Timestamp, pid: u32) {
        if !self.sandboxes.get(&sandbox).is_some_and(|known| known.has_flows) {
            self.submit(sandbox, time, [Some(pid), None], None);
            self.sandboxes.entry(sandbox).and_modify(|known| known.has_flows = true);
            self.receive(HOSTS_TIME);
        }
    }

    pub(super) fn name_of(&self, sandbox: u64, address: IpAddr) -> Option<&str> {
        let hosts = self.sandboxes.get(&sandbox).and_then(|known| known.hosts.as_ref());
        hosts.unwrap_or(&self.own_hosts).names.get(&address).map(String::as_str)
    }

    /// Adds the writes that were found, after waiting up to `limit` for the rest. Returns how many looks are unfinished.
    pub(super) fn collect(&mut self, limit: Duration, seen: &mut Vec<Event<'static>>) -> usize {
        self.receive(limit);
        seen.append(&mut self.writes);
        self.pending
    }

    pub(super) fn retain(&mut self, exists: impl Fn(u64) -> bool) {
        self.sandboxes.retain(|id, _| exists(*id));
    }

    fn submit(
        &mut self,
        sandbox: u64,
        time: Timestamp,
        pids: [Option<u32>; 2],
        execution: Option<(Box<Execution>, Event<'static>)>,
    ) -> bool {
        let known =
            self.sandboxes.entry(sandbox).or_insert(Sandbox { first_seen: time, hosts: None, has_flows: false });
        let hosts = known.hosts.as_ref().unwrap_or(&self.own_hosts).version;
        // From its first flow on, a sandbox could be told to mount an older file in that place.
        let job = Job { sandbox, first_seen: known.first_seen, wants_hosts: !known.has_flows, hosts, pids, execution };
        let is_sent = self.jobs.try_send(job).is_ok();
        self.pending += usize::from(is_sent);
        is_sent
    }

    fn receive(&mut self, limit: Duration) {
        let deadline = Instant::now() + limit;
        while self.pending > 0
            && let Ok(report) = self.reports.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.pending -= 1;
            self.is_denied |= report.is_denied;
            self.writes.extend(report.writes);
            if let Some((sandbox, hosts)) = report.hosts {
                self.sandboxes.entry(sandbox).and_modify(|known| known.hosts = Some(hosts));
            }
        }
    }
}

impl Job {
    fn run(self, own_root: Option<&Root>, reported: &mut HashSet<(u64, std::path::PathBuf, Timestamp)>) -> Report {
        let mut report = Report::default();
        let root = self.pids.into_iter().flatten().find_map(|pid| {
            let root = Root::of(pid);
            report.is_denied = matches!(&root, Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied);
            root.ok()
        });
        report.is_denied &= own_root.is_none();
        let hosts =
            root.as_ref().filter(|_| self.wants_hosts).and_then(|root| root.hosts(Some(self.first_seen), self.hosts));
        report.hosts = hosts.map(|hosts| (self.sandbox, hosts));
        let Some((root, (execution, base))) = root.as_ref().or(own_root).zip(self.execution) else { return report };
        if reported.len() >= MAX_REMEMBERED {
            reported.clear();
        }
        for (path, time) in root.writes(&execution, self.pids[1], self.first_seen) {
            let mut event = base.clone();
            (event.kind, event.time) = (Kind::FileWrite, time.min(base.time - Duration::from_micros(1)));
            event.file = Some(path.to_string_lossy().into_owned().into());
            report.writes.extend(reported.insert((self.sandbox, path, time)).then_some(event));
        }
        report
    }
}
