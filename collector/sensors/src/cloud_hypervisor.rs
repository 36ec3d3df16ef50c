//! Bytes each way of Cloud Hypervisor's VMs, from `vm.counters` on each one's API socket.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use serde_json::{Value, json};
use tollbook_formats::ParserState;
use tollbook_formats::formats::{self, Format, Parsed};
use tollbook_schemas::Event;

use crate::{Error, Result, Sensor};

const REQUEST: &[u8] = b"GET /api/v1/vm.counters HTTP/1.1\r\nHost: localhost\r\nAccept: application/json\r\n\r\n";
/// One deadline for all the VMs that are polled together.
const TIMEOUT: Duration = Duration::from_secs(2);
const ASKED_AT_ONCE: usize = 128;
const MAX_REPLY_BYTES: usize = 256 * 1024;

type RunOf = dyn Fn(&Path) -> Option<String> + Send;

/// The sensor that polls Cloud Hypervisor's API sockets.
pub struct Counters {
    sockets_glob: String,
    run_of: Box<RunOf>,
    every: Duration,
    asked: Option<Instant>,
    format: Box<dyn Format>,
    vms: BTreeMap<PathBuf, Vm>,
}

struct Vm {
    /// The socket's inode and creation time. If they change, it is a different VM.
    identity: (u64, Option<SystemTime>),
    run_id: Option<String>,
    totals: ParserState,
    problem: Option<String>,
}

impl Counters {
    /// `run_of` gives the run of the VM behind a socket.
    pub fn new(
        sockets_glob: &str,
        run_of: impl Fn(&Path) -> Option<String> + Send + 'static,
        every: Duration,
    ) -> Result<Self> {
        glob::Pattern::new(sockets_glob)
            .map_err(|cause| Error::Invalid(format!("{sockets_glob:?} is not a path or a glob: {}", cause.msg)))?;
        if every.is_zero() {
            return Err(Error::Invalid("the time between readings of the counters must be more than zero".into()));
        }
        let options = formats::Options { format: Some("cloud-hypervisor".into()), ..Default::default() };
        let format = formats::detect(b"", &options).map_err(Error::Invalid)?;
        let (sockets_glob, run_of) = (sockets_glob.into(), Box::new(run_of));
        let mut this = Self { sockets_glob, run_of, every, asked: None, format, vms: BTreeMap::new() };
        // An earlier process may have counted any part of the totals of those that are running already.
        this.find_vms(&ParserState::default());
        Ok(this)
    }

    /// Finds new sockets. A new VM is counted from `totals`.
    fn find_vms(&mut self, totals: &ParserState) {
        let mut known = std::mem::take(&mut self.vms);
        for path in glob::glob(&self.sockets_glob).into_iter().flatten().flatten() {
            let Some(file) = path.metadata().ok().filter(|file| file.file_type().is_socket()) else { continue };
            let identity = (file.ino(), file.modified().ok());
            let new = || Vm { identity, run_id: (self.run_of)(&path), totals: totals.clone(), problem: None };
            let vm = known.remove(&path).filter(|vm| vm.identity == identity).unwrap_or_else(new);
            self.vms.insert(path, vm);
        }
        // Keep VMs whose socket could not be examined. Treating one as new later would count its totals twice.
        self.vms.extend(known.into_iter().filter(|(path, _)| path.try_exists().is_err()));
    }

    fn read_all(&mut self, seen: &mut Vec<Event<'static>>) {
        self.asked = Some(Instant::now());
        let (mut zero, nothing) =
            (ParserState::default(), json!({"counters": {"": {"tx_frames": 0, "tx_bytes": 0, "rx_bytes": 0}}}));
        self.format.normalize(&mut zero, nothing.to_string().into());
        self.find_vms(&zero);
        for group in self.vms.iter_mut().collect::<Vec<_>>().chunks_mut(ASKED_AT_ONCE) {
            let streams: Vec<_> = group.iter().map(|(path, _)| ask(path)).collect();
            let deadline = Instant::now() + TIMEOUT;
            for ((path, vm), stream) in group.iter_mut().zip(streams) {
                let outcome = match stream.and_then(|stream| reply(stream, deadline)) {
                    Ok(Some(counters)) => vm.advance(&*self.format, counters, seen),
                    Ok(None) => Ok(()),
                    // The VMM has ended, and may have left its socket behind.
                    Err(cause)
                        if matches!(cause.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) =>
                    {
                        Ok(())
                    }
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Err("it does not answer".into()),
                    Err(cause) => Err(cause.to_string()),
                };
                vm.problem = outcome.err().map(|why| format!("cannot read the counters at {}: {why}", path.display()));
            }
        }
    }
}

