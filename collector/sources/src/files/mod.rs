//! Following a source's files and FIFOs. It polls, which works on every file system and misses no change.

mod discovery;
mod file;
mod pipe;

use std::collections::{BTreeMap, btree_map};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rayon::prelude::*;
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use tokio::task::JoinSet;
use tollbook_config::ConfigFile;
use tollbook_files::Stream;
use tollbook_formats::Labels;
use tollbook_secrets::Scanner;

use crate::downtime::LossySource;
use crate::encode::{Encoded, Encoder, Gap};
use crate::sink::{Idempotency, Refusal, Submission};
use crate::source::{Common, Shared, Source};
use crate::streams::UnparsedChunk;
use discovery::{FoundFile, Search};
use file::{Backlog, FollowedFile};
use pipe::Pipe;

const POLL_TIME: Duration = Duration::from_millis(200);
/// The pause after a commit, so that a busy log makes few blocks.
const GATHERING_TIME: Duration = Duration::from_millis(700);
const ROUND_BYTES: usize = 8 << 20;
const ROUND_PIECES: usize = 256;
const MAX_OPEN_FILES: usize = 256;
/// How long to wait for a truncated file's copy to appear.
const COPY_TIME: Duration = Duration::from_secs(3);
/// A byte order mark counts in a file's size but not in its position.
const BOM_BYTES: u64 = 3;

/// A device and an inode.
type Identity = (u64, u64);

pub(super) struct FileSource {
    context: Context,
    search: Search,
    number: usize,
    files: BTreeMap<Identity, FollowedFile>,
    pipes: BTreeMap<Identity, Pipe>,
    /// Backlogs that went missing, each with its file's name and the time of the loss.
    lost: Vec<(String, Backlog, Instant)>,
    has_announced_pipes: bool,
}

struct Context {
    shared: Arc<Shared>,
    source: Common,
    /// When this source was first followed. Files rotated before then are left for `ingest`.
    since: Timestamp,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    Idle,
    CaughtUp,
    Behind,
}

impl Source for FileSource {
    fn start(self: Box<Self>, tasks: &mut JoinSet<()>) -> Result<()> {
        tasks.spawn_blocking(|| self.run());
        Ok(())
    }
}

impl FileSource {
    pub(super) fn new(shared: Arc<Shared>, source: Common, file: &ConfigFile, path: &str) -> Result<Self> {
        let search = Search::new(&file.resolve(Path::new("")), path)?;
        let number = shared.status.add_source(&source.name, source.place.clone());
        let (files, pipes, lost) = Default::default();
        let context = Context { shared, source, since: Timestamp::now() };
        Ok(Self { context, search, number, files, pipes, lost, has_announced_pipes: false })
    }

    fn run(mut self) {
        let mut knows_since = false;
        loop {
            let (is_last, started) = (self.context.shared.is_stopping(), Instant::now());
            let mut problem = self.poll(is_last);
            let polling_time = started.elapsed();
            let can_seal = self.context.shared.status.paused().is_none();
            knows_since = knows_since || (can_seal && self.context.load_since().is_ok());
            let round = if can_seal && knows_since { self.read() } else { Round::Idle };
            if round < Round::Behind {
                problem = problem.or(self.seal_gaps(is_last).err().map(|cause| self.context.shared.describe(&cause)));
            }
            self.report(problem);
            match round {
                Round::Behind => {}
                _ if is_last && self.pipes.values().all(|pipe| pipe.unsealed.is_none()) => return self.stop(),
                Round::CaughtUp => std::thread::sleep(GATHERING_TIME),
                Round::Idle => std::thread::sleep((4 * polling_time).clamp(POLL_TIME, GATHERING_TIME)),
            }
        }
    }

    fn stop(self) {
        let Context { shared, source, .. } = &self.context;
        for (file, backlog, _) in &self.lost {
            let (file, bytes) = (tollbook_text::printable(file), backlog.bytes - backlog.read);
            tracing::error!(source = source.name, "{file} lost up to {bytes} bytes, and no gap could be sealed for it");
        }
        if self.pipes.values().any(|pipe| pipe.has_writer) {
            let certain_loss = Some("tollbook stopped while a FIFO was being written to".into());
            let lossy =
                LossySource { source: source.name.clone(), node: source.options.labels.node.clone(), certain_loss };
            let _if_it_fails_the_stop_is_unclean_and_gives_a_gap_too = lossy.announce(shared);
        }
    }

