//! Events and findings in the Open Cybersecurity Schema Framework, one for each record of the ledger.

mod events;
mod findings;
mod object;

use jiff::Timestamp;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Error, Period, Result, Store, StoredEvent, event_batches};
use tollbook_ledger::{Class, Ranges, StoredBlock};

use findings::FindingHistory;

/// How many batches of blocks are converted at once. This bounds the memory of an export.
const BATCHES_AT_ONCE: usize = 2;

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
    let blocks = earlier.chain(ledger.blocks_holding(&new, class)).filter(|it| it.as_ref().map_or(true, is_needed));
    let (mut batches, mut findings) = (event_batches(blocks), FindingHistory::default());
    // Load the runs now, or each thread below would load its own.
    store.own_runs()?;
    loop {
        let some: Vec<_> = batches.by_ref().take(BATCHES_AT_ONCE).collect::<Result<_, _>>().map_err(Error::from)?;
        if some.is_empty() {
            return Ok(());
        }
        let events = some.par_iter().map(|blocks| events_in(store, blocks, selection)).collect::<Result<Vec<_>>>()?;
        let mut events = events.into_iter().flatten().peekable();
        for block in some.iter().flatten() {
            while let Some((_, line)) = events.next_if(|(seq, _)| block.header().seqs().contains(seq)) {
                write(&line)?;
            }
            if block.header().class() == Some(Class::Notes) {
                findings.changes_in(store, block, selection)?.iter().try_for_each(|line| write(line))?;
            }
        }
    }
}

/// The line for each event in `blocks`, after its `seq`.
fn events_in(store: &Store, blocks: &[StoredBlock], selection: &Selection) -> Result<Vec<(u64, String)>> {
    let blocks: Vec<_> = blocks.iter().filter(|block| block.header().class() == Some(Class::Events)).collect();
    let mut left_out = Ranges::from(0..selection.first_seq);
    for block in &blocks {
        left_out.add_all(&store.left_out_of(block)?);
    }
    store.with_events(
        &blocks,
        |seq| !left_out.contains(seq),
        |events, attribution| {
            let line =
                |it: &StoredEvent| (it.seq, events::line(&it.event, Sealed::at(store, it.block, it.seq), attribution));
            events.iter().filter(|it| selection.covers(it.event.time)).map(line).collect()
        },
    )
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
