//! Reading files into the ledger, each line once, on every core.

mod prepared;
mod preview;
mod snapshots;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam_channel::Receiver;
use tollbook_engine::snapshot::{EncodedEvents, NewEvents};
use tollbook_ledger::{Class, Ledger, Ranges};
use tollbook_schemas::Ingested;
use tollbook_secrets::Scanner;
use tollbook_sources::{
    Advance, Counts, DigestIndex, KnownStreams, Lines, Provenance, Resumption, position_key, stream_prefix,
};

use crate::open_ledger::OpenLedger;
use crate::progress::Unit;
use prepared::Input;
pub use prepared::Prepared;
pub use preview::Preview;
use snapshots::Rounds;

/// A sync takes milliseconds, so a commit waits for this much work.
const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// Also after this many events, so that a kill costs little on any machine.
const COMMIT_EVENTS: u64 = 500_000;
/// Less input than this is snapshotted all at once, at the end, so the order of its files does not matter.
const SMALL_INPUT_BYTES: u64 = 4 << 20;

/// The result of ingesting one file.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub file: String,
    pub format: String,
    pub counts: Counts,
    /// Records of an earlier reading that this one took out of the tables.
    pub superseded: u64,
    /// Whether the file starts like a longer one that has no digests, so that its lines may be duplicates.
    pub may_repeat: bool,
    /// A last line with no newline that cannot be read yet.
    pub waiting_line: Option<u64>,
    /// Whether its lines are packets.
    pub is_capture: bool,
}

/// A chunk on its way through the worker threads.
struct InFlight {
    read: Receiver<Result<Parsed>>,
    /// The result from `read`, if the previous chunk already fetched it to look ahead.
    arrived: Option<Parsed>,
    lines: [u64; 2],
}

struct Parsed {
    lines: Lines,
    advance: Advance,
    /// The rows of its events, for the snapshot.
    rows: Option<EncodedEvents>,
}

/// What the files of one command share.
struct Ingestion {
    scanner: Arc<Scanner>,
    by: Option<String>,
    supersede: Option<String>,
    logformat: Option<String>,
    index: DigestIndex,
    uncommitted: Uncommitted,
    /// `None` if no snapshot is wanted.
    rounds: Option<Rounds>,
}

/// What has been appended since the last commit.
struct Uncommitted {
    since: Instant,
    records: u64,
    notes: Vec<Ingested>,
}

