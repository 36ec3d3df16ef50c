//! What the sensors cost a sandbox, and whether they keep up. `cargo bench --bench sensors`, as root, with iperf3.
//!
//! The sandbox is a cgroup in a network namespace, behind a veth that leads to another namespace of the bench's own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use tollbook_sensors::OwnCgroup;

const HOST: &str = "10.99.0.1";
const TRIALS: usize = 3;
const STREAM_SECONDS: &str = "4";
const CONNECTIONS_A_SECOND: u32 = 10_000;
const CONNECTIONS: u32 = 100_000;
/// One alone spends too long waiting for each answer.
const CLIENTS: usize = 8;
/// One address and port has too few client ports for that rate.
const PORTS: std::ops::Range<u16> = 7000..7016;
/// Each is a name, the largest packet that the sandbox may hand to its interface, and the rate.
const STREAMS: [(&str, u32, &str); 3] =
    [("1 Gbit/s", 65_536, "1G"), ("1 Gbit/s, with no segmentation offload", 1_500, "1G"), ("unlimited", 65_536, "0")];

struct Sandbox {
    cgroup: OwnCgroup,
    /// It keeps the namespace alive.
    holder: Ended,
}

struct Ended(Child);

struct Serve {
    folder: tempfile::TempDir,
    process: Ended,
}

fn main() {
    if std::env::args().any(|argument| argument == "connect") {
        return connect();
    }
    unshare(CloneFlags::CLONE_NEWNET).expect("this needs root");
    output(Command::new("ip").args(["link", "set", "lo", "up"]));
    let sandbox = Sandbox::new();
    let _sink = Ended(Command::new("iperf3").args(["-s", "-B", HOST]).stdout(Stdio::null()).spawn().unwrap());
    PORTS.for_each(answer_on);
    let sensors = [
        ("none", String::new()),
        ("eBPF", format!("[[source]]\ncgroup = {:?}", sandbox.cgroup.path())),
        ("tap", "[[source]]\ninterface = 'sandbox0'".into()),
    ];

    for (stream, largest, rate) in STREAMS {
        output(&mut sandbox.command(&format!("ip link set eth0 gso_max_segs {}", largest / 1_500)));
        let mut rates = [const { Vec::new() }; 3];
        // In turns, so that the machine's drift falls on all alike.
        for (number, (_, source)) in sensors.iter().enumerate().cycle().take(TRIALS * sensors.len()) {
            let serve = Serve::start(source);
            let report = output(&mut sandbox.command(&format!("iperf3 -c {HOST} -J -t {STREAM_SECONDS} -b {rate}")));
            let report: serde_json::Value = serde_json::from_str(&report).unwrap();
            let (cores, folder) = (serve.cpu_seconds() / STREAM_SECONDS.parse::<f64>().unwrap(), serve.stop());
            let lost = sql(folder.path(), "SELECT coalesce(sum(dropped), 0) FROM events");
            rates[number].push((report["end"]["sum_received"]["bits_per_second"].as_f64().unwrap() / 1e6, cores, lost));
        }
        rates.iter_mut().for_each(|trials| trials.sort_by(|a, b| a.0.total_cmp(&b.0)));
        for ((name, _), trials) in sensors.iter().zip(&rates) {
            let ((rate, cores, lost), plain) = (&trials[TRIALS / 2], rates[0][TRIALS / 2].0);
            let change = 100.0 * (rate / plain - 1.0);
            println!("{stream}, {name}: {rate:.0} Mbit/s ({change:+.1}%), serve took {cores:.2} cores, {lost} lost");
        }
    }

    for (name, source) in &sensors {
        let serve = Serve::start(source);
        let rate = output(&mut sandbox.command(&format!("{} connect", std::env::current_exe().unwrap().display())));
        let (seconds, peak, folder) = (serve.cpu_seconds(), serve.peak(), serve.stop());
        // Not the view `connections`, where those that reuse a port share a row.
        let whole = "SELECT count(*) FROM events WHERE kind = 'connection' AND bytes_out = 100 AND bytes_in = 100";
        let (recorded, gaps) =
            (sql(folder.path(), whole), sql(folder.path(), "SELECT count(*) FROM events WHERE kind = 'gap'"));
        println!(
            "{CONNECTIONS} connections at {} a second, {name}: {recorded} recorded with their bytes, {gaps} gaps; \
             serve took {seconds:.1} s of CPU and {peak}",
            rate.trim()
        );
    }
}

