//! How a log is to be read: its format, the labels of its events, and the guests in a packet capture.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::IpNet;
use jiff::tz::TimeZone;
use tollbook_files::capture;
use tollbook_formats::{Labels, formats, mask_text};
use tollbook_secrets::Scanner;

pub(crate) const RUN_PLACEHOLDER: &str = "{run}";

/// The flags of `ingest`, or the same settings of a source or a request.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub format: formats::Options,
    pub capture: capture::Options,
    pub labels: Labels,
    /// The end of a path with `{run}` in it, from which each file gets its run.
    pub run_from_path: Option<String>,
    /// The reason for `--supersede`, which replaces each file's earlier rows.
    pub supersede: Option<String>,
}

impl ReadOptions {
    /// How to read the lines of the file at `path`.
    pub fn format_for(&self, path: &Path) -> formats::Options {
        formats::Options {
            file_name: path.file_name().map(|name| name.to_string_lossy().into()),
            ..self.format.clone()
        }
    }

    /// The labels of a file's events, masked.
    pub fn labels_for(&self, path: &Path, scanner: &Scanner) -> Result<Labels> {
        let mut labels = self.labels.clone();
        if let Some(pattern) = &self.run_from_path {
            labels.run_id = Some(run_in_path(path, pattern)?);
        }
        let Labels { source, node, run_id } = &mut labels;
        [source, node, run_id].into_iter().flatten().for_each(|label| *label = mask_text(scanner, label));
        Ok(labels)
    }
}

/// The addresses that an address or a CIDR block stands for.
pub fn guest_addresses(text: &str) -> Result<RangeInclusive<IpAddr>, &'static str> {
    let block = text.trim().parse::<IpNet>().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    let block = block.map_err(|_| "write an address such as 10.0.0.7, or a block such as 10.0.0.0/24")?;
    Ok(block.network()..=block.broadcast())
}

/// How to read a live source's lines. The error names the mistake.
pub(crate) fn format_options(
    format: Option<String>,
    logformat: Option<String>,
    timezone: Option<&str>,
) -> Result<formats::Options, String> {
    let zone = timezone.map(|name| TimeZone::get(name).map_err(|_| format!("there is no time zone {name:?}")));
    let (zone, year) = (zone.transpose()?, "current".parse().ok());
    let options = formats::Options { format, logformat, zone, year, ..Default::default() };
    if options.format.is_some() || options.logformat.is_some() {
        formats::detect(b"", &options)?;
    }
    Ok(options)
}

/// The text that `{run}` matches, within one component of the path.
fn run_in_path(path: &Path, pattern: &str) -> Result<String> {
    let (before, after) = pattern
        .split_once(RUN_PLACEHOLDER)
        .context("--run-from-path needs {run} in it, as in vms/{run}/metrics.json")?;
    let whole = std::path::absolute(path)?.to_string_lossy().into_owned();
    let (folders, start) = before.rsplit_once('/').map_or(("", before), |(folders, start)| (folders, start));
    let run = whole
        .strip_suffix(after)
        .and_then(|front| front.rsplit_once('/'))
        .filter(|(front, _)| front.ends_with(folders));
    let run = run.and_then(|(_, name)| name.strip_prefix(start)).filter(|run| !run.is_empty());
    run.map(str::to_owned).with_context(|| format!("its path does not end as {pattern} does"))
}
