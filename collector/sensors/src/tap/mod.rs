//! Flows and lookups from the host's side of guests' interfaces, which are matched by name as they come and go.

mod socket;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::socket::{AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv};
use tollbook_packets::Traffic;
use tollbook_schemas::{Event, Kind, Layer};

use crate::required_capabilities::{Capability, require};
use crate::{Error, Result, Sensor};
use socket::{BATCH, Buffers, Socket};

/// How long frames queue between reads, so that the guest's packets do not each cause a wake-up.
const GATHER: Duration = Duration::from_millis(2);
const CHORES_EVERY: Duration = Duration::from_secs(1);
/// An interface's turn ends after this many batches or events, so that a flood on one starves no other.
const TURN_BATCHES: usize = 16;
const TURN_EVENTS: usize = 4096;
/// More batches than a queue can hold. It bounds the final read of an interface that is still being flooded.
const LAST_BATCHES: usize = 4096;

/// The sensor that captures packets on guests' interfaces.
pub struct Taps {
    pattern: glob::Pattern,
    /// Readable when any interface has changed.
    changes: OwnedFd,
    /// By index.
    watched: BTreeMap<u32, Watched>,
    /// Interfaces that match and cannot be watched, with why.
    failed: BTreeMap<u32, String>,
    must_list: bool,
    chores_done: Instant,
    traffic: Traffic,
    buffers: Buffers,
    /// Events from `new`, which the first poll returns.
    first_events: Vec<Event<'static>>,
}

struct Watched {
    name: String,
    socket: Socket,
    /// The time of the last frame read, if more are queued.
    behind: Option<Timestamp>,
}