    /// Updates the lists of files and pipes, and returns the first problem.
    fn poll(&mut self, is_last: bool) -> Option<String> {
        let (found, mut problem) = self.search.run();
        self.files.values_mut().for_each(|file| (file.is_listed, file.is_last_chance) = (false, is_last));
        self.pipes.values_mut().for_each(|pipe| pipe.is_listed = false);
        for found in found {
            let identity = (found.metadata.dev(), found.metadata.ino());
            if found.metadata.is_file() {
                let file = self.files.entry(identity).or_insert_with(|| FollowedFile::new(found.clone()));
                (file.found, file.is_listed) = (found, true);
            } else if let Err(cause) = self.hold_pipe(identity, &found) {
                problem.get_or_insert(self.context.describe(&found.path, &cause));
            }
        }
        self.pipes.retain(|_, pipe| !pipe.is_gone());
        let mut open = self.files.values().filter(|file| file.is_open()).count();
        self.files.retain(|_, file| {
            let was_open = file.is_open();
            let (shrunk, gone) = (file.poll(), file.if_gone());
            open += usize::from(file.is_open() && !was_open);
            open -= usize::from(open > MAX_OPEN_FILES && file.close_if_idle());
            let unread = shrunk.into_iter().chain(gone.clone()).filter(|backlog| backlog.bytes > backlog.read);
            self.lost.extend(unread.map(|backlog| (file.found.path.display().to_string(), backlog, Instant::now())));
            gone.is_none()
        });
        problem
    }

    fn hold_pipe(&mut self, identity: Identity, found: &FoundFile) -> Result<()> {
        let Context { shared, source, .. } = &self.context;
        if !self.has_announced_pipes {
            let node = source.options.labels.node.clone();
            LossySource { source: source.name.clone(), node, certain_loss: None }.announce(shared)?;
            self.has_announced_pipes = true;
        }
        match self.pipes.entry(identity) {
            btree_map::Entry::Occupied(mut pipe) => pipe.get_mut().is_listed = true,
            btree_map::Entry::Vacant(place) => drop(place.insert(Pipe::open(found, &self.context)?)),
        }
        Ok(())
    }

    /// Reads a bounded amount, and waits for it to be sealed.
    fn read(&mut self) -> Round {
        let (mut pieces, mut owners, mut is_behind) = (Vec::<UnparsedChunk>::new(), Vec::new(), false);
        let mut waiting: Vec<_> = self.files.iter_mut().filter(|(_, file)| file.wants_reading()).collect();
        // A rotated file's last lines come before its successor's first.
        waiting.sort_by_key(|(_, file)| {
            (file.found.rotated_from.is_none() && file.is_listed, file.found.metadata.modified().ok())
        });
        for (identity, file) in waiting {
            if pieces.len() >= ROUND_PIECES || pieces.iter().map(|piece| piece.text.len()).sum::<usize>() >= ROUND_BYTES
            {
                is_behind = true;
                break;
            }
            let was_open = file.is_open();
            file.read(&self.context, &mut pieces);
            owners.resize(pieces.len(), *identity);
            is_behind |= file.wants_reading() && file.problem.is_none();
            if !was_open {
                file.close_if_idle();
            }
        }
        self.pipes.values_mut().for_each(|pipe| is_behind |= pipe.read());

        let (masked_by, source) = (self.context.shared.scanner(), Some(self.number));
        let submission =
            |idempotency| Submission { source, records: Encoded::default(), masked_by: masked_by.clone(), idempotency };
        let mut read: Vec<Result<_>> = pieces.into_par_iter().map(|piece| piece.read(&masked_by)).collect();
        for at in 1..read.len() {
            if let [Ok((lines, _)), Ok((next, _))] = &mut read[at - 1..=at] {
                lines.look_ahead(next);
            }
        }
        let of_file = |piece: Result<_>| Ok(submission(Idempotency::Position(Box::new(piece?))));
        let mut submissions: Vec<Result<Submission>> = read.into_iter().map(of_file).collect();
        for (identity, split) in self.pipes.iter().filter_map(|(id, pipe)| Some((id, pipe.unsealed.as_ref()?))) {
            submissions.push(split.read(&masked_by).map(|lines| submission(Idempotency::Digests(Box::new(lines)))));
            owners.push(*identity);
        }
        if owners.is_empty() {
            return if is_behind { Round::Behind } else { Round::Idle };
        }
        let answers = match submissions.into_iter().collect() {
            Ok(submissions) => self.context.shared.sink.submit(submissions),
            Err(cause) => {
                let cause = self.context.shared.describe(&cause);
                tracing::error!(source = self.context.source.name, "{cause}");
                owners.iter().map(|_| Err(Refusal::Unavailable(cause.clone()))).collect()
            }
        };
        let is_refused = answers.iter().any(|answer| matches!(answer, Err(Refusal::Unavailable(_))));
        for (identity, answer) in owners.iter().zip(answers) {
            match (self.pipes.get_mut(identity), self.files.get_mut(identity)) {
                (Some(pipe), _) if answer.is_ok() => pipe.unsealed = None,
                (None, Some(file)) if answer.is_err() => {
                    file.forget_position();
                    is_behind = true;
                }
                _ => {}
            }
        }
        if is_behind && !is_refused { Round::Behind } else { Round::CaughtUp }
    }

