//! Loads a real `serve` over HTTP, and times a line's way from a file to `sql`. `cargo bench --bench live -- SECONDS`
//! (60 unless given). `unwatched` after that turns its detection off.

mod support;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rand::{RngExt, SeedableRng};
use support::{memory_of, output_of, tollbook};

const EVENTS_A_SECOND: u64 = 100_000;
const BATCH: u64 = 1_000;
const CONNECTIONS: usize = 16;
const FLAT_OUT_TIME: Duration = Duration::from_secs(10);
const FILE_TRIALS: usize = 20;

struct Server {
    process: Child,
    address: String,
}

fn count(folder: &Path, condition: &str) -> u64 {
    let query = format!("SELECT count(*) FROM events WHERE {condition}");
    output_of(&mut tollbook(folder, &["sql", &query, "--format", "csv"])).lines().last().unwrap().parse().unwrap()
}

/// Native events of about 290 bytes, each with a path of its own.
fn batch(number: u64) -> Vec<u8> {
    let (mut random, mut body, time) =
        (rand::rngs::StdRng::seed_from_u64(number), Vec::new(), Timestamp::now().to_string());
    for _ in 0..BATCH {
        let (client, package, size): (u8, u32, u16) = (random.random(), random.random(), random.random());
        let host = ["pypi.org", "registry.npmjs.org", "api.github.com", "files.pythonhosted.org"][size as usize % 4];
        writeln!(
            body,
            r#"{{"time":"{time}","kind":"http","layer":"proxy","src_ip":"10.0.0.{client}","method":"GET","url":"https://{host}/simple/package-{package}/?format=json","verdict":"allowed","status":200,"bytes_out":{},"bytes_in":{size},"process":"pip","user_agent":"pip/24.0"}}"#,
            300 + size % 400
        )
        .unwrap();
    }
    body
}

impl Server {
    fn start(folder: &Path) -> Self {
        assert!(tollbook(folder, &["init", "--origin", "bench.example"]).output().unwrap().status.success());
        let watch = std::env::args().all(|argument| argument != "unwatched");
        let config = format!("detect.watch = {watch}\n[[source]]\nname = 'file'\npath = '../access.log'");
        std::fs::write(folder.join("data/tollbook.toml"), config).unwrap();
        let log = File::create(folder.join("log")).unwrap();
        let process = tollbook(folder, &["serve", "--listen", "0"]).stderr(log).spawn().unwrap();
        let mut server = Self { process, address: String::new() };
        while server.address.is_empty() {
            assert!(server.process.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(100));
            let log = std::fs::read_to_string(folder.join("log")).unwrap();
            server.address = log.split("http://").nth(1).and_then(|rest| rest.split('"').next()).unwrap_or("").into();
        }
        server
    }

    /// Gives each reply's delay. With a pace it counts from when the batch was due, so that a stall shows in every batch
    /// that it held up.
    fn load(
        &self,
        name: &str,
        length: Duration,
        pace: Option<Duration>,
        mut each_tenth: impl FnMut(),
    ) -> Vec<Duration> {
        let (started, next) = (Instant::now(), AtomicU64::new(0));
        let send = || {
            let (mut stream, mut delays) = (BufReader::new(TcpStream::connect(&self.address).unwrap()), Vec::new());
            stream.get_ref().set_nodelay(true).unwrap();
            loop {
                let number = next.fetch_add(1, Ordering::Relaxed);
                let (body, due) =
                    (batch(number), pace.map_or_else(Instant::now, |pace| started + pace * number as u32));
                if due >= started + length {
                    return delays;
                }
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                while !post(&mut stream, &format!("{name}-{number}"), &body) {}
                delays.push(due.elapsed());
            }
        };
        let mut delays: Vec<Duration> = std::thread::scope(|scope| {
            let senders: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(send)).collect();
            for _ in 0..10 {
                std::thread::sleep(length / 10);
                each_tenth();
            }
            senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
        });
        delays.sort();
        let [median, p99, most] = [50, 99, 100].map(|share| delays[(delays.len() - 1) * share / 100].as_millis());
        let rate = (delays.len() as u64 * BATCH) as f64 / started.elapsed().as_secs_f64();
        println!(
            "{name}: {rate:.0} events a second for {length:?}; replies in {median} ms, p99 {p99} ms, at most {most} ms"
        );
        delays
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

/// Whether it was taken.
fn post(stream: &mut BufReader<TcpStream>, key: &str, body: &[u8]) -> bool {
    let head = format!(
        "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: {key}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.get_mut().write_all(&[head.as_bytes(), body].concat()).unwrap();
    let head: Vec<String> = stream.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
    stream.read_exact(&mut vec![0; length]).unwrap();
    assert!(matches!(&head[0][9..12], "200" | "429" | "503"), "{head:?}");
    head[0].contains("200")
}

/// From the write to the end of the first `sql` that shows it.
fn time_file(folder: &Path, when: &str) {
    let mut log = File::options().create(true).append(true).open(folder.join("access.log")).unwrap();
    let mut trial = |_| {
        let (now, started) = (Timestamp::now().as_second(), Instant::now());
        let path = format!("/{}", Timestamp::now().as_nanosecond());
        writeln!(log, "{now}.000 5 10.0.0.5 TCP_MISS/200 300 GET http://a.test{path} - HIER_DIRECT/192.0.2.7 -")
            .unwrap();
        while count(folder, &format!("time >= to_timestamp({now} - 1) AND source = 'file' AND path = '{path}'")) == 0 {}
        started.elapsed()
    };
    let mut delays: Vec<Duration> = (0..FILE_TRIALS).map(&mut trial).collect();
    delays.sort();
    println!("From a file to sql, {when}: {:.2?}, at most {:.2?}", delays[FILE_TRIALS / 2], delays[FILE_TRIALS - 1]);
}

fn main() {
    let length = Duration::from_secs(std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(60));
    let folder = tempfile::tempdir().unwrap();
    let (folder, server) = (folder.path(), Server::start(folder.path()));
    println!("Batches of {BATCH} events of {} bytes, on {CONNECTIONS} connections", batch(0).len() as u64 / BATCH);
    time_file(folder, "on a new ledger");

    let (pace, mut memory) = (Duration::from_secs(1) / (EVENTS_A_SECOND / BATCH) as u32, Vec::new());
    let mut sent = server.load("paced", length, Some(pace), || memory.push(memory_of(&server.process, "VmRSS"))).len();
    println!("MiB at each tenth: {memory:?}; peak {}", memory_of(&server.process, "VmHWM"));
    time_file(folder, "straight after that");
    sent += server.load("flat-out", FLAT_OUT_TIME, None, || ()).len();
    println!("Peak MiB: {}", memory_of(&server.process, "VmHWM"));
    drop(server);
    let started = Instant::now();
    let ledger = tollbook_ledger::Ledger::open(&tollbook_ledger::DataDir::new(folder.join("data"))).unwrap();
    println!("To open the ledger's {} blocks: {:.2?}", ledger.checkpoint().size, started.elapsed());
    assert_eq!(count(folder, "source = 'native'"), sent as u64 * BATCH);
}
