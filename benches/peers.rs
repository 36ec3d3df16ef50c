//! Tollbook beside DuckDB, syslog-ng's secure logging and sealed journald, on one simulated Squid log.
//!
//! `cargo bench --bench peers -- LINES`, as root, where `LINES` is for the queries (20 million unless given). `.ci/full peers`
//! installs the peers. They take turns, so that a machine which slows down slows them all.

mod support;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use support::{bytes_of, median, output_of, tollbook};

const CONVERTED_LINES: u64 = 2_000_000;
const CONVERSIONS: usize = 3;
const QUERY_REPEATS: usize = 7;

/// The columns that Tollbook gets from such a log, with no signing, masking or sync.
const CONVERSION: &str = "COPY (
    SELECT to_timestamp(ended - elapsed / 1000) AS time, to_timestamp(ended) AS end_time, src_ip, src_port, proxy_user, result, status,
           bytes_out, bytes_in, method, dst_ip, dst_port, local_port, error, user_agent,
           split_part(split_part(place, '/', 1), ':', 1) AS host, substr(place, length(split_part(place, '/', 1)) + 1) AS path,
           split_part(url, '?', 2) AS query
    FROM (
        SELECT *, split_part(split_part(url, '?', 1), '://', -1) AS place
        FROM read_csv('access.log', delim = ' ', header = false, quote = '', nullstr = '-', auto_detect = false, columns = {
            ended: DOUBLE, elapsed: BIGINT, src_ip: VARCHAR, src_port: BIGINT, proxy_user: VARCHAR, result: VARCHAR, status: BIGINT,
            bytes_out: BIGINT, bytes_in: BIGINT, method: VARCHAR, dst_ip: VARCHAR, dst_port: BIGINT, local_port: BIGINT,
            error: VARCHAR, url: VARCHAR, user_agent: VARCHAR}))
) TO 'out/duckdb.parquet' (COMPRESSION zstd)";

/// Each has one right answer, which both engines must give.
const QUERIES: [(&str, &str); 6] = [
    (
        "Top hosts by upload",
        "SELECT host, sum(bytes_out) AS n FROM events GROUP BY host ORDER BY n DESC, host LIMIT 10",
    ),
    (
        "Denials by client",
        "SELECT src_ip, count(*) AS n FROM events WHERE verdict = 'denied' GROUP BY src_ip ORDER BY n DESC, src_ip LIMIT 10",
    ),
    ("One run's timeline", "SELECT seq, host, method, bytes_out FROM events WHERE run_id = '$run' ORDER BY time, seq"),
    ("A search in paths", "SELECT count(*) AS n FROM events WHERE path LIKE '%requests%'"),
    (
        "Uploads by hour of the day",
        "SELECT extract(hour FROM time) AS h, sum(bytes_out) AS n FROM events GROUP BY h ORDER BY h",
    ),
    (
        "Hosts that few runs use",
        "SELECT host, count(DISTINCT run_id) AS n FROM events GROUP BY host ORDER BY n, host LIMIT 10",
    ),
];

fn program(folder: &Path, name: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(name);
    command.current_dir(folder).args(arguments).env("TZ", "UTC");
    command
}

fn timed(command: &mut Command) -> (f64, String) {
    let started = Instant::now();
    let printed = output_of(command);
    (started.elapsed().as_secs_f64(), printed)
}

fn time_syslog_ng(folder: &Path, lines: u64) -> f64 {
    output_of(&mut program(folder, "slogkey", &["-m", "out/master.key"]));
    output_of(&mut program(folder, "slogkey", &["-d", "out/master.key", "aa:bb", "serial", "out/first.key"]));
    let arguments = ["-k", "out/first.key", "out/next.key", "out/mac", "access.log", "out/slog"];
    let started = Instant::now();
    // With no earlier MAC it exits with 1, so its output is counted instead.
    program(folder, "slogencrypt", &arguments).output().expect("slogencrypt");
    let seconds = started.elapsed().as_secs_f64();
    assert_eq!(BufReader::new(File::open(folder.join("out/slog")).unwrap()).lines().count() as u64, lines);
    seconds
}

/// The lines are put in journald's own format beforehand. Its sealing key goes in a `/var/log` that nothing else sees.
fn time_journald(folder: &Path, lines: u64) -> f64 {
    let (mut export, now) = (BufWriter::new(File::create(folder.join("out/export")).unwrap()), jiff::Timestamp::now());
    for (number, line) in (1..).zip(BufReader::new(File::open(folder.join("access.log")).unwrap()).lines()) {
        let times = format!("__REALTIME_TIMESTAMP={}\n__MONOTONIC_TIMESTAMP={number}", now.as_microsecond() + number);
        writeln!(export, "{times}\n_BOOT_ID={:032}\nMESSAGE={}\n", 1, line.unwrap()).unwrap();
    }
    export.flush().unwrap();
    let script =
        "mount -t tmpfs none /var/log; mkdir -p /var/log/journal/$(cat /etc/machine-id); journalctl --setup-keys
                  mkdir out/journal; systemd-journal-remote --seal=yes -o $PWD/out/journal/all.journal out/export";
    let (seconds, _) = timed(&mut program(folder, "unshare", &["--mount", "sh", "-ec", script]));
    let headers = output_of(&mut program(folder, "journalctl", &["--header", "--directory", "out/journal"]));
    let entries = headers.lines().filter_map(|line| line.strip_prefix("Entry objects: ")?.parse::<u64>().ok());
    assert!(entries.sum::<u64>() == lines && headers.contains("SEALED"), "{headers}");
    seconds
}

