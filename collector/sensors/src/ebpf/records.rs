//! The layouts of `bpf/records.h`.

use std::net::{IpAddr, Ipv6Addr};

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(super) const DEPTH: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Endpoint {
    address: [u8; 16],
    port: u16,
    unused: u16,
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct Owner {
    pub cgroups: [u64; DEPTH],
    pub pid: u32,
    pub thread: u32,
    pub name: [u8; 16],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Key {
    socket: u64,
    peer: Endpoint,
    protocol: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct Flow {
    pub key: Key,
    pub owner: Owner,
    pub local: Endpoint,
    pub remote: Endpoint,
    pub started: u64,
    pub last: u64,
    pub bytes_out: u64,
    pub bytes_in: u64,
    sent_until: u32,
    pub protocol: u16,
    pub state: u16,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    Established = 1 << 0,
    Accepted = 1 << 1,
    Reset = 1 << 2,
    Closed = 1 << 3,
    Failed = 1 << 4,
    Followed = 1 << 5,
}

pub(super) enum Record<'r> {
    Ended(Flow),
    Dns { flow: Flow, is_outbound: bool, message: &'r [u8] },
}

impl<'r> Record<'r> {
    pub(super) fn read(bytes: &'r [u8]) -> Option<Self> {
        let (flow, rest) = Flow::read_from_prefix(bytes).ok()?;
        let Ok(([length, is_outbound], room)) = <[u32; 2]>::read_from_prefix(rest) else {
            return Some(Self::Ended(flow));
        };
        Some(Self::Dns { flow, is_outbound: is_outbound != 0, message: room.get(..length as usize)? })
    }
}

impl Flow {
    pub(super) fn is(&self, state: State) -> bool {
        self.state & state as u16 != 0
    }

    pub(super) fn is_tcp(&self) -> bool {
        i32::from(self.protocol) == libc::IPPROTO_TCP
    }
}

impl Endpoint {
    pub(super) fn address(&self) -> IpAddr {
        Ipv6Addr::from(self.address).to_canonical()
    }

    pub(super) fn port(&self) -> Option<u16> {
        Some(self.port).filter(|port| *port != 0)
    }
}
