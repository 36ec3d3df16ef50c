//! One pass over the segments, which continues past damage, in memory that does not grow with the blocks.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::{DamageKind, Options, Report, Span};
use crate::control::{self, ControlState, State};
use crate::error::Result;
use crate::header::tree_leaf;
use crate::merkle::{Frontier, Rfc6962};
use crate::segment::{Form, Frame, Segment};
use crate::summary::Summarizer;
use crate::{Body, Checkpoint, Class, DataDir, Hash, Header, KeyHistory, Ranges};
use tollbook_text::counted;

/// Bodies are checked in parallel, this many stored bytes or blocks at a time.
const GROUP_BYTES: u64 = 4 << 20;
const GROUP_BLOCKS: usize = 256;

pub(super) struct Walk<'a> {
    dir: &'a DataDir,
    options: &'a Options,
    report: Report,
    seen: WalkSummary,
    /// The committed size, or no limit if the checkpoint is lost.
    limit: u64,
    /// The sizes that checkpoints sign.
    wanted: BTreeSet<u64>,
    /// The tree so far, and the block from which its leaves were seen here. `None` while blocks are missing from it.
    tree: Option<(Frontier<Rfc6962>, u64)>,
    /// The current segment's summary, and the hash of those before it.
    summarizer: Summarizer,
    summaries: Hash,
    ledger_id: Option<[u8; 16]>,
    /// The last block. It enters the tree once the next header confirms its hash.
    last: Option<Frame>,
    stray: Option<StrayBytes>,
    /// The newest segment's file, and the bytes in it past the checkpoint.
    tail: Option<(u64, u64)>,
}

/// What the pass learned.
#[derive(Default)]
pub(super) struct WalkSummary {
    /// One more than the highest block number found.
    pub size: u64,
    pub permanent: ControlState,
    pub newer_format: Option<u16>,
    /// The newest manifest block and the one before it, each with its stored body.
    pub manifests: [Option<(Frame, Vec<u8>)>; 2],
    /// Where each manifest that is not pruned was found, by its `seq`. The newest may point to any of them.
    pub manifest_places: BTreeMap<u64, BlockPlace>,
    /// For each wanted size, the roots that the blocks could have had, and the first block that went into them.
    roots: BTreeMap<u64, (Vec<Hash>, u64)>,
    agreed: BTreeSet<u64>,
    pruned: Ranges,
    permanent_blocks: Ranges,
    /// The stored hash and the erased records of each rewritten block.
    rewritten: BTreeMap<u64, (Hash, Ranges)>,
}

pub(super) struct BlockPlace {
    pub segment: u64,
    pub offset: u64,
    pub header_hash: Hash,
}

/// Bytes where a block should have started.
struct StrayBytes {
    segment: u64,
    bytes: u64,
    /// If they are a damaged frame, one of these may be its header's true hash.
    hashes: Vec<Hash>,
}

/// What checking a body found, with the body itself if the walk needs to read it.
type Checked = Result<(Hash, Option<Body>), String>;

impl<'a> Walk<'a> {
    pub(super) fn new(dir: &'a DataDir, options: &'a Options, wanted: BTreeSet<u64>, report: Report) -> Self {
        let mut seen = WalkSummary::default();
        // The genesis record replaces this. If that record is lost, rotations can still be followed from here.
        seen.permanent.keys = options.key.clone().map(KeyHistory::new);
        let limit = report.checkpoint.as_ref().map_or(u64::MAX, |checkpoint| checkpoint.size);
        let tree = Some((Frontier::default(), 0));
        Self {
            dir,
            options,
            report,
            seen,
            limit,
            wanted,
            tree,
            summarizer: Summarizer::default(),
            summaries: Hash::default(),
            ledger_id: None,
            last: None,
            stray: None,
            tail: None,
        }
    }

    pub(super) fn segment(&mut self, first_block: u64, progress: &dyn Fn(u64)) {
        if let Some((closed, bytes)) = self.tail.take().filter(|(_, bytes)| *bytes > 0) {
            self.damage(
                DamageKind::StrayBytes,
                closed,
                format!("this closed segment has {} at its end", counted(bytes, "stray byte")),
            );
        }
        let walked = Segment::open(self.dir, first_block).and_then(|segment| {
            if self.seen.size >= self.limit {
                self.uncommitted_segment(&segment)
            } else {
                self.committed_segment(&segment, progress)
            }
        });
        match walked {
            // Recovery may have moved it aside since the folder was listed.
            Err(cause) if cause.is_not_found() && first_block == self.limit => {}
            Err(cause) => self.damage(DamageKind::Unreadable, first_block, cause.to_string()),
            Ok(()) => {}
        }
    }

