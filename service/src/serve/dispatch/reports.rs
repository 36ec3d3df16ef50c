//! Making reports when they are due.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::task::block_in_place;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{DataDir, Ledger};

use crate::delivery::Destination;
use crate::reporting::{self, Schedule, Series};
use crate::serve::chores::attempt;
use crate::serve::{Log, Shared};

/// Timers do not count a suspended machine's time, or follow a clock that is set, so the clock is read this often.
const CLOCK_CHECK: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_mins(5);
/// How often a report that goes on failing is an alert again.
const REMIND_EVERY: Duration = Duration::from_hours(12);

/// When `serve` first had this schedule, so that even the first report is made up after downtime.
pub(super) fn began(data: &DataDir, name: &str) -> Result<Timestamp> {
    let path = reporting::folder(data).join(format!("{name}.since"));
    if let Some(time) = std::fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok()) {
        return Ok(time);
    }
    let now = Timestamp::now();
    durable::create_dir(&reporting::folder(data), Access::Shared)?;
    durable::replace(&path, format!("{now}\n").as_bytes(), Access::Shared)?;
    Ok(now)
}

pub(super) async fn run(
    shared: Arc<Shared>,
    series: Series,
    schedule: Schedule,
    began: Timestamp,
    destinations: Arc<[Destination]>,
) {
    let (home, job) = (&shared.home, format!("report {}", series.name));
    let next_after = |time| schedule.next_after(time).unwrap_or(Timestamp::MAX);
    let (mut wake, mut last_alert) = (Timestamp::MIN, None);
    loop {
        while let Ok(wait) = Duration::try_from(Timestamp::now().duration_until(wake)) {
            tokio::time::sleep(wait.min(CLOCK_CHECK)).await;
        }
        if shared.collection.is_stopping() {
            return std::future::pending().await;
        }
        // However many times have passed, one report covers them. `report --seal` may also have made it meanwhile.
        let make_if_due = || {
            let last = reporting::last(&Ledger::open(&home.data)?, &series.name)?;
            let due = next_after(last.map_or(began, |last| last.until));
            if due > Timestamp::now() {
                return Ok(due);
            }
            let (seq, report) = reporting::seal(home, Some(&shared.queue), &series, &destinations, &Log, &|_| Ok(()))?;
            tracing::info!(report = series.name, seq, events = report.totals.events, "sealed a report");
            Ok(next_after(Timestamp::now()))
        };
        let mut failure = None;
        let due = attempt(&shared, &job, || {
            make_if_due().inspect_err(|cause: &anyhow::Error| failure = Some(anyhow::anyhow!("{cause:#}")))
        });
        let now = Timestamp::now();
        match failure {
            None => last_alert = None,
            Some(cause)
                if !shared.collection.is_stopping() && last_alert.is_none_or(|last| now >= last + REMIND_EVERY) =>
            {
                block_in_place(|| reporting::raise_failure(home, &series, &destinations, &cause, &Log));
                last_alert = Some(now);
            }
            Some(_) => {}
        }
        wake = due.unwrap_or_else(|| next_after(now).min(now + RETRY));
        shared.collection.status.update(|status| status.next_reports.insert(series.name.clone(), wake));
    }
}
