//! Making frames, and an interface to send them over.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use jiff::Timestamp;
use serde_json::{Value, json};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, ResourceRecord, TYPE};
use tollbook_packets::{Frame, Framing, SNAP_BYTES, Traffic};
use tollbook_schemas::Event;

pub(crate) const GUEST: &str = "10.0.0.7:40000";
pub(crate) const SERVER: &str = "192.0.2.9:443";
pub(crate) const RESOLVER: &str = "10.0.0.1:53";
pub(crate) const ETHERNET_BYTES: usize = 14;

#[derive(Default)]
pub(crate) struct Wire {
    traffic: Traffic,
    events: Vec<Event<'static>>,
    millisecond: i64,
    /// The one that frames go over.
    pub interface: u32,
}

impl Wire {
    pub(crate) fn send(&mut self, frame: &[u8], is_outbound: bool) -> &mut Self {
        self.traffic.add(self.interface, Some(format!("tap{}", self.interface)));
        let (time, bytes) = (at(self.millisecond), &frame[..frame.len().min(SNAP_BYTES)]);
        let frame = Frame { time, framing: Framing::Ethernet, bytes, wire_len: frame.len() };
        self.traffic.frame(self.interface, &frame, is_outbound, &mut self.events);
        self
    }

    /// From [`GUEST`] to [`SERVER`].
    pub(crate) fn out(&mut self, flags: &str, sequence: u32, payload: &[u8]) -> &mut Self {
        self.send(&tcp(GUEST, SERVER, flags, sequence, payload), true)
    }

    pub(crate) fn back(&mut self, flags: &str, sequence: u32, payload: &[u8]) -> &mut Self {
        self.send(&tcp(SERVER, GUEST, flags, sequence, payload), false)
    }

    /// The first byte each way is number 1.
    pub(crate) fn connect(&mut self) -> &mut Self {
        self.out("S", 0, b"").back("SA", 0, b"").out("A", 1, b"")
    }

    pub(crate) fn resolve(&mut self, name: &str, address: &str) -> &mut Self {
        self.send(&udp(GUEST, RESOLVER, &question(7, &[name])), true);
        self.send(&udp(RESOLVER, GUEST, &answer(7, name, &[address])), false)
    }

    pub(crate) fn wait(&mut self, seconds: i64) -> &mut Self {
        for _ in 0..seconds {
            self.millisecond += 1000;
            self.traffic.tick(at(self.millisecond), &mut self.events);
        }
        self
    }

    pub(crate) fn flush(&mut self) -> &mut Self {
        self.traffic.flush(at(self.millisecond), &mut self.events);
        self
    }

    /// The events since the last call.
    pub(crate) fn take(&mut self) -> Vec<Event<'static>> {
        std::mem::take(&mut self.events)
    }

    pub(crate) fn rows(&mut self, columns: &str) -> Value {
        rows(self.take().iter().map(|event| json!(event)), columns)
    }
}

/// `columns` are separated by spaces. One may be a key of `extra`.
pub(crate) fn rows(events: impl IntoIterator<Item = Value>, columns: &str) -> Value {
    let row = |event: Value| {
        let extra: Value = event["extra"].as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
        columns.split(' ').map(|name| event.get(name).unwrap_or(&extra[name]).clone()).collect::<Value>()
    };
    events.into_iter().map(row).collect()
}

pub(crate) fn at(millisecond: i64) -> Timestamp {
    Timestamp::from_millisecond(1_772_409_600_000 + millisecond).unwrap()
}

pub(crate) fn ip(from: IpAddr, to: IpAddr) -> PacketBuilderStep<IpHeaders> {
    let link = PacketBuilder::ethernet2([2; 6], [4; 6]);
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => link.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => link.ipv6(from.octets(), to.octets(), 255),
        _ => panic!("two versions of IP"),
    }
}

/// `flags` has a letter for each of SYN, ACK, FIN and RST.
pub(crate) fn tcp(from: &str, to: &str, flags: &str, sequence: u32, payload: &[u8]) -> Vec<u8> {
    let [from, to] = [from, to].map(|end| end.parse::<SocketAddr>().unwrap());
    let mut header = etherparse::TcpHeader::new(from.port(), to.port(), sequence, 1000);
    [header.syn, header.ack, header.fin, header.rst] = ['S', 'A', 'F', 'R'].map(|flag| flags.contains(flag));
    let mut frame = Vec::new();
    ip(from.ip(), to.ip()).tcp_header(header).write(&mut frame, payload).unwrap();
    frame
}

pub(crate) fn udp(from: &str, to: &str, payload: &[u8]) -> Vec<u8> {
    let ([from, to], mut frame) = ([from, to].map(|end| end.parse::<SocketAddr>().unwrap()), Vec::new());
    ip(from.ip(), to.ip()).udp(from.port(), to.port()).write(&mut frame, payload).unwrap();
    frame
}

/// With no header but IP's.
pub(crate) fn raw(from: &str, to: &str, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(from.parse().unwrap(), to.parse().unwrap()).write(&mut frame, protocol.into(), payload).unwrap();
    frame
}

pub(crate) fn icmp(from: &str, to: &str, kind: u8, payload: &[u8]) -> Vec<u8> {
    raw(from, to, if from.contains(':') { 58 } else { 1 }, &[&[kind, 0, 0, 0, 0, 0, 0, 0], payload].concat())
}

pub(crate) fn question(id: u16, names: &[&str]) -> Vec<u8> {
    let mut packet = Packet::new_query(id);
    packet.questions.extend(names.iter().map(|name| asking(name)));
    packet.build_bytes_vec_compressed().unwrap()
}

/// Each of `answers` is an address or an alias.
pub(crate) fn answer(id: u16, name: &str, answers: &[&str]) -> Vec<u8> {
    let mut packet = Packet::new_reply(id);
    packet.questions.push(asking(name));
    for answer in answers {
        let data = match answer.parse() {
            Ok(IpAddr::V4(address)) => RData::A(address.into()),
            Ok(IpAddr::V6(address)) => RData::AAAA(address.into()),
            Err(_) => RData::CNAME(Name::new_unchecked(answer).into()),
        };
        packet.answers.push(ResourceRecord::new(Name::new_unchecked(name), CLASS::IN, 60, data));
    }
    packet.build_bytes_vec_compressed().unwrap()
}

fn asking(name: &str) -> Question<'_> {
    Question::new(Name::new_unchecked(name), TYPE::A.into(), CLASS::IN.into(), false)
}

/// After its length in two bytes.
pub(crate) fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// A ClientHello with a large key share before the name, in records of at most `record_len` bytes.
pub(crate) fn hello(name: &str, record_len: usize) -> Vec<u8> {
    let server_name = counted(&counted(&[&[0][..], &counted(name.as_bytes())].concat()));
    let extensions = [&[0, 51][..], &counted(&[9; 1500]), &[0, 0], &server_name, &[0, 21], &counted(&[0; 40])].concat();
    let body = [&[3, 3][..], &[5; 32], &[0], &counted(&[0x13, 1]), &[1, 0], &counted(&extensions)].concat();
    let handshake = [&[1, 0][..], &counted(&body)].concat();
    handshake.chunks(record_len).flat_map(|part| [&[22, 3, 1][..], &counted(part)].concat()).collect()
}
