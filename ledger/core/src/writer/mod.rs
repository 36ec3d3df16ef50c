//! The one writer. A commit writes blocks, syncs them, signs, persists the checkpoint, and only then returns.

mod create;
mod disk_space;
mod recover;
mod remove;
mod rewrite;
mod save_index;
mod state;
#[cfg(test)]
mod tests;
mod tip;

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use crate::control::{self, Cursor, Cursors, Recovery, Rotation, State};
use crate::durable::{self, Access};
use crate::error::{Error, IoContext, Result};
use crate::keystore::LedgerKeys;
use crate::{Batch, Block, Class, DataDir, KeyHistory, KeyRole, Ledger, SignedCheckpoint, SigningKey};
pub use recover::ExternalCheckpoint;
use state::{StateRecords, state_blocks};
use tip::Tip;

/// A segment is closed at the first commit past this size. An erasure rewrites whole segments.
const SEGMENT_BYTES: u64 = 128 << 20;
/// It is also closed at this many blocks, since opening a ledger reads the newest segment's headers.
const SEGMENT_BLOCKS: u64 = 12_288;
/// The cursor that names a segment which must not grow any more.
const ENDED: &str = "ledger/ended-segment";

/// Holds a ledger's lock and signing key, and appends to it.
pub struct Writer {
    dir: DataDir,
    store: LedgerKeys,
    key: SigningKey,
    keys: KeyHistory,
    tip: Tip,
    segment: OpenSegment,
    checkpoint: SignedCheckpoint,
    cursors: Cursors,
    new_cursors: Cursors,
    new_state: StateRecords,
    recovered: Vec<Recovery>,
    /// Small blocks of events that wait to be written as one. `None` unless [`Self::share_blocks`] was called.
    shared: Option<SharedBlocks>,
    has_unsealed_summaries: bool,
    /// Whether `index/` may lack something.
    is_index_due: bool,
    /// After a failed write or sync nobody knows what the disk holds, so nothing more may be signed.
    stopped: bool,
    lock: File,
}

#[derive(Default)]
struct SharedBlocks {
    blocks: Vec<Block>,
    records: u64,
}

struct OpenSegment {
    first_block: u64,
    file: File,
    path: PathBuf,
    len: u64,
}

impl Writer {
    pub fn dir(&self) -> &DataDir {
        &self.dir
    }

    pub fn keys(&self) -> &KeyHistory {
        &self.keys
    }

    /// The newest checkpoint.
    pub fn checkpoint(&self) -> &SignedCheckpoint {
        &self.checkpoint
    }

    /// What was moved to quarantine when this writer started.
    pub fn recovered(&self) -> &[Recovery] {
        &self.recovered
    }