impl Taps {
    /// Watches the interfaces whose names match the glob, in the network namespace of the threads that call it.
    pub fn new(pattern: &str) -> Result<Self> {
        let invalid = |why: &str| Error::Invalid(format!("{pattern:?} is not an interface's name or a glob: {why}"));
        if pattern.is_empty() || pattern.contains(|c: char| c == '/' || c.is_whitespace()) {
            return Err(invalid("write it as in \"tap*\""));
        }
        let pattern = glob::Pattern::new(pattern).map_err(|cause| invalid(cause.msg))?;
        require("capturing on an interface", &[Capability::NetRaw])?;
        // Test now that packet sockets work, rather than when the first guest starts. This one receives nothing.
        match nix::sys::socket::socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None) {
            Err(Errno::EAFNOSUPPORT) => {
                return Err(Error::Unsupported("packet sockets are not available: the kernel lacks CONFIG_PACKET, or a sandbox such as systemd's RestrictAddressFamilies forbids AF_PACKET".into()));
            }
            opened => opened.map_err(Error::io("open a packet socket"))?,
        };
        let mut this = Self {
            pattern,
            changes: subscribe().map_err(Error::io("listen for new interfaces over netlink"))?,
            watched: BTreeMap::new(),
            failed: BTreeMap::new(),
            must_list: false,
            chores_done: Instant::now(),
            traffic: Traffic::default(),
            buffers: Buffers::new(),
            first_events: Vec::new(),
        };
        let mut first_events = Vec::new();
        this.follow_interfaces(&mut first_events)?;
        Ok(Self { first_events, ..this })
    }

    /// Waits for frames, reads from each interface that has some, and returns whether any had.
    fn round(&mut self, timeout: Duration, seen: &mut Vec<Event<'static>>) -> Result<bool> {
        let fds = self.watched.values().map(|it| it.socket.as_fd()).chain([self.changes.as_fd()]);
        let mut fds: Vec<PollFd> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let timeout = PollTimeout::from(timeout.min(CHORES_EVERY).as_micros().div_ceil(1000) as u16);
        match nix::poll::poll(&mut fds, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(cause) => return Err(Error::io("wait for packets")(cause)),
        }
        let now = Timestamp::now();
        let mut is_ready: Vec<bool> = fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        let has_changed = is_ready.pop() == Some(true);
        let ready: Vec<u32> = self.watched.keys().zip(is_ready).filter(|it| it.1).map(|it| *it.0).collect();
        self.watched.values_mut().for_each(|watched| watched.behind = None);

        let are_chores_due = self.chores_done.elapsed() >= CHORES_EVERY;
        if has_changed || (are_chores_due && self.must_list) {
            self.follow_interfaces(seen)?;
        }
        for index in &ready {
            self.read(*index, TURN_BATCHES, TURN_EVENTS, seen)?;
        }
        if are_chores_due {
            self.chores_done = Instant::now();
            self.watched.keys().try_for_each(|index| self.report_drops(*index, seen))?;
        }
        // Use the time of the oldest backlog, so that a flow does not seem idle while its packets are queued.
        self.traffic.tick(self.watched.values().filter_map(|it| it.behind).min().unwrap_or(now), seen);
        Ok(!ready.is_empty())
    }

    fn read(&mut self, index: u32, batches: usize, events: usize, seen: &mut Vec<Event<'static>>) -> Result<()> {
        let Some(Watched { name, socket, behind }) = self.watched.get_mut(&index) else { return Ok(()) };
        let before = seen.len();
        for _ in 0..batches {
            let received = socket.receive(&mut self.buffers, |frame, is_outbound| {
                *behind = Some(frame.time);
                self.traffic.frame(index, frame, is_outbound, seen);
            });
            if received.map_err(|cause| Error::io(format!("read packets from {name}"))(cause))? < BATCH {
                *behind = None;
            }
            if behind.is_none() || seen.len() - before >= events {
                break;
            }
        }
        Ok(())
    }

    fn report_drops(&self, index: u32, seen: &mut Vec<Event<'static>>) -> Result<()> {
        let Some(watched) = self.watched.get(&index) else { return Ok(()) };
        let dropped = watched.socket.dropped().map_err(Error::io("count dropped packets"))?;
        seen.extend((dropped > 0).then(|| self.traffic.lost(index, Timestamp::now(), dropped.into())));
        Ok(())
    }

    /// Adds and removes interfaces. A netlink notice only triggers a fresh listing, so lost notices do no harm.
    fn follow_interfaces(&mut self, seen: &mut Vec<Event<'static>>) -> Result<()> {
        while matches!(recv(self.changes.as_raw_fd(), &mut [0; 1], MsgFlags::empty()), Ok(_) | Err(Errno::ENOBUFS)) {}
        let Ok(listed) = nix::net::if_::if_nameindex() else {
            self.must_list = true;
            return Ok(());
        };
        let names: BTreeMap<u32, String> =
            listed.iter().map(|it| (it.index(), it.name().to_string_lossy().into())).collect();
        // A listing made during a change can omit an interface, so its socket must confirm that it is gone.
        let is_gone = |(index, it): &(&u32, &Watched)| {
            !it.socket.is_bound_to(**index) || names.get(index).is_some_and(|name| *name != it.name)
        };
        for index in self.watched.iter().filter(is_gone).map(|it| *it.0).collect::<Vec<_>>() {
            self.release(index, seen)?;
        }
        let failed_before = std::mem::take(&mut self.failed);
        for (index, name) in names {
            if !self.pattern.matches(&name) || self.watched.contains_key(&index) {
                continue;
            }
            match Socket::bound_to(index) {
                Ok(socket) => {
                    self.traffic.add(index, Some(name.clone()));
                    self.watched.insert(index, Watched { name, socket, behind: None });
                }
                Err(Errno::ENODEV) => {}
                Err(cause) => {
                    let why = format!("cannot capture on {name}: {}", cause.desc());
                    if !failed_before.contains_key(&index) {
                        let mut gap = Event::new(Timestamp::now(), Kind::Gap, Some(Layer::Vmm));
                        (gap.tap, gap.detail) = (Some(name.into()), Some(why.clone().into()));
                        seen.push(gap);
                    }
                    self.failed.insert(index, why);
                }
            }
        }
        self.must_list = !self.failed.is_empty();
        Ok(())
    }

    /// Reads what is still queued, and reports all that is open.
    fn release(&mut self, index: u32, seen: &mut Vec<Event<'static>>) -> Result<()> {
        let outcome = self.read(index, LAST_BATCHES, usize::MAX, seen).and_then(|()| self.report_drops(index, seen));
        self.watched.remove(&index);
        self.traffic.remove(index, Timestamp::now(), seen);
        outcome
    }
}

impl Sensor for Taps {
    fn poll(&mut self, timeout: Duration, seen: &mut Vec<Event<'static>>) -> Result<()> {
        let (started, before) = (Instant::now(), seen.len());
        seen.append(&mut self.first_events);
        loop {
            let had_frames = self.round(timeout.saturating_sub(started.elapsed()), seen)?;
            if started.elapsed() >= timeout || seen.len() - before >= TURN_EVENTS {
                return Ok(());
            }
            if had_frames && self.watched.values().all(|it| it.behind.is_none()) {
                std::thread::sleep(GATHER);
            }
        }
    }

    fn finish(&mut self, seen: &mut Vec<Event<'static>>) -> Result<()> {
        seen.append(&mut self.first_events);
        let indexes: Vec<u32> = self.watched.keys().copied().collect();
        // Release them all, even if one fails.
        let outcomes: Vec<Result<()>> = indexes.into_iter().map(|index| self.release(index, seen)).collect();
        outcomes.into_iter().collect()
    }

    fn problem(&self) -> Option<String> {
        let short =
            "bursts may be lost, since the queue is short; grant CAP_NET_ADMIN, or raise net.core.rmem_max to 33554432";
        let unlisted = self.must_list.then(|| "cannot list the interfaces".into());
        let failure = self.failed.values().next().cloned().or(unlisted);
        failure.or_else(|| self.watched.values().any(|it| it.socket.has_short_queue).then(|| short.into()))
    }
}

fn subscribe() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let fd = nix::sys::socket::socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
    bind(fd.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32)).map(|()| fd)
}
