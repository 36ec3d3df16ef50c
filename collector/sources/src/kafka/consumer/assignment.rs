//! Which partitions a source reads, from which offsets, and what to do when the broker no longer has an offset.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use tollbook_text::printable;

use super::round::Round;
use super::{Message, Payload, TopicSource};
use crate::kafka::client::{self, Partitions, REQUEST_TIME};

/// New partitions, enrollments and handovers take effect within this time.
pub(super) const REFRESH_EVERY: Duration = Duration::from_secs(3);

struct Claim {
    origin: String,
    /// Some brokers store no metadata with an offset, and then the claim may be this ledger's own.
    is_named: bool,
}

impl TopicSource {
    /// Brings the client in line with the topic and the ledger.
    pub(super) fn refresh_assignment(&mut self) -> Result<()> {
        let topic = self.subscription.topic.0.clone();
        let Partitions { count, leaderless } = client::partitions(self.consumer.client(), &topic)?;
        let wanted = self.subscription.partitions.clone().unwrap_or_else(|| (0..count).collect());
        let (wanted, absent): (Vec<i32>, Vec<i32>) = wanted.into_iter().partition(|partition| *partition < count);
        let (away, wanted): (Vec<i32>, Vec<i32>) = wanted.into_iter().partition(|it| leaderless.contains(it));
        let absent = absent.iter().map(|partition| format!("{topic} has no partition {partition}"));
        let mut problems: Vec<String> =
            absent.chain(away.iter().map(|partition| format!("partition {partition} has no leader"))).collect();

        let mut round = Round::begin(&self.shared, &self.source, &topic)?;
        let (claims, lows, highs) = (
            self.claims(&wanted)?,
            self.offsets_at(&wanted, Offset::Beginning)?,
            self.offsets_at(&wanted, Offset::End)?,
        );
        let (mut offsets, mut starts, mut last_hashes, mut lag) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new(), 0);
        for partition in wanted {
            match claims.get(&partition) {
                Some(Claim { origin, .. }) if !round.knows(partition) => {
                    problems.push(format!(
                        "partition {partition} is not read, since {origin} reads it; `tollbook partition release` there hands \
                         it over, and another `group.id` here reads it a second time"
                    ));
                    continue;
                }
                // Just after a handover the group still names the previous ledger.
                Some(Claim { origin, is_named: true }) if self.assigned.contains_key(&partition) => problems.push(format!(
                    "{origin} reads partition {partition} too, so its events are sealed twice; give it to one sealer"
                )),
                _ => {}
            }
            let (Some(&low), Some(&high)) = (lows.get(&partition), highs.get(&partition)) else {
                problems.push(format!("the broker gives no offsets for partition {partition}"));
                continue;
            };
            if let Some(position) = round.reconcile(partition, low..high, self.mismatches.get(&partition).copied())? {
                offsets.insert(partition, position.offset);
                starts.insert(partition, (position.offset - self.overlap()).max(low));
                last_hashes.extend(position.last_hash.map(|hash| (partition, hash)));
                lag += (high - position.offset).max(0).unsigned_abs();
            }
        }
        round.commit(self.number)?;
        if offsets != self.assigned || !self.mismatches.is_empty() {
            self.unassign()?;
            self.consumer.assign(&self.list(&starts)?)?;
            (self.assigned, self.last_hashes, self.mismatches) = (offsets, last_hashes, BTreeMap::new());
        }
        self.commit_to_group()?;
        self.consumer.context().forget();
        self.shared.status.source(self.number, |status| status.lag_messages = Some(lag));
        self.shared.status.set_problem(self.number, Some(problems.join("; ")).filter(|all| !all.is_empty()));
        Ok(())
    }

    /// How many messages before its offset a reader starts. It then rereads the last sealed message, to check it, and gets the
    /// whole producer batch around its offset, which Tansu would otherwise skip.
    fn overlap(&self) -> i64 {
        match self.subscription.payload {
            Payload::Batches => 64,
            Payload::Lines => 20_000,
        }
    }

    pub(super) fn unassign(&mut self) -> Result<()> {
        self.assigned.clear();
        Ok(self.consumer.unassign()?)
    }

    /// Closing a client waits for its broker, which may be unreachable.
    pub(super) fn close(self) {
        let _only_advice = self.commit_to_group();
        let (closed, has_closed) = std::sync::mpsc::channel::<()>();
        let consumer = self.consumer;
        std::thread::spawn(move || drop((consumer, closed)));
        let _closed_or_given_up = has_closed.recv_timeout(Duration::from_secs(2));
    }

    /// Compaction and transactions also leave holes, so a hole is a loss only if it is before the partition's start.
    pub(super) fn note_skipped_offsets(&self, round: &mut Round, messages: &[Message]) -> Result<()> {
        for (partition, expected) in &self.assigned {
            if let Some(first) =
                messages.iter().find(|it| it.partition == *partition).filter(|it| it.offset > *expected)
            {
                let (low, _) = self.consumer.fetch_watermarks(&self.subscription.topic.0, *partition, REQUEST_TIME)?;
                round.skip_expired(*partition, low.min(first.offset))?;
            }
        }
        Ok(())
    }

    /// Reading never resumes from the group's offsets. They show lag in Kafka's tools, and name this ledger, so that a second
    /// ledger given the same partition does not seal it again.
    fn commit_to_group(&self) -> Result<()> {
        let (list, origin) = (self.list(&self.assigned)?, self.shared.data.read_checkpoint()?.origin.clone());
        list.elements().iter_mut().for_each(|element| element.set_metadata(&origin));
        Ok(if self.assigned.is_empty() { Ok(()) } else { self.consumer.commit(&list, CommitMode::Async) }?)
    }

    /// Those of `partitions` whose group offset was last committed by another ledger.
    fn claims(&self, partitions: &[i32]) -> Result<BTreeMap<i32, Claim>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let asked = self.list(&partitions.iter().map(|partition| (*partition, 0)).collect())?;
        let (answered, own) =
            (self.consumer.committed_offsets(asked, REQUEST_TIME)?, self.shared.data.read_checkpoint()?);
        let elements = answered.elements();
        let others =
            elements.iter().filter(|it| matches!(it.offset(), Offset::Offset(_)) && it.metadata() != own.origin);
        let claim = |origin: &str| match origin {
            "" => Claim { origin: "another ledger".into(), is_named: false },
            named => Claim { origin: printable(named).into_owned(), is_named: true },
        };
        Ok(others.map(|it| (it.partition(), claim(it.metadata()))).collect())
    }

    /// The first or last offsets of `partitions`, in one request to each broker. Partitions with an error are omitted.
    fn offsets_at(&self, partitions: &[i32], edge: Offset) -> Result<BTreeMap<i32, i64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut asked = self.list(&partitions.iter().map(|partition| (*partition, 0)).collect())?;
        asked.set_all_offsets(edge)?;
        let answered = self.consumer.offsets_for_times(asked, REQUEST_TIME)?;
        let elements = answered.elements();
        let offsets = elements.iter().filter(|it| it.error().is_ok()).filter_map(|it| match it.offset() {
            Offset::Offset(offset) => Some((it.partition(), offset)),
            _ => None,
        });
        Ok(offsets.collect())
    }

    fn list(&self, offsets: &BTreeMap<i32, i64>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.subscription.topic.0, *partition, Offset::Offset(*offset))?;
        }
        Ok(list)
    }
}
