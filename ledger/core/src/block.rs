//! A block's body: records as lines of text, salted, under a BLAKE3 Merkle root.

#[cfg(feature = "write")]
mod write;

use std::ops::Range;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::hash::from_base64;
use crate::header::CODEC_ZSTD;
use crate::merkle::{Frontier, Join};
use crate::{Hash, Header, Ranges};
#[cfg(feature = "write")]
pub use write::{Batch, Block};

/// Keeps a record's proof to 13 hashes within its block.
const MAX_RECORDS: usize = 8192;
/// No body is larger, stored or decompressed.
pub(crate) const MAX_BODY_BYTES: u32 = 32 << 20;
const MAX_TYPE_BYTES: usize = 32;
const SEED_PREFIX: &[u8] = b"seed ";

const SALT_KEY: &[u8; 32] = b"tollbook ledger v1: record salts";
const INNER_KEY: &[u8; 32] = b"tollbook ledger v1: record bytes";
const LEAF_KEY: &[u8; 32] = b"tollbook ledger v1: leaf of tree";
const NODE_KEY: &[u8; 32] = b"tollbook ledger v1: node of tree";

pub(crate) type Salt = [u8; 16];

/// The hash functions of the Merkle tree inside a block.
pub struct RecordTree;

/// A decompressed body.
#[derive(Default)]
pub struct Body {
    first_seq: u64,
    text: Vec<u8>,
    lines: Vec<Line>,
}

/// One record of a [`Body`].
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub seq: u64,
    pub type_name: &'a str,
    /// `None` once the record is erased.
    pub json: Option<&'a [u8]>,
}

struct Line {
    type_name: Range<usize>,
    content: Content,
}

enum Content {
    Present { salt: Salt, json: Range<usize> },
    Erased { inner: Hash },
}

impl Body {
    /// Decompresses and parses a body. `rewritten` says that an erasure has replaced the original.
    pub(crate) fn decode(header: &Header, stored: &[u8], rewritten: bool) -> Result<Self, String> {
        if header.codec != CODEC_ZSTD {
            return Err(format!("its codec, {}, is unknown", header.codec));
        }
        // Decompress into one buffer. A zstd frame that does not declare its size gets the largest buffer allowed.
        let declared = zstd::zstd_safe::get_frame_content_size(stored).ok().flatten();
        let room = declared.unwrap_or(MAX_BODY_BYTES.into());
        if room > MAX_BODY_BYTES.into() {
            return Err("it decompresses to over 32 MiB".into());
        }
        let text = zstd::bulk::decompress(stored, room as usize).map_err(|cause| match declared {
            Some(_) => format!("it does not decompress: {cause}"),
            None => format!("it is broken, or decompresses to over 32 MiB: {cause}"),
        })?;
        Self::parse(text, header.first_seq, header.count as usize, rewritten)
    }

    fn parse(text: Vec<u8>, first_seq: u64, count: usize, rewritten: bool) -> Result<Self, String> {
        if !(1..=MAX_RECORDS).contains(&count) || text.last() != Some(&b'\n') {
            return Err("it is empty, too full or cut short".into());
        }
        let mut start = 0;
        let mut spans = memchr::memchr_iter(b'\n', &text).map(|end| std::mem::replace(&mut start, end + 1)..end);
        let lines: Option<Vec<Line>> = if rewritten {
            spans.by_ref().take(count).map(|span| Line::with_explicit_salt(&text, span)).collect()
        } else {
            let seed = spans.next().and_then(|span| from_base64::<32>(text[span].strip_prefix(SEED_PREFIX)?));
            let mut salts = vec![0; count * size_of::<Salt>()];
            let seed = seed.ok_or("its seed is malformed")?;
            blake3::Hasher::new_keyed(SALT_KEY).update(&seed).finalize_xof().fill(&mut salts);
            salts
                .as_chunks()
                .0
                .iter()
                .zip(spans.by_ref())
                .map(|(salt, span)| Line::seeded(&text, span, *salt))
                .collect()
        };
        let lines = lines.ok_or("a record's line is malformed")?;
        if lines.len() != count || spans.next().is_some() {
            return Err(format!("it does not hold the {count} records that its header counts"));
        }
        Ok(Self { first_seq, text, lines })
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.lines.iter().zip(self.first_seq..).map(|(line, seq)| self.record(line, seq))
    }

    /// A hash of the whole text. It covers the seed, so nothing that evidence shows of a block gives it away.
    pub fn secret_hash(&self) -> Hash {
        Hash::of(&self.text)
    }

