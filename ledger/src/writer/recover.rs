//! Opening a ledger for writing, after a clean stop or any other.

use std::collections::BTreeMap;
use std::io;

use super::create::OWN_MARK_PREFIX;
use super::{OpenSegment, Tip, Writer, empty_scratch, publish};
use crate::acts::{self, Marks, Permanent, Recovery, State};
use crate::durable::{self, Access};
use crate::error::{Error, IoContext, Result};
use crate::header::FORMAT_VERSION;
use crate::merkle::Frontier;
use crate::segment::{Frame, Listing, Segment};
use crate::{Checkpoint, Class, DataDir, Hash, KeyHistory, KeysDir, Ledger, SignedCheckpoint};

/// A checkpoint of this ledger that someone else is known to hold.
pub struct Sighting {
    pub holder: String,
    pub checkpoint: Checkpoint,
}

/// The newest committed segment, read up to a checkpoint.
struct Replayed {
    segment: Segment,
    end: u64,
    tip: Tip,
    keys: KeyHistory,
    marks: Marks,
    /// The root at each size reached in this segment.
    roots: BTreeMap<u64, Hash>,
}

impl Writer {
    /// Takes the lock and recovers. Refuses if the keys folder or a sighting shows that this copy is behind.
    pub fn open(dir: &DataDir, keys: &KeysDir, sightings: &[Sighting]) -> Result<Self> {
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
        // Nobody is shown a spool's checkpoints, and its sealer reports one that has gone back.
        let in_keys = signed.iter().filter(|_| !dir.is_spool()).map(|copy| ("the keys folder", &**copy));
        for (holder, seen) in in_keys.chain(sightings.iter().map(|it| (it.holder.as_str(), &it.checkpoint))) {
            if !replayed.contains(dir, seen)? {
                return Err(Error::WouldFork { size: checkpoint.size, seen: seen.size, holder: holder.to_owned() });
            }
        }
        if listing.segments.last().is_some_and(|first| *first > checkpoint.size) {
            return Err(Error::Damaged("the ledger has segments far past its checkpoint".into()));
        }
        let key = store.load_key(replayed.keys.current())?;

        empty_scratch(dir)?;
        if checkpoint.size > published_size {
            publish(dir, &store, &checkpoint)?;
        }
        for (retired, _) in replayed.keys.keys().filter(|(known, _)| *known != key.public()) {
            store.destroy_key(retired)?;
        }
        let segment = OpenSegment::at(dir, replayed.segment.first_block, replayed.end)?;
        if replayed.segment.len > replayed.end {
            quarantine(dir, &replayed.segment, replayed.end, checkpoint.size)?;
            let cut = segment.file.set_len(replayed.end).and_then(|()| segment.file.sync_all());
            cut.while_trying("truncate", &segment.path)?;
        }
        if listing.segments.contains(&checkpoint.size) {
            let uncommitted = Segment::open(dir, checkpoint.size)?;
            quarantine(dir, &uncommitted, 0, checkpoint.size)?;
            durable::remove(&uncommitted.path)?;
        }

        let Replayed { tip, keys, marks, .. } = replayed;
        let (dir, new_marks, recovered) = (dir.clone(), Marks::new(), Vec::new());
        let mut writer =
            Self { dir, store, key, keys, tip, segment, checkpoint, marks, new_marks, recovered, stopped: false, lock };
        writer.record_quarantine()?;
        Ok(writer)
    }

    /// Goes by what the folder holds, so that a crash during recovery leaves nothing unrecorded.
    fn record_quarantine(&mut self) -> Result<()> {
        for path in durable::list(&self.dir.quarantine())? {
            let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let mark = format!("{OWN_MARK_PREFIX}quarantine/{file}");
            if !self.marks.contains_key(&mark) {
                let (bytes, hash) = Hash::of_file(&path)?;
                let recovery = Recovery { file, bytes, hash };
                self.append_record(Class::Permanent, acts::RECOVERY, &recovery)?;
                self.set_mark(mark, true.into());
                self.recovered.push(recovery);
            }
        }
        self.commit().map(drop)
    }
}

impl Replayed {
    fn contains(&self, dir: &DataDir, seen: &Checkpoint) -> Result<bool> {
        Ok(match self.roots.get(&seen.size) {
            Some(root) => *root == seen.root,
            None if seen.size > self.tip.size() => false,
            None => seen.size == 0 || Ledger::open(dir)?.tree().root_at(seen.size) == Some(seen.root),
        })
    }
}

fn replay(dir: &DataDir, segments: &[u64], checkpoint: &SignedCheckpoint) -> Result<Replayed> {
    let missing = |number| Error::Damaged(format!("block {number} of the ledger is missing or damaged"));
    let first_block = *segments.iter().rfind(|first| **first < checkpoint.size).ok_or_else(|| missing(0))?;
    let segment = Segment::open(dir, first_block)?;
    let (mut tip, mut permanent, mut marks) = (Tip::default(), Permanent::default(), Marks::new());
    let (mut roots, mut end) = (BTreeMap::new(), 0);
    for number in first_block..checkpoint.size {
        let frame = segment.frame_at(end)?.filter(|it| it.header.number == number).ok_or_else(|| missing(number))?;
        if frame.header.version != FORMAT_VERSION {
            return Err(Error::NewerFormat(frame.header.version));
        }
        if number == first_block {
            tip.ledger_id = frame.header.ledger_id;
            if number > 0 {
                let state = opening_state(&segment, &frame)?;
                tip.tree =
                    Frontier::resume(number, state.tree).ok_or_else(|| frame.damaged("its state is malformed"))?;
                permanent.keys = Some(state.keys);
            }
        }
        match frame.header.class() {
            Some(Class::Permanent) => {
                permanent.read(&frame.header, &segment.body(&frame)?).map_err(|cause| frame.damaged(cause))?;
            }
            Some(Class::State) => acts::apply_marks(&mut marks, &segment.body(&frame)?)?,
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
    Ok(Replayed { segment, end, tip, keys, marks, roots })
}

fn opening_state(segment: &Segment, frame: &Frame) -> Result<State> {
    let body = segment.body(frame)?;
    let state = body.records().next().and_then(|record| record.parse(acts::STATE).transpose());
    state.and_then(Result::ok).ok_or_else(|| frame.damaged("it opens a segment, yet holds no state"))
}

/// Copies a segment's bytes from `start` on. The name comes from the content, so to do it twice does no harm.
fn quarantine(dir: &DataDir, segment: &Segment, start: u64, size: u64) -> Result<()> {
    let tail = || segment.span(start, segment.len);
    let (_, hash) = Hash::of_reader(tail()).while_trying("read", &segment.path)?;
    durable::create_dir(&dir.quarantine(), Access::Shared)?;
    let path = dir.quarantine().join(format!("after-{size}-blocks-{}", &hash.to_hex()[..16]));
    durable::replace_via(&dir.scratch().join("tail"), &path, Access::Shared, |file| {
        io::copy(&mut tail(), file).map(drop)
    })
}
