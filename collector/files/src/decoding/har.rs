//! Streams an HTTP Archive, which is one JSON document, as a line for each entry.

mod replies;

use std::io::{self, BufRead, BufReader};

use super::{Bytes, Lines};

use replies::Replies;
use tollbook_formats::framing::MAX_LINE_BYTES;
use tollbook_formats::value_origins::{HAR_MEMBER, MAX_REPLY_BYTES};

/// How much of an entry's bodies, and of any other string, is kept, so that the entry fits on a line.
const BODY_BYTES: usize = 640 * 1024;
const STRING_BYTES: usize = 128 * 1024;
const KEY_BYTES: usize = 24;
/// An entry is inside the document, its `log` and `entries`.
const ENTRY_DEPTH: usize = 4;
/// How deep keys are followed: down to `response.content.text`.
const KEYED_DEPTH: usize = ENTRY_DEPTH + 2;

pub(super) struct Entries {
    input: BufReader<Bytes>,
    splitter: Splitter,
}

#[derive(Default)]
struct Splitter {
    depth: usize,
    /// The latest key at each depth.
    keys: [Vec<u8>; KEYED_DEPTH + 1],
    /// The start of the latest string, which becomes a key if a colon follows.
    latest: Vec<u8>,
    after_colon: bool,
    string: Option<InString>,
    body_bytes: usize,
    truncated: bool,
    has_entries: bool,
    /// A copy of the entry's line so far, and the start of its response's body as the archive writes it.
    entry: Vec<u8>,
    reply: Vec<u8>,
    replies: Replies,
}

struct InString {
    /// How many more bytes of the string are kept, and whether dropping the rest sets the `truncated` flag.
    room: usize,
    matters: bool,
    is_body: bool,
    is_reply: bool,
    escape: Escape,
}

/// The position within an escape sequence, inside which a string is never cut.
#[derive(Clone, Copy, PartialEq)]
enum Escape {
    None,
    Started,
    HexDigits(u8),
}

impl Entries {
    /// `start` is the start of the text, without its white space.
    pub(super) fn recognises(start: &[u8]) -> bool {
        let keys = ["version\"", "creator\"", "browser\"", "pages\"", "entries\"", "comment\"", "_"];
        start.strip_prefix(b"{\"log\":{\"").is_some_and(|rest| keys.iter().any(|key| rest.starts_with(key.as_bytes())))
    }

    pub(super) fn new(text: Bytes) -> Self {
        Self { input: BufReader::new(text), splitter: Splitter::default() }
    }
}

impl Lines for Entries {
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let bytes = self.input.fill_buf()?;
        let read = bytes.len();
        let mut rest = bytes;
        while let Some((byte, after)) = rest.split_first() {
            self.splitter.take(*byte, out)?;
            let (skipped, unread) = after.split_at(self.splitter.unwanted(after));
            self.splitter.keep_reply(skipped);
            rest = unread;
        }
        self.input.consume(read);
        if read == 0 && self.splitter.depth > 0 {
            return Err(io::Error::other("the HAR is truncated"));
        }
        Ok(read > 0)
    }
}

impl Splitter {
    fn take(&mut self, byte: u8, out: &mut Vec<u8>) -> io::Result<()> {
        if self.string.is_some() {
            self.take_in_string(byte, out);
            return Ok(());
        }
        match byte {
            // Concatenated files leave a byte order mark between documents.
            _ if byte.is_ascii_whitespace() || (self.depth == 0 && "\u{feff}".as_bytes().contains(&byte)) => {
                return Ok(());
            }
            b'{' if self.depth == 0 => (self.depth, self.has_entries, self.replies) = (1, false, Replies::default()),
            _ if self.depth == 0 => return Err(io::Error::other("other text follows the end of the HAR")),
            b'{' | b'[' => {
                self.depth += 1;
                self.keys.get_mut(self.depth).into_iter().for_each(Vec::clear);
                self.has_entries |= self.is_at(1, &["log", "entries"]);
            }
            b'"' => {
                self.string = Some(self.start_string());
                self.latest.clear();
            }
            b':' => self.keys.get_mut(self.depth).into_iter().for_each(|key| key.clone_from(&self.latest)),
            _ => {}
        }
        self.after_colon = byte == b':';
        let closes = matches!(byte, b'}' | b']');
        if self.is_in_entry() && closes && self.depth == ENTRY_DEPTH {
            out.extend(if self.truncated { &b",\"_truncated\":true"[..] } else { b"" });
            self.entry.push(byte);
            let from_reply =
                self.replies.next_entry(&std::mem::take(&mut self.entry), &std::mem::take(&mut self.reply));
            if !from_reply.is_empty() {
                out.extend(format!("{HAR_MEMBER}{}", serde_json::Value::from(from_reply)).bytes());
            }
            out.extend([byte, b'\n']);
            (self.body_bytes, self.truncated) = (0, false);
        } else if self.is_in_entry() {
            self.write(byte, out);
        }
        self.depth -= usize::from(closes);
        if self.depth == 0 && !self.has_entries {
            return Err(io::Error::other("it starts like a HAR, but has no `entries`"));
        }
        Ok(())
    }

