//! Reading the records of a pcap or pcapng file one at a time, and hashing the complete ones.

use std::io::{self, Read};
use std::ops::Range;

use jiff::Timestamp;
use pcap_parser::{Block, InterfaceDescriptionBlock, Linktype, PcapHeader};

use crate::{Frame, Framing};

const MAX_RECORD_BYTES: usize = 16 << 20;
const MAX_INTERFACES: usize = 4096;
const PCAP_HEADER_BYTES: usize = 24;
const SECTION: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
/// The start of 2200, where a ledger's times end.
const LAST_SECOND: i64 = 7_258_118_400;
/// The options of a statistics block that count drops: by the interface, and by the system.
const DROP_OPTIONS: [u16; 2] = [5, 7];

pub(super) struct Records<R> {
    input: R,
    /// The latest record.
    bytes: Vec<u8>,
    layout: Option<Layout>,
    /// The interfaces of the current section.
    interfaces: Vec<Interface>,
    /// How many interfaces the earlier sections had.
    earlier_interfaces: u32,
    /// The time of the latest record that had one.
    pub time: Timestamp,
    pub hasher: blake3::Hasher,
    pub packets: u64,
    /// Whether the input ended within a record.
    pub is_cut: bool,
}

enum Layout {
    Pcap(PcapHeader),
    PcapNg { is_big_endian: bool },
}

struct Interface {
    link: Linktype,
    /// Timestamp ticks per second.
    ticks: u64,
    offset_seconds: i64,
    dropped: u64,
}

pub(super) enum Record {
    /// A new section starts, so these interfaces have ended.
    Section(Range<u32>),
    Interface(u32, Option<String>),
    /// For [`Records::frame`].
    Packet(u32, Place),
    Dropped(u32, u64),
    Other,
}

pub(super) struct Place {
    framing: Framing,
    range: Range<usize>,
    wire_len: usize,
}

/// Whether a file starts with the magic number of pcap or pcapng.
pub fn is_capture(start: &[u8]) -> bool {
    let Some(&magic) = start.first_chunk() else { return false };
    let is_pcap = |magic: u32| matches!(magic, 0xa1b2_c3d4 | 0xa1b2_3c4d);
    magic == SECTION || is_pcap(u32::from_le_bytes(magic)) || is_pcap(u32::from_be_bytes(magic))
}

impl<R: Read> Records<R> {
    pub(super) fn new(input: R, key: &[u8; 32]) -> Self {
        Self {
            input,
            bytes: Vec::new(),
            layout: None,
            interfaces: Vec::new(),
            earlier_interfaces: 0,
            time: Timestamp::UNIX_EPOCH,
            hasher: blake3::Hasher::new_keyed(key),
            packets: 0,
            is_cut: false,
        }
    }

    /// `None` at the end. A record that is cut short or damaged is left out of the hash.
    pub(super) fn next(&mut self) -> io::Result<Option<Record>> {
        self.bytes.clear();
        if self.is_cut || !self.fill(12)? {
            return Ok(None);
        }
        let record = match &self.layout {
            None if self.bytes[..4] != SECTION => self.pcap_header()?,
            Some(Layout::Pcap(header)) => self.pcap_packet(header.is_bigendian())?,
            None => self.block(false)?,
            Some(Layout::PcapNg { is_big_endian }) => self.block(*is_big_endian)?,
        };
        if let Some(record) = &record {
            self.hasher.update(&self.bytes);
            self.packets += u64::from(matches!(record, Record::Packet(..)));
        }
        Ok(record)
    }