    /// The cursors whose names start with `prefix`, as the next commit will leave them.
    pub fn cursors_with_prefix(&self, prefix: &str) -> Cursors {
        let mut found = Cursors::new();
        for cursors in [&self.cursors, &self.new_cursors] {
            for (name, value) in cursors.range(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix)) {
                Cursor { name: name.clone(), value: value.clone() }.apply(&mut found);
            }
        }
        found
    }

    /// A cursor as the next commit will leave it, and whether it has been set since the last commit.
    pub fn cursor(&self, name: &str) -> (Option<&serde_json::Value>, bool) {
        let new = self.new_cursors.get(name);
        (new.or(self.cursors.get(name)).filter(|value| !value.is_null()), new.is_some())
    }

    /// Releases the locks. This writer can write no more, and what it has not committed is lost.
    pub fn release(&mut self) {
        self.stopped = true;
        let _closing_also_unlocks = self.store.unlock().and(self.lock.unlock());
    }

    /// Sets a cursor in the next commit. `null` removes it.
    pub fn set_cursor(&mut self, name: String, value: serde_json::Value) {
        self.new_cursors.insert(name, value);
    }

    /// Until the next commit, small blocks of events that are appended one after another become one block.
    pub fn share_blocks(&mut self) {
        self.shared.get_or_insert_default();
    }

    /// Writes blocks and returns their records' numbers. They are not part of the ledger until the next commit.
    pub fn append(&mut self, blocks: impl IntoIterator<Item = Block>) -> Result<Range<u64>> {
        self.guarded(|writer| {
            // Only between commits, so that all uncommitted bytes lie at the end of the newest segment.
            if writer.is_committed() && writer.is_segment_due() {
                writer.open_segment()?;
            }
            let first = writer.next_seq();
            for block in blocks {
                match &mut writer.shared {
                    Some(shared) if block.text.is_some() => {
                        shared.records += u64::from(block.count);
                        shared.blocks.push(block);
                    }
                    _ => {
                        writer.write_shared()?;
                        writer.write(&block)?;
                    }
                }
            }
            Ok(first..writer.next_seq())
        })
    }

    /// Appends a block of one record, and gives its number.
    pub fn append_record(&mut self, class: Class, type_name: &'static str, record: &impl Serialize) -> Result<u64> {
        Ok(self.append(single(class, type_name, record)?)?.start)
    }

    /// Makes all that was appended durable and signed.
    pub fn commit(&mut self) -> Result<&SignedCheckpoint> {
        self.sign_and_publish()?;
        self.update_index();
        Ok(&self.checkpoint)
    }

    fn sign_and_publish(&mut self) -> Result<()> {
        self.guarded(|writer| {
            writer.write_shared()?;
            writer.shared = None;
            let new_cursors = std::mem::take(&mut writer.new_cursors);
            let state = state_blocks(&std::mem::take(&mut writer.new_state), &new_cursors)?;
            if !state.is_empty() {
                writer.append(state)?;
            }
            if writer.is_committed() {
                return Ok(());
            }
            writer.segment.file.sync_data().while_trying("sync", &writer.segment.path)?;
            let checkpoint = writer.tip.checkpoint(&writer.keys).sign(&writer.key);
            publish(&writer.dir, &writer.store, &checkpoint)?;
            writer.checkpoint = checkpoint;
            new_cursors.into_iter().for_each(|(name, value)| Cursor { name, value }.apply(&mut writer.cursors));
            Ok(())
        })
    }

    /// Commits, and closes the current segment.
    pub fn close_segment(&mut self) -> Result<()> {
        self.start_segment()?;
        self.commit().map(drop)
    }

    fn start_segment(&mut self) -> Result<()> {
        self.sign_and_publish()?;
        self.guarded(Self::open_segment)?;
        self.sign_and_publish()
    }

    /// Commits, and lets the newest segment grow no more. Unlike [`Self::close_segment`] it opens no other, so the
    /// checkpoint that it gives is the last that was signed, and covers whole files.
    pub fn end_segment(&mut self) -> Result<&SignedCheckpoint> {
        self.commit()?;
        if !self.has_ended_segment() {
            // If a new segment is due, open it now, so that the cursor names that one.
            self.append([])?;
            self.set_cursor(ENDED.into(), self.segment.first_block.into());
        }
        self.commit()
    }

    /// The size of the newest segment.
    pub fn segment_bytes(&self) -> u64 {
        self.segment.len
    }

    fn has_ended_segment(&self) -> bool {
        self.cursors.get(ENDED).is_some_and(|first_block| *first_block == self.segment.first_block)
    }

    /// Replaces the signing key, and destroys the old one.
    pub fn rotate_key(&mut self) -> Result<()> {
        let new = SigningKey::generate(self.key.public().name(), KeyRole::Ledger)?;
        self.store.save_key(&new)?;
        // Any new segment opens now, so that the rotation's block gets the number that its note names.
        self.append([])?;
        let note = KeyHistory::rotation_note(&self.key, &new, self.tip.size() + 1);
        self.append_record(Class::Permanent, control::ROTATION, &Rotation { note: note.clone() })?;
        self.guarded(|writer| writer.keys.rotate(note))?;
        let old = std::mem::replace(&mut self.key, new);
        self.commit()?;
        self.store.destroy_key(old.public())
    }

    fn is_committed(&self) -> bool {
        self.tip.size() == self.checkpoint.size && self.next_seq() == self.tip.next_seq
    }

    fn next_seq(&self) -> u64 {
        self.tip.next_seq + self.shared.as_ref().map_or(0, |shared| shared.records)
    }

    fn is_segment_due(&self) -> bool {
        // Each segment repeats the cursors, so many cursors need longer segments.
        let max_blocks = SEGMENT_BLOCKS.max(self.cursors.len() as u64);
        self.segment.len >= SEGMENT_BYTES
            || self.tip.size() - self.segment.first_block >= max_blocks
            || self.has_ended_segment()
            || self.has_unsealed_summaries
    }

    fn write_shared(&mut self) -> Result<()> {
        let Some(shared) = self.shared.as_mut().map(std::mem::take) else { return Ok(()) };
        Block::merge(shared.blocks)?.iter().try_for_each(|block| self.write(block))
    }

    fn write(&mut self, block: &Block) -> Result<()> {
        let (frame, segment) = (self.tip.frames(std::slice::from_ref(block)), &mut self.segment);
        segment.file.write_all(&frame).while_trying("write", &segment.path)?;
        segment.len += frame.len() as u64;
        Ok(())
    }

    /// Waits while a removal is unfinished, which moves blocks and may need all the free space.
    fn update_index(&mut self) {
        if !self.has_unfinished_removal() && std::mem::take(&mut self.is_index_due) && !self.dir.is_spool() {
            let _readers_can_do_without = Ledger::open(&self.dir).and_then(|ledger| ledger.save_index());
        }
    }

    /// A segment appears with its state already in it, so a verifier can tell it from a stray file before it is committed.
    fn open_segment(&mut self) -> Result<()> {
        let first_block = self.tip.size();
        let path = self.dir.segment(first_block);
        self.tip.close_segment();
        self.has_unsealed_summaries = false;
        self.is_index_due = true;
        let state =
            State { tree: self.tip.tree.peaks().to_vec(), keys: self.keys.clone(), summaries: self.tip.summaries };
        let mut blocks = single(Class::State, control::STATE, &state)?;
        blocks.extend(cursor_blocks(&self.cursors)?);
        let bytes = self.tip.frames(&blocks);
        durable::replace_via(&self.dir.scratch().join("segment"), &path, Access::Shared, |file| {
            file.write_all(&bytes)
        })?;
        self.segment = OpenSegment::at(&self.dir, first_block, bytes.len() as u64)?;
        Ok(())
    }

    fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.stopped {
            return Err(Error::Stopped);
        }
        step(self).inspect_err(|_| self.stopped = true)
    }
}