    pub(crate) fn root(&self) -> Hash {
        let mut frontier = Frontier::<RecordTree>::default();
        self.leaves().for_each(|leaf| frontier.push(leaf));
        frontier.root().unwrap_or_default()
    }

    pub(crate) fn erased_seqs(&self) -> Ranges {
        self.records().filter(|record| record.json.is_none()).map(|record| record.seq).collect()
    }

    /// Leaves only the inner hash of each record in `seqs`. The root stays the same.
    pub(crate) fn forget(&mut self, seqs: &Ranges) {
        let held = self.first_seq..self.first_seq + self.lines.len() as u64;
        for at in seqs.within(&held).flatten().map(|seq| (seq - held.start) as usize) {
            self.lines[at].content = Content::Erased { inner: self.inner(&self.lines[at], &mut Vec::new()) };
        }
    }

    fn record(&self, line: &Line, seq: u64) -> Record<'_> {
        let json = match &line.content {
            Content::Present { json, .. } => Some(&self.text[json.clone()]),
            Content::Erased { .. } => None,
        };
        Record { seq, type_name: std::str::from_utf8(&self.text[line.type_name.clone()]).unwrap_or_default(), json }
    }

    fn leaves(&self) -> impl Iterator<Item = Hash> {
        let mut scratch = Vec::new();
        self.lines.iter().map(move |line| {
            let inner = self.inner(line, &mut scratch);
            keyed(LEAF_KEY, &self.text[line.type_name.clone()], &inner.0, &mut scratch)
        })
    }

    fn inner(&self, line: &Line, scratch: &mut Vec<u8>) -> Hash {
        match &line.content {
            Content::Present { salt, json } => keyed(INNER_KEY, salt, &self.text[json.clone()], scratch),
            Content::Erased { inner } => *inner,
        }
    }
}

impl<'a> Record<'a> {
    /// The record as a `T`, if it has this type and is not erased.
    pub fn parse<T: Deserialize<'a>>(&self, type_name: &str) -> Result<Option<T>> {
        let Some(json) = self.json.filter(|_| self.type_name == type_name) else { return Ok(None) };
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!(
                "record {} is not a {type_name} record that this version can read: {cause}",
                self.seq
            ))
        };
        // One check of the whole line is faster than the parser's check of each string.
        let json = std::str::from_utf8(json).map_err(|cause| unreadable(&cause))?;
        serde_json::from_str(json).map(Some).map_err(|cause| unreadable(&cause))
    }
}

impl Line {
    /// `type json`
    fn seeded(text: &[u8], span: Range<usize>, salt: Salt) -> Option<Self> {
        let (type_name, json) = split_type(text, span)?;
        Some(Self { type_name, content: Content::Present { salt, json } })
    }

    /// `type salt json`, or `type inner-hash`
    fn with_explicit_salt(text: &[u8], span: Range<usize>) -> Option<Self> {
        let (type_name, rest) = split_type(text, span)?;
        let content = match split_word(text, rest.clone()) {
            Some((salt, json)) => Content::Present { salt: from_base64(&text[salt])?, json },
            None => Content::Erased { inner: Hash(from_base64(&text[rest])?) },
        };
        Some(Self { type_name, content })
    }
}

impl RecordTree {
    pub fn leaf(type_name: &str, salt: &Salt, json: &[u8]) -> Hash {
        let scratch = &mut Vec::new();
        let inner = keyed(INNER_KEY, salt, json, scratch);
        keyed(LEAF_KEY, type_name.as_bytes(), &inner.0, scratch)
    }
}

impl Join for RecordTree {
    fn join(left: &Hash, right: &Hash) -> Hash {
        blake3::keyed_hash(NODE_KEY, [left.0, right.0].as_flattened()).into()
    }
}

/// Copying the parts together is faster than a streaming hasher, at the size of a record.
fn keyed(key: &[u8; 32], first: &[u8], second: &[u8], scratch: &mut Vec<u8>) -> Hash {
    scratch.clear();
    scratch.extend_from_slice(first);
    scratch.extend_from_slice(second);
    blake3::keyed_hash(key, scratch).into()
}

fn split_type(text: &[u8], span: Range<usize>) -> Option<(Range<usize>, Range<usize>)> {
    split_word(text, span).filter(|(name, _)| is_type_name(&text[name.clone()]))
}

fn split_word(text: &[u8], span: Range<usize>) -> Option<(Range<usize>, Range<usize>)> {
    let space = span.start + text[span.clone()].iter().position(|byte| *byte == b' ')?;
    Some((span.start..space, space + 1..span.end))
}

fn is_type_name(name: &[u8]) -> bool {
    (1..=MAX_TYPE_BYTES).contains(&name.len()) && name.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_')
}
