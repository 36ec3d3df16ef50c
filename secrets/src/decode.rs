//! The encodings that a secret may be hidden in, and their decoders.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

/// How many encodings may be nested.
pub const MAX_DEPTH: usize = 5;
/// Fewer bytes are text by chance too often.
const MIN_DECODED_BYTES: usize = 8;

/// One decoding step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Percent,
    /// The backslash escapes of a JSON string.
    Json,
    /// Removing the dots between a host name's labels.
    Labels,
    Base64,
    Base32,
    Hex,
    Gzip,
    Zlib,
}

/// An encoding in which each character is a fixed number of bits.
pub(crate) struct Alphabet {
    pub step: Step,
    pub bits: usize,
    /// How many characters make a whole number of bytes.
    pub group: usize,
    /// How many characters in a row must look like encoded text before they are worth decoding.
    window: usize,
    values: [u8; 256],
}

const NONE: u8 = u8::MAX;

/// Both base64 alphabets at once, and either case of the others. Decoders from crates refuse what is cut or mixed.
pub(crate) const ALPHABETS: [Alphabet; 3] = [
    Alphabet::new(Step::Hex, 4, 2, 24, [b"0123456789abcdef", b"0123456789ABCDEF"]),
    Alphabet::new(Step::Base32, 5, 8, 16, [b"abcdefghijklmnopqrstuvwxyz234567", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"]),
    Alphabet::new(
        Step::Base64,
        6,
        4,
        16,
        [
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        ],
    ),
];

/// Each alphabet has a lane of bits here. For each character, bit `n` of a lane says that the character could be
/// the `n`th of encoded ASCII: every byte's top bit that it carries is clear.
const FITS: [u64; 256] = {
    let mut fits = [0; 256];
    let (mut lane, mut first_bit) = (0, 0);
    while lane < ALPHABETS.len() {
        let alphabet = &ALPHABETS[lane];
        let mut case = 0;
        while case < 256 * alphabet.window {
            let (character, position) = (case % 256, case / 256);
            let value = alphabet.values[character];
            let top_bit = (8 - position * alphabet.bits % 8) % 8;
            if value != NONE && (top_bit >= alphabet.bits || (value >> (alphabet.bits - 1 - top_bit)) & 1 == 0) {
                fits[character] |= 1 << (first_bit + position);
            }
            case += 1;
        }
        first_bit += alphabet.window;
        lane += 1;
    }
    fits
};
const LANE_STARTS: u64 = 1 | 1 << 24 | 1 << 40;
const LANE_ENDS: [u64; 3] = [1 << 23, 1 << 39, 1 << 55];

impl Step {
    pub(crate) const ALL: [Self; 8] =
        [Self::Percent, Self::Json, Self::Labels, Self::Base64, Self::Base32, Self::Hex, Self::Gzip, Self::Zlib];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Percent => "percent",
            Self::Json => "json",
            Self::Labels => "labels",
            Self::Base64 => "base64",
            Self::Base32 => "base32",
            Self::Hex => "hex",
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
        }
    }

    /// Whether this encoding makes text unreadable.
    pub fn disguises(self) -> bool {
        !matches!(self, Self::Percent | Self::Json | Self::Labels)
    }
}

impl Alphabet {
    const fn new(step: Step, bits: usize, group: usize, window: usize, spellings: [&[u8]; 2]) -> Self {
        let (mut values, mut value) = ([NONE; 256], 0);
        while value < spellings[0].len() {
            values[spellings[0][value] as usize] = value as u8;
            values[spellings[1][value] as usize] = value as u8;
            value += 1;
        }
        Self { step, bits, group, window, values }
    }

    pub(crate) fn has(&self, character: u8) -> bool {
        self.values[usize::from(character)] != NONE
    }

    /// The positions of this alphabet's characters in the run around `at`. Tools wrap their output, so a run crosses lines.
    pub(crate) fn run_around(&self, text: &[u8], at: usize) -> Vec<usize> {
        let inside = |character: &&u8| self.has(**character) || matches!(character, b'\n' | b'\r');
        let start = at - text[..at].iter().rev().take_while(inside).count();
        let end = at + text[at..].iter().take_while(inside).count();
        (start..end).filter(|at| self.has(text[*at])).collect()
    }

