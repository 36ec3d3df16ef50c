//! The log files. Runs overlap, so lines are buffered until they can be written in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

pub(crate) const NAMES: [&str; 4] = ["runs.jsonl", "access.log", "tetragon.json", "vms"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Log {
    Runs,
    Squid,
    Tetragon,
}

pub(crate) struct Logs {
    files: Vec<BufWriter<File>>,
    /// `None` if only the proxy logs.
    vms: Option<PathBuf>,
    waiting: BinaryHeap<Reverse<(i64, Log, String)>>,
    squid_lines: u64,
}

impl Logs {
    pub(crate) fn create(folder: &Path, all_layers: bool) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let files = NAMES[..3]
            .iter()
            .map(|name| File::create(folder.join(name)).map(BufWriter::new))
            .collect::<io::Result<_>>()?;
        Ok(Self { files, vms: all_layers.then(|| folder.join(NAMES[3])), waiting: BinaryHeap::new(), squid_lines: 0 })
    }

    pub(crate) fn has_all_layers(&self) -> bool {
        self.vms.is_some()
    }

    pub(crate) fn add(&mut self, log: Log, time_ms: i64, line: String) {
        self.squid_lines += u64::from(log == Log::Squid);
        self.waiting.push(Reverse((time_ms, log, line)));
    }

    pub(crate) fn write_metrics(&self, run_id: &str, lines: &str) -> io::Result<()> {
        let Some(vms) = &self.vms else { return Ok(()) };
        fs::create_dir_all(vms.join(run_id))?;
        fs::write(vms.join(run_id).join("metrics.json"), lines)
    }

    pub(crate) fn flush_before(&mut self, time_ms: i64) -> io::Result<()> {
        while self.waiting.peek().is_some_and(|Reverse((time, ..))| *time < time_ms)
            && let Some(Reverse((_, log, line))) = self.waiting.pop()
        {
            writeln!(self.files[log as usize], "{line}")?;
        }
        Ok(())
    }

    /// Gives the number of Squid's lines.
    pub(crate) fn finish(mut self) -> io::Result<u64> {
        self.flush_before(i64::MAX)?;
        self.files.iter_mut().try_for_each(Write::flush)?;
        Ok(self.squid_lines)
    }
}
