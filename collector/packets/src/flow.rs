//! One flow: its byte counts, its state, and when to report them.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tollbook_schemas::{Event, Kind, Layer};

use crate::frame::{ACK, FIN, Handshake, Packet, RST, Transport, protocol_name};
use crate::stream::is_after;

/// Indexes into per-direction arrays.
pub(crate) const OUT: usize = 0;
pub(crate) const IN: usize = 1;

/// The longest that counted bytes wait to be reported, plus up to a second between sweeps.
pub(crate) const REPORT_AFTER: SignedDuration = SignedDuration::from_secs(9);
/// How long an ended connection is kept, for its last acknowledgements.
const LINGER: SignedDuration = SignedDuration::from_secs(1);
/// A flow that has no close is `idle` after this.
const QUIET: SignedDuration = SignedDuration::from_secs(5);
const FORGET_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// Longer than the two hours between TCP's keep-alive probes.
const FORGET_OPEN_TCP_AFTER: SignedDuration = SignedDuration::from_hours(3);
/// More empty packets than this between reports cause a report, since their headers can carry data.
const MAX_KEEP_ALIVES: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub guest: IpAddr,
    pub remote: IpAddr,
    pub protocol: u8,
    /// The guest's port, then the remote one.
    pub ports: Option<[u16; 2]>,
}

pub(crate) struct Flow {
    last: Timestamp,
    unreported: Option<Counts>,
    /// What the last report said.
    reported: Option<Outcome>,
    /// The direction of its first packet, or of the SYN that its first packet implies.
    opener: usize,
    has_spoken: [bool; 2],
    is_refused: bool,
    pub tcp: Option<Tcp>,
    host: Option<Box<str>>,
    /// A second name for the destination, which differs from `host`.
    other_name: Option<OtherName>,
}

#[derive(Default)]
pub(crate) struct Tcp {
    /// The sequence number of its SYN.
    first_sequence: Option<u32>,
    is_established: bool,
    has_finished: [bool; 2],
    is_reset: bool,
    /// The end of the furthest segment that the guest has sent.
    furthest: Option<u32>,
    /// The next expected sequence number in each direction, for reassembly.
    pub next: [Option<u32>; 2],
    pub is_read: bool,
}

struct Counts {
    since: Timestamp,
    bytes: [i64; 2],
    packets: [u64; 2],
    resent: u64,
}

#[derive(Serialize)]
enum OtherName {
    #[serde(rename = "dns_name")]
    Dns(Box<str>),
    /// A TLS server name that came after the first report, which fixed `host`.
    #[serde(rename = "server_name")]
    Server(Box<str>),
}

/// The name comes first, where masking looks for it.
#[derive(Serialize)]
struct Extra<'a> {
    #[serde(flatten)]
    name: Option<&'a OtherName>,
    packets_out: u64,
    packets_in: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    resent_bytes_out: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Open,
    Closed,
    Refused,
    NoReply,
    Reset,
    Idle,
}

/// Why a flow is being considered for a report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    Sweep,
    /// All that is counted must be reported now.
    Flush,
    Eviction,
}

impl Key {
    /// `ports` are the source's and then the destination's.
    pub(crate) fn of(packet: &Packet, ports: Option<[u16; 2]>, direction: usize) -> Self {
        let addresses = [packet.source, packet.destination];
        let ports = ports.map(|ports| [ports[direction], ports[1 - direction]]);
        Self { guest: addresses[direction], remote: addresses[1 - direction], protocol: packet.protocol, ports }
    }

    pub(crate) fn event(&self, time: Timestamp, kind: Kind, tap: Option<&str>) -> Event<'static> {
        let mut event = Event::new(time, kind, Some(Layer::Vmm));
        event.tap = tap.map(|tap| tap.to_owned().into());
        (event.src_ip, event.dst_ip) = (Some(self.guest.to_string().into()), Some(self.remote.to_string().into()));
        [event.src_port, event.dst_port] = self.ports.map_or([None; 2], |ports| ports.map(Some));
        event.protocol = Some(protocol_name(self.protocol));
        event
    }
}

impl Flow {
    /// Starts a flow from its first packet, which the caller must still count.
    pub(crate) fn new(time: Timestamp, packet: &Packet, direction: usize, dns_name: Option<&str>) -> Self {
        let (mut opener, mut tcp) = (direction, None);
        if let Transport::Tcp { sequence, .. } = packet.transport {
            let first_sequence = (packet.handshake() == Some(Handshake::Opens)).then_some(sequence);
            opener = match packet.handshake() {
                Some(Handshake::Opens) => direction,
                Some(Handshake::Accepts) => 1 - direction,
                None => OUT,
            };
            // Only flows that the guest opened are searched for a server name. In an inbound one it would be the guest's own.
            tcp = Some(Tcp { first_sequence, is_read: opener == OUT, ..Tcp::default() });
        }
        Self {
            last: time,
            unreported: None,
            reported: None,
            opener,
            has_spoken: [false; 2],
            is_refused: false,
            tcp,
            host: dns_name.map(Into::into),
            other_name: None,
        }
    }

    /// Whether `packet` starts another connection between the same ports.
    pub(crate) fn is_replaced_by(&self, packet: &Packet, direction: usize) -> bool {
        let (Some(tcp), Transport::Tcp { sequence, .. }) = (&self.tcp, packet.transport) else { return false };
        let is_repeat = tcp.first_sequence == Some(sequence) && direction == self.opener && !self.has_ended();
        packet.handshake() == Some(Handshake::Opens) && !is_repeat
    }

