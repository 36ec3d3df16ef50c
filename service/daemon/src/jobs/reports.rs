//! Making reports when they are due.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::task::block_in_place;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{DataDir, Ledger};
use tollbook_notify::Destination;
use tollbook_notify::reports::{self, Schedule, Series};
use tollbook_writer::Log;

use crate::daemon::Daemon;

/// Timers ignore suspension and changes to the clock, so the clock is read this often.
const CLOCK_CHECK: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_mins(5);
/// How often a report that keeps failing raises another alert.
const REMIND_EVERY: Duration = Duration::from_hours(12);

/// When `serve` first saw this schedule, so that even the first report is made up for after downtime.
pub(super) fn began(data: &DataDir, name: &str) -> Result<Timestamp> {
    let path = reports::folder(data).join(format!("{name}.since"));
    if let Some(time) = std::fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok()) {
        return Ok(time);
    }
    let now = Timestamp::now();
    durable::create_dir(&reports::folder(data), Access::Shared)?;
    durable::replace(&path, format!("{now}\n").as_bytes(), Access::Shared)?;
    Ok(now)
}

pub(super) async fn run(
    daemon: Arc<Daemon>,
    series: Series,
    schedule: Schedule,
    began: Timestamp,
    destinations: Arc<[Destination]>,
) {
    let (home, job) = (&daemon.home, format!("report {}", series.name));
    let next_after = |time| schedule.next_after(time).unwrap_or(Timestamp::MAX);
    let (mut wake, mut last_alert) = (Timestamp::MIN, None);
    loop {
        while let Ok(wait) = Duration::try_from(Timestamp::now().duration_until(wake)) {
            tokio::time::sleep(wait.min(CLOCK_CHECK)).await;
        }
        if daemon.collection.is_stopping() {
            return std::future::pending().await;
        }
        // One report covers all missed times. `report --seal` may also have made it meanwhile.
        let make_if_due = || {
            let last = reports::last(&Ledger::open(&home.data)?, &series.name)?;
            let due = next_after(last.map_or(began, |last| last.until));
            if due > Timestamp::now() {
                return Ok(due);
            }
            let (seq, report) = reports::seal(home, Some(&daemon.queue), &series, &destinations, &Log, &|_| Ok(()))?;
            tracing::info!(report = series.name, seq, events = report.totals.events, "sealed a report");
            Ok(next_after(Timestamp::now()))
        };
        let mut failure = None;
        let due = daemon.attempt(&job, || {
            make_if_due().inspect_err(|cause: &anyhow::Error| failure = Some(anyhow::anyhow!("{cause:#}")))
        });
        let now = Timestamp::now();
        match failure {
            None => last_alert = None,
            Some(cause)
                if !daemon.collection.is_stopping() && last_alert.is_none_or(|last| now >= last + REMIND_EVERY) =>
            {
                block_in_place(|| reports::raise_failure(home, &series, &destinations, &cause, &Log));
                last_alert = Some(now);
            }
            Some(_) => {}
        }
        wake = due.unwrap_or_else(|| next_after(now).min(now + RETRY));
        daemon.collection.status.update(|status| status.next_reports.insert(series.name.clone(), wake));
    }
}
