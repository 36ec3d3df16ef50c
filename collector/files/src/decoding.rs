//! Turning a file's bytes into UTF-8 lines. Compression, line ends and whole-file documents are detected by content.

mod batches;
mod gemini_chat;
mod har;
mod otlp;
mod table;

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use tollbook_packets::capture::is_capture;

use tollbook_formats::framing::MAX_LINE_BYTES;
use tollbook_formats::value_origins::HAR_MEMBER;

pub(crate) type Bytes = Box<dyn Read + Send>;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const TAR: &str = "it is a tar archive; unpack it, and ingest its folder";
/// Files that hold logs in another form than lines of text: where their signature stands, the signature, and the way out.
const NOT_TEXT: [(usize, &[u8], &str); 5] = [
    (257, b"ustar\0", TAR),
    (257, b"ustar  \0", TAR),
    (0, b"LPKSHHRH", "it is a journal file; `journalctl --file FILE -o json` converts it"),
    (0, b"__CURSOR=", "it is in the journal's export format; use `journalctl -o json`"),
    (0, b"PAR1\x15", "it is Parquet; `duckdb -json -c \"FROM 'FILE'\"` converts it"),
];
/// Enough for any of those.
const SIGNATURE_BYTES: u64 = 265;
const SNIFFED_BYTES: u64 = 64 * 1024;
/// How much of a JSON document, without its white space, identifies its kind.
const OPENING_BYTES: usize = 32;

/// A converter from some other layout to lines.
trait Lines: Send {
    /// Appends more lines to `out`. False at the end of the input.
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool>;
}

/// The text, and whether it was compressed. The same bytes always give the same text.
pub fn decode(raw: Box<dyn Read + Send>) -> io::Result<(Box<dyn Read + Send>, bool)> {
    decode_or(raw, |_| Err(io::Error::other("it is a packet capture, which only `tollbook ingest` reads")))
}

/// As [`decode`], but a packet capture is only decompressed.
pub(crate) fn decode_any(raw: Bytes) -> io::Result<(Bytes, bool)> {
    decode_or(raw, Ok)
}

fn decode_or(raw: Bytes, if_capture: fn(Bytes) -> io::Result<Bytes>) -> io::Result<(Bytes, bool)> {
    let (start, raw) = peek(raw, 4)?;
    let (plain, compressed): (Bytes, bool) = match start[..] {
        _ if start.starts_with(&GZIP) => (gunzip(raw)?, true),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => (Box::new(zstd::Decoder::new(raw)?), true),
        [b'B', b'Z', b'h', b'1'..=b'9'] | [0xfd, b'7', b'z', b'X'] | [b'P', b'K', 3, 4] => {
            return Err(unsupported("it is compressed with neither gzip nor zstd; unpack it first"));
        }
        _ => (raw, false),
    };

    let (start, plain) = peek(plain, SIGNATURE_BYTES)?;
    if is_capture(&start) {
        return Ok((if_capture(plain)?, compressed));
    }
    let has_signature = |at: usize, signature| start.get(at..).is_some_and(|rest| rest.starts_with(signature));
    if let Some((.., cause)) = NOT_TEXT.iter().find(|(at, signature, _)| has_signature(*at, signature)) {
        return Err(unsupported(cause));
    }
    // A byte order mark selects the encoding. Without one, the bytes pass through unchanged.
    let text = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain));

    let (start, text) = peek(text, SNIFFED_BYTES)?;
    let bare_returns = !start.contains(&b'\n') && start.split_last().is_some_and(|(_, rest)| rest.contains(&b'\r'));
    let text = if bare_returns { Box::new(ReturnsAsNewlines(text)) } else { text };

    let opening: Vec<u8> =
        start.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(OPENING_BYTES).collect();
    let text = if har::Entries::recognises(&opening) {
        Converted::boxed(har::Entries::new(text))
    } else if otlp::Requests::recognises(&opening) {
        Converted::boxed(otlp::Requests::new(text, &start))
    } else if gemini_chat::Chat::recognises(&start) {
        Converted::boxed(gemini_chat::Chat(text))
    } else if batches::Documents::recognises(&opening, &start) {
        Converted::boxed(batches::Documents::new(text))
    } else if let Some(delimiter) = table::Rows::delimiter(&start) {
        Converted::boxed(table::Rows::new(text, delimiter))
    } else {
        text
    };
    Ok((text, compressed))
}

/// An error of the kind `Unsupported` says that the file is of another type, as opposed to damaged.
fn unsupported(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, cause)
}

/// Firehose can compress CloudWatch's batches, which are compressed already.
fn gunzip(packed: Bytes) -> io::Result<Bytes> {
    let (start, once) = peek(Box::new(MultiGzDecoder::new(packed)), 2)?;
    Ok(if start == GZIP { Box::new(MultiGzDecoder::new(once)) } else { once })
}

/// The first `len` bytes, and a reader that still starts at the beginning.
pub(crate) fn peek(mut reader: Bytes, len: u64) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    reader.by_ref().take(len).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(reader))))
}

/// The text with its line ends swapped: LF for CRLF, and CRLF for LF.
pub(crate) fn with_other_line_ends(text: Bytes) -> Bytes {
    Converted::boxed(OtherLineEnds(BufReader::new(text)))
}

/// Whether decoded text starts with the entries of a HAR.
pub(crate) fn is_har(start: &[u8]) -> bool {
    memchr::memmem::find(start, b"\"startedDateTime\"").is_some()
}

/// A HAR's entries without what the decoder has added to them from earlier replies.
pub(crate) fn without_har_members(text: Bytes) -> Bytes {
    Converted::boxed(WithoutHarMembers(BufReader::new(text)))
}

struct WithoutHarMembers(BufReader<Bytes>);

impl Lines for WithoutHarMembers {
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let read = self.0.by_ref().take(2 * MAX_LINE_BYTES as u64).read_until(b'\n', out)?;
        if let Some(at) = memchr::memmem::rfind(out, HAR_MEMBER.as_bytes()) {
            out.splice(at.., *b"}\n");
        }
        Ok(read > 0)
    }
}

struct OtherLineEnds(BufReader<Bytes>);

impl Lines for OtherLineEnds {
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let read = self.0.by_ref().take(2 * MAX_LINE_BYTES as u64).read_until(b'\n', out)?;
        match out[..] {
            [.., b'\r', b'\n'] => drop(out.remove(out.len() - 2)),
            [.., b'\n'] => out.insert(out.len() - 1, b'\r'),
            _ => {}
        }
        Ok(read > 0)
    }
}

struct ReturnsAsNewlines(Bytes);

impl Read for ReturnsAsNewlines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        buffer[..read].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(read)
    }
}

struct Converted<L> {
    lines: L,
    ready: Cursor<Vec<u8>>,
    /// The end or the error, returned once the lines before it have been read.
    end: Option<io::Result<()>>,
}

impl<L: Lines + 'static> Converted<L> {
    fn boxed(lines: L) -> Bytes {
        Box::new(Self { lines, ready: Cursor::default(), end: None })
    }
}

impl<L: Lines> Read for Converted<L> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64 {
            if let Some(end) = &mut self.end {
                return std::mem::replace(end, Ok(())).map(|()| 0);
            }
            self.ready.get_mut().clear();
            self.ready.set_position(0);
            self.end = match self.lines.write_more(self.ready.get_mut()) {
                Ok(true) => None,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => None,
                end => Some(end.map(drop)),
            };
        }
        self.ready.read(buffer)
    }
}
