//! Keeping one row for each tool call, however many reports of it arrive. [`CallReport`] says which reports are of one call.
//!
//! A report of a call that is already sealed is merged with that record. The result is sealed as a new record, and a
//! [`Replacement`] takes the earlier one out of the tables. Sealed calls are found through `digests` records, by their
//! conversation and their time.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use tollbook_files::copies::Digest;
use tollbook_formats::mask_registered;
use tollbook_harness::{CallReport, LONGEST_CALL};
use tollbook_ledger::{Batch, Body, Class, Writer};
use tollbook_schemas::{Event, Record, Replacement};
use tollbook_secrets::Scanner;

use super::digests_record::{Content, Heading, Tag, tag};
use super::index::{DigestIndex, Found};
use super::spans::Spans;

const CALLS_OF_A_RECORD: usize = 256;
/// A report is compared with this many calls on each side of it in time, so that a flood of one id costs little.
const NEIGHBOURS: usize = 32;

/// A call's two keys, and a digest of its record. That is checked before the record's content is signed again.
type CallDigests = [Digest; 3];

/// The calls of one conversation that a batch of reports may add to.
struct Conversation<'k> {
    key: &'k [u8; 32],
    calls: Vec<Call>,
    /// Each call's keys, with the time at which it was listed and its index.
    by_key: BTreeSet<(Digest, Timestamp, usize)>,
}

struct Call {
    report: CallReport,
    /// The record that it was read from, if any.
    seq: Option<u64>,
    is_changed: bool,
}

/// Appends the calls that `reports` start or add to. Returns how many reports were merged into another.
pub(super) fn append(
    reports: Vec<CallReport>,
    writer: &mut Writer,
    index: &mut DigestIndex,
    scanner: &Scanner,
) -> Result<u64> {
    let key = scanner.key().derive("tollbook 2026 digests of tool calls");
    let (mut grouped, mut merged) = (BTreeMap::<Tag, Vec<CallReport>>::new(), 0);
    let times = Spans::around(reports.iter().map(CallReport::times), LONGEST_CALL);
    for report in reports {
        grouped.entry(tag(&key, report.conversation().as_bytes())).or_default().push(report);
    }
    // A collector passes its reports on, and the ledger that receives them merges them.
    let is_spool = writer.dir().is_spool();
    let is_wanted = |it: &Heading| matches!(it.content, Content::Calls { .. }) && grouped.contains_key(&it.log);
    let mut sealed = HashMap::<Tag, Vec<Found>>::new();
    for record in if is_spool { Vec::new() } else { index.find(writer, scanner, &times, is_wanted)? } {
        sealed.entry(record.heading.log).or_default().push(record);
    }

    let (mut batch, mut listed) = (Batch::new(Class::Events), Vec::new());
    for (log, reports) in grouped {
        let mut conversation = Conversation { key: &key, calls: Vec::new(), by_key: BTreeSet::new() };
        conversation.load(sealed.remove(&log).unwrap_or_default(), &reports, writer)?;
        merged += reports.into_iter().map(|report| u64::from(conversation.add(report))).sum::<u64>();
        for Call { report, seq, .. } in conversation.calls.into_iter().filter(|call| call.is_changed) {
            let ([first, second], times) = (report.keys().map(|it| digest(&key, it.as_bytes())), report.times());
            let json = report.into_event();
            let mut event = Event::deserialize(&json)?;
            if seq.is_some() {
                // A secret may have been registered since.
                mask_registered(scanner, &mut event);
            }
            batch.push(Event::TYPE, &event)?;
            listed.push((log, times, [first, second, digest(&key, &serde_json::to_vec(&event)?)], seq));
        }
    }

    let mut first_seq = writer.append([])?.start;
    let (segment, offset) = (writer.newest_segment(), writer.segment_bytes());
    writer.append(batch.finish()?)?;
    let pairs = listed.iter().zip(first_seq..).filter_map(|((.., earlier), seq)| Some([(*earlier)?, seq]));
    let replacement = Replacement { pairs: pairs.collect() };
    let parts = listed.chunk_by(|one, next| one.0 == next.0).flat_map(|calls| calls.chunks(CALLS_OF_A_RECORD));
    for calls in parts.filter(|_| !is_spool) {
        let (count, replaces) = (calls.len() as u64, calls.iter().filter_map(|(.., earlier)| *earlier).collect());
        let times = Spans::around(calls.iter().map(|(_, times, ..)| *times), Default::default());
        let heading = Heading::new(calls[0].0, times, Content::Calls { segment, offset, replaces });
        let digests = calls.iter().flat_map(|(_, _, digests, _)| *digests).collect();
        index.add(writer, Heading { first_seq, count, ..heading }, digests)?;
        first_seq += count;
    }
    if !replacement.pairs.is_empty() {
        writer.add_state(Replacement::TYPE, &replacement)?;
    }
    Ok(merged)
}

