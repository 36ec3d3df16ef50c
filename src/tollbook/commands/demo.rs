use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tollbook_engine::Period;
use tollbook_ledger::verify::{self, Verdict};
use tollbook_ledger::{DataDir, KeysDir, durable};
use tollbook_schemas::Finding;
use tollbook_simulator::{Fleet, Incident, Written};
use tollbook_sources::ReadOptions;
use tollbook_text::{counted, shell_quote};
use tollbook_writer::ingest::Prepared;
use tollbook_writer::{Home, Silent};

use super::detect::analyse;
use super::{exclusively, ingest, policy, report, writing};
use crate::arguments::Places;
use crate::shared::print;
use crate::terminal::TERMINAL;
use crate::{CHECK_FAILED, DONE};

const DEFAULT_FOLDER: &str = "tollbook-demo";
/// Only a folder that holds this file is ever replaced.
const MARKER: &str = ".made-by-tollbook-demo";
const RUNS: u32 = 300;
const DAYS: u32 = 6;

/// Simulate a fleet, run everything on its raw logs, and show the findings and a caught tampering
#[derive(clap::Args)]
#[command(
    after_help = "It writes to ./tollbook-demo, unless --dir names an empty folder for the data.\n\nExample:\n  tollbook demo"
)]
pub(super) struct Demo {}

impl Demo {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        let folder = fresh_folder(places)?;
        let is_placed = !places.dir.is_empty();
        let home = Home::new(
            DataDir::new(if is_placed { places.folder()?.to_owned() } else { folder.join("data") }),
            KeysDir::new(places.keys.clone().filter(|_| is_placed).unwrap_or_else(|| folder.join("keys"))),
            Default::default(),
        );
        // Use separate keys: the user's own keys folder may have served an earlier demo, and signs only one ledger of each
        // origin.
        let name = folder.file_name().filter(|_| is_placed && places.keys.is_some()).unwrap_or("fleet".as_ref());
        let key = home.init(&format!("demo.tollbook.example/{}", name.display()))?;
        let end = Timestamp::from_second(Timestamp::now().as_second() / 3600 * 3600 - 3600)?;
        let logs = Fleet { runs: RUNS, days: DAYS, end, seed: 1, all_layers: true, with_incidents: true }
            .write(&folder.join("logs"))?;
        print::line(format!("1. Simulated {RUNS} agent runs over {DAYS} days, and sealed their raw logs."))?;
        collect(&home, &logs)?;

        let (key_file, checkpoint_file) = (folder.join("ledger.vkey"), folder.join("kept.checkpoint"));
        let checkpoint = home.data.read_checkpoint()?;
        fs::write(&key_file, format!("{key}\n"))?;
        fs::write(&checkpoint_file, checkpoint.to_string())?;
        let anchors = verify::Options {
            key: Some(key),
            checkpoints: vec![("the kept checkpoint".into(), checkpoint)],
            ..Default::default()
        };
        let analysis = analyse(&home, home.settings.rules(&[])?, std::slice::from_ref(&anchors)).await?;
        let findings = analysis.detected.findings.clone();
        ensure!(analysis.detected.broken.is_empty(), "{}", analysis.detected.broken.join("; "));
        print::out("\n2. Ran the detections. What was planted, and what they made of it:\n")?;
        let all_found = show_incidents(&logs.incidents, &findings)?;

        let report_file = folder.join("report.html");
        report::write(&home, analysis, Period::default(), &report_file).await?;
        writing(&home, |transaction| transaction.record_findings(&findings, &[], Period::default()))?;
        print::out("\n3. Wrote the report.\n")?;
        print::line(format!("   {}", std::path::absolute(&report_file)?.display()))?;

        print::out("\n4. Changed one byte in a copy of the ledger, and verified the copy.\n")?;
        let verdict =
            tollbook_writer::verify(&tampered_copy(&home.data, &folder.join("tampered"))?, &anchors, &Silent)?;
        verdict
            .to_string()
            .lines()
            .filter(|line| !line.starts_with("  key"))
            .try_for_each(|line| print::line(format!("   {line}")))?;

