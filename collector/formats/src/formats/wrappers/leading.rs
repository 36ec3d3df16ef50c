//! Text that a tool prints before each line, such as `squid-1  | `, `[pod/web/envoy] ` or `access.log:`.

use super::Unwrapped;
use crate::formats::written_time;

pub(super) const MAX_WORDS: usize = 8;
pub(super) const MAX_COLONS: usize = 6;
const MAX_TIME_BYTES: usize = 48;

/// A time counts as one word, and so does anything in brackets.
pub(super) fn after_words(line: &str, count: usize) -> Option<Unwrapped> {
    let (mut found, mut rest, mut previous) = (Unwrapped::default(), without_colour(line), "");
    for _ in 0..count {
        let (word, after) = rest.split_at(time_len(rest).or_else(|| word_len(rest))?);
        let word = word.split('\u{1b}').next().unwrap_or(word);
        found.time = written_time::find(word).map(|time| time.text.to_owned()).or(found.time);
        found.container = container(previous, word).map(str::to_owned).or(found.container);
        (rest, previous) = (without_colour(after), word);
    }
    (!rest.is_empty()).then(|| Unwrapped { text: rest.into(), ..found })
}

pub(super) fn after_colons(line: &str, count: usize) -> Option<Unwrapped> {
    let (name, rest) = line.split_at(line.match_indices(':').nth(count - 1)?.0 + 1);
    let is_name = !name.contains([' ', '\t', '"', '{']) && time_len(line).is_none();
    is_name.then(|| Unwrapped { text: rest.trim_start().into(), file: Some(name.into()), ..Unwrapped::default() })
}

/// Whether it is a line of the tool's own among those that it prints, as from `journalctl`, `tail` or Grafana.
pub(super) fn is_tool_note(line: &str) -> bool {
    let is_of_journal =
        |words| line.strip_prefix("-- ").is_some_and(|rest| rest.starts_with(words)) && line.ends_with(" --");
    ["Boot ", "Reboot ", "Logs begin ", "Journal begins ", "No entries "].into_iter().any(is_of_journal)
        || line == "--"
        || (line.starts_with("==> ") && line.ends_with(" <=="))
        || ["Attaching to ", "Common labels: ", "Line limit: ", "Total bytes processed: "]
            .iter()
            .any(|it| line.starts_with(it))
}

/// A quotation mark ends the search, since what follows may be a client's text.
fn word_len(text: &str) -> Option<usize> {
    match text.as_bytes() {
        [b'{' | b'[', b'"' | b'{', ..] => None,
        // Loki's labels.
        [b'{', ..] => Some(text.find("} ")? + 1),
        [b'[', ..] => Some(text.find(']')? + 1).filter(|len| !text[..*len].contains('"')),
        _ => text.find([' ', '\t']).filter(|len| !text[..*len].contains('"')),
    }
}

/// The length of the time that `text` starts with.
fn time_len(text: &str) -> Option<usize> {
    let time = written_time::find(&text[..text.floor_char_boundary(MAX_TIME_BYTES)])?;
    let len = time.before.len() + time.text.len();
    time.is_first().then(|| len + usize::from(text[len..].starts_with(':')))
}

/// As `docker compose logs`, `kubectl logs --prefix` and `logcli` name it.
fn container<'a>(previous: &'a str, word: &'a str) -> Option<&'a str> {
    match word {
        "|" => Some(previous).filter(|name| !name.is_empty()),
        _ if word.starts_with('{') => word.split_once("container=\"")?.1.split('"').next(),
        _ => word.strip_prefix("[pod/")?.strip_suffix(']'),
    }
}

/// Without leading white space and the terminal's colour codes.
fn without_colour(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let code =
            text.strip_prefix("\u{1b}[").map(|it| it.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';'));
        match code.and_then(|code| code.strip_prefix('m')) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}
