//! Loading the embedded object, and attaching it to one cgroup.

use std::error::Error as StdError;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use aya::maps::{Array, Map, MapData, RingBuf};
use aya::programs::{CgroupAttachMode, CgroupSkbAttachType, Program, ProgramError};
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader};

use super::table::Table;
use crate::{Error, Result};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/flows.o");

#[derive(Clone, Copy)]
pub(super) struct Capacity {
    pub flows: u32,
    pub ring_bytes: u32,
}

/// The kernel detaches the programs when their links close, however this process ends.
pub(super) struct Programs {
    attached: Option<Ebpf>,
    pub cgroup_id: u64,
    pub table: Table,
    pub ring: RingBuf<MapData>,
    lost: Array<MapData, u64>,
}

impl Programs {
    pub(super) fn attach(path: &Path, capacity: Capacity) -> Result<Self> {
        let opened = File::open(path).and_then(|cgroup| Ok((cgroup.metadata()?.ino(), cgroup)));
        let (cgroup_id, cgroup) = opened.map_err(Error::io(format!("open {}", path.display())))?;
        let mut object = EbpfLoader::new()
            .btf(None)
            .override_global("WATCHED", &cgroup_id, true)
            .map_max_entries("flows", capacity.flows)
            .map_max_entries("ring", capacity.ring_bytes)
            .load(OBJECT)
            .map_err(|cause| refusal("create its maps", &cause))?;
        let mut programs: Vec<_> = object.programs_mut().collect();
        // Attach the hooks that end a flow before those that start one, and the packet hooks before the connect hooks.
        programs.sort_by_key(|(name, program)| (matches!(program, Program::CgroupSockAddr(_)), *name != "tcp_state"));
        for (name, program) in programs {
            attach(name, program, &cgroup).map_err(|cause| refusal(&format!("attach its hook {name}"), &cause))?;
        }
        let mut maps = || {
            let Map::HashMap(flows) = object.take_map("flows")? else { return None };
            Some((
                Table::new(flows)?,
                object.take_map("ring")?.try_into().ok()?,
                object.take_map("lost")?.try_into().ok()?,
            ))
        };
        let (table, ring, lost) =
            maps().ok_or_else(|| Error::Unsupported("the eBPF object's maps are not those of this build".into()))?;
        Ok(Self { attached: Some(object), cgroup_id, table, ring, lost })
    }

    /// Detaches the programs. The maps keep their contents.
    pub(super) fn detach(&mut self) {
        self.attached = None;
    }

    /// How many connections, DNS messages and packets were dropped because a map was full.
    pub(super) fn losses(&self) -> [u64; 3] {
        [0, 1, 2].map(|index| self.lost.get(&index, 0).unwrap_or(0))
    }
}

fn attach(name: &str, program: &mut Program, cgroup: &File) -> std::result::Result<(), ProgramError> {
    // A link accepts no flags, and `Single` is the mode that sets none. Links always allow other programs too.
    let mode = CgroupAttachMode::Single;
    let direction = if name == "egress" { CgroupSkbAttachType::Egress } else { CgroupSkbAttachType::Ingress };
    match program {
        Program::CgroupSock(it) => it.load().and_then(|()| it.attach(cgroup, mode)).map(drop),
        Program::CgroupSockAddr(it) => it.load().and_then(|()| it.attach(cgroup, mode)).map(drop),
        Program::SockOps(it) => it.load().and_then(|()| it.attach(cgroup, mode)).map(drop),
        Program::CgroupSkb(it) => it.load().and_then(|()| it.attach(cgroup, direction, mode)).map(drop),
        _ => Err(ProgramError::UnexpectedProgramType),
    }
}

fn refusal(step: &str, error: &(dyn StdError + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    let is_old = KernelVersion::current().is_ok_and(|version| version < KernelVersion::new(6, 1, 0));
    // The verifier's log is long, and ends with its reason.
    let told = error.to_string();
    let reason = told.lines().rev().take(5).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join("; ");
    let hint = match cause.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
        _ if is_old => "It needs Linux 6.1 or later",
        Some(libc::ENOSYS) => "This kernel has no CONFIG_BPF_SYSCALL, or a seccomp filter hides bpf(2)",
        Some(libc::EPERM) => {
            "Capabilities in a user namespace do not count, and seccomp or a security module can forbid bpf(2)"
        }
        Some(libc::EACCES) => "Its verifier rejects the program, which is a bug in Tollbook",
        Some(libc::ENOMEM) => "Its maps do not fit this process's memory limit",
        _ => "It needs a kernel built with CONFIG_CGROUP_BPF",
    };
    Error::Unsupported(format!("the kernel would not let the eBPF sensor {step}: {reason} ({cause}). {hint}"))
}
