//! Leaving out the lines that the ledger has already. [`tollbook_files::copies`] says what counts as a copy.

mod calls;
mod digests_record;
mod index;
mod lines;
mod numbering;
mod spans;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;
use tollbook_files::copies::{SealedLog, Search, Window};
use tollbook_ledger::{Ranges, Writer};
use tollbook_secrets::Scanner;

use crate::encode::{Counts, Encoded};
use crate::locked;
use digests_record::{Content, Heading, Tag};
pub use digests_record::{digests_of_erased, inherit_digests};
pub use index::DigestIndex;
use index::Found;
pub use lines::{Lines, Provenance};
pub(crate) use lines::{LogKind, LogReading, Text};
use spans::Spans;

const LINES_OF_A_RECORD: usize = 8192;
const SPANS_OF_A_RECORD: usize = 4;
const SPANS_OF_A_SEARCH: usize = 16;
/// How long a request with no times counts as a retry of an identical one. OpenTelemetry's collector retries for five minutes.
const RETRY_MS: i64 = 10 * 60 * 1000;

/// The result of appending a batch.
#[derive(Default)]
pub struct Appended {
    /// The batch's records. For a repeated request, those of the original.
    pub seqs: Range<u64>,
    pub counts: Counts,
    /// The numbers of the lines that were left out.
    pub copied: Ranges,
    /// Whether its lines can be recognised from now on.
    pub has_digests: bool,
}

impl Encoded {
    /// Appends the records, and returns their numbers and the final counts. `scanner` must be the one that masked them.
    pub fn append(
        self,
        writer: &mut Writer,
        index: &mut DigestIndex,
        scanner: &Scanner,
    ) -> Result<(Range<u64>, Counts)> {
        let Self { blocks, calls, numbered, mut counts } = self;
        let first = writer.append(blocks)?.start;
        if !calls.is_empty() {
            counts.merged = calls::append(calls, writer, index, scanner)?;
            counts.events -= counts.merged;
        }
        if !numbered.is_empty() {
            counts.events += numbering::append_gaps(numbered, writer, index, scanner)?;
        }
        Ok((first..writer.append([])?.end, counts))
    }
}

impl Lines {
    /// Appends the records of the lines that are not copies, and their digests. `scanner` must be the one that masked them.
    pub fn append(mut self, writer: &mut Writer, index: &mut DigestIndex, scanner: &Scanner) -> Result<Appended> {
        let reading = self.reading.clone();
        let mut progress = locked(&reading.progress);
        let (own_seq, window) = (progress.first_seq, &mut progress.window);
        window.move_to(&self.lines, &self.following, self.has_end);
        let mut times = Spans::of_lines(window.lines(), SPANS_OF_A_SEARCH);
        let (mut first_request, mut known) = (None, vec![false; self.lines.len()]);
        if !self.lines.is_empty() && !times.is_empty() {
            let is_of_this_reading = |heading: &Heading| {
                matches!(reading.kind, LogKind::File { .. })
                    && heading.log == reading.log
                    && own_seq.is_some_and(|first| heading.first_seq >= first)
            };
            let is_wanted = |heading: &Heading| {
                heading.content.is_lines() && heading.origin.stands_for(&self.origin) && !is_of_this_reading(heading)
            };
            let found = index.find(writer, scanner, &times, is_wanted)?;
            first_request = same_request(&reading, &found);
            search(window, &reading, &found);
            known = window.known().iter().map(|is_known| *is_known || first_request.is_some()).collect();
        } else if let Some(request) = reading.request().filter(|_| !self.lines.is_empty()) {
            // A request whose lines have no times is indexed by its arrival time.
            let now = Timestamp::now().as_millisecond();
            let recently = Spans::covering([[now - RETRY_MS, now]].into_iter(), 1);
            let found = index.find(writer, scanner, &recently, |heading| heading.request == Some(request))?;
            first_request = same_request(&reading, &found);
            known.fill(first_request.is_some());
            times = Spans::covering([[now, now]].into_iter(), 1);
        }
        window.shrink();
        self.keep_superseded(&mut known);

        let copied = runs_of_known(&self.numbers, &known);
        if !copied.is_empty() {
            self.leave_out(&copied, scanner)?;
        }
        let (seqs, counts) = std::mem::take(&mut self.records).append(writer, index, scanner)?;
        progress.first_seq.get_or_insert(seqs.start);
        if !seqs.is_empty() && !times.is_empty() {
            self.add_digests(writer, index, &seqs, &times)?;
        }
        let seqs = first_request.unwrap_or(seqs);
        Ok(Appended { seqs, counts, copied, has_digests: !times.is_empty() })
    }