    pub(super) fn finish(mut self) -> (Report, WalkSummary) {
        let stray = self.stray.take();
        self.push_last_leaf(None);
        let size = self.seen.size;
        if size < self.limit && self.report.checkpoint.is_some() {
            self.report_missing(size..self.limit, stray.as_ref());
            if let (Some(stray), Some((tree, from))) = (stray.filter(|_| size + 1 == self.limit), &self.tree) {
                let with = |hash| {
                    let mut tree = tree.clone();
                    tree.push(tree_leaf(hash));
                    tree.root()
                };
                self.seen.roots.insert(self.limit, (stray.hashes.iter().filter_map(with).collect(), *from));
            }
            self.seen.size = self.limit;
        } else if let Some(stray) = stray {
            self.report_stray_bytes(&stray);
        }
        self.report.uncommitted_bytes = self.tail.map_or(0, |(_, bytes)| bytes);
        self.report.blocks = self.seen.size;
        let outside = self.options.checkpoints.iter().map(|(_, checkpoint)| checkpoint);
        self.seen.agreed = outside.filter(|it| self.seen.blocks_under(it).is_some()).map(|it| it.size).collect();
        (self.report, self.seen)
    }

    /// A writer may have opened a segment that no checkpoint covers yet. It must carry on the chain.
    fn uncommitted_segment(&mut self, segment: &Segment) -> Result<()> {
        let last_hash = self.last.as_ref().map(|last| last.header_hash);
        let follows = |frame: Frame| frame.header.number == self.limit && Some(frame.header.previous) == last_hash;
        if segment.first_block == self.limit && segment.frame_at(0)?.is_some_and(follows) {
            self.tail = Some((segment.first_block, segment.len));
        } else {
            self.damage(
                DamageKind::StrayFile,
                segment.first_block,
                "this segment lies past the checkpoint and does not continue the chain",
            );
        }
        Ok(())
    }

    fn committed_segment(&mut self, segment: &Segment, progress: &dyn Fn(u64)) -> Result<()> {
        if segment.len == 0 {
            self.damage(DamageKind::StrayFile, segment.first_block, "this segment is empty");
        }
        let (mut offset, mut group, mut group_start) = (0, Vec::new(), 0);
        while self.seen.size < self.limit && offset < segment.len {
            let frame = segment.next_frame_from(offset)?;
            let start = frame.as_ref().map_or(segment.len, |frame| frame.offset);
            if start > offset {
                self.note_stray_bytes(segment, offset, start)?;
            }
            offset = frame.as_ref().map_or(segment.len, Frame::end);
            group.extend(frame.filter(|frame| self.place(segment, frame)));
            if offset - group_start >= GROUP_BYTES || group.len() >= GROUP_BLOCKS {
                self.check_bodies(segment, std::mem::take(&mut group));
                progress(offset - std::mem::replace(&mut group_start, offset));
            }
        }
        self.check_bodies(segment, group);
        progress(segment.len - group_start);
        self.tail = Some((segment.first_block, segment.len - offset));
        Ok(())
    }

    fn note_stray_bytes(&mut self, segment: &Segment, start: u64, end: u64) -> Result<()> {
        if let Some(earlier) = self.stray.take() {
            self.report_stray_bytes(&earlier);
        }
        let hashes = segment.prefix_at(start)?.map_or(Vec::new(), |prefix| {
            let (header, rest) = prefix.split_at(Header::LEN);
            [Hash::of(header)].into_iter().chain(rest.first_chunk().copied().map(Hash)).collect()
        });
        self.stray = Some(StrayBytes { segment: segment.first_block, bytes: end - start, hashes });
        Ok(())
    }

    /// Checks that a frame continues the chain. False if it does not belong there.
    fn place(&mut self, segment: &Segment, frame: &Frame) -> bool {
        let (header, expected, file) = (&frame.header, self.seen.size, segment.first_block);
        let number = header.number;
        if *self.ledger_id.get_or_insert(header.ledger_id) != header.ledger_id {
            self.damage(DamageKind::Misplaced, file, "it holds blocks of another ledger");
            return false;
        }
        if number < expected || number >= self.limit {
            self.damage(DamageKind::Misplaced, file, "it holds blocks that are repeated, out of order or uncommitted");
            return false;
        }
        let stray = self.stray.take();
        if number == expected {
            stray.inspect(|stray| self.report_stray_bytes(stray));
            let (seq, time) = self.last.as_ref().map_or((0, i64::MIN), |it| (it.header.seqs().end, it.header.time_ns));
            if header.first_seq != seq || header.time_ns < time || (number == 0 && header.previous != Hash::default()) {
                self.block_damage(
                    DamageKind::Header,
                    file,
                    number,
                    "its numbering or time does not follow on from the block before",
                );
            }
            self.push_last_leaf(Some(&header.previous));
        } else {
            self.push_last_leaf(None);
            self.report_missing(expected..number, stray.as_ref());
            if number == expected + 1 { self.push_leaf(&header.previous) } else { self.tree = None }
        }
        if frame.offset == 0 {
            if number > 0 {
                self.summaries = self.summarizer.finish().chained_to(self.summaries);
            }
            self.check_opening(segment, frame);
        }
        self.summarizer.add(header, &frame.header_hash);
        self.seen.size = number + 1;
        self.seen.newer_format = self.seen.newer_format.max((!header.has_known_format()).then_some(header.version));
        self.report.records = header.seqs().end;
        self.last = Some(frame.clone());
        true
    }

