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
use tollbook_formats::Labels;
use tollbook_formats::files::Stream;
use tollbook_secrets::Scanner;

use super::Shared;
use super::downtime::Volatile;
use super::source::Source;
use super::submission::{Gap, Once, Refusal, Submission};
use crate::ingest::{Piece, Sealed, Sealing};
use discovery::{Found, Search};
use file::{Debt, Followed};
use pipe::Pipe;

const POLL_TIME: Duration = Duration::from_millis(200);
/// After a commit, so that a busy log costs few blocks.
const GATHERING_TIME: Duration = Duration::from_millis(700);
const ROUND_BYTES: usize = 8 << 20;
const ROUND_PIECES: usize = 256;
const MAX_OPEN_FILES: usize = 256;
/// How long a truncated file's copy has to turn up.
const COPY_TIME: Duration = Duration::from_secs(3);
/// A byte order mark is in a file's size, and not in its position.
const MARK_BYTES: u64 = 3;

/// A device and an inode.
type Identity = (u64, u64);

pub(super) struct Follower {
    context: Context,
    search: Search,
    number: usize,
    files: BTreeMap<Identity, Followed>,
    pipes: BTreeMap<Identity, Pipe>,
    /// Each with its file's name, and when it fell due.
    debts: Vec<(String, Debt, Instant)>,
    has_announced_pipes: bool,
}

struct Context {
    shared: Arc<Shared>,
    source: Source,
    /// When this source was first followed. What had been rotated away by then is history, for `ingest` to read.
    since: Timestamp,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    Idle,
    CaughtUp,
    Behind,
}

impl Follower {
    pub(super) fn new(shared: Arc<Shared>, source: Source) -> Result<Self> {
        let search = Search::new(&shared.home.config.beside(Path::new("")), &source.place.to_string())?;
        let number = shared.board.add_source(&source.name, source.place.to_string());
        let (files, pipes, debts) = Default::default();
        let context = Context { shared, source, since: Timestamp::now() };
        Ok(Self { context, search, number, files, pipes, debts, has_announced_pipes: false })
    }

    pub(super) fn run(mut self) {
        let mut knows_since = false;
        loop {
            let (is_last, started) = (self.context.shared.is_stopping(), Instant::now());
            let mut problem = self.look(is_last);
            let looking_time = started.elapsed();
            let can_seal = self.context.shared.board.paused().is_none();
            knows_since = knows_since || (can_seal && self.context.recall_since().is_ok());
            let round = if can_seal && knows_since { self.read() } else { Round::Idle };
            if round < Round::Behind {
                problem = problem.or(self.settle_debts(is_last).err().map(|cause| self.context.shared.told(&cause)));
            }
            self.report(problem);
            match round {
                Round::Behind => {}
                _ if is_last && self.pipes.values().all(|pipe| pipe.unsealed.is_none()) => return self.leave(),
                Round::CaughtUp => std::thread::sleep(GATHERING_TIME),
                Round::Idle => std::thread::sleep((4 * looking_time).clamp(POLL_TIME, GATHERING_TIME)),
            }
        }
    }

    fn leave(self) {
        let Context { shared, source, .. } = &self.context;
        for (file, debt, _) in &self.debts {
            let (file, bytes) = (tollbook_text::printable(file), debt.bytes - debt.read);
            tracing::error!(source = source.name, "{file} lost up to {bytes} bytes, and no gap could be sealed for it");
        }
        if self.pipes.values().any(|pipe| pipe.has_writer) {
            let certain_loss = Some("tollbook stopped while a FIFO was being written to".into());
            let volatile =
                Volatile { source: source.name.clone(), node: source.options.labels.node.clone(), certain_loss };
            let _if_it_fails_the_stop_is_unclean_and_gives_a_gap_too = volatile.announce(shared);
        }
    }

    /// Brings the lists of files and pipes up to date, and gives what stood in the way.
    fn look(&mut self, is_last: bool) -> Option<String> {
        let (found, mut problem) = self.search.run();
        self.files.values_mut().for_each(|file| (file.is_listed, file.is_last_chance) = (false, is_last));
        self.pipes.values_mut().for_each(|pipe| pipe.is_listed = false);
        for found in found {
            let identity = (found.metadata.dev(), found.metadata.ino());
            if found.metadata.is_file() {
                let file = self.files.entry(identity).or_insert_with(|| Followed::new(found.clone()));
                (file.found, file.is_listed) = (found, true);
            } else if let Err(cause) = self.hold_pipe(identity, &found) {
                problem.get_or_insert(self.context.blame(&found.path, &cause));
            }
        }
        self.pipes.retain(|_, pipe| !pipe.is_gone());
        let mut open = self.files.values().filter(|file| file.is_open()).count();
        self.files.retain(|_, file| {
            let was_open = file.is_open();
            let (shrunk, gone) = (file.look(), file.if_gone());
            open += usize::from(file.is_open() && !was_open);
            open -= usize::from(open > MAX_OPEN_FILES && file.rest());
            let owed = shrunk.into_iter().chain(gone.clone()).filter(|debt| debt.bytes > debt.read);
            self.debts.extend(owed.map(|debt| (file.found.path.display().to_string(), debt, Instant::now())));
            gone.is_none()
        });
        problem
    }

    fn hold_pipe(&mut self, identity: Identity, found: &Found) -> Result<()> {
        let Context { shared, source, .. } = &self.context;
        if !self.has_announced_pipes {
            let node = source.options.labels.node.clone();
            Volatile { source: source.name.clone(), node, certain_loss: None }.announce(shared)?;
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
        let (mut pieces, mut owners, mut is_behind) = (Vec::<Piece>::new(), Vec::new(), false);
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
                file.rest();
            }
        }
        self.pipes.values_mut().for_each(|pipe| is_behind |= pipe.read());