    /// Seals a gap for each file that disappeared with unread lines which no copy supplied.
    fn seal_gaps(&mut self, is_last: bool) -> Result<()> {
        let Context { shared, source, .. } = &self.context;
        while let Some((file, backlog, _)) = self.lost.first().filter(|(.., due)| is_last || due.elapsed() > COPY_TIME)
        {
            let cursor = backlog.stream.as_deref().map(|name| shared.cursor(name)).transpose()?.flatten();
            let reached =
                cursor.and_then(|cursor| Some(Stream::deserialize(cursor).ok()?.positions.pop()?.bytes)).unwrap_or(0);
            if reached + BOM_BYTES < backlog.bytes {
                let detail = format!(
                    "{file} was truncated or removed with {} bytes not yet read from it",
                    backlog.bytes - reached
                );
                let (node, masked_by, mut encoder) =
                    (source.options.labels.node.clone(), shared.scanner(), Encoder::new());
                Gap { source: source.name.clone(), node, since: backlog.since, detail, ..Gap::default() }
                    .add_to(&mut encoder, &masked_by)?;
                let gap = Submission {
                    source: Some(self.number),
                    records: encoder.finish()?,
                    masked_by,
                    idempotency: Idempotency::None,
                };
                shared.seal(gap)?;
            }
            self.lost.remove(0);
        }
        Ok(())
    }

    fn report(&self, problem: Option<String>) {
        let status = &self.context.shared.status;
        let nothing =
            (self.files.is_empty() && self.pipes.is_empty()).then(|| "no file matches the path yet".to_owned());
        let of_a_file = || self.files.values().find_map(|file| file.problem.clone());
        status.set_problem(self.number, problem.or_else(of_a_file).or(nothing));
        let lag = self.files.values().map(FollowedFile::lag).sum();
        status.source(self.number, |status| status.lag_bytes = Some(lag));
    }
}

impl Context {
    fn load_since(&mut self) -> Result<()> {
        let name = format!("followed/{}", &blake3::hash(self.source.place.as_bytes()).to_hex()[..16]);
        match self.shared.cursor(&name)?.and_then(|value| Timestamp::deserialize(value).ok()) {
            Some(since) => self.since = since,
            None => self.shared.sink.set_cursor(name, serde_json::json!(self.since))?,
        }
        Ok(())
    }

    /// A rotated file takes its run from its original name.
    fn labels(&self, found: &FoundFile, scanner: &Scanner) -> Result<Labels> {
        let options = &self.source.options;
        options
            .labels_for(&found.path, scanner)
            .or_else(|cause| options.labels_for(found.rotated_from.as_ref().ok_or(cause)?, scanner))
    }

    fn describe(&self, path: &Path, cause: &anyhow::Error) -> String {
        self.shared.describe(&anyhow::anyhow!("{}: {cause:#}", path.display()))
    }
}

/// Does not wait for a FIFO's writer. Fails if the name now refers to another file.
fn open(found: &FoundFile) -> Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(&found.path, flags, Mode::empty()).map_err(std::io::Error::from)?);
    let opened = file.metadata()?;
    ensure!((opened.dev(), opened.ino()) == (found.metadata.dev(), found.metadata.ino()), "it was replaced");
    Ok(file)
}
