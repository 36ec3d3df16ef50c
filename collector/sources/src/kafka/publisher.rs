//! Publishing a collector's spool to Kafka. Records stay in the spool until the broker acknowledges them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use jiff::Timestamp;
use rayon::prelude::*;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::RDKafkaErrorCode;
use serde::{Deserialize, Serialize};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{DataDir, Hash, SigningKey};
use tollbook_schemas::{Event, Flag, Kind, Record, RunRecord};

use super::batch::{self, Header, MAX_TEXT_BYTES};
use super::client::{self, Clients, Context};
use super::spool::{Spool, SpoolPosition, Spooled};
use crate::locked;
use crate::source::Shared;

/// The file in a collector's folder that says how far its spool has been sent.
pub const PUBLISHED_NAME: &str = "published.json";
const JOB: &str = "publishing";
const POLL_TIME: Duration = Duration::from_millis(100);
/// How many batches are sent before waiting for acknowledgements.
const WINDOW: usize = 16;
const RETRY: Duration = Duration::from_secs(1);
/// After this long without an answer, the status reports it, and a stop leaves the rest in the spool.
const SLOW_AFTER: Duration = Duration::from_secs(5);
/// After this long the client is recreated. The sealer drops any batch that is then sent twice.
const DELIVERY_TIME: Duration = Duration::from_secs(15);
/// An empty batch shows that the collector is alive, and reveals any missing last batches.
const HEARTBEAT_EVERY: Duration = Duration::from_mins(1);

/// What the broker has acknowledged.
#[derive(Clone, Serialize, Deserialize)]
struct Published {
    stream: String,
    topic: String,
    /// Chosen once, since a collector's batches must all go to one sealer.
    partition: Option<i32>,
    place: SpoolPosition,
    records: u64,
}

/// Sends a collector's spool to Kafka as signed batches.
pub struct Publisher {
    shared: Arc<Shared>,
    clients: Clients,
    key: SigningKey,
    heartbeat_every: Duration,
    published: Published,
    producer: Option<BaseProducer<Context>>,
    last_sent: Option<Instant>,
    /// Set once nothing more will be spooled.
    pub is_finishing: Arc<AtomicBool>,
}

/// Lines for one batch, and how many.
#[derive(Default)]
struct Lines(Vec<u8>, u32);

fn state_path(data: &DataDir) -> PathBuf {
    data.root().join(PUBLISHED_NAME)
}

fn read_state(data: &DataDir) -> Result<Option<Published>> {
    let path = state_path(data);
    let read = || anyhow::Ok(serde_json::from_str(&durable::read_text(&path, 4096)?)?);
    durable::exists(&path)?.then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
}

/// How many bytes of a collector's spool the broker does not have yet.
pub fn unpublished_bytes(data: &DataDir) -> Result<u64> {
    Ok(Spool::open(data)?.bytes_after(read_state(data)?.map(|it| it.place).unwrap_or_default()))
}

impl Publisher {
    /// Goes on from where the last process stopped. `key` is the collector's own.
    pub fn new(shared: Arc<Shared>, clients: Clients, key: SigningKey, heartbeat_every: Duration) -> Result<Self> {
        let settings = clients.settings();
        let (topic, partition) = (settings.topic.0.clone(), settings.partition.map(i32::from));
        let earlier = read_state(&shared.data)?;
        let place = earlier.as_ref().map(|it| it.place).unwrap_or_default();
        // Another sealer knows nothing of the old numbers.
        let earlier = earlier.filter(|it| it.topic == topic && (partition.is_none() || it.partition == partition));
        let stream = Hash(tollbook_ledger::random_bytes()?).to_hex()[..16].to_owned();
        let published = earlier.unwrap_or(Published { stream, topic, partition, place, records: 0 });
        let (producer, heartbeat_every) = (Some(clients.producer()?), heartbeat_every.min(HEARTBEAT_EVERY));
        Ok(Self {
            shared,
            clients,
            key,
            heartbeat_every,
            published,
            producer,
            last_sent: None,
            is_finishing: Arc::default(),
        })
    }

