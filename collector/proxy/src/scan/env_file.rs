//! Recognising an env file that is uploaded as it is. The scanner knows only encoded ones, since plain assignments in a
//! log's line are a script.

use std::ops::Range;

use tollbook_schemas::SecretClass;
use tollbook_secrets::Scanner;

/// The first block of two or more lines such as `NAME=value` that gives a credential its value, also in a JSON string.
pub(super) fn find(scanner: &Scanner, text: &str) -> Option<Range<usize>> {
    // Each replacement keeps its length, and so the offsets.
    let line_breaks = [(r"\r\n", "\r\r\r\n"), (r"\n", "\r\n"), ("\":\"", "\":\n"), ("\": \"", "\": \n")];
    let unescaped = || line_breaks.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    find_in_lines(scanner, text).or_else(|| find_in_lines(scanner, &text.contains(r"\n").then(unescaped)?))
}

fn find_in_lines(scanner: &Scanner, text: &str) -> Option<Range<usize>> {
    let (mut block, mut assignments, mut start) = (0..0, 0, 0);
    for line in text.split_inclusive(['\n', '\0']).chain(["the end"]) {
        if is_assignment(line) {
            block = if assignments == 0 { start } else { block.start }..start + line.trim_end().len();
            assignments += 1;
        } else if !line.starts_with(['#', '\r', '\n']) && std::mem::take(&mut assignments) >= 2 {
            let lines = &text[block.clone()];
            // A script takes its credentials from elsewhere.
            let is_literal = |range: Range<usize>| !lines[range].contains(['$', '`']);
            if scanner.scan(lines, None).into_iter().any(|hit| hit.class == SecretClass::Named && is_literal(hit.range))
            {
                return Some(block);
            }
        }
        start += line.len();
    }
    None
}

fn is_assignment(line: &str) -> bool {
    let line = line.strip_prefix("export ").unwrap_or(line);
    let value = line.trim_start_matches(|it: char| it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_');
    value.len() < line.len() && value.starts_with('=')
}