    pub(super) fn frame(&self, Place { framing, range, wire_len }: Place) -> Frame<'_> {
        Frame { time: self.time, framing, bytes: &self.bytes[range], wire_len }
    }

    /// Reads the current record up to `len` bytes. False if the input ends first.
    fn fill(&mut self, len: usize) -> io::Result<bool> {
        if !(self.bytes.len()..=MAX_RECORD_BYTES).contains(&len) {
            return Err(self.damaged(&format!("a record claims {len} bytes")));
        }
        self.input.by_ref().take((len - self.bytes.len()) as u64).read_to_end(&mut self.bytes)?;
        self.is_cut = (1..len).contains(&self.bytes.len());
        Ok(self.bytes.len() == len)
    }

    fn pcap_header(&mut self) -> io::Result<Option<Record>> {
        if !self.fill(PCAP_HEADER_BYTES)? {
            return Ok(None);
        }
        let (_, header) =
            pcap_parser::parse_pcap_header(&self.bytes).map_err(|_| self.damaged("its header is not pcap's"))?;
        let ticks = if header.is_nanosecond_precision() { 1_000_000_000 } else { 1_000_000 };
        // The upper bits describe checksums.
        self.interfaces.push(Interface {
            link: Linktype(header.network.0 & 0xffff),
            ticks,
            offset_seconds: 0,
            dropped: 0,
        });
        self.layout = Some(Layout::Pcap(header));
        Ok(Some(Record::Interface(0, None)))
    }

    fn pcap_packet(&mut self, is_big_endian: bool) -> io::Result<Option<Record>> {
        if !self.fill(16)? {
            return Ok(None);
        }
        let [seconds, fraction, len, wire_len] = [0, 4, 8, 12].map(|at| self.number(at, is_big_endian));
        if wire_len == 0 {
            return Err(self.damaged("a packet has no length"));
        }
        if !self.fill(16 + len as usize)? {
            return Ok(None);
        }
        let ticks = u64::from(seconds) * self.interfaces[0].ticks + u64::from(fraction);
        self.packet(0, Some(ticks), 16..self.bytes.len(), wire_len).map(Some)
    }

    fn block(&mut self, is_big_endian: bool) -> io::Result<Option<Record>> {
        let is_section = self.bytes[..4] == SECTION;
        let is_big_endian = if is_section { self.bytes[8] == 0x1a } else { is_big_endian };
        let [kind, len] = [0, 4].map(|at| self.number(at, is_big_endian));
        if !self.fill(len as usize)? {
            return Ok(None);
        }
        if self.number(self.bytes.len() - 4, is_big_endian) != len {
            return Err(self.damaged("a block's two lengths differ"));
        }
        match kind {
            1 | 3 | 5 | 6 => {}
            2 => return Err(io::Error::other("it has obsolete packet blocks; `editcap -F pcapng` rewrites them")),
            _ if !is_section => return Ok(Some(Record::Other)),
            _ => {}
        }
        let parse = if is_big_endian { pcap_parser::parse_block_be } else { pcap_parser::parse_block_le };
        let (_, block) = parse(&self.bytes).map_err(|_| self.damaged("a block cannot be read"))?;
        match block {
            Block::SectionHeader(_) => {
                let ended =
                    self.earlier_interfaces..self.earlier_interfaces.saturating_add(self.interfaces.len() as u32);
                (self.layout, self.earlier_interfaces) = (Some(Layout::PcapNg { is_big_endian }), ended.end);
                self.interfaces.clear();
                Ok(Record::Section(ended))
            }
            Block::InterfaceDescription(_) if self.interfaces.len() == MAX_INTERFACES => {
                Err(io::Error::other(format!("it has over {MAX_INTERFACES} interfaces")))
            }
            Block::InterfaceDescription(block) => {
                let interface = Interface::of(&block, is_big_endian)
                    .ok_or_else(|| self.damaged("an interface has an invalid time resolution"))?;
                let name = block.if_name().and_then(Result::ok).map(|name| name.trim_end_matches('\0'));
                let name = name.filter(|name| (1..=256).contains(&name.len())).map(Into::into);
                let id = self.earlier_interfaces.saturating_add(self.interfaces.len() as u32);
                self.interfaces.push(interface);
                Ok(Record::Interface(id, name))
            }
            Block::EnhancedPacket(it) => {
                let (ticks, len) =
                    (u64::from(it.ts_high) << 32 | u64::from(it.ts_low), it.data.len().min(it.caplen as usize));
                self.packet(it.if_id, Some(ticks), 28..28 + len, it.origlen)
            }
            Block::SimplePacket(it) => {
                self.packet(0, None, 12..12 + it.data.len().min(it.origlen as usize), it.origlen)
            }
            Block::InterfaceStatistics(it) => {
                let counts = it.options.iter().filter(|option| DROP_OPTIONS.contains(&option.code.0));
                let total =
                    counts.filter_map(|option| wide(option.value(), is_big_endian)).fold(0, u64::saturating_add);
                // They are totals since the capture began.
                Ok(self.interfaces.get_mut(it.if_id as usize).filter(|known| total > known.dropped).map_or(
                    Record::Other,
                    |known| {
                        let id = self.earlier_interfaces.saturating_add(it.if_id);
                        Record::Dropped(id, total - std::mem::replace(&mut known.dropped, total))
                    },
                ))
            }
            _ => Ok(Record::Other),
        }
        .map(Some)
    }

    /// A packet with no `ticks` gets the time of the one before.
    fn packet(&mut self, id: u32, ticks: Option<u64>, range: Range<usize>, wire_len: u32) -> io::Result<Record> {
        let interface =
            self.interfaces.get(id as usize).ok_or_else(|| self.damaged("a packet names an undeclared interface"))?;
        let framing = match interface.link {
            Linktype::ETHERNET => Framing::Ethernet,
            // Some systems number raw IP 12.
            Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | Linktype(12) => Framing::Ip,
            Linktype::NULL | Linktype::LOOP => Framing::Null,
            Linktype::LINUX_SLL => Framing::LinuxCooked,
            Linktype::LINUX_SLL2 => Framing::LinuxCookedV2,
            Linktype(other) => {
                return Err(io::Error::other(format!(
                    "its link type is {other}; Ethernet, Linux cooked, loopback and raw IP are read"
                )));
            }
        };
        if let Some(ticks) = ticks {
            self.time =
                interface.time(ticks).ok_or_else(|| self.damaged("a packet's time is not from 1970 to 2200"))?;
        }
        if wire_len as usize > MAX_RECORD_BYTES || range.end > self.bytes.len() {
            return Err(self.damaged(&format!("a packet claims {wire_len} bytes")));
        }
        Ok(Record::Packet(
            self.earlier_interfaces.saturating_add(id),
            Place { framing, range, wire_len: wire_len as usize },
        ))
    }

    /// `at` is within what has been read.
    fn number(&self, at: usize, is_big_endian: bool) -> u32 {
        let bytes = std::array::from_fn(|index| self.bytes[at + index]);
        if is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    fn damaged(&self, how: &str) -> io::Error {
        io::Error::other(format!("it is damaged at byte {}: {how}", self.hasher.count()))
    }
}

impl Interface {
    fn of(block: &InterfaceDescriptionBlock, is_big_endian: bool) -> Option<Self> {
        const TIME_OFFSET: u16 = 14;
        let base: u64 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        let offset = block.options.iter().find(|option| option.code.0 == TIME_OFFSET);
        let offset_seconds = offset.and_then(|option| wide(option.value(), is_big_endian)).unwrap_or(0).cast_signed();
        Some(Self {
            link: block.linktype,
            ticks: base.checked_pow((block.if_tsresol & 0x7f).into())?,
            offset_seconds,
            dropped: 0,
        })
    }

    fn time(&self, ticks: u64) -> Option<Timestamp> {
        let seconds = i64::try_from(ticks / self.ticks).ok()?.checked_add(self.offset_seconds)?;
        let nanoseconds = u128::from(ticks % self.ticks) * 1_000_000_000 / u128::from(self.ticks);
        (0..LAST_SECOND).contains(&seconds).then(|| Timestamp::new(seconds, nanoseconds as i32).ok())?
    }
}

fn wide(bytes: &[u8], is_big_endian: bool) -> Option<u64> {
    bytes.first_chunk().copied().map(if is_big_endian { u64::from_be_bytes } else { u64::from_le_bytes })
}