    /// Bits left over at the end are dropped.
    pub(crate) fn decode(&self, characters: impl Iterator<Item = u8>) -> impl Iterator<Item = u8> {
        let (mut held, mut count) = (0u32, 0);
        characters.filter_map(move |character| {
            held = held << self.bits | u32::from(self.values[usize::from(character)]);
            count += self.bits;
            (count >= 8).then(|| {
                count -= 8;
                (held >> count) as u8
            })
        })
    }

    /// The characters that hold these decoded bytes.
    pub(crate) fn characters_of(&self, bytes: &Range<usize>) -> Range<usize> {
        bytes.start * 8 / self.bits..(bytes.end * 8).div_ceil(self.bits)
    }
}

/// Calls `found` with an alphabet's index and a position at which a group of encoded text or a compressed stream may start.
///
/// Every alphabet and alignment is tried in one pass by shift-and, which is what keeps ordinary URLs cheap.
pub(crate) fn find_encoded(text: &[u8], mut found: impl FnMut(usize, usize)) {
    if text.len() < 16 {
        return;
    }
    let (mut state, mut in_word) = (0u64, false);
    for (at, &character) in text.iter().enumerate() {
        state = (state << 1 | LANE_STARTS) & FITS[usize::from(character)];
        if state & (LANE_ENDS[0] | LANE_ENDS[1] | LANE_ENDS[2]) != 0 {
            for lane in (0..ALPHABETS.len()).filter(|lane| state & LANE_ENDS[*lane] != 0) {
                found(lane, at + 1 - ALPHABETS[lane].window);
            }
        }
        if !in_word || character == b'H' {
            // The first character of gzip's and zlib's headers in each alphabet.
            let lane = match character {
                b'1' | b'7' => Some(0),
                b'D' | b'd' | b'P' | b'p' => Some(1),
                b'H' | b'e' => Some(2),
                _ => None,
            };
            if let Some(lane) = lane.filter(|lane| starts_compressed(&ALPHABETS[*lane], &text[at..])) {
                found(lane, at);
            }
        }
        in_word = character.is_ascii_alphanumeric();
    }
}

fn starts_compressed(alphabet: &Alphabet, text: &[u8]) -> bool {
    let Some(start) = text.get(..20).filter(|start| start.iter().all(|character| alphabet.has(*character))) else {
        return false;
    };
    let mut bytes = alphabet.decode(start.iter().copied());
    compression_of(&[(); 3].map(|()| bytes.next().unwrap_or_default())).is_some()
}

pub(crate) fn compression_of(bytes: &[u8]) -> Option<Step> {
    match bytes {
        [0x1f, 0x8b, 8, ..] => Some(Step::Gzip),
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, _, ..] => Some(Step::Zlib),
        _ => None,
    }
}

/// Gives up to `limit` bytes and one more, and how much input that took. A stream that is cut gives what it has.
pub(crate) fn inflate(step: Step, bytes: &[u8], limit: usize) -> (Vec<u8>, usize) {
    let (mut out, mut rest, limit) = (Vec::new(), bytes, limit as u64 + 1);
    let _cut_or_corrupt = match step {
        Step::Gzip => flate2::bufread::GzDecoder::new(&mut rest).take(limit).read_to_end(&mut out),
        _ => flate2::bufread::ZlibDecoder::new(&mut rest).take(limit).read_to_end(&mut out),
    };
    (out, bytes.len() - rest.len())
}

/// Undoes one round of `step`, which is `Percent`, `Json` or `Labels`. `emit` gets each byte and where it came from.
pub(crate) fn unescape(step: Step, text: &[u8], mut emit: impl FnMut(u8, Range<usize>)) {
    let hex = |digits: &[u8]| {
        ALPHABETS[0].decode(digits.iter().copied()).next().filter(|_| digits.iter().all(u8::is_ascii_hexdigit))
    };
    let mut at = 0;
    while at < text.len() {
        let escape = match (step, &text[at..]) {
            (Step::Percent, [b'%', high, low, ..]) => hex(&[*high, *low]).map(|byte| (byte, 3)),
            (Step::Json, [b'\\', b'u', b'0', b'0', high, low, ..]) => hex(&[*high, *low]).map(|byte| (byte, 6)),
            (Step::Json, [b'\\', byte @ (b'"' | b'\\' | b'/'), ..]) => Some((*byte, 2)),
            (Step::Json, [b'\\', b'n', ..]) => Some((b'\n', 2)),
            (Step::Json, [b'\\', b'r', ..]) => Some((b'\r', 2)),
            (Step::Json, [b'\\', b't', ..]) => Some((b'\t', 2)),
            _ => None,
        };
        let (byte, len) = escape.unwrap_or((text[at], 1));
        if !(step == Step::Labels && byte == b'.') {
            emit(byte, at..at + len);
        }
        at += len;
    }
}

