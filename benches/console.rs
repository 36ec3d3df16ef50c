//! Times each page of the console. `cargo bench --bench console -- LINES` simulates a Squid log (2,000,000 lines unless
//! given); `-- FOLDER` takes a data folder that has findings instead.

mod support;

use std::path::{Path, PathBuf};

use support::output_of;

fn simulate(folder: &Path, lines: u64) -> PathBuf {
    support::simulate(folder, lines);
    let steps = [
        "init --origin bench.example",
        "policy apply policy.toml --since 2020-01-01",
        "ingest access.log runs.jsonl",
        "snapshot",
        "detect",
    ];
    for step in steps {
        output_of(support::tollbook(folder, &[]).args(step.split(' ')));
    }
    folder.join("data")
}

fn main() {
    let (given, folder) = (std::env::args().skip(1).find(|it| !it.starts_with('-')), tempfile::tempdir().unwrap());
    let given = given.unwrap_or_else(|| "2000000".into());
    let data = given.parse().map_or_else(|_| PathBuf::from(&given), |lines| simulate(folder.path(), lines));
    support::console::time_pages(&data);
}