impl OpenSegment {
    fn at(dir: &DataDir, first_block: u64, len: u64) -> Result<Self> {
        let path = dir.segment(first_block);
        Ok(Self {
            first_block,
            file: OpenOptions::new().append(true).open(&path).while_trying("open", &path)?,
            path,
            len,
        })
    }
}

/// Saves a checkpoint, in the keys folder first. No published checkpoint is then newer than the copy there, which is
/// what lets a writer on a restored backup know that it is behind.
fn publish(dir: &DataDir, store: &LedgerKeys, checkpoint: &SignedCheckpoint) -> Result<()> {
    store.save_checkpoint(checkpoint)?;
    durable::replace_via(&dir.scratch().join("checkpoint"), &dir.checkpoint(), Access::Shared, |file| {
        file.write_all(checkpoint.to_string().as_bytes())
    })
}

fn single(class: Class, type_name: &'static str, record: &impl Serialize) -> Result<Vec<Block>> {
    let mut batch = Batch::new(class);
    batch.push(type_name, record)?;
    batch.finish()
}

fn cursor_blocks(cursors: &Cursors) -> Result<Vec<Block>> {
    with_cursors(Batch::new(Class::State), cursors)
}

fn with_cursors(mut batch: Batch, cursors: &Cursors) -> Result<Vec<Block>> {
    for (name, value) in cursors {
        batch.push(control::CURSOR, &Cursor { name: name.clone(), value: value.clone() })?;
    }
    batch.finish()
}

fn empty_scratch(dir: &DataDir) -> Result<()> {
    durable::create_dir(&dir.scratch(), Access::Shared)?;
    durable::list(&dir.scratch())?.iter().try_for_each(|path| durable::remove(path))
}