    /// Counts a packet, retransmissions included. Trusting sequence numbers would let a guest send new bytes under old ones.
    pub(crate) fn count(&mut self, time: Timestamp, packet: &Packet, direction: usize) {
        self.last = self.last.max(time);
        self.has_spoken[direction] = true;
        self.is_refused &= self.tcp.is_some() || direction == OUT;
        let tally = self.unreported.get_or_insert(Counts::new(time));
        tally.bytes[direction] += (packet.payload_len + packet.option_len) as i64;
        tally.packets[direction] += 1;
        let (Some(tcp), Transport::Tcp { sequence, flags, .. }) = (&mut self.tcp, packet.transport) else { return };
        if flags & RST != 0 {
            self.is_refused |= tcp.first_sequence.is_some() && !tcp.is_established && direction != self.opener;
            tcp.is_reset = true;
        } else if flags & ACK != 0 && direction != self.opener {
            (tcp.is_established, self.is_refused) = (true, false);
        }
        tcp.has_finished[direction] |= flags & FIN != 0;
        if direction == OUT && packet.payload_len > 0 {
            let end = sequence.wrapping_add(packet.payload_len as u32);
            let furthest = tcp.furthest.unwrap_or(sequence);
            if is_after(furthest, sequence) {
                tally.resent += u64::from(furthest.wrapping_sub(sequence)).min(packet.payload_len as u64);
            }
            tcp.furthest = Some(if is_after(end, furthest) { end } else { furthest });
        }
    }

    /// Records an ICMP error about this flow.
    pub(crate) fn undelivered(&mut self) {
        self.is_refused |= !self.has_spoken[IN];
    }

    pub(crate) fn name_server(&mut self, name: String) {
        let is_same = self.host.as_deref().is_some_and(|host| host.eq_ignore_ascii_case(name.trim_end_matches('.')));
        if self.reported.is_some() {
            self.other_name = (!is_same).then(|| OtherName::Server(name.into()));
        } else {
            self.other_name = self.host.replace(name.into()).filter(|_| !is_same).map(OtherName::Dns);
        }
    }

    /// Whether no more packets are expected. The sweep that finds this makes the flow's last report.
    pub(crate) fn is_over(&self, now: Timestamp) -> bool {
        let patience = match &self.tcp {
            Some(_) if self.has_ended() => LINGER,
            Some(tcp) if tcp.is_established => FORGET_OPEN_TCP_AFTER,
            _ => FORGET_AFTER,
        };
        now.duration_since(self.last) >= patience
    }

    /// Emits a `connection` the first time and a `counter` later, if a report is due and has something new.
    pub(crate) fn report(
        &mut self,
        key: &Key,
        tap: Option<&str>,
        now: Timestamp,
        why: Trigger,
    ) -> Option<Event<'static>> {
        // The absolute difference, since the clock can be set back.
        let has_waited = self.unreported.as_ref().is_some_and(|it| now.duration_since(it.since).abs() >= REPORT_AFTER);
        if why == Trigger::Sweep && !has_waited && !self.is_over(now) {
            return None;
        }
        let (outcome, tally) = (self.outcome(now), self.unreported.take().unwrap_or(Counts::new(self.last)));
        let earlier = self.reported.replace(outcome);
        let is_cut_off = why == Trigger::Eviction && outcome == Outcome::Open;
        let has_late_name = matches!(self.other_name, Some(OtherName::Server(_)));
        let is_keep_alive = tally.bytes == [0, 0] && tally.packets[OUT] <= MAX_KEEP_ALIVES;
        if earlier == Some(outcome) && is_keep_alive && !is_cut_off && !has_late_name {
            return None;
        }
        let mut event = key.event(tally.since, if earlier.is_some() { Kind::Counter } else { Kind::Connection }, tap);
        (event.end_time, event.host) = (Some(self.last), self.host.as_deref().map(|host| host.to_owned().into()));
        [event.bytes_out, event.bytes_in] = tally.bytes.map(Some);
        let is_joined_late = self.tcp.as_ref().is_some_and(|tcp| tcp.first_sequence.is_none());
        let detail = [
            if self.opener == IN { "accepted, " } else { "" },
            outcome.as_str(),
            if is_joined_late { ", its start was not seen" } else { "" },
            if is_cut_off { ", and forgotten to make room" } else { "" },
        ];
        let [packets_out, packets_in] = tally.packets;
        let resent_bytes_out = Some(tally.resent).filter(|resent| *resent > 0);
        let extra = Extra { name: self.other_name.as_ref(), packets_out, packets_in, resent_bytes_out };
        (event.detail, event.extra) =
            (Some(detail.concat().into()), serde_json::to_string(&extra).ok().map(Into::into));
        self.other_name.take_if(|_| has_late_name);
        Some(event)
    }

    fn has_ended(&self) -> bool {
        self.is_refused || self.tcp.as_ref().is_some_and(|tcp| tcp.is_reset || tcp.has_finished == [true; 2])
    }

    fn outcome(&self, now: Timestamp) -> Outcome {
        match &self.tcp {
            Some(tcp) if tcp.has_finished == [true; 2] => Outcome::Closed,
            _ if self.is_refused => Outcome::Refused,
            Some(tcp) if tcp.is_reset => Outcome::Reset,
            _ if self.has_spoken != [true; 2] => Outcome::NoReply,
            None if now.duration_since(self.last) >= QUIET => Outcome::Idle,
            _ if self.is_over(now) => Outcome::Idle,
            _ => Outcome::Open,
        }
    }
}

impl Counts {
    fn new(since: Timestamp) -> Self {
        Self { since, bytes: [0; 2], packets: [0; 2], resent: 0 }
    }
}

impl Outcome {
    fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Closed => "closed",
            Self::Refused => "refused",
            Self::NoReply => "no reply",
            Self::Reset => "reset",
            Self::Idle => "idle",
        }
    }
}
