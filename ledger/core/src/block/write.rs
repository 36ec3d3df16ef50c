//! Making block bodies: batching new records, and rewriting a body without its erased records.

use data_encoding::BASE64;
use serde::Serialize;

use super::{Body, Content, MAX_RECORDS, Record, RecordTree, SEED_PREFIX, Salt, is_type_name};
use crate::error::{Error, Result};
use crate::header::{FORMAT_VERSION, UNLISTED_MANIFEST_VERSION};
use crate::merkle::Tree;
use crate::{Class, Hash, Ranges, manifest, random_bytes};

const FULL_BYTES: usize = 4 << 20;
const MAX_RECORD_BYTES: usize = 24 << 20;
/// A block of events with less text than this can be merged with others. Run records never are: `prune` keeps their blocks
/// whole, so unrelated runs would keep each other.
const SHAREABLE_BYTES: usize = 16 << 10;
const ZSTD_LEVEL: i32 = 1;

/// Collects records of one class into blocks. It needs no writer, so many threads can fill batches at once.
pub struct Batch {
    class: Class,
    blocks: Vec<Block>,
    text: Vec<u8>,
    count: usize,
}

/// A hashed and compressed body that has not been appended to a ledger yet.
#[derive(Clone)]
pub struct Block {
    pub(crate) version: u16,
    pub(crate) class: Class,
    pub(crate) count: u32,
    pub(crate) records_root: Hash,
    pub(crate) stored: Vec<u8>,
    pub(crate) stored_hash: Hash,
    /// The uncompressed body, if it can be merged with others.
    pub(crate) text: Option<Vec<u8>>,
}

impl Block {
    /// The records of `blocks`, which all have their text, in as few blocks as hold them.
    pub(crate) fn merge(blocks: Vec<Self>) -> Result<Vec<Self>> {
        if blocks.len() < 2 {
            return Ok(blocks);
        }
        let mut batch = Batch::new(Class::Events);
        for text in blocks.iter().flat_map(|block| &block.text) {
            for line in text.split_inclusive(|byte| *byte == b'\n').skip(1) {
                batch.start_record()?;
                batch.text.extend_from_slice(line);
                batch.end_record()?;
            }
        }
        batch.finish()
    }

    /// Its records, if it has its text.
    pub(crate) fn body(&self, first_seq: u64) -> Option<Body> {
        Body::parse(self.text.clone()?, first_seq, self.count as usize, false).ok()
    }
}

impl Batch {
    pub fn new(class: Class) -> Self {
        Self { class, blocks: Vec::new(), text: Vec::new(), count: 0 }
    }

    /// Adds a record. `type_name` is a constant of the caller's, and never comes from input.
    pub fn push(&mut self, type_name: &'static str, record: &impl Serialize) -> Result<()> {
        self.start_record()?;
        let start = self.text.len();
        self.text.extend_from_slice(type_name.as_bytes());
        self.text.push(b' ');
        let refusal = match serde_json::to_writer(&mut self.text, record) {
            Err(cause) => Some(cause.to_string()),
            Ok(()) if !is_type_name(type_name.as_bytes()) => Some("its type has a bad name".into()),
            Ok(()) if self.text.len() - start > MAX_RECORD_BYTES => Some("it is over 24 MiB".into()),
            Ok(()) => memchr::memchr(b'\n', &self.text[start..]).map(|_| "it is not one line".into()),
        };
        if let Some(cause) = refusal {
            self.text.truncate(start);
            return Err(Error::Invalid(format!("cannot store a {type_name} record: {cause}")));
        }
        self.text.push(b'\n');
        self.end_record()
    }

    fn start_record(&mut self) -> Result<()> {
        if self.text.is_empty() {
            self.text = [SEED_PREFIX, BASE64.encode(&random_bytes::<32>()?).as_bytes(), b"\n"].concat();
        }
        Ok(())
    }

    fn end_record(&mut self) -> Result<()> {
        self.count += 1;
        if self.count == MAX_RECORDS || self.text.len() >= FULL_BYTES {
            self.close_block()?;
        }
        Ok(())
    }

    /// Closes the last block, and returns them all.
    pub fn finish(mut self) -> Result<Vec<Block>> {
        if self.count > 0 {
            self.close_block()?;
        }
        Ok(self.blocks)
    }

    fn close_block(&mut self) -> Result<()> {
        let count = std::mem::take(&mut self.count);
        // Hashing what the reader's parser sees means that the two cannot disagree.
        let body = Body::parse(std::mem::take(&mut self.text), 0, count, false).map_err(Error::Invalid)?;
        let stored = compress(&body.text)?;
        let (records_root, stored_hash) = (body.root(), Hash::of(&stored));
        let is_unlisted = self.class == Class::Manifest && manifest::lacks_list(&body);
        let version = if is_unlisted { UNLISTED_MANIFEST_VERSION } else { FORMAT_VERSION };
        let text = Some(body.text).filter(|text| self.class == Class::Events && text.len() < SHAREABLE_BYTES);
        self.blocks.push(Block {
            version,
            class: self.class,
            count: count as u32,
            records_root,
            stored,
            stored_hash,
            text,
        });
        Ok(())
    }
}

impl Body {
    /// A record with its salt, unless it is erased or in another block.
    pub fn salted(&self, seq: u64) -> Option<(Record<'_>, Salt)> {
        let line = self.lines.get(usize::try_from(seq.checked_sub(self.first_seq)?).ok()?)?;
        match line.content {
            Content::Present { salt, .. } => Some((self.record(line, seq), salt)),
            Content::Erased { .. } => None,
        }
    }

    pub fn tree(&self) -> Tree<RecordTree> {
        Tree::new(self.leaves().collect())
    }

    /// The stored form of this body without the records in `seqs`. It has no seed, from which the erased records'
    /// salts could be derived and their text guessed.
    pub(crate) fn without(mut self, seqs: &Ranges) -> Result<Vec<u8>> {
        self.forget(seqs);
        let mut text = Vec::with_capacity(self.text.len());
        for line in &self.lines {
            text.extend_from_slice(&self.text[line.type_name.clone()]);
            text.push(b' ');
            match &line.content {
                Content::Present { salt, json } => {
                    text.extend_from_slice(BASE64.encode(salt).as_bytes());
                    text.push(b' ');
                    text.extend_from_slice(&self.text[json.clone()]);
                }
                Content::Erased { inner } => text.extend_from_slice(inner.to_string().as_bytes()),
            }
            text.push(b'\n');
        }
        compress(&text)
    }
}

fn compress(text: &[u8]) -> Result<Vec<u8>> {
    zstd::bulk::compress(text, ZSTD_LEVEL).map_err(|cause| Error::Invalid(format!("cannot compress a block: {cause}")))
}
