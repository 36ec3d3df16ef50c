//! What `run exec` says when its command has ended: the run's findings and its hosts.

use std::cmp::Reverse;

use anyhow::Result;
use jiff::Timestamp;
use tollbook_engine::races;
use tollbook_report::story::{HostTraffic, hosts_of_run};
use tollbook_schemas::Finding;

use crate::home::Home;
use crate::new_findings::NewFindings;
use crate::progress::Progress;

/// They are not those of `detect --new`, which must still report the events that a summary has judged.
const SAVEPOINTS: &str = "run-exec";
const TOP_HOSTS: usize = 5;

/// One run's findings and hosts.
pub struct RunSummary {
    /// Those that need attention, the most severe first.
    pub findings: Vec<Finding>,
    /// The few that it sent most to. `host_count` counts them all.
    pub hosts: Vec<HostTraffic>,
    pub host_count: usize,
    /// The rules that could not run, each as `file:line: cause`.
    pub broken: Vec<String>,
    found: NewFindings,
}

impl RunSummary {
    /// Runs the rules on the events since the last summary, as `detect --new` does.
    pub async fn of(home: &Home, run_id: &str, progress: &dyn Progress) -> Result<Self> {
        let rules = home.settings.rules(&[])?;
        let (found, mut hosts) = races::retry_async(async || {
            let found = NewFindings::since(SAVEPOINTS, home, &rules, progress).await?;
            let hosts = hosts_of_run(&found.engine, run_id).await?;
            anyhow::Ok((found, hosts))
        })
        .await?;
        let (book, now) = (found.engine.store().findings()?, Timestamp::now());
        let is_own = |finding: &&Finding| finding.run_id.as_deref() == Some(run_id);
        let fresh: Vec<&Finding> = found.detected.findings.iter().filter(is_own).collect();
        // `serve`, or another run's summary, may have recorded some already.
        let recorded = book.findings().filter(is_own).filter(|it| !fresh.iter().any(|fresh| fresh.id == it.id));
        let all =
            fresh.iter().map(|it| book.standing_of_fresh(it, now)).chain(recorded.map(|it| book.standing(it, now)));
        let mut findings: Vec<Finding> =
            all.filter(|it| it.status.needs_attention()).map(|it| it.finding.clone()).collect();
        findings.sort_by_key(|it| (Reverse(it.severity), it.first_time));
        let (host_count, broken) = (hosts.len(), [&rules.broken[..], &found.detected.broken].concat());
        hosts.truncate(TOP_HOSTS);
        Ok(Self { findings, hosts, host_count, broken, found })
    }

    /// Records the findings, also those of other runs that had new events.
    pub fn record(&mut self, home: &Home, progress: &dyn Progress) -> Result<()> {
        let mut transaction = home.begin(progress)?;
        transaction.record_new_findings(&mut self.found)?;
        transaction.close();
        Ok(())
    }
}
