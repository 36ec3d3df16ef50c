//! A source that is some partitions of a Kafka topic. Their offsets are committed with their records.

mod assignment;
mod batches;
mod lines;
mod records;
mod round;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::Message as _;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use tokio::task::JoinSet;
use tollbook_ledger::Hash;

use super::client::{Clients, Context, Topic};
use crate::sink::Refusal;
use crate::source::{Common, Shared, Source};
use lines::LineTopic;
use round::Round;

const POLL_TIME: Duration = Duration::from_millis(200);
/// A commit takes the messages that arrive within this time of the first, up to the limits below.
const GATHERING_TIME: Duration = Duration::from_millis(700);
const ROUND_BYTES: usize = 8 << 20;
const ROUND_MESSAGES: usize = 100_000;
const ROUND_BATCHES: usize = 1000;
/// A batch is compressed to about a tenth of its text.
const ROUND_BATCH_BYTES: usize = 2 << 20;
const RETRY: Duration = Duration::from_secs(1);

/// The partitions that a source reads.
#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub topic: Topic,
    /// `None` means all partitions.
    pub partitions: Option<Vec<i32>>,
    pub payload: Payload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Payload {
    /// Signed batches from collectors.
    Batches,
    Lines,
}

pub(crate) struct TopicSource {
    shared: Arc<Shared>,
    source: Common,
    subscription: Subscription,
    number: usize,
    consumer: BaseConsumer<Context>,
    /// The next offset of each assigned partition, in both the ledger and the client.
    assigned: BTreeMap<i32, i64>,
    /// The hash of each partition's last sealed message, until that message has been reread.
    last_hashes: BTreeMap<i32, Hash>,
    mismatches: BTreeMap<i32, Mismatch>,
    lines: LineTopic,
}

/// A sign that a partition is not the one that was being read.
#[derive(Clone, Copy, PartialEq)]
enum Mismatch {
    OutOfRange,
    OtherMessage,
}

struct Message {
    partition: i32,
    offset: i64,
    value: Vec<u8>,
}

impl Subscription {
    /// Two readers of one partition would keep moving each other's offset.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let lists = self.partitions.as_ref().zip(other.partitions.as_ref());
        self.topic == other.topic && lists.is_none_or(|(own, other)| own.iter().any(|it| other.contains(it)))
    }
}

impl Source for TopicSource {
    fn start(self: Box<Self>, tasks: &mut JoinSet<()>) -> Result<()> {
        tasks.spawn_blocking(|| self.run());
        Ok(())
    }
}

impl TopicSource {
    pub(crate) fn new(
        shared: Arc<Shared>,
        source: Common,
        clients: &Clients,
        subscription: Subscription,
    ) -> Result<Self> {
        ensure!(
            !(shared.data.is_spool() && subscription.payload == Payload::Batches),
            "`batches` is for `serve`, which seals them"
        );
        let (consumer, number) = (clients.consumer()?, shared.status.add_source(&source.name, source.place.clone()));
        let lines = LineTopic::new(&source);
        let (assigned, last_hashes, mismatches) = Default::default();
        Ok(Self { shared, source, subscription, number, consumer, assigned, last_hashes, mismatches, lines })
    }

    fn run(mut self) {
        let mut refresh_due = Instant::now();
        while !self.shared.is_stopping() {
            let refreshed = (Instant::now() >= refresh_due).then(|| self.refresh_assignment()).transpose();
            if refreshed.as_ref().is_ok_and(Option::is_some) {
                refresh_due = Instant::now() + assignment::REFRESH_EVERY;
            }
            match refreshed.and_then(|_| self.read()) {
                Ok(true) => {}
                Ok(false) => refresh_due = Instant::now(),
                Err(cause) => {
                    // The client reports the cause only when polled. Reading then restarts from the ledger's offsets.
                    let _nothing_more_is_fetched = self.unassign();
                    (0..100).map_while(|_| self.consumer.poll(Duration::from_millis(5))).for_each(drop);
                    let problem = if cause.is::<Refusal>() {
                        self.shared.describe(&cause)
                    } else {
                        self.consumer.context().explain(&cause)
                    };
                    self.shared.status.set_problem(self.number, Some(problem));
                    refresh_due = Instant::now();
                    std::thread::sleep(RETRY);
                }
            }
        }
        self.close();
    }

    /// Returns false if the ledger's offsets have moved, and the partitions must be assigned again.
    fn read(&mut self) -> Result<bool> {
        let messages = self.gather()?;
        if messages.is_empty() {
            return Ok(self.mismatches.is_empty());
        }
        let split =
            (self.subscription.payload == Payload::Lines).then(|| self.lines.split(&messages, &self.shared.scanner()));
        let batches = split.is_none().then(|| batches::decode(&messages));
        loop {
            let mut round = Round::begin(&self.shared, &self.source, &self.subscription.topic.0)?;
            if !self.assigned.iter().all(|(partition, offset)| round.is_at(*partition, *offset)) {
                return Ok(false);
            }
            self.note_skipped_offsets(&mut round, &messages)?;
            split.iter().try_for_each(|split| round.add_lines(split))?;
            batches.iter().try_for_each(|batches| round.add_batches(&messages, batches))?;
            round.pass(&messages)?;
            match round.commit(self.number) {
                Ok(()) => break,
                Err(cause) if matches!(cause.downcast_ref(), Some(Refusal::Outdated)) => {}
                Err(cause) => return Err(cause),
            }
        }
        self.assigned.extend(messages.iter().map(|message| (message.partition, message.offset + 1)));
        Ok(self.mismatches.is_empty())
    }

    /// Collects one round's messages, stopping at a mismatch.
    fn gather(&mut self) -> Result<Vec<Message>> {
        let (most, most_bytes) = match self.subscription.payload {
            Payload::Lines => (ROUND_MESSAGES, ROUND_BYTES),
            Payload::Batches => (ROUND_BATCHES, ROUND_BATCH_BYTES),
        };
        let (mut messages, mut bytes, mut until) = (Vec::new(), 0, Instant::now() + POLL_TIME);
        let mut next = self.assigned.clone();
        while messages.len() < most
            && bytes < most_bytes
            && let Some(left) = until.checked_duration_since(Instant::now())
        {
            match self.consumer.poll(left) {
                Some(Ok(message)) => {
                    let (partition, offset, value) =
                        (message.partition(), message.offset(), message.payload().unwrap_or_default());
                    let Some(next) = next.get_mut(&partition) else { continue };
                    if offset + 1 == *next
                        && self.last_hashes.remove(&partition).is_some_and(|hash| hash != Hash::of(value))
                    {
                        self.mismatches.insert(partition, Mismatch::OtherMessage);
                        break;
                    } else if offset < *next {
                        continue;
                    }
                    self.last_hashes.remove(&partition);
                    until = if messages.is_empty() { Instant::now() + GATHERING_TIME } else { until };
                    (*next, bytes) = (offset + 1, bytes + value.len());
                    messages.push(Message { partition, offset, value: value.into() });
                }
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    // The error does not name the partition.
                    self.mismatches.extend(next.keys().map(|partition| (*partition, Mismatch::OutOfRange)));
                    break;
                }
                // One of several brokers is unreachable, and the client copes. The next refresh notices if all are.
                Some(Err(KafkaError::MessageConsumption(
                    RDKafkaErrorCode::BrokerTransportFailure | RDKafkaErrorCode::Resolve,
                )))
                | Some(Err(KafkaError::PartitionEOF(_)))
                | None => {}
                Some(Err(cause)) => return Err(cause.into()),
            }
        }
        Ok(messages)
    }
}
