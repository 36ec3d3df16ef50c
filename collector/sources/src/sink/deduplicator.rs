//! Appending a submission, without the parts of it that the ledger has already.

use std::ops::Range;

use anyhow::Result;
use tollbook_ledger::Writer;

use super::idempotency_keys::RequestKeys;
use super::{Idempotency, Receipt, Refusal, Submission};
use crate::copies::DigestIndex;
use crate::encode::Counts;

/// What a sink keeps between commits to apply each submission's [`Idempotency`].
pub struct Deduplicator {
    keys: RequestKeys,
    index: DigestIndex,
}

/// A submission that is appended and waits for the commit.
pub struct Pending {
    pub source: Option<usize>,
    seqs: Range<u64>,
    /// `None` if an earlier request had the same key.
    counts: Option<Counts>,
}

impl Deduplicator {
    /// Starts from the `Idempotency-Key`s that `writer` has.
    pub fn new(writer: &Writer) -> Self {
        Self { keys: RequestKeys::of(writer), index: DigestIndex::for_serve() }
    }

    /// Call this after the writer has been opened again, which drops what it had not committed.
    pub fn reload(&mut self, writer: &Writer) {
        self.keys = RequestKeys::of(writer);
    }

    /// After the outer error, the writer must be opened again.
    pub fn append(&mut self, writer: &mut Writer, submission: Submission) -> Result<Result<Pending, Refusal>> {
        let Submission { source, records, masked_by, idempotency } = submission;
        let (mut appended, mut new_key) = (Vec::new(), None);
        let batches = match idempotency {
            Idempotency::None => Vec::new(),
            Idempotency::Digests(lines) => vec![*lines],
            Idempotency::Position(piece) => {
                let (lines, advance) = *piece;
                let Some(piece) = advance.append(lines, writer, &mut self.index, &masked_by)? else {
                    return Ok(Err(Refusal::Outdated));
                };
                appended.push(piece);
                Vec::new()
            }
            Idempotency::Cursors(changes, batches) => {
                if !changes.apply(writer) {
                    return Ok(Err(Refusal::Outdated));
                }
                batches
            }
            Idempotency::Key(key, lines) => {
                if let Some(earlier) = key.earlier(writer).transpose() {
                    return Ok(earlier.map(|seqs| Pending { source, seqs, counts: None }));
                }
                new_key = Some(key);
                lines.into_iter().map(|lines| *lines).collect()
            }
        };
        let (mut seqs, mut counts) = records.append(writer, &mut self.index, &masked_by)?;
        for lines in batches {
            appended.push(lines.append(writer, &mut self.index, &masked_by)?);
        }
        for part in appended {
            seqs = if seqs.is_empty() { part.seqs } else { seqs.start..part.seqs.end };
            counts.add(part.counts);
        }
        new_key.into_iter().for_each(|key| self.keys.remember(writer, key, &seqs));
        Ok(Ok(Pending { source, seqs, counts: Some(counts) }))
    }
}

impl Pending {
    /// `checkpoint` is that of the commit.
    pub fn into_receipt(self, checkpoint: std::sync::Arc<str>) -> Receipt {
        let Self { seqs, counts, .. } = self;
        let is_repeat =
            counts.as_ref().is_none_or(|it| it.known > 0 && it.events + it.merged + it.run_records + it.unparsed == 0);
        Receipt { seqs, checkpoint, is_repeat, counts }
    }
}