    /// Blocks until `is_finishing` is set and the spool is sent, or the broker stops accepting it.
    pub fn run(mut self) {
        loop {
            let is_last = self.is_finishing.load(Ordering::Relaxed);
            match self.publish(is_last) {
                Ok(true) => {}
                Ok(false) if is_last => return,
                Ok(false) => std::thread::sleep(POLL_TIME),
                Err(cause) => {
                    self.report_failure(&cause);
                    self.producer = None;
                    if self.is_finishing.load(Ordering::Relaxed) {
                        return tracing::warn!("what could not be published stays in the spool until the next start");
                    }
                    std::thread::sleep(RETRY);
                }
            }
        }
    }

    fn report_failure(&self, cause: &anyhow::Error) {
        let problem = self.producer.as_ref().map_or_else(
            || self.shared.describe(cause),
            |producer| {
                // The producer reports the cause only when polled.
                producer.poll(Duration::from_millis(50));
                producer.context().explain(cause)
            },
        );
        self.shared.status.set_failing(JOB, Some(problem));
    }

    /// Returns whether the spool had anything to send.
    fn publish(&mut self, is_last: bool) -> Result<bool> {
        let shared = self.shared.clone();
        let (spool, mut place) = (Spool::open(&shared.data)?, self.published.place);
        let mut batches = read_batches(&spool, &mut place)?;
        let every = self.heartbeat_every;
        let has_moved = place != self.published.place;
        if batches.is_empty() && ((is_last && !has_moved) || self.last_sent.is_none_or(|sent| sent.elapsed() >= every))
        {
            batches.push(Lines::default());
        }
        let records = batches.iter().map(|lines| u64::from(lines.1)).sum::<u64>();
        if !batches.is_empty() {
            self.send(&batches)?;
            self.last_sent = Some(Instant::now());
            shared.status.set_failing(JOB, None);
            shared.status.update(|status| status.last_published = Some(Timestamp::now()));
        }
        if has_moved {
            self.save(Published { place, records: self.published.records + records, ..self.published.clone() })?;
            spool.delete_before(place)?;
        }
        Ok(has_moved)
    }

    fn save(&mut self, published: Published) -> Result<()> {
        durable::replace(&state_path(&self.shared.data), &serde_json::to_vec(&published)?, Access::Shared)?;
        self.published = published;
        Ok(())
    }

    fn send(&mut self, batches: &[Lines]) -> Result<()> {
        let partition = self.connect()?;
        let Published { stream, topic, records, .. } = &self.published;
        let header = |next: &mut u64, Lines(_, count): &Lines| {
            Some(Header {
                key: self.key.public().clone(),
                stream: stream.clone(),
                topic: topic.clone(),
                partition,
                first: std::mem::replace(next, *next + u64::from(*count)),
                count: *count,
                acknowledged: *records,
                sent: Timestamp::now(),
                fingerprints: batch::fingerprints_of(&self.shared.scanner()),
                payload: Hash::default(),
            })
        };
        let headers: Vec<Header> = batches.iter().scan(*records, header).collect();
        let encoded =
            headers.into_par_iter().zip(batches).map(|(header, lines)| batch::encode(header, &lines.0, &self.key));
        let (messages, producer) =
            (encoded.collect::<Result<Vec<_>>>()?, self.producer.as_ref().context("there is no client")?);
        let (context, began) = (producer.context(), Instant::now());
        context.delivered.store(0, Ordering::Relaxed);
        for message in &messages {
            let record = BaseRecord::to(topic).partition(partition).key(self.key.public().name()).payload(message);
            producer
                .send(record)
                .map_err(|(cause, _)| anyhow::anyhow!("the broker did not accept a batch: {cause}"))?;
        }
        while context.delivered.load(Ordering::Relaxed) < messages.len() {
            producer.poll(Duration::from_millis(2));
            if let Some(cause) = locked(&context.undelivered).take() {
                bail!("the broker did not accept a batch: {cause}");
            }
            if began.elapsed() > SLOW_AFTER {
                let silence = KafkaError::MessageProduction(RDKafkaErrorCode::RequestTimedOut).into();
                if began.elapsed() > DELIVERY_TIME || self.is_finishing.load(Ordering::Relaxed) {
                    return Err(silence);
                }
                self.report_failure(&silence);
                std::thread::sleep(POLL_TIME);
            }
        }
        context.forget();
        Ok(())
    }

