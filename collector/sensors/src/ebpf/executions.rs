//! The executions and forks in a cgroup.
//!
//! They come from perf events that are opened on the cgroup, which need no BTF or LSM. One samples `sched_process_exec`.
//! An eBPF program on another, `bpf/arguments.c`, copies the new program's arguments just after.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aya::EbpfLoader;
use aya::maps::{MapData, RingBuf};
use aya::programs::{PerfEvent, ProgramFd};
use zerocopy::FromBytes;

use super::clock::Clock;
use super::perf::{CpuRing, read_tracefs};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/arguments.o");

const RECORD_FORK: u32 = 7;
const RECORD_SAMPLE: u32 = 9;
/// How long an execution waits for its arguments.
const ARGUMENTS_TIME: Duration = Duration::from_secs(5);

pub(super) struct Executions {
    rings: Vec<CpuRing>,
    fields: Fields,
    arguments: RingBuf<MapData>,
    arguments_bytes: usize,
    /// Read too early to be put in order.
    waiting: Vec<(u64, Record)>,
    /// The executions whose arguments are yet to come, by the host's process id.
    started: HashMap<u32, (u64, Box<Execution>)>,
    without_arguments: u64,
}

enum Record {
    Change(Change),
    Arguments { host_pid: u32, words: Vec<String>, is_cut: bool },
}

/// Where the tracepoint's fields are.
#[derive(Clone, Copy)]
struct Fields {
    filename: usize,
    pid: usize,
}

/// Process ids are those of this process's namespace, unless they are said to be the host's.
pub(super) enum Change {
    Fork { parent: u32, child: u32 },
    Exec(Box<Execution>),
}

pub(super) struct Execution {
    pub pid: u32,
    pub host_pid: u32,
    pub cgroup: u64,
    /// As it was given to `execve`.
    pub file: PathBuf,
    pub arguments: Vec<String>,
    /// Whether some or all of the arguments are missing.
    pub is_cut: bool,
}

impl Executions {
    /// The error says why, and what would mend it.
    pub(super) fn attach(cgroup: &Path, arguments_bytes: u32) -> Result<Self, String> {
        let format = read_tracefs("events/sched/sched_process_exec/format").map_err(|cause| {
            format!("tracefs cannot be read ({cause}); run as root, or mount /sys/kernel/tracing and grant CAP_DAC_READ_SEARCH")
        })?;
        let number_after = |text: &str| {
            let rest = format.split_once(text)?.1;
            rest[..rest.find(|c: char| !c.is_ascii_digit())?].parse::<usize>().ok()
        };
        let [Some(id), Some(filename), Some(pid)] = ["ID: ", " filename;\toffset:", " pid;\toffset:"].map(number_after)
        else {
            return Err("the tracepoint sched_process_exec has an unknown format, which is a bug in Tollbook".into());
        };
        let cpus = aya::util::nr_cpus().map_err(|(path, cause)| format!("{path} cannot be read ({cause})"))?;
        let (program, arguments) = load(cpus, arguments_bytes)
            .map_err(|cause| format!("the kernel refused the eBPF program that reads their arguments ({cause})"))?;
        let rings = open_rings(cgroup, cpus, id as u64, program.as_fd()).map_err(|cause| {
            let hint = match cause.kind() {
                io::ErrorKind::PermissionDenied => {
                    "run as root, or allow perf_event_open(2) and set kernel.perf_event_paranoid to 2"
                }
                _ => "leave the perf_event controller to cgroup v2, and enable any controller in the root's cgroup.subtree_control",
            };
            format!("perf events cannot be opened on the cgroup ({cause}); {hint}")
        })?;
        Ok(Self {
            rings,
            fields: Fields { filename, pid },
            arguments,
            arguments_bytes: arguments_bytes as usize,
            waiting: Vec::new(),
            started: HashMap::new(),
            without_arguments: 0,
        })
    }

    /// What happened up to the clock's reading, in order, each with its time. Anything later is held back, since its
    /// cause may be in a ring that was read before it.
    pub(super) fn read(&mut self, clock: &Clock, is_last: bool) -> Vec<(u64, Change)> {
        let mut add =
            |read: Option<(u64, Record)>| self.waiting.extend(read.map(|(time, it)| (clock.since_boot(time), it)));
        for ring in &mut self.rings {
            ring.drain(|kind, body| match kind {
                RECORD_FORK => add(read_fork(body)),
                RECORD_SAMPLE => add(read_sample(body, self.fields)),
                _ => {}
            });
        }
        let mut bytes_read = 0;
        while bytes_read < self.arguments_bytes
            && let Some(record) = self.arguments.next()
        {
            bytes_read += record.len();
            add(read_arguments(&record));
        }
        self.waiting.sort_by_key(|(time, _)| *time);
        let later = self.waiting.split_off(self.waiting.partition_point(|(time, _)| *time <= clock.now));
        let mut changes = Vec::new();
        for (time, record) in std::mem::replace(&mut self.waiting, later) {
            self.pair(time, record, &mut changes);
        }
        self.give_up(|time, _| is_last || clock.age(time) >= ARGUMENTS_TIME, &mut changes);
        changes
    }