impl Conversation<'_> {
    /// Reads the sealed calls that have a key which one of `reports` wants, the nearest in time first.
    fn load(&mut self, mut sealed: Vec<Found>, reports: &[CallReport], writer: &Writer) -> Result<()> {
        let wanted: HashSet<Digest> = reports.iter().flat_map(|report| self.wanted_by(report)).collect();
        let mut replaced = HashSet::<u64>::new();
        for record in &sealed {
            if let Content::Calls { replaces, .. } = &record.heading.content {
                replaced.extend(replaces);
            }
        }
        let times = Spans::around(reports.iter().map(CallReport::times), Default::default());
        sealed.sort_by_cached_key(|record| record.heading.times.distance(&times));
        let (most, mut block) = (2 * NEIGHBOURS * reports.len() + CALLS_OF_A_RECORD, None::<(_, Body)>);
        for Found { heading, digests } in &sealed {
            let Content::Calls { segment, offset, .. } = heading.content else { continue };
            let listed: &[CallDigests] = digests.as_chunks().0;
            for (seq, [keys @ .., content]) in (heading.first_seq..heading.first_seq + heading.count).zip(listed) {
                if self.calls.len() >= most || replaced.contains(&seq) || !keys.iter().any(|key| wanted.contains(key)) {
                    continue;
                }
                if !block.as_ref().is_some_and(|(seqs, _): &(std::ops::Range<u64>, _)| seqs.contains(&seq)) {
                    block = writer.read_block_with(seq, segment, offset)?;
                }
                // It is passed over if it was erased, pruned or damaged.
                let record = block.iter().flat_map(|(_, body)| body.records()).find(|record| record.seq == seq);
                let json = record.and_then(|record| record.json).filter(|json| digest(self.key, json) == *content);
                if let Some(report) = json.and_then(|json| CallReport::of(&serde_json::from_slice(json).ok()?)) {
                    self.calls.push(Call { report, seq: Some(seq), is_changed: false });
                    self.list(self.calls.len() - 1);
                }
            }
        }
        Ok(())
    }

    /// Returns whether the report was merged into a known call.
    fn add(&mut self, report: CallReport) -> bool {
        let [time, _] = report.times();
        let neighbours = self.wanted_by(&report).into_iter().flat_map(|key| {
            let before = self.by_key.range((key, Timestamp::MIN, 0)..(key, time, 0)).rev().take(NEIGHBOURS);
            before.chain(self.by_key.range((key, time, 0)..(key, Timestamp::MAX, 0)).take(NEIGHBOURS))
        });
        let nearest = neighbours.filter_map(|(.., at)| Some((self.calls[*at].report.distance(&report)?, *at))).min();
        let at = nearest.map_or(self.calls.len(), |(_, at)| at);
        match self.calls.get_mut(at) {
            Some(call) => (call.report, call.is_changed) = (call.report.clone().merge(report), true),
            None => self.calls.push(Call { report, seq: None, is_changed: true }),
        }
        self.list(at);
        nearest.is_some()
    }

    fn list(&mut self, at: usize) {
        let report = &self.calls[at].report;
        self.by_key.extend(report.keys().map(|key| (digest(self.key, key.as_bytes()), report.times()[0], at)));
    }

    fn wanted_by(&self, report: &CallReport) -> Vec<Digest> {
        report.wanted_keys().iter().map(|key| digest(self.key, key.as_bytes())).collect()
    }
}

fn digest(key: &[u8; 32], text: &[u8]) -> Digest {
    let hash = blake3::keyed_hash(key, text);
    std::array::from_fn(|at| hash.as_bytes()[at])
}