impl OpenLedger<'_> {
    /// Everything in the result is durable and signed. After an error, so is everything read before it.
    pub fn ingest(&mut self, prepared: Prepared) -> Result<Vec<Outcome>> {
        self.ingest_in(None, prepared)
    }

    /// As [`Self::ingest`], and also brings the snapshots up to date. The ledger can then only be closed.
    pub fn ingest_and_snapshot(&mut self, prepared: Prepared) -> Result<Vec<Outcome>> {
        self.ingest_in(Some(Rounds::default()), prepared)
    }

    fn ingest_in(&mut self, rounds: Option<Rounds>, prepared: Prepared) -> Result<Vec<Outcome>> {
        let Prepared { scanner, inputs, by, supersede, logformat, .. } = prepared;
        let bytes: Option<u64> = inputs.iter().map(|input| input.file.stored_len()).sum();
        self.progress.start("ingest", bytes, Unit::Bytes);
        let mut inputs = Vec::from_iter(inputs.into_iter().enumerate());
        // Run records go first, or the files that are written on the way would be stale by the end.
        if rounds.is_some() && bytes.is_none_or(|bytes| bytes >= SMALL_INPUT_BYTES) {
            inputs.sort_by_key(|(_, input)| !input.starts_with_run_record);
        }
        let (index, uncommitted) =
            (DigestIndex::for_ingest(), Uncommitted { since: Instant::now(), records: 0, notes: Vec::new() });
        let mut ingestion = Ingestion { scanner, by, supersede, logformat, index, uncommitted, rounds };
        let read = inputs.into_iter().map(|(place, input)| {
            let name = input.name.clone();
            Ok((place, self.ingest_file(input, &mut ingestion).context(name)?))
        });
        let outcomes = read.collect::<Result<BTreeMap<_, _>>>();
        let committed = self.commit_ingested(&mut ingestion.uncommitted);
        let outcomes = outcomes.and_then(|outcomes| committed.map(|()| outcomes))?;
        ingestion.rounds.into_iter().for_each(|rounds| self.snapshot_rest(rounds));
        Ok(outcomes.into_values().collect())
    }

    fn ingest_file(&mut self, mut input: Input, ingestion: &mut Ingestion) -> Result<Outcome> {
        let Ingestion { scanner, by, supersede, logformat, index, uncommitted, rounds } = ingestion;
        let mut outcome = Outcome {
            file: input.name,
            format: "empty".into(),
            is_capture: input.capture.is_some(),
            ..Outcome::default()
        };
        let Some((reader, start)) = input.reader else { return Ok(outcome) };
        let (key, cursors) = (position_key(scanner), self.writer.cursors_with_prefix(&stream_prefix(&start)));
        let compare = if supersede.is_some() { KnownStreams::compare_to_supersede } else { KnownStreams::compare };
        let mut known = compare(&mut input.file, &key, start, cursors, &input.labels)?;
        known.compare_closely(&mut input.file, &key, &self.home.data)?;
        outcome.may_repeat = known.may_repeat();
        let mut replaced = None;
        if let Some(reason) = supersede {
            self.commit_ingested(uncommitted)?;
            let mut earlier = known.earlier_reading(&Ledger::open(&self.home.data)?, &outcome.file, reason)?;
            earlier.supersession.by = by.clone();
            outcome.superseded = Ranges::from(earlier.supersession.seqs.clone()).count();
            replaced = Some(earlier);
        }
        let bytes_read = Arc::new(AtomicU64::new(0));
        let resumption = Resumption {
            file_name: &outcome.file,
            reader: reader.clone(),
            provenance: Provenance { labels: &input.labels, logformat: logformat.as_deref(), is_trusted: true },
            replaced,
            bytes_read: bytes_read.clone(),
        };
        let (mut cursor, mut chunks) = known.resume(input.file, scanner, resumption)?;
        (outcome.format, outcome.counts.known) = (reader.description(), chunks.known_lines);

        let (mut in_flight, mut failure) = (VecDeque::new(), None);
        loop {
            while in_flight.len() <= 2 * rayon::current_num_threads()
                && let Some(chunk) = chunks.next()
            {
                match chunk {
                    // The log's writer may still be writing the last line.
                    Ok(chunk)
                        if chunk.end.unfinished.is_some() && chunks.can_grow && !reader.understands(&chunk.text) =>
                    {
                        outcome.waiting_line = (!chunk.text.trim_ascii().is_empty()).then_some(chunk.first_line);
                    }
                    Ok(chunk) => {
                        let lines = [chunk.first_line, chunk.end.lines + u64::from(!chunk.text.ends_with(b"\n"))];
                        let (piece, scanner) = (cursor.advance(chunk, scanner)?, scanner.clone());
                        let (sender, read) = crossbeam_channel::bounded(1);
                        let mut events = rounds.as_ref().filter(|it| it.holds_rows()).map(|_| NewEvents::default());
                        rayon::spawn_fifo(move || {
                            let read =
                                piece.read_and_show(&scanner, |it| events.iter_mut().for_each(|all| all.add(it)));
                            let rows = events.and_then(|events| events.encode().ok());
                            drop(sender.send(read.map(|(lines, advance)| Parsed { lines, advance, rows })));
                        });
                        in_flight.push_back(InFlight { read, arrived: None, lines });
                    }
                    Err(cause) => failure = Some(cause),
                }
            }
            self.progress.advance(bytes_read.swap(0, Ordering::Relaxed));
            let Some(mut first) = in_flight.pop_front() else { break };
            let Parsed { mut lines, advance, rows } = first.wait()?;
            lines.has_end = in_flight.len() <= 1;
            if let Some(next) = in_flight.front_mut() {
                let read = next.wait()?;
                lines.look_ahead(&next.arrived.insert(read).lines);
            }
            let appended = advance.append(lines, &mut self.writer, index, scanner)?;
            let appended = appended.context("`tollbook serve` is reading it too, and will read the rest")?;
            if let Some(rounds) = rounds {
                let Counts { events, unparsed, run_records, .. } = appended.counts;
                let rows = rows.filter(|_| appended.copied.is_empty());
                rounds.add(events + unparsed, rows.map(|rows| (appended.seqs.start + run_records, rows)));
            }
            let (seqs, counts) = (Ranges::from(appended.seqs), appended.counts);
            uncommitted.records += seqs.count();
            uncommitted.note(Ingested {
                file: outcome.file.clone(),
                format: outcome.format.clone(),
                stream: cursor.name().into(),
                lines: first.lines,
                known: Some(counts.known).filter(|known| *known > 0),
                seqs: seqs.into(),
                skipped: counts.skipped.clone(),
                by: by.clone(),
            });
            outcome.counts.add(counts);
            let due = rounds.as_mut().filter(|rounds| rounds.is_due());
            if due.is_some() || uncommitted.since.elapsed() >= COMMIT_EVERY || uncommitted.records >= COMMIT_EVENTS {
                self.commit_ingested(uncommitted)?;
                match due {
                    Some(rounds) => self.snapshot_round(rounds)?,
                    None => self.yield_to_serve()?,
                }
                uncommitted.since = Instant::now();
            }
        }
        outcome.waiting_line = outcome.waiting_line.or(chunks.cut_packet());
        match failure {
            Some(cause) => {
                let unit = outcome.unit();
                bail!("{cause}; the {unit}s before that are stored, and ingesting it again adds only the rest")
            }
            None => Ok(outcome),
        }
    }

    fn commit_ingested(&mut self, uncommitted: &mut Uncommitted) -> Result<()> {
        if !uncommitted.notes.is_empty() {
            self.append(Class::Notes, &std::mem::take(&mut uncommitted.notes))?;
        }
        self.writer.commit()?;
        uncommitted.records = 0;
        Ok(())
    }
}

impl Outcome {
    /// The unit of the file's counts: lines or packets.
    pub fn unit(&self) -> &'static str {
        if self.is_capture { "packet" } else { "line" }
    }

    /// Adds the counts of another file.
    pub fn add(&mut self, other: Self) {
        self.counts.add(other.counts);
        self.superseded += other.superseded;
        self.is_capture |= other.is_capture;
    }
}

impl InFlight {
    fn wait(&mut self) -> Result<Parsed> {
        self.arrived.take().map_or_else(|| self.read.recv()?, Ok)
    }
}

impl Uncommitted {
    /// One note for each file in a commit.
    fn note(&mut self, part: Ingested) {
        match self.notes.last_mut().filter(|last| last.stream == part.stream && last.file == part.file) {
            Some(last) => {
                last.lines[1] = part.lines[1];
                last.seqs = Ranges::from([std::mem::take(&mut last.seqs), part.seqs].concat()).into();
                last.known = last.known.into_iter().chain(part.known).reduce(|all, more| all + more);
                part.skipped.into_iter().for_each(|(what, count)| *last.skipped.entry(what).or_default() += count);
            }
            None => self.notes.push(part),
        }
    }
}
