//! Splitting text into lines, and rejoining those that a container runtime wrapped or split.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

/// A longer line is recorded as unparsed, and cut short.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// The limit for agents' own records, which hold whole files and images.
pub(crate) const MAX_AGENT_LINE_BYTES: usize = 32 << 20;
/// Docker splits a line at this many bytes.
const DOCKER_PIECE_BYTES: usize = 16 * 1024;
const STREAMS: [&str; 2] = ["stdout", "stderr"];
const TOO_LONG: &str = "the line is over 1 MiB";
const FAR_TOO_LONG: &str = "the line is over 32 MiB";
const UNFINISHED: &str = "the container runtime split this line, and its end is missing";

/// A line as its program wrote it. If a container runtime carried it, it has CRI's prefix.
pub struct Record<'a> {
    /// Its index among all the lines of the text.
    pub index: u64,
    pub text: Cow<'a, str>,
    /// Why it cannot be read in any format.
    pub flaw: Option<&'static str>,
}

/// What one line of a container's log holds.
struct Piece<'a> {
    time: &'a [u8],
    stream: usize,
    is_last: bool,
    /// Whether a log shipper has added the container to Docker's members.
    names_container: bool,
    text: Cow<'a, [u8]>,
}

/// The lines that are not blank, trimmed, each with its index among all the lines.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    (0..).zip(split(text).map(trim)).filter(|(_, line)| !line.is_empty())
}

pub fn records(text: &[u8]) -> impl Iterator<Item = Record<'_>> {
    // The pieces of the two streams can be interleaved.
    let (mut lines, mut open) = ((0..).zip(split(text)), [None::<(u64, Vec<u8>)>, None]);
    std::iter::from_fn(move || {
        for (index, untrimmed) in lines.by_ref() {
            let line = trim(untrimmed);
            let Some(piece) = Piece::from_cri(untrimmed).or_else(|| Piece::from_docker(line)) else {
                if line.is_empty() {
                    continue;
                }
                return Some(Record::new(index, line));
            };
            if piece.is_last && open[piece.stream].is_none() && piece.text.trim_ascii().is_empty() {
                continue;
            }
            // That makes it a wrapper, whose container is kept.
            if piece.is_last && open[piece.stream].is_none() && piece.names_container {
                return Some(Record::new(index, line));
            }
            let prefix = || (index, [piece.time, b" ", STREAMS[piece.stream].as_bytes(), b" F "].concat());
            let (_, joined) = open[piece.stream].get_or_insert_with(prefix);
            joined.extend_from_slice(&piece.text);
            if let Some((index, joined)) = open[piece.stream].take_if(|_| piece.is_last) {
                return Some(Record::new(index, joined.trim_ascii_end()).into_owned());
            }
        }
        let (index, joined) = open.iter_mut().find_map(Option::take)?;
        Some(Record { flaw: Some(UNFINISHED), ..Record::new(index, &joined).into_owned() })
    })
}

/// Whether the last line of `text` is a partial line that the next one continues.
pub fn ends_in_a_piece(text: &[u8]) -> bool {
    let Some(text) = text.strip_suffix(b"\n") else { return false };
    let last = &text[memchr::memrchr(b'\n', text).map_or(0, |at| at + 1)..];
    Piece::from_cri(last).or_else(|| Piece::from_docker(trim(last))).is_some_and(|piece| !piece.is_last)
}

/// Replaces each line for which `change` returns new text. `text` is copied only if a line changes.
pub(crate) fn rewrite(text: Vec<u8>, max_line_bytes: usize, mut change: impl FnMut(&str) -> Option<String>) -> Vec<u8> {
    let (mut changed, mut copied, mut start) = (Vec::new(), 0, 0);
    for line in split(&text) {
        if let Some(new) =
            records(line).find(|it| it.flaw_under(max_line_bytes).is_none()).and_then(|record| change(&record.text))
        {
            changed.extend_from_slice(&text[copied..start]);
            changed.extend(new.replace('\n', " ").bytes());
            copied = start + line.len();
        }
        start += line.len() + 1;
    }
    if copied == 0 {
        return text;
    }
    changed.extend_from_slice(&text[copied..]);
    changed
}

impl<'a> Record<'a> {
    fn new(index: u64, line: &'a [u8]) -> Self {
        let text = std::str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
        Self { index, text, flaw: (line.len() > MAX_LINE_BYTES).then_some(TOO_LONG) }
    }

    /// Its flaw, in a format with this limit on a line.
    pub(crate) fn flaw_under(&self, max_line_bytes: usize) -> Option<&'static str> {
        match self.flaw {
            Some(TOO_LONG) if max_line_bytes > MAX_LINE_BYTES => {
                (self.text.len() > max_line_bytes).then_some(FAR_TOO_LONG)
            }
            flaw => flaw,
        }
    }

    pub(crate) fn borrowed(&self) -> Record<'_> {
        Record { index: self.index, text: Cow::Borrowed(&self.text), flaw: self.flaw }
    }

    fn into_owned(self) -> Record<'static> {
        Record { index: self.index, text: self.text.into_owned().into(), flaw: self.flaw }
    }
}

impl<'a> Piece<'a> {
    /// `TIME STREAM P text` is continued by the next line of that stream, and `TIME STREAM F text` ends a line.
    fn from_cri(line: &'a [u8]) -> Option<Self> {
        if line.get(4) != Some(&b'-') || line.get(10) != Some(&b'T') {
            return None;
        }
        let mut words = line.strip_suffix(b"\r").unwrap_or(line).splitn(4, |byte| *byte == b' ');
        let (time, stream, tag) = (words.next()?, words.next()?, words.next()?);
        let stream = STREAMS.iter().position(|name| name.as_bytes() == stream)?;
        let text = words.next().unwrap_or_default().into();
        matches!(tag, b"F" | b"P").then(|| Self { time, stream, is_last: tag == b"F", names_container: false, text })
    }

    /// Docker's `json-file` driver. A log shipper may have removed the newlines, so only a full-size piece is partial.
    fn from_docker(line: &'a [u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Wrapped<'a> {
            log: String,
            stream: &'a str,
            time: &'a str,
            kubernetes: Option<IgnoredAny>,
            container_id: Option<IgnoredAny>,
        }
        let starts_with_text = line.strip_prefix(b"{\"log\":")?.trim_ascii_start().starts_with(b"\"");
        let Wrapped { log, stream, time, kubernetes, container_id } =
            starts_with_text.then(|| serde_json::from_slice(line).ok())??;
        let stream = STREAMS.iter().position(|name| *name == stream)?;
        let is_last = log.ends_with('\n') || log.len() < DOCKER_PIECE_BYTES;
        let names_container = kubernetes.or(container_id).is_some();
        Some(Self { time: time.as_bytes(), stream, is_last, names_container, text: log.into_bytes().into() })
    }
}

fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text)
        .chain([text.len()])
        .map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// Copy-and-truncate rotation leaves zeros before a line.
pub fn leading_zeros(text: &[u8]) -> usize {
    text.iter().take_while(|byte| **byte == 0).count()
}

/// Trims white space, and the byte order marks that concatenated files leave in the middle.
fn trim(line: &[u8]) -> &[u8] {
    if line.len() > MAX_LINE_BYTES + 1 && line[0] != 0 {
        return line;
    }
    let line = &line[leading_zeros(line)..];
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}
