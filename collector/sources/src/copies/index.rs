//! Finding `digests` records by the time of their lines.
//!
//! Only the newest segment is read at startup. A file in `cache/` lists the times in the others, and one is read when a batch
//! overlaps it. A changed file could let copies in, so it carries a keyed hash, and is ignored unless that holds.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tollbook_files::copies::Digest;
use tollbook_ledger::Writer;
use tollbook_ledger::durable::{self, Access};
use tollbook_secrets::Scanner;

use super::digests_record::{DigestsRecord, Heading};
use super::spans::Spans;

const SPANS_OF_A_SEGMENT: usize = 32;
const SPANS_OF_A_PAGE: usize = 8;
const ENTRIES_OF_A_PAGE: usize = 256;
/// About 200 bytes each.
const HELD_ENTRIES: usize = 250_000;
/// A batch is compared with at most this many lines, and as many are held decoded.
const COMPARED_LINES: usize = 16 << 20;
/// A record's fixed memory cost, counted in lines.
const LINES_A_RECORD: usize = 64;

/// An index of the ledger's `digests` records, by which lines that are already sealed are recognised.
pub struct DigestIndex {
    /// A search opens no further segment once it has examined this many entries.
    max_searched: usize,
    /// The newest segment and the checkpoint's size, when it last caught up.
    caught_up: Option<(u64, u64)>,
    summary: Summary,
    segments: BTreeMap<u64, SegmentIndex>,
    searches: u64,
    uncommitted: Vec<Found>,
    /// By the record's `seq`.
    decoded: HashMap<u64, Arc<[Digest]>>,
    decoded_lines: usize,
}

/// A decoded `digests` record.
#[derive(Clone)]
pub(super) struct Found {
    pub heading: Arc<Heading>,
    pub digests: Arc<[Digest]>,
}

/// The times of each closed segment's lines.
#[derive(Default, Serialize, Deserialize)]
struct Summary {
    /// The ledger's first key.
    ledger: String,
    segments: BTreeMap<u64, SegmentTimes>,
}

#[derive(Serialize, Deserialize)]
struct SegmentTimes {
    /// The first block of the next segment. If that was lost uncommitted in a crash, this one has grown since.
    end: u64,
    times: Spans,
}

#[derive(Default)]
struct SegmentIndex {
    version: Option<[u64; 2]>,
    /// How far it has been read.
    offset: u64,
    entries: Vec<Entry>,
    /// The times of each full page of entries.
    pages: Vec<Spans>,
    last_search: u64,
}

#[derive(Clone)]
struct Entry {
    heading: Arc<Heading>,
    seq: u64,
    segment: u64,
    /// The offset of the record's block.
    offset: u64,
    lines: usize,
}

impl DigestIndex {
    /// An index with no limit on how far a search goes.
    pub fn for_ingest() -> Self {
        Self::searching(usize::MAX)
    }

    /// A sender chooses its lines' times, and must not be able to keep the sealer reading old segments.
    pub fn for_serve() -> Self {
        Self::searching(HELD_ENTRIES)
    }

    fn searching(max_searched: usize) -> Self {
        Self {
            max_searched,
            caught_up: None,
            summary: Summary::default(),
            segments: BTreeMap::new(),
            searches: 0,
            uncommitted: Vec::new(),
            decoded: HashMap::new(),
            decoded_lines: 0,
        }
    }

    /// The record goes into the writer's next commit.
    pub(super) fn add(&mut self, writer: &mut Writer, heading: Heading, digests: Arc<[Digest]>) -> Result<()> {
        self.forget_committed(writer);
        DigestsRecord::add(writer, &heading, &digests)?;
        self.uncommitted.push(Found { heading: Arc::new(heading), digests });
        Ok(())
    }

    /// The wanted records that have lines at `times`, oldest first.
    pub(super) fn find(
        &mut self,
        writer: &Writer,
        scanner: &Scanner,
        times: &Spans,
        is_wanted: impl Fn(&Heading) -> bool,
    ) -> Result<Vec<Found>> {
        self.catch_up(writer, scanner)?;
        let fits = |heading: &Heading| heading.times.overlaps(times) && is_wanted(heading);
        let closed = self.summary.segments.iter().rev().filter(|(_, own)| own.times.overlaps(times));
        let closed: Vec<u64> = closed.map(|(segment, _)| *segment).collect();
        let newest = self.segments.get(&writer.newest_segment());
        let mut entries: Vec<Entry> = newest.iter().flat_map(|newest| newest.find(times, &fits)).cloned().collect();
        let mut searched = 0;
        for segment in closed {
            if searched >= self.max_searched {
                break;
            }
            let index = self.read_segment(writer, segment)?;
            searched += index.entries.len();
            entries.extend(index.find(times, &fits).cloned());
        }
        keep_quietest(&mut entries);
        entries.sort_unstable_by_key(|entry| entry.seq);
        let mut found = Vec::with_capacity(entries.len());
        for entry in entries {
            found.extend(self.digests_of(writer, &entry)?.map(|digests| Found { heading: entry.heading, digests }));
        }
        found.extend(self.uncommitted.iter().filter(|record| fits(&record.heading)).cloned());
        Ok(found)
    }

    /// Drops the pending records that were committed, or lost when the writer failed.
    fn forget_committed(&mut self, writer: &Writer) {
        if !writer.has_new_state() {
            self.uncommitted.clear();
        }
    }

    fn catch_up(&mut self, writer: &Writer, scanner: &Scanner) -> Result<()> {
        self.forget_committed(writer);
        let (newest, size) = (writer.newest_segment(), writer.checkpoint().size);
        if self.caught_up == Some((newest, size)) {
            return Ok(());
        }
        if self.caught_up.is_none_or(|(segment, _)| segment != newest) {
            self.summarize_closed_segments(writer, &scanner.key().derive("tollbook 2026 times of segments"))?;
        }
        self.read_segment(writer, newest)?;
        self.caught_up = Some((newest, size));
        Ok(())
    }

