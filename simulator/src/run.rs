//! One sandbox, and how each thing that it does shows in each log.

use std::collections::BTreeMap;
use std::io;

use jiff::Timestamp;
use rand::RngExt;
use rand::rngs::StdRng;
use rand_distr::{Distribution, StandardNormal};
use serde_json::{Value, json};

use crate::logs::{Log, Logs};

const PROXY: (&str, u16) = ("10.20.255.1", 3128);
const NODE: &str = "node-1";
const PEOPLE: u32 = 12;
const FLUSH_MS: i64 = 60_000;
/// Ethernet, IP, TCP and virtio headers of one frame, and the payload of a full one.
const FRAME: (u64, u64) = (78, 1448);

pub(crate) struct Task {
    pub name: &'static str,
    /// Out of 100 runs.
    pub share: u32,
    pub browses: bool,
    pub credentials: &'static [&'static str],
    pub mcp_servers: &'static [&'static str],
    pub setup: fn(&mut Run),
    pub work: fn(&mut Run),
}

pub(crate) struct Run<'a> {
    pub id: String,
    pub task: &'static Task,
    pub is_container: bool,
    pub rng: &'a mut StdRng,
    address: String,
    container: String,
    now_ms: i64,
    port: u16,
    pid: u32,
    program: (&'static str, &'static str),
    /// Bytes each way for each of Firecracker's flushes.
    frames: BTreeMap<i64, (u64, u64)>,
    began_ms: i64,
    logs: &'a mut Logs,
}

/// What Squid did with a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Served,
    Denied,
}

impl<'a> Run<'a> {
    pub(crate) fn begin(
        number: u32,
        task: &'static Task,
        now_ms: i64,
        rng: &'a mut StdRng,
        logs: &'a mut Logs,
    ) -> Self {
        let (id, address) = (format!("run-{number:04}"), format!("10.20.{}.{}", number / 250 % 200, 2 + number % 250));
        let (is_container, port, pid) =
            (rng.random_bool(0.4), rng.random_range(33_000..50_000), rng.random_range(2_000..900_000));
        let (container, program, frames) = (String::new(), ("/bin/sh", "-"), BTreeMap::new());
        let mut run = Self {
            id,
            task,
            is_container,
            rng,
            address,
            container,
            now_ms,
            port,
            pid,
            program,
            frames,
            began_ms: now_ms,
            logs,
        };
        run.container = run.hex(64);
        let mut bind = json!({"ip": run.address});
        bind[if is_container { "container" } else { "tap" }] =
            if is_container { run.container[..12].into() } else { format!("tap{}", number % 250).into() };
        let record = json!({
            "kind": "run_start", "task": task.name, "person": format!("dev-{}", 1 + run.rng.random_range(0..PEOPLE)),
            "repo": run.choose(&["shop/web", "shop/api", "shop/billing"]), "trigger": format!("TASK-{}", 400 + number),
            "harness": run.choose(&["harness-a", "harness-b"]), "model": run.choose(&["model-1", "model-2"]),
            "isolation": if is_container { "container" } else { "microvm" }, "browsing": task.browses,
            "credentials": task.credentials, "mcp_servers": task.mcp_servers, "phase": "setup", "bind": bind,
        });
        run.record(record);
        run
    }

    pub(crate) fn enter_execution(&mut self) {
        self.wait(1_000);
        self.record(json!({"kind": "run_phase", "phase": "execution"}));
    }

    pub(crate) fn end(mut self) -> io::Result<()> {
        self.wait(2_000);
        self.record(json!({"kind": "run_end"}));
        if self.is_container || !self.logs.has_all_layers() {
            return Ok(());
        }
        let flushes = (0..=(self.now_ms - self.began_ms) / FLUSH_MS).map(|flush| {
            let (sent, received) = self.frames.get(&flush).copied().unwrap_or_default();
            let net = json!({"rx_bytes_count": received, "rx_packets_count": received / 1500, "tx_bytes_count": sent, "tx_rate_limiter_throttled": 0});
            let line = json!({
                "utc_timestamp_ms": self.now_ms.min(self.began_ms + (flush + 1) * FLUSH_MS), "logger": {"missed_metrics_count": 0},
                "mmds": {"rx_accepted": 0, "tx_bytes": 0}, "net_eth0": net, "net": net, "vsock": {"rx_bytes_count": 0, "tx_bytes_count": 0},
            });
            format!("{line}\n")
        });
        self.logs.write_metrics(&self.id, &flushes.collect::<String>())
    }

    /// Starts the program that makes the next requests.
    pub(crate) fn exec(&mut self, binary: &'static str, arguments: &str, user_agent: &'static str) {
        self.wait(150);
        (self.pid, self.program) = (self.pid + 1, (binary, user_agent));
        self.tetragon("process_exec", arguments, json!({}));
    }

