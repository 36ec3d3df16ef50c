//! The eBPF programs of `bpf/guards.c`, which deny a cgroup disks and writes to kernel settings.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use aya::maps::HashMap;
use aya::programs::{Program, ProgramError, ProgramFd};
use aya::{Ebpf, EbpfLoader};

use crate::{Error, Result};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/guards.o");

/// Character devices that lead to no disk, by their names in `/proc/devices` and `/proc/misc`. Of `mem`, the kernel itself
/// keeps `/dev/mem` and `/dev/port` from a user namespace, which leaves `/dev/null` and its like.
const ALLOWED_DRIVERS: [&str; 18] = [
    "/dev/tty",
    "/dev/console",
    "/dev/ptmx",
    "accel",
    "alsa",
    "drm",
    "dxg",
    "fuse",
    "hvc",
    "infiniband_verbs",
    "kfd",
    "kvm",
    "mem",
    "nvidia*",
    "pts",
    "tty*",
    "tun",
    "video4linux",
];
const MISC_MAJOR: u32 = 10;
const ANY_MINOR: u32 = u32::MAX;

// From `linux/bpf.h`.
const PROG_ATTACH: libc::c_int = 8;
const CGROUP_DEVICE: u32 = 6;
const CGROUP_SYSCTL: u32 = 18;
const ALLOW_MULTI: u32 = 2;

/// The part of `union bpf_attr` for `PROG_ATTACH`.
#[repr(C)]
struct Attachment {
    cgroup: u32,
    program: u32,
    hook: u32,
    flags: u32,
}

pub(super) fn attach(cgroup: &Path) -> Result<()> {
    let cgroup = File::open(cgroup).map_err(Error::io(format!("open {}", cgroup.display())))?;
    let devices = allowed_devices().map_err(Error::io("list the kernel's devices"))?;
    load_and_attach(&cgroup, &devices)
        .map_err(|cause| Error::Unsupported(format!("cannot attach the eBPF guards of devices and sysctls: {cause}")))
}

fn load_and_attach(cgroup: &File, devices: &[[u32; 2]]) -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut object: Ebpf = EbpfLoader::new().btf(None).load(OBJECT)?;
    let mut allowed: HashMap<_, [u32; 2], u8> =
        HashMap::try_from(object.map_mut("allowed_devices").ok_or("the object has no map")?)?;
    devices.iter().try_for_each(|device| allowed.insert(device, 1, 0))?;
    for (_, program) in object.programs_mut() {
        let hook = match program {
            Program::CgroupDevice(it) => it.load().map(|()| CGROUP_DEVICE),
            Program::CgroupSysctl(it) => it.load().map(|()| CGROUP_SYSCTL),
            _ => Err(ProgramError::UnexpectedProgramType),
        }?;
        attach_for_good(cgroup, program.fd()?, hook)?;
    }
    Ok(())
}

/// Attaches a program for the cgroup's lifetime. Aya's links would end with this process, which the command may kill.
#[expect(unsafe_code, reason = "a raw system call")]
fn attach_for_good(cgroup: &File, program: &ProgramFd, hook: u32) -> io::Result<()> {
    let program = program.as_fd().as_raw_fd() as u32;
    let attachment = Attachment { cgroup: cgroup.as_raw_fd() as u32, program, hook, flags: ALLOW_MULTI };
    // SAFETY: the kernel only reads `attachment`, which holds no pointers.
    let status = unsafe { libc::syscall(libc::SYS_bpf, PROG_ATTACH, &raw const attachment, size_of::<Attachment>()) };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}

/// Each as its major and minor number.
fn allowed_devices() -> io::Result<Vec<[u32; 2]>> {
    let (drivers, misc) = (fs::read_to_string("/proc/devices")?, fs::read_to_string("/proc/misc")?);
    let character_drivers = drivers.split("Block devices:").next().unwrap_or_default();
    let whole_drivers = allowed_numbers(character_drivers).map(|major| [major, ANY_MINOR]);
    Ok(whole_drivers.chain(allowed_numbers(&misc).map(|minor| [MISC_MAJOR, minor])).collect())
}

/// Each line of `listing` is a number and a name.
fn allowed_numbers(listing: &str) -> impl Iterator<Item = u32> {
    listing.lines().filter_map(|line| {
        let (number, name) = line.trim().split_once(' ')?;
        let matches =
            |pattern: &&str| pattern.strip_suffix('*').map_or(name == *pattern, |start| name.starts_with(start));
        ALLOWED_DRIVERS.iter().any(matches).then(|| number.parse().ok())?
    })
}