    fn write(&mut self, byte: u8, out: &mut Vec<u8>) {
        out.push(byte);
        self.entry.extend((self.entry.len() < MAX_LINE_BYTES).then_some(byte));
    }

    fn keep_reply(&mut self, bytes: &[u8]) {
        if self.string.as_ref().is_some_and(|string| string.is_reply) {
            self.reply.extend(&bytes[..bytes.len().min(MAX_REPLY_BYTES - self.reply.len())]);
        }
    }

    /// How many of the next bytes can be skipped as plain text of a response body, which is most of an archive.
    fn unwanted(&self, next: &[u8]) -> usize {
        match self.string {
            Some(InString { room: 0, matters: false, escape: Escape::None, .. }) => {
                memchr::memchr2(b'"', b'\\', next).unwrap_or(next.len())
            }
            _ => 0,
        }
    }

    fn start_string(&self) -> InString {
        let key = self.keys.get(self.depth).filter(|_| self.after_colon).map_or(&[][..], Vec::as_slice);
        let is_large = key == b"text"
            || key == b"data"
            || (self.after_colon && self.is_at(ENTRY_DEPTH, &["request", "postData", "params"]));
        let (room, matters) = match is_large {
            // Responses are left off the line: they did not leave the sandbox, and are most of the file.
            true if self.is_at(ENTRY_DEPTH, &["response"]) => (0, false),
            true => (BODY_BYTES.saturating_sub(self.body_bytes), true),
            false => (STRING_BYTES, true),
        };
        let is_reply = key == b"text" && self.is_at(ENTRY_DEPTH, &["response", "content"]);
        InString { room, matters, is_body: is_large, is_reply, escape: Escape::None }
    }

    fn take_in_string(&mut self, byte: u8, out: &mut Vec<u8>) {
        let is_in_entry = self.is_in_entry();
        let Some(string) = &mut self.string else { return };
        if byte == b'"' && string.escape != Escape::Started {
            self.string = None;
            if is_in_entry {
                self.write(byte, out);
            }
            return;
        }
        string.escape = match (string.escape, byte) {
            (Escape::None, b'\\') => Escape::Started,
            (Escape::Started, b'u') => Escape::HexDigits(4),
            (Escape::HexDigits(left @ 2..), _) => Escape::HexDigits(left - 1),
            _ => Escape::None,
        };
        if self.latest.len() < KEY_BYTES {
            self.latest.push(byte);
        }
        if !is_in_entry {
            return;
        } else if string.room == 0 {
            self.truncated |= string.matters;
            return self.keep_reply(&[byte]);
        }
        // The last byte of the allowance is held back until the escape ends.
        string.room -= usize::from(string.room > 1 || string.escape == Escape::None);
        self.body_bytes += usize::from(string.is_body);
        // JSON forbids a bare newline, and one would start a line of the sender's choosing.
        self.write(byte.max(b' '), out);
    }

    fn is_in_entry(&self) -> bool {
        self.depth >= ENTRY_DEPTH && self.is_at(1, &["log", "entries"])
    }

    /// Whether the parser is inside the keys `path`, starting at `depth`.
    fn is_at(&self, depth: usize, path: &[&str]) -> bool {
        self.depth >= depth + path.len()
            && self.keys[depth..].iter().zip(path).all(|(key, name)| key == name.as_bytes())
    }
}
