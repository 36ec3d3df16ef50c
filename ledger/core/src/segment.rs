//! Segment files: blocks end to end, each in a frame.

use std::io::{self, Read};
use std::path::PathBuf;

use crate::block::MAX_BODY_BYTES;
use crate::control::{self, State};
use crate::error::{Error, IoContext, Result};
use crate::header::{MAGIC, take};
use crate::layout::{CHECKPOINT_NAME, segment_first_block};
use crate::remote::Source;
use crate::storage::{OpenFile, Span};
use crate::{Body, DataDir, Hash, Header, SignedCheckpoint};

/// The header, its hash, the body's form and the body's stored length.
pub const FRAME_PREFIX_LEN: usize = Header::LEN + 32 + 1 + 4;

/// Whether a removal has changed a block's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Original = 0,
    /// Rewritten without some records.
    Erased = 1,
    Pruned = 2,
}

/// A block as it is stored: its header, and the form and position of its body.
#[derive(Clone, Debug)]
pub struct Frame {
    pub header: Header,
    pub header_hash: Hash,
    pub form: Form,
    pub stored_len: u32,
    pub offset: u64,
}

/// An open segment file.
pub struct Segment {
    pub first_block: u64,
    pub path: PathBuf,
    pub len: u64,
    /// Changes when a removal replaces the file.
    pub inode: u64,
    file: OpenFile,
}

/// What a ledger folder held at one instant.
pub struct Listing {
    pub checkpoint: Result<SignedCheckpoint>,
    /// The first block of each segment, ascending.
    pub segments: Vec<u64>,
    pub strays: Vec<PathBuf>,
}

impl Frame {
    pub fn prefix(header: &Header, form: Form, stored_len: u32) -> Vec<u8> {
        [header.to_bytes().as_slice(), &header.hash().0, &[form as u8], &stored_len.to_be_bytes()].concat()
    }

    pub fn body_offset(&self) -> u64 {
        self.offset + FRAME_PREFIX_LEN as u64
    }

    pub fn end(&self) -> u64 {
        self.body_offset() + u64::from(self.stored_len)
    }

    /// `None` unless the header matches the hash beside it and the length suits the form.
    fn parse(prefix: &[u8; FRAME_PREFIX_LEN], offset: u64) -> Option<Self> {
        let (header_bytes, mut rest) = prefix.split_at(Header::LEN);
        let header = Header::parse(header_bytes)?;
        let header_hash = Hash(take(&mut rest)?);
        let ([form], stored_len) = (take(&mut rest)?, u32::from_be_bytes(take(&mut rest)?));
        let form = match form {
            0 if stored_len == header.body_len => Form::Original,
            1 if stored_len > 0 => Form::Erased,
            2 if stored_len == 0 => Form::Pruned,
            _ => return None,
        };
        (stored_len <= MAX_BODY_BYTES && Hash::of(header_bytes) == header_hash).then_some(Self {
            header,
            header_hash,
            form,
            stored_len,
            offset,
        })
    }

    /// Decodes a stored body, and checks it against its header. Whether a removal was ordered is not checked.
    pub fn open_body(&self, stored: &[u8]) -> Result<Body, String> {
        let rewritten = self.form == Form::Erased;
        if !rewritten && Hash::of(stored) != self.header.body_hash {
            return Err("its body does not match the hash in its header".into());
        }
        let body = Body::decode(&self.header, stored, rewritten)?;
        // The signed order names this body's hash, but only the root shows that the surviving records are the old ones.
        if rewritten && body.root() != self.header.records_root {
            return Err("its rewritten body does not hold the records that were sealed".into());
        }
        Ok(body)
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::Damaged(format!("block {} of the ledger is damaged: {cause}", self.header.number))
    }
}

impl Segment {
    pub fn open(dir: &DataDir, first_block: u64) -> Result<Self> {
        Self::open_from(dir, first_block, Source::File)
    }

    pub(crate) fn open_from(dir: &DataDir, first_block: u64, source: Source) -> Result<Self> {
        let path = dir.segment(first_block);
        let file = dir.open_from(&path, source)?;
        Ok(Self { first_block, path, len: file.size(), inode: file.inode, file })
    }