        let (masked_by, source) = (self.context.shared.scanner(), Some(self.number));
        let submission = |once| Submission { source, sealed: Sealed::default(), masked_by: masked_by.clone(), once };
        let mut read: Vec<Result<_>> = pieces.into_par_iter().map(|piece| piece.read(&masked_by)).collect();
        for at in 1..read.len() {
            if let [Ok((lines, _)), Ok((next, _))] = &mut read[at - 1..=at] {
                lines.look_ahead(next);
            }
        }
        let of_file = |piece: Result<_>| Ok(submission(Once::Position(Box::new(piece?))));
        let mut submissions: Vec<Result<Submission>> = read.into_iter().map(of_file).collect();
        for (identity, sorted) in self.pipes.iter().filter_map(|(id, pipe)| Some((id, pipe.unsealed.as_ref()?))) {
            submissions.push(sorted.read(&masked_by).map(|lines| submission(Once::Digests(Box::new(lines)))));
            owners.push(*identity);
        }
        if owners.is_empty() {
            return if is_behind { Round::Behind } else { Round::Idle };
        }
        let answers = match submissions.into_iter().collect() {
            Ok(submissions) => self.context.shared.queue.seal_blocking(submissions),
            Err(cause) => {
                let cause = self.context.shared.told(&cause);
                tracing::error!(source = self.context.source.name, "{cause}");
                owners.iter().map(|_| Err(Refusal::Unavailable(cause.clone()))).collect()
            }
        };
        let is_refused = answers.iter().any(|answer| matches!(answer, Err(Refusal::Unavailable(_))));
        for (identity, answer) in owners.iter().zip(answers) {
            match (self.pipes.get_mut(identity), self.files.get_mut(identity)) {
                (Some(pipe), _) if answer.is_ok() => pipe.unsealed = None,
                (None, Some(file)) if answer.is_err() => {
                    file.forget_place();
                    is_behind = true;
                }
                _ => {}
            }
        }
        if is_behind && !is_refused { Round::Behind } else { Round::CaughtUp }
    }

    /// Seals a gap for each file that went away with lines in it that no copy has supplied.
    fn settle_debts(&mut self, is_last: bool) -> Result<()> {
        let Context { shared, source, .. } = &self.context;
        while let Some((file, debt, _)) = self.debts.first().filter(|(.., due)| is_last || due.elapsed() > COPY_TIME) {
            let name = debt.stream.clone().unwrap_or_default();
            let mark = shared.queue.run(move |ledger| Ok(ledger.writer.cursor(&name).0.cloned()))?;
            let reached =
                mark.and_then(|mark| Some(Stream::deserialize(mark).ok()?.positions.pop()?.bytes)).unwrap_or(0);
            if reached + MARK_BYTES < debt.bytes {
                let detail =
                    format!("{file} was truncated or removed with {} bytes not yet read from it", debt.bytes - reached);
                let (node, masked_by, mut sealing) =
                    (source.options.labels.node.clone(), shared.scanner(), Sealing::new());
                Gap { source: source.name.clone(), node, since: debt.since, detail, ..Gap::default() }
                    .add_to(&mut sealing, &masked_by)?;
                let gap =
                    Submission { source: Some(self.number), sealed: sealing.finish()?, masked_by, once: Once::Nothing };
                shared.queue.seal_blocking(vec![gap]).into_iter().try_for_each(|answer| answer.map(drop))?;
            }
            self.debts.remove(0);
        }
        Ok(())
    }

    fn report(&self, problem: Option<String>) {
        let board = &self.context.shared.board;
        let nothing = (self.files.is_empty() && self.pipes.is_empty()).then(|| "no file is there yet".to_owned());
        let of_a_file = || self.files.values().find_map(|file| file.problem.clone());
        board.set_problem(self.number, problem.or_else(of_a_file).or(nothing));
        let lag = self.files.values().map(Followed::lag).sum();
        board.source(self.number, |status| status.lag_bytes = Some(lag));
    }
}

impl Context {
    fn recall_since(&mut self) -> Result<()> {
        let name = format!("followed/{}", &blake3::hash(self.source.place.to_string().as_bytes()).to_hex()[..16]);
        let now = self.since;
        let since = self.shared.queue.run(move |ledger| {
            let known = ledger.writer.cursor(&name).0.and_then(|mark| Timestamp::deserialize(mark).ok());
            if known.is_none() {
                ledger.writer.set_cursor(name, serde_json::json!(now));
                ledger.writer.commit()?;
            }
            Ok(known.unwrap_or(now))
        });
        since.map(|since| self.since = since)
    }

    /// A rotated file has the run of the name that it had.
    fn labels(&self, found: &Found, scanner: &Scanner) -> Result<Labels> {
        let options = &self.source.options;
        options
            .labels_for(&found.path, scanner)
            .or_else(|cause| options.labels_for(found.rotated_from.as_ref().ok_or(cause)?, scanner))
    }

    fn blame(&self, path: &Path, cause: &anyhow::Error) -> String {
        self.shared.told(&anyhow::anyhow!("{}: {cause:#}", path.display()))
    }
}

/// It does not wait for a FIFO's writer, and fails if the name has passed to another file.
fn open(found: &Found) -> Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(&found.path, flags, Mode::empty()).map_err(std::io::Error::from)?);
    let opened = file.metadata()?;
    ensure!((opened.dev(), opened.ino()) == (found.metadata.dev(), found.metadata.ino()), "it was replaced");
    Ok(file)
}
