//! Times the real binary on a simulated Squid log. `cargo bench --bench scale -- LINES` (2,000,000 unless given). It needs GNU time.
//!
//! After that, `hosts=N` spreads the pages that runs browse, a thirtieth of the lines, over N hosts. `keep=FOLDER` works in a new
//! folder of that name, and leaves the ledger there in `data`, with its keys in `keys`.

mod support;

use std::io::{BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use support::{bytes_of, output_of, tollbook};

const HEAD: &str = "| Command | Seconds | Events a second | Peak MiB |\n|---|--:|--:|--:|";
const LEAKS: u64 = 12;
/// So many of the log's last hours are held back, and then come one by one.
const HOURS: usize = 3;
/// Past this, `serve` and policy replay are left out.
const LARGE_LINES: u64 = 50_000_000;

struct Bench<'a> {
    folder: &'a Path,
    lines: u64,
}

impl Bench<'_> {
    /// Gives what it printed, its seconds and its peak memory in MiB.
    fn run(&self, arguments: &[&str]) -> (String, f64, u64) {
        let mut command = Command::new("/usr/bin/time");
        command.args(["-f", "%M", "-o", "memory", env!("CARGO_BIN_EXE_tollbook"), "--dir", "data", "--keys", "keys"]);
        let started = Instant::now();
        let printed = output_of(command.args(arguments).current_dir(self.folder));
        let seconds = started.elapsed().as_secs_f64();
        let peak: u64 =
            std::fs::read_to_string(self.folder.join("memory")).unwrap().lines().last().unwrap().parse().unwrap();
        (printed, seconds, peak / 1024)
    }

    fn measure(&self, arguments: &[&str]) -> String {
        let (printed, seconds, memory) = self.run(arguments);
        let name: Vec<&str> = arguments.iter().take(if arguments[0] == "policy" { 4 } else { 2 }).copied().collect();
        println!("| `{}` | {seconds:.3} | {:.0} | {memory} |", name.join(" "), self.lines as f64 / seconds);
        printed
    }

    fn bytes_for_a_line(&self, path: &str) -> u64 {
        bytes_of(&self.folder.join(path)) / self.lines
    }
}

/// Sends `serve`, as it is configured by default, one leak after another, each from a new run of an established task.
/// The first meets a server that has only just started, and must judge the whole ledger.
fn time_leaks(folder: &Path) {
    std::fs::write(folder.join("data/tollbook.toml"), "http.trusted = true").unwrap();
    let mut serve = tollbook(folder, &["serve", "--listen", "0"]);
    let mut serve = serve.stderr(std::fs::File::create(folder.join("log")).unwrap()).spawn().unwrap();
    let (process, mut log) = (serve.id(), || {
        std::thread::sleep(Duration::from_millis(50));
        let log = std::fs::read_to_string(folder.join("log")).unwrap();
        assert!(serve.try_wait().unwrap().is_none() && !log.contains("ERROR"), "{log}");
        log
    });
    let address = std::iter::repeat_with(&mut log)
        .find_map(|log| Some(log.split("http://").nth(1)?.split('"').next()?.to_owned()));
    let memory = |field: &str| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
    };
    let follower = tollbook_engine::Follower::of(&tollbook_ledger::DataDir::new(folder.join("data")), || ());
    let follower = follower.unwrap();
    println!("\n| Leak | Seconds until its finding is recorded | MiB in `serve` |\n|---|--:|--:|");
    for number in 1..=LEAKS {
        let token = tollbook_simulator::made_up_github_token(&mut rand::rngs::StdRng::seed_from_u64(number));
        let (time, run_id, sent) = (jiff::Timestamp::now(), format!("leak-{number}"), Instant::now());
        let start = serde_json::json!({"time": time, "kind": "run_start", "run_id": run_id, "task": "fix-tests"});
        let url = format!("https://pypi.org/simple/?t={token}");
        let leak = serde_json::json!({"time": time, "kind": "http", "layer": "proxy", "run_id": run_id, "url": url, "bytes_out": 400});
        let (mut stream, body) = (TcpStream::connect(address.as_ref().unwrap()).unwrap(), format!("{start}\n{leak}\n"));
        let head = "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length";
        write!(stream, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut reply = String::new();
        assert!(stream.read_to_string(&mut reply).is_ok() && reply.starts_with("HTTP/1.1 200"), "{reply}");
        let book = || follower.store().unwrap().findings().cloned().unwrap();
        while !book().findings().any(|it| it.rule == "query_exfiltration" && it.run_id.as_ref() == Some(&run_id)) {
            log();
        }
        println!("| {number} | {:.1} | {} |", sent.elapsed().as_secs_f64(), memory("VmRSS:"));
    }
    println!("\nPeak MiB in `serve`: {}.", memory("VmHWM:"));
    serve.kill().and_then(|()| serve.wait()).unwrap();
}