    /// Joins an execution to the first arguments after it. A program can fake others, which are dropped.
    fn pair(&mut self, time: u64, record: Record, changes: &mut Vec<(u64, Change)>) {
        match record {
            Record::Change(Change::Exec(execution)) => {
                self.give_up(|_, earlier| earlier.pid == execution.pid, changes);
                self.started.insert(execution.host_pid, (time, execution));
            }
            Record::Change(fork @ Change::Fork { parent, .. }) => {
                self.give_up(|_, execution| execution.pid == parent, changes);
                changes.push((time, fork));
            }
            Record::Arguments { host_pid, words, is_cut } => {
                if let Some((time, mut execution)) = self.started.remove(&host_pid) {
                    (execution.arguments, execution.is_cut) = (words, is_cut);
                    changes.push((time, Change::Exec(execution)));
                }
            }
        }
    }

    fn give_up(&mut self, is_due: impl Fn(u64, &Execution) -> bool, changes: &mut Vec<(u64, Change)>) {
        for (_, (time, execution)) in self.started.extract_if(|_, (time, execution)| is_due(*time, execution)) {
            self.without_arguments += 1;
            changes.push((time, Change::Exec(execution)));
        }
    }

    /// How many executions found a ring full, how many forks and exits did, and how many executions have no arguments.
    pub(super) fn losses(&self) -> [u64; 3] {
        let sum = |index: usize| self.rings.iter().map(|ring| ring.losses()[index]).sum();
        [sum(0), sum(1), self.without_arguments]
    }

    /// One of them is readable after each execution.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(CpuRing::descriptor).chain([self.arguments.as_fd()])
    }
}

impl Execution {
    /// The program's name. A path such as `/proc/self/exe` does not tell it.
    pub(super) fn name(&self) -> String {
        let is_descriptor = self.file.starts_with("/proc") || self.file.starts_with("/dev/fd");
        let path = self.arguments.first().filter(|_| is_descriptor).map_or(&*self.file, Path::new);
        path.file_name().unwrap_or(self.file.as_os_str()).to_string_lossy().into_owned()
    }
}

/// The program for this machine's architecture, and its ring.
fn load(cpus: usize, ring_bytes: u32) -> Result<(ProgramFd, RingBuf<MapData>), Box<dyn std::error::Error>> {
    let mut loader = EbpfLoader::new();
    let mut object =
        loader.btf(None).map_max_entries("scratch", cpus as u32).map_max_entries("ring", ring_bytes).load(OBJECT)?;
    let ring = object.take_map("ring").ok_or("it has no ring")?.try_into()?;
    let program: &mut PerfEvent =
        object.program_mut(std::env::consts::ARCH).ok_or("it needs x86-64 or ARM64")?.try_into()?;
    program.load()?;
    Ok((program.fd()?.try_clone()?, ring))
}

fn open_rings(cgroup: &Path, cpus: usize, tracepoint: u64, program: BorrowedFd) -> io::Result<Vec<CpuRing>> {
    let cgroup = File::open(cgroup)?;
    let is_offline = |ring: &io::Result<_>| matches!(ring, Err(cause) if cause.raw_os_error() == Some(libc::ENODEV));
    (0..cpus as i32)
        .map(|cpu| CpuRing::open(&cgroup, cpu, tracepoint, program))
        .filter(|ring| !is_offline(ring))
        .collect()
}

fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
    let (value, rest) = T::read_from_prefix(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

/// `None` for a new thread.
fn read_fork(mut body: &[u8]) -> Option<(u64, Record)> {
    let [child, parent, _thread, _parent_thread] = take::<[u32; 4]>(&mut body)?;
    (child != parent).then_some((take(&mut body)?, Record::Change(Change::Fork { parent, child })))
}

fn read_sample(mut body: &[u8], fields: Fields) -> Option<(u64, Record)> {
    let ([pid, _thread], time) = (take::<[u32; 2]>(&mut body)?, take::<u64>(&mut body)?);
    let length = take::<u32>(&mut body)?;
    let traced = body.split_off(..length as usize)?;
    let [start, length] = take::<[u16; 2]>(&mut traced.get(fields.filename..)?)?.map(usize::from);
    let file = OsStr::from_bytes(traced.get(start..start + length.saturating_sub(1))?).into();
    let host_pid = take(&mut traced.get(fields.pid..)?)?;
    let execution = Execution { pid, host_pid, cgroup: take(&mut body)?, file, arguments: Vec::new(), is_cut: true };
    Some((time, Record::Change(Change::Exec(Box::new(execution)))))
}

fn read_arguments(mut record: &[u8]) -> Option<(u64, Record)> {
    let (time, [host_pid, count]) = (take::<u64>(&mut record)?, take::<[u32; 2]>(&mut record)?);
    // Text that is cut loses its last word too, since half a credential would not be recognised.
    let end = record.iter().rposition(|byte| *byte == 0 || byte.is_ascii_whitespace())?;
    let words: Vec<String> =
        record[..end].split(|byte| *byte == 0).map(|word| String::from_utf8_lossy(word).into()).collect();
    let is_cut = record[end..] != [0] || words.len() < count as usize;
    Some((time, Record::Arguments { host_pid, words, is_cut }))
}
