//! `serve`, as a process of its own on a port of its own.

mod files;
mod grpc;
mod http;
mod kills;
mod operations;
mod real;
mod slow;
mod syslog;
mod write_path;

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use crate::support::{Running, Site, TOLLBOOK, eventually};

pub(crate) struct Server {
    /// Of its HTTP listener.
    pub(crate) address: String,
    pub(crate) process: Running,
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
}

impl Server {
    pub(crate) fn start(site: &Site, configuration: &str) -> Self {
        site.write("tollbook.toml", configuration);
        Self::under(site, site.command(TOLLBOOK))
    }

    /// `command` is all that comes before `serve`. It logs to `serve.log`.
    pub(crate) fn under(site: &Site, command: Command) -> Self {
        Self::launch(site, command, "serve")
    }

    /// `verb` is `serve` or `collect`.
    pub(crate) fn launch(site: &Site, mut command: Command, verb: &str) -> Self {
        command.args([verb, "--config", "tollbook.toml", "--listen", "0"]);
        let mut process = Running(command.stderr(File::create(site.path("serve.log")).unwrap()).spawn().unwrap());
        let log = eventually("serve to be ready", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", site.read("serve.log"));
            Some(site.read("serve.log")).filter(|log| log.contains("\"ready\""))
        });
        let url = log
            .lines()
            .find_map(|line| serde_json::from_str::<Value>(line).unwrap()["url"].as_str().map(str::to_owned));
        Self { address: url.unwrap().split_once("://").unwrap().1.to_owned(), process }
    }

    pub(crate) fn post(&self, target: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
        post(&self.address, target, headers, body.as_ref()).unwrap()
    }

    pub(crate) fn get(&self, target: &str, headers: &str) -> Reply {
        exchange(self.connect(), &message("GET", target, headers, b"")).unwrap()
    }

    pub(crate) fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.address).unwrap()
    }

    /// The status of the source of that name.
    pub(crate) fn source(&self, name: &str) -> Value {
        let status = self.get("/v1/status", "").json();
        status["sources"].as_array().unwrap().iter().find(|source| source["name"] == name).unwrap().clone()
    }

    pub(crate) fn wait_for_events(&self, source: &str, count: u64) {
        eventually(&format!("{count} events of {source}"), || {
            (self.source(source)["events"].as_u64()? >= count).then_some(())
        });
    }

    pub(crate) fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.process.0.id())]).status();
        assert!(sent.unwrap().success());
    }

    pub(crate) fn stop(mut self) {
        self.signal("TERM");
        assert_eq!(self.process.0.wait().unwrap().code(), Some(0));
    }
}

impl Reply {
    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}{}", self.head, self.text());
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "{text:?} is not in {}", self.text());
        self
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(it, _)| it.eq_ignore_ascii_case(name))
            .map(|it| it.1)
    }
}

/// Each of `headers` ends in CRLF.
pub(crate) fn message(method: &str, target: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let host = if headers.contains("Host:") { "" } else { "Host: localhost\r\n" };
    let head = format!(
        "{method} {target} HTTP/1.1\r\n{host}Connection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

pub(crate) fn post(address: &str, target: &str, headers: &str, body: &[u8]) -> io::Result<Reply> {
    exchange(TcpStream::connect(address)?, &message("POST", target, headers, body))
}

pub(crate) fn exchange(mut stream: impl Read + Write, message: &[u8]) -> io::Result<Reply> {
    let mut bytes = Vec::new();
    stream.write_all(message).and_then(|()| stream.read_to_end(&mut bytes))?;
    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let head = String::from_utf8_lossy(&bytes[..end]).into_owned();
    Ok(Reply { status: head[9..12].parse().unwrap(), head, body: bytes.split_off(end + 4) })
}

/// That the ledger holds the lines of [`crate::support::squid_lines`] up to `count`, once each and nothing else, and verifies.
#[track_caller]
fn assert_each_once(site: &Site, count: u32) {
    let numbers = "SELECT count(*), count(DISTINCT path), max(CAST(substr(path, 2) AS INT)) + 1 FROM events";
    assert_eq!(site.sql(numbers), serde_json::json!([[count, count, count]]), "{}", site.read("serve.log"));
    site.keep_checkpoint("newest");
    site.verify("newest").ok();
}
