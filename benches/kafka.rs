//! Times a Squid log from a collector, through Tansu, into a sealer's ledger; each of those alone; and the broker's own rate.
//! `cargo bench --bench kafka -- LINES` (4 million unless given). `tansu` must be on the path.

mod support;

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

const RAW_MESSAGES: usize = 2000;
const RAW_MESSAGE_BYTES: usize = 100_000;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

impl Running {
    fn start(command: &mut Command, log: &Path) -> Self {
        let log = File::create(log).unwrap();
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    fn usage(&self) -> String {
        let read = |name| std::fs::read_to_string(format!("/proc/{}/{name}", self.0.id())).unwrap();
        let ticks: u64 = read("stat").split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum();
        let peak: u64 =
            read("status").split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        format!("{:.1} CPU seconds and {} MiB", ticks as f64 / 100.0, peak / 1024)
    }
}

fn tollbook(folder: &Path, dir: &str, arguments: &[&str]) -> Command {
    support::tollbook(folder, &[arguments, &["--dir", dir]].concat())
}

fn output(mut command: Command) -> String {
    support::output_of(&mut command)
}

/// Until its one source has sealed so many events.
fn wait_for(folder: &Path, dir: &str, events: u64) {
    let (data, keys) =
        (tollbook_ledger::DataDir::new(folder.join(dir)), tollbook_ledger::KeysDir::new(folder.join("keys")));
    let home = tollbook_writer::Home::new(data, keys, Default::default());
    while home.status().unwrap().is_none_or(|status| status.sources[0].events < events) {
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn time_the_broker(client: &ClientConfig) {
    let (producer, began): (BaseProducer, _) =
        (client.clone().set("enable.idempotence", "true").create().unwrap(), Instant::now());
    for _ in 0..RAW_MESSAGES {
        producer
            .send(BaseRecord::<(), _>::to("raw").payload(&vec![7; RAW_MESSAGE_BYTES]))
            .map_err(|(cause, _)| cause)
            .unwrap();
    }
    producer.flush(Duration::from_mins(10)).unwrap();
    println!(
        "The broker alone takes {:.0} MB a second",
        (RAW_MESSAGES * RAW_MESSAGE_BYTES) as f64 / 1e6 / began.elapsed().as_secs_f64()
    );
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let logs = support::simulate(&folder.join("logs"), support::number_given().unwrap_or(4_000_000));
    let (events, address) = (logs.squid_lines, TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let (url, mut tansu) = (format!("tcp://{address}"), Command::new("tansu"));
    tansu.args([
        "broker",
        "--listener-url",
        &url,
        "--advertised-listener-url",
        &url,
        "--storage-engine",
        "memory://tansu/",
    ]);
    let broker = Running::start(&mut tansu, &folder.join("tansu.log"));
    while TcpStream::connect(address).is_err() {
        std::thread::sleep(Duration::from_millis(50));
    }
    let client = ClientConfig::from_iter([("bootstrap.servers".to_owned(), address.to_string())]);
    let topics = ["raw", "together", "apart"].map(|topic| NewTopic::new(topic, 1, TopicReplication::Fixed(1)));
    futures::executor::block_on(
        client.create::<AdminClient<_>>().unwrap().create_topics(&topics, &AdminOptions::new()),
    )
    .unwrap();

    for topic in ["together", "apart"] {
        let (sealer, host) = (format!("{topic}-sealer"), format!("{topic}-host"));
        output(tollbook(folder, &sealer, &["init", "--origin", topic]));
        let key = output(tollbook(folder, &host, &["collector", "init", topic]));
        output(tollbook(folder, &sealer, &["collector", "enroll", key.trim()]));
        let common = format!("http.enabled = false\n[kafka]\nbrokers = '{address}'\ntopic = '{topic}'\n[[source]]\n");
        std::fs::write(folder.join(&sealer).join("tollbook.toml"), format!("{common}batches = '{topic}'")).unwrap();
        std::fs::write(folder.join(&host).join("tollbook.toml"), format!("{common}path = {:?}", logs.squid)).unwrap();
        let start =
            |dir: &str, verb| Running::start(&mut tollbook(folder, dir, &[verb]), &folder.join(format!("{dir}.log")));
        let rate = |since: Instant| format!("{:.0} events a second", events as f64 / since.elapsed().as_secs_f64());

        let (collector, mut began) = (start(&host, "collect"), Instant::now());
        if topic == "apart" {
            wait_for(folder, &host, events);
            while serde_json::from_str::<Value>(&output(tollbook(folder, &host, &["status", "--format", "json"])))
                .unwrap()["spool_bytes"]
                != 0
            {}
            println!("A collector alone: {}, with {}", rate(began), collector.usage());
            began = Instant::now();
        }
        let serving = start(&sealer, "serve");
        wait_for(folder, &sealer, events);
        if topic == "apart" {
            println!("A sealer alone: {}, with {}", rate(began), serving.usage());
        } else {
            println!("{events} events from a collector's file to sealed: {}", rate(began));
            println!(
                "  The collector {}; the broker {}; the sealer {}",
                collector.usage(),
                broker.usage(),
                serving.usage()
            );
        }
        drop((collector, serving));
        let counted = output(tollbook(folder, &sealer, &["sql", "SELECT count(*) FROM events", "--format", "csv"]));
        assert_eq!(counted.lines().last().unwrap(), events.to_string());
    }
    time_the_broker(&client);
}