    /// The frame that starts at `offset`, if a whole and self-consistent one does.
    pub(crate) fn frame_at(&self, offset: u64) -> Result<Option<Frame>> {
        Ok(self.prefix_at(offset)?.and_then(|prefix| Frame::parse(&prefix, offset)).filter(|it| it.end() <= self.len))
    }

    pub(crate) fn prefix_at(&self, offset: u64) -> Result<Option<[u8; FRAME_PREFIX_LEN]>> {
        let mut prefix = [0; FRAME_PREFIX_LEN];
        match self.file.read_exact_at(&mut prefix, offset) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Some(prefix)).while_trying("read", &self.path),
        }
    }

    /// The first frame at or after `offset`, so that reading can go on past damage.
    pub fn next_frame_from(&self, mut offset: u64) -> Result<Option<Frame>> {
        if let Some(frame) = self.frame_at(offset)? {
            return Ok(Some(frame));
        }
        loop {
            let mut window = Vec::new();
            let read =
                self.span(offset, offset + 64 * 1024).read_to_end(&mut window).while_trying("read", &self.path)?;
            if read < FRAME_PREFIX_LEN {
                return Ok(None);
            }
            for at in memchr::memmem::find_iter(&window, &MAGIC) {
                if let Some(frame) = self.frame_at(offset + at as u64)? {
                    return Ok(Some(frame));
                }
            }
            offset += (read - (MAGIC.len() - 1)) as u64;
        }
    }

    pub fn stored_body(&self, frame: &Frame) -> Result<Vec<u8>> {
        let mut stored = vec![0; frame.stored_len as usize];
        self.file.read_exact_at(&mut stored, frame.body_offset()).while_trying("read", &self.path)?;
        Ok(stored)
    }

    pub(crate) fn body(&self, frame: &Frame) -> Result<Body> {
        frame.open_body(&self.stored_body(frame)?).map_err(|cause| frame.damaged(cause))
    }

    /// The state record in `frame`, which is the segment's first.
    pub(crate) fn opening_state(&self, frame: &Frame) -> Result<State> {
        let body = self.body(frame)?;
        let state = body.records().next().and_then(|record| record.parse(control::STATE).transpose());
        state.and_then(Result::ok).ok_or_else(|| frame.damaged("it starts a segment but has no state record"))
    }

    /// The bytes from `start` to `end`, as a stream.
    pub fn span(&self, start: u64, end: u64) -> impl Read {
        Span::new(&self.file, start..end)
    }
}

impl Listing {
    pub fn of(dir: &DataDir) -> Result<Self> {
        if !dir.has(&dir.ledger())? {
            return Err(Error::NoLedger(dir.root().to_owned()));
        }
        // A writer may commit and start a segment between the two reads. If the checkpoint is the same before and
        // after the listing, the two are consistent.
        let mut before = dir.read_checkpoint();
        loop {
            let paths = dir.list(&dir.ledger())?;
            let checkpoint = dir.read_checkpoint();
            if checkpoint.as_ref().ok() != before.as_ref().ok() {
                before = checkpoint;
                continue;
            }
            let (mut segments, mut strays) = (Vec::new(), Vec::new());
            for path in paths {
                match path.file_name().and_then(|name| name.to_str()) {
                    Some(CHECKPOINT_NAME) => {}
                    name => match name.and_then(segment_first_block) {
                        Some(first_block) => segments.push(first_block),
                        None => strays.push(path),
                    },
                }
            }
            return Ok(Self { checkpoint, segments, strays });
        }
    }

    /// Turns a missing or malformed checkpoint into damage.
    pub fn require_checkpoint(checkpoint: Result<SignedCheckpoint>) -> Result<SignedCheckpoint> {
        checkpoint.map_err(|cause| match cause {
            Error::Io { .. } if !cause.is_not_found() => cause,
            _ => Error::Damaged(format!("the ledger's checkpoint is damaged: {cause}")),
        })
    }
}
