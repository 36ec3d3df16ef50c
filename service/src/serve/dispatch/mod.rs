//! Scheduled reports, alerts, and their delivery.

mod deliveries;
mod reports;

use std::sync::Arc;

use anyhow::Result;
use tokio::task::JoinSet;

use super::Shared;
use crate::delivery::{self, Destination};
use crate::reporting::Series;

/// Finds the mistakes in the configuration, before anything is started.
pub(super) fn check(config: &crate::Config) -> Result<()> {
    delivery::destinations(config)?;
    Series::all(config).map(drop)
}

/// The tasks that it adds never end.
pub(super) fn start(shared: &Arc<Shared>, chores: &mut JoinSet<()>) -> Result<()> {
    let destinations: Arc<[Destination]> = delivery::destinations(&shared.home.config)?.into();
    tokio::task::block_in_place(|| deliveries::start(shared, &destinations, chores))?;
    for series in Series::all(&shared.home.config)? {
        if let Some(schedule) = series.schedule.clone() {
            let began = reports::began(&shared.home.data, &series.name)?;
            chores.spawn(reports::run(shared.clone(), series, schedule, began, destinations.clone()));
        }
    }
    Ok(())
}
