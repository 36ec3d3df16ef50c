//! Perf events on one cgroup and one CPU, and the ring that they write to. They see nothing outside the cgroup.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

// From `linux/perf_event.h` and `linux/mount.h`.
const TYPE_SOFTWARE: u32 = 1;
const TYPE_TRACEPOINT: u32 = 2;
const SOFTWARE_PAGE_FAULTS: u64 = 2;
const SOFTWARE_DUMMY: u64 = 9;
/// The ids, the time, the tracepoint's fields, and the cgroup.
const SAMPLED: u64 = 1 << 1 | 1 << 2 | 1 << 10 | 1 << 21;
const FORMAT_LOST: u64 = 1 << 4;
const FLAG_EXCLUDE_KERNEL: u64 = 1 << 5;
const FLAG_TASK: u64 = 1 << 13;
const FLAG_USE_CLOCKID: u64 = 1 << 25;
const OPEN_CGROUP_CLOEXEC: libc::c_ulong = 1 << 2 | 1 << 3;
const IOC_SET_OUTPUT: libc::Ioctl = 0x2405;
const IOC_SET_BPF: libc::Ioctl = 0x4004_2408;
/// Where the ring's head is in its first page. Its tail follows.
const HEAD_OFFSET: usize = 1024;
const FSCONFIG_CMD_CREATE: libc::c_uint = 6;

/// What `kernel.perf_event_mlock_kb` allows anyone by default. It holds some 3,000 executions.
const DATA_BYTES: usize = 512 << 10;

/// The first 96 bytes of `struct perf_event_attr`.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u32; 11],
    clock: libc::clockid_t,
}

/// The executions and forks of a cgroup on one CPU.
pub(super) struct CpuRing {
    /// The event for executions, which owns the ring, and the one for forks.
    events: [File; 2],
    _page_faults: OwnedFd,
    /// Of the mapping: a page for the head and the tail, and then the records.
    address: usize,
    page_bytes: usize,
}

#[expect(unsafe_code, reason = "raw system calls, and memory that is shared with the kernel")]
impl CpuRing {
    /// `on_page_fault` is an eBPF program. It runs for the cgroup's processes only.
    pub(super) fn open(cgroup: &File, cpu: i32, tracepoint: u64, on_page_fault: BorrowedFd) -> io::Result<Self> {
        let open = |attributes: Attributes| {
            let attributes = Attributes {
                size: size_of::<Attributes>() as u32,
                read_format: FORMAT_LOST,
                flags: attributes.flags | FLAG_USE_CLOCKID,
                // A tracepoint cannot use CLOCK_BOOTTIME.
                clock: libc::CLOCK_MONOTONIC,
                ..attributes
            };
            let (attributes, cgroup) = (&raw const attributes, cgroup.as_raw_fd());
            // SAFETY: the kernel reads `size` bytes of the attributes, and returns a new descriptor.
            unsafe { own(libc::syscall(libc::SYS_perf_event_open, attributes, cgroup, cpu, -1, OPEN_CGROUP_CLOEXEC)) }
        };
        let executions = open(Attributes {
            kind: TYPE_TRACEPOINT,
            config: tracepoint,
            sample_period: 1,
            sample_type: SAMPLED,
            ..Attributes::default()
        })?;
        let forks = open(Attributes {
            kind: TYPE_SOFTWARE,
            config: SOFTWARE_DUMMY,
            flags: FLAG_TASK,
            ..Attributes::default()
        })?;
        let page_faults = open(Attributes {
            kind: TYPE_SOFTWARE,
            config: SOFTWARE_PAGE_FAULTS,
            sample_period: 1,
            flags: FLAG_EXCLUDE_KERNEL,
            ..Attributes::default()
        })?;
        // SAFETY: it takes no pointers.
        Errno::result(unsafe { libc::ioctl(page_faults.as_raw_fd(), IOC_SET_BPF, on_page_fault.as_raw_fd()) })?;
        // SAFETY: it takes no pointers.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (access, owner) = (libc::PROT_READ | libc::PROT_WRITE, executions.as_raw_fd());
        // SAFETY: the kernel chooses an address that nothing else uses.
        let mapped =
            unsafe { libc::mmap(std::ptr::null_mut(), page_bytes + DATA_BYTES, access, libc::MAP_SHARED, owner, 0) };
        let address = Errno::result(mapped)? as usize;
        let ring = Self { events: [executions.into(), forks.into()], _page_faults: page_faults, address, page_bytes };
        // SAFETY: it takes no pointers.
        Errno::result(unsafe { libc::ioctl(ring.events[1].as_raw_fd(), IOC_SET_OUTPUT, owner) })?;
        Ok(ring)
    }

