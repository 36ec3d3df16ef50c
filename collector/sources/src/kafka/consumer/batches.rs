//! Checking each batch in order: who may send it, which records are replays, and which are missing before it.

use anyhow::Result;
use jiff::Timestamp;
use rayon::prelude::*;
use tollbook_formats::mask_text;
use tollbook_ledger::{Hash, Ranges};
use tollbook_schemas::{Enrollment, Event, Kind};
use tollbook_text::counted;

use super::Message;
use super::records::{self, Accepted, REFUSED};
use super::round::Round;
use crate::encode::Gap;
use crate::kafka::batch::{Batch, Header};
use crate::kafka::offsets::{self, FROM, Received, Stream};

/// These limits bound the cursors' size, whatever is published.
const MAX_UNENROLLED: usize = 1000;
const MAX_STREAMS: usize = 256;
const MAX_HOLES: usize = 256;

/// What to seal of a batch, if anything, or why it is refused.
type Checked<'b> = Result<Option<Accepted<'b>>, String>;

pub(super) fn decode(messages: &[Message]) -> Vec<Result<Batch, String>> {
    messages.par_iter().map(|message| Batch::decode(&message.value)).collect()
}

impl Round<'_> {
    pub(super) fn add_batches(&mut self, messages: &[Message], batches: &[Result<Batch, String>]) -> Result<()> {
        let mut taken = Vec::new();
        for (message, batch) in messages.iter().zip(batches) {
            let checked = match batch {
                Ok(batch) => self.check(message, batch)?,
                Err(cause) => Err(cause.clone()),
            };
            let is_first_reading = message.offset >= self.position(message.partition)?.reached;
            match checked {
                Ok(batch) => taken.extend(batch.filter(|it| !it.numbers.is_empty())),
                Err(cause) if is_first_reading => self.refuse(message, &cause)?,
                Err(_) => {}
            }
        }
        self.sealed = records::seal(&taken, &self.scanner)?;
        Ok(())
    }

    fn check<'b>(&mut self, message: &Message, batch: &'b Batch) -> Result<Checked<'b>> {
        let (Header { key, topic, partition, .. }, name) = (&batch.header, batch.header.key.name());
        if (topic.as_str(), *partition) != (self.topic, message.partition) {
            return Ok(Err(format!("{name} signed it for another topic or partition")));
        }
        let (enrollment, key) = (self.enrollment(name)?, key.to_string());
        let cause = match enrollment {
            Some(own) if own.key == key && !own.revoked => {
                // The collector was just enrolled. The next refresh rewinds to its first batch, which leaves no hole.
                let is_early = self.position(message.partition)?.unenrolled.contains_key(&key);
                return if is_early { Ok(Ok(None)) } else { self.take(batch, own) };
            }
            Some(own) if own.key == key => format!("{name} was revoked"),
            Some(own) if !own.revoked => {
                format!("it is forged, or the key has changed: {name} is enrolled with another")
            }
            _ => format!("{name} is not enrolled"),
        };
        let unenrolled = &mut self.position(message.partition)?.unenrolled;
        if unenrolled.len() < MAX_UNENROLLED {
            unenrolled.entry(key).or_insert(message.offset);
        }
        Ok(Err(cause))
    }

    fn take<'b>(&mut self, batch: &'b Batch, enrollment: Enrollment) -> Result<Checked<'b>> {
        let (header, name) = (&batch.header, &enrollment.name);
        let cursor_name = format!("{}{FROM}{name}", offsets::prefix(self.topic, header.partition));
        let mut received: Received = self.cursor(&cursor_name)?.unwrap_or_default();
        let is_new_stream = !received.streams.contains_key(&header.stream);
        if is_new_stream && received.streams.len() >= MAX_STREAMS {
            return Ok(Err(format!("{name} has had {MAX_STREAMS} spools; enroll it under a new name")));
        }
        let mut lost = Vec::new();
        if is_new_stream && !received.streams.is_empty() {
            lost.push((None, "it has a new spool, and what the last one had not published is lost".to_owned()));
        }
        let stream = received.streams.entry(header.stream.clone()).or_default();
        if Some(header.sent) < stream.since {
            return Ok(Ok(None));
        }
        // After a rollback, new events reuse sealed numbers and would look like replays.
        if header.acknowledged < stream.acknowledged && Some(header.sent) > received.last_sent {
            let (next, since) = (header.acknowledged, Some(header.sent));
            let detail = format!(
                "its numbers went back from {} to {next}, as when a host is rolled back or cloned: some of its events may be \
                 lost, or sealed twice",
                stream.next
            );
            lost.push((None, detail));
            *stream = Stream { sealed: Ranges::from(0..next), next, acknowledged: next, since };
        }
        stream.acknowledged = stream.acknowledged.max(header.acknowledged);
        if let Some(missing) = header.first.checked_sub(stream.next).filter(|missing| *missing > 0) {
            let (records, numbers) = (counted(missing, "record"), Ranges::from(stream.next..header.first));
            lost.push((Some(missing), format!("{records} that it published never came: numbers {numbers}")));
        }
        // A late batch is still accepted. Only numbers that are sealed count as replays.
        let numbers = Ranges::from(header.numbers()).without(&stream.sealed);
        stream.sealed.add_all(&numbers);
        stream.next = stream.next.max(header.numbers().end);
        let forgotten = stream.sealed.runs().count().checked_sub(MAX_HOLES).and_then(|at| stream.sealed.runs().nth(at));
        forgotten.into_iter().for_each(|run| stream.sealed.insert(0..run.start));

        for (dropped, detail) in lost {
            let since = received.last_sent.unwrap_or(header.sent).min(Timestamp::now());
            let gap =
                Gap { source: name.clone(), node: enrollment.node.clone(), since, dropped, detail, ..Gap::default() };
            gap.add_to(&mut self.own_events, &self.scanner)?;
            self.dropped += dropped.unwrap_or(0);
        }
        if Some(header.sent) > received.last_sent {
            (received.last_sent, received.fingerprints) =
                (Some(header.sent), header.fingerprints.chars().take(16).collect());
        }
        self.set_cursor(cursor_name, &received);
        Ok(Ok(Some(Accepted { batch, numbers, enrollment })))
    }

    /// Records a refused batch without its bytes, which may be unmasked.
    fn refuse(&mut self, message: &Message, cause: &str) -> Result<()> {
        let Message { partition, offset, value } = message;
        let (mut event, cause) = (Event::new(Timestamp::now(), Kind::Unparsed, None), mask_text(&self.scanner, cause));
        let (topic, bytes, hash) = (self.topic, counted(value.len() as u64, "byte"), Hash::of(value));
        event.source = Some(self.source.name.as_str().into());
        event.detail = Some(format!("{REFUSED}: {cause}").into());
        event.raw = Some(
            format!("{bytes} at offset {offset} of partition {partition} of {topic}, with the BLAKE3 hash {hash}")
                .into(),
        );
        if self.refused == 0 {
            tracing::warn!(source = self.source.name, partition, offset, "{REFUSED}: {cause}");
        }
        self.refused += 1;
        self.own_events.push(&event)
    }
}
