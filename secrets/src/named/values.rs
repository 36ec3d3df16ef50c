//! Where a value ends, in a URL, a command line, a header or JSON.

use std::ops::Range;

use super::names::is_name_byte;

/// Words that stand between a header's name and its credential.
const SCHEMES: [&str; 14] = [
    "bearer",
    "basic",
    "token",
    "apikey",
    "api-key",
    "key",
    "bot",
    "digest",
    "negotiate",
    "ntlm",
    "oauth",
    "ssws",
    "sharedkey",
    "aws4-hmac-sha256",
];

fn is_scheme(word: &[u8]) -> bool {
    SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme.as_bytes()))
}

pub(super) fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// The position of the first byte from `at` on that is no blank. A form writes a blank as `+`.
pub(super) fn after_blanks(text: &[u8], at: usize, blanks: &[u8]) -> usize {
    at + text[at..].iter().take_while(|byte| blanks.contains(byte)).count()
}

pub(super) fn until(text: &[u8], at: usize, ends: &[u8]) -> Range<usize> {
    at..at + text[at..].iter().take_while(|byte| !ends.contains(byte)).count()
}

/// What is inside the quotes that open at `at`, or else the word there.
pub(super) fn quoted_or_word(text: &[u8], at: usize) -> Range<usize> {
    match text.get(at) {
        Some(quote) if is_quote(*quote) => quoted(text, at).unwrap_or_else(|| word(text, at + 1, b"")),
        _ => word(text, at, b""),
    }
}

/// What is inside the quotes that open at `at`, if they close.
pub(super) fn quoted(text: &[u8], at: usize) -> Option<Range<usize>> {
    let (quote, mut end) = (text[at], at + 1);
    loop {
        match &text[end.min(text.len())..] {
            [] => return None,
            [b'\\', ..] if quote == b'"' => end += 2,
            [b'\'', b'\\', b'\'', b'\'', ..] if quote == b'\'' => end += 4,
            [byte, ..] if *byte == quote => return Some(at + 1..end),
            _ => end += 1,
        }
    }
}

/// An unquoted value, up to a blank or any of `ends`. Some sources join a program's arguments without their quotes, so
/// punctuation is part of the value unless something else plainly starts there.
pub(super) fn word(text: &[u8], at: usize, ends: &[u8]) -> Range<usize> {
    let is_boundary = |rest: &[u8]| rest.first().is_none_or(|next| b" \t\r\n\0,:;)}]&|\"'\\".contains(next));
    let starts_parameter = |rest: &[u8]| {
        let name = rest.iter().take(64).take_while(|byte| is_name_byte(**byte)).count();
        name > 0 && rest.get(name) == Some(&b'=')
    };
    let mut end = at;
    loop {
        end += match &text[end..] {
            [] | [b' ' | b'\t' | b'\r' | b'\n' | 0, ..] | [b'&', b'&', ..] | [b'\\', b'"' | b'n' | b'r' | b't', ..] => {
                break;
            }
            [byte, ..] if ends.contains(byte) => break,
            [b'"' | b'\'' | b';' | b',' | b'|', rest @ ..] if is_boundary(rest) => break,
            [b'&' | b';' | b',', rest @ ..] if starts_parameter(rest) => break,
            [b'\\', _, ..] => 2,
            _ => 1,
        };
    }
    at..end
}

/// A header's credential: the word after its scheme, if it has one.
pub(super) fn header(text: &[u8], at: usize) -> Range<usize> {
    let first = quoted_or_word(text, at);
    if is_scheme(&text[first.clone()]) { word(text, after_blanks(text, first.end, b" "), b"") } else { first }
}

/// `value` without the scheme that it starts with.
pub(super) fn without_scheme(text: &[u8], value: Range<usize>) -> Range<usize> {
    let first = until(&text[..value.end.min(value.start + 20)], value.start, b" ");
    if is_scheme(&text[first.clone()]) { after_blanks(&text[..value.end], first.end, b" ")..value.end } else { value }
}

/// Where the line ends, also if JSON has escaped its end.
pub(super) fn line_end(text: &[u8], at: usize) -> usize {
    let ends = |at: &usize| matches!(text[*at..], [b'\r' | b'\n', ..] | [b'\\', b'r' | b'n', ..]);
    (at..text.len()).find(ends).unwrap_or(text.len())
}

/// A value on a line of its own: up to the line's end, or after `|` or `>` the indented lines below.
pub(super) fn yaml(text: &[u8], at: usize) -> Range<usize> {
    let line = at..line_end(text, at);
    match &text[line.clone()] {
        [b'|' | b'>'] | [b'|' | b'>', b'-' | b'+'] => {
            let start = after_blanks(text, line.end, b"\r\n ");
            let indent = text[..start].iter().rev().take_while(|byte| **byte == b' ').count().max(1);
            let mut end = until(text, start, b"\n").end;
            while end < text.len() && after_blanks(text, end + 1, b" ") - (end + 1) >= indent {
                end = until(text, end + 1, b"\n").end;
            }
            start..end
        }
        [b'"' | b'\'', ..] => header(text, at),
        // One line by itself may be a message.
        _ if line.end == text.len() && !text[at.saturating_sub(256)..at].contains(&b'\n') => header(text, at),
        _ => without_scheme(text, line),
    }
}

/// Where the quote is in `str = '…'`, which follows a name and a colon in typed languages.
pub(super) fn after_type(text: &[u8], at: usize) -> Option<usize> {
    let end = at + text[at..].iter().take(16).take_while(|byte| byte.is_ascii_alphabetic()).count();
    (text[end..].starts_with(b" = ") && text.get(end + 3).copied().is_some_and(is_quote)).then_some(end + 3)
}

/// All of `a=1; b=2`, quoted or not.
pub(super) fn cookies(text: &[u8], at: usize) -> Range<usize> {
    let mut all = quoted_or_word(text, at);
    loop {
        // A cookie's own value may be in quotes.
        let closing = usize::from(text[all.end..].starts_with(b"\";") && text[all.clone()].contains(&b'"'));
        let next = match &text[all.end + closing..] {
            [b';', ..] => word(text, after_blanks(text, all.end + closing + 1, b" "), b""),
            _ => return all,
        };
        if !text[next.clone()].contains(&b'=') {
            return all;
        }
        all.end = next.end;
    }
}

/// Calls `found` with each string that is a value in the JSON array or object at `at`, and gives where that ends.
/// Unless it `may_nest`, it stops at the first array or object inside.
pub(super) fn strings_in(text: &[u8], at: usize, may_nest: bool, mut found: impl FnMut(Range<usize>)) -> usize {
    let (mut depth, mut end) = (1, at + 1);
    while depth > 0 && end < text.len() {
        match text[end] {
            b'[' | b'{' if !may_nest => break,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' | b'\'' => {
                let Some(inside) = quoted(text, end) else { break };
                end = inside.end;
                if text.get(after_blanks(text, end + 1, b" ")) != Some(&b':') {
                    found(inside);
                }
            }
            _ => {}
        }
        end += 1;
    }
    end
}
