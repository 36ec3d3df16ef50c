//! What a million indicators cost the other commands. `cargo bench --bench indicators -- LINES` (1,000,000 unless given). It needs GNU time.

mod support;

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use support::{bytes_of, median, output_of};

const INDICATORS: u32 = 1_000_000;
const ROUNDS: usize = 3;
/// One request in this many goes to a site that no other does, so that lookups reach every part of the list.
const LINES_FOR_A_RARE_SITE: usize = 100;
/// One of those in this many is listed.
const RARE_SITES_FOR_A_MATCH: u32 = 100;

fn name(number: u32) -> String {
    format!("{}.example", &blake3::hash(&number.to_be_bytes()).to_hex()[..14])
}

/// Seven tenths names, and a tenth each of addresses, ranges and URLs. Some of the URLs are on the fleet's busiest host.
fn feed() -> String {
    let line = |n: u32| match (n % 10, Ipv4Addr::from_bits((240 << 24) + n * 256)) {
        (1, address) => format!("{address}\n"),
        (2, address) => format!("{address}/{}\n", 24 + n / 10 % 8),
        (3, _) if n % 1000 == 3 => format!("https://github.com/made-up-{n}/setup.sh\n"),
        (3, _) => format!("https://{}/setup.sh\n", name(n)),
        _ => format!("{}\n", name(n)),
    };
    (0..INDICATORS).map(line).collect()
}

/// Squid's lines for the rare sites, each at the time and from the client of one of the fleet's.
fn rare_sites(log: &str) -> String {
    let mut lines = String::new();
    for (n, line) in (0..).zip(log.lines().step_by(LINES_FOR_A_RARE_SITE)) {
        let host = name(if n % RARE_SITES_FOR_A_MATCH == 0 { n } else { INDICATORS + n });
        let mut fields: Vec<&str> = line.split_whitespace().collect();
        let Some(url) = fields.iter().position(|field| field.contains("://") || field.ends_with(":443")) else {
            continue;
        };
        let target = if fields[url].contains("://") { format!("https://{host}/") } else { format!("{host}:443") };
        fields[url] = &target;
        writeln!(lines, "{}", fields.join(" ")).unwrap();
    }
    lines
}

/// Its seconds of CPU, and its peak memory in MiB.
fn run(folder: &Path, ledger: &str, arguments: &[&str]) -> (f64, f64) {
    let mut command = Command::new("/usr/bin/time");
    command.args(["-f", "%U %S %M", "-o", "used", env!("CARGO_BIN_EXE_tollbook"), "--dir", ledger, "--keys", "keys"]);
    output_of(command.args(arguments).current_dir(folder));
    let used = std::fs::read_to_string(folder.join("used")).unwrap();
    let used: Vec<f64> = used.split_whitespace().map(|number| number.parse().unwrap()).collect();
    (used[0] + used[1], used[2] / 1024.0)
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let written = support::simulate(folder, support::number_given().unwrap_or(1_000_000));
    std::fs::write(folder.join("rare.log"), rare_sites(&std::fs::read_to_string(&written.squid).unwrap())).unwrap();
    std::fs::write(folder.join("feed.txt"), feed()).unwrap();

    let steps: [&[&str]; 4] = [
        &["ingest", "access.log", "rare.log", "runs.jsonl"],
        &["sql", "SELECT count(*) FROM findings"],
        &["detect", "--new"],
        &["detect"],
    ];
    let mut used = steps.map(|_| [Vec::new(), Vec::new()]);
    for round in 0..ROUNDS {
        for (has_list, ledger) in [format!("without-{round}"), format!("with-{round}")].iter().enumerate() {
            run(folder, ledger, &["init", "--origin", ledger]);
            if has_list == 1 {
                let (seconds, memory) = run(folder, ledger, &["indicators", "add", "feed.txt"]);
                let bytes = bytes_of(&folder.join(ledger).join("ledger"));
                println!("`indicators add`: {seconds:.2} s of CPU, {memory:.0} MiB, and {bytes} bytes in the ledger.");
            }
            steps.iter().zip(&mut used).for_each(|(step, used)| used[has_list].push(run(folder, ledger, step)));
        }
    }
    println!(
        "\n{} lines\n\n| Command | With no list | With the list | Ratio |\n|---|--:|--:|--:|",
        written.squid_lines
    );
    for (step, used) in steps.iter().zip(used) {
        let [without, with] = used.map(|runs| {
            let (seconds, memory) = runs.into_iter().unzip();
            (median(seconds), median(memory))
        });
        let cell = |(seconds, memory): (f64, f64)| format!("{seconds:.2} s, {memory:.0} MiB");
        println!("| `{}` | {} | {} | {:.2} |", step.join(" "), cell(without), cell(with), with.0 / without.0);
    }
}