    fn push_last_leaf(&mut self, sealed_hash: Option<&Hash>) {
        let Some(last) = self.last.take() else { return };
        if sealed_hash.is_some_and(|sealed| *sealed != last.header_hash) {
            let cause = "this is not the block that the next one was chained to";
            self.report.add(DamageKind::Header, cause).span = Some(Span::of_block(last.header.number));
        }
        self.push_leaf(sealed_hash.unwrap_or(&last.header_hash));
    }

    fn push_leaf(&mut self, header_hash: &Hash) {
        let Some((tree, from)) = &mut self.tree else { return };
        tree.push(tree_leaf(header_hash));
        if self.wanted.contains(&tree.size()) {
            self.seen.roots.insert(tree.size(), (tree.root().into_iter().collect(), *from));
        }
    }

    /// Checks a segment's state record against the blocks before it. If those are missing, the record replaces them.
    fn check_opening(&mut self, segment: &Segment, frame: &Frame) {
        let (number, file) = (frame.header.number, segment.first_block);
        if number != file {
            self.damage(DamageKind::Misplaced, file, format!("its name does not match its first block, {number}"));
        }
        if number == 0 || frame.form == Form::Pruned || !frame.header.has_known_format() {
            return;
        }
        let Ok(body) = segment.body(frame) else { return };
        let Some(Ok(Some(state))) = body.records().next().map(|record| record.parse::<State>(control::STATE)) else {
            return self.damage(
                DamageKind::Misplaced,
                file,
                "it does not open with a state record, so it was split off another segment",
            );
        };
        // Readers trust sealed summaries, so a false one could hide blocks from them.
        let has_false_summaries = state.summaries.is_some_and(|sealed| sealed != self.summaries);
        match &self.tree {
            Some((tree, _)) if (tree.peaks() != state.tree || has_false_summaries) && self.report.damage.is_empty() => {
                self.block_damage(
                    DamageKind::Body,
                    file,
                    number,
                    "its state record disagrees with the blocks before it",
                );
            }
            Some(_) => {}
            None => {
                self.tree = Frontier::resume(number, state.tree).map(|tree| (tree, number));
                if self.seen.permanent.keys.as_ref().is_none_or(|keys| keys.first() == state.keys.first()) {
                    self.seen.permanent.keys = Some(state.keys);
                }
            }
        }
    }

    fn check_bodies(&mut self, segment: &Segment, frames: Vec<Frame>) {
        let deep = self.options.deep;
        let checked: Vec<Checked> = frames.par_iter().map(|frame| check_body(segment, frame, deep)).collect();
        for (frame, checked) in frames.into_iter().zip(checked) {
            let number = frame.header.number;
            if let Err(cause) = checked.and_then(|(hash, body)| self.record_block(segment, frame, hash, body)) {
                self.block_damage(DamageKind::Body, segment.first_block, number, cause);
            }
        }
    }

    fn record_block(&mut self, segment: &Segment, frame: Frame, hash: Hash, body: Option<Body>) -> Result<(), String> {
        let (header, seen) = (&frame.header, &mut self.seen);
        let (class, this_block) = (header.class(), header.number..header.number + 1);
        let mut present = u64::from(header.count);
        match (frame.form, class, body) {
            _ if !header.has_known_format() => return Ok(()),
            (Form::Original, Some(Class::Permanent), Some(body)) => {
                seen.permanent_blocks.insert(this_block);
                seen.permanent.read(header, &body).map_err(|cause| cause.to_string())?;
            }
            (Form::Original, ..) => {}
            (Form::Erased, Some(class), Some(body)) if class.is_erasable() => {
                let erased = body.erased_seqs();
                present -= erased.count();
                seen.rewritten.insert(header.number, (hash, erased));
            }
            (Form::Pruned, class, _) if class != Some(Class::Permanent) => {
                present = 0;
                seen.pruned.insert(this_block);
            }
            _ => return Err("records were removed from a block that must be kept whole".into()),
        }
        match class {
            Some(Class::Events) => self.report.events += present,
            Some(Class::Manifest) => {
                // Read now: a removal may replace the file before the walk ends.
                let stored = segment.stored_body(&frame).map_err(|cause| cause.to_string())?;
                if frame.form != Form::Pruned {
                    let place = BlockPlace {
                        segment: segment.first_block,
                        offset: frame.offset,
                        header_hash: frame.header_hash,
                    };
                    seen.manifest_places.insert(frame.header.seqs().end.saturating_sub(1), place);
                }
                seen.manifests = [Some((frame, stored)), seen.manifests[0].take()];
            }
            _ => {}
        }
        Ok(())
    }

