//! pcap and pcapng files, read through the same code as a live interface.

mod direction;
mod file;

use std::io::{self, BufReader, Read};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use tollbook_schemas::Event;

use super::Traffic;
use super::flow::OUT;
use super::frame::Content;
use direction::{Openers, direction};
pub use file::is_capture;
use file::{Record, Records};

/// What the user says about a capture.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The guests' addresses. With none, they are guessed.
    pub guests: Vec<RangeInclusive<IpAddr>>,
    /// The interface's name. It overrides any name in the file.
    pub tap: Option<String>,
}

/// What the start of a capture shows.
pub struct Survey {
    /// The keyed hash of the file up to the end of its first packet, if it has one.
    pub first_packet: Option<blake3::Hasher>,
    /// The address of each IP version that opened the most flows.
    pub likely_guests: Vec<IpAddr>,
}

/// Feeds a capture's packets to a [`Traffic`], one at a time.
pub struct Replay<R> {
    records: Records<BufReader<R>>,
    options: Options,
    traffic: Traffic,
    /// The events so far, for the caller to drain.
    pub events: Vec<Event<'static>>,
}

impl Survey {
    /// An error in `sample` after its first packet is ignored.
    pub fn of(sample: &[u8], key: &[u8; 32]) -> io::Result<Self> {
        let mut records = Records::new(sample, key);
        let (mut openers, mut first_packet) = (Openers::default(), None);
        loop {
            match records.next() {
                Ok(Some(Record::Packet(_, place))) => {
                    first_packet.get_or_insert_with(|| records.hasher.clone());
                    if let Content::Packet(packet) = records.frame(place).content() {
                        openers.note(&packet);
                    }
                }
                Ok(Some(_)) => {}
                Err(cause) if first_packet.is_none() => return Err(cause),
                Ok(None) | Err(_) => return Ok(Self { first_packet, likely_guests: openers.guests() }),
            }
        }
    }
}

impl<R: Read> Replay<R> {
    /// `key` is the key of [`Self::hasher`].
    pub fn new(input: R, key: &[u8; 32], options: Options) -> Self {
        let records = Records::new(BufReader::with_capacity(1 << 16, input), key);
        Self { records, options, traffic: Traffic::default(), events: Vec::new() }
    }

    /// Reads one record of the file. False at its end.
    pub fn step(&mut self) -> io::Result<bool> {
        let Some(record) = self.records.next()? else { return Ok(false) };
        let (traffic, time, events) = (&mut self.traffic, self.records.time, &mut self.events);
        match record {
            Record::Section(ended) => ended.for_each(|id| traffic.remove(id, time, events)),
            Record::Interface(id, name) => traffic.add(id, self.options.tap.clone().or(name)),
            Record::Packet(id, place) => {
                traffic.tick(time, events);
                let frame = self.records.frame(place);
                let content = frame.content();
                let way = match (&content, traffic.links.get(&id)) {
                    (Content::Packet(packet), Some(link)) => direction(&self.options.guests, link, packet),
                    _ => OUT,
                };
                traffic.take(id, &frame, content, way, events);
            }
            Record::Dropped(id, frames) => events.push(traffic.lost(id, time, frames)),
            Record::Other => {}
        }
        Ok(true)
    }

    /// Reports every open flow and pending lookup.
    pub fn flush(&mut self) {
        self.traffic.flush(self.records.time, &mut self.events);
    }

    /// Whether a DNS query is waiting for its answer.
    pub fn has_pending_lookups(&self) -> bool {
        self.traffic.lookups.is_waiting()
    }

    /// The hash and length of the complete records read so far.
    pub fn hasher(&self) -> &blake3::Hasher {
        &self.records.hasher
    }

    /// How many packets have been read.
    pub fn packets(&self) -> u64 {
        self.records.packets
    }

    /// The number of the packet that the file ended within, if it did.
    pub fn cut_packet(&self) -> Option<u64> {
        self.records.is_cut.then_some(self.records.packets + 1)
    }
}