/// Gives each page that a run browses the next of so many hosts.
fn spread_over_hosts(folder: &Path, hosts: u64) {
    let (log, draft) = (folder.join("access.log"), folder.join("spread.log"));
    let (mut spread, mut numbers) = (BufWriter::new(std::fs::File::create(&draft).unwrap()), (0..hosts).cycle());
    for line in BufReader::new(std::fs::File::open(&log).unwrap()).lines().map(Result::unwrap) {
        match line
            .split_once(".docs.example/guide/")
            .and_then(|(before, after)| Some((before.rsplit_once("//")?.0, after)))
        {
            Some((before, after)) => {
                writeln!(spread, "{before}//site{}.docs.example/guide/{after}", numbers.next().unwrap())
            }
            None => writeln!(spread, "{line}"),
        }
        .unwrap();
    }
    spread.flush().and_then(|()| std::fs::rename(draft, log)).unwrap();
}

/// Moves the lines of each of the last hours to a file of its own, `HOUR.name`.
fn hold_back(folder: &Path, name: &str, second_of: fn(&str) -> i64) {
    let mut file = std::fs::File::options().read(true).write(true).open(folder.join(name)).unwrap();
    let (len, mut end) = (file.metadata().unwrap().len(), String::new());
    file.seek(SeekFrom::Start(len.saturating_sub(32 << 20))).and_then(|_| file.read_to_string(&mut end)).unwrap();
    let (first_second, mut hours) = (support::end().as_second() - 3600 * HOURS as i64, vec![String::new(); HOURS]);
    for line in end.split_inclusive('\n').skip(1).skip_while(|line| second_of(line) < first_second) {
        hours[((second_of(line) - first_second) as usize / 3600).min(HOURS - 1)].push_str(line);
    }
    file.set_len(len - hours.concat().len() as u64).unwrap();
    (0..).zip(hours).for_each(|(hour, lines)| std::fs::write(folder.join(format!("{hour}.{name}")), lines).unwrap());
}

/// As cron would run it, on top of all that is there.
fn time_hours(bench: &Bench) {
    println!("\n| Hour | Lines | `ingest` | `detect --new` |\n|---|--:|--:|--:|");
    for hour in 0..HOURS {
        let [log, runs] = ["access.log", "runs.jsonl"].map(|name| format!("{hour}.{name}"));
        let cells = [&["ingest", &log, &runs][..], &["detect", "--new"]].map(|step| {
            let (_, seconds, memory) = bench.run(step);
            format!("{seconds:.2} s, {memory} MiB")
        });
        let lines = std::fs::read_to_string(bench.folder.join(&log)).unwrap().lines().count();
        println!("| {hour} | {lines} | {} |", cells.join(" | "));
    }
}

/// The fleet's own rules among 5,000, of which two fifths are for other tasks and paths on its commonest hosts.
fn long_policy(folder: &Path) -> String {
    let own = std::fs::read_to_string(folder.join("policy.toml")).unwrap();
    let rule = |n: usize| match n % 5 {
        0 => format!("{{ host = '{}', tasks = ['task-{n}'] }},\n", ["pypi.org", "github.com"][n % 2]),
        1 => format!("{{ host = '*.zone-{n}.example', methods = ['GET'] }},\n"),
        3 => format!("{{ host = 'api.github.com', paths = ['/repos/shop/repo-{n}/*'] }},\n"),
        2 => format!("{{ cidr = '10.{}.{}.0/24' }},\n", n / 256, n % 256),
        _ => format!("{{ host = 'host-{n}.example.com', ports = [443], paths = ['/v1/*'] }},\n"),
    };
    let more: String = (own.matches("host =").count()..5_000).map(rule).collect();
    own.replacen('[', &format!("[\n{more}"), 1)
}

