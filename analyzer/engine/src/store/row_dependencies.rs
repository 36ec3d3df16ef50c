//! What the rows of `events` depend on besides their own records: run records and supersessions.

use jiff::Timestamp;
use rayon::prelude::*;
use tollbook_attribution::{Attribution, Declaration};
use tollbook_ledger::{Class, Ledger, Ranges, StoredBlock};
use tollbook_schemas::time::from_nanos;
use tollbook_schemas::{Record, Supersession};

use crate::error::Result;

/// Records are parsed in groups of this size, because parsed records are larger than the state built from them.
const RECORDS_AT_ONCE: u64 = 65_536;

/// The state built from a ledger's run records and supersessions.
#[derive(Clone, Default)]
pub struct RowContext {
    pub supersessions: Vec<(u64, Supersession)>,
    pub superseded: Ranges,
    /// Replacements from this `seq` on do not count.
    pub(super) end: Option<u64>,
    pub attribution: Attribution,
    /// For each block of run records, its first `seq` and the time before which they affect no event.
    changes: Vec<(u64, i64)>,
    /// The same, without the records that are misdated.
    plausible_changes: Vec<(u64, i64)>,
    pub misdated_records: Vec<MisdatedRecord>,
}

/// A run record whose time cannot be right, and when it was sealed.
#[derive(Clone)]
pub struct MisdatedRecord {
    pub time: Timestamp,
    pub received: Timestamp,
}

impl RowContext {
    pub(super) fn before(ledger: &Ledger, end: u64) -> Result<Self> {
        let blocks: Vec<_> = ledger.blocks_holding(&(0..end).into(), Some(Class::Runs)).collect::<Result<_, _>>()?;
        let mut context = Self::default();
        let supersessions = context.read(ledger, &blocks)?;
        let superseded = Ranges::from(supersessions.iter().flat_map(|(_, it)| it.seqs.clone()).collect::<Vec<_>>());
        if blocks.iter().any(|block| superseded.overlaps(&block.header().seqs())) {
            context = Self { superseded: superseded.clone(), ..Self::default() };
            context.read(ledger, &blocks)?;
        }
        Ok(Self { supersessions, superseded, end: Some(end), ..context })
    }

    /// Adds the run records from `seq` on. Returns false if one is a supersession: the context must then be rebuilt.
    pub(super) fn catch_up(&mut self, ledger: &Ledger, seq: u64) -> Result<bool> {
        Ok(self.read(ledger, &ledger.blocks_since(seq, Class::Runs).collect::<Result<Vec<_>, _>>()?)?.is_empty())
    }

    /// Adds another ledger's run records. Only `attribution` is valid afterwards.
    pub(super) fn add_runs_of(&mut self, ledger: &Ledger, superseded: &Ranges) -> Result<()> {
        self.superseded = superseded.clone();
        self.read(ledger, &ledger.blocks_of(Class::Runs).collect::<Result<Vec<_>, _>>()?).map(drop)
    }

    pub(super) fn with_attribution(&self, attribution: Attribution) -> Self {
        Self { attribution, ..self.clone() }
    }

    /// The first `seq` and the earliest time of each block of run records from `seq` on.
    pub(crate) fn changes_since(&self, seq: u64) -> &[(u64, i64)] {
        &self.changes[self.changes.partition_point(|(first, _)| *first < seq)..]
    }

    /// The time before which the run records from `seq` on have changed nothing.
    pub(crate) fn unaffected_before(&self, seq: u64) -> i64 {
        self.changes_since(seq).iter().map(|(_, time)| *time).min().unwrap_or(i64::MAX)
    }

    /// The earliest time of the run records from `seq` on that are not misdated.
    pub fn earliest_plausible_change(&self, seq: u64) -> Option<i64> {
        self.plausible_changes.iter().rev().take_while(|(first, _)| *first >= seq).map(|(_, time)| *time).min()
    }

    /// Adds the run records in `blocks`. Returns the supersessions among them, without applying those.
    fn read(&mut self, ledger: &Ledger, blocks: &[StoredBlock]) -> Result<Vec<(u64, Supersession)>> {
        let Self { superseded, attribution, changes, plausible_changes, misdated_records, .. } = self;
        let parse = |block: &StoredBlock| -> Result<(u64, Timestamp, Vec<_>, Vec<_>)> {
            let (body, mut supersessions) = (ledger.read(block)?, Vec::new());
            for record in body.records() {
                supersessions.extend(record.parse::<Supersession>(Supersession::TYPE)?.map(|it| (record.seq, it)));
            }
            let records = body.records().filter(|record| !superseded.contains(record.seq));
            let declarations = Declaration::all(records, block.header().time())?;
            Ok((block.header().seqs().start, block.header().time(), declarations, supersessions))
        };
        let (mut supersessions, mut records) = (Vec::new(), 0);
        let is_full = |block: &StoredBlock| {
            let before = records;
            records += block.header().seqs().count() as u64;
            before / RECORDS_AT_ONCE != records / RECORDS_AT_ONCE
        };
        let mut parsed: Vec<(u64, Timestamp, Vec<Declaration>, Vec<_>)> = Vec::new();
        // Each group is applied while the next is parsed, so an empty group comes last.
        for blocks in blocks.split_inclusive(is_full).chain([&[][..]]) {
            let apply = || {
                for (first_seq, received, declarations, more) in parsed {
                    let wrong = declarations.iter().filter_map(Declaration::wrong_time).map(from_nanos);
                    misdated_records.extend(wrong.map(|time| MisdatedRecord { time, received }));
                    let affected = attribution.add(declarations);
                    changes.extend(affected.from.map(|time| (first_seq, time)));
                    plausible_changes.extend(affected.plausibly_from.map(|time| (first_seq, time)));
                    supersessions.extend(more);
                }
            };
            parsed = rayon::join(apply, || blocks.par_iter().map(parse).collect::<Result<_>>()).1?;
        }
        Ok(supersessions)
    }
}
