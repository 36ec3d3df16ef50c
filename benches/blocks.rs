//! What the number of blocks costs a command. `cargo bench --bench blocks -- BLOCKS` (10 million unless given, in 3 GB)
//! compares a ledger of that many with one of 10,000.

mod support;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use jiff::SignedDuration;
use serde_json::json;
use support::{bytes_of, median, output_of, tollbook};
use tollbook_ledger::{Batch, Class, DataDir, KeysDir, Ledger, Writer};

const BASELINE_BLOCKS: u64 = 10_000;
/// One block in this many holds an event. The others repeat one cursor, which is quick to seal and needs no snapshot.
const EVENT_EVERY: u64 = 50;
const COMMIT_EVERY: u64 = 500;
const NEARLY_FULL: std::ops::Range<u64> = 12_000..12_100;
const RUNS: u64 = 100;
const EVENTS_OF_THE_WANTED_RUN: u64 = 40;
const TRIALS: usize = 11;

const COMMANDS: [(&str, &[&str]); 4] = [
    ("sql on one run", &["sql", "SELECT host, count(*) FROM events WHERE run_id = 'wanted' GROUP BY 1"]),
    ("checkpoint", &["checkpoint"]),
    ("evidence", &["evidence", "--run", "wanted", "-o", "evidence.json"]),
    ("serve's start", &["serve", "--listen", "0"]),
];

/// A block for each record, as when every request is committed alone. The run that is asked for is in the middle.
fn build(folder: &Path, blocks: u64) {
    let started = Instant::now();
    output_of(&mut tollbook(folder, &["init", "--origin", "bench.example"]));
    let data = DataDir::new(folder.join("data"));
    let mut writer = Writer::open(&data, &KeysDir::new(folder.join("keys")), &[]).unwrap();
    let mut filler = Batch::new(Class::State);
    filler.push("mark", &json!({"name": "bench", "value": 1})).unwrap();
    let filler = filler.finish().unwrap();
    let blocks_of_a_run = blocks.div_ceil(RUNS);
    for number in 0..blocks {
        let time = support::end() - SignedDuration::from_secs((blocks - number) as i64);
        let start = |run: &str| json!({"time": time, "kind": "run_start", "run_id": run});
        let event = |run: &str| {
            json!({"time": time, "kind": "http", "source": "native", "layer": "proxy", "run_id": run, "host": "pypi.org",
                   "method": "GET", "path": format!("/simple/{number}"), "verdict": "allowed"})
        };
        let run = || format!("run-{}", number / blocks_of_a_run);
        match number.checked_sub(blocks / 2 + 1) {
            Some(0) => writer.append_record(Class::Runs, "run", &start("wanted")),
            Some(1..=EVENTS_OF_THE_WANTED_RUN) => writer.append_record(Class::Events, "event", &event("wanted")),
            _ if number % blocks_of_a_run == 0 => writer.append_record(Class::Runs, "run", &start(&run())),
            _ if number % EVENT_EVERY == 0 => writer.append_record(Class::Events, "event", &event(&run())),
            _ => writer.append(filler.clone()).map(|seqs| seqs.start),
        }
        .unwrap();
        if (number + 1) % COMMIT_EVERY == 0 {
            writer.commit().unwrap();
        }
    }
    // Opening reads the newest segment, so the worst case is one that is nearly full.
    while blocks > BASELINE_BLOCKS && !NEARLY_FULL.contains(&(writer.commit().unwrap().size - writer.newest_segment()))
    {
        writer.append(filler.iter().cycle().take(100).cloned()).unwrap();
    }
    writer.commit().unwrap();
    drop(writer);
    output_of(&mut tollbook(folder, &["snapshot"]));

    let segments: Vec<_> = Ledger::open(&data).unwrap().segments().collect();
    let newest = &segments[segments.len() - 1];
    println!(
        "{} blocks in {} segments, {} in the newest: {} MB, and {} MB of index. Built in {:.0?}",
        newest.end,
        segments.len(),
        newest.end - newest.start,
        bytes_of(&data.ledger()) / 1_000_000,
        if segments.len() > 1 { bytes_of(&data.index()) / 1_000_000 } else { 0 },
        started.elapsed()
    );
}

/// Until it exits, or for `serve`, until it is ready.
fn milliseconds(folder: &Path, arguments: &[&str]) -> f64 {
    let (mut command, started) = (tollbook(folder, arguments), Instant::now());
    if arguments[0] != "serve" {
        output_of(&mut command);
        return started.elapsed().as_secs_f64() * 1e3;
    }
    let mut server = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines();
    let is_ready = log.any(|line| line.unwrap().contains("\"ready\""));
    let elapsed = started.elapsed();
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(is_ready, "serve did not start");
    elapsed.as_secs_f64() * 1e3
}

fn main() {
    let sizes = [BASELINE_BLOCKS, support::number_given().unwrap_or(10_000_000)];
    let folders = sizes.map(|blocks| {
        let folder = tempfile::tempdir().unwrap();
        build(folder.path(), blocks);
        folder
    });
    println!("\n| Median of {TRIALS} | {} blocks | {} blocks | Ratio |\n|---|--:|--:|--:|", sizes[0], sizes[1]);
    for (name, arguments) in COMMANDS {
        let trials: Vec<_> =
            (0..TRIALS).map(|_| folders.each_ref().map(|it| milliseconds(it.path(), arguments))).collect();
        let [small, large] = [0, 1].map(|size| median(trials.iter().map(|trial| trial[size]).collect()));
        println!("| {name} | {small:.1} ms | {large:.1} ms | {:.2} |", large / small);
    }
    for folder in &folders {
        let evidence = std::fs::read_to_string(folder.path().join("evidence.json")).unwrap();
        // Its start and the commitment are records too.
        assert_eq!(evidence.matches("\"salt\"").count() as u64, EVENTS_OF_THE_WANTED_RUN + 2);
    }
}
