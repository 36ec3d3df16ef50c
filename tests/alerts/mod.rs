//! Scheduled reports and alerts, on their way to a folder, a webhook, a mock of Slack and a real SMTP server.

mod cases;
mod mail;
mod schedules;
mod slack;
mod webhook;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use data_encoding::BASE64;
use serde_json::{Value, json};

use crate::serve::Server;
use crate::support::{Site, at, eventually};

/// Makes a finding of each run, and takes the severity from the event. It is cheap, and no shipped rule is needed.
const RULE: &str = r#"/*
id = "marked"
severity = "high"
key = ["run_id"]
description = "An event that says that it is one."
next_steps = "See `tollbook run show RUN`. See `tollbook host HOST`."
*/
SELECT seq, time, run_id, host, tool AS severity, process AS summary FROM events WHERE tool IS NOT NULL
"#;
const HOSTILE: &str = "<!channel> @here <https://evil.test|bank> www.evil.test\r\nBcc: x@evil.test";

/// An HTTP server on loopback that keeps what it is sent, and answers as it is told.
struct Receiver {
    url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    /// The next replies, each a status with any further headers, and a body. The last is repeated.
    script: Arc<Mutex<Vec<(&'static str, &'static str)>>>,
}

#[derive(Clone)]
struct Seen {
    time: Instant,
    head: String,
    body: String,
    was_taken: bool,
}

impl Receiver {
    fn start(script: &[(&'static str, &'static str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/services/a-secret-path", listener.local_addr().unwrap());
        let receiver = Self { url, seen: Arc::default(), script: Arc::new(Mutex::new(script.to_vec())) };
        let (seen, script) = (receiver.seen.clone(), receiver.script.clone());
        let answer = move |stream: std::net::TcpStream| {
            let (mut reader, mut head) = (BufReader::new(&stream), String::new());
            while reader.read_line(&mut head).ok()? > 2 {}
            let mut body = vec![0; header(&head, "content-length").map_or(0, |length| length.parse().unwrap())];
            reader.read_exact(&mut body).ok()?;
            let mut script = script.lock().unwrap();
            let (status, reply) = if script.len() > 1 { script.remove(0) } else { script[0] };
            let (body, was_taken) = (String::from_utf8(body).unwrap(), status.starts_with('2'));
            seen.lock().unwrap().push(Seen { time: Instant::now(), head, body, was_taken });
            let length = reply.len();
            write!(&stream, "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{reply}").ok()
        };
        std::thread::spawn(move || listener.incoming().flatten().filter_map(answer).count());
        receiver
    }

    fn healthy() -> Self {
        Self::start(&[("200 OK", "ok")])
    }

    fn recover(&self) {
        *self.script.lock().unwrap() = vec![("200 OK", "ok")];
    }

    fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// The bodies that it has taken, once there are at least `count`.
    fn taken(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} messages"), || {
            let taken: Vec<Value> = self.seen().iter().filter(|it| it.was_taken).map(Seen::json).collect();
            (taken.len() >= count).then_some(taken)
        })
    }

    fn as_webhook(&self, site: &Site, name: &str) -> String {
        site.write("secret", format!("whsec_{}\r\n", BASE64.encode(&signing_key())));
        let url = &self.url;
        format!("[[deliver]]\nname = '{name}'\nwebhook = '{url}'\nsecret = {{ file = 'secret' }}\nretry = ['200ms']\n")
    }
}

impl Seen {
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

fn header<'h>(head: &'h str, name: &str) -> Option<&'h str> {
    head.lines().filter_map(|line| line.split_once(": ")).find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|it| it.1)
}

fn signing_key() -> [u8; 32] {
    *blake3::hash(b"a key for tests").as_bytes()
}

/// Each run has its own host, and so its own case.
fn marked(run_id: &str, severity: &str, summary: &str) -> Value {
    json!({"time": at(0), "kind": "exec", "run_id": run_id, "host": run_id, "tool": severity, "process": summary})
}

/// With its one snapshot over, so that no file is replaced under a command that reads beside it.
fn serve(site: &Site, configuration: &str) -> Server {
    let server = Server::start(site, &format!("[serve]\nsnapshot_every = '1h'\n{configuration}"));
    eventually("a snapshot", || server.get("/v1/status", "").json()["last_snapshot"].as_str().map(drop));
    server
}

/// Seals events, and has another process than `serve` record their findings.
fn record(site: &Site, events: impl IntoIterator<Item = Value>) {
    site.write("rules/marked.sql", RULE);
    site.ingest(events);
    site.run(&["detect", "--rules", "rules", "--rule", "marked"]).ok();
}

fn configured(site: &Site, arguments: &[&str]) -> crate::support::Ran {
    site.run(&[arguments, &["--config", "tollbook.toml"]].concat())
}

fn standing(site: &Site, number: usize) -> Value {
    let status: Value = serde_json::from_str(&configured(site, &["status", "--format", "json"]).ok().out).unwrap();
    status["deliveries"][number].clone()
}

#[track_caller]
fn assert_defanged(text: &str) {
    assert!(text.contains("www[.]evil[.]test"), "{text}");
    assert!(!["<", "@", "://", "evil.test", "\nBcc"].iter().any(|live| text.contains(live)), "{text}");
}

#[test]
fn mistakes_in_the_configuration_are_named_and_quote_no_secret() {
    let site = Site::new();
    site.write("short", "whsec_c2hvcnQ=");
    let (named, folder) = ("[[deliver]]\nname = 'a'\n", "folder = 'out'\n[[report]]\nname = 'r'\n");
    for (rest, words) in [
        ("slack = 'https://127.0.0.1/hunter2'".to_owned(), "`slack` is a secret"),
        ("slack = ['hunter2']".into(), "expected { file"),
        ("slack = { env = 'TOLLBOOK_NOT_SET' }".into(), "TOLLBOOK_NOT_SET is not set"),
        ("webhook = 'http://127.0.0.1:1'".into(), "it needs `secret`"),
        ("webhook = 'http://127.0.0.1:1'\nsecret = { file = 'short' }".into(), "24 to 64 bytes"),
        ("smtp = 'localhost'\nfrom = 'a@a.test'\nto = ['b@a.test']".into(), "a host and a port"),
        ("folder = 'out'\nto = []".into(), "`to` does not go with `folder`"),
        ("folder = 'data/out'".into(), "is in the data folder"),
        (format!("{folder}schedule = '61 * * * *'"), "is not a cron expression"),
        (format!("{folder}schedule = '0 8 * * *'\ntimezone = 'Mars/Base'"), "is not a time zone"),
        (format!("{folder}deliver = ['b']"), "no [[deliver]] is named"),
    ] {
        site.write("tollbook.toml", format!("{named}{rest}"));
        let ran = configured(&site, &["serve", "--listen", "0"]).exits(2).says(words);
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    }
}
