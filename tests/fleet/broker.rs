//! Brokers: Tansu, which is a real one, and librdkafka's mock, which needs nothing installed.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::bucket::Seaweed;
use super::{listening, port};
use crate::support::{Running, Site, eventually};

const PATIENCE: Duration = Duration::from_secs(60);

/// It keeps its messages in SeaweedFS, and so has them after a kill.
pub(super) struct Tansu {
    process: Option<Running>,
    port: u16,
    site: Site,
    _storage: Seaweed,
}

pub(crate) type Mock = MockCluster<'static, DefaultProducerContext>;

impl Tansu {
    pub(super) fn new(topic: &str, partitions: i32) -> Self {
        let storage = Seaweed::start();
        storage.create("tansu", &[]);
        let mut tansu = Self {
            process: None,
            port: port(),
            site: Site::empty().with_variables(storage.variables()),
            _storage: storage,
        };
        tansu.start();
        let admin: AdminClient<_> = client(&tansu.address()).create().unwrap();
        let topics = [NewTopic::new(topic, partitions, TopicReplication::Fixed(1))];
        futures::executor::block_on(admin.create_topics(&topics, &AdminOptions::new())).unwrap().remove(0).unwrap();
        tansu
    }

    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(super) fn start(&mut self) {
        let (url, mut command) = (format!("tcp://{}", self.address()), self.site.command("tansu"));
        command.args([
            "broker",
            "--listener-url",
            &url,
            "--advertised-listener-url",
            &url,
            "--storage-engine",
            "s3://tansu/",
        ]);
        self.process = Some(listening(&self.site, &mut command, "tansu.log", self.port));
    }

    pub(super) fn kill(&mut self) {
        self.process = None;
    }
}

pub(crate) fn mock(topics: &[(&str, i32)]) -> Mock {
    let cluster = MockCluster::new(1).unwrap();
    topics.iter().for_each(|(topic, partitions)| cluster.create_topic(topic, *partitions, 1).unwrap());
    cluster
}

fn client(address: &str) -> ClientConfig {
    ClientConfig::from_iter([("bootstrap.servers".to_owned(), address.to_owned())])
}

pub(super) fn publish(
    address: &str,
    topic: &str,
    partition: i32,
    messages: impl IntoIterator<Item = impl AsRef<[u8]>>,
) {
    let producer: BaseProducer = client(address).set("enable.idempotence", "true").create().unwrap();
    for message in messages {
        producer
            .send(BaseRecord::<(), _>::to(topic).partition(partition).payload(message.as_ref()))
            .map_err(|(cause, _)| cause)
            .unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

/// All that a partition has now.
pub(super) fn messages(address: &str, topic: &str, partition: i32) -> Vec<Vec<u8>> {
    let consumer: BaseConsumer =
        client(address).set("group.id", "tests").set("enable.auto.commit", "false").create().unwrap();
    let ((low, high), mut list) =
        (consumer.fetch_watermarks(topic, partition, PATIENCE).unwrap(), TopicPartitionList::new());
    list.add_partition_offset(topic, partition, Offset::Offset(low)).unwrap();
    consumer.assign(&list).unwrap();
    let next = || consumer.poll(Duration::from_millis(20))?.ok().map(|message| message.payload().unwrap().to_vec());
    (low..high).map(|_| eventually("a message", next)).collect()
}
