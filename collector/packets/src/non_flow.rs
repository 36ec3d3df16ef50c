//! Frames that belong to no flow. A little link maintenance, such as ARP, is ignored; the rest is summed into a counter.

use std::collections::VecDeque;
use std::net::IpAddr;

use jiff::Timestamp;
use tollbook_schemas::{Event, Kind, Layer};

use crate::flow::{IN, REPORT_AFTER};
use crate::frame::{ICMP_V6, IGMP, Packet, Transport};

/// How much is ignored in each direction between two reports. A booting guest sends about a kilobyte.
const USUAL_HOUSEKEEPING_BYTES: i64 = 4096;
const MAX_NEIGHBOURS: usize = 16;
/// A packet that still has this hop limit has passed no router.
const UNROUTED: u8 = 255;

#[derive(Default)]
pub(crate) struct NonFlowFrames {
    pub stray: Sum,
    pub housekeeping: Sum,
    /// Addresses that have shown themselves to be on the link.
    neighbours: VecDeque<IpAddr>,
}

#[derive(Default)]
pub(crate) struct Sum {
    times: Option<(Timestamp, Timestamp)>,
    frames: u64,
    bytes: [i64; 2],
}

impl NonFlowFrames {
    /// Neighbour discovery to an address that may be off the link does not count, since a router would forward it.
    pub(crate) fn is_housekeeping(&mut self, packet: &Packet, direction: usize) -> bool {
        let stays_on_link = match packet.destination {
            IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _] | [255, 255, 255, 255]),
            IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[0] == 0xff02,
        };
        match (packet.protocol, packet.transport) {
            (ICMP_V6, Transport::Icmp { kind: 130..=137 | 143 }) if direction == IN => {
                if packet.hop_limit == UNROUTED && !self.neighbours.contains(&packet.source) {
                    self.neighbours.truncate(MAX_NEIGHBOURS - 1);
                    self.neighbours.push_front(packet.source);
                }
                true
            }
            (ICMP_V6, Transport::Icmp { kind: 130..=137 | 143 }) => {
                stays_on_link || self.neighbours.contains(&packet.destination)
            }
            (IGMP, _) => stays_on_link,
            // What a bridge passes to every port is not addressed to the guest.
            _ => direction == IN && (packet.destination.is_multicast() || packet.destination == IpAddr::from([255; 4])),
        }
    }

    /// Reports the sums that are due, or all of them if `now` is `None`.
    pub(crate) fn report(&mut self, tap: Option<&str>, now: Option<Timestamp>, events: &mut Vec<Event<'static>>) {
        let kinds = [
            (&mut self.stray, 0, "malformed, not IP, or longer than their packets"),
            (&mut self.housekeeping, USUAL_HOUSEKEEPING_BYTES, "ARP, neighbour discovery, multicast or the like"),
        ];
        for (sum, usual, what) in kinds {
            let Some((first, last)) = sum.times else { continue };
            if now.is_some_and(|now| now.duration_since(first).abs() < REPORT_AFTER) {
                continue;
            }
            let Sum { frames, bytes, .. } = std::mem::take(sum);
            if bytes.iter().any(|bytes| *bytes > usual) {
                let mut event = Event::new(first, Kind::Counter, Some(Layer::Vmm));
                (event.end_time, event.tap) = (Some(last), tap.map(|tap| tap.to_owned().into()));
                [event.bytes_out, event.bytes_in] = bytes.map(Some);
                event.protocol = Some("link".into());
                event.detail = Some(format!("frames that are {what}: {frames}").into());
                events.push(event);
            }
        }
    }
}

impl Sum {
    pub(crate) fn add(&mut self, time: Timestamp, direction: usize, bytes: usize) {
        let (first, last) = self.times.unwrap_or((time, time));
        (self.times, self.frames) = (Some((first, last.max(time))), self.frames + 1);
        self.bytes[direction] += bytes as i64;
    }
}
