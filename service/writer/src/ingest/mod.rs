//! Reading files into the ledger, each line once, on every core.

mod preview;
mod snapshots;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use crossbeam_channel::Receiver;
use rayon::prelude::*;
use tollbook_engine::snapshot::{EncodedEvents, NewEvents};
use tollbook_files::capture::{self, Capture};
use tollbook_files::{LogFile, Start};
use tollbook_formats::{Item, Labels, Reader, formats, mask_text};
use tollbook_ledger::{Class, Ledger, Ranges, durable};
use tollbook_schemas::Ingested;
use tollbook_secrets::Scanner;
use tollbook_sources::{
    Advance, Counts, DigestIndex, KnownStreams, Lines, Provenance, ReadOptions, Resumption, position_key, stream_prefix,
};

use crate::home::Home;
use crate::open_ledger::OpenLedger;
use crate::progress::Unit;
pub use preview::Preview;
use snapshots::Rounds;

/// A sync takes milliseconds, so a commit waits for this much work.
const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// Also after this many events, so that a kill costs little on any machine.
const COMMIT_EVENTS: u64 = 500_000;
/// Less input than this is snapshotted all at once, at the end, so the order of its files does not matter.
const SMALL_INPUT_BYTES: u64 = 4 << 20;

/// Files that have been opened and recognised. Nothing is written until all of them are.
pub struct Prepared {
    scanner: Arc<Scanner>,
    inputs: Vec<Input>,
    /// How many files were passed over because they lie beside transcripts.
    pub passed_over: u64,
    /// The folders of agents that were never run here.
    pub absent: Vec<PathBuf>,
    supersede: Option<String>,
    logformat: Option<String>,
}

struct Input {
    name: String,
    file: LogFile,
    labels: Labels,
    capture: Option<Capture>,
    /// `None` if it has no line, or no packet.
    reader: Option<(Arc<Reader>, Start)>,
    starts_with_run_record: bool,
}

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

impl Prepared {
    /// Opens the files and detects their formats. A folder means all the files below it, or only the transcripts if it has any.
    pub fn new(home: &Home, paths: &[PathBuf], options: &ReadOptions) -> Result<Self> {
        Self::masked_by(home.scanner()?, paths, options)
    }

    /// As [`Self::new`], but needs no ledger, and serves only for [`Self::preview`].
    pub fn for_preview(home: &Home, paths: &[PathBuf], options: &ReadOptions) -> Result<Self> {
        Self::masked_by(home.scanner_for_preview()?, paths, options)
    }

    /// Reads the pipes to their ends, so that the ledger is not held while they are waited for.
    pub fn spooled(mut self) -> Result<Self> {
        self.inputs.iter_mut().try_for_each(|input| input.file.spool().with_context(|| input.name.clone()))?;
        Ok(self)
    }

    fn masked_by(scanner: Scanner, paths: &[PathBuf], options: &ReadOptions) -> Result<Self> {
        let (mut files, mut passed_over) = (Vec::new(), 0);
        let is_agents_home =
            |path: &Path| formats::is_in_agent_folder(path) && !path.parent().is_some_and(formats::is_in_agent_folder);
        let is_absent = |path: &PathBuf| is_agents_home(path) && path.try_exists().is_ok_and(|exists| !exists);
        let (absent, paths): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(is_absent);
        for path in &paths {
            let mut found = Vec::new();
            expand(path, &mut found)?;
            ensure!(
                !found.is_empty() || formats::is_in_agent_folder(path),
                "{}: the folder holds no files",
                path.display()
            );
            if path.is_dir() {
                passed_over += keep_only_transcripts(&mut found);
            }
            files.extend(found);
        }
        let input = |path: &PathBuf| {
            let name = mask_text(&scanner, &path.to_string_lossy());
            let opened = Input::open(path, name.clone(), options, &scanner);
            opened.map_err(|cause| anyhow!("{name}: {}", mask_text(&scanner, &format!("{cause:#}"))))
        };
        let supersede = options.supersede.as_deref().map(|reason| mask_text(&scanner, reason));
        let inputs = files.iter().map(input).collect::<Result<_>>()?;
        Ok(Self {
            inputs,
            passed_over,
            absent,
            scanner: Arc::new(scanner),
            supersede,
            logformat: options.format.logformat.clone(),
        })
    }
}

