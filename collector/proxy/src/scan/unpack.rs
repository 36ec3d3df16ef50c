//! Finding the compressed streams in a body wherever they start: all of it, a part of a form, a member of a zip file, or
//! an object of a git pack. No container needs to be parsed, so none that is malformed can hide its content.

use super::decoder::{Compression, Decoder, Outcome};
use super::window::{Findings, Window};

/// How many compressed streams may be nested, as a zip file in a tarball in a compressed request is.
const MAX_DEPTH: usize = 3;
/// Starting a decoder takes about as long as scanning this many bytes.
const DECODER_COST_BYTES: usize = 512;
const ZIP_HEADER_BYTES: usize = 30;
/// The most that a zip member's name and extra fields are taken to have.
const MAX_ZIP_NAME_BYTES: usize = 2048;
const ZIP_DEFLATED: u16 = 8;

/// A body, or what the compressed streams of the layer above decode to.
#[derive(Default)]
pub(super) struct Layer {
    text: Window,
    /// What may be the start of a header, from the end of the last piece.
    held: Vec<u8>,
    stream: Option<(Compression, Decoder)>,
    inner: Option<Box<Layer>>,
}

enum Header {
    /// The stream's data starts at this offset.
    Found(Compression, usize),
    Incomplete,
    None,
}

impl Layer {
    /// Takes what follows as a compressed stream.
    pub(super) fn begin(&mut self, compression: Compression, findings: &Findings) {
        self.stream = Decoder::new(compression, &findings.budget).map(|decoder| (compression, decoder));
    }

    pub(super) fn feed(&mut self, bytes: &[u8], findings: &mut Findings) {
        self.text.feed(bytes, findings);
        let mut joined = std::mem::take(&mut self.held);
        let mut rest = bytes;
        if !joined.is_empty() {
            joined.extend(bytes);
            rest = &joined;
        }
        // After a false start, the search goes on from the next byte, but only once over any byte.
        let mut retried_until = rest.len();
        while !rest.is_empty() && findings.may_decode() {
            let is_new = self.stream.is_none();
            if is_new {
                let Some((compression, data)) = self.find_stream(rest) else { return };
                self.begin(compression, findings);
                if !findings.spend(DECODER_COST_BYTES) {
                    return findings.stop_decoding();
                }
                rest = data;
            }
            let (used, is_corrupt) = match self.decode(rest, findings) {
                Outcome::WantsMore => return,
                Outcome::Ended { used } => (used, false),
                Outcome::Corrupt { used } => (used, true),
                Outcome::Stopped => {
                    findings.stop_decoding();
                    (rest.len(), false)
                }
            };
            let is_retried = is_corrupt && rest.len() <= retried_until;
            if is_retried {
                retried_until = rest.len() - used;
            }
            rest = &rest[if is_retried { 0 } else { used }.max(is_new.into()).min(rest.len())..];
            self.stream = None;
            self.inner.iter_mut().for_each(|inner| inner.end(findings));
        }
    }

    /// Separates what was fed from what follows, and frees the decoders.
    pub(super) fn end(&mut self, findings: &mut Findings) {
        self.text.feed(b"\n", findings);
        (self.stream, self.held) = (None, Vec::new());
        self.inner.iter_mut().for_each(|inner| inner.end(findings));
    }

    /// Searches the text that is waiting for more.
    pub(super) fn flush(&mut self, findings: &mut Findings) {
        self.inner.iter_mut().for_each(|inner| inner.flush(findings));
        self.text.flush(findings);
    }

    fn find_stream<'b>(&mut self, bytes: &'b [u8]) -> Option<(Compression, &'b [u8])> {
        for (at, _) in bytes.iter().enumerate().filter(|(_, byte)| matches!(byte, 0x1f | 0x78 | 0x28 | b'P')) {
            match header(&bytes[at..]) {
                Header::Found(compression, data) => return Some((compression, &bytes[at + data..])),
                Header::Incomplete => {
                    self.held = bytes[at..].to_vec();
                    break;
                }
                Header::None => {}
            }
        }
        None
    }

    fn decode(&mut self, bytes: &[u8], findings: &mut Findings) -> Outcome {
        let Self { text, stream: Some((compression, decoder)), inner, .. } = self else { return Outcome::Stopped };
        let steps = [&text.steps[..], &[*compression]].concat();
        let mut has_output = false;
        let outcome = decoder.feed(bytes, &mut |decoded| {
            has_output = true;
            if steps.len() <= MAX_DEPTH {
                let inner = inner.get_or_insert_default();
                inner.text.set_steps(&steps, findings);
                inner.feed(decoded, findings);
            }
            findings.spend(decoded.len())
        });
        // Only a stream that proves to be one counts, since any data has a few bytes that look like a header.
        if steps.len() > MAX_DEPTH && has_output && matches!(outcome, Outcome::Ended { .. }) {
            findings.note_unscanned("too_deep", bytes.len());
        }
        outcome
    }
}

fn header(bytes: &[u8]) -> Header {
    match bytes {
        [0x1f, 0x8b, 8, ..] => Header::Found(Compression::Gzip, 0),
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Header::Found(Compression::Zlib, 0),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Header::Found(Compression::Zstd, 0),
        [b'P', b'K', 3, 4, ..] if bytes.len() >= ZIP_HEADER_BYTES => {
            let field = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
            let name_bytes = usize::from(field(26)) + usize::from(field(28));
            match ZIP_HEADER_BYTES + name_bytes {
                _ if field(8) != ZIP_DEFLATED || name_bytes > MAX_ZIP_NAME_BYTES => Header::None,
                data if data < bytes.len() => Header::Found(Compression::Deflate, data),
                _ => Header::Incomplete,
            }
        }
        [b'P', b'K', 3, 4, ..] | [b'P'] | [b'P', b'K'] | [b'P', b'K', 3] => Header::Incomplete,
        [0x1f] | [0x1f, 0x8b] | [0x78] | [0x28] | [0x28, 0xb5] | [0x28, 0xb5, 0x2f] => Header::Incomplete,
        _ => Header::None,
    }
}