        let quoted = |path: &Path| shell_quote(&path.to_string_lossy()).into_owned();
        let program = format!(
            "{} --dir {}",
            quoted(std::env::args_os().next().unwrap_or_default().as_ref()),
            quoted(home.data.root())
        );
        print::out("\nTry next:\n")?;
        print::line(format!("   {program} finding {}", findings.first().map_or("", |finding| &finding.id)))?;
        print::line(format!(
            "   {program} sql \"SELECT host, sum(bytes_out) AS sent FROM events WHERE layer = 'proxy' GROUP BY host ORDER BY sent DESC LIMIT 5\""
        ))?;
        print::line(format!(
            "   {program} verify --key {} --checkpoint {}",
            quoted(&key_file),
            quoted(&checkpoint_file)
        ))?;
        print::out("\nTo open the console on this data:\n")?;
        print::line(format!(
            "   {program} --keys {} console --triage --key {} --checkpoint {}",
            quoted(home.keys.root()),
            quoted(&key_file),
            quoted(&checkpoint_file)
        ))?;
        Ok(if all_found && verdict.verdict == Verdict::Damaged { DONE } else { CHECK_FAILED })
    }
}

/// A new folder for the logs, the report and the damaged copy, none of which belongs in a data folder.
fn fresh_folder(places: &Places) -> Result<PathBuf> {
    if !places.dir.is_empty() {
        tollbook_ledger::Writer::check_new(&DataDir::new(places.folder()?), &places.keys(), "demo")?;
        return Ok(tempfile::Builder::new().prefix("tollbook-demo-").tempdir()?.keep());
    }
    let folder = PathBuf::from(DEFAULT_FOLDER);
    ensure!(
        durable::list(&folder)?.is_empty() || folder.join(MARKER).exists(),
        "{DEFAULT_FOLDER} exists and is not an earlier demo's; move it away"
    );
    durable::remove(&folder)?;
    fs::create_dir(&folder)
        .and_then(|()| fs::write(folder.join(MARKER), ""))
        .with_context(|| format!("cannot create {DEFAULT_FOLDER}"))?;
    Ok(folder)
}

fn collect(home: &Home, logs: &Written) -> Result<()> {
    let by_folder = ReadOptions { run_from_path: Some("{run}/metrics.json".into()), ..ReadOptions::default() };
    let policy = policy::file::read(&logs.policy)?;
    writing(home, |transaction| transaction.apply_policy(policy, "policy.toml", Some(logs.start), None, "demo"))?;
    let summary = exclusively(home, |ledger| {
        let files = ledger.ingest(Prepared::new(
            home,
            &[&logs.squid, &logs.tetragon, &logs.runs].map(PathBuf::clone),
            &ReadOptions::default(),
        )?)?;
        let metrics = ledger.ingest(Prepared::new(home, std::slice::from_ref(&logs.vms), &by_folder)?)?;
        Ok([ingest::summarize(&files), ingest::summarize(&metrics)].concat())
    })?;
    home.snapshot(false, &TERMINAL)?;
    TERMINAL.clear();
    summary.iter().try_for_each(|line| print::line(format!("   {line}")))
}

/// Returns whether every incident was found.
fn show_incidents(incidents: &[Incident], findings: &[Finding]) -> Result<bool> {
    let explains = |incident: &Incident, finding: &Finding| {
        finding.rule == incident.rule
            && finding.run_id == incident.run_id
            && finding.task.as_deref() == Some(incident.task)
    };
    let found: Vec<_> =
        incidents.iter().map(|incident| findings.iter().find(|finding| explains(incident, finding))).collect();
    for (incident, finding) in incidents.iter().zip(&found) {
        print::line(format!("   {}  {}", if finding.is_some() { "found " } else { "MISSED" }, incident.story))?;
        finding
            .iter()
            .try_for_each(|it| print::line(format!("           {} {}: {}", it.severity, it.rule, it.summary)))?;
    }
    let others: Vec<&Finding> = findings.iter().filter(|finding| !found.contains(&Some(finding))).collect();
    let mut rules: Vec<&str> = others.iter().map(|finding| finding.rule.as_str()).collect();
    rules.sort_unstable();
    let rules: Vec<String> = rules.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0])).collect();
    print::line(format!("   {}: {}", counted(others.len() as u64, "other finding"), rules.join(", ")))?;
    Ok(found.iter().all(Option::is_some))
}

fn tampered_copy(data: &DataDir, folder: &Path) -> Result<DataDir> {
    let copy = DataDir::new(folder);
    fs::create_dir_all(copy.ledger())?;
    for path in durable::list(&data.ledger())? {
        let mut bytes = fs::read(&path)?;
        if path.extension().is_some() {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
        }
        fs::write(copy.ledger().join(path.file_name().unwrap_or_default()), bytes)?;
    }
    Ok(copy)
}
