//! The flows, lookups and executions of the processes in a cgroup. The kernel records them, and this makes events of them.

mod clock;
mod executions;
mod files;
mod inspector;
mod new_cgroups;
mod perf;
mod processes;
mod programs;
mod records;
mod reporter;
mod sandboxes;
mod table;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tollbook_schemas::{Event, Kind, Layer};

use crate::required_capabilities::{self, Capability};
use crate::{Error, Result, Sensor, cgroup};
use executions::Executions;
use programs::{Capacity, Programs};
use records::{Record, State};
use reporter::Reporter;

const FOR_ONE: Capacity = Capacity { flows: 16_384, ring_bytes: 4 << 20 };
const FOR_MANY: Capacity = Capacity { flows: 131_072, ring_bytes: 16 << 20 };
/// The ring is polled, since a wake-up from the eBPF programs would cost the sandbox time at each connection.
const READ_EVERY: Duration = Duration::from_millis(20);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// It bounds the events of one poll, since a DNS message can hold many questions.
const BYTES_IN_A_POLL: usize = 64 << 10;
/// When a flow that has no close, such as a UDP flow, is ended.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// How long the last look at executed files may take.
const INSPECTION_TIME: Duration = Duration::from_secs(2);
/// In the order of [`Cgroups::count_losses`].
const LOSSES: [&str; 7] = [
    "connections were not recorded: the eBPF ring buffer and flow table were full",
    "DNS packets were not recorded whole: they were over 4 KiB, or the eBPF ring buffer was full",
    "packets were not counted: the eBPF flow table was full",
    "executions were not recorded: the perf ring buffer was full",
    "forks and exits were not recorded, so some processes have no parent: the perf ring buffer was full",
    "executions were recorded without their arguments: the eBPF ring buffer was full, or the program never started",
    "executed files were not checked for writes: their file system was too slow",
];

/// The eBPF sensor.
pub struct Cgroups {
    path: PathBuf,
    capacity: Capacity,
    programs: Programs,
    /// Or why executions cannot be seen.
    executions: std::result::Result<Executions, String>,
    /// What the last gap said cannot be seen.
    told_blind_spot: Option<String>,
    reporter: Reporter,
    swept: Instant,
    /// The kernel's loss counters, and when they were last read.
    losses: ([u64; LOSSES.len()], Timestamp),
    /// When the cgroup was last there, and why it is not watched now.
    outage: Option<(Timestamp, String)>,
}

/// Checks for the sensor's capabilities. Call it before creating a cgroup, whose failure would be less clear.
pub fn check_privileges() -> Result<()> {
    required_capabilities::require("the eBPF sensor", &[Capability::Bpf, Capability::Perfmon, Capability::NetAdmin])
}

impl Cgroups {
    /// Watches one sandbox: a cgroup and all below it.
    pub fn one(path: &Path) -> Result<Self> {
        let path = cgroup::resolve(path)?;
        Self::attach(Reporter::of_one(&path), path, FOR_ONE)
    }

    /// Watches the sandboxes below a cgroup. They inherit its programs, so none is missed as it starts.
    pub fn under(parent: &Path) -> Result<Self> {
        let path = cgroup::resolve(parent)?;
        Self::attach(Reporter::of_children(&path), path, FOR_MANY)
    }

    fn attach(reporter: Reporter, path: PathBuf, capacity: Capacity) -> Result<Self> {
        check_privileges()?;
        Ok(Self {
            programs: Programs::attach(&path, capacity)?,
            executions: Executions::attach(&path, capacity.ring_bytes),
            told_blind_spot: None,
            path,
            capacity,
            reporter,
            swept: Instant::now(),
            losses: (Default::default(), Timestamp::now()),
            outage: None,
        })
    }

    /// Whether it records executions. If not, [`Sensor::problem`] says why, and so does a gap.
    pub fn sees_executions(&self) -> bool {
        self.executions.is_ok()
    }

    /// What it cannot record here, and the step that would mend that.
    fn blind_spot(&self) -> Option<String> {
        let denied = "writes to executed files are not recorded, nor sandboxes' own hosts files read; \
                      grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
        match &self.executions {
            Err(cause) => Some(format!("executions are not recorded: {cause}")),
            Ok(_) => self.reporter.inspector.is_denied.then(|| denied.into()),
        }
    }

    fn count_losses(&self) -> [u64; LOSSES.len()] {
        let [flows, messages, packets] = self.programs.losses();
        let [executions, forks, arguments] = self.executions.as_ref().map_or([0; 3], Executions::losses);
        [flows, messages, packets, executions, forks, arguments, self.reporter.inspector.skipped]
    }

    /// Gives whether the ring is now empty.
    fn read_ring(&mut self, seen: &mut Vec<Event<'static>>) -> bool {
        let (mut records, mut bytes_read) = (Vec::new(), 0);
        while bytes_read < BYTES_IN_A_POLL
            && let Some(bytes) = self.programs.ring.next()
        {
            bytes_read += bytes.len();
            records.push(bytes.to_vec());
        }
        self.reporter.catch_up(self.executions.as_mut().ok(), false, seen);
        for bytes in &records {
            match Record::read(bytes) {
                Some(Record::Ended(flow)) => self.reporter.end(&flow, seen),
                Some(Record::Dns { flow, is_outbound, message }) => {
                    self.reporter.dns(&flow, is_outbound, message, seen)
                }
                None => {}
            }
        }
        bytes_read < BYTES_IN_A_POLL
    }