    /// Marks superseded lines as new: their rows are not in the tables, whatever the digests say.
    fn keep_superseded(&self, known: &mut [bool]) {
        if let LogKind::File { last_reread, copied } = &self.reading.kind {
            let reread = known.iter_mut().zip(&self.numbers).filter(|(_, number)| *number <= last_reread);
            reread.for_each(|(is_known, number)| *is_known = copied.contains(*number));
        }
        known.iter_mut().take(self.replaces_last.into()).for_each(|is_known| *is_known = false);
    }

    /// Records the digests, including those of copies, which link the new lines to sealed ones. `around` dates lines with no
    /// time.
    fn add_digests(
        &self,
        writer: &mut Writer,
        index: &mut DigestIndex,
        seqs: &Range<u64>,
        around: &Spans,
    ) -> Result<()> {
        for (at, lines) in self.lines.chunks(LINES_OF_A_RECORD).enumerate() {
            let times = Some(Spans::of_lines(lines, SPANS_OF_A_RECORD)).filter(|times| !times.is_empty());
            let heading = Heading {
                log: self.reading.log,
                origin: self.origin,
                times: times.unwrap_or_else(|| Spans::covering(around.iter(), SPANS_OF_A_RECORD)),
                first_seq: seqs.start,
                count: seqs.end - seqs.start,
                request: self.reading.request(),
                replaces_last: self.replaces_last && at == 0,
                content: Content::Lines,
            };
            index.add(writer, heading, lines.iter().map(|line| line.digest).collect())?;
        }
        Ok(())
    }
}

/// The records of an earlier, identical request.
fn same_request(reading: &LogReading, found: &[Found]) -> Option<Range<u64>> {
    let LogKind::Request { has_key: false, .. } = reading.kind else { return None };
    let request = reading.request();
    let first = found.iter().map(|record| &record.heading).find(|it| it.log == reading.log && it.request == request)?;
    Some(first.first_seq..first.first_seq + first.count)
}

fn search(window: &mut Window, reading: &LogReading, found: &[Found]) {
    if found.is_empty() {
        return;
    }
    let mut logs: BTreeMap<Tag, Vec<&Found>> = BTreeMap::new();
    found.iter().for_each(|record| logs.entry(record.heading.log).or_default().push(record));
    let (mut search, mut digests) = (Search::new(window), Vec::new());
    for (log, records) in logs {
        digests.clear();
        for record in &records {
            digests.truncate(digests.len().saturating_sub(record.heading.replaces_last.into()));
            digests.extend_from_slice(&record.digests);
        }
        let times = || records.iter().flat_map(|record| record.heading.times.iter()).flatten();
        let timestamp =
            |time: Option<i64>| time.and_then(|it| Timestamp::from_millisecond(it).ok()).unwrap_or_default();
        search.compare(&SealedLog {
            digests: &digests,
            first_time: timestamp(times().min()),
            last_time: timestamp(times().max()),
            // A sender's requests may be parts of any number of logs.
            is_own: log == reading.log && !matches!(reading.kind, LogKind::Request { .. }),
        });
    }
    search.finish();
}

/// Ranges of known lines, each including the blank and skipped lines inside it.
fn runs_of_known(numbers: &[u64], known: &[bool]) -> Ranges {
    if !known.contains(&true) {
        return Ranges::default();
    }
    // The pieces of a container's two streams can be interleaved.
    let mut lines: Vec<(u64, bool)> = numbers.iter().copied().zip(known.iter().copied()).collect();
    lines.sort_unstable();
    let runs = lines.chunk_by(|line, next| line.1 == next.1).filter(|run| run[0].1);
    runs.map(|run| run[0].0..run[run.len() - 1].0 + 1).collect()
}
