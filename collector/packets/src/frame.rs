//! Parsing a frame, and counting its bytes. Sizes come from the length on the wire, so a forged header can only move
//! bytes from one count to another.

use std::borrow::Cow;
use std::net::IpAddr;

use jiff::Timestamp;

pub(crate) const ICMP: u8 = 1;
pub(crate) const IGMP: u8 = 2;
const TCP: u8 = 6;
const UDP: u8 = 17;
pub(crate) const ICMP_V6: u8 = 58;
pub(crate) const FIN: u8 = 0x01;
pub(crate) const SYN: u8 = 0x02;
pub(crate) const RST: u8 = 0x04;
pub(crate) const ACK: u8 = 0x10;

const IP_V4: u16 = 0x0800;
const IP_V6: u16 = 0x86dd;
const ARP: u16 = 0x0806;
const LLDP: u16 = 0x88cc;
/// An EtherType below this is a length, as in spanning tree frames.
const FIRST_TYPE: u16 = 0x0600;
const VLANS: [u16; 3] = [0x8100, 0x88a8, 0x9100];
/// Ethernet pads a frame up to this, with a VLAN tag and a checksum.
const PADDED_BYTES: usize = 68;
const CHECKSUM_BYTES: usize = 4;
/// The size of a router alert or a jumbo length, which a kernel adds by itself.
const USUAL_OPTION_BYTES: usize = 8;

/// What comes before the IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    /// Nothing.
    Ip,
    /// An address family, as on BSD's loopback.
    Null,
    LinuxCooked,
    LinuxCookedV2,
}

/// One captured frame.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub time: Timestamp,
    pub framing: Framing,
    /// The captured bytes, which may be fewer than `wire_len`.
    pub bytes: &'a [u8],
    /// Its whole length.
    pub wire_len: usize,
}

pub(crate) enum Content<'a> {
    Packet(Packet<'a>),
    /// ARP and the like.
    Housekeeping,
    /// Malformed, or not IP.
    Stray,
}

pub(crate) struct Packet<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub hop_limit: u8,
    pub fragment: Option<Fragment>,
    pub transport: Transport,
    /// The captured part of the payload.
    pub payload: &'a [u8],
    pub payload_len: usize,
    /// The bytes of IP options and extension headers beyond the usual. Like payload, they reach the destination.
    pub option_len: usize,
    /// What follows the packet in its frame, beyond padding.
    pub trailer_len: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Fragment {
    pub id: u32,
    pub is_first: bool,
}

/// Ports are the source's and then the destination's.
#[derive(Clone, Copy)]
pub(crate) enum Transport {
    Tcp {
        ports: [u16; 2],
        sequence: u32,
        flags: u8,
    },
    Udp {
        ports: [u16; 2],
    },
    Icmp {
        kind: u8,
    },
    /// Another protocol, a later fragment, or a header that cannot be read. All of it is payload.
    Opaque,
}

/// An IP protocol as events spell it: IANA's keyword in lower case, or else its number.
pub fn protocol_name(number: u8) -> Cow<'static, str> {
    match number {
        TCP => "tcp".into(),
        UDP => "udp".into(),
        ICMP_V6 => "icmpv6".into(),
        _ => etherparse::IpNumber(number).keyword_str().map_or(number.to_string(), str::to_lowercase).into(),
    }
}

impl<'a> Frame<'a> {
    pub(crate) fn len(&self) -> usize {
        self.wire_len.max(self.bytes.len())
    }

    pub(crate) fn content(&self) -> Content<'a> {
        match self.network() {
            Some((IP_V4 | IP_V6, at)) => {
                let Some(mut packet) = self.bytes.get(at..).and_then(|ip| Packet::read(ip, self.len() - at)) else {
                    return Content::Stray;
                };
                if self.len() <= PADDED_BYTES || packet.trailer_len <= CHECKSUM_BYTES {
                    packet.trailer_len = 0;
                }
                Content::Packet(packet)
            }
            Some((ARP | LLDP | ..FIRST_TYPE, _)) => Content::Housekeeping,
            _ => Content::Stray,
        }
    }

    /// The EtherType, and the offset of the network header. IP's version is read from that header.
    fn network(&self) -> Option<(u16, usize)> {
        let (mut kind, mut at) = match self.framing {
            Framing::Ethernet => (word(self.bytes, 12)?, 14),
            Framing::Ip => (IP_V4, 0),
            Framing::Null => (IP_V4, 4),
            Framing::LinuxCooked => (word(self.bytes, 14)?, 16),
            Framing::LinuxCookedV2 => (word(self.bytes, 0)?, 20),
        };
        for _ in 0..2 {
            if VLANS.contains(&kind) {
                (kind, at) = (word(self.bytes, at + 2)?, at + 4);
            }
        }
        Some((kind, at))
    }
}

impl<'a> Packet<'a> {
    /// `bytes` is what was captured of `wire_len`.
    pub(crate) fn read(bytes: &'a [u8], wire_len: usize) -> Option<Self> {
        let mut packet = match bytes.first()? >> 4 {
            4 => Self::version_4(bytes, wire_len),
            6 => Self::version_6(bytes, wire_len),
            _ => None,
        }?;
        packet.option_len = packet.option_len.saturating_sub(USUAL_OPTION_BYTES);
        if packet.fragment.is_none_or(|fragment| fragment.is_first)
            && let Some((transport, header_len)) = packet.transport_header()
            && packet.skip(header_len).is_some()
        {
            packet.transport = transport;
        }
        Some(packet)
    }

