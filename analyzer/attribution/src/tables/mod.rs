//! All of a ledger's runs, in bounded memory.
//!
//! Runs are numbered as they first appear, and each [`PART_RUNS`] of them make a part: one file of `runs` and one of
//! `bindings`. To add records, `update` loads the few runs that they could change, and changes those in memory, where they
//! hide their rows. `write` rewrites the parts of those runs, for a snapshot, or to a temporary file when memory is full.

mod columns;
mod file;
mod lookup;
mod query;
#[cfg(test)]
mod tests;
mod update;
mod write;

use std::sync::Arc;

use arrow::array::AsArray;
use tollbook_ledger::{Ranges, Result};
use tollbook_schemas::Supersession;

use crate::attribution::Attribution;
use crate::spans::Spans;
use columns::{BINDINGS, RUNS, SUPERSESSIONS};
use file::Table;
pub use file::{NewFile, RangeReader, TableFile};
pub use update::batches_of;

/// Raise this whenever the same records would give other files. Files of another version are not read.
pub const TABLES_VERSION: &str = "runs-1";
/// A snapshot rewrites whole parts, and a lookup by id reads a bloom filter of each.
const PART_RUNS: usize = 16_384;
/// With this many runs in memory, the changed ones are written to a temporary file.
const RECENT_RUNS: usize = 32_768;

/// The runs and supersessions of a ledger's first records. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct RunTables {
    parts: Vec<Arc<Part>>,
    /// The runs that have changed since the parts were written, and some that have not.
    recent: Attribution,
    supersessions: Arc<Vec<(u64, Supersession)>>,
    superseded: Arc<Ranges>,
    /// How many of the supersessions are in a sealed file.
    sealed_supersessions: usize,
    /// The first `seq` that it does not cover.
    end: u64,
    /// For each batch of records, the `seq` after it and the times of the events whose run or phase it may have changed.
    changes: Vec<(u64, Arc<Spans>)>,
    limits: Limits,
}

/// Tests make these small.
#[derive(Clone, Copy)]
struct Limits {
    part_runs: usize,
    recent_runs: usize,
}

struct Part {
    runs: Table,
    bindings: Table,
    is_sealed: bool,
}

/// One file of the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId<'a> {
    /// runs, bindings or supersessions.
    pub table: &'a str,
    pub part: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { part_runs: PART_RUNS, recent_runs: RECENT_RUNS }
    }
}

impl RunTables {
    /// Opens sealed files, which cover the records before `end`.
    pub fn open(files: Vec<(FileId, Arc<dyn TableFile>)>, end: u64) -> Result<Self> {
        Self::open_with(files, end, Limits::default())
    }

    fn open_with(mut files: Vec<(FileId, Arc<dyn TableFile>)>, end: u64, limits: Limits) -> Result<Self> {
        let mut tables = Self { end, limits, ..Self::default() };
        files.sort_by_key(|(id, _)| (id.table == SUPERSESSIONS.name, id.part, id.table != RUNS.name));
        if let Some((_, file)) = files.pop_if(|(id, _)| id.table == SUPERSESSIONS.name) {
            let mut all = Vec::new();
            for batch in Table::new(&SUPERSESSIONS, file).read_all()? {
                for (seq, json) in columns::numbers_in(&batch, "seq").iter().zip(batch["record"].as_string_view()) {
                    let record = serde_json::from_str(json.unwrap_or_default());
                    all.push((*seq as u64, record.map_err(|cause| SUPERSESSIONS.unsound(cause))?));
                }
            }
            tables.sealed_supersessions = all.len();
            tables.add_supersessions(all);
        }
        for (part, pair) in (0..).zip(files.chunks(2)) {
            match pair {
                [(first, runs), (second, bindings)] if [*first, *second] == FileId::of_part(part) => {
                    tables.parts.push(Part::new([runs.clone(), bindings.clone()], true));
                }
                _ => return Err(RUNS.unsound(format_args!("part {part} is missing"))),
            }
        }
        if let Some((last, full)) = tables.parts.split_last() {
            tables.recent.runs.declared = (full.len() * limits.part_runs + last.runs.row_count()? as usize) as u32;
        }
        tables.forget_changes();
        Ok(tables)
    }

    /// Each supersession, after its `seq`.
    pub fn supersessions(&self) -> &[(u64, Supersession)] {
        &self.supersessions
    }

    pub fn has_supersession_since(&self, seq: u64) -> bool {
        self.supersessions.last().is_some_and(|(own, _)| *own >= seq)
    }

    /// The records that the supersessions name.
    pub fn superseded(&self) -> &Ranges {
        &self.superseded
    }
}

impl Part {
    fn new([runs, bindings]: [Arc<dyn TableFile>; 2], is_sealed: bool) -> Arc<Self> {
        Arc::new(Self { runs: Table::new(&RUNS, runs), bindings: Table::new(&BINDINGS, bindings), is_sealed })
    }
}

impl FileId<'static> {
    fn of_part(part: u32) -> [Self; 2] {
        [RUNS.name, BINDINGS.name].map(|table| Self { table, part })
    }
}
