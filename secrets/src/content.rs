//! Classifying a value, and estimating how much data it carries. Values are measured before they are masked, and again
//! by the detections once their pieces are joined.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::Write;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use regex::Regex;

use crate::decode::{Step, percent_decoded};

/// A shorter value is not counted as data.
pub const MIN_DATA_CHARS: usize = 8;
/// A person or a program seldom types one value this long.
pub const LONG_VALUE: usize = 500;
/// Shorter text is too little to compress, so its estimate comes from its alphabet alone.
const MIN_COMPRESSED_BYTES: usize = 192;
/// Identifiers repeat their structure, and so compress to less than this share of their length. Hex is 0.55.
const DENSE: f64 = 0.5;
/// The weight of identifiers, and of typed text such as searches, in the estimate.
const NAMES_WEIGHT: f64 = 0.25;
/// A shorter value is too often a word or an id.
pub(crate) const MIN_RANDOM_CHARS: usize = 16;

/// What kind of text a value is, from the least sensitive to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextKind {
    Prose,
    SourceCode,
    EnvFile,
    PrivateKey,
}

/// The kind of a value, and how much data it carries.
pub struct Measurement {
    /// An estimate of the data that it carries.
    pub bytes: f64,
    pub reads_like: Option<TextKind>,
    /// Whether it was sent in an encoding that hides its text.
    pub is_disguised: bool,
    pub is_binary: bool,
    pub text: String,
}

/// Decoded bytes, read as text.
struct Decoded<'t> {
    text: Cow<'t, str>,
    characters: usize,
    lines: usize,
    unreadable: usize,
    reads_like: Option<TextKind>,
}

impl TextKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Prose => "text",
            Self::SourceCode => "source code",
            Self::EnvFile => "env file",
            Self::PrivateKey => "private key",
        }
    }
}

impl<'t> Decoded<'t> {
    fn new(bytes: &'t [u8]) -> Self {
        let mut text = String::from_utf8_lossy(bytes);
        let [mut characters, mut lines, mut spaces, mut pluses, mut letters, mut unreadable] = [0; 6];
        for c in text.chars() {
            characters += 1;
            lines += usize::from(c == '\n');
            spaces += usize::from(c.is_whitespace());
            pluses += usize::from(c == '+');
            letters += usize::from(c.is_alphabetic());
            unreadable += usize::from(c == '\u{fffd}' || (c.is_control() && !c.is_whitespace()));
        }
        // A form writes a space as a plus, and base64 has far fewer than running text does.
        if pluses * 16 > characters {
            text = text.replace('+', " ").into();
            spaces += pluses;
        }
        let is_text = (spaces * 40 >= characters || lines >= 2)
            && letters * 4 >= characters
            && unreadable * 20 <= characters
            && characters > 0;
        let has_two = |line: &Option<Regex>| line.as_ref().is_some_and(|line| line.find_iter(&text).nth(1).is_some());
        let reads_like = match () {
            () if spaces > 0 && text.contains("PRIVATE KEY") => Some(TextKind::PrivateKey),
            () if !is_text => None,
            () if has_two(&ENV_LINE) => Some(TextKind::EnvFile),
            () if lines >= 2 && has_two(&CODE_LINE) => Some(TextKind::SourceCode),
            () => Some(TextKind::Prose),
        };
        Self { text, characters, lines, unreadable, reads_like }
    }
}

/// The `reads_like` of [`read`], without the cost of measuring.
pub fn kind_of(text: &[u8]) -> Option<TextKind> {
    // Random bytes and unbroken encodings, which are most of what comes here, need not be read as characters.
    let count = |test: fn(u8) -> bool| text.iter().filter(|byte| test(**byte)).count();
    let is_binary = || count(|byte| byte < b' ' && !(b'\t'..=b'\r').contains(&byte)) * 20 > text.len();
    let is_unbroken = || count(|byte| !byte.is_ascii_graphic()) == 0 && count(|byte| byte == b'+') * 16 <= text.len();
    if (is_binary() || is_unbroken()) && memchr::memmem::find(text, b"PRIVATE").is_none() {
        return None;
    }
    Decoded::new(text).reads_like
}

/// Measures decoded text. `is_cut` says that it looks like a piece of something longer, rather than typed by hand.
pub fn read(text: &[u8], steps: &[Step], is_cut: bool) -> Measurement {
    let disguised = steps.iter().any(|step| step.disguises());
    let Decoded { text, characters, lines, unreadable, reads_like } = Decoded::new(text);
    let information = || information(text.as_bytes());
    let is_binary = unreadable * 5 > characters;
    // Text counts at its full length, unless it only repeats a few words.
    let bytes = match reads_like {
        Some(_) if disguised || lines >= 3 => (text.len() as f64).min(8.0 * information()),
        Some(_) if is_cut => (text.len() as f64).min(2.0 * information()),
        Some(_) => information() * NAMES_WEIGHT,
        // Compressed text or JSON with no spaces, or bytes that were sent percent-encoded.
        None if disguised || is_binary => information().min(characters as f64),
        None => 0.0,
    };
    Measurement { bytes, reads_like, is_disguised: disguised, is_binary, text: text.into_owned() }
}

/// Estimates the bytes of data in values that cannot be decoded, such as random, encrypted or shuffled data. Also
/// returns whether they are dense, that is, hardly compressible.
pub fn undecoded_bytes(values: &[&str]) -> (f64, bool) {
    let plain: Vec<_> = values.iter().map(|value| percent_decoded(value)).collect();
    let joined = plain.concat();
    let opaque: usize = plain.iter().filter(|value| is_opaque(value)).map(|value| value.len()).sum();
    let information = information(joined.as_bytes());
    let is_dense = opaque * 2 >= joined.len() && information >= DENSE * joined.len() as f64;
    // The compressor's own overhead must not count as data.
    let capacity = joined.len() as f64 * if joined.bytes().all(|byte| byte.is_ascii_hexdigit()) { 0.5 } else { 0.75 };
    (if is_dense { information.min(capacity) } else { information * NAMES_WEIGHT }, is_dense)
}