    pub(crate) fn ports(&self) -> Option<[u16; 2]> {
        match self.transport {
            Transport::Tcp { ports, .. } | Transport::Udp { ports } => Some(ports),
            Transport::Icmp { .. } | Transport::Opaque => None,
        }
    }

    /// Whether it is a TCP SYN or SYN-ACK.
    pub(crate) fn handshake(&self) -> Option<Handshake> {
        let Transport::Tcp { flags, .. } = self.transport else { return None };
        (flags & (SYN | RST) == SYN).then_some(if flags & ACK == 0 { Handshake::Opens } else { Handshake::Accepts })
    }

    /// The packet that an ICMP error says could not be delivered.
    pub(crate) fn undelivered(&self) -> Option<(Packet<'a>, Option<[u16; 2]>)> {
        if !matches!(
            (self.protocol, self.transport),
            (ICMP, Transport::Icmp { kind: 3 }) | (ICMP_V6, Transport::Icmp { kind: 1 })
        ) {
            return None;
        }
        let quoted = Self::read(self.payload, self.payload_len)?;
        // As few as eight bytes of a TCP header may be quoted.
        let cut = || Some([word(quoted.payload, 0)?, word(quoted.payload, 2)?]).filter(|_| quoted.protocol == TCP);
        let ports = quoted.ports().or_else(cut);
        Some((quoted, ports))
    }

    /// A length of 0 means a packet that offloading made too big for the field.
    fn new(addresses: [IpAddr; 2], bytes: &'a [u8], stated_len: Option<usize>, wire_len: usize) -> Self {
        let len = stated_len.map_or(wire_len, |stated| stated.min(wire_len));
        Self {
            source: addresses[0],
            destination: addresses[1],
            protocol: 0,
            hop_limit: 0,
            fragment: None,
            transport: Transport::Opaque,
            payload: &bytes[..len.min(bytes.len())],
            payload_len: len,
            option_len: 0,
            trailer_len: wire_len - len,
        }
    }

    fn version_4(bytes: &'a [u8], wire_len: usize) -> Option<Self> {
        let addresses = [array::<4>(bytes, 12)?.into(), array::<4>(bytes, 16)?.into()];
        let stated_len = Some(word(bytes, 2)?.into()).filter(|len| *len > 0);
        let mut packet = Self::new(addresses, bytes, stated_len, wire_len);
        let (header_len, id, offset) = (usize::from(bytes[0] & 0x0f) * 4, word(bytes, 4)?, word(bytes, 6)?);
        (packet.hop_limit, packet.protocol, packet.option_len) = (bytes[8], bytes[9], header_len.checked_sub(20)?);
        packet.fragment = (offset & 0x3fff != 0).then_some(Fragment { id: id.into(), is_first: offset & 0x1fff == 0 });
        packet.skip(header_len).map(|()| packet)
    }

    fn version_6(bytes: &'a [u8], wire_len: usize) -> Option<Self> {
        let addresses = [array::<16>(bytes, 8)?.into(), array::<16>(bytes, 24)?.into()];
        let stated_len = Some(usize::from(word(bytes, 4)?)).filter(|len| *len > 0).map(|len| len + 40);
        let mut packet = Self::new(addresses, bytes, stated_len, wire_len);
        (packet.protocol, packet.hop_limit) = (bytes[6], bytes[7]);
        packet.skip(40)?;
        // A truncated extension header is left as the protocol, so the destination is still known.
        while packet.fragment.is_none_or(|fragment| fragment.is_first) && packet.skip_extension().is_some() {}
        Some(packet)
    }

    fn skip_extension(&mut self) -> Option<()> {
        let [next, units, high, low, id @ ..] = array::<8>(self.payload, 0)?;
        match self.protocol {
            // Hop-by-hop, routing and destination options.
            0 | 43 | 60 => {
                let len = 8 + usize::from(units) * 8;
                self.skip(len)?;
                self.option_len += len;
            }
            44 if self.fragment.is_none() => {
                self.skip(8)?;
                let is_first = u16::from_be_bytes([high, low]) >> 3 == 0;
                self.fragment = Some(Fragment { id: u32::from_be_bytes(id), is_first });
            }
            _ => return None,
        }
        self.protocol = next;
        Some(())
    }

    /// The transport header and its length. UDP's length field is ignored, since bytes past it still reach the remote host.
    fn transport_header(&self) -> Option<(Transport, usize)> {
        let header = self.payload;
        let ports = [word(header, 0)?, word(header, 2)?];
        match self.protocol {
            TCP => {
                let ([offset, flags], sequence) = (array(header, 12)?, u32::from_be_bytes(array(header, 4)?));
                Some((Transport::Tcp { ports, sequence, flags }, usize::from(offset >> 4) * 4)).filter(|it| it.1 >= 20)
            }
            UDP => Some((Transport::Udp { ports }, 8)),
            ICMP | ICMP_V6 => Some((Transport::Icmp { kind: header[0] }, 8)),
            _ => None,
        }
    }

    /// Takes a header off the payload, if it is that long on the wire.
    fn skip(&mut self, len: usize) -> Option<()> {
        self.payload_len = self.payload_len.checked_sub(len)?;
        self.payload = self.payload.get(len..).unwrap_or_default();
        Some(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handshake {
    Opens,
    Accepts,
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    array(bytes, at).map(u16::from_be_bytes)
}