    fn sweep(&mut self, is_last: bool, seen: &mut Vec<Event<'static>>) -> Result<()> {
        let table = &self.programs.table;
        let flows = table.all().map_err(Error::io("read the eBPF flow table"))?;
        self.reporter.catch_up(self.executions.as_mut().ok(), is_last, seen);
        // One socket can fill the table with destinations, and so blind the sensor to every other sandbox.
        let idle_time = if flows.len() > self.capacity.flows as usize / 2 { Duration::ZERO } else { IDLE_TIME };
        for flow in flows {
            if flow.is(State::Closed) || !flow.is(State::Followed) && self.reporter.clock.age(flow.last) >= idle_time {
                let taken = table.take(&flow.key).map_err(Error::io("read the eBPF flow table"))?;
                taken.inspect(|flow| self.reporter.end(flow, seen));
            } else {
                self.reporter.progress(&flow, is_last, seen);
            }
        }
        self.reporter.expire_lookups(is_last, seen);
        if is_last {
            self.reporter.inspector.skipped += self.reporter.inspector.collect(INSPECTION_TIME, seen) as u64;
        }
        let now = (self.count_losses(), Timestamp::now());
        let (before, since) = std::mem::replace(&mut self.losses, now);
        for ((now, before), what) in now.0.into_iter().zip(before).zip(LOSSES).filter(|((now, before), _)| now > before)
        {
            seen.push(gap(since, i64::try_from(now - before).ok(), format!("{} {what}", now - before)));
        }
        if let Some(blind_spot) = self.blind_spot().filter(|it| Some(it) != self.told_blind_spot.as_ref()) {
            seen.push(gap(since, None, blind_spot.clone()));
            self.told_blind_spot = Some(blind_spot);
        }
        self.swept = Instant::now();
        Ok(())
    }

    /// Reattaches to a recreated cgroup. Programs die with their cgroup, and systemd recreates a unit's at each start.
    fn follow_cgroup(&mut self, last_seen: Timestamp, seen: &mut Vec<Event<'static>>) -> Result<()> {
        let id = self.path.metadata().ok().map(|found| found.ino());
        if id == Some(self.programs.cgroup_id) {
            return Ok(());
        }
        let since = self.outage.as_ref().map_or(last_seen, |(since, _)| *since);
        match id.map(|_| Programs::attach(&self.path, self.capacity)) {
            None => self.outage = Some((last_seen, format!("the cgroup {} is gone", self.path.display()))),
            Some(Err(cause)) => self.outage = Some((since, cause.to_string())),
            Some(Ok(programs)) => {
                let executions = Executions::attach(&self.path, self.capacity.ring_bytes);
                self.finish(seen)?;
                (self.programs, self.executions, self.outage) = (programs, executions, None);
                (self.losses.0, self.reporter.inspector.skipped) = Default::default();
                // The new cgroup holds a new sandbox.
                self.reporter.inspector.retain(|_| false);
                seen.push(gap(since, None, "the cgroup was made anew, and was not watched at first".into()));
            }
        }
        Ok(())
    }

    /// Waits up to `limit` for TCP to deliver the data that exited processes left in their sockets.
    pub fn settle(&self, limit: Duration) {
        let deadline = Instant::now() + limit;
        let is_open = |flow: &records::Flow| flow.is(State::Followed) && !flow.is(State::Closed);
        while Instant::now() < deadline && self.programs.table.all().is_ok_and(|flows| flows.iter().any(is_open)) {
            std::thread::sleep(READ_EVERY);
        }
    }
}

impl Sensor for Cgroups {
    fn poll(&mut self, timeout: Duration, seen: &mut Vec<Event<'static>>) -> Result<()> {
        let is_empty = self.read_ring(seen);
        if self.swept.elapsed() >= SWEEP_EVERY {
            let last_sweep = self.losses.1;
            self.sweep(false, seen)?;
            self.follow_cgroup(last_sweep, seen)?;
        }
        // An execution wakes it, so that the file is looked at before it can be deleted.
        let executions: Vec<_> = self.executions.iter().flat_map(Executions::descriptors).collect();
        self.reporter.wait(if is_empty { timeout.min(READ_EVERY) } else { Duration::ZERO }, &executions);
        Ok(())
    }

    fn finish(&mut self, seen: &mut Vec<Event<'static>>) -> Result<()> {
        self.programs.detach();
        while !self.read_ring(seen) {}
        self.sweep(true, seen)
    }

    fn problem(&self) -> Option<String> {
        self.outage.as_ref().map(|(_, cause)| cause.clone()).or_else(|| self.blind_spot())
    }
}

fn gap(since: Timestamp, dropped: Option<i64>, detail: String) -> Event<'static> {
    let mut event = Event::new(since, Kind::Gap, Some(Layer::Ebpf));
    (event.end_time, event.dropped, event.detail) = (Some(Timestamp::now().max(since)), dropped, Some(detail.into()));
    event
}
