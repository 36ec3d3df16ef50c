//! The kernel's table of open flows, through two commands that aya lacks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use aya::maps::MapData;
use zerocopy::FromZeros;

use super::records::{Flow, Key};

const LOOKUP_AND_DELETE: libc::c_int = 21;
const LOOKUP_BATCH: libc::c_int = 24;
const BATCH: usize = 1024;

pub(super) struct Table(MapData);

/// The parts of `union bpf_attr` for those commands.
#[repr(C)]
struct Element {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
    flags: u64,
}

#[repr(C)]
struct Batch {
    from: u64,
    next: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: u32,
    flags: [u64; 2],
}

#[expect(unsafe_code, reason = "these are raw system calls")]
impl Table {
    /// `None` if its keys and values are not the size of [`Key`] and [`Flow`], on which the calls below rely.
    pub(super) fn new(map: MapData) -> Option<Self> {
        let info = map.info().ok()?;
        ((info.key_size() as usize, info.value_size() as usize) == (size_of::<Key>(), size_of::<Flow>()))
            .then_some(Self(map))
    }

    /// Reads every flow in batches. Iterating key by key would restart whenever the current flow closed.
    pub(super) fn all(&self) -> io::Result<Vec<Flow>> {
        let (mut keys, mut values) = (vec![Key::new_zeroed(); BATCH], vec![Flow::new_zeroed(); BATCH]);
        let (mut flows, mut cursor, mut is_first) = (Vec::new(), 0u64, true);
        loop {
            let next = &raw mut cursor as u64;
            let (from, keys, values_at) = (if is_first { 0 } else { next }, keys.as_mut_ptr(), values.as_mut_ptr());
            let (keys, count, map) = (keys as u64, BATCH as u32, self.descriptor());
            let mut batch = Batch { from, next, keys, values: values_at as u64, count, map, flags: [0; 2] };
            // SAFETY: both buffers have room for `count` elements, and any bytes are a valid element.
            let has_more = unsafe { call(LOOKUP_BATCH, &mut batch) }?;
            flows.extend(values.iter().take(batch.count as usize));
            if !has_more {
                return Ok(flows);
            }
            is_first = false;
        }
    }

    /// Reads and removes at once, so that no packet is counted in between. `None` if it has closed meanwhile.
    pub(super) fn take(&self, key: &Key) -> io::Result<Option<Flow>> {
        let mut flow = Flow::new_zeroed();
        let (key, value) = (&raw const *key as u64, &raw mut flow as u64);
        let mut element = Element { map: self.descriptor(), padding: 0, key, value, flags: 0 };
        // SAFETY: the kernel reads one key and writes one value, and any bytes are a valid value.
        let is_found = unsafe { call(LOOKUP_AND_DELETE, &mut element) }?;
        Ok(is_found.then_some(flow))
    }

    fn descriptor(&self) -> u32 {
        self.0.fd().as_fd().as_raw_fd() as u32
    }
}

/// False if there is no such entry, or no more.
///
/// # Safety
///
/// `attributes` must be those of `command`, and its addresses those of buffers of the sizes that the command uses.
#[expect(unsafe_code, reason = "a raw system call")]
unsafe fn call<T>(command: libc::c_int, attributes: &mut T) -> io::Result<bool> {
    // SAFETY: as the caller promises.
    if unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_mut(attributes), size_of::<T>()) } == 0 {
        return Ok(true);
    }
    let cause = io::Error::last_os_error();
    if cause.kind() == io::ErrorKind::NotFound { Ok(false) } else { Err(cause) }
}
