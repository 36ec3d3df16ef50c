//! How far a file has been read. A file is identified by its content, not by its name or inode.

use std::io::{self, BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};

use tollbook_formats::ParserState;
use tollbook_formats::framing::leading_zeros;
use tollbook_formats::framing::lines;

/// How many of a stream's earlier ends are remembered, so that an older copy of a file is recognised too.
const KEPT_POSITIONS: usize = 16;
const HEAD_BYTES: usize = 4096;
/// How many lines go into [`Start::opening`]: more than any format's header has.
const OPENING_LINES: usize = 16;
const DIGITS_OF_A_LINE: usize = 8;

/// The saved reading state of one file, as the file has grown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stream {
    /// Where earlier commits ended, oldest first. Empty once the stream has been superseded.
    pub positions: Vec<Position>,
    /// As in [`Start`].
    #[serde(default)]
    pub opening: String,
    /// A keyed hash of the run given for the file. Two runs' logs can start alike, and are still two streams.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// A keyed hash of the node given for the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The records added by the last commit that advanced the stream, as `[first, last]` ranges of `seq`.
    #[serde(default)]
    pub added: Vec<[u64; 2]>,
    /// The lines that this commit left out as copies, as `[first, last]` ranges of line numbers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copied: Vec<[u64; 2]>,
    /// Whether its lines have digests, so that a partial copy is recognised too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_digests: bool,
    /// Set while `--supersede` has not yet read as far as the reading that it replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rereading: Option<Rereading>,
}

/// Superseded lines, which must be sealed again although the ledger has their digests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rereading {
    pub last_line: u64,
    /// The lines that were left out as copies the first time, and are left out again.
    pub copied: Vec<[u64; 2]>,
}

/// A point in a file. Offsets are into the text after decompression and conversion to UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub bytes: u64,
    /// How many newlines those bytes hold.
    pub lines: u64,
    /// The keyed hash of those bytes. An unkeyed one would let a reader of the ledger test guesses at masked text.
    pub hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Unfinished>,
    #[serde(default, skip_serializing_if = "ParserState::is_empty")]
    pub carry: ParserState,
}

/// Whole lines, and the position after them.
pub struct Chunk {
    pub text: Vec<u8>,
    /// The number of its first line, counted from 1.
    pub first_line: u64,
    pub end: Position,
}

/// A last line that was ingested although it had no newline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    /// The offset at which the line starts.
    pub from: u64,
    /// The records that it became, as `[first, last]` ranges of `seq`.
    pub seqs: Vec<[u64; 2]>,
    /// The parser's state before this line.
    #[serde(default, skip_serializing_if = "ParserState::is_empty")]
    pub carry: ParserState,
}

/// Keyed hashes of how a file starts.
#[derive(Clone, Debug)]
pub struct Start {
    /// The hash of the first line, by which a file's streams are looked up.
    pub head: String,
    /// A few hash digits for each of the first lines, which tell apart files that have the same header.
    pub opening: String,
}

/// A file's first line when it was sampled. If the line has changed by the time of reading, the file was replaced.
#[derive(Clone, Copy)]
pub(crate) struct FirstLine {
    len: usize,
    hash: blake3::Hash,
}

/// The result of comparing a file with one stream.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub overlap: Overlap,
    /// The furthest of the stream's positions up to which the two are the same.
    pub shared: Option<Position>,
}

/// How much of a stream a file contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// The file holds all that the stream has read.
    Holds,
    /// The file ends before the stream does, and nothing shows that they differ.
    OlderCopy,
    Differs,
}

impl Stream {
    /// Whether the stream starts with the same lines, whatever their line ends.
    pub(crate) fn opens_like(&self, start: &Start) -> bool {
        !self.positions.is_empty() && self.opening.bytes().zip(start.opening.bytes()).all(|(a, b)| a == b)
    }

    /// Whether the two could be one stream: their nodes and runs are equal or unknown.
    pub fn could_be(&self, other: &Self) -> bool {
        let agree = |own: &Option<String>, other: &Option<String>| own.is_none() || other.is_none() || own == other;
        agree(&self.owner, &other.owner) && agree(&self.node, &other.node)
    }

    /// A copy of this stream, advanced to `position`.
    pub fn reaching(&self, position: Position) -> Self {
        let kept = &self.positions[self.positions.len().saturating_sub(KEPT_POSITIONS - 1)..];
        let rereading = self.rereading.clone().filter(|it| position.last_line() < it.last_line);
        Self {
            positions: [kept, &[position]].concat(),
            added: Vec::new(),
            copied: Vec::new(),
            rereading,
            ..self.clone()
        }
    }
}