    /// Calls `each` with the type and the body of every record, and frees their room.
    pub(super) fn drain(&mut self, mut each: impl FnMut(u32, &[u8])) {
        // SAFETY: both are aligned words of the mapping, which the kernel too reads and writes atomically.
        let [head, tail] = unsafe { &*((self.address + HEAD_OFFSET) as *const [AtomicU64; 2]) };
        let (end, mut at, mut bytes) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed), Vec::new());
        while at < end {
            self.copy(at, 8, &mut bytes);
            let kind = u32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
            let size = usize::from(u16::from_ne_bytes([bytes[6], bytes[7]])).max(8);
            self.copy(at + 8, size - 8, &mut bytes);
            at += size as u64;
            tail.store(at, Ordering::Release);
            each(kind, &bytes);
        }
    }

    /// Copies part of a record, which may wrap around the ring's end.
    fn copy(&self, from: u64, length: usize, bytes: &mut Vec<u8>) {
        let start = from as usize & (DATA_BYTES - 1);
        let before_end = length.min(DATA_BYTES - start);
        bytes.clear();
        for (start, length) in [(start, before_end), (0, length - before_end)] {
            let first = (self.address + self.page_bytes + start) as *const u8;
            // SAFETY: a record is smaller than the ring, and the kernel does not write between the tail and the head.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(first, length) });
        }
    }

    /// How many executions, and how many forks and exits, found the ring full.
    pub(super) fn losses(&self) -> [u64; 2] {
        self.events.each_ref().map(|mut event| {
            let mut count_and_lost = [[0; 8]; 2];
            event.read_exact(count_and_lost.as_flattened_mut()).map_or(0, |()| u64::from_ne_bytes(count_and_lost[1]))
        })
    }

    /// Readable when the ring is half full.
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.events[0].as_fd()
    }
}

#[expect(unsafe_code, reason = "a raw system call")]
impl Drop for CpuRing {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing borrows from it.
        unsafe { libc::munmap(self.address as *mut libc::c_void, self.page_bytes + DATA_BYTES) };
    }
}

/// Reads a file of tracefs. Where that is not mounted, it uses a mount that is attached nowhere.
#[expect(unsafe_code, reason = "raw system calls")]
pub(super) fn read_tracefs(path: &str) -> io::Result<String> {
    std::fs::read_to_string(format!("/sys/kernel/tracing/{path}")).or_else(|_| {
        // SAFETY: the only pointer is to a C string, and the first and last calls return new descriptors.
        let mount = unsafe {
            let context = own(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), libc::FSOPEN_CLOEXEC))?;
            let (context, none) = (context.as_raw_fd(), std::ptr::null::<u8>());
            Errno::result(libc::syscall(libc::SYS_fsconfig, context, FSCONFIG_CMD_CREATE, none, none, 0))?;
            own(libc::syscall(libc::SYS_fsmount, context, libc::FSMOUNT_CLOEXEC, 0))?
        };
        io::read_to_string(File::from(openat(mount, path, OFlag::O_CLOEXEC, Mode::empty())?))
    })
}

/// # Safety
///
/// `returned` must be a system call's result: an error, or a descriptor that nothing else owns.
#[expect(unsafe_code, reason = "it takes a raw descriptor")]
unsafe fn own(returned: libc::c_long) -> io::Result<OwnedFd> {
    // SAFETY: as the caller promises.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(returned)? as i32) })
}
