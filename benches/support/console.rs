//! Times each page of the console.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{median, memory_of, output_of};

const REPEATS: usize = 9;

struct Console {
    process: Child,
    address: String,
    token: String,
}

fn tollbook(data: &Path) -> Command {
    let mut command = super::tollbook(Path::new("."), &[]);
    command.env("TOLLBOOK_DIR", data);
    command
}

impl Console {
    fn start(data: &Path) -> Self {
        let mut process = tollbook(data).args(["console", "--listen", "0"]).stdout(Stdio::piped()).spawn().unwrap();
        let link = BufReader::new(process.stdout.take().unwrap()).lines().next().expect("a link").unwrap();
        let (address, token) = link.trim_start_matches("http://").split_once("/sign-in#token=").unwrap();
        Self { process, address: address.into(), token: token.into() }
    }

    /// Gives the seconds, and the page.
    fn get(&self, target: &str) -> (f64, String) {
        let (started, mut stream, mut page) =
            (Instant::now(), TcpStream::connect(&self.address).unwrap(), String::new());
        let headers = format!("Host: localhost\r\nConnection: close\r\nAuthorization: Bearer {}", self.token);
        stream.write_all(format!("GET {target} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut page).unwrap();
        assert!(page.starts_with("HTTP/1.1 200"), "{target}: {page}");
        (started.elapsed().as_secs_f64(), page)
    }

    fn measure(&self, name: &str, target: &str) {
        let started = Instant::now();
        let (first, mut page) = self.get(target);
        while page.contains("data-pending") {
            std::thread::sleep(Duration::from_millis(250));
            page = self.get(target).1;
        }
        if let Some(failure) = page.lines().find(|line| line.contains("Could not work out")) {
            return println!("| {name} | FAILED: {} | | | |", failure.trim());
        }
        let whole = started.elapsed().as_secs_f64();
        let later = median((0..REPEATS).map(|_| self.get(target).0).collect());
        println!("| {name} | {first:.3} | {whole:.3} | {later:.3} | {} |", memory_of(&self.process, "VmHWM"));
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _may_have_ended = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Prints a table. The data folder must have findings.
pub(crate) fn time_pages(data: &Path) {
    let row = |sql: &str| {
        let rows: Value = serde_json::from_str(&output_of(tollbook(data).args(["sql", sql, "--format=json"]))).unwrap();
        rows.get(0).unwrap_or_else(|| panic!("no row for {sql}")).clone()
    };
    let widest = row("SELECT id FROM findings ORDER BY evidence_count DESC, id");
    let finding = row("SELECT id, rule, run_id, task, evidence[1]['seq'] AS seq FROM findings \
         WHERE run_id IS NOT NULL AND task IS NOT NULL ORDER BY first_time, id");
    let encoded = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let [id, rule, run, task] = ["id", "rule", "run_id", "task"].map(|name| encoded(finding[name].as_str().unwrap()));
    println!("{} events\n", row("SELECT count(*) AS events FROM events")["events"]);

    let console = Console::start(data);
    println!("| Page | First answer, s | With its background parts, s | Median after that, s | Peak so far, MiB |");
    println!("|---|--:|--:|--:|--:|");
    let denials = "SELECT host, count(*) FROM events WHERE verdict = 'denied' GROUP BY 1";
    for (name, target) in [
        ("Overview, whose background part is `verify`", "/".to_owned()),
        ("Findings", "/findings".into()),
        ("A finding", format!("/findings/{id}")),
        ("The finding with the most events", format!("/findings/{}", widest["id"].as_str().unwrap())),
        ("A run", format!("/run?id={run}")),
        ("An event", format!("/event?seq={}", finding["seq"])),
        ("A suppression's preview", format!("/suppress?rule={rule}&task={task}")),
        ("Suppressions", "/suppressions".into()),
        ("Runs", "/runs".into()),
        ("Runs, searched and sorted", format!("/runs?q={task}&sort=sent")),
        ("Tasks", "/tasks".into()),
        ("A task, 7 days", format!("/task?name={task}&days=7")),
        ("The SQL editor", "/sql".into()),
        ("A query over all events", format!("/sql?q={}", encoded(denials))),
        ("Ledger health", "/health".into()),
        ("A task, all history", format!("/task?name={task}")),
        ("Overview, all history", "/?days=all".into()),
        ("Runs, all history", "/runs?days=all&sort=sent".into()),
        ("Tasks, all history", "/tasks?days=all".into()),
    ] {
        console.measure(name, &target);
    }
}
