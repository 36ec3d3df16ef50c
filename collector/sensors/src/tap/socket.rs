//! A packet socket that is bound to one interface. See packet(7).

use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use jiff::Timestamp;
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, getsockopt, setsockopt, socket, sockopt};
use tollbook_packets::{Frame, Framing, SNAP_BYTES};

/// Frames in one system call.
pub(super) const BATCH: usize = 64;
/// The kernel doubles this, and allocates only what is queued: up to about a third of a second at 1 Gbit/s.
const QUEUE_BYTES: usize = 32 << 20;

pub(super) struct Socket {
    fd: OwnedFd,
    /// Whether `net.core.rmem_max` limited the queue, as it does without CAP_NET_ADMIN.
    pub has_short_queue: bool,
}

/// Room for one batch, which all sockets share.
pub(super) struct Buffers(Box<[u8]>);

/// A control message that holds a time.
#[derive(Clone, Copy)]
#[repr(C)]
struct Stamp {
    header: libc::cmsghdr,
    time: libc::timespec,
}

impl Buffers {
    pub(super) fn new() -> Self {
        Self(vec![0; BATCH * SNAP_BYTES].into())
    }
}

impl Socket {
    /// The interface may be down. Frames come whenever it is up.
    #[expect(unsafe_code, reason = "nix cannot make a link-layer address")]
    pub(super) fn bound_to(index: u32) -> nix::Result<Self> {
        // Index 0 would mean every interface.
        let index = i32::try_from(index).ok().filter(|index| *index > 0).ok_or(Errno::ENODEV)?;
        // With no protocol it receives nothing until it is bound.
        let fd = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
        setsockopt(&fd, sockopt::RcvBufForce, &QUEUE_BYTES)
            .or_else(|_| setsockopt(&fd, sockopt::RcvBuf, &QUEUE_BYTES))?;
        setsockopt(&fd, sockopt::ReceiveTimestampns, &true)?;
        let address = link_address(index);
        // SAFETY: the pointer is to a live `sockaddr_ll`, and the length is its size.
        Errno::result(unsafe { libc::bind(fd.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) })?;
        Ok(Self { has_short_queue: getsockopt(&fd, sockopt::RcvBuf)? < QUEUE_BYTES, fd })
    }

    /// False once the interface has been deleted or has left the namespace, even if another has its index now.
    #[expect(unsafe_code, reason = "nix refuses the address, which the kernel gives without its unused bytes")]
    pub(super) fn is_bound_to(&self, index: u32) -> bool {
        let (mut address, mut len) = (link_address(0), size_of::<libc::sockaddr_ll>() as libc::socklen_t);
        // SAFETY: the pointers are to a live `sockaddr_ll` and to its size.
        let outcome = unsafe { libc::getsockname(self.fd.as_raw_fd(), (&raw mut address).cast(), &raw mut len) };
        outcome == 0 && u32::try_from(address.sll_ifindex) == Ok(index)
    }

    /// Gives `take` up to a batch of frames, each with whether the guest sent it, and says how many. It does not wait.
    #[expect(unsafe_code, reason = "nix's recvmmsg assumes that no frame is longer than its buffer")]
    pub(super) fn receive(&self, buffers: &mut Buffers, mut take: impl FnMut(&Frame, bool)) -> nix::Result<usize> {
        // SAFETY: these are C structures of integers and pointers, for which all zeros is a value.
        let (mut headers, mut slices, mut addresses, mut stamps) = unsafe {
            zeroed::<([libc::mmsghdr; BATCH], [libc::iovec; BATCH], [libc::sockaddr_ll; BATCH], [Stamp; BATCH])>()
        };
        let parts = slices.iter_mut().zip(&mut addresses).zip(&mut stamps).zip(buffers.0.chunks_exact_mut(SNAP_BYTES));
        for (header, (((slice, address), stamp), buffer)) in headers.iter_mut().map(|it| &mut it.msg_hdr).zip(parts) {
            *slice = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
            (header.msg_iov, header.msg_iovlen) = (slice, 1);
            (header.msg_namelen, header.msg_controllen) = (size_of_val(address) as _, size_of_val(stamp) as _);
            (header.msg_name, header.msg_control) = ((&raw mut *address).cast(), (&raw mut *stamp).cast());
        }
        let count = loop {
            // MSG_TRUNC makes each length that of the whole frame.
            let (fd, flags) = (self.fd.as_raw_fd(), libc::MSG_TRUNC as _);
            // SAFETY: each header points at buffers of the lengths that it states, which outlive the call.
            let count = unsafe { libc::recvmmsg(fd, headers.as_mut_ptr(), BATCH as _, flags, std::ptr::null_mut()) };
            match Errno::result(count) {
                // ENETDOWN is returned once each time that the interface goes down, and frames may still be queued.
                Err(Errno::ENETDOWN | Errno::EINTR) => {}
                Err(Errno::EAGAIN) => break 0,
                count => break count? as usize,
            }
        };
        for (at, buffer) in buffers.0.chunks_exact(SNAP_BYTES).take(count).enumerate() {
            let (wire_len, address) = (headers[at].msg_len as usize, &addresses[at]);
            let is_ethernet = matches!(address.sll_hatype, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK);
            let frame = Frame {
                time: stamps[at].time().unwrap_or_else(Timestamp::now),
                framing: if is_ethernet { Framing::Ethernet } else { Framing::Ip },
                bytes: &buffer[..wire_len.min(SNAP_BYTES)],
                wire_len,
            };
            // What the host sends out of this interface goes to the guest.
            take(&frame, address.sll_pkttype != libc::PACKET_OUTGOING);
        }
        Ok(count)
    }

    /// How many frames found the queue full since the last call.
    #[expect(unsafe_code, reason = "nix has no PACKET_STATISTICS")]
    pub(super) fn dropped(&self) -> nix::Result<u32> {
        let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let (fd, mut len) = (self.fd.as_raw_fd(), size_of_val(&counts) as libc::socklen_t);
        // SAFETY: the pointers are to a live `tpacket_stats` and to its size.
        let outcome = unsafe {
            libc::getsockopt(fd, libc::SOL_PACKET, libc::PACKET_STATISTICS, (&raw mut counts).cast(), &raw mut len)
        };
        Errno::result(outcome).map(|_| counts.tp_drops)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Stamp {
    fn time(&self) -> Option<Timestamp> {
        let is_filled = (self.header.cmsg_level, self.header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS);
        is_filled.then(|| Timestamp::new(self.time.tv_sec as _, self.time.tv_nsec as _).ok())?
    }
}

/// Every protocol, on one interface.
fn link_address(index: i32) -> libc::sockaddr_ll {
    libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }
}
