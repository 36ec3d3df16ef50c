//! A simulated fleet of agent sandboxes: its raw logs, and the truth about what was planted in them.
//!
//! It shares no code with Tollbook's parsers, so that a misreading cannot cancel out.

mod incidents;
mod logs;
mod run;
mod tasks;

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub use incidents::{Incident, made_up_github_token};
use logs::Logs;
use run::Run;

/// The one wide list under which every task runs.
const POLICY: &str = include_str!("policy.toml");

/// The size and settings of a simulation.
#[derive(Clone, Debug)]
pub struct Fleet {
    pub runs: u32,
    /// The runs are spread over this many days, up to `end`.
    pub days: u32,
    pub end: Timestamp,
    pub seed: u64,
    /// Whether to write Tetragon's and Firecracker's logs too.
    pub all_layers: bool,
    pub with_incidents: bool,
}

/// The files that a simulation wrote, and the incidents in them.
pub struct Written {
    pub start: Timestamp,
    pub runs: PathBuf,
    pub squid: PathBuf,
    pub tetragon: PathBuf,
    /// Holds `RUN/metrics.json` for each microVM.
    pub vms: PathBuf,
    pub policy: PathBuf,
    pub squid_lines: u64,
    pub incidents: Vec<Incident>,
}

impl Fleet {
    /// Writes the logs into `folder`. The same fleet always gives the same logs.
    pub fn write(&self, folder: &Path) -> io::Result<Written> {
        let (mut logs, mut rng) = (Logs::create(folder, self.all_layers)?, StdRng::seed_from_u64(self.seed));
        let span_ms = i64::from(self.days) * 86_400_000;
        let start_ms = self.end.as_millisecond() - span_ms;
        let (mut waiting, mut incidents) =
            (if self.with_incidents { incidents::PLANTS.to_vec() } else { Vec::new() }, Vec::new());
        for number in 0..self.runs {
            let spacing = span_ms / i64::from(self.runs);
            let begins = start_ms + spacing * i64::from(number) + rng.random_range(0..spacing.max(1));
            logs.flush_before(begins)?;
            let task = tasks::pick(&mut rng);
            let mut run = Run::begin(number, task, begins, &mut rng, &mut logs);
            (task.setup)(&mut run);
            run.enter_execution();
            (task.work)(&mut run);
            // Incidents are spread over the later runs, so that each has earlier peers to be compared with.
            let planted = (incidents::PLANTS.len() - waiting.len()) as u64;
            let is_due = u64::from(number) * 100 >= u64::from(self.runs) * (70 + 3 * planted);
            if let Some(at) = waiting.iter().position(|plant| is_due && (plant.suits)(&run)) {
                incidents.extend((waiting.remove(at).act)(&mut run));
            }
            run.end()?;
        }
        incidents.extend(self.with_incidents.then(incidents::broad_allowlist));
        let policy = folder.join("policy.toml");
        std::fs::write(&policy, POLICY)?;
        let start = Timestamp::from_millisecond(start_ms).map_err(io::Error::other)?;
        let [runs, squid, tetragon, vms] = logs::NAMES.map(|name| folder.join(name));
        Ok(Written { start, runs, squid, tetragon, vms, policy, squid_lines: logs.finish()?, incidents })
    }
}
