//! A pcap or pcapng file as a log: its events become lines, in chunks that have positions.
//!
//! A capture is identified by its bytes, as a log is. Every position follows a flush of all flows, so a file that has
//! grown is replayed to its position with the events discarded, and every byte of a flow is reported once.

use std::io::{self, Read};
use std::net::IpAddr;

pub use tollbook_packets::capture::Options;
use tollbook_packets::capture::{Replay, Survey, is_capture};
use tollbook_schemas::Layer;

use super::position::{Chunk, Position, Start, hash_so_far};
use tollbook_formats::formats::{Format, Parsed};

/// What `--input-format` and `source` call both kinds of file.
pub const NAME: &str = "pcap";
/// A chunk's flush reports every open flow, so chunks are long.
const CHUNK_BYTES: usize = 16 << 20;

/// A capture that has been recognised. As a [`Format`] it reads the lines that a [`CaptureChunks`] gives.
#[derive(Clone)]
pub struct Capture {
    options: Options,
    guessed: Vec<IpAddr>,
}

/// Chunks of a capture's events, an event to a line. Their positions count packets in place of lines.
pub struct CaptureChunks<R> {
    replay: Replay<R>,
    /// Set once the input has ended: the error, if any, to return after the last chunk.
    end: Option<io::Result<()>>,
}

impl Capture {
    /// `sample` is the start of a file. `None` if that is no capture, and no [`Start`] if it has no packet yet.
    pub fn recognise(sample: &[u8], key: &[u8; 32], options: &Options) -> io::Result<Option<(Self, Option<Start>)>> {
        if !is_capture(sample) {
            return Ok(None);
        }
        let survey = Survey::of(sample, key)?;
        // Captures can have identical headers, so the first packet is part of the file's identity.
        let start = survey.first_packet.map(|it| Start { head: hash_so_far(&it)[..16].into(), opening: String::new() });
        let guessed = if options.guests.is_empty() { survey.likely_guests } else { Vec::new() };
        let mut options = options.clone();
        options.guests.extend(guessed.iter().map(|address| *address..=*address));
        Ok(Some((Self { options, guessed }, start)))
    }

    /// `input` is the whole file. Events from before `position` are not given again.
    pub fn read<R: Read>(&self, input: R, key: &[u8; 32], position: &Position) -> io::Result<CaptureChunks<R>> {
        let mut replay = Replay::new(input, key, self.options.clone());
        while replay.hasher().count() < position.bytes && replay.step()? {
            replay.events.clear();
        }
        position.check(replay.hasher())?;
        replay.flush();
        replay.events.clear();
        Ok(CaptureChunks { replay, end: None })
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

impl<R: Read> CaptureChunks<R> {
    /// The number of the packet that the file ended within, if it did.
    pub fn cut_packet(&self) -> Option<u64> {
        self.replay.cut_packet()
    }

    fn write_events(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        self.replay.events.drain(..).try_for_each(|event| {
            serde_json::to_writer(&mut *text, &event)?;
            text.push(b'\n');
            Ok(())
        })
    }

    fn chunk(&mut self) -> io::Result<Option<Chunk>> {
        // A chunk ends in a newline even if it has no event.
        let mut text = vec![b'\n'];
        let (first_byte, first_line) = (self.replay.hasher().count(), self.replay.packets() + 1);
        while self.end.is_none() {
            match self.replay.step() {
                Ok(true) => self.write_events(&mut text)?,
                end => self.end = Some(end.map(drop)),
            }
            // A flush would separate a DNS query from its answer.
            if text.len() >= CHUNK_BYTES && (!self.replay.has_pending_lookups() || text.len() >= 2 * CHUNK_BYTES) {
                break;
            }
        }
        let (hasher, lines) = (self.replay.hasher(), self.replay.packets());
        if hasher.count() == first_byte {
            return self.end.replace(Ok(())).transpose().map(|_| None);
        }
        let end = Position { bytes: hasher.count(), lines, hash: hash_so_far(hasher), ..Position::default() };
        self.replay.flush();
        self.write_events(&mut text)?;
        Ok(Some(Chunk { text, first_line: first_line.min(end.lines), end }))
    }
}

impl<R: Read> Iterator for CaptureChunks<R> {
    type Item = io::Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.chunk().transpose()
    }
}
