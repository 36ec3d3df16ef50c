//! Where sources hand in their records, and the answers that they get.

mod deduplicator;
mod idempotency_keys;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tollbook_ledger::Writer;
use tollbook_ledger::control::Cursors;
use tollbook_secrets::Scanner;

use crate::copies::Lines;
use crate::encode::{Counts, Encoded};
use crate::streams::Advance;
pub use deduplicator::{Deduplicator, Pending};
pub(crate) use idempotency_keys::RequestKey;

/// The ledger, or a collector's spool, as sources see it. All methods but [`Self::submit_or_give_up`] block.
pub trait Sink: Send + Sync {
    /// What records must be masked with. It is replaced when a secret is registered or removed.
    fn scanner(&self) -> Arc<Scanner>;

    /// The committed cursors whose names start with `prefix`.
    fn cursors(&self, prefix: &str) -> Result<Cursors>;

    /// Commits one cursor. Unlike a submission, this works while a spool is full.
    fn set_cursor(&self, name: String, value: serde_json::Value) -> Result<()>;

    /// Waits for the commit, however long that takes, and answers each submission.
    fn submit(&self, submissions: Vec<Submission>) -> Vec<Answer>;

    /// For a sender that is waiting. If the commit does not begin soon, the submission is refused and never sealed.
    fn submit_or_give_up(&self, submission: Submission) -> BoxFuture<'_, Answer>;
}

/// Records that are committed together or not at all.
pub struct Submission {
    /// The source's number in the status, or `None` if the records are from no source.
    pub source: Option<usize>,
    pub records: Encoded,
    pub masked_by: Arc<Scanner>,
    pub idempotency: Idempotency,
}

/// What keeps the records from being sealed twice. A log's lines come here, since copies among them are left out.
pub enum Idempotency {
    None,
    Digests(Box<Lines>),
    Position(Box<(Lines, Advance)>),
    Key(RequestKey, Option<Box<Lines>>),
    Cursors(CursorChanges, Vec<Lines>),
}

/// The answer to a submission that is durable and signed.
pub struct Receipt {
    pub seqs: Range<u64>,
    pub checkpoint: Arc<str>,
    /// Whether nothing was sealed because all of it already had been.
    pub is_repeat: bool,
    /// `None` if an earlier request had the same key.
    pub counts: Option<Counts>,
}

/// Why nothing of a submission was sealed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unavailable(String),
    /// A secret was registered, or another reader advanced the file's position. Reading the lines again will work.
    #[error("the ledger changed while this was being read")]
    Outdated,
    #[error("that Idempotency-Key was used for another request")]
    KeyReused,
}

/// What the sink says of one submission.
pub type Answer = Result<Receipt, Refusal>;

/// Cursors to set, if those in `expected` still have these values.
#[derive(Default, Serialize, Deserialize)]
pub struct CursorChanges {
    pub expected: BTreeMap<String, Option<serde_json::Value>>,
    pub new: Cursors,
}

impl CursorChanges {
    /// Returns false, and sets nothing, if an expected cursor has changed.
    pub fn apply(self, writer: &mut Writer) -> bool {
        let is_current = self.expected.iter().all(|(name, value)| writer.cursor(name).0 == value.as_ref());
        self.new.into_iter().filter(|_| is_current).for_each(|(name, value)| writer.set_cursor(name, value));
        is_current
    }
}
