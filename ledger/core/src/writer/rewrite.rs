//! Replacing a closed segment: by way of a copy, or where there is no room for one, by moving it in steps.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::disk_space::{PAGE_BYTES, Punchable, SLACK_BYTES, free_space, has_space};
use crate::DataDir;
use crate::durable::{self, Access};
use crate::error::{Error, IoContext, Result};
use crate::in_place_rewrite::Splice;
use crate::segment::Segment;

const MAX_STEP_BYTES: u64 = 8 << 20;

/// A range of the old segment, and its replacement.
pub(super) struct Piece {
    pub old: Range<u64>,
    /// `None` if it stays as it is.
    pub new: Option<Vec<u8>>,
}

impl Piece {
    fn old_len(&self) -> u64 {
        self.old.end - self.old.start
    }

    fn new_len(&self) -> u64 {
        self.new.as_ref().map_or(self.old_len(), |new| new.len() as u64)
    }
}

/// `pieces` cover the segment from its start, in order.
pub(super) fn rewrite(dir: &DataDir, segment: &Segment, pieces: Vec<Piece>) -> Result<()> {
    let for_copy = pieces.iter().map(Piece::new_len).sum::<u64>() + SLACK_BYTES;
    if !has_space(dir, for_copy)? {
        let punchable = Punchable::open(&segment.path)?;
        let bytes = if punchable.is_some() { bytes_for_move(&pieces) + SLACK_BYTES } else { for_copy };
        if !free_space(dir, bytes)? {
            return Err(Error::DiskFull { dir: dir.root().to_owned(), bytes });
        }
        if let Some(old) = punchable {
            return move_in_steps(dir, &old, Splice::default(), pieces.into());
        }
    }
    durable::replace_via(&dir.scratch().join("rewritten"), &segment.path, Access::Shared, |file| {
        let mut out = io::BufWriter::with_capacity(1 << 20, file);
        for Piece { old, new } in &pieces {
            match new {
                Some(new) => out.write_all(new)?,
                None => drop(io::copy(&mut segment.span(old.start, old.end), &mut out)?),
            }
        }
        out.flush()
    })
}

/// Finishes a move that was interrupted. The rest of the segment is copied unchanged, which needs almost no space.
pub(super) fn finish_interrupted_move(dir: &DataDir) -> Result<()> {
    for path in durable::list(&dir.ledger())? {
        if let Some(splice) = Splice::find(dir, &path)? {
            let unfit = || Error::Invalid(format!("cannot free space in {} to finish a removal", path.display()));
            let old = Punchable::open(&path)?.ok_or_else(unfit)?;
            let end = old.file.metadata().while_trying("read", &path)?.len();
            let rest = Piece { old: splice.tail_start.min(end)..end, new: None };
            move_in_steps(dir, &old, splice, [rest].into())?;
        }
    }
    durable::remove(&dir.rewriting())
}

/// The extra space that a move needs at its peak. A changed piece is written before its old bytes are freed.
fn bytes_for_move(pieces: &[Piece]) -> u64 {
    let (mut written, mut freed, mut most) = (0, 0, 0);
    for piece in pieces.iter().filter(|piece| piece.new.is_some()) {
        written += piece.new_len();
        most = most.max(written.saturating_sub(freed));
        freed += piece.old_len();
    }
    most
}

/// Each step syncs more of the new file, renames it to say so, and only then frees the old bytes that it stands for.
fn move_in_steps(dir: &DataDir, old: &Punchable, mut splice: Splice, mut pieces: VecDeque<Piece>) -> Result<()> {
    durable::create_dir(&dir.rewriting(), Access::Shared)?;
    let mut path = splice.head_path(dir, old.path);
    if splice.head_bytes == 0 {
        durable::write_new(&path, Access::Shared, |_| Ok(()))?;
    }
    let mut head = OpenOptions::new().append(true).open(&path).while_trying("open", &path)?;
    head.set_len(splice.head_bytes).and_then(|()| head.sync_all()).while_trying("truncate", &path)?;
    while !pieces.is_empty() {
        old.free(0..splice.tail_start)?;
        let mut limit = MAX_STEP_BYTES;
        while limit > PAGE_BYTES && !has_space(dir, limit + PAGE_BYTES)? {
            limit /= 2;
        }
        let (bytes, tail_start) = next_step(&old.file, &mut pieces, limit).while_trying("read", old.path)?;
        head.write_all(&bytes).and_then(|()| head.sync_all()).while_trying("write", &path)?;
        splice = Splice { head_bytes: splice.head_bytes + bytes.len() as u64, tail_start };
        let renamed = splice.head_path(dir, old.path);
        durable::rename(&path, &renamed)?;
        path = renamed;
    }
    durable::rename(&path, old.path)?;
    durable::remove(&dir.rewriting())
}

/// The next bytes of the new file, and the offset in the old one that they reach. Only a changed piece can exceed `limit`.
fn next_step(old_file: &File, pieces: &mut VecDeque<Piece>, limit: u64) -> io::Result<(Vec<u8>, u64)> {
    let (mut bytes, mut reached) = (Vec::new(), 0);
    while let Some(piece) = pieces.front_mut() {
        let (filled, left) = (bytes.len(), limit.saturating_sub(bytes.len() as u64));
        match &piece.new {
            _ if left == 0 => break,
            Some(_) if filled > 0 && piece.new_len() > left => break,
            Some(new) => {
                bytes.extend_from_slice(new);
                piece.old.start = piece.old.end;
            }
            None => {
                let taken = piece.old_len().min(left);
                bytes.resize(filled + taken as usize, 0);
                old_file.read_exact_at(&mut bytes[filled..], piece.old.start)?;
                piece.old.start += taken;
            }
        }
        reached = piece.old.start;
        if piece.old.is_empty() {
            pieces.pop_front();
        }
    }
    Ok((bytes, reached))
}
