use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use jiff::tz::TimeZone;
use tollbook_files::capture;
use tollbook_formats::{Labels, formats};
use tollbook_sources::{Counts, ReadOptions, guest_addresses};
use tollbook_text::counted;
use tollbook_writer::Home;
use tollbook_writer::ingest::{Outcome, Prepared, Preview};

use super::exclusively;
use crate::DONE;
use crate::arguments::By;
use crate::rows::{Format, Output};
use crate::shared::print;

/// With more files than this, the summary has a line for each format instead.
const LISTED_FILES: usize = 10;
const SHOWN_UNPARSED: usize = 10;
const MINOR_COLUMNS: [&str; 7] = ["end_time", "source", "src_port", "user_agent", "extra", "secrets", "raw"];

/// Read logs, packet captures and agents' transcripts into the ledger. Lines that are there already, as from a copy or a file that has grown, are left out
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook ingest ~/.claude/projects ~/.codex/sessions ~/.gemini/tmp
  tollbook ingest /var/log/squid/access.log* runs.jsonl
  tollbook ingest vms/ --run-from-path '{run}/metrics.json'
  tollbook ingest tap7.pcap --guest 10.0.0.7 --run r1")]
pub(super) struct Ingest {
    /// Files or folders, plain or compressed with gzip or zstd; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,

    /// The format, if it should not be detected
    #[arg(long, value_name = "F", value_parser = clap::builder::PossibleValuesParser::new(formats::names().chain([capture::NAME])))]
    input_format: Option<String>,

    /// The layout of a Squid log, as in squid.conf, or of a VPC flow log with no header, as in '${srcaddr} ${dstaddr} …'
    #[arg(long, value_name = "S")]
    logformat: Option<String>,

    /// A Tetragon policy that runs in monitor mode, so that its actions are would_deny and not denied; `*` is all
    #[arg(long, value_name = "NAME")]
    monitor_policy: Vec<String>,

    /// The run for events that have no binding and no run id of their own
    #[arg(long, value_name = "ID")]
    run: Option<String>,

    /// Take each file's run from the end of its path, where {run} stands
    #[arg(long, value_name = "PATTERN", conflicts_with = "run")]
    run_from_path: Option<String>,

    /// The machine that the log is from, where it does not say
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// What to call this source in tables and reports [default: its format]
    #[arg(long, value_name = "NAME")]
    source: Option<String>,

    /// The zone of times that have no offset, such as UTC or Europe/Berlin
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    timezone: Option<TimeZone>,

    /// The year in which a log starts, if its times have none; `current` takes the last twelve months
    #[arg(long, value_name = "YEAR")]
    year: Option<formats::Year>,

    /// The guests in a packet capture, as addresses or CIDR blocks [default: the address that opens most connections]
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = guest_addresses)]
    guest: Vec<RangeInclusive<IpAddr>>,

    /// The interface that a packet capture was taken on, for runs that are bound to a tap
    #[arg(long, value_name = "NAME")]
    tap: Option<String>,

    /// Show the format, the first rows and what the source cannot see, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Seal the events only. Queries read them from the ledger, which is slower, until the next snapshot
    #[arg(long, conflicts_with = "dry_run")]
    no_snapshot: bool,

    /// Read the files again, and take the rows of their earlier reading out of the tables. They stay in the ledger
    #[arg(long, conflicts_with = "dry_run")]
    supersede: bool,

    /// Why they are read again
    #[arg(long, requires = "supersede", default_value = "it was read again with other options")]
    reason: String,

    #[command(flatten)]
    by: By,

    #[command(flatten)]
    output: Output,
}

