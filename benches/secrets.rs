//! What registered secrets cost `serve` and `ingest`. `cargo bench --bench secrets -- SECRETS` (1,000 unless given).

mod support;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use data_encoding::{BASE64, HEXLOWER};
use support::{memory_of, output_of, tollbook};
use tollbook_schemas::SecretClass;
use tollbook_secrets::{FingerprintKey, Formats, Registered};

const SECRET_BYTES: usize = 1_600;
const LINES: u64 = 1_000_000;

/// Writes the files of `secrets add`, which would take minutes to run so often.
fn register(keys: &Path, count: u64) {
    let key = HEXLOWER.decode(std::fs::read_to_string(keys.join("fingerprint.key")).unwrap().trim().as_bytes());
    let (key, formats) = (FingerprintKey::new(key.unwrap().try_into().unwrap()), Formats::load("").unwrap());
    std::fs::create_dir_all(keys.join("secrets")).unwrap();
    for number in 0..count {
        let (name, mut bytes) = (format!("key-{number}"), [0; SECRET_BYTES / 4 * 3]);
        blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut bytes);
        let secret = BASE64.encode(&bytes);
        let secret = Registered::new(&name, secret.as_bytes(), SecretClass::Registered, Vec::new(), &key, &formats);
        let file = serde_json::to_vec(&secret.unwrap()).unwrap();
        std::fs::write(keys.join(format!("secrets/{name}.json")), file).unwrap();
    }
}

fn main() {
    let logs = tempfile::tempdir().unwrap();
    support::simulate(logs.path(), LINES);
    println!("| Secrets of {SECRET_BYTES} bytes | serve starts in, s | Its peak, MiB | ingest of {LINES} lines, s |");
    println!("|--:|--:|--:|--:|");
    for count in [0, 1, support::number_given().unwrap_or(1_000)] {
        let folder = tempfile::tempdir().unwrap();
        let command = |arguments: &[&str]| tollbook(folder.path(), arguments);
        output_of(&mut command(&["init", "--origin", "bench.example"]));
        register(&folder.path().join("keys"), count);

        let started = Instant::now();
        let mut serve = command(&["serve", "--listen", "0"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(serve.stderr.take().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains("http://")), "serve did not start");
        let (start, peak) = (started.elapsed().as_secs_f64(), memory_of(&serve, "VmHWM"));
        serve.kill().and_then(|()| serve.wait()).unwrap();

        let started = Instant::now();
        output_of(command(&["ingest"]).arg(logs.path().join("access.log")));
        println!("| {count} | {start:.2} | {peak} | {:.2} |", started.elapsed().as_secs_f64());
    }
}