    fn report_missing(&mut self, blocks: std::ops::Range<u64>, stray: Option<&StrayBytes>) {
        let damage = match stray {
            Some(_) => self.report.add(DamageKind::Header, "the frame or header is overwritten or cut short"),
            None => self.report.add(DamageKind::Missing, "missing from its place"),
        };
        damage.span = Some(Span::of_blocks(blocks));
        stray.inspect(|stray| damage.in_file(self.dir, &self.dir.segment(stray.segment)));
    }

    fn report_stray_bytes(&mut self, stray: &StrayBytes) {
        self.damage(
            DamageKind::StrayBytes,
            stray.segment,
            format!("it holds {} outside any block", counted(stray.bytes, "stray byte")),
        );
    }

    fn damage(&mut self, kind: DamageKind, segment: u64, cause: impl Into<String>) {
        self.report.add_in(kind, self.dir.name_of(&self.dir.segment(segment)), None, cause.into());
    }

    fn block_damage(&mut self, kind: DamageKind, segment: u64, block: u64, cause: impl Into<String>) {
        self.report.add_in(kind, self.dir.name_of(&self.dir.segment(segment)), Some(block), cause.into());
    }
}

fn check_body(segment: &Segment, frame: &Frame, deep: bool) -> Checked {
    if frame.form == Form::Pruned {
        return Ok((Hash::default(), None));
    }
    let stored = segment.stored_body(frame).map_err(|cause| cause.to_string())?;
    let (hash, header) = (Hash::of(&stored), &frame.header);
    if frame.form == Form::Original && hash != header.body_hash {
        return Err("the body does not match the hash in its header".into());
    }
    let needed = frame.form == Form::Erased || header.class() == Some(Class::Permanent);
    if !header.has_known_format() || !(deep || needed) {
        return Ok((hash, None));
    }
    let body = frame.open_body(&stored)?;
    if frame.form == Form::Original && body.root() != header.records_root {
        return Err("the records do not match the root in the header".into());
    }
    Ok((hash, needed.then_some(body)))
}

impl WalkSummary {
    /// The blocks that were seen to be part of the tree which `checkpoint` signs.
    pub(super) fn blocks_under(&self, checkpoint: &Checkpoint) -> Option<Ranges> {
        let (roots, from) = self.roots.get(&checkpoint.size)?;
        roots.contains(&checkpoint.root).then(|| (*from..checkpoint.size).into())
    }

    pub(super) fn has_root_at(&self, size: u64) -> bool {
        self.roots.contains_key(&size)
    }

    pub(super) fn agreed_below(&self, size: u64) -> u64 {
        self.agreed.range(..size).next_back().copied().unwrap_or(0)
    }

    /// Every removal needs an order. An order that is not yet carried out is worth a notice.
    pub(super) fn check_removals(&self, report: &mut Report) {
        let orders = &self.permanent;
        for run in self.pruned.without(&orders.pruned_blocks).runs() {
            report.add(DamageKind::Unordered, "pruned with no signed order").span = Some(Span::of_blocks(run));
        }
        for (block, (hash, erased)) in &self.rewritten {
            if !orders.authorizes_body(*block, hash) || !erased.without(&orders.erased_seqs).is_empty() {
                report.add(DamageKind::Unordered, "records were erased with no signed order").span =
                    Some(Span::of_block(*block));
            }
        }
        let mut waiting = orders.pruned_blocks.clone();
        for (block, hashes) in &orders.new_bodies {
            if self.rewritten.get(block).map(|(hash, _)| hash) != hashes.last() {
                waiting.insert(*block..block.saturating_add(1));
            }
        }
        let waiting = waiting.without(&self.pruned).without(&self.permanent_blocks);
        if !waiting.is_empty() && report.damage.is_empty() {
            report.notices.push(format!(
                "blocks {waiting} still hold text that an order removes; the next command that writes will finish it"
            ));
        }
    }
}