    pub(crate) fn write_file(&mut self, path: &str) {
        let arguments = json!([{"file_arg": {"path": path}}, {"int_arg": 2}]);
        self.tetragon(
            "process_kprobe",
            "",
            json!({"function_name": "security_file_permission", "args": arguments, "action": "KPROBE_ACTION_POST"}),
        );
    }

    pub(crate) fn get(&mut self, url: &str, reply_bytes: u64) {
        self.request("GET", url, 0, reply_bytes, Outcome::Served);
    }

    /// Through the proxy, which inspects TLS except in a `CONNECT` tunnel.
    pub(crate) fn request(&mut self, method: &str, url: &str, body_bytes: u64, reply_bytes: u64, outcome: Outcome) {
        let (sent, received) =
            (body_bytes + url.len() as u64 + 130, if outcome == Outcome::Denied { 3_440 } else { reply_bytes + 280 });
        let pause = self.rng.random_range(5..60);
        self.wait(pause);
        self.connect(PROXY.0, PROXY.1, sent, received);
        let elapsed = 8 + self.rng.random_range(0..60) + ((sent + received) / 20_000) as i64;
        self.wait(elapsed);
        let host = url.rsplit("://").next().and_then(|rest| rest.split(['/', ':']).next()).unwrap_or_default();
        let (result, upstream) = match outcome {
            Outcome::Denied => ("TCP_DENIED 403", "- - - ERR_ACCESS_DENIED".to_owned()),
            Outcome::Served => {
                let upstream = format!(
                    "198.51.100.{} 443 {} -",
                    1 + crc32fast::hash(host.as_bytes()) % 250,
                    20_000 + self.port % 9_000
                );
                (if method == "CONNECT" { "TCP_TUNNEL 200" } else { "TCP_MISS 200" }, upstream)
            }
        };
        let (seconds, millis, client, port, agent) =
            (self.now_ms / 1000, self.now_ms % 1000, &self.address, self.port, self.program.1);
        let line = format!(
            "{seconds}.{millis:03} {elapsed} {client} {port} - {result} {sent} {received} {method} {upstream} {url} {agent}"
        );
        self.logs.add(Log::Squid, self.now_ms, line);
    }

    /// A TCP connection, as the kernel or the VMM sees it.
    pub(crate) fn connect(&mut self, address: &str, port: u16, sent: u64, received: u64) {
        self.port = 33_000 + (self.port - 32_998) % 27_000;
        if !self.logs.has_all_layers() {
            return;
        }
        let (frames_out, frames_in) =
            (4 + sent / FRAME.1 + received / FRAME.1 / 2, 4 + received / FRAME.1 + sent / FRAME.1 / 2);
        let totals = self.frames.entry((self.now_ms - self.began_ms) / FLUSH_MS).or_default();
        *totals = (totals.0 + sent + frames_out * FRAME.0, totals.1 + received + frames_in * FRAME.0);
        let socket = json!({"sock_arg": {"family": "AF_INET", "protocol": "IPPROTO_TCP", "saddr": self.address, "daddr": address, "sport": self.port, "dport": port}});
        for (function, arguments) in
            [("tcp_connect", json!([socket])), ("tcp_sendmsg", json!([socket, {"int_arg": sent}]))]
        {
            self.tetragon("process_kprobe", "", json!({"function_name": function, "args": arguments, "action": "KPROBE_ACTION_POST", "policy_name": "connect"}));
        }
    }

    pub(crate) fn wait(&mut self, millis: i64) {
        self.now_ms += millis;
    }

    /// A size from a log-normal distribution.
    pub(crate) fn size(&mut self, median: f64, sigma: f64) -> u64 {
        let normal: f64 = StandardNormal.sample(self.rng);
        (median * (sigma * normal).exp()) as u64
    }

    pub(crate) fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.random_range(0..options.len())]
    }

    pub(crate) fn hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| char::from(self.choose(b"0123456789abcdef"))).collect()
    }

    fn time(&self) -> String {
        Timestamp::from_millisecond(self.now_ms).unwrap_or_default().to_string()
    }

    fn record(&mut self, mut record: Value) {
        (record["time"], record["run_id"]) = (self.time().into(), self.id.as_str().into());
        self.logs.add(Log::Runs, self.now_ms, record.to_string());
    }

    /// A sensor on the host sees into containers only.
    fn tetragon(&mut self, kind: &str, arguments: &str, mut body: Value) {
        if self.is_container && self.logs.has_all_layers() {
            body["process"] = json!({"pid": self.pid, "binary": self.program.0, "arguments": arguments, "flags": "execve", "docker": self.container[..31]});
            body["parent"] = json!({"pid": 1_000, "binary": "/usr/local/bin/agent"});
            self.logs.add(
                Log::Tetragon,
                self.now_ms,
                json!({kind: body, "node_name": NODE, "time": self.time()}).to_string(),
            );
        }
    }
}
