//! Recognising an env file, whose every value may be a credential.

use std::ops::Range;

use crate::decode::{ALPHABETS, is_printable};
use crate::named::{MAX_NAME_BYTES, Values, meaning_of};

/// The kind in an env file's marker.
pub const ENV_FILE: &str = "env_file";
/// What shells put before a name.
const KEYWORDS: [&str; 3] = ["export ", "declare -x ", "set "];
/// A longer piece contains whole lines, and is recognised as an env file by itself.
const MAX_PIECE_BYTES: usize = 512;

/// From the first variable's name to the last one's `=`, if `text` holds an env file. `/proc/PID/environ` is one too.
pub(crate) fn find(text: &[u8]) -> Option<Range<usize>> {
    memchr::memchr2(b'\n', 0, text)?;
    let (mut other_lines, mut assignments, mut in_capitals, mut names_credential) = (0, 0, 0, false);
    let (mut span, mut start): (Option<Range<usize>>, _) = (None, 0);
    for line in text.split(|byte| matches!(byte, b'\n' | 0)) {
        // The first and last lines still have whatever surrounds the file, such as other parameters.
        let name = if start == 0 { last_name_in(line) } else { name_at_start(line) };
        if let Some(name) = &name {
            let letters = &line[name.clone()];
            assignments += 1;
            // A Makefile or a program puts blanks around `=`.
            in_capitals += usize::from(is_in_capitals(letters) && line[name.end] == b'=');
            names_credential |= is_credential(letters);
            span = Some(span.map_or(start + name.start, |span| span.start)..start + name.end + 1);
        } else if start == 0 {
            other_lines += usize::from(!line.contains(&b'#') && line.trim_ascii().last().is_some_and(|it| *it != b'='));
        } else {
            other_lines += usize::from(line.first().is_some_and(|first| !b"#&\"' \t\r".contains(first)));
        }
        start += line.len() + 1;
    }
    span.filter(|_| (in_capitals >= 2 && other_lines * 4 <= assignments) || (assignments >= 2 && names_credential))
}

/// How many variables a piece cut from an encoded env file sets, wherever in a group of characters the cut fell.
pub(crate) fn variables_in_piece(piece: &[u8]) -> usize {
    let count = |text: &[u8]| {
        let has_value = |at: &usize| text.get(at + 1).is_some_and(|next| *next != b'=');
        memchr::memchr_iter(b'=', text)
            .filter(has_value)
            .filter(|at| is_in_capitals(&text[name_before(text, *at)]))
            .count()
    };
    let piece = &piece[..piece.len().min(MAX_PIECE_BYTES)];
    let characters = &piece[..piece.iter().rposition(|byte| *byte != b'=').map_or(0, |last| last + 1)];
    let alphabets = ALPHABETS.iter().filter(|alphabet| characters.iter().all(|it| alphabet.has(*it)));
    let alignments = alphabets.flat_map(|alphabet| (0..alphabet.group).map(move |skipped| (alphabet, skipped)));
    let texts = alignments.filter_map(|(alphabet, skipped)| {
        let decoded = alphabet.decode(characters.iter().skip(skipped).copied());
        decoded.map(|byte| is_printable(byte).then_some(byte)).collect::<Option<Vec<u8>>>()
    });
    texts.map(|text| count(&text)).chain(piece.contains(&b'\n').then(|| count(piece))).max().unwrap_or(0)
}

fn is_name_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn is_in_capitals(name: &[u8]) -> bool {
    name.len() >= 3 && name[0].is_ascii_uppercase() && !name.iter().any(u8::is_ascii_lowercase)
}

fn name_before(text: &[u8], end: usize) -> Range<usize> {
    end - text[..end].iter().rev().take_while(|byte| is_name_byte(byte)).count()..end
}

fn name_at_start(line: &[u8]) -> Option<Range<usize>> {
    // A form writes a space as a plus.
    let is_keyword = |keyword: &&&str| {
        line.len() >= keyword.len()
            && keyword.bytes().zip(line).all(|(own, byte)| own == *byte || (own, *byte) == (b' ', b'+'))
    };
    let start = KEYWORDS.iter().find(is_keyword).map_or(0, |keyword| keyword.len());
    let end = start + line[start..].iter().take_while(|byte| is_name_byte(byte)).count();
    let is_set = match &line[end..] {
        [b'=', ..] => end > start,
        [b' ' | b'+', b'=', ..] => is_in_capitals(&line[start..end]),
        _ => false,
    };
    is_set.then_some(start..end)
}

/// The last name in capitals, or failing that a credential's name in the last parameter.
fn last_name_in(line: &[u8]) -> Option<Range<usize>> {
    let is_spaced = |at: usize| at > 0 && matches!(line[at - 1], b' ' | b'+');
    let names = || memchr::memchr_iter(b'=', line).map(|at| name_before(line, at - usize::from(is_spaced(at))));
    let last_parameter = memchr::memrchr(b'&', line).unwrap_or(0);
    names()
        .rfind(|name| is_in_capitals(&line[name.clone()]))
        .or_else(|| names().rfind(|name| name.start >= last_parameter && is_credential(&line[name.clone()])))
}

fn is_credential(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_BYTES && meaning_of(name).is_some_and(|meaning| meaning.as_parameter == Values::All)
}

/// The whole value in `text` around the `lines` of a file that was found under escapes. Assignments on plain lines are a
/// script, which analysts must be able to read; its credentials are masked by their names.
pub(crate) fn escaped_value(text: &[u8], lines: Range<usize>) -> Option<Range<usize>> {
    let has = |line_end: &&str| memchr::memmem::find(&text[lines.clone()], line_end.as_bytes()).is_some();
    let has_plain_lines = ["\n", "\0", "\\n", "\\u000"].iter().any(has);
    (!has_plain_lines).then(|| whole_value(text, lines))
}

/// Widens a hit to the whole value, since comments and the last variable's value lie outside what [`find`] returns.
fn whole_value(text: &[u8], hit: Range<usize>) -> Range<usize> {
    let is_inside = |byte: &&u8| !matches!(byte, b'&' | b'"' | b'\\') && !byte.is_ascii_whitespace();
    let mut start = hit.start - text[..hit.start].iter().rev().take_while(is_inside).count();
    // Keep what names the value: a URL up to its `?`, and a parameter up to its `=`.
    let front = &text[start..hit.start];
    let front = &front[..front.iter().position(|byte| *byte == b'%').unwrap_or(front.len())];
    let after = |sign: u8| front.iter().rposition(|byte| *byte == sign).map(|at| at + 1);
    start += after(b'=').or_else(|| after(b'?')).or_else(|| after(b'/')).or_else(|| after(b'\'')).unwrap_or(0);
    let end = hit.end + text[hit.end..].iter().take_while(is_inside).count();
    start..end - usize::from(end > hit.end && text[end - 1] == b'\'')
}
