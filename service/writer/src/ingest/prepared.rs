//! Finding the files that a command names, and detecting their formats.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use tollbook_files::capture::{self, Capture};
use tollbook_files::{LogFile, SAMPLE_BYTES, Start};
use tollbook_formats::formats::{self, Unreadable};
use tollbook_formats::{Item, Labels, Reader, mask_text};
use tollbook_ledger::durable;
use tollbook_secrets::Scanner;
use tollbook_sources::{ReadOptions, position_key};

use crate::home::Home;

/// Files that have been opened and recognised. Nothing is written until all of them are.
pub struct Prepared {
    pub(super) scanner: Arc<Scanner>,
    pub(super) inputs: Vec<Input>,
    /// How many files were passed over because they lie beside transcripts.
    pub passed_over: u64,
    /// The files in folders that are no logs, and are skipped.
    pub side_files: Vec<String>,
    /// The folders of agents that were never run here.
    pub absent: Vec<PathBuf>,
    /// Who ingests them, for the record.
    pub by: Option<String>,
    pub(super) supersede: Option<String>,
    pub(super) logformat: Option<String>,
}

pub(super) struct Input {
    pub name: String,
    pub file: LogFile,
    pub labels: Labels,
    pub capture: Option<Capture>,
    /// `None` if it has no line, or no packet.
    pub reader: Option<(Arc<Reader>, Start)>,
    pub starts_with_run_record: bool,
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
        let (mut inputs, mut side_files, mut passed_over) = (Vec::new(), Vec::new(), 0);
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
            let name_of = |path: &Path| mask_text(&scanner, &path.to_string_lossy());
            let opened = Vec::from_iter(found.iter().map(|it| Input::open(it, name_of(it), options, &scanner)));
            let has_records = |opened: &Result<Input>| opened.as_ref().is_ok_and(Input::has_records);
            let logs: HashSet<_> = found
                .iter()
                .zip(&opened)
                .filter(|(_, it)| has_records(it))
                .filter_map(|(it, _)| log_name(it))
                .collect();
            for (file, opened) in found.iter().zip(opened) {
                // `access.log.1` beside `access.log` is no side file, whatever it holds.
                let is_beside_logs = !logs.is_empty() && log_name(file).is_none_or(|name| !logs.contains(&name));
                match opened {
                    Ok(input) => inputs.push(input),
                    Err(cause) if is_beside_logs && is_no_log(&cause) => side_files.push(name_of(file)),
                    Err(cause) => bail!("{}: {}", name_of(file), mask_text(&scanner, &format!("{cause:#}"))),
                }
            }
        }
        let supersede = options.supersede.as_deref().map(|reason| mask_text(&scanner, reason));
        Ok(Self {
            inputs,
            passed_over,
            side_files,
            absent,
            scanner: Arc::new(scanner),
            by: None,
            supersede,
            logformat: options.format.logformat.clone(),
        })
    }
}

impl Input {
    fn has_records(&self) -> bool {
        self.reader.as_ref().is_some_and(|(reader, _)| reader.has_records())
    }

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
        let reader = Reader::detect(&sample, &options.format_for(path), labels.clone())?;
        // In a longer file, the records may come after the sample.
        if !reader.is_confirmed() && (sample.len() as u64) < SAMPLE_BYTES / 2 {
            let cause = format!("no line can be read as {}: it has only a program's messages", reader.description());
            bail!(Unreadable { cause, is_foreign: true });
        }
        let mut starts_with_run_record = false;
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

/// The folder and the start of the name, which a log shares with its rotations. `None` for a checksum or the like.
fn log_name(path: &Path) -> Option<(&Path, &OsStr)> {
    const COMPANIONS: [&str; 11] =
        ["md5", "sha1", "sha256", "sha512", "sig", "asc", "pos", "offset", "idx", "lock", "pid"];
    let is_companion = path.extension().is_some_and(|extension| COMPANIONS.iter().any(|it| extension == *it));
    path.parent().zip(path.file_prefix()).filter(|_| !is_companion)
}

/// Whether a file was refused because it is something else, rather than a log that cannot be read.
fn is_no_log(cause: &anyhow::Error) -> bool {
    cause.downcast_ref().is_some_and(|it: &Unreadable| it.is_foreign)
        || cause.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::Unsupported)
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