    /// Returns the partition. It is saved, with the stream's id, before anything is sent.
    fn connect(&mut self) -> Result<i32> {
        let is_new = self.producer.is_none() || self.last_sent.is_none();
        let producer = self.producer.take().map_or_else(|| self.clients.producer(), Ok)?;
        let (producer, topic) = (self.producer.insert(producer), &self.published.topic);
        if let Some(partition) = self.published.partition.filter(|_| !is_new) {
            return Ok(partition);
        }
        let partitions = client::partitions(producer.client(), topic)?.count;
        let [a, b, c, ..] = Hash::of(self.key.public().name().as_bytes()).0;
        let partition = self.published.partition.unwrap_or(i32::from_be_bytes([0, a, b, c]) % partitions);
        ensure!(partition < partitions, "the topic {topic} has no partition {partition}");
        self.save(Published { partition: Some(partition), ..self.published.clone() }).map(|()| partition)
    }
}

/// The same blocks always give the same records, so their numbers hold across a crash.
fn read_batches(spool: &Spool, place: &mut SpoolPosition) -> Result<Vec<Lines>> {
    let mut batches: Vec<Lines> = Vec::new();
    while batches.len() < WINDOW
        && let Some(spooled) = spool.next(place)?
    {
        let mut add = |type_name: &str, json: &[u8]| {
            if batches.last().is_none_or(|last| last.0.len() + type_name.len() + json.len() + 2 > MAX_TEXT_BYTES) {
                batches.push(Lines::default());
            }
            if let Some(Lines(text, count)) = batches.last_mut() {
                [type_name.as_bytes(), b" ", json, b"\n"].iter().for_each(|part| text.extend_from_slice(part));
                *count += 1;
            }
        };
        match spooled {
            Spooled::Other => {}
            Spooled::Damaged(cause) => add(Event::TYPE, &gap(cause)?),
            Spooled::Records(body) => {
                for record in body.records().filter(|record| [Event::TYPE, RunRecord::TYPE].contains(&record.type_name))
                {
                    match record.json.unwrap_or_default() {
                        json if json.len() + 64 <= MAX_TEXT_BYTES => add(record.type_name, json),
                        _ => add(Event::TYPE, &shortened(record.parse(Event::TYPE)?)?),
                    }
                }
            }
        }
    }
    Ok(batches)
}

fn gap(detail: String) -> Result<Vec<u8>> {
    tracing::error!("gap: {detail}");
    let mut gap = Event::new(Timestamp::now(), Kind::Gap, None);
    (gap.source, gap.detail) = (Some("spool".into()), Some(detail.into()));
    Ok(serde_json::to_vec(&gap)?)
}

/// An agent must not be able to keep an event out of the ledger by making it large.
fn shortened(event: Option<Event>) -> Result<Vec<u8>> {
    /// With this limit the event fits in a batch, even if every character is escaped.
    const MAX_FIELD_BYTES: usize = 4096;
    let Some(mut event) = event else { return gap("a run record was too large for a batch".into()) };
    for text in event.texts_mut().into_iter().filter_map(|(_, text)| text.as_mut()) {
        *text = text[..text.floor_char_boundary(MAX_FIELD_BYTES)].to_owned().into();
    }
    event.flag(Flag::Truncated);
    Ok(serde_json::to_vec(&event)?)
}
