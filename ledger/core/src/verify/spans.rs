//! Adding file names, record numbers and times to the block ranges in a report.

use std::collections::BTreeMap;

use super::{Report, Span};
use crate::segment::Segment;
use crate::{DataDir, Header};

/// Reads the headers again, so that the first pass need not keep them all in memory.
pub(super) fn fill_spans(dir: &DataDir, segments: &[u64], report: &mut Report) {
    let damaged = report.damage.iter().filter_map(|damage| damage.span.as_ref());
    let edges = damaged.chain(&report.holds).flat_map(|span| {
        let [first, last] = span.blocks;
        [first.saturating_sub(1), first, last, last.saturating_add(1)]
    });
    let mut headers: BTreeMap<u64, Option<Header>> = edges.map(|number| (number, None)).collect();
    for (at, first_block) in segments.iter().enumerate() {
        let end = segments.get(at + 1).copied().unwrap_or(u64::MAX);
        let Some(segment) = headers.range(*first_block..end).next().and_then(|_| Segment::open(dir, *first_block).ok())
        else {
            continue;
        };
        let mut offset = 0;
        while let Ok(Some(frame)) = segment.next_frame_from(offset) {
            offset = frame.end();
            if let Some(slot @ None) = headers.get_mut(&frame.header.number) {
                *slot = Some(frame.header);
            }
        }
    }
    let header = |number: Option<u64>| headers.get(&number?)?.as_ref();

    for span in &mut report.holds {
        fill(span, &header);
    }
    for damage in &mut report.damage {
        let Some(span) = &mut damage.span else { continue };
        fill(span, &header);
        if damage.file.is_none() && header(Some(span.blocks[0])).is_some() {
            let holder = segments.iter().rfind(|first| **first <= span.blocks[0]);
            damage.file = holder.map(|first| dir.name_of(&dir.segment(*first)));
        }
    }
}

/// Where a range's own headers are lost, its neighbours bound it.
fn fill<'a>(span: &mut Span, header: &impl Fn(Option<u64>) -> Option<&'a Header>) {
    let [first, last] = span.blocks;
    let (before, after) = (header(first.checked_sub(1)), header(last.checked_add(1)));
    let (first_header, last_header) = (header(Some(first)), header(Some(last)));
    let first_seq =
        before.map(|it| it.seqs().end).or(first_header.map(|it| it.first_seq)).or((first == 0).then_some(0));
    let end_seq = after.map(|it| it.first_seq).or(last_header.map(|it| it.seqs().end));
    span.seq = [first_seq, end_seq.and_then(|end| end.checked_sub(1))];
    span.sealed = [first_header.or(before).map(Header::time), last_header.or(after).map(Header::time)];
}
