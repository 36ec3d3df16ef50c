//! Freeing space on a full disk, so that a removal can be ordered and applied.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

use super::cursor_blocks;
use crate::control::Cursors;
use crate::error::{Error, IoContext, Result};
use crate::{Class, DataDir, Ledger, Ranges, durable};

pub(super) const PAGE_BYTES: u64 = 4096;
/// For partly filled pages, a folder, and the drafts of checkpoints.
pub(super) const SLACK_BYTES: u64 = 4 * PAGE_BYTES;

/// A segment whose space can be given back to the file system piece by piece.
pub(super) struct Punchable<'p> {
    pub file: File,
    pub path: &'p Path,
}

impl<'p> Punchable<'p> {
    /// `None` if the file system cannot punch holes, or the file has another name, as a backup made of hard links has.
    pub(super) fn open(path: &'p Path) -> Result<Option<Self>> {
        let file = OpenOptions::new().read(true).write(true).open(path).while_trying("open", path)?;
        let found = file.metadata().while_trying("read", path)?;
        let is_supported = punch_hole(&file, found.len()..found.len() + 1) != Err(Errno::OPNOTSUPP);
        Ok((is_supported && found.nlink() == 1).then_some(Self { file, path }))
    }

    /// The bytes read as zeros afterwards.
    pub(super) fn free(&self, bytes: Range<u64>) -> Result<()> {
        let punched = if bytes.is_empty() { Ok(()) } else { punch_hole(&self.file, bytes) };
        punched.map_err(io::Error::from).and_then(|()| self.file.sync_all()).while_trying("free space in", self.path)
    }
}

/// The space needed to open a segment and commit a short order in it.
pub(super) fn bytes_for_order(cursors: &Cursors) -> Result<u64> {
    let cursors: usize = cursor_blocks(cursors)?.iter().map(|block| block.stored.len()).sum();
    Ok(cursors as u64 + 2 * PAGE_BYTES + SLACK_BYTES)
}

/// Whether `bytes` are free. It allocates them briefly, since `statvfs` shows neither quotas nor who may use root's reserve.
pub(super) fn has_space(dir: &DataDir, bytes: u64) -> Result<bool> {
    let disk = statvfs(dir.root()).map_err(io::Error::from).while_trying("measure the disk of", dir.root())?;
    if disk.f_blocks > 0 && disk.f_bfree.saturating_mul(disk.f_frsize) < bytes {
        return Ok(false);
    }
    let path = dir.scratch().join("room");
    let allocated = File::create(&path).and_then(|file| {
        fs::remove_file(&path)?;
        Ok(fallocate(&file, FallocateFlags::empty(), 0, bytes)?)
    });
    match allocated {
        Err(cause) if Errno::from_io_error(&cause) == Some(Errno::OPNOTSUPP) => Ok(true),
        allocated => match allocated.while_trying("allocate", &path) {
            Err(cause) if cause.is_disk_full() => Ok(false),
            allocated => allocated.map(|()| true),
        },
    }
}

/// Deletes what a removal would delete or rebuild anyway, until `bytes` are free. Returns whether they are.
pub(super) fn free_space(dir: &DataDir, bytes: u64) -> Result<bool> {
    if has_space(dir, bytes)? {
        return Ok(true);
    }
    durable::remove(&dir.cache())?;
    durable::remove(&dir.quarantine())?;
    if has_space(dir, bytes)? {
        return Ok(true);
    }
    discard_snapshots(dir)?;
    has_space(dir, bytes)
}

/// As [`free_space`], for the order to prune `blocks`.
///
/// When nothing else is left to delete, it frees the bodies of the oldest events among them before the order is signed.
/// They count as damaged until it is, so it frees none unless they are enough, and no more than it needs.
pub(super) fn free_space_to_prune(dir: &DataDir, blocks: &Ranges, bytes: u64) -> Result<()> {
    if free_space(dir, bytes)? {
        return Ok(());
    }
    let (no_room, ledger) = (Error::DiskFull { dir: dir.root().to_owned(), bytes }, Ledger::open(dir)?);
    let (mut holes, mut freed) = (Vec::new(), 0);
    for block in blocks.runs().flat_map(|run| ledger.blocks_in(run, Some(Class::Events))) {
        let block = block?;
        let (path, frame) = (dir.segment(block.segment), &block.frame);
        let pages = frame.body_offset().next_multiple_of(PAGE_BYTES)..frame.end() / PAGE_BYTES * PAGE_BYTES;
        // Twice as much, for file systems with larger blocks.
        if freed >= 2 * bytes {
            break;
        }
        if !ledger.is_pruned(&block) && !pages.is_empty() && Punchable::open(&path)?.is_some() {
            freed += pages.end - pages.start;
            holes.push((path, pages));
        }
    }
    if freed < bytes {
        return Err(no_room);
    }
    for (path, pages) in holes {
        Punchable::open(&path)?.map_or(Ok(()), |segment| segment.free(pages))?;
        if has_space(dir, bytes)? {
            return Ok(());
        }
    }
    Err(Error::Invalid(format!(
        "{no_room}. Until the same `prune` has run, `verify` reports its oldest blocks as damaged"
    )))
}

/// Deletes the snapshots and their tables. Each folder is renamed away first, since a half-emptied `snapshots/` is damage and a missing one is not.
pub(super) fn discard_snapshots(dir: &DataDir) -> Result<()> {
    crate::manifest::remove_table_files(dir, |_| false)?;
    for folder in [dir.staging(), dir.snapshots()] {
        if durable::exists(&folder)? {
            durable::rename(&folder, &dir.scratch().join(folder.file_name().unwrap_or_default()))?;
        }
    }
    super::empty_scratch(dir)
}

fn punch_hole(file: &File, bytes: Range<u64>) -> rustix::io::Result<()> {
    fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, bytes.start, bytes.end - bytes.start)
}