impl Ingest {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let options = ReadOptions {
            format: formats::Options {
                format: self.input_format,
                logformat: self.logformat,
                zone: self.timezone,
                year: self.year,
                monitored_policies: self.monitor_policy,
                file_name: None,
            },
            capture: capture::Options { guests: self.guest, tap: self.tap },
            labels: Labels { source: self.source, node: self.node, run_id: self.run },
            run_from_path: self.run_from_path,
            supersede: self.supersede.then_some(self.reason),
        };
        if self.dry_run {
            let prepared = Prepared::for_preview(home, &self.paths, &options)?;
            name_side_files(&prepared);
            return show(&prepared.preview()?, self.output);
        }
        // Otherwise take the lock first, so that a second writer fails at once and consumes nothing from a pipe.
        let prepare = || Prepared::new(home, &self.paths, &options);
        let early = home.is_served()?.then(|| prepare()?.spooled()).transpose()?;
        let (passed_over, outcomes) = exclusively(home, |ledger| {
            let mut prepared = early.map_or_else(prepare, Ok)?;
            prepared.by = Some(self.by.name());
            prepared.absent.iter().for_each(|folder| print::note(format!("{} does not exist.", folder.display())));
            name_side_files(&prepared);
            let passed_over = prepared.passed_over;
            Ok((
                passed_over,
                if self.no_snapshot { ledger.ingest(prepared) } else { ledger.ingest_and_snapshot(prepared) }?,
            ))
        })?;
        summarize(&outcomes).iter().try_for_each(print::line)?;
        if outcomes.is_empty() {
            print::note("There is no transcript to read.");
        }
        if passed_over > 0 {
            let files = counted(passed_over, "other file");
            print::note(format!("Passed over {files}: in a folder of transcripts, a log is read only if it is named."));
        }
        let unparsed = outcomes.iter().flat_map(|it| {
            it.counts.unparsed_lines.iter().map(move |(line, cause)| format!("{}:{line}: {cause}", it.file))
        });
        unparsed.take(SHOWN_UNPARSED).for_each(print::note);
        if outcomes.iter().any(|outcome| outcome.counts.unparsed > 0) {
            print::note("Unparsed lines are kept; `tollbook hunt unparsed` shows them.");
        }
        if outcomes.iter().any(|outcome| outcome.counts.estimated_times > 0) {
            print::note(
                "A line with no time gets a neighbour's or the present, and the flag `time_estimated`. Export logs with their times.",
            );
        }
        for outcome in outcomes.iter().filter(|outcome| outcome.may_repeat && outcome.counts.events > 0) {
            let (file, unit, line) = (&outcome.file, outcome.unit(), outcome.counts.known + 1);
            print::note(format!(
                "warning: {file} starts as a longer file that was read before; if it is a copy of that, its {unit}s from {line} on are now there twice"
            ));
        }
        for (outcome, line) in outcomes.iter().filter_map(|outcome| Some((outcome, outcome.waiting_line?))) {
            let what = match outcome.is_capture {
                true => "the last packet is cut short",
                false => "the last line has no newline and cannot be read yet",
            };
            print::note(format!("{}:{line}: {what}; it is left for the next ingest", outcome.file));
        }
        Ok(DONE)
    }
}

fn name_side_files(prepared: &Prepared) {
    for file in &prepared.side_files {
        print::note(format!("{file}: skipped, since no line of it is a known record; ingest it by name to see why"));
    }
}

fn show(previews: &[Preview], output: Output) -> Result<u8> {
    let rows = previews.iter().flat_map(|preview| preview.rows.iter().cloned());
    // Every column that any row has, in order of appearance. On a terminal, only the most useful.
    let mut columns: Vec<&str> = Vec::new();
    for name in previews.iter().flat_map(|it| &it.rows).filter_map(|row| row.as_object()).flat_map(|row| row.keys()) {
        let is_minor = output.format == Format::Table && MINOR_COLUMNS.contains(&name.as_str());
        columns.extend((!is_minor && !columns.contains(&name.as_str())).then_some(name.as_str()));
    }
    output.values(&columns, rows)?;
    for Preview { file, format, blind_spots, counts, .. } in previews {
        print::note(format!("{file}: {format}; its first 4 MiB hold {}.", parts(counts).join(", ")));
        counts.unparsed_lines.iter().for_each(|(line, cause)| print::note(format!("{file}:{line}: {cause}")));
        blind_spots.iter().for_each(|spot| print::note(format!("  It cannot see: {spot}")));
    }
    print::note("Nothing was written.");
    Ok(DONE)
}

/// A line for each file, or for each format.
pub(super) fn summarize(outcomes: &[Outcome]) -> Vec<String> {
    if outcomes.len() <= LISTED_FILES {
        return outcomes.iter().map(|outcome| describe(&outcome.file, &outcome.format, outcome)).collect();
    }
    let mut by_format: BTreeMap<&str, (u64, Outcome)> = BTreeMap::new();
    for outcome in outcomes {
        let (files, total) = by_format.entry(&outcome.format).or_default();
        *files += 1;
        total.add(outcome.clone());
    }
    by_format.iter().map(|(format, (files, total))| describe(&counted(*files, "file"), format, total)).collect()
}

fn describe(name: &str, format: &str, outcome: &Outcome) -> String {
    let earlier = [
        some(outcome.counts.merged, "more report", " merged into known calls"),
        some(outcome.counts.known, outcome.unit(), " ingested before"),
        some(outcome.superseded, "earlier record", " superseded"),
    ];
    let parts: Vec<String> = parts(&outcome.counts).into_iter().chain(earlier.into_iter().flatten()).collect();
    format!("{name}: {format}, {}", parts.join(", "))
}

fn parts(counts: &Counts) -> Vec<String> {
    let fixed = [
        Some(counted(counts.events, "event")),
        some(counts.estimated_times, "time", " estimated"),
        some(counts.run_records, "run record", ""),
        some(counts.unparsed, "unparsed line", ""),
        some(counts.masked, "secret", " masked"),
    ];
    let skipped = counts.skipped.iter().map(|(what, count)| some(*count, "line", &format!(" skipped ({what})")));
    fixed.into_iter().chain(skipped).flatten().collect()
}

fn some(count: u64, noun: &str, more: &str) -> Option<String> {
    (count > 0).then(|| format!("{}{more}", counted(count, noun)))
}
