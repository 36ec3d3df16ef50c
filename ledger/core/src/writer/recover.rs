//! Opening a ledger for writing, and recovering from a crash.

use std::collections::BTreeMap;
use std::io;

use super::create::OWN_CURSOR_PREFIX;
use super::remove::UNFINISHED;
use super::{OpenSegment, Tip, Writer, disk_space, empty_scratch, publish};
use crate::control::{self, ControlState, Cursors, Recovery};
use crate::durable::{self, Access};
use crate::error::{Error, IoContext, Result};
use crate::merkle::Frontier;
use crate::segment::{Listing, Segment};
use crate::{Class, DataDir, Hash, KeyHistory, KeysDir, Ledger, Ranges, SignedCheckpoint};

/// A checkpoint of this ledger that someone else is known to hold.
pub struct ExternalCheckpoint {
    pub holder: String,
    pub size: u64,
    /// `None` if the holder tells only the size.
    pub root: Option<Hash>,
}

/// The newest committed segment, read up to a checkpoint.
struct Replayed {
    segment: Segment,
    end: u64,
    tip: Tip,
    keys: KeyHistory,
    cursors: Cursors,
    /// The root at each size reached in this segment.
    roots: BTreeMap<u64, Hash>,
}

impl Writer {
    /// Takes the lock and recovers. Refuses if the keys folder or an `external` checkpoint shows that this copy is behind.
    pub fn open(dir: &DataDir, keys: &KeysDir, external: &[ExternalCheckpoint]) -> Result<Self> {
        Self::open_to_prune(dir, keys, external, &Ranges::default())
    }

    /// As [`Self::open`], and makes room on a full disk. The caller must go on to order the pruning of `blocks`.
    pub fn open_to_prune(
        dir: &DataDir,
        keys: &KeysDir,
        external: &[ExternalCheckpoint],
        blocks: &Ranges,
    ) -> Result<Self> {
        if !dir.ledger().is_dir() {
            return Err(Error::NoLedger(dir.root().to_owned()));
        }
        if dir.ledger() == dir.root() {
            return Err(Error::Invalid(format!(
                "{} is a copy of a ledger, and can only be read",
                dir.root().display()
            )));
        }
        if durable::exists(&dir.restored())? {
            return Err(Error::Restored(dir.root().to_owned()));
        }
        let lock = durable::lock(&dir.lock())?;
        let listing = Listing::of(dir)?;
        let mut checkpoint = Listing::require_checkpoint(listing.checkpoint)?;
        let mut replayed = replay(dir, &listing.segments, &checkpoint)?;
        let store = keys.open_for(&replayed.tip.ledger_id)?;
        let published_size = checkpoint.size;

        // A crash can fall between signing a checkpoint and publishing it. Its blocks were synced, so they stay:
        // to drop them would put a second signature on the same size.
        let signed = store.signed_checkpoints()?;
        for newer in &signed {
            if newer.size > checkpoint.size {
                match replay(dir, &listing.segments, newer) {
                    Ok(further) => (replayed, checkpoint) = (further, newer.clone()),
                    Err(Error::Damaged(_)) => {}
                    Err(other) => return Err(other),
                }
            }
        }
        // A spool's checkpoints are never published, and its sealer reports a spool that was rolled back.
        let in_keys =
            signed.iter().filter(|_| !dir.is_spool()).map(|copy| ("the keys folder", copy.size, Some(copy.root)));
        for (holder, seen, root) in in_keys.chain(external.iter().map(|it| (it.holder.as_str(), it.size, it.root))) {
            if !replayed.contains(dir, seen, root)? {
                return Err(Error::WouldFork { size: checkpoint.size, seen, holder: holder.to_owned() });
            }
        }
        if listing.segments.last().is_some_and(|first| *first > checkpoint.size) {
            return Err(Error::Damaged("the ledger has segments far past its checkpoint".into()));
        }
        let key = store.load_key(replayed.keys.current())?;

        empty_scratch(dir)?;
        for (retired, _) in replayed.keys.keys().filter(|(known, _)| *known != key.public()) {
            store.destroy_key(retired)?;
        }
        let segment = OpenSegment::at(dir, replayed.segment.first_block, replayed.end)?;
        let is_removing = !blocks.is_empty() || replayed.cursors.contains_key(UNFINISHED);
        let mut dropped = Vec::new();
        let mut set_aside = |segment: &Segment, start: u64| {
            let tail = describe_tail(segment, start, checkpoint.size)?;
            // A removal empties the quarantine anyway, so on a full disk the tail is dropped instead.
            if is_removing && !disk_space::has_space(dir, tail.bytes + disk_space::SLACK_BYTES)? {
                dropped.push(tail);
                return Ok(());
            }
            quarantine(dir, segment, start, &tail.file)
        };
        if replayed.segment.len > replayed.end {
            set_aside(&replayed.segment, replayed.end)?;
            let cut = segment.file.set_len(replayed.end).and_then(|()| segment.file.sync_all());
            cut.while_trying("truncate", &segment.path)?;
        }
        if listing.segments.contains(&checkpoint.size) {
            let uncommitted = Segment::open(dir, checkpoint.size)?;
            set_aside(&uncommitted, 0)?;
            durable::remove(&uncommitted.path)?;
        }
        let unrecorded = [unrecorded_quarantine(dir, &replayed.cursors)?, dropped].concat();
        if !blocks.is_empty() {
            disk_space::free_space_to_prune(dir, blocks, disk_space::bytes_for_order(&replayed.cursors)?)?;
        } else if is_removing {
            disk_space::free_space(dir, disk_space::SLACK_BYTES)?;
        }
        if checkpoint.size > published_size {
            publish(dir, &store, &checkpoint)?;
        }
        let _best_effort = store.note_ledger(replayed.keys.first(), dir);

        let has_closed_segments = segment.first_block > 0;
        let Replayed { mut tip, keys, cursors, .. } = replayed;
        // The first release sealed no summaries. They are computed once, and the next append opens a segment that seals them.
        let mut has_unsealed_summaries = false;
        if tip.summaries.is_none()
            && let Ok(ledger) = Ledger::open_at(dir, checkpoint.clone())
        {
            tip.summaries = Some(ledger.headers.summaries_hash());
            has_unsealed_summaries = !is_removing;
        }
        let mut writer = Self {
            dir: dir.clone(),
            store,
            key,
            keys,
            tip,
            segment,
            checkpoint,
            cursors,
            new_cursors: Cursors::new(),
            new_state: Vec::new(),
            recovered: Vec::new(),
            shared: None,
            has_unsealed_summaries,
            is_index_due: has_closed_segments && !has_unsealed_summaries,
            stopped: false,
            lock,
        };
        for recovery in unrecorded {
            writer.append_record(Class::Permanent, control::RECOVERY, &recovery)?;
            writer.set_cursor(quarantine_cursor(&recovery.file), true.into());
            writer.recovered.push(recovery);
        }
        writer.sign_and_publish()?;
        if !is_removing {
            writer.update_index();
        }
        Ok(writer)
    }
}

