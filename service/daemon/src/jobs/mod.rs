//! What `serve` does besides collecting. None of it runs on the sealer's thread.

mod deliveries;
mod detection;
mod maintenance;
mod reports;
mod rule_failures;

use std::sync::Arc;

use anyhow::Result;
use tokio::task::JoinSet;
use tollbook_notify::Destination;

use crate::daemon::Daemon;

/// The tasks that it adds never end.
pub(crate) fn start(daemon: &Arc<Daemon>, jobs: &mut JoinSet<()>) -> Result<()> {
    maintenance::start(daemon, jobs);
    let settings = daemon.config.notify();
    let destinations: Arc<[Destination]> = settings.destinations()?.into();
    // Start before detection, or a new destination could treat the first findings as history and never send them.
    tokio::task::block_in_place(|| deliveries::start(daemon, &destinations, jobs))?;
    for series in settings.series()? {
        if let Some(schedule) = series.schedule.clone() {
            let began = reports::began(&daemon.home.data, &series.name)?;
            jobs.spawn(reports::run(daemon.clone(), series, schedule, began, destinations.clone()));
        }
    }
    detection::start(daemon, jobs)
}
