//! `export`: OCSF for a SIEM.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tollbook_engine::Store;
use tollbook_ledger::durable::{self};
use tollbook_query::ExportCursor;
use tollbook_report::ocsf::{self, RecordKind, Selection};
use tollbook_writer::Home;

use crate::arguments::Between;
use crate::shared::print;

/// Write events and findings as OCSF, a line of JSON each, for a SIEM
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook export --since 7d > week.jsonl
  tollbook export --only findings --cursor siem.cursor -o findings.jsonl")]
pub(super) struct Export {
    /// Only these [default: both]
    #[arg(long, value_enum)]
    only: Option<Only>,

    #[command(flatten)]
    between: Between,

    /// Start at this record
    #[arg(long, value_name = "SEQ", conflicts_with = "cursor")]
    from_seq: Option<u64>,

    /// Start where the last export with this file ended, and note there where this one ends
    #[arg(long, value_name = "FILE", conflicts_with = "until")]
    cursor: Option<PathBuf>,

    /// Write this file, whole or not at all. With --cursor it must not exist, and is not created if nothing is new
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Only {
    Events,
    Findings,
}

impl Export {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        let only = self.only.map(|only| match only {
            Only::Events => RecordKind::Events,
            Only::Findings => RecordKind::Findings,
        });
        let cursor = self.cursor.as_deref().map(|path| ExportCursor::lock(path, only)).transpose()?;
        let store = Store::open(&home.data)?;
        let resumed = cursor.as_ref().map(|cursor| cursor.next_seq(store.ledger())).transpose()?;
        let first_seq = resumed.or(self.from_seq).unwrap_or(0);
        let selection = Selection { only, period: self.between.period()?, first_seq };
        let written = match &self.output {
            Some(path) => self.write_file(&store, &selection, path),
            None => write(&store, &selection, &File::from(io::stdout().as_fd().try_clone_to_owned()?)),
        };
        let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        let count = match written {
            Err(error) if self.cursor.is_none() && error.downcast_ref().is_some_and(is_closed_pipe) => return Ok(0),
            written => written?,
        };
        cursor.iter().try_for_each(|cursor| cursor.advance(store.ledger()))?;
        print::note(format!("exported {}", tollbook_text::counted(count, "record")));
        Ok(0)
    }

    fn write_file(&self, store: &Store, selection: &Selection, path: &Path) -> Result<u64> {
        let (name, is_feed) = (path.display(), self.cursor.is_some());
        // A special file such as /dev/stdout must not be replaced.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) && !is_feed {
            return write(store, selection, &File::create(path).with_context(|| format!("cannot write {name}"))?);
        }
        ensure!(!is_feed || !durable::exists(path)?, "{name} exists, and may hold records that the cursor is past");
        let folder = std::path::absolute(path)?.with_file_name("");
        let draft = super::draft_in(&folder).with_context(|| format!("cannot write {name}"))?;
        let count = write(store, selection, draft.as_file())?;
        if count > 0 || !is_feed {
            draft.persist(path).with_context(|| format!("cannot write {name}"))?;
            durable::sync_parent(path)?;
        }
        Ok(count)
    }
}

/// Writes the records, and syncs them where `file` allows it. Returns how many there were.
fn write(store: &Store, selection: &Selection, file: &File) -> Result<u64> {
    const FAILED: &str = "cannot write the export";
    let (mut out, mut count) = (BufWriter::with_capacity(1 << 16, file), 0);
    ocsf::export(store, selection, |line| {
        count += 1;
        writeln!(out, "{}", print::safe_json(line)).context(FAILED)
    })?;
    out.flush().context(FAILED)?;
    if file.metadata()?.is_file() {
        file.sync_all().context(FAILED)?;
    }
    Ok(count)
}
