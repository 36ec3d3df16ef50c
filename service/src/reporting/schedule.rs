//! A `[[report]]` table of `tollbook.toml`: a series of reports, when they are due, and who gets them.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use tollbook_ledger::VerifierKey;

use crate::Config;
use crate::delivery::check_name;

/// The series of a ledger that has none configured.
const DEFAULT_NAME: &str = "default";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    name: String,
    schedule: Option<String>,
    timezone: Option<String>,
    deliver: Option<Vec<String>>,
    key: Option<VerifierKey>,
    #[serde(default)]
    checkpoints: Vec<PathBuf>,
}

/// Reports of one name, each of which starts where the last ended.
pub struct Series {
    pub name: String,
    /// The names of its destinations.
    pub deliver: Vec<String>,
    /// What the ledger is verified against, besides the witnesses.
    pub key: Option<VerifierKey>,
    pub checkpoints: Vec<PathBuf>,
    pub(crate) schedule: Option<Schedule>,
}

#[derive(Clone)]
pub(crate) struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Series {
    pub(crate) fn all(config: &Config) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        for written in &config.reports {
            let name = &written.get_ref().name;
            let blamed = |cause: String| anyhow!(config.mistake(written, format!("the report {name:?}: {cause}")));
            let series = written.get_ref().series(config).map_err(|cause| blamed(format!("{cause:#}")))?;
            if all.iter().any(|earlier| earlier.name == *name) {
                return Err(blamed("another has the same name".into()));
            }
            all.push(series);
        }
        Ok(all)
    }

    /// The configured one of that name, or the only one. Where none is configured, any name will do.
    pub fn named(config: &Config, name: Option<&str>) -> Result<Self> {
        let all = Self::all(config)?;
        if all.is_empty() {
            return Settings { name: name.unwrap_or(DEFAULT_NAME).into(), ..Settings::default() }.series(config);
        }
        let names: Vec<String> = all.iter().map(|series| series.name.clone()).collect();
        let found = all.into_iter().find(|series| name.map_or(names.len() == 1, |name| name == series.name));
        found.with_context(|| format!("--name must be one of the configured reports: {}", names.join(", ")))
    }
}

impl Settings {
    fn series(&self, config: &Config) -> Result<Series> {
        check_name(&self.name)?;
        let known: Vec<String> = config.deliveries.iter().map(|written| written.get_ref().name.clone()).collect();
        let deliver = self.deliver.clone().unwrap_or_else(|| known.clone());
        if let Some(unknown) = deliver.iter().find(|name| !known.contains(name)) {
            return Err(anyhow!("no [[deliver]] is named {unknown:?}"));
        }
        ensure!(self.schedule.is_some() || self.timezone.is_none(), "`timezone` needs a `schedule`");
        ensure!(self.schedule.is_none() || !deliver.is_empty(), "it has nowhere to go; add a [[deliver]]");
        Ok(Series {
            name: self.name.clone(),
            deliver,
            key: self.key.clone(),
            checkpoints: self.checkpoints.iter().map(|path| config.beside(path)).collect(),
            schedule: self.schedule.as_ref().map(|cron| Schedule::new(cron, self.timezone.as_deref())).transpose()?,
        })
    }
}

impl Schedule {
    fn new(expression: &str, zone: Option<&str>) -> Result<Self> {
        // As in cron itself, a list of hours is a list of fixed times, none of which a change of the clocks skips or repeats.
        let cron = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(expression);
        let cron =
            cron.map_err(|cause| anyhow!("{expression:?} is no cron expression such as \"0 8 * * MON\": {cause}"))?;
        let named = |name| TimeZone::get(name).map_err(|_| anyhow!("{name:?} is no time zone such as Europe/Berlin"));
        let schedule = Self { cron, zone: zone.map_or(Ok(TimeZone::UTC), named)? };
        ensure!(schedule.next_after(Timestamp::now()).is_some(), "the schedule {expression:?} never comes");
        Ok(schedule)
    }

    pub(crate) fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole_second = Timestamp::from_second(time.as_second()).ok()?;
        let next = self.cron.find_next_occurrence(&whole_second.to_zoned_datetime(self.zone.clone()), false);
        next.ok().map(|next| next.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_three(expression: &str, after: &str) -> Vec<String> {
        let schedule = Schedule::new(expression, Some("Europe/Berlin")).unwrap();
        let times = std::iter::successors(after.parse().ok(), |time| schedule.next_after(*time));
        times.skip(1).take(3).map(|time| time.strftime("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_change_of_the_clocks_neither_skips_nor_repeats_a_report() {
        assert_eq!(next_three("0 8 * * *", "2026-03-28T00:00:00Z"), ["28 07:00", "29 06:00", "30 06:00"]);
        // 02:30 does not happen on 29 March, and happens twice on 25 October.
        assert_eq!(next_three("30 2 * * *", "2026-03-28T00:00:00Z"), ["28 01:30", "29 01:00", "30 00:30"]);
        assert_eq!(next_three("30 2,14 * * *", "2026-10-25T00:00:00Z"), ["25 00:30", "25 13:30", "26 01:30"]);
        assert_eq!(next_three("0 * * * *", "2026-10-24T23:59:59.5Z"), ["25 00:00", "25 01:00", "25 02:00"]);
    }
}