impl Vm {
    /// Turns a reading into deltas. A failed reading loses nothing, since the next totals include its bytes.
    fn advance(
        &mut self,
        format: &dyn Format,
        counters: Value,
        seen: &mut Vec<Event<'static>>,
    ) -> std::result::Result<(), String> {
        if counters.as_object().is_some_and(|devices| devices.values().all(|it| it.get("tx_bytes").is_none())) {
            return Ok(());
        }
        let line = json!({"time": Timestamp::now(), "counters": counters}).to_string();
        let line = format.normalize(&mut self.totals, line.into());
        let (line, mut parsed) = (String::from_utf8_lossy(&line), Vec::new());
        format.parse(&line, &mut parsed)?;
        for item in parsed {
            let Parsed::Event { event: read, .. } = item else { continue };
            if (read.bytes_out, read.bytes_in) != (Some(0), Some(0)) {
                let mut event = Event::new(read.time, read.kind, read.layer);
                (event.end_time, event.bytes_out, event.bytes_in) = (read.end_time, read.bytes_out, read.bytes_in);
                event.detail = read.detail.map(|detail| detail.into_owned().into());
                event.run_id = self.run_id.clone().map(Into::into);
                seen.push(event);
            }
        }
        Ok(())
    }
}

impl Sensor for Counters {
    fn poll(&mut self, timeout: Duration, seen: &mut Vec<Event<'static>>) -> Result<()> {
        let wait = self.asked.map_or(Duration::ZERO, |asked| self.every.saturating_sub(asked.elapsed()));
        std::thread::sleep(wait.min(timeout));
        if wait <= timeout {
            self.read_all(seen);
        }
        Ok(())
    }

    fn finish(&mut self, seen: &mut Vec<Event<'static>>) -> Result<()> {
        self.read_all(seen);
        Ok(())
    }

    fn problem(&self) -> Option<String> {
        self.vms.values().find_map(|vm| vm.problem.clone())
    }
}

/// Sends the request without blocking, since the VMM may have stopped accepting connections.
fn ask(path: &Path) -> io::Result<UnixStream> {
    let fd = socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
    connect(fd.as_raw_fd(), &UnixAddr::new(path)?)?;
    let mut stream = UnixStream::from(fd);
    stream.write_all(REQUEST)?;
    stream.set_nonblocking(false).map(|()| stream)
}

/// `None` if the VMM has no VM running.
fn reply(mut stream: UnixStream, deadline: Instant) -> io::Result<Option<Value>> {
    let (mut bytes, mut piece) = (Vec::new(), [0; 16 * 1024]);
    loop {
        // After the deadline, bytes that have already arrived are still read.
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { stream.set_nonblocking(true) } else { stream.set_read_timeout(Some(left)) }?;
        match stream.read(&mut piece) {
            Ok(0) => return Err(io::Error::other("its reply is truncated")),
            Ok(read) if bytes.len() + read > MAX_REPLY_BYTES => {
                return Err(io::Error::other("its reply is over 256 KiB"));
            }
            Ok(read) => bytes.extend_from_slice(&piece[..read]),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
        // It keeps the connection open, so only the stated length tells where a reply ends.
        let text = String::from_utf8_lossy(&bytes);
        let Some((head, body)) = text.split_once("\r\n\r\n") else { continue };
        let headers = head.lines().filter_map(|line| line.split_once(':'));
        let mut lengths = headers.filter(|(name, _)| name.eq_ignore_ascii_case("content-length"));
        if body.len() < lengths.next().and_then(|(_, len)| len.trim().parse().ok()).unwrap_or(0) {
            continue;
        }
        let is_idle = ["not running", "not created", "not booted", "vmnotrunning", "vmnotcreated"];
        return match head.split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
            Some(200) => serde_json::from_str(body).map_err(|_| io::Error::other("its reply is not JSON")),
            Some(_) if is_idle.iter().any(|words| body.to_lowercase().contains(words)) => Ok(None),
            Some(status) => Err(io::Error::other(format!("it answers with status {status}"))),
            None => Err(io::Error::other("its reply is not HTTP")),
        };
    }
}
