//! Text for people: reading the files that they save, and printing untrusted text and numbers to their terminals.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Reads a file of at most `limit` bytes that a person wrote or saved, as [`decode`] does.
///
/// The error names the file. Its kind is [`io::ErrorKind::InvalidData`] if the bytes are not text.
pub fn read_user_file(path: &Path, limit: u64) -> io::Result<String> {
    let bytes = File::open(path)
        .and_then(|file| read_at_most(file, limit))
        .map_err(|cause| io::Error::new(cause.kind(), format!("cannot read {}: {cause}", path.display())))?;
    let not_text = || format!("{} is not text; save it as UTF-8", path.display());
    decode(&bytes).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, not_text()))
}

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark, and turns every line ending into `\n`.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads to the end, and fails if there are more than `limit` bytes.
pub fn read_at_most(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(io::Error::other(format!("it is over {limit} bytes"))) } else { Ok(bytes) }
}

/// Escapes every character that could move the cursor, start a line, or hide or reorder what is beside it.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unprintable(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// Whether [`printable`] escapes this character.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
        || matches!(c, '\u{e0000}'..='\u{e007f}')
}

/// `1 block`, `12,345 blocks`
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// `12,345`
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `48.2 MB`, in powers of 1000.
pub fn format_bytes(bytes: f64) -> String {
    let unit =
        ["TB", "GB", "MB", "kB"].into_iter().zip([1e12, 1e9, 1e6, 1e3]).find(|(_, size)| bytes.abs() >= size * 0.99995);
    unit.map_or_else(|| format!("{bytes:.0} B"), |(name, size)| format!("{:.1} {name}", bytes / size))
}

/// The text as one word of a POSIX shell command.
pub fn shell_quote(text: &str) -> Cow<'_, str> {
    let is_plain =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:@=+,".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")).into() }
}

/// A program's arguments as a POSIX shell command.
pub fn shell_join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| shell_quote(word.as_ref()).into_owned()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_overrides_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }
}
