//! What sources hand to the sealer, and how they wait for its answer.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use tollbook_formats::mask_text;
use tollbook_schemas::{Event, Kind, Layer};
use tollbook_secrets::Scanner;

use super::request_keys::RequestKey;
use crate::ingest::copies::Lines;
use crate::ingest::{Advance, Counts, Sealed, Sealing};
use crate::write::CursorChanges;

pub(crate) struct Submission {
    /// As the board knows it. `None` for what no source brought.
    pub source: Option<usize>,
    pub sealed: Sealed,
    pub masked_by: Arc<Scanner>,
    pub once: Once,
}

/// What keeps the records from being sealed twice. A log's lines come here, since copies among them are left out.
pub(crate) enum Once {
    Nothing,
    Digests(Box<Lines>),
    Position(Box<(Lines, Advance)>),
    Key(RequestKey, Option<Box<Lines>>),
    Cursors(CursorChanges, Vec<Lines>),
}

pub(crate) struct Receipt {
    pub seqs: Range<u64>,
    pub checkpoint: Arc<str>,
    /// Whether nothing was sealed, because all of it had been.
    pub is_repeat: bool,
    /// `None` if an earlier request had the same key.
    pub counts: Option<Counts>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Unavailable(String),
    /// A secret was registered, or another reader moved the file's stream. To read the lines again will work.
    #[error("the ledger changed while this was being read")]
    Outdated,
    #[error("that Idempotency-Key was used for another request")]
    KeyReused,
}

pub(crate) type Answer = Result<Receipt, Refusal>;

/// Known loss.
#[derive(Clone, Default)]
pub(crate) struct Gap {
    pub source: String,
    pub node: Option<String>,
    pub layer: Option<Layer>,
    pub since: Timestamp,
    pub dropped: Option<u64>,
    pub detail: String,
}

impl Gap {
    /// It lasts until now.
    pub(crate) fn add_to(&self, sealing: &mut Sealing, scanner: &Scanner) -> Result<()> {
        let (mut event, masked) =
            (Event::new(self.since, Kind::Gap, self.layer), |text: &str| mask_text(scanner, text).into());
        (event.source, event.node) = (Some(masked(&self.source)), self.node.as_deref().map(masked));
        (event.end_time, event.detail) = (Some(Timestamp::now().max(self.since)), Some(masked(&self.detail)));
        event.dropped = self.dropped.and_then(|dropped| dropped.try_into().ok());
        tracing::warn!(
            source = self.source,
            dropped = self.dropped,
            "gap: {}",
            tollbook_text::printable(event.detail.as_deref().unwrap_or_default())
        );
        sealing.push(&event)
    }
}