impl Position {
    /// The number of the last line before this position.
    pub fn last_line(&self) -> u64 {
        self.lines + u64::from(self.unfinished.is_some())
    }

    /// Fails unless `hasher`, which has read the file up to this position, has the saved hash.
    pub(crate) fn check(&self, hasher: &blake3::Hasher) -> io::Result<()> {
        if self.bytes > 0 && hash_so_far(hasher) != self.hash {
            return Err(replaced());
        }
        Ok(())
    }

    /// The same position in `text`, which has the same lines with other line ends.
    pub(crate) fn found_in(mut self, text: impl Read, key: &[u8; 32]) -> io::Result<Self> {
        let (mut text, mut hasher, mut lines) = (BufReader::new(text), blake3::Hasher::new_keyed(key), self.lines);
        while lines > 0 {
            let available = Some(text.fill_buf()?).filter(|bytes| !bytes.is_empty()).ok_or_else(replaced)?;
            let newline = memchr::memchr(b'\n', available);
            let used = newline.map_or(available.len(), |at| at + 1);
            hasher.update(&available[..used]);
            text.consume(used);
            lines -= u64::from(newline.is_some());
        }
        if let Some(line) = &mut self.unfinished {
            let len = self.bytes.saturating_sub(std::mem::replace(&mut line.from, hasher.count()));
            hasher.update_reader(text.take(len))?;
        }
        Ok(Self { bytes: hasher.count(), hash: hash_so_far(&hasher), ..self })
    }
}

impl FirstLine {
    pub(crate) fn of(sample: &[u8]) -> Option<Self> {
        first_line(sample).map(|line| Self { len: line.len(), hash: blake3::hash(line) })
    }

    /// `text` is the file's first chunk. Its first line may have been unfinished in the sample.
    pub(crate) fn check(self, text: &[u8]) -> io::Result<()> {
        match first_line(text) {
            Some(line) if line.get(..self.len).map(blake3::hash) != Some(self.hash) => Err(replaced()),
            _ => Ok(()),
        }
    }
}

/// Skips leading zeros, which a chunk includes and a sample does not.
fn first_line(text: &[u8]) -> Option<&[u8]> {
    heads(&text[leading_zeros(text)..]).next()
}

/// The start of each line, as far as it identifies a file.
fn heads(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines(text).map(|(_, line)| &line[..line.len().min(HEAD_BYTES)])
}

fn replaced() -> io::Error {
    io::Error::other("it was truncated or replaced while it was being opened")
}

impl Start {
    /// `None` if all the lines of `sample` are blank.
    pub fn of(sample: &[u8], key: &[u8; 32]) -> Option<Self> {
        let hash = |head: &[u8]| blake3::keyed_hash(key, head).to_hex();
        let whole = &sample[..memchr::memrchr(b'\n', sample).unwrap_or(0)];
        let opening = heads(whole).take(OPENING_LINES).map(|head| hash(head)[..DIGITS_OF_A_LINE].to_owned());
        Some(Self { head: hash(heads(sample).next()?)[..16].to_owned(), opening: opening.collect() })
    }

    /// Whether the file has enough lines that more would not change these hashes.
    pub fn is_settled(&self) -> bool {
        self.opening.len() == OPENING_LINES * DIGITS_OF_A_LINE
    }
}

pub(crate) fn hash_so_far(hasher: &blake3::Hasher) -> String {
    hasher.finalize().to_hex()[..32].to_owned()
}

/// Compares `text` with all the streams in one pass.
pub(crate) fn compare(
    mut text: impl Read,
    key: &[u8; 32],
    start: &Start,
    streams: &[&Stream],
) -> io::Result<Vec<Comparison>> {
    let first_guess = |stream: &&Stream| Comparison {
        overlap: if stream.opens_like(start) { Overlap::OlderCopy } else { Overlap::Differs },
        shared: None,
    };
    let mut found: Vec<Comparison> = streams.iter().map(first_guess).collect();
    let each = streams.iter().enumerate().flat_map(|(at, stream)| stream.positions.iter().map(move |it| (at, it)));
    let mut positions: Vec<(usize, &Position)> = each.collect();
    positions.sort_by_key(|(_, position)| position.bytes);
    let mut hasher = blake3::Hasher::new_keyed(key);
    for (at, position) in positions {
        hasher.update_reader(text.by_ref().take(position.bytes - hasher.count()))?;
        if hasher.count() < position.bytes {
            break;
        }
        if hash_so_far(&hasher) != position.hash {
            found[at].overlap = Overlap::Differs;
            continue;
        }
        found[at].shared = Some(position.clone());
        if streams[at].positions.last() == Some(position) {
            found[at].overlap = Overlap::Holds;
        }
    }
    Ok(found)
}