impl Replayed {
    fn contains(&self, dir: &DataDir, size: u64, root: Option<Hash>) -> Result<bool> {
        Ok(match (root, self.roots.get(&size)) {
            _ if size > self.tip.size() => false,
            (None, _) => true,
            (Some(root), Some(own)) => root == *own,
            (Some(root), None) => size == 0 || Ledger::open(dir)?.tree().root_at(size)? == Some(root),
        })
    }
}

fn replay(dir: &DataDir, segments: &[u64], checkpoint: &SignedCheckpoint) -> Result<Replayed> {
    let missing = Error::missing_block;
    let first_block = *segments.iter().rfind(|first| **first < checkpoint.size).ok_or_else(|| missing(0))?;
    let segment = Segment::open(dir, first_block)?;
    let (mut tip, mut permanent, mut cursors) = (Tip::default(), ControlState::default(), Cursors::new());
    let (mut roots, mut end) = (BTreeMap::new(), 0);
    for number in first_block..checkpoint.size {
        let frame = segment.frame_at(end)?.filter(|it| it.header.number == number).ok_or_else(|| missing(number))?;
        if !frame.header.has_known_format() {
            return Err(Error::NewerFormat(frame.header.version));
        }
        if number == first_block {
            tip.ledger_id = frame.header.ledger_id;
            tip.summaries = Some(Hash::default());
            if number > 0 {
                let state = segment.opening_state(&frame)?;
                tip.summaries = state.summaries;
                tip.tree =
                    Frontier::resume(number, state.tree).ok_or_else(|| frame.damaged("its state is malformed"))?;
                permanent.keys = Some(state.keys);
            }
        }
        match frame.header.class() {
            Some(Class::Permanent) => {
                permanent.read(&frame.header, &segment.body(&frame)?).map_err(|cause| frame.damaged(cause))?;
            }
            Some(Class::State) => control::apply_cursors(&mut cursors, &segment.body(&frame)?)?,
            _ => {}
        }
        tip.advance(&frame.header);
        roots.extend(tip.tree.root().map(|root| (tip.size(), root)));
        end = frame.end();
    }
    // The state came from the segment itself. The signed root is what vouches for it.
    let keys = permanent.keys.ok_or_else(|| missing(0))?;
    if tip.checkpoint(&keys) != **checkpoint {
        return Err(Error::Damaged("the ledger's newest blocks are not those that its checkpoint signs".into()));
    }
    keys.check(checkpoint).map_err(|cause| Error::Damaged(format!("the ledger's checkpoint {cause}")))?;
    Ok(Replayed { segment, end, tip, keys, cursors, roots })
}

/// Describes a segment's bytes from `start` on. The name comes from their hash, so quarantining twice does no harm.
fn describe_tail(segment: &Segment, start: u64, size: u64) -> Result<Recovery> {
    let (bytes, hash) = Hash::of_reader(segment.span(start, segment.len)).while_trying("read", &segment.path)?;
    Ok(Recovery { file: format!("after-{size}-blocks-{}", &hash.to_hex()[..16]), bytes, hash })
}

fn quarantine(dir: &DataDir, segment: &Segment, start: u64, name: &str) -> Result<()> {
    durable::create_dir(&dir.quarantine(), Access::Shared)?;
    durable::replace_via(&dir.scratch().join("tail"), &dir.quarantine().join(name), Access::Shared, |file| {
        io::copy(&mut segment.span(start, segment.len), file).map(drop)
    })
}

/// The quarantined files that have no record. It lists the folder, so that a crash during recovery loses none.
fn unrecorded_quarantine(dir: &DataDir, cursors: &Cursors) -> Result<Vec<Recovery>> {
    let mut unrecorded = Vec::new();
    for path in durable::list(&dir.quarantine())? {
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !cursors.contains_key(&quarantine_cursor(&file)) {
            let (bytes, hash) = Hash::of_file(&path)?;
            unrecorded.push(Recovery { file, bytes, hash });
        }
    }
    Ok(unrecorded)
}

fn quarantine_cursor(file: &str) -> String {
    format!("{OWN_CURSOR_PREFIX}quarantine/{file}")
}