fn main() {
    let temporary = tempfile::tempdir().unwrap();
    let kept = support::option_given("keep").map(PathBuf::from).inspect(|it| std::fs::create_dir(it).unwrap());
    let folder = &kept.as_deref().unwrap_or(temporary.path()).canonicalize().unwrap();
    let written = support::simulate(folder, support::number_given().unwrap_or(2_000_000));
    if let Some(hosts) = support::option_given("hosts") {
        spread_over_hosts(folder, hosts.parse().expect("hosts= takes a number"));
    }
    let bench = Bench { folder, lines: written.squid_lines };
    println!("{} lines of {} bytes\n", bench.lines, bench.bytes_for_a_line("access.log"));
    println!("{HEAD}");

    hold_back(folder, "access.log", |line| line.split('.').next().unwrap().parse().unwrap());
    hold_back(folder, "runs.jsonl", |line| {
        serde_json::from_str::<tollbook_schemas::RunRecord>(line).unwrap().time.as_second()
    });
    bench.run(&["init", "--origin", "bench.example"]);
    bench.run(&["policy", "apply", "policy.toml", "--since", "2020-01-01"]);
    bench.measure(&["ingest", "access.log", "runs.jsonl"]);
    bench.measure(&["verify"]);
    bench.measure(&["verify", "--deep"]);
    bench.measure(&["sql", "SELECT host, sum(bytes_out) FROM events GROUP BY 1"]);
    let (run, ..) =
        bench.run(&["sql", &format!("SELECT run_id FROM events WHERE seq = {}", bench.lines / 2), "--format=csv"]);
    let timeline = ["hunt", "timeline", &format!("run={}", run.lines().last().unwrap())];
    (0..3).for_each(|_| drop(bench.measure(&timeline)));
    bench.measure(&["evidence", "--run", run.lines().last().unwrap(), "-o", "evidence.json"]);
    bench.measure(&["detect", "--new"]);
    time_hours(&bench);
    println!("\n{HEAD}");
    bench.measure(&["policy", "learn"]);
    bench.measure(&["policy", "learn", "--task", "fix-tests"]);
    let findings: Vec<serde_json::Value> = serde_json::from_str(&bench.measure(&["detect", "--format=json"])).unwrap();
    let single =
        findings.iter().find(|finding| finding["evidence_count"] == 1).expect("a planted incident of one event");
    if bench.lines < LARGE_LINES {
        std::fs::write(folder.join("long.toml"), long_policy(folder)).unwrap();
        bench.measure(&["policy", "replay", "long.toml"]);
    }
    bench.measure(&["evidence", "--finding", single["id"].as_str().unwrap(), "-o", "evidence.json"]);
    bench.measure(&["evidence", "--seq", &single["evidence"][0]["seq"].to_string(), "-o", "evidence.json"]);

    let evidence: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.join("evidence.json")).unwrap()).unwrap();
    let mut block = evidence["blocks"][0].clone();
    block["records"][0]["record"].take();
    let proof_bytes = block.to_string().len() + evidence["checkpoint"].to_string().len();
    println!("\nOne record's proof, with its checkpoint: {proof_bytes} bytes. Findings: {}.", findings.len());
    println!(
        "Bytes for a line: ledger {}, snapshot {}, rollups and runs {}.",
        bench.bytes_for_a_line("data/ledger"),
        bench.bytes_for_a_line("data/snapshots"),
        bench.bytes_for_a_line("data/tables")
    );
    let (hosts, ..) = bench.run(&["sql", "SELECT count(DISTINCT host) FROM contacts", "--format=csv"]);
    println!("Hosts: {}.\n", hosts.lines().last().unwrap());
    support::console::time_pages(&folder.join("data"));
    if bench.lines < LARGE_LINES {
        time_leaks(folder);
    }
}
