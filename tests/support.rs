//! A ledger in a folder of its own, and ways to run the binaries on it.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

pub(crate) const TOLLBOOK: &str = env!("CARGO_BIN_EXE_tollbook");
pub(crate) const VERIFIER: &str = env!("CARGO_BIN_EXE_tollbook-verify");
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Commands run in its folder, so files are named relative to it. The data is in `data`, the first key in `vkey`.
pub(crate) struct Site(tempfile::TempDir, Vec<(&'static str, String)>);

pub(crate) struct Ran {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

/// A process that ends with the test, however that ends.
pub(crate) struct Running(pub Child);

impl Site {
    pub(crate) fn empty() -> Self {
        Self(tempfile::tempdir().unwrap(), Vec::new())
    }

    pub(crate) fn new() -> Self {
        let site = Self::empty();
        site.write("vkey", site.run(&["init", "--origin", "test.example/log"]).ok().out);
        site
    }

    pub(crate) fn with(events: impl IntoIterator<Item = Value>) -> Self {
        let site = Self::new();
        site.ingest(events);
        site
    }

    /// Its commands get these variables too.
    pub(crate) fn with_variables(self, variables: Vec<(&'static str, String)>) -> Self {
        Self(self.0, variables)
    }

    pub(crate) fn copy(&self) -> Self {
        let copy = Self::empty();
        copy_tree(self.0.path(), copy.0.path());
        copy
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::OpenOptions::new().append(true).open(self.path(name)).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null()).env_remove("TOLLBOOK_CONFIG").env_remove("COLUMNS");
        command.envs([("TOLLBOOK_DIR", "data"), ("TOLLBOOK_KEYS", "keys"), ("TOLLBOOK_USER", "tester")]);
        // No test may reach a real bucket.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
            command.env_remove(name);
        }
        command.envs(self.1.iter().cloned());
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        self.run_program(TOLLBOOK, arguments)
    }

    pub(crate) fn run_program(&self, program: &str, arguments: &[&str]) -> Ran {
        self.command(program)
            .args(arguments)
            .output()
            .unwrap_or_else(|cause| panic!("cannot run {program}: {cause}"))
            .into()
    }

    pub(crate) fn pipe(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
        let mut child = self
            .command(TOLLBOOK)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let _it_may_refuse_early = child.stdin.take().unwrap().write_all(input.as_ref());
        child.wait_with_output().unwrap().into()
    }

    /// The events are in no snapshot until the test makes one.
    pub(crate) fn ingest(&self, events: impl IntoIterator<Item = Value>) {
        self.pipe(&["ingest", "-", "--no-snapshot"], lines(events)).ok();
    }

    /// What a command prints with `--format json`.
    pub(crate) fn json(&self, arguments: &[&str]) -> Vec<Value> {
        serde_json::from_str(&self.run(&[arguments, &["--format", "json"]].concat()).ok().out).unwrap()
    }

    /// Each row as an array of its values.
    pub(crate) fn sql(&self, query: &str) -> Value {
        self.json(&["sql", query])
            .iter()
            .map(|row| row.as_object().unwrap().values().cloned().collect::<Value>())
            .collect()
    }

    pub(crate) fn count(&self) -> Value {
        self.sql("SELECT count(*) FROM events")[0][0].take()
    }

    pub(crate) fn findings(&self, rule: &str) -> Vec<Value> {
        self.json(&["detect", "--rule", rule])
    }

    pub(crate) fn keep_checkpoint(&self, name: &str) {
        self.write(name, self.run(&["checkpoint"]).ok().out);
    }

    pub(crate) fn verify(&self, checkpoint: &str) -> Ran {
        self.run(&["verify", "--deep", "--key", "vkey", "--checkpoint", checkpoint])
    }

    pub(crate) fn files(&self, folder: &str) -> Vec<PathBuf> {
        files_below(&self.path(folder))
    }

    /// Whether any file in the data folder holds `text`, as it is or in any zstd frame, which blocks and Parquet pages are.
    pub(crate) fn stores(&self, text: &str) -> bool {
        let holds = |bytes: &[u8]| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        self.files("data").iter().filter(|path| path.is_file()).map(|path| fs::read(path).unwrap()).any(|bytes| {
            let mut frames = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(&ZSTD_MAGIC));
            holds(&bytes)
                || frames.any(|at| {
                    let mut plain = Vec::new();
                    let _may_be_cut = zstd::Decoder::new(&bytes[at..]).unwrap().single_frame().read_to_end(&mut plain);
                    holds(&plain)
                })
        })
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.out, self.err);
        self
    }

    /// On either stream.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "{text:?} is not in:\n{}{}", self.out, self.err);
        self
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let ran = Self { status: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) };
        assert!(!ran.err.contains("panicked"), "{}", ran.err);
        ran
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _may_have_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Seconds after 2026-03-02T00:00:00Z.
pub(crate) fn at(second: i64) -> String {
    jiff::Timestamp::from_second(1_772_409_600 + second).unwrap().to_string()
}

pub(crate) fn request(second: i64, run_id: &str, url: &str) -> Value {
    json!({"time": at(second), "kind": "http", "layer": "proxy", "run_id": run_id, "method": "GET", "url": url, "verdict": "allowed"})
}

pub(crate) fn run_start(second: i64, run_id: &str, attributes: Value) -> Value {
    with(json!({"time": at(second), "kind": "run_start", "run_id": run_id}), attributes)
}

/// `event` with more fields.
pub(crate) fn with(mut event: Value, more: Value) -> Value {
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

pub(crate) fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

/// Lines in Squid's native layout, each for a path that is its number.
pub(crate) fn squid_lines(numbers: std::ops::Range<u32>) -> String {
    let line = |n| {
        format!(
            "{}.000      5 10.0.0.5 TCP_MISS/200 300 GET http://a.test/{n} - HIER_DIRECT/192.0.2.7 text/plain\n",
            1_770_000_000 + n
        )
    };
    numbers.map(line).collect()
}

pub(crate) fn token(seed: u64) -> String {
    tollbook_simulator::made_up_github_token(&mut StdRng::seed_from_u64(seed))
}

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub(crate) fn test_data(path: &str) -> PathBuf {
    Path::new(&std::env::var("TOLLBOOK_TEST_DATA").expect("TOLLBOOK_TEST_DATA names the public test data")).join(path)
}

pub(crate) fn flip_byte(path: &Path, at: impl FnOnce(usize) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let at = at(bytes.len());
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

pub(crate) fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = tollbook_ledger::durable::list(folder).unwrap().into_iter();
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

pub(crate) fn copy_tree(from: &Path, to: &Path) {
    for path in files_below(from) {
        let target = to.join(path.strip_prefix(from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(&path, target).unwrap();
    }
}

/// Polls for something that another process is bringing about. The limit only keeps a failure from hanging.
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(360);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(std::time::Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