    fn summarize_closed_segments(&mut self, writer: &Writer, key: &[u8; 32]) -> Result<()> {
        let ledger = writer.keys().first().to_string();
        if self.summary.ledger != ledger {
            let saved = Summary::load(writer, key).filter(|saved| saved.ledger == ledger);
            self.summary = saved.unwrap_or(Summary { ledger, segments: BTreeMap::new() });
        }
        let (mut segments, mut has_grown) = (BTreeMap::new(), false);
        let closed = writer.closed_segments()?;
        let ends = closed.iter().copied().skip(1).chain([writer.newest_segment()]);
        for (segment, end) in closed.iter().copied().zip(ends) {
            let times = match self.summary.segments.get(&segment).filter(|known| known.end == end) {
                Some(known) => known.times.clone(),
                None => {
                    has_grown = true;
                    times_of(&self.read_segment(writer, segment)?.entries, SPANS_OF_A_SEGMENT)
                }
            };
            segments.insert(segment, SegmentTimes { end, times });
        }
        self.summary.segments = segments;
        if has_grown {
            let _without_it_the_next_start_reads_them_again = self.summary.save(writer, key);
        }
        Ok(())
    }

    /// Reads the unread part of a segment, and evicts the least recently used segments.
    fn read_segment(&mut self, writer: &Writer, segment: u64) -> Result<&SegmentIndex> {
        let version = writer.segment_version(segment)?;
        let mut index = self.segments.remove(&segment).filter(|index| index.version == version).unwrap_or_default();
        self.searches += 1;
        (index.version, index.last_search) = (version, self.searches);
        index.offset = writer.visit_state(segment, index.offset, |offset, body| {
            index.entries.extend(DigestsRecord::all_in(body).map(|(seq, record)| Entry {
                lines: record.line_count(),
                heading: Arc::new(record.of),
                seq,
                segment,
                offset,
            }));
            true
        })?;
        let new_pages = index.entries.chunks_exact(ENTRIES_OF_A_PAGE).skip(index.pages.len());
        index.pages.extend(new_pages.map(|page| times_of(page, SPANS_OF_A_PAGE)));

        let mut closed: Vec<_> = self.segments.iter().filter(|(other, _)| **other != writer.newest_segment()).collect();
        closed.sort_unstable_by_key(|(_, index)| std::cmp::Reverse(index.last_search));
        let mut held = 0;
        let surplus = closed.into_iter().skip_while(|(_, index)| {
            let has_room = held < HELD_ENTRIES;
            held += index.entries.len();
            has_room
        });
        for other in surplus.map(|(other, _)| *other).collect::<Vec<_>>() {
            self.segments.remove(&other);
        }
        Ok(self.segments.entry(segment).or_insert(index))
    }

    /// `None` if its block can no longer be read.
    fn digests_of(&mut self, writer: &Writer, entry: &Entry) -> Result<Option<Arc<[Digest]>>> {
        if !self.decoded.contains_key(&entry.seq) {
            if self.decoded_lines > COMPARED_LINES {
                (self.decoded, self.decoded_lines) = Default::default();
            }
            writer.visit_state(entry.segment, entry.offset, |_, body| {
                for (seq, record) in DigestsRecord::all_in(body) {
                    self.decoded_lines += record.line_count() + LINES_A_RECORD;
                    self.decoded.insert(seq, record.digests().into());
                }
                false
            })?;
        }
        Ok(self.decoded.get(&entry.seq).cloned())
    }
}

impl Summary {
    fn path(writer: &Writer) -> PathBuf {
        writer.dir().cache().join("digests")
    }

    fn load(writer: &Writer, key: &[u8; 32]) -> Option<Self> {
        let mut bytes = Vec::new();
        durable::open_regular(&Self::path(writer)).ok()?.read_to_end(&mut bytes).ok()?;
        let (hash, json) = bytes.split_first_chunk::<32>()?;
        (blake3::keyed_hash(key, json) == *hash).then(|| serde_json::from_slice(json).ok())?
    }

    fn save(&self, writer: &Writer, key: &[u8; 32]) -> Result<()> {
        durable::create_dir(&writer.dir().cache(), Access::OwnerOnly)?;
        let json = serde_json::to_vec(self)?;
        let bytes = [blake3::keyed_hash(key, &json).as_bytes(), json.as_slice()].concat();
        Ok(durable::replace(&Self::path(writer), &bytes, Access::OwnerOnly)?)
    }
}

impl SegmentIndex {
    fn find(&self, times: &Spans, fits: &impl Fn(&Heading) -> bool) -> impl Iterator<Item = &Entry> {
        let pages = self.entries.chunks(ENTRIES_OF_A_PAGE).enumerate();
        let pages = pages.filter(|(at, _)| self.pages.get(*at).is_none_or(|page| page.overlaps(times)));
        pages.flat_map(|(_, page)| page).filter(|entry| fits(&entry.heading))
    }
}

fn times_of(entries: &[Entry], most: usize) -> Spans {
    Spans::covering(entries.iter().flat_map(|entry| entry.heading.times.iter()), most)
}

/// Drops the busiest entries. A batch that overlaps too many lines covers a long time, so its own log is a quiet one.
fn keep_quietest(entries: &mut Vec<Entry>) {
    entries.sort_by_cached_key(|entry| entry.lines as i64 * 1_000_000 / (entry.heading.times.milliseconds() + 1000));
    let mut lines = 0;
    entries.retain(|entry| {
        lines += entry.lines + LINES_A_RECORD;
        lines <= COMPARED_LINES
    });
}