/// Its size in bytes when compressed.
fn information(bytes: &[u8]) -> f64 {
    if bytes.len() < MIN_COMPRESSED_BYTES {
        return bytes.len() as f64 * if bytes.iter().all(u8::is_ascii_hexdigit) { 0.5 } else { 0.7 };
    }
    thread_local! {
        /// Making an encoder costs more than compressing a short value.
        static ENCODER: RefCell<DeflateEncoder<Vec<u8>>> = DeflateEncoder::new(Vec::new(), Compression::default()).into();
    }
    let compressed =
        ENCODER.with_borrow_mut(|encoder| encoder.write_all(bytes).and_then(|()| encoder.reset(Vec::new())));
    compressed.map_or(bytes.len(), |compressed| compressed.len()) as f64
}

/// The text without UUIDs, dates and times, which ordinary requests are full of.
pub fn without_ids_and_times(text: &str) -> Cow<'_, str> {
    static STRUCTURED: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let uuid = r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}";
        let time = r"(?:19|20)[0-9]{2}-[01][0-9]-[0-3][0-9](?:(?:T|%20|\+)(?:[0-9:.]|%3A){5,24}(?:Z|(?:%2B|[+-])(?:[0-9:]|%3A){2,5})?)?";
        Regex::new(&format!("(?i-u){uuid}|{time}")).ok()
    });
    let structured = STRUCTURED.as_ref().filter(|_| has_two_hyphens(text));
    structured.map_or(text.into(), |structured| structured.replace_all(text, ""))
}

/// Whether it is a count, a version, or a time in seconds or milliseconds.
pub fn is_number(text: &str) -> bool {
    text.len() <= 13 && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn has_two_hyphens(text: &str) -> bool {
    text.bytes().filter(|byte| *byte == b'-').nth(1).is_some()
}

/// Whether it is encoded data or running text, rather than a name.
pub fn is_payload(text: &str) -> bool {
    if !text.contains(['%', '+', ' ']) {
        return is_opaque(text);
    }
    let plain = percent_decoded(text);
    is_opaque(&plain)
        || plain.contains([' ', '\n', '+'])
        || plain.chars().filter(|c| c.is_control() || *c == '\u{fffd}').count() * 4 > plain.chars().count()
}

/// Whether it looks like an encoding of bytes. Names have separators and vowels, and seldom switch between letters and digits.
fn is_opaque(text: &str) -> bool {
    // A counter or an extension beside the data does not make it a name.
    let longest = text.split(['.', ':', ',', ';']).max_by_key(|part| part.len()).unwrap_or_default();
    let bytes = longest.trim_end_matches('=').as_bytes();
    if bytes.len() < MIN_DATA_CHARS || longest.len() * 2 < text.len().min(64) {
        return false;
    }
    // Free of branches, since this runs on every value of every URL and its answers cannot be predicted.
    fn count(bytes: &[u8], test: impl Fn(u8) -> bool) -> usize {
        bytes.iter().map(|byte| usize::from(test(*byte))).sum()
    }
    let is_letter = |byte: u8| (byte | 0x20).wrapping_sub(b'a') < 26;
    let (letters, digits) = (count(bytes, is_letter), count(bytes, |byte| byte.is_ascii_digit()));
    let separators = bytes.len() - letters - digits;
    if separators * 5 > bytes.len()
        || letters == 0
        || separators != count(bytes, |byte| matches!(byte, b'+' | b'/' | b'-' | b'_' | b'='))
    {
        return false;
    }
    let is_switch = |(first, second): (&u8, &u8)| {
        (first.is_ascii_lowercase() & second.is_ascii_uppercase())
            | (first.is_ascii_digit() & is_letter(*second))
            | (is_letter(*first) & second.is_ascii_digit())
    };
    let switches: usize = bytes.iter().zip(&bytes[1..]).map(|pair| usize::from(is_switch(pair))).sum();
    let vowels = || count(bytes, |byte| matches!(byte | 0x20, b'a' | b'e' | b'i' | b'o' | b'u'));
    switches * 4 >= bytes.len()
        || (separators == 0
            && (vowels() * 4 <= letters || count(bytes, |byte| byte.is_ascii_hexdigit()) == bytes.len()))
}

/// Whether it could be a generated credential, and not a name, a path or a word.
pub(crate) fn looks_random(text: &str) -> bool {
    let is_mixed = |run: &str| {
        run.len() >= MIN_RANDOM_CHARS && run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic)
    };
    let is_file_path = text.contains('/') && text.contains('.');
    text.len() >= MIN_RANDOM_CHARS
        && !is_file_path
        && (is_opaque(text)
            || (text.len() == 36 && without_ids_and_times(text).is_empty())
            || (!text.contains('.') && text.split(['-', '_', '/', '+', '=']).any(is_mixed)))
}

static ENV_LINE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?m)^(?:export )?[A-Z][A-Z0-9_]{2,}=").ok());
static CODE_LINE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?m)^\s*(?:import|from|def|class|fn|pub|func|function|const|let|return|package|use|#include) |[;{}]$")
        .ok()
});

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_kind_alone_is_that_of_a_full_reading(text in r"(ab|cd|[+ \n\x0b\x01é]|PRIVATE[ +]KEY|(wxyz){6}){0,12}") {
            prop_assert_eq!(kind_of(text.as_bytes()), read(text.as_bytes(), &[], false).reads_like);
        }
    }
}