impl Input {
    fn open(path: &Path, name: String, options: &ReadOptions, scanner: &Scanner) -> Result<Self> {
        let (labels, mut file) = (options.labels_for(path, scanner)?, LogFile::open(path)?);
        let sample = file.sample()?;
        let (key, named) = (position_key(scanner), options.format.format.as_deref());
        if let Some((capture, start)) = Capture::recognise(&sample, &key, &options.capture)? {
            ensure!(named.is_none_or(|name| name == capture::NAME), "it is a packet capture; leave out --input-format");
            let reader =
                start.map(|start| (Arc::new(Reader::new(Box::new(capture.clone()), labels.clone(), b"")), start));
            let file = file.holding(capture.clone());
            return Ok(Self { name, file, labels, capture: Some(capture), reader, starts_with_run_record: false });
        }
        let Some(start) = Start::of(&sample, &key) else {
            return Ok(Self { name, file, labels, capture: None, reader: None, starts_with_run_record: false });
        };
        ensure!(named != Some(capture::NAME), "it is neither pcap nor pcapng");
        let format = formats::detect(&sample, &options.format).map_err(anyhow::Error::msg)?;
        let (reader, mut starts_with_run_record) = (Reader::new(format, labels.clone(), &sample), false);
        if reader.format().name() == "native" {
            let first_line = sample.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
            reader.read(scanner, first_line, |_, item| {
                starts_with_run_record |= matches!(item, Item::Run(_));
                anyhow::Ok(())
            })?;
        }
        Ok(Self { name, file, labels, capture: None, reader: Some((reader.into(), start)), starts_with_run_record })
    }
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
        let Prepared { scanner, inputs, supersede, logformat, .. } = prepared;
        let bytes: Option<u64> = inputs.iter().map(|input| input.file.stored_len()).sum();
        self.progress.start("ingest", bytes, Unit::Bytes);
        let mut inputs = Vec::from_iter(inputs.into_iter().enumerate());
        // Run records go first, or the files that are written on the way would be stale by the end.
        if rounds.is_some() && bytes.is_none_or(|bytes| bytes >= SMALL_INPUT_BYTES) {
            inputs.sort_by_key(|(_, input)| !input.starts_with_run_record);
        }
        let (index, uncommitted) =
            (DigestIndex::for_ingest(), Uncommitted { since: Instant::now(), records: 0, notes: Vec::new() });
        let mut ingestion = Ingestion { scanner, supersede, logformat, index, uncommitted, rounds };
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
        let Ingestion { scanner, supersede, logformat, index, uncommitted, rounds } = ingestion;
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
            let earlier = known.earlier_reading(&Ledger::open(&self.home.data)?, &outcome.file, reason)?;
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
        (outcome.format, outcome.counts.known) = (reader.format().description(), chunks.known_lines);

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

/// Lists the files under `path`, skipping hidden files and links to folders.
fn expand(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let is_hidden = |entry: &Path| entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let entries = durable::list(path)?;
    let mut wanted = entries
        .iter()
        .filter(|entry| !is_hidden(entry) && (entry.is_file() || (entry.is_dir() && !entry.is_symlink())));
    wanted.try_for_each(|entry| expand(entry, files))
}

/// Removes the files that an agent keeps beside its transcripts, and returns how many.
fn keep_only_transcripts(files: &mut Vec<PathBuf>) -> u64 {
    let is_json = |path: &&PathBuf| path.extension().is_some_and(|it| it == "jsonl" || it == "json");
    let sample = |path: &Path| LogFile::open(path).and_then(|mut file| file.sample());
    let is_other = |path: &PathBuf| formats::is_beside_transcripts(path, sample(path).as_deref());
    let has_transcript = files
        .par_iter()
        .filter(is_json)
        .any(|path| sample(path).is_ok_and(|it| !formats::is_beside_transcripts(path, Ok(&it))));
    let count = files.len();
    *files = files
        .par_drain(..)
        .filter(|path| !((has_transcript || formats::is_in_agent_folder(path)) && is_other(path)))
        .collect();
    (count - files.len()) as u64
}
