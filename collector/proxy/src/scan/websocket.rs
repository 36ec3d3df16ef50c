//! Reading the messages in a copy of what a WebSocket client sends (RFC 6455, section 5.2, and RFC 7692). The frames
//! themselves are passed on untouched, so a library that decodes and checks whole messages is of no use.

use super::RequestScan;
use super::decoder::{Compression, Decoder, Outcome};

const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0f;
const MASKED: u8 = 0x80;
/// What a sender leaves off the end of each compressed message.
const DEFLATE_TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

#[derive(Default)]
pub(crate) struct Frames {
    header: Vec<u8>,
    frame: Option<Frame>,
    is_message_compressed: bool,
    /// Lasts from message to message, since each may refer to those before.
    inflater: Option<Decoder>,
}

struct Frame {
    first_byte: u8,
    mask: [u8; 4],
    unread: u64,
}

impl Frames {
    pub(crate) fn feed(&mut self, mut bytes: &[u8], scan: &mut RequestScan) {
        scan.findings.allow_for(bytes.len());
        loop {
            let Some(frame) = &mut self.frame else {
                let Some((byte, rest)) = bytes.split_first() else { return };
                self.read_header(*byte);
                bytes = rest;
                continue;
            };
            let (masked, rest) = bytes.split_at(frame.unread.min(bytes.len() as u64) as usize);
            let payload: Vec<u8> = masked.iter().zip(frame.mask.iter().cycle()).map(|(byte, key)| byte ^ key).collect();
            frame.mask.rotate_left(payload.len() % 4);
            frame.unread -= payload.len() as u64;
            bytes = rest;
            let (first_byte, is_complete) = (frame.first_byte, frame.unread == 0);
            if first_byte & CONTROL != 0 {
                scan.pings.feed(&payload, &mut scan.findings);
            } else {
                self.read_payload(&payload, scan);
            }
            if !is_complete {
                return;
            }
            self.frame = None;
            if first_byte & CONTROL != 0 {
                scan.pings.feed(b"\n", &mut scan.findings);
            } else if first_byte & FINAL != 0 {
                if self.is_message_compressed {
                    self.read_payload(&DEFLATE_TAIL, scan);
                }
                scan.end_body();
            }
        }
    }

    fn read_header(&mut self, byte: u8) {
        self.header.push(byte);
        let [first_byte, second_byte, ref rest @ ..] = self.header[..] else { return };
        let length_bytes = match second_byte & !MASKED {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        if rest.len() < length_bytes + if second_byte & MASKED != 0 { 4 } else { 0 } {
            return;
        }
        let (length, mask) = rest.split_at(length_bytes);
        let unread = match length {
            [] => (second_byte & !MASKED).into(),
            _ => length.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
        };
        if first_byte & CONTROL == 0 && first_byte & OPCODE != 0 {
            self.is_message_compressed = first_byte & COMPRESSED != 0;
        }
        self.frame = Some(Frame { first_byte, mask: mask.try_into().unwrap_or_default(), unread });
        self.header.clear();
    }

    fn read_payload(&mut self, payload: &[u8], scan: &mut RequestScan) {
        let RequestScan { findings, body, .. } = scan;
        if !self.is_message_compressed {
            return body.feed(payload, findings);
        }
        if !findings.may_decode() {
            return;
        }
        self.inflater = self.inflater.take().or_else(|| Decoder::new(Compression::Deflate, &findings.budget));
        let Some(inflater) = &mut self.inflater else { return };
        let outcome = inflater.feed(payload, &mut |text| {
            body.feed(text, findings);
            findings.spend(text.len())
        });
        match outcome {
            Outcome::WantsMore => {}
            // The sender closed its stream, so the rest of this message is padding.
            Outcome::Ended { .. } => (self.inflater, self.is_message_compressed) = (None, false),
            Outcome::Corrupt { .. } => findings.note_unscanned("too_unusual", payload.len()),
            Outcome::Stopped => findings.stop_decoding(),
        }
    }
}
