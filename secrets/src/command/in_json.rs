//! Finding command lines among the strings of a JSON record. It is not parsed, since it may be malformed or cut short.

use super::agents::is_agent;
use super::shell;
use super::unquoted::{MAX_DEPTH, Omissions, Unquoted};

/// How the keys of command lines end, in lower case.
const COMMAND_KEYS: [&str; 8] = ["command", "cmd", "cmdline", "_line", "arguments", "args", "argv", "script"];

pub(super) fn parse(record: &Unquoted, depth: usize, omissions: &mut Omissions) {
    let (mut at, mut key, mut values, mut follows_agent) = (0, String::new(), Vec::new(), false);
    loop {
        let string = next_string(record, &mut at);
        let is_key = record.bytes[at..].trim_ascii_start().starts_with(b":");
        let next_key = match string {
            Some(value) if !is_key => {
                values.push(value);
                continue;
            }
            next_key => next_key,
        };
        let is_command = COMMAND_KEYS.iter().any(|ending| key.ends_with(ending));
        match &values[..] {
            [value] if value.bytes.starts_with(b"{\"") && depth < MAX_DEPTH => parse(value, depth + 1, omissions),
            // Tetragon names the program apart from its arguments.
            [value] if key == "binary" => follows_agent = is_agent(value.as_str()),
            [value] if key == "arguments" && follows_agent => omissions.add_whole(value),
            [value] if is_command => shell::parse(value, depth, omissions, &mut |_| {}),
            words if is_command => _ = shell::parse_words(words, depth, omissions, &mut |_| {}),
            _ => {}
        }
        for value in values.drain(..) {
            omissions.add_patches(&value);
            omissions.add_likely_documents(&value, is_command || next_key.is_none());
        }
        let Some(next_key) = next_key else { return };
        key = next_key.as_str().to_ascii_lowercase();
    }
}

/// Decodes the next string from `at` on, and moves `at` past it.
fn next_string(record: &Unquoted, at: &mut usize) -> Option<Unquoted> {
    *at += memchr::memchr(b'"', &record.bytes[*at..])? + 1;
    let mut string = Unquoted::default();
    loop {
        let (byte, length) = match &record.bytes[*at..] {
            [] => return Some(string),
            [b'"', ..] => {
                *at += 1;
                return Some(string);
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'u', digits @ ..] if digits.get(..4).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit)) => {
                let code = str::from_utf8(&digits[..4]).ok().and_then(|it| u8::from_str_radix(it, 16).ok());
                (code.filter(u8::is_ascii).unwrap_or(b'?'), 6)
            }
            [b'\\', byte, ..] => (*byte, 2),
            [byte, ..] => (*byte, 1),
        };
        string.push(byte, record, *at..*at + length);
        *at += length;
    }
}