/// The text without one round of escapes, if it has any.
pub(crate) fn unescaped(step: Step, text: &[u8]) -> Option<Vec<u8>> {
    let sign = match step {
        Step::Percent => b'%',
        Step::Json => b'\\',
        _ => b'.',
    };
    memchr::memchr(sign, text)?;
    let mut plain = Vec::with_capacity(text.len());
    unescape(step, text, |byte, _| plain.push(byte));
    (plain.len() < text.len()).then_some(plain)
}

/// How many bytes a text may decode to. It keeps the work proportional to the length, however the text is nested.
pub(crate) fn budget_for(len: usize) -> usize {
    4096 + 64 * len
}

/// One round of percent-decoding. What is not an escape stays as it is.
pub fn percent_decode(text: &[u8]) -> Cow<'_, [u8]> {
    unescaped(Step::Percent, text).map_or(Cow::Borrowed(text), Cow::Owned)
}

/// As [`percent_decode`], for text.
pub fn percent_decoded(text: &str) -> Cow<'_, str> {
    match percent_decode(text.as_bytes()) {
        Cow::Borrowed(_) => text.into(),
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    }
}

/// Decodes a whole value for as long as that reveals text, and gives the result with the steps taken.
/// The result is at most 64 times the size of `text`, and 4 KiB more.
pub fn decode_layers(text: &[u8]) -> (Vec<u8>, Vec<Step>) {
    let limit = budget_for(text.len());
    let (mut current, mut steps) = (text.to_vec(), Vec::new());
    while steps.len() < MAX_DEPTH
        && let Some((step, next)) = peel_once(&current, limit)
    {
        steps.push(step);
        current = next;
    }
    (current, steps)
}

fn peel_once(text: &[u8], limit: usize) -> Option<(Step, Vec<u8>)> {
    if let Some(step) = compression_of(text) {
        let (mut inflated, _) = inflate(step, text, limit);
        inflated.truncate(limit);
        if !inflated.is_empty() {
            return Some((step, inflated));
        }
    }
    if let Some(plain) = unescaped(Step::Percent, text).filter(|_| text.iter().all(u8::is_ascii_graphic)) {
        return Some((Step::Percent, plain));
    }
    let characters = || text.iter().copied().filter(|character| !matches!(character, b'=' | b'\n' | b'\r'));
    let is_revealing = |bytes: &[u8]| is_text(bytes) || compression_of(bytes).is_some();
    ALPHABETS.iter().find_map(|alphabet| {
        // The first bytes rule out nearly all random text, which is then not decoded.
        let mut bytes = alphabet.decode(characters());
        let mut start = [0; MIN_DECODED_BYTES];
        start.iter_mut().try_for_each(|byte| bytes.next().map(|next| *byte = next))?;
        (is_revealing(&start) && characters().all(|character| alphabet.has(character))).then_some(())?;
        let decoded: Vec<u8> = start.into_iter().chain(bytes).collect();
        is_revealing(&decoded).then_some((alphabet.step, decoded))
    })
}

pub(crate) fn is_printable(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\n' | b'\r' | b'\t')
}

/// Widens `range` to the nearest control characters other than NUL.
pub(crate) fn text_around(bytes: &[u8], range: Range<usize>) -> Range<usize> {
    let in_text = |byte: &&u8| is_printable(**byte) || !byte.is_ascii() || **byte == 0;
    let start = range.start - bytes[..range.start].iter().rev().take_while(in_text).count();
    start..range.end + bytes[range.end..].iter().take_while(in_text).count()
}

/// UTF-8 with no control characters, perhaps cut in the middle of its last one.
fn is_text(bytes: &[u8]) -> bool {
    std::str::from_utf8(bytes).map_or_else(|error| error.error_len().is_none(), |_| true)
        && bytes.iter().all(|byte| is_printable(*byte) || !byte.is_ascii())
}
