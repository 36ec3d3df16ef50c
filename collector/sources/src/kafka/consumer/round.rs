//! One commit of a topic's reader: the cursors as they were read, the changes to them, and the records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tollbook_ledger::Hash;
use tollbook_ledger::control::Cursors;
use tollbook_schemas::Enrollment;
use tollbook_secrets::Scanner;
use tollbook_text::counted;

use super::{Message, Mismatch};
use crate::copies::Lines;
use crate::encode::{Encoded, Encoder, Gap};
use crate::kafka::ENROLLED;
use crate::kafka::offsets::{self, POSITION, Position};
use crate::sink::{CursorChanges, Idempotency, Submission};
use crate::source::{Common, Shared};

pub(super) struct Round<'r> {
    shared: &'r Shared,
    pub source: &'r Common,
    pub topic: &'r str,
    pub scanner: Arc<Scanner>,
    cursors: Cursors,
    /// The commit fails if any cursor that was read has since changed, for instance by a revocation.
    changes: CursorChanges,
    positions: BTreeMap<i32, Position>,
    /// Events for gaps and refused batches.
    pub own_events: Encoder,
    pub sealed: Vec<Encoded>,
    pub lines: Vec<Lines>,
    pub dropped: u64,
    pub refused: u64,
}

impl<'r> Round<'r> {
    pub(super) fn begin(shared: &'r Shared, source: &'r Common, topic: &'r str) -> Result<Self> {
        let mut cursors = shared.sink.cursors(&format!("{}{topic}/", offsets::PREFIX))?;
        cursors.extend(shared.sink.cursors(ENROLLED)?);
        let (changes, positions, sealed, lines) = Default::default();
        let (scanner, own_events) = (shared.scanner(), Encoder::new());
        Ok(Self {
            shared,
            source,
            topic,
            scanner,
            cursors,
            changes,
            positions,
            own_events,
            sealed,
            lines,
            dropped: 0,
            refused: 0,
        })
    }

    /// A cursor's value, with this round's changes.
    pub(super) fn cursor<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.changes.expected.entry(name.into()).or_insert_with(|| self.cursors.get(name).cloned());
        Ok(self.changes.new.get(name).or(self.cursors.get(name)).map(T::deserialize).transpose()?)
    }

    pub(super) fn set_cursor(&mut self, name: String, value: &impl Serialize) {
        self.changes.new.insert(name, json!(value));
    }

    pub(super) fn enrollment(&mut self, name: &str) -> Result<Option<Enrollment>> {
        self.cursor(&format!("{ENROLLED}{name}"))
    }

    pub(super) fn knows(&self, partition: i32) -> bool {
        self.cursors.contains_key(&self.position_name(partition))
    }

    pub(super) fn is_at(&mut self, partition: i32, offset: i64) -> bool {
        self.position(partition).is_ok_and(|position| !position.is_released && position.offset == offset)
    }

    pub(super) fn position(&mut self, partition: i32) -> Result<&mut Position> {
        let stored =
            if self.positions.contains_key(&partition) { None } else { self.cursor(&self.position_name(partition))? };
        Ok(self.positions.entry(partition).or_insert(stored.unwrap_or_default()))
    }

    /// Advances the offsets past `messages`, which are all of this round's.
    pub(super) fn pass(&mut self, messages: &[Message]) -> Result<()> {
        let lasts: BTreeMap<i32, &Message> = messages.iter().map(|message| (message.partition, message)).collect();
        for (partition, last) in lasts {
            let position = self.position(partition)?;
            position.move_to(last.offset + 1);
            (position.last_hash, position.time) = (Some(Hash::of(&last.value)), Some(Timestamp::now()));
        }
        Ok(())
    }

    /// Returns the ledger's offset in a partition that has the offsets `held`, or `None` if it was handed over.
    pub(super) fn reconcile(
        &mut self,
        partition: i32,
        held: Range<i64>,
        mismatch: Option<Mismatch>,
    ) -> Result<Option<Position>> {
        let (is_known, mut position) = (self.knows(partition), self.position(partition)?.clone());
        if position.is_released {
            return Ok(None);
        }
        // Some brokers under-report the end offset, so a low end alone proves nothing.
        let has_shrunk =
            position.offset > held.end && (held.end < position.end || mismatch == Some(Mismatch::OutOfRange));
        let is_replaced = has_shrunk || mismatch == Some(Mismatch::OtherMessage);
        if is_replaced {
            let detail = format!(
                "partition {partition} of {} no longer has what was read up to offset {}: the broker has lost messages, and it is read from its start",
                self.topic, position.offset
            );
            self.gap(position.time, detail)?;
        }
        if !is_known || is_replaced {
            position = Position { offset: held.start, reached: held.start, ..Position::default() };
        }
        position.end = position.end.max(held.end);
        for (key, first) in std::mem::take(&mut position.unenrolled) {
            match self.enrollment(key.split('+').next().unwrap_or_default())? {
                Some(enrollment) if enrollment.key == key && !enrollment.revoked => {
                    position.move_to(position.offset.min(first.max(held.start)))
                }
                _ => _ = position.unenrolled.insert(key, first),
            }
        }
        *self.position(partition)? = position;
        self.skip_expired(partition, held.start)?;
        Ok(Some(self.position(partition)?.clone()))
    }

    pub(super) fn skip_expired(&mut self, partition: i32, start: i64) -> Result<()> {
        let position = self.position(partition)?;
        let (first, since) = (position.reached, position.time);
        if start > position.offset {
            position.move_to(start);
        }
        if start > first {
            let messages = counted((start - first).unsigned_abs(), "message");
            let detail =
                format!("{messages} of partition {partition} of {} expired unread, from offset {first}", self.topic);
            self.gap(since, detail)?;
        }
        Ok(())
    }

    fn gap(&mut self, since: Option<Timestamp>, detail: String) -> Result<()> {
        let (source, node) = (self.source.name.clone(), self.source.options.labels.node.clone());
        let gap = Gap { source, node, since: since.unwrap_or_else(Timestamp::now), detail, ..Gap::default() };
        gap.add_to(&mut self.own_events, &self.scanner)
    }

    /// Nothing is written if nothing has changed.
    pub(super) fn commit(mut self, number: usize) -> Result<()> {
        for (partition, position) in std::mem::take(&mut self.positions) {
            self.set_cursor(self.position_name(partition), &position);
        }
        self.changes.new.retain(|name, value| self.cursors.get(name) != Some(value));
        let mut all = self.own_events.finish()?;
        self.sealed.into_iter().for_each(|more| all.add(more));
        let has_records = !(all.is_empty() && self.lines.is_empty());
        if self.changes.new.is_empty() && !has_records {
            return Ok(());
        }
        let source = Some(number).filter(|_| has_records);
        let submission = Submission {
            source,
            records: all,
            masked_by: self.scanner,
            idempotency: Idempotency::Cursors(self.changes, self.lines),
        };
        self.shared.seal(submission)?;
        self.shared.status.source(number, |status| {
            (status.dropped, status.refused) = (status.dropped + self.dropped, status.refused + self.refused)
        });
        Ok(())
    }

    fn position_name(&self, partition: i32) -> String {
        format!("{}{POSITION}", offsets::prefix(self.topic, partition))
    }
}
