//! pcap and pcapng files, read through the same code as a live interface.
//!
//! A capture is known by its bytes, as a log is. Each position in it follows a flush, so a file that has grown is
//! replayed to that position in silence, and every byte of a flow is reported once.

mod file;
mod sides;

use std::io::{self, BufReader, Read};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use tollbook_schemas::{Event, Layer};

use super::Traffic;
use super::flow::OUT;
use super::frame::Content;
use crate::formats::{Format, Parsed};
use crate::sources::{Chunk, Position, Start, hash_so_far};
pub(crate) use file::is_capture;
use file::{Record, Records};
use sides::{Openers, direction};

/// What `--input-format` and `source` call both kinds of file.
pub const NAME: &str = "pcap";
/// A chunk's flush reports every open flow, so chunks are long.
const CHUNK_BYTES: usize = 16 << 20;

/// What a capture does not say.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The guests' addresses. With none, they are guessed.
    pub guests: Vec<RangeInclusive<IpAddr>>,
    /// Its interface. It is believed over the file.
    pub tap: Option<String>,
}

/// A capture that has been recognised. As a [`Format`] it reads the lines that a [`Reading`] gives.
#[derive(Clone)]
pub struct Capture {
    options: Options,
    guessed: Vec<IpAddr>,
}

/// Chunks of a capture's events, an event to a line. Their positions count packets for lines.
pub struct Reading<R> {
    records: Records<BufReader<R>>,
    options: Options,
    traffic: Traffic,
    seen: Vec<Event<'static>>,
    /// Once it is known: the failure, if any, that is to follow the last chunk.
    end: Option<io::Result<()>>,
}

impl Capture {
    /// `sample` is the start of a file. `None` if that is no capture, and no [`Start`] if it has no packet yet.
    pub fn recognise(sample: &[u8], key: &[u8; 32], options: &Options) -> io::Result<Option<(Self, Option<Start>)>> {
        if !is_capture(sample) {
            return Ok(None);
        }
        let (mut records, mut openers, mut start) = (Records::new(sample, key), Openers::default(), None);
        loop {
            match records.next() {
                Ok(Some(Record::Packet(_, place))) => {
                    // Every capture has the same header, so the first packet is part of what it is known by.
                    start.get_or_insert_with(|| Start {
                        head: hash_so_far(&records.hasher)[..16].into(),
                        opening: String::new(),
                    });
                    if let Content::Packet(packet) = records.frame(place).content() {
                        openers.note(&packet);
                    }
                }
                Ok(Some(_)) => {}
                Err(cause) if start.is_none() => return Err(cause),
                Ok(None) | Err(_) => break,
            }
        }
        let (mut options, guessed) =
            (options.clone(), if options.guests.is_empty() { openers.guests() } else { Vec::new() });
        options.guests.extend(guessed.iter().map(|address| *address..=*address));
        Ok(Some((Self { options, guessed }, start)))
    }

    /// `input` is the whole file. What comes before `position` is not given again.
    pub fn read<R: Read>(&self, input: R, key: &[u8; 32], position: &Position) -> io::Result<Reading<R>> {
        let (records, options) = (Records::new(BufReader::with_capacity(1 << 16, input), key), self.options.clone());
        let mut reading = Reading { records, options, traffic: Traffic::default(), seen: Vec::new(), end: None };
        while reading.records.hasher.count() < position.bytes && reading.step()? {
            reading.seen.clear();
        }
        position.check(&reading.records.hasher)?;
        reading.traffic.flush(reading.records.time, &mut Vec::new());
        Ok(reading)
    }
}

impl Format for Capture {
    fn name(&self) -> &'static str {
        NAME
    }

    fn description(&self) -> String {
        let guessed: Vec<String> = self.guessed.iter().map(IpAddr::to_string).collect();
        if guessed.is_empty() {
            NAME.into()
        } else {
            format!("{NAME} (taking {} for the guest)", guessed.join(" and "))
        }
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Vmm)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "URLs, processes and verdicts",
            "names past the snap length, or in QUIC",
            "which side is the guest, unless --guest says",
        ]
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        out.push(Parsed::event(serde_json::from_str(line).map_err(|cause| cause.to_string())?));
        Ok(())
    }
}

impl<R: Read> Reading<R> {
    /// The number of the packet that the file ended within, if it did.
    pub fn cut_packet(&self) -> Option<u64> {
        self.records.is_cut.then_some(self.records.packets + 1)
    }

    /// Whether there was a record.
    fn step(&mut self) -> io::Result<bool> {
        let Some(record) = self.records.next()? else { return Ok(false) };
        let (traffic, time, seen) = (&mut self.traffic, self.records.time, &mut self.seen);
        match record {
            Record::Section(ended) => ended.for_each(|id| traffic.remove(id, time, seen)),
            Record::Interface(id, name) => traffic.add(id, self.options.tap.clone().or(name)),
            Record::Packet(id, place) => {
                traffic.tick(time, seen);
                let frame = self.records.frame(place);
                let content = frame.content();
                let way = match (&content, traffic.links.get(&id)) {
                    (Content::Packet(packet), Some(link)) => direction(&self.options.guests, link, packet),
                    _ => OUT,
                };
                traffic.take(id, &frame, content, way, seen);
            }
            Record::Dropped(id, frames) => seen.push(traffic.lost(id, time, frames)),
            Record::Other => {}
        }
        Ok(true)
    }

    fn write_seen(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        self.seen.drain(..).try_for_each(|event| {
            serde_json::to_writer(&mut *text, &event)?;
            text.push(b'\n');
            Ok(())
        })
    }

    fn chunk(&mut self) -> io::Result<Option<Chunk>> {
        // Lines of a chunk end in a newline, also where it has no event.
        let (mut text, from, first_line) = (vec![b'\n'], self.records.hasher.count(), self.records.packets + 1);
        while self.end.is_none() {
            match self.step() {
                Ok(true) => self.write_seen(&mut text)?,
                end => self.end = Some(end.map(drop)),
            }
            // A flush would part a question from its answer.
            if text.len() >= CHUNK_BYTES && (!self.traffic.lookups.is_waiting() || text.len() >= 2 * CHUNK_BYTES) {
                break;
            }
        }
        let Records { hasher, packets, time, .. } = &self.records;
        if hasher.count() == from {
            return self.end.replace(Ok(())).transpose().map(|_| None);
        }
        let end = Position { bytes: hasher.count(), lines: *packets, hash: hash_so_far(hasher), ..Position::default() };
        self.traffic.flush(*time, &mut self.seen);
        self.write_seen(&mut text)?;
        Ok(Some(Chunk { text, first_line: first_line.min(end.lines), end }))
    }
}

impl<R: Read> Iterator for Reading<R> {
    type Item = io::Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.chunk().transpose()
    }
}