/// The sandbox's side: each connection sends 100 bytes and gets 100 back. It prints the rate that it kept.
fn connect() {
    let began = Instant::now();
    let client = |first: usize| {
        for (number, port) in (0..CONNECTIONS).zip(PORTS.cycle()).skip(first).step_by(CLIENTS) {
            std::thread::sleep(
                (Duration::from_secs(1) * number / CONNECTIONS_A_SECOND).saturating_sub(began.elapsed()),
            );
            let mut stream = TcpStream::connect((HOST, port)).unwrap();
            stream.write_all(&[0; 100]).and_then(|()| stream.read_to_end(&mut Vec::new())).unwrap();
        }
    };
    std::thread::scope(|scope| {
        for first in 0..CLIENTS {
            scope.spawn(move || client(first));
        }
    });
    println!("{:.0}", f64::from(CONNECTIONS) / began.elapsed().as_secs_f64());
}

fn answer_on(port: u16) {
    let listener = TcpListener::bind((HOST, port)).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut message = [0; 100];
            stream.read_exact(&mut message).and_then(|()| stream.write_all(&message)).unwrap();
        }
    });
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn tollbook(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tollbook"));
    command.current_dir(folder).args(["--dir", "data", "--keys", "keys"]);
    command
}

fn sql(folder: &Path, query: &str) -> String {
    output(tollbook(folder).args(["sql", query, "--format", "csv"])).lines().last().unwrap().into()
}

impl Sandbox {
    fn new() -> Self {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "sh", "-c", "echo; exec sleep infinity"]).stdout(Stdio::piped());
        let mut holder = Ended(holder.spawn().unwrap());
        holder.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let link = format!(
            "ip link add sandbox0 type veth peer name eth0 netns {}; ip address add {HOST}/24 dev sandbox0; ip link set sandbox0 up",
            holder.0.id()
        );
        output(Command::new("sh").args(["-ec", &link]));
        let sandbox =
            Self { cgroup: OwnCgroup::create(&format!("tollbook-bench-{}", std::process::id())).unwrap(), holder };
        output(&mut sandbox.command("ip address add 10.99.0.2/24 dev eth0; ip link set eth0 up"));
        sandbox
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.holder.0.id().to_string(), "sh", "-ec", script]);
        tollbook_sensors::confine(&mut command, Some(&self.cgroup), None, None, Mode::S_IWGRP | Mode::S_IWOTH).unwrap();
        command
    }
}

impl Serve {
    fn start(source: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        output(tollbook(folder.path()).args(["init", "--origin", "bench.example"]));
        fs::write(folder.path().join("data/tollbook.toml"), format!("http.enabled = false\n{source}")).unwrap();
        let log = folder.path().join("log");
        let mut process =
            Ended(tollbook(folder.path()).arg("serve").stderr(File::create(&log).unwrap()).spawn().unwrap());
        while !fs::read_to_string(&log).unwrap().contains("\"ready\"") {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(50));
        }
        Self { folder, process }
    }

    fn proc(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.process.0.id())).unwrap()
    }

    fn cpu_seconds(&self) -> f64 {
        self.proc("stat").split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    fn peak(&self) -> String {
        let status = self.proc("status");
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        format!("{} MiB", kibibytes.unwrap().parse::<u64>().unwrap() >> 10)
    }

    fn stop(mut self) -> tempfile::TempDir {
        kill(Pid::from_raw(self.process.0.id() as i32), Signal::SIGTERM).unwrap();
        assert!(self.process.0.wait().unwrap().success());
        self.folder
    }
}

impl Drop for Ended {
    fn drop(&mut self) {
        let _it_may_have_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}
