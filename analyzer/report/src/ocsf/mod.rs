//! Events and findings in the Open Cybersecurity Schema Framework, one for each record of the ledger.

mod events;
mod findings;
mod object;

use jiff::Timestamp;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Error, Period, Result, Store};
use tollbook_ledger::{Class, Ranges, StoredBlock};
use tollbook_schemas::{Event, Record};

use findings::FindingHistory;

/// How many blocks are converted at once. This bounds the memory of an export.
const BLOCKS_AT_ONCE: usize = 4;

/// The kinds of record that can be exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKind {
    Events,
    Findings,
}

/// Which records to export.
pub struct Selection {
    /// `None` means both kinds.
    pub only: Option<RecordKind>,
    pub period: Period,
    pub first_seq: u64,
}

/// Where a record is in the ledger.
#[derive(Clone, Copy)]
struct Sealed<'a> {
    origin: &'a str,
    seq: u64,
    time: Timestamp,
}

/// Calls `write` with each record as a line of JSON, without a newline, in the order of sealing.
pub fn export<E: From<Error>>(
    store: &Store,
    selection: &Selection,
    mut write: impl FnMut(&str) -> Result<(), E>,
) -> Result<(), E> {
    let (ledger, first_seq) = (store.ledger(), selection.first_seq);
    // Earlier notes too: they say whether a finding is new, and how it was triaged.
    let earlier = ledger.blocks_of(Class::Notes).take_while(|block| {
        selection.only != Some(RecordKind::Events) && !block.as_ref().is_ok_and(|it| it.header().seqs().end > first_seq)
    });
    let class = selection.only.map(|only| if only == RecordKind::Events { Class::Events } else { Class::Notes });
    let new = Ranges::from(first_seq..u64::MAX);
    let is_needed = |block: &StoredBlock| matches!(block.header().class(), Some(Class::Events | Class::Notes));
    let mut blocks = earlier.chain(ledger.blocks_holding(&new, class)).filter(|it| it.as_ref().map_or(true, is_needed));
    let mut findings = FindingHistory::default();
    // Load the context now, or each thread below would load its own.
    store.context()?;
    loop {
        let some: Vec<_> = blocks.by_ref().take(BLOCKS_AT_ONCE).collect::<Result<_, _>>().map_err(Error::from)?;
        if some.is_empty() {
            return Ok(());
        }
        for alike in some.chunk_by(|one, next| one.header().class() == next.header().class()) {
            let lines: Vec<_> = if alike[0].header().class() == Some(Class::Events) {
                alike.par_iter().map(|block| events_in(store, block, selection)).collect::<Result<_>>()?
            } else {
                alike.iter().map(|block| findings.changes_in(store, block, selection)).collect::<Result<_>>()?
            };
            lines.iter().flatten().try_for_each(|line| write(line))?;
        }
    }
}

fn events_in(store: &Store, block: &StoredBlock, selection: &Selection) -> Result<Vec<String>> {
    let (left_out, body, mut lines) =
        (store.left_out_of(block, store.context()?)?, store.ledger().read(block)?, Vec::new());
    for record in body.records().filter(|it| it.seq >= selection.first_seq && !left_out.contains(it.seq)) {
        let event = record.parse::<Event>(Event::TYPE)?;
        if let Some(event) = event.filter(|event| selection.covers(event.time)) {
            lines.push(events::line(&event, Sealed::at(store, block, record.seq), store.attribution()?));
        }
    }
    Ok(lines)
}

impl Selection {
    fn covers(&self, time: Timestamp) -> bool {
        self.period.since.is_none_or(|since| time >= since) && self.period.until.is_none_or(|until| time < until)
    }
}

impl<'a> Sealed<'a> {
    fn at(store: &'a Store, block: &StoredBlock, seq: u64) -> Self {
        Self { origin: store.ledger().origin(), seq, time: block.header().time() }
    }
}
