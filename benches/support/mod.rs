//! What the benchmarks share: a simulated log, and the release binary.
#![allow(dead_code, reason = "each benchmark is a crate of its own, and uses only a part")]

pub(crate) mod console;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tollbook_simulator::{Fleet, Written};

/// What an ordinary simulated run logs, on average.
pub(crate) const LINES_OF_A_RUN: u64 = 46;
const RUNS_IN_A_DAY: u64 = 5_000;

/// The first argument that is a number.
pub(crate) fn number_given() -> Option<u64> {
    std::env::args().find_map(|argument| argument.parse().ok())
}

/// The value of the argument `name=VALUE`.
pub(crate) fn option_given(name: &str) -> Option<String> {
    std::env::args().find_map(|argument| Some(argument.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// When the simulated log ends.
pub(crate) fn end() -> jiff::Timestamp {
    "2026-03-31T00:00:00Z".parse().unwrap()
}

/// About so many lines in `access.log`, with `runs.jsonl` and `policy.toml` beside it.
pub(crate) fn simulate(folder: &Path, lines: u64) -> Written {
    let (runs, end) = (lines.div_ceil(LINES_OF_A_RUN), end());
    let days = runs.div_ceil(RUNS_IN_A_DAY) as u32;
    let written =
        Fleet { runs: runs as u32, days, end, seed: 1, all_layers: false, with_incidents: true }.write(folder);
    scatter_run_ids(&folder.join("runs.jsonl"));
    written.unwrap()
}

/// The simulator counts its runs, which would let a query for one skip files by their range of ids. Real ids are in no order.
fn scatter_run_ids(path: &Path) {
    let (text, mut file) = (std::fs::read_to_string(path).unwrap(), BufWriter::new(File::create(path).unwrap()));
    for line in text.lines() {
        let (before, rest) = line.split_once(r#""run_id":""#).unwrap();
        let (id, after) = rest.split_once('"').unwrap();
        writeln!(file, r#"{before}"run_id":"{}"{after}"#, &blake3::hash(id.as_bytes()).to_hex()[..20]).unwrap();
    }
    file.flush().unwrap();
}

/// It runs in `folder`, with its data in `data` and its keys in `keys` unless `arguments` say otherwise.
pub(crate) fn tollbook(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tollbook"));
    command.current_dir(folder).args(arguments).stdin(Stdio::null());
    command.envs([("TOLLBOOK_DIR", "data"), ("TOLLBOOK_KEYS", "keys")]);
    command
}

/// What it printed. Its warnings are passed on. Exit status 3 is that of `verify` with no key.
pub(crate) fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(0 | 3)), "{command:?}: {errors}");
    errors.lines().filter(|line| line.starts_with("warning:")).for_each(|warning| eprintln!("{warning}"));
    String::from_utf8(output.stdout).unwrap()
}

/// Of a file, or of the files in a folder.
pub(crate) fn bytes_of(path: &Path) -> u64 {
    let files = if path.is_dir() { tollbook_ledger::durable::list(path).unwrap() } else { vec![path.into()] };
    files.iter().map(|file| file.metadata().unwrap().len()).sum()
}

/// A process's `VmRSS` or `VmHWM`, in MiB.
pub(crate) fn memory_of(process: &Child, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
