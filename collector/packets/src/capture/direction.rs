//! Inferring a captured packet's direction. A capture file does not say which side is the guest.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::flow::{IN, OUT};
use crate::frame::{Handshake, ICMP, ICMP_V6, Packet, Transport};
use crate::link::{DNS_PORT, Link};

/// How many conversations each address has begun.
#[derive(Default)]
pub(super) struct Openers(BTreeMap<IpAddr, u64>);

impl Openers {
    pub(super) fn note(&mut self, packet: &Packet) {
        let is_opening = match (packet.protocol, packet.transport) {
            (ICMP, Transport::Icmp { kind: 8 }) | (ICMP_V6, Transport::Icmp { kind: 128 }) => true,
            (_, Transport::Udp { ports: [from, to] }) => to == DNS_PORT && from != DNS_PORT,
            _ => packet.handshake() == Some(Handshake::Opens),
        };
        if is_opening {
            *self.0.entry(packet.source).or_default() += 1;
        }
    }

    /// The busiest address of each IP version.
    pub(super) fn guests(&self) -> Vec<IpAddr> {
        let busiest =
            |is_v4| self.0.iter().filter(|(address, _)| address.is_ipv4() == is_v4).max_by_key(|(_, count)| **count);
        [true, false].into_iter().filter_map(busiest).map(|(address, _)| *address).collect()
    }
}

/// Where the addresses do not tell, as with a forged source or a second guest, whoever began the flow is the guest.
pub(super) fn direction(guests: &[RangeInclusive<IpAddr>], link: &Link, packet: &Packet) -> usize {
    let is_guest = |address| guests.iter().any(|range| range.contains(address));
    let is_outbound = match (is_guest(&packet.source), is_guest(&packet.destination)) {
        (true, false) => true,
        (false, true) => false,
        _ if link.knows(packet, OUT) => true,
        _ if link.knows(packet, IN) => false,
        _ => match (packet.handshake(), packet.transport) {
            (Some(step), _) => step == Handshake::Opens,
            // The capture began after the connection. A client has the higher port.
            (None, Transport::Tcp { ports: [from, to], .. }) => from >= to,
            _ => true,
        },
    };
    if is_outbound { OUT } else { IN }
}