/// The seconds that each piece of work took, once.
fn convert(folder: &Path, lines: u64) -> [(&'static str, f64); 7] {
    ["data", "keys", "out"].iter().for_each(|name| tollbook_ledger::durable::remove(&folder.join(name)).unwrap());
    fs::create_dir(folder.join("out")).unwrap();
    output_of(&mut tollbook(folder, &["init", "--origin", "bench.example"]));
    let own = |arguments: &[&str]| timed(&mut tollbook(folder, arguments)).0;
    let ingest = own(&["ingest", "access.log", "--no-snapshot"]);
    own(&["ingest", "runs.jsonl", "--no-snapshot"]);
    [
        ("ingest", ingest),
        ("snapshot", own(&["snapshot"])),
        ("verify", own(&["verify"])),
        ("verify --deep", own(&["verify", "--deep"])),
        ("DuckDB", timed(&mut program(folder, "duckdb", &["-c", CONVERSION])).0),
        ("slogencrypt", time_syslog_ng(folder, lines)),
        ("journald", time_journald(folder, lines)),
    ]
}

fn compare_conversions(folder: &Path) {
    let (lines, mut seconds) = (support::simulate(folder, CONVERTED_LINES).squid_lines, BTreeMap::<_, Vec<_>>::new());
    for (work, taken) in (0..CONVERSIONS).flat_map(|_| convert(folder, lines)) {
        seconds.entry(work).or_default().push(taken);
    }
    let rate = |work: &str| lines as f64 / median(seconds[work].clone());
    println!("{lines} lines; the median of {CONVERSIONS}\n\n| Work | Lines a second |\n|---|--:|");
    seconds.keys().for_each(|work| println!("| {work} | {:.0} |", rate(work)));
    println!();
    for (own, peer) in [("ingest", "DuckDB"), ("ingest", "slogencrypt"), ("ingest", "journald"), ("snapshot", "DuckDB")]
    {
        println!("{own} is {:.2} × {peer}", rate(own) / rate(peer));
    }

    let rewrite = "COPY (FROM 'data/snapshots/*.parquet') TO 'out/same.parquet' (COMPRESSION zstd)";
    output_of(&mut program(folder, "duckdb", &["-c", rewrite]));
    let size = |path: &str| bytes_of(&folder.join(path)) as f64 / lines as f64;
    println!("\n| File | Bytes for a line |\n|---|--:|");
    for path in ["access.log", "data/ledger", "data/snapshots", "out/same.parquet", "out/slog", "out/journal"] {
        println!("| {path} | {:.1} |", size(path));
    }
    println!("\nThe ledger is {:.2} × the log", size("data/ledger") / size("access.log"));
    println!(
        "The snapshot is {:.2} × DuckDB's file of the same columns",
        size("data/snapshots") / size("out/same.parquet")
    );
}

fn compare_queries(folder: &Path, lines: u64) {
    let lines = support::simulate(folder, lines).squid_lines;
    for step in [&["init", "--origin", "bench.example"][..], &["ingest", "access.log", "runs.jsonl"], &["snapshot"]] {
        output_of(&mut tollbook(folder, step));
    }
    let own = |sql: &str| timed(&mut tollbook(folder, &["sql", sql, "--format", "csv"]));
    let (_, run) = own(&format!("SELECT run_id FROM events WHERE seq = {}", lines / 2));
    println!(
        "\n{lines} events; the median of {QUERY_REPEATS}\n\n| Query | Tollbook, s | DuckDB, s | Ratio |\n|---|--:|--:|--:|"
    );
    let mut product = 1.0;
    for (name, sql) in QUERIES {
        let sql = sql.replace("$run", run.lines().last().unwrap());
        let theirs = sql.replace("FROM events", "FROM 'data/snapshots/*.parquet'");
        let both = |_| {
            let (own, theirs) = (own(&sql), timed(&mut program(folder, "duckdb", &["-csv", "-c", &theirs])));
            assert!(own.1.lines().eq(theirs.1.lines()), "{sql}\n{}\n{}", own.1, theirs.1);
            (own.0, theirs.0)
        };
        let [own, theirs] = <[_; 2]>::from((0..QUERY_REPEATS).map(both).collect::<(Vec<_>, Vec<_>)>()).map(median);
        println!("| {name} | {own:.3} | {theirs:.3} | {:.2} |", own / theirs);
        product *= own / theirs;
    }
    println!("\nThe geometric mean is {:.2} × DuckDB's", f64::powf(product, 1.0 / QUERIES.len() as f64));
}

fn main() {
    compare_conversions(tempfile::tempdir().unwrap().path());
    compare_queries(tempfile::tempdir().unwrap().path(), support::number_given().unwrap_or(20_000_000));
}
